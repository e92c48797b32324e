"""JAX arrays whose rows are spread over a mesh of devices."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import lax
from jax.core import Tracer
from jax.sharding import NamedSharding, PartitionSpec

from .records import tree_map
from .standard.blocks import Blocks
from .types import Array

T = TypeVar("T")


def row_shards(array: Array) -> int:
    if array.ndim not in (1, 2) or not array.shape[0]:
        return 1
    if not isinstance(array, Tracer):
        return array.shape[0] // array.sharding.shard_shape(array.shape)[0]
    size = math.prod(_sharding(array).mesh.shape[axis] for axis in _row_axes(array))
    return size if array.shape[0] % size == 0 else 1


def map_shards(fn: Callable[..., T], arrays: Blocks) -> T:
    mesh, axes = _sharding(arrays[0]).mesh, _row_axes(arrays[0])
    traced, like_X = isinstance(arrays[0], Tracer), NamedSharding(mesh, PartitionSpec(axes))
    if mesh.explicit_axes or not traced:
        place = jax.sharding.reshard if traced else jax.device_put
        arrays = tree_map(lambda array: place(array, like_X), tuple(arrays))
    return _on_shards(fn, mesh, axes)(*arrays)


def _sharding(array: Array) -> Any:
    return (jax.typeof(array) if isinstance(array, Tracer) else array).sharding


def _row_axes(array: Array) -> tuple[Any, ...]:
    """The axes of the mesh that the rows are spread over."""
    sharding = _sharding(array)
    named = sharding.spec[0] if len(sharding.spec) else None
    axes = named if isinstance(named, tuple) else (named,) if named else ()
    # A trace does not know how an automatic mesh has been used. Rows are the likely choice.
    return axes or (tuple(sharding.mesh.auto_axes) if isinstance(array, Tracer) else ())


@functools.lru_cache(maxsize=64)
def _on_shards(fn: Callable[..., T], mesh: Any, axes: tuple[Any, ...]) -> Callable[..., T]:
    def share(*blocks: Array) -> T:
        return jax.tree.map(lambda small: lax.all_gather(small, axes), fn(*blocks))

    specs = {"in_specs": PartitionSpec(axes), "out_specs": PartitionSpec()}
    return jax.jit(jax.shard_map(share, mesh=mesh, check_vma=False, **specs))
