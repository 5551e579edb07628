"""Networks, subscriptions and documents, after Majumder, Shrivastava, Rastogi and Srinivasan."""

import math

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from pubsub_spark.errors import InputError
from pubsub_spark.graph import frames
from pubsub_spark.graph import links as reading
from pubsub_spark.runtime import options
from pubsub_spark.runtime.transfer import from_arrow
from pubsub_spark.tables.inputs import Frame, open_tables
from pubsub_spark.workloads import draws
from pubsub_udfs.arrays import Ints
from pubsub_udfs.graph import network, paths
from pubsub_udfs.graph.network import Network, Sets

# The part of the network in which a keyword is wanted.
_MODELS = {"localized1": 0.02, "localized2": 0.15, "uniform": 1.0}
_READERS, _NEARBY, _MOST_WORDS, _MOST_LINKS = 10, 3, 3, 1_000_000
_STUB_BROKERS, _STUBS, _SPARE_LINKS = 10, 3, 1.0


def transit_stub(spark: SparkSession, brokers: int, *, seed: int = 0) -> DataFrame:
    """`src`, `dst`, `cost`: a network in the manner of GT-ITM, with about two links a broker.

    A core of transit domains has links that cost 10 to 40. Each of its brokers serves three stub
    domains of about ten, whose own links cost 1 to 4. A stub joins the core at a cost of 5 to 10,
    and half of them do so twice.
    """
    count = options.whole_number("brokers", brokers, least=2)
    random = draws.generator(seed, "transit stub")
    transit = math.ceil(count / (1 + _STUBS * _STUB_BROKERS))
    domains = np.array_split(np.arange(transit), math.isqrt(transit))
    stubs = np.array_split(np.arange(transit, count), min(transit * _STUBS, count - transit))
    gateways = np.array([random.choice(domain) for domain in domains])
    uplinks = [
        (random.choice(stub), (number // _STUBS + again * random.integers(1, 4)) % transit)
        for number, stub in enumerate(stubs)
        for again in range(random.integers(1, 3))
    ]
    levels = [
        ([_mesh(gateways, random)], 25, 40),
        ([_mesh(domain, random) for domain in domains], 10, 25),
        ([np.array(uplinks)], 5, 10),
        ([_mesh(stub, random) for stub in stubs], 1, 4),
    ]
    ends = [np.sort(np.vstack(parts), axis=1) for parts, _, _ in levels]
    cost = [
        random.integers(least, most + 1, len(own))
        for own, (_, least, most) in zip(ends, levels, strict=True)
    ]
    (src, dst), first = np.unique(np.vstack(ends).T, axis=1, return_index=True)
    columns = {"src": src.copy(), "dst": dst.copy(), "cost": np.concatenate(cost)[first] * 1.0}
    return from_arrow(spark, pa.table(columns))


def _mesh(members: Ints, random: np.random.Generator) -> Ints:
    """A random tree, and some more links."""
    later = np.arange(1, len(members))
    spare = random.integers(len(members), size=(int(_SPARE_LINKS * len(later)), 2))
    return members[np.r_[np.c_[later, random.integers(later)], spare[spare[:, 0] != spare[:, 1]]]]


def keywords(
    links: Frame,
    model: str = "localized1",
    *,
    documents: int = 10_000,
    subscriptions: int | None = None,
    vocabulary: int = 1_000,
    seed: int = 0,
) -> tuple[DataFrame, DataFrame]:
    """Subscriptions and documents, both `id`, `broker`, `keywords`, on any network.

    Each keyword is wanted at up to ten brokers of one neighbourhood. A document has up to three
    keywords that are wanted at brokers near each other, and is published anywhere. Documents are
    independent, so any of them are a sample of the rest.

    Args:
        model: A neighbourhood is 2% of the network in "localized1", 15% in "localized2", and
            all of it in "uniform".
        subscriptions: By default, each broker has one with all its keywords, as in the paper.
            Given a number, each is at any broker of one keyword's neighbourhood, and has up to
            two more keywords that are wanted there.
    """
    part, random = options.choice("model", model, _MODELS), draws.generator(seed, "keywords")
    options.whole_number("documents", documents, least=0)
    options.whole_number("vocabulary", vocabulary, least=1)
    spark, tables = open_tables({"links": frames.edges_of(links)}, {}, None)
    named = reading.collect(tables["links"], _MOST_LINKS)
    count = named.network.vertices
    if not count:
        raise InputError("links is empty, so there is no broker to subscribe at.")
    roots = random.integers(count, size=vocabulary)
    around = _nearest(named.network, roots, math.ceil(part * count), random)
    readers = random.permuted(around, axis=1)[:, :_READERS]
    wanted = network.sets(count, readers.ravel(), np.arange(vocabulary).repeat(readers.shape[1]))
    homes = np.flatnonzero(wanted.sizes)
    own = homes, wanted.take(homes)
    if subscriptions is not None:
        options.whole_number("subscriptions", subscriptions, least=0)
        lead = random.integers(vocabulary, size=subscriptions)
        at = around[lead, random.integers(around.shape[1], size=subscriptions)]
        own = at, _drawn(wanted, at[:, None].repeat(_MOST_WORDS, axis=1), random, lead)
    close = _nearest(named.network, homes, _NEARBY, random)[
        random.integers(len(homes), size=documents)
    ]
    published = random.integers(count, size=documents), _drawn(wanted, close, random)
    words = pa.array([f"k{number}" for number in range(vocabulary)])

    def frame(broker: Ints, terms: Sets) -> DataFrame:
        lists = pa.ListArray.from_arrays(terms.first.astype(np.int32), words.take(terms.items))
        columns = {
            "id": np.arange(len(broker)),
            "broker": named.ids.take(broker),
            "keywords": lists,
        }
        return from_arrow(spark, pa.table(columns))

    return frame(*own), frame(*published)


def _nearest(graph: Network, roots: Ints, count: int, random: np.random.Generator) -> Ints:
    """For each root, itself first."""
    found = []
    for root in roots:
        distance = paths.nearest(graph, np.array([root]))[0]
        distance[root] = -1
        found.append(np.lexsort((random.random(len(distance)), distance))[:count].copy())
    return np.array(found)


def _drawn(
    wanted: Sets, brokers: Ints, random: np.random.Generator, lead: Ints | None = None
) -> Sets:
    """For each row, a keyword of each of its first few brokers; or `lead` for the first."""
    sizes = wanted.sizes[brokers]
    terms = wanted.items.take(wanted.first[brokers] + random.integers(sizes.clip(1)), mode="clip")
    kept = np.arange(brokers.shape[1]) <= random.integers(_MOST_WORDS, size=(len(brokers), 1))
    kept &= sizes > 0
    if lead is not None:
        terms[:, 0], kept[:, 0] = lead, True
    return network.sets(len(brokers), np.nonzero(kept)[0], terms[kept])
