"""Solve every window: quickly from running sums, and again with care where those were rough."""

import math
from collections.abc import Sequence

import numpy as np

from .._backends import Array, tree_map, updated
from .._core.compressed import Compressed
from .._core.errors import require_memory
from .._core.options import Options
from .._core.progress import progress_bar
from .._core.rows import Rows
from .._core.windows import compress_strips, compress_windows_carefully, cut_strips, strip_shape
from .solution import Solution, gather_solutions, keeps_evidence
from .squared import solve_squared


def solve_windows(
    rows: Rows, options: Options, window: int, least: int, progress: bool
) -> Solution:
    """One solution for each row. Windows with fewer than `least` rows are skipped."""
    backend, (n, p, k) = rows.backend, rows.sizes
    blocks, per_block, length = strip_shape(rows, window)
    count, factor_bytes = blocks * per_block, 8 * p * (p + k)
    size = 24 * n * p * k + 64 * rows.values + 3 * count * factor_bytes
    require_memory(backend, size, f"A fit of {n:,} windows", "Fit a part of the series at a time.")
    strips, finite, faint = cut_strips(rows, window=window)
    step = math.ceil(count / math.ceil(count * length * 4 * factor_bytes / backend.batch_bytes))

    def solve(compressed: Compressed, inverse: Array | None = None) -> Solution:
        solution = solve_squared(compressed, options, inverse)
        return solution if keeps_evidence(rows, n) else updated(solution, evidence=None)

    def solve_strips(start: int) -> tuple[Solution, Array]:
        some = tree_map(lambda values: values[start : min(start + step, count), ...], strips)
        found, rough = compress_strips(some, rows, faint, length=length)
        bar.update(min(step, count - start))
        return solve(found.compressed, found.inverse), rough

    def solve_again(ends: np.ndarray) -> Solution:
        """The rows that these windows cover, laid end to end, have the same windows."""
        span = np.arange(max(0, ends[0] - window + 1), ends[-1] + 1)
        needed = span[ends[np.searchsorted(ends, span)] - span < window]
        size, remedy = 16 * len(needed) * factor_bytes, "Use a shorter window or fewer columns."
        require_memory(backend, size, "Fitting ill-conditioned windows", remedy)
        compressed = compress_windows_carefully(rows.gather(needed), window)
        return solve(backend.gather([compressed], backend.from_host(np.searchsorted(needed, ends))))

    with progress_bar(progress, total=count, unit="strip") as bar:
        solutions, flags = zip(*backend.map(solve_strips, range(0, count, step)), strict=True)
    block, within = np.divmod(np.arange(n), window)
    places = block * (per_block * length) + within  # past the padding

    def on_host(parts: Sequence[Array]) -> np.ndarray:
        return backend.to_host(backend.xp.concat(parts, axis=0))[places]

    short = on_host([solution.n_rows for solution in solutions]) < least
    again = np.flatnonzero(on_host(flags) & ~short)
    if len(again) and backend.surely(finite):
        most = max(4 * window, step * length)
        solutions += tuple(backend.map(solve_again, np.split(again, range(most, len(again), most))))
        places[again] = count * length + np.arange(len(again))
    solution = gather_solutions(backend.from_host(places), solutions)
    return updated(solution, valid=solution.valid & finite, skipped=backend.from_host(short))
