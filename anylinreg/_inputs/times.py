"""The time of each row, and the periods that those times stand for."""

from typing import Any

import numpy as np

from .._errors import counted
from .labels import read_column
from .levels import in_numpy
from .nonfinite import row_name


def read_times(times: Any, n: int, index: Any, needed: np.ndarray | bool = True) -> np.ndarray:
    """A copy, as numbers, `datetime64` or `timedelta64`. Times with a zone are in UTC.

    A row that is not `needed` may lack a time, and then gets that of another.
    """
    values, null = read_column(times, "times", n, index)
    if values.dtype == object:  # a pandas Period counts from its start
        values = np.array([in_numpy(getattr(item, "start_time", item)) for item in values])
    if values.dtype.kind not in "iufmM":
        raise TypeError(
            f"times must be dates or numbers, but has {values[:1].tolist()[0]!r}. Convert them, "
            "as with pd.to_datetime."
        )
    finite = ~np.isinf(values)
    null[~null] = ~finite
    if (bad := null & needed).any():
        raise ValueError(
            f"times has missing or infinite values ({counted(bad.sum(), 'row')}, first at "
            f"{row_name(int(bad.argmax()), index)}). Give those rows a time, or leave them out."
        )
    return values[finite][np.maximum(np.cumsum(~null) - 1, 0)]


def periods_of(times: np.ndarray) -> np.ndarray:
    """Number the periods from 0. If the times are regular, a period that no row has keeps its
    number; otherwise each distinct time is the period after the one before."""
    distinct, ranks = np.unique(times, return_inverse=True)
    if len(distinct) < 3:
        return ranks
    gaps = np.diff(distinct)
    if distinct.dtype.kind == "M":
        dates = distinct.astype(np.promote_types(distinct.dtype, "M8[D]"))
        days = (dates - dates[0]) / np.timedelta64(1, "D")
        if _are_trading_days(np.rint(days)):
            return ranks
        gaps = _in_calendar_units(np.diff(days))
    steps = gaps / gaps.min()
    regular = np.allclose(steps, np.rint(steps), rtol=0, atol=0.01)
    if not regular or steps.sum() >= 2 * len(distinct):  # such as 201912 and 202001
        return ranks
    return np.append(0, np.cumsum(np.rint(steps).astype(np.intp)))[ranks]


def _in_calendar_units(days: np.ndarray) -> np.ndarray:
    """As whole months or days, if they are. Months vary in length, and days where clocks change."""
    for unit, slack in ((365.25 / 12, 3.1), (1, 0.05)):
        whole = np.rint(days / unit)
        if whole.all() and (abs(days - whole * unit) < slack).all():
            return whole
    return days


def _are_trading_days(days: np.ndarray) -> bool:
    """Whether some follow each other, but two days of the week never occur."""
    return np.diff(days).min() == 1 and len(np.unique(days % 7)) <= 5 < len(days)
