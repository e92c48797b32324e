"""Quantile regression by a primal-dual interior point method, with Mehrotra's corrector.

The residual is split as `above - below`, both positive. The dual gives each row a score
`rank` in (0, 1), with Σ w x (rank - (1 - q)) = 0. At the minimum `rank * below` and
`(1 - rank) * above` vanish, and their weighted sum bounds how far the objective is from it.
"""

import functools
from typing import NamedTuple

from ..._backends import Array, kernel, record, tree_map
from ..._core.compressed import Line
from .newton import Hessian, Target, advance, factor_hessian

_MAX_STEPS = 300


@record
class _State:
    line: Line
    above: Array
    below: Array
    rank: Array
    rest: Array
    """1 - rank, kept apart because either may be tiny."""
    running: Array


class _Direction(NamedTuple):
    line: Line
    above: Array
    below: Array
    rank: Array
    primal_length: Array
    dual_length: Array


def solve_quantile(target: Target, line: Line, q: float) -> tuple[Array, Array, Array]:
    """The coefficients, the intercept, and whether they converged."""
    state, floor = _begin(target, line, q=q)

    def step(state: _State) -> _State:
        return _step(target, state, factor_hessian(target, _weights(target, state)), floor, q=q)

    state = target.backend.loop(lambda state: state.running, step, state, _MAX_STEPS)
    return *state.line, ~state.running


@kernel
def _begin(target: Target, line: Line, *, q: float) -> tuple[_State, Array]:
    xp = target.backend.xp
    residual, floor = target.y - target.predict(line), target.floor()
    size = xp.abs(residual)
    margin = target.mean(size) + floor
    scores = xp.full_like(size, 1 - q), xp.full_like(size, q)
    above, below = (size + residual) / 2 + margin, (size - residual) / 2 + margin
    return _State(line, above, below, *scores, xp.isfinite(margin)), floor


def _give(state: _State) -> Array:
    """How freely each row's score moves with its residual."""
    return 1 / (state.above / state.rest + state.below / state.rank)


@kernel
def _weights(target: Target, state: _State) -> Array:
    return target.shares * _give(state)


@kernel
def _step(target: Target, state: _State, hessian: Hessian, floor: Array, *, q: float) -> _State:
    backend = target.backend
    xp = backend.xp
    above, below, rank, rest = state.above, state.below, state.rank, state.rest
    residual, give = target.y - target.predict(state.line), _give(state)

    def longest(*shrink_rates: Array) -> Array:
        """The step, at most 1, that stops just short of the first zero."""
        fastest = xp.max(xp.maximum(*shrink_rates), axis=-2, keepdims=True)
        return 0.9995 / xp.clip(fastest, 0.9995, None)

    def direction(goal_above: Array | float, goal_below: Array | float) -> _Direction:
        """The Newton step towards `rest * above = goal_above` and `rank * below = goal_below`."""
        aim_above, aim_below = goal_above / rest, goal_below / rank
        wanted = residual - aim_above + aim_below
        pull = target.shares * (give * wanted + (rank - (1 - q)))
        line = hessian.solve(target, pull, state.line[0])
        d_rank = give * (wanted - target.predict(line))
        if target.weighted:  # a deleted row must not hold the others back
            d_rank = xp.where(target.shares > 0, d_rank, 0.0)
        up, down = d_rank / rest, d_rank / rank
        rate_above, rate_below = 1 - up - aim_above / above, 1 + down - aim_below / below
        lengths = longest(rate_above, rate_below), longest(up, -down)
        return _Direction(line, -rate_above * above, -rate_below * below, d_rank, *lengths)

    def after(d: _Direction) -> tuple[Array, ...]:
        length, turn = d.primal_length, d.dual_length * d.rank
        return above + length * d.above, below + length * d.below, rank + turn, rest - turn

    def gap(above: Array, below: Array, rank: Array, rest: Array) -> Array:
        return target.mean(rest * above + rank * below)

    now, bold = gap(above, below, rank, rest), direction(0.0, 0.0)
    goal = (gap(*after(bold)) / backend.nonzero(now)) ** 3 * now / 2
    second_order = bold.rank * (bold.primal_length * bold.dual_length) ** 0.5
    d = direction(goal + second_order * bold.above, goal - second_order * bold.below)
    moved = after(d)
    left = gap(*moved)
    # Measured against a typical residual, since outliers can make the objective anything.
    typical = min(q, 1 - q) * target.median(xp.abs(residual))
    keep = state.running & xp.isfinite(left)
    new = advance(state.line, d.line, d.primal_length), *moved
    old = state.line, above, below, rank, rest
    line, above, below, rank, rest = tree_map(functools.partial(xp.where, keep), new, old)
    done = left <= target.tolerance * typical + floor / 8
    return _State(line, above, below, rank, rest, state.running & ~done)
