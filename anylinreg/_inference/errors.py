"""How the errors of a fit were estimated."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np


class Errors(NamedTuple):
    kind: str
    meat: np.ndarray | None
    """Of the sandwich, (..., k, q, q); None for classical errors."""
    known: np.ndarray
    """(..., q, 1): the parameters that have an error."""
    df: np.ndarray
    floor: np.ndarray | float = 0.0
    """(..., k, 1): the variance that rounding alone may leave in the meat."""
    clusters: tuple[tuple[Hashable, int], ...] = ()
    """For each set of clusters, its name or None, and how many count."""
    method: str = "Least squares"
    """Of the fit, for the title of its table."""
    lags: np.ndarray | None = None
    """(..., 1, 1): those of HAC or DK errors."""
