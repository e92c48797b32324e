"""The columns of a frame that a formula reads, and how its code sees them."""

import builtins
import datetime
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..._errors import listed
from ..columns import Column, read_any_column, read_category
from ..frames import column_names_of, named_column, wrapped
from ..labels import code_labels
from ..levels import in_numpy
from .functions import as_operand, functions
from .learnt import Learnt
from .parsing import Factor
from .ranks import Ranked


class Variable:
    def __init__(self, series: Any) -> None:
        self.series = series
        self.column = read_any_column(series)
        """Text and dates are categories, for now."""

    @functools.cached_property
    def category(self) -> Column:
        return read_category(self.series) if self.column.levels is None else self.column

    def nulls(self) -> np.ndarray:
        return (
            np.isnan(self.column.values) if self.column.levels is None else self.column.values < 0
        )

    def learn_order(self, learnt: Learnt) -> None:
        """Text compares by its spelling, so only a declared order that differs must be kept."""
        levels: Any = list(self.column.levels or ())
        declared = self.column.kind in (None, "ordered") and not self._holds_dates
        if declared and all(isinstance(v, str) for v in levels):
            if self.column.kind == "ordered":
                learnt.orders[str(self.column.name)] = levels
            elif levels != sorted(levels):
                learnt.orders[str(self.column.name)] = None

    def for_code(self, rows: Any, learnt: Learnt) -> Any:
        """An array; or for dates, a pandas series."""
        column, name = self.column, str(self.column.name)
        if self._holds_dates and name not in learnt.orders:
            return self._dates.iloc[rows].reset_index(drop=True)
        if column.levels is None:
            integers = column.long_integers()
            values = np.asarray(column.values if integers is None else integers)[rows]
            return values if self._is_boolean else as_operand(values)
        levels: list[Any] = list(column.levels)
        if name in learnt.orders:
            ranks = {level: i for i, level in enumerate(learnt.orders[name] or ())}
            levels = [Ranked(level, name, ranks) for level in levels]
        elif levels and all(isinstance(level, int | float) for level in levels):
            return as_operand(np.array(levels)[column.values[rows]])
        return np.array([*levels, None], object)[column.values[rows]]

    @property
    def _is_boolean(self) -> bool:
        return self.column.values.dtype == bool

    @functools.cached_property
    def _first_level(self) -> Any:
        """Of a categorical column, as its library holds it."""
        categorical = self.column.levels and self.column.kind in (None, "ordered")
        return next(iter(self.series.drop_nulls().head(1).to_list()), None) if categorical else None

    @property
    def _holds_dates(self) -> bool:
        dates = datetime.date | datetime.timedelta
        return self.column.kind == "date" or isinstance(self._first_level, dates)

    @functools.cached_property
    def _dates(self) -> Any:
        import pandas as pd  # formulaic needs it too

        labels, _ = code_labels(self.series, f"Column {self.column.name!r}")
        dates = pd.Series(list(map(in_numpy, labels.values))).iloc[labels.codes]
        zone = getattr(self.series.dtype, "time_zone", getattr(self._first_level, "tzinfo", None))
        return dates.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else dates


def read_variables(frame: Any, factors: Iterable[Factor]) -> dict[str, Variable]:
    """The columns that some factors read, by the name that they use."""
    columns, frame, found = column_names_of(frame), wrapped(frame), {}
    present = set(columns)
    for factor in factors:
        for name in (name for name in factor.names() if name not in found):
            column = name if name in present else named_column(name, columns)
            if column is not None:
                found[name] = Variable(frame.get_column(column))
            elif not (factor.is_code and (name in functions() or hasattr(builtins, name))):
                remedy = "Put backticks around a name with spaces or signs."
                if name.partition(".")[0] in present:
                    remedy = f"For an attribute of a column, write I({name})."
                raise ValueError(
                    f"The formula names {name!r}, but the frame has no such column. Its columns "
                    f"are {listed(columns, 30)}. {remedy}"
                )
    return found
