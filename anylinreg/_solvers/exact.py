"""The closed form: compress the rows, solve the small problem, and refine if need be."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .._backends import Array, Backend, backend_of, kernel, record, tree_map, updated
from .._core.compressed import Compressed
from .._core.factor import compress_rows, in_chunks
from .._core.model import Evidence
from .._core.moments import Goal
from .._core.options import Options
from .._core.rows import Rows
from .inverse import invert
from .refine import first_estimate, refine, tolerance

T = TypeVar("T")

_SMALL = 1 << 13
"""Up to this many values, the last digits cost almost nothing."""


@record
class Solution:
    """What a solver found, in canonical shapes and the widest float."""

    coef: Array
    intercept: Array
    n_rows: Array
    valid: Array
    """(..., 1, 1): false where the data held NaN or infinity."""
    rank: Array | None = None
    involved: Array | None = None
    """(..., 1, p): the columns whose coefficients the data do not determine."""
    evidence: Evidence | None = None

    @property
    def backend(self) -> Backend:
        return backend_of(self.coef)


def solve_exact(rows: Rows, options: Options) -> Solution:
    """Least squares, with a ridge penalty if there is one."""
    small = rows.values <= _SMALL and rows.dtype != rows.backend.xp.float32
    # Refinement repairs the coefficients, but standard errors are read from the factor.
    factor = 1e-3 if rows.dtype == rows.backend.xp.float32 else 1e-11 if small else 1e-6
    goal = Goal(factor, math.inf if small or options.l2 is not None else factor)

    def solve(rows: Rows) -> Solution:
        return solve_compressed(compress_rows(rows, goal), options, rows, small)

    return in_chunks(solve, rows)


def solve_compressed(
    compressed: Compressed, options: Options, rows: Rows | None = None, polish: bool = False
) -> Solution:
    """Solve the small problem and, if the rows are at hand, refine on them."""

    def solve(options: Options) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        problem, inverse = invert(
            compressed, options, tolerance(compressed.single) if rows is None else 1e-4
        )
        estimate = first_estimate(compressed, problem, inverse, options, polish=polish)
        if rows is not None:
            estimate = refine(rows, compressed, problem, inverse, options, estimate, polish)
        return (estimate.coef, estimate.intercept, estimate.residual), (
            inverse.rank,
            inverse.involved,
        )

    (coef, intercept, residual), (rank, involved) = by_band(solve, options, compressed.backend)
    m, p = compressed.factor.shape[-2:]
    evidence = (
        Evidence(compressed, residual)
        if options.l2 is None and m + (not options.intercept) >= p
        else None
    )
    return Solution(coef, intercept, *census(compressed), rank, involved, evidence)


@kernel
def census(compressed: Compressed) -> tuple[Array, Array]:
    """For each problem, the number of rows, and whether their values were usable."""
    backend = compressed.backend
    high, low = (backend.cast(part, backend.index) for part in compressed.count)
    return high + low, backend.xp.isfinite(compressed.y_mean[0][..., :1])


def by_band(
    solve: Callable[[Options], tuple[T, T]], options: Options, backend: Backend
) -> tuple[T, T]:
    """Solve for penalties that may differ by many orders, a band of like sizes at a time.

    One decomposition serves a band, at a cost in accuracy of the root of its range. `solve`
    returns what depends on the penalty, and what does not.
    """
    known = None if options.l2 is None else backend.read(options.l2)
    if known is None:
        return solve(options)
    if not known.any():
        return (
            solve(updated(options, l2=None))
            if known.ndim == 2
            else _unpenalised(solve, options, backend)
        )
    decades = 4 if backend.wide == backend.xp.float32 else 8
    positive = np.where(known > 0, known, np.nan)
    bands = np.nan_to_num((np.log10(positive) - np.log10(np.nanmin(positive))) // decades, nan=-1)
    if not bands.any():
        return solve(options)
    found = None
    for band in np.unique(bands):
        members = known[bands == band]
        l2 = (
            backend.xp.clip(options.l2, float(members.min()), float(members.max()))
            if band >= 0
            else None
        )
        varying, shared = solve(updated(options, l2=l2))
        inside = backend.from_host(bands == band)
        found = (
            varying
            if found is None
            else tree_map(lambda new, old: backend.xp.where(inside, new, old), varying, found)
        )
    return found, shared  # type: ignore[return-value]


def _unpenalised(
    solve: Callable[[Options], tuple[T, T]], options: Options, backend: Backend
) -> tuple[T, T]:
    varying, shared = solve(updated(options, l2=None))
    return tree_map(lambda values: values + options.l2, varying), shared
