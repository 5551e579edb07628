"""The overlay that the search starts from."""

from collections.abc import Callable, Iterator

import numpy as np

from pubsub_udfs.arrays import Ints, Small
from pubsub_udfs.topics import greedy
from pubsub_udfs.topics.attach import attach_tightly
from pubsub_udfs.topics.interests import Interests
from pubsub_udfs.topics.sifting import sift

# The greedy start is better where nodes share many topics, but takes a matrix of all pairs.
_GREEDY_NODES, _GREEDY_PAIRS = 10_000, 2e9


def hardest_first(interests: Interests) -> Ints:
    """Nodes with many topics that few others have."""
    audiences = interests.audiences
    scarcity = np.where(audiences > 1, np.maximum(audiences, 1) ** -0.25, 0)
    return np.argsort(-np.bincount(interests.node, scarcity[interests.topic]), kind="stable")


def first_links(interests: Interests, floor: Callable[[], int], seed: int) -> Iterator[Small]:
    """In slices. `floor` gives a degree that no overlay can be under, and may wait for it."""
    pairs = (interests.audiences.astype(float) ** 2).sum()
    narrow = interests.sizes.max() <= greedy.MOST_TOPICS
    if interests.nodes <= _GREEDY_NODES and pairs <= _GREEDY_PAIRS and narrow:
        yield from greedy.connect(interests)
    elif len(interests.first_partner):
        yield sift(interests)
    else:
        yield attach_tightly(interests, floor(), 0, seed)
