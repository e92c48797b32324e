"""Wide data, solved on the side of its rows.

With A = X / metric, the solution lies in the row space of A. Given an orthonormal basis Q of
that space, A Q is square and the penalty keeps its form. No p × p matrix is ever made.
"""

from typing import NamedTuple

from ..._backends import Array, Backend, backend_of, updated
from ..._compress.moments import summation_noise
from ..._matrix.triangular import amplification_of
from ..small import SmallProblem
from .rank import spectrum
from .ridge import RidgeBasis, factor_ridge


class RowSpace(NamedTuple):
    """Coefficients are `scaleᵀ * span @ ridge.basis @ (...)`."""

    ridge: RidgeBasis
    span: Array
    scale: Array
    rank: Array
    amplification: Array
    error: Array


def _scaling(problem: SmallProblem, metric: Array) -> tuple[Array, Array]:
    """What turns columns of X into those of A / unit, and that unit, which keeps A near 1."""
    backend = problem.backend
    scale = backend.xp.where(problem.constant, 0.0, 1 / metric)
    unit = backend.safe_divisor(backend.xp.max(problem.spread * scale, axis=-1, keepdims=True))
    return scale / unit, unit


def _square_ridge(
    square: Array, y: Array, unit: Array, l2: Array | None, unused: Array, tolerance: float = 0.0
) -> RidgeBasis:
    backend = backend_of(square)
    used = backend.cast(~unused, square.dtype)
    if not backend.maybe(unused):
        return factor_ridge(square, y, used / unit, l2, tolerance=tolerance)
    subspace = backend.eye(square.shape[-1], square.dtype) * used
    return factor_ridge(square, y, used / unit, l2, unused, subspace)


def _orthogonalise(backend: Backend, span: Array) -> tuple[Array, Array, Array]:
    """The Cholesky factor R of spanᵀ span, R⁻¹, and by how much they amplify errors.

    Both pass over empty columns, which stand for rows of zero weight.
    """
    xp, m = backend.xp, span.shape[-1]
    gram = backend.inner(span, span)
    length = xp.sqrt(backend.diagonal(gram))
    shrink = 1 / backend.safe_divisor(length)
    correlation = xp.where(backend.eye(m, span.dtype) == 1, 1.0, gram * shrink * shrink.mT)
    upper = backend.cholesky(correlation)
    inverse = backend.invert_upper(upper)
    amplification = amplification_of(backend, inverse)
    return upper * length, xp.where(length == 0, 0.0, inverse * shrink.mT), amplification


def quick_wide(
    problem: SmallProblem, metric: Array, l2: Array | None, tolerance: float
) -> tuple[RowSpace, Array]:
    """Q is Aᵀ R⁻¹, for the Cholesky factor R of A Aᵀ. Also returns where that will not do."""
    backend = problem.backend
    xp, dtype = backend.xp, problem.X.dtype
    scale, unit = _scaling(problem, metric)
    span = (problem.X * scale).mT
    upper, inverse, amplification = _orthogonalise(backend, span)
    empty = backend.diagonal(upper) == 0
    noise = xp.max(problem.noise * scale, axis=-1, keepdims=True)
    full_rank = noise * noise * backend.square_sum(inverse) < 1
    rounding = summation_noise(backend, dtype, span.shape[-2])
    error = rounding * amplification
    # Rounding in broad columns must not be able to pass for a narrow one.
    broadest = xp.minimum(amplification, _narrowest(problem, scale) ** -2)
    sound = full_rank & (error < 0.1) & (broadest <= _safe_range(problem) ** 2)

    def once_more(at: tuple[Array, ...]) -> tuple[Array, ...]:
        """The columns of Q are then as orthogonal as those of a QR decomposition."""
        span = at[0] @ inverse
        second, to_basis, _ = _orthogonalise(backend, span)
        error = rounding + backend.eps(dtype) * xp.sqrt(amplification)
        return span, second @ upper, inverse @ to_basis, to_basis, error

    found = span, upper, inverse, inverse, error
    found = backend.when(sound & (error > tolerance), once_more, found)
    span, upper, inverse, to_basis, error = found
    if l2 is None:
        ridge = RidgeBasis(inverse.mT, problem.y)
    else:
        square = xp.where(xp.isfinite(upper), upper, 0.0).mT
        ridge = _square_ridge(square, problem.y, unit, l2, empty, tolerance)
    ridge, rank = updated(ridge, basis=to_basis @ ridge.basis), backend.count(~empty, axis=-1)
    return RowSpace(ridge, span, scale, rank, amplification, error), ~sound


def careful_wide(problem: SmallProblem, metric: Array, l2: Array | None) -> RowSpace:
    """Drop the dependent rows, and take Q from a QR decomposition of Aᵀ, largest rows first."""
    backend = problem.backend
    xp = backend.xp
    svd = spectrum(problem)
    kept = svd.values > 1
    scale, unit = _scaling(problem, metric)
    turn = xp.where(kept, svd.left.mT, 0.0)

    def permute(rows: Array, order: Array) -> Array:
        return xp.take_along_axis(rows, xp.broadcast_to(order, rows.shape), axis=-2)

    A, y, order = _staircase(problem, (turn @ problem.X) * scale, turn @ problem.y, scale)
    Q, upper = xp.linalg.qr(permute(A.mT, order))
    ridge = _square_ridge(upper.mT, y, unit, l2, ~kept.mT)
    least = xp.min(xp.where(kept, svd.values, xp.inf), axis=-2, keepdims=True)
    condition = svd.values[..., :1, :] / least
    span, error = permute(Q, xp.argsort(order, axis=-2)), backend.eps(backend.wide) * condition
    return RowSpace(ridge, span, scale, svd.rank, condition**2, error)


def _narrowest(problem: SmallProblem, scale: Array) -> Array:
    """The norm of the narrowest column of A, beside the broadest."""
    xp = problem.backend.xp
    return xp.min(xp.where(problem.constant, 1.0, problem.spread * scale), axis=-1, keepdims=True)


def _safe_range(problem: SmallProblem) -> float:
    """Columns that differ by this factor cost its square in accuracy, which is affordable."""
    return 8.0 if problem.X.dtype == problem.backend.xp.float32 else 128.0


def _staircase(
    problem: SmallProblem, A: Array, y: Array, scale: Array
) -> tuple[Array, Array, Array]:
    """Reflect the rows so that the broad columns fill as few as they can, with exact zeros below.

    If broad columns depend on each other, their rounding would otherwise be a direction of its
    own, and a cheaper way to fit y than the narrow columns are. Also returns the columns in the
    order for a QR decomposition of Aᵀ: the pivots, and then by what is left of them.
    """
    backend = problem.backend
    xp, (m, p) = backend.xp, A.shape[-2:]
    rows, columns = backend.arange(m)[:, None], backend.arange(p)
    broad, noise = _safe_range(problem) * _narrowest(problem, scale), problem.noise * scale

    def reflect(state: tuple[Array, ...]) -> tuple[Array, ...]:
        A, y, rest, priority, row = state
        pivot = (columns == xp.argmax(rest, axis=-1, keepdims=True)) & (rest > 0)
        column = xp.where(rows >= row, A @ backend.cast(pivot, A.dtype).mT, 0.0)
        length = xp.copysign(backend.column_norms(column) + 0 * column, column)
        mirror = xp.where(rows == row, column + length, column)
        mirror = mirror / backend.safe_divisor(backend.column_norms(mirror))
        A, y = (values - (2 * mirror) * backend.inner(mirror, values) for values in (A, y))
        rest = backend.column_norms(xp.where(rows > row, A, 0.0))
        A = xp.where((rows > row) & (rest <= noise), 0.0, A)
        rest = xp.where(rest > noise, rest, 0.0)
        return A, y, rest, xp.where(pivot, backend.cast(2 + m - row, A.dtype), priority), row + 1

    norms = backend.column_norms(A)
    start = A, y, norms, xp.zeros_like(norms), backend.full((), 0, backend.index)
    A, y, rest, priority, _ = backend.loop(lambda state: state[2] > broad, reflect, start, m)
    return A, y, xp.argsort(-(priority + rest), axis=-1).mT
