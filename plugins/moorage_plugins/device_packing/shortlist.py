"""Bounds the work of weighing a pod's choices: equal ones are weighed once, and of very many only a sample."""

from typing import NamedTuple

import numpy as np

from moorage_plugins.device_packing.shapes import WHOLE, Amounts, Numbers
from moorage_plugins.device_packing.waste import Choices, Lots, Stock

MAX_CHOICES = 512

_ODD = 0x1E3779B97F4A7C15
_NOISE = np.random.default_rng(0).integers(2**30, size=(2, WHOLE + 1))  # Small enough for exact sums.


class Shortlist(NamedTuple):
    stock: Stock
    choices: Choices
    stand_in: Numbers  # For each of all the choices, its equal here, or one past the last.

    def for_all(self, values: Amounts) -> Amounts:
        """A choice that was left out gets infinity."""
        return np.append(values, np.inf)[self.stand_in]


def shortlist(stock: Stock, choices: Choices) -> Shortlist:
    """The order of the fingerprints is as good as random, and the same in every run."""
    prints, stand_in = np.unique(_fingerprints(stock, choices), return_inverse=True)
    one_of_each = np.zeros(len(prints), np.int64)
    one_of_each[stand_in] = np.arange(len(stand_in))
    kept = one_of_each[:MAX_CHOICES]
    nodes, node = np.unique(choices.node[kept], return_inverse=True)
    gpus, _ = _owned_by(nodes, stock.gpus, len(stock.cpu))
    taken, which = _owned_by(kept, choices.taken, len(choices.node))
    return Shortlist(
        Stock(stock.cpu[nodes], stock.memory[nodes], gpus),
        Choices(node, taken, choices.share[which]),
        np.minimum(stand_in, len(kept)),
    )


def _fingerprints(stock: Stock, choices: Choices) -> Numbers:
    gpus, taken, at = stock.gpus, choices.taken, choices.node
    has = np.bincount(gpus.owner, gpus.number * _NOISE[0, gpus.idle], len(stock.cpu))
    takes = np.bincount(
        taken.owner, taken.number * (_NOISE[0, taken.idle] ^ _NOISE[1, choices.share]), len(at)
    )
    prints = np.zeros(len(at), np.int64)
    for part in (stock.cpu[at], stock.memory[at], has[at], takes):
        prints = (prints ^ part.astype(np.float64).view(np.int64)) * _ODD
        prints ^= prints >> 32
    return prints * _ODD


def _owned_by(owners: Numbers, lots: Lots, of_all: int) -> tuple[Lots, Numbers]:
    """The lots of these owners, who are numbered anew, and where those lots were."""
    number = np.full(of_all, -1)
    number[owners] = np.arange(len(owners))
    (which,) = (number[lots.owner] >= 0).nonzero()
    return Lots(number[lots.owner[which]], lots.idle[which], lots.number[which]), which
