"""What a formula has learnt from the frame of its fit, as text that holds no code."""

import dataclasses
import itertools
import json
import re
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from ..levels import spelling


@dataclasses.dataclass
class Learnt:
    columns: list[str]
    """Those that a dot stands for."""
    transforms: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The state of each call of a stateful transform."""
    levels: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    orders: dict[str, list[str] | None] = dataclasses.field(default_factory=dict)
    """The levels of each categorical column that code reads, if their order ranks them."""
    own_rows: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """For each factor whose value depends on the other rows, which rows those were."""
    terms: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    """Where the features of each term start and stop."""
    endogenous: list[int] = dataclasses.field(default_factory=list)
    """Likewise of all the endogenous terms. The instruments follow them."""
    references: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    """The levels that each `i(...)` leaves out, or that a `C(...)` names as its reference."""
    version: int = 3
    """That of the file format. In version 2 a column is an array, and `p + q` a logical or."""
    adds_booleans: bool = False
    """Whether the fit had such a sum, and so other columns than one of version 2."""
    n_rows: int | None = None
    """In version 2, which has no `own_rows`: how many rows the fit had."""
    features: list[str] = dataclasses.field(default_factory=list)
    """In version 2, where a dot could stand for a target too: the columns that were features."""

    def as_json(self) -> str:
        return json.dumps(_plain(vars(self)))

    @classmethod
    def from_json(cls, text: str) -> "Learnt":
        return cls(**json.loads(text, object_hook=_restored))

    def agrees_with(self, other: "Learnt") -> bool:
        """Whether one formula made the same columns with either."""
        calls = self.transforms.keys() & other.transforms.keys()  # version 2 has aliases too
        mine, theirs = (
            (
                {call: _plain(each.transforms[call]) for call in calls},
                {name: list(map(spelling, levels)) for name, levels in each.levels.items()},
                each.orders,
                each.own_rows,
                each.adds_booleans and self.version != other.version,
            )
            for each in (self, other)
        )
        return mine == theirs


def from_version_2(text: str, formula: str, n_rows: int, features: list[Any]) -> str:
    """The JSON of a file of format version 2, as that of today."""
    learnt = Learnt.from_json(text)
    learnt.version, learnt.n_rows = 2, n_rows
    learnt.columns = [name for name in learnt.columns if name != "1"]  # a dot left it out
    learnt.features = [name for name in learnt.columns if name in features]
    quoted: dict[str, list[str]] = {}
    for name in dict.fromkeys(re.findall(r"`([^`]*)`", formula)):
        quoted.setdefault(re.sub(r"^(?=\d)|\W", "_", name), []).append(f"`{name}`")
    for call, state in list(learnt.transforms.items()):
        if isinstance(centre := state.get("center"), Decimal):
            centre = _as_long_float(centre)
            state |= {"origin": int(centre), "center": float(centre - int(centre))}
        # A quoted name was stored as an identifier, which several names may have shared.
        spellings = ([part, *quoted.get(part, ())] for part in re.split(r"(\w+)", call))
        learnt.transforms |= dict.fromkeys(map("".join, itertools.product(*spellings)), state)
    return learnt.as_json()


def _as_long_float(digits: Decimal) -> Fraction:
    """Those of x86 have 64 bits, and were written with just enough digits to tell them apart."""
    step = Fraction(2) ** (int(digits).bit_length() - 64)
    short = len(digits.as_tuple().digits) <= 21
    return round(Fraction(digits) / step) * step if short else Fraction(digits)


def _plain(value: Any) -> Any:
    """JSON has no arrays, and its keys are text."""
    if isinstance(value, dict):
        return {"items": [[_plain(key), _plain(each)] for key, each in value.items()]}
    if isinstance(value, np.ndarray):
        return {"array": _plain(value.tolist())}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Decimal | np.floating):
        return float(value)
    return value.item() if isinstance(value, np.generic) else value


def _restored(tagged: dict[str, Any]) -> Any:
    ((tag, value),) = tagged.items()
    makers: dict[str, Any] = {"items": dict, "digits": Decimal, "array": np.array}
    return makers[tag](value)
