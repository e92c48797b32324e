"""The inverse of the penalised covariance, factored once and then applied to anything."""

import math

from .._backends import Array, Backend, backend_of, kernel, record
from .._core.compressed import Compressed, triangular
from .._core.moments import summation_noise
from .._core.options import Options
from .rank import minimum_norm_basis, null_relations, spectrum
from .small import SmallProblem, small_problem


@record
class Inverse:
    """H⁺ = B diag(shrink) Bᵀ, for H = XᵀX + l2 diag(metric²) and B = span @ basis.

    B spans only the directions that the data determine, so solutions have minimum norm.
    `shrink` is None for a single penalty, and `span` is None unless the data are wide.
    """

    basis: Array
    rotated: Array
    """Bᵀ Xᵀ y."""
    shrink: Array | None
    span: Array | None
    metric: Array
    """(..., 1, p): the units in which coefficients are penalised."""
    rank: Array
    involved: Array
    """(..., 1, p): the columns whose coefficients the data do not determine."""
    amplification: Array
    """About |H⁺|, for columns of unit spread."""
    error: Array
    """The relative error of H⁺."""

    @property
    def backend(self) -> Backend:
        return backend_of(self.basis)

    def coef(self) -> Array:
        """The solution, (..., p, k)."""
        return self.expand(self.rotated)

    def apply(self, slope: Array) -> Array:
        """H⁺ slope."""
        return self.expand(self.basis.mT @ (slope if self.span is None else self.span.mT @ slope))

    def expand(self, rotated: Array) -> Array:
        """B diag(shrink) rotated."""
        coef = self.basis @ (rotated if self.shrink is None else self.shrink * rotated)
        return coef if self.span is None else self.span @ coef


def invert(
    compressed: Compressed, options: Options, tolerance: float
) -> tuple[SmallProblem, Inverse]:
    """Factor the small problem; by SVD only if its rank is in doubt.

    `tolerance` is the error that the caller can repair or accept, for wide data.
    """
    problem, inverse, doubtful = _quick(compressed, options, tolerance=tolerance)
    return problem, compressed.backend.when(doubtful, lambda _: _careful(problem, options), inverse)


@kernel
def _quick(
    compressed: Compressed, options: Options, *, tolerance: float
) -> tuple[SmallProblem, Inverse, Array]:
    """The inverse as if X had full rank, and where that is not proven."""
    backend = compressed.backend
    xp = backend.xp
    problem = small_problem(compressed, options.intercept)
    m, p = problem.X.shape[-2:]
    if m < p:
        return problem, *_quick_wide(problem, options, tolerance)
    scale = backend.nonzero(problem.spread)
    X = problem.X / scale
    inverse, singular = _invert_upper(backend, X)
    # If this norm is below 1, every singular value is above 1 in units of noise.
    in_noise = inverse * (problem.noise / scale).mT
    doubtful = singular | ~(xp.sum(in_noise * in_noise, axis=(-2, -1), keepdims=True) < 1)
    rank = backend.full(doubtful.shape, p, backend.index)
    if options.l2 is None:
        parts = inverse, problem.y, None
    else:
        parts = _ridge(backend, X, problem.y, _metric(problem, options) / scale, options.l2)
    return (
        problem,
        _square_inverse(problem, options, parts, rank, xp.zeros_like(problem.constant)),
        doubtful,
    )


@kernel
def _careful(problem: SmallProblem, options: Options) -> Inverse:
    """The inverse on the subspace that the data determine."""
    backend = problem.backend
    xp = backend.xp
    m, p = problem.X.shape[-2:]
    if m < p:
        return _careful_wide(problem, options)
    scale, metric, svd = (
        backend.nonzero(problem.spread),
        _metric(problem, options),
        spectrum(problem),
    )
    relations, pivots = null_relations(problem, svd, metric)
    subspace = minimum_norm_basis(problem, relations, metric)
    parts = _ridge(
        backend, problem.X / scale, problem.y, metric / scale, options.l2, pivots, subspace
    )
    return _square_inverse(
        problem, options, parts, svd.rank, xp.any(relations != 0, axis=-2, keepdims=True)
    )


def _square_inverse(
    problem: SmallProblem,
    options: Options,
    parts: tuple[Array, Array, Array | None],
    rank: Array,
    involved: Array,
) -> Inverse:
    backend = problem.backend
    xp = backend.xp
    basis, rotated, shrink = parts
    amplification = xp.sum(basis * basis, axis=(-2, -1), keepdims=True)
    error = problem.error + backend.eps(basis.dtype) * xp.sqrt(amplification)
    basis = basis / backend.nonzero(problem.spread).mT
    return Inverse(
        basis,
        rotated,
        shrink,
        None,
        _metric(problem, options),
        rank,
        involved,
        amplification,
        error,
    )


def _metric(problem: SmallProblem, options: Options) -> Array:
    if options.scale_penalty and options.l2 is not None:
        return problem.backend.xp.where(problem.constant, 1.0, problem.spread)
    return problem.backend.xp.ones_like(problem.spread)


def _invert_upper(backend: Backend, upper: Array) -> tuple[Array, Array]:
    """The inverse, and where a zero on the diagonal had to be passed over."""
    xp = backend.xp
    zeros = xp.linalg.diagonal(upper)[..., None, :] == 0
    patch = backend.eye(upper.shape[-1], upper.dtype) * backend.cast(zeros, upper.dtype)
    return backend.invert_upper(upper + patch), xp.any(zeros, axis=-1, keepdims=True)


def _ridge(
    backend: Backend,
    X: Array,
    y: Array,
    metric: Array,
    l2: Array | None,
    unused: Array | None = None,
    subspace: Array | None = None,
) -> tuple[Array, Array, Array | None]:
    """`basis`, `rotated` and `shrink` for square X, with coefficients kept to a subspace.

    The `unused` columns of `subspace` are zero. The penalty enters as extra rows of a QR
    decomposition, which mixed units do not harm. With several penalties those rows hold the
    least, and one SVD serves the rest.
    """
    xp = backend.xp
    identity = backend.eye(X.shape[-1], X.dtype)
    penalty = identity * metric if subspace is None else metric.mT * subspace
    extra = xp.zeros_like(X) if l2 is None else xp.sqrt(xp.min(l2)) * penalty
    if unused is not None:
        X = X @ subspace
        extra = xp.concat([extra, identity * backend.cast(unused, X.dtype)], axis=-2)
    blank = backend.full((*extra.shape[:-1], y.shape[-1]), 0.0, X.dtype)
    stack = xp.concat([extra, X], axis=-2), xp.concat([blank, y], axis=-2)
    upper, rotated, _ = triangular(backend, *stack, blank[..., :1, :])
    basis = _invert_upper(backend, upper)[0]
    shrink = None
    if l2 is not None and math.prod(l2.shape) > 1:
        penalised = penalty @ basis
        _, values, turn = backend.svd(xp.where(xp.isfinite(penalised), penalised, 0.0))
        shrink = 1 / (1 + (l2 - xp.min(l2)) * values[..., None] * values[..., None])
        basis, rotated = basis @ turn.mT, turn @ rotated
    return basis if subspace is None else subspace @ basis, rotated, shrink


# Wide data. With A = X / metric, the solution lies in the row space of A. Given an
# orthonormal basis Q of that space, A Q is square, and the penalty keeps its form.


def _in_metric(problem: SmallProblem, options: Options) -> tuple[Array, Array]:
    """What turns columns of X into those of A / unit, and that unit, which keeps A near 1."""
    backend = problem.backend
    xp = backend.xp
    shrink = xp.where(problem.constant, 0.0, 1 / _metric(problem, options))
    unit = backend.nonzero(xp.max(problem.spread * shrink, axis=-1, keepdims=True))
    return shrink / unit, unit


def _quick_wide(problem: SmallProblem, options: Options, tolerance: float) -> tuple[Inverse, Array]:
    """Q is Aᵀ R⁻¹, for the Cholesky factor R of A Aᵀ."""
    backend = problem.backend
    xp = backend.xp
    dtype, (m, p) = problem.X.dtype, problem.X.shape[-2:]
    shrink, unit = _in_metric(problem, options)
    A = (problem.X * shrink).mT
    gram = backend.inner(A, A)
    length = xp.sqrt(xp.linalg.diagonal(gram))[..., None, :]
    empty, identity = length == 0, backend.eye(m, dtype)  # the rows of zero weight
    scale = backend.nonzero(length)
    upper = backend.cholesky(xp.where(identity == 1, 1.0, gram / scale / scale.mT))
    inverse = backend.invert_upper(upper)
    amplification = xp.sum(inverse * inverse, axis=(-2, -1), keepdims=True) + (2 - m)
    error = problem.error + summation_noise(backend, dtype, p) * amplification
    inverse = xp.where(empty, 0.0, inverse / scale.mT)
    noise = xp.max(problem.noise * shrink, axis=-1, keepdims=True)
    full_rank = noise * noise * xp.sum(inverse * inverse, axis=(-2, -1), keepdims=True) < 1

    if options.l2 is None:
        basis, rotated, shrinkage = inverse @ inverse.mT, problem.y, None
    else:
        square = xp.where(xp.isfinite(upper), upper * length, 0.0).mT
        basis, rotated, shrinkage = _dual_ridge(backend, square, problem.y, unit, options.l2, empty)
        basis = inverse @ basis
    rank = backend.cast(
        m - xp.sum(backend.cast(empty, backend.index), axis=-1, keepdims=True), backend.index
    )
    result = Inverse(
        basis, rotated, shrinkage, A * shrink.mT, _metric(problem, options), rank,
        xp.ones_like(problem.constant), amplification, error,
    )  # fmt: skip
    return result, ~(full_rank & (error <= tolerance))


def _careful_wide(problem: SmallProblem, options: Options) -> Inverse:
    """Drop the dependent rows, and take Q from a QR decomposition of Aᵀ, largest rows first."""
    backend = problem.backend
    xp = backend.xp
    svd = spectrum(problem)
    kept = svd.values > 1
    shrink, unit = _in_metric(problem, options)
    turn = xp.where(kept, svd.left.mT, 0.0)
    order = xp.argsort(-problem.spread * shrink, axis=-1).mT

    def permute(rows: Array, order: Array) -> Array:
        return xp.take_along_axis(rows, xp.broadcast_to(order, rows.shape), axis=-2)

    Q, upper = xp.linalg.qr(permute(((turn @ problem.X) * shrink).mT, order))
    span = permute(Q, xp.argsort(order, axis=-2)) * shrink.mT
    basis, rotated, shrinkage = _dual_ridge(
        backend, upper.mT, turn @ problem.y, unit, options.l2, ~kept.mT
    )
    least = xp.min(xp.where(kept, svd.values, xp.inf), axis=-2, keepdims=True)
    condition = svd.values[..., :1, :] / least
    error = problem.error + backend.eps(backend.wide) * condition
    involved = xp.ones_like(problem.constant)
    return Inverse(
        basis,
        rotated,
        shrinkage,
        span,
        _metric(problem, options),
        svd.rank,
        involved,
        condition**2,
        error,
    )


def _dual_ridge(
    backend: Backend, square: Array, y: Array, unit: Array, l2: Array | None, unused: Array
) -> tuple[Array, Array, Array | None]:
    used = backend.cast(~unused, square.dtype)
    return _ridge(
        backend,
        square,
        y,
        used / unit,
        l2,
        unused,
        backend.eye(square.shape[-1], square.dtype) * used,
    )
