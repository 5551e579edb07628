"""The best of the bounds, for each layer of the tree."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pubsub_udfs import bits
from pubsub_udfs.arrays import Bits, Flags, Ints
from pubsub_udfs.assignment import grid
from pubsub_udfs.assignment.block import Block
from pubsub_udfs.assignment.bounds import crowding, pieces, regions, shares
from pubsub_udfs.assignment.bounds.sketch import Sketch, layers
from pubsub_udfs.assignment.grid import Edges, Grid
from pubsub_udfs.assignment.model import Tree

_REGIONS, _MOST_CORNERS, _LEAST_CORNERS = 512, 16_384, 1_024
# At full effort, in each bound's own steps. They come to a second or two each.
_CROWDING_WORK, _PIECES_WORK, _SHARES_WORK = 2e8, 6e8, 1e8
_LAYERS = 4
# Far more than rounding can add, as a part of the bound and of the whole traffic.
_RELATIVE_ERROR, _ERROR_PER_BROKER = 1e-9, 1e-13


class Layout(NamedTuple):
    edges: Edges
    regions: Bits


def lay_out(sample: Block, serving: Flags, effort: float) -> Layout:
    found = regions.choose(sample.eligible, bits.pack(serving), _REGIONS)
    corners = _CROWDING_WORK * effort / bits.sizes(found).sum()
    corners = min(max(corners, _LEAST_CORNERS), _MOST_CORNERS)
    side = int(corners ** (2 / sample.interests.shape[1]) + 1e-9)
    return Layout(grid.choose_edges(sample.finest, max(side, 3)), found)


def lower_bound(
    space: Grid, sketch: Sketch, found: Bits, tree: Tree, capacity: Ints, effort: float
) -> float:
    """No plan within these capacities lets less of the grid's mass into its brokers."""
    whole, total = space.mass.sum(), 0.0
    if not whole > 0 or not len(sketch.region):
        return 0.0
    space = space._replace(mass=space.mass / whole)
    with ThreadPoolExecutor(2) as threads:
        for layer in itertools.islice(layers(tree, found, capacity), _LAYERS):
            tasks = [
                threads.submit(pieces.lower_bound, space, sketch, layer, _PIECES_WORK * effort),
                threads.submit(crowding.lower_bound, space, sketch, layer),
                threads.submit(shares.lower_bound, space, sketch, layer, _SHARES_WORK * effort),
            ]
            total += max(0.0, *(task.result() for task in tasks))
    return float(
        whole * max(0.0, total * (1 - _RELATIVE_ERROR) - _ERROR_PER_BROKER * len(tree.parent))
    )
