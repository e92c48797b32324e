"""Quantile regression on many rows, by Portnoy and Koenker's preprocessing.

The loss is linear on each side of the line, so rows that are sure to stay on one side act as one
row at their mean. A fit to a sample tells which those are. Merging can only lower the loss, so if
the small problem's line leaves each merged row on its side, it is the best line for all the rows.
"""

import functools
import math
import operator

import numpy as np

from ..._backends import Array, backend_of, kernel, tree_map, updated
from ..._compress.totals import Line
from ..._matrix.elementary import joined
from ..._matrix.rows import Rows
from ..._objective.penalty import Objective
from ..._progress import log
from ..direct.inverse import Inverse
from ..solution import Solution
from .interior_point import allowed_gap, interior_point
from .newton import Target
from .penalised_quantile import require_room_for_penalty, solve_penalised
from .targets import least_squares_start, robust_solution

MERGE_ROWS = 10_000
"""Below this, fits of a sample and of the merged rows cost as much as one of all rows."""
MERGE_KEPT = 0.5
"""If a larger share of the rows must be kept, merging the rest does not pay."""
MERGE_ROUNDS = 8
"""Most fits take one round or two. After so many, the whole problem is cheaper."""

_VECTORS = 34
"""How many columns of n values the interior point holds at its peak, as measured."""
_SAMPLE = 0.6
"""The sample has this many times `(p n) ** (2 / 3)` rows, which balances the two fits."""
_SAMPLE_TOLERANCE = 1e-6
"""The sample's own error is far larger, but ties must end up near the line."""
_TIED = 100
"""A row within this many of the sample's tolerances, or floors, of the line has no known side."""
_STANDARD_ERRORS = 4
"""How far the band of kept rows reaches. A row beyond it seldom changes side."""
_FEW = 0.2
"""Up to this share of the kept rows, strays join them. More mean that the band is too narrow."""


def solve_quantile(rows: Rows, objective: Objective) -> Solution:
    if objective.penalty.l2 is not None:
        raise ValueError(
            "The exact solver of Quantile loss takes no l2 penalty. Use l1, or pass "
            "solver=GradientDescent(learning_rate=...) for subgradient steps."
        )
    if objective.penalty.kinked:
        require_room_for_penalty(rows, objective)
    start, q = least_squares_start(rows, objective, _VECTORS), vars(objective.loss)["q"]
    found = [_solve_target(*start.target(j), start.inverse, q) for j in range(rows.sizes[2])]
    return robust_solution(start, *joined(found, -1))


def _solve_target(target: Target, line: Line, inverse: Inverse, q: float) -> tuple[Line, Array]:
    """The line, and whether it converged."""
    backend = target.backend
    xp, (*batch, n, _) = backend.xp, target.y.shape
    if target.penalty.kinked:
        return solve_penalised(target, line, q)
    # How many rows are kept depends on the values, which a trace hides.
    if target.sparse is not None:  # a sample would miss its rare columns
        return interior_point(target, line, q)
    if n < MERGE_ROWS or 2 * _band(target, q) > MERGE_KEPT or backend.is_traced(line[1]):
        return interior_point(target, line, q)
    log.debug("merged rows")
    problems = target, line, _reach(target, inverse)
    found = [
        _solve_one(*tree_map(operator.itemgetter((*index, ...)), problems), q)
        for index in np.ndindex(*batch)
    ]
    return tree_map(lambda *parts: xp.reshape(xp.stack(parts), (*batch, *parts[0].shape)), *found)


def _solve_one(target: Target, start: Line, reach: Array, q: float) -> tuple[Line, Array]:
    """One problem of a batch. The interior point takes all its rows if merging fails."""
    backend = target.backend
    usable = backend.xp.isfinite(start[1]) & (target.mean(reach) > 0)
    line = _solve_merged(target, start, reach, q) if backend.any(usable) else None
    return interior_point(target, start, q) if line is None else (line, usable)


def _solve_merged(target: Target, start: Line, reach: Array, q: float) -> Line | None:
    backend, n = target.backend, target.y.shape[-2]
    size, band = _sample_size(target), _band(target, q)
    # One draw from each of `size` equal strata. The seed is fixed, so that results repeat.
    draws = (np.arange(size) + np.random.default_rng(0).random(size)) / size
    sample = _sample(target, reach, backend.from_host(draws, backend.widest_float))
    pilot, _ = interior_point(sample, start, q)
    distance, gap = _distances(target, sample, pilot, reach, q=q)
    kept = _within(distance, band, size=size)
    for _ in range(MERGE_ROUNDS):
        count = int(backend.xp.count_nonzero(kept))
        if count > MERGE_KEPT * n:
            break
        merged = _merge(target, kept, distance, size=backend.padded(count))
        line, converged = interior_point(merged, pilot, q, gap)
        strays, excess = _strays(target, line, kept, distance)
        if backend.any(converged & (excess <= gap)):
            return line
        if 0 < int(backend.xp.count_nonzero(strays)) <= _FEW * count:
            kept = kept | strays
        else:
            band *= 2
            kept = kept | _within(distance, band, size=size)
    return None


def _sample_size(target: Target) -> int:
    n, p = target.X.shape[-2:]
    return math.ceil(_SAMPLE * ((p + 1) * n) ** (2 / 3))


def _band(target: Target, q: float) -> float:
    """The share of the rows to keep on each side of the sample's line.

    At an extreme q that line rests on the outermost rows, and errs by about `fitted` at least.
    """
    fitted = (target.X.shape[-1] + 1) / _sample_size(target)
    return _STANDARD_ERRORS * (math.sqrt(q * (1 - q) * fitted) + 2 * fitted)


@kernel
def _reach(target: Target, inverse: Inverse) -> Array:
    """The root of each row's leverage: how far an error in the line moves its prediction."""
    backend = target.backend
    rows = max(1, backend.block_bytes // (8 * max(target.X.shape[-1], 1)))
    return backend.map_rows(functools.partial(_root_leverage, inverse), [target.X], rows)


def _root_leverage(inverse: Inverse, X: Array) -> Array:
    whitened = inverse.project(X).mT
    return inverse.backend.xp.sqrt(1 + inverse.backend.column_dots(whitened, whitened).mT)


@kernel
def _sample(target: Target, reach: Array, draws: Array) -> Target:
    """Rows drawn by weight and reach, so that rare levels are not missed, and weighed to match."""
    backend = target.backend
    xp = backend.xp
    edges = xp.cumulative_sum((target.shares * reach)[:, 0])
    index = xp.searchsorted(edges, draws * edges[-1])
    X, y, reach = (backend.take_rows(values, index) for values in (target.X, target.y, reach))
    shares = 1 / (reach * xp.sum(1 / reach))
    return updated(target, X=X, y=y, shares=shares, weighted=True, tolerance=_SAMPLE_TOLERANCE)


@kernel
def _distances(
    target: Target, sample: Target, pilot: Line, reach: Array, *, q: float
) -> tuple[Array, Array]:
    """Each row's residual in units of its reach, and the gap that the whole fit may leave.

    A tie with the line is at 0, so it is always kept. A deleted row is at infinity.
    """
    xp = target.backend.xp
    typical, floor = sample.median(xp.abs(sample.residual(pilot))), sample.floor()
    residual = target.residual(pilot)
    tied = xp.abs(residual) <= _TIED * (sample.tolerance * typical + floor)
    distance = xp.where(target.shares > 0, xp.where(tied, 0.0, residual / reach), xp.inf)
    return distance, allowed_gap(target, typical, floor, q)


@kernel
def _within(distance: Array, band: float, *, size: int) -> Array:
    """Which rows are among the nearest share `band` on their side, judged from `size` of them."""
    backend = backend_of(distance)
    xp, stride = backend.xp, distance.shape[0] // size
    ranked = xp.sort(distance[:: stride | 1, 0], stable=False)
    count = ranked.shape[0]
    places = backend.cast(backend.arange(count) - xp.count_nonzero(ranked < 0), ranked.dtype)
    near = xp.where(xp.abs(places) <= band * count, ranked, 0.0)
    return (distance >= xp.min(near)) & (distance <= xp.max(near)) & xp.isfinite(distance)


@kernel
def _merge(target: Target, kept: Array, distance: Array, *, size: int) -> Target:
    """The kept rows, padded to `size` with deleted ones, and a mean row for each side."""
    backend = target.backend
    xp = backend.xp
    seen, places = xp.cumulative_sum(backend.cast(kept[:, 0], backend.index)), backend.arange(size)
    present = places < seen[-1]
    index = xp.where(present, xp.searchsorted(seen, places + 1), 0)
    shares = [xp.where(present[:, None], backend.take_rows(target.shares, index), 0.0)]
    X, y = [backend.take_rows(target.X, index)], [backend.take_rows(target.y, index)]
    for side in (distance < 0, distance > 0):
        weights = target.shares * backend.cast(side & ~kept, target.shares.dtype)
        total = xp.sum(weights, axis=-2, keepdims=True)
        shares.append(total)
        X.append(backend.inner(weights, target.X) / backend.safe_divisor(total))
        y.append(backend.inner(weights, target.y) / backend.safe_divisor(total))
    return updated(target, X=xp.concat(X), y=xp.concat(y), shares=xp.concat(shares), weighted=True)


@kernel
def _strays(target: Target, line: Line, kept: Array, distance: Array) -> tuple[Array, Array]:
    """The merged rows that `line` puts on the wrong side, and the loss that merging hid."""
    xp = target.backend.xp
    residual = target.residual(line)
    strays = ((residual > 0) != (distance > 0)) & ~kept & (target.shares > 0)
    return strays, target.mean(xp.where(strays, xp.abs(residual), 0.0))
