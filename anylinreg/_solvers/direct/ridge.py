"""Ridge regression on a square problem, for one penalty or for many from one decomposition."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._backends import Array, Backend, Record, backend_of, epsilon, read, updated
from ..._matrix.elementary import either, finite_part, joined, svd
from ..._matrix.factoring import invert_patched, triangular
from ..._matrix.rows import Arrays
from ..._objective.penalty import Objective, Penalty
from ..._tolerances import NOISE_ROUNDINGS, ByDtype

BAND_DECADES = ByDtype(8, 4)
"""The range of penalties that one decomposition serves, by the widest float. It loses the root."""

Found = tuple[tuple[Any, ...], tuple[Any, ...]]
"""What depends on the penalty, and what does not."""


class RidgeBasis(Record):
    """A basis B in which XᵀX + least · metric² is the identity, and metric² is `stiffness²`."""

    basis: Array
    rotated: Array
    """Bᵀ Xᵀ y."""
    stiffness: Array = None
    """(..., r, 1), descending. None if the basis serves only one penalty."""
    least: Array | None = None
    error: Array | None = None
    """The relative error that comes of serving every penalty."""

    def extra(self, l2: Array) -> Array:
        """What raising the penalty from `least` to `l2` adds to the diagonal."""
        return (l2 - self.least) * self.stiffness * self.stiffness

    def shrunk(self, rotated: Array, l2: Array | None) -> Array:
        return rotated if self.stiffness is None else rotated / (1 + self.extra(l2))


def factor_ridge(
    X: Array,
    y: Array,
    penalty: Penalty,
    unused: Array | None = None,
    subspace: Array | None = None,
    tolerance: float = 0.0,
) -> RidgeBasis:
    """Factor a square problem, with coefficients kept to a subspace whose `unused` columns are 0.

    The penalty enters as extra rows of the problem, which mixed units do not harm. With several
    penalties those rows hold the least, and one rotation serves the rest, to `tolerance`.
    """
    backend, l2, rows = backend_of(X), penalty.l2, penalty.ridge_rows(subspace)
    least: Array = 0.0 if l2 is None else penalty.least_l2(X.ndim)
    extra = least**0.5 * rows
    if unused is not None:  # a unit row holds each unused coefficient at zero
        held = backend.eye(X.shape[-1], X.dtype) * backend.cast(unused, X.dtype)
        X, extra = X @ subspace, joined([extra, held], -2)
    blank = backend.full((*extra.shape[:-1], y.shape[-1]), 0.0, X.dtype)
    upper, rotated, _ = triangular(*joined([(extra, blank), (X, y)], -2), blank[..., :1, :])
    ridge = RidgeBasis(invert_patched(upper), rotated)
    if l2 is not None and math.prod(l2.shape) > math.prod(least.shape):
        ridge = _for_every_penalty(ridge, finite_part(rows @ ridge.basis), l2, least, tolerance)
    return ridge if subspace is None else updated(ridge, basis=subspace @ ridge.basis)


def _for_every_penalty(
    ridge: RidgeBasis, rows: Array, l2: Array, least: Array, tolerance: float
) -> RidgeBasis:
    """Turn the basis so that the rows of the penalty, too, have orthogonal columns in it."""
    backend, eps = ridge.backend, epsilon(rows.dtype)
    xp, span = backend.xp, backend.xp.max(l2) - backend.xp.min(l2)
    if tolerance < NOISE_ROUNDINGS * eps:
        stiffness, turn, error = _by_svd(rows, span)
    else:  # an eigendecomposition is several times faster, but squares the condition number
        unit = backend.power_of_two(xp.max(xp.abs(rows), axis=(-2, -1), keepdims=True))
        scaled = rows / unit
        squares, turn = backend.eigh(-backend.inner(scaled, scaled))
        squares = xp.abs(squares[..., None])
        error = eps * squares[..., :1, :] / xp.min(squares, axis=-2, keepdims=True)
        found, inaccurate = (xp.sqrt(squares) * unit, turn, error), ~(error <= tolerance / 4)
        stiffness, turn, error = backend.apply_where(inaccurate, _by_svd, found, rows, span)
    least = least + xp.zeros_like(error)
    return RidgeBasis(ridge.basis @ turn, turn.mT @ ridge.rotated, stiffness, least, error)


def _by_svd(rows: Array, span: Array) -> Arrays:
    xp, (_, values, turn) = backend_of(rows).xp, svd(rows)
    error = epsilon(rows.dtype) * xp.sqrt(span) * values[..., :1, :]
    return values, turn.mT, error


def ridge_of_gram(gram: Array, cross: Array, least: Array) -> RidgeBasis:
    """For every penalty from `least` up, with a metric of 1, from the eigenvectors of XᵀX.

    It is the quickest way, and has the error of the penalised normal equations.
    """
    backend = backend_of(gram)
    values, vectors = backend.eigh(finite_part(gram))
    values = backend.xp.maximum(values[..., None], 0.0) + least
    stiffness = 1 / backend.xp.sqrt(values)
    basis, error = vectors * stiffness.mT, values[..., -1:, :] / values[..., :1, :]
    return RidgeBasis(basis, basis.mT @ cross, stiffness, least, 4 * epsilon(gram.dtype) * error)


def bands_of(penalties: np.ndarray, backend: Backend) -> np.ndarray:
    """Number the bands of like sizes, from 0; a penalty of zero is in band -1."""
    decades = BAND_DECADES[backend.widest_float == backend.xp.float32]
    logs = np.log10(np.where(penalties > 0, penalties, np.inf), dtype=np.float64)
    return np.where(penalties > 0, (np.minimum(logs, 400) - min(logs.min(), 400)) // decades, -1)


def by_band(solve: Callable[[Objective], Found], objective: Objective) -> Found:
    """Solve for penalties that may differ by many orders, a band at a time."""
    l2 = objective.penalty.l2
    known = None if l2 is None else read(l2)
    if known is None or (known.size == 1 and known.all()):
        return solve(objective)
    backend = backend_of(l2)
    bands = bands_of(known, backend)
    first, *others = (bands == band for band in np.unique(bands))
    found, shared = solve(_within(objective, known[first]))
    for members in others:
        found = either(
            backend.from_host(members), solve(_within(objective, known[members]))[0], found
        )
    return found, shared


def _within(objective: Objective, band: np.ndarray) -> Objective:
    """With every penalty moved into the range of a band."""
    l2, least, most = objective.penalty.l2, float(band.min()), float(band.max())
    return objective.with_penalty(l2=backend_of(l2).xp.clip(l2, least, most) if most else None)
