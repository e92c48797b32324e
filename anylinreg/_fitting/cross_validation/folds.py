"""K-fold errors from the statistics of the folds, so that the rows are read once."""

import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._backends import Array, kernel, updated
from ..._compress.compressed import Compressed, merge
from ..._errors import counted
from ..._inputs.labels import factorize
from ..._matrix.rows import Rows
from ..._model.penalty import Options
from ..._model.scoring import compressed_rmse
from ..._progress import progress_bar
from ..._solvers.choose import solve_path
from ..._solvers.exact.inverse import Inverse, invert
from ..._solvers.exact.refine import scoring_tolerance
from ..._solvers.exact.ridge import Found, by_band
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
    parts: Sequence[Compressed], options: Options, name: str, grid: np.ndarray, progress: bool
) -> Array:
    """The weighted mean squared error, (g, 1, k), of predicting each part from the others."""
    errors, weight = 0.0, sum(part.weight for part in parts)
    with progress_bar(progress, total=len(parts), unit="fold") as bar:
        for train, held in leave_each_out(parts, None):
            errors = errors + held_out_errors(train, held, options, name, grid) * (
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
    train: Compressed, held: Compressed, options: Options, name: str, grid: np.ndarray
) -> Array:
    """The mean squared error on one fold, (g, 1, k)."""
    backend = train.backend
    if name == "l1" or options.l1 is not None:
        solution = solve_path(train, options, name, grid)
        warn_if_unconverged(solution)
        return compressed_rmse(held, (solution.coef, solution.intercept), solution.anchor) ** 2
    stack = backend.from_host(grid[:, None, None], backend.wide)

    def solve(options: Options) -> Found:
        inverse = invert(train, options, scoring_tolerance(train.single))[1]
        return (_ridge_errors(held, train, inverse, options, stack),), ()

    return by_band(solve, updated(options, l2=stack), backend)[0][0]


@kernel
def _ridge_errors(
    held: Compressed, train: Compressed, inverse: Inverse, options: Options, stack: Array
) -> Array:
    """Works in the basis of the factorisation, one penalty at a time, and forms no coefficients."""
    backend, ridge = held.backend, inverse.ridge
    xp = backend.xp

    def with_bias(rows: Array, mean: tuple[Array, Array], origin: tuple[Array, Array]) -> Array:
        gap = (mean[0] - origin[0]) + (mean[1] - origin[1]) if options.intercept else mean[0]
        return xp.concat([rows, gap], axis=-2)

    X = inverse.project(with_bias(held.factor, held.x_mean, train.x_mean))
    y = with_bias(held.targets, held.y_mean, train.y_mean)

    def error(l2: Array | None) -> Array:
        residual = y - ridge.shrunk(X.mT, l2).mT @ ridge.rotated
        return backend.column_dots(residual, residual) + held.leftover**2

    if ridge.stiffness is None:
        return error(None) + 0 * stack
    return xp.stack([error(options.l2[i, ...]) for i in range(stack.shape[0])])  # type: ignore[index]
