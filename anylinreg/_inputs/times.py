"""The time of each row, and the periods that those times stand for."""

import contextlib
from typing import Any

import numpy as np

from .._errors import counted
from .labels import read_column
from .levels import in_numpy
from .nonfinite import row_name

_YEARS = 1600, 2200
"""Those that a code such as 201901 may start with."""
_PERIODS_IN_A_YEAR = {10: (2, 4), 100: (2, 4, 12, 52), 1000: (365,)}
"""By the number that a code multiplies its year by."""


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


def rounding_of(times: np.ndarray) -> float:
    """How far rounding may have moved some rising floats. Whole numbers are taken to be exact."""
    if len(times) < 2 or not (times % 1).any():
        return 0.0
    with np.errstate(over="ignore"):  # float32 that was widened keeps its uneven steps
        widened = (times.astype(np.float32) == times).all() and np.diff(times, 2).any()
    eps = max(np.finfo(times.dtype).eps, np.finfo(np.float32).eps * widened)
    return 4 * float(eps) * float(abs(times).max())


def periods_of(times: np.ndarray) -> np.ndarray:
    """Number the periods from 0. If the times are regular, a period that no row has keeps its
    number; otherwise each distinct time is the period after the one before."""
    distinct, ranks = _distinct(times)
    if len(distinct) < 3:
        return ranks
    if distinct.dtype.kind in "iuf":
        distinct = _decoded(distinct)
    gaps = np.diff(distinct)
    if distinct.dtype.kind == "M":
        dates = distinct.astype(np.promote_types(distinct.dtype, "M8[D]"))
        days = (dates - dates[0].astype("M8[W]")) / np.timedelta64(1, "D")  # from a Thursday
        if _are_trading_days(days):
            return ranks
        gaps = _in_calendar_units(np.diff(days))
    steps = _whole_steps(gaps / gaps.min())
    if steps is None or steps.sum() >= 2 * len(distinct):
        return ranks
    return np.append(0, np.cumsum(steps.astype(np.intp)))[ranks]


def _distinct(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted, and the position of each row's. 3 * 0.1 and 3 / 10 are one time."""
    distinct, ranks = np.unique(times, return_inverse=True)
    if distinct.dtype.kind != "f":
        return distinct, ranks
    gaps = np.diff(distinct)
    same = gaps <= rounding_of(distinct) + 1e-12 * float(np.ptp(distinct))  # sums drift further
    if same.all() or 16 * gaps[same].max(initial=0) > gaps[~same].min():  # they are real steps
        return distinct, ranks
    first = np.append(True, ~same)
    return distinct[first], (np.cumsum(first) - 1)[ranks]


def _decoded(times: np.ndarray) -> np.ndarray:
    """Codes such as 20191, 2019.1 and 201901 as counts of periods, and 20190131 as dates. Other
    numbers as they are."""
    values = times.astype(np.float64)
    for base, lengths in _PERIODS_IN_A_YEAR.items():
        scale = base if values[-1] < _YEARS[1] else 1
        codes = np.rint(values * scale)
        years, parts = np.divmod(codes, base)
        whole = (abs(values * scale - codes) < 0.03).all() and np.diff(codes).all()
        in_range = _YEARS[0] <= years[0] < years[-1] < _YEARS[1] and parts.min() > 0
        # Week 25 and week 50 alone are more likely the quarters 2019.25 and 2019.5.
        if whole and in_range and (parts.max() <= 12 or np.diff(codes).min() == 1):
            for length in (each for each in lengths if parts.max() <= each + (each > 12)):
                leaps = np.cumsum(parts > length) - (parts > length)  # week 53, and day 366
                return years * length + parts + leaps
    if 10**4 * _YEARS[0] < values[0] < values[-1] < 10**4 * _YEARS[1] and not (values % 1).any():
        with contextlib.suppress(ValueError):
            texts = map(str, values.astype(int))
            return np.array([f"{t[:4]}-{t[4:6]}-{t[6:]}" for t in texts], "M8[D]")
    return times


def _whole_steps(gaps: np.ndarray) -> np.ndarray | None:
    """Of gaps whose least is 1, if they are regular. Months that were rounded to two decimals of a
    year are up to 0.12 of a step off."""
    steps = np.rint(gaps / gaps[gaps < 1.5].mean())
    return steps if (abs(gaps * (steps.sum() / gaps.sum()) - steps) < 0.13).all() else None


def _in_calendar_units(days: np.ndarray) -> np.ndarray:
    """As whole months or days, if they are. Months vary in length, and days where clocks change."""
    for unit, slack in ((365.25 / 12, 3.1), (1, 0.05)):
        whole = np.rint(days / unit)
        if whole.all() and (abs(days - whole * unit) < slack).all():
            return whole
    return days


def _are_trading_days(days: np.ndarray) -> bool:
    """Whether some of these days, counted from a Thursday, follow each other, but they skip every
    weekend. Only a long series shows that another two days of the week are its weekend."""
    if np.diff(np.rint(days - days[0])).min() != 1:
        return False
    for whole in (np.floor(days), np.ceil(days)):  # in UTC, midnight may be on the day before
        weeks, weekdays = np.divmod(whole + 3, 7)
        on_weekdays = weekdays.max() < 5 and weeks[0] < weeks[-1]
        if on_weekdays or (len(np.unique(weekdays)) <= 5 and np.ptp(whole) >= 21):
            return True
    return False
