"""Figures that are worked out when they are first read. Most callers read only a few."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np


def lazy[T](figure: Callable[[Any], T]) -> "functools.cached_property[T]":
    """A cached property, in which overflow and NaN pass in silence."""
    return functools.cached_property(np.errstate(all="ignore")(figure))
