"""Make the choices that depend on the data: the coordinates, the step, and when to stop."""

import math
from dataclasses import field
from functools import partial
from typing import Any

from ..._backends import STATIC, Array, Record, epsilon, kernel, maybe, tree_map, updated
from ..._compress.compressed import Compressed
from ..._compress.factor import compress_strictly
from ..._compress.totals import Totals
from ..._matrix.rows import Rows
from ..._objective.penalty import Objective
from ..._tolerances import ITERATION_FACTOR_ERROR, REFINABLE_ERROR
from ..direct.inverse import invert
from ..iterative.centred import centred_rows, is_too_wide
from ..small import SmallProblem
from .batches import AcceleratedBatches, MiniBatches, Rule, VarianceReduced
from .coordinates import (
    Coordinates,
    on_compressed,
    on_rows,
    raw_coordinates,
    settling,
    standard_coordinates,
)
from .curvature import Curvature, curvature_of, estimated_curvature, on_batches
from .rules import Momentum, Nesterov, Plain
from .scaled_objective import ScaledObjective
from .settings import Settings
from .stopping import Stop, StoppingRule


class DataSummary(Record):
    """What one look at the data tells: its compressed form, and its rank."""

    compressed: Totals
    """A `Compressed`, unless X is too wide to be factored."""
    problem: SmallProblem
    rank: Array | None
    involved: Array | None
    basis: Array | None
    """If X is rank-deficient and has a ridge penalty: B, for the coefficients it allows."""


class Plan(Record):
    """All that the loop needs."""

    scaled: ScaledObjective
    rule: Rule
    stop: Stop
    rate: Array
    coordinates: Coordinates
    curvature: Curvature | None
    tunes_loss: bool = field(metadata=STATIC)
    needs_gradient: bool = field(metadata=STATIC)


def summarize(data: Rows | Compressed, objective: Objective) -> DataSummary:
    if isinstance(data, Rows) and is_too_wide(data):
        rows = centred_rows(data, objective)
        sizes = (
            rows.y_size,
            0 * rows.y_size,
            rows.penalty,
            rows.spread,
            None,
            rows.spread == 0,
            None,
        )
        return DataSummary(rows.totals, SmallProblem(rows.spread, *sizes), None, None, None)
    compressed = (
        data if isinstance(data, Compressed) else compress_strictly(data, ITERATION_FACTOR_ERROR)
    )
    backend, penalty, basis = data.backend, objective.penalty, None
    # A penalty of 0 asks for the rank alone, but in the metric of the real one.
    ridge = penalty.l2 is not None and not penalty.kinked
    zero = backend.from_host([[0.0]], backend.widest_float) if ridge else None
    weightless = Objective(
        penalty=updated(penalty, l1=None, l2=zero), intercept=objective.intercept
    )
    problem, inverse = invert(compressed, weightless, REFINABLE_ERROR)
    if ridge and maybe(inverse.rank < problem.X.shape[-1]):
        basis = inverse.explicit_basis()
    return DataSummary(compressed, problem, inverse.rank, inverse.involved, basis)


@kernel
def make_plan(
    settings: Settings, data: Any, objective: Objective, found: DataSummary | None
) -> Plan:
    """Without a summary, the rate must be given and there is no stopping rule."""
    backend, rate, criterion, curvature = settings.backend, settings.rate, None, None
    xp = backend.xp
    if found is None:
        _, p, k = data.sizes
        coordinates = raw_coordinates(backend, data.batch, p, k, objective.intercept)
        scaled = on_rows(data, coordinates, objective.penalty, standardize=False)
        y_size = xp.max(xp.abs(scaled.y), axis=-2, keepdims=True)
    else:
        y_size = found.problem.y_size() + epsilon(backend.widest_float) * xp.abs(
            found.compressed.y_mean[0]
        )
        y_unit = backend.power_of_two(y_size) if objective.loss._rescales else xp.ones_like(y_size)
        standard = standard_coordinates(
            found.compressed, found.problem, y_unit, objective.intercept
        )
        coordinates, scaled, curvature, reference = _scaled_objective(
            settings, data, objective, found, standard
        )
        y_size = y_size / coordinates.y_unit
        stride = rate = _automatic_rate(settings, curvature) if rate is None else rate
        if settings.standardize and settings.rate is None:
            rate = rate * curvature.damping
        if settings.tol is not None:
            steps = math.ceil(scaled.count / (settings.batch_size or scaled.count))
            criterion = _stopping_rule(settings, curvature, standard, rate, steps * stride)

    dtype = scaled.y.dtype
    loss_tol = None if settings.loss_tol is None else settings.loss_tol / coordinates.y_unit**2
    numbers = rate, settings.momentum, epsilon(dtype) * y_size, criterion, loss_tol
    rate, momentum, floor, criterion, loss_tol = tree_map(
        partial(backend.cast, dtype=dtype), numbers
    )
    if criterion is not None and objective.penalty.kinked:
        criterion = updated(criterion, standard=reference)
    if settings.on_rows and uses_callers_rows(settings, data):
        scaled = updated(scaled, X=None)  # a compiled kernel would return a copy of them
    stop = Stop(settings.max_epochs, None, floor, criterion, loss_tol)
    needs_gradient = settings.batch_size is None or criterion is not None or settings.rate is None
    rule, tunes = _rule(settings, rate, momentum), objective.loss._needs_tuning
    return Plan(scaled, rule, stop, rate, coordinates, curvature, tunes, needs_gradient)


def uses_callers_rows(settings: Settings, rows: Rows) -> bool:
    """Whether a descent on the rows needs no copy of X."""
    as_is = rows.X.as_array(rows.backend.product_dtype(rows.dtype)) is not None
    return as_is and not (settings.standardize or rows.deletes)


def _scaled_objective(
    settings: Settings, data: Any, objective: Objective, found: DataSummary, standard: Coordinates
) -> tuple[Coordinates, ScaledObjective, Curvature, ScaledObjective | None]:
    """Where the descent runs and how curved that is; and the same on standardised columns."""
    backend, compressed, problem = settings.backend, found.compressed, found.problem
    penalty = objective.penalty.resolved(problem.spread, problem.constant)
    if found.rank is None:
        return _sparse_objective(settings, data, objective.with_penalty(**vars(penalty)), standard)
    coordinates = standard
    working = reference = on_compressed(compressed, problem, standard, penalty)
    if not settings.standardize:
        p, k = problem.X.shape[-1], problem.y.shape[-1]
        coordinates = raw_coordinates(backend, compressed.batch, p, k, objective.intercept)
        working = on_compressed(compressed, problem, coordinates, penalty)
    scaled = (
        on_rows(data, coordinates, penalty, settings.standardize) if settings.on_rows else working
    )

    damped = settings.standardize and settings.rate is None
    if damped and found.basis is not None:
        settle = settling(found.basis, problem, standard)
        reference = updated(reference, settle=settle)
        scaled = updated(
            scaled, settle=tree_map(partial(backend.cast, dtype=scaled.y.dtype), settle)
        )
    steepness = (objective.loss.curvature or 2.0) / 2  # beside the squared loss
    reference, working = (updated(each, X=each.X * steepness**0.5) for each in (reference, working))
    rank = found.rank + int(objective.intercept)
    curvature = curvature_of(None if settings.standardize else working, reference, rank, damped)
    if settings.batch_size is not None:
        curvature = on_batches(curvature, scaled, settings.batch_size / steepness)
    return coordinates, scaled, curvature, reference


def _sparse_objective(
    settings: Settings, rows: Rows, objective: Objective, standard: Coordinates
) -> tuple[Coordinates, ScaledObjective, Curvature, None]:
    """Likewise with no factor, so that the curvature must be estimated."""
    coordinates, penalty, raw = standard, objective.penalty, None
    reference = on_rows(rows, standard, penalty, standardize=True)
    if not settings.standardize:
        coordinates = raw_coordinates(rows.backend, (), *rows.sizes[1:], objective.intercept)
        raw = on_rows(rows, coordinates, penalty, standardize=False)
    damped, steepness = (
        settings.standardize and settings.rate is None,
        (objective.loss.curvature or 2.0) / 2,
    )
    curvature = estimated_curvature(raw, reference, damped, steepness)
    if settings.batch_size is not None:
        curvature = on_batches(curvature, raw or reference, settings.batch_size / steepness)
    return coordinates, raw or reference, curvature, None


def _automatic_rate(settings: Settings, curvature: Curvature) -> Array:
    if settings.batch_size is None or settings.momentum is None:
        return 1 / curvature.steepest
    return (1 - settings.momentum) / curvature.steepest  # momentum piles up the noise of batches


def _rule(settings: Settings, rate: Array, momentum: Array | None) -> Rule:
    step = Plain(rate) if momentum is None else Momentum(rate, momentum)
    if settings.batch_size is None:
        return Nesterov(rate) if settings.accelerate else step
    if settings.rate is not None:
        return MiniBatches(step, settings.batch_size, settings.seed)
    batches = VarianceReduced(step, settings.batch_size, settings.seed)
    return AcceleratedBatches(Nesterov(rate), batches) if settings.accelerate else batches


def _stopping_rule(
    settings: Settings, curvature: Curvature, standard: Coordinates, rate: Array, stride: Array
) -> StoppingRule:
    """`stride` is how far an epoch moves for each unit of gradient."""
    backend, scale, centre = standard.backend, curvature.damping**0.5, None
    if not settings.standardize:
        scale = scale * standard.with_intercept(backend.safe_divisor(standard.x_shrink).mT, 1.0)
        centre = standard.with_intercept(standard.x_shift.mT, 0.0) if standard.intercept else None
    slowness = 1 + 1 / (stride * curvature.smallest)
    numbers = scale, centre, curvature.standard_smallest, settings.tol, rate, slowness
    return StoppingRule(*numbers, None, standard.intercept, settings.accelerate)
