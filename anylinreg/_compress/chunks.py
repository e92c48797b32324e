"""Read the chunks of a stream, each of which must have the columns of the first."""

from typing import Any

from .._backends import Array, backend_of, is_eager, tree_map
from .._inputs.arrays import is_plain, require_together
from .._inputs.layout import Layout
from .._inputs.problem import read_problem
from .._matrix.rows import Rows


class ChunkReader:
    def __init__(self, missing: str) -> None:
        self._missing = missing
        self.first: tuple[Layout, tuple[int, ...], Array] | None = None

    def read(self, chunk: Any) -> Rows | None:
        if not (isinstance(chunk, tuple | list) and len(chunk) in (2, 3)):
            raise TypeError(
                f"each chunk must be (X, y) or (X, y, weights); got a {type(chunk).__name__}. "
                "Split it, as in ((c[features], c[target]) for c in chunks)."
            )
        X, y, weights = (*chunk, None)[:3]
        if (isinstance(X, str) or _is_empty(X)) and _is_empty(y):
            return None  # its dtypes may be anything
        known = self.first[0] if self.first and self.first[0].formula else None
        if known and known.formula and known.formula.text != X:
            raise ValueError(
                f"the formula was {known.formula.text!r} before. Give every chunk the same."
            )
        rows, layout = read_problem(
            X, y, weights, self._missing, fitted=known, allow_empty=True, all_levels=True
        )
        if not is_eager(rows):
            raise TypeError("a stream cannot be traced or differentiated. Use fit on the arrays.")
        shape = (*rows.batch, *rows.sizes[1:])
        if self.first is None:
            self.first = layout, shape, rows.backend.from_host(0.0)
        first, first_shape, home = self.first
        if layout != first:
            if not first.same_but_for_order(layout):
                raise ValueError(
                    f"{first.difference(layout)}. Give every chunk the same columns, and declare "
                    "all levels of a category up front, with pd.CategoricalDtype(levels), or in "
                    "Polars with pl.Enum(levels)."
                )
            rows = read_problem(X, y, weights, self._missing, fitted=first, allow_empty=True).rows
        if shape != first_shape:
            raise ValueError(
                f"(..., features, targets) is {shape}, but was {first_shape} before. Give every "
                "chunk the same columns."
            )
        if backend_of(home) is not rows.backend:
            require_together(**{"the first chunk": home, "this one": rows.y.values})
        if not rows.sizes[0]:
            return None
        return rows if rows.backend.compiles else tree_map(rows.backend.detach, rows)


def _is_empty(values: Any) -> bool:
    shape = getattr(values, "shape", None)
    return tuple(shape[:1]) == (0,) if shape is not None else is_plain(values) and not values
