"""Compress every window of rows, without ever subtracting a row that has left.

Cut the rows into blocks as long as the window. A window is then the tail of one block and the
head of the next, and running sums give every head and tail. Where sums are not accurate
enough, a window is merged from factors instead: one of the rows that it shares with its
neighbours, and those of the few rows at its two edges.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from .._backends import Array, Backend, backend_of, kernel, record, tree_map
from .._matrix.precision import difference
from .._matrix.rows import Rows
from .compressed import Compressed, merge
from .factor import compress_rows
from .moments import Attempt, Goal, Sums, View, from_sums, sums_of_block
from .precise_sums import PreciseSums, centre_of, precise_sums


@record
class Strips:
    """Runs of consecutive windows, (strips, ...), each independent of the others."""

    rows: tuple[Array, ...]
    """X, y and the weight of the row that each window ends at; and then, unless windows only
    grow, of the row just before each window."""
    common: tuple[Array, ...]
    """The sums over the rows that all windows of a strip share."""
    shifts: tuple[Array, ...]

    @property
    def backend(self) -> Backend:
        return backend_of(self.shifts[0])


def strip_shape(rows: Rows, window: int) -> tuple[int, int, int]:
    """How many blocks, strips in a block, and windows in a strip. Blocks are padded to fit."""
    n, p, k = rows.sizes
    strips = math.ceil(window / max(8, min(24, rows.backend.batch_bytes // (64 * p * (p + k)))))
    return math.ceil(n / window), strips, math.ceil(window / strips)


@kernel
def cut_strips(rows: Rows, *, window: int) -> tuple[Strips, Array, Array]:
    """The strips; whether every value is finite; and whether any is so small that its square
    could vanish."""
    backend = rows.backend
    xp, (blocks, strips, length) = backend.xp, strip_shape(rows, window)
    base = backend.from_host([rows.base]) if rows.base else None
    block = rows.whole((base, None))
    X, y, _ = block
    finite = xp.all(xp.isfinite(X)) & xp.all(xp.isfinite(y))
    small = backend.tiny(rows.dtype) ** 0.2
    faint = xp.any((xp.abs(X) < small) & (X != 0)) | xp.any((xp.abs(y) < small) & (y != 0))

    def pad(values: Array, size: int) -> Array:
        *lead, count, columns = values.shape
        blank = backend.full((*lead, size - count, columns), 0.0, values.dtype)
        return xp.concat([values, blank], axis=-2)

    def in_blocks(values: Array) -> Array:
        return pad(xp.reshape(pad(values, blocks * window), (blocks, window, -1)), strips * length)

    def earlier(values: Array) -> Array:
        return xp.concat([xp.zeros_like(values[:1, ...]), values[:-1, ...]], axis=0)

    def in_strips(values: Array) -> Array:
        return xp.reshape(values, (blocks, strips, length, -1))

    def for_each_strip(shift: Array) -> Array:
        return xp.broadcast_to(shift[:, None, ...], (blocks, strips, *shift.shape[1:]))

    X, y, weights, *lost = map(in_blocks, (X, y, block.weights_or_ones(), *_lost_in_casting(rows)))
    # Every window that ends in a block holds that block's first row, so it is a fair shift.
    first = xp.argmax(backend.cast(weights > 0, backend.index), axis=-2, keepdims=True)
    x_shift, y_shift = (backend.pick_rows(values, first)[:, 0, ...] for values in (X, y))

    def measured(move: Callable[[Array], Array]) -> tuple[Array, ...]:
        found = [move(X) - x_shift, move(y) - y_shift]
        if lost:
            found = [values + move(rest) for values, rest in zip(found, lost, strict=True)]
        return tuple(map(in_strips, (*found, move(weights))))

    edges = measured(lambda values: values)
    common = tuple(_before(backend, total) for total in sums_of_block(backend, *edges))
    if blocks > 1:
        leaving = measured(earlier)
        tails = sums_of_block(backend, *leaving)
        common = tree_map(lambda head, tail: head + _after(backend, tail), common, tails)
        edges = tree_map(lambda *both: xp.concat(both, axis=-2), edges, leaving)
    shifts = x_shift if base is None else x_shift + base, y_shift
    cut = Strips(edges, common, tuple(map(for_each_strip, shifts)))
    return tree_map(lambda values: xp.reshape(values, (-1, *values.shape[2:])), cut), finite, faint


def _lost_in_casting(rows: Rows) -> tuple[Array, ...]:
    """What X and y lose as floats, if either holds large integers; else nothing."""
    backend = rows.backend

    def lost(values: Array, large: bool) -> Array:
        if not large:
            return backend.full(values.shape, 0.0, backend.wide)
        return difference(backend, values[..., :, :], backend.cast(values[..., :, :], backend.wide))

    x_large, y_large = rows.large_integers[0] and not rows.base, rows.large_integers[1]
    return (lost(rows.X, x_large), lost(rows.y, y_large)) if x_large or y_large else ()


def _before(backend: Backend, values: Array) -> Array:
    """Along axis 1, the sum of the entries before each."""
    return backend.xp.cumulative_sum(values[:, :-1, ...], axis=1, include_initial=True)


def _after(backend: Backend, values: Array) -> Array:
    return backend.xp.flip(_before(backend, backend.xp.flip(values, axis=1)), axis=1)


@kernel
def compress_strips(
    strips: Strips, like: Rows, faint: Array, *, length: int
) -> tuple[Attempt, Array]:
    """Each window of some strips along one axis, and which of them are too rough."""
    backend = strips.backend
    xp, (count, edges, _) = backend.xp, strips.rows[0].shape
    entered = np.tri(length)
    holds = backend.from_host(np.hstack([entered, 1 - entered])[:, :edges], backend.wide)

    def totals(terms: Array, common: Array) -> Array:
        own = holds @ xp.reshape(backend.cast(terms, backend.wide), (count, edges, -1))
        own = backend.cast(own, common.dtype) + xp.reshape(common, (count, 1, -1))
        return xp.reshape(own, (count * length, *common.shape[1:]))

    terms = sums_of_block(backend, *(values[..., None, :] for values in strips.rows))
    sums = Sums(*map(totals, terms, strips.common))
    view = View(*(xp.repeat(shift, length, axis=0) for shift in strips.shifts))
    goal = Goal(1e-4, 1e-2) if like.dtype == xp.float32 else Goal(1e-10, 1e-7)
    found = from_sums(like, sums, view, backend.wide, length, goal)
    return found, found.rotate | (found.rescale & faint) | ~found.compressed.usable


Summary = tuple[Compressed, PreciseSums]
"""A factor to solve with, and the sums to refine the solution on."""


def careful_compressor(
    rows: Rows, window: int, wanted: np.ndarray, intercept: bool
) -> Callable[[np.ndarray], Summary]:
    """A function that compresses, by merges, the windows that end at some of the `wanted` rows.

    The rows are cut into pieces. Windows that end in the same piece share a core: the `depth`
    pieces before it. Only the cores are held at once.
    """
    backend, (n, p, _) = rows.backend, rows.sizes
    piece = 2 * (p + 1)  # so that its factors take less memory than its rows
    if window >= n:  # any longer window holds the same rows, and this one has the least edges
        window = piece * math.ceil(n / piece)
    depth = max(0, window // piece - 1)
    if depth:
        lasts = np.unique(wanted // piece) - 1
        span = np.arange(max(-1, lasts[0] - depth + 1), lasts[-1] + 1)
        # The pieces that these cores cover, laid end to end, have the same cores.
        covered = span[lasts[np.searchsorted(lasts, span)] - span < depth]
        pieces = _compress_sets(rows, piece * covered[:, None] + np.arange(piece), intercept)
        cores = _merge_runs(pieces, depth, intercept)

    def compress(ends: np.ndarray) -> Summary:
        number, within = np.divmod(ends[:, None], piece)
        back = np.arange(window - depth * piece)
        edges = ends[:, None] - np.where(back <= within, back, back + depth * piece)
        if not depth:
            return _compress_sets(rows, edges, intercept)
        places = backend.from_host(np.searchsorted(covered, number[:, 0] - 1))
        return _compress_sets(rows, edges, intercept, backend.gather([cores], places))

    return compress


def _compress_sets(
    rows: Rows, index: np.ndarray, intercept: bool, core: Summary | None = None
) -> Summary:
    """Merge the rows on each line of `index`, but for negative entries, with a `core`.

    They are taken p + 1 at a time. So few rows are their own factor, which loses nothing.
    """
    size = rows.sizes[1] + 1
    index = np.pad(index, ((0, 0), (0, -index.shape[1] % size)), constant_values=-1)
    # Padding repeats a row of its own set, for another might be far out of scale.
    sets = rows.gather(np.where(index < 0, np.maximum(index[:, :1], 0), index), index >= 0)
    groups = (sets.take(slice(start, start + size)) for start in range(0, index.shape[1], size))
    parts = [compress_rows(group, Goal(1.0, 1.0)) for group in groups]
    compressed = merge(*parts) if core is None else merge(core[0], *parts)
    return compressed, _sums_of_sets(sets, compressed, core and core[1], intercept=intercept)


@kernel
def _sums_of_sets(
    sets: Rows, compressed: Compressed, core: PreciseSums | None, *, intercept: bool
) -> PreciseSums:
    sums = precise_sums(sets, centre_of(compressed, intercept))
    return sums if core is None else sums.plus(core)


def _merge_runs(runs: Summary, length: int, intercept: bool) -> Summary:
    """Merge the `length` entries that end at each, in about log₂(length) rounds."""
    backend, count, result, covered, size = runs[0].backend, runs[0].batch[0], None, 0, 1
    if length >= count:
        length = 1 << (count - 1).bit_length()
    join = functools.partial(_join_earlier, intercept=intercept)
    while covered < length:
        if length & size:
            result = runs if result is None else join(backend.from_host(covered), runs, result)
            covered += size
        if covered < length:
            runs, size = join(backend.from_host(size), runs, runs), 2 * size
    assert result is not None
    return result


@kernel
def _join_earlier(lag: Array, earlier: Summary, later: Summary, *, intercept: bool) -> Summary:
    """Merge entry i - lag of one stack, where there is one, with entry i of the other."""
    backend = later[0].backend
    xp = backend.xp
    places = backend.arange(later[0].batch[0]) - lag
    exists = places >= 0

    def delayed(values: Array) -> Array:
        moved = xp.take(values, xp.where(exists, places, 0), axis=0)
        return xp.where(exists[:, None, None], moved, 0.0)

    earlier = tree_map(delayed, earlier)
    compressed = merge(earlier[0], later[0])
    return compressed, later[1].about(centre_of(compressed, intercept)).plus(earlier[1])
