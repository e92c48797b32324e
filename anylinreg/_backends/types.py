"""Names for what the libraries have in common: arrays, and the two float types of a result."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:  # the standard has no static type that admits every library's arithmetic
    type Array = Any
else:

    class Array(Protocol):
        """A NumPy array, a torch tensor, a JAX array, or another array of the standard."""


class Shaped(Protocol):
    """An array of any library, a dataframe or a series."""

    @property
    def shape(self) -> tuple[Any, ...]: ...


type ArrayLike = Shaped | Sequence[Any] | float
type DType = Any


@functools.lru_cache(typed=True)  # dtypes of two libraries must not be compared
def epsilon(dtype: DType) -> float:
    """The spacing of float32 or float64 at 1."""
    return 2.0**-23 if "float32" in str(dtype) else 2.0**-52


@functools.lru_cache(typed=True)  # dtypes of two libraries must not be compared
def tiniest(dtype: DType) -> float:
    """The smallest normal float32 or float64."""
    return 2.0**-126 if "float32" in str(dtype) else 2.0**-1022
