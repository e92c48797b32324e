"""The inverse of the penalised covariance, factored once and then applied to anything."""

from functools import partial

from ..._backends import Array, Record, epsilon, kernel, updated
from ..._compress.compressed import Compressed
from ..._compress.totals import Totals
from ..._matrix.elementary import count_true, either
from ..._matrix.factoring import invert_patched, sharpened
from ..._matrix.rows import Arrays
from ..._model.penalty import Objective, Penalty
from ..._progress import log
from ..._tolerances import PENALTY_HOLDS
from ..small import SmallProblem, small_problem
from .rank import NullSpace, minimum_norm_basis, null_space, sharpened_on_rows
from .residuals import Source
from .ridge import RidgeBasis, factor_ridge
from .row_space import RowSpace, careful_row_space, quick_row_space


class Inverse(Record):
    """H⁺ = B diag(shrink) Bᵀ, for H = XᵀX + l2 diag(metric²).

    B spans only the directions that the data determine, so solutions have minimum norm. It is
    `ridge.basis`; for wide data, `span_scale * span @ ridge.basis`.
    """

    ridge: RidgeBasis
    penalty: Penalty
    rank: Array
    involved: Array
    """(..., 1, p): the columns whose coefficients the data do not determine."""
    amplification: Array
    """About |H⁺|, for columns of unit spread."""
    error: Array
    """The relative error of H⁺."""
    span: Array | None = None
    span_scale: Array | None = None

    def coef(self) -> Array:
        """The solution, (..., p, k)."""
        return self._spanned(
            self.ridge.basis @ self.ridge.shrunk(self.ridge.rotated, self.penalty.l2)
        )

    def apply(self, slope: Array) -> Array:
        """H⁺ slope."""
        rotated = self.project(slope.mT).mT
        return self._spanned(self.ridge.basis @ self.ridge.shrunk(rotated, self.penalty.l2))

    def project(self, X: Array) -> Array:
        """X B."""
        return (X if self.span is None else (X * self.span_scale) @ self.span) @ self.ridge.basis

    def explicit_basis(self) -> Array:
        """B, (..., p, r)."""
        return self._spanned(self.ridge.basis)

    def _spanned(self, coef: Array) -> Array:
        return coef if self.span is None else (self.span @ coef) * self.span_scale.mT  # type: ignore[union-attr]


def invert(
    compressed: Compressed, objective: Objective, tolerance: float, source: Source | None = None
) -> tuple[SmallProblem, Inverse]:
    """Factor the small problem; by SVD only if its rank is in doubt.

    `tolerance` is the error that the caller can repair or accept. A `source` sharpens the null
    space.
    """
    problem, inverse, doubtful = _quickly(compressed, objective, tolerance=tolerance)
    careful = partial(_by_rank, centred=objective.intercept)
    given = compressed, problem, inverse, source
    return problem, compressed.backend.apply_where(doubtful, careful, inverse, *given)


@kernel
def _quickly(
    compressed: Compressed, objective: Objective, *, tolerance: float
) -> tuple[SmallProblem, Inverse, Array]:
    """The inverse as if the columns that vary were independent, and where that is not proven."""
    backend, problem = compressed.backend, small_problem(compressed, objective)
    xp, (m, p) = backend.xp, problem.X.shape[-2:]
    if m < p:
        found, doubtful = quick_row_space(problem, tolerance)
        return problem, _wide_inverse(problem, found), doubtful
    scale = backend.safe_divisor(problem.spread)
    X, y = problem.X / scale, problem.y
    inverse, zeros = invert_patched(X), backend.diagonal(X) == 0.0
    if problem.penalty.l2 is None:
        inverse, y, absent = backend.unless_none(
            zeros, partial(_without_constants, problem), (inverse, y, zeros)
        )
        ridge = RidgeBasis(inverse, y)
    else:
        penalty = updated(problem.penalty, metric=problem.metric / scale)
        ridge, absent = factor_ridge(X, y, penalty, tolerance=tolerance), xp.zeros_like(zeros)
    # If the inverse has a norm below 1 in units of noise, every singular value is above 1.
    norm = backend.square_sum(inverse * (problem.noise / scale).mT)
    doubtful = ~(norm < 1.0) | xp.any(zeros != absent, axis=-1, keepdims=True)
    return (
        problem,
        _square_inverse(problem, scale, ridge, count_true(~absent, axis=-1), absent),
        doubtful,
    )


def _without_constants(problem: SmallProblem, found: Arrays) -> Arrays:
    """A column that is exactly constant has left no trace in the factor."""
    xp, (inverse, y, _) = problem.backend.xp, found
    absent = (problem.spread == 0) & xp.all(problem.X == 0, axis=-1, keepdims=True).mT
    return xp.where(absent, 0.0, inverse), xp.where(absent.mT, 0.0, y), absent


def _by_rank(
    totals: Totals, problem: SmallProblem, quick: Inverse, source: Source | None, centred: bool
) -> Inverse:
    log.debug("rank by SVD")
    if quick.span is not None:
        return _wide_inverse(problem, careful_row_space(problem))
    null = null_space(problem)
    if source is not None:
        null = sharpened_on_rows(source, totals, problem, null, centred)
    return _outside_null_space(problem, null, quick, single=totals.single)


@kernel
def _outside_null_space(
    problem: SmallProblem, null: NullSpace, quick: Inverse, *, single: bool
) -> Inverse:
    """The inverse on the subspace that the data determine."""
    backend, l2 = problem.backend, problem.penalty.l2
    scale, subspace = (
        backend.safe_divisor(problem.spread),
        minimum_norm_basis(problem, null.relations),
    )
    penalty = updated(problem.penalty, metric=problem.metric / scale)
    ridge = factor_ridge(problem.X / scale, problem.y, penalty, null.pivots, subspace)
    involved = backend.xp.any(null.relations != 0, axis=-2, keepdims=True)
    found = _square_inverse(problem, scale, ridge, null.rank, involved)
    if l2 is None:
        return found
    # A penalty that outweighs the rounding holds the other directions, and they may stay.
    held = backend.square_sum(quick.ridge.basis * problem.noise.mT) < 1
    held = held & (epsilon(backend.wide) * quick.amplification < PENALTY_HOLDS[single])
    parts = ((each.ridge, each.amplification, each.error) for each in (quick, found))
    ridge, amplification, error = either(held & (problem.penalty.least_l2(held.ndim) > 0), *parts)
    return updated(found, ridge=ridge, amplification=amplification, error=error)


def _square_inverse(
    problem: SmallProblem, scale: Array, ridge: RidgeBasis, rank: Array, involved: Array
) -> Inverse:
    """The inverse in the caller's units, from one for the columns over their `scale`."""
    backend = problem.backend
    amplification = sharpened(ridge.basis, backend.square_sum(ridge.basis))
    error = problem.error + epsilon(backend.wide) * backend.xp.sqrt(amplification)
    if ridge.error is not None:
        error = error + ridge.error
    ridge = updated(ridge, basis=ridge.basis / scale.mT)
    return Inverse(ridge, problem.penalty, rank, involved, amplification, error)


def _wide_inverse(problem: SmallProblem, found: RowSpace) -> Inverse:
    everything = problem.backend.xp.ones_like(problem.constant)
    ridge, span, scale, rank, amplification, error = found
    error = problem.error + error + (0.0 if ridge.error is None else ridge.error)
    return Inverse(ridge, problem.penalty, rank, everything, amplification, error, span, scale)
