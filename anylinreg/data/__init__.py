"""Split, standardise and simulate data, on any backend."""

from ._simulate import simulate
from ._split import train_test_split
from ._standardize import Standardizer

__all__ = ["Standardizer", "simulate", "train_test_split"]
