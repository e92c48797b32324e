"""One lasso on tall rows, without the Gram matrix of all their columns.

That matrix costs n p², and most of it belongs to columns whose coefficients stay 0. So this solves
on some of the columns, and a pass that costs n p finds the others whose gradient beats the penalty.
They join, until there are none. `working_set.py` does the same within a compressed problem.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._backends import Array, backend_of, is_eager, read, tiniest, tree_map, updated
from ..._compress.moments import summation_noise
from ..._matrix.operator import pull
from ..._matrix.rows import Arrays, Block, Rows
from ..._matrix.subset import Subset
from ..._objective.penalty import Objective
from ..._progress import log
from ..solution import Solution
from .solve import solve_lasso

LEAST_COLUMNS, LEAST_WORK = 256, 1 << 30
"""With fewer columns, or multiplications in their Gram matrix, the passes cost as much as that."""
_FIRST_COLUMNS = 64
"""So many may join a set at a time, or as many as are active."""
_MOST_SHARE = 0.5
"""If over this share of the columns seem to be needed, it is quicker to take them all."""
_NEAR = 0.8
"""Where there is room, a column also joins if its gradient is this share of its penalty."""


class _Columns(NamedTuple):
    """On the host: rows (1, p), and for y (1, k)."""

    x_mean: np.ndarray
    y_mean: np.ndarray
    size: np.ndarray
    """The root mean square about 0, to which rounding is relative."""
    y_size: np.ndarray
    spread: np.ndarray
    """No more than the true one."""


def is_worth_screening(rows: Rows, objective: Objective) -> bool:
    """Each set has a new shape, and is chosen on the host. Bounds could exclude 0."""
    backend, (n, p, _), penalty = rows.backend, rows.sizes, objective.penalty
    eager = not backend.compiles and is_eager(rows, objective)
    large = n > p >= LEAST_COLUMNS and n * p * p >= LEAST_WORK
    plain = not (rows.batch or rows.X.is_sparse or rows.drop_missing or penalty.bounds)
    return backend.on_host and eager and large and plain and bool(np.all(read(penalty.l1)))


@np.errstate(all="ignore")
def solve_screened(rows: Rows, objective: Objective) -> Solution:
    backend, (_, p, k) = rows.backend, rows.sizes
    on_device = partial(backend.from_host, dtype=backend.widest_float)
    known = _describe(rows, objective.intercept)
    threshold = _threshold(objective, on_device(known.spread))
    coef, inside, found = np.zeros((p, k)), np.zeros(p, bool), None
    while True:
        gradient = _gradient_bound(rows, known, coef, objective.intercept)
        violation = np.where(inside, 0.0, np.max(gradient / threshold, axis=1))
        if found is not None and (violation < 1).all():
            return _for_all_columns(found, coef, known.x_mean, inside)

        # Of those that beat their penalty, the same share may prove active as of the set so far.
        active, size = int(coef.any(axis=1).sum()), int(inside.sum())
        expected = active + np.count_nonzero(violation >= 1) * active / max(size, 1)
        if max(expected, size) > _MOST_SHARE * p or np.isnan(violation).any():
            return solve_lasso(rows, objective, start=on_device(coef))
        count = min(max(_FIRST_COLUMNS, active), np.count_nonzero(violation >= _NEAR))
        log.debug("a subset of the columns")
        inside[np.argsort(-violation, kind="stable")[: max(count, 1)]] = True
        some = np.flatnonzero(inside)
        found = solve_lasso(*_restricted(rows, objective, some), start=on_device(coef[some]))
        coef[some] = backend.to_host(found.coef)


def _describe(rows: Rows, centred: bool) -> _Columns:
    def sums(block: Block) -> Arrays:
        return block.weight(), *map(block.sum, block[:2]), *map(block.squares, block[:2])

    with rows.sharing():
        weight, *totals = map(rows.backend.to_host, rows.total(sums))
    x_mean, y_mean, squares, y_squares = (total / weight for total in totals)
    noise = summation_noise(rows.backend.widest_float, rows.sizes[0])
    variance = np.maximum(squares * (1 - 4 * noise) - centred * x_mean**2, 0)
    return _Columns(x_mean, y_mean, squares**0.5, y_squares**0.5, variance**0.5)


def _threshold(objective: Objective, spread: Array) -> np.ndarray:
    """(p, k), or what broadcasts to it: the gradient at which a coefficient leaves 0."""
    backend = backend_of(spread)
    penalty = objective.penalty.untied().resolved(spread, spread < 0)
    return backend.to_host(penalty.l1 * penalty.l1_metric.mT / 2)


def _gradient_bound(rows: Rows, known: _Columns, coef: np.ndarray, centred: bool) -> np.ndarray:
    """(p, k): the size of each column's mean product with the residuals, and what rounding may have
    taken from it. So products in float32 are safe."""
    backend = rows.backend
    dtype = backend.product_dtype(rows.dtype)
    level, blocking = centred * (known.y_mean - known.x_mean @ coef), rows.blocking(dtype, leaves=1)
    sums = partial(_sums, *(backend.from_host(values, dtype) for values in (coef, level)))
    with rows.sharing():
        weight, total, products = map(
            backend.to_host, rows.total(sums, (None, None), blocking, dtype)
        )
    gradient = (products - centred * known.x_mean.T * total) / weight
    terms = known.y_size + known.size @ abs(coef)
    rounding_error = 4 * summation_noise(dtype, blocking.leaf_rows) * known.size.T * terms
    return abs(gradient) + rounding_error + tiniest(dtype)


def _sums(coef: Array, level: Array, block: Block) -> Arrays:
    backend, residuals = backend_of(coef), block.y - block.times(coef) - level
    weighted = residuals * backend.cast(block.weights_or_ones(), coef.dtype)
    return block.weight(), backend.xp.sum(weighted, axis=-2, keepdims=True), pull(block.X, weighted)


def _restricted(rows: Rows, objective: Objective, some: np.ndarray) -> tuple[Rows, Objective]:
    backend, penalty = rows.backend, objective.penalty
    index, by_column = backend.from_host(some), (penalty.weights, penalty.spread)
    weights, spread = tree_map(lambda row: backend.xp.take(row, index, axis=-1), by_column)
    return updated(rows, X=Subset(rows.X, some)), objective.with_penalty(
        weights=weights, spread=spread
    )


def _for_all_columns(
    found: Solution, coef: np.ndarray, x_mean: np.ndarray, inside: np.ndarray
) -> Solution:
    backend, mean = found.backend, np.stack([x_mean, 0 * x_mean])
    mean[..., inside] = [backend.to_host(part) for part in found.anchor.x]
    high, low, whole = (backend.from_host(v, backend.widest_float) for v in (*mean, coef))
    return updated(found, coef=whole, anchor=updated(found.anchor, x=(high, low)))
