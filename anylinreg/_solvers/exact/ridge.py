"""Ridge regression on a square problem, for one penalty or for many from one decomposition."""

import functools
import math
from collections.abc import Callable

import numpy as np

from ..._backends import Array, Backend, backend_of, record, tree_map, updated
from ..._matrix.triangular import invert_patched, triangular
from ..._model.penalty import Options

Found = tuple[tuple[Array, ...], tuple[Array, ...]]
"""What depends on the penalty, and what does not."""


@record
class RidgeBasis:
    """A basis B in which XᵀX + least · metric² is the identity, and metric² is `stiffness²`."""

    basis: Array
    rotated: Array
    """Bᵀ Xᵀ y."""
    stiffness: Array | None = None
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
    metric: Array,
    l2: Array | None,
    unused: Array | None = None,
    subspace: Array | None = None,
    tolerance: float = 0.0,
) -> RidgeBasis:
    """Factor a square problem, with coefficients kept to a subspace whose `unused` columns are 0.

    The penalty enters as extra rows of the problem, which mixed units do not harm. With several
    penalties those rows hold the least, and one rotation serves the rest, to `tolerance`.
    """
    backend = backend_of(X)
    xp = backend.xp
    identity, least = backend.eye(X.shape[-1], X.dtype), 0.0 if l2 is None else xp.min(l2)
    penalty = identity * metric if subspace is None else metric.mT * subspace
    extra = least**0.5 * penalty
    if unused is not None:  # a unit row holds each unused coefficient at zero
        X = X @ subspace
        extra = xp.concat([extra, identity * backend.cast(unused, X.dtype)], axis=-2)
    blank = backend.full((*extra.shape[:-1], y.shape[-1]), 0.0, X.dtype)
    upper, rotated, _ = triangular(
        backend, xp.concat([extra, X], axis=-2), xp.concat([blank, y], axis=-2), blank[..., :1, :]
    )
    ridge = RidgeBasis(invert_patched(backend, upper), rotated)
    if l2 is not None and math.prod(l2.shape) > 1:
        ridge = _for_every_penalty(ridge, penalty @ ridge.basis, l2, tolerance)
    return ridge if subspace is None else updated(ridge, basis=subspace @ ridge.basis)


def _for_every_penalty(
    ridge: RidgeBasis, penalty: Array, l2: Array, tolerance: float
) -> RidgeBasis:
    """Turn the basis so that the rows of the penalty, too, have orthogonal columns in it."""
    backend = backend_of(penalty)
    xp, eps, least = backend.xp, backend.eps(penalty.dtype), backend.xp.min(l2)
    penalty = xp.where(xp.isfinite(penalty), penalty, 0.0)

    def by_svd(_: object) -> tuple[Array, Array, Array]:
        _, values, turn = backend.svd(penalty)
        return values[..., None], turn.mT, eps * xp.sqrt(xp.max(l2) - least) * values[..., :1, None]

    if tolerance < 64 * eps:
        stiffness, turn, error = by_svd(None)
    else:  # an eigendecomposition is several times faster, but squares the condition number
        unit = backend.power_of_two(xp.max(xp.abs(penalty), axis=(-2, -1), keepdims=True))
        scaled = penalty / unit
        squares, turn = xp.linalg.eigh(-backend.inner(scaled, scaled))
        squares = xp.abs(squares[..., None])
        error = eps * squares[..., :1, :] / xp.min(squares, axis=-2, keepdims=True)
        found = xp.sqrt(squares) * unit, turn, error
        stiffness, turn, error = backend.when(~(error <= tolerance / 4), by_svd, found)
    least = least + xp.zeros_like(error)
    return RidgeBasis(ridge.basis @ turn, turn.mT @ ridge.rotated, stiffness, least, error)


def bands_of(penalties: np.ndarray, backend: Backend) -> np.ndarray:
    """Number the bands of like sizes, from 0; a penalty of zero is in band -1.

    One decomposition serves a band, at a cost in accuracy of the root of its range.
    """
    decades = 4 if backend.wide == backend.xp.float32 else 8
    logs = np.log10(np.where(penalties > 0, penalties, np.inf), dtype=np.float64)
    return np.where(penalties > 0, (np.minimum(logs, 400) - min(logs.min(), 400)) // decades, -1)


def by_band(solve: Callable[[Options], Found], options: Options, backend: Backend) -> Found:
    """Solve for penalties that may differ by many orders, a band at a time."""
    known = None if options.l2 is None else backend.read(options.l2)
    if known is None or (known.size == 1 and known.all()):
        return solve(options)
    bands = bands_of(known, backend)

    def solve_band(band: int) -> Found:
        if band < 0:
            return solve(updated(options, l2=None))
        members = known[bands == band]
        l2 = backend.xp.clip(options.l2, float(members.min()), float(members.max()))
        return solve(updated(options, l2=l2))

    first, *others = np.unique(bands)
    found, shared = solve_band(first)
    for band in others:
        choose = functools.partial(backend.xp.where, backend.from_host(bands == band))
        found = tree_map(choose, solve_band(band)[0], found)
    return found, shared
