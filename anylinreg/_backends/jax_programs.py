"""Compile kernels for JAX: quickly where they are small, and never more than a process can hold."""

import contextvars
import functools
import inspect
import math
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import find_top_trace

from .jax_shards import automatically_traced, explicit_trace

T = TypeVar("T")

MOST_PROGRAMS = 256
"""Each program keeps memory and about a hundred mappings, of which Linux allows 65,530. JAX's own
caches would reach that limit, and crash, before they dropped anything."""

_SMALL = 1 << 13
"""On so few values, optimising a program takes far longer than it can save."""

_HASTY: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ <= (0, 10, 2):  # later ones lack the faster emitters
    _HASTY["xla_cpu_use_fusion_emitters"] = False

platform: contextvars.ContextVar[str | None] = contextvars.ContextVar("platform", default=None)
"""That of the arrays which a kernel is being traced for. Tracers do not know it."""

_jitted: dict[tuple[Any, ...], "_Jitted"] = {}
_lock = threading.Lock()


class _Jitted:
    """A function with its programs, one for each shape. They are freed along with it."""

    def __init__(self, fn: Callable[..., Any], target: str, hasty: bool) -> None:
        self.shapes = shapes = []  # type: ignore[var-annotated]

        @functools.wraps(fn)
        def traced(*args: Any, **static: Any) -> Any:
            shapes.append(None)
            _make_room()
            outer = platform.set(target)
            try:
                return fn(*args, **static)
            finally:
                platform.reset(outer)

        static = inspect.getfullargspec(fn).kwonlyargs
        self.run = jax.jit(
            traced, static_argnames=static, compiler_options=_HASTY if hasty else None
        )


def run(fn: Callable[..., T], target: str, *args: Any, **static: Any) -> T:
    """`fn` as one program for the platform `target`."""
    alone = type(find_top_trace(())).__name__ == "EvalTrace"  # only the outermost takes options
    hasty = alone and target == "cpu" and all(map(_is_small, jax.tree.leaves(args)))
    key = fn, target, hasty
    jitted = _jitted.get(key)
    if jitted is None:
        with _lock:
            jitted = _jitted[key] = _Jitted(fn, target, hasty)
    if not alone and (first := explicit_trace(jax.tree.leaves(args))) is not None:
        return automatically_traced(first, functools.partial(jitted.run, **static), *args)
    return jitted.run(*args, **static)


def _is_small(value: Any) -> bool:
    return math.prod(getattr(value, "shape", ())) <= _SMALL


def _make_room() -> None:
    """Drop the function that has met the most shapes. It is the least likely to meet one again."""
    with _lock:
        if sum(len(jitted.shapes) for jitted in _jitted.values()) > MOST_PROGRAMS:
            del _jitted[max(_jitted, key=lambda key: len(_jitted[key].shapes))]
