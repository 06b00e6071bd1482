"""Something that takes few values across the nodes, such as a label: work is done once for each value."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from moorage.cluster.table import InternedArray

Mask = NDArray[np.bool_]


class Column:
    """Node `i` has the value `values[codes[i]]`.

    Code 0 is None, as for a missing label. Codes are the same for every selection of nodes, and `values`
    may hold some that no node has any more.
    """

    __slots__ = ("_source", "codes", "values")

    def __init__(self, source: InternedArray, codes: NDArray[np.intp]) -> None:
        self.codes = codes
        self.values: Sequence[Any] = source.distinct
        self._source = source

    @property
    def missing(self) -> Mask:
        return np.equal(self.codes, 0)

    def isin(self, values: Iterable[Hashable]) -> Mask:
        wanted, code_of = np.zeros(len(self.values), np.bool_), self._source.code_of
        wanted[[code_of[value] for value in values if value in code_of]] = True
        return wanted[self.codes]

    def map(self, function: Callable[[Any], Any], dtype: DTypeLike = np.bool_) -> NDArray[Any]:
        """For each node, `function` of its value. It is called once for each of `values`, None included."""
        return np.fromiter(map(function, self.values), dtype, len(self.values))[self.codes]

    def totals(self, amounts: NDArray[Any] | None = None) -> NDArray[Any]:
        """For each code, the sum of `amounts` over these nodes that have it; by default, their number."""
        if amounts is None and self.codes is self._source.read():
            return self._source.sizes().copy()
        return np.bincount(self.codes, amounts, len(self.values))
