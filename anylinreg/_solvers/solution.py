"""What every solver returns."""

from dataclasses import field

from .._backends import Array, Backend, backend_of, kernel, record
from .._compress.compressed import Compressed
from .._matrix.rows import Rows
from .._model.anchor import Anchor, anchor_at_means
from .._model.losses import Loss, Squared
from .._model.model import Evidence


@record
class Solution:
    """What a solver found, in canonical shapes."""

    coef: Array
    intercept: Array
    anchor: Anchor
    n_rows: Array
    valid: Array
    """(..., 1, 1): false where the data held NaN or infinity."""
    rank: Array | None = None
    involved: Array | None = None
    """(..., 1, p): the columns whose coefficients the data do not determine."""
    evidence: Evidence | None = None
    converged: Array | None = None
    """(..., 1, k), from an iterative solver."""
    loss: Loss = field(default_factory=Squared)
    skipped: Array | None = None
    """(..., 1, 1): the problems that are to be left without a solution."""

    @property
    def backend(self) -> Backend:
        return backend_of(self.coef)

    def attempted(self) -> Array:
        return self.n_rows > 0 if self.skipped is None else ~self.skipped


@kernel
def gather_solutions(places: Array, batches: tuple[Solution, ...]) -> Solution:
    """The solutions at these places, were the batches laid end to end."""
    return backend_of(places).gather(batches, places)


@kernel
def through_means(
    compressed: Compressed, coef: Array, *, intercept: bool
) -> tuple[Anchor, Array, Array]:
    """The anchor of a least-squares line, and the `count_and_validity`."""
    return anchor_at_means(compressed, coef, intercept), *count_and_validity(compressed)


@kernel
def count_and_validity(compressed: Compressed) -> tuple[Array, Array]:
    """For each problem, the number of rows, and whether their values were usable."""
    backend = compressed.backend
    high, low = compressed.count
    if backend.index == backend.xp.int32:  # the count stops short of overflowing
        high = backend.xp.where(high < 2.0**31, high, 2.0**31 - 2.0**24)
    high, low = backend.cast(high, backend.index), backend.cast(low, backend.index)
    return high + low, compressed.usable


def keeps_evidence(rows: Rows, fits: int) -> bool:
    """Whether to keep a factor for each of many fits: up to 512 MB, or four times the rows."""
    _, p, k = rows.sizes
    return fits * p * (p + k) <= max(1 << 26, 4 * rows.values)
