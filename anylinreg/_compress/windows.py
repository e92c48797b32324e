"""Sum every window of rows, without ever subtracting a row that has left.

Cut the rows into blocks as long as the window. A window is then the tail of one block and the
head of the next, and running sums give every head and tail.
"""

import math
from functools import partial

import numpy as np

from .._backends import (
    Array,
    Backend,
    Record,
    backend_of,
    kernel,
    tiniest,
    tree_map,
    updated,
)
from .._matrix.elementary import joined, pick_rows, with_zero_rows
from .._matrix.rows import Arrays, Block, Rows
from .moments import Moments, View, block_sums, from_sums


class Strips(Record):
    """Runs of consecutive windows, (strips, ...), each independent of the others."""

    x_shift: Array
    y_shift: Array
    rows: Arrays
    """X, y and the weight of the row that each window ends at; and then, unless windows only
    grow, of the row just before each window."""
    common: Arrays
    """The sums over the rows that all windows of a strip share."""


def strip_shape(rows: Rows, window: int) -> tuple[int, int, int]:
    """How many blocks, strips in a block, and windows in a strip. Blocks are padded to fit."""
    n, p, k = rows.sizes
    strips = math.ceil(window / max(8, min(24, rows.backend.batch_bytes // (64 * p * (p + k)))))
    return math.ceil(n / window), strips, math.ceil(window / strips)


@kernel
def cut_strips(rows: Rows, *, window: int) -> tuple[Strips, Array, Array]:
    """The strips; whether every value is finite; and whether any is so small that its square
    could vanish."""
    backend, (blocks, strips, length) = rows.backend, strip_shape(rows, window)
    xp, rows = backend.xp, updated(rows, X=rows.X.dense())
    X, y, _ = block = rows.load()
    finite = xp.all(xp.isfinite(X)) & xp.all(xp.isfinite(y))
    small = tiniest(rows.dtype) ** 0.2
    faint = xp.any((xp.abs(X) < small) & (X != 0)) | xp.any((xp.abs(y) < small) & (y != 0))

    # Large integers have lost digits as floats. Those return once a shift has been subtracted.
    pairs = ((rows.X.dense(), X), (rows.y, y)) if rows.X.large or rows.y.large else ()
    lost = [
        xp.where(block.weights_or_ones() > 0, all_.load_exactly(v)[0], 0.0) for all_, v in pairs
    ]
    in_blocks = partial(_in_blocks, blocks=blocks, window=window, padded=strips * length)
    values = X, y, weights, *_ = tree_map(in_blocks, (X, y, block.weights_or_ones(), *lost))
    # Every window that ends in a block holds that block's first row, so it is a fair shift.
    first = xp.argmax(backend.cast(weights > 0, backend.index), axis=-2, keepdims=True)
    shifts = pick_rows(X, first), pick_rows(y, first)

    edges = _shifted(values, shifts, length)
    common = tuple(_before(backend, total) for total in block_sums(Block(*edges)))
    if blocks > 1:
        earlier = tree_map(
            lambda v: xp.concat([xp.zeros_like(v[:1, ...]), v[:-1, ...]], axis=0), values
        )
        leaving = _shifted(earlier, shifts, length)
        tails = block_sums(Block(*leaving))
        common = tree_map(lambda head, tail: head + _after(backend, tail), common, tails)
        edges = joined([edges, leaving], -2)
    x_shift, y_shift = (
        xp.broadcast_to(shift, (blocks, strips, *shift.shape[2:])) for shift in shifts
    )
    cut = Strips(x_shift, y_shift, edges, common)
    return tree_map(lambda v: xp.reshape(v, (-1, *v.shape[2:])), cut), finite, faint


def _in_blocks(values: Array, blocks: int, window: int, padded: int) -> Array:
    """(blocks, padded, columns), with zeros after the last row and after each window."""
    xp = backend_of(values).xp
    return with_zero_rows(
        xp.reshape(with_zero_rows(values, blocks * window), (blocks, window, -1)), padded
    )


def _shifted(values: Arrays, shifts: Arrays, length: int) -> Arrays:
    """X, y and the weights of blocks as (blocks, strips, length, columns), from the shifts."""
    xp = backend_of(values[0]).xp
    X, y, weights, *lost = (xp.reshape(v, (v.shape[0], -1, length, v.shape[-1])) for v in values)
    X, y = X - shifts[0], y - shifts[1]
    return (X + lost[0], y + lost[1], weights) if lost else (X, y, weights)


def _before(backend: Backend, values: Array) -> Array:
    """Along axis 1, the sum of the entries before each."""
    return backend.xp.cumulative_sum(values[:, :-1, ...], axis=1, include_initial=True)


def _after(backend: Backend, values: Array) -> Array:
    return backend.xp.flip(_before(backend, backend.xp.flip(values, axis=1)), axis=1)


@kernel
def window_moments(strips: Strips, like: Rows, faint: Array, *, length: int) -> Moments:
    """Of each window of some strips, along one axis."""
    backend = strips.backend
    xp, entered = backend.xp, np.tri(length)
    holds = np.hstack([entered, 1 - entered])[:, : strips.rows[0].shape[1]]
    terms = block_sums(Block(*(values[..., None, :] for values in strips.rows)))
    sums = tree_map(
        partial(_window_sums, backend.from_host(holds, backend.wide)), terms, strips.common
    )
    view = View(*(xp.repeat(shift, length, axis=0) for shift in (strips.x_shift, strips.y_shift)))
    moments = from_sums(like, sums, view, backend.wide, length)
    return updated(moments, out_of_range=(moments.out_of_range & faint) | ~moments.totals.usable)


def _window_sums(holds: Array, terms: Array, common: Array) -> Array:
    """For each window, the common sum and the terms of the edge rows that it `holds`."""
    backend, (count, edges) = backend_of(terms), terms.shape[:2]
    xp = backend.xp
    own = holds @ xp.reshape(backend.cast(terms, backend.wide), (count, edges, -1))
    own = backend.cast(own, common.dtype) + xp.reshape(common, (count, 1, -1))
    return xp.reshape(own, (-1, *common.shape[1:]))
