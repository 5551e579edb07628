"""Prints reference.md from the docstrings: `make reference`."""

import inspect
import textwrap
from collections.abc import Iterator
from typing import Any

import pubsub_spark as pubsub


def call(name: str, function: Any) -> str:
    own = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in own.parameters.values() if p.name != "self"]
    return textwrap.fill(f"{name}{inspect.Signature(bare)}", 100, subsequent_indent="    ")


def entry(name: str, thing: Any) -> str:
    head = [call(name, thing)] if inspect.isfunction(thing) else []
    return "\n\n".join([*head, inspect.cleandoc(thing.__doc__ or "")]).strip()


def members(kind: type) -> Iterator[str]:
    """Those that no public base class has."""
    for base in kind.__mro__:
        if base is not kind and base.__name__ in pubsub.__all__:
            return
        for name, own in vars(base).items():
            if name[0] != "_" and own.__doc__ and isinstance(own, property):
                yield f".{name}\n" + textwrap.indent(entry(name, own), "    ")
            elif name[0] != "_" and own.__doc__ and inspect.isfunction(own):
                text = textwrap.indent(inspect.cleandoc(own.__doc__), "    ")
                yield f"{call('.' + name, own)}\n{text}"


def sections(module: Any, prefix: str = "") -> Iterator[str]:
    for name in sorted(module.__all__, key=lambda own: own.swapcase()):
        if inspect.ismodule(thing := getattr(module, name)):
            yield from sections(thing, f"{name}.")
        else:
            parts = [entry(name, thing), *(members(thing) if inspect.isclass(thing) else [])]
            yield f"## {prefix}{name}\n\n```text\n" + "\n\n".join(parts) + "\n```"


def page() -> str:
    head = (
        "# API reference\n\nAll of `pubsub_spark`. `make reference` writes it from the docstrings."
    )
    return "\n\n".join([head, *sections(pubsub)]) + "\n"


if __name__ == "__main__":
    print(page(), end="")
