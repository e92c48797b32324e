"""The sums of a pass over a sparse matrix, from its entries alone."""

import dataclasses
from functools import partial

import numpy as np

from .._backends import Array, backend_of, surely
from .._matrix.elementary import joined
from .._matrix.rows import Arrays, Block, Origins, Rows
from .._matrix.sparse import Sparse
from .._tolerances import SHIFT_INFLATION, SPARSE_COST, WEAK_DIRECTION
from .totals import weight_sums


def is_worth_it(X: Sparse) -> bool:
    """Whether products of the entries take less time than those of dense blocks."""
    return SPARSE_COST * (X.entries.count_nonzero() / X.shape[0]) ** 2 < X.shape[1] ** 2


def sparse_sums(
    rows: Rows,
    origins: Origins,
    pilot: Array | None,
    scales: Origins,
    rotation: Array | None,
    offset: Array,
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
    if rotation is None:
        turn = xp.ones_like(x) if shrink is None else shrink
        return (xx * turn * turn.mT, xy * turn.mT, yy, x * turn, *rest), blocking.rows

    # Turning a Gram matrix loses its weak directions to cancellation, so those are read anew.
    turn = shrink.mT * rotation  # type: ignore[union-attr]
    xx, xy, x = turn.mT @ xx @ turn, turn.mT @ xy, x @ turn
    variances = backend.to_host(backend.diagonal(xx))[0]
    weak = backend.from_host(np.flatnonzero(variances <= WEAK_DIRECTION * variances.max()))
    if len(weak):
        along = partial(_weak_sums, pilot, y_scale, turn[:, weak], offset[:, weak])
        across, square, xy[weak], x[:, weak] = rows.total(
            along, origins, rows.blocking(shrink=1 + len(weak) // 4)
        )
        across = turn.mT @ across
        across[weak] = square
        xx[:, weak], xx[weak] = across, across.mT
    return (xx, xy, yy, x, *rest), blocking.rows


def _targets(pilot: Array | None, y_scale: Array | None, block: Block) -> Array:
    y = block.y if pilot is None else block.y - block.times(pilot)
    return y if y_scale is None else y / y_scale


def _sums(pilot: Array | None, y_scale: Array | None, block: Block) -> Arrays:
    """First, the sums of the squares of X before its sparse columns were shifted."""
    y, weights, centre = _targets(pilot, y_scale, block), block.weights_or_ones(), block.X.centre
    both = block.X.pull(joined([y * weights, weights], -1))
    xx, x = dataclasses.replace(block.X, centre=None).gram(weights), both[:, -1:].mT
    squares = backend_of(y).diagonal(xx) * 1
    if centre is not None:
        half = centre.mT * (x + centre * block.weight() / 2)
        xx -= half + half.mT
    return squares, xx, both[:, :-1], block.squares(y), x, block.sum(y), *weight_sums(block.weights)


def _weak_sums(
    pilot: Array | None, y_scale: Array | None, turn: Array, offset: Array, block: Block
) -> Arrays:
    turned = block.times(turn) - offset
    weighted = turned * block.weights_or_ones()
    y = _targets(pilot, y_scale, block)
    return block.X.pull(weighted), turned.mT @ weighted, weighted.mT @ y, block.sum(turned)
