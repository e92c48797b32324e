"""Progress bars and a log, which cost nothing unless asked for."""

import logging
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any


def progress_bar(shown: bool, **options: Any) -> AbstractContextManager[Any]:
    """A tqdm bar with these options, or a stand-in whose `update` does nothing."""
    if not shown:
        return nullcontext(SimpleNamespace(update=lambda _: None))
    from tqdm.auto import tqdm

    return tqdm(**options)


log = logging.getLogger("anylinreg")
"""At the level DEBUG, it names the solver of each fit and every further step that it takes."""
