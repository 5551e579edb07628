"""Reading `links(src, dst, [cost])`: onto the driver, or into keyed rows on Spark."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from pubsub_spark.errors import SHOWN, InputError, plural, some
from pubsub_spark.runtime.snapshots import Workspace
from pubsub_spark.runtime.transfer import from_arrow
from pubsub_spark.tables import ids
from pubsub_spark.tables.table import Table
from pubsub_udfs.arrays import Ints
from pubsub_udfs.graph import network
from pubsub_udfs.graph.network import Network


class Named(NamedTuple):
    """A network on the driver. Its vertices are numbered in the order of their ids."""

    network: Network
    ids: pa.Array  # in their own type
    texts: pa.Array

    def numbers(self, texts: pa.Array | pa.ChunkedArray) -> Ints:
        """-1 for an id that no link has."""
        return pc.index_in(texts, self.texts).fill_null(-1).to_numpy().astype(np.int64)

    def names(self, vertices: np.ndarray) -> list[str]:
        return self.texts.take(vertices).to_pylist()

    def frame(self, spark: SparkSession, links: np.ndarray, **more: pa.Array) -> DataFrame:
        """Those other columns, then src, dst and cost."""
        src, dst = (self.ids.take(end.copy()) for end in self.network.ends[links].T)
        columns = {**more, "src": src, "dst": dst, "cost": self.network.cost[links]}
        return from_arrow(spark, pa.table(columns))


class Keyed(NamedTuple):
    """A network on Spark. Its vertices are known by keys, which are hashes."""

    links: DataFrame  # a, b: the keys of src, dst; cost. Each link once, and perhaps loops.
    rows: int
    vertices: int
    salt: int


def columns(table: Table) -> dict[str, Column]:
    """The ends as text, `a` and `b`, and in their own type; and the cost."""
    table.accept_renames(["src", "dst", "cost"])
    a, b, (src, dst) = table.identify("src"), table.text("dst"), table.alike("src", "dst")
    cost = table.amount("cost", required=True) + 0.0 if table.has("cost") else F.lit(1.0)
    return {"a": a, "b": b, "src": src, "dst": dst, "cost": cost}


def collect(table: Table, limit: int) -> Named:
    """A loop is in no tree, so only its vertex is kept."""
    rows = table.collect_arrow(limit, **columns(table))
    texts = pa.chunked_array([*rows["a"].chunks, *rows["b"].chunks], rows["a"].type)
    known = texts.unique()
    keys = pa.table({"length": pc.utf8_length(known), "text": known})
    known = known.take(pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]))
    number = pc.index_in(texts, known).to_numpy()
    own = pa.chunked_array([*rows["src"].chunks, *rows["dst"].chunks], rows["src"].type)
    own = own.take(np.unique(number, return_index=True)[1]).combine_chunks()
    ends = np.sort(number.reshape(2, -1), axis=0)
    links = pd.DataFrame({"a": ends[0], "b": ends[1], "cost": rows["cost"].to_numpy()})
    links = links.drop_duplicates().sort_values(["a", "b"])
    twice = links[links.duplicated(["a", "b"])].drop_duplicates(["a", "b"])
    if len(twice):
        shown = [known.take(twice[end].to_numpy()[:SHOWN]).to_pylist() for end in "ab"]
        raise _two_costs(table, list(zip(*shown, strict=True)), len(twice))
    links = links[links["a"] != links["b"]]
    graph = network.build(len(known), links[["a", "b"]].to_numpy(), links["cost"].to_numpy())
    return Named(graph, own, known)


def keyed(table: Table, workspace: Workspace) -> Keyed:
    found = columns(table)
    table = table.only("src", "dst", *["cost"] * table.has("cost")).fixed(workspace)
    table.validate()
    a, b, src, dst = (found[name] for name in ("a", "b", "src", "dst"))
    ordered = (F.length(a) < F.length(b)) | ((F.length(a) == F.length(b)) & (a <= b))
    rows = table.frame.select(
        F.when(ordered, src).otherwise(dst).alias("src"),
        F.when(ordered, dst).otherwise(src).alias("dst"),
        found["cost"].alias("cost"),
    )
    costs = F.min("cost").alias("cost"), (F.max("cost") > F.min("cost")).alias("twice")
    links = workspace.snapshot(rows.groupBy("src", "dst").agg(*costs))
    workspace.release(table.frame)
    count, twice = links.agg(F.count("cost"), F.count_if("twice")).collect()[0]
    if twice:
        shown = links.where("twice").select("src", "dst").orderBy("src", "dst").limit(SHOWN)
        raise _two_costs(table, list(map(tuple, shown.collect())), twice)
    once = Table(table.name, links, {})
    a, b = (once.text(end, required=False) for end in ("src", "dst"))
    ends = Table(table.name, links.select(F.explode(F.array("src", "dst"))).distinct(), {})
    for salt in itertools.count():  # until no two ids have one key
        key = ids.key(ends.text("col", required=False), salt)
        counts = ends.validate(keys=F.count_distinct(key))
        if counts["keys"] == counts["rows"]:
            break
    keys = ids.key(a, salt).alias("a"), ids.key(b, salt).alias("b")
    frame = once.frame.select(*keys, *once.own_columns()).drop("twice")
    return Keyed(frame, count, counts["rows"], salt)


def _two_costs(table: Table, shown: list[tuple[object, ...]], count: int) -> InputError:
    return InputError(
        f"{table.name}: {plural(count, 'link')} with more than one {table.title('cost')} "
        f"({some(shown, count)}). Links have no direction; keep one cost for each."
    )
