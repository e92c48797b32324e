"""A sparse matrix, shifted and scaled without being formed. It multiplies as an array does."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends import Array, Backend, DType, backend_of, tree_map


@dataclasses.dataclass(frozen=True, eq=False)
class Operator:
    """`(entries + filled - centre) * scale`, where `filled` stands in the columns `places`."""

    filled: Array
    entries: Any
    places: np.ndarray
    centre: Array | None = None
    scale: Array | None = None

    ndim = 2

    @property
    def backend(self) -> Backend:
        return backend_of(self.filled)

    @property
    def shape(self) -> tuple[int, int]:
        return self.entries.shape

    @property
    def dtype(self) -> DType:
        return self.filled.dtype

    @property
    def mT(self) -> "_Transposed":
        return _Transposed(self)

    @functools.cached_property
    def _forward(self) -> Any:
        return self.backend.sparse_from_host(self.entries)

    @functools.cached_property
    def _backward(self) -> Any:
        return self.backend.sparse_from_host(self.entries.T)

    @functools.cached_property
    def _index(self) -> Array:
        return self.backend.from_host(self.places)

    def __matmul__(self, coef: Array) -> Array:
        coef = coef if self.scale is None else coef * self.scale.mT
        found = _for_a_stack(self._forward, coef)
        if len(self.places):
            found += self.filled @ self.backend.take_rows(coef, self._index)
        if self.centre is not None:
            found -= self.centre @ coef
        return found

    def pull(self, values: Array) -> Array:
        """Xᵀ values."""
        found = _for_a_stack(self._backward, values)
        if len(self.places):
            found[..., self._index, :] += self.filled.mT @ values
        if self.centre is not None:
            found -= self.centre.mT * self.backend.xp.sum(values, axis=-2, keepdims=True)
        return found if self.scale is None else found * self.scale.mT

    def __mul__(self, scale: Array) -> "Operator":
        return dataclasses.replace(self, scale=scale if self.scale is None else scale * self.scale)

    def __getitem__(self, index: tuple[Any, Any, slice]) -> "Operator":
        """`X[..., rows, :]`, for a slice or for positions."""
        rows = index[1] if isinstance(index[1], slice) else self.backend.to_host(index[1])
        return dataclasses.replace(self, filled=self.filled[index[1]], entries=self.entries[rows])

    def columns(self, some: np.ndarray) -> "Operator":
        """Those at sorted positions."""
        xp, index = self.backend.xp, self.backend.from_host(some)
        kept = np.flatnonzero(np.isin(self.places, some))
        filled = xp.take(self.filled, self.backend.from_host(kept), axis=-1)
        rows = tree_map(lambda row: xp.take(row, index, axis=-1), (self.centre, self.scale))
        return Operator(
            filled, self.entries[:, some], np.searchsorted(some, self.places[kept]), *rows
        )

    def cleared(self, rows: Array) -> "Operator":
        """With finite values in the flagged rows."""
        flags = self.backend.to_host(rows)[:, 0]
        if not flags.any():
            return self
        values = np.where(np.repeat(flags, np.diff(self.entries.indptr)), 0, self.entries.data)
        filled = self.backend.clear_rows(self.filled, rows)
        return dataclasses.replace(self, filled=filled, entries=with_values(self.entries, values))

    def each(self, fn: Callable[..., list[Array]], *rows: Array) -> list["Operator"]:
        """The matrices `fn(values, *rows)`, for an elementwise `fn` that keeps 0, and no centre."""
        backend = self.backend
        spread = (backend.to_host(row)[0, self.entries.indices] for row in rows)
        entries = [np.where(self.entries.data == 0, 0, v) for v in fn(self.entries.data, *spread)]
        filled = fn(self.filled, *(backend.xp.take(row, self._index, axis=-1) for row in rows))
        pairs = zip(filled, entries, strict=True)
        return [Operator(block, with_values(self.entries, v), self.places) for block, v in pairs]

    def squares(self) -> "Operator":
        """Of each value, for a matrix with no centre."""
        return self.each(lambda values: [values * values])[0]

    def largest(self) -> Array:
        """The largest size in each column, as a row, for a matrix with no centre or scale."""
        most = np.zeros((1, self.shape[1]), self.entries.dtype)
        with np.errstate(invalid="ignore"):
            np.maximum.at(most[0], self.entries.indices, abs(self.entries.data))
        most[0, self.places] = abs(self.backend.to_host(self.filled)).max(axis=0)
        return self.backend.from_host(most)

    def row_squares(self) -> Array:
        """The squared length of each row, as a column."""
        plain, zero = (
            Operator(self.filled, self.entries, self.places),
            self.backend.full((1, self.shape[1]), 0.0, self.dtype),
        )
        centre = zero if self.centre is None else self.centre
        weights = (zero + (1 if self.scale is None else self.scale**2)).mT
        return plain.squares() @ weights - 2 * (plain @ (weights * centre.mT)) + centre**2 @ weights

    def row_gram(self) -> Array:
        """X Xᵀ, for a matrix with no centre or scale."""
        products = self.backend.from_host((self.entries @ self.entries.T).toarray())
        return products + self.filled @ self.filled.mT

    def gram(self, weights: Array) -> Array:
        """Xᵀ diag(weights) X, for a matrix with no centre or scale."""
        backend, entries = self.backend, self.entries.copy()
        entries.eliminate_zeros()
        by_entry = np.repeat(backend.to_host(weights)[:, 0], np.diff(entries.indptr))
        product = entries.T.tocsr() @ with_values(entries, entries.data * by_entry)
        gram = backend.from_host(product.toarray())
        if len(self.places):
            beside = self.pull(self.filled * weights)
            gram[:, self._index], gram[self._index, :] = beside, beside.mT
        return gram


@dataclasses.dataclass(frozen=True)
class _Transposed:
    matrix: Operator

    def __matmul__(self, values: Array) -> Array:
        return self.matrix.pull(values)


def _for_a_stack(matrix: Any, values: Array) -> Array:
    """A sparse product takes one dense matrix, so a stack of them is laid side by side."""
    if values.ndim == 2:
        return matrix @ values
    xp, (*batch, m, k) = backend_of(values).xp, values.shape
    found = matrix @ xp.reshape(xp.moveaxis(values, -2, 0), (m, math.prod(batch) * k))
    return xp.moveaxis(xp.reshape(found, (-1, *batch, k)), 0, -2)


def with_values(entries: Any, values: np.ndarray) -> Any:
    """A `csr_array` of the same pattern."""
    found = copy.copy(entries)
    found.data = values
    return found


def times(X: Array, coef: Array) -> Array:
    """X @ coef, for a block of rows or an `Operator`."""
    return X @ coef if isinstance(X, Operator) else backend_of(X).times(X, coef)


def pull(X: Array, values: Array) -> Array:
    """Xᵀ values, likewise."""
    return X.pull(values) if isinstance(X, Operator) else backend_of(X).inner(values, X).mT


def elementwise(X: Array, fn: Callable[..., list[Array]], *rows: Array) -> list[Array]:
    """The matrices `fn(X, *rows)`, likewise. `fn` must keep 0, and an `Operator` have no centre."""
    return X.each(fn, *rows) if isinstance(X, Operator) else fn(X, *rows)


def largest(X: Array) -> Array:
    """The largest size in each column, as a row, likewise."""
    if isinstance(X, Operator):
        return X.largest()
    xp = backend_of(X).xp
    return xp.max(xp.abs(X), axis=-2, keepdims=True)


def row_squares(X: Array) -> Array:
    """The squared length of each row, as a column, likewise."""
    return X.row_squares() if isinstance(X, Operator) else backend_of(X).column_dots(X.mT, X.mT).mT
