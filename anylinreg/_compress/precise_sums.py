"""Sums of products of rows in twice the working precision.

They merge as factors do, and stand in for the rows when a solution is refined: windows overlap
too much for each to read its own rows again.
"""

from .._backends import Array, Backend, backend_of, record
from .._matrix.precision import Pair, add_pairs, multiply_pairs, precise_inner, two_sum
from .._matrix.rows import Rows
from .compressed import Compressed


@record
class PreciseSums:
    """The weighted sum of `z[: p + 1]ᵀ z`, for the rows `z = (1, x, y) - centre`."""

    centre: Array
    """(..., 1, 1 + p + k). Its first entry is 0."""
    sums: Pair

    @property
    def backend(self) -> Backend:
        return backend_of(self.centre)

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
    backend, p = rows.backend, rows.sizes[1]
    xp = backend.xp
    # Loading from these origins is exact: 0 for floats, and nearby for large integers.
    origin = centre * backend.from_host(
        [[0, *[rows.large_integers[0]] * p, *[rows.large_integers[1]] * rows.sizes[2]]],
        backend.wide,
    )
    if rows.base:
        base = backend.from_host([rows.base]) + 0 * centre[..., :1]
        origin = xp.concat([origin[..., :1], base, origin[..., p + 1 :]], axis=-1)
    block = rows.whole((origin[..., 1 : p + 1], origin[..., p + 1 :]))
    X, y, weights = block.X, block.y, block.weights_or_ones()
    z = two_sum(xp.concat([xp.ones_like(weights), X, y], axis=-1), origin - centre)
    z = tuple(xp.where(weights == 0, 0.0, part) for part in z)
    weighted = multiply_pairs(tuple(part[..., : p + 1] for part in z), (weights, 0 * weights))
    return PreciseSums(centre, precise_inner(weighted, z))
