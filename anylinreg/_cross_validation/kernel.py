"""The errors of a ridge on more columns than rows, for every split from one decomposition.

With G = (X Xᵀ + l2)⁻¹, a fit that leaves out the rows R misses them by `G[R, R]⁻¹ (G y)[R]`.
"""

import math
from itertools import batched
from typing import Any

import numpy as np

from .._backends import Array, Record, epsilon, kernel, updated
from .._compress.wide import unreflect
from .._matrix.elementary import joined
from .._matrix.factoring import cholesky
from .._matrix.precision import Pair
from .._matrix.rows import Block, Rows
from .._solvers.direct.kernel_ridge import Kernel
from .._tolerances import SCORING_ERROR
from .held_out import scoring_dtype
from .splits import Splits


class Basis(Record):
    vectors: Array
    """(..., n, r): the eigenvectors of X Xᵀ, with a row for each row of the data."""
    values: Array
    """(..., 1, r)."""
    rotated: Array
    """y in that basis and in its `unit`, in the dtype of the large products."""
    unit: Array
    shares: Array


def left_out(splits: Splits, n: int) -> list[tuple[np.ndarray, int]] | None:
    """For each split the rows that it does not train on, the test rows first, and how many those
    are. None if some split repeats a row, or tests one that it trains on."""
    found = []
    for split, test in enumerate(splits.parts[: splits.size]):
        uses = np.bincount(np.r_[splits.train_rows(split), test], minlength=n)
        if uses.max() > 1:
            return None
        found.append((np.r_[test, np.flatnonzero(uses == 0)], len(test)))
    return found


def is_accurate(known: Kernel, lightest: float, single: bool, largest: float = 0.0) -> bool:
    """Each eigenvalue is off by a rounding of the largest, or of the `largest` that was taken out
    of X Xᵀ. The errors average over them."""
    values = known.backend.to_host(known.values).astype(np.float64)
    ratios = np.maximum(values[..., -1:, :], largest) / (values + lightest / 2)
    error = epsilon(known.values.dtype) * np.sqrt((ratios**2).mean(axis=-2))
    return bool((error <= SCORING_ERROR[single]).all())


def errors_of_splits(
    rows: Rows,
    known: Kernel,
    sets: list[tuple[np.ndarray, int]],
    grid: np.ndarray,
    intercept: bool,
    fixed_sum: bool,
    bar: Any,
) -> Pair:
    """The mean squared error on each test set, (..., splits, g, k), and its share of the weight."""
    backend, basis = rows.backend, basis_of(rows, known, intercept=intercept)
    # Halves of the grid keep two threads busy for any number of splits.
    halves = [
        backend.from_host(half[:, None], backend.widest_float)
        for half in np.array_split(grid, min(2, len(grid)))
    ]

    def score(job: tuple[tuple[np.ndarray, int], Array]) -> Pair:
        (index, tested), half = job
        found = _one_split(
            basis, backend.from_host(index), half, tested=tested, fixed_sum=fixed_sum
        )
        bar.update(1 / len(halves))
        return found

    with backend.sharing(len(grid) * math.prod(basis.vectors.shape), 1):
        found = list(backend.map(score, [(split, half) for split in sets for half in halves]))
    errors, shares = zip(*found, strict=True)
    by_split = [joined(both, -2) for both in batched(errors, len(halves))]
    return joined(by_split, -3), joined(shares[:: len(halves)], -3)


def errors_of_rows(
    rows: Rows, basis: Basis, grid: np.ndarray, fixed_sum: bool, by_row: bool
) -> Array:
    """The mean squared error, (..., g, k), leaving out one row at a time. The other rows meet the
    same l2; or, with `fixed_sum`, the same l2 * sum(weights).

    With `by_row`, the residuals, (g, n, k)."""
    backend = rows.backend
    kept = backend.from_host([[1.0 if fixed_sum else 1 - 1 / rows.sizes[0]]], backend.widest_float)
    if not fixed_sum and (rows.weights is not None or rows.drop_missing):
        kept = 1 - basis.shares
    return _each_row(
        basis, kept, backend.from_host(grid[:, None], backend.widest_float), by_row=by_row
    )


@kernel
def basis_of(rows: Rows, known: Kernel, *, intercept: bool) -> Basis:
    backend, vectors = rows.backend, known.vectors
    light = rows if rows.drop_missing else updated(rows, X=rows.y)  # X need not be read
    weights = light.map(Block.weights_or_ones, blocking=light.blocking(tall=False))
    shares = weights / backend.xp.sum(weights, axis=-2, keepdims=True)
    roots = backend.xp.sqrt(shares)
    if intercept:
        vectors = unreflect(vectors, roots)
    else:  # the first row of the small problem is that of the means
        vectors = unreflect(vectors[..., 1:, :], roots) + roots * vectors[..., :1, :]
    return with_vectors(rows, known, vectors, shares)


def with_vectors(rows: Rows, known: Kernel, vectors: Array, shares: Array) -> Basis:
    """The basis, given eigenvectors that have a row for each row of the data."""
    backend = rows.backend
    unit = backend.power_of_two(backend.column_norms(known.rotated))
    rotated = backend.cast(known.rotated / unit, scoring_dtype(backend, rows.single, rows.sizes[2]))
    return Basis(vectors, known.values.mT, rotated, unit, shares)


@kernel
def _one_split(basis: Basis, index: Array, grid: Array, *, tested: int, fixed_sum: bool) -> Pair:
    backend, shares = basis.backend, basis.backend.take_rows(basis.shares, index)
    vectors = backend.take_rows(basis.vectors, index)[..., None, :, :]
    kept = 1.0 if fixed_sum else 1 - backend.xp.sum(shares, axis=-2, keepdims=True)
    share = backend.xp.sum(shares[..., :tested, :], axis=-2, keepdims=True)

    def at(grid: Array) -> Array:
        roots = (basis.values + grid * kept)[..., None, :] ** -0.5
        half = (vectors * roots).mT
        inverse = cholesky(backend.inner(half, half)).inverse
        weights = (inverse[..., :tested, :] @ inverse.mT) @ (half.mT * roots)
        misses = backend.cast(weights, basis.rotated.dtype) @ basis.rotated[..., None, :, :]
        return backend.cast(backend.column_dots(misses, misses)[..., 0, :], backend.widest_float)

    each = 8 * math.prod(vectors.shape[:-1]) * (vectors.shape[-1] + basis.rotated.shape[-1])
    squares = backend.map_rows(at, [grid], max(1, backend.block_bytes // each)) * basis.unit**2
    return (squares / share)[..., None, :, :], share[..., None, :, :]


@kernel
def _each_row(basis: Basis, kept: Array, grid: Array, *, by_row: bool) -> Array:
    backend, vectors = basis.backend, basis.vectors[..., None, :, :]
    xp, squares, rotated = backend.xp, vectors * vectors, basis.rotated[..., None, :, :]
    narrow = backend.cast(vectors, rotated.dtype)

    def misses_at(grid: Array) -> Array:
        shrink = 1 / (basis.values[..., None, :, :] + grid[..., None] * kept[..., None, :, :])
        shrink = shrink / shrink[..., :1]
        if kept.shape[-2] == 1:
            diagonal = squares @ shrink.mT
            misses = narrow @ (backend.cast(shrink.mT, rotated.dtype) * rotated)
        else:
            diagonal = xp.sum(squares * shrink, axis=-1, keepdims=True)
            misses = backend.cast(vectors * shrink, rotated.dtype) @ rotated
        misses /= backend.cast(diagonal, misses.dtype)
        return misses

    def at(grid: Array) -> Array:
        misses = misses_at(grid)
        return backend.cast(backend.column_dots(misses, misses)[..., 0, :], backend.widest_float)

    if by_row:
        found = joined([misses_at(grid[i : i + 1, :]) for i in range(grid.shape[0])], -3)
        return backend.cast(found, backend.widest_float) * basis.unit / xp.sqrt(basis.shares)
    each = 8 * math.prod(vectors.shape[:-1]) * (rotated.shape[-1] + kept.shape[-2])
    return backend.map_rows(at, [grid], max(1, backend.block_bytes // each)) * basis.unit**2
