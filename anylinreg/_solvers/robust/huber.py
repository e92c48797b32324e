"""Huber regression by Newton steps with a line search, reusing a Hessian while it serves.

If delta is to be found, it follows the residuals after every step. Where that is slow, as when y
has many ties, it is held until the line settles, and then moved by `delta_search`.
"""

from collections.abc import Callable
from functools import partial

from ..._backends import Array, Record, backend_of, epsilon, kernel, tree_map, updated
from ..._compress.totals import Line
from ..._matrix.elementary import clamp, either, joined
from ..._matrix.rows import Rows
from ..._objective.penalty import Objective
from ..._objective.scale import efficient_delta
from ..solution import Solution
from .delta_search import Bracket, next_trial, start_search
from .newton import Hessian, Target, advance, factor_hessian
from .targets import Start, column, least_squares_start, robust_solution

HUBER_STEPS = 500
"""Most fits take about 10 steps, and the hardest searches for delta about 100."""
SLOW_STEP = 0.4
"""A step above this share of the last is slow: a new Hessian would repay its cost."""
SLOW_STEPS = 3
"""The slow steps after which a search for delta takes over. Ordinary fits have one or two."""
CYCLING_STEPS = 30
"""So many more slow steps are enough to follow a valley whose slope is real."""
SETTLED_STEP = 0.03
"""After a step below this share of the error in delta, the sign of that error can be trusted."""
LINE_SEARCH_SLOPE = 0.03
"""A line search ends where the slope has fallen to this share."""

_VECTORS = 14
"""How many columns of n values the solver holds at its peak, as measured."""


class _State(Record):
    residual: Array
    line: Line
    delta: Array
    wanted: Array
    """The delta that the residuals call for."""
    search: Bracket | None
    """None if delta was given."""
    patience: Array
    """How many more slow steps may pass before the search begins."""
    hessian: Hessian | None
    moved: Array
    """The size of the last step, in units of y."""
    slow: Array
    running: Array


class _Bracket(Record):
    """Of a line search: the length last tried, and those known to be too short and too long.

    Each comes with the rate of descent there. A `high` of 0 stands for none.
    """

    length: Array
    rate: Array
    low: Array
    at_low: Array
    high: Array
    at_high: Array


def solve_huber(rows: Rows, objective: Objective) -> Solution:
    start, loss = least_squares_start(rows, objective, _VECTORS), objective.loss
    found = [_solve_target(start, j, vars(loss)["delta"]) for j in range(rows.sizes[2])]
    line, converged, delta = joined(found, -1)
    tuned = updated(loss, delta=delta) if loss._needs_tuning else None
    return updated(robust_solution(start, line, converged), tuned_loss=tuned)


def _solve_target(start: Start, j: int, delta: Array | float | None) -> tuple[Line, Array, Array]:
    """The line, whether it converged, and the final delta."""
    target, line = start.target(j)
    state, floor = _begin(target, line, tree_map(partial(column, j), delta))
    if target.penalty.l2 is None:  # that of least squares will do at first
        weight = target.backend.xp.ones_like(start.compressed.weight)
        state = updated(state, hessian=Hessian(start.inverse, start.offset, weight))
    else:
        state = _refactor(target, state)
    iterate = partial(_iterate, target, floor)
    state = target.backend.loop(lambda state: state.running, iterate, state, HUBER_STEPS)
    return state.line, ~state.running, state.delta


def _iterate(target: Target, floor: Array, state: _State) -> _State:
    backend = target.backend
    state = backend.when(state.slow, partial(_refactor, target), state)
    state, searching = _step(target, state, floor)
    if state.search is None:
        return state
    return backend.when(searching, partial(_move_delta, target, searching, floor), state)


@kernel
def _begin(target: Target, line: Line, delta: Array | None) -> tuple[_State, Array]:
    xp = target.backend.xp
    residual, floor = target.residual(line), target.floor()
    search = start_search(line) if delta is None else None
    delta = efficient_delta(residual, target.weights, floor) if delta is None else delta + 0 * floor
    patience, moved = xp.full_like(floor, SLOW_STEPS), xp.full_like(floor, xp.inf)
    slow, running = floor < 0, xp.isfinite(line[1])
    return _State(residual, line, delta, delta, search, patience, None, moved, slow, running), floor


def _refactor(target: Target, state: _State) -> _State:
    weights = _curvature(target, state.residual, state.delta, state.moved)
    return updated(state, hessian=factor_hessian(target, weights))


@kernel
def _curvature(target: Target, residual: Array, delta: Array, moved: Array) -> Array:
    """1 within delta. Beyond it the loss is flat, and a little curvature keeps steps finite.

    As in Levenberg-Marquardt, that shrinks with the steps, which would else crawl along a valley.
    """
    xp, size = target.backend.xp, abs(residual)
    damping = xp.clip(moved / delta, epsilon(size.dtype) ** (1 / 3), 0.01)
    return target.shares * xp.where(size <= delta, 1.0, damping * delta / xp.maximum(size, delta))


@kernel
def _step(target: Target, state: _State, floor: Array) -> tuple[_State, Array]:
    """The state after one Newton step, and where delta was held for the search."""
    backend = target.backend
    xp = backend.xp
    searching = state.running & (state.patience <= 0)
    line, distance = _newton_step(target, state)
    residual = target.residual(line)
    delta = wanted = state.delta
    if state.search is not None:
        wanted = efficient_delta(residual, target.weights, floor)
        delta = xp.where(searching | ~state.running, delta, wanted)
    moved = distance + xp.abs(delta - state.delta)
    goal, noise = _limits(target, line, residual, delta, floor)
    # Where the minimum is not unique, rounding drives long steps between the tiny ones for ever.
    cycling = (state.patience < -CYCLING_STEPS) & (state.moved <= 30 * goal)
    # Steps also stop shrinking once a row has crossed delta, until the Hessian is renewed.
    stalled = (moved >= state.moved) & (((moved <= noise) & state.slow) | cycling)
    running = state.running & (moved > goal) & ~stalled
    slow = running & (moved > SLOW_STEP * state.moved)
    # In units of delta, so that steps which only shrink along with it count as slow.
    patience = state.patience - backend.cast(
        moved * (state.delta / delta) > SLOW_STEP * state.moved, moved.dtype
    )
    return _State(
        residual, line, delta, wanted, state.search, patience, state.hessian, moved, slow, running
    ), searching


def _limits(
    target: Target, line: Line, residual: Array, delta: Array, floor: Array
) -> tuple[Array, Array]:
    """A step that is small enough to stop at, and the largest that may be only rounding.

    Coefficients that cancel raise the rounding above the floor; steps then stop shrinking.
    """
    backend = target.backend
    error = target.tolerance * target.mean(clamp(backend.xp.abs(residual), delta))
    cancelled = epsilon(floor.dtype) * (target.spread @ backend.xp.abs(line[0]))
    return error + floor, 1000 * error + 30 * floor + cancelled


@kernel
def _move_delta(target: Target, searching: Array, floor: Array, state: _State) -> _State:
    """Where the line has settled, stop if delta is right, or else try the next."""
    xp = target.backend.xp
    assert state.search is not None
    search, delta, line = next_trial(state.search, state.delta, state.wanted, state.line, floor)
    error, resting = xp.abs(state.wanted - state.delta), ~state.running
    goal, noise = _limits(target, state.line, state.residual, state.delta, floor)
    right = (error <= noise) & (xp.abs(delta - state.delta) <= goal + SETTLED_STEP * error)
    move = searching & xp.where(resting, ~right, state.moved <= SETTLED_STEP * error)
    new = search, delta, line, xp.full_like(delta, xp.inf)
    old = state.search, state.delta, state.line, state.moved
    search, delta, line, moved = either(move, new, old)
    state = updated(state, search=search, delta=delta, line=line, moved=moved)
    return updated(state, residual=target.residual(line), running=state.running | move)


def _newton_step(target: Target, state: _State) -> tuple[Line, Array]:
    """The next line, and how far its predictions are from the last."""
    backend = target.backend
    xp = backend.xp
    assert state.hessian is not None
    pull = target.shares * clamp(state.residual, state.delta)
    step = state.hessian.step(target, pull, state.line[0])
    change = target.predict(step)
    length = _line_search(partial(_descent_rate, target, state, step, change), state.delta)
    # Near the end a new Hessian is exact, but for any flat valley. To overshoot would zigzag there.
    exact = state.slow & (state.moved < state.delta / 100) & (length > 1) & (length < 2)
    length = xp.where(state.running, xp.where(exact, 1.0, length), 0.0)
    return advance(state.line, step, length), length * target.mean(xp.abs(change))


def _descent_rate(target: Target, state: _State, step: Line, change: Array, length: Array) -> Array:
    """Minus half the derivative of the objective along the step, in units of delta."""
    rate = target.mean(clamp((state.residual - length * change) / state.delta, 1.0) * change)
    if target.penalty.l2 is None:
        return rate
    ridge = target.penalty.ridge(state.line[0] + length * step[0])
    return rate - target.backend.column_dots(ridge, step[0] / state.delta)


def _line_search(rate: Callable[[Array], Array], like: Array) -> Array:
    """A length at which the falling function `rate` is near zero, by bracketing secants."""
    backend = backend_of(like)
    zero = backend.xp.zeros_like(like)
    start = rate(zero)
    first = _Bracket(zero + 1, rate(zero + 1), zero, start, zero, zero)
    return backend.loop(partial(_unsettled, start), partial(_narrow, rate, start), first, 30).length


def _unsettled(start: Array, at: _Bracket) -> Array:
    return (abs(at.rate) > LINE_SEARCH_SLOPE * start) & (start > 0)


def _narrow(rate: Callable[[Array], Array], start: Array, at: _Bracket) -> _Bracket:
    backend, tried = at.backend, (at.length, at.rate)
    xp = backend.xp
    low, at_low, high, at_high = either(
        at.rate > 0, (*tried, at.high, at.at_high), (at.low, at.at_low, *tried)
    )
    share = xp.clip(at_low / backend.safe_divisor(at_low - at_high), 0.1, 0.9)
    reach = low * xp.clip(start / backend.safe_divisor(start - at_low), 1.01, 8.0)
    further = xp.where(at_low < start, reach, 8 * low)
    trial = xp.where(high > 0, low + share * (high - low), further)
    length = xp.where(_unsettled(start, at), trial, at.length)
    return _Bracket(length, rate(length), low, at_low, high, at_high)
