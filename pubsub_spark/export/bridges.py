"""A topic plan as Mosquitto's bridge configurations."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pubsub_spark.errors import InputError, plural, some, warn
from pubsub_spark.export import addresses as reading
from pubsub_spark.export.addresses import Addresses
from pubsub_spark.runtime import options
from pubsub_spark.tables.table import Table
from pubsub_spark.topics.plan import TopicPlan

MAX_ROUTES = 2_000_000
_HEADER = "# Bridges planned by pubsub-spark. The next export replaces this file.\n"
# Wildcards, what would end a word, and what MQTT does not allow. Mosquitto 2.0.11 has no quoting.
_UNSAFE = re.compile(r'[+#"\s\x00-\x1f\x7f-\x9f\ufdd0-\ufdef]')
# Brokers keep these for themselves, and accept no message on them.
_PRIVATE = re.compile(r"\$SYS|\$share|\$CONTROL")
_MOST_TOPIC_BYTES, _MOST_LEVELS, _MOST_NAME = 65_535, 200, 60
# The second keeps a message from returning by its bridge, and the first keeps a former plan's
# subscriptions from staying at the other end. Either would make a loop.
_FIXED = {"cleansession": "true", "try_private": "true"}
_OURS = {
    "connection",
    "address",
    "addresses",
    "topic",
    "clientid",
    "remote_clientid",
    "local_clientid",
    *_FIXED,
}

# For each pair of nodes, its topics, and the end that each only leaves, if it goes one way.
Crossings = dict[tuple[str, str], dict[str, str | None]]


def mosquitto(
    plan: TopicPlan,
    addresses: Addresses,
    path: str | os.PathLike[str],
    *,
    qos: int = 2,
    settings: Mapping[str, str | int] | None = None,
) -> dict[Any, Path]:
    """Write `<node>.conf` for each node, to go in its broker's `include_dir`. Return their paths.

    Each topic crosses only the links of its own tree, so there is no loop. A link is one bridge,
    in the file of the end that connects. Nothing is written unless everything can be.

    Args:
        addresses: For each node, `host`, `host:port` or `[IPv6]:port`: as a mapping, or a table
            `node`, `address`, `[port]`. With a null, the node only connects to others.
        path: A directory on the driver. Files from an earlier export are replaced.
        qos: The most at which messages cross bridges.
        settings: More lines for every bridge, such as `{"bridge_cafile": "/etc/ssl/ca.pem"}`.

    Raises:
        InputError: A topic, address or setting cannot be written safely, or another file is in
            the way.
    """
    if not isinstance(plan, TopicPlan):
        raise InputError(f"mosquitto needs a topic plan, not a {type(plan).__name__}.")
    if not isinstance(path, str | os.PathLike) or "://" in os.fspath(path) or not os.fspath(path):
        raise InputError(f"path must be a directory that the driver has mounted, not {path!r}.")
    if options.whole_number("qos", qos, least=0) > 2:
        raise InputError(f"qos must be 0, 1 or 2, not {qos}.")
    extra, ids, crossings = _setting_lines(settings or {}), plan._node_ids(), _crossings(plan)
    _refuse_unsafe({topic for topics in crossings.values() for topic in topics})
    where = reading.read(addresses, sorted({node for pair in crossings for node in pair}))
    if deaf := [pair for pair in crossings if not (where[pair[0]] or where[pair[1]])]:
        raise InputError(
            f"addresses is null at both ends of {plural(len(deaf), 'link')} ({some(deaf)}). Give "
            "one end an address, or plan with allowed_links."
        )
    names, texts = _names(list(ids)), {node: [_HEADER] for node in ids}
    for (a, b), topics in sorted(crossings.items()):
        caller, called = (a, b) if where[b] else (b, a)
        name = f"{names[caller]}~{names[called]}"
        lines = [
            f"connection {name}",
            f"address {where[called]}",
            f"remote_clientid {name}",
            *extra,
        ]
        ways = {None: "both", caller: "out", called: "in"}
        lines += [f"topic {topic} {ways[topics[topic]]} {qos}" for topic in sorted(topics)]
        texts[caller].append("\n".join(["", *lines, ""]))
    files = {node: Path(path, f"{names[node]}.conf") for node in ids}
    _write({files[node]: "".join(texts[node]) for node in ids}, Path(path))
    if kinds := sorted(plan.summary.violations.keys() - {"loop", "duplicate"}):
        warn(f"The plan has problems that these files may keep: {some(kinds)}. See plan.problems.")
    return {ids[node]: file for node, file in files.items()}


def _setting_lines(settings: Mapping[str, str | int]) -> list[str]:
    if not isinstance(settings, Mapping):
        raise InputError(
            f"settings must map options to values, not be a {type(settings).__name__}."
        )
    lines = []
    for name, value in settings.items():
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if name in _OURS:
            raise InputError(f"settings: {name!r} is set by the export.")
        if not (re.fullmatch(r"[a-z_0-9]+", str(name)) and text.isprintable() and text.strip()):
            raise InputError(
                f"settings: {name!r}, or its value, cannot be written safely as a line."
            )
        lines.append(f"{name} {text}")
    return [f"{name} {value}" for name, value in _FIXED.items()] + lines


def _crossings(plan: TopicPlan) -> Crossings:
    routes, trees = Table("routes", plan.routes, {}), defaultdict(list)
    for topic, *ends in _texts(routes, MAX_ROUTES, "topic", "src", "dst"):
        trees[topic].append((min(ends), max(ends)))
    others = Table(
        "members",
        plan.members.where("not subscribes").select("topic", "node").union(plan.relays),
        {},
    )
    silent = defaultdict(set)
    for topic, node in _texts(others, 2 * MAX_ROUTES, "topic", "node"):
        silent[topic].add(node)
    crossings: Crossings = defaultdict(dict)
    for topic, links in trees.items():
        for link, source in _directions(links, silent[topic]).items():
            crossings[link][topic] = source
    return crossings


def _texts(table: Table, limit: int, *names: str) -> Iterator[tuple[str, ...]]:
    found = table.collect_arrow(limit, **{name: table.text(name) for name in names})
    return zip(*(column.to_pylist() for column in found.columns), strict=True)


def _directions(
    links: list[tuple[str, str]], silent: set[str]
) -> dict[tuple[str, str], str | None]:
    """A branch with no subscriber only sends, and a tree with none carries nothing."""
    found: dict[tuple[str, str], str | None] = dict.fromkeys(links)
    around = defaultdict(set)
    for a, b in links if silent else []:
        around[a].add(b)
        around[b].add(a)
    for node in sorted(silent):
        while node in silent and len(around[node]) == 1:
            other = around[node].pop()
            around[other].remove(node)
            found[min(node, other), max(node, other)] = node
            node = other
    return {} if around and around.keys() <= silent else found


def _refuse_unsafe(topics: set[str]) -> None:
    if bad := sorted(filter(_unsafe, topics)):
        raise InputError(
            f"{plural(len(bad), 'topic')} cannot be written safely for Mosquitto ({some(bad)}). "
            "A topic has no +, #, double quote, white space or control character, and has "
            f"up to {_MOST_LEVELS} levels. It is not empty, or one of the broker's own like $SYS."
        )


def _unsafe(topic: str) -> bool:
    return bool(
        not 0 < len(topic.encode()) <= _MOST_TOPIC_BYTES
        or topic.count("/") >= _MOST_LEVELS
        or _UNSAFE.search(topic)
        or _PRIVATE.match(topic)
        or any(ord(character) & 0xFFFE == 0xFFFE for character in topic)
    )


def _names(nodes: list[str]) -> dict[str, str]:
    """For files and connections: without special characters, and distinct in any letter case."""
    plain = {
        node: re.sub(r"^\.|~", lambda m: f"%{ord(m[0]):X}", quote(node, safe="")) for node in nodes
    }
    counts = Counter(name.lower() for name in plain.values())
    return {
        node: name
        if 0 < len(name) <= _MOST_NAME and counts[name.lower()] == 1
        else f"{name[:_MOST_NAME]}={hashlib.sha256(node.encode()).hexdigest()[:16]}"
        for node, name in plain.items()
    }


def _write(texts: dict[Path, str], folder: Path) -> None:
    try:
        ours = {file for file in folder.glob("*.conf") if _is_ours(file)}
        if foreign := [file.name for file in texts if file.exists() and file not in ours]:
            raise InputError(
                f"{folder} has {plural(len(foreign), 'file')} that no export wrote "
                f"({some(foreign)}). Move those, or choose another path."
            )
        folder.mkdir(parents=True, exist_ok=True)
        # A node that has left the plan must drop its bridges, or they could close a loop.
        for file, text in (dict.fromkeys(ours, _HEADER) | texts).items():
            draft = file.with_suffix(".draft")
            draft.write_text(text, encoding="utf-8", newline="\n")
            draft.replace(file)
    except OSError as error:
        raise InputError(f"path: cannot write in {folder}: {error}") from error


def _is_ours(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(len(_HEADER)) == _HEADER.encode()
