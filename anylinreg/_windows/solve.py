"""Solve every window: quickly from running sums, and again with care where those were
inaccurate."""

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, kernel, surely, tree_map, updated
from .._compress.attempt import Goal, factor_moments
from .._compress.moments import Moments
from .._errors import NO_ROWS, require_memory
from .._inputs.windows import Windows
from .._matrix.batches import spans
from .._matrix.elementary import gather, joined
from .._matrix.rows import Arrays, Rows
from .._objective.penalty import Objective
from .._progress import log, progress_bar
from .._solvers.choose import NORMAL, choose_for_windows, solve_squared
from .._solvers.direct.normal import factor_normal_equations
from .._solvers.direct.system import as_solution, solve
from .._solvers.solution import Solution
from .._tolerances import WINDOW_ERROR, WINDOW_LEFTOVER_ERROR
from .batched_cholesky import solve_batched
from .merged import Cores, merge_cores, merge_windows
from .sums import (
    Shared,
    Strips,
    check_values,
    cut_strips,
    gather_edges,
    sum_cores,
    window_moments,
)

WINDOW_STATISTICS_BYTES = 1 << 25
"""Windows keep theirs up to this. More would dwarf the result, and `infer` can make them again."""

# Peaks of memory, as measured on NumPy.
_ROW_COPIES = 7
"""Of the rows, while they are cut into strips or pieces."""
_STRIP_COPIES = 4
"""Of the sums of each strip, at the same time. Under half of both stays to be solved."""
_WINDOW_COPIES = 42
"""Of the factor of each window that is being solved and refined."""
_BATCHED_COPIES = 8
"""Likewise, of each that is being solved by a batched Cholesky."""


class _Job(NamedTuple):
    rows: Rows
    """Those that count, in the order of the windows."""
    objective: Objective
    """In that order too."""
    strips: Strips
    method: str
    """From `choose_for_windows`."""
    statistics: bool
    """Whether to keep the factors."""

    @property
    def batched(self) -> bool:
        return self.method == "batched Cholesky"

    def step(self, lean: bool) -> int:
        """Strips that are solved at once. A `lean` solver has room for more."""
        size = self.strips.windows.size * _compressed_bytes(self.rows) * (0.6 if lean else 4)
        return math.ceil(len(self.strips.windows) / math.ceil(size / self.rows.backend.batch_bytes))

    def chunk(self, lean: bool) -> int:
        """Likewise, windows."""
        return self.step(lean) * self.strips.windows.shape[1]


def has_small_factors(rows: Rows) -> bool:
    """Whether a factor for the window of every row takes little memory."""
    return rows.sizes[0] * _compressed_bytes(rows) <= WINDOW_STATISTICS_BYTES


def solve_windows(
    rows: Rows, objective: Objective, windows: Windows, statistics: bool, progress: bool = False
) -> Solution:
    """One solution for each row. Windows with too few rows are not `attempted`."""
    backend, order = rows.backend, windows.order
    rows, starts, stops = _without_deleted(rows, windows)
    counts = stops - starts
    stops = np.maximum(stops, 1)
    starts = np.minimum(starts, stops - 1)  # an empty window borrows a row, and is not attempted
    objective, strips = objective.of_problems(order), cut_strips(rows, starts, stops)
    job = _Job(rows, objective, strips, choose_for_windows(rows, objective), statistics)
    places = job.strips.places()
    with rows.sharing():
        _require_room(job, f"A fit of {len(order):,} windows", job.strips.windows.size, 0)
        job = job._replace(rows=updated(rows, X=rows.X.dense()))
        finite, faint = check_values(job.rows)
        solutions, flags = _solve_quickly(job, faint, progress)
        inaccurate = backend.to_host(joined(flags, 0))[places, 0, 0]
        again = np.flatnonzero(inaccurate & (counts >= windows.least))
        if len(again) and surely(finite):
            solutions += _solve_carefully(job, again, starts[again], stops[again])
            places[again] = job.strips.windows.size + np.arange(len(again))
    of_row = np.empty_like(order)
    of_row[order] = np.arange(len(order))
    places, counts = backend.from_host(places[of_row]), counts[of_row, None, None]
    # An array at a time, so that only one is held twice.
    solution = tree_map(lambda *parts: gather(places, parts), *solutions)
    return updated(
        solution,
        n_rows=backend.from_host(counts, backend.index),
        valid=solution.valid & finite,
        attempted=backend.from_host(counts >= windows.least),
    )


def _without_deleted(rows: Rows, windows: Windows) -> tuple[Rows, np.ndarray, np.ndarray]:
    """The rows that count, in the order of the windows; and where each starts and stops there."""
    counts = ~rows.deleted()[windows.order]
    if not counts.any():
        raise ValueError(NO_ROWS)
    kept, before = windows.order[counts], np.append(0, np.cumsum(counts))
    if not np.array_equal(kept, np.arange(rows.sizes[0])):
        rows = rows.gather(kept)
    return rows, before[windows.starts], before[windows.stops]


def _solve_quickly(job: _Job, faint: Array, progress: bool) -> tuple[tuple[Solution, ...], Arrays]:
    """The solutions, and which of them are inaccurate."""
    shared, count = sum_cores(job.rows, job.strips), len(job.strips.windows)
    each = spans(count, job.step(job.batched))
    with progress_bar(progress, total=count, unit="strip") as bar:
        found = job.rows.backend.map(partial(_solve_strips, job, shared, faint, bar), each)
        solutions, flags = zip(*found, strict=True)
    return solutions, flags


def _solve_strips(
    job: _Job, shared: Shared, faint: Array, bar: Any, span: slice
) -> tuple[Solution, Array]:
    rows, strips = job.rows, job.strips.part(span)
    objective = job.objective.of_problems(strips.windows.ravel())
    shared = tree_map(operator.itemgetter((span, ...)), shared)
    goal = Goal(WINDOW_ERROR[rows.single], WINDOW_LEFTOVER_ERROR[rows.single], inflation=math.inf)
    edges, like = gather_edges(rows, strips), rows.take(slice(0, 1))
    if job.batched:
        solution, inaccurate = solve_batched(like, edges, shared, faint, goal, job.statistics)
    else:
        method = _by_normal_equations if job.method == NORMAL.name else _by_factor
        solution, inaccurate = method(
            window_moments(edges, shared, like, faint), objective, goal=goal
        )
    bar.update(span.stop - span.start)
    return solution.trimmed(job.objective.penalty, job.statistics), inaccurate


@kernel
def _by_normal_equations(
    moments: Moments, objective: Objective, *, goal: Goal
) -> tuple[Solution, Array]:
    system, _, doubtful = factor_normal_equations(moments, objective, goal=goal)
    return as_solution(system, solve(system)), doubtful | system.residual_lost


def _by_factor(moments: Moments, objective: Objective, *, goal: Goal) -> tuple[Solution, Array]:
    attempt = factor_moments(moments, goal=goal)
    return solve_squared(attempt.compressed, objective), attempt.failed | attempt.rescale


def _solve_carefully(
    job: _Job, windows: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> tuple[Solution, ...]:
    log.debug("merged windows")
    _require_room(job, "Fitting ill-conditioned windows", len(windows), job.strips.windows.size)
    cores = merge_cores(job.rows, starts, stops, job.objective.intercept)
    each = spans(len(windows), job.chunk(lean=False))
    return tuple(job.rows.backend.map(partial(_solve_merged, job, cores, windows), each))


def _solve_merged(job: _Job, cores: Cores, windows: np.ndarray, span: slice) -> Solution:
    compressed, sums = merge_windows(job.rows, cores, span)
    solution = solve_squared(compressed, job.objective.of_problems(windows[span]), sums)
    return solution.trimmed(job.objective.penalty, job.statistics)


def _compressed_bytes(rows: Rows) -> int:
    """The size of one window's factor, with its targets, means and counts."""
    _, p, k = rows.sizes
    return 8 * (p * (p + k) + 3 * (p + k) + 7)


def _require_room(job: _Job, purpose: str, windows: int, solved: int) -> None:
    """To solve so many windows, a few strips at a time, and gather them with those `solved`."""
    rows, (n, p, k), compressed = job.rows, job.rows.sizes, _compressed_bytes(job.rows)
    solution = 8 * ((p + 1) * (k + 3) + 3 * k) + compressed * job.statistics
    sums = _STRIP_COPIES * len(job.strips.windows) * compressed
    cutting = _ROW_COPIES * 8 * (p + k + 1) * max(n, windows) + sums
    lean = job.batched and not solved
    in_hand = min(windows, job.chunk(lean) * rows.backend.map_width())
    copies = _BATCHED_COPIES if lean else _WINDOW_COPIES
    solving = cutting // 2 + copies * in_hand * compressed + windows * solution
    size = max(cutting, solving, (2 * windows + solved + n) * solution)
    require_memory(rows.backend, size, purpose, "Fit a part of the series at a time.")
