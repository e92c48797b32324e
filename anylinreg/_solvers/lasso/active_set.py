"""The lasso, the elastic net and bounds, exactly, by Newton steps on an active set.

Once the signs of the coefficients are fixed, the objective is a quadratic, and one linear solve
minimises it. A coefficient that would change its sign stops at zero and leaves the set. After a
good step, the columns whose gradient beats the penalty join. Every round lowers the objective or
shrinks the set, and the method ends at the optimality conditions.

A coefficient is held at a bound as it is at zero, and joins when its gradient points inwards.

The data have been compressed to m rows. Several fits, each one target at one penalty, take their
rounds together. They share a tableau: the Hessian, already solved on one base set of columns.
"""

from functools import partial

import numpy as np

from ..._backends import Array, Record, backend_of, kernel, read, tree_map, updated
from ..._matrix.elementary import count_true, joined
from .batch import LassoBatch
from .line_search import FAIR, line_search
from .newton import Solver, by_gram, by_svd, by_woodbury, newton_step, on_active
from .optimality import ActiveSet, Gradient, gradient_at, is_optimal
from .tableau import Tableau, gram_jitter, sweep

FIRST_ADDED = 12.0
"""How many columns may join an empty active set. Later it at most doubles in a round."""
WEAK_GRAM = 1e-2
"""An SVD takes over if the jitter on the diagonal of the Gram matrix shortens a step by this
share."""
FIRM_RIDGE = 1e-4
"""On unit columns, an l2 that keeps an active set regular beyond the number of rows."""


class _Round(Record):
    state: ActiveSet
    pull: Array
    """On the active set, and 0 outside it."""
    changes: Array
    """By how many columns each fit differs from the tableau's base; -1 if it does not move."""


def run_rounds(batch: LassoBatch, state: ActiveSet, base_size: int, use_svd: bool) -> ActiveSet:
    """Take rounds until every fit stops. That with the lightest penalty starts with at most
    `base_size` active columns."""
    tableau, last = _begin(batch, state, base_size=base_size, use_svd=use_svd)
    while (changes := read(last.changes)) is not None:
        if changes.max(initial=-1) < 0:
            return last.state
        last = _round_for_moving_fits(batch, tableau, last, changes, use_svd)
    # Under a trace, each round is as large as any could be.
    advance = partial(_round, batch, tableau, size=batch.columns.shape[-2], use_svd=use_svd)
    return batch.backend.loop(lambda r: r.changes >= 0, advance, last, batch.most_rounds).state


@kernel
def _begin(
    batch: LassoBatch, state: ActiveSet, *, base_size: int, use_svd: bool
) -> tuple[Tableau | None, _Round]:
    p, m = batch.columns.shape[-2:]
    wide = p > (2 * m + 1) * state.coef.shape[-2] ** 0.5  # so their Gram matrix would not pay
    tableau = None if use_svd or wide else sweep(batch, state.signs, base_size)
    return tableau, _add_columns(
        batch, tableau, state, gradient_at(batch, state), state.running, use_svd
    )


def _round_for_moving_fits(
    batch: LassoBatch, tableau: Tableau | None, last: _Round, changes: np.ndarray, use_svd: bool
) -> _Round:
    """A round that is no larger than the moving fits need."""
    backend = batch.backend
    size = min(batch.columns.shape[-2], backend.padded(max(1, int(changes.max()))))
    # The fits of heavier penalties are nearer to the start, and finish first.
    finished = int(np.argmax(changes.reshape(-1, changes.shape[-2]).max(axis=0) >= 0))
    if backend.compiles or not finished:
        return _round(batch, tableau, last, size=size, use_svd=use_svd)
    l1, rest = tree_map(lambda v: v[..., finished:, :], (batch.l1, last))
    rest = _round(updated(batch, l1=l1), tableau, rest, size=size, use_svd=use_svd)
    return joined([tree_map(lambda v: v[..., :finished, :], last), rest], -2)


@kernel
def _round(
    batch: LassoBatch, tableau: Tableau | None, last: _Round, *, size: int, use_svd: bool
) -> _Round:
    """Take a Newton step, check whether it reaches the optimum, and add columns."""
    backend, state, moving = batch.backend, last.state, last.changes >= 0
    xp, (solve, jitter) = backend.xp, _solver(batch, tableau, state, size, use_svd)
    step, amplification = newton_step(solve, (state.signs != 0) & moving, last.pull)
    state, share = line_search(batch, state, last.pull, xp.where(moving, step, 0.0))
    state = updated(
        state,
        amplification=xp.where(moving, amplification, state.amplification),
        rounds_left=state.rounds_left - backend.cast(moving, step.dtype),
    )
    gradient, whole = gradient_at(batch, state), moving & xp.isinf(share)
    state = backend.unless_none(
        whole, partial(_check_optimality, batch, gradient, whole, jitter), state
    )
    return _add_columns(
        batch, tableau, state, gradient, whole if use_svd else share >= FAIR, use_svd
    )


def _solver(
    batch: LassoBatch, tableau: Tableau | None, state: ActiveSet, size: int, use_svd: bool
) -> tuple[Solver, Array | float]:
    """With the jitter that it adds to the diagonal of the Hessian."""
    if tableau is not None:
        return partial(tableau.solve, size), tableau.jitter
    if use_svd:
        return partial(on_active, partial(by_svd, state.rounding), batch, size), 0.0
    direct = batch.l2 is None or size <= 2 * batch.columns.shape[-1] + 1
    jitter = gram_jitter(batch.columns.dtype, size) * (1 if direct else 16)
    return partial(
        on_active, partial(by_gram if direct else by_woodbury, jitter), batch, size
    ), jitter


def _check_optimality(
    batch: LassoBatch, gradient: Gradient, whole: Array, jitter: Array | float, state: ActiveSet
) -> ActiveSet:
    """The fits that took a whole step may be done, or may need more care."""
    weak = whole & (state.amplification * jitter > WEAK_GRAM)
    done = whole & is_optimal(batch, state, gradient, ~weak)
    return updated(state, running=state.running & ~done, weak=state.weak | weak)


def _add_columns(
    batch: LassoBatch,
    tableau: Tableau | None,
    state: ActiveSet,
    gradient: Gradient,
    ready: Array,
    use_svd: bool,
) -> _Round:
    """Add the most promising columns to the fits that are `ready` for more."""
    backend, (p, m) = batch.backend, batch.columns.shape[-2:]
    xp, moving = backend.xp, state.moving(use_svd)
    joining = gradient.joining & (ready & moving)
    if p > min(m, FIRST_ADDED):
        room = _room(batch, state.signs)
        crowded = backend.cast(count_true(joining, axis=-1), room.dtype) > room
        joining = backend.unless_none(crowded, partial(_strongest, gradient.excess, room), joining)
    signs = xp.where(joining, gradient.sides, state.signs)
    active = signs != 0
    changes = count_true(active if tableau is None else tableau.changes(active), axis=-1)
    pull = xp.where(active & moving, gradient.pull, 0.0)
    return _Round(updated(state, signs=signs), pull, xp.where(moving, changes, -1))


def _room(batch: LassoBatch, signs: Array) -> Array:
    """A set at most doubles, and nears the number of rows slowly: there it turns singular."""
    xp, (p, m) = batch.backend.xp, batch.columns.shape[-2:]
    count = xp.sum(xp.abs(signs), axis=-1, keepdims=True)
    room = xp.where(count > FIRST_ADDED, count, FIRST_ADDED)
    if m >= p:
        return room
    gap = xp.where(count < m, m - count, 0.0)
    if batch.l2 is not None:
        firm = xp.max(batch.l2, axis=-1, keepdims=True) > FIRM_RIDGE
        gap = xp.where(firm, xp.inf, xp.abs(m - count))
    return xp.minimum(room, 1 + gap / 2.5)


def _strongest(excess: Array, room: Array, joining: Array) -> Array:
    """Those of the joining columns that beat their penalty by the most."""
    backend = backend_of(excess)
    order = backend.xp.argsort(backend.xp.where(joining, -excess, 0.0), axis=-1, stable=False)
    place = backend.cast(backend.xp.argsort(order, axis=-1, stable=False), room.dtype)
    return joining & (place + 1 <= room)
