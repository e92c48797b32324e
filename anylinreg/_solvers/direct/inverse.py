"""The inverse of the penalised covariance, factored once and then applied to anything."""

import operator
from functools import partial, reduce

from ..._backends import Array, Record, epsilon, kernel, maybe, updated
from ..._compress.compressed import Compressed
from ..._compress.totals import Totals
from ..._matrix.elementary import count_true, either
from ..._matrix.factoring import invert_patched, sharpened
from ..._matrix.rows import Arrays
from ..._objective.penalty import Objective, Penalty
from ..._progress import log
from ..._tolerances import COEF_ERROR, NOISE_ROUNDINGS, OBJECTIVE_ERROR, ByDtype
from ..small import SmallProblem, small_problem
from .rank import (
    NullSpace,
    minimum_norm_basis,
    minimum_norm_projection,
    null_space,
    sharpened_on_rows,
)
from .residuals import Source
from .ridge import RidgeBasis, factor_ridge
from .row_space import RowSpace, careful_row_space, quick_row_space

PENALTY_HOLDS = ByDtype(1e-12, 1e-5)
"""If rounding moves a ridge's solution by less, directions without rank need not be dropped."""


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
    dead: Array | None = None
    """(..., 1, p): the columns with no spread, if the basis may round their coefficients."""

    def coef(self) -> Array:
        """The solution, (..., p, k)."""
        return self._solved(self.ridge.rotated)

    def apply(self, slope: Array) -> Array:
        """H⁺ slope."""
        return self._solved(self.project(slope.mT).mT)

    def project(self, X: Array) -> Array:
        """X B."""
        return (X if self.span is None else (X * self.span_scale) @ self.span) @ self.ridge.basis

    def explicit_basis(self) -> Array:
        """B, (..., p, r)."""
        return self._spanned(self.ridge.basis)

    def _solved(self, rotated: Array) -> Array:
        coef = self._spanned(self.ridge.basis @ self.ridge.shrunk(rotated, self.penalty.l2))
        return coef if self.dead is None else self.backend.xp.where(self.dead.mT, 0.0, coef)

    def _spanned(self, coef: Array) -> Array:
        return coef if self.span is None else (self.span @ coef) * self.span_scale.mT  # type: ignore[union-attr]


def invert(
    compressed: Compressed, objective: Objective, tolerance: float, source: Source | None = None
) -> tuple[SmallProblem, Inverse]:
    """Factor the small problem, and find its null space only if its rank is in doubt.

    `tolerance` is the error that the caller can repair or accept. A `source` sharpens the null
    space.
    """
    problem, inverse, doubtful = _quickly(compressed, objective, tolerance=tolerance)
    careful = partial(_by_rank, centred=objective.intercept, tolerance=tolerance)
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
        row_space, doubtful = quick_row_space(problem, tolerance)
        return problem, _wide_inverse(problem, row_space), doubtful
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
    found = _square_inverse(problem, scale, ridge, count_true(~absent, axis=-1), absent)
    # The inverse of a triangle that is nearly singular loses the fit of the strong directions too.
    faint = epsilon(X.dtype) * found.amplification**0.5 > OBJECTIVE_ERROR[compressed.single]
    if problem.penalty.l2 is None:
        return problem, found, doubtful | faint
    return problem, found, (doubtful | faint) & ~_is_held(problem, found, compressed)


def _is_held(problem: SmallProblem, ridge: Inverse, totals: Totals) -> Array:
    """Whether the penalty outweighs the rounding, so that null directions may stay."""
    backend = problem.backend
    noise = backend.xp.where((problem.spread == 0) & (totals.x_mean[0] == 0), 0.0, problem.noise)
    held = backend.square_sum(ridge.ridge.basis * noise.mT) < 1
    held = held & (
        epsilon(backend.widest_float) * ridge.amplification < PENALTY_HOLDS[totals.single]
    )
    return held & (problem.penalty.least_l2(held.ndim) > 0)


def _without_constants(problem: SmallProblem, found: Arrays) -> Arrays:
    """A column that is exactly constant has left no trace in the factor."""
    xp, (inverse, y, _) = problem.backend.xp, found
    absent = (problem.spread == 0) & xp.all(problem.X == 0, axis=-1, keepdims=True).mT
    return xp.where(absent, 0.0, inverse), xp.where(absent.mT, 0.0, y), absent


def _by_rank(
    totals: Totals,
    problem: SmallProblem,
    quick: Inverse,
    source: Source | None,
    centred: bool,
    tolerance: float,
) -> Inverse:
    log.debug("null space")
    if quick.span is not None:
        return _wide_inverse(problem, careful_row_space(problem))
    null = null_space(problem)
    if source is not None:
        null = sharpened_on_rows(source, totals, problem, null, centred)
    if problem.penalty.l2 is None and not problem.backend.is_traced(null.rank):
        found, inaccurate = _by_projection(
            problem, null, error=min(tolerance, COEF_ERROR[totals.single] / 4)
        )
        if not maybe(inaccurate):
            return found
    found, risky = _least_norm(problem, null, single=totals.single)
    if problem.penalty.l2 is not None:  # a null vector that is merely inexact can then do harm
        found, risky = _unless_held(problem, found, quick, totals)
    safer = partial(_unless_worse, single=totals.single)
    return problem.backend.apply_where(risky, safer, found, problem, null, found)


@kernel
def _by_projection(
    problem: SmallProblem, null: NullSpace, *, error: float
) -> tuple[Inverse, Array]:
    """The inverse whose solutions have the least norm, unless it misses this relative `error`."""
    basis, reached = minimum_norm_projection(problem, null)
    scale = problem.backend.safe_divisor(problem.spread)
    ridge = RidgeBasis(basis * scale.mT, basis.mT @ (problem.X.mT @ problem.y))
    found = _square_inverse(problem, scale, ridge, null.rank, _involved(problem, null))
    return updated(found, error=found.error + reached), ~(reached <= error)


def _involved(problem: SmallProblem, null: NullSpace) -> Array:
    return problem.backend.xp.any(null.vectors != 0, axis=-2, keepdims=True) | problem.constant


@kernel
def _least_norm(problem: SmallProblem, null: NullSpace, *, single: bool) -> tuple[Inverse, Array]:
    """The same from a new factor, on the subspace of such solutions; and where rounding may spoil
    their fit."""
    backend, subspace = problem.backend, minimum_norm_basis(problem, null)
    found = _on_subspace(problem, null, subspace, null.is_pivot() | problem.constant)
    sizes = backend.column_norms(found.ridge.basis.mT) * problem.spread @ abs(subspace).mT
    rounding = backend.square_sum(sizes * problem.noise / backend.safe_divisor(problem.spread))
    return found, ~(rounding < (NOISE_ROUNDINGS * OBJECTIVE_ERROR[single]) ** 2)


@kernel
def _unless_worse(
    problem: SmallProblem, null: NullSpace, least_norm: Inverse, *, single: bool
) -> Inverse:
    """Moving along a null vector, to lower the norm, magnifies its error by the ratio of the units.
    Where that raises the objective, this gives the solution of a truncated SVD; or under a ridge,
    the one that damps each column by its noise as well."""
    backend = problem.backend
    to_spread = backend.safe_divisor(problem.spread) / problem.noise
    xp, p = backend.xp, to_spread.shape[-1]
    if problem.penalty.l2 is None:
        subspace, unused = null.root.mT, xp.all(null.root == 0, axis=-1, keepdims=True).mT
    else:
        subspace, unused = backend.eye(p, to_spread.dtype), to_spread > 0
    safe = _on_subspace(problem, null, subspace * to_spread.mT, unused)
    ends = [l2 := problem.penalty.l2]
    if safe.ridge.stiffness is not None:  # it serves a range of penalties
        ends = [safe.ridge.least, xp.max(l2)]
    good = (_fits_as_well(problem, least_norm.ridge, safe.ridge, l2, single) for l2 in ends)
    return _either(reduce(operator.and_, good), least_norm, safe)


def _fits_as_well(
    problem: SmallProblem, ridge: RidgeBasis, safe: RidgeBasis, l2: Array | None, single: bool
) -> Array:
    """Whether the objective at this penalty is as low, for every target, as the `safe` one."""
    backend, xp = problem.backend, problem.backend.xp
    coef, safe_coef = (each.basis @ each.shrunk(each.rotated, l2) for each in (ridge, safe))
    ours, our_rounding = _objective(problem, coef, l2)
    theirs, rounding = _objective(problem, safe_coef, l2)
    # Rounding alone moves the computed objective of the same fitted values by as much.
    same = backend.column_norms(problem.X @ (coef - safe_coef)) <= 2 * our_rounding
    ours = xp.where(same, xp.maximum(ours - our_rounding, theirs), ours)
    allowed = xp.hypot(theirs + 4 * rounding, OBJECTIVE_ERROR[single] * problem.y_size())
    allowed = allowed * (1 + OBJECTIVE_ERROR[single] ** 1.5)
    return xp.all(xp.hypot(ours, our_rounding) <= allowed, axis=-1, keepdims=True)


def _objective(problem: SmallProblem, coef: Array, l2: Array | None) -> tuple[Array, Array]:
    """Its root, and what rounding the coefficients adds to residuals."""
    backend, size = problem.backend, problem.residual(coef)
    if l2 is not None:
        size = backend.xp.hypot(size, l2**0.5 * backend.column_norms(coef * problem.metric.mT))
    return size, backend.column_norms(coef * problem.noise.mT) / NOISE_ROUNDINGS


@kernel
def _unless_held(
    problem: SmallProblem, found: Inverse, quick: Inverse, totals: Totals
) -> tuple[Inverse, Array]:
    """In a batch, some penalties may hold. Also returns where null directions were dropped."""
    dropped = ~_is_held(problem, quick, totals)
    return _either(dropped, found, quick), dropped


def _either(flags: Array, chosen: Inverse, other: Inverse) -> Inverse:
    """With the rank of the first."""
    parts = ((each.ridge, each.amplification, each.error) for each in (chosen, other))
    ridge, amplification, error = either(flags, *parts)
    return updated(chosen, ridge=ridge, amplification=amplification, error=error)


def _on_subspace(problem: SmallProblem, null: NullSpace, subspace: Array, unused: Array) -> Inverse:
    """For coefficients in the span of some columns, which are in units of spread."""
    scale = problem.backend.safe_divisor(problem.spread)
    penalty = updated(problem.penalty, metric=problem.metric / scale)
    ridge = factor_ridge(problem.X / scale, problem.y, penalty, unused, subspace)
    return _square_inverse(problem, scale, ridge, null.rank, _involved(problem, null))


def _square_inverse(
    problem: SmallProblem, scale: Array, ridge: RidgeBasis, rank: Array, involved: Array
) -> Inverse:
    """The inverse in the caller's units, from one for the columns over their `scale`."""
    backend, dead = problem.backend, None if ridge.stiffness is None else problem.spread == 0
    live = ridge.basis if dead is None else backend.xp.where(dead.mT, 0.0, ridge.basis)
    amplification = sharpened(live, backend.square_sum(live))
    error = problem.error + epsilon(backend.widest_float) * backend.xp.sqrt(amplification)
    if ridge.error is not None:
        error = error + ridge.error
    ridge = updated(ridge, basis=ridge.basis / scale.mT)
    return Inverse(ridge, problem.penalty, rank, involved, amplification, error, dead=dead)


def _wide_inverse(problem: SmallProblem, found: RowSpace) -> Inverse:
    everything = problem.backend.xp.ones_like(problem.constant)
    ridge, span, scale, rank, amplification, error = found
    error = problem.error + error + (0.0 if ridge.error is None else ridge.error)
    return Inverse(ridge, problem.penalty, rank, everything, amplification, error, span, scale)
