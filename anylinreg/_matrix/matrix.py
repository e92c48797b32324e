"""X as the solvers see it. Nothing above this floor asks what holds its values."""

import functools
import math
import operator
from dataclasses import field
from typing import Any, ClassVar, Protocol

import numpy as np

from .._backends import STATIC, Array, DType, Record, backend_of, epsilon, read, updated
from .._tolerances import SAMPLE_ROWS
from .precision import Pair, difference, two_sum


class Matrix(Protocol):
    """A matrix (..., n, p) of real numbers, which gives up its rows a block at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> DType:
        """Of the values as they are stored."""

    @property
    def rounding(self) -> float | tuple[float, ...]:
        """The relative precision of the stored values, or that of each column."""

    @property
    def large(self) -> bool:
        """Whether it holds integers that the widest float would round."""

    @property
    def index(self) -> Any:
        """The labels of the rows, if they came with a pandas index."""

    @property
    def is_sparse(self) -> bool:
        """Whether its products cost less than those of its dense blocks."""

    @property
    def width(self) -> float:
        """How many values a row stores, on average."""

    def shiftable(self, row: Array) -> Array:
        """The part of a shift that `load` can subtract from the stored values."""

    def load(self, origin: Array | None, dtype: DType) -> Array:
        """X - origin in `dtype`, to multiply by. For a sparse X that is an `Operator`."""

    def __getitem__(self, index: tuple[Any, slice, slice]) -> "Matrix":
        """`X[..., start:stop, :]`, which copies nothing."""

    def dense(self) -> "Dense":
        """All of it in one array."""

    def pick(self, rows: Array) -> "Matrix":
        """A copy of the rows at some indices."""

    def without(self, columns: np.ndarray) -> "Matrix":
        """With 0 in the flagged columns, but for missing values."""

    def as_array(self, dtype: DType) -> Array | None:
        """The caller's own array, if it has this dtype and can be used as it is."""


class Dense(Record):
    """A `Matrix` in one array."""

    values: Array
    rounding: float | tuple[float, ...] = field(default=0.0, metadata=STATIC)
    large: bool = field(default=False, metadata=STATIC)
    base: tuple[float, ...] | None = field(default=None, metadata=STATIC)
    """What has been taken from each column, to hold its large integers as floats."""
    index: ClassVar[None] = None
    is_sparse: ClassVar[bool] = False
    width: ClassVar[Any] = property(lambda self: self.values.shape[-1])
    shape: ClassVar[Any] = property(operator.attrgetter("values.shape"))
    dtype: ClassVar[Any] = property(operator.attrgetter("values.dtype"))

    def __getitem__(self, index: tuple[Any, slice, slice]) -> "Dense":
        return updated(self, values=self.values[index])

    def dense(self) -> "Dense":
        return self

    def shiftable(self, row: Array) -> Array:
        return row

    def pick(self, rows: Array) -> "Dense":
        return updated(self, values=self.backend.take_rows(self.values, rows))

    def without(self, columns: np.ndarray) -> "Dense":
        values = self.values * self.backend.from_host(~columns, self.dtype)
        base = self.base and tuple(np.multiply(self.base, ~columns).tolist())
        return updated(self, values=values, base=base)

    def as_array(self, dtype: DType) -> Array | None:
        return self.values if self.values.dtype == dtype and not self.base else None

    def load(self, origin: Array | None, dtype: DType) -> Array:
        """values - origin in `dtype`, for an origin that floats among the values can hold."""
        backend, values = backend_of(self.values), self.values
        if self.base is not None:
            origin = (0.0 if origin is None else origin) - backend.from_host([self.base])
        elif origin is None:
            return backend.cast(values, dtype)
        elif self.large:
            return backend.cast(difference(values, origin), dtype)
        exact = dtype if backend.kind(values.dtype)[0] == "float" else backend.widest_float
        return backend.cast(backend.subtract_row(values, backend.cast(origin, exact)), dtype)

    def load_exactly(self, origin: Array) -> Pair:
        """values - origin in the widest float, with what its rounding lost."""
        backend = self.backend
        start = origin if self.large else backend.xp.zeros_like(origin)  # from which it is exact
        if self.base is not None:
            start = backend.from_host([self.base]) + 0 * origin
        return two_sum(self.load(start, backend.widest_float), start - origin)

    def missing(self) -> Array:
        """Which rows hold a NaN, as a column."""
        backend, values = self.backend, self.values
        kind, bits = backend.kind(values.dtype)
        if kind == "int":
            return backend.full((*values.shape[:-1], 1), False, backend.xp.bool)
        return backend.any_nan(values if bits >= 32 else backend.cast(values, backend.xp.float32))


def dense(values: Array) -> Dense:
    """An array (..., n, p) as a `Matrix`."""
    kind, bits = backend_of(values).kind(values.dtype)
    large = kind == "int" and _has_large_integers(values, bits)
    return Dense(values, stored_precision(kind, bits), large)


@functools.cache
def stored_precision(kind: str, bits: int) -> float:
    """Integers are exact, and half precision is judged as the float32 that it is cast to."""
    return 2.0**-104 if kind == "int" else 2.0**-23 if bits <= 32 else 2.0**-52


def _has_large_integers(values: Array, bits: int) -> bool:
    """Whether a sample holds integers, such as timestamps, that a cast would round."""
    exact_below, n = 2 / epsilon(backend_of(values).widest_float), values.shape[-2]
    if 2**bits <= exact_below or not math.prod(values.shape):
        return False
    sample = read(values[..., :: max(1, n // SAMPLE_ROWS), :])
    return sample is None or max(int(sample.max()), -int(sample.min())) > exact_below / 16
