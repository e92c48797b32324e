"""The `Compressed` of several parts of the rows, such as folds, side by side."""

from collections.abc import Sequence

from .._backends import kernel, tree_map, updated
from .._matrix.elementary import with_zero_rows
from .compressed import Compressed, emptied, require_alike, select


def as_folds(parts: Sequence[Compressed | None]) -> Compressed | None:
    """Along a new first axis, with an empty fold for None. None if all are."""
    filled = [part for part in parts if part is not None]
    if not filled:
        return None
    first, drops = filled[0], any(part.missing == "drop" for part in filled)
    for part in filled[1:]:
        require_alike(first, part)
    shared = {"single": all(part.single for part in filled), "layout": first.layout}
    shared |= {"missing": "drop" if drops else "raise", "_lacks_folds": False}
    alike = (updated(emptied(first) if part is None else part, **shared) for part in parts)
    return moved_axis(first.backend.call(stacked, *alike), -3, 0)


def moved_axis(stack: Compressed, source: int, destination: int) -> Compressed:
    return tree_map(lambda array: stack.backend.xp.moveaxis(array, source, destination), stack)


def unstacked(stack: Compressed) -> list[Compressed]:
    """The parts along the last leading axis."""
    *lead, count = stack.batch
    return [select(stack, (count,), i, len(lead)) for i in range(count)]


@kernel
def stacked(*parts: Compressed) -> Compressed:
    """The factors of wide parts get rows of zeros, to be of one shape."""
    size = max(part.factor.shape[-2] for part in parts)
    padded = (
        updated(
            part,
            factor=with_zero_rows(part.factor, size),
            targets=with_zero_rows(part.targets, size),
        )
        if part.factor.shape[-2] < size
        else part
        for part in parts
    )
    return tree_map(lambda *arrays: parts[0].backend.xp.stack(arrays, axis=-3), *padded)
