"""Find the few rows whose leave-one-out error rounding would spoil, and refit without each."""

import numpy as np

from ..._backends import Array, kernel, updated
from ..._compress.compressed import Compressed
from ..._compress.factor import compress_strictly
from ..._matrix.rows import Block, Rows
from ..._model.penalty import Options
from ..._solvers.exact.inverse import Inverse
from ..._solvers.exact.refine import scoring_tolerance
from .folds import held_out_errors, leave_each_out


def dominant_rows(rows: Rows, inverse: Inverse) -> Array:
    """Of wide data, as a column: the rows far larger than the rest; all, if weights differ hugely.

    `inverse` has been solved for a last target for each row, which is 1 there and 0 elsewhere.
    """
    backend, ridge, n = rows.backend, inverse.ridge, rows.sizes[0]
    reach = backend.to_host(backend.column_norms(ridge.rotated[:, -n:] * ridge.stiffness)).T
    weights = backend.to_host(rows.whole().weights_or_ones())
    slack = reach / np.sqrt(weights)  # how far a little penalty pulls the fit from each row
    hard = (slack < 1e-2 * np.median(slack)) | (weights.min() < 1e-8 * weights.max())
    return backend.from_host(hard)


def pinned_by_leverage(
    rows: Rows, compressed: Compressed, inverse: Inverse, l2: Array, intercept: bool
) -> Array:
    """Of tall data, as a column: the rows whose leverage at this penalty is nearly 1."""
    backend = rows.backend
    pinned, resolved = _near_one(rows, compressed, inverse, l2, intercept=intercept)
    if not backend.surely(pinned & resolved):
        return pinned
    return pinned & ~(resolved & _lone(rows, pinned, intercept))


@kernel
def _near_one(
    rows: Rows, compressed: Compressed, inverse: Inverse, l2: Array, *, intercept: bool
) -> tuple[Array, Array]:
    """Those rows; and the rows for which rounding does not hide how a light penalty moves them."""
    backend = rows.backend
    xp, wide = backend.xp, backend.wide
    total = rows.in_block_units(compressed.weight)
    least = xp.clip(1e9 * inverse.error, 1e-6, 1e-3)
    origins = (compressed.x_mean[0] if intercept else None, None)

    def on_block(X: Array, y: Array, weights: Array | None) -> tuple[Array, Array]:
        block = rows.load(X, y, weights, wide, origins)
        Q = inverse.project(block.X)
        reach = (Q * Q) @ (1 / (1 + inverse.ridge.extra(l2))) + float(intercept)
        # A light penalty moves each direction by the square of its stiffness.
        moves = xp.square(inverse.ridge.stiffness)
        blur = inverse.error * xp.max(moves) * xp.sum(Q * Q, axis=-1, keepdims=True)
        resolved = (blur < scoring_tolerance(compressed.single) * ((Q * Q) @ moves)) & is_sharp(
            inverse
        )
        return 1 - reach * block.weights_or_ones() / total < least, resolved

    return backend.map_rows(on_block, (rows.X, rows.y, rows.weights), rows.blocking(wide).rows)


def is_sharp(unpenalised: Inverse) -> Array:
    """Whether light penalties can be reached from the factorisation that has none."""
    return unpenalised.error <= 1e4 * unpenalised.backend.eps(unpenalised.error.dtype)


def _lone(rows: Rows, pinned: Array, intercept: bool) -> Array:
    """The rows that alone vary some column, such as the one row of a category.

    Their leverage is exactly 1, which the formula can serve.
    """
    backend = rows.backend
    usual = int(np.argmin(backend.to_host(pinned)[:, 0] | rows.deleted()))
    origins = rows.take(slice(usual, usual + 1)).whole().X if intercept else None, None
    wide, blocking = backend.wide, rows.blocking(backend.wide)

    def varying(block: Block) -> Array:
        return (block.X != 0) & (block.weights_or_ones() > 0)

    (counts,) = rows.total(lambda b: (backend.count(varying(b), axis=-2),), wide, blocking, origins)

    def lone(X: Array, y: Array, weights: Array | None) -> Array:
        odd = varying(rows.load(X, y, weights, wide, origins)) & (counts == 1)
        return backend.xp.any(odd, axis=-1, keepdims=True)

    return backend.map_rows(lone, (rows.X, rows.y, rows.weights), blocking.rows)


def refit(
    rows: Rows, pinned: Array, total: Compressed, options: Options, grid: np.ndarray, fixed: bool
) -> tuple[Rows, Array]:
    """The rows with these deleted, and their part of the errors."""
    backend = rows.backend
    weights, unit = backend.cast(~pinned, backend.wide), backend.full((1, 1), 1.0, backend.wide)
    if rows.weights is not None:
        weights, unit = weights * backend.cast(rows.weights, backend.wide), rows.weight_unit
    rest = updated(rows, weights=weights, weight_unit=unit, has_zero_weights=True)
    alone = [compress_strictly(rows.gather(i)) for i in np.argwhere(backend.to_host(pinned))[:, :1]]
    errors = 0.0
    for train, held in leave_each_out(alone, compress_strictly(rest)):
        penalties = grid * (backend.to_host(total.weight / train.weight).item() if fixed else 1)
        found = held_out_errors(train, held, options, "l2", penalties)
        errors = errors + found * (held.weight / total.weight)
    return rest, errors
