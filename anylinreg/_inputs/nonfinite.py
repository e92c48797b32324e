"""Name the bad values in a problem. This search runs only once a result has shown one."""

import operator
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from .._backends import Array, backend_of, kernel, read, tree_map
from .._errors import counted
from .._matrix.elementary import joined
from .._matrix.frame import Frame
from .._matrix.operator import elementwise, pull
from .._matrix.rows import Arrays, Block, Rows
from .layout import Feature, Layout

FILL_OR_DROP = 'Fill them, or pass missing="drop".'


def row_name(position: int, index: Any) -> str:
    """A row by its position, and by its label too if a pandas index gives it another."""
    label = position if index is None else index[position : position + 1].tolist()[0]
    plain = isinstance(label, int) and label == position
    return f"row {position}" if plain else f"row {position} (index {label!r})"


def require_no_hidden_nulls(X: Frame, features: Sequence[Feature], used: np.ndarray | None) -> None:
    """Name the nulls of a category that has no dummy, which a search of X would misplace."""
    for part, feature in zip(X.parts, features, strict=False):
        if part.width:
            continue
        found = np.flatnonzero(part.values < 0 if used is None else (part.values < 0) & used)
        if len(found):
            where = f"{counted(len(found), 'row')}, first at {row_name(int(found[0]), X.index)}"
            raise ValueError(f"X has NaN in column {feature.name!r} ({where}). {FILL_OR_DROP}")


def empty_column(place: str) -> ValueError:
    return ValueError(f"No rows are left: {place} is NaN in every row. Fill it, or leave it out.")


def require_no_empty_target(y: Array, layout: Layout) -> None:
    """With missing="drop", one such target would take the rows of all the others."""
    empty = read(_all_nan(y))
    if empty is not None and empty.any():
        place = _column(layout.target_names, int(empty.argmax()), layout.target_axis)
        raise empty_column(f"y{place}")


@kernel
def _all_nan(y: Array) -> Array:
    xp = backend_of(y).xp
    return xp.all(xp.isnan(y), axis=tuple(range(y.ndim - 1)))


def raise_bad_values(
    rows: Rows, layout: Layout, names: tuple[str, str] = ("X", "y"), *, can_drop: bool = True
) -> NoReturn:
    """Raise the error for the first column that holds NaN or infinity in a row that counts."""
    backend, p = rows.backend, rows.sizes[1]
    sources = layout.features and [f.name for f in layout.features for _ in f.names]
    rows = tree_map(backend.detach, rows)
    for fault, test in (("NaN", "isnan"), ("infinity", "isinf")):
        found = _first_bad_column(rows.for_products(), test)
        if found is None:
            continue
        column, flags = found
        *problem, row, _ = np.argwhere(flags)[0].tolist()
        if column < p:
            name, place = names[0], _column(sources, column, layout.feature_axis)
        else:
            name, place = names[1], _column(layout.target_names, column - p, layout.target_axis)
        where = row_name(row, rows.X.index)
        if problem:
            where += f" of problem {', '.join(map(str, problem))}"
        if fault == "infinity":
            remedy = "Replace them, or give those rows zero weight."
        else:
            remedy = FILL_OR_DROP if can_drop else "Fill them, or give those rows zero weight."
        total = counted(int(flags.sum()), "row")
        raise ValueError(f"{name} has {fault}{place} ({total}, first at {where}). {remedy}")
    raise ValueError(
        f"{names[0]} or {names[1]} has values so large that the result overflows. Divide them "
        "by a constant."
    )


def _first_bad_column(rows: Rows, test: str) -> tuple[int, np.ndarray] | None:
    """Of X and then y, with a flag for each of its rows."""
    backend, (_, p, k) = rows.backend, rows.sizes
    (counts,) = rows.fold(partial(_count_bad, test), operator.add)
    counts = backend.to_host(counts).reshape(-1, p + k).sum(axis=0)
    if not counts.any():
        return None
    column = int(np.flatnonzero(counts)[0])
    pick = backend.from_host(np.arange(p + k)[:, None] == column, backend.widest_float)
    return column, backend.to_host(rows.map(partial(_bad_in, test, pick))) > 0


def _bad(test: str, block: Block) -> Arrays:
    """1 for each bad value of X and of y, and 0 for the others."""

    def marks(values: Array) -> list[Array]:
        own = backend_of(values)
        return [own.cast(getattr(own.xp, test)(values), values.dtype)]

    in_X = elementwise(block.X, marks)
    return in_X[0], *marks(block.y)


def _count_bad(test: str, block: Block) -> tuple[Array]:
    ones = backend_of(block.y).xp.ones_like(block.y[..., :1])
    return (joined([pull(marks, ones).mT for marks in _bad(test, block)], -1),)


def _bad_in(test: str, pick: Array, block: Block) -> Array:
    X, y = _bad(test, block)
    return X @ pick[: X.shape[-1], :] + y @ pick[X.shape[-1] :, :]


def _column(names: Sequence[Hashable] | None, index: int, has_axis: bool) -> str:
    if names:
        return f" in column {names[index]!r}"
    return f" in column {index}" if has_axis else ""
