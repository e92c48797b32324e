"""The whitened rows of a sparse X. They are dense, so they are formed only a block at a time."""

import dataclasses
from typing import Any

import numpy as np

from .._backends import Array, Backend
from .._matrix.operator import Operator


@dataclasses.dataclass(frozen=True, eq=False)
class SparseRows:
    """`X @ basis + constant * corner`. Indexing its rows gives an array."""

    X: Operator
    """With no centre."""
    basis: Array
    constant: Array
    """A column: ones, or their sums."""
    corner: Array

    @property
    def backend(self) -> Backend:
        return self.X.backend

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape[0], self.basis.shape[-1]

    def __getitem__(self, index: tuple[Any, Any, slice]) -> Array:
        z = self.X[index] @ self.basis
        z += self.constant[index] * self.corner
        return z

    def projected(self, share: Array, values: Array) -> Array:
        """z zᵀ (share * values): the least-squares fit of the values."""
        weighted = share * values
        along = self.basis.mT @ self.X.pull(weighted)
        along += self.corner.mT @ self.backend.inner(self.constant, weighted)
        return self.X @ (self.basis @ along) + self.constant * (self.corner @ along)

    def sum_by_label(self, scale: Array, codes: np.ndarray, count: int) -> "SparseRows":
        """As the backend's. Rows are summed before they are whitened, while they are sparse."""
        from scipy.sparse import coo_array, csr_array

        backend, entries, shape = self.backend, self.X.entries, (count, self.X.shape[1])
        lengths = np.diff(entries.indptr)
        labels, factors = (np.repeat(v, lengths) for v in (codes, backend.to_host(scale)[:, 0]))
        terms = coo_array((entries.data * factors, (labels, entries.indices)), shape)
        # Adding into a small table spares the sort that a sparse result needs.
        summed = csr_array(terms.toarray() if count * shape[1] <= entries.nnz else terms)
        filled, constant = (
            backend.sum_by_label(v, scale, codes, count) for v in (self.X.filled, self.constant)
        )
        return SparseRows(
            Operator(filled, summed, self.X.places), self.basis, constant, self.corner
        )


def sparse_rows(X: Operator, basis: Array, corner: Array) -> SparseRows:
    """`X @ basis + corner`. It may outlive the call, so it shares no memory with the caller."""
    backend = X.backend
    if X.centre is not None:
        corner = corner - X.centre @ basis
    own = Operator(backend.copy(X.filled), X.entries.copy(), X.places)
    return SparseRows(own, basis, backend.full((X.shape[0], 1), 1.0, X.dtype), corner)
