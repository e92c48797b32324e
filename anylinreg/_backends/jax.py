"""JAX: whole kernels are compiled, and loops and branches stay traceable."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer
from jax.custom_batching import custom_vmap
from jax.sharding import NamedSharding, PartitionSpec

from . import jax_autodiff, jax_programs, jax_shards
from .records import RECORDS, flatten, tree_map, unflatten
from .standard import Backend
from .standard.arrays import ACCELERATOR, Arrays
from .standard.blocks import Blocks, cut_rows, row_count
from .types import Array, DType

_THIN = 4

_FEW = 64
"""Up to so many problems, picking out the flagged ones would cost more to compile than it saves."""

for _record in RECORDS:
    jax.tree_util.register_pytree_node(_record, flatten, unflatten)


def jax_backend(array: Array) -> "Jax":
    """The backend whose new arrays land beside this one."""
    if isinstance(array, Tracer):
        return _backend(None, jax_programs.platform.get() or jax.default_backend())
    return _beside(array.sharding, array.committed)


@functools.lru_cache
def _beside(sharding: Any, committed: bool) -> "Jax":
    device = next(iter(sharding.device_set))
    if isinstance(sharding, NamedSharding):
        return _backend(NamedSharding(sharding.mesh, PartitionSpec()), device.platform)
    return _backend(device if committed else None, device.platform)


@functools.lru_cache
def _backend(device: Any, platform: str) -> "Jax":
    return Jax(device, platform)


class Jax(Backend):
    """Its device may be a whole mesh; or None, for arrays that follow those which they meet."""

    block_bytes = 1 << 22
    batch_bytes = 1 << 25
    gram_leaves = 2
    size_growth = 4.0  # each size is compiled anew
    compiles = True

    def __init__(self, device: Any = None, platform: str | None = None) -> None:
        self.platform = platform or getattr(device, "platform", None) or jax.default_backend()
        self.xp, self.device = jnp, device
        if self.platform != "cpu":
            vars(self).update(ACCELERATOR)

    def describe(self, array: Array) -> str:
        if isinstance(array, Tracer) or not array.committed:
            return "jax"
        return f"jax on {', '.join(sorted(map(str, array.devices())))}"

    def hardware(self) -> str:
        return self.device.device_kind

    @property
    def widest_float(self) -> DType:
        return jnp.float64 if jax.config.jax_enable_x64 else jnp.float32

    @property
    def index(self) -> DType:
        return jnp.int64 if jax.config.jax_enable_x64 else jnp.int32

    def from_host(self, values: Any, dtype: DType = None) -> Array:
        with jax.ensure_compile_time_eval():  # constants stay readable under jit
            return jax.device_put(np.array(values, dtype=dtype), self.device)

    def full(self, shape: tuple[int, ...], value: float, dtype: DType) -> Array:
        return lax.full(shape, value, dtype)

    def empty(self, shape: tuple[int, ...], like: Array) -> Array:
        return self.from_host(np.empty(shape, like.dtype))

    def eye(self, size: int, dtype: DType) -> Array:
        return jnp.eye(size, dtype=dtype)

    def arange(self, size: int) -> Array:
        return lax.iota(self.index, size)

    def copy(self, array: Array) -> Array:
        return jax.device_put(array, may_alias=False)  # this compiles nothing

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

    def inner(self, a: Array, b: Array) -> Array:
        if a.shape[-1] * b.shape[-1] > _THIN or a.shape[-2] == 1:
            return super().inner(a, b)
        # XLA sums so thin a product term by term, and a reduction as a tree.
        return jnp.sum(a[..., None] * b[..., None, :], axis=-3)

    def cholesky(self, matrix: Array) -> Array:
        return self.xp.linalg.cholesky(matrix, symmetrize_input=False).mT

    def invert_upper(self, matrix: Array, stable: bool = False) -> Array:
        identity = jnp.broadcast_to(self.eye(matrix.shape[-1], matrix.dtype), matrix.shape)
        return lax.linalg.triangular_solve(matrix, identity, left_side=True, lower=False)

    def svd(self, matrix: Array) -> tuple[Array, Array, Array]:
        def by_qr_iteration(_: Any) -> Any:
            method = lax.linalg.SvdAlgorithm.QR
            return tuple(lax.linalg.svd(matrix, full_matrices=False, algorithm=method))

        found = tuple(jnp.linalg.svd(matrix, full_matrices=False))
        return self.when(jnp.isnan(found[1]), by_qr_iteration, found)  # JAX cannot raise

    def library_lstsq(self, X: Array, y: Array) -> Array:
        return _lstsq(X, y)

    def qr_r(self, matrix: Array) -> Array:
        return self.xp.linalg.qr(matrix, mode="r")

    def any(self, flags: Array) -> bool:
        return bool(np.asarray(flags).any())

    def when[T](self, flags: Array, step: Callable[[T], T], state: T) -> T:
        if not isinstance(flags, Tracer):
            return super().when(flags, step, state)
        return lax.cond(_any_across_maps(flags), step, lambda same: same, state)

    def apply_where[T](self, flags: Array, fix: Callable[..., T], state: T, *given: Any) -> T:
        count = flags.shape[0] if flags.ndim > 2 else 1
        if count <= _FEW or jax_shards.shards(flags, guess=True) > 1:
            return self.when(flags, lambda _: fix(*given), state)
        if not isinstance(flags, Tracer):
            return super().apply_where(flags, fix, state, *given)

        def is_batched(array: Array) -> bool:
            return array.ndim >= flags.ndim and array.shape[-flags.ndim] == count

        def fix_some(at: tuple[Array, T]) -> tuple[Array, T]:
            """A trace needs a size, so the flagged problems are taken so many at a time."""
            left, state = at
            (some,) = jnp.nonzero(left, size=max(_FEW, count // 16), fill_value=jnp.argmax(left))
            index = (..., some, *[slice(None)] * (flags.ndim - 1))
            fixed = fix(*tree_map(lambda a: a[index] if is_batched(a) else a, given))
            state = tree_map(
                lambda a, new: a.at[index].set(new) if is_batched(a) else a, state, fixed
            )
            return left.at[some].set(False), state

        start = flags.reshape(count, -1).any(axis=1), state
        return self.loop(operator.itemgetter(0), fix_some, start, count)[1]

    def loop[T](
        self, flags: Callable[[T], Array], step: Callable[[T], T], state: T, limit: int
    ) -> T:
        if not any(map(self.is_traced, jax.tree.leaves((flags(state), state)))):
            return super().loop(flags, step, state, limit)
        return lax.while_loop(
            lambda at: (at[0] < limit) & _any_across_maps(flags(at[1])),
            lambda at: (at[0] + 1, step(at[1])),
            (0, state),
        )[1]

    def iterate[T, U](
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

    def compile[T](self, fn: Callable[..., T]) -> Callable[..., T]:
        return functools.partial(jax_programs.run, fn, self.platform)

    def padded(self, size: int) -> int:
        return 64 * 4 ** math.ceil(math.log2(max(size, 64) / 64) / 2)

    def call[T](self, fn: Callable[..., T], *args: Any) -> T:
        with jax.default_matmul_precision("highest"):
            mesh = getattr(self.device, "mesh", None)
            if (
                mesh is None
                or not mesh.explicit_axes
                or any(map(self.is_traced, jax.tree.leaves(args)))
            ):
                return fn(*args)
            return jax_shards.automatically(mesh, fn, *args)

    def call_opaque[T](self, fn: Callable[..., T], *args: Any, gradient: Any) -> T:
        return jax_autodiff.call_opaque(self, fn, args, gradient)

    def scan_batches[T](
        self, step: Callable[..., T], state: T, arrays: Blocks, order: Array, size: int
    ) -> T:
        def on_batch(state: T, rows: Array) -> tuple[T, None]:
            batch = (None if a is None else self.take_rows(a, rows) for a in arrays)
            return step(state, *batch), None

        whole = order.shape[0] // size * size
        state = lax.scan(on_batch, state, order[:whole].reshape(-1, size))[0]
        return on_batch(state, order[whole:])[0] if whole < order.shape[0] else state

    def sum_by_label(self, rows: Array, scale: Array, codes: np.ndarray, count: int) -> Array:
        sums = jnp.zeros((*rows.shape[:-2], count, rows.shape[-1]), rows.dtype)
        return sums.at[..., codes, :].add(scale * rows)

    def shards(self, array: Array, guess: bool = False) -> int:
        return jax_shards.shards(array, guess) if array.ndim else 1

    def on_shards[T](self, fn: Callable[..., T], *args: Any) -> T:
        return jax_autodiff.as_program(self, functools.partial(jax_shards.on_problems, fn), args)

    def strided_rows(self, arrays: Blocks, stride: int) -> Blocks:
        if not self._spread(arrays):
            return super().strided_rows(arrays, stride)
        some = functools.partial(super().strided_rows, stride=stride)
        stacks = jax_shards.on_rows(lambda *own: some(own), arrays, stack=True)
        return jax.tree.map(lambda stack: stack.reshape(-1, stack.shape[-1]), stacks)

    def _spread(self, arrays: Blocks) -> bool:
        """Whether the rows may be on several devices, where slicing them would gather them."""
        first = jax.tree.leaves(arrays)[0]
        return first.ndim == 2 and self.shards(first, guess=True) > 1

    def take_rows(self, array: Array, rows: Array) -> Array:
        return jnp.take(array, rows, axis=-2, mode="clip")

    def fold_rows[T](
        self, fn: Callable[..., T], combine: Callable[[T, T], T], arrays: Blocks, rows: int
    ) -> T:
        if self._spread(arrays):
            own = lambda *own: self.fold_rows(fn, combine, own, rows)  # noqa: E731
            stacks = jax_shards.on_rows(own, arrays, stack=True)
            parts = range(jax.tree.leaves(stacks)[0].shape[0])
            return functools.reduce(
                combine, (jax.tree.map(operator.itemgetter(i), stacks) for i in parts)
            )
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

    def map_rows[T](self, fn: Callable[..., T], arrays: Blocks, rows: int) -> T:
        n = row_count(arrays)
        if n <= rows or self._spread(arrays):
            return fn(*arrays)

        def fill(i: Array, out: T) -> T:
            start = jnp.minimum(i * rows, n - rows)  # the last block overlaps the one before
            write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=-2)
            return jax.tree.map(write, out, fn(*_block(arrays, start, rows)))

        like = jax.eval_shape(fn, *cut_rows(arrays, 0, rows))
        out = jax.tree.map(lambda a: jnp.zeros((*a.shape[:-2], n, a.shape[-1]), a.dtype), like)
        return lax.fori_loop(0, math.ceil(n / rows), fill, out)


_lstsq = jax.jit(
    jnp.vectorize(lambda X, y: jnp.linalg.lstsq(X, y)[0], signature="(n,p),(n,k)->(p,k)")
)


def _block(arrays: Blocks, start: Array, rows: int) -> list[Array | None]:
    return jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, start, rows, -2), list(arrays))


@custom_vmap  # type: ignore[untyped-decorator]
def _any_across_maps(flags: Array) -> Array:
    """`any`, over the axes that `vmap` hides too. A mapped flag would run both branches."""
    return jnp.any(flags)


@_any_across_maps.def_vmap  # type: ignore[untyped-decorator]
def _any_under_vmap(size: int, mapped: Any, flags: Array) -> tuple[Array, bool]:
    return _any_across_maps(flags), False
