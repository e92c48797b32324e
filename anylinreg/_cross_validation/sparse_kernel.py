"""The eigenvectors of X Xᵀ for a sparse X of more columns than rows, which is never made dense."""

from .._backends import NUMPY
from .._compress.totals import Totals
from .._errors import require_memory
from .._matrix.rows import Rows
from .._solvers.direct.kernel_ridge import Kernel
from .kernel import Basis, is_accurate, with_vectors


def sparse_basis(rows: Rows, totals: Totals, intercept: bool, lightest: float) -> Basis | None:
    """Of rows that all count; or None if it is not accurate for the lightest penalty."""
    backend, n = rows.backend, rows.sizes[0]
    xp, purpose = backend.xp, f"Leaving out each of {n:,} wide rows"
    require_memory(NUMPY, 8 * 5 * n * n, purpose, "Use 5 folds.")
    origins = (rows.X.shiftable(totals.x_mean[0]), totals.y_mean[0]) if intercept else (None, None)
    X, y, _ = block = rows.for_products().load(origins)
    shares = block.weights_or_ones() / block.weight()
    roots = xp.sqrt(shares)

    products = X.row_gram()
    products *= roots * roots.mT
    top = 2 * float(xp.linalg.matrix_norm(products)) or 1.0  # above every eigenvalue
    if intercept:  # centring leaves `roots` as an eigenvector, which goes last to be dropped
        along = products @ roots
        half = (along - roots * ((roots.mT @ along + top) / 2)) * roots.mT
        products -= half + half.mT
    values, vectors = backend.eigh(products)
    values, vectors = values[: n - intercept, None], vectors[:, : n - intercept]
    known = Kernel(vectors, xp.clip(values, 0.0, None), vectors.mT @ (y * roots))
    accurate = is_accurate(known, lightest, rows.single, top)
    return with_vectors(rows, known, vectors, shares) if accurate else None
