"""What recent GPU pods have asked for."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

WHOLE = 1000  # Shares of a GPU are in thousandths.
MAX_SHAPES = 64
MEMORY = 1000  # A pod counts about a third as much once this many have followed it.

Amounts = NDArray[np.float64]
Numbers = NDArray[np.int64]


class Shape(NamedTuple):
    cpu: int
    memory: int
    gpus: int
    share: int  # Of each of them.


class Mix:
    """Some shapes as arrays, with weights that sum to one."""

    def __init__(self, weights: dict[Shape, float]) -> None:
        self.cpu, self.memory, self.gpus, shares = np.array(list(weights), np.float64).reshape(-1, 4).T
        self.weights = np.array(list(weights.values()), np.float64) / (sum(weights.values()) or 1)
        # The distinct shares, after one of zero that every GPU can give. Each shape has its position there.
        self.steps = np.unique(np.append(shares, 0))
        self.step = np.searchsorted(self.steps, shares)
        gpu = self._mean(self.gpus * shares) or 1
        self.cpu_per_share = self._mean(self.cpu) / gpu
        self.memory_per_share = self._mean(self.memory) / gpu

    def __len__(self) -> int:
        return len(self.weights)

    def _mean(self, values: Amounts) -> float:
        return float((self.weights * values).sum())


class History:
    """Each pod fades the earlier ones. A new shape takes the place of the faintest, if there is no other."""

    def __init__(self) -> None:
        self._weights: dict[Shape, float] = {}
        self._mix: Mix | None = None

    def note(self, shape: Shape) -> None:
        weights = self._weights = {each: weight * (1 - 1 / MEMORY) for each, weight in self._weights.items()}
        if shape not in weights and len(weights) == MAX_SHAPES:
            del weights[min(weights, key=weights.__getitem__)]
        weights[shape] = weights.get(shape, 0) + 1
        self._mix = None

    @property
    def mix(self) -> Mix:
        if self._mix is None:
            self._mix = Mix(self._weights)
        return self._mix
