"""Wide data, solved on the side of its rows.

With A = X / metric, the solution lies in the row space of A. Given an orthonormal basis Q of
that space, A Q is square and the penalty keeps its form. No p × p matrix is ever made.
"""

from typing import NamedTuple

from .._backends import Array, updated
from .._core.moments import summation_noise
from .._core.triangular import amplification_of
from .rank import spectrum
from .ridge import Ridge, factor_ridge
from .small import SmallProblem


class RowSpace(NamedTuple):
    """Coefficients are `scaleᵀ * span @ ridge.basis @ (...)`."""

    ridge: Ridge
    span: Array
    scale: Array
    rank: Array
    amplification: Array
    error: Array


def _scaling(problem: SmallProblem, metric: Array) -> tuple[Array, Array]:
    """What turns columns of X into those of A / unit, and that unit, which keeps A near 1."""
    backend = problem.backend
    scale = backend.xp.where(problem.constant, 0.0, 1 / metric)
    unit = backend.nonzero(backend.xp.max(problem.spread * scale, axis=-1, keepdims=True))
    return scale / unit, unit


def _square_ridge(
    problem: SmallProblem, square: Array, y: Array, unit: Array, l2: Array | None, unused: Array
) -> Ridge:
    backend = problem.backend
    used = backend.cast(~unused, square.dtype)
    if backend.maybe(unused):
        return factor_ridge(
            square, y, used / unit, l2, unused, backend.eye(square.shape[-1], square.dtype) * used
        )
    return factor_ridge(square, y, used / unit, l2)


def quick_wide(
    problem: SmallProblem, metric: Array, l2: Array | None, tolerance: float
) -> tuple[RowSpace, Array]:
    """Q is Aᵀ R⁻¹, for the Cholesky factor R of A Aᵀ. Also returns where that will not do."""
    backend = problem.backend
    xp = backend.xp
    dtype, (m, p) = problem.X.dtype, problem.X.shape[-2:]
    scale, unit = _scaling(problem, metric)
    span = (problem.X * scale).mT
    gram = backend.inner(span, span)
    length = xp.sqrt(xp.linalg.diagonal(gram))[..., None, :]
    empty, shrink = length == 0, 1 / backend.nonzero(length)  # rows of zero weight are empty
    upper = backend.cholesky(xp.where(backend.eye(m, dtype) == 1, 1.0, gram * shrink * shrink.mT))
    inverse = backend.invert_upper(upper)
    amplification = amplification_of(backend, inverse)
    error = summation_noise(backend, dtype, p) * amplification
    inverse = xp.where(empty, 0.0, inverse * shrink.mT)
    noise = xp.max(problem.noise * scale, axis=-1, keepdims=True)
    full_rank = noise * noise * xp.sum(inverse * inverse, axis=(-2, -1), keepdims=True) < 1

    if l2 is None:
        ridge = Ridge(inverse.mT, problem.y)
    else:
        ridge = _square_ridge(
            problem,
            xp.where(xp.isfinite(upper), upper * length, 0.0).mT,
            problem.y,
            unit,
            l2,
            empty,
        )
    rank = backend.cast(
        xp.sum(backend.cast(~empty, backend.index), axis=-1, keepdims=True), backend.index
    )
    found = RowSpace(
        updated(ridge, basis=inverse @ ridge.basis), span, scale, rank, amplification, error
    )
    return found, ~(full_rank & (error <= tolerance))


def careful_wide(problem: SmallProblem, metric: Array, l2: Array | None) -> RowSpace:
    """Drop the dependent rows, and take Q from a QR decomposition of Aᵀ, largest rows first."""
    backend = problem.backend
    xp = backend.xp
    svd = spectrum(problem)
    kept = svd.values > 1
    scale, unit = _scaling(problem, metric)
    turn = xp.where(kept, svd.left.mT, 0.0)
    order = xp.argsort(-problem.spread * scale, axis=-1).mT

    def permute(rows: Array, order: Array) -> Array:
        return xp.take_along_axis(rows, xp.broadcast_to(order, rows.shape), axis=-2)

    Q, upper = xp.linalg.qr(permute(((turn @ problem.X) * scale).mT, order))
    ridge = _square_ridge(problem, upper.mT, turn @ problem.y, unit, l2, ~kept.mT)
    condition = svd.values[..., :1, :] / xp.min(
        xp.where(kept, svd.values, xp.inf), axis=-2, keepdims=True
    )
    span = permute(Q, xp.argsort(order, axis=-2))
    return RowSpace(
        ridge, span, scale, svd.rank, condition**2, backend.eps(backend.wide) * condition
    )
