"""Compress every window of rows, without ever subtracting a row that has left.

Cut the rows into blocks as long as the window. A window is then the tail of one block and the
head of the next, and running sums give every head and tail. Where sums are not accurate
enough, factors of ever longer runs are merged instead.
"""

import math

import numpy as np

from .._backends import Array, Backend, backend_of, kernel, record, tree_map, updated
from .compressed import Compressed, merge
from .factor import compress_rows
from .moments import Goal, Sums, View, from_sums, sums_of_block
from .rows import Rows


@record
class Strips:
    """Runs of consecutive windows, (strips, length, ...), each independent of the others."""

    entering: tuple[Array, Array, Array]
    """X, y and the weight of the row that each window ends at."""
    leaving: tuple[Array, Array, Array] | None
    """The same for the row just before each window; None if windows only grow."""
    common: tuple[Array, ...]
    """The sums over the rows that all windows of a strip share."""
    shifts: tuple[Array, Array]

    @property
    def backend(self) -> Backend:
        return backend_of(self.shifts[0])


def strip_shape(rows: Rows, window: int) -> tuple[int, int, int]:
    """How many blocks, strips in a block, and windows in a strip. Blocks are padded to fit."""
    n, p, k = rows.sizes
    strips = math.ceil(window / max(8, min(128, rows.backend.batch_bytes // (64 * p * (p + k)))))
    return math.ceil(n / window), strips, math.ceil(window / strips)


@kernel
def cut_strips(rows: Rows, *, window: int) -> tuple[Strips, Array]:
    """The strips, and whether every value is finite."""
    backend = rows.backend
    xp = backend.xp
    blocks, strips, length = strip_shape(rows, window)

    def origin(values: Array, large: bool) -> Array | None:
        return (
            backend.cast(xp.max(values[..., :, :], axis=0, keepdims=True), backend.wide)
            if large
            else None
        )

    x_large, y_large = rows.large_integers
    origins = (
        backend.from_host([rows.base]) if rows.base else origin(rows.X, x_large),
        origin(rows.y, y_large),
    )
    X, y, weights = rows.whole(origins)
    finite = xp.all(xp.isfinite(X)) & xp.all(xp.isfinite(y))

    def pad(values: Array, size: int) -> Array:
        blank = backend.full(
            (*values.shape[:-2], size - values.shape[-2], values.shape[-1]), 0.0, values.dtype
        )
        return xp.concat([values, blank], axis=-2)

    def in_blocks(values: Array) -> Array:
        return pad(xp.reshape(pad(values, blocks * window), (blocks, window, -1)), strips * length)

    def in_strips(values: Array) -> Array:
        return xp.reshape(values, (blocks, strips, length, -1))

    def earlier(values: Array) -> Array:
        return xp.concat([xp.zeros_like(values[:1, ...]), values[:-1, ...]], axis=0)

    X, y, weights = map(in_blocks, (X, y, xp.ones_like(y[:, :1]) if weights is None else weights))
    # Every window that ends in a block holds that block's first row, so it is a fair shift.
    first = xp.argmax(backend.cast(weights > 0, backend.index), axis=-2, keepdims=True)
    shifts = tuple(
        xp.take_along_axis(v, xp.broadcast_to(first, (blocks, 1, v.shape[-1])), axis=-2)
        for v in (X, y)
    )
    entering, leaving = tuple(map(in_strips, (X - shifts[0], y - shifts[1], weights))), None
    common = [_before(backend, total) for total in sums_of_block(backend, *entering)]
    if blocks > 1:
        leaving = tuple(
            map(in_strips, (earlier(X) - shifts[0], earlier(y) - shifts[1], earlier(weights)))
        )
        common = [
            c + _after(backend, total)
            for c, total in zip(common, sums_of_block(backend, *leaving), strict=True)
        ]
    shifts = tuple(
        xp.broadcast_to((s if o is None else s + o)[:, None, ...], (blocks, strips, *s.shape[1:]))
        for s, o in zip(shifts, origins, strict=True)
    )
    cut = Strips(entering, leaving, tuple(common), shifts)
    return tree_map(lambda values: xp.reshape(values, (-1, *values.shape[2:])), cut), finite


def _before(backend: Backend, values: Array) -> Array:
    """Along axis 1, the sum of the entries before each."""
    return backend.xp.cumulative_sum(values[:, :-1, ...], axis=1, include_initial=True)


def _after(backend: Backend, values: Array) -> Array:
    return backend.xp.flip(_before(backend, backend.xp.flip(values, axis=1)), axis=1)


@kernel
def compress_strips(strips: Strips, like: Rows) -> tuple[Compressed, Array]:
    """Each window of some strips along one axis, and which of them are too rough."""
    backend = strips.backend
    xp = backend.xp

    def terms(rows: tuple[Array, ...]) -> tuple[Array, ...]:
        return sums_of_block(backend, *(values[..., None, :] for values in rows))

    sums = [
        xp.cumulative_sum(term, axis=1) + common[:, None, ...]
        for term, common in zip(terms(strips.entering), strips.common, strict=True)
    ]
    if strips.leaving is not None:
        sums = [
            total + _after(backend, term)
            for total, term in zip(sums, terms(strips.leaving), strict=True)
        ]
    length = sums[0].shape[1]
    view = View(*(xp.repeat(shift, length, axis=0) for shift in strips.shifts))
    flat = Sums(*(xp.reshape(total, (-1, *total.shape[2:])) for total in sums))
    goal = Goal(1e-4, 1e-2) if like.dtype == xp.float32 else Goal(1e-9, 1e-7)
    found = from_sums(like, flat, view, backend.wide, length, goal)
    return found.compressed, found.rotate | found.rescale


def compress_windows_carefully(rows: Rows, window: int) -> Compressed:
    """Each window by merges, in a number of rounds that grows with the logarithm of its length."""
    n = rows.sizes[0]
    runs, result, covered, size = _single_rows(rows), None, 0, 1
    window = min(window, 1 << (n - 1).bit_length())
    while covered < window:
        if window & size:
            result = (
                runs
                if result is None
                else _join_earlier(runs, result, rows.backend.from_host(covered))
            )
            covered += size
        if covered < window:
            runs, size = _join_earlier(runs, runs, rows.backend.from_host(size)), 2 * size
    assert result is not None
    return result


def _single_rows(rows: Rows) -> Compressed:
    """One problem for each row, with a square factor of zeros."""
    backend, (n, p, k) = rows.backend, rows.sizes
    singles = compress_rows(rows.gather(np.arange(n)[:, None]), Goal(1.0, 1.0))
    return updated(
        singles,
        factor=backend.full((n, p, p), 0.0, backend.wide),
        targets=backend.full((n, p, k), 0.0, backend.wide),
    )


@kernel
def _join_earlier(earlier: Compressed, later: Compressed, lag: Array) -> Compressed:
    """Merge entry i - lag of one stack, where there is one, with entry i of the other."""
    backend = later.backend
    xp = backend.xp
    places = backend.arange(later.batch[0]) - lag
    exists = places >= 0
    return merge(
        tree_map(
            lambda v: xp.where(
                exists[:, None, None], xp.take(v, xp.where(exists, places, 0), axis=0), 0.0
            ),
            earlier,
        ),
        later,
    )
