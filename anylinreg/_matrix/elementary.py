"""Small functions of arrays that every library can take from the standard."""

import math
from collections.abc import Sequence
from functools import partial

from .._backends import Array, backend_of, epsilon, kernel, tree_map

GRAM_ROUNDINGS = 1000
"""An eigenvalue of a Gram matrix above so many roundings of the largest has three good digits."""


def clamp(values: Array, limit: Array | float) -> Array:
    """The values, kept between -limit and limit."""
    xp = backend_of(values).xp
    if isinstance(limit, float):
        return xp.clip(values, -limit, limit)
    return within(values, -limit, limit)


def within(values: Array, lower: Array, upper: Array) -> Array:
    xp = backend_of(values).xp
    return xp.minimum(xp.maximum(values, lower), upper)


def root(squares: Array) -> Array:
    """The square root of what rounding may have pushed below zero."""
    xp = backend_of(squares).xp
    return xp.sqrt(xp.maximum(squares, 0.0))


def count_true(flags: Array, axis: int) -> Array:
    """How many flags are set along an axis, which is kept."""
    backend = backend_of(flags)
    return backend.xp.sum(backend.cast(flags, backend.index), axis=axis, keepdims=True)


def finite_part(values: Array) -> Array:
    """0 in place of NaN and infinity, on which a decomposition would fail for a whole batch."""
    return backend_of(values).finite_part(values)


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The reduced singular value decomposition of the finite part: U, s as a column, and Vᵀ."""
    left, values, right = backend_of(matrix).svd(finite_part(matrix))
    return left, values[..., None], right


def singular_values(matrix: Array) -> Array:
    """Of the finite part, as a descending column."""
    backend, matrix = backend_of(matrix), finite_part(matrix)
    if backend.on_host or matrix.ndim == 2:
        return _by_svd(matrix)
    # A GPU takes the SVDs of a batch one by one. Most problems can do with their Gram matrix.
    xp, tall = backend.xp, matrix if matrix.shape[-2] >= matrix.shape[-1] else matrix.mT
    unit = backend.power_of_two(xp.max(xp.abs(tall), axis=(-2, -1), keepdims=True))
    tall = tall / unit
    gram = backend.inner(tall, tall)
    squares = -backend.eigvalsh(-gram)[..., None]
    faint = squares < GRAM_ROUNDINGS * epsilon(gram.dtype) * squares[..., :1, :]
    inaccurate = count_true(faint, axis=-2) > count_true(
        xp.all(tall == 0, axis=-2, keepdims=True), axis=-1
    )
    return backend.apply_where(
        inaccurate, _by_svd, root(xp.where(faint, 0.0, squares)) * unit, matrix
    )


def _by_svd(matrix: Array) -> Array:
    return backend_of(matrix).svdvals(matrix)[..., None]


def either[T](flags: Array, chosen: T, other: T) -> T:
    """`where`, for each array of two matching records or tuples."""
    return tree_map(partial(backend_of(flags).xp.where, flags), chosen, other)


def joined[T](trees: Sequence[T], axis: int) -> T:
    """`concat`, for each array of some matching records or tuples."""
    if len(trees) == 1:
        return trees[0]
    return tree_map(lambda *parts: backend_of(parts[0]).xp.concat(parts, axis=axis), *trees)


@kernel
def gather[T](places: Array, batches: tuple[T, ...]) -> T:
    """The problems at these places, were the batches laid end to end."""
    return tree_map(
        lambda whole: backend_of(whole).xp.take(whole, places, axis=0), joined(batches, 0)
    )


def pick_rows(array: Array, rows: Array) -> Array:
    """(..., sets, size, m): for each problem, its rows at the indices (..., sets, size)."""
    backend, (*batch, n, m) = backend_of(array), array.shape
    xp = backend.xp
    if batch:
        rows = rows + xp.reshape(n * backend.arange(math.prod(batch)), (*batch, 1, 1))
    picked = backend.take_rows(xp.reshape(array, (-1, m)), xp.reshape(rows, (-1,)))
    return xp.reshape(picked, (*rows.shape, m))


def transposed(matrix: Array) -> Array:
    """The transpose, stored so that its rows are quick to pick."""
    xp = backend_of(matrix).xp
    return xp.reshape(xp.reshape(matrix.mT, (-1,)), matrix.mT.shape)


def with_zero_rows(values: Array, size: int) -> Array:
    """The matrix with zeros below, up to so many rows."""
    backend, (*lead, count, columns) = backend_of(values), values.shape
    blank = backend.full((*lead, size - count, columns), 0, values.dtype)
    return backend.xp.concat([values, blank], axis=-2)


@kernel
def as_column(values: Array) -> Array:
    return values[..., None]
