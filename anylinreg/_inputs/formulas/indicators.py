"""Read `i(year, treated, ref=2006)`: a dummy for each level but `ref`, times `treated`."""

import ast
from typing import Any, NamedTuple

from .code import read_code
from .parsing import Factor


class Indicators(NamedTuple):
    name: str
    """That of the category."""
    category: Factor
    times: Factor | None
    references: list[Any]

    @property
    def factors(self) -> list[Factor]:
        return [self.category] + ([self.times] if self.times else [])


def read_indicators(factor: Factor) -> Indicators | None:
    """None for any other factor. As in fixest, a level in place of `treated` is the reference."""
    if not (factor.is_code and factor.text.startswith("i(")):
        return None
    given = dict(read_code(factor.text).arguments)
    if 1 in given and 2 not in given and _literal(given[1]) is not None:
        given[2] = given.pop(1)
    category, times = given.pop(0, None), given.pop(1, None)
    reference = given.pop("ref" if "ref" in given else 2, None)
    if given or category is None or (reference is not None and _literal(reference) is None):
        raise ValueError(
            f"The formula's {factor.text} cannot be read. Write i(year, ref=2006) or i(year, "
            "treated, ref=2006), where ref is a number, a text in quotes, or a list of those."
        )
    levels = [] if reference is None else _literal(reference)
    return Indicators(
        _as_factor(category).text,
        Factor(f"C({category})", True),
        None if times is None else _as_factor(times),
        list(levels) if isinstance(levels, list | tuple) else [levels],
    )


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return None


def _as_factor(text: str) -> Factor:
    names = read_code(text).names
    is_name = len(names) == 1 and text in (names[0], f"`{names[0]}`")
    return Factor(names[0], False) if is_name else Factor(text, True)
