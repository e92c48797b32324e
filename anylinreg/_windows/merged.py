"""Compress ill-conditioned windows from factors, where running sums are not accurate enough.

A window is merged from the factor of the rows that it shares with its neighbours, and those of
the few rows at its two edges.
"""

import functools
from typing import NamedTuple

import numpy as np

from .._backends import Array, kernel, tree_map
from .._compress.compressed import Compressed, merge
from .._compress.precise_sums import PreciseSums, centre_of, precise_sums
from .._compress.wide import keep_rows
from .._matrix.elementary import gather
from .._matrix.rows import Rows

Summary = tuple[Compressed, PreciseSums]
"""A factor to solve with, and the sums to refine the solution on."""


class Cores(NamedTuple):
    """The rows are cut into pieces. The core of a window is the whole pieces before its last row.

    Many windows have the same one, and only the cores are held at once.
    """

    bounds: np.ndarray
    """(windows, 4): where each starts, where its core starts and stops, and where it stops."""
    intercept: bool
    places: np.ndarray | None = None
    """Of each window's core among the summaries; -1 if it has none."""
    summaries: Summary | None = None


def merge_cores(rows: Rows, starts: np.ndarray, stops: np.ndarray, intercept: bool) -> Cores:
    """Those of the windows `starts[i]:stops[i]`, which are not empty."""
    piece = 2 * (rows.sizes[1] + 1)  # so that its factors take less memory than its rows
    first, last = -(-starts // piece), (stops - 1) // piece
    cored = first < last
    inner = (np.where(cored, each * piece, starts) for each in (first, last))
    bounds = np.column_stack([starts, *inner, stops])
    if not cored.any():
        return Cores(bounds, intercept)
    places, size = np.full(len(starts), -1), last.max() + 1
    keys, places[cored] = np.unique((first * size + last)[cored], return_inverse=True)
    first, last = np.divmod(keys, size)
    # The pieces that these cores cover, laid end to end, have the same cores.
    depths = np.cumsum(np.bincount(first, minlength=size) - np.bincount(last, minlength=size))
    covered = np.flatnonzero(depths)
    pieces = _compress_sets(rows, piece * covered[:, None] + np.arange(piece), intercept)
    summaries = _merge_runs(pieces, np.searchsorted(covered, last - 1), last - first, intercept)
    return Cores(bounds, intercept, places, summaries)


def merge_windows(rows: Rows, cores: Cores, span: slice) -> Summary:
    """Some of the windows that the cores were made for."""
    start, core_start, core_stop, stop = cores.bounds[span].T[..., None]
    back, core = stop - 1 - np.arange((stop - core_stop + core_start - start).max()), None
    edges = np.where(back >= core_stop, back, back - (core_stop - core_start))
    if cores.places is not None and cores.summaries is not None:
        core = _picked(rows.backend.from_host(cores.places[span]), cores.summaries)
    return _compress_sets(rows, np.where(edges >= start, edges, -1), cores.intercept, core)


def _compress_sets(
    rows: Rows, index: np.ndarray, intercept: bool, core: Summary | None = None
) -> Summary:
    """Merge the rows on each line of `index`, but for negative entries, with a `core`.

    They are taken p + 1 at a time. So few rows are their own factor, which loses nothing.
    """
    size = rows.sizes[1] + 1
    index = np.pad(index, ((0, 0), (0, -index.shape[1] % size)), constant_values=-1)
    # Padding repeats a row of its own set, for another might be far out of scale.
    sets = rows.gather(np.where(index < 0, index[:, :1], index), index >= 0)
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


def _merge_runs(runs: Summary, ends: np.ndarray, lengths: np.ndarray, intercept: bool) -> Summary:
    """Merge the `lengths[i]` entries that end at `ends[i]`, from runs that double in size."""
    place, count, size = runs[0].backend.from_host, runs[0].batch[0], 1
    join = functools.partial(_join_earlier, intercept=intercept)
    result, ends, left = _picked(place(ends), runs), ends - 1, lengths - 1
    while left.any():
        if (taken := left & size).any():
            result = join(place(np.where(taken, ends, -1)), runs, result)
            ends, left = ends - taken, left - taken
        if left.any():
            runs, size = join(place(np.arange(count) - size), runs, runs), 2 * size
    return result


@kernel
def _picked(places: Array, summaries: Summary) -> Summary:
    """The entries at some places. A negative place gives the summary of no rows."""
    xp = summaries[0].backend.xp
    found = gather(xp.where(places < 0, 0, places), (summaries,))
    return tree_map(lambda values: xp.where(places[:, None, None] < 0, 0.0, values), found)


@kernel
def _join_earlier(places: Array, earlier: Summary, later: Summary, *, intercept: bool) -> Summary:
    """Merge entry `places[i]` of one stack with entry i of the other."""
    earlier = _picked(places, earlier)
    compressed = merge(earlier[0], later[0])
    return compressed, later[1].about(centre_of(compressed, intercept)).plus(earlier[1])
