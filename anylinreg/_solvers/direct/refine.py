"""Iterative refinement: repair coefficients from their true residuals, reusing the factor."""

import math
from functools import partial
from typing import Any

from ..._backends import Array, Record, epsilon, kernel, maybe, read, updated
from ..._compress.attempt import allowed_error_bound
from ..._compress.compressed import Compressed
from ..._matrix.elementary import either, root
from ..._progress import log
from ..._tolerances import (
    COEF_ERROR,
    FACTOR_ERROR,
    MAX_REFINEMENTS,
)
from .residuals import Sizes, Source, parts_needed, precise_gradient
from .system import Estimate, System


def refine(system: System, estimate: Estimate, source: Source) -> tuple[System, Estimate]:
    """Take Newton steps while the estimate needs them."""
    backend = source.backend
    if not maybe(estimate.needs_refinement):
        return system, estimate
    log.debug("refinement")
    needs = (
        None
        if backend.is_traced(estimate.needs_refinement)
        else read(_extra_precision_needed(system, estimate))
    )
    steps = partial(_steps, parts=max(parts_needed(source, needs), 1 + system.polish))
    estimate = backend.apply_where(
        estimate.needs_refinement, steps, estimate, system, source, estimate
    )
    if isinstance(system.totals, Compressed) and maybe(system.residual_lost):
        system = _with_refined_targets(system, estimate)
    return system, estimate


@kernel
def _with_refined_targets(system: System, estimate: Estimate) -> System:
    """Where the residual was lost, the `Compressed` gets the refined minimum and leftover."""
    compressed: Any = system.totals
    found = compressed.factor @ estimate.coef, estimate.residual
    old = compressed.targets, compressed.leftover
    targets, leftover = either(system.residual_lost, found, old)
    return updated(system, totals=updated(compressed, targets=targets, leftover=leftover))


@kernel
def _extra_precision_needed(system: System, estimate: Estimate) -> Array:
    """(..., 1, k): by what factor the products of a refinement must beat ordinary ones."""
    backend, amplification, size = (
        system.backend,
        estimate.amplification,
        system.size_of(estimate.coef),
    )
    error = epsilon(backend.widest_float) * (
        amplification * estimate.residual + amplification**0.5 * size
    )
    return error / backend.safe_divisor(COEF_ERROR[system.totals.single] * size)


class _Progress(Record):
    """Of refinement: the estimate, and the one before it."""

    estimate: Estimate
    before: Estimate
    slope: Array
    """Minus half the gradient of the objective at `before`."""


def _steps(system: System, source: Source, estimate: Estimate, parts: int) -> Estimate:
    step, start = partial(_step, system, source, parts=parts), _start(estimate)
    return _checked(
        system.backend.loop(lambda at: at.estimate.needs_refinement, step, start, MAX_REFINEMENTS)
    )


@kernel
def _start(estimate: Estimate) -> _Progress:
    return _Progress(estimate, estimate, estimate.backend.xp.zeros_like(estimate.coef))


@kernel
def _checked(end: _Progress) -> Estimate:
    """A large step that no later one has checked is not kept."""
    return either(end.estimate.needs_refinement, end.before, end.estimate)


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
    slope, mean_square, intercept = precise_gradient(
        source, totals, coef, sizes, system.intercept, parts
    )
    if inverse.penalty.l2 is not None:
        slope = slope - inverse.penalty.ridge(coef)
    change = inverse.apply(slope)  # the Newton step: (XᵀX / n + l2 I)⁻¹ (Xᵀr / n - l2 coef)
    if system.intercept:
        intercept = intercept - totals.x_mean[0] @ change
    gain = backend.column_dots(slope, change)
    if mean_square is not None:
        residual = root(mean_square - gain)

    moved = backend.column_norms(change * system.spread.mT) * unit
    usable = xp.isfinite(moved) & (inverse.error < 0.5)
    needs_refinement = inverse.error * moved > COEF_ERROR[totals.single] / 8 * system.size_of(
        estimate.coef
    )
    if mean_square is not None and inverse.penalty.l2 is None:  # inference reads the residual
        enough = allowed_error_bound(
            totals, residual, system.y_size / unit, FACTOR_ERROR[totals.single]
        )
        needs_refinement = needs_refinement | (inverse.error * gain > enough * enough)
    new = (coef + change) * unit, intercept * unit, residual * unit
    moved_on = Estimate(*new, needs_refinement, estimate.amplification)

    rose = _has_risen(system, last, slope, unit)
    stop = updated(
        either(rose, last.before, estimate), needs_refinement=xp.zeros_like(needs_refinement)
    )
    return _Progress(either(usable & ~rose, moved_on, stop), either(rose, stop, estimate), slope)


def _has_risen(system: System, last: _Progress, slope: Array, unit: Array) -> Array:
    """Whether the last step raised the objective by more than rounding the coefficients can.

    The objective is quadratic, so the slopes at both ends of the step give its change exactly.
    """
    backend, coef = system.backend, last.estimate.coef
    fall = backend.column_dots(last.slope + slope, (coef - last.before.coef) / unit)
    rounding = epsilon(coef.dtype) * (system.spread @ backend.xp.abs(coef)) / unit
    return ~(fall >= -rounding * rounding)
