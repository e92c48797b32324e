"""Find the few rows whose leave-one-out error rounding would spoil, and refit without each."""

import operator
from functools import partial

import numpy as np

from .._backends import Array, epsilon, kernel, surely, updated
from .._compress.compressed import Compressed
from .._compress.factor import compress_strictly
from .._fitting.report import warn_if_unconverged
from .._matrix.elementary import count_true
from .._matrix.rows import Block, Rows
from .._model.prediction import residuals
from .._objective.penalty import Objective
from .._solvers.choose import solve_path
from .._solvers.direct.inverse import Inverse
from .._tolerances import SCORING_ERROR
from .folds import held_out_errors, leave_each_out

DOMINANT_ROW, DOMINANT_WEIGHT = 1e-2, 1e-8
"""Wide data refit a row that a penalty moves so much less than the median row, and every row if
the weights span more than this."""


def dominant_rows(rows: Rows, inverse: Inverse) -> Array:
    """Of wide data, as a column: the rows far larger than the rest; all, if weights differ hugely.

    `inverse` has been solved for a last target for each row, which is 1 there and 0 elsewhere.
    """
    backend, ridge, n = rows.backend, inverse.ridge, rows.sizes[0]
    reach = backend.to_host(backend.column_norms(ridge.rotated[:, -n:] * ridge.stiffness)).T
    weights = backend.to_host(rows.load().weights_or_ones())
    slack = reach / np.sqrt(weights)  # how far a little penalty pulls the fit from each row
    hard = (slack < DOMINANT_ROW * np.median(slack)) | (
        weights.min() < DOMINANT_WEIGHT * weights.max()
    )
    return backend.from_host(hard)


def pinned_by_leverage(
    rows: Rows, compressed: Compressed, inverse: Inverse, l2: Array, intercept: bool
) -> Array:
    """Of tall data, as a column: the rows whose leverage at this penalty is nearly 1."""
    pinned, resolved = _near_one(rows, compressed, inverse, l2, intercept=intercept)
    if not surely(pinned & resolved):
        return pinned
    return pinned & ~(resolved & _lone(rows, pinned, intercept))


@kernel
def _near_one(
    rows: Rows, compressed: Compressed, inverse: Inverse, l2: Array, *, intercept: bool
) -> tuple[Array, Array]:
    """Those rows; and the rows for which rounding does not hide how a light penalty moves them."""
    on_block = partial(
        _near_one_in, inverse, l2, rows.in_block_units(compressed.weight), intercept, rows.single
    )
    origins = compressed.x_mean[0] if intercept else None, None
    return rows.for_products().map(on_block, origins, rows.blocking())


def _near_one_in(
    inverse: Inverse, l2: Array, total: Array, intercept: bool, single: bool, block: Block
) -> tuple[Array, Array]:
    xp, squares = inverse.backend.xp, inverse.project(block.X) ** 2
    reach = squares @ (1 / (1 + inverse.ridge.extra(l2))) + float(intercept)
    # A light penalty moves each direction by the square of its stiffness.
    moves = xp.square(inverse.ridge.stiffness)
    rounding_error = inverse.error * xp.max(moves) * xp.sum(squares, axis=-1, keepdims=True)
    resolved = (rounding_error < SCORING_ERROR[single] * (squares @ moves)) & is_sharp(inverse)
    gap = 1 - reach * block.weights_or_ones() / total
    return gap < xp.clip(1e9 * inverse.error, 1e-6, 1e-3), resolved


def is_sharp(unpenalised: Inverse) -> Array:
    """Whether light penalties can be reached from the factorisation that has none."""
    return unpenalised.error <= 1e4 * epsilon(unpenalised.error.dtype)


def _lone(rows: Rows, pinned: Array, intercept: bool) -> Array:
    """The rows that alone vary some column, such as the one row of a category.

    Their leverage is exactly 1, which the formula can serve.
    """
    backend = rows.backend
    usual = int(np.argmin(backend.to_host(pinned)[:, 0] | rows.deleted()))
    origins = rows.take(slice(usual, usual + 1)).load().X if intercept else None, None
    (counts,) = rows.fold(
        lambda block: (count_true(_varying(block), axis=-2),), operator.add, origins
    )
    return rows.map(lambda block: count_true(_varying(block) & (counts == 1), axis=-1) > 0, origins)


def _varying(block: Block) -> Array:
    return (block.X != 0) & (block.weights_or_ones() > 0)


def refit(
    rows: Rows,
    pinned: Array,
    total: Compressed,
    objective: Objective,
    grid: np.ndarray,
    fixed: bool,
    by_row: bool,
) -> tuple[Rows, Array]:
    """The rows with these deleted, and their part of the errors, or `by_row` of the residuals."""
    backend, rest = rows.backend, rows.keeping(~pinned)
    places = np.argwhere(backend.to_host(pinned))[:, :1]
    alone = [compress_strictly(rows.gather(place)) for place in places]
    errors = 0.0
    sets = leave_each_out(alone, compress_strictly(rest))
    for place, (train, held) in zip(places, sets, strict=True):
        penalties = grid * (backend.to_host(total.weight / train.weight).item() if fixed else 1)
        if by_row:
            found = path_residuals(train, rows.gather(place), objective, penalties)
            share = backend.from_host(
                np.arange(rows.sizes[0])[:, None] == place, backend.widest_float
            )
        else:
            found = held_out_errors(train, held, objective, "l2", penalties)[:, None, :]
            share = held.weight / total.weight
        errors = errors + found * share
    return rest, errors


def path_residuals(
    train: Rows | Compressed, held: Rows, objective: Objective, grid: np.ndarray
) -> Array:
    """Of some rows of any weight, (g, n, k), from a ridge on others."""
    path = solve_path(train, objective, "l2", grid)
    warn_if_unconverged(path)
    held = updated(held, weights=None, weight_unit=None, has_zero_weights=False)
    return residuals(held.for_products(), (path.coef, path.intercept), path.anchor, None)
