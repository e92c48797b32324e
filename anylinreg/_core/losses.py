"""Losses: each gives its value and its hand-derived derivative at a residual."""

from typing import TypeAlias

from .._backends import Array, record


@record
class Squared:
    """The squared error, r²."""

    def value(self, residual: Array) -> Array:
        return residual * residual

    def derivative(self, residual: Array) -> Array:
        return 2 * residual

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Squared)

    def __hash__(self) -> int:
        return hash(Squared)


Loss: TypeAlias = Squared
