"""Linear hypotheses `R @ params = q`, from names, equations or a matrix; and a test's result."""

from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, backend_of
from .._errors import listed
from .._inputs.arrays import as_array
from .._model.display import numbers, p_value
from .equations import read_equations
from .names import Meanings, as_list, is_name, positions

_CANCELLED = 1e-12
"""An entry that has fallen to this share of its largest size is rounding, as 0.1 + 0.2 - 0.3 is."""


class WaldTest(NamedTuple):
    """An F test, with its p-value and its two numbers of degrees of freedom."""

    f: Array
    p: Array
    df_num: int | Array
    df_den: Array

    def __repr__(self) -> str:
        whole = "{:.0f}".format
        return (
            f"WaldTest(f={numbers(self.f)}, p={numbers(self.p, p_value)}, "
            f"df_num={numbers(self.df_num, whole)}, df_den={numbers(self.df_den, whole)})"
        )


class ChiSquaredTest(NamedTuple):
    """A χ² test, with its p-value and its degrees of freedom."""

    statistic: Array
    p: Array
    df: int

    def __repr__(self) -> str:
        return (
            f"ChiSquaredTest(statistic={numbers(self.statistic)}, p={numbers(self.p, p_value)}, "
            f"df={self.df})"
        )


def read_hypothesis(
    names: Any, values: Any, meanings: Meanings, size: int, dropped: set[int]
) -> tuple[np.ndarray, np.ndarray]:
    """R of shape (m, size) and q of shape (m, 1), with no row that the others imply. Names pass
    over the parameters that were `dropped`, unless they have no others."""
    if values is None:
        rows = _from_names(names, meanings, size, dropped)
    else:
        rows = _from_matrix(names, values, size)
    if not np.isfinite(rows).all():
        raise ValueError("The hypothesis has NaN or infinity. Use finite numbers.")
    if not rows[:, :-1].any():
        raise ValueError("The hypothesis says nothing of any parameter. Name at least one.")
    rows = _independent(rows)
    return rows[:, :-1], rows[:, -1:]


def _from_names(names: Any, meanings: Meanings, size: int, dropped: set[int]) -> np.ndarray:
    """Rows of R beside q, for names and equations."""
    if hasattr(names, "items"):
        raise TypeError(
            f"test takes names and no values in a mapping; got {names!r}. Write an equation such "
            'as "a = 1", or call test(R, q).'
        )
    wanted = as_list(names, meanings)
    if not (wanted and all(is_name(each, meanings) or isinstance(each, str) for each in wanted)):
        raise ValueError(
            f"test takes names from {listed(list(meanings), 30)}; got {wanted}. A matrix needs "
            "its values too: test(R, 0)."
        )
    named = {i for n in wanted if n in meanings for i in positions(n, meanings)}
    zero = sorted(named - dropped or named)
    equations = [read_equations(text, meanings, size) for text in wanted if text not in meanings]
    return np.concatenate([np.equal.outer(zero, np.arange(size + 1)), *equations], dtype=float)


def _from_matrix(R: Any, q: Any, size: int) -> np.ndarray:
    if isinstance(R, str):
        raise TypeError(f'Values go with a matrix. With a name, write an equation: "{R} = 1".')
    arrays = as_array(R, "R"), as_array(q, "q")
    R, q = (backend_of(each).to_host(each).astype(np.float64) for each in arrays)
    if R.ndim not in (1, 2) or R.shape[-1] != size:
        raise ValueError(
            f"R must have a column for each of the {size} parameters in names, which include any "
            f"intercept; got shape {R.shape}."
        )
    R = np.atleast_2d(R)
    if q.shape not in ((), (len(R),)):
        raise ValueError(
            f"q must be a number, or have one for each of the {len(R)} rows of R; got shape "
            f"{q.shape}."
        )
    return np.column_stack([R, np.broadcast_to(q, len(R))])


def _independent(rows: np.ndarray) -> np.ndarray:
    """The same equations after Gaussian elimination, less those that vanish in it.

    Each entry is judged by its own earlier size, so the units of the parameters do not matter.
    """
    sizes, kept = abs(rows), []
    for i, row in enumerate(rows):
        row[abs(row) <= _CANCELLED * sizes[i]] = 0
        if row[:-1].any():
            kept.append(i)
            pivot = abs(row[:-1]).argmax()
            later = i + 1 + np.flatnonzero(rows[i + 1 :, pivot])
            shares = rows[later, pivot, None] / row[pivot]
            rows[later] -= shares * row
            moved = np.maximum(
                abs(shares) * sizes[i], sizes[later, pivot, None] * abs(row / row[pivot])
            )
            sizes[later] = np.maximum(sizes[later], moved)
        elif row[-1]:
            raise ValueError(
                "The equations contradict each other, so no parameters could meet them all. "
                "Leave one out."
            )
    return rows[kept]
