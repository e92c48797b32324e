"""Read `absorb`: categories, given as the names of columns or as labels for each row."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from .._errors import listed
from .frames import column_names_of, columns_in, labels_in, parts_of_effect, without_columns
from .labels import LabelSet, label_sets, name_of


class Given(NamedTuple):
    name: Hashable
    """That of its column or series; or else its position."""
    labels: Any
    in_frame: bool


def split_absorbed(X: Any, absorb: Any, drop: bool = True) -> tuple[Any, list[Given]]:
    """X, with `drop` less the columns that `absorb` names; and the categories."""
    columns = column_names_of(X)
    given, named = [], list[Hashable]()
    for position, (name, item) in enumerate(_each(absorb, columns, X)):
        if not _is_name(item):
            given.append(Given(position if name is None else name, item, False))
        elif found := columns_in(item, columns):
            given.append(in_frame(X, item))
            named += found if drop else []
        else:
            has = f"its columns are {listed(columns, 30)}" if columns else "it is not a frame"
            raise ValueError(
                f"absorb names {item!r}, but X has no such column: {has}. Pass a name, or a "
                "label for each row."
            )
    names = [each.name for each in given]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"absorb must have one or more categories, each once; got {names}.")
    named = list(dict.fromkeys(named))
    if named and len(named) == len(columns):
        raise ValueError("X has no columns but those that are absorbed. Add a feature.")
    return without_columns(X, named) if named else X, given


def in_frame(frame: Any, effect: Hashable) -> Given:
    """The category that is a column of the frame, or the combinations of several: `state^year`."""
    columns = column_names_of(frame)
    names = columns_in(effect, columns)
    labels = [labels_in(frame, part) for part in parts_of_effect(effect, columns)]
    return (
        Given("^".join(map(str, names)), labels, True)
        if names[1:]
        else Given(names[0], labels[0], True)
    )


def _each(absorb: Any, columns: Sequence[Hashable], X: Any) -> list[LabelSet]:
    """A list of as many plain values as there are rows is one set of labels."""
    if not isinstance(absorb, list | tuple):
        return label_sets(absorb)
    rows = X.shape[0] if hasattr(X, "shape") else len(X)
    plain = len(absorb) == rows and all(map(_is_name, absorb[:100]))
    if plain and not (rows <= len(columns) and all(columns_in(name, columns) for name in absorb)):
        return [LabelSet(None, absorb)]
    return [LabelSet(name_of(item, None), item) for item in absorb]


def _is_name(item: Any) -> bool:
    return isinstance(item, str | bytes) or not hasattr(item, "__len__")
