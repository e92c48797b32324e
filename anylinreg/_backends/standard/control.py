"""Branches, loops and calls that a transform can follow."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..records import tree_map
from ..types import Array
from .arrays import Arrays

HIGHER_ORDER = "the gradient of a fit"
_MOST = 0.7
"""Beyond this share of a batch, picking the problems out costs more than it saves."""


class Control(Arrays):
    def any(self, flags: Array) -> bool:
        return bool(self.xp.any(flags))

    def when[T](self, flags: Array, step: Callable[[T], T], state: T) -> T:
        """`step(state)` if any flag is set. The step must be harmless where none is."""
        return step(state) if self.any(flags) else state

    def unless_none[T](self, flags: Array, step: Callable[[T], T], state: T) -> T:
        """`when`, for a step that costs less than waiting for a device, or compiling a branch."""
        skips = self.on_host and not self.is_traced(flags)
        return state if skips and not self.any(flags) else step(state)

    def apply_where[T](self, flags: Array, fix: Callable[..., T], state: T, *given: Any) -> T:
        """`fix(*given)` in place of `state`, for just the problems of a batch that have a flag set.

        The flags are (..., 1, k). As with `when`, the fix must be harmless to the other problems.
        """
        if not self.any(flags):
            return state
        if flags.ndim == 2 or self.is_traced(flags):
            return fix(*given)
        chosen, axis = self.to_host(flags).reshape(flags.shape[0], -1).max(axis=1), -flags.ndim
        if chosen.mean() > _MOST:
            return fix(*given)
        flagged = np.flatnonzero(chosen)
        index = self.from_host(np.resize(flagged, min(self.padded(len(flagged)), len(chosen))))
        places = np.where(chosen, len(chosen) - 1 + chosen.cumsum(), np.arange(len(chosen)))
        pick = functools.partial(self.compile(_pick), backend=self, axis=axis)
        return pick(self.from_host(places), state, fix(*pick(index, given)))

    def loop[T](
        self, flags: Callable[[T], Array], step: Callable[[T], T], state: T, limit: int
    ) -> T:
        """Repeat `step` while any of `flags(state)` is set, at most `limit` times."""
        for _ in range(limit):
            if not self.any(flags(state)):
                break
            state = step(state)
        return state

    def iterate[T, U](
        self,
        flags: Callable[[T], Array],
        step: Callable[[T], T],
        state: T,
        limit: int,
        observe: Callable[[T], U],
    ) -> tuple[T, U]:
        """`loop`, stacking `observe(state)` after each step. Entries past the end are junk."""
        seen = []
        for count in range(1, limit + 1):
            state = step(state)
            seen.append(observe(state))
            if (self.on_host or count % 16 == 0) and not self.any(flags(state)):
                break
        return state, tree_map(lambda *entries: self.xp.stack(entries), *seen)

    def host_indices(self, fn: Callable[[int], np.ndarray], argument: Array, size: int) -> Array:
        """The `size` integers that `fn` computes on the host from an integer on the device."""
        return self.from_host(fn(int(argument)))

    def compile[T](self, fn: Callable[..., T]) -> Callable[..., T]:
        """`fn` as one unit of work. Its keyword arguments are static."""
        return fn

    def padded(self, size: int) -> int:
        """The size to use for at least `size` items, where each new size must be compiled."""
        return size

    def detached[T](self, tree: T) -> T:
        """`detach`, for each array of some records or tuples."""
        return tree_map(self.detach, tree)

    def call[T](self, fn: Callable[..., T], *args: Any) -> T:
        """Run `fn` at full precision, with overflow and NaN passing in silence."""
        with np.errstate(all="ignore"):
            return fn(*args)

    def call_opaque[T](self, fn: Callable[..., T], *args: Any, gradient: Any) -> T:
        """`call`, hidden from autodiff, which is given `gradient` instead.

        `gradient(args, result, cotangent)` returns one tree like `args`, and reads the fields of
        the cotangent that `result.differentiable` names. Where there is no
        rule, a string names the function in the error that differentiating it raises.
        """
        return self.call(fn, *args)


def _pick(places: Array, *trees: Any, backend: Arrays, axis: int) -> Any:
    """The problems at these places, were the trees laid end to end."""

    def take(*parts: Array) -> Array:
        if parts[0].ndim < -axis or parts[0].shape[axis] == 1:  # all problems share it
            return parts[0]
        whole = backend.xp.concat(parts, axis=axis) if parts[1:] else parts[0]
        return backend.xp.take(whole, places, axis=axis)

    return tree_map(take, *trees)


def no_gradient(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"anylinreg cannot differentiate {name}. Only the closed form of fit has a gradient, "
        "of first order and in reverse mode. Detach the inputs to treat them as constants."
    )
