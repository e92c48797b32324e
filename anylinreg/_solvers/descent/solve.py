"""Run a descent from start to finish, and hand back the result in the caller's units."""

import functools
import math

from ..._backends import Array, kernel, record, tree_map, updated
from ..._compress.compressed import Compressed, Line
from ..._compress.factor import compress_strictly
from ..._matrix.rows import Block, Rows
from ..._model.anchor import anchor_at
from ..._model.losses import Huber, Loss, Squared
from ..._model.model import Evidence, History
from ..._model.penalty import Options
from ..._progress import progress_bar
from ..exact.inverse import invert
from ..solution import Solution, count_and_validity
from .loop import State, begin, run
from .plan import Choices, Knobs, Plan, Survey, make_plan


@record
class Outcome:
    solution: Solution
    history: History
    """In canonical shapes."""
    blown: Array
    """(..., 1, k): where the loss ran away."""
    flatness: Array


def survey(data: Rows | Compressed, options: Options) -> Survey:
    backend, basis = data.backend, None
    compressed = data if isinstance(data, Compressed) else compress_strictly(data, 1e-9)
    # A penalty of 0 asks for the rank alone, but in the metric of the real one.
    ridge = options.l2 is not None and options.l1 is None
    zero = backend.from_host([[0.0]], backend.wide) if ridge else None
    problem, inverse = invert(compressed, updated(options, l1=None, l2=zero), 1e-4)
    if ridge and backend.maybe(inverse.rank < problem.X.shape[-1]):
        basis = inverse.explicit_basis()
    return Survey(compressed, problem, inverse.rank, inverse.involved, basis)


def descend(
    data: Rows | Compressed,
    options: Options,
    loss: Loss,
    knobs: Knobs,
    start: Line | None,
    *,
    choices: Choices,
    keep_path: bool = False,
    progress: bool = False,
) -> Outcome:
    """Descend from `start`, or from zero."""
    needs_survey = choices.stop_early or choices.standardize or options.scale_penalty
    blind = choices.on_rows and knobs.rate is not None and not needs_survey
    found = None if blind else survey(data, options)
    plan = make_plan(data, options, loss, knobs, choices, found)
    limit = int(data.backend.to_host(knobs.max_epochs))
    backend = data.backend
    first = state = begin(plan.objective, plan.method, plan.loss, _starting_point(plan, start))

    # Python looks in between stretches of epochs, unless a transform hides the state.
    stretch, visible = limit, backend.read(state.running) is not None
    if visible and progress:
        stretch = min(limit, 1 if choices.on_rows else 64)
    elif visible:
        entry = math.prod((state.point if keep_path else state.value).shape)
        stretch = min(limit, 1024, max(1, (1 << 22) // entry))
    advance = functools.partial(run, plan.objective, plan.method, keep_path=keep_path)
    stretches, count = [], 0
    with progress_bar(progress and visible, total=limit, unit="epoch") as bar:
        while count < limit and backend.maybe(state.running):
            state, seen = advance(state, epochs=stretch)
            done = int(state.epoch) - count if visible else limit
            stretches.append(tree_map(lambda entries: entries[:done, ...], seen))  # noqa: B023
            count += done
            bar.update(done)
    solution, blown = _conclude(plan, state, first, found)
    history = _history(plan, first, state, tuple(stretches), keep_path=keep_path)
    return Outcome(
        solution, updated(history, n_epochs=count) if visible else history, blown, state.flatness
    )


@kernel
def _starting_point(plan: Plan, start: Line | None) -> Array:
    backend, coordinates = plan.backend, plan.coordinates
    line = start or (0 * coordinates.x_shift.mT, 0 * coordinates.y_shift)
    coef, intercept = (backend.cast(part, backend.wide) for part in line)
    point = coordinates.point(coef, intercept, plan.method.intercept)
    return backend.cast(point, plan.objective.y.dtype)


@kernel
def _conclude(
    plan: Plan, state: State, first: State, found: Survey | None
) -> tuple[Solution, Array]:
    backend, objective, method = plan.backend, plan.objective, plan.method
    xp, unit, loss = backend.xp, plan.coordinates.y_unit, state.loss
    point = objective.settled(state.point)
    if objective.l1 is not None:  # what the next step would send to zero is zero, not rounding
        dead = xp.abs(point / method.rate - state.gradient) <= objective.l1
        tiny = xp.abs(point) <= 4 * backend.eps(point.dtype) * method.rate * objective.l1
        point = xp.where(tiny | (dead & state.converged & (objective.l1 > 0)), 0.0, point)
    blown = ~(state.value <= state.ceiling)
    line = plan.coordinates.line(point, method.intercept)
    coef, intercept = (xp.where(blown, xp.nan, part) for part in line)
    if isinstance(loss, Huber):
        loss = updated(loss, delta=backend.cast(loss.delta, backend.wide) * unit)
    x, y = plan.coordinates.x_shift, plan.coordinates.y_shift
    level = backend.cast(point[..., -1:, :], backend.wide) * unit * float(method.intercept)
    anchor = anchor_at(x, y, level, backend.cast(method.y_size, backend.wide) * unit)
    if found is None:
        weights = Block(objective.X, objective.y, objective.weights).weights_or_ones()
        # With a start of zero, 0 * NaN still shows in the loss.
        valid = xp.all(xp.isfinite(first.value), axis=-1, keepdims=True)
        solution = Solution(coef, intercept, anchor, backend.count(weights != 0, axis=-2), valid)
    else:
        solution = Solution(
            coef,
            intercept,
            anchor,
            *count_and_validity(found.compressed),
            found.rank,
            found.involved,
        )
        if isinstance(loss, Squared):
            misfit = backend.column_norms(found.problem.y - found.problem.X @ coef)
            residual = xp.hypot(misfit, found.problem.leftover)
            solution = updated(solution, evidence=Evidence(found.compressed, residual))
    return updated(solution, converged=state.converged, loss=loss), blown


@kernel
def _history(
    plan: Plan,
    first: State,
    last: State,
    stretches: tuple[tuple[Array, Array | None], ...],
    *,
    keep_path: bool,
) -> History:
    backend, coordinates = plan.backend, plan.coordinates
    xp = backend.xp

    def join(start: Array, end: Array, parts: list[Array]) -> Array:
        """Entries past the last epoch, which only a traced run has, repeat the final one."""
        entries = xp.concat([start[None, ...], *parts], axis=0)
        index = xp.reshape(backend.arange(entries.shape[0]), (-1,) + (1,) * start.ndim)
        return xp.where(index <= last.epoch, entries, end)

    values = join(first.value, last.value, [stretch[0] for stretch in stretches])
    values = backend.cast(values, backend.wide) * coordinates.y_unit**2
    if not keep_path:
        return History(values, last.epoch)
    points = join(first.point, last.point, [stretch[1] for stretch in stretches])
    lines = coordinates.line(plan.objective.settled(points), plan.method.intercept)
    return History(values, last.epoch, *lines)
