"""Compile kernels for JAX: quickly where they are small, and never more than a process can hold."""

import collections
import contextvars
import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import jax

# jax.extend has it too, but importing that makes JAX compile all the caller's functions again.
from jax._src.core import find_top_trace

from .jax_shards import automatically_traced, explicit_trace

MOST_PROGRAMS = 512
"""Each program keeps memory and some dozens of mappings, of which Linux allows 65,530. JAX's own
caches would reach that limit, and crash, before they dropped anything."""

_SMALL = 1 << 13
"""On so few values, optimising a program takes far longer than it can save."""

_UNOPTIMISED = {"xla_backend_optimization_level": 0}

platform: contextvars.ContextVar[str | None] = contextvars.ContextVar("platform", default=None)
"""That of the arrays which a kernel is being traced for. Tracers do not know it."""

_programs: collections.OrderedDict[Any, Callable[..., Any]] = collections.OrderedDict()
"""From the least recently used on."""
_lock = threading.Lock()


def run[T](fn: Callable[..., T], target: str, *args: Any, **static: Any) -> T:
    """`fn` as one program for the platform `target`."""
    arrays, structure = jax.tree.flatten(args)
    alone = type(find_top_trace(())).__name__ == "EvalTrace"  # only the outermost takes options
    shapes = tuple([getattr(array, "shape", ()) for array in arrays])
    key = fn, target, alone, structure, shapes, tuple(static.items())
    with _lock:
        program = _programs.pop(key, None)
        if program is None:
            unoptimised = (
                alone and target == "cpu" and max(map(math.prod, shapes), default=0) <= _SMALL
            )
            program = _program(
                functools.partial(fn, **static), target, _UNOPTIMISED if unoptimised else None
            )
        _programs[key] = program
        if len(_programs) > MOST_PROGRAMS:
            _programs.popitem(last=False)
    if not alone and (first := explicit_trace(arrays)) is not None:
        return automatically_traced(first, program, *args)
    return program(*args)


def _program[T](call: "functools.partial[T]", target: str, options: Any) -> Callable[..., T]:
    """A function of its own, so that JAX frees what it compiled for it when it is dropped."""

    def traced(*args: Any) -> T:
        outer = platform.set(target)
        try:
            return call(*args)
        finally:
            platform.reset(outer)

    traced.__name__ = call.func.__name__
    return jax.jit(traced, compiler_options=options)
