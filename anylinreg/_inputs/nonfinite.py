"""Name the bad values in a problem. This search runs only once a result has shown one."""

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from .._backends import Array, backend_of, tree_map
from .._errors import counted
from .._matrix.elementary import count_true
from .._matrix.frame import Frame
from .._matrix.rows import Block, Rows
from .layout import Feature, Layout

_FILL_OR_DROP = 'Fill them, or pass missing="drop".'


def row_name(position: int, index: Any) -> str:
    """A row by its position, and by its label too if a pandas index gives it another."""
    label = position if index is None else index[position : position + 1].tolist()[0]
    plain = isinstance(label, int) and label == position
    return f"row {position}" if plain else f"row {position} (index {label!r})"


def require_no_hidden_nulls(X: Frame, features: Sequence[Feature], used: np.ndarray | None) -> None:
    """Name the nulls of a category that has no dummy, which a search of X would misplace."""
    for part, feature in zip(X.parts, features, strict=True):
        if part.width:
            continue
        found = np.flatnonzero(part.values < 0 if used is None else (part.values < 0) & used)
        if len(found):
            where = f"{counted(len(found), 'row')}, first at {row_name(int(found[0]), X.index)}"
            raise ValueError(f"X has NaN in column {feature.name!r} ({where}). {_FILL_OR_DROP}")


def raise_bad_values(
    rows: Rows, layout: Layout, names: tuple[str, str] = ("X", "y"), *, can_drop: bool = True
) -> NoReturn:
    """Raise the error for the first column that holds NaN or infinity in a row that counts."""
    backend, p = rows.backend, rows.sizes[1]
    sources = layout.features and [f.name for f in layout.features for _ in f.names]
    rows = tree_map(backend.detach, rows)
    for fault, test in (("NaN", backend.xp.isnan), ("infinity", backend.xp.isinf)):
        (counts,) = rows.fold(partial(_count_bad, test), operator.add)
        counts = backend.to_host(counts).reshape(-1, counts.shape[-1]).sum(axis=0)
        if not counts.any():
            continue
        column = int(np.flatnonzero(counts)[0])
        flags = rows.map(partial(_bad_values, test, slice(column, column + 1)))
        *problem, row, _ = np.argwhere(backend.to_host(flags))[0].tolist()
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
            remedy = _FILL_OR_DROP if can_drop else "Fill them, or give those rows zero weight."
        total = counted(int(counts[column]), "row")
        raise ValueError(f"{name} has {fault}{place} ({total}, first at {where}). {remedy}")
    raise ValueError(
        f"{names[0]} or {names[1]} has values so large that the result overflows. Divide them "
        "by a constant."
    )


def _bad_values(test: Callable[[Array], Array], columns: slice, block: Block) -> Array:
    return test(backend_of(block.y).xp.concat(block[:2], axis=-1)[..., columns])


def _count_bad(test: Callable[[Array], Array], block: Block) -> tuple[Array]:
    return (count_true(_bad_values(test, slice(None), block), axis=-2),)


def _column(names: Sequence[Hashable] | None, index: int, has_axis: bool) -> str:
    if names:
        return f" in column {names[index]!r}"
    return f" in column {index}" if has_axis else ""
