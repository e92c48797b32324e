"""Weights that are numbers of repeats."""

import numpy as np

from .._backends import surely
from .._compress.compressed import Compressed
from .._matrix.rows import Rows

_NOT_WHOLE = (
    "counts=True takes the weights as numbers of repeats, but they are not whole numbers. Fit "
    "with the counts themselves, or leave counts=False."
)


def total_count(compressed: Compressed) -> np.ndarray:
    """The number of repeated rows, from a factor on the host.

    Without the rows, fractions show only if their sum is one too, or their product is below 1.
    """
    weight, eps = compressed.weight, compressed.eps
    total = np.rint(weight)
    fraction = abs(weight - total) > 64 * eps * total
    if (fraction | (compressed.log_weight < -(eps**0.5) * np.maximum(total, 1))).any():
        raise ValueError(_NOT_WHOLE)
    return total


def require_whole_weights(rows: Rows) -> None:
    if rows.weights is not None:
        weights = rows.backend.cast(rows.weights, rows.backend.widest_float)
        if surely(weights != rows.backend.xp.round(weights)):
            raise ValueError(_NOT_WHOLE)
