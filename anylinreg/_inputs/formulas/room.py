"""Refuse a formula whose columns cannot fit in memory, before they are made."""

from ..._backends import NUMPY
from ..._errors import require_memory

_MOST_EMPTY = 100_000
"""An interaction may have so many more columns than the data have rows. Those are all zeros."""


def require_room_for_columns(subject: str, columns: int, rows: int) -> None:
    """For dense columns, and for their factor."""
    size = 8 * columns * (rows + 8 * min(rows, columns))
    remedy = "Use fewer terms, a lower degree or fewer knots."
    require_memory(NUMPY, size, f"{subject}, with {columns:,} columns,", remedy)


def require_few_cells(categories: list[str], columns: int, rows: int) -> None:
    """For the dummies of an interaction of categories."""
    if columns > rows + _MOST_EMPTY:
        raise MemoryError(
            f"The formula's {':'.join(categories)} has {columns:,} columns for {rows:,} rows, so "
            "nearly all would be zeros. To fit an effect for each combination that occurs, write "
            f"| {'^'.join(categories)}."
        )
