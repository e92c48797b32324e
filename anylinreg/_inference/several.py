"""Several results, and which of their parameters are the same: for tables and pictures."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from .._model.model import LinearModel
from .inference import Inference
from .names import positions, read_keep

type Results = Inference | Iterable[Inference] | Mapping[Hashable, Inference]


def named_results(results: Any, caller: str) -> dict[Hashable, Inference]:
    """A list is numbered."""
    if not isinstance(results, Mapping):
        several = isinstance(results, Iterable) and not isinstance(results, Inference | LinearModel)
        results = {f"({i})": each for i, each in enumerate(results if several else [results], 1)}
    if not results:
        raise ValueError(
            f"{caller} needs at least one result. Pass a list or dict of infer(model)."
        )
    for result in results.values():
        if not isinstance(result, Inference):
            raise TypeError(
                f"{caller} takes the results of infer; got {type(result).__name__}. Pass "
                "infer(model) for each model."
            )
    return dict(results)


def names_to_show(results: list[Inference], keep: Any, drop: Any = None) -> dict[str, Hashable]:
    """By their keys."""
    known = dict.fromkeys(name for result in results for name in result._meanings)

    def named(given: Any, option: str) -> list[tuple[Inference, Hashable]]:
        return [
            (result, result.names[i])
            for name in read_keep(given, known, option)
            for result in results
            if name in result._meanings
            for i in positions(name, result._meanings)
        ]

    shown: dict[str, Hashable] = {}
    every = [(result, name) for result in results for name in result.names]
    for result, name in every if keep is None else named(keep, "keep"):
        shown.setdefault(result._key(name), name)
    for result, name in named(drop, "drop") if drop is not None and np.size(drop) else ():
        shown.pop(result._key(name), None)
    return shown


def place_of(result: Inference, key: str) -> int | None:
    """That of the parameter with this key, if the result has it."""
    return positions(result._keyed[key], result._meanings)[0] if key in result._keyed else None
