"""From an overlay that is in use: the links that must be added, and then a few optional changes.

A search may drop only the links that it made itself, and those of the old ones that are released.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from pubsub_udfs import chance
from pubsub_udfs.arrays import Flags, Ints, Small
from pubsub_udfs.topics.interests import Interests, degrees
from pubsub_udfs.topics.search import edits, steps
from pubsub_udfs.topics.search.overlay import LOOSE
from pubsub_udfs.topics.search.schedule import Search, rank

_ROUNDS, _TRIES = 8, 3


class Revised(NamedTuple):
    links: Small
    dropped: Flags  # for each old link
    added: Small
    needed: Flags  # for each of those, whether the old links and the other needed ones lack it

    @property
    def moves(self) -> int:
        return int(self.dropped.sum() + (~self.needed).sum())


class Reviser:
    def __init__(
        self,
        interests: Interests,
        old: Small,
        floor: int,
        seed: int,
        each: Callable[..., Iterable[Any]] = map,
        late: Callable[[], bool] = lambda: False,
    ) -> None:
        """No overlay has a degree under `floor`."""
        self._interests, self._old, self._floor = interests, old, floor
        self._seed, self._each, self._late = seed, each, late

    def kept(self, work: float) -> Revised:
        """With every old link, and only those others that are needed."""
        links = self._connected(self._old, len(self._old))
        if len(links) > len(self._old):
            links = self._searched(links, len(self._old), work)
        found = self._compared(links)
        return self._compared(np.vstack([self._old, found.added[found.needed]]))

    def improved(self, kept: Revised, budget: int, work: float) -> Revised:
        """No worse than `kept`. Dropping a released link is a move, and so may replacing it be."""
        best, count = kept, min(len(self._old), budget // 2)
        for _ in range(_TRIES * (count > 0)):
            released = self._least_useful(kept.links, count)
            fixed = np.delete(self._old, released, axis=0)
            links = np.vstack([fixed, self._old[released], kept.added])
            found = self._compared(self._searched(links, len(fixed), work))
            if found.moves <= budget:
                best = min(kept, found, key=lambda own: rank(self._interests, own.links))
                break
            count //= 2
        return self._without_idle(best, budget - best.moves)

    def _searched(self, links: Small, fixed: int, work: float) -> Small:
        floor = max(self._floor, degrees(links[:fixed], self._interests.nodes).max(initial=0))
        search = Search(self._interests, links, int(floor), self._seed, fixed=fixed)
        for number in range(_ROUNDS * bool(work)):
            if not self._late():
                search.run_round(work / _ROUNDS, number / _ROUNDS, self._each)
        return search.links

    def _connected(self, links: Small, fixed: int) -> Small:
        """With whatever more it takes."""
        widest = int(self._interests.sizes.max(initial=0))
        while (overlay := self._loaded(links, fixed)).counts[LOOSE]:
            steps.run(
                overlay, len(self._interests.node), len(self._interests.node), 1 << 60, widest
            )
            links = edits.current(overlay)
        return links

    def _loaded(self, links: Small, fixed: int) -> edits.Overlay:
        weight = np.ones(len(self._interests.audiences), np.int64)
        return edits.load(self._interests, links, weight, chance.generator(self._seed), fixed)

    def _least_useful(self, links: Small, count: int) -> Ints:
        """Old links, which come first. If all nodes of the top degree can lose one, those do."""
        ends, degree = self._old, degrees(links, self._interests.nodes)
        loss = self._loaded(links, 0).links.loss[: len(ends)]
        luck = np.random.default_rng([self._seed % 2**64, len(links)]).random(len(ends))
        order = np.argsort((loss + 1 + luck) / 2.0 ** (degree[ends] - degree.max()).sum(axis=1))
        top = degree[ends[order]] == degree.max()
        first = np.unique(ends[order][top], return_index=True)[1]
        relieving = np.unique(np.nonzero(top)[0][first])
        if degree.max() > self._floor and len(relieving) <= count:
            order = np.r_[order[relieving], np.delete(order, relieving)]
        return order[:count]

    def _without_idle(self, found: Revised, budget: int) -> Revised:
        """Old links that no topic needs, at the busiest nodes first."""
        if budget <= 0 or not len(found.links):
            return found
        links, degree = found.links, degrees(found.links, self._interests.nodes)
        order = np.argsort(-np.sort(degree[links], axis=1) @ [1, len(links)], kind="stable")
        overlay = self._loaded(links, 0)
        edits.drop_if_idle(overlay, order, budget)
        lean = self._compared(edits.current(overlay))
        return lean if lean.moves <= found.moves + budget else found

    def _compared(self, links: Small) -> Revised:
        old, new = (np.sort(own, axis=1) @ [self._interests.nodes, 1] for own in (self._old, links))
        added = links[~np.isin(new, old)]
        overlay, numbers = (
            self._loaded(np.vstack([self._old, added]), 0),
            len(old) + np.arange(len(added)),
        )
        edits.drop_if_idle(overlay, numbers, len(added))
        needed = np.isin(numbers, edits.in_use(overlay))
        return Revised(links, ~np.isin(old, new), added, needed)
