"""Leave-one-out errors of ridge regression, from leverages.

The formula divides by 1 - leverage. Only the few rows for which rounding hides that are refitted.
"""

import functools

import numpy as np

from ..._backends import Array, kernel, tree_map, updated
from ..._compress.compressed import Compressed
from ..._compress.factor import compress_strictly, is_wide
from ..._matrix.rows import Block, Blocking, Rows
from ..._model.penalty import Options
from ..._solvers.exact.inverse import Inverse, invert
from ..._solvers.exact.refine import scoring_tolerance
from ..._solvers.exact.ridge import bands_of
from .refits import dominant_rows, is_sharp, pinned_by_leverage, refit


def leave_one_out(
    rows: Rows, compressed: Compressed, options: Options, grid: np.ndarray, fixed_sum: bool = False
) -> Array:
    """The weighted mean squared error, (g, 1, k), of predicting each row from all the others.

    The other rows meet the same l2; or, with `fixed_sum`, the same l2 * sum(weights).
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

    def factor(least: float) -> Inverse:
        both = backend.from_host([[[least]], [[2 * least + 1]]], backend.wide)  # to serve any
        allowed = scoring_tolerance(compressed.single)
        return invert(compressed, updated(options, l2=both), allowed)[1]

    # Starting from no penalty keeps 1 - leverage accurate where it is tiny, as on wide data.
    unpenalised, refitted = factor(0.0), 0.0
    with rows.sharing():
        lightest = backend.from_host(grid.min(), backend.wide)
        if wide:
            hard = dominant_rows(rows, unpenalised)
        else:
            hard = pinned_by_leverage(rows, compressed, unpenalised, lightest, options.intercept)
    if backend.surely(hard):
        rows, refitted = refit(rows, hard, plain, options, grid, fixed_sum)
    stiffest = float(backend.to_host(unpenalised.ridge.stiffness).max()) or 1.0
    light = np.sqrt(grid) * stiffest <= (1e2 if backend.wide == backend.xp.float32 else 1e5)
    if not wide and backend.surely(~is_sharp(unpenalised)):
        light = grid == 0  # the penalty makes for a better start
    bands = bands_of(np.where(light, 0, grid), backend)
    grid = np.maximum(grid, (backend.eps(backend.wide) / stiffest) ** 2)  # 0 is a limit from above
    score = functools.partial(_errors, intercept=options.intercept, wide=wide, fixed_sum=fixed_sum)
    errors = {}
    for band in np.unique(bands):
        members = np.flatnonzero(bands == band)
        inverse = unpenalised if band < 0 else factor(grid[members].min())
        penalties = backend.from_host(grid[members], backend.wide)
        with rows.sharing():
            found = score(rows, compressed, inverse, penalties, snap=bool(band < 0))
        errors.update({int(i): found[j, ...] for j, i in enumerate(members)})
    return backend.xp.stack([errors[i] for i in range(len(grid))]) + refitted


def _with_unit_targets(rows: Rows, compressed: Compressed) -> Compressed:
    """Append a target for each row, 1 there and 0 elsewhere.

    Solving rotates these into the rows' own coordinates in the solver's basis. Multiplying
    wide rows by that basis would lose the narrow columns beside the broad ones.
    """
    backend, (n, _, k) = rows.backend, rows.sizes
    xp, origin = backend.xp, compressed.y_mean[0]
    # In one compression with y: where the factor is singular, two need not share a rotation.
    _, y, weights = rows.whole((None, origin))
    unit = None if weights is None else backend.full((1, 1), 1.0, backend.wide)
    y, large = (
        xp.concat([y, backend.eye(n, backend.wide)], axis=-1),
        (rows.large_integers[0], False),
    )
    both = compress_strictly(
        updated(rows, y=y, weights=weights, weight_unit=unit, large_integers=large)
    )
    mean = tree_map(
        lambda own, new: xp.concat([own, new[:, k:]], axis=-1), compressed.y_mean, both.y_mean
    )
    return updated(both, y_mean=mean, weight=compressed.weight)


@kernel
def _errors(
    rows: Rows,
    compressed: Compressed,
    inverse: Inverse,
    grid: Array,
    *,
    intercept: bool,
    snap: bool,
    wide: bool,
    fixed_sum: bool,
) -> Array:
    backend, ridge = rows.backend, inverse.ridge
    xp, (n, _, k) = backend.xp, rows.sizes
    total = rows.in_block_units(compressed.weight)
    rotated, (y_mean, y_low) = ridge.rotated[:, :k], (part[:, :k] for part in compressed.y_mean)

    def on_block(block: Block) -> tuple[Array, ...]:
        X, y, weights = block
        share = 1 / total if weights is None else weights / total
        if wide:
            Q = ridge.rotated[:, k:].mT / backend.safe_divisor(share)
        else:
            Q = inverse.project(X - compressed.x_mean[1] if intercept else X)
        squares, residual = Q * Q, (y - y_low if intercept else y) - Q @ rotated
        leverage = share * (xp.sum(squares, axis=-1, keepdims=True) + float(intercept))
        gap = 1 - leverage
        if snap:  # a row that the fit passes through
            through = gap < 16 * inverse.error + 64 * backend.eps(backend.wide)
            gap, residual = xp.where(through, 0.0, gap), xp.where(through, 0.0, residual)

        def error(l2: Array) -> Array:
            extra = ridge.extra(l2 if fixed_sum else l2 * (1 - share.mT)).mT
            lost = extra / (1 + extra)
            if weights is None:
                held_out, lifted = Q @ (lost.mT * rotated), squares @ lost.mT
            else:
                held_out = (Q * lost) @ rotated
                lifted = xp.sum(squares * lost, axis=-1, keepdims=True)
            held_out += residual
            held_out *= held_out
            return backend.inner(share / (gap + share * lifted) ** 2, held_out)

        return (xp.stack([error(grid[i]) for i in range(grid.shape[0])]),)

    origins = (compressed.x_mean[0], y_mean) if intercept else (None, None)
    blocking = Blocking(n) if wide else rows.blocking(backend.wide, shrink=2)
    return rows.total(on_block, backend.wide, blocking, origins)[0]
