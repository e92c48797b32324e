"""Huber regression by Newton steps with a line search, reusing a Hessian while it serves.

If delta is to be found, it follows the residuals after every step. Where that is slow, as when y
has many ties, it is held until the line settles, and then moved by `delta_search`.
"""

import functools
from collections.abc import Callable

from ..._backends import Array, kernel, record, tree_map, updated
from ..._compress.compressed import Line
from ..._model.losses import efficient_delta
from .delta_search import Search, next_trial, start_search
from .newton import Hessian, Target, advance, factor_hessian

_MAX_STEPS = 500
"""Most fits take about 10 steps, and the hardest searches for delta about 100."""
_SLOW = 0.4
"""A step above this share of the last is slow: a new Hessian would repay its cost."""
_PATIENCE = 3
"""The slow steps after which the search takes over. Ordinary fits have one or two."""
_SETTLED = 0.03
"""After a step below this share of the error in delta, the sign of that error can be trusted."""


@record
class _State:
    line: Line
    residual: Array
    delta: Array
    wanted: Array
    """The delta that the residuals call for."""
    search: Search | None
    """None if delta was given."""
    patience: Array
    """How many more slow steps may pass before the search begins."""
    hessian: Hessian | None
    moved: Array
    """The size of the last step, in units of y."""
    slow: Array
    running: Array


def solve_huber(
    target: Target, line: Line, delta: Array | None, hessian: Hessian | None
) -> tuple[Array, Array, Array, Array]:
    """The coefficients, the intercept, whether they converged, and the final delta."""
    state, floor = _begin(target, line, delta)
    state = _refactor(target, state) if hessian is None else updated(state, hessian=hessian)
    iterate = functools.partial(_iterate, target, floor)
    state = target.backend.loop(lambda state: state.running, iterate, state, _MAX_STEPS)
    return *state.line, ~state.running, state.delta


def _iterate(target: Target, floor: Array, state: _State) -> _State:
    backend = target.backend
    state = backend.when(state.slow, functools.partial(_refactor, target), state)
    state, searching = _step(target, state, floor)
    if state.search is None:
        return state
    return backend.when(searching, functools.partial(_move_delta, target, searching, floor), state)


@kernel
def _begin(target: Target, line: Line, delta: Array | None) -> tuple[_State, Array]:
    xp = target.backend.xp
    residual, floor = target.residual(line), target.floor()
    search = start_search(line) if delta is None else None
    delta = efficient_delta(residual, target.weights, floor) if delta is None else delta + 0 * floor
    patience, moved = xp.full_like(floor, _PATIENCE), xp.full_like(floor, xp.inf)
    slow, running = floor < 0, xp.isfinite(line[1])
    return _State(line, residual, delta, delta, search, patience, None, moved, slow, running), floor


def _refactor(target: Target, state: _State) -> _State:
    weights = _curvature(target, state.residual, state.delta)
    return updated(state, hessian=factor_hessian(target, weights))


@kernel
def _curvature(target: Target, residual: Array, delta: Array) -> Array:
    """1 within delta. Beyond it the loss is flat, and a little curvature keeps steps finite."""
    xp = target.backend.xp
    size = xp.abs(residual)
    return target.shares * xp.where(size <= delta, 1.0, 0.01 * delta / xp.maximum(size, delta))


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
    goal, noise = _limits(target, residual, delta, floor)
    stalled = (moved >= state.moved) & (moved <= noise)
    running = state.running & (moved > goal) & ~stalled
    slow = running & (moved > _SLOW * state.moved)
    # In units of delta, so that steps which only shrink along with it count as slow.
    patience = state.patience - backend.cast(
        moved * (state.delta / delta) > _SLOW * state.moved, moved.dtype
    )
    return _State(
        line, residual, delta, wanted, state.search, patience, state.hessian, moved, slow, running
    ), searching


def _limits(target: Target, residual: Array, delta: Array, floor: Array) -> tuple[Array, Array]:
    """A step that is small enough to stop at, and the largest that may be only rounding.

    Coefficients that cancel raise the rounding above the floor; steps then stop shrinking.
    """
    backend = target.backend
    error = target.tolerance * target.mean(backend.clamp(backend.xp.abs(residual), delta))
    return error + floor, 1000 * error + 30 * floor


@kernel
def _move_delta(target: Target, searching: Array, floor: Array, state: _State) -> _State:
    """Where the line has settled, stop if delta is right, or else try the next."""
    xp = target.backend.xp
    assert state.search is not None
    search, delta, line = next_trial(state.search, state.delta, state.wanted, state.line, floor)
    error, resting = xp.abs(state.wanted - state.delta), ~state.running
    goal, noise = _limits(target, state.residual, state.delta, floor)
    right = (error <= noise) & (xp.abs(delta - state.delta) <= goal + _SETTLED * error)
    move = searching & xp.where(resting, ~right, state.moved <= _SETTLED * error)
    new = search, delta, line, xp.full_like(delta, xp.inf)
    old = state.search, state.delta, state.line, state.moved
    search, delta, line, moved = tree_map(functools.partial(xp.where, move), new, old)
    state = updated(state, search=search, delta=delta, line=line, moved=moved)
    return updated(state, residual=target.residual(line), running=state.running | move)


def _newton_step(target: Target, state: _State) -> tuple[Line, Array]:
    """The next line, and how far its predictions are from the last."""
    backend = target.backend
    xp = backend.xp
    assert state.hessian is not None
    pull = target.shares * backend.clamp(state.residual, state.delta)
    step = state.hessian.step(target, pull, state.line[0])
    change = target.predict(step)

    def descent_rate(length: Array) -> Array:
        """Minus half the derivative of the objective along the step, in units of delta."""
        pull = backend.clamp((state.residual - length * change) / state.delta, 1.0)
        rate = target.mean(pull * change)
        if target.l2 is None:
            return rate
        coef = state.line[0] + length * step[0]
        return rate - target.l2 * backend.column_dots(coef, step[0] / state.delta)

    length = xp.where(state.running, _line_search(target, descent_rate, state.delta), 0.0)
    return advance(state.line, step, length), length * target.mean(xp.abs(change))


def _line_search(target: Target, rate: Callable[[Array], Array], like: Array) -> Array:
    """A length at which the falling function `rate` is near zero, by bracketing secants."""
    backend = target.backend
    xp = backend.xp
    zero = xp.zeros_like(like)
    start = rate(zero)

    def narrow(at: tuple[Array, ...]) -> tuple[Array, ...]:
        length, value, low, at_low, high, at_high = at
        short = value > 0
        low, at_low = xp.where(short, length, low), xp.where(short, value, at_low)
        high, at_high = xp.where(short, high, length), xp.where(short, at_high, value)
        share = xp.clip(at_low / backend.safe_divisor(at_low - at_high), 0.1, 0.9)
        reach = low * xp.clip(start / backend.safe_divisor(start - at_low), 1.01, 8.0)
        further = xp.where(at_low < start, reach, 8 * low)
        trial = xp.where(high > 0, low + share * (high - low), further)
        length = xp.where(unsettled(at), trial, length)
        return length, rate(length), low, at_low, high, at_high

    def unsettled(at: tuple[Array, ...]) -> Array:
        return (xp.abs(at[1]) > 0.03 * start) & (start > 0)

    first = zero + 1, rate(zero + 1), zero, start, zero, zero
    return backend.loop(unsettled, narrow, first, 30)[0]
