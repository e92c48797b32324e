"""How the levels of a category keep their declared order in the code of a formula."""

import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..._errors import listed


class Ranked(str):
    """A level that compares by the declared order of its category."""

    __slots__ = "column", "ranks"
    column: str
    ranks: dict[str, int]

    def __new__(cls, level: Any, column: str, ranks: dict[str, int]) -> "Ranked":
        self = super().__new__(cls, level)
        self.column, self.ranks = column, ranks
        return self

    def _compare(self, compare: Any, other: Any) -> bool:
        return compare(self.rank_of(self), self.rank_of(other))

    def rank_of(self, level: Any) -> int:
        if not self.ranks:
            raise ValueError(
                f"the levels of {self.column!r} have no order. Make it an ordered category"
            )
        if level not in self.ranks:
            raise ValueError(
                f"{str(level)!r} is not among the levels of {self.column!r}, "
                f"{listed(list(self.ranks))}"
            )
        return self.ranks[level]

    __lt__ = functools.partialmethod(_compare, operator.lt)
    __le__ = functools.partialmethod(_compare, operator.le)
    __gt__ = functools.partialmethod(_compare, operator.gt)
    __ge__ = functools.partialmethod(_compare, operator.ge)


def first_ranked(values: Iterable[Any]) -> Ranked | None:
    """A level of the first ranked column among these values, or within lists of them."""
    for value in values:
        if isinstance(value, list | tuple):
            value = first_ranked(value)
        elif _is_column(value) and value.dtype == object:
            value = next(iter(value), None)
        if isinstance(value, Ranked):
            return value
    return None


def ranked_like(level: Ranked, result: Any) -> Any:
    """A call such as `np.where(p, size, 'low')` gives plain text, which needs the order again."""
    if not (_is_column(result) and result.dtype.kind == "O"):
        return result
    ranked = functools.cache(lambda text: Ranked(text, level.column, level.ranks))
    return np.fromiter((ranked(v) if isinstance(v, str) else v for v in result), object)


def for_pandas(value: Any) -> Any:
    """A ranked column as a series of objects. From an array, pandas would make plain text."""
    import pandas as pd

    return (
        pd.Series(value, dtype=object)
        if _is_column(value) and first_ranked([value]) is not None
        else value
    )


def clip(column: Any, level: Ranked, lower: Any = None, upper: Any = None) -> Any:
    """That of pandas first sorts its bounds, by their spelling."""
    for bound, nearer in ((lower, np.maximum), (upper, np.minimum)):
        if bound is not None:
            column = ranked_like(level, nearer(column, np.asarray(bound, object)))
    return column


def _is_column(value: Any) -> bool:
    return hasattr(value, "__array__") and value.ndim == 1


def as_categorical(column: Any) -> Any:
    """A pandas series, whose codes are the same in the fit and on any other rows."""
    import pandas as pd

    if (level := first_ranked([column])) is None or not level.ranks:
        raise TypeError(
            "only an ordered category of text has .cat. Make the column one, or write "
            "C(column) for its dummies"
        )
    codes = [level.rank_of(each) for each in column]
    return pd.Series(pd.Categorical.from_codes(codes, list(level.ranks), ordered=True))
