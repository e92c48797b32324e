"""Eigenvalues and singular values: where the library fails to converge, and in calls that CUDA can
take."""

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..types import Array
from .arrays import Arrays

MOST_MATRICES = 16_000
"""CUDA's batched eigendecomposition fails on about twice as many."""


class Decompositions(Arrays):
    """Of stacks of finite matrices."""

    linalg_error: type[Exception] = np.linalg.LinAlgError

    def eigh(self, matrix: Array) -> tuple[Array, Array]:
        """The eigenvalues of a symmetric matrix, ascending, and its eigenvectors as columns."""
        try:
            return self.xp.linalg.eigh(matrix)
        except self.linalg_error:
            return self._by_qr_iteration("eigh", matrix, driver="ev")

    def eigvalsh(self, matrix: Array) -> Array:
        try:
            return self.xp.linalg.eigvalsh(matrix)
        except self.linalg_error:
            return self.eigh(matrix)[0]

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        """U, the singular values, descending, and Vᵀ, reduced."""
        try:
            return self.xp.linalg.svd(matrix, full_matrices=False)
        except self.linalg_error:
            return self._by_qr_iteration("svd", matrix, full_matrices=False, lapack_driver="gesvd")

    def svdvals(self, matrix: Array) -> Array:
        try:
            return self.xp.linalg.svdvals(matrix)
        except self.linalg_error:
            return self.svd(matrix)[1]

    def _by_qr_iteration(self, name: str, matrix: Array, **options: Any) -> Any:
        """LAPACK's older method, on the host. It is slower than divide and conquer, but surer."""
        import scipy.linalg

        try:
            parts = getattr(scipy.linalg, name)(self.to_host(matrix), **options)
        except (np.linalg.LinAlgError, ValueError) as error:
            raise ArithmeticError(
                "A decomposition of X failed to converge, by two methods. Its columns may be near "
                "the limits of their dtype: rescale them, or remove the redundant ones."
            ) from error
        return tuple(self.from_host(part, matrix.dtype) for part in parts)


def in_short_batches(xp: Any) -> SimpleNamespace:
    """`xp.linalg`, with eigendecompositions of at most `MOST_MATRICES` at a time."""
    names = "eigh", "eigvalsh"
    short = {name: functools.partial(_in_pieces, xp, getattr(xp.linalg, name)) for name in names}
    return SimpleNamespace(**vars(xp.linalg) | short)


def _in_pieces(xp: Any, routine: Callable[[Array], Any], stack: Array) -> Any:
    *batch, p, _ = stack.shape
    if math.prod(batch) <= MOST_MATRICES:
        return routine(stack)

    def whole(parts: Any) -> Array:
        return xp.reshape(xp.concat(parts, axis=0), (*batch, *parts[0].shape[1:]))

    flat = xp.reshape(stack, (-1, p, p))
    found = [routine(flat[i : i + MOST_MATRICES]) for i in range(0, len(flat), MOST_MATRICES)]
    return (
        tuple(map(whole, zip(*found, strict=True))) if isinstance(found[0], tuple) else whole(found)
    )
