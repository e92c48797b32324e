"""JAX arrays that are spread over a mesh of devices: by their rows, or by their problems."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import lax
from jax.core import Tracer
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from .types import Array


def shards(array: Array, guess: bool) -> int:
    """Over how many devices the first axis is spread.

    A trace does not know how an automatic mesh has been used. It may `guess` that this is how.
    """
    axes = _first_axes(array, guess)
    size = math.prod(_sharding(array).mesh.shape[axis] for axis in axes)
    return size if size > 1 and array.shape[0] and array.shape[0] % size == 0 else 1


def on_rows[T](fn: Callable[..., T], arrays: Any, *, stack: bool) -> T:
    """`fn` of the rows that each device holds. The results stay there, laid end to end; or every
    device gets a `stack` of them."""
    axes = _first_axes(jax.tree.leaves(arrays)[0], guess=True)

    def share(*blocks: Array) -> T:
        found = fn(*blocks)
        return jax.tree.map(lambda small: lax.all_gather(small, axes), found) if stack else found

    specs = jax.tree.map(lambda _: PartitionSpec(axes), tuple(arrays))
    return _map(share, tuple(arrays), specs, PartitionSpec() if stack else PartitionSpec(axes))


def on_problems[T](fn: Callable[..., T], *args: Any) -> T:
    """`fn` of the problems that each device holds. Matrices without leading axes are shared."""
    first = jax.tree.leaves(args)[0]
    spread = PartitionSpec(_first_axes(first, guess=True))

    def spec(array: Array) -> PartitionSpec:
        own = array.ndim == first.ndim and array.shape[0] == first.shape[0]
        return spread if own else PartitionSpec()

    return _map(fn, args, jax.tree.map(spec, args), spread)


def _map[T](fn: Callable[..., T], args: tuple[Any, ...], specs: Any, out: PartitionSpec) -> T:
    mesh = _sharding(jax.tree.leaves(args)[0]).mesh
    return jax.shard_map(fn, mesh=mesh, in_specs=specs, out_specs=out, check_vma=False)(*args)


def automatically[T](mesh: Mesh, fn: Callable[..., T], *args: Any) -> T:
    """`fn` of arrays on an explicit mesh, with the compiler left to place what comes between."""
    automatic = mesh.update(axis_types=(AxisType.Auto,) * len(mesh.axis_names))
    args = jax.tree.map(functools.partial(_relabelled, automatic), args)
    with jax.set_mesh(automatic):
        found = fn(*args)
    return jax.tree.map(functools.partial(_relabelled, mesh), found)


def explicit_trace(arrays: Sequence[Array]) -> Array | None:
    """The first of the arrays that a trace sees spread over an explicit mesh."""
    return next(
        (a for a in arrays if isinstance(a, Tracer) and any(jax.typeof(a).sharding.spec)), None
    )


def automatically_traced[T](first: Array, fn: Callable[..., T], *args: Any) -> T:
    """`automatically`, under a trace. Results as long as `first` are spread as it is."""
    mesh, spread = _sharding(first).mesh, PartitionSpec(_first_axes(first, guess=False) or None)

    def placed(result: Any) -> NamedSharding:
        return NamedSharding(
            mesh, spread if result.shape[:1] == first.shape[:1] else PartitionSpec()
        )

    with jax.sharding.use_abstract_mesh(mesh):
        whole = jax.sharding.auto_axes(fn, out_sharding=NamedSharding(mesh, PartitionSpec()))
        places = jax.tree.map(placed, jax.eval_shape(whole, *args))
        return jax.sharding.auto_axes(fn, out_sharding=places)(*args)


def _relabelled(mesh: Mesh, array: Any) -> Any:
    """The same shards, on the same devices."""
    if not isinstance(array, jax.Array):
        return array
    return jax.device_put(
        array, NamedSharding(mesh, getattr(array.sharding, "spec", PartitionSpec()))
    )


def _sharding(array: Array) -> Any:
    return (jax.typeof(array) if isinstance(array, Tracer) else array).sharding


def _first_axes(array: Array, guess: bool) -> tuple[Any, ...]:
    """The axes of the mesh that the first axis of an array is spread over."""
    sharding = _sharding(array)
    if not isinstance(sharding, NamedSharding):
        return ()
    named = sharding.spec[0] if len(sharding.spec) else None
    axes = named if isinstance(named, tuple) else (named,) if named else ()
    return axes or (tuple(sharding.mesh.auto_axes) if guess and isinstance(array, Tracer) else ())
