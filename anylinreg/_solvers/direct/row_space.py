"""A basis for the solutions of wide data.

With A = X / metric, the solution lies in the row space of A. Given an orthonormal basis Q of
that space, A Q is square and the penalty keeps its form. No p × p matrix is ever made.
"""

from functools import partial
from typing import NamedTuple

from ..._backends import Array, Record, backend_of, epsilon, kernel, maybe, updated
from ..._compress.moments import summation_noise
from ..._matrix.elementary import count_true, finite_part, svd
from ..._matrix.factoring import cholesky
from ..._matrix.rows import Arrays
from ..._tolerances import ByDtype
from ..small import SmallProblem
from .rank import in_noise_units
from .ridge import RidgeBasis, factor_ridge

WIDE_ERROR = 0.1
"""Up to this error, a second Cholesky factor of `X @ X.T` restores the accuracy of QR."""
WIDE_RANGE = ByDtype(128.0, 8.0)
"""Columns of wide data may differ by this factor in `X @ X.T`, at the cost of its square."""


class RowSpace(NamedTuple):
    """Coefficients are `scaleᵀ * span @ ridge.basis @ (...)`."""

    ridge: RidgeBasis
    span: Array
    scale: Array
    rank: Array
    amplification: Array
    error: Array


class _Orthogonal(Record):
    """Aᵀ = Q upper, with Q = span @ to_basis."""

    span: Array
    upper: Array
    inverse: Array
    """Of `upper`. Both pass over empty columns, which stand for rows of zero weight."""
    to_basis: Array
    error: Array


class _Stairs(Record):
    """A problem whose first `row` rows have been reflected."""

    A: Array
    y: Array
    rest: Array
    """The norm of what is left of each column, below those rows."""
    priority: Array
    row: Array


def quick_row_space(problem: SmallProblem, tolerance: float) -> tuple[RowSpace, Array]:
    """Q is Aᵀ R⁻¹, for the Cholesky factor R of A Aᵀ. Also returns where that will not do."""
    backend, (scale, unit) = problem.backend, _scaling(problem)
    xp, span = backend.xp, (problem.X * scale).mT
    gram = cholesky(backend.inner(span, span))
    inverse, amplification, empty = gram.inverse, gram.amplification(), gram.diagonal == 0
    noise = xp.max(problem.noise * scale, axis=-1, keepdims=True)
    full_rank = noise * noise * backend.square_sum(inverse) < 1
    error = summation_noise(span.dtype, span.shape[-2]) * amplification
    # Rounding in broad columns must not be able to pass for a narrow one.
    broadest = xp.minimum(amplification, _narrowest(problem, scale) ** -2)
    sound = full_rank & (error < WIDE_ERROR) & (broadest <= _safe_range(problem) ** 2)

    found = _Orthogonal(span, gram.upper, inverse, inverse, error)
    found = backend.when(sound & (error > tolerance), partial(_once_more, amplification), found)
    if problem.penalty.l2 is None:
        ridge = RidgeBasis(found.inverse.mT, problem.y)
    else:
        ridge = _square_ridge(
            problem, finite_part(found.upper).mT, problem.y, unit, empty, tolerance
        )
    ridge, rank = updated(ridge, basis=found.to_basis @ ridge.basis), count_true(~empty, axis=-1)
    return RowSpace(ridge, found.span, scale, rank, amplification, found.error), ~sound


def _once_more(amplification: Array, first: _Orthogonal) -> _Orthogonal:
    """The columns of Q are then as orthogonal as those of a QR decomposition."""
    backend, span = first.backend, first.span @ first.inverse
    gram = cholesky(backend.inner(span, span))
    upper, to_basis = gram.upper @ first.upper, gram.inverse
    error = summation_noise(span.dtype, span.shape[-2]) + epsilon(span.dtype) * amplification**0.5
    return _Orthogonal(span, upper, first.inverse @ to_basis, to_basis, error)


@kernel
def careful_row_space(problem: SmallProblem) -> RowSpace:
    """Drop the dependent rows, and take Q from a QR decomposition of Aᵀ, largest rows first."""
    backend, (scale, unit) = problem.backend, _scaling(problem)
    left, values, _ = svd(in_noise_units(problem))
    xp, kept = backend.xp, values > 1
    turn = xp.where(kept, left.mT, 0.0)
    A, y, order = _staircase(problem, (turn @ problem.X) * scale, turn @ problem.y, scale)
    Q, upper = xp.linalg.qr(_permuted(A.mT, order))
    ridge = _square_ridge(problem, upper.mT, y, unit, ~kept.mT)
    least = xp.min(xp.where(kept, values, xp.inf), axis=-2, keepdims=True)
    condition = values[..., :1, :] / least
    span, error = (
        _permuted(Q, xp.argsort(order, axis=-2)),
        epsilon(backend.widest_float) * condition,
    )
    return RowSpace(ridge, span, scale, count_true(kept, axis=-2), condition**2, error)


def _scaling(problem: SmallProblem) -> tuple[Array, Array]:
    """What turns columns of X into those of A / unit, and that unit, which keeps A near 1."""
    backend = problem.backend
    scale = backend.xp.where(problem.constant, 0.0, 1 / problem.metric)
    unit = backend.safe_divisor(backend.xp.max(problem.spread * scale, axis=-1, keepdims=True))
    return scale / unit, unit


def _square_ridge(
    problem: SmallProblem,
    square: Array,
    y: Array,
    unit: Array,
    unused: Array,
    tolerance: float = 0.0,
) -> RidgeBasis:
    backend = problem.backend
    used = backend.cast(~unused, square.dtype)
    penalty = updated(problem.penalty, metric=used / unit)
    if not maybe(unused):
        return factor_ridge(square, y, penalty, tolerance=tolerance)
    return factor_ridge(
        square, y, penalty, unused, backend.eye(square.shape[-1], square.dtype) * used
    )


def _permuted(rows: Array, order: Array) -> Array:
    xp = backend_of(rows).xp
    return xp.take_along_axis(rows, xp.broadcast_to(order, rows.shape), axis=-2)


def _narrowest(problem: SmallProblem, scale: Array) -> Array:
    """The norm of the narrowest column of A, beside the broadest."""
    xp = problem.backend.xp
    return xp.min(xp.where(problem.constant, 1.0, problem.spread * scale), axis=-1, keepdims=True)


def _safe_range(problem: SmallProblem) -> float:
    return WIDE_RANGE[problem.X.dtype == problem.backend.xp.float32]


def _staircase(problem: SmallProblem, A: Array, y: Array, scale: Array) -> Arrays:
    """Reflect the rows so that the broad columns fill as few as they can, with exact zeros below.

    If broad columns depend on each other, their rounding would otherwise be a direction of its
    own, and a cheaper way to fit y than the narrow columns are. Also returns the columns in the
    order for a QR decomposition of Aᵀ: the pivots, and then by what is left of them.
    """
    backend, broad = problem.backend, _safe_range(problem) * _narrowest(problem, scale)
    xp, norms = backend.xp, backend.column_norms(A)
    start = _Stairs(A, y, norms, xp.zeros_like(norms), backend.full((), 0, backend.index))
    step = partial(_reflect, problem.noise * scale)
    end = backend.loop(lambda stairs: stairs.rest > broad, step, start, A.shape[-2])
    return end.A, end.y, xp.argsort(-(end.priority + end.rest), axis=-1).mT


def _reflect(noise: Array, stairs: _Stairs) -> _Stairs:
    """Gather what is left of the broadest column into the next row."""
    backend, A, row = stairs.backend, stairs.A, stairs.row
    xp, (m, p) = backend.xp, A.shape[-2:]
    rows, broadest = backend.arange(m)[:, None], xp.argmax(stairs.rest, axis=-1, keepdims=True)
    pivot = (backend.arange(p) == broadest) & (stairs.rest > 0)
    column = xp.where(rows >= row, A @ backend.cast(pivot, A.dtype).mT, 0.0)
    length = xp.copysign(backend.column_norms(column) + 0 * column, column)
    mirror = xp.where(rows == row, column + length, column)
    mirror = mirror / backend.safe_divisor(backend.column_norms(mirror))
    A, y = (values - (2 * mirror) * backend.inner(mirror, values) for values in (A, stairs.y))
    rest = backend.column_norms(xp.where(rows > row, A, 0.0))
    A = xp.where((rows > row) & (rest <= noise), 0.0, A)
    priority = xp.where(pivot, backend.cast(2 + m - row, A.dtype), stairs.priority)
    return _Stairs(A, y, xp.where(rest > noise, rest, 0.0), priority, row + 1)
