"""Some of the columns of a matrix, which are copied only a block of rows at a time."""

import operator
from dataclasses import field
from typing import Any, ClassVar

import numpy as np

from .._backends import STATIC, Array, DType, Record, updated
from .matrix import Dense, Matrix


class Subset(Record):
    """A `Matrix` of the `columns` of one that is not sparse."""

    whole: Matrix
    columns: np.ndarray = field(metadata=STATIC)
    is_sparse: ClassVar[bool] = False
    width: ClassVar[Any] = property(lambda self: len(self.columns))
    shape: ClassVar[Any] = property(lambda self: (*self.whole.shape[:-1], self.width))
    dtype: ClassVar[Any] = property(operator.attrgetter("whole.dtype"))
    large: ClassVar[Any] = property(operator.attrgetter("whole.large"))
    index: ClassVar[Any] = property(operator.attrgetter("whole.index"))
    rounding: ClassVar[Any] = property(lambda self: self._own(self.whole.rounding))

    def __getitem__(self, index: tuple[Any, slice, slice]) -> "Subset":
        return updated(self, whole=self.whole[index])

    def dense(self) -> Dense:
        block = self.whole.dense()
        backend = block.backend
        values = backend.xp.take(block.values, backend.from_host(self.columns), axis=-1)
        return updated(block, values=values, rounding=self.rounding, base=self._own(block.base))

    def shiftable(self, row: Array) -> Array:
        return row

    def load(self, origin: Array | None, dtype: DType) -> Array:
        return self.dense().load(origin, dtype)

    def pick(self, rows: Array) -> "Subset":
        return updated(self, whole=self.whole.pick(rows))

    def without(self, columns: np.ndarray) -> Dense:
        return self.dense().without(columns)

    def as_array(self, dtype: DType) -> None:
        return None

    def _own(self, facts: Any) -> Any:
        """Of something that may have a value for each column of the whole."""
        return tuple(facts[j] for j in self.columns) if isinstance(facts, tuple) else facts
