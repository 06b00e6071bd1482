"""How much of a node's idle GPU a mix of shapes could not use, and what a pod would add to that."""

from typing import NamedTuple

import numpy as np

from moorage_plugins.device_packing.shapes import Amounts, Mix, Numbers

PACKING = "packing its GPUs"


class Lots(NamedTuple):
    """Each entry is a `number` of GPUs that have `idle` thousandths left. `owner` is a position in other arrays."""

    owner: Numbers
    idle: Numbers
    number: Numbers


class Stock(NamedTuple):
    """What is free on some nodes."""

    cpu: Amounts
    memory: Amounts
    gpus: Lots

    @property
    def idle(self) -> Amounts:
        sums = np.bincount(self.gpus.owner, self.gpus.idle * self.gpus.number, len(self.cpu))
        return sums.astype(np.float64)


class Choices(NamedTuple):
    """Ways to place one pod. The owner of a lot is a choice."""

    node: Numbers  # For each choice.
    taken: Lots  # The GPUs that it takes from, as they were before.
    share: Numbers  # For each of those lots, what is taken of each GPU.


def work(mix: Mix, stock: Stock, choices: Choices) -> int:
    columns, lots = len(stock.cpu) + len(choices.node), len(stock.gpus.owner) + 2 * len(choices.share)
    return 100 + columns * (len(mix) + 4 * len(mix.steps)) // 200 + lots // 30


def added_waste(mix: Mix, stock: Stock, choices: Choices, cpu: float, memory: float) -> Amounts:
    """For each choice, in whole thousandths of a GPU, so that rounding errors break no tie."""
    at, taken = choices.node, choices.taken
    before = _by_step(mix, stock.gpus, len(stock.cpu))
    change = Lots(
        np.tile(taken.owner, 2),
        np.concatenate([taken.idle, np.maximum(taken.idle - choices.share, 0)]),
        np.concatenate([-taken.number, taken.number]),
    )
    after = before.take(at, axis=2) + _by_step(mix, change, len(at))
    was = _waste(mix, stock.cpu, stock.memory, before)
    added: Amounts = np.rint(_waste(mix, stock.cpu[at] - cpu, stock.memory[at] - memory, after) - was[at])
    return added


def _by_step(mix: Mix, lots: Lots, owners: int) -> Amounts:
    """By step of the mix and owner: how many GPUs have at least that share idle, and how much they have idle."""
    steps = len(mix.steps)
    cells = (np.searchsorted(mix.steps, lots.idle, "right") - 1) * owners + lots.owner
    sums = [np.bincount(cells, each, steps * owners) for each in (lots.number, lots.number * lots.idle)]
    table = np.array(sums, np.float64).reshape(2, steps, owners)
    for step in range(steps - 1, 0, -1):  # Several times as fast as `cumsum` along this axis.
        table[:, step - 1] += table[:, step]
    return table


def _waste(mix: Mix, cpu: Amounts, memory: Amounts, by_step: Amounts) -> Amounts:
    return _out_of_reach(mix, cpu, memory, by_step) + _starved(mix, cpu, memory, by_step[1, 0])


def _out_of_reach(mix: Mix, cpu: Amounts, memory: Amounts, by_step: Amounts) -> Amounts:
    """What the next pod could not use: all if it does not fit, and otherwise the remainders too small for it."""
    counts, idle = by_step
    fits = (
        (cpu >= mix.cpu[:, None]) & (memory >= mix.memory[:, None]) & (counts[mix.step] >= mix.gpus[:, None])
    )
    lost: Amounts = idle[0] * mix.weights.sum() - np.einsum("s,sn->n", mix.weights, fits * idle[mix.step])
    return lost


def _starved(mix: Mix, cpu: Amounts, memory: Amounts, idle: Amounts) -> Amounts:
    """What would be left when a run of average pods had used up the CPU or the memory.

    It sees a shortage coming many pods ahead, while each shape still fits.
    """
    fed = idle
    for free, per_share in ((cpu, mix.cpu_per_share), (memory, mix.memory_per_share)):
        if per_share:
            fed = np.minimum(fed, np.maximum(free, 0) / per_share)
    return idle - fed
