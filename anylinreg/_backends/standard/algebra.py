"""Elementwise helpers and linear algebra."""

import math
from collections.abc import Sequence

import numpy as np

from ..types import Array, epsilon, tiniest
from .arrays import Arrays


class Algebra(Arrays):
    # Elementwise

    def safe_divisor(self, values: Array) -> Array:
        """The values, with 1 in place of 0: safe to divide by."""
        return self.xp.where(values == 0, 1.0, values)

    def finite_part(self, values: Array) -> Array:
        return self.xp.where(self.xp.isfinite(values), values, 0.0)

    def power_of_two(self, sizes: Array) -> Array:
        """A power of two within a factor of two below each size; for 0, one near 1."""
        xp, eps = self.xp, epsilon(sizes.dtype)
        smallest = tiniest(sizes.dtype) / eps
        sizes = xp.where(sizes > smallest, sizes, smallest + self.cast(sizes == 0, sizes.dtype))
        return (xp.nextafter(sizes, sizes + sizes) - sizes) / eps

    # Linear algebra, on stacks of matrices

    def inner(self, a: Array, b: Array) -> Array:
        """aᵀ b."""
        return a.mT * b if a.shape[-2] == 1 else a.mT @ b

    def inners(self, thin: Sequence[Array], block: Array) -> tuple[Array, Array]:
        """aᵀ block, for each of two thin matrices, in one reading of the block."""
        both, first = self.inner(self.xp.concat(thin, axis=-1), block), thin[0].shape[-1]
        return both[..., :first, :], both[..., first:, :]

    def times(self, a: Array, b: Array) -> Array:
        """a b, for a block of rows `a`."""
        return a * b if a.shape[-1] == 1 else a @ b

    def column_dots(self, a: Array, b: Array) -> Array:
        """The diagonal of aᵀ b, as a row."""
        return self.xp.sum(a * b, axis=-2, keepdims=True)

    def diagonal(self, matrix: Array) -> Array:
        """The diagonal, as a row."""
        return self.xp.linalg.diagonal(matrix)[..., None, :]

    def with_diagonal(self, matrix: Array, row: Array) -> Array:
        """The matrix with this diagonal. The result may be `matrix` itself, overwritten."""
        return self.xp.where(self.eye(matrix.shape[-1], matrix.dtype) == 0, matrix, row)

    def less_outer(self, matrix: Array, a: Array, b: Array) -> Array:
        """matrix - aᵀ b, for two rows. The result may be `matrix` itself, overwritten."""
        matrix -= self.inner(a, b)
        return matrix

    def square_sum(self, matrix: Array) -> Array:
        """The sum of the squares of all entries, (..., 1, 1)."""
        return self.xp.sum(matrix * matrix, axis=(-2, -1), keepdims=True)

    def column_norms(self, matrix: Array) -> Array:
        """The Euclidean norm of each column, as a row, even where squares would overflow."""
        xp = self.xp
        if matrix.shape[-2] <= 1:
            return xp.sum(xp.abs(matrix), axis=-2, keepdims=True)
        largest = xp.max(xp.abs(matrix), axis=-2, keepdims=True)
        scaled = matrix / self.safe_divisor(largest)
        return largest * xp.sqrt(self.column_dots(scaled, scaled))

    def median(self, block: Array) -> Array:
        """The median of each column, as a row."""
        n, ranked = block.shape[-2], self.xp.sort(block, axis=-2, stable=False)
        return (ranked[..., (n - 1) // 2, None, :] + ranked[..., n // 2, None, :]) / 2

    def subtract_row(self, block: Array, row: Array) -> Array:
        """block - row, in the dtype of the row. The result may be `block` itself."""
        return self.cast(block, row.dtype) - row

    def any_nan(self, block: Array) -> Array:
        """Which rows hold a NaN, as a column."""
        return self.xp.any(self.xp.isnan(block), axis=-1, keepdims=True)

    def clear_rows(self, block: Array, rows: Array) -> Array:
        """The block with 0 in the flagged rows. The result may be `block` itself."""
        return self.xp.where(rows, 0.0, block)

    def cholesky(self, matrix: Array) -> Array:
        """The upper factor. A failure leaves NaN on its diagonal, perhaps in the whole stack."""
        xp = self.xp
        try:
            upper = xp.linalg.cholesky(matrix).mT
        except np.linalg.LinAlgError:
            return matrix * math.nan
        # A GPU library may stop at the bad pivot, and return the unfinished factor.
        pivots = self.diagonal(upper)
        return xp.where(xp.all(pivots > 0, axis=-1, keepdims=True), upper, xp.nan)

    def invert_upper(self, matrix: Array, stable: bool = False) -> Array:
        """The inverse of an upper triangular matrix with no zero on its diagonal.

        Unless it must be `stable`, its error may grow with the square of the condition number, as
        that of a Cholesky factor does anyway.
        """
        return self.xp.linalg.inv(matrix)

    def linear_solve(self, matrix: Array, sides: Array) -> Array:
        """matrix⁻¹ sides, for a regular matrix."""
        return self.xp.linalg.solve(matrix, sides)

    def library_lstsq(self, X: Array, y: Array) -> Array:
        """The library's own least squares, to be timed beside."""
        return self.xp.linalg.lstsq(X, y)[0]

    def qr_r(self, matrix: Array) -> Array:
        """The R of a reduced QR decomposition."""
        return self.xp.linalg.qr(matrix)[1]
