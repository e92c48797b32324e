"""`fit_rolling`: one fit for the window that ends at each row."""

import math
import numbers
from typing import Any

import numpy as np

from .._backends import Array, kernel, public, tree_map, updated
from .._core.compressed import Compressed
from .._core.errors import require_memory
from .._core.model import LinearModel
from .._core.options import Options
from .._core.progress import progress_bar
from .._core.rows import Rows
from .._core.windows import compress_strips, compress_windows_carefully, cut_strips, strip_shape
from .._solvers.solution import Solution, keeps_evidence
from .._solvers.squared import solve_squared
from .request import read_request


@public
def fit_rolling(
    X: Any,
    y: Any,
    window: int | None,
    *,
    weights: Any = None,
    fit_intercept: bool = True,
    l1: Any = 0,
    l2: Any = 0,
    scale_penalty: bool = False,
    missing: str = "raise",
    min_rows: int | None = None,
    progress: bool = False,
) -> LinearModel:
    """Fit the last `window` rows at each row; with `window=None`, all rows so far.

    Entry i of the model sees no row after i. It is NaN if its window has fewer than `min_rows`
    rows that count: by default the whole window or, when expanding, one for each parameter.
    The options are those of `fit`.
    """
    request = read_request(X, y, weights, fit_intercept, l1, l2, scale_penalty, missing)
    rows = request.require_single("fit_rolling")
    backend, (n, p, k) = rows.backend, rows.sizes
    for name, value in (("window", window), ("min_rows", min_rows)):
        if value is not None and not (isinstance(value, numbers.Integral) and value >= 1):
            raise ValueError(f"{name} must be a positive number of rows, or None; got {value!r}.")
    least = int(min_rows or window or p + fit_intercept)
    if window is not None and least > window:
        raise ValueError(
            f"min_rows={min_rows} is more than window={window}, so no window would be fitted. Lower it."
        )
    length = min(int(window or n), n)
    size = 8 * (
        3 * n * p * k + 8 * rows.values + 3 * math.prod(strip_shape(rows, length)[:2]) * p * (p + k)
    )
    require_memory(backend, size, f"A fit of {n:,} windows", "Fit a part of the series at a time.")

    def solve(rows: Rows, options: Options) -> tuple[Solution, Array]:
        with rows.sharing():
            return _solve_windows(rows, options, length, least, progress)

    solution, finite = backend.solve(solve, rows, request.options, gradient="fit_rolling")
    request.require_valid(finite)
    return request.iterated_model(solution, "window")


def _solve_windows(
    rows: Rows, options: Options, window: int, least: int, progress: bool
) -> tuple[Solution, Array]:
    backend = rows.backend
    xp, (n, p, k) = backend.xp, rows.sizes
    strips, finite = cut_strips(rows, window=window)
    blocks, per_block, length = strip_shape(rows, window)
    count = blocks * per_block
    step = math.ceil(count / math.ceil(count * length * 32 * p * (p + k) / backend.batch_bytes))

    def solve(compressed: Compressed) -> Solution:
        solution = solve_squared(compressed, options)
        return solution if keeps_evidence(rows, n) else updated(solution, evidence=None)

    def solve_strips(start: int) -> tuple[Solution, Array]:
        some = tree_map(lambda values: values[start : min(start + step, count), ...], strips)
        compressed, rough = compress_strips(some, rows)
        bar.update(min(step, count - start))
        return solve(compressed), rough

    with progress_bar(progress, total=count, unit="strip") as bar:
        solutions, flags = zip(*backend.map(solve_strips, range(0, count, step)), strict=True)
    ends = np.arange(n)
    places = ends // window * (per_block * length) + ends % window
    n_rows, rough = (
        backend.to_host(xp.concat(parts, axis=0))[places, 0, 0]
        for parts in ([s.n_rows for s in solutions], flags)
    )
    again = np.flatnonzero(rough & (n_rows >= least)) if backend.surely(finite) else ends[:0]

    def redo(some: np.ndarray) -> Solution:
        """The rows that these windows cover, laid end to end, have the same windows."""
        first = max(0, some[0] - window + 1)
        span = np.arange(first, some[-1] + 1)
        needed = span[some[np.searchsorted(some, span)] - span < window]
        require_memory(
            backend,
            128 * len(needed) * p * (p + k),
            "Fitting these ill-conditioned windows",
            "Use a shorter window, or fewer columns.",
        )
        compressed, picks = (
            compress_windows_carefully(rows.gather(needed), window),
            backend.from_host(np.searchsorted(needed, some)),
        )
        return solve(tree_map(lambda values: xp.take(values, picks, axis=0), compressed))

    if len(again):
        most = max(4 * window, step * length)
        solutions += tuple(backend.map(redo, np.split(again, range(most, len(again), most))))
        places[again] = count * length + np.arange(len(again))
    return _gather(backend.from_host(places), solutions, backend.from_host(n_rows >= least)), finite


@kernel
def _gather(places: Array, solutions: tuple[Solution, ...], enough: Array) -> Solution:
    xp = solutions[0].backend.xp
    solution = tree_map(
        lambda *parts: xp.take(xp.concat(parts, axis=0), places, axis=0), *solutions
    )
    short = ~enough[:, None, None]
    return updated(
        solution, valid=~short, converged=tree_map(lambda done: done | short, solution.converged)
    )
