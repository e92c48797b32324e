"""What the transforms and categories of a formula have learnt, as text that holds no code."""

import json
from typing import Any

import numpy as np


def as_json(learnt: dict[str, Any]) -> str:
    return json.dumps(_plain(learnt))


def from_json(text: str) -> dict[str, Any]:
    return json.loads(text, object_hook=_restored)


def _plain(value: Any) -> Any:
    """JSON has no arrays or long floats, and its keys are text."""
    if isinstance(value, dict):
        return {"items": [[_plain(key), _plain(each)] for key, each in value.items()]}
    if isinstance(value, np.longdouble):
        return {"digits": str(value)}
    if isinstance(value, np.ndarray):
        return {"array": _plain(value.tolist())}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def _restored(tagged: dict[str, Any]) -> Any:
    ((tag, value),) = tagged.items()
    makers: dict[str, Any] = {"items": dict, "digits": np.longdouble, "array": np.array}
    return makers[tag](value)
