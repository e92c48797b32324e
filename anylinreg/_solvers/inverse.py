"""The inverse of the penalised covariance, factored once and then applied to anything."""

from .._backends import Array, Backend, backend_of, kernel, record, updated
from .._core.compressed import Compressed
from .._core.options import Options
from .rank import minimum_norm_basis, null_relations, spectrum
from .ridge import Ridge, factor_ridge, invert_patched
from .small import SmallProblem, small_problem
from .wide import RowSpace, careful_wide, quick_wide


@record
class Inverse:
    """H⁺ = B diag(shrink) Bᵀ, for H = XᵀX + l2 diag(metric²).

    B spans only the directions that the data determine, so solutions have minimum norm. It is
    `ridge.basis`; for wide data, `span_scale * span @ ridge.basis`.
    """

    ridge: Ridge
    metric: Array
    """(..., 1, p): the units in which coefficients are penalised."""
    rank: Array
    involved: Array
    """(..., 1, p): the columns whose coefficients the data do not determine."""
    amplification: Array
    """About |H⁺|, for columns of unit spread."""
    error: Array
    """The relative error of H⁺."""
    span: Array | None = None
    span_scale: Array | None = None

    @property
    def backend(self) -> Backend:
        return backend_of(self.metric)

    def coef(self, l2: Array | None) -> Array:
        """The solution, (..., p, k)."""
        return self._spanned(self.ridge.basis @ self.ridge.shrunk(self.ridge.rotated, l2))

    def apply(self, slope: Array, l2: Array | None) -> Array:
        """H⁺ slope."""
        return self._spanned(self.ridge.basis @ self.ridge.shrunk(self.project(slope.mT).mT, l2))

    def project(self, X: Array) -> Array:
        """X B."""
        return (X if self.span is None else (X * self.span_scale) @ self.span) @ self.ridge.basis

    def explicit_basis(self) -> Array:
        """B, (..., p, r)."""
        return self._spanned(self.ridge.basis)

    def _spanned(self, coef: Array) -> Array:
        return coef if self.span is None else (self.span @ coef) * self.span_scale.mT  # type: ignore[union-attr]


def invert(
    compressed: Compressed, options: Options, tolerance: float
) -> tuple[SmallProblem, Inverse]:
    """Factor the small problem; by SVD only if its rank is in doubt.

    `tolerance` is the error that the caller can repair or accept, for wide data.
    """
    problem, inverse, doubtful = _quick(compressed, options, tolerance=tolerance)
    mend = compressed.backend.mend
    return problem, mend(doubtful, lambda some, _: _careful(some, options), problem, inverse)


@kernel
def _quick(
    compressed: Compressed, options: Options, *, tolerance: float
) -> tuple[SmallProblem, Inverse, Array]:
    """The inverse as if X had full rank, and where that is not proven."""
    backend = compressed.backend
    xp = backend.xp
    problem = small_problem(compressed, options.intercept)
    metric = problem.metric(options)
    m, p = problem.X.shape[-2:]
    if m < p:
        found, doubtful = quick_wide(problem, metric, options.l2, tolerance)
        return problem, _wide_inverse(problem, metric, found), doubtful
    scale = backend.nonzero(problem.spread)
    X = problem.X / scale
    inverse, zeros = invert_patched(backend, X)
    involved = xp.zeros_like(zeros)
    if options.l2 is None:  # a column that is exactly constant has left no trace in the factor
        involved = zeros & (problem.spread == 0) & (backend.column_dots(X.mT, X.mT) == 0)
        inverse = inverse * backend.cast(~involved, X.dtype)
        ridge = Ridge(inverse, problem.y * backend.cast(~involved, X.dtype).mT)
    else:
        ridge = factor_ridge(X, problem.y, metric / scale, options.l2)
    # If this norm is below 1, every singular value is above 1 in units of noise.
    in_noise = inverse * (problem.noise / scale).mT
    proven = xp.sum(in_noise * in_noise, axis=(-2, -1), keepdims=True) < 1
    doubtful = ~proven | xp.any(zeros & ~involved, axis=-1, keepdims=True)
    rank = xp.sum(backend.cast(~involved, backend.index), axis=-1, keepdims=True)
    rank = backend.cast(rank, backend.index)
    return problem, _square_inverse(problem, options, ridge, rank, involved), doubtful


@kernel
def _careful(problem: SmallProblem, options: Options) -> Inverse:
    """The inverse on the subspace that the data determine."""
    backend, metric = problem.backend, problem.metric(options)
    m, p = problem.X.shape[-2:]
    if m < p:
        return _wide_inverse(problem, metric, careful_wide(problem, metric, options.l2))
    scale, svd = backend.nonzero(problem.spread), spectrum(problem)
    relations, pivots = null_relations(problem, svd, metric)
    subspace = minimum_norm_basis(problem, relations, metric)
    ridge = factor_ridge(problem.X / scale, problem.y, metric / scale, options.l2, pivots, subspace)
    return _square_inverse(
        problem, options, ridge, svd.rank, backend.xp.any(relations != 0, axis=-2, keepdims=True)
    )


def _square_inverse(
    problem: SmallProblem, options: Options, ridge: Ridge, rank: Array, involved: Array
) -> Inverse:
    """The inverse in the caller's units, from one for columns of unit spread."""
    backend = problem.backend
    xp, eps = backend.xp, backend.eps(backend.wide)
    amplification = xp.sum(ridge.basis * ridge.basis, axis=(-2, -1), keepdims=True)
    error = problem.error + eps * xp.sqrt(amplification)
    if ridge.stiffness is not None:  # one SVD serves every penalty, less well the wider their range
        error = (
            error + eps * xp.sqrt(xp.max(options.l2) - ridge.least) * ridge.stiffness[..., :1, :]
        )
    ridge = updated(ridge, basis=ridge.basis / backend.nonzero(problem.spread).mT)
    return Inverse(ridge, problem.metric(options), rank, involved, amplification, error)


def _wide_inverse(problem: SmallProblem, metric: Array, found: RowSpace) -> Inverse:
    everything = problem.backend.xp.ones_like(problem.constant)
    return Inverse(
        found.ridge,
        metric,
        found.rank,
        everything,
        found.amplification,
        problem.error + found.error,
        found.span,
        found.scale,
    )
