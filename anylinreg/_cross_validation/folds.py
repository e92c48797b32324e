"""K-fold errors from the statistics of the parts of the rows, which are read once.

A ridge is scored from the principal components of each training set. Where those are not accurate
enough, and for a lasso, each training set is merged from the factors of its parts.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched, islice, product
from typing import Any

import numpy as np

from .._backends import Array, kernel, tree_map
from .._compress.compressed import Compressed, merge
from .._compress.moments import Moments
from .._compress.pooling import Parts, pooled
from .._fitting.report import warn_if_unconverged
from .._matrix.elementary import joined
from .._matrix.precision import Pair
from .._model.scoring import compressed_rmse
from .._objective.penalty import Objective
from .._solvers.choose import solve_path
from .._solvers.direct.inverse import invert
from .._solvers.direct.ridge import Found, by_band
from .._solvers.direct.spectral import Spectrum, spectrum
from .._solvers.solution import Solution
from .._tolerances import SCORING_ERROR
from .held_out import errors_on, held_out_rows, ridge_errors
from .splits import Splits, stacked

BATCHED_FOLD_VALUES = 500_000
"""The lasso paths of folds run as one batch while their factors hold so many numbers in all."""


def quick_errors(
    parts: Parts,
    splits: Splits,
    objective: Objective,
    grid: np.ndarray,
    bar: Any,
    scales: np.ndarray | None = None,
) -> Array | None:
    """The mean squared error of a ridge on each test set, (..., splits, g, k); or None if that may
    not be accurate. The grid may be multiplied by `scales`, one for each split."""
    scales = np.ones(splits.size) if scales is None else scales
    backend, (*batch, count, m, p) = parts.backend, parts.compressed.factor.shape
    each = 8 * p * (4 * (p + parts.cross.shape[-1]) + count * m) * math.prod(batch[1:])
    room = max(1, backend.batch_bytes // each)  # so many training sets at once
    problems = _spans(batch[0], room // splits.size) if batch else [...]
    folds = _spans(splits.size, room)
    penalties = backend.from_host(grid[:, None], backend.widest_float)
    least = backend.from_host([[grid.min()]], backend.widest_float)
    objective, tolerance = (
        objective.with_penalty(l2=penalties),
        SCORING_ERROR[parts.compressed.single],
    )
    doubts: list[bool] = []

    def score(job: tuple[Any, slice]) -> Array:
        if any(doubts):
            return None
        some = tree_map(lambda stack: stack[job[0], ...], parts) if batch else parts
        tests = np.arange(splits.size)[job[1]]
        train = pooled(some, backend.from_host(splits.counts(tests), backend.widest_float))
        held = tree_map(lambda stack: stack[..., job[1], :, :], some.compressed)
        scale = backend.from_host(scales[tests, None, None], backend.widest_float)
        found = spectrum(train, objective, least, scale, tolerance)
        errors, uncertainty = _score(
            held, train.moments, found, penalties, intercept=objective.intercept
        )
        doubts.append(not backend.to_host(uncertainty).max() <= tolerance)
        bar.update(len(tests) / len(problems))
        return errors

    with backend.sharing(splits.size * math.prod(parts.cross.shape), p):
        found = list(backend.map(score, list(product(problems, folds))))
    if any(doubts):
        return None
    return joined([joined(list(row), -3) for row in batched(found, len(folds))], 0)


def _spans(size: int, step: int) -> list[slice]:
    step = max(step, 1)
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


@kernel
def _score(
    held: Compressed, train: Moments, found: Spectrum, grid: Array, *, intercept: bool
) -> Pair:
    """The mean squared errors, and a bound on their relative rounding error."""
    backend, xp = held.backend, held.backend.xp
    X, y = held_out_rows(held, train.totals, intercept)
    ridge, counted = found.ridge, held.weight > 0
    mse = ridge_errors(X, y, ridge, grid, held.single) + held.leftover**2
    # Held-out rows may vary along a direction in which the training rows hold only rounding.
    uncertainty = found.error + backend.column_norms(X @ found.unresolved)
    # A direction that was dropped as null could still have changed the predictions.
    misses, change = y - X @ (ridge.basis @ ridge.rotated), X @ found.dropped_coef
    change = backend.column_dots(change, change - 2 * misses)
    change = xp.abs(change) / backend.safe_divisor(xp.min(mse, axis=-2, keepdims=True))
    uncertainty = uncertainty + xp.max(change, axis=-1, keepdims=True)
    uncertainty = xp.where(train.out_of_range, xp.inf, uncertainty)
    return xp.where(counted, mse, 0.0), xp.where(counted, uncertainty, 0.0)


def careful_errors(
    parts: Sequence[Compressed],
    splits: Splits,
    objective: Objective,
    name: str,
    grid: np.ndarray,
    bar: Any,
) -> Array:
    """The summed squared errors, (..., g, k)."""
    errors = 0.0
    for found, weight in errors_by_split(parts, splits, objective, name, grid):
        errors = errors + parts[0].backend.xp.where(weight > 0, found * weight, 0.0)
        bar.update(1)
    return errors


def errors_by_split(
    parts: Sequence[Compressed], splits: Splits, objective: Objective, name: str, grid: np.ndarray
) -> Iterator[Pair]:
    """For each in order, the mean squared error on its test set, (..., g, k), and their weight."""
    sets, (*batch, _, p) = _train_and_test(parts, splits), parts[0].factor.shape
    # On a small lasso Python takes most of the time, so several splits share each step.
    kinked = name == "l1" or objective.penalty.kinked
    count = max(1, BATCHED_FOLD_VALUES // (p * (p + parts[0].targets.shape[-1])))
    while some := list(islice(sets, count if kinked and not batch else 1)):
        if len(some) == 1:
            yield held_out_errors(*some[0], objective, name, grid), some[0][1].weight
            continue
        train, held = (stacked(*each) for each in zip(*some, strict=True))
        errors = held_out_errors(train, held, objective, name, grid)
        yield from ((errors[i, ...], held.weight[i, ...]) for i in range(len(some)))


def _train_and_test(
    parts: Sequence[Compressed], splits: Splits
) -> Iterator[tuple[Compressed, Compressed]]:
    """The two sets of each split, in order."""
    if splits.train is None:
        return leave_each_out(parts, None)
    return ((union(parts, counts), parts[i]) for i, counts in enumerate(splits.train))


def union(parts: Sequence[Compressed], counts: np.ndarray) -> Compressed:
    return merge(*(parts[i] for i in np.repeat(range(len(parts)), counts.astype(int))))


def leave_each_out(
    parts: Sequence[Compressed], outside: Compressed | None
) -> Iterator[tuple[Compressed, Compressed]]:
    """Each part, after the sum of all the others. Nothing is ever subtracted."""
    half = len(parts) // 2
    if not half:
        assert outside is not None
        yield outside, parts[0]
        return
    for inside, rest in ((parts[:half], parts[half:]), (parts[half:], parts[:half])):
        yield from leave_each_out(inside, merge(*rest, *filter(None, [outside])))


def held_out_errors(
    train: Compressed, held: Compressed, objective: Objective, name: str, grid: np.ndarray
) -> Array:
    """The mean squared error on one test set, (..., g, k)."""
    backend = train.backend
    if name == "l1" or objective.penalty.kinked:
        solution = solve_path(train, objective, name, grid)
        warn_if_unconverged(solution)
        return _path_errors(held, solution)
    column = objective.with_penalty(l2=backend.from_host(grid[:, None], backend.widest_float))
    return by_band(partial(_band_errors, train, held, len(grid)), column)[0][0]


@kernel
def _path_errors(held: Compressed, path: Solution) -> Array:
    errors = compressed_rmse(held, (path.coef, path.intercept), path.anchor) ** 2
    return held.backend.xp.moveaxis(errors[..., 0, :], 0, -2)


def _band_errors(train: Compressed, held: Compressed, count: int, objective: Objective) -> Found:
    backend, grid = train.backend, objective.penalty.l2
    _, inverse = invert(train, objective, SCORING_ERROR[train.single])
    grid = backend.full((count, 1), 0.0, backend.widest_float) if grid is None else grid
    return (errors_on(held, train, inverse, grid, intercept=objective.intercept),), ()
