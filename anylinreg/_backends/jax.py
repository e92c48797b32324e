"""JAX: whole kernels are compiled, and loops and branches stay traceable."""

import functools
import inspect
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer
from jax.custom_batching import custom_vmap

from . import jax_autodiff, jax_linalg, jax_shards
from .records import RECORDS, flatten, unflatten
from .standard import Backend
from .standard.arrays import ACCELERATOR, Arrays
from .standard.blocks import Blocks, cut_rows, row_count
from .types import Array, DType

T = TypeVar("T")
U = TypeVar("U")

_NAMESPACE = SimpleNamespace(**vars(jnp) | {"linalg": jax_linalg.linalg})

for _record in RECORDS:
    jax.tree_util.register_pytree_node(_record, flatten, unflatten)


class Jax(Backend):
    """One instance serves every device: new arrays follow the arrays that they meet."""

    block_bytes = 1 << 22
    batch_bytes = 1 << 25
    gram_leaves = 8
    size_growth = 4.0  # each size is compiled anew

    def __init__(self, device: Any = None) -> None:
        super().__init__(_NAMESPACE, device)
        if jax.default_backend() != "cpu":
            vars(self).update(ACCELERATOR)

    def describe(self, array: Array) -> str:
        if isinstance(array, Tracer) or not array.committed:
            return "jax"
        return f"jax on {', '.join(sorted(map(str, array.devices())))}"

    @property
    def wide(self) -> DType:
        return jnp.float64 if jax.config.jax_enable_x64 else jnp.float32

    @property
    def index(self) -> DType:
        return jnp.int64 if jax.config.jax_enable_x64 else jnp.int32

    def from_host(self, values: Any, dtype: DType = None) -> Array:
        with jax.ensure_compile_time_eval():  # constants stay readable under jit
            return jax.device_put(np.array(values, dtype=dtype), self.device)

    def receive(self, array: Array, source: Arrays) -> Array:
        if not isinstance(source, Jax):
            return super().receive(array, source)
        return jax.device_put(array, self.device)

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def is_traced(self, array: Array) -> bool:
        return isinstance(array, Tracer)

    def detach(self, array: Array) -> Array:
        return lax.stop_gradient(array)

    def cholesky(self, matrix: Array) -> Array:
        return self.xp.linalg.cholesky(matrix, symmetrize_input=False).mT

    def invert_upper(self, matrix: Array) -> Array:
        identity = jnp.broadcast_to(self.eye(matrix.shape[-1], matrix.dtype), matrix.shape)
        return jax_linalg.triangular_solve(matrix, identity, left_side=True, lower=False)

    def qr_r(self, matrix: Array) -> Array:
        return self.xp.linalg.qr(matrix, mode="r")

    def any(self, flags: Array) -> bool:
        return bool(np.asarray(flags).any())

    def when(self, flags: Array, step: Callable[[T], T], state: T) -> T:
        if not isinstance(flags, Tracer):
            return super().when(flags, step, state)
        return lax.cond(_any_across_maps(flags), step, lambda same: same, state)

    def apply_where(self, flags: Array, fix: Callable[..., T], state: T, *given: Any) -> T:
        return self.when(flags, lambda _: fix(*given), state)  # a subset would recompile

    def loop(self, flags: Callable[[T], Array], step: Callable[[T], T], state: T, limit: int) -> T:
        if not any(map(self.is_traced, jax.tree.leaves((flags(state), state)))):
            return super().loop(flags, step, state, limit)
        return lax.while_loop(
            lambda at: (at[0] < limit) & _any_across_maps(flags(at[1])),
            lambda at: (at[0] + 1, step(at[1])),
            (0, state),
        )[1]

    def iterate(
        self,
        flags: Callable[[T], Array],
        step: Callable[[T], T],
        state: T,
        limit: int,
        observe: Callable[[T], U],
    ) -> tuple[T, U]:
        def advance(at: Any) -> Any:
            count, state, seen = at
            state = step(state)
            seen = jax.tree.map(lambda every, new: every.at[count].set(new), seen, observe(state))
            return count + 1, state, seen

        empty = jax.tree.map(lambda a: jnp.zeros((limit, *a.shape), a.dtype), observe(state))
        return self.loop(lambda at: flags(at[1]), advance, (0, state, empty), limit)[1:]

    def host_indices(self, fn: Callable[[int], np.ndarray], argument: Array, size: int) -> Array:
        like = jax.ShapeDtypeStruct((size,), jnp.int32)
        return jax.pure_callback(
            lambda value: fn(int(value)).astype(np.int32), like, argument, vmap_method="sequential"
        )

    def compile(self, fn: Callable[..., T]) -> Callable[..., T]:
        return _jit(fn)

    def padded(self, size: int) -> int:
        return 64 * 4 ** math.ceil(math.log2(max(size, 64) / 64) / 2)

    def call(self, fn: Callable[..., T], *args: Any) -> T:
        with jax.default_matmul_precision("highest"):
            return fn(*args)

    def call_opaque(self, fn: Callable[..., T], *args: Any, gradient: Any) -> T:
        return jax_autodiff.call_opaque(self, fn, args, gradient)

    def scan_batches(
        self, step: Callable[..., T], state: T, arrays: Blocks, order: Array, size: int
    ) -> T:
        def on_batch(state: T, rows: Array) -> tuple[T, None]:
            batch = (None if a is None else self.take_rows(a, rows) for a in arrays)
            return step(state, *batch), None

        whole = order.shape[0] // size * size
        state = lax.scan(on_batch, state, order[:whole].reshape(-1, size))[0]
        return on_batch(state, order[whole:])[0] if whole < order.shape[0] else state

    def write_rows(self, buffer: Array, start: int, block: Array) -> Array:
        return _write_rows(buffer, start, block)

    def sum_by_label(self, rows: Array, scale: Array, codes: np.ndarray, count: int) -> Array:
        sums = jnp.zeros((*rows.shape[:-2], count, rows.shape[-1]), rows.dtype)
        return sums.at[..., codes, :].add(scale * rows)

    def row_shards(self, array: Array) -> int:
        return jax_shards.row_shards(array)

    def map_shards(self, fn: Callable[..., T], arrays: Blocks) -> T:
        return jax_shards.map_shards(fn, arrays)

    def take_rows(self, array: Array, rows: Array) -> Array:
        return jnp.take(array, rows, axis=-2, mode="clip")

    def fold_rows(
        self, fn: Callable[..., T], combine: Callable[[T, T], T], arrays: Blocks, rows: int
    ) -> T:
        n = row_count(arrays)
        if n <= rows:
            return fn(*arrays)
        on_block = jax.jit(fn)  # traced once, for the shapes of the sum and for the loop
        if n % rows:
            start = fn(*cut_rows(arrays, n - n % rows, n))
        else:
            like = jax.eval_shape(on_block, *cut_rows(arrays, 0, rows))
            start = jax.tree.map(jnp.zeros_like, like)

        def add(i: Array, total: T) -> T:
            return combine(total, on_block(*_block(arrays, i * rows, rows)))

        return lax.fori_loop(0, n // rows, add, start)

    def map_rows(self, fn: Callable[..., T], arrays: Blocks, rows: int) -> T:
        n = row_count(arrays)
        if (
            n <= rows or self.row_shards(jax.tree.leaves(arrays)[0]) > 1
        ):  # slicing would gather the shards
            return fn(*arrays)

        def fill(i: Array, out: T) -> T:
            start = jnp.minimum(i * rows, n - rows)  # the last block overlaps the one before
            write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=-2)
            return jax.tree.map(write, out, fn(*_block(arrays, start, rows)))

        like = jax.eval_shape(fn, *cut_rows(arrays, 0, rows))
        out = jax.tree.map(lambda a: jnp.zeros((*a.shape[:-2], n, a.shape[-1]), a.dtype), like)
        return lax.fori_loop(0, math.ceil(n / rows), fill, out)


@functools.partial(jax.jit, donate_argnums=0)
def _write_rows(buffer: Array, start: Array, block: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(buffer, block, start, -2)


def _block(arrays: Blocks, start: Array, rows: int) -> list[Array | None]:
    return jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, rows, -2), list(arrays))


@functools.cache
def _jit(fn: Callable[..., T]) -> Callable[..., T]:
    return jax.jit(fn, static_argnames=inspect.getfullargspec(fn).kwonlyargs)


@custom_vmap  # type: ignore[untyped-decorator]
def _any_across_maps(flags: Array) -> Array:
    """`any`, over the axes that `vmap` hides too. A mapped flag would run both branches."""
    return jnp.any(flags)


@_any_across_maps.def_vmap  # type: ignore[untyped-decorator]
def _any_under_vmap(size: int, mapped: Any, flags: Array) -> tuple[Array, bool]:
    return _any_across_maps(flags), False
