"""Hide a solver from JAX's autodiff, and give it a hand-derived rule or an error instead."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from .records import leaves, with_leaves
from .standard import Backend
from .standard.control import HIGHER_ORDER, no_gradient
from .types import Array

_MOST_SETTINGS = 4096


def call_opaque[T](
    backend: Backend, fn: Callable[..., T], args: tuple[Any, ...], gradient: Any
) -> T:
    arrays = leaves(args)
    traced = [i for i, array in enumerate(arrays) if isinstance(array, Tracer)]
    if not traced:
        return backend.call(fn, *args)

    def rebuild(tracers: Any) -> Any:
        """The arguments. Concrete arrays bypass the rules, and so stay readable."""
        new = dict(zip(traced, tracers, strict=True))
        return with_leaves(args, (new.get(i, array) for i, array in enumerate(arrays)))

    def refuse(*_: Any) -> Any:
        raise no_gradient(HIGHER_ORDER if callable(gradient) else gradient)

    def forward(*tracers: Array) -> Any:
        result = opaque(*tracers)
        return result, (tracers, result)

    def backward(saved: Any, cotangent: Any) -> tuple[Array | None, ...]:
        tracers, result = saved
        filled = jax.tree.map(lambda c, value: c if _is_float(value) else value, cotangent, result)
        found = leaves(
            call_opaque(backend, gradient, (rebuild(tracers), result, filled), HIGHER_ORDER)
        )
        return tuple(found[i] if _is_float(arrays[i]) else None for i in traced)

    def solve(*tracers: Array) -> T:
        if not any(map(backend.is_traced, tracers)):  # eager `grad` shows the values
            return backend.call(fn, *rebuild(tracers))
        return backend.call(as_program, backend, fn, rebuild(tracers))

    run = opaque = jax.custom_jvp(solve)
    opaque.defjvp(refuse)
    if callable(gradient):
        run = jax.custom_vjp(opaque)
        run.defvjp(forward, backward)
    return run(*(arrays[i] for i in traced))


def as_program[T](backend: Backend, fn: Callable[..., T], args: tuple[Any, ...]) -> T:
    """`fn(*args)`, compiled whole. Loops outside a program compile anew on every eager `vmap`.

    Small settings beside the data, such as a penalty for each target, stay readable.
    """
    arrays, structure = jax.tree.flatten(args)
    count = len(jax.tree.leaves(args[0]))
    settings = tuple(_setting(array) if i >= count else None for i, array in enumerate(arrays))
    given = [None if setting else array for array, setting in zip(arrays, settings, strict=True)]
    call = _Call(_frozen(fn), structure, settings, fn)
    return backend.compile(_solve)(given, call=call)


@dataclass(frozen=True)
class _Call:
    """All but the traced arrays of a call, in a form that equals that of the same call again."""

    key: Any
    structure: Any
    settings: tuple[Any, ...]
    fn: Callable[..., Any] = field(compare=False)


def _solve(given: list[Array | None], *, call: _Call) -> Any:
    with jax.ensure_compile_time_eval():
        arrays = [
            array if setting is None else jax.device_put(np.array(*setting))
            for array, setting in zip(given, call.settings, strict=True)
        ]
    return call.fn(*jax.tree.unflatten(call.structure, arrays))


def _setting(array: Array) -> tuple[Any, ...] | None:
    """The values and the dtype. A single float decides nothing, and often changes."""
    if (
        isinstance(array, Tracer)
        or array.size > _MOST_SETTINGS
        or (array.size == 1 and _is_float(array))
    ):
        return None
    return _frozen(np.asarray(array).tolist()), array.dtype


def _frozen(value: Any) -> Any:
    if isinstance(value, functools.partial):
        return _frozen((value.func, value.args, sorted(value.keywords.items())))
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _is_float(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)
