"""Section VI of Majumder and others: what a subscription adds to each tree that it might join."""

import numpy as np

from pubsub_udfs.arrays import Floats, Ints, Small
from pubsub_udfs.compiled import kernel, wide
from pubsub_udfs.graph import rooted
from pubsub_udfs.graph.rooted import Rooted, Subtree
from pubsub_udfs.references import by_reference
from pubsub_udfs.routing import demand
from pubsub_udfs.routing.demand import Demand
from pubsub_udfs.routing.wants import Wants


def extra_costs(wants: Wants, trees: list[Ints], group: Small) -> Floats:
    """For each unit whose `group` is -1 and each tree, given the units that have one."""
    hung, joining = rooted.hang(wants.network, trees), group < 0
    extra = np.zeros((np.count_nonzero(joining), len(trees)))
    wanted = wants.audiences(np.where(joining, len(trees) + np.cumsum(joining) - 1, group))
    for chunk in demand.in_chunks(wants.corpus, wanted):
        _add(rooted.subtree(wants.network.vertices), hung, chunk, extra)
    return extra


@kernel
def _add(scratch: Subtree, whole: Rooted, wanted: Demand, extra: Floats) -> None:
    """Units below the number of trees stand for all of a tree's."""
    part, trees, count = by_reference(scratch), by_reference(whole), extra.shape[1]
    for document, origin in enumerate(wanted.origin):
        at, stop = wanted.first[document], wanted.first[document + 1]
        joining = at + np.searchsorted(wanted.unit[at:stop], count)
        for tree in range(count * (joining < stop)):
            rooted.begin(part, origin)
            while at < joining and wanted.unit[at] == tree:
                rooted.reach(part, trees, tree, wide(wanted.broker[at]))
                at += 1
            for match in range(joining, stop):
                away = rooted.distance(part, trees, tree, wide(wanted.broker[match]))
                extra[wanted.unit[match] - count, tree] += wanted.size[document] * away
