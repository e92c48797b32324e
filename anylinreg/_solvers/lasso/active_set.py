"""The lasso and the elastic net, exactly, by Newton steps on an active set.

Once the signs of the coefficients are fixed, the objective is a quadratic, and one linear solve
minimises it. A coefficient that would change its sign stops at zero and leaves the set. When none
does, the columns whose gradient beats the penalty join. Every round lowers the objective, so no
pattern of signs comes twice, and the method ends at the optimality conditions.
"""

from dataclasses import field

from ..._backends import STATIC, Array, Backend, backend_of, kernel, record, updated
from .newton import careful_solver, norms, quick_lift, quick_solver

_FIRST_RECRUITS = 12.0
_TRIALS = [[0.0], [0.125], [0.25], [0.5], [1.0]]
"""The shares of a step to try, if some coefficient would cross zero."""


@record
class Lanes:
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
    residual: Array
    """Carried from step to step. Found anew, its rounding would swamp weak directions."""
    signs: Array
    """0 outside the active set."""
    pull: Array
    """Minus the gradient of the quadratic that these signs give."""
    running: Array
    amplification: Array
    """About the norm of the inverse Hessian."""
    weak: Array
    """Whether the Gram matrix has proved too ill-conditioned for the steps."""


def minimise(lasso: Lanes, start: Array) -> tuple[Array, Array]:
    """The coefficients, (..., lanes, p), and whether each lane converged."""
    backend, capacity = lasso.backend, lasso.capacity

    def advance(state: _State, careful: bool) -> _State:
        signs = backend.read(state.signs)
        size = capacity if signs is None else int((signs != 0).sum(axis=-1).max(initial=1))
        return _round(lasso, state, size=min(backend.padded(size), capacity), careful=careful)

    state, limit = _begin(lasso, start), 200 + 10 * capacity
    state = backend.loop(lambda s: s.running & ~s.weak, lambda s: advance(s, False), state, limit)
    state = backend.loop(lambda s: s.running, lambda s: advance(s, True), state, limit)
    return state.coef, ~state.running


@kernel
def _begin(lasso: Lanes, coef: Array) -> _State:
    backend = lasso.backend
    zero = backend.xp.zeros_like(coef[..., :1])
    residual = lasso.y - coef @ lasso.columns
    state = _State(coef, residual, _signs(backend, coef), coef, zero == 0, zero, zero != 0)
    return _recruit(lasso, state)[0]


@kernel
def _round(lasso: Lanes, state: _State, *, size: int, careful: bool) -> _State:
    """Minimise on the active columns, which are at most `size`, then recruit and judge."""
    backend = lasso.backend
    xp = backend.xp
    moving = state.running if careful else state.running & ~state.weak
    new, excess = _recruit(lasso, _on_active(lasso, updated(state, running=moving), size, careful))
    left, reach = norms(backend, new.pull), norms(backend, new.coef)
    weak = new.amplification * quick_lift(lasso.columns, size) > 1e-2
    # Close: the error is small, and cannot hide a column that should join.
    close = (left * new.amplification <= lasso.tolerance * reach) & (careful | ~weak)
    close = close & (excess < -left * xp.sqrt(new.amplification))
    at_rounding = left <= 4 * size**0.5 * _rounding(backend, new)
    exact = norms(backend, new.residual) <= backend.eps(left.dtype) * (1 + reach)
    done = moving & (close | at_rounding | exact | ~xp.isfinite(left))
    return updated(new, running=state.running & ~done, weak=state.weak | (moving & weak))


def _recruit(lasso: Lanes, state: _State) -> tuple[_State, Array]:
    """Add the most promising columns. Also says by how much the best one beat its penalty."""
    backend, signs = lasso.backend, state.signs
    xp, (p, m) = backend.xp, lasso.columns.shape[-2:]
    slope = state.residual @ lasso.columns.mT
    if lasso.l2 is not None:
        slope = slope - lasso.l2 * state.coef
    excess, outside = xp.abs(slope) - lasso.l1, signs == 0
    # A copy of an active column shares its error, and must not join for that.
    error = xp.max(xp.where(outside, 0.0, xp.abs(excess)), axis=-1, keepdims=True)
    bar = _rounding(backend, state) + xp.where(state.amplification > 0, 2 * error, 0.0)
    excess = xp.where(outside, excess, -xp.inf)
    joining = excess > bar

    def ration(joining: Array) -> Array:
        order = xp.argsort(xp.where(joining, -excess, 0.0), axis=-1, stable=False)
        place = backend.cast(xp.argsort(order, axis=-1, stable=False), room.dtype)
        return joining & (place + 1 <= room)

    if p > min(_FIRST_RECRUITS, m):
        # A set at most doubles, and nears the number of rows slowly: there it turns singular.
        count = xp.sum(xp.abs(signs), axis=-1, keepdims=True)
        room = xp.where(count > _FIRST_RECRUITS, count, _FIRST_RECRUITS)
        if m < p:
            gap = xp.where(count < m, m - count, 0.0)
            if lasso.l2 is not None:  # which keeps it regular, unless it is very light
                firm = xp.max(lasso.l2, axis=-1, keepdims=True) > 1e-4
                gap = xp.where(firm, xp.inf, xp.abs(m - count))
            room = xp.where(count < lasso.capacity, xp.minimum(room, 1 + gap / 3), 0.0)
        crowded = xp.sum(backend.cast(joining, room.dtype), axis=-1, keepdims=True) > room
        joining = backend.when(crowded, ration, joining)
    signs = xp.where(joining, _signs(backend, slope), signs)
    pull = xp.where(signs == 0, 0.0, slope - lasso.l1 * signs)
    return updated(state, signs=signs, pull=pull), xp.max(excess, axis=-1, keepdims=True)


def _on_active(lasso: Lanes, state: _State, size: int, careful: bool) -> _State:
    """`_descend`, with each lane's active columns gathered so that the rest cost nothing."""
    backend = lasso.backend
    xp = backend.xp
    if size == lasso.columns.shape[-2]:
        return _descend(updated(lasso, columns=lasso.columns[..., None, :, :]), state, careful)
    active = state.signs != 0
    chosen = xp.argsort(backend.cast(~active, xp.int8), axis=-1, stable=True)[..., :size]
    pick = backend.picker(chosen, active.shape[-1])
    l1, l2 = pick(lasso.l1), None if lasso.l2 is None else pick(lasso.l2)
    found = _descend(
        updated(lasso, columns=backend.pick_rows(lasso.columns, chosen), l1=l1, l2=l2),
        updated(state, coef=pick(state.coef), signs=pick(state.signs), pull=pick(state.pull)),
        careful,
    )
    place = xp.cumulative_sum(backend.cast(active, backend.index), axis=-1) - 1
    spread = backend.picker(xp.where(active, place, 0), size)
    coef, signs = (xp.where(active, spread(values), 0.0) for values in (found.coef, found.signs))
    return updated(found, coef=coef, signs=signs)


def _descend(lasso: Lanes, state: _State, careful: bool) -> _State:
    """Newton steps, until one can be taken whole. Here each lane has `columns` of its own."""
    backend, columns, l2 = lasso.backend, lasso.columns, lasso.l2
    xp = backend.xp
    if careful:
        solve = careful_solver(columns, l2, _rounding(backend, state))
    else:
        solve = quick_solver(columns, l2)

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
        zero_at = xp.where(crossing, -coef / backend.safe_divisor(step), 1.0)
        first = xp.min(zero_at, axis=-1, keepdims=True)
        lengths = xp.maximum(first, backend.from_host(_TRIALS, first.dtype))
        held = crossing & (zero_at <= lengths)
        moves = xp.where(held, -coef, lengths * step)
        fits = moves @ columns
        pushes = fits @ columns.mT if l2 is None else fits @ columns.mT + l2[..., None, :] * moves
        gains = xp.linalg.vecdot(moves, state.pull[..., None, :] - pushes / 2)
        best = (xp.argmax(gains, axis=-1, keepdims=True) == backend.arange(len(_TRIALS)))[..., None]
        move, fit, push = (xp.sum(xp.where(best, v, 0.0), axis=-2) for v in (moves, fits, pushes))
        signs = xp.where(xp.any(best & held, axis=-2), 0.0, state.signs)
        pull = xp.where(signs == 0, 0.0, state.pull - push)
        return newton(updated(_moved(state, move, fit), signs=signs, pull=pull))

    state, step, _ = backend.loop(lambda at: at[2], stop_at_zero, newton(state), columns.shape[-2])
    return _moved(state, step, (step[..., None, :] @ columns)[..., 0, :])


def _moved(state: _State, step: Array, fit: Array) -> _State:
    return updated(state, coef=state.coef + step, residual=state.residual - fit)


def _rounding(backend: Backend, state: _State) -> Array:
    """Of an entry of the gradient."""
    return 2 * backend.eps(state.coef.dtype) * norms(backend, state.residual)


def _signs(backend: Backend, values: Array) -> Array:
    return values / backend.safe_divisor(backend.xp.abs(values))  # `sign` fails under torch.vmap
