"""The line search of a Newton step, for which zero and the bounds are breakpoints."""

import math

from ..._backends import Array, maybe, updated
from ..._matrix.elementary import pick_rows
from .batch import LassoBatch, along, each_times, times
from .optimality import ActiveSet

FAIR = 0.4
"""A share of a Newton step after which columns may join."""
_TRIALS = [[0.0], [FAIR], [1.0]]
"""The shares of a step to try. Each is raised to reach at least the first breakpoint."""


def line_search(
    batch: LassoBatch, state: ActiveSet, pull: Array, step: Array
) -> tuple[ActiveSet, Array]:
    """Move along a step, and say by what share of it: infinite if it meets no breakpoint.

    Going as far as the first breakpoint is sure to help. Going further, with each coefficient held
    once it reaches its own, often helps more.
    """
    backend, (breakpoints, crossing) = batch.backend, _breakpoints(batch, state, step)
    if backend.on_host and not maybe(crossing):
        fit, share = times(step, batch.columns), backend.xp.full_like(step[..., :1], math.inf)
        return updated(state, coef=state.coef + step, residual=state.residual - fit), share
    xp, dot, gaps = backend.xp, backend.xp.linalg.vecdot, breakpoints - state.coef
    reached_at = xp.where(crossing, gaps / step, xp.inf)
    first = xp.min(reached_at, axis=-1, keepdims=True)
    shares = xp.maximum(
        xp.where(first < 1, first, 1.0)[..., None], backend.from_host(_TRIALS, step.dtype)
    )
    moves = xp.where(
        reached_at[..., None, :] <= shares, gaps[..., None, :], shares * step[..., None, :]
    )
    fits = each_times(moves, batch.columns)
    gains = dot(moves, pull[..., None, :]) - dot(fits, fits) / 2
    if batch.l2 is not None:
        gains = gains - dot(moves, batch.l2[..., None, :] * moves) / 2
    best = xp.argmax(gains, axis=-1, keepdims=True)
    share, fit = along(shares[..., 0], best), pick_rows(fits, best[..., None])[..., 0, 0, :]
    held = reached_at <= share
    coef, signs = (
        xp.where(held, breakpoints, state.coef + share * step),
        xp.where(held, 0.0, state.signs),
    )
    moved = updated(state, coef=coef, residual=state.residual - fit, signs=signs)
    return moved, xp.where(first < xp.inf, share, xp.inf)


def _breakpoints(batch: LassoBatch, state: ActiveSet, step: Array) -> tuple[Array, Array]:
    """The zero or bound ahead of each coefficient, and whether the step would cross it."""
    xp, outwards = batch.backend.xp, state.signs * batch.l1
    if batch.bounds is None:
        return 0.0, (state.coef + step) * outwards < 0
    breakpoints = xp.where(step > 0, batch.bounds[1], batch.bounds[0])
    breakpoints = xp.where(
        (step * outwards < 0) & (breakpoints * state.signs < 0), 0.0, breakpoints
    )
    return breakpoints, xp.abs(step) > xp.abs(breakpoints - state.coef)
