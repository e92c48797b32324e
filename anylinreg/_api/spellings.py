"""Errors for the keywords that other libraries have, which name ours."""

import functools
from collections.abc import Callable

_DESCENT = "learning_rate", "momentum", "batch_size", "max_epochs", "tol"
_OURS = {
    **{name: f"solver=GradientDescent({name}=...)" for name in _DESCENT},
    "lr": "solver=GradientDescent(learning_rate=...)",
    **dict.fromkeys(("epochs", "max_iter"), "solver=GradientDescent(max_epochs=...)"),
    "alpha": "l2 for a ridge, or l1 for a lasso",
    "sample_weight": "weights",
    "intercept": "fit_intercept",
}


def naming_our_keywords[**P, T](fn: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(fn)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        for name in kwargs:
            if name in _OURS:
                raise TypeError(f"{fn.__name__} has no keyword {name}. Pass {_OURS[name]}.")
        return fn(*args, **kwargs)

    return run
