"""PyTorch: its own linear algebra, and shelter from autocast and TF32."""

import functools
import math
import warnings
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch._C._functorch import is_functorch_wrapped_tensor
from torch.autograd.forward_ad import unpack_dual
from torch.utils._pytree import register_pytree_node

from . import torch_autograd
from .records import RECORDS, flatten, tree_map, unflatten
from .standard import Backend
from .standard.arrays import ACCELERATOR, Arrays
from .standard.control import no_gradient
from .standard.decompositions import in_short_batches
from .types import Array, DType, tiniest

for _record in RECORDS:
    register_pytree_node(_record, flatten, lambda children, rest: unflatten(rest, children))


_DIRECT = {
    "all": torch.all,
    "any": torch.any,
    "clip": torch.clamp,
    "concat": torch.concat,
    "isfinite": lambda values: values.abs() < math.inf,
    "maximum": torch.clamp_min,
    "moveaxis": torch.movedim,  # its alias has no rule for vmap
    "sum": torch.sum,
    "where": torch.where,
}
"""In place of wrappers and compound operations, which slow a small fit."""


_NOT_ON_MPS = "eigh", "eigvalsh", "qr", "svd", "svdvals"
"""Missing on Apple's GPUs, or too costly in memory there."""


def _on_cpu(routine: Callable[..., Any]) -> Callable[..., Any]:
    def run(matrix: Array, **options: Any) -> Any:
        found = routine(matrix.cpu(), **options)
        found = tuple(found) if isinstance(found, tuple) else found
        return tree_map(lambda part: part.to(matrix.device), found)

    return run


class Torch(Backend):
    block_bytes = 3 << 21
    gram_leaves = 4
    batch_bytes = 1 << 24
    fits_sparse = True
    linalg_error = torch.linalg.LinAlgError

    def __init__(self, xp: Any, device: Any) -> None:
        linalg = in_short_batches(xp)
        if device.type == "mps":
            vars(linalg).update({name: _on_cpu(getattr(linalg, name)) for name in _NOT_ON_MPS})
        super().__init__(SimpleNamespace(**vars(xp) | _DIRECT | {"linalg": linalg}), device)
        if device.type != "cpu":
            vars(self).update(ACCELERATOR)

    def hardware(self) -> str:
        if self.device.type != "cuda":
            return str(self.device)
        precision = torch.backends.cuda.matmul.fp32_precision
        return f"{torch.cuda.get_device_name(self.device)}, fp32_precision={precision}"

    @functools.cached_property
    def widest_float(self) -> DType:
        kind = self.device.type
        lacks = kind == "mps" or (
            kind == "xpu" and not torch.xpu.get_device_properties(self.device).has_fp64
        )
        return torch.float32 if lacks else torch.float64

    @property
    def index(self) -> DType:
        return torch.int64

    def kind(self, dtype: DType) -> tuple[str, int]:
        if dtype.is_complex:
            return str(dtype), 0
        bits = 1 if dtype == torch.bool else 8 * dtype.itemsize
        return "float" if dtype.is_floating_point else "int", bits

    def product_dtype(self, dtype: DType) -> DType:
        # These settings are process-wide, so they are read and never written.
        settings = torch.backends.cuda if self.device.type == "cuda" else torch.backends.mkldnn
        return dtype if settings.matmul.fp32_precision in ("none", "ieee") else self.widest_float

    def cast(self, array: Array, dtype: DType) -> Array:
        return array if array.dtype is dtype else array.to(dtype)

    def adopt(self, array: Array) -> Array:
        return array if array.layout == torch.strided else array.to_dense()

    def sparse_to_host(self, array: Array) -> Any:
        if array.layout == torch.strided or array.ndim == 1:
            return None
        if array.ndim > 2 or array.dense_dim():
            raise ValueError(f"A sparse X must be one matrix; got shape {tuple(array.shape)}.")
        if self.is_watched(array):
            raise no_gradient("by a sparse X")
        from scipy.sparse import coo_array

        entries = array.detach().to_sparse_coo().coalesce()
        values = entries.values().float() if array.dtype == torch.float16 else entries.values()
        return coo_array(
            (self.to_host(values), tuple(self.to_host(entries.indices()))), array.shape
        )

    def sparse_from_host(self, matrix: Any) -> Any:
        rows = matrix.tocsr()
        parts = (
            torch.asarray(v, device=self.device) for v in (rows.indptr, rows.indices, rows.data)
        )
        with warnings.catch_warnings(
            action="ignore", category=UserWarning
        ):  # that they are in beta
            return torch.sparse_csr_tensor(*parts, rows.shape, check_invariants=False)

    def receive(self, array: Array, source: Arrays) -> Array:
        if not isinstance(source, Torch):
            return super().receive(array, source)
        return array.to(self.device, self.widest_float if array.dtype == torch.float64 else None)

    def to_host(self, array: Array) -> np.ndarray:
        with torch._C._DisableFuncTorch():  # `torch.func.grad` would wrap the copy of a constant
            return (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)

    def is_traced(self, array: Array) -> bool:
        return is_functorch_wrapped_tensor(array)

    def is_watched(self, array: Array) -> bool:
        recorded = array.requires_grad and torch.is_grad_enabled()
        return recorded or self.is_traced(array) or unpack_dual(array).tangent is not None

    def detach(self, array: Array) -> Array:
        return array.detach()

    def any(self, flags: Array) -> bool:
        return bool(_AnyAcrossMaps.apply(flags) if self.is_traced(flags) else flags.any())

    def inner(self, a: Array, b: Array) -> Array:
        if a is not b or a.shape[-1] < 64 or a.shape[-2] < 512 or not self.on_host:
            return super().inner(a, b)
        # torch has no symmetric product, but a quarter of this one mirrors another.
        half = a.shape[-1] // 32 * 16
        top, corner = a[..., :half].mT @ a, a[..., half:].mT @ a[..., half:]
        return torch.cat([top, torch.cat([top[..., half:].mT, corner], -1)], -2)

    def times(self, a: Array, b: Array) -> Array:
        if a.ndim > 2 and b.shape[-1] == 1 < a.shape[-1]:
            return (b.mT @ a.mT).mT  # a stack of matrices meets one vector faster from this side
        return super().times(a, b)

    def subtract_row(self, block: Array, row: Array) -> Array:
        if block.dtype == row.dtype or self.is_watched(row) or row.ndim > block.ndim:
            return super().subtract_row(block, row)
        return block.to(row.dtype).sub_(row)  # a second new block would cost its page faults

    def column_dots(self, a: Array, b: Array) -> Array:
        if a is not b or self.on_host:
            return super().column_dots(a, b)
        return torch.linalg.vector_norm(a, dim=-2, keepdim=True).square()  # writes no copy

    def column_norms(self, matrix: Array) -> Array:
        if matrix.shape[-2] <= 1 or (self.on_host and matrix.numel() > 256):
            return super().column_norms(matrix)
        norms = functools.partial(torch.linalg.vector_norm, dim=-2, keepdim=True)
        largest = norms(matrix, math.inf).clamp_min(tiniest(matrix.dtype))
        return norms(matrix / largest) * largest

    def with_diagonal(self, matrix: Array, row: Array) -> Array:
        if self.is_traced(row) or matrix.shape[:-2] != row.shape[:-2]:
            return super().with_diagonal(matrix, row)
        matrix.diagonal(0, -2, -1).copy_(row[..., 0, :])
        return matrix

    def diagonal(self, matrix: Array) -> Array:
        return matrix.diagonal(0, -2, -1).unsqueeze(-2)

    def less_outer(self, matrix: Array, a: Array, b: Array) -> Array:
        return torch.addcmul(matrix, a.mT, b, value=-1)

    def finite_part(self, values: Array) -> Array:
        return values.nan_to_num(0.0, 0.0, 0.0)

    def safe_divisor(self, values: Array) -> Array:
        return values + values.logical_not()

    def cholesky(self, matrix: Array) -> Array:
        lower, failed = torch.linalg.cholesky_ex(matrix)
        lower.diagonal(0, -2, -1).masked_fill_(failed[..., None] != 0, torch.nan)
        return lower.mT

    def invert_upper(self, matrix: Array, stable: bool = False) -> Array:
        identity = self.eye(matrix.shape[-1], matrix.dtype)
        return torch.linalg.solve_triangular(matrix, identity, upper=True)

    def linear_solve(self, matrix: Array, sides: Array) -> Array:
        return torch.linalg.solve_ex(matrix, sides)[0]

    def qr_r(self, matrix: Array) -> Array:
        return self.xp.linalg.qr(matrix, mode="r")[1]

    def call[T](self, fn: Callable[..., T], *args: Any) -> T:
        if not torch.is_autocast_enabled(self.device.type):
            return fn(*args)
        with torch.autocast(self.device.type, enabled=False):
            return fn(*args)

    def call_opaque[T](self, fn: Callable[..., T], *args: Any, gradient: Any) -> T:
        return torch_autograd.call_opaque(self, fn, args, gradient)

    def sum_by_label(self, rows: Array, scale: Array, codes: np.ndarray, count: int) -> Array:
        sums = rows.new_zeros((*rows.shape[:-2], count, rows.shape[-1]))
        return sums.index_add_(-2, self.from_host(codes), scale * rows)

    def take_rows(self, array: Array, rows: Array) -> Array:
        return array.index_select(-2, rows) if torch.is_tensor(array) else array[..., rows, :]

    def _split(self, array: Array, size: int) -> Iterable[Array | None]:
        return array.split(size, dim=-2) if torch.is_tensor(array) else super()._split(array, size)

    def empty(self, shape: tuple[int, ...], like: Array) -> Array:
        return like.new_empty(shape)  # under vmap, this carries the mapped axes


class _AnyAcrossMaps(torch.autograd.Function):  # type: ignore[misc]
    """`any`, taken over the axes that `torch.vmap` hides too, so Python can branch on it."""

    @staticmethod
    def forward(flags: Array) -> Array:
        return flags.any()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Array) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, axes: Any, flags: Array) -> tuple[Array, None]:
        return _AnyAcrossMaps.apply(flags), None


def linear_layer(coef: Array, intercept: Array) -> torch.nn.Linear:
    """For a coef (p, k) and an intercept (1, k). It draws no random numbers."""
    layer = torch.nn.Linear(*coef.shape, device="meta")
    with torch.inference_mode(False):
        layer.weight, layer.bias = (
            torch.nn.Parameter(values.detach().clone(memory_format=torch.contiguous_format))
            for values in (coef.mT, intercept[0])
        )
    return layer
