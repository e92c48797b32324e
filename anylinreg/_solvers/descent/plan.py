"""Make the automatic choices: the coordinates, the step, and when to stop."""

from typing import NamedTuple

from ..._backends import Array, Backend, kernel, record, tree_map, updated
from ..._core.compressed import Compressed
from ..._core.losses import Huber, Loss, Squared
from ..._core.options import Options
from ..._core.rows import Rows
from ..small import SmallProblem
from .coordinates import Coordinates, on_compressed, on_rows, raw_coordinates, standard_coordinates
from .curvature import extremes, flattest, steepest_row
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
    tol: Array
    max_epochs: Array


@record
class Survey:
    """What one look at the data tells: its compressed form, and its rank."""

    compressed: Compressed
    problem: SmallProblem
    rank: Array
    involved: Array

    @property
    def backend(self) -> Backend:
        return self.compressed.backend


@record
class Plan:
    objective: Objective
    method: Method
    coordinates: Coordinates
    loss: Loss
    stable_rate: Array | None = None
    """The largest rate that is sure not to diverge."""
    condition: tuple[Array, Array] | None = None
    """Of the Hessian: as the descent sees it, and on standardised columns."""

    @property
    def backend(self) -> Backend:
        return self.objective.backend


def choose(
    settings: GradientDescent, data: Rows | Compressed, loss: Loss, rates: Array | None = None
) -> tuple[Choices, Knobs]:
    """Fill in the settings that do not depend on the values in the data."""
    backend = data.backend
    automatic = settings.learning_rate is None and rates is None
    batch_size, on_rows = (
        settings.batch_size,
        settings.batch_size is not None or not isinstance(loss, Squared),
    )
    if isinstance(data, Rows):
        n, p, _ = data.sizes
        batch_size = batch_size if batch_size and batch_size < n else None
        # A Gram matrix costs about as much as p / 25 epochs on the rows.
        brief = (
            settings.tol == 0
            and not automatic
            and settings.max_epochs is not None
            and settings.max_epochs < p / 25
        )
        on_rows = on_rows or brief
    epochs = (
        2000
        if batch_size and automatic
        else 1000
        if batch_size
        else 50_000
        if automatic and not on_rows
        else 10_000
    )
    tol = (
        (1e-6 if data.dtype == backend.xp.float32 else 1e-10)
        if settings.tol is None
        else settings.tol
    )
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

    max_epochs = backend.from_host(
        epochs if settings.max_epochs is None else settings.max_epochs, backend.index
    )
    rate = number(settings.learning_rate) if rates is None else rates
    return choices, Knobs(
        rate, number(settings.momentum), backend.from_host(tol, backend.wide), max_epochs
    )


@kernel
def plan_blind(rows: Rows, options: Options, loss: Loss, knobs: Knobs, *, choices: Choices) -> Plan:
    """The plan for a given rate and a fixed number of epochs, which needs no survey."""
    backend = rows.backend
    coordinates = raw_coordinates(backend, rows.batch, *rows.sizes[1:])
    objective = on_rows(rows, coordinates, options, None, standardize=False)
    y_size = backend.xp.max(backend.xp.abs(objective.y), axis=-2, keepdims=True)
    return _assemble(
        objective, coordinates, options, loss, knobs, choices, knobs.rate, y_size, None
    )


@kernel
def plan_surveyed(
    survey: Survey,
    rows: Rows | None,
    options: Options,
    loss: Loss,
    knobs: Knobs,
    *,
    choices: Choices,
) -> Plan:
    """The plan, from the curvature of the objective."""
    backend = survey.backend
    xp = backend.xp
    compressed, problem, rank = (
        survey.compressed,
        survey.problem,
        survey.rank + int(options.intercept),
    )
    y_size = xp.hypot(backend.column_norms(problem.y), problem.leftover) + backend.eps(
        backend.wide
    ) * xp.abs(compressed.y_mean[0])
    # The steps of a loss with a kink do not scale with y, so its y keeps its units.
    y_unit = backend.power_of_two(y_size) if loss.curvature else xp.ones_like(y_size)
    coordinates = standard = standard_coordinates(compressed, problem, options.intercept, y_unit)
    small = standard_small = on_compressed(compressed, problem, standard, options)
    if not choices.standardize:
        coordinates = raw_coordinates(
            backend, compressed.batch, problem.X.shape[-1], y_size.shape[-1]
        )
        small = on_compressed(compressed, problem, coordinates, options)
    objective = (
        small
        if rows is None
        else on_rows(rows, coordinates, options, problem.spread, choices.standardize)
    )

    # A penalty in the caller's units is steep on narrow columns. An automatic step on
    # standardised columns evens that out, entry by entry.
    damping = (
        xp.ones_like(small.X[..., :1, :].mT)
        if standard_small.l2 is None
        else 1 / (1 + standard_small.l2)
    )
    damped = choices.standardize and knobs.rate is None
    largest, smallest = extremes(small, rank)
    least = (
        flattest(standard_small, rank)
        if small.l2 is not None or not choices.standardize
        else smallest
    )
    standard_largest = largest if choices.standardize else extremes(standard_small, rank)[0]
    if damped:
        smallest = least
    elif small.l2 is not None:
        largest = largest + 2 * xp.max(small.l2, axis=-2, keepdims=True)
        smallest = xp.maximum(smallest, 2 * xp.min(small.l2, axis=-2, keepdims=True))
    if options.l1 is not None:  # a lasso need not be strongly convex: stop on optimality
        least = xp.maximum(least, 1e-4 * standard_largest)
        smallest = least if damped else smallest

    steepest = largest
    if choices.batch_size is not None:
        steepest = (
            largest + backend.cast(steepest_row(objective), backend.wide) / choices.batch_size
        )
    momentum = 0.0 if knobs.momentum is None else knobs.momentum
    rate = knobs.rate
    if rate is None:
        rate = 1 / steepest if choices.batch_size is None else (1 - momentum) / steepest

    gauge = None
    if choices.stop_early:
        steps = 1 if choices.batch_size is None else -(-objective.count // choices.batch_size)
        slowness = 1 + 1 / (steps * rate * smallest)
        scale, centre = xp.sqrt(damping), None
        if not choices.standardize:
            ones = [xp.ones_like(y_size[..., :1])] * options.intercept
            scale = (
                scale
                * xp.concat([xp.where(problem.constant, 1.0, standard.x_shrink), *ones], axis=-1).mT
            )
            centre = xp.concat([standard.x_shift, 0 * ones[0]], axis=-1).mT if ones else None
        patience = 4 * (xp.sqrt(slowness) if choices.accelerate else slowness)
        gauge = Gauge(scale, centre, least, patience)
    plan = _assemble(
        objective,
        coordinates,
        options,
        loss,
        knobs,
        choices,
        rate * damping if damped else rate,
        y_size / coordinates.y_unit,
        gauge,
    )
    stable = (
        2 * (1 + momentum) / steepest
        if choices.batch_size is None
        else 2 * (1 - momentum) / steepest
    )
    return updated(
        plan, stable_rate=stable, condition=(largest / smallest, standard_largest / least)
    )


def _assemble(
    objective: Objective, coordinates: Coordinates, options: Options, loss: Loss, knobs: Knobs,
    choices: Choices, rate: Array, y_size: Array, gauge: Gauge | None,
) -> Plan:  # fmt: skip
    backend, dtype = objective.backend, objective.y.dtype
    numbers = tree_map(
        lambda values: backend.cast(values, dtype), (rate, knobs.momentum, y_size, gauge, knobs.tol)
    )
    method = Method(
        *numbers,
        knobs.max_epochs,
        accelerate=choices.accelerate,
        reduce_variance=knobs.rate is None,
        tune_loss=isinstance(loss, Huber) and loss.delta is None,
        intercept=options.intercept,
        batch_size=choices.batch_size,
        seed=choices.seed,
    )
    return Plan(objective, method, coordinates, coordinates.loss(loss, dtype))
