"""Name the bad values in a problem. This search runs only once a result has shown one."""

from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from .._backends import Array
from .._errors import counted
from .._matrix.rows import Rows
from .categories import Design
from .layout import Layout

_FILL_OR_DROP = 'Fill them, or pass missing="drop".'


def row_name(position: int, index: Any) -> str:
    """A row by its position, and by its label too if a pandas index gives it another."""
    label = position if index is None else index[position : position + 1].tolist()[0]
    plain = isinstance(label, int) and label == position
    return f"row {position}" if plain else f"row {position} (index {label!r})"


def require_no_hidden_nulls(X: Design, used: np.ndarray | None) -> None:
    """Name the nulls of a category that has no dummy, which a search of X would misplace."""
    for name, nulls in X.hidden_nulls.items():
        found = np.flatnonzero(nulls if used is None else nulls & used)
        if len(found):
            where = f"{counted(len(found), 'row')}, first at {row_name(int(found[0]), X.index)}"
            raise ValueError(f"X has NaN in column {name!r} ({where}). {_FILL_OR_DROP}")


def raise_bad_values(
    rows: Rows, layout: Layout, names: tuple[str, str] = ("X", "y"), *, can_drop: bool = True
) -> NoReturn:
    """Raise the error for the first column that holds NaN or infinity in a row that counts."""
    backend = rows.backend
    xp = backend.xp
    n, p, _ = rows.sizes
    step = rows.blocking(backend.wide).rows
    sources = layout.features and [f.name for f in layout.features for _ in f.names]
    for fault, test in (("NaN", xp.isnan), ("infinity", xp.isinf)):

        def flags(start: int) -> Array:
            X, y, _ = rows.take(slice(start, min(start + step, n))).whole()
            return test(backend.detach(xp.concat([X, y], axis=-1)))  # noqa: B023

        def count(start: int) -> np.ndarray:
            bad = backend.cast(flags(start), backend.index)
            return backend.to_host(xp.sum(xp.reshape(bad, (-1, bad.shape[-1])), axis=0))

        counts = np.stack([count(start) for start in range(0, n, step)])
        if not counts.any():
            continue
        column = int(np.flatnonzero(counts.any(axis=0))[0])
        start = int(np.flatnonzero(counts[:, column])[0]) * step
        *problem, row = np.argwhere(backend.to_host(flags(start)[..., column]))[0].tolist()
        if column < p:
            name, place = names[0], _column(sources, column, layout.feature_axis)
        else:
            name, place = names[1], _column(layout.target_names, column - p, layout.target_axis)
        where = row_name(start + row, rows.X.index if isinstance(rows.X, Design) else None)
        if problem:
            where += f" of problem {', '.join(map(str, problem))}"
        if fault == "infinity":
            remedy = "Replace them, or give those rows zero weight."
        elif can_drop:
            remedy = _FILL_OR_DROP
        else:
            remedy = "Fill them, or give those rows zero weight."
        total = counted(int(counts[:, column].sum()), "row")
        raise ValueError(f"{name} has {fault}{place} ({total}, first at {where}). {remedy}")
    raise ValueError(
        f"{names[0]} or {names[1]} has values so large that the result overflows. Divide them "
        "by a constant."
    )


def _column(names: Sequence[Hashable] | None, index: int, has_axis: bool) -> str:
    if names:
        return f" in column {names[index]!r}"
    return f" in column {index}" if has_axis else ""
