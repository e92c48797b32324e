"""Huber regression by Newton steps with a line search, reusing a Hessian while it serves."""

from collections.abc import Callable

from ..._backends import Array, kernel, record, updated
from ..._core.compressed import Line
from ..._core.losses import Huber
from .newton import Hessian, Target, advance, factor_hessian

_MAX_STEPS = 500


@record
class _State:
    line: Line
    residual: Array
    delta: Array
    hessian: Hessian | None
    moved: Array
    """The size of the last step, in units of y."""
    slow: Array
    running: Array


def solve_huber(
    target: Target, line: Line, delta: Array | None, hessian: Hessian | None
) -> tuple[Array, Array, Array, Array]:
    """The coefficients, the intercept, whether they converged, and the final delta."""
    backend = target.backend
    state, floor = _begin(target, line, delta)

    def refactor(state: _State) -> _State:
        weights = _curvature(target, state.residual, state.delta)
        return updated(state, hessian=factor_hessian(target, weights))

    def step(state: _State) -> _State:
        return _step(target, backend.when(state.slow, refactor, state), floor, tune=delta is None)

    state = refactor(state) if hessian is None else updated(state, hessian=hessian)
    state = backend.loop(lambda state: state.running, step, state, _MAX_STEPS)
    return *state.line, ~state.running, state.delta


@kernel
def _begin(target: Target, line: Line, delta: Array | None) -> tuple[_State, Array]:
    xp = target.backend.xp
    residual, floor = target.y - target.predict(line), target.floor()
    delta = _tuned(target, residual, floor) if delta is None else delta + 0 * floor
    moved, slow, running = xp.full_like(floor, xp.inf), floor < 0, xp.isfinite(line[1])
    return _State(line, residual, delta, None, moved, slow, running), floor


def _tuned(target: Target, residual: Array, floor: Array) -> Array:
    return Huber().tuned(residual, target.shares if target.weighted else None, floor).delta


@kernel
def _curvature(target: Target, residual: Array, delta: Array) -> Array:
    """1 within delta. Beyond it the loss is flat, and a little curvature keeps steps finite."""
    xp = target.backend.xp
    size = xp.abs(residual)
    return target.shares * xp.where(size <= delta, 1.0, 0.01 * delta / xp.maximum(size, delta))


@kernel
def _step(target: Target, state: _State, floor: Array, *, tune: bool) -> _State:
    backend = target.backend
    xp = backend.xp
    assert state.hessian is not None
    pull = target.shares * backend.clamp(state.residual, state.delta)
    step = state.hessian.solve(target, pull, state.line[0])
    change = target.predict(step)

    def descent_rate(length: Array) -> Array:
        """Minus half the derivative of the objective along the step, in units of delta."""
        pull = backend.clamp((state.residual - length * change) / state.delta, 1.0)
        rate = target.mean(pull * change)
        if target.l2 is None:
            return rate
        coef = state.line[0] + length * step[0]
        return rate - target.l2 * backend.column_dots(coef, step[0] / state.delta)

    length = xp.where(state.running, _line_search(target, descent_rate, floor), 0.0)
    line = advance(state.line, step, length)
    residual = target.y - target.predict(line)
    delta = _tuned(target, residual, floor) if tune else state.delta
    moved = length * target.mean(xp.abs(change)) + xp.abs(delta - state.delta)
    typical = target.mean(backend.clamp(xp.abs(residual), delta))
    # Coefficients that cancel raise the rounding above the floor; steps then stop shrinking.
    stalled = (moved >= state.moved) & (moved <= 1000 * target.tolerance * typical + 30 * floor)
    running = state.running & (moved > target.tolerance * typical + floor) & ~stalled
    slow = running & (moved > 0.4 * state.moved)
    return _State(line, residual, delta, state.hessian, moved, slow, running)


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
        share = xp.clip(at_low / backend.nonzero(at_low - at_high), 0.1, 0.9)
        reach = low * xp.clip(start / backend.nonzero(start - at_low), 1.01, 8.0)
        further = xp.where(at_low < start, reach, 8 * low)
        trial = xp.where(high > 0, low + share * (high - low), further)
        length = xp.where(unsettled(at), trial, length)
        return length, rate(length), low, at_low, high, at_high

    def unsettled(at: tuple[Array, ...]) -> Array:
        return (xp.abs(at[1]) > 0.03 * start) & (start > 0)

    first = zero + 1, rate(zero + 1), zero, start, zero, zero
    return backend.loop(unsettled, narrow, first, 30)[0]
