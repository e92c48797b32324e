"""Sum every window of rows, without ever subtracting a row that has left.

Neighbouring windows form a strip. Each is the core that they all share, and a few rows at its two
edges. Neighbouring cores share a pivot row, so each is a running sum back from that row and a
running sum on from it.
"""

import math
import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from .._backends import Array, Record, backend_of, kernel, tiniest, tree_map, updated
from .._compress.moments import Moments, View, block_sums, from_sums
from .._matrix.elementary import gather
from .._matrix.rows import Arrays, Block, Rows


class Strips(NamedTuple):
    """Runs of consecutive windows, (strips, length). A short one repeats its last window."""

    windows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def part(self, span: slice) -> "Strips":
        return Strips(*(each[span] for each in self))

    def places(self) -> np.ndarray:
        """Of each window, were the strips laid end to end."""
        return np.flatnonzero(np.diff(self.windows.ravel(), prepend=-1))


class Shared(Record):
    """What the windows of each strip have in common."""

    shifts: Arrays
    """X and y of the pivot. Every window holds that row, so it is a fair shift."""
    sums: Arrays
    """Over the core."""


class Edges(Record):
    """The rows that only some windows of a strip hold. One more, the last, stands for the core."""

    holds: Array
    """(strips, length, rows): which of them each window holds. One strip may speak for all."""
    rows: Rows


def cut_strips(rows: Rows, starts: np.ndarray, stops: np.ndarray) -> Strips:
    """Of windows `starts[i]:stops[i]` that are not empty, and whose ends never fall.

    No more rows enter a strip, or leave it, than it has room for windows.
    """
    (n, p, k), count = rows.sizes, len(starts)
    length = max(8, min(16, rows.backend.batch_bytes // (64 * max(p, 1) * (p + k))))
    length = min(length, int((stops - starts).max()))
    started, stopped = (_up_to(each, n + length) for each in (starts, stops))
    limits = np.minimum(started[np.minimum(starts + length, stops - 1)], stopped[stops + length])
    firsts = _hops(np.minimum(limits, np.arange(count) + length))
    lasts = np.append(firsts[1:], count) - 1
    windows = np.minimum(firsts[:, None] + np.arange(length), lasts[:, None])
    return Strips(windows, starts[windows], stops[windows])


def _up_to(values: np.ndarray, most: int) -> np.ndarray:
    """How many values are at most 0, 1, 2 and so on."""
    return np.cumsum(np.bincount(values, minlength=most + 1))


def _hops(following: np.ndarray) -> np.ndarray:
    """0, `following[0]`, the one following that, and so on."""
    visited, place = [], 0
    while place < len(following):
        visited.append(place)
        place = following.item(place)
    return np.array(visited)


@kernel
def check_values(rows: Rows) -> tuple[Array, Array]:
    """Whether every value is finite, and whether any is so small that its square could vanish."""
    xp, (X, y, _), small = rows.backend.xp, rows.load(), tiniest(rows.dtype) ** 0.2
    faint = (xp.any((each < small) & (each > -small) & (each != 0)) for each in (X, y))
    return xp.all(xp.isfinite(X)) & xp.all(xp.isfinite(y)), operator.or_(*faint)


def sum_cores(rows: Rows, strips: Strips) -> Shared:
    starts, stops = strips.starts[:, -1], strips.stops[:, 0]
    firsts = _hops(np.searchsorted(starts, stops))
    pivots = np.repeat(stops[firsts] - 1, np.diff(firsts, append=len(starts)))
    length = strips.windows.shape[1]
    sides = (stops - pivots, 1), (pivots - starts, -1)
    onwards, back = rows.backend.map(lambda side: _running_sums(rows, pivots, *side, length), sides)
    return Shared(_shifts(rows, pivots), tree_map(operator.add, onwards, back))


def _shifts(rows: Rows, pivots: np.ndarray) -> Arrays:
    return _loaded(rows.gather(pivots[:, None]))


@kernel
def _loaded(rows: Rows) -> Arrays:
    return rows.load()[:2]


def _running_sums(
    rows: Rows, pivots: np.ndarray, counts: np.ndarray, way: int, length: int
) -> Arrays:
    """Over `counts` rows from each pivot on; or, if `way` is -1, over as many before it.

    The rows that each sum adds to its neighbour's are cut into pieces of at most `length`.
    """
    backend, pivots, counts = rows.backend, pivots[::way], counts[::way]
    done = np.where(np.diff(pivots, prepend=-1) == 0, np.roll(counts, 1), 0)
    pieces = np.maximum(-((done - counts) // length), 1)
    owners = np.repeat(np.arange(len(pivots)), pieces)
    pivots = pivots[owners]
    steps = (done[owners] + length * _ranks(owners))[:, None] + np.arange(length)
    present = steps < counts[owners, None]
    index = pivots[:, None] + np.where(present, steps if way > 0 else ~steps, 0)
    sums = _piece_sums(rows.gather(index, present), _shifts(rows, pivots))
    ranks, lag = _ranks(pivots), 1
    while lag <= ranks.max():  # each round doubles the number of pieces in a sum
        earlier = np.where(ranks >= lag, np.arange(len(ranks)) - lag, -1)
        sums, lag = _add_earlier(backend.from_host(earlier), sums), 2 * lag
    return gather(backend.from_host((np.cumsum(pieces) - 1)[::way].copy()), (sums,))


def _ranks(keys: np.ndarray) -> np.ndarray:
    """How many equal keys come just before each."""
    places = np.arange(len(keys))
    return places - np.maximum.accumulate(np.where(np.diff(keys, prepend=-1) != 0, places, 0))


@kernel
def _piece_sums(pieces: Rows, shifts: Arrays) -> Arrays:
    return block_sums(pieces.load((shifts[0], shifts[1])))


@kernel
def _add_earlier(places: Array, sums: Arrays) -> Arrays:
    """Add to each entry the one at its place, unless that is -1."""
    xp = backend_of(places).xp
    padded = tree_map(lambda own: xp.concat([xp.zeros_like(own[:1, ...]), own], axis=0), sums)
    return tree_map(operator.add, sums, gather(places + 1, (padded,)))


def gather_edges(rows: Rows, strips: Strips) -> Edges:
    backend, (_, starts, stops) = rows.backend, strips
    core_start, core_stop = starts[:, -1:], stops[:, :1]
    reaches = np.stack([stops - core_stop, core_start - starts])  # outwards from the core
    alike = not backend.compiles and (reaches == reaches[:, :1]).all()
    index, holds = [], []
    for reach, first, way in zip(reaches, (core_stop, core_start - 1), (1, -1), strict=True):
        steps = np.arange(starts.shape[1] if backend.compiles else reach.max())
        needed = steps < reach.max(axis=1, keepdims=True)
        index.append(np.where(needed, first + way * steps, core_start))
        holds.append(steps < reach[: 1 if alike else None, :, None])
    held = np.concatenate([*holds, np.ones((*holds[0].shape[:2], 1), bool)], axis=-1)
    return Edges(backend.from_host(held), rows.gather(np.hstack([*index, core_start])))


@kernel
def window_moments(edges: Edges, shared: Shared, like: Rows, faint: Array) -> Moments:
    """Of each window of some strips, along one axis."""
    backend, length = edges.backend, edges.holds.shape[1]
    xp, block = backend.xp, edges.rows.load((shared.shifts[0], shared.shifts[1]))
    terms = block_sums(Block(*(v[..., None, :] for v in (*block[:2], block.weights_or_ones()))))
    holds = backend.cast(edges.holds[..., :-1], backend.widest_float)
    sums = tree_map(partial(_window_sums, holds), terms, shared.sums)
    view = View(*(xp.repeat(shift, length, axis=0) for shift in shared.shifts))
    moments = from_sums(like, sums, view, backend.widest_float, length)
    return updated(moments, out_of_range=(moments.out_of_range & faint) | ~moments.totals.usable)


def _window_sums(holds: Array, terms: Array, common: Array) -> Array:
    """For each window, the common sum and the terms of the edge rows that it `holds`."""
    backend, (count, edges) = backend_of(terms), terms.shape[:2]
    xp, size = backend.xp, math.prod(common.shape[1:])
    own = (
        holds
        @ xp.reshape(backend.cast(terms, backend.widest_float), (count, edges, size))[:, :-1, :]
    )
    own = backend.cast(own, common.dtype) + xp.reshape(common, (count, 1, size))
    return xp.reshape(own, (count * holds.shape[-2], *common.shape[1:]))
