"""Quantile regression by a primal-dual interior point method, with Mehrotra's corrector.

The residual is split as `above - below`, both positive. The dual gives each row a score
`rank` in (0, 1), with Σ w x (rank - (1 - q)) = 0. At the minimum `rank * below` and
`(1 - rank) * above` vanish, and their weighted sum bounds how far the objective is from it.
"""

from functools import partial
from typing import NamedTuple

from ..._backends import Array, Record, backend_of, kernel, updated
from ..._compress.totals import Line
from ..._matrix.elementary import either
from .newton import Hessian, Target, advance

INTERIOR_STEPS = 300
"""Most fits take 10 to 30 steps, and heavy tails at an extreme q up to about 100."""

_SHORT = 0.9995
"""The share of the way to a zero that a step may go."""
_TILT = 2 / 3
"""The steps aim at `rest * above` and `rank * below` in the ratio `(q / (1 - q)) ** _TILT`.

At 0, the textbook's path, an extreme q sends the line far outside the data, and it comes back a
few rows at a time, in hundreds of steps. Powers from 0.5 to 0.7 took the fewest.
"""


class _State(Record):
    above: Array
    below: Array
    rank: Array
    rest: Array
    """1 - rank, kept apart because either may be tiny."""
    line: Line
    running: Array


class _Direction(NamedTuple):
    line: Line
    above: Array
    below: Array
    rank: Array
    primal_length: Array
    dual_length: Array


def interior_point(
    target: Target, line: Line, q: float, gap: Array | None = None
) -> tuple[Line, Array]:
    """The best line, and whether it converged: to within `gap`, or else to `allowed_gap`."""
    state, floor = _begin(target, line, q=q)
    step = partial(_iterate, target, floor, gap, q)
    state = target.backend.loop(lambda state: state.running, step, state, INTERIOR_STEPS)
    return state.line, ~state.running


def allowed_gap(target: Target, typical: Array, floor: Array, q: float) -> Array:
    """Measured against a `typical` residual, since outliers can make the objective anything."""
    return target.tolerance * min(q, 1 - q) * typical + floor / 8


def _parts(q: float) -> tuple[float, float]:
    """The parts of the gap that `rest * above` and `rank * below` should hold."""
    above, below = q**_TILT, (1 - q) ** _TILT
    return above / (above + below), below / (above + below)


@kernel
def _begin(target: Target, line: Line, *, q: float) -> tuple[_State, Array]:
    xp = target.backend.xp
    size, floor = xp.abs(target.residual(line)), target.floor()
    margin = target.mean(size) + floor
    gap, (part_above, part_below) = size + margin, _parts(q)
    rest = xp.full_like(size, q)
    if target.levels is not None:  # the dual is feasible at the levels, but must start inside
        inset = min(q, 1 - q) / (100 * target.X.shape[-1])
        rest = xp.clip(target.levels, inset, 1 - inset)
    rank = 1 - rest
    above, below = gap * part_above / rest, gap * part_below / rank
    return _State(above, below, rank, rest, line, xp.isfinite(margin)), floor


def _give(state: _State) -> Array:
    """How freely each row's score moves with its residual."""
    return 1 / (state.above / state.rest + state.below / state.rank)


@kernel
def _weights(target: Target, state: _State) -> Array:
    return target.shares * _give(state)


def _iterate(target: Target, floor: Array, gap: Array | None, q: float, state: _State) -> _State:
    hessian = target.hessian(_weights(target, state))
    return _step(target, state, hessian, floor, gap, q=q)


@kernel
def _step(
    target: Target, state: _State, hessian: Hessian, floor: Array, enough: Array | None, *, q: float
) -> _State:
    """A bold step straight at the minimum tells how far the real one can aim."""
    backend, residual = target.backend, target.residual(state.line)
    direction = partial(_direction, target, state, hessian, residual, _give(state), q)
    now, bold = _gap(target, state), direction(0.0, 0.0)
    goal = (_gap(target, _after(state, bold)) / backend.safe_divisor(now)) ** 3 * now
    goal_above, goal_below = (part * goal for part in _parts(q))
    second_order = bold.rank * (bold.primal_length * bold.dual_length) ** 0.5
    d = direction(goal_above + second_order * bold.above, goal_below - second_order * bold.below)
    moved = _after(state, d)
    left = _gap(target, moved)
    done = _is_closed(target, left, abs(residual), floor, q) if enough is None else left <= enough
    moved = either(state.running & backend.xp.isfinite(left), moved, state)
    return updated(moved, running=state.running & ~done)


def _direction(
    target: Target,
    state: _State,
    hessian: Hessian,
    residual: Array,
    give: Array,
    q: float,
    goal_above: Array | float,
    goal_below: Array | float,
) -> _Direction:
    """The Newton step towards `rest * above = goal_above` and `rank * below = goal_below`."""
    above, below, rank, rest = state.above, state.below, state.rank, state.rest
    aim_above, aim_below = goal_above / rest, goal_below / rank
    wanted = residual - aim_above + aim_below
    level = q if target.levels is None else target.levels
    line = hessian.step(
        target, target.shares * (give * wanted + (rank - (1 - level))), state.line[0]
    )
    d_rank = give * (wanted - target.predict(line))
    if target.weighted:  # a deleted row must not hold the others back
        d_rank = target.backend.xp.where(target.shares > 0, d_rank, 0.0)
    up, down = d_rank / rest, d_rank / rank
    rate_above, rate_below = 1 - up - aim_above / above, 1 + down - aim_below / below
    lengths = _longest(rate_above, rate_below), _longest(up, -down)
    return _Direction(line, -rate_above * above, -rate_below * below, d_rank, *lengths)


def _longest(*shrink_rates: Array) -> Array:
    """The step, at most 1, that stops just short of the first zero."""
    xp = backend_of(shrink_rates[0]).xp
    return _SHORT / xp.clip(xp.max(xp.maximum(*shrink_rates), axis=-2, keepdims=True), _SHORT, None)


def _after(state: _State, d: _Direction) -> _State:
    length, turn = d.primal_length, d.dual_length * d.rank
    above, below = state.above + length * d.above, state.below + length * d.below
    line = advance(state.line, d.line, length)
    return _State(above, below, state.rank + turn, state.rest - turn, line, state.running)


def _gap(target: Target, state: _State) -> Array:
    return target.mean(state.rest * state.above + state.rank * state.below)


def _is_closed(target: Target, gap: Array, size: Array, floor: Array, q: float) -> Array:
    """The median of the sizes is costly, and twice their mean bounds it."""
    near = gap <= allowed_gap(target, 2 * target.mean(size), floor, q)
    return target.backend.when(
        near, lambda _: gap <= allowed_gap(target, target.median(size), floor, q), near
    )
