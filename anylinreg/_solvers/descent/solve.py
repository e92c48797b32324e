"""Run a descent from start to finish, and hand back the result in the caller's units."""

import math

from ..._backends import Array, kernel, record, tree_map, updated
from ..._core.compressed import Compressed, Line
from ..._core.factor import compress_strictly
from ..._core.losses import Huber, Loss, Squared
from ..._core.model import Evidence, History
from ..._core.options import Options
from ..._core.progress import progress_bar
from ..._core.rows import Rows
from ..inverse import invert
from ..solution import Solution, census
from .loop import State, begin, run
from .plan import Choices, Knobs, Plan, Survey, make_plan


@record
class Outcome:
    solution: Solution
    history: History
    """In canonical shapes."""
    blown: Array
    """(..., 1, k): where the loss ran away."""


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
    blind = (
        choices.on_rows
        and knobs.rate is not None
        and not (choices.stop_early or choices.standardize or options.scale_penalty)
    )
    found = None if blind else survey(data, options)
    plan = make_plan(data, options, loss, knobs, choices, found)
    return follow(
        plan, found, start, int(data.backend.to_host(knobs.max_epochs)), keep_path, progress
    )


def follow(
    plan: Plan,
    found: Survey | None,
    start: Line | None,
    limit: int,
    keep_path: bool = False,
    progress: bool = False,
) -> Outcome:
    """Carry out a plan, for at most `limit` epochs."""
    backend = plan.backend
    first = state = begin(plan.objective, plan.method, plan.loss, _starting_point(plan, start))

    # Python looks in between stretches of epochs, unless a transform hides the state.
    stretch, visible = limit, backend.read(state.running) is not None
    if visible:
        entry = math.prod((state.point if keep_path else state.value).shape)
        stretch = min(
            limit,
            (1 if plan.objective.count > 1 else 64)
            if progress
            else max(1, min(1024, (1 << 22) // entry)),
        )
    stretches, count = [], 0
    with progress_bar(progress and visible, total=limit, unit="epoch") as bar:
        while count < limit and backend.maybe(state.running):
            state, seen = run(
                plan.objective, plan.method, state, epochs=stretch, keep_path=keep_path
            )
            done = int(state.epoch) - count if visible else limit
            stretches.append(tree_map(lambda entries: entries[:done, ...], seen))  # noqa: B023
            count += done
            bar.update(done)
    solution, blown = _conclude(plan, state, first, found)
    history = _history(plan, first, state, tuple(stretches), keep_path=keep_path)
    return Outcome(solution, updated(history, n_epochs=count) if visible else history, blown)


@kernel
def _starting_point(plan: Plan, start: Line | None) -> Array:
    backend, coordinates = plan.backend, plan.coordinates
    coef, intercept = start or (0 * coordinates.x_shift.mT, 0 * coordinates.y_shift)
    point = coordinates.point(
        backend.cast(coef, backend.wide),
        backend.cast(intercept, backend.wide),
        plan.method.intercept,
    )
    if plan.objective.l1 is not None:  # a stack of penalties starts a stack of points
        point = point + 0 * backend.cast(plan.objective.l1, backend.wide)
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
    coef, intercept = (
        xp.where(blown, xp.nan, part) for part in plan.coordinates.line(point, method.intercept)
    )
    if isinstance(loss, Huber):
        loss = updated(loss, delta=backend.cast(loss.delta, backend.wide) * unit)
    if found is None:
        used = (
            xp.ones_like(objective.y[..., :1])
            if objective.weights is None
            else objective.weights != 0
        )
        count = xp.sum(backend.cast(used, backend.index), axis=-2, keepdims=True)
        # With a start of zero, 0 * NaN still shows in the loss.
        valid = xp.all(xp.isfinite(first.value), axis=-1, keepdims=True)
        return Solution(coef, intercept, count, valid, converged=state.converged, loss=loss), blown
    evidence = None
    if isinstance(loss, Squared):
        evidence = Evidence(
            found.compressed, xp.sqrt(backend.cast(state.value, backend.wide)) * unit
        )
    return Solution(
        coef,
        intercept,
        *census(found.compressed),
        found.rank,
        found.involved,
        evidence,
        state.converged,
        loss,
    ), blown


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

    values = (
        backend.cast(join(first.value, last.value, [s[0] for s in stretches]), backend.wide)
        * coordinates.y_unit**2
    )
    if not keep_path:
        return History(values, last.epoch)
    points = join(first.point, last.point, [s[1] for s in stretches])
    return History(
        values, last.epoch, *coordinates.line(plan.objective.settled(points), plan.method.intercept)
    )
