"""Find columns that repeat an earlier one up to sign, as the two dummies of a yes or no do.

A lasso is as good without them. With them, both would join in the same round, and every later step
would need an SVD.
"""

from functools import partial

from ..._backends import Array, backend_of
from ..._matrix.elementary import joined, pick_rows
from ..._tolerances import NOISE_ROUNDINGS
from .batch import along, norms, patternless


def copies(columns: Array, price: Array, eps: float) -> Array:
    """(..., 1, p), for `columns` (..., p, m) of norm 1 or 0, from data of this precision. A copy
    has the same `price` in l1."""
    backend = backend_of(columns)
    xp, grid = backend.xp, eps**-0.6
    marks = xp.round(grid * xp.abs(columns @ patternless(columns)[:, None]).mT)
    order = xp.argsort(marks, axis=-1, stable=True)
    marks = along(marks, order)
    alike = (marks == xp.roll(marks, 1, axis=-1)) & (marks > 0)
    return backend.unless_none(alike, partial(_confirmed, columns, price, eps, order), alike)


def _confirmed(columns: Array, price: Array, eps: float, order: Array, alike: Array) -> Array:
    """Compare each column with the one before it in this order, and undo the order."""
    backend = backend_of(columns)
    xp, noise = backend.xp, NOISE_ROUNDINGS * eps
    columns, price = pick_rows(columns, order)[..., 0, :, :], along(price, order)
    later, earlier = columns[..., 1:, :], columns[..., :-1, :]
    same = xp.minimum(norms(later - earlier), norms(later + earlier)).mT <= noise
    same = same & (xp.abs(price[..., 1:] - price[..., :-1]) <= noise * price[..., 1:])
    return along(joined([xp.zeros_like(alike[..., :1]), same], -1), xp.argsort(order, axis=-1))
