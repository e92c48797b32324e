"""Solve every window: quickly from running sums, and again with care where those were rough."""

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, surely, tree_map, updated
from .._compress.attempt import Goal, factor_moments
from .._compress.merged_windows import Cores, merge_cores, merge_windows
from .._compress.moments import Moments
from .._compress.windows import Strips, cut_strips, strip_shape, window_moments
from .._errors import require_memory
from .._matrix.elementary import gather, joined
from .._matrix.rows import Arrays, Rows
from .._model.penalty import Objective
from .._progress import log, progress_bar
from .._tolerances import WINDOW_ERROR, WINDOW_LEFTOVER_ERROR
from .choose import NORMAL, choose, solve_squared
from .exact.normal import normal_equations
from .solution import Solution, keeps_evidence

# Peaks of memory, as measured on NumPy.
_ROW_COPIES = 7
"""Of the rows, while they are cut into strips or pieces."""
_STRIP_COPIES = 4
"""Of the sums of each strip, at the same time. Under half of both stays to be solved."""
_WINDOW_COPIES = 42
"""Of the factor of each window that is being solved and refined."""


class _Job(NamedTuple):
    rows: Rows
    objective: Objective
    window: int
    padded: int
    """Windows in a block, with the padding."""
    strips: int
    length: int
    """Windows in a strip."""
    step: int
    """Strips that are solved at once."""
    normal: bool
    """Whether the normal equations can solve them."""

    def kept(self, solution: Solution) -> Solution:
        return solution.trimmed(
            self.objective.penalty, keeps_evidence(self.rows, self.rows.sizes[0])
        )


def solve_windows(
    rows: Rows, objective: Objective, window: int, least: int, progress: bool
) -> Solution:
    """One solution for each row. Windows with fewer than `least` rows are skipped."""
    backend, (blocks, per_block, length) = rows.backend, strip_shape(rows, window)
    strips = blocks * per_block
    chunks = math.ceil(strips * length * 4 * _compressed_bytes(rows) / backend.batch_bytes)
    l2 = objective.penalty.l2
    job = _Job(
        rows,
        objective,
        window,
        per_block * length,
        strips,
        length,
        math.ceil(strips / chunks),
        choose(rows, objective) is NORMAL and (l2 is None or l2.shape[-1] == 1),
    )
    block, within = np.divmod(np.arange(rows.sizes[0]), window)
    places = block * job.padded + within  # past the padding
    with rows.sharing():
        solutions, flags, finite = _solve_quickly(job, progress)
        counts = joined([solution.n_rows for solution in solutions], 0)
        short = backend.to_host(counts)[places] < least
        again = np.flatnonzero(backend.to_host(joined(flags, 0))[places] & ~short)
        if len(again) and surely(finite):
            solutions += _solve_carefully(job, again)
            places[again] = strips * length + np.arange(len(again))
    solution = gather(backend.from_host(places), solutions)
    return updated(solution, valid=solution.valid & finite, attempted=backend.from_host(~short))


def _solve_quickly(job: _Job, progress: bool) -> tuple[tuple[Solution, ...], Arrays, Array]:
    """The solutions, which of them are rough, and whether all values are finite."""
    _require_room(job, f"A fit of {job.rows.sizes[0]:,} windows", job.strips * job.length, 0)
    strips, finite, faint = cut_strips(job.rows, window=job.window)
    spans = [slice(s, min(s + job.step, job.strips)) for s in range(0, job.strips, job.step)]
    with progress_bar(progress, total=job.strips, unit="strip") as bar:
        found = job.rows.backend.map(partial(_solve_strips, job, strips, faint, bar), spans)
        solutions, flags = zip(*found, strict=True)
    return solutions, flags, finite


def _solve_strips(
    job: _Job, strips: Strips, faint: Array, bar: Any, span: slice
) -> tuple[Solution, Array]:
    block, within = np.divmod(
        np.arange(span.start * job.length, span.stop * job.length), job.padded
    )
    ends = np.minimum(block * job.window + within, job.rows.sizes[0] - 1)
    rows, objective = job.rows, job.objective.of_problems(ends)
    moments = window_moments(
        tree_map(operator.itemgetter((span, ...)), strips), rows, faint, length=job.length
    )
    goal = Goal(WINDOW_ERROR[rows.single], WINDOW_LEFTOVER_ERROR[rows.single], inflation=math.inf)
    solution, rough = (_by_normal_equations if job.normal else _by_factor)(
        moments, objective, goal=goal
    )
    bar.update(span.stop - span.start)
    return job.kept(solution), rough


def _by_normal_equations(
    moments: Moments, objective: Objective, *, goal: Goal
) -> tuple[Solution, Array]:
    trial = normal_equations(moments, objective, goal=goal)
    return trial.solution, trial.doubtful | moments.out_of_range


def _by_factor(moments: Moments, objective: Objective, *, goal: Goal) -> tuple[Solution, Array]:
    attempt = factor_moments(moments, goal=goal)
    return solve_squared(attempt.compressed, objective), attempt.rotate | attempt.rescale


def _solve_carefully(job: _Job, ends: np.ndarray) -> tuple[Solution, ...]:
    log.debug("merged windows")
    _require_room(job, "Fitting ill-conditioned windows", len(ends), job.strips * job.length)
    cores, chunk = (
        merge_cores(job.rows, job.window, ends, job.objective.intercept),
        job.step * job.length,
    )
    chunks = np.split(ends, range(chunk, len(ends), chunk))
    return tuple(job.rows.backend.map(partial(_solve_merged, job, cores), chunks))


def _solve_merged(job: _Job, cores: Cores, ends: np.ndarray) -> Solution:
    compressed, sums = merge_windows(job.rows, cores, ends)
    return job.kept(solve_squared(compressed, job.objective.of_problems(ends), sums))


def _compressed_bytes(rows: Rows) -> int:
    """The size of one window's factor, with its targets, means and counts."""
    _, p, k = rows.sizes
    return 8 * (p * (p + k) + 3 * (p + k) + 7)


def _require_room(job: _Job, purpose: str, windows: int, solved: int) -> None:
    """To solve so many windows, a few strips at a time, and gather them with those `solved`."""
    rows, (n, p, k), compressed = job.rows, job.rows.sizes, _compressed_bytes(job.rows)
    solution = 8 * ((p + 1) * (k + 3) + 3 * k) + compressed * keeps_evidence(rows, n)
    cutting = (
        _ROW_COPIES * 8 * (p + k + 1) * max(n, windows) + _STRIP_COPIES * job.strips * compressed
    )
    in_hand = min(windows, job.step * job.length * rows.backend.map_width())
    solving = cutting // 2 + _WINDOW_COPIES * in_hand * compressed + windows * solution
    size = max(cutting, solving, (2 * windows + solved + n) * solution)
    require_memory(rows.backend, size, purpose, "Fit a part of the series at a time.")
