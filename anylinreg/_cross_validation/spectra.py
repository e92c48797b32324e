"""The K-fold errors of a ridge, from the principal components of each training set."""

import math
from itertools import batched, product
from typing import Any

import numpy as np

from .._backends import Array, kernel, tree_map
from .._compress.compressed import Compressed
from .._compress.moments import Moments
from .._compress.pooling import Parts, pooled
from .._matrix.batches import spans
from .._matrix.elementary import joined
from .._matrix.precision import Pair
from .._objective.penalty import Objective
from .._solvers.direct.spectral import Spectrum, spectrum
from .._tolerances import SCORING_ERROR
from .held_out import held_out_rows, ridge_errors
from .splits import Splits


def spectral_errors(
    parts: Parts,
    splits: Splits,
    objective: Objective,
    grid: np.ndarray,
    scales: np.ndarray,
    bar: Any,
) -> Array | None:
    """The mean squared error of a ridge on each test set, (..., splits, g, k); or None if that may
    not be accurate. The grid is multiplied by `scales`, one for each split."""
    backend, (*batch, count, m, p) = parts.backend, parts.compressed.factor.shape
    each = 8 * p * (4 * (p + parts.cross.shape[-1]) + count * m) * math.prod(batch[1:])
    room = max(1, backend.batch_bytes // each)  # so many training sets at once
    problems = spans(batch[0], room // splits.size) if batch else [...]
    folds = spans(splits.size, room)
    penalties = backend.from_host(grid[:, None], backend.widest_float)
    least = backend.from_host([[grid.min()]], backend.widest_float)
    objective = objective.with_penalty(l2=penalties)
    tolerance = SCORING_ERROR[parts.compressed.single]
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
