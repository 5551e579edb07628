"""Moving blocks of atoms to the trees on which their documents cost least."""

from typing import NamedTuple

import numpy as np

from pubsub_udfs.arrays import Flags, Floats, Ints, Small
from pubsub_udfs.compiled import helper, inlined, kernel, wide
from pubsub_udfs.graph import rooted
from pubsub_udfs.graph.network import NONE, Sets
from pubsub_udfs.graph.rooted import SIZE, Rooted, Subtree
from pubsub_udfs.references import by_reference
from pubsub_udfs.routing.demand import Demand
from pubsub_udfs.routing.search.hierarchy import Dendrogram

_CLOCK, _WORK = range(2)
# Trees are tried on a few documents first. Those that come within a margin go on to more.
_TRIALS = (6, 0.5), (40, 0.1), (1 << 30, 0.0)


class _Moving(NamedTuple):
    sample: Demand
    read: Sets  # each atom's documents
    trees: Rooted
    part: Subtree
    group: Small
    open: Flags  # for each tree, whether it may take atoms
    moving: Flags  # for each atom
    documents: Small  # that those match
    seen: Ints  # for each document, the clock when it was listed
    extra: Floats  # for each tree, what they would add to it; infinite once it is ruled out
    tried: Ints  # for each tree, the last block whose atoms there were tried
    counts: Ints


def regroup(
    sample: Demand,
    read: Sets,
    trees: Rooted,
    group: Small,
    blocks: tuple[Dendrogram, Ints],
    closed: int,
    work: float,
) -> int:
    """Change `group`, and return the work done. Atoms must leave the `closed` tree, if any."""
    count, (dendrogram, nodes) = len(trees.parent), blocks
    state = _Moving(
        sample,
        read,
        trees,
        rooted.subtree(trees.parent.shape[1]),
        group,
        np.arange(count) != closed,
        np.zeros(len(group), np.bool_),
        np.zeros(len(sample.origin), np.int32),
        np.zeros(len(sample.origin), np.int64),
        np.zeros(count),
        np.full(count, NONE),
        np.zeros(2, np.int64),
    )
    _regroup(state, dendrogram.order, dendrogram.start[nodes], dendrogram.stop[nodes], int(work))
    return int(state.counts[_WORK])


@kernel
def _regroup(whole: _Moving, order: Ints, start: Ints, stop: Ints, work: int) -> None:
    state = by_reference(whole)
    for block in range(len(start)):
        atoms = order[start[block] : stop[block]]
        for atom in atoms:
            own = wide(state.group[atom])
            if state.tried[own] == block or (state.open[own] and state.counts[_WORK] > work):
                continue
            state.tried[own] = block
            best = _best_tree(state, own, _lift(state, atoms, own))
            for other in atoms:
                state.group[other] = best if state.moving[other] else state.group[other]
                state.moving[other] = False


@inlined
def _lift(state: _Moving, atoms: Ints, own: int) -> int:
    """Mark the atoms that are in that tree, list their documents, and return how many."""
    state.counts[_CLOCK] += 1
    clock, count, read = state.counts[_CLOCK], 0, state.read
    for atom in atoms:
        state.moving[atom] = state.group[atom] == own
        if state.moving[atom]:
            state.counts[_WORK] += 4 * (read.first[atom + 1] - read.first[atom])
            for document in read.items[read.first[atom] : read.first[atom + 1]]:
                if state.seen[document] != clock:
                    state.documents[count], state.seen[document], count = document, clock, count + 1
    state.counts[_WORK] += 4 * len(atoms)
    return count


@inlined
def _best_tree(state: _Moving, own: int, count: int) -> int:
    extra, best = state.extra, own
    for tree in range(len(extra)):
        extra[tree] = 0.0 if state.open[tree] else np.inf
    for most, margin in _TRIALS:
        step = max(1, count // most)
        for tree in range(len(extra)):
            if extra[tree] < np.inf:
                extra[tree] = 0.0
                for at in range(step // 2, count, step):
                    extra[tree] += _extra(state, wide(state.documents[at]), tree)
        best, rivals = own, 0
        for tree in range(len(extra)):
            best = tree if extra[tree] < extra[best] * (1 - 1e-9) else best
        for tree in range(len(extra)):
            if tree != own and extra[tree] > extra[best] * (1 + margin):
                extra[tree] = np.inf
            rivals += extra[tree] < np.inf
        if step == 1 or rivals == 1:
            break
    return best


@helper
def _extra(state: _Moving, document: int, tree: int) -> float:
    """What the moving atoms add to the document's cost on a tree."""
    sample, part, cost = state.sample, state.part, 0.0
    first, stop = sample.first[document], sample.first[document + 1]
    rooted.begin(part, sample.origin[document])
    for at in range(first, stop):
        if state.group[sample.unit[at]] == tree and not state.moving[sample.unit[at]]:
            rooted.reach(part, state.trees, tree, wide(sample.broker[at]))
    for at in range(first, stop):
        if state.moving[sample.unit[at]]:
            cost += rooted.reach(part, state.trees, tree, wide(sample.broker[at]))
    state.counts[_WORK] += 60 + 6 * (stop - first) + 15 * part.state[SIZE]
    return cost
