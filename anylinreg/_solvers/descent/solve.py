"""Run a descent from start to finish, and hand back the result in the caller's units."""

import math
import operator
from functools import partial
from typing import Any

from ..._backends import Array, Record, epsilon, kernel, tree_map, updated
from ..._compress.compressed import Compressed
from ..._compress.totals import Line
from ..._matrix.elementary import count_true, joined
from ..._matrix.rows import Arrays, Block, Rows
from ..._model.anchor import Anchor, point_at
from ..._model.model import History
from ..._objective.losses import AnyLoss
from ..._objective.penalty import Objective, Penalty
from ..._progress import log, progress_bar
from ..solution import Solution, solution_of
from .loop import DescentState, run
from .plan import DataSummary, Plan, make_plan, summarize
from .settings import Settings
from .stopping import Status

BLOWN = 1e8
"""A loss this many times the one at the start will not come back."""

_STRETCH, _STRETCH_VALUES = 1024, 1 << 22
"""The most epochs, and entries of history, between two looks from Python."""


class Outcome(Record):
    solution: Solution
    history: History
    """In canonical shapes."""
    blown: Array
    """(..., 1, k): where the loss ran away."""
    status: Status


def descend(
    data: Rows | Compressed,
    objective: Objective,
    settings: Settings,
    start: Line | None,
    progress: bool = False,
) -> Outcome:
    """Descend from `start`, or from zero."""
    needs_summary = settings.tol is not None or settings.standardize or objective.penalty.scaled
    blind = settings.on_rows and settings.rate is not None and not needs_summary
    found = None if blind else summarize(data, objective)
    plan = make_plan(settings, data if settings.on_rows else None, objective, found)
    if plan.scaled.X is None and isinstance(data, Rows):
        plan = updated(plan, scaled=updated(plan.scaled, X=data.X.dense().values))
    log.debug("%s on %s", type(plan.rule).__name__, "the rows" if settings.on_rows else "a factor")
    first, ceiling = _begin(plan, objective.loss, start)
    plan = updated(plan, stop=updated(plan.stop, ceiling=ceiling))
    last, stretches, n_epochs = _run(plan, first, settings, progress)
    solution, blown = _conclude(plan, first, last, found, objective)
    history = updated(_history(plan, last, stretches), n_epochs=n_epochs)
    return Outcome(solution, history, blown, last.status)


@kernel
def _begin(plan: Plan, loss: AnyLoss, start: Line | None) -> tuple[DescentState, Array]:
    """The state before the first epoch, and the objective that would count as blown up."""
    backend, coordinates, scaled = plan.backend, plan.coordinates, plan.scaled
    cast = partial(backend.cast, dtype=scaled.y.dtype)
    line = start or (0 * coordinates.x_shift.mT, 0 * coordinates.y_shift)
    point = cast(coordinates.point(*(backend.cast(part, backend.widest_float) for part in line)))
    point = scaled.penalty.clipped(point)
    point = point + 0 * plan.rate  # a stack of rates starts a stack of points
    loss, residual = tree_map(cast, loss._in_units(coordinates.y_unit)), scaled.residual(point)
    if plan.tunes_loss:
        loss = loss._tuned(residual, scaled.weights, plan.stop.floor, first=True)
    value, y_size = scaled.value(point, residual, loss), plan.stop.floor / epsilon(point.dtype)
    state = DescentState(
        point, value, 0 * point, loss, point, plan.rule.init(point), plan.stop.begin(value)
    )
    return state, BLOWN * (abs(value) + y_size * (y_size if loss.curvature else 1.0))


def _run(
    plan: Plan, state: DescentState, settings: Settings, progress: bool
) -> tuple[DescentState, tuple[Arrays, ...], Any]:
    """The last state, the history in stretches, and the number of epochs.

    Python looks in between the stretches, unless a transform hides the state.
    """
    backend, keep_path = plan.backend, settings.keep_path
    points = int(backend.to_host(settings.max_epochs)) + 1
    if backend.is_traced(state.value):
        state, seen = run(plan, state, epochs=points, keep_path=keep_path)
        return state, (seen,), state.status.epoch
    size = _STRETCH_VALUES // math.prod((state.point if keep_path else state.value).shape)
    if progress:
        size = 1 if settings.on_rows else 64
    size, stretches, count = max(1, min(points, _STRETCH, size)), [], 0
    with progress_bar(progress, total=points - 1, unit="epoch") as bar:
        while backend.any(state.status.running):
            state, seen = run(plan, state, epochs=size, keep_path=keep_path)
            done = int(state.status.epoch) + 1 - count
            stretches.append(seen if done == size else _first(seen[0], seen, count=done))
            bar.update(done - (count == 0))
            count += done
            if plan.stop.confirms_later:
                state = _confirmed(plan, state)
    return state, tuple(stretches), count - 1


def _confirmed(plan: Plan, state: DescentState) -> DescentState:
    direction = plan.scaled.penalty.gradient_mapping(state.point, state.gradient, plan.rate)
    status = plan.stop.confirmed(state.status, state.point, direction)
    running = status.running & (status.epoch < plan.stop.max_epochs)
    return updated(state, status=updated(status, running=running))


@kernel
def _first(like: Array, seen: Arrays, *, count: int) -> Arrays:
    return tree_map(operator.itemgetter((slice(count), ...)), seen)


@kernel
def _conclude(
    plan: Plan,
    first: DescentState,
    last: DescentState,
    found: DataSummary | None,
    objective: Objective,
) -> tuple[Solution, Array]:
    backend, scaled, coordinates = plan.backend, plan.scaled, plan.coordinates
    xp, unit, widen = (
        backend.xp,
        coordinates.y_unit,
        partial(backend.cast, dtype=backend.widest_float),
    )
    point, blown = _final_point(plan, last), ~(last.value <= plan.stop.ceiling)
    line = _within_bounds(plan, point, objective.penalty)
    coef, intercept = (xp.where(blown, xp.nan, part) for part in line)
    level = widen(point[..., -1:, :]) * unit * float(coordinates.intercept)
    y_size = widen(plan.stop.floor) / epsilon(point.dtype) * unit
    through = point_at(coordinates.x_shift, coordinates.y_shift, level)
    if found is None:
        n_rows = count_true(
            Block(scaled.X, scaled.y, scaled.weights).weights_or_ones() != 0, axis=-2
        )
        # With a start of zero, 0 * NaN still shows in the loss.
        valid = xp.all(xp.isfinite(first.value), axis=-1, keepdims=True)
        solution = Solution(coef, intercept, Anchor(y_size, *through), n_rows, valid, n_rows > 0)
    else:
        solution = solution_of(found.compressed, (coef, intercept), y_size, through, intercept=True)
        solution = updated(solution, rank=found.rank, involved=found.involved)
        if objective.loss._quadratic and found.rank is not None:
            solution = updated(
                solution, statistics=found.compressed, residual=found.problem.residual(coef)
            )
    tuned = tree_map(widen, last.loss)._in_units(1 / unit) if plan.tunes_loss else None
    solution = updated(solution, converged=last.status.converged, tuned_loss=tuned)
    return solution, blown


def _final_point(plan: Plan, last: DescentState) -> Array:
    """What the next step would send to zero or to a bound is there, and not a rounding away."""
    xp, penalty = plan.backend.xp, plan.scaled.penalty
    point, l1, converged = plan.scaled.settled(last.point), penalty.l1, last.status.converged
    if not penalty.kinked:
        return point
    ahead = penalty.prox(point - plan.rate * last.gradient, plan.rate)
    if l1 is not None:
        rounding = xp.abs(point) <= 4 * epsilon(point.dtype) * plan.rate * l1
        point = xp.where((ahead == 0) & converged & (l1 > 0) | rounding, 0.0, point)
    for bound in penalty.bounds or ():
        point = xp.where((ahead == bound) & converged, bound, point)
    return penalty.clipped(point)


def _within_bounds(plan: Plan, point: Array, penalty: Penalty) -> Line:
    """The line of a point. A change of units must not round a coefficient off its bound."""
    coordinates = plan.coordinates
    coef, intercept = coordinates.line(point)
    if penalty.bounds is None:
        return coef, intercept
    exact = penalty.from_units(point, coef, plan.scaled.penalty, coordinates.x_shrink > 0)
    return exact, intercept + coordinates.x_shift @ (coef - exact)


@kernel
def _history(plan: Plan, last: DescentState, stretches: tuple[Arrays, ...]) -> History:
    """Entries past the last epoch, which only a traced run has, repeat the final one."""
    backend, coordinates, (values, points) = plan.backend, plan.coordinates, joined(stretches, 0)
    epochs = backend.xp.reshape(backend.arange(values.shape[0]), (-1,) + (1,) * last.value.ndim)
    ran = epochs <= last.status.epoch
    values = (
        backend.cast(backend.xp.where(ran, values, last.value), backend.widest_float)
        * coordinates.y_unit**2
    )
    if points is None:
        return History(values, None)
    points = plan.scaled.settled(backend.xp.where(ran, points, last.point))
    return History(values, None, *coordinates.line(points))
