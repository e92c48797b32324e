"""Iterative refinement: repair coefficients from their true residual, reusing the factor."""

import functools
import math

from ..._backends import Array, kernel, record
from ..._compress.compressed import Compressed, best_intercept
from ..._compress.moments import summation_noise
from ..._matrix.precision import root
from ..._matrix.rows import Rows
from ..._model.penalty import Options
from ..small import SmallProblem
from .inverse import Inverse
from .residuals import Source, most_parts, precise_gradient, slicing

System = tuple[Compressed, SmallProblem, Inverse, Options]
"""A problem and its factorisation."""


@record
class Estimate:
    """A solution in the widest float."""

    coef: Array
    intercept: Array
    residual: Array
    """(..., 1, k): the root mean square of the residuals of the unpenalised fit."""
    rough: Array
    """(..., 1, k): whether the coefficients may be further off than the tolerance."""
    needs: Array
    """(..., 1, k): by what factor the products of a refinement must beat ordinary ones."""


def tolerance(single: bool) -> float:
    """The normwise error that estimates must stay below: a margin under the promised one."""
    return 5e-5 if single else 4e-12


def scoring_tolerance(single: bool) -> float:
    """The same for fits that are only scored, as in cross-validation."""
    return max(tolerance(single), 1e-9)


def _sizes(problem: SmallProblem, coef: Array) -> tuple[Array, Array]:
    """The norms of y, and of the coefficients of columns with unit spread."""
    backend, y_size = problem.backend, problem.y_size()
    return y_size, backend.column_norms(coef * problem.spread.mT) + backend.eps(coef.dtype) * y_size


@kernel
def first_estimate(
    compressed: Compressed,
    problem: SmallProblem,
    inverse: Inverse,
    options: Options,
    *,
    polish: bool,
) -> Estimate:
    """The solution of the small problem, judged by first-order perturbation theory.

    With `polish` it is also rough where the last digits are at stake: if the fit is close, or
    the columns are nearly collinear.
    """
    backend, coef = compressed.backend, inverse.coef(options.l2)
    xp, amplification, error = backend.xp, inverse.amplification, inverse.error
    if inverse.ridge.stiffness is not None:  # those two are of the lightest penalty
        share = _share_of_amplification(problem, inverse, options.l2)
        # A penalty damps the error of a Gram matrix. A larger error may be one of y's.
        damped = backend.clamp(error - inverse.ridge.error, 3 * tolerance(compressed.single))
        amplification, error = amplification * share, error - damped * (1 - xp.sqrt(share))
    intercept = best_intercept(compressed, coef, options.intercept)
    y_size, size = _sizes(problem, coef)
    residual = xp.hypot(problem.leftover, backend.column_norms(problem.y - problem.X @ coef))
    allowed = tolerance(compressed.single) * size
    blur = backend.eps(backend.wide) * amplification
    rough = error * (size + residual / 8) + blur * residual > allowed
    if polish:
        rough = rough | (y_size > 30 * residual) | (amplification > 500)
    needs = blur * (residual + size / xp.sqrt(amplification)) / backend.safe_divisor(allowed)
    return Estimate(coef, intercept, residual, rough, needs)


def _share_of_amplification(problem: SmallProblem, inverse: Inverse, l2: Array) -> Array:
    """How much of the norm of H⁺ is left at each penalty."""
    backend, ridge = problem.backend, inverse.ridge
    lengths = ridge.stiffness
    if inverse.span is None:
        lengths = backend.column_norms(ridge.basis * problem.spread.mT).mT
    squares = (lengths / backend.safe_divisor(backend.column_norms(lengths))) ** 2
    return backend.xp.sum(ridge.shrunk(squares, l2), axis=-2, keepdims=True)


def refine(rows: Source, system: System, estimate: Estimate, polish: bool) -> Estimate:
    """Take Newton steps while the estimate is rough."""
    backend = rows.backend
    if not backend.maybe(estimate.rough):
        return estimate
    parts = max(_parts(rows, backend.read(estimate.needs)), 1 + polish)

    def steps(given: tuple[Source, Compressed, SmallProblem, Inverse], start: Estimate) -> Estimate:
        step = functools.partial(_step, given[0], (*given[1:], system[3]), parts=parts)
        return backend.loop(lambda estimate: estimate.rough, step, start, 4)

    return backend.apply_where(estimate.rough, steps, (rows, *system[:3]), estimate)


def _parts(rows: Source, needs: Array | None) -> int:
    """How many slices to cut each operand into. A transform hides the need."""
    if not isinstance(rows, Rows):
        return most_parts(rows)
    backend, (blocking, bits) = rows.backend, slicing(rows)
    if needs is None:
        return 1 if rows.dtype != backend.wide else most_parts(rows)
    most = float(needs[needs < math.inf].max(initial=0))
    if most * summation_noise(backend, backend.wide, blocking.leaf_rows) <= backend.eps(
        backend.wide
    ):
        return 1
    # Sorted or repeated rows make rounding pile up, for which float32 leaves little room.
    margin = 8 if backend.wide == backend.xp.float32 else 1
    return min(4, 1 + math.ceil(math.log2(max(margin * most, 2)) / bits))


@kernel
def _step(rows: Source, system: System, estimate: Estimate, *, parts: int) -> Estimate:
    backend, (compressed, problem, inverse, options) = rows.backend, system
    xp = backend.xp
    y_size, size = _sizes(problem, estimate.coef)
    unit = backend.power_of_two(y_size)
    coef = estimate.coef / unit  # from here on, y is in this unit
    # A residual far below y is known only roughly, from a difference of squares.
    residual_size = (estimate.residual + 16 * math.sqrt(backend.eps(coef.dtype)) * y_size) / unit
    sizes = problem.spread, unit, residual_size
    slope, square, intercept = precise_gradient(
        rows, compressed, coef, sizes, options.intercept, parts
    )
    if options.l2 is not None:
        slope = slope - options.l2 * inverse.metric.mT * (inverse.metric.mT * coef)
    change = inverse.apply(slope, options.l2)
    if options.intercept:
        intercept = intercept - compressed.x_mean[0] @ change
    moved = backend.column_norms(change * problem.spread.mT) * unit
    usable = xp.isfinite(moved) & (inverse.error < 0.5)
    residual = estimate.residual / unit
    if square is not None:
        residual = root(backend, square - backend.column_dots(slope, change))
    return Estimate(
        xp.where(usable, (coef + change) * unit, estimate.coef),
        xp.where(usable, intercept * unit, estimate.intercept),
        xp.where(usable, residual * unit, estimate.residual),
        usable & (inverse.error * moved > tolerance(compressed.single) / 8 * size),
        estimate.needs,
    )
