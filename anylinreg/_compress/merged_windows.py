"""Compress ill-conditioned windows from factors, where running sums are not accurate enough.

A window is merged from the factor of the rows that it shares with its neighbours, and those of
the few rows at its two edges.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from .._backends import Array, kernel, tree_map
from .._matrix.elementary import gather
from .._matrix.rows import Rows
from .compressed import Compressed, merge
from .precise_sums import PreciseSums, centre_of, precise_sums
from .wide import keep_rows

Summary = tuple[Compressed, PreciseSums]
"""A factor to solve with, and the sums to refine the solution on."""


class Cores(NamedTuple):
    """The rows are cut into pieces. Windows that end in the same piece share a core: the `depth`
    pieces before it. Only the cores are held at once."""

    window: int
    piece: int
    depth: int
    intercept: bool
    last_pieces: np.ndarray | None = None
    summaries: Summary | None = None


def merge_cores(rows: Rows, window: int, ends: np.ndarray, intercept: bool) -> Cores:
    """Those of the windows that end at these rows."""
    n, p, _ = rows.sizes
    piece = 2 * (p + 1)  # so that its factors take less memory than its rows
    if window >= n:  # any longer window holds the same rows, and this one has the least edges
        window = piece * math.ceil(n / piece)
    depth = max(0, window // piece - 1)
    if not depth:
        return Cores(window, piece, depth, intercept)
    lasts = np.unique(ends // piece) - 1
    span = np.arange(max(-1, lasts[0] - depth + 1), lasts[-1] + 1)
    # The pieces that these cores cover, laid end to end, have the same cores.
    covered = span[lasts[np.searchsorted(lasts, span)] - span < depth]
    pieces = _compress_sets(rows, piece * covered[:, None] + np.arange(piece), intercept)
    return Cores(window, piece, depth, intercept, covered, _merge_runs(pieces, depth, intercept))


def merge_windows(rows: Rows, cores: Cores, ends: np.ndarray) -> Summary:
    """The windows that end at some of the rows which the cores were made for."""
    number, within = np.divmod(ends[:, None], cores.piece)
    back, core = np.arange(cores.window - cores.depth * cores.piece), None
    edges = ends[:, None] - np.where(back <= within, back, back + cores.depth * cores.piece)
    if cores.last_pieces is not None:
        places = rows.backend.from_host(np.searchsorted(cores.last_pieces, number[:, 0] - 1))
        core = gather(places, (cores.summaries,))
    return _compress_sets(rows, edges, cores.intercept, core)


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
    parts = [keep_rows(group) for group in groups]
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
    earlier = gather(xp.where(places < 0, 0, places), (earlier,))
    earlier = tree_map(lambda values: xp.where(places[:, None, None] < 0, 0.0, values), earlier)
    compressed = merge(earlier[0], later[0])
    return compressed, later[1].about(centre_of(compressed, intercept)).plus(earlier[1])
