"""The whole search: one overlay tries for a lower degree while another sheds links."""

from concurrent.futures import Executor

from pubsub_udfs import chance
from pubsub_udfs.arrays import Small
from pubsub_udfs.topics.interests import Interests, degrees
from pubsub_udfs.topics.search import edits, steps
from pubsub_udfs.topics.search.overlay import SAVED, WORK


class Attempt:
    """A search under one cap, which goes on where it left off."""

    def __init__(self, interests: Interests, links: Small, *seeds: int) -> None:
        self._interests, self._widest = interests, int(interests.sizes.max(initial=0))
        self._overlay = edits.load(interests, links, chance.generator(*seeds))

    def lower(self, degree: int, floor: int, work: float) -> Small | None:
        """The last of ever better overlays, from one of less than `degree` down to `floor`."""
        found = None
        while degree > floor and work > 0:
            self._overlay.counts[SAVED] = 0
            links, spent = self._run(degree - 1, len(self._interests.node), work)
            if links is None:
                break
            found, degree, work = links, self._degree(links), work - spent
        return found

    def thin(self, degree: int, work: float) -> Small | None:
        """The overlay of fewest links so far, with at most that degree."""
        return self._run(degree, int(self._interests.audiences.max(initial=1)) - 1, work)[0]

    def _run(self, cap: int, fewest: int, work: float) -> tuple[Small | None, int]:
        overlay, began = self._overlay, self._overlay.counts[WORK]
        outcome = steps.run(overlay, cap, fewest, int(work), self._widest)
        links = overlay.saved[: overlay.counts[SAVED]].copy()
        if outcome == steps.CRAMPED:
            self._overlay = edits.load(self._interests, edits.current(overlay), overlay.rng)
        return links if len(links) else None, int(overlay.counts[WORK] - began)

    def _degree(self, links: Small) -> int:
        return int(degrees(links, self._interests.nodes).max(initial=0))


class Search:
    """`links` is always the best valid overlay so far: least degree, then fewest links."""

    def __init__(self, interests: Interests, links: Small, floor: int, seed: int) -> None:
        self.links, self._interests, self._floor, self._seed = links, interests, floor, seed
        self._lowering: Attempt | None = None
        self._thinning: Attempt | None = None
        self._rounds = 0

    @property
    def degree(self) -> int:
        return self._rank(self.links)[0]

    def run_round(self, work: float, threads: Executor) -> None:
        """Both at once, each for that much work."""
        degree = self.degree
        tasks = [threads.submit(self._lower, work), threads.submit(self._thin, work)]
        self._keep([task.result() for task in tasks], degree)

    def run_alone(self, work: float) -> None:
        """On one overlay, in one thread: lower the degree or, once it is at the floor, thin."""
        degree = self.degree
        self._keep([self._lower(work) if degree > self._floor else self._thin(work)], degree)

    def _lower(self, work: float) -> Small | None:
        if self.degree <= self._floor:
            self._lowering = None
            return None
        self._lowering = self._lowering or Attempt(self._interests, self.links, self._seed)
        return self._lowering.lower(self.degree, self._floor, work)

    def _thin(self, work: float) -> Small | None:
        if self._thinning is None:
            self._thinning = Attempt(self._interests, self.links, self._seed, self._rounds)
        return self._thinning.thin(self.degree, work)

    def _keep(self, found: list[Small | None], degree: int) -> None:
        self.links = min([self.links, *(f for f in found if f is not None)], key=self._rank)
        self._rounds += 1
        if self.degree < degree:
            self._thinning = None

    def _rank(self, links: Small) -> tuple[int, int]:
        return int(degrees(links, self._interests.nodes).max(initial=0)), len(links)
