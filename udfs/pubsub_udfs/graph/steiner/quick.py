"""A tree and a bound for each of many sets of terminals, in one shot each."""

import numpy as np

from pubsub_udfs import bits
from pubsub_udfs.arrays import Floats, Ints, Small
from pubsub_udfs.compiled import kernel, wide
from pubsub_udfs.graph.network import Network, Sets
from pubsub_udfs.graph.steiner import ascent, growth, state
from pubsub_udfs.graph.steiner.ascent import Ascent
from pubsub_udfs.graph.steiner.state import SIZE, WORK, Search
from pubsub_udfs.references import by_reference


class Quick:
    """Holds scratch, so it is for one thread. Sets are of distinct, connected vertices."""

    def __init__(self, network: Network) -> None:
        self._search, self._ascent = state.allocate(network), ascent.allocate(network)

    def trees(self, terminals: Sets) -> Sets:
        """The links of each, grown from its first terminal: at most twice the least cost."""
        first = np.zeros(len(terminals.first), np.int64)
        return Sets(first, _trees(self._search, terminals, first))

    def bounds(self, terminals: Sets, work: float) -> Floats:
        """Each set adds `work` to a purse, and gets a bound of zero when that is empty."""
        return _bounds(self._search, self._ascent, terminals, int(work))


@kernel
def _trees(whole: Search, terminals: Sets, first: Ints) -> Small:
    search, links = by_reference(whole), np.empty(len(terminals.items), np.int32)
    for number in range(len(first) - 1):
        own = terminals.items[terminals.first[number] : terminals.first[number + 1]]
        for vertex in own:
            search.terminal[vertex] = True
        growth.grow(search, wide(own[0]), len(own))
        for vertex in own:
            search.terminal[vertex] = False
        first[number + 1] = first[number] + search.counts[SIZE] - 1
        if first[number + 1] > len(links):
            full, links = links, np.empty(2 * first[number + 1], np.int32)
            bits.copy(full, links)
        bits.copy(search.tree.link[1 : search.counts[SIZE]], links[first[number] :])
    return links[: first[-1]]


@kernel
def _bounds(whole: Search, duals: Ascent, terminals: Sets, work: int) -> Floats:
    search, found = by_reference(whole), np.zeros(len(terminals.first) - 1)
    purse = search.counts[WORK]
    for number in range(len(found)):
        own = terminals.items[terminals.first[number] : terminals.first[number + 1]]
        purse += work
        if search.counts[WORK] < purse:
            found[number] = ascent.ascend(search, by_reference(duals), own, wide(own[0]), 1 << 62)
    return found
