"""The matrix of a dataframe: its columns side by side, with categories as dummies."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from .._backends import NUMPY, STATIC, Array, Backend, DType, Record, updated
from .matrix import Dense, stored_precision


class Part(NamedTuple):
    """A column of numbers; or one of codes, -1 for null, with a dummy for each of `levels`."""

    values: np.ndarray
    levels: range | None = None
    base: float = 0.0
    """What has been taken from large integers, to hold them as floats."""

    @property
    def width(self) -> int:
        return 1 if self.levels is None else len(self.levels)

    @property
    def dtype(self) -> np.dtype:
        """Of the numbers that it stands for."""
        if self.levels is not None:
            return np.dtype(bool)
        return np.dtype(np.int64) if self.base else self.values.dtype


class Frame(Record):
    """A `Matrix` on NumPy that builds only the rows that are asked for."""

    parts: tuple[Part, ...] = field(metadata=STATIC)
    rows: range = field(metadata=STATIC)
    index: Any = field(metadata=STATIC)
    like: Dense = field(metadata=STATIC)
    """An empty block, with the dtype and the facts that all blocks share."""

    @property
    def backend(self) -> Backend:
        return NUMPY

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), self.like.values.shape[1]

    @property
    def dtype(self) -> DType:
        return self.like.values.dtype

    @property
    def rounding(self) -> float | tuple[float, ...]:
        return self.like.rounding

    @property
    def large(self) -> bool:
        return self.like.large

    def __getitem__(self, index: tuple[Any, slice, slice]) -> "Frame":
        return updated(self, rows=self.rows[index[1]], index=None)

    def dense(self) -> Dense:
        return self._build(slice(self.rows.start, self.rows.stop, self.rows.step))

    def pick(self, rows: Array) -> Dense:
        return self._build(self.rows.start + self.rows.step * rows)

    def as_array(self, dtype: DType) -> None:
        return None

    def _build(self, rows: slice | np.ndarray) -> Dense:
        """In Fortran order."""
        pieces = [
            values[None, rows] if levels is None else _dummies(values[rows], levels)
            for values, levels, _ in self.parts
        ]
        if len(pieces) == 1:
            return updated(self.like, values=pieces[0].astype(self.dtype, copy=False).T)
        block = np.concatenate(pieces, dtype=self.dtype).T
        for codes, levels, _ in self.parts:
            if levels is not None and not levels:  # it has no dummy in which its nulls could show
                block[codes[rows] < 0] = np.nan
        return updated(self.like, values=block)


def frame(parts: Sequence[Part], index: Any = None) -> Frame:
    dtypes = [part.dtype for part in parts]
    precision = {dtype: stored_precision(*NUMPY.kind(dtype)) for dtype in set(dtypes)}
    widths = [part.width for part in parts]
    rounding = np.repeat([precision[dtype] for dtype in dtypes], widths).tolist()
    base = tuple(np.repeat([part.base for part in parts], widths).tolist())
    large, dtype = any(base), np.result_type(*precision, bool)
    if dtype.kind != "f" and (large or any(part.levels is not None for part in parts)):
        dtype = np.dtype(np.float64)  # there may be NaN
    like = Dense(np.empty((0, len(base)), dtype), tuple(rounding), large, base if large else None)
    return Frame(tuple(parts), range(len(parts[0].values)), index, like)


def _dummies(codes: np.ndarray, levels: range) -> np.ndarray:
    dummies = codes == np.arange(levels.start, levels.stop)[:, None]
    return dummies if codes.min(initial=0) >= 0 else np.where(codes < 0, np.nan, dummies)
