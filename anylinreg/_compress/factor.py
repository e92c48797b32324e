"""Compress rows: one Gram matrix if that is accurate enough, and further passes if not.

Each further pass looks at the rows through what the last one learnt. It rescales them, measures
them from their mean, and subtracts a pilot fit from y. If the columns are too collinear for any
Gram matrix, `collinear.py` takes over.
"""

import math
from functools import partial

from .._backends import Array, is_eager, maybe, updated
from .._matrix.batches import in_chunks
from .._matrix.rows import Rows
from .._progress import log
from .._tolerances import (
    COMPRESS_ERROR,
    LEFTOVER_ERROR,
    MAX_PASSES,
    ByDtype,
)
from .attempt import Attempt, Goal, factor_moments
from .collinear import compress_collinear
from .compressed import Compressed
from .moments import View, take_moments
from .preconditioning import extreme_view, first_pass, next_view
from .totals import Totals
from .wide import is_wide, keep_rows


def compress_strictly(
    rows: Rows, error: ByDtype = COMPRESS_ERROR, *, leftover: bool = True
) -> Compressed:
    """Compress for a caller that will not refine: by default to the accuracy of QR.

    A caller that will not read the `leftover` can spare the work of getting it right.
    """
    return in_chunks(partial(compress_rows, goal=strict_goal(rows, error, leftover)), rows)


def strict_goal(rows: Rows, error: ByDtype = COMPRESS_ERROR, leftover: bool = True) -> Goal:
    return Goal(error[rows.single], LEFTOVER_ERROR[rows.single] if leftover else math.inf)


def compress_rows(rows: Rows, goal: Goal) -> Compressed:
    """Compress each problem. One with NaN or infinity in it is not `usable`."""
    if is_wide(rows):
        return keep_rows(rows)
    return improved(rows, factor_moments(first_pass(rows, goal), goal=goal), goal)


def out_of_range(rows: Rows, suspect: Array, totals: Totals) -> Array:
    """A column of zeros looks like one whose squares underflowed, until its values are read."""
    return rows.backend.apply_where(suspect, _is_extreme, suspect, rows, totals)


def _is_extreme(rows: Rows, totals: Totals) -> Array:
    return extreme_view(rows, totals.usable)[1]


def improved(rows: Rows, attempt: Attempt, goal: Goal) -> Compressed:
    """The result of an attempt, after as many more passes as each problem needs."""
    if not maybe(attempt.unsure):
        return attempt.compressed
    attempt = updated(attempt, rescale=out_of_range(rows, attempt.rescale, attempt.compressed))
    flags, again = (
        attempt.rescale | attempt.recentre | attempt.failed,
        partial(_look_again, goal=goal),
    )
    return rows.backend.apply_where(flags, again, attempt.compressed, rows, attempt)


def by_qr(rows: Rows, totals: Totals, extreme: Array) -> Compressed | None:
    """A QR decomposition, if it takes the place of further passes. It copies the rows.

    It takes fewer calls, which decide the time of a small problem. That starts from the `totals` of
    a pass, unless some values are `extreme`. A trace must compile all that it may need, and this is
    far less.
    """
    backend = rows.backend
    if rows.values <= backend.qr_values and not (rows.X.is_sparse or maybe(extreme)):
        log.debug("QR decomposition")
        return keep_rows(rows, (totals.x_mean[0], totals.y_mean[0]))
    small = 8 * rows.values <= backend.batch_bytes * math.prod(rows.batch)
    whole = backend.shards(rows.y.values, guess=True) == 1
    return keep_rows(rows) if small and whole and not is_eager(rows) else None


def _look_again(rows: Rows, last: Attempt, goal: Goal) -> Compressed:
    backend = rows.backend
    if (reflected := by_qr(rows, last.compressed, last.rescale)) is not None:
        return reflected
    last = backend.when(last.rescale, partial(_rescaled_pass, rows, goal), last)
    last = backend.loop(
        lambda last: last.recentre, partial(_next_pass, rows, goal), last, MAX_PASSES
    )
    collinear = partial(compress_collinear, error=goal.factor)
    return backend.apply_where(last.failed, collinear, last.compressed, rows, last)


def _rescaled_pass(rows: Rows, goal: Goal, last: Attempt) -> Attempt:
    log.debug("rescaled pass")
    return _pass(rows, extreme_view(rows, last.compressed.usable)[0], goal)


def _next_pass(rows: Rows, goal: Goal, last: Attempt) -> Attempt:
    log.debug("recentred pass")
    return _pass(rows, next_view(last), goal)


def _pass(rows: Rows, view: View, goal: Goal) -> Attempt:
    return factor_moments(take_moments(rows, view, dtype=rows.backend.widest_float), goal=goal)
