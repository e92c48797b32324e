"""Leave-one-out errors of ridge regression, from leverages.

A row with residual r and leverage h has the leave-one-out residual r / (1 - h). Only the few rows
for which rounding hides 1 - h are refitted.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._backends import Array, backend_of, epsilon, kernel, surely, tree_map, updated
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._compress.moments import Moments
from .._compress.totals import Totals
from .._compress.wide import is_wide
from .._matrix.matrix import Dense
from .._matrix.rows import Arrays, Block, Blocking, Rows
from .._objective.penalty import Objective
from .._solvers.choose import as_path
from .._solvers.direct.factorize import factorize
from .._solvers.direct.inverse import Inverse
from .._solvers.direct.ridge import bands_of
from .._tolerances import NOISE_ROUNDINGS, SCORING_ERROR, ByDtype
from .refits import dominant_rows, is_sharp, pinned_by_leverage, refit

LEAST_GAP = 1e-6, 1e-2
"""Leaving a row out divides rounding by 1 - leverage. The best factor will do down to the first of
these, and any down to the second."""
LIGHT_PENALTY = ByDtype(1e5, 1e2)
"""How stiff a penalty the unpenalised factor can serve, by the widest float."""


class _Formula(NamedTuple):
    intercept: bool
    is_wide: bool
    fixed_sum: bool
    by_row: bool
    snap: bool
    """Whether a leverage within rounding of 1 is taken to be 1."""
    wary: bool = False
    """Whether the result is NaN where leverages near 1 may spoil it."""


def quick_leave_one_out(
    rows: Rows,
    moments: Moments,
    objective: Objective,
    grid: np.ndarray,
    fixed_sum: bool,
    by_row: bool,
) -> Array | None:
    """As `leave_one_out`, from one factor and no refits; or None if that may not be accurate."""
    backend, error = rows.backend, SCORING_ERROR[rows.single]
    ends = as_path(np.array([grid.min(), grid.max()]), rows)
    with rows.sharing():
        system = factorize(rows, objective.with_penalty(l2=ends), moments=moments, error=error)
    inverse = system.inverse
    if surely(~(inverse.error <= error)):
        return None
    how = _Formula(objective.intercept, False, fixed_sum, by_row, snap=False, wary=True)
    with rows.sharing():
        found = _errors(
            rows, system.totals, inverse, backend.from_host(grid, backend.widest_float), how=how
        )
    return None if np.isnan(backend.to_host(found)).any() else found


def leave_one_out(
    rows: Rows,
    compressed: Compressed,
    objective: Objective,
    grid: np.ndarray,
    fixed_sum: bool,
    by_row: bool,
) -> Array:
    """The weighted mean squared error, (g, 1, k), of predicting each row from all the others.

    The other rows meet the same l2; or, with `fixed_sum`, the same l2 * sum(weights).
    With `by_row`, where every row counts, it gives the residuals themselves, (g, n, k).
    """
    backend = rows.backend
    if rows.has_zero_weights or rows.drop_missing:
        kept = np.flatnonzero(~rows.deleted())
        if len(kept) < rows.sizes[0] and len(kept) <= rows.sizes[1] + 1:  # wide, but for those
            rows = rows.gather(kept)
            compressed = compress_strictly(rows)
    wide, plain = is_wide(rows), compressed
    if wide:
        compressed = _with_unit_targets(rows, compressed)
    factor = partial(_factor, compressed, objective)

    # Starting from no penalty keeps 1 - leverage accurate where it is tiny, as on wide data.
    unpenalised, refitted = factor(0.0), 0.0
    with rows.sharing():
        lightest = backend.from_host(grid.min(), backend.widest_float)
        if wide:
            hard = dominant_rows(rows, unpenalised)
        else:
            hard = pinned_by_leverage(rows, compressed, unpenalised, lightest, objective.intercept)
    if surely(hard):
        rows, refitted = refit(rows, hard, plain, objective, grid, fixed_sum, by_row)
    stiffest = float(backend.to_host(unpenalised.ridge.stiffness).max()) or 1.0
    light = np.sqrt(grid) * stiffest <= LIGHT_PENALTY[backend.widest_float == backend.xp.float32]
    if not wide and surely(~is_sharp(unpenalised)):
        light = grid == 0  # the penalty makes for a better start
    bands = bands_of(np.where(light, 0, grid), backend)
    grid = np.maximum(
        grid, (epsilon(backend.widest_float) / stiffest) ** 2
    )  # 0 is a limit from above
    errors = {}
    for band in np.unique(bands):
        members = np.flatnonzero(bands == band)
        inverse = unpenalised if band < 0 else factor(grid[members].min())
        penalties = backend.from_host(grid[members], backend.widest_float)
        with rows.sharing():
            how = _Formula(objective.intercept, wide, fixed_sum, by_row, snap=bool(band < 0))
            found = _errors(rows, compressed, inverse, penalties, how=how)
        errors.update({int(i): found[j, ...] for j, i in enumerate(members)})
    return backend.xp.stack([errors[i] for i in range(len(grid))]) + refitted


def _factor(compressed: Compressed, objective: Objective, least: float) -> Inverse:
    """An inverse that serves any penalty from `least` up."""
    backend = compressed.backend
    both = backend.from_host([[[least]], [[2 * least + 1]]], backend.widest_float)
    error = SCORING_ERROR[compressed.single]
    return factorize(compressed, objective.with_penalty(l2=both), error=error).inverse


def _with_unit_targets(rows: Rows, compressed: Compressed) -> Compressed:
    """Append a target for each row, 1 there and 0 elsewhere.

    Solving rotates these into the rows' own coordinates in the solver's basis. Multiplying
    wide rows by that basis would lose the narrow columns beside the broad ones.
    """
    backend, (n, _, k) = rows.backend, rows.sizes
    xp, origin = backend.xp, compressed.y_mean[0]
    # In one compression with y: where the factor is singular, two need not share a rotation.
    _, y, weights = rows.load((None, origin))
    unit = None if weights is None else backend.full((1, 1), 1.0, backend.widest_float)
    y = Dense(xp.concat([y, backend.eye(n, backend.widest_float)], axis=-1))
    both = compress_strictly(updated(rows, y=y, weights=weights, weight_unit=unit))
    mean = tree_map(
        lambda own, new: xp.concat([own, new[:, k:]], axis=-1), compressed.y_mean, both.y_mean
    )
    return updated(both, y_mean=mean, weight=compressed.weight)


@kernel
def _errors(rows: Rows, totals: Totals, inverse: Inverse, grid: Array, *, how: _Formula) -> Array:
    n, _, k = rows.sizes
    origins = (totals.x_mean[0], totals.y_mean[0][:, :k]) if how.intercept else (None, None)
    on_block = partial(
        _block_errors, totals, rows.in_block_units(totals.weight), inverse, grid, how
    )
    blocking = Blocking(n, 1, n) if how.is_wide else rows.blocking(shrink=2)
    rows = rows if how.is_wide else rows.for_products()
    errors, *doubts = (rows.map if how.by_row else rows.total)(on_block, origins, blocking)
    xp = rows.backend.xp
    return xp.where(doubts[0] <= errors, errors, xp.nan) if doubts else errors


def _block_errors(
    totals: Totals, total: Array, inverse: Inverse, grid: Array, how: _Formula, block: Block
) -> Arrays:
    """A wary mean also gets its doubt: what rounding may add to it, over the error allowed."""
    backend, ridge, (X, y, weights) = totals.backend, inverse.ridge, block
    xp, k, share = backend.xp, y.shape[-1], 1 / total if weights is None else weights / total
    Q = ridge.rotated[:, k:].mT / backend.safe_divisor(share) if how.is_wide else inverse.project(X)
    if how.intercept:
        y = y - totals.y_mean[1][:, :k]
        if not how.is_wide:
            Q -= inverse.project(totals.x_mean[1])
    squares, rotated = Q * Q, ridge.rotated[:, :k]
    gap = 1 - share * (xp.sum(squares, axis=-1, keepdims=True) + float(how.intercept))
    residual = y - Q @ rotated
    if how.wary:
        gap, excess = _vetted(
            gap,
            1.0 if how.by_row else share * Q.shape[1],
            inverse.error / SCORING_ERROR[totals.single],
        )
    if how.snap:
        through = gap < 16 * inverse.error + NOISE_ROUNDINGS * epsilon(backend.widest_float)
        gap, residual = xp.where(through, 0.0, gap), xp.where(through, 0.0, residual)

    errors, doubts, count = [], [], grid.shape[0]
    step = max(1, backend.block_bytes // (64 * Q.shape[0] * (Q.shape[1] + k)))  # penalties at once
    for i in range(0, count, step):
        l2 = grid[i : min(i + step, count), None, None]
        extra = ridge.extra(l2 if how.fixed_sum else l2 * (1 - share.mT)).mT
        lost = extra / (1 + extra)
        if lost.shape[-2] == 1:  # the same for every row
            held_out, lifted = Q @ (lost.mT * rotated), squares @ lost.mT
        else:
            held_out, lifted = (Q * lost) @ rotated, xp.sum(squares * lost, axis=-1, keepdims=True)
        held_out += residual
        if how.by_row:  # a row that was refitted has no weight here
            errors.append(xp.where(share > 0, held_out / (gap + share * lifted), 0.0))
        else:
            held_out *= held_out
            scale = share / (gap + share * lifted) ** 2
            errors.append(backend.inner(scale, held_out))
            if how.wary:
                doubts.append(backend.inner(scale * excess, held_out))
    return tuple(xp.concat(each, axis=0) for each in (errors, doubts) if each)


def _vetted(gap: Array, share: Array | float, error: Array) -> tuple[Array, Array]:
    """1 - leverage, or NaN where it is too small for a factor with this `error`, in units of that
    allowed; and for each row that is less accurate than allowed, by how many times.

    Such a row does no harm to a mean, if rows like it can have only a small `share` of that.
    """
    xp = backend_of(gap).xp
    excess = xp.clip(error, *LEAST_GAP) / gap
    excess = xp.where(excess > 1, excess, 0.0)
    return xp.where((gap < LEAST_GAP[0]) | (excess * share > 1), xp.nan, gap), excess
