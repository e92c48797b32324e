"""Compress rows that are no more than their columns. Once centred, they are their own factor."""

from functools import partial

from .._backends import Array, backend_of, kernel, tree_map
from .._matrix.elementary import joined
from .._matrix.factoring import triangular
from .._matrix.precision import two_sum
from .._matrix.rows import Arrays, Block, Blocking, Origins, Rows
from .compressed import Compressed
from .totals import totals_of, weight_sums


def is_wide(rows: Rows) -> bool:
    n, p, _ = rows.sizes
    return n - 1 <= p


@kernel
def keep_rows(rows: Rows, means: Arrays | None = None, *, reduce: bool = True) -> Compressed:
    """Centred rows are dependent. A Householder reflection folds the first into the rest.

    They are read once less if the `means` of X and y are roughly known. Unless told to `reduce`
    them, it leaves rows that outnumber the columns as they are.
    """
    backend, n = rows.backend, rows.sizes[0]
    xp, blocking = backend.xp, rows.blocking(tall=False)
    x_shift, y_shift, *_ = means or _means(rows, (None, None), blocking)
    shifts = x_shift, y_shift
    x_offset, y_offset, weight = _means(rows, shifts, blocking)
    offsets = x_offset, y_offset
    head = rows.take(slice(1)).load(shifts)
    first = xp.sqrt(head.weights_or_ones() / backend.safe_divisor(weight))
    pivots = tree_map(
        lambda row, mean: mean + first / (1 + first) * (row - mean), head[:2], offsets
    )

    X, y, weights = rows.map(partial(_reflect, pivots, weight), shifts, blocking)
    X, y = (v[..., 1:, :] if n > 1 else xp.zeros_like(v) for v in (X, y))
    kept = X, y, xp.zeros_like(y_shift)
    factor, targets, leftover = triangular(*kept) if reduce else kept
    poison = 0 * xp.sum(0 * xp.concat(offsets, axis=-1), axis=-1, keepdims=True)  # 0, or NaN
    x_mean, y_mean = two_sum(x_shift, x_offset), two_sum(y_shift, y_offset + poison)
    totals = totals_of(rows, x_mean, y_mean, weight_sums(weights))
    small = {"factor": factor, "targets": targets, "leftover": leftover, "error": totals.eps}
    return Compressed(**vars(totals), **small)


def _means(rows: Rows, origins: Origins, blocking: Blocking) -> Arrays:
    """Of X and of y, from their origins; and the sum of the weights."""
    n = rows.sizes[0]
    x, y, weight = rows.total(partial(_shrunk_sums, n), origins, blocking)
    divisor = rows.backend.safe_divisor(weight)
    return x / divisor, y / divisor, weight * n


def _shrunk_sums(n: int, block: Block) -> Arrays:
    """Over n, so that they cannot overflow."""
    backend, weights = backend_of(block.y), block.weights_or_ones() / n
    total = backend.xp.sum(weights, axis=-2, keepdims=True)
    return backend.inner(weights, block.X), backend.inner(weights, block.y), total


def _reflect(pivots: Arrays, weight: Array, block: Block) -> tuple[Array, Array, Array | None]:
    backend = backend_of(weight)
    roots = backend.xp.sqrt(block.weights_or_ones() / backend.safe_divisor(weight))
    return (block.X - pivots[0]) * roots, (block.y - pivots[1]) * roots, block.weights


def unreflect(values: Array, roots: Array) -> Array:
    """From a row for each row of the factor, to one for each row of the data.

    Those come out centred, and times the `roots` of their shares of the weight.
    """
    backend, rest = backend_of(values), roots[..., 1:, :]
    first = -backend.inner(rest, values)
    return joined([first, values + rest * (first / (1 + roots[..., :1, :]))], -2)
