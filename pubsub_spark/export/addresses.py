"""Where each node listens."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from pyspark.sql import functions as F

from pubsub_spark.errors import InputError, plural, some
from pubsub_spark.tables.inputs import Frame, open_tables

Addresses: TypeAlias = Mapping[Any, str | tuple[str, int] | None] | Frame
MAX_ADDRESSES = 2_000_000
_DEFAULT_PORT = "1883"
_HOST = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}"


def read(addresses: Addresses, nodes: list[str]) -> dict[str, str | None]:
    """For each of those nodes, `host:port` as Mosquitto reads it, or None if it takes no calls."""
    rows = _from_mapping(addresses) if isinstance(addresses, Mapping) else _from_table(addresses)
    given: dict[str, object] = {}
    for node, address in rows:
        if given.setdefault(node, address) != address:
            raise InputError(f"addresses: node {node!r} has both {given[node]!r} and {address!r}.")
    if missing := [node for node in nodes if node not in given]:
        raise InputError(
            f"addresses lacks {plural(len(missing), 'node')} ({some(missing)}). Add those, with a "
            "null address for one that only connects to others."
        )
    found = {node: None if given[node] is None else _parsed(given[node]) for node in nodes}
    if bad := [f"{node}: {given[node]!r}" for node in nodes if found[node] == ""]:
        raise InputError(
            f"addresses: {plural(len(bad), 'node')} with an address that cannot be written safely "
            f"({some(bad)}). Use host, host:port or [IPv6]:port, with a port from 1 to 65535."
        )
    holders: dict[str, str] = {}
    for node, address in found.items():
        if address is not None and holders.setdefault(address.lower(), node) != node:
            raise InputError(
                f"addresses: nodes {holders[address.lower()]!r} and {node!r} are both at "
                f"{address!r}. One broker in two places of a tree would make a loop."
            )
    return found


def _from_mapping(addresses: Mapping[Any, Any]) -> list[tuple[str, object]]:
    def joined(address: object) -> object:
        pair = isinstance(address, tuple | list) and len(address) == 2
        return _joined(*address) if pair else address  # type: ignore[misc]

    return [(str(node), joined(address)) for node, address in addresses.items()]


def _from_table(addresses: Frame) -> list[tuple[str, object]]:
    table = open_tables({"addresses": addresses}, {}, None)[1]["addresses"]
    node = table.identify("id" if table.has("id") and not table.has("node") else "node")
    host = "host" if table.has("host") and not table.has("address") else "address"
    port = table.text("port", required=False) if table.has("port") else F.lit(None)
    rows = table.collect(MAX_ADDRESSES, node=node, host=table.text(host, required=False), port=port)
    return [(row.node, _joined(row.host, row.port)) for row in rows]


def _joined(host: object, port: object) -> object:
    if host is None or port is None:
        return host
    return f"[{host}]:{port}" if ":" in str(host) and "[" not in str(host) else f"{host}:{port}"


def _parsed(address: object) -> str:
    """Empty if it is no address."""
    pattern = rf"(?:({_HOST})|\[([0-9A-Fa-f:.]+)\])(?::([0-9]{{1,5}}))?"
    if not isinstance(address, str) or not (found := re.fullmatch(pattern, address)):
        return ""
    name, six, port = found[1], found[2], int(found[3] or _DEFAULT_PORT)
    try:
        host = name or str(ipaddress.IPv6Address(six))
    except ValueError:
        return ""
    return f"{host}:{port}" if 1 <= port <= 65535 else ""
