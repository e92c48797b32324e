"""Judge a solution, and repair its coefficients from their true residual, reusing the factor."""

import math
from dataclasses import field
from functools import partial

from ..._backends import STATIC, Array, Record, epsilon, kernel, maybe, read, updated
from ..._compress.attempt import allowed_doubt
from ..._compress.compressed import Compressed
from ..._compress.totals import Totals, best_intercept
from ..._matrix.elementary import clamp, either, root
from ..._progress import log
from ..._tolerances import (
    COEF_ERROR,
    COMPRESS_ERROR,
    FACTOR_ERROR,
    MAX_REFINEMENTS,
    POLISH_AMPLIFICATION,
    POLISH_FIT,
)
from ..small import SmallProblem
from ..solution import Solution, solution_of
from .inverse import Inverse
from .residuals import Sizes, Source, parts_needed, precise_gradient


class System(Record):
    """A problem and its factorisation."""

    spread: Array
    """(..., 1, p): the units in which errors of the coefficients are measured."""
    y_size: Array
    totals: Totals
    inverse: Inverse
    intercept: bool = field(metadata=STATIC)

    def size_of(self, coef: Array) -> Array:
        """(..., 1, k): the norm of the coefficients of columns with unit spread. Never quite 0."""
        norm = self.backend.column_norms(coef * self.spread.mT)
        return norm + epsilon(coef.dtype) * self.y_size


class Estimate(Record):
    """A solution in the widest float."""

    coef: Array
    intercept: Array
    residual: Array
    """(..., 1, k): the root mean square of the residuals, if there is no penalty."""
    rough: Array
    """(..., 1, k): whether the coefficients may be further off than the tolerance."""
    amplification: Array
    """That of the inverse, at each penalty."""


Fit = tuple[System, Estimate]


@kernel
def first_estimate(
    compressed: Compressed,
    problem: SmallProblem,
    inverse: Inverse,
    *,
    intercept: bool,
    polish: bool,
) -> Fit:
    system, coef = (
        System(problem.spread, problem.y_size(), compressed, inverse, intercept),
        inverse.coef(),
    )
    return system, judge(system, coef, problem.residual(coef), polish)


def judge(system: System, coef: Array, residual: Array, polish: bool) -> Estimate:
    """Estimate the error of `coef` by first-order perturbation theory."""
    backend, inverse, tolerance = system.backend, system.inverse, COEF_ERROR[system.totals.single]
    xp, amplification, error = backend.xp, inverse.amplification, inverse.error
    if inverse.ridge.stiffness is not None:  # those two are of the lightest penalty
        share = _share_of_amplification(system)
        # A penalty damps the error of a Gram matrix. A larger error may be one of y's.
        damped = clamp(error - inverse.ridge.error, COMPRESS_ERROR[system.totals.single])
        amplification, error = amplification * share, error - damped * (1 - xp.sqrt(share))
    size, blur = system.size_of(coef), epsilon(backend.wide) * amplification
    rough = (error / 8.0 + blur) * residual > (tolerance - error) * size
    if polish:
        close = system.y_size > POLISH_FIT * residual
        rough = rough | close | (amplification > POLISH_AMPLIFICATION)
    intercept = best_intercept(system.totals, coef, system.intercept)
    return Estimate(coef, intercept, residual, rough, amplification)


def _share_of_amplification(system: System) -> Array:
    """How much of the norm of H⁺ is left at each penalty."""
    backend, inverse = system.backend, system.inverse
    lengths = inverse.ridge.stiffness
    if inverse.span is None:
        lengths = backend.column_norms(inverse.ridge.basis * system.spread.mT).mT
    squares = (lengths / backend.safe_divisor(backend.column_norms(lengths))) ** 2
    return backend.xp.sum(inverse.ridge.shrunk(squares, inverse.penalty.l2), axis=-2, keepdims=True)


def refine(fit: Fit, source: Source, polish: bool) -> Fit:
    """Take Newton steps while the estimate is rough."""
    (system, estimate), backend = fit, source.backend
    if not maybe(estimate.rough):
        return fit
    log.debug("refinement")
    needs = None if backend.is_traced(estimate.rough) else read(_needs(system, estimate))
    steps = partial(_steps, parts=max(parts_needed(source, needs), 1 + polish))
    return system, backend.apply_where(estimate.rough, steps, estimate, system, source, estimate)


@kernel
def _needs(system: System, estimate: Estimate) -> Array:
    """(..., 1, k): by what factor the products of a refinement must beat ordinary ones."""
    backend, amplification, size = (
        system.backend,
        estimate.amplification,
        system.size_of(estimate.coef),
    )
    error = epsilon(backend.wide) * (amplification * estimate.residual + amplification**0.5 * size)
    return error / backend.safe_divisor(COEF_ERROR[system.totals.single] * size)


class _Progress(Record):
    """Of refinement: the estimate, and the one before it."""

    estimate: Estimate
    before: Estimate
    slope: Array
    """Minus half the gradient of the objective at `before`."""


def _steps(system: System, source: Source, estimate: Estimate, parts: int) -> Estimate:
    step, start = partial(_step, system, source, parts=parts), _start(estimate)
    return _checked(system.backend.loop(lambda at: at.estimate.rough, step, start, MAX_REFINEMENTS))


@kernel
def _start(estimate: Estimate) -> _Progress:
    return _Progress(estimate, estimate, estimate.backend.xp.zeros_like(estimate.coef))


@kernel
def _checked(end: _Progress) -> Estimate:
    """A large step that no later one has checked is not kept."""
    return either(end.estimate.rough, end.before, end.estimate)


@kernel
def _step(system: System, source: Source, last: _Progress, *, parts: int) -> _Progress:
    """A Newton step; or, if the last one raised the objective, a return to where it began."""
    backend, inverse, totals, estimate = (
        system.backend,
        system.inverse,
        system.totals,
        last.estimate,
    )
    xp, unit = backend.xp, backend.power_of_two(system.y_size)
    coef, residual = estimate.coef / unit, estimate.residual / unit  # y is now in this unit
    # A residual far below y is known only roughly, from a difference of squares.
    residual_size = residual + 16 * math.sqrt(epsilon(coef.dtype)) * system.y_size / unit
    sizes = Sizes(system.spread, unit, residual_size)
    slope, square, intercept = precise_gradient(
        source, totals, coef, sizes, system.intercept, parts
    )
    if inverse.penalty.l2 is not None:
        slope = slope - inverse.penalty.ridge(coef)
    change = inverse.apply(slope)
    if system.intercept:
        intercept = intercept - totals.x_mean[0] @ change
    gain = backend.column_dots(slope, change)
    if square is not None:
        residual = root(square - gain)

    moved = backend.column_norms(change * system.spread.mT) * unit
    usable = xp.isfinite(moved) & (inverse.error < 0.5)
    rough = inverse.error * moved > COEF_ERROR[totals.single] / 8 * system.size_of(estimate.coef)
    if square is not None and inverse.penalty.l2 is None:  # inference reads the residual
        enough = allowed_doubt(totals, residual, system.y_size / unit, FACTOR_ERROR[totals.single])
        rough = rough | (inverse.error * gain > enough * enough)
    new = (coef + change) * unit, intercept * unit, residual * unit
    moved_on = Estimate(*new, rough, estimate.amplification)

    rose = _has_risen(system, last, slope, unit)
    stop = updated(either(rose, last.before, estimate), rough=xp.zeros_like(rough))
    return _Progress(either(usable & ~rose, moved_on, stop), either(rose, stop, estimate), slope)


def _has_risen(system: System, last: _Progress, slope: Array, unit: Array) -> Array:
    """Whether the last step raised the objective by more than rounding the coefficients can.

    The objective is quadratic, so the slopes at both ends of the step give its change exactly.
    """
    backend, coef = system.backend, last.estimate.coef
    fall = backend.column_dots(last.slope + slope, (coef - last.before.coef) / unit)
    rounding = epsilon(coef.dtype) * (system.spread @ backend.xp.abs(coef)) / unit
    return ~(fall >= -rounding * rounding)


@kernel
def conclude(system: System, estimate: Estimate) -> Solution:
    inverse, line = system.inverse, (estimate.coef, estimate.intercept)
    solution = solution_of(system.totals, line, system.y_size, intercept=system.intercept)
    facts = {"rank": inverse.rank, "involved": inverse.involved, "residual": estimate.residual}
    return updated(solution, statistics=system.totals, **facts)
