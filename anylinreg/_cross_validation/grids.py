"""Grids of penalties that suit the data."""

import math
from typing import NamedTuple

import numpy as np

from .._backends import Array, backend_of, epsilon, kernel, tree_map, updated
from .._compress.compressed import Compressed
from .._compress.moments import Moments
from .._compress.totals import Totals, column_noise, only_totals
from .._matrix.elementary import joined
from .._matrix.precision import Pair
from .._matrix.rows import Arrays
from .._objective.penalty import Objective
from .._solvers.direct.normal import about_zero
from .._solvers.small import small_problem

_PER_DECADE = {"l1": 8, "l2": 3}
_MORE_DECADES = 4


class Grid(NamedTuple):
    values: np.ndarray
    width: float = math.inf
    """For an automatic grid of l1: the spread of the narrowest column that it is to let in."""


def automatic_grid(parts: Compressed, counts: np.ndarray, objective: Objective, name: str) -> Grid:
    """An ascending grid, from too light to matter to heavy enough to zero every coefficient.

    It is for the union of so many of each part along the last leading axis, and serves all the
    problems along the others.
    """
    backend = parts.backend
    scales = _scales(parts, backend.from_host(counts, backend.widest_float), objective, name=name)
    widths, *found = (backend.to_host(values).astype(np.float64) for values in scales)
    if not widths.any():
        return Grid(np.ones(1))
    if name == "l2":
        return ridge_grid(found[0], widths, parts)
    (slopes, sizes, rows), narrowest = found, _narrowest(widths, parts)
    # Where other columns are in the fit from the start, the slopes at zero tell little.
    plain = objective.penalty.weights is None and objective.penalty.bounds is None
    heaviest = 2 * (slopes.max() if plain else widths.max() * sizes.max()) or 1.0
    # The lightest must let the narrowest column into the fit of the narrowest target.
    reach = 2 * narrowest * sizes[sizes > 1e-12 * sizes.max()].min(initial=np.inf)
    wide = rows.max() - objective.intercept < widths.shape[-1]
    lightest = min(heaviest, reach) * (1e-2 if wide else 1e-4)
    count = max(round(_PER_DECADE["l1"] * math.log10(heaviest / lightest)), 48)
    return Grid(np.geomspace(lightest, heaviest, count), narrowest)


def grid_of_all(compressed: Compressed, objective: Objective, name: str) -> np.ndarray:
    """The `automatic_grid` of rows that are in one part."""
    stack = tree_map(lambda values: values[..., None, :, :], compressed)
    return automatic_grid(stack, np.ones(1), objective, name).values


def grid_of_moments(moments: Moments, objective: Objective) -> Grid:
    """The `automatic_grid` of a ridge."""
    found = _principal_variances(moments, objective)
    widths, variances = (moments.backend.to_host(values).astype(np.float64) for values in found)
    return ridge_grid(variances, widths, moments.totals) if widths.any() else Grid(np.ones(1))


@kernel
def _principal_variances(moments: Moments, objective: Objective) -> Pair:
    plain = moments if objective.intercept else about_zero(moments)
    shrink, widths = _in_penalty_units(moments.totals, plain.x_variance**0.5, objective, "l2")
    return widths, moments.backend.eigvalsh(plain.covariance * shrink * shrink.mT)


def _in_penalty_units(totals: Totals, spread: Array, objective: Objective, name: str) -> Pair:
    """The factor for each column; and then its spread if it varies, and else 0."""
    _, constant = column_noise(totals, spread, objective.intercept)
    shrink = objective.with_penalty(**{name: spread}).penalty.resolved(spread, constant).reach(name)
    return shrink, totals.backend.xp.where(constant, 0.0, spread * shrink)


def column_widths(compressed: Compressed, objective: Objective) -> np.ndarray:
    """The spread of each column that varies, and else 0."""
    problem, to_host = small_problem(compressed, objective), compressed.backend.to_host
    return np.where(to_host(problem.constant), 0.0, to_host(problem.spread))


def _narrowest(widths: np.ndarray, data: Totals) -> float:
    """Of the live columns. A dead one, as networks have, is rounding beside the typical column.

    Most columns may be dead, so one is also dead if float64 loses it beside the widest. That one
    counts as at most 1, or a column in huge units would make all others dead.
    """
    widths = widths[widths > 0]
    typical = np.quantile(widths, 0.5, method="higher")
    rounding = max(_stored_eps(data) * typical, np.finfo(np.float64).eps * min(widths.max(), 1))
    return float(widths[widths > rounding].min())


def _stored_eps(data: Totals) -> float:
    return float(np.finfo(np.float32 if data.single else np.float64).eps)


def ridge_grid(variances: np.ndarray, widths: np.ndarray, data: Totals) -> Grid:
    """l2 halves the part of the fit along a direction whose variance it equals."""
    rounding = max(100 * epsilon(data.backend.widest_float), (16 * _stored_eps(data)) ** 2)
    real = variances[variances > rounding * variances.max(axis=-1, keepdims=True)]
    low, high = 1e-6 * min(real.min(), _narrowest(widths, data) ** 2), 1e3 * real.max()
    return Grid(np.geomspace(low, high, math.ceil(_PER_DECADE["l2"] * math.log10(high / low))))


def lighter_penalties(grid: Grid, errors: np.ndarray, name: str, single: bool) -> np.ndarray:
    """To go before an automatic grid with these errors, (..., g, k), if it stops too soon.

    The grid was scaled to y, but the penalties that matter go by the noise, which may be far less.
    """
    values, errors = grid.values, np.moveaxis(errors, -2, 0)
    if len(values) < 2:
        return values[:0]
    # Light penalties add a bias to the error, which grows with their square.
    biased = (errors[1] - errors[0]) / ((values[1] / values[0]) ** 2 - 1) > errors[0] / 100
    keeps_out = values[0] / grid.width > 0.2 * np.sqrt(errors.min(axis=0))
    noisy = errors[0] > (1e-10 if single else 1e-20) * errors.max(axis=0)
    if not ((biased | keeps_out) & noisy).any():
        return values[:0]
    steps = np.arange(-_MORE_DECADES * _PER_DECADE[name], 0)
    return values[0] * 10 ** (steps / _PER_DECADE[name])


@kernel
def _scales(parts: Compressed, counts: Array, objective: Objective, *, name: str) -> Arrays:
    """In the units of the penalty: the spread of each column that varies, and else 0. Then for l2,
    the variances along the principal axes; for l1, the slopes at zero, y's size and the rows."""
    backend, xp = parts.backend, parts.backend.xp
    weights = parts.weight * counts[:, None, None]
    shares = weights / backend.safe_divisor(xp.sum(weights, axis=-3, keepdims=True))
    (X, x_mean), (y, _) = (
        _all_rows(rows, mean, shares, objective.intercept)
        for rows, mean in ((parts.factor, parts.x_mean), (parts.targets, parts.y_mean))
    )
    totals = updated(tree_map(lambda v: v[..., 0, :, :], only_totals(parts)), x_mean=(x_mean,) * 2)
    shrink, widths = _in_penalty_units(totals, backend.column_norms(X), objective, name)
    X = X * shrink
    if name == "l2":
        return widths, backend.eigvalsh(X @ X.mT if X.shape[-2] < X.shape[-1] else X.mT @ X)
    leftover = backend.column_norms((parts.leftover * xp.sqrt(shares))[..., 0, :])
    rows = xp.sum(parts.count[0] * counts[:, None, None], axis=-3)
    return widths, xp.abs(backend.inner(X, y)), xp.hypot(backend.column_norms(y), leftover), rows


def _all_rows(rows: Array, mean: Pair, shares: Array, centred: bool) -> Pair:
    """A few rows with the covariance of the union, and its mean."""
    xp = backend_of(rows).xp
    centre = xp.sum(shares * mean[0], axis=-3, keepdims=True)
    gaps = (mean[0] - centre * float(centred)) + mean[1]
    rows = joined([rows, gaps], -2) * xp.sqrt(shares)
    return xp.reshape(rows, (*rows.shape[:-3], -1, rows.shape[-1])), centre[..., 0, :, :]
