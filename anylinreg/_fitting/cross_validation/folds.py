"""K-fold errors from the statistics of the parts of the rows, which are read once.

As for a fit, the first attempt is the normal equations. Where those are in doubt, and for a
lasso, each training set is merged from the factors of its parts.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ..._backends import Array, kernel, surely, tree_map, updated
from ..._compress.attempt import Goal
from ..._compress.compressed import Compressed, merge
from ..._compress.pooling import Parts, pooled
from ..._matrix.precision import Pair
from ..._model.penalty import Objective
from ..._model.scoring import compressed_rmse
from ..._solvers.choose import solve_path
from ..._solvers.direct.inverse import invert
from ..._solvers.direct.normal import factor_normal_equations
from ..._solvers.direct.ridge import Found, by_band
from ..._solvers.solution import Solution
from ..._tolerances import ABREAST_FOLD_VALUES, SCORING_ERROR
from ..report import warn_if_unconverged
from .held_out import errors_on
from .splits import Splits, stacked


def quick_errors(
    parts: Parts, splits: Splits, objective: Objective, grid: np.ndarray, bar: Any
) -> Array | None:
    """The summed squared errors of a ridge, (..., g, k); or None if they may not be accurate."""
    backend, (*batch, _, p, k) = parts.backend, parts.cross.shape
    step = max(1, backend.batch_bytes // (32 * math.prod(batch) * p * (p + k)))
    spans = np.split(np.arange(splits.size), range(step, splits.size, step))
    penalties = backend.from_host(grid[:, None], backend.wide)
    objective = objective.with_penalty(
        l2=backend.from_host([[grid.min(), grid.max()]], backend.wide)
    )
    doubts: list[bool] = []

    def score(some: np.ndarray) -> Array:
        if any(doubts):
            return None
        counts = backend.from_host(splits.counts(some), backend.wide)
        errors, doubtful = _score(parts, counts, backend.from_host(some), objective, penalties)
        doubts.append(surely(doubtful))
        bar.update(len(some))
        return errors

    with backend.sharing(splits.size * math.prod(parts.cross.shape), p):
        found = list(backend.map(score, spans))
    return None if any(doubts) else sum(found[1:], found[0])


@kernel
def _score(parts: Parts, counts: Array, tests: Array, objective: Objective, grid: Array) -> Pair:
    xp, moments, single = parts.backend.xp, pooled(parts, counts), parts.compressed.single
    # The error that the parts come with is the same by any route.
    moments, goal = updated(moments, inherited=None), Goal(SCORING_ERROR[single])
    system, _, doubtful = factor_normal_equations(moments, objective, goal=goal)
    held = tree_map(lambda stack: xp.take(stack, tests, axis=-3), parts.compressed)
    errors = errors_on(held, moments.totals, system.inverse, grid, intercept=objective.intercept)
    counted = held.weight > 0
    errors = xp.sum(xp.where(counted, errors * held.weight, 0.0), axis=-3)
    return errors, doubtful & counted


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
        errors = errors + (found * weight if surely(weight > 0) else 0.0)
        bar.update(1)
    return errors


def errors_by_split(
    parts: Sequence[Compressed], splits: Splits, objective: Objective, name: str, grid: np.ndarray
) -> Iterator[Pair]:
    """For each in order, the mean squared error on its test set, (..., g, k), and their weight."""
    sets, (*batch, _, p) = _train_and_test(parts, splits), parts[0].factor.shape
    # On a small lasso Python takes most of the time, so several splits share each step.
    kinked = name == "l1" or objective.penalty.kinked
    count = max(1, ABREAST_FOLD_VALUES // (p * (p + parts[0].targets.shape[-1])))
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
    column = objective.with_penalty(l2=backend.from_host(grid[:, None], backend.wide))
    return by_band(partial(_band_errors, train, held, len(grid)), column)[0][0]


@kernel
def _path_errors(held: Compressed, path: Solution) -> Array:
    errors = compressed_rmse(held, (path.coef, path.intercept), path.anchor) ** 2
    return held.backend.xp.moveaxis(errors[..., 0, :], 0, -2)


def _band_errors(train: Compressed, held: Compressed, count: int, objective: Objective) -> Found:
    backend, grid = train.backend, objective.penalty.l2
    _, inverse = invert(train, objective, SCORING_ERROR[train.single])
    grid = backend.full((count, 1), 0.0, backend.wide) if grid is None else grid
    return (errors_on(held, train, inverse, grid, intercept=objective.intercept),), ()
