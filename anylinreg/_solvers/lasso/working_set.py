"""Screening: solve on the columns that are likely to matter, and then check all the others.

The working set of a target holds the active columns of its fits, and those that are nearest to
joining. One product checks the rest for all fits. If any should join, a new set is drawn.
"""

from functools import partial

from ..._backends import Array, Record, kernel, read, tree_map, updated
from ..._matrix.elementary import count_true, pick_rows, within
from ..._tolerances import MASKED_COLUMNS
from .active_set import run_rounds
from .batch import LassoBatch, along, times
from .optimality import ActiveSet, Gradient, gradient_at, is_optimal

SPARE_COLUMNS = 64, 0.4
"""A working set has room for so many columns to join, and for this share of its active ones. Less
makes a second set likely, and more makes each step dearer."""


class _Screen(Record):
    state: ActiveSet
    promise: Array
    """(..., k, 1, p): the most by which each column beats its penalty; infinite if it is active."""
    counts: Array
    """The most columns that are active in a last fit, active in any, and joining in any."""


def minimise(batch: LassoBatch, start: Array) -> tuple[Array, Array]:
    """The coefficients, (..., k, fits, p), and whether each fit converged.

    The fits of a target have one `start`, and the last has the lightest penalty.
    """
    screen = _begin(batch, start)
    rounds_left = screen.state.rounds_left
    for use_svd in (False, True):
        screen = updated(screen, state=updated(screen.state, rounds_left=rounds_left))
        moving, advance = partial(_moving, use_svd=use_svd), partial(_advance, batch, use_svd)
        screen = batch.backend.loop(moving, advance, screen, batch.most_rounds)
    return screen.state.coef, ~screen.state.running


@kernel
def _moving(screen: _Screen, *, use_svd: bool) -> Array:
    return screen.state.moving(use_svd)


def _advance(batch: LassoBatch, use_svd: bool, screen: _Screen) -> _Screen:
    base_size, size = _sizes(batch, screen)
    if size == batch.columns.shape[-2]:
        return updated(screen, state=run_rounds(batch, screen.state, base_size, use_svd))
    order, some, state = _narrow(batch, screen, size=size)
    return _check(batch, screen.state, order, run_rounds(some, state, base_size, use_svd))


def _sizes(batch: LassoBatch, screen: _Screen) -> tuple[int, int]:
    """Of the base of the tableau, and of the working set."""
    backend, (p, m), counts = batch.backend, batch.columns.shape[-2:], read(screen.counts)
    if counts is None:
        return 0, batch.capacity
    if batch.l1.shape[-2] == 1 and 8 * p * m <= backend.block_bytes:
        return 0, p  # one fit shares nothing, and a product with all columns is cheap
    (base, active, joining), (least, share) = map(int, counts), SPARE_COLUMNS
    size = backend.padded(max(active, 1) + least + min(int(share * active), 3 * joining))
    size = min(size, p)
    return min(backend.padded(base), size) if size > max(
        MASKED_COLUMNS, backend.padded(1)
    ) else 0, size


@kernel
def _begin(batch: LassoBatch, coef: Array) -> _Screen:
    xp, signs = batch.backend.xp, batch.backend.xp.sign(coef)
    if batch.bounds is not None:
        coef = within(coef, *batch.bounds)
        signs = xp.where((coef > batch.bounds[0]) & (coef < batch.bounds[1]), signs, 0.0)
    zero = xp.zeros_like(coef[..., :1])
    residual = batch.y - times(coef, batch.columns)
    state = ActiveSet(coef, residual, signs, zero == 0, zero, zero != 0, zero + batch.most_rounds)
    screen = _screen(state, gradient_at(updated(batch, l1=batch.l1[..., -1:, :]), state))
    lead = *coef.shape[:-2], batch.l1.shape[-2]
    return updated(
        screen, state=tree_map(lambda v: xp.broadcast_to(v, (*lead, v.shape[-1])), state)
    )


def _screen(state: ActiveSet, gradient: Gradient) -> _Screen:
    xp, active = state.backend.xp, state.signs != 0
    used = xp.any(active, axis=-2, keepdims=True)
    promise = xp.max(xp.where(state.running, gradient.excess, -xp.inf), axis=-2, keepdims=True)
    kinds = (
        active[..., -1:, :],
        used,
        xp.any(gradient.joining & state.running, axis=-2, keepdims=True),
    )
    counts = count_true(xp.reshape(xp.stack(kinds), (3, -1, active.shape[-1])), axis=-1)
    return _Screen(state, xp.where(used, xp.inf, promise), xp.max(counts, axis=(1, 2)))


@kernel
def _narrow(
    batch: LassoBatch, screen: _Screen, *, size: int
) -> tuple[Array, LassoBatch, ActiveSet]:
    """The columns by their promise, and the problem on the first. The residual carries the rest."""
    order, state = batch.backend.xp.argsort(-screen.promise, axis=-1, stable=False), screen.state
    index, wide = order[..., :size], (batch.l1, batch.l2, batch.bounds, state.coef, state.signs)
    l1, l2, bounds, coef, signs = tree_map(lambda values: along(values, index), wide)
    columns = pick_rows(batch.columns, index)[..., 0, :, :]
    some = updated(batch, columns=columns, l1=l1, l2=l2, bounds=bounds)
    return order, some, updated(state, coef=coef, signs=signs)


@kernel
def _check(batch: LassoBatch, before: ActiveSet, order: Array, found: ActiveSet) -> _Screen:
    """Put what was found in its place among all columns, and judge it there."""
    xp = batch.backend.xp
    place = xp.argsort(order, axis=-1, stable=False)
    inside = place < found.coef.shape[-1]
    place = xp.where(inside, place, 0)
    coef = xp.where(inside, along(found.coef, place), before.coef)
    state = updated(found, coef=coef, signs=xp.where(inside, along(found.signs, place), 0.0))
    gradient = gradient_at(batch, state)
    missed = before.running & ~is_optimal(batch, state, gradient, ~state.weak)
    return _screen(updated(state, running=found.running | missed), gradient)
