"""`assign`, `topics`, `route` and `overlay`. Their flags are the planners' own arguments."""

import argparse
import inspect
import json
import math
import re
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pubsub_spark as pubsub
from pubsub_spark.cli import files, output
from pubsub_spark.cli.session import session
from pubsub_spark.cli.sheets import Expected
from pubsub_spark.tables.attributes import attribute_columns

_COMMANDS: dict[str, Callable[..., pubsub.Plan]] = {
    "assign": pubsub.assign_subscribers,
    "topics": pubsub.build_topic_overlay,
    "route": pubsub.build_routing_trees,
    "overlay": pubsub.build_cost_overlay,
}
_ASSIGNING = pubsub.assign_subscribers, pubsub.build_cost_overlay


class _Columns(NamedTuple):
    texts: str
    numbers: str = ""
    arrays: str = ""


_DEGREES = "lat lon latitude longitude lng "
_TABLES = {
    "subscribers": _Columns("id site zone movable", _DEGREES + "max_latency", "location"),
    "users": _Columns("id site movable", _DEGREES, "location"),
    "brokers": _Columns(
        "id parent site", _DEGREES + "weight price capacity max_subscribers max_filters", "location"
    ),
    "interests": _Columns("subscriber"),
    "events": _Columns("", "weight"),
    "latencies": _Columns("src dst", "latency"),
    "allowed": _Columns("zone broker"),
    "subscriptions": _Columns("id broker node topic user channel", "", "keywords"),
    "publications": _Columns("node topic user channel", "rate"),
    "allowed_links": _Columns("src dst"),
    "links": _Columns("src dst", "cost"),
    "documents": _Columns("id broker", "size", "keywords"),
    "matches": _Columns("document subscription"),
    "current": _Columns("id broker"),
}
_OWN_FLAGS: dict[str, dict[str, Any]] = {
    "attributes": {
        "nargs": "+",
        "metavar": "NAME",
        "help": "price, price:lo:hi or symbol:category",
    },
    "columns": {"nargs": "+", "metavar": "TABLE.OURS=YOURS", "help": "as in subscribers.id=device"},
    "current": {
        "type": Path,
        "metavar": "PATH",
        "help": "a saved plan; for assign and overlay, also a file of id and broker",
    },
    "progress": {"action": argparse.BooleanOptionalAction, "help": "by default, in a terminal"},
}


def add_commands(commands: Any) -> None:
    for name, planner in _COMMANDS.items():
        doc = inspect.getdoc(planner) or ""
        summary = doc.partition("\n")[0]
        parser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        for own in inspect.signature(planner).parameters.values():
            required, flag = own.default is own.empty, "--" + own.name.replace("_", "-")
            parser.add_argument(
                flag, required=required, default=argparse.SUPPRESS, **_flag(own, doc)
            )
        parser.add_argument("--json", action="store_true", help="print the summary as JSON")
        output.add_flags(parser)
        parser.set_defaults(run=partial(_run, planner))


def _flag(parameter: inspect.Parameter, doc: str) -> dict[str, Any]:
    if parameter.name in _OWN_FLAGS:
        return _OWN_FLAGS[parameter.name]
    described = re.search(rf"^    {parameter.name}: (.*(?:\n        .*)*)", doc, re.MULTILINE)
    text = (described[1] if described else "").replace("%", "%%")
    if parameter.name in _TABLES:
        return {"type": Path, "metavar": "FILE", "help": text}
    kinds = getattr(parameter.annotation, "__args__", [parameter.annotation])
    kind = next(own for own in (str, float, int) if own in kinds)
    default = "" if parameter.default in (None, "") else f" Default: {parameter.default}"
    return {"type": kind, "metavar": "TEXT" if kind is str else "N", "help": text + default}


def _run(planner: Callable[..., pubsub.Plan], flags: argparse.Namespace) -> None:
    given = {
        name: own
        for name, own in vars(flags).items()
        if name in inspect.signature(planner).parameters
    }
    if "attributes" in given:
        given["attributes"] = _attributes(given["attributes"])
    if "columns" in given:
        given["columns"] = _renames(given["columns"])
    saved = given.pop("current") if Path(given.get("current", "-"), "manifest").is_dir() else None
    if "current" in given and planner not in _ASSIGNING:
        raise pubsub.InputError(f"--current: {given['current']} is not a saved plan's directory.")
    paths = {name: given[name] for name in _TABLES if name in given}
    output.check(flags, saved, (path for name, path in paths.items() if name != "current"))
    read = {
        name: files.read_on_driver(path, _expected(name, given), bool(flags.remote))
        for name, path in paths.items()
    }
    spark = session(flags.remote)
    given |= {name: files.on_spark(spark, paths[name], table) for name, table in read.items()}
    if saved is not None:
        given["current"] = pubsub.load(spark, saved.resolve(), scratch=given.get("scratch"))
    plan = planner(**given)
    figures = {
        name: None if own in (math.inf, -math.inf) else own
        for name, own in asdict(plan.summary).items()
    }
    print(json.dumps(figures) if flags.json else plan.summary, flush=True)
    output.write(flags, plan)


def _attributes(words: list[str]) -> dict[str, Any]:
    parts = [own.strip().split(":") for word in words for own in word.split(",")]
    return {name: tuple(rest) if rest[1:] else (rest or ["range"])[0] for name, *rest in parts}


def _renames(words: list[str]) -> dict[str, dict[str, str]]:
    renames: dict[str, dict[str, str]] = {}
    for word in words:
        if not (found := re.fullmatch(r"(\w+)\.([^=]+)=(.+)", word)):
            raise pubsub.InputError(
                f"--columns takes words like subscribers.id=device, not {word!r}."
            )
        renames.setdefault(found[1], {})[found[2]] = found[3]
    return renames


def _expected(table: str, given: dict[str, Any]) -> Expected:
    texts, numbers, arrays = (own.split() for own in _TABLES[table])
    if table in ("subscribers", "interests", "events"):
        for name, own in attribute_columns(given["attributes"]).items():
            (numbers if own[1:] else texts).extend([name] if table == "events" else own)
    renames = {
        ours.casefold(): own for ours, own in given.get("columns", {}).get(table, {}).items()
    }
    return Expected._make(
        frozenset(renames.get(name.casefold(), name).strip().casefold() for name in names)
        for names in (texts, numbers, arrays)
    )
