"""The lasso and the elastic net, exactly, by Newton steps on an active set.

Once the signs of the coefficients are fixed, the objective is a quadratic, and one linear solve
minimises it. A coefficient that would change its sign stops at zero and leaves the set. When none
does, the columns whose gradient beats the penalty join. Every round lowers the objective, so no
pattern of signs comes twice, and the method ends at the optimality conditions.
"""

from collections.abc import Callable
from dataclasses import field

from .._backends import STATIC, Array, Backend, backend_of, kernel, record, updated

_FIRST_RECRUITS = 12.0
_TRIALS = [[0.0], [0.125], [0.25], [0.5], [1.0]]
"""The shares of a step to try, if some coefficient would cross zero."""


@record
class Lasso:
    """Minimise `|y - coef @ columns|² / 2 + Σ l1 |coef| + Σ l2 coef² / 2` for each lane.

    A lane is one target at one penalty, and is a row of each array but `columns`. Those have
    norm 1, or 0 if they are constant, and y has a norm near 1.
    """

    columns: Array
    """(..., p, m)."""
    y: Array
    l1: Array
    l2: Array | None
    tolerance: float = field(metadata=STATIC)

    @property
    def backend(self) -> Backend:
        return backend_of(self.y)

    @property
    def capacity(self) -> int:
        """The most columns in a set. Without l2, all but the first m to join are independent."""
        p, m = self.columns.shape[-2:]
        return min(p, 2 * m + 1) if self.l2 is None else p


@record
class _State:
    coef: Array
    signs: Array
    """0 outside the active set."""
    pull: Array
    """Minus the gradient of the quadratic that these signs give."""
    running: Array
    moved: Array
    """The length of the last step."""
    amplification: Array
    """About the norm of the inverse Hessian."""


def minimise(lasso: Lasso, start: Array) -> tuple[Array, Array]:
    """The coefficients, (..., lanes, p), and whether each lane converged."""
    backend, capacity = lasso.backend, lasso.capacity

    def advance(state: _State) -> _State:
        signs = backend.read(state.signs)
        size = capacity if signs is None else int((signs != 0).sum(axis=-1).max(initial=1))
        return _round(lasso, state, size=min(backend.padded(size), capacity))

    state = backend.loop(lambda s: s.running, advance, _begin(lasso, start), 200 + 10 * capacity)
    return state.coef, ~state.running


@kernel
def _begin(lasso: Lasso, coef: Array) -> _State:
    xp = lasso.backend.xp
    signs, pull = _recruit(lasso, coef, _signs(lasso.backend, coef))
    unknown = xp.full_like(coef[..., :1], xp.inf)
    return _State(coef, signs, pull, xp.any(signs != 0, axis=-1, keepdims=True), unknown, unknown)


@kernel
def _round(lasso: Lasso, state: _State, *, size: int) -> _State:
    """Minimise on the active columns, which are at most `size`, and then recruit."""
    backend = lasso.backend
    xp = backend.xp
    new = _on_active_columns(lasso, state, size)
    signs, pull = _recruit(lasso, new.coef, new.signs)

    # Done means provably close, or at the level of rounding with steps that no longer shrink.
    left, reach = _norms(backend, pull), _norms(backend, new.coef)
    settled = xp.all(signs == new.signs, axis=-1, keepdims=True)
    close = settled & (left * new.amplification <= lasso.tolerance * reach)
    stalled = (left <= 8 * size**0.5 * _rounding(backend, reach)) & (
        new.moved >= 0.99 * state.moved
    )
    running = state.running & ~(close | stalled) & xp.isfinite(left)
    return updated(new, signs=signs, pull=pull, running=running)


def _recruit(lasso: Lasso, coef: Array, signs: Array) -> tuple[Array, Array]:
    """The signs with the most promising columns added, and the pull that goes with them."""
    backend = lasso.backend
    xp, (p, m) = backend.xp, lasso.columns.shape[-2:]
    slope = (lasso.y - coef @ lasso.columns) @ lasso.columns.mT
    if lasso.l2 is not None:
        slope = slope - lasso.l2 * coef
    excess = xp.abs(slope) - lasso.l1
    joining = (excess > _rounding(backend, _norms(backend, coef))) & (signs == 0)

    def ration(joining: Array) -> Array:
        order = xp.argsort(xp.where(joining, -excess, 0.0), axis=-1, stable=False)
        place = backend.cast(xp.argsort(order, axis=-1, stable=False), room.dtype)
        return joining & (place + 1 <= room)

    if p > min(_FIRST_RECRUITS, m):
        # A set at most doubles, and nears the number of rows slowly: there it turns singular.
        count = xp.sum(xp.abs(signs), axis=-1, keepdims=True)
        room = xp.where(count > _FIRST_RECRUITS, count, _FIRST_RECRUITS)
        if m < p:
            gap = xp.abs(m - count) if lasso.l2 is not None else xp.where(count < m, m - count, 0.0)
            room = xp.where(count < lasso.capacity, xp.minimum(room, 1 + gap / 3), 0.0)
        crowded = xp.sum(backend.cast(joining, room.dtype), axis=-1, keepdims=True) > room
        joining = backend.when(crowded, ration, joining)
    signs = xp.where(joining, _signs(backend, slope), signs)
    return signs, xp.where(signs == 0, 0.0, slope - lasso.l1 * signs)


def _on_active_columns(lasso: Lasso, state: _State, size: int) -> _State:
    """`_descend`, with each lane's active columns gathered so that the rest cost nothing."""
    backend = lasso.backend
    xp = backend.xp
    if size == lasso.columns.shape[-2]:
        return _descend(updated(lasso, columns=lasso.columns[..., None, :, :]), state)
    active = state.signs != 0
    chosen = xp.argsort(backend.cast(~active, xp.int8), axis=-1, stable=True)[..., :size]
    pick = backend.picker(chosen, active.shape[-1])
    l1, l2 = pick(lasso.l1), None if lasso.l2 is None else pick(lasso.l2)
    found = _descend(
        updated(lasso, columns=backend.pick_rows(lasso.columns, chosen), l1=l1, l2=l2),
        updated(state, coef=pick(state.coef), signs=pick(state.signs), pull=pick(state.pull)),
    )
    place = xp.cumulative_sum(backend.cast(active, backend.index), axis=-1) - 1
    spread = backend.picker(xp.where(active, place, 0), size)
    coef, signs = (xp.where(active, spread(values), 0.0) for values in (found.coef, found.signs))
    return updated(found, coef=coef, signs=signs)


def _descend(lasso: Lasso, state: _State) -> _State:
    """Newton steps, until one can be taken whole. Here each lane has `columns` of its own."""
    backend = lasso.backend
    xp = backend.xp
    times_hessian, solve = _hessian(lasso)

    def newton(state: _State) -> tuple[_State, Array, Array]:
        step, amplification = solve(state.signs != 0, state.pull)
        step = xp.where(state.running, step, 0.0)
        crossing = (state.coef + step) * state.signs * lasso.l1 < 0
        return updated(state, amplification=amplification), step, crossing

    def stop_at_zero(at: tuple[_State, Array, Array]) -> tuple[_State, Array, Array]:
        """Going as far as the first zero is sure to help. Going further, with each coefficient
        held once it reaches zero, often helps more."""
        state = at[0]
        coef, step, crossing = (values[..., None, :] for values in (state.coef, *at[1:]))
        zero_at = xp.where(crossing, -coef / backend.nonzero(step), 1.0)
        first = xp.min(zero_at, axis=-1, keepdims=True)
        lengths = xp.maximum(first, backend.from_host(_TRIALS, first.dtype))
        held = crossing & (zero_at <= lengths)
        moves = xp.where(held, -coef, lengths * step)
        pushes = times_hessian(moves)
        gains = xp.linalg.vecdot(moves, state.pull[..., None, :] - pushes / 2)
        best = (xp.argmax(gains, axis=-1, keepdims=True) == backend.arange(len(_TRIALS)))[..., None]
        move, push = (xp.sum(xp.where(best, v, 0.0), axis=-2) for v in (moves, pushes))
        signs = xp.where(xp.any(best & held, axis=-2), 0.0, state.signs)
        pull = xp.where(signs == 0, 0.0, state.pull - push)
        return newton(updated(state, coef=state.coef + move, signs=signs, pull=pull))

    limit = state.coef.shape[-1]
    state, step, _ = backend.loop(lambda at: at[2], stop_at_zero, newton(state), limit)
    return updated(state, coef=state.coef + step, moved=_norms(backend, step))


def _hessian(lasso: Lasso) -> tuple[Callable[..., Array], Callable[..., tuple[Array, Array]]]:
    """Functions that multiply rows by the Hessian H, and that solve with its active part.

    A lift at the level of rounding keeps H regular. Where the columns are dependent, a step is
    then long and lies in their null space, so that it ends at a zero.
    """
    backend, columns, dtype = lasso.backend, lasso.columns, lasso.y.dtype
    xp, (size, m) = backend.xp, columns.shape[-2:]
    direct, eps = size <= 2 * m + 1, backend.eps(dtype)
    diagonal = backend.full((1, size), eps * (8 + 2 * size) * (1 if direct else 16), dtype)
    if lasso.l2 is not None:
        diagonal = xp.maximum(diagonal, lasso.l2)
    # A second right side, with no pattern to it, finds the weak directions.
    probe = xp.cos(backend.cast(backend.arange(size), dtype) ** 2)
    if direct:
        identity = backend.eye(size, dtype)
        hessian = columns @ columns.mT + identity * diagonal[..., None]

    def times(rows: Array) -> Array:
        if direct:
            return rows @ hessian
        return rows @ columns @ columns.mT + rows * diagonal[..., None, :]

    def solve(active: Array, pull: Array) -> tuple[Array, Array]:
        sides = xp.concat([pull[..., None], xp.where(active, probe, 0.0)[..., None]], axis=-1)
        active = active[..., None]
        if direct:
            found = backend.linear_solve(xp.where(active & active.mT, hessian, identity), sides)
        else:  # Woodbury's identity, on the side of the rows
            soft = columns * xp.where(active, 1 / diagonal[..., None], 0.0)
            inner = soft.mT @ columns + backend.eye(m, dtype)
            found = sides / diagonal[..., None] - soft @ backend.linear_solve(
                inner, soft.mT @ sides
            )
        return found[..., 0], 4 * _norms(backend, found[..., 1])

    return times, solve


def _rounding(backend: Backend, reach: Array) -> Array:
    """Of an entry of the gradient, at coefficients of this norm."""
    return 2 * backend.eps(reach.dtype) * (1 + reach)


def _norms(backend: Backend, rows: Array) -> Array:
    return backend.xp.sqrt(backend.xp.linalg.vecdot(rows, rows))[..., None]


def _signs(backend: Backend, values: Array) -> Array:
    return values / backend.nonzero(backend.xp.abs(values))  # `sign` fails under torch.vmap
