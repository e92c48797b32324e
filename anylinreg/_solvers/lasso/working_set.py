"""Screening: solve on the columns that are likely to matter, and then check all the others.

The working set of a target holds the active columns of its lanes, and those that are nearest to
joining. One product checks the rest for all lanes. If any should join, a new set is drawn.
"""

from functools import partial

from ..._backends import Array, Record, kernel, read, tree_map, updated
from ..._matrix.elementary import count_true, pick_rows, within
from ..._tolerances import MASKED_COLUMNS, SPARE_COLUMNS
from .active_set import descend
from .batch import Lanes, along, times
from .optimality import State, Survey, is_optimal, survey


class _Screen(Record):
    state: State
    promise: Array
    """(..., k, 1, p): the most by which each column beats its penalty; infinite if it is active."""
    counts: Array
    """The most columns that are active in a last lane, active in any, and joining in any."""


def minimise(lanes: Lanes, start: Array) -> tuple[Array, Array]:
    """The coefficients, (..., k, lanes, p), and whether each lane converged.

    The lanes of a target have one `start`, and the last has the lightest penalty.
    """
    screen = _begin(lanes, start)
    patience = screen.state.patience
    for careful in (False, True):
        screen = updated(screen, state=updated(screen.state, patience=patience))
        moving, advance = partial(_moving, careful=careful), partial(_advance, lanes, careful)
        screen = lanes.backend.loop(moving, advance, screen, lanes.most_rounds)
    return screen.state.coef, ~screen.state.running


@kernel
def _moving(screen: _Screen, *, careful: bool) -> Array:
    return screen.state.moving(careful)


def _advance(lanes: Lanes, careful: bool, screen: _Screen) -> _Screen:
    base_size, size = _sizes(lanes, screen)
    if size == lanes.columns.shape[-2]:
        return updated(screen, state=descend(lanes, screen.state, base_size, careful))
    order, some, state = _narrow(lanes, screen, size=size)
    return _check(lanes, screen.state, order, descend(some, state, base_size, careful))


def _sizes(lanes: Lanes, screen: _Screen) -> tuple[int, int]:
    """Of the base of the tableau, and of the working set."""
    backend, (p, m), counts = lanes.backend, lanes.columns.shape[-2:], read(screen.counts)
    if counts is None:
        return 0, lanes.capacity
    if lanes.l1.shape[-2] == 1 and 8 * p * m <= backend.block_bytes:
        return 0, p  # one lane shares nothing, and a product with all columns is cheap
    (base, active, joining), (least, share) = map(int, counts), SPARE_COLUMNS
    size = backend.padded(max(active, 1) + least + min(int(share * active), 3 * joining))
    size = min(size, p)
    return min(backend.padded(base), size) if size > max(
        MASKED_COLUMNS, backend.padded(1)
    ) else 0, size


@kernel
def _begin(lanes: Lanes, coef: Array) -> _Screen:
    xp, signs = lanes.backend.xp, lanes.backend.xp.sign(coef)
    if lanes.bounds is not None:
        coef = within(coef, *lanes.bounds)
        signs = xp.where((coef > lanes.bounds[0]) & (coef < lanes.bounds[1]), signs, 0.0)
    zero = xp.zeros_like(coef[..., :1])
    residual = lanes.y - times(coef, lanes.columns)
    state = State(coef, residual, signs, zero == 0, zero, zero != 0, zero + lanes.most_rounds)
    screen = _screen(state, survey(updated(lanes, l1=lanes.l1[..., -1:, :]), state))
    lead = *coef.shape[:-2], lanes.l1.shape[-2]
    return updated(
        screen, state=tree_map(lambda v: xp.broadcast_to(v, (*lead, v.shape[-1])), state)
    )


def _screen(state: State, seen: Survey) -> _Screen:
    xp, active = state.backend.xp, state.signs != 0
    used = xp.any(active, axis=-2, keepdims=True)
    promise = xp.max(xp.where(state.running, seen.excess, -xp.inf), axis=-2, keepdims=True)
    kinds = active[..., -1:, :], used, xp.any(seen.joining & state.running, axis=-2, keepdims=True)
    counts = count_true(xp.reshape(xp.stack(kinds), (3, -1, active.shape[-1])), axis=-1)
    return _Screen(state, xp.where(used, xp.inf, promise), xp.max(counts, axis=(1, 2)))


@kernel
def _narrow(lanes: Lanes, screen: _Screen, *, size: int) -> tuple[Array, Lanes, State]:
    """The columns by their promise, and the problem on the first. The residual carries the rest."""
    order, state = lanes.backend.xp.argsort(-screen.promise, axis=-1, stable=False), screen.state
    index, wide = order[..., :size], (lanes.l1, lanes.l2, lanes.bounds, state.coef, state.signs)
    l1, l2, bounds, coef, signs = tree_map(lambda values: along(values, index), wide)
    columns = pick_rows(lanes.columns, index)[..., 0, :, :]
    some = updated(lanes, columns=columns, l1=l1, l2=l2, bounds=bounds)
    return order, some, updated(state, coef=coef, signs=signs)


@kernel
def _check(lanes: Lanes, before: State, order: Array, found: State) -> _Screen:
    """Put what was found in its place among all columns, and judge it there."""
    xp = lanes.backend.xp
    place = xp.argsort(order, axis=-1, stable=False)
    inside = place < found.coef.shape[-1]
    place = xp.where(inside, place, 0)
    coef = xp.where(inside, along(found.coef, place), before.coef)
    state = updated(found, coef=coef, signs=xp.where(inside, along(found.signs, place), 0.0))
    seen = survey(lanes, state)
    missed = before.running & ~is_optimal(lanes, state, seen, ~state.weak)
    return _screen(updated(state, running=found.running | missed), seen)
