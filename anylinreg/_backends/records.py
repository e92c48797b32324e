"""Records: frozen dataclasses of arrays that transforms and shims can take apart."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, dataclass_transform

from .types import Array

STATIC = {"static": True}
"""Field metadata for a hashable value that holds no array."""

RECORDS: dict[type, frozenset[str]] = {}
"""Each record class, with the names of its static fields."""

_CHILDREN: dict[type, tuple[str, ...]] = {}
"""Likewise, with those of the others."""


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def record[T](cls: type[T], frozen: bool = True) -> type[T]:
    """Make `cls` a frozen dataclass, and a pytree in the libraries that have them.

    If it is not `frozen`, only the type checker refuses a change. It is then far quicker to make.
    """
    made: Any = cls
    # Arrays have no plain equality, so by default records have none.
    if "__dataclass_fields__" not in vars(cls):
        made = dataclass(frozen=frozen, eq=False, init="__init__" not in vars(cls))(cls)
    RECORDS[made] = frozenset(f.name for f in fields(made) if f.metadata.get("static"))
    _CHILDREN[made] = tuple(sorted(f.name for f in fields(made) if f.name not in RECORDS[made]))
    return made


def flatten(obj: Any) -> tuple[list[Any], Any]:
    """Split a record into its children and a hashable description of the rest."""
    static = RECORDS[type(obj)]
    children, names, rest = [], [], []
    for name, value in sorted(vars(obj).items()):
        if name in static or value is None or type(value) is float:
            rest.append((name, value))
        else:
            children.append(value)
            names.append(name)
    return children, (type(obj), tuple(names), tuple(rest))


def unflatten(description: Any, children: Iterable[Any]) -> Any:
    """Undo `flatten`, without running `__init__`: transforms pass placeholders."""
    cls, names, rest = description
    obj = object.__new__(cls)
    vars(obj).update(rest, **dict(zip(names, children, strict=True)))
    return obj


def updated[T](obj: T, **changes: Any) -> T:
    """A copy of a record with some fields changed, without running `__init__`."""
    new = object.__new__(type(obj))
    new.__dict__.update(obj.__dict__, **changes)
    return new


def tree_map[T](fn: Callable[..., Array], tree: T, *others: Any) -> T:
    """Apply `fn` to the matching arrays of nested records and tuples."""
    node: Any = tree
    kind = type(node)
    if node is None or kind is float or kind is int:
        return tree
    if kind is tuple:
        return tuple([tree_map(fn, *group) for group in zip(node, *others, strict=True)])  # type: ignore[return-value]
    if kind not in RECORDS:
        return fn(node, *others)
    new, state = object.__new__(kind), vars(node).copy()
    for name in _CHILDREN[kind]:
        if (child := state[name]) is not None:
            state[name] = tree_map(fn, child, *[getattr(o, name) for o in others] if others else ())
    vars(new).update(state)
    return new


def leaves(tree: Any) -> list[Array]:
    """The arrays of nested records and tuples, in the order that `tree_map` visits them."""
    found, waiting = [], [tree]
    while waiting:
        node = waiting.pop()
        if (kind := type(node)) is tuple:
            waiting += node[::-1]
        elif kind in _CHILDREN:
            waiting += map(vars(node).get, _CHILDREN[kind][::-1])
        elif not (node is None or kind is float or kind is int):
            found.append(node)
    return found


def with_leaves[T](tree: T, arrays: Iterable[Array]) -> T:
    """`tree` with its arrays replaced, in the order of `leaves`."""
    remaining = iter(arrays)
    return tree_map(lambda _: next(remaining), tree)
