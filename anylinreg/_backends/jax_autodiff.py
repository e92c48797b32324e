"""Hide a solver from JAX's autodiff, and give it a hand-derived rule or an error instead."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.core import Tracer

from .records import leaves, with_leaves
from .standard import Backend
from .standard.control import HIGHER_ORDER, no_gradient
from .types import Array

T = TypeVar("T")


def call_opaque(backend: Backend, fn: Callable[..., T], args: tuple[Any, ...], gradient: Any) -> T:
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

    run = opaque = jax.custom_jvp(lambda *tracers: backend.call(fn, *rebuild(tracers)))
    opaque.defjvp(refuse)
    if callable(gradient):
        run = jax.custom_vjp(opaque)
        run.defvjp(forward, backward)
    return run(*(arrays[i] for i in traced))


def _is_float(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)
