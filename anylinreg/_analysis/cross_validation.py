"""`fit_cv`: choose a penalty by how well it predicts rows that the fit did not see."""

import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._backends import Array, kernel, public, record, updated
from .._core.compressed import Compressed, merge
from .._core.errors import counted, warn
from .._core.factor import compress_strictly
from .._core.labels import factorize, pandas_index
from .._core.model import LinearModel
from .._core.options import Options
from .._core.progress import progress_bar
from .._core.rows import Rows
from .._core.scoring import compressed_rmse
from .._fitting.path import read_grid, split_penalties
from .._fitting.report import warn_if_unconverged
from .._fitting.request import read_request
from .._solvers.inverse import Inverse, invert
from .._solvers.refine import scoring_tolerance
from .._solvers.ridge import Found, by_band
from .._solvers.solution import Solution
from .._solvers.squared import solve_path, solve_squared
from .grids import automatic_grid
from .leave_one_out import leave_one_out


@record
class CrossValidation:
    """The outcome of `fit_cv`."""

    model: LinearModel
    """The fit of all rows at the best penalty."""
    best: Array
    """The penalty with the least error: one number, or one for each target."""
    grid: Array
    errors: Array
    """The weighted mean squared error over all held-out rows, by grid value and target."""


@public
def fit_cv(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    fit_intercept: bool = True,
    l1: Any = 0,
    l2: Any = None,
    scale_penalty: bool = False,
    missing: str = "raise",
    folds: Any = 5,
    shuffle: bool = False,
    seed: int = 0,
    per_target: bool = False,
    progress: bool = False,
) -> CrossValidation:
    """Cross-validate a grid of `l1` or of `l2`, and fit at the best value.

    Args:
        l1, l2: One is a list of values or "auto". With neither given, `l2` is "auto".
        folds: A count of contiguous blocks, an array with a fold label for each row, or "loo"
            to leave out one row at a time.
        shuffle: Deal rows into a count of folds at random, from `seed`.
        per_target: Choose a penalty for each target, and not one for their mean error.

    The other options are those of `fit`.
    """
    name, others = split_penalties(l1, 0 if l2 is None else l2)
    if name is None and l2 is not None:
        raise ValueError('fit_cv needs a grid: pass a list of values, or "auto", as l1 or as l2.')
    name = name or "l2"
    given = {"l1": l1, "l2": "auto" if l2 is None else l2}[name]
    grid = None if isinstance(given, str) and given == "auto" else read_grid(given, name)
    request = read_request(X, y, weights, fit_intercept, *others, scale_penalty, missing)
    rows = request.require_single("fit_cv")
    backend, n = rows.backend, rows.sizes[0]
    leave_one = isinstance(folds, str) and folds == "loo"
    # Leverages are exact only if leaving a row out changes neither the active set nor the metric.
    by_leverage = leave_one and name == "l2" and request.options.l1 is None and not scale_penalty
    members = (
        [slice(None)]
        if by_leverage
        else _members(n if leave_one else folds, rows, shuffle, seed, pandas_index(X, y))
    )

    def solve(rows: Rows, options: Options) -> tuple[Solution, Array, Array, Array]:
        pieces = (rows.take(m) if isinstance(m, slice) else rows.gather(m) for m in members)
        parts = [compress_strictly(piece) for piece in pieces]
        total = merge(*parts)
        request.require_valid(total.usable)
        parts = [part for part in parts if backend.surely(part.weight > 0)]
        if (int(total.n_rows) if by_leverage else len(parts)) < 2:
            raise ValueError(
                "Fewer than two folds have rows that count, so none can be held out. Use other "
                "folds, or shuffle=True."
            )
        values = automatic_grid(total, options, name) if grid is None else grid
        if by_leverage:
            errors = leave_one_out(rows, total, options, values)
        else:
            with progress_bar(progress, total=len(parts), unit="fold") as bar:
                errors = 0.0
                for train, held in _leave_each_out(parts, None):
                    errors = errors + _errors(train, held, options, name, values) * (
                        held.weight / total.weight
                    )
                    bar.update(1)
        known = np.nan_to_num(backend.to_host(errors).astype(np.float64), nan=np.inf)
        best = backend.from_host(
            values[(known if per_target else known.mean(-1, keepdims=True)).argmin(0)], backend.wide
        )
        solution = solve_squared(total, updated(options, **{name: best}))
        return solution, best, backend.from_host(values, backend.wide), errors

    solution, best, values, errors = backend.solve(solve, rows, request.options, gradient="fit_cv")
    model = request.with_penalty(name, best).iterated_model(solution)
    if grid is not None and not per_target:
        _warn_at_edge(name, backend.to_host(best).item(), backend.to_host(values))
    best = request.layout.per_target(best) if per_target else best[0, 0]
    return CrossValidation(
        model, best, values, request.layout.per_target(backend.cast(errors, rows.dtype))
    )


def _members(folds: Any, rows: Rows, shuffle: bool, seed: int, index: Any) -> list[Any]:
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
        return [
            np.sort(fold)
            for fold in np.array_split(np.random.default_rng(seed).permutation(n), int(folds))
        ]
    return [
        slice(int(fold[0]), int(fold[-1]) + 1) for fold in np.array_split(np.arange(n), int(folds))
    ]


def _leave_each_out(
    parts: Sequence[Compressed], outside: Compressed | None
) -> Iterator[tuple[Compressed, Compressed]]:
    """Each part, after the sum of all the others. Nothing is ever subtracted."""
    half = len(parts) // 2
    if not half:
        assert outside is not None
        yield outside, parts[0]
        return
    for inside, rest in ((parts[:half], parts[half:]), (parts[half:], parts[:half])):
        yield from _leave_each_out(inside, merge(*rest, *filter(None, [outside])))


def _errors(
    train: Compressed, held: Compressed, options: Options, name: str, grid: np.ndarray
) -> Array:
    """The mean squared error on one fold, (g, 1, k)."""
    backend = train.backend
    if name == "l1" or options.l1 is not None:
        solution = solve_path(train, options, name, grid)
        warn_if_unconverged(solution)
        return compressed_rmse(held, (solution.coef, solution.intercept)) ** 2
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


def _warn_at_edge(name: str, best: float, grid: np.ndarray) -> None:
    if grid.min() < grid.max() and best in (grid.min(), grid.max()) and best > 0:
        way = "smaller" if best == grid.min() else "larger"
        warn(
            f"The best {name}, {best:.3g}, is at the edge of the grid. Add {way} values, or pass "
            f'{name}="auto".',
            UserWarning,
        )
