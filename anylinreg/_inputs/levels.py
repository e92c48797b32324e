"""When two labels are the same level: of a category, an effect, a cluster or a group.

Libraries hold one value in many ways, and a saved file holds only numbers and text. So labels are
matched by value, and else by a standard spelling of that value.
"""

import datetime
import decimal
import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

_DATE = re.compile(r"(\d{4}-\d\d-\d\d(?:[T ][\d:]+)?)(\.\d+)?(?:Z|([+-])(\d\d):(\d\d))?")
_NUMPY_SPAN = re.compile(r"(-?\d+) (week|day|hour|minute|(?:milli|micro|nano)?second)s")
_CUT_SPAN = re.compile(r"(?=.{21}$)(-?\d+) ([a-z]+)")
"""Files of format version 2 hold the first 21 characters of a span."""
_PANDAS_SPAN = re.compile(r"(-?\d+) days \+?(\d\d):(\d\d):(\d\d)(?:\.(\d+))?")
_INTERVAL = re.compile(r"([(\[])([^,]+), ([^,]+)([)\]])")
_NANOSECONDS = {
    "week": 7 * 86400 * 10**9,
    "day": 86400 * 10**9,
    "hour": 3600 * 10**9,
    "minute": 60 * 10**9,
    "second": 10**9,
    "millisecond": 10**6,
    "microsecond": 10**3,
    "nanosecond": 1,
}


def in_numpy(item: Any) -> Any:
    """A date or a span of Python or pandas as NumPy's, in UTC; anything else as it is."""
    if hasattr(item, "asm8"):  # pandas keeps nanoseconds
        return item.asm8
    if isinstance(item, datetime.datetime) and item.tzinfo is not None:
        item = item.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(item, datetime.date):
        return np.datetime64(item)
    return np.timedelta64(item) if isinstance(item, datetime.timedelta) else item


def as_levels(labels: Iterable[Any]) -> list[Hashable]:
    """As numbers and text, which can be printed and saved. Distinct labels stay distinct."""
    if isinstance(labels, np.ndarray) and labels.dtype.kind == "M":
        return np.datetime_as_string(labels, unit="auto").tolist()
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "biufUT":
        return labels.tolist()
    return [label if type(label) in (str, int, float) else _as_level(label) for label in labels]


def _as_level(label: Any) -> Hashable:
    match label := in_numpy(label):
        case np.datetime64():
            return str(np.datetime_as_string(label, unit="auto"))
        case np.timedelta64():
            return spelling(str(label))
        case np.generic():
            return _as_level(label.item())
        case decimal.Decimal() if label.is_finite() and label == int(label):
            return int(label)
        case decimal.Decimal():
            same = decimal.Decimal(repr(float(label))) == label
            return float(label) if same else f"{label:f}".rstrip("0")
        case tuple():
            return f"({', '.join(map(str, as_levels(label)))})"
    return label if isinstance(label, int | float) else str(label)


def positions(labels: Iterable[Any], known: Iterable[Any]) -> np.ndarray:
    """Of each label among those `known`; or -1."""
    labels, place = as_levels(labels), {level: i for i, level in enumerate(as_levels(known))}
    found = np.array([place.get(label, -1) for label in labels], np.intp)
    if (absent := np.flatnonzero(found < 0)).size:
        place = {spelling(level): i for level, i in place.items()}
        found[absent] = [place.get(spelling(labels[i]), -1) for i in absent]
    return found


def spelling(level: Hashable) -> str:
    """One text for a number, a date, a span or an interval, however it was written."""
    text = str(int(level) if isinstance(level, float) and level.is_integer() else level)
    if date := _DATE.fullmatch(text):
        return _date_in_utc(*date.groups("")) or text
    if span := _NUMPY_SPAN.fullmatch(text):
        return _span(int(span[1]) * _NANOSECONDS[span[2]])
    if span := _CUT_SPAN.fullmatch(text):
        for unit in ("nanosecond", "microsecond", "millisecond", "second"):
            if unit.startswith(span[2]):
                return _span(int(span[1]) * _NANOSECONDS[unit])
    if span := _PANDAS_SPAN.fullmatch(text):
        days, hours, minutes, seconds = map(int, span.groups()[:4])
        seconds += 60 * (minutes + 60 * (hours + 24 * days))
        return _span(seconds * 10**9 + int((span[5] or "").ljust(9, "0")))
    if interval := _INTERVAL.fullmatch(text):
        low, high = (spelling(end.removesuffix(".0")) for end in interval.group(2, 3))
        return f"{interval[1]}{low}, {high}{interval[4]}"
    return re.sub(r"(?<=\d)\.0(?=[,)])", "", text) if text.startswith("(") else text


def _date_in_utc(date: str, fraction: str, sign: str, hours: str, minutes: str) -> str | None:
    try:
        value = np.datetime64(date + fraction.rstrip("0").rstrip("."))
    except ValueError:
        return None
    if sign:
        value -= np.timedelta64(int(sign + hours) * 60 + int(sign + minutes), "m")
    return str(np.datetime_as_string(value, unit="auto"))


def _span(nanoseconds: int) -> str:
    """In the largest unit, up to days, that divides it."""
    units = (item for item in _NANOSECONDS.items() if item[0] != "week")
    unit, size = next(item for item in units if nanoseconds % item[1] == 0)
    return f"{nanoseconds // size} {unit}s"


def require_one_spelling(levels: Iterable[Any], subject: str, column: Hashable) -> None:
    """Refuse text such as "ely" and "Ely ", which may be one level that was typed in two ways."""
    seen: dict[str, str] = {}
    for level in levels:
        if isinstance(level, bytes):
            level = level.decode(errors="surrogateescape")
        if isinstance(level, str):
            plain = unicodedata.normalize("NFKC", level).casefold().strip()
            if seen.setdefault(plain, level) != level:
                write = f"write C({column}) or " if isinstance(column, str) else ""
                raise ValueError(
                    f"{subject} has both {str(seen[plain])!r} and {str(level)!r}, which may be one "
                    f"level. Spell them alike; or, if they do differ, {write}make the labels "
                    'categorical, as with pandas.Series(labels, dtype="category").'
                )
