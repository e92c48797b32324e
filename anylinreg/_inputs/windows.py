"""Which rows each window holds, by number or by time, and within groups. All on the host."""

import datetime
import math
from typing import Any, NamedTuple

import numpy as np

from .labels import Labels
from .levels import in_numpy
from .nonfinite import row_name
from .times import rounding_of


class Windows(NamedTuple):
    """Window j belongs to row `order[j]`, and holds the rows `order[starts[j] : stops[j]]`.

    Neither `starts` nor `stops` ever falls.
    """

    order: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    least: int
    """A window with fewer rows that count has no fit."""

    def only(self, rows: np.ndarray) -> tuple[np.ndarray, "Windows", np.ndarray]:
        """The rows in the windows of some `rows`; windows on those alone, which are the same for
        the given rows; and where the given rows are among them."""
        n, places = len(self.order), np.argsort(self.order)[rows]
        own = places.ravel()
        opened, closed = (np.bincount(at[own], minlength=n + 1) for at in (self.starts, self.stops))
        kept = np.union1d(np.flatnonzero(np.cumsum(opened - closed)), own)
        starts, stops = (np.searchsorted(kept, at[kept]) for at in (self.starts, self.stops))
        windows = Windows(np.arange(len(kept)), starts, stops, self.least)
        return self.order[kept], windows, np.asarray(np.searchsorted(kept, places))


def read_windows(
    window: Any,
    min_rows: Any,
    parameters: int,
    times: np.ndarray | None,
    groups: Labels,
    index: Any,
) -> Windows:
    """`index` is the pandas index, if any."""
    by_rows = times is None and window is not None
    if by_rows and isinstance(window, datetime.timedelta | np.timedelta64):
        raise ValueError(f"window is the span {window}, so it needs times=, the time of each row.")
    for name, value in (("window", window if by_rows else None), ("min_rows", min_rows)):
        if value is not None and not (isinstance(value, int | np.integer) and value >= 1):
            raise ValueError(f"{name} must be a positive number of rows, or None; got {value!r}.")
    least = int(min_rows or (window if by_rows else parameters))
    if by_rows and least > window:
        raise ValueError(f"min_rows={least} is more than window={window}. Lower it.")

    order, sizes = groups.members()
    starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
    if times is None:
        stops = np.arange(1, len(order) + 1)
        reach = min(int(window or len(order)), len(order))
        return Windows(order, np.maximum(starts, stops - reach), stops, least)
    distinct = np.unique(times)
    ranks, bases = np.searchsorted(distinct, times[order]), groups.codes[order] * len(distinct)
    keys = bases + ranks  # by group, and then by time
    _require_order(keys, order, times, len(sizes) > 1, index)
    if window is not None:
        starts = np.searchsorted(keys, bases + _earliest(distinct, window)[ranks])
    return Windows(order, starts, np.searchsorted(keys, keys, side="right"), least)


def _require_order(
    keys: np.ndarray, order: np.ndarray, times: np.ndarray, grouped: bool, index: Any
) -> None:
    falls = np.flatnonzero(keys[1:] < keys[:-1])
    if len(falls):
        first = falls[order[falls + 1].argmin()]
        before, row = order[first : first + 2].tolist()
        raise ValueError(
            f"times is out of order: {row_name(row, index)} has {times[row]}, but "
            f"{row_name(before, index)}{' of the same group' * grouped} has {times[before]}. "
            "Sort the rows by time" + ("." if grouped else ", or pass groups= for several series.")
        )


def _earliest(times: np.ndarray, window: Any) -> np.ndarray:
    """For each of some rising times t, the position of the first that is after `t - window`."""
    span, dated = in_numpy(window), times.dtype.kind in "mM"
    is_number = isinstance(span, int | float | np.integer | np.floating)  # as a timedelta64 is
    if not is_number or isinstance(span, np.timedelta64) != dated:
        kind = "a timedelta, such as timedelta(days=90)" if dated else "a number, as the times are"
        raise TypeError(
            f"With these times, window must be {kind}; got {window!r}. For a number of rows, "
            "leave times out."
        )
    if not span > np.zeros_like(span):  # a timedelta cannot be compared with a plain 0
        raise ValueError(f"window must be positive, or None; got {window!r}.")
    slack = 0.0
    if isinstance(span, float | np.floating) and math.isfinite(span):
        # Times that were added up step by step drift further than float64 rounds.
        slack, span = max(1e-9, 2 * float(np.finfo(type(span)).eps)) * float(span), float(span)
    if times.dtype.kind == "f":
        ends = times.astype(np.float64) - span + _rounding(times, span, slack)
        first = np.searchsorted(times, ends, side="right")
        return np.minimum(first, np.arange(len(times)))  # the span may be lost in rounding
    if slack and abs(span - round(span)) <= slack:
        span = round(span)
    ticks, length = _in_ticks(times, span) if dated else (times, span)
    elapsed = ticks.astype(np.uint64) - ticks[:1].astype(np.uint64)  # exact, and cannot overflow
    back = np.uint64(math.ceil(min(length, 2**64)) - 1)
    return np.searchsorted(elapsed, elapsed - np.minimum(elapsed, back))


def _rounding(times: np.ndarray, span: float, slack: float) -> float:
    """How far after `t - span` a time may be, and still be meant to equal it: 0.8 - 0.5 > 0.3."""
    if len(times) < 2 or not math.isfinite(span) or not (span % 1 or (times % 1).any()):
        return 0.0
    return min(rounding_of(times) + slack, float(np.median(np.diff(times))) / 4)


def _in_ticks(times: np.ndarray, span: Any) -> tuple[np.ndarray, int]:
    """Both as whole numbers of the unit of the times. The span is rounded up."""
    in_months = [np.datetime_data(each.dtype)[0] in ("Y", "M") for each in (times, span)]
    if in_months == [False, True]:
        raise ValueError(f"window is {span}, but months and years vary in length. Give it in days.")
    if in_months == [True, False]:
        times = times.astype(f"{times.dtype.kind}8[D]")
    tick, unit = (np.ones((), each.dtype.str.replace("M8", "m8")) for each in (times, span))
    count = int(span.astype(np.int64))
    length = count * int(unit // tick) if unit >= tick else -(-count // int(tick // unit))
    return times.astype(np.int64), length
