"""K-fold errors from the statistics of the folds, so that the rows are read once."""

import numbers
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..._backends import Array, kernel
from ..._compress.compressed import Compressed, merge
from ..._compress.totals import Totals
from ..._errors import counted
from ..._inputs.labels import factorize
from ..._matrix.elementary import joined
from ..._matrix.rows import Rows
from ..._model.penalty import Objective
from ..._model.scoring import compressed_rmse
from ..._progress import progress_bar
from ..._solvers.choose import solve_path
from ..._solvers.exact.inverse import Inverse, invert
from ..._solvers.exact.ridge import Found, by_band
from ..._tolerances import SCORING_ERROR
from ..report import warn_if_unconverged


def fold_members(folds: Any, rows: Rows, shuffle: bool, seed: int, index: Any) -> list[Any]:
    """The rows of each fold, as a slice or as indices."""
    n = rows.sizes[0]
    if isinstance(folds, str | float):
        raise ValueError(f'folds must be a count, an array of labels or "loo"; got {folds!r}.')
    if not isinstance(folds, numbers.Integral):
        order, sizes = factorize(folds, "folds", rows, index).members()
        return list(np.split(order, np.cumsum(sizes)[:-1]))
    if not 2 <= int(folds) <= n:
        raise ValueError(
            f"folds={folds} does not suit {counted(n, 'row')}. Use at least 2, and at most one "
            "for each row."
        )
    if shuffle:
        dealt = np.random.default_rng(seed).permutation(n)
        return [np.sort(fold) for fold in np.array_split(dealt, int(folds))]
    blocks = np.array_split(np.arange(n), int(folds))
    return [slice(int(block[0]), int(block[-1]) + 1) for block in blocks]


def fold_errors(
    parts: Sequence[Compressed], objective: Objective, name: str, grid: np.ndarray, progress: bool
) -> Array:
    """The weighted mean squared error, (g, 1, k), of predicting each part from the others."""
    errors, weight = 0.0, sum(part.weight for part in parts)
    with progress_bar(progress, total=len(parts), unit="fold") as bar:
        for train, held in leave_each_out(parts, None):
            errors = errors + held_out_errors(train, held, objective, name, grid) * (
                held.weight / weight
            )
            bar.update(1)
    return errors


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
    """The mean squared error on one fold, (g, 1, k)."""
    backend = train.backend
    if name == "l1" or objective.penalty.l1 is not None:
        solution = solve_path(train, objective, name, grid)
        warn_if_unconverged(solution)
        return compressed_rmse(held, (solution.coef, solution.intercept), solution.anchor) ** 2
    stacked = objective.with_penalty(l2=backend.from_host(grid[:, None, None], backend.wide))
    return by_band(partial(_band_errors, train, held, len(grid)), stacked)[0][0]


def _band_errors(train: Compressed, held: Compressed, count: int, objective: Objective) -> Found:
    _, inverse = invert(train, objective, SCORING_ERROR[train.single])
    return (_ridge_errors(held, train, inverse, intercept=objective.intercept, count=count),), ()


@kernel
def _ridge_errors(
    held: Compressed, train: Totals, inverse: Inverse, *, intercept: bool, count: int
) -> Array:
    """Works in the basis of the factorisation, one penalty at a time, and forms no coefficients."""
    backend, ridge, l2 = held.backend, inverse.ridge, inverse.penalty.l2
    # One more row stands for the gap between the means, which is the bias of the predictions.
    x_gap, y_gap = held.x_mean[0], held.y_mean[0]
    if intercept:
        x_gap = (x_gap - train.x_mean[0]) + (held.x_mean[1] - train.x_mean[1])
        y_gap = (y_gap - train.y_mean[0]) + (held.y_mean[1] - train.y_mean[1])
    X, y = inverse.project(joined([held.factor, x_gap], -2)), joined([held.targets, y_gap], -2)
    penalties = [None] if l2 is None else [l2[i, ...] for i in range(count)]
    residuals = (y - ridge.shrunk(X.mT, each).mT @ ridge.rotated for each in penalties)
    errors = backend.xp.stack([backend.column_dots(r, r) for r in residuals]) + held.leftover**2
    return backend.xp.broadcast_to(errors, (count, *errors.shape[1:]))
