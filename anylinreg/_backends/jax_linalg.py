"""JAX's decompositions, in calls that cannot deadlock a CPU.

jaxlib splits a batched LAPACK call among the threads of XLA's pool, and blocks one of them until
the others are done. As many such calls at once as there are threads wait for each other for good.
It does not split a single matrix or a cheap batch, so here a loop feeds it only those.
"""

import functools
import math
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from .standard.decompositions import MOST_MATRICES
from .types import Array

Routine = Callable[..., Any]

UNSPLIT_FLOPS = 199_999
"""The most work that jaxlib 0.10 does in the thread that called it."""


def _unsplit(routine: Routine, flops: float, most: int = sys.maxsize) -> Routine:
    """`routine`, for stacks of matrices. Its keyword arguments are static.

    jaxlib counts at most `flops` × m × n × min(m, n) for an m × n matrix. A GPU takes up to `most`
    matrices at once.
    """

    @functools.cache
    def compiled(**options: Any) -> Routine:
        plain = functools.partial(routine, **options)

        @custom_vmap  # type: ignore[untyped-decorator]
        def run(*stacks: Array) -> Any:
            batch = jnp.broadcast_shapes(*(stack.shape[:-2] for stack in stacks))
            stacks = tuple(jnp.broadcast_to(s, (*batch, *s.shape[-2:])) for s in stacks)
            m, n = stacks[0].shape[-2], max(stack.shape[-1] for stack in stacks)
            size = max(1, min(most, UNSPLIT_FLOPS // max(1, math.ceil(flops * m * n * min(m, n)))))
            if math.prod(batch) <= size:
                return plain(*stacks)
            looped = functools.partial(_in_chunks, plain, batch, size)
            limited = functools.partial(_in_chunks, plain, batch, most)
            other = plain if math.prod(batch) <= most else limited
            return lax.platform_dependent(*stacks, cpu=looped, default=other)

        @run.def_vmap  # type: ignore[untyped-decorator]
        def under_vmap(count: int, mapped: list[bool], *stacks: Array) -> tuple[Any, Any]:
            """A mapped axis is one more axis of the batch."""
            stacks = tuple(s if given else s[None] for s, given in zip(stacks, mapped, strict=True))
            ndim = max(stack.ndim for stack in stacks)
            found = run(*(jnp.expand_dims(s, range(1, 1 + ndim - s.ndim)) for s in stacks))
            return found, jax.tree.map(lambda _: True, found)

        return jax.jit(run)

    return lambda *stacks, **options: compiled(**options)(*stacks)


def _in_chunks(routine: Routine, batch: tuple[int, ...], size: int, *stacks: Array) -> Any:
    """`routine`, on `size` matrices at a time."""
    count = math.prod(batch)
    flat = [stack.reshape(count, *stack.shape[-2:]) for stack in stacks]

    def fill(i: Array, out: Any) -> Any:
        start = i * size  # both slices clamp it, so the last chunk overlaps the one before
        found = routine(*(lax.dynamic_slice_in_dim(stack, start, size) for stack in flat))
        write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(write, out, found)

    out = jax.tree.map(jnp.zeros_like, jax.eval_shape(routine, *flat))
    out = lax.fori_loop(0, math.ceil(count / size), fill, out)
    return jax.tree.map(lambda whole: whole.reshape(*batch, *whole.shape[1:]), out)


_FLOPS = {"cholesky": 1 / 3, "inv": 1, "solve": 1, "qr": 4}
_FLOPS |= {"svd": 10, "svdvals": 10}

linalg = SimpleNamespace(
    **vars(jnp.linalg)
    | {name: _unsplit(getattr(jnp.linalg, name), flops) for name, flops in _FLOPS.items()}
    | {name: _unsplit(getattr(jnp.linalg, name), 5, MOST_MATRICES) for name in ("eigh", "eigvalsh")}
)
triangular_solve = _unsplit(lax.linalg.triangular_solve, 1)
