"""The inverse of the penalised covariance, factored once and then applied to anything."""

import functools

from ..._backends import Array, Backend, backend_of, kernel, record, tree_map, updated
from ..._compress.compressed import Compressed
from ..._matrix.triangular import invert_patched, sharpened
from ..._model.penalty import Options
from ..small import SmallProblem, small_problem
from .rank import NullSpace, minimum_norm_basis, null_space, sharpened_on_rows
from .residuals import Source
from .ridge import RidgeBasis, factor_ridge
from .row_space import RowSpace, careful_wide, quick_wide


@record
class Inverse:
    """H⁺ = B diag(shrink) Bᵀ, for H = XᵀX + l2 diag(metric²).

    B spans only the directions that the data determine, so solutions have minimum norm. It is
    `ridge.basis`; for wide data, `span_scale * span @ ridge.basis`.
    """

    ridge: RidgeBasis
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
    compressed: Compressed,
    options: Options,
    tolerance: float,
    known: Array | None = None,
    rows: Source | None = None,
) -> tuple[SmallProblem, Inverse]:
    """Factor the small problem; by SVD only if its rank is in doubt.

    `tolerance` is the error that the caller can repair or accept. `known` is the `inverse` from
    the pass that made `compressed`, if it is at hand. The `rows` sharpen the null space.
    """
    problem, inverse, doubtful = quick_inverse(compressed, options, known, tolerance=tolerance)

    def careful(given: tuple[SmallProblem, Compressed, Source | None], quick: Inverse) -> Inverse:
        some = given[0]
        if some.X.shape[-2] < some.X.shape[-1]:
            return _careful_wide(some, options)
        null = null_space(some, options)
        if given[2] is not None:
            null = sharpened_on_rows(given[2], given[1], some, null, options.intercept)
        return _careful(some, options, null, quick, single=compressed.single)

    given = problem, compressed, rows
    return problem, compressed.backend.apply_where(doubtful, careful, given, inverse)


@kernel
def quick_inverse(
    compressed: Compressed, options: Options, known: Array | None, *, tolerance: float
) -> tuple[SmallProblem, Inverse, Array]:
    """The inverse as if the columns that vary were independent, and where that is not proven."""
    backend = compressed.backend
    xp = backend.xp
    problem = small_problem(compressed, options.intercept)
    metric = problem.metric(options)
    m, p = problem.X.shape[-2:]
    if m < p:
        found, doubtful = quick_wide(problem, metric, options.l2, tolerance)
        return problem, _wide_inverse(problem, metric, found), doubtful
    scale = backend.safe_divisor(problem.spread)
    pivots = backend.diagonal(problem.X) / scale
    if known is None or not options.intercept:
        inverse = invert_patched(backend, problem.X / scale)
    else:
        inverse = known / (backend.diagonal(known) * backend.safe_divisor(pivots)).mT

    def drop_constants(at: tuple[Array, ...]) -> tuple[Array, ...]:
        """A column that is exactly constant has left no trace in the factor."""
        absent = (problem.spread == 0) & xp.all(problem.X == 0, axis=-1, keepdims=True).mT
        return xp.where(absent, 0.0, at[0]), xp.where(absent.mT, 0.0, at[1]), absent

    zeros, y = pivots == 0, problem.y
    involved = xp.zeros_like(zeros)
    if options.l2 is None:
        inverse, y, involved = backend.when(zeros, drop_constants, (inverse, y, involved))
        ridge = RidgeBasis(inverse, y)
    else:
        ridge = factor_ridge(problem.X / scale, y, metric / scale, options.l2, tolerance=tolerance)
    # If the inverse has a norm below 1 in units of noise, every singular value is above 1.
    rows = backend.column_dots(inverse.mT, inverse.mT) * (problem.noise / scale) ** 2
    doubtful = ~(xp.sum(xp.where(zeros & ~involved, 1.0, rows), axis=-1, keepdims=True) < 1)
    rank = backend.count(~involved, axis=-1)
    return problem, _square_inverse(problem, options, ridge, rank, involved), doubtful


@kernel
def _careful_wide(problem: SmallProblem, options: Options) -> Inverse:
    metric = problem.metric(options)
    return _wide_inverse(problem, metric, careful_wide(problem, metric, options.l2))


@kernel
def _careful(
    problem: SmallProblem, options: Options, null: NullSpace, quick: Inverse, *, single: bool
) -> Inverse:
    """The inverse on the subspace that the data determine."""
    backend, metric = problem.backend, problem.metric(options)
    scale, relations, pivots = backend.safe_divisor(problem.spread), null.relations, null.pivots
    subspace = minimum_norm_basis(problem, relations, metric)
    ridge = factor_ridge(problem.X / scale, problem.y, metric / scale, options.l2, pivots, subspace)
    involved = backend.xp.any(relations != 0, axis=-2, keepdims=True)
    found = _square_inverse(problem, options, ridge, null.rank, involved)
    if options.l2 is None:
        return found
    # A penalty that outweighs the rounding holds the other directions, and they may stay.
    rounding = backend.eps(backend.wide) * quick.amplification
    held = backend.square_sum(quick.ridge.basis * problem.noise.mT) < 1
    held = held & (rounding < (1e-5 if single else 1e-12)) & (backend.xp.min(options.l2) > 0)
    either = tree_map(functools.partial(backend.xp.where, held), quick, found)
    return updated(either, rank=found.rank, involved=found.involved)


def _square_inverse(
    problem: SmallProblem, options: Options, ridge: RidgeBasis, rank: Array, involved: Array
) -> Inverse:
    """The inverse in the caller's units, from one for columns of unit spread."""
    backend = problem.backend
    xp, eps = backend.xp, backend.eps(backend.wide)
    amplification = sharpened(backend, ridge.basis, backend.square_sum(ridge.basis))
    error = problem.error + eps * xp.sqrt(amplification)
    if ridge.error is not None:
        error = error + ridge.error
    ridge = updated(ridge, basis=ridge.basis / backend.safe_divisor(problem.spread).mT)
    return Inverse(ridge, problem.metric(options), rank, involved, amplification, error)


def _wide_inverse(problem: SmallProblem, metric: Array, found: RowSpace) -> Inverse:
    everything = problem.backend.xp.ones_like(problem.constant)
    ridge, span, scale, rank, amplification, error = found
    error = problem.error + error + (0.0 if ridge.error is None else ridge.error)
    return Inverse(ridge, metric, rank, everything, amplification, error, span, scale)
