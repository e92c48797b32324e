"""Sums of products of rows in twice the working precision.

They merge as factors do, and stand in for the rows when a solution is refined: windows overlap
too much for each to read its own rows again.
"""

from .._backends import Array, Record, tree_map
from .._matrix.elementary import joined
from .._matrix.precision import Pair, add_pairs, multiply_pairs, precise_inner, two_sum
from .._matrix.rows import Rows
from .compressed import Compressed


class PreciseSums(Record):
    """The weighted sum of `z[: p + 1]ᵀ z`, for the rows `z = (1, x, y) - centre`."""

    centre: Array
    """(..., 1, 1 + p + k). Its first entry is 0."""
    sums: Pair

    def about(self, centre: Array) -> "PreciseSums":
        """The same sums, measured from another centre."""
        gap, sums = two_sum(self.centre, -centre), self.sums
        down = tuple(part.mT[..., : sums[0].shape[-2], :] for part in gap)
        sums = add_pairs(sums, multiply_pairs(down, tuple(part[..., :1, :] for part in sums)))
        sums = add_pairs(sums, multiply_pairs(gap, tuple(part[..., :1] for part in sums)))
        return PreciseSums(centre, two_sum(*sums))

    def plus(self, other: "PreciseSums") -> "PreciseSums":
        """Both, about this one's centre."""
        return PreciseSums(self.centre, add_pairs(self.sums, other.about(self.centre).sums))


def centre_of(compressed: Compressed, intercept: bool) -> Array:
    """The means, or with no intercept the origin."""
    means = compressed.x_mean[0], compressed.y_mean[0]
    return compressed.backend.xp.concat([0 * means[1][..., :1], *means], axis=-1) * float(intercept)


def precise_sums(rows: Rows, centre: Array) -> PreciseSums:
    """Of a batch of a few rows each."""
    xp, p = rows.backend.xp, rows.sizes[1]
    weights = rows.load().weights_or_ones()
    ones = xp.ones_like(weights), xp.zeros_like(weights)
    X, y = (
        rows.X.dense().load_exactly(centre[..., 1 : p + 1]),
        rows.y.load_exactly(centre[..., p + 1 :]),
    )
    z = tree_map(lambda part: xp.where(weights == 0, 0.0, part), joined([ones, X, y], -1))
    weighted = multiply_pairs(tuple(part[..., : p + 1] for part in z), (weights, ones[1]))
    return PreciseSums(centre, precise_inner(weighted, z))
