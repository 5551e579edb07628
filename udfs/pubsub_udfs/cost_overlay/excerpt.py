"""Which users the driver plans for, and how the blocks seat all the rest."""

from typing import NamedTuple

import numpy as np

from pubsub_udfs.arrays import Flags, Floats, Ints, Small, offsets
from pubsub_udfs.cost_overlay import seating, tolls
from pubsub_udfs.cost_overlay.access import Tariff
from pubsub_udfs.cost_overlay.block import Block
from pubsub_udfs.cost_overlay.model import Crowd, Model, Ties, make_model, thinned
from pubsub_udfs.cost_overlay.tolls import Tolls


class Choice(NamedTuple):
    part: Floats  # of each channel's subscribers; at 1, of its publishers too
    sample: float  # the part of all users that is chosen besides
    heavy: float  # and the traffic from which any is
    stand_in: float  # the traffic of the others for which one of them stands

    def of(self, block: Block) -> tuple[Flags, Ties]:
        """The chosen users, and the ties of theirs that count."""
        ties, luck = block.ties, (block.key // 2**11) / 2.0**53 + 0.5
        part = self.part[ties.other]
        ties = ties.where((luck.repeat(ties.sizes) < part) & (ties.listens | (part >= 1)))
        return (ties.sizes > 0) | (luck < self.sample) | (block.traffic >= self.heavy), ties


class Excerpt(NamedTuple):
    number: int
    key: Ints
    spots: Floats
    traffic: Floats
    sizes: Ints
    channel: Small
    rate: Floats
    listens: Flags
    other_spots: Floats  # of the stand-ins
    other_traffic: Floats


class Seated(NamedTuple):
    """The users that were not chosen."""

    load: Floats
    paid: float  # at least, with the tolls of the bound


class Done(NamedTuple):
    users: int


def take(choice: Choice, block: Block) -> Excerpt:
    chosen, ties = choice.of(block)
    rest = np.where(chosen, 0.0, block.traffic)
    weight = thinned(rest, max(1, round(rest.sum() / choice.stand_in)))
    own = block.key[chosen], block.spots[chosen], block.traffic[chosen], ties.sizes[chosen]
    return Excerpt(block.number, *own, *ties[1:], block.spots[weight > 0], weight[weight > 0])


def model_of(parts: list[Excerpt], tariff: Tariff, capacity: Floats, rate: Floats) -> Model:
    """The chosen users in the blocks' order, and after them the stand-ins."""
    whole = Excerpt(0, *map(np.concatenate, zip(*(part[1:] for part in parts), strict=True)))
    spots = np.ascontiguousarray(np.r_[whole.spots, whole.other_spots])
    crowd = Crowd(tariff, spots, np.r_[whole.traffic, whole.other_traffic], capacity)
    first = offsets(np.r_[whole.sizes, np.zeros(len(whole.other_traffic), np.int64)])
    return make_model(crowd, Ties(first, whole.channel, whole.rate, whole.listens), rate)


class Leftovers(NamedTuple):
    """What the chosen users leave to the rest."""

    tariff: Tariff
    room: Floats
    capacity: Floats
    demand: float  # of all the rest
    near: Tolls
    proving: Floats  # the tolls of the bound


def seat(choice: Choice, left: Leftovers, block: Block) -> tuple[Block, Seated]:
    """A block is a uniform sample, so its share of the room is about what it should use."""
    rest = ~choice.of(block)[0]
    crowd = block.crowd(left.tariff, left.room).take(rest)
    share = crowd.traffic.sum() / left.demand if left.demand else 0.0
    crowd = crowd._replace(capacity=left.room * share)
    own = tolls.solve(crowd, left.near)
    home, seats = block.home.copy(), seating.rounded(crowd, own)
    # With no room to spare, a block may take some from the chosen users, who are seated again.
    for capacity in (crowd.capacity, left.capacity * share):
        seating.relieve(crowd._replace(capacity=capacity), own.charge, seats)
    home[rest] = seats
    return block._replace(home=home), Seated(
        crowd.load(seats), tolls.least_paid(crowd, left.proving)
    )


def paid_by_rest(choice: Choice, tariff: Tariff, charge: Floats, block: Block) -> Seated:
    crowd = block.crowd(tariff, charge).take(~choice.of(block)[0])
    return Seated(np.zeros(0), tolls.least_paid(crowd, charge))


def put(choice: Choice, homes: dict[int, np.ndarray], block: Block) -> tuple[Block, Done]:
    home = block.home.copy()
    home[choice.of(block)[0]] = homes[block.number]
    return block._replace(home=home), Done(len(home))
