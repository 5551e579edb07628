"""Passes over blocks of documents: their traffic on given trees, and on a tree each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from pubsub_udfs.arrays import Floats, Ints, Small, offsets
from pubsub_udfs.compiled import kernel, wide
from pubsub_udfs.graph import network, rooted
from pubsub_udfs.graph.network import Sets
from pubsub_udfs.graph.rooted import SIZE, Rooted, Subtree
from pubsub_udfs.graph.steiner.quick import Quick
from pubsub_udfs.passes import Count
from pubsub_udfs.references import by_reference
from pubsub_udfs.routing import demand
from pubsub_udfs.routing.demand import Audiences, Corpus, Demand


class Block(NamedTuple):
    """A `Corpus`, and the `Audiences` of its terms with trees for units."""

    origin: Small
    size: Floats
    first_term: Ints
    terms: Small
    first_place: Ints
    places: Ints


class Links(NamedTuple):
    """A network, in the few bytes that go to each task."""

    brokers: int
    ends: Small
    cost: Floats


class Traffic(NamedTuple):
    cost: float
    duplicates: int


class Ideal(NamedTuple):
    """With a Steiner tree for each document."""

    cost: float
    lower_bound: float
    multiplicity: Floats  # the size of all that crosses each link, if that is asked for


def build(_: int, rows: pd.DataFrame) -> tuple[Block, Count]:
    """A row is either a term's `places`, with `origin` -1, or one term of a `document`."""
    wanted = rows[rows["origin"] < 0].sort_values("term")
    has = rows[rows["origin"] >= 0].sort_values(["document", "term"])
    begins = np.flatnonzero(~has["document"].duplicated())
    block = Block(
        has["origin"].to_numpy(np.int32)[begins],
        has["size"].to_numpy(np.float64)[begins],
        np.r_[begins, len(has)],
        np.searchsorted(wanted["term"], has["term"]).astype(np.int32),
        offsets(np.array([len(places) for places in wanted["places"]], np.int64)),
        np.concatenate([np.zeros(0, np.int64), *wanted["places"]]),
    )
    return block, Count(len(begins))


def traffic(links: Links, forests: Sets, block: Block) -> Traffic:
    """`forests` has the links of each tree."""
    graph = network.build(*links)
    trees = rooted.hang(graph, [forests.at(at) for at in range(len(forests.first) - 1)])
    part, cost, duplicates = rooted.subtree(links.brokers), 0.0, 0
    for chunk in _chunks(block, links.brokers):
        costs, again = _traffic(part, trees, chunk)
        cost, duplicates = cost + float(costs @ chunk.size), duplicates + again
    return Traffic(cost, duplicates)


def ideal(links: Links, work: float, by_link: bool, block: Block) -> Ideal:
    """`work` is for each document's dual ascent, on average. Where that runs out, the bound is
    from the guarantee of the tree's own heuristic."""
    quick, multiplicity, bound = Quick(network.build(*links)), np.zeros(len(links.cost)), 0.0
    for chunk in _chunks(block, links.brokers):
        documents, terminals = demand.terminals(chunk, links.brokers)
        trees, size = quick.trees(terminals), chunk.size[documents]
        multiplicity += np.bincount(trees.items, size[trees.owners], len(links.cost))
        costs = np.bincount(trees.owners, links.cost[trees.items], len(size))
        assured = costs / np.maximum(1, 2 - 2 / terminals.sizes)
        bound += float(np.maximum(assured, quick.bounds(terminals, work).clip(max=costs)) @ size)
    return Ideal(float(multiplicity @ links.cost), bound, multiplicity[: len(links.cost) * by_link])


def _chunks(block: Block, brokers: int) -> Iterator[Demand]:
    corpus = Corpus(block.origin, block.size, Sets(block.first_term, block.terms))
    return demand.in_chunks(corpus, Audiences(block.first_place, block.places, brokers))


@kernel
def _traffic(scratch: Subtree, whole: Rooted, wanted: Demand) -> tuple[Floats, int]:
    """What each document's links cost, and how often one gets to a broker again."""
    part, trees = by_reference(scratch), by_reference(whole)
    costs, seen, again = np.zeros(len(wanted.origin)), np.full(len(scratch.mark), -1), 0
    for document, origin in enumerate(wanted.origin):
        at, stop = wanted.first[document], wanted.first[document + 1]
        while at < stop:
            tree = wide(wanted.unit[at])
            rooted.begin(part, origin)
            while at < stop and wanted.unit[at] == tree:
                if trees.root[tree, wanted.broker[at]] == trees.root[tree, origin]:
                    costs[document] += rooted.reach(part, trees, tree, wide(wanted.broker[at]))
                at += 1
            for broker in part.inside[1 : part.state[SIZE]]:
                again += seen[broker] == document
                seen[broker] = document
    return costs, again
