"""A data set reduced to a size that does not depend on its rows, and how two of them merge."""

import functools
import math
from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np

from .._backends import (
    STATIC,
    Array,
    Backend,
    DType,
    backend_for,
    backend_of,
    kernel,
    record,
    tree_map,
    updated,
)
from .._inputs.arrays import require_together
from .._inputs.layout import Layout, per_problem
from .._matrix.precision import Pair, add_pairs, moved_pair, two_sum
from .._matrix.triangular import triangular

Line = tuple[Array, Array]
"""A coef (..., p, k) and an intercept (..., 1, k)."""


@record
class Compressed:
    """All that least squares needs to know about some rows. `compress` makes one.

    `a + b` stands for the rows of both, and `sum()` merges along the leading axis. `fit`
    and `score` take it in place of `X, y`.

    It is itself a small regression problem. For any `coef`, with the best intercept, the
    weighted mean squared error on the rows is `|targets - factor @ coef|² + leftover²`.
    """

    factor: Array
    """(..., m, p), with factorᵀ factor the covariance of X. Upper triangular if m == p."""
    targets: Array
    """(..., m, k), with factorᵀ targets the covariance of X with y."""
    leftover: Array
    """(..., 1, k): the root mean square of the part of y that X cannot explain."""
    x_mean: Pair
    y_mean: Pair
    count: Pair
    """The number of rows of positive weight, as floats: int32 would overflow."""
    weight: Array
    log_weight: Array
    """The sum of the logarithms of the positive weights, for the likelihood."""
    rounding: Array
    """(..., 1, p): the relative precision of each column as it was stored."""
    eps: Array
    """(..., 1, 1): that of the coarsest float that this state has been held in."""
    error: Array
    """(..., 1, 1): an estimate of the relative error of the covariance, in any direction."""
    single: bool = field(default=False, metadata=STATIC)
    """Whether results are float32. The state itself is in the widest float."""
    missing: str = field(default="raise", metadata=STATIC)
    layout: Layout = field(default=Layout(), metadata=STATIC)

    @property
    def backend(self) -> Backend:
        return backend_of(self.factor)

    @property
    def dtype(self) -> DType:
        """The dtype of results."""
        return self.backend.xp.float32 if self.single else self.backend.wide

    @property
    def batch(self) -> tuple[int, ...]:
        return tuple(self.factor.shape[:-2])

    @property
    def usable(self) -> Array:
        """(..., 1, 1): false where a pass met NaN or infinity, and so made the mean of y NaN."""
        return self.backend.xp.isfinite(self.y_mean[0][..., :1])

    @property
    def n_rows(self) -> Array:
        """The number of rows of positive weight, for each problem."""
        backend = self.backend
        if backend.wide == backend.xp.float32:
            high = backend.read(self.count[0])
            if high is not None and high.max(initial=0) >= 2**31:  # too many for int32
                low = backend.to_host(self.count[1])
                return per_problem(high.astype(np.int64) + low.astype(np.int64))
        high, low = (backend.cast(part, backend.index) for part in self.count)
        return per_problem(high + low)

    def __repr__(self) -> str:
        p, k = self.factor.shape[-1], self.targets.shape[-1]
        size = f"batch={self.batch}" if self.batch else f"n_rows={self.n_rows}"
        return f"Compressed({size}, features={p}, targets={k})"

    def __getitem__(self, index: Any) -> "Compressed":
        """The problems at `index` along the leading axis."""
        return select(self, self.batch, index)

    def __add__(self, other: "Compressed") -> "Compressed":
        if not isinstance(other, Compressed):
            return NotImplemented
        _require_alike(self, other)
        return self.backend.call(merge, self, other)

    def __radd__(self, other: object) -> "Compressed":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def sum(self) -> "Compressed":
        """The problems along the leading axis, merged into one."""
        if not self.batch:
            raise ValueError("sum() merges along a leading axis, and this Compressed has none.")
        return self.backend.call(_merge_leading, self)

    def to(self, xp: Any, device: Any = None) -> "Compressed":
        """The same statistics in another library, or on another device."""
        source, target = self.backend, backend_for(xp, device)

        def move(array: Array) -> Array:
            return target.cast(target.receive(array, source), target.wide)

        pairs = {n: moved_pair(getattr(self, n), target) for n in ("x_mean", "y_mean", "count")}
        moved = updated(tree_map(move, self), **pairs)
        if target.eps(target.wide) <= source.eps(self.factor.dtype):
            return moved
        eps = target.full(moved.eps.shape, target.eps(target.wide), target.wide)
        return updated(moved, eps=eps, error=moved.error + eps, single=True)


def best_intercept(compressed: Compressed, coef: Array, fitted: bool = True) -> Array:
    """The intercept that suits `coef`, (..., p, k); 0 unless it is `fitted`."""
    (x_high, x_low), (y_high, y_low) = compressed.x_mean, compressed.y_mean
    best = (y_high - x_high @ coef) + (y_low - x_low @ coef)
    return best if fitted else compressed.backend.xp.zeros_like(best)


def select(tree: Any, batch: tuple[int, ...], index: Any, skip: int = 0) -> Any:
    """Index every array of a record along the axes `batch`, which follow `skip` others."""
    if not batch:
        raise IndexError("There is no leading axis to index: this holds a single problem.")
    indices = index if isinstance(index, tuple) else (index,)
    if len(indices) > len(batch):
        raise IndexError(f"Got {len(indices)} indices for leading axes of shape {batch}.")
    for i, size in zip(indices, batch, strict=False):
        if isinstance(i, int | np.integer) and not -size <= i < size:  # JAX would clamp it
            raise IndexError(f"Index {i} is out of range for a leading axis of length {size}.")
    indices = tuple(int(i) if isinstance(i, np.integer) else i for i in indices)
    return tree_map(lambda array: array[(*[slice(None)] * skip, *indices, ...)], tree)


def _require_alike(a: Compressed, b: Compressed) -> None:
    require_together(a=a.factor, b=b.factor)
    if a.layout != b.layout:
        raise ValueError(
            f"Cannot merge: {a.layout.difference(b.layout)}. Use the same columns each time, and "
            "declare the levels of categories; in Dask, with categorize()."
        )
    shapes = [(*c.batch, c.factor.shape[-1], c.targets.shape[-1]) for c in (a, b)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"Cannot merge data of different shapes: (..., features, targets) is {shapes[0]} "
            f"and {shapes[1]}. Compress the same columns each time."
        )


def merge(*parts: Compressed) -> Compressed:
    """Merge in a tree, where rounding grows with the depth and not with the number of parts."""
    while len(parts) > 1:
        size = merge_width(parts[0])
        groups = (parts[start : start + size] for start in range(0, len(parts), size))
        parts = tuple(_factor_stack(*group) if len(group) > 1 else group[0] for group in groups)
    return parts[0]


def merge_width(part: Compressed) -> int:
    """How many parts to merge at once: several if they are small, to share the factoring."""
    return 8 if math.prod(part.factor.shape) + math.prod(part.targets.shape) <= 1 << 18 else 2


@kernel
def _factor_stack(*parts: Compressed) -> Compressed:
    def stacked(parts: Sequence[Compressed]) -> Compressed:
        half = len(parts) // 2
        return _stack(stacked(parts[:half]), stacked(parts[half:])) if half else parts[0]

    tall = stacked(parts)
    factor, targets, leftover = triangular(tall.backend, tall.factor, tall.targets, tall.leftover)
    return updated(tall, factor=factor, targets=targets, leftover=leftover)


def _stack(a: Compressed, b: Compressed) -> Compressed:
    """The rows of both factors, and one more for the gap between the means."""
    backend = a.backend
    xp = backend.xp
    weight = a.weight + b.weight
    share_a, share_b = (part.weight / backend.safe_divisor(weight) for part in (a, b))
    root_a, root_b = xp.sqrt(share_a), xp.sqrt(share_b)

    def pool(rows_a: Array, rows_b: Array, mean_a: Pair, mean_b: Pair) -> tuple[Array, Pair]:
        gap = (mean_b[0] - mean_a[0]) + (mean_b[1] - mean_a[1])
        # Step from the heavier side, so that a light or empty one cannot blur the mean.
        from_a = share_a >= share_b
        high, low = tree_map(functools.partial(xp.where, from_a), mean_a, mean_b)
        step = gap * xp.where(from_a, share_b, -share_a)
        stack = xp.concat([root_a * rows_a, root_b * rows_b, root_a * root_b * gap], axis=-2)
        return stack, two_sum(high, low + step)

    X, x_mean = pool(a.factor, b.factor, a.x_mean, b.x_mean)
    y, y_mean = pool(a.targets, b.targets, a.y_mean, b.y_mean)
    leftover = xp.hypot(root_a * a.leftover, root_b * b.leftover)
    return Compressed(
        X,
        y,
        leftover,
        x_mean=x_mean,
        y_mean=y_mean,
        count=two_sum(*add_pairs(a.count, b.count)),
        weight=weight,
        log_weight=a.log_weight + b.log_weight,
        rounding=xp.maximum(a.rounding, b.rounding),
        eps=xp.maximum(a.eps, b.eps),
        error=xp.maximum(a.error, b.error),
        single=a.single and b.single,
        missing="drop" if "drop" in (a.missing, b.missing) else "raise",
        layout=a.layout,
    )


@kernel
def _merge_leading(stack: Compressed) -> Compressed:
    odd = []
    while (size := stack.batch[0]) > 1:
        if size % 2:
            odd.append(stack[size - 1])
        half = size // 2
        stack = merge(stack[:half], stack[half : 2 * half])
    return merge(stack[0], *odd)
