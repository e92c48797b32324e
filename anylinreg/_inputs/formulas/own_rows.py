"""Factors such as `I(x - x.mean())`, whose value in a row depends on the other rows.

On new rows they would mean something else, so they may be evaluated only on those of the fit.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._errors import warn
from ..columns import Column

type Results = dict[str, np.ndarray]


def depends_on_other_rows(
    run: Callable[[np.ndarray], Results], whole: Results, inputs: list[Column], rows: np.ndarray
) -> bool:
    """Whether some rows get other values alone than in the `whole`. Those where an input or a
    result is extreme are the likeliest."""
    counted = np.flatnonzero(rows)
    if len(counted) < 2:
        return False
    ranked = [each.values[counted] for each in inputs] + list(whole.values())
    ranked = [v == v[0] if v.dtype.kind not in "biuf" else v for v in ranked]
    singles = {0, len(counted) - 1} | {int(f(v)) for v in ranked for f in (np.argmin, np.argmax)}
    backwards = np.arange(len(counted))[:: -max(2, len(counted) // 64)]
    for some in [backwards, *(np.array([row]) for row in singles)]:
        try:
            alone = run(counted[some])
        except Exception:  # as np.gradient does on one row
            return True
        if not all(_agree(alone.get(name), values[some]) for name, values in whole.items()):
            return True
    return False


def depends_on_further_rows(
    run: Callable[[np.ndarray, int], Results], whole: Results, rows: np.ndarray
) -> bool:
    """Whether the rows get other values between two made-up ones, which `run` moves down or up.

    This shows in a single row too, and in rows that are all alike.
    """
    counted = np.flatnonzero(rows)
    for direction in (-1, 1):
        try:
            more = run(np.r_[counted[:1], counted, counted[:1]], direction)
        except Exception:  # they may be outside the range of a spline
            continue
        if not all(_agree(more[name][1:-1], values) for name, values in whole.items()):
            return True
    return False


def _agree(alone: np.ndarray | None, together: np.ndarray) -> bool:
    if alone is None or alone.shape != together.shape:
        return False
    if {alone.dtype.kind, together.dtype.kind} != {"f"}:
        return bool((alone == together).all())
    rounding = 64 * np.finfo(together.dtype).eps  # vector instructions round in their own way
    size = abs(together).max(where=np.isfinite(together), initial=0)
    return np.allclose(alone, together, rounding, rounding * size, equal_nan=True)


def describe_rows(inputs: list[Column], rows: np.ndarray) -> dict[str, Any]:
    """Enough to know these rows again, without keeping them."""
    flags = None if rows.all() else np.packbits(rows).tobytes().hex()
    return {"size": len(rows), "flags": flags, "digest": _digest(inputs, rows)}


def own_rows(
    text: str, known: dict[str, Any] | None, inputs: list[Column], rows: np.ndarray
) -> np.ndarray:
    """Flag the rows that the fit evaluated a factor on, or raise if this frame has others."""
    if known and known["flags"] and known["size"] == len(rows):
        packed = np.frombuffer(bytes.fromhex(known["flags"]), np.uint8)
        rows = np.unpackbits(packed, count=len(rows)).astype(bool)
    if not known or known["digest"] != _digest(inputs, rows):
        raise ValueError(
            f"The formula's {text} depends on all the rows together, so it has no value for other "
            "rows than those of the fit. Use center(x) or scale(x), which keep what they learn; or "
            "write in the number, or add the term as a column."
        )
    return rows


def warn_of_unknown_rows(text: str) -> None:
    warn(
        f"The formula's {text} depends on all the rows together, and a file of format version 2 "
        "does not say which rows the fit had. The result is right only if these are the same. Fit "
        "again, with center(x) or scale(x) for new rows.",
        UserWarning,
    )


def _digest(inputs: list[Column], rows: np.ndarray) -> str:
    digest = hashlib.sha256(str(rows.sum()).encode())
    for column in inputs:
        if column.levels is None:
            digest.update(np.asarray(column.values, float)[rows].tobytes())
        else:
            levels = np.array([*map(str, column.levels), ""], object)
            digest.update("\n".join(levels[column.values[rows]]).encode())
    return digest.hexdigest()
