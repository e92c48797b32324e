"""The lasso, the elastic net and bounds, exactly, by Newton steps on an active set.

Once the signs of the coefficients are fixed, the objective is a quadratic, and one linear solve
minimises it. A coefficient that would change its sign stops at zero and leaves the set. After a
good step, the columns whose gradient beats the penalty join. Every round lowers the objective or
shrinks the set, and the method ends at the optimality conditions.

A coefficient is held at a bound as it is at zero, and joins when its gradient points inwards.
"""

from functools import partial

import numpy as np

from ..._backends import Array, Record, backend_of, kernel, read, tree_map, updated
from ..._matrix.elementary import count_true, joined, pick_rows
from ..._tolerances import FIRM_RIDGE, WEAK_GRAM
from .lanes import Lanes, along, each_times
from .newton import by_svd, by_woodbury, newton_step, on_active
from .optimality import State, Survey, is_optimal, survey
from .tableau import Tableau, gram_lift, sweep

_FAIR = 0.4
"""A share of a Newton step after which columns may join."""
_TRIALS = [[0.0], [_FAIR], [1.0]]
"""The shares of a step to try. None stops short of the first wall."""


class _Round(Record):
    state: State
    pull: Array
    """On the active set, and 0 outside it."""
    changes: Array
    """By how many columns each lane differs from the tableau's base; -1 if it does not move."""


def descend(lanes: Lanes, state: State, base_size: int, careful: bool) -> State:
    """Rounds, until no lane moves. The last lanes start with at most `base_size` columns."""
    backend, (p, m) = lanes.backend, lanes.columns.shape[-2:]
    by_rows = lanes.l2 is not None and p > (2 * m + 1) * state.coef.shape[-2] ** 0.5
    tableau = None if careful or by_rows else sweep(lanes, state.signs, size=base_size)

    first, advance = (
        _begin(lanes, tableau, state, careful=careful),
        partial(_advance, lanes, tableau, careful),
    )
    return backend.loop(_moves, advance, first, lanes.most_rounds).state


@kernel
def _moves(last: _Round) -> Array:
    return last.changes >= 0


def _advance(lanes: Lanes, tableau: Tableau | None, careful: bool, last: _Round) -> _Round:
    """A round that is no larger than the moving lanes need, as far as that can be seen."""
    backend, p = lanes.backend, lanes.columns.shape[-2]
    changes = read(last.changes)
    if changes is None:
        return _round(lanes, tableau, last, size=p, careful=careful)
    size = min(p, backend.padded(max(1, int(changes.max()))))
    # The lanes of heavier penalties are nearer to the start, and finish first.
    finished = int(np.argmax(changes.reshape(-1, changes.shape[-2]).max(axis=0) >= 0))
    if backend.compiles or not finished:
        return _round(lanes, tableau, last, size=size, careful=careful)
    l1, rest = tree_map(lambda v: v[..., finished:, :], (lanes.l1, last))
    rest = _round(updated(lanes, l1=l1), tableau, rest, size=size, careful=careful)
    return joined([tree_map(lambda v: v[..., :finished, :], last), rest], -2)


@kernel
def _begin(lanes: Lanes, tableau: Tableau | None, state: State, *, careful: bool) -> _Round:
    return _recruit(lanes, tableau, state, survey(lanes, state), state.running, careful)


@kernel
def _round(
    lanes: Lanes, tableau: Tableau | None, last: _Round, *, size: int, careful: bool
) -> _Round:
    """Take a step, judge where it leads, and recruit."""
    xp, state, moving = lanes.backend.xp, last.state, last.state.moving(careful)
    if careful:
        lift, solve = 0.0, partial(on_active, partial(by_svd, state.rounding), lanes, size)
    elif tableau is None:
        lift = 16 * gram_lift(lanes.columns)
        solve = partial(on_active, partial(by_woodbury, lift), lanes, size)
    else:
        lift, solve = tableau.lift, partial(tableau.solve, size)
    step, amplification = newton_step(solve, (state.signs != 0) & moving, last.pull)
    state, share = _follow(lanes, state, last.pull, xp.where(moving, step, 0.0))
    state = updated(state, amplification=xp.where(moving, amplification, state.amplification))

    seen, whole = survey(lanes, state), moving & (share > 1)
    weak = whole & (amplification * lift > WEAK_GRAM)
    done = whole & is_optimal(lanes, state, seen, ~weak)
    running, patience = (
        state.running & ~done,
        state.patience - lanes.backend.cast(moving, step.dtype),
    )
    state = updated(state, running=running, weak=state.weak | weak, patience=patience)
    return _recruit(lanes, tableau, state, seen, whole if careful else share >= _FAIR, careful)


def _follow(lanes: Lanes, state: State, pull: Array, step: Array) -> tuple[State, Array]:
    """Move along a step, and say by what share of it; that is infinite if no wall is in the way.

    Going as far as the first wall is sure to help. Going further, with each coefficient held once
    it reaches its own, often helps more.
    """
    backend, (walls, crossing) = lanes.backend, _walls(lanes, state, step)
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


def _recruit(
    lanes: Lanes, tableau: Tableau | None, state: State, seen: Survey, ready: Array, careful: bool
) -> _Round:
    """Add the most promising columns to the lanes that are `ready` for more."""
    backend, (p, m) = lanes.backend, lanes.columns.shape[-2:]
    xp, moving = backend.xp, state.moving(careful)
    joining = seen.joining & (ready & moving)
    if p > m:
        room = _room(lanes, state.signs)
        crowded = backend.cast(count_true(joining, axis=-1), room.dtype) > room
        joining = backend.unless_none(crowded, partial(_ration, seen.excess, room), joining)
    signs = xp.where(joining, seen.sides, state.signs)
    active = signs != 0
    changes = count_true(active if tableau is None else tableau.changes(active), axis=-1)
    pull = xp.where(active & moving, seen.pull, 0.0)
    return _Round(updated(state, signs=signs), pull, xp.where(moving, changes, -1))


def _room(lanes: Lanes, signs: Array) -> Array:
    """A set nears the number of rows slowly: there it turns singular."""
    xp, m = lanes.backend.xp, lanes.columns.shape[-1]
    count = xp.sum(xp.abs(signs), axis=-1, keepdims=True)
    gap = xp.where(count < m, m - count, 0.0)
    if lanes.l2 is not None:
        firm = xp.max(lanes.l2, axis=-1, keepdims=True) > FIRM_RIDGE
        gap = xp.where(firm, xp.inf, xp.abs(m - count))
    return 1 + gap / 2.5


def _ration(excess: Array, room: Array, joining: Array) -> Array:
    """Those of the joining columns that beat their penalty by the most."""
    backend = backend_of(excess)
    order = backend.xp.argsort(backend.xp.where(joining, -excess, 0.0), axis=-1, stable=False)
    place = backend.cast(backend.xp.argsort(order, axis=-1, stable=False), room.dtype)
    return joining & (place + 1 <= room)
