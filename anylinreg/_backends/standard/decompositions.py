"""A library's `linalg`, in calls that CUDA can take."""

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ..types import Array

MOST_MATRICES = 16_000
"""CUDA's batched eigendecomposition fails on about twice as many."""


def in_short_batches(xp: Any) -> SimpleNamespace:
    """`xp.linalg`, with eigendecompositions of at most `MOST_MATRICES` at a time."""
    names = "eigh", "eigvalsh"
    short = {name: functools.partial(_in_pieces, xp, getattr(xp.linalg, name)) for name in names}
    return SimpleNamespace(**vars(xp.linalg) | short)


def _in_pieces(xp: Any, routine: Callable[[Array], Any], stack: Array) -> Any:
    *batch, p, _ = stack.shape
    if math.prod(batch) <= MOST_MATRICES:
        return routine(stack)

    def whole(parts: Any) -> Array:
        return xp.reshape(xp.concat(parts, axis=0), (*batch, *parts[0].shape[1:]))

    flat = xp.reshape(stack, (-1, p, p))
    found = [routine(flat[i : i + MOST_MATRICES]) for i in range(0, len(flat), MOST_MATRICES)]
    return (
        tuple(map(whole, zip(*found, strict=True))) if isinstance(found[0], tuple) else whole(found)
    )
