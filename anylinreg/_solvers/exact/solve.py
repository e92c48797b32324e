"""The closed form: compress the rows, solve the small problem, and refine if need be."""

import math
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from ..._backends import Array, kernel, tree_map, updated
from ..._compress.compressed import Compressed, Line
from ..._compress.factor import compress_rows, factor_rows, in_chunks, is_wide
from ..._compress.moments import Goal
from ..._matrix.rows import Rows
from ..._model.model import Evidence
from ..._model.penalty import Options
from ..small import SmallProblem
from ..solution import Solution, through_means
from .inverse import Inverse, invert
from .one_penalty import solve_one_penalty, solve_wide_ridge
from .refine import first_estimate, refine, tolerance
from .residuals import Source
from .ridge import Found, by_band

_SMALL = 1 << 13
"""Up to this many values, the last digits cost almost nothing."""
_MOST_COPIES = 32
"""The most columns of y that a pass over the rows refines for a path."""


def solve_exact(
    data: Rows | Compressed, options: Options, known: Array | None = None, *, lasting: bool = False
) -> Solution:
    """Least squares, with a ridge penalty if there is one.

    `known` is the `inverse` from the pass that made a `Compressed`, if it is at hand.

    Refinement repairs the coefficients, but not the factor. That must be good by itself if
    standard errors may be read from it, or if it is `lasting`: more rows may join it.
    """
    if isinstance(data, Compressed):
        return solve_wide_ridge(data, options) or _solve(data, options, known, None, False)
    single = data.dtype == data.backend.xp.float32
    small = data.values <= _SMALL and not single
    error = 1e-3 if single else 1e-11 if small else 1e-6
    # A pass to refine costs about as much as wide products would, until there are many columns.
    _, p, k = data.sizes
    narrow = math.inf if p > 200 + 12 * k else tolerance(single)
    goal = Goal(error, math.inf if small or options.l2 is not None else error, narrow)

    def solve(rows: Rows) -> Solution:
        if is_wide(rows):
            return _solve(compress_rows(rows, goal), options, None, rows, small)
        found = factor_rows(rows, goal)
        return _solve(found.compressed, options, found.inverse, rows, small)

    penalised = Goal(error if lasting else 0.1, math.inf, narrow)
    return solve_one_penalty(data, options, penalised) or in_chunks(solve, data)


def solve_compressed(compressed: Compressed, options: Options, rows: Source) -> Solution:
    """The closed form of rows that have been compressed already, as accurate as `solve_exact`."""
    with rows.sharing() if isinstance(rows, Rows) else nullcontext():
        return solve_wide_ridge(compressed, options) or _solve(
            compressed, options, None, rows, False
        )


def _solve(
    compressed: Compressed, options: Options, known: Array | None, rows: Source | None, polish: bool
) -> Solution:
    """Solve the small problem and, if the rows are at hand, refine on them."""
    allowed = tolerance(compressed.single) if rows is None else 1e-4

    def solve(options: Options) -> Found:
        problem, inverse = invert(compressed, options, allowed, known, rows)
        estimate = first_estimate(compressed, problem, inverse, options, polish=polish)
        if rows is not None:
            estimate = refine(rows, (compressed, problem, inverse, options), estimate, polish)
        line = estimate.coef, estimate.intercept, estimate.residual
        return line, (inverse.rank, inverse.involved)

    (coef, intercept, residual), (rank, involved) = by_band(solve, options, compressed.backend)
    facts = through_means(compressed, coef, intercept=options.intercept)
    return Solution(coef, intercept, *facts, rank, involved, Evidence(compressed, residual))


def ridge_path(compressed: Compressed, options: Options, rows: Rows | None) -> Solution:
    """The solutions for a stack of penalties `options.l2`, along a new first axis."""
    stack = options.l2

    def solve(options: Options) -> Found:
        problem, inverse = invert(compressed, options, tolerance(compressed.single), None, rows)
        found = _stacked_line(compressed, problem, inverse, options, stack)
        return found, (inverse.rank, inverse.involved)

    (*line, rough), (rank, involved) = by_band(solve, options, compressed.backend)
    coef, intercept = line if rows is None else _refined(compressed, options, rows, line, rough)
    facts = through_means(compressed, coef, intercept=options.intercept)
    return Solution(coef, intercept, *facts, rank, involved)


@kernel
def _stacked_line(
    compressed: Compressed, problem: SmallProblem, inverse: Inverse, options: Options, stack: Array
) -> tuple[Array, ...]:
    found = first_estimate(compressed, problem, inverse, options, polish=False)
    lead, spread = (stack.shape[0], *compressed.batch), compressed.backend.xp.broadcast_to
    return tuple(
        spread(v, (*lead, *v.shape[-2:])) for v in (found.coef, found.intercept, found.rough)
    )


def _refined(
    compressed: Compressed, options: Options, rows: Rows, line: Sequence[Array], rough: Array
) -> Line:
    """Solve the rough entries of a path again, on the rows. Their penalties stand side by side,
    as those of so many copies of the targets, and share each pass."""
    backend, k = rows.backend, rows.sizes[2]
    xp, known = backend.xp, backend.read(rough)
    if not backend.maybe(rough):
        return line[0], line[1]
    grid = backend.to_host(options.l2).ravel()
    again = np.arange(len(grid)) if known is None else np.unique(np.nonzero(known)[0])
    again = again[np.argsort(grid[again])]
    parts = [tuple(line)]
    for some in np.array_split(again, math.ceil(len(again) / max(1, _MOST_COPIES // k))):

        def copies(values: Array) -> Array:
            return xp.concat([values] * len(some), axis=-1)  # noqa: B023

        def stacked(values: Array) -> Array:
            return xp.moveaxis(xp.reshape(values, (*values.shape[:-1], -1, k)), -2, 0)

        names = "targets", "leftover", "y_mean"
        many = updated(compressed, **{n: tree_map(copies, getattr(compressed, n)) for n in names})
        each = updated(options, l2=backend.from_host(grid[None, some].repeat(k, -1), backend.wide))
        with rows.sharing():
            found = _solve(many, each, None, updated(rows, y=copies(rows.y)), False)
        parts.append((stacked(found.coef), stacked(found.intercept)))
    places = np.arange(len(grid))
    places[again] = len(grid) + np.arange(len(again))
    return backend.gather(parts, backend.from_host(places))
