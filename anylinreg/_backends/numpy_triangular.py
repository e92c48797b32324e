"""Triangular factors and inverses on NumPy, for small and large matrices and for long stacks."""

import functools
import math

import numpy as np

from .types import Array


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The upper factor, or NaN. In a long stack, only the matrices that fail are NaN."""
    if matrix.ndim == 2 or not _many_and_tiny(matrix):
        try:
            return np.linalg.cholesky(matrix).mT
        except np.linalg.LinAlgError:
            if matrix.size < 8 * matrix.shape[-1] ** 2:
                return matrix * math.nan
    given = _stack_last(matrix)
    upper = np.zeros_like(given)
    for j in range(len(given)):
        row = given[j, j:] - _row_times(upper[:j, j], upper[:j, j:])
        upper[j, j:] = row / np.sqrt(row[0])
    return _stack_first(upper)


def invert_upper(matrix: np.ndarray, stable: bool = False) -> np.ndarray:
    """By halves. SciPy's triangular solve would wake a second BLAS, whose threads fight NumPy's."""
    p = matrix.shape[-1]
    if p == 1:
        return 1 / matrix
    if matrix.ndim > 2 and _many_and_tiny(matrix):
        given = _stack_last(matrix)
        out = np.zeros_like(given)
        for j in reversed(range(p)):
            rest = slice(j + 1, p)
            out[j, j] = 1 / given[j, j]
            out[j, rest] = _row_times(given[j, rest], out[rest, rest]) * -out[j, j]
        return _stack_first(out)
    if p <= (40 if matrix.ndim == 2 else 16):
        return np.linalg.inv(matrix)
    h = p // 2
    out = np.zeros_like(matrix)
    out[..., :h, :h] = top = invert_upper(matrix[..., :h, :h], stable)
    out[..., h:, h:] = bottom = invert_upper(matrix[..., h:, h:], stable)
    if stable:
        out[..., :h, h:] = -matrix[..., :h, h:] @ bottom
        _back_substitute(matrix[..., :h, :h], out[..., :h, h:])
    else:  # twice as fast, but the errors of the halves multiply
        out[..., :h, h:] = -(top @ matrix[..., :h, h:]) @ bottom
    return out


def _back_substitute(upper: np.ndarray, sides: np.ndarray) -> None:
    """Overwrite `sides` with upper⁻¹ sides."""
    if upper.shape[-1] <= 40:
        sides[...] = np.linalg.solve(upper, sides)
        return
    h = upper.shape[-1] // 2
    _back_substitute(upper[..., h:, h:], sides[..., h:, :])
    sides[..., :h, :] -= upper[..., :h, h:] @ sides[..., h:, :]
    _back_substitute(upper[..., :h, :h], sides[..., :h, :])


def qr_r(matrix: Array) -> Array:
    if matrix.shape[-1] > 64:
        return np.linalg.qr(matrix, mode="r")
    packed = np.linalg.qr(matrix, mode="raw")[0].mT[..., : matrix.shape[-1], :]
    return np.where(_upper_part(*packed.shape[-2:]), packed, 0)


@functools.lru_cache
def _upper_part(rows: int, columns: int) -> np.ndarray:
    """Kept, since making this mask costs more than a small QR decomposition."""
    return np.arange(rows)[:, None] <= np.arange(columns)


def _many_and_tiny(stack: np.ndarray) -> bool:
    """Whether a loop over the rows of all matrices at once beats a LAPACK call for each."""
    p = stack.shape[-1]
    return p <= 16 and stack.size >= 32 * p * p


def _stack_last(stack: np.ndarray) -> np.ndarray:
    return np.moveaxis(stack, (-2, -1), (0, 1)).copy()


def _stack_first(stack: np.ndarray) -> np.ndarray:
    return np.moveaxis(stack, (0, 1), (-2, -1)).copy()


def _row_times(row: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.einsum("i...,ik...->k...", row, matrix)
