"""Make the automatic choices: the coordinates, the step, and when to stop."""

import math
from typing import Any, NamedTuple

from ..._backends import Array, Backend, kernel, record, tree_map, updated
from ..._compress.compressed import Compressed
from ..._matrix.rows import Rows
from ..._model.losses import Huber, Loss, Squared
from ..._model.penalty import Options
from ..small import SmallProblem
from .coordinates import (
    Coordinates,
    on_compressed,
    on_rows,
    raw_coordinates,
    settling,
    standard_coordinates,
)
from .curvature import Curvature, curvature_of, on_batches
from .loop import Gauge, Method
from .objective import Objective
from .settings import GradientDescent


class Choices(NamedTuple):
    """The settings that change the shape of the computation."""

    on_rows: bool
    standardize: bool
    accelerate: bool
    stop_early: bool
    batch_size: int | None
    seed: int


@record
class Knobs:
    """The settings that are only numbers. A rate of None is automatic."""

    rate: Array | None
    momentum: Array | None
    tol: Array | None
    max_epochs: Array


@record
class Survey:
    """What one look at the data tells: its compressed form, and its rank."""

    compressed: Compressed
    problem: SmallProblem
    rank: Array
    involved: Array
    basis: Array | None
    """If X is rank-deficient and has a ridge penalty: B, for the coefficients it allows."""


@record
class Plan:
    objective: Objective
    method: Method
    coordinates: Coordinates
    loss: Loss
    curvature: Curvature | None

    @property
    def backend(self) -> Backend:
        return self.objective.backend


def choose(
    settings: GradientDescent, data: Rows | Compressed, loss: Loss, rates: Array | None = None
) -> tuple[Choices, Knobs]:
    """Fill in the settings that do not depend on the values in the data."""
    backend, batch_size = data.backend, settings.batch_size
    automatic = settings.learning_rate is None and rates is None
    on_rows = batch_size is not None or not isinstance(loss, Squared)
    if isinstance(data, Rows):
        n, p, _ = data.sizes
        batch_size = batch_size if batch_size and batch_size < n else None
        # A Gram matrix costs about as much as p / 25 epochs on the rows.
        brief = settings.max_epochs is not None and settings.max_epochs < p / 25
        on_rows = on_rows or (brief and settings.tol == 0 and not automatic)
    epochs, tol = settings.max_epochs, settings.tol
    if epochs is None:
        epochs = 2000 if batch_size else 50_000 if automatic and not on_rows else 10_000
    if tol is None:
        tol = 1e-6 if data.dtype == backend.xp.float32 else 1e-10
    choices = Choices(
        on_rows,
        standardize=automatic if settings.standardize is None else bool(settings.standardize),
        accelerate=automatic and settings.momentum is None,
        stop_early=tol > 0 and loss.curvature is not None,
        batch_size=batch_size,
        seed=settings.seed,
    )

    def number(value: float | None) -> Array | None:
        return backend.from_host([[value]], backend.wide) if value else None

    rate = number(settings.learning_rate) if rates is None else rates
    limit = backend.from_host(epochs, backend.index)
    return choices, Knobs(rate, number(settings.momentum), number(tol), limit)


def make_plan(
    data: Rows | Compressed,
    options: Options,
    loss: Loss,
    knobs: Knobs,
    choices: Choices,
    found: Survey | None,
) -> Plan:
    """Without a survey, the rate must be given and the number of epochs fixed."""
    plan = _plan(data, options, loss, knobs, found, choices=choices)
    if plan.objective.X is None and isinstance(data, Rows):
        return updated(plan, objective=updated(plan.objective, X=data.X))
    return plan


@kernel
def _plan(
    data: Any, options: Options, loss: Loss, knobs: Knobs, found: Survey | None, *, choices: Choices
) -> Plan:
    backend, rate, gauge, curvature = data.backend, knobs.rate, None, None
    xp = backend.xp
    if found is None:
        coordinates = raw_coordinates(backend, data.batch, *data.sizes[1:])
        objective = on_rows(data, coordinates, options, None, standardize=False)
        y_size = xp.max(xp.abs(objective.y), axis=-2, keepdims=True)
    else:
        compressed, problem = found.compressed, found.problem
        y_size = problem.y_size() + backend.eps(backend.wide) * xp.abs(compressed.y_mean[0])
        # The steps of a loss with a kink do not scale with y, so its y keeps its units.
        y_unit = backend.power_of_two(y_size) if loss.curvature else xp.ones_like(y_size)
        coordinates = standard = standard_coordinates(compressed, problem, options, y_unit)
        objective = working = reference = on_compressed(compressed, problem, standard, options)
        if not choices.standardize:
            p, k = problem.X.shape[-1], problem.y.shape[-1]
            coordinates = raw_coordinates(backend, data.batch, p, k)
            objective = working = on_compressed(compressed, problem, coordinates, options)
        if choices.on_rows:
            objective = on_rows(data, coordinates, options, problem.spread, choices.standardize)
        y_size = y_size / coordinates.y_unit

        damped = choices.standardize and rate is None
        if damped and found.basis is not None:
            settle = settling(found.basis, problem, standard, options.intercept)
            reference = working = updated(reference, settle=settle)
            narrowed = tree_map(lambda factor: backend.cast(factor, objective.y.dtype), settle)
            objective = updated(objective, settle=narrowed)
        curvature = curvature_of(working, reference, found.rank + int(options.intercept), damped)
        if choices.batch_size is not None:
            curvature = on_batches(curvature, objective, choices.batch_size)
        if rate is None:
            rate = 1 / curvature.steepest
            if choices.batch_size is not None and knobs.momentum is not None:
                rate = rate * (1 - knobs.momentum)  # momentum piles up the noise of batches
        if choices.stop_early:
            steps = math.ceil(objective.count / (choices.batch_size or objective.count))
            gauge = _gauge(curvature, standard, steps * rate, options, choices)
        rate = rate * curvature.damping if damped else rate

    dtype = objective.y.dtype
    numbers = rate, knobs.momentum, y_size, gauge, knobs.tol
    method = Method(
        *tree_map(lambda values: backend.cast(values, dtype), numbers),
        knobs.max_epochs,
        accelerate=choices.accelerate,
        reduce_variance=knobs.rate is None,
        tune_loss=isinstance(loss, Huber) and loss.delta is None,
        intercept=options.intercept,
        batch_size=choices.batch_size,
        seed=choices.seed,
    )
    if gauge is not None and options.l1 is not None:
        method = updated(method, gauge=updated(method.gauge, standard=reference))
    if choices.on_rows and not choices.standardize and data.is_clean(dtype):
        objective = updated(objective, X=None)  # a compiled kernel would return a copy of it
    return Plan(objective, method, coordinates, coordinates.loss(loss, dtype), curvature)


def _gauge(
    curvature: Curvature, standard: Coordinates, stride: Array, options: Options, choices: Choices
) -> Gauge:
    """`stride` is how far an epoch moves for each unit of gradient."""
    xp = standard.backend.xp
    scale, centre = xp.sqrt(curvature.damping), None
    if not choices.standardize:
        shrink = standard.backend.safe_divisor(standard.x_shrink).mT
        if options.intercept:
            one = xp.ones_like(shrink[..., :1, :])
            shrink = xp.concat([shrink, one], axis=-2)
            centre = xp.concat([standard.x_shift.mT, 0 * one], axis=-2)
        scale = scale * shrink
    slowness = 1 + 1 / (stride * curvature.smallest)
    return Gauge(scale, centre, curvature.standard_smallest, slowness, None)
