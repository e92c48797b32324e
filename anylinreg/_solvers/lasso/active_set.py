"""The lasso, the elastic net and bounds, exactly, by Newton steps on an active set.

Once the signs of the coefficients are fixed, the objective is a quadratic, and one linear solve
minimises it. A coefficient that would change its sign stops at zero and leaves the set. When none
does, the columns whose gradient beats the penalty join. Every round lowers the objective, so no
pattern of signs comes twice, and the method ends at the optimality conditions.

A coefficient is held at a bound as it is at zero, and joins when its gradient points inwards.
"""

from dataclasses import field
from functools import partial

from ..._backends import (
    STATIC,
    Array,
    Record,
    backend_of,
    epsilon,
    kernel,
    read,
    tree_map,
    updated,
)
from ..._matrix.elementary import either, pick_rows, picker, within
from ..._matrix.precision import Pair
from ..._tolerances import FIRM_RIDGE, FIRST_RECRUITS, WEAK_GRAM
from .newton import Solver, careful_solver, newton_step, norms, quick_lift, quick_solver

_TRIALS = [[0.0], [0.125], [0.25], [0.5], [1.0]]
"""The shares of a step to try, if some coefficient would cross zero."""


class Lanes(Record):
    """Minimise `|y - coef @ columns|² / 2 + Σ l1 |coef| + Σ l2 coef² / 2` for each lane.

    A lane is one target at one penalty, and is a row of each array but `columns`. Those have
    norm 1, or 0 if they are constant, and y has a norm near 1.
    """

    columns: Array
    """(..., p, m)."""
    y: Array
    l1: Array
    l2: Array | None
    bounds: Pair | None
    tolerance: float = field(metadata=STATIC)

    @property
    def capacity(self) -> int:
        """The most columns in a set. Without l2, all but the first m to join are independent."""
        p, m = self.columns.shape[-2:]
        return min(p, 2 * m + 1) if self.l2 is None else p


class _State(Record):
    coef: Array
    residual: Array
    """Carried from step to step. Found anew, its rounding would swamp weak directions."""
    signs: Array
    """The side of zero that each coefficient is on, or is going to; 0 outside the active set."""
    pull: Array
    """Minus the gradient of the quadratic that these signs give."""
    running: Array
    amplification: Array
    """About the norm of the inverse Hessian."""
    weak: Array
    """Whether the Gram matrix has proved too ill-conditioned for the steps."""


class _Move(Record):
    """A Newton step from a state, and the coefficients that it would take past a wall."""

    state: _State
    step: Array
    crossing: Array
    walls: Array | None
    """The zero or bound ahead of each. None if there are no bounds."""


def minimise(lanes: Lanes, start: Array) -> tuple[Array, Array]:
    """The coefficients, (..., lanes, p), and whether each lane converged."""
    backend, limit = lanes.backend, 200 + 10 * lanes.capacity
    quick, careful = (partial(_advance, lanes, careful=care) for care in (False, True))
    state = backend.loop(lambda s: s.running & ~s.weak, quick, _begin(lanes, start), limit)
    state = backend.loop(lambda s: s.running, careful, state, limit)
    return state.coef, ~state.running


def _advance(lanes: Lanes, state: _State, careful: bool) -> _State:
    signs = read(state.signs)
    size = lanes.capacity if signs is None else int((signs != 0).sum(axis=-1).max(initial=1))
    return _round(
        lanes, state, size=min(lanes.backend.padded(size), lanes.capacity), careful=careful
    )


@kernel
def _begin(lanes: Lanes, coef: Array) -> _State:
    backend = lanes.backend
    zero = backend.xp.zeros_like(coef[..., :1])
    signs = _signs(coef)
    if lanes.bounds is not None:
        coef = within(coef, *lanes.bounds)
        signs = backend.xp.where((coef > lanes.bounds[0]) & (coef < lanes.bounds[1]), signs, 0.0)
    residual = lanes.y - coef @ lanes.columns
    state = _State(coef, residual, signs, coef, zero == 0, zero, zero != 0)
    return _recruit(lanes, state)[0]


@kernel
def _round(lanes: Lanes, state: _State, *, size: int, careful: bool) -> _State:
    """Minimise on the active columns, which are at most `size`, then recruit and judge."""
    backend = lanes.backend
    xp = backend.xp
    moving = state.running if careful else state.running & ~state.weak
    new, excess = _recruit(lanes, _on_active(lanes, updated(state, running=moving), size, careful))
    left, reach = norms(new.pull), norms(new.coef)
    weak = new.amplification * quick_lift(lanes.columns, size) > WEAK_GRAM
    # Close: the error is small, and cannot hide a column that should join.
    close = (left * new.amplification <= lanes.tolerance * reach) & (careful | ~weak)
    close = close & (excess < -left * xp.sqrt(new.amplification))
    at_rounding = left <= 4 * size**0.5 * _rounding(new)
    exact = norms(new.residual) <= epsilon(left.dtype) * (1 + reach)
    done = moving & (close | at_rounding | exact | ~xp.isfinite(left))
    return updated(new, running=state.running & ~done, weak=state.weak | (moving & weak))


def _recruit(lanes: Lanes, state: _State) -> tuple[_State, Array]:
    """Add the most promising columns. Also says by how much the best one beat its penalty."""
    backend, signs = lanes.backend, state.signs
    xp, (p, m) = backend.xp, lanes.columns.shape[-2:]
    slope = state.residual @ lanes.columns.mT
    if lanes.l2 is not None:
        slope = slope - lanes.l2 * state.coef
    outside, coef, sides = signs == 0, state.coef, _signs(slope)
    excess = xp.abs(slope) - lanes.l1
    if lanes.bounds is not None:
        sides = xp.where(outside, xp.where(coef == 0, sides, _signs(coef)), signs)
        pull = slope - lanes.l1 * sides
        excess, way = (
            xp.where(outside & (coef == 0), excess, xp.abs(pull)),
            xp.where(coef == 0, slope, pull),
        )
        free = xp.where(way > 0, coef < lanes.bounds[1], coef > lanes.bounds[0])
        # One that is pressed against a bound is as far from joining as it is pressed hard.
        excess = xp.where(outside & ~free, -xp.abs(excess), excess)
    # A copy of an active column shares its error, and must not join for that.
    error = xp.max(xp.where(outside, 0.0, xp.abs(excess)), axis=-1, keepdims=True)
    bar = _rounding(state) + xp.where(state.amplification > 0, 2 * error, 0.0)
    excess = xp.where(outside, excess, -xp.inf)
    joining = excess > bar
    if p > min(FIRST_RECRUITS, m):
        room = _room(lanes, signs)
        crowded = xp.sum(backend.cast(joining, room.dtype), axis=-1, keepdims=True) > room
        joining = backend.when(crowded, partial(_ration, excess, room), joining)
    signs = xp.where(joining, sides, signs)
    pull = xp.where(signs == 0, 0.0, slope - lanes.l1 * signs)
    return updated(state, signs=signs, pull=pull), xp.max(excess, axis=-1, keepdims=True)


def _room(lanes: Lanes, signs: Array) -> Array:
    """A set at most doubles, and nears the number of rows slowly: there it turns singular."""
    xp, (p, m) = lanes.backend.xp, lanes.columns.shape[-2:]
    count = xp.sum(xp.abs(signs), axis=-1, keepdims=True)
    room = xp.where(count > FIRST_RECRUITS, count, FIRST_RECRUITS)
    if m >= p:
        return room
    gap = xp.where(count < m, m - count, 0.0)
    if lanes.l2 is not None:
        firm = xp.max(lanes.l2, axis=-1, keepdims=True) > FIRM_RIDGE
        gap = xp.where(firm, xp.inf, xp.abs(m - count))
    return xp.where(count < lanes.capacity, xp.minimum(room, 1 + gap / 3), 0.0)


def _ration(excess: Array, room: Array, joining: Array) -> Array:
    """Those of the joining columns that beat their penalty by the most."""
    backend = backend_of(excess)
    order = backend.xp.argsort(backend.xp.where(joining, -excess, 0.0), axis=-1, stable=False)
    place = backend.cast(backend.xp.argsort(order, axis=-1, stable=False), room.dtype)
    return joining & (place + 1 <= room)


def _on_active(lanes: Lanes, state: _State, size: int, careful: bool) -> _State:
    """`_descend`, with each lane's active columns gathered so that the rest cost nothing."""
    backend = lanes.backend
    xp = backend.xp
    if size == lanes.columns.shape[-2]:
        return _descend(updated(lanes, columns=lanes.columns[..., None, :, :]), state, careful)
    active = state.signs != 0
    chosen = xp.argsort(backend.cast(~active, xp.int8), axis=-1, stable=True)[..., :size]
    pick = picker(chosen, active.shape[-1])
    l1, l2, bounds = tree_map(pick, (lanes.l1, lanes.l2, lanes.bounds))
    found = _descend(
        updated(lanes, columns=pick_rows(lanes.columns, chosen), l1=l1, l2=l2, bounds=bounds),
        updated(state, coef=pick(state.coef), signs=pick(state.signs), pull=pick(state.pull)),
        careful,
    )
    place = xp.cumulative_sum(backend.cast(active, backend.index), axis=-1) - 1
    spread = picker(xp.where(active, place, 0), size)
    coef, signs = either(
        active, (spread(found.coef), spread(found.signs)), (state.coef, state.signs)
    )
    return updated(found, coef=coef, signs=signs)


def _descend(lanes: Lanes, state: _State, careful: bool) -> _State:
    """Newton steps, until one can be taken whole. Here each lane has `columns` of its own."""
    columns, l2 = lanes.columns, lanes.l2
    solve = careful_solver(columns, l2, _rounding(state)) if careful else quick_solver(columns, l2)
    retry, first = partial(_stop_at_wall, lanes, solve), _newton(lanes, solve, state)
    move = lanes.backend.loop(lambda move: move.crossing, retry, first, columns.shape[-2])
    return _moved(move.state, move.step, (move.step[..., None, :] @ columns)[..., 0, :])


def _newton(lanes: Lanes, solve: Solver, state: _State) -> _Move:
    step, amplification = newton_step(solve, state.signs != 0, state.pull)
    step = lanes.backend.xp.where(state.running, step, 0.0)
    state, xp = updated(state, amplification=amplification), lanes.backend.xp
    if lanes.bounds is None:
        return _Move(state, step, (state.coef + step) * state.signs * lanes.l1 < 0, None)
    walls = xp.where(step > 0, lanes.bounds[1], lanes.bounds[0])
    to_zero = (step * state.signs * lanes.l1 < 0) & (walls * state.signs < 0)
    walls = xp.where(to_zero, 0.0, walls)
    return _Move(state, step, (step != 0) & (xp.abs(step) > xp.abs(walls - state.coef)), walls)


def _stop_at_wall(lanes: Lanes, solve: Solver, last: _Move) -> _Move:
    """Going as far as the first wall is sure to help. Going further, with each coefficient held
    once it reaches its own, often helps more."""
    backend, state, columns, l2 = lanes.backend, last.state, lanes.columns, lanes.l2
    xp = backend.xp
    coef, step, crossing = (
        values[..., None, :] for values in (state.coef, last.step, last.crossing)
    )
    gaps = -coef if last.walls is None else last.walls[..., None, :] - coef
    wall_at = xp.where(crossing, gaps / backend.safe_divisor(step), 1.0)
    first = xp.min(wall_at, axis=-1, keepdims=True)
    lengths = xp.maximum(first, backend.from_host(_TRIALS, first.dtype))
    held = crossing & (wall_at <= lengths)
    moves = xp.where(held, gaps, lengths * step)
    fits = moves @ columns
    pushes = fits @ columns.mT if l2 is None else fits @ columns.mT + l2[..., None, :] * moves
    gains = xp.linalg.vecdot(moves, state.pull[..., None, :] - pushes / 2)
    best = (xp.argmax(gains, axis=-1, keepdims=True) == backend.arange(len(_TRIALS)))[..., None]
    move, fit, push = (xp.sum(xp.where(best, v, 0.0), axis=-2) for v in (moves, fits, pushes))
    stopped, moved = xp.any(best & held, axis=-2), _moved(state, move, fit)
    signs = xp.where(stopped, 0.0, state.signs)
    if last.walls is not None:
        moved = updated(moved, coef=xp.where(stopped, last.walls, moved.coef))
    pull = xp.where(signs == 0, 0.0, state.pull - push)
    return _newton(lanes, solve, updated(moved, signs=signs, pull=pull))


def _moved(state: _State, step: Array, fit: Array) -> _State:
    return updated(state, coef=state.coef + step, residual=state.residual - fit)


def _rounding(state: _State) -> Array:
    """Of an entry of the gradient."""
    return 2 * epsilon(state.coef.dtype) * norms(state.residual)


def _signs(values: Array) -> Array:
    return values / backend_of(values).safe_divisor(abs(values))  # `sign` fails under torch.vmap
