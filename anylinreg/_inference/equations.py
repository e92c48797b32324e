"""From text such as "wt = hp, qsec = 1" to the rows of `R @ params = q`.

A parameter may be called anything, so its name is found here, and formulaic does the algebra.
"""

import itertools
import re

import numpy as np

from .._errors import listed
from .names import Meanings, positions

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?![\w.])")
_QUOTED = re.compile(r"`([^`]*)`")
_WORD = re.compile(r"[^\s=,]+")
_OPERATORS = "+-*/()=,"

Token = tuple[str, str]
"""A kind, which is "name", "number", "operator" or "unknown", and the text."""


def read_equations(text: str, meanings: Meanings, size: int) -> np.ndarray:
    """A row for each equation: the factors of the `size` parameters, and then the value."""
    named, tokens = _read(text, meanings)
    if unknown := [word for kind, word in tokens if kind == "unknown"]:
        raise ValueError(
            f"test takes names from {listed(list(meanings), 30)}; got {unknown[0]!r} in {text!r}."
        )
    places = {word: _position(word, named) for kind, word in tokens if kind == "name"}
    plain = " ".join(f"b{places[word]}" if kind == "name" else word for kind, word in tokens)
    rows = []
    for equation in plain.split(","):
        sides = equation.split("=")
        if len(sides) < 2 or not all(map(str.strip, sides)):
            raise ValueError(
                f'Each equation needs two sides, as in "a = b, c = 0"; got {text!r}. To test that '
                "several parameters are zero, pass a list of their names."
            )
        linear = [_linear(side, sorted(set(places.values())), size, text) for side in sides]
        rows += [left - right for left, right in itertools.pairwise(linear)]
    return np.array(rows)


def read_combination(text: str, meanings: Meanings, size: int) -> tuple[np.ndarray, float]:
    """The factors of the `size` parameters in text such as "a + 2 * b", and its constant."""
    tokens = _read(text, meanings)[1]
    unknown = [
        word for kind, word in tokens if kind == "unknown" or (kind == "operator" and word in "=,")
    ]
    if unknown or "name" not in dict(tokens):
        raise KeyError(
            f"No parameter is called {(unknown or [text])[0]!r}. Pick from "
            f"{listed(list(meanings), 30)}, or combine those, as in 'a + 2 * b'."
        )
    (row,) = read_equations(f"{text} = 0", meanings, size)
    return row[:-1], -row[-1]


def _read(text: str, meanings: Meanings) -> tuple[Meanings, list[Token]]:
    named: Meanings = {}
    for name, groups in meanings.items():
        named.setdefault(str(name), set()).update(groups)
    return named, _tokens(text, [str(name) for name in named if name])


def _tokens(text: str, names: list[str]) -> list[Token]:
    tokens = []
    while text := text.lstrip():
        if name := max((name for name in names if _starts(text, name)), key=len, default=""):
            _require_one_reading(name, names)
            token, length = ("name", name), len(name)
        elif found := _QUOTED.match(text):
            token, length = ("name" if found[1] in names else "unknown", found[1]), found.end()
        elif found := _NUMBER.match(text):  # formulaic reads no exponents
            token = "number", np.format_float_positional(float(found[0]), trim="0")
            length = found.end()
        elif text[0] in _OPERATORS:
            token, length = ("operator", text[0]), 1
        else:
            word = _WORD.findall(text)[0]
            token, length = ("unknown", word), len(word)
        tokens.append(token)
        text = text[length:]
    return tokens


def _starts(text: str, name: str) -> bool:
    """Whether the text starts with this name, and not with a longer word."""
    return text.startswith(name) and not re.match(r"[\w.\[:]", text[len(name) :])


def _require_one_reading(name: str, names: list[str]) -> None:
    """Refuse a bare name that is also a number, or arithmetic on other names."""
    kinds = {kind for kind, _ in _tokens(name, [other for other in names if other != name])}
    if kinds == {"number"} or ("operator" in kinds and "unknown" not in kinds):
        raise ValueError(
            f"{name!r} is a name, but also reads as arithmetic. Put backticks around each name "
            "that you mean, and write a number in another way, such as 1.0 for 1."
        )


def _position(name: str, named: Meanings) -> int:
    found = positions(name, named)
    if len(found) != 1:
        raise ValueError(
            f"{name!r} stands for {len(found)} dummies, and an equation takes one at a time. To "
            f"test that all are zero, pass the name by itself or in a list: [{name!r}, ...]."
        )
    return found[0]


def _linear(side: str, used: list[int], size: int, text: str) -> np.ndarray:
    """The factors of one side of an equation, and then its constant with the sign changed."""
    try:
        from formulaic.errors import FormulaicError
        from formulaic.utils.constraints import LinearConstraints
    except ImportError as error:
        raise ImportError(
            "A hypothesis in text needs formulaic: pip install anylinreg[formula]. Or pass a "
            "matrix and values, as test(R, q)."
        ) from error
    side = re.sub(r"([-+*/]) ([-+] [\w.]+)", r"\1 ( \2 )", side)  # formulaic reads no `a * -2`
    row = np.zeros(size + 1)
    try:
        found = LinearConstraints.from_spec(side, [f"b{i}" for i in [*used, size]])
        (row[[*used, size]],), (row[size],) = found.constraint_matrix, found.constraint_values
    except (FormulaicError, RuntimeError, ValueError, ZeroDivisionError) as error:
        raise ValueError(
            f"{text!r} is not a set of linear equations. Add or subtract parameters, and multiply "
            'or divide them by numbers, as in "a + 2 * b = 1".'
        ) from error
    return row
