"""Solve every window: quickly from running sums, and again with care where those were rough."""

import math
from collections.abc import Sequence

import numpy as np

from .._backends import Array, tree_map, updated
from .._compress.compressed import Compressed
from .._compress.precise_sums import PreciseSums
from .._compress.windows import careful_compressor, compress_strips, cut_strips, strip_shape
from .._errors import require_memory
from .._matrix.rows import Rows
from .._model.penalty import Options
from .._progress import progress_bar
from .choose import solve_squared
from .solution import Solution, gather_solutions, keeps_evidence

# Peaks of memory, as measured on NumPy.
_ROW_COPIES = 7
"""Of the rows, while they are cut into strips or pieces."""
_STRIP_COPIES = 4
"""Of the sums of each strip, at the same time. Under half of both stays to be solved."""
_WINDOW_COPIES = 36
"""Of the factor of each window that is being solved and refined."""
_DESCENT_COPIES = 140
"""The same where a lasso of several targets may descend, and so keeps a history."""


def solve_windows(
    rows: Rows, options: Options, window: int, least: int, progress: bool
) -> Solution:
    """One solution for each row. Windows with fewer than `least` rows are skipped."""
    backend, n = rows.backend, rows.sizes[0]
    blocks, per_block, length = strip_shape(rows, window)
    count = blocks * per_block
    padded = count * length
    step = math.ceil(count / math.ceil(padded * 4 * _compressed_bytes(rows) / backend.batch_bytes))
    chunk = step * length

    def require_room(purpose: str, windows: int, solved: int) -> None:
        size = _peak_bytes(rows, options, count, chunk, windows, solved)
        require_memory(backend, size, purpose, "Fit a part of the series at a time.")

    def solve(
        compressed: Compressed, sums: PreciseSums | None = None, inverse: Array | None = None
    ) -> Solution:
        solution = solve_squared(compressed, options, inverse, sums)
        return solution if keeps_evidence(rows, n) else updated(solution, evidence=None)

    def solve_quickly() -> tuple[tuple[Solution, ...], tuple[Array, ...], Array]:
        require_room(f"A fit of {n:,} windows", padded, 0)
        strips, finite, faint = cut_strips(rows, window=window)

        def solve_strips(start: int) -> tuple[Solution, Array]:
            some = tree_map(lambda values: values[start : min(start + step, count), ...], strips)
            found, rough = compress_strips(some, rows, faint, length=length)
            bar.update(min(step, count - start))
            return solve(found.compressed, inverse=found.inverse), rough

        with progress_bar(progress, total=count, unit="strip") as bar:
            solutions, flags = zip(*backend.map(solve_strips, range(0, count, step)), strict=True)
        return solutions, flags, finite

    def solve_carefully(ends: np.ndarray) -> tuple[Solution, ...]:
        require_room("Fitting ill-conditioned windows", len(ends), padded)
        compress = careful_compressor(rows, window, ends, options.intercept)
        chunks = np.split(ends, range(chunk, len(ends), chunk))
        return tuple(backend.map(lambda some: solve(*compress(some)), chunks))

    solutions, flags, finite = solve_quickly()
    block, within = np.divmod(np.arange(n), window)
    places = block * (per_block * length) + within  # past the padding

    def on_host(parts: Sequence[Array]) -> np.ndarray:
        return backend.to_host(backend.xp.concat(parts, axis=0))[places]

    short = on_host([solution.n_rows for solution in solutions]) < least
    again = np.flatnonzero(on_host(flags) & ~short)
    if len(again) and backend.surely(finite):
        solutions += solve_carefully(again)
        places[again] = padded + np.arange(len(again))
    solution = gather_solutions(backend.from_host(places), solutions)
    return updated(solution, valid=solution.valid & finite, skipped=backend.from_host(short))


def _compressed_bytes(rows: Rows) -> int:
    """The size of one window's factor, with its targets, means and counts."""
    _, p, k = rows.sizes
    return 8 * (p * (p + k) + 3 * (p + k) + 7)


def _peak_bytes(
    rows: Rows, options: Options, strips: int, chunk: int, windows: int, solved: int
) -> int:
    """The memory to solve `windows`, a `chunk` at a time, and gather them with those `solved`."""
    (n, p, k), compressed = rows.sizes, _compressed_bytes(rows)
    solution = 8 * ((p + 1) * (k + 1) + 2) + compressed * keeps_evidence(rows, n)
    cutting = _ROW_COPIES * 8 * (p + k + 1) * max(n, windows) + _STRIP_COPIES * strips * compressed
    copies = _DESCENT_COPIES if options.l1 is not None and k > 1 else _WINDOW_COPIES
    in_hand = min(windows, chunk * rows.backend.map_width())
    solving = cutting // 2 + copies * in_hand * compressed + windows * solution
    gathering = (2 * windows + solved + n) * solution
    return max(cutting, solving, gathering)
