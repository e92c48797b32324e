"""The line search of a Newton step, for which zero and the bounds are walls."""

import math

from ..._backends import Array, maybe, updated
from ..._matrix.elementary import pick_rows
from .batch import Lanes, along, each_times, times
from .optimality import State

FAIR = 0.4
"""A share of a Newton step after which columns may join."""
_TRIALS = [[0.0], [FAIR], [1.0]]
"""The shares of a step to try. None stops short of the first wall."""


def follow(lanes: Lanes, state: State, pull: Array, step: Array) -> tuple[State, Array]:
    """Move along a step, and say by what share of it; that is infinite if no wall is in the way.

    Going as far as the first wall is sure to help. Going further, with each coefficient held once
    it reaches its own, often helps more.
    """
    backend, (walls, crossing) = lanes.backend, _walls(lanes, state, step)
    if backend.on_host and not maybe(crossing):
        fit, share = times(step, lanes.columns), backend.xp.full_like(step[..., :1], math.inf)
        return updated(state, coef=state.coef + step, residual=state.residual - fit), share
    xp, dot, gaps = backend.xp, backend.xp.linalg.vecdot, walls - state.coef
    wall_at = xp.where(crossing, gaps / step, xp.inf)
    first = xp.min(wall_at, axis=-1, keepdims=True)
    shares = xp.maximum(
        xp.where(first < 1, first, 1.0)[..., None], backend.from_host(_TRIALS, step.dtype)
    )
    moves = xp.where(
        wall_at[..., None, :] <= shares, gaps[..., None, :], shares * step[..., None, :]
    )
    fits = each_times(moves, lanes.columns)
    gains = dot(moves, pull[..., None, :]) - dot(fits, fits) / 2
    if lanes.l2 is not None:
        gains = gains - dot(moves, lanes.l2[..., None, :] * moves) / 2
    best = xp.argmax(gains, axis=-1, keepdims=True)
    share, fit = along(shares[..., 0], best), pick_rows(fits, best[..., None])[..., 0, 0, :]
    held = wall_at <= share
    coef, signs = xp.where(held, walls, state.coef + share * step), xp.where(held, 0.0, state.signs)
    moved = updated(state, coef=coef, residual=state.residual - fit, signs=signs)
    return moved, xp.where(first < xp.inf, share, xp.inf)


def _walls(lanes: Lanes, state: State, step: Array) -> tuple[Array, Array]:
    """The zero or bound ahead of each coefficient, and whether the step would cross it."""
    xp, outwards = lanes.backend.xp, state.signs * lanes.l1
    if lanes.bounds is None:
        return 0.0, (state.coef + step) * outwards < 0
    walls = xp.where(step > 0, lanes.bounds[1], lanes.bounds[0])
    walls = xp.where((step * outwards < 0) & (walls * state.signs < 0), 0.0, walls)
    return walls, xp.abs(step) > xp.abs(walls - state.coef)
