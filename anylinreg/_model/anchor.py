"""A point that a fitted line passes through, from which its predictions do not cancel.

Far from the origin, `X @ coef` and the intercept are both huge, and their sum keeps few digits.
`(X - x) @ coef + y` is the same line, and keeps them all.
"""

from .._backends import Array, Backend, DType, Record, backend_of, epsilon, kernel
from .._compress.totals import Line
from .._matrix.precision import Pair, moved_pair, two_sum

_FAR = 32.0
"""By how much `X @ coef` may outweigh y before centring X is worth its time."""
_ROUNDINGS = 16
"""How many roundings a line may pass from its anchor. Further off, it has been edited."""


class Anchor(Record):
    """In the widest float."""

    spread: Array
    """(..., 1, k): about how much y varies."""
    x: Pair
    """(..., 1, p)."""
    y: Pair
    """(..., 1, k)."""

    def to(self, target: Backend) -> "Anchor":
        source = backend_of(self.spread)
        spread = target.cast(target.receive(self.spread, source), target.widest_float)
        return Anchor(spread, moved_pair(self.x, target), moved_pair(self.y, target))


def point_at(x: Array, y: Array, offset: Array) -> tuple[Pair, Pair]:
    """The `x` and `y` of an anchor, for a line whose value at `x` is `y + offset`."""
    return (x, 0 * x), two_sum(y, offset)


@kernel
def is_far(coef: Array, anchor: Anchor) -> Array:
    """For each target, whether `X @ coef + intercept` would cancel."""
    backend = backend_of(coef)
    reach = abs(anchor.x[0]) @ abs(backend.cast(coef, anchor.spread.dtype))
    return reach > _FAR * (abs(anchor.y[0]) + anchor.spread)


def from_anchor(line: Line, anchor: Anchor | None, dtype: DType) -> tuple[Array | None, ...]:
    """`x`, `y` and `offset` such that the line is `(X - x) @ coef + offset + y`.

    `x` is exact in `dtype`. With no anchor, `x` and `y` are None and the offset is the intercept.
    """
    backend = backend_of(line[0])
    xp, wide = backend.xp, backend.widest_float
    coef, intercept = backend.cast(line[0], wide), backend.cast(line[1], wide)
    if anchor is None:
        return None, None, intercept
    (x_high, x_low), (y, y_low) = backend.detached((anchor.x, anchor.y))
    x = backend.cast(backend.cast(x_high, dtype), wide)
    precise = y_low + ((x - x_high) - x_low) @ backend.detach(coef)
    # `coef` and `intercept` define the model. The anchor only lends the digits that they lack,
    # so derivatives follow them, and so does a model that a transform has changed.
    plain = (intercept + x @ coef) - y
    rounding_error = _ROUNDINGS * epsilon(line[0].dtype) * (xp.abs(x) @ xp.abs(coef) + xp.abs(y))
    mended = precise + (plain - backend.detach(plain))
    return x, y, xp.where(xp.abs(plain - precise) <= rounding_error, mended, plain)
