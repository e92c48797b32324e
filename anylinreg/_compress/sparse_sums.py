"""The sums of a pass over a sparse matrix, from its entries alone."""

import dataclasses
from functools import partial

from .._backends import Array, backend_of, surely
from .._matrix.elementary import joined
from .._matrix.matrix import Matrix
from .._matrix.rows import Arrays, Block, Origins, Rows
from .._matrix.sparse import Sparse
from .._tolerances import SHIFT_INFLATION
from .totals import weight_sums

SPARSE_COST = 100
"""A term of a sparse Gram matrix costs about so many of a dense one."""


def is_worth_it(X: Matrix) -> bool:
    """Whether products of the entries take less time than those of dense blocks."""
    return (
        isinstance(X, Sparse)
        and SPARSE_COST * (X.entries.count_nonzero() / X.shape[0]) ** 2 < X.shape[1] ** 2
    )


def sparse_sums(
    rows: Rows, origins: Origins, pilot: Array | None, scales: Origins
) -> tuple[Arrays, int] | None:
    """As `block_sums` gives them, and how many rows one sum had. None if the shift of some sparse
    column is so large that subtracting it from its sums would cancel, or they are out of range."""
    rows, backend = rows.for_products(), rows.backend
    xp, blocking, (x_scale, y_scale) = backend.xp, rows.blocking(), scales
    shrink = None if x_scale is None else 1 / backend.safe_divisor(x_scale)
    squares, xx, xy, yy, x, *rest = rows.total(partial(_sums, pilot, y_scale), origins, blocking)
    if surely(squares > SHIFT_INFLATION * backend.diagonal(xx)):
        return None
    if shrink is not None and surely((shrink > 1e100) | (shrink < 1e-100)):
        return None
    shrink = xp.ones_like(x) if shrink is None else shrink
    return (xx * shrink * shrink.mT, xy * shrink.mT, yy, x * shrink, *rest), blocking.rows


def _sums(pilot: Array | None, y_scale: Array | None, block: Block) -> Arrays:
    """First, the sums of the squares of X before its sparse columns were shifted."""
    y = block.y if pilot is None else block.y - block.times(pilot)
    y = y if y_scale is None else y / y_scale
    weights, centre = block.weights_or_ones(), block.X.centre
    both = block.X.pull(joined([y * weights, weights], -1))
    xx, x = dataclasses.replace(block.X, centre=None).gram(weights), both[:, -1:].mT
    squares = backend_of(y).diagonal(xx) * 1
    if centre is not None:
        half = centre.mT * (x + centre * block.weight() / 2)
        xx -= half + half.mT
    return squares, xx, both[:, :-1], block.squares(y), x, block.sum(y), *weight_sums(block.weights)
