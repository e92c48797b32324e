"""The normal equations of a sparse X, held as the rows themselves."""

import dataclasses
import functools
import operator
from typing import Any, NamedTuple

import numpy as np

from ..._backends import Array, backend_of
from ..._compress.moments import summation_noise
from ..._compress.totals import Totals, column_noise, totals_of, weight_sums
from ..._matrix.batches import spans
from ..._matrix.operator import Operator
from ..._matrix.precision import two_sum
from ..._matrix.rows import Rows
from ..._objective.penalty import Objective, Penalty
from ..._tolerances import DIRECT_COLUMNS, SAMPLE_ROWS


def is_too_wide(rows: Rows) -> bool:
    """Whether X is sparse, with too many columns to be factored."""
    return rows.X.is_sparse and rows.X.shape[1] > DIRECT_COLUMNS


class Centred(NamedTuple):
    """Rows from their means, or with no intercept from zero, in a block for each thread."""

    blocks: list[tuple[Operator, Array]]
    """With the shares of the weight."""
    cross: Array
    """The covariance of X with y."""
    spread: Array
    """0 for a constant column."""
    y_size: Array
    totals: Totals
    penalty: Penalty

    def curve(self, coef: Array, bar: Any) -> Array:
        """The covariance times `coef`."""
        found = backend_of(coef).map(
            lambda block: block[0].pull(block[1] * (block[0] @ coef)), self.blocks
        )
        bar.update(1)
        return functools.reduce(operator.iadd, found)

    def columns(self, some: np.ndarray) -> "Centred":
        """Only for `curve`."""
        return self._replace(blocks=[(X.columns(some), shares) for X, shares in self.blocks])


def centred_rows(rows: Rows, objective: Objective) -> Centred:
    backend, matrix, rows = rows.backend, rows.X, rows.for_products()
    xp, n, centred = backend.xp, rows.sizes[0], float(objective.intercept)
    sample = rows.sample(SAMPLE_ROWS)
    first = int(
        backend.to_host(sample.weights_or_ones()).argmax()
    )  # a row that counts, if any does
    one = backend.from_host(np.arange(sample.y.shape[0])[:, None] == first, backend.widest_float)
    shifts = (
        matrix.shiftable(sample.X.pull(one).mT) * centred,
        backend.inner(one, sample.y) * centred,
    )

    X, y, weights = block = rows.load(shifts)
    shares = block.weights_or_ones() / backend.safe_divisor(block.weight())
    x_mean, y_mean, squares = (
        X.pull(shares).mT,
        backend.inner(shares, y),
        X.squares().pull(shares).mT,
    )
    poison = 0 * (xp.sum(squares) + xp.sum(y_mean))
    totals = totals_of(
        rows, two_sum(shifts[0], x_mean), two_sum(shifts[1], y_mean + poison), weight_sums(weights)
    )

    variance = squares - centred * x_mean**2
    spread = xp.sqrt(
        xp.where(variance > summation_noise(backend.widest_float, n) * squares, variance, 0.0)
    )
    spread = xp.where(column_noise(totals, spread, objective.intercept)[1], 0.0, spread)
    X, y = dataclasses.replace(X, centre=x_mean if centred else None), y - centred * y_mean
    each = spans(n, -(-n // backend.map_width()))
    blocks = [(X[..., span, :], shares[span]) for span in each] if each[1:] else [(X, shares)]
    y_size = backend.column_norms(y * xp.sqrt(shares))
    penalty = objective.penalty.resolved(spread, spread == 0)
    return Centred(blocks, X.pull(shares * y), spread, y_size, totals, penalty)
