"""Check a GPU: every solver there against NumPy's answer, and the time of the headline cases."""

import platform
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ._api.compress import compress_stream
from ._api.cross_validate import fit_cv
from ._api.fit import fit
from ._api.groups import fit_groups
from ._api.infer import infer
from ._api.path import fit_path
from ._api.rolling import fit_rolling
from ._backends import NUMPY, Array, Backend
from ._model.display import text_table
from ._objective.losses import Huber, Quantile
from ._solvers.descent.settings import GradientDescent
from ._tolerances import ByDtype

_ERROR = ByDtype(1e-7, 1e-3)
"""Ample for two roundings of the same answer. A wrong kernel or TF32 misses it by far."""

_HEADLINES = (10_000_000, 256), (100_000, 128, 16)


def _solvers(X: Array, y: Array, backend: Backend) -> dict[str, Callable[[], Array]]:
    """Each gives an array that must agree with NumPy's."""
    xp, labels = backend.xp, np.arange(X.shape[0]) % 40
    twins = xp.concat([X, X[:, :1]], axis=1)
    close = xp.concat([X[:, 1:], X[:, 1:2] + X[:, :1] / 256], axis=1)

    def coef(*data: Any, **options: Any) -> Callable[[], Array]:
        return lambda: fit(*data, **options).coef

    def sparse(**options: Any) -> Callable[[], Array]:
        entries = csr_array(backend.to_host(X) * (backend.to_host(X) > 4.5))
        return lambda: fit(backend.sparse_from_host(entries), y, **options).coef

    solvers = {
        "least squares": coef(X, y),
        "weights": coef(X, y, weights=xp.abs(X[:, 0])),
        "nearly collinear": coef(close, y),
        "dependent columns": coef(twins, y),
        "ridge": coef(X, y, l2=0.1),
        "wide": coef(X[:20, :], y[:20]),
        "wide ridge": coef(X[:20, :], y[:20], l2=0.1),
        "batch": coef(xp.reshape(X, (100, -1, X.shape[1])), xp.reshape(y, (100, -1))),
        "lasso": coef(X, y, l1=0.5),
        "lasso path": lambda: fit_path(X, y, l1=[1, 0.3, 0.01]).coef,
        "bounds": coef(X, y, bounds=(0, 1)),
        "effects": coef(X, y, absorb=[labels, np.arange(X.shape[0]) // 7]),
        "Huber": coef(X, y, loss=Huber()),
        "quantile": coef(X, y, loss=Quantile(0.3)),
        "descent": coef(X, y, solver=GradientDescent()),
        "mini-batches": coef(X, y, solver=GradientDescent(batch_size=4000)),
        "ridge path": lambda: fit_path(X, y, l2=[0.01, 1]).coef,
        "cross-validation": lambda: fit_cv(X, y, l2=[1e-6, 1e-3, 1]).errors,
        "leave-one-out": lambda: fit_cv(X, y, l2=[1e-6, 1e-3, 1], folds="loo").errors,
        "groups": lambda: fit_groups(X, y, labels)[1].coef,
        "windows": lambda: fit_rolling(X[:1000, :5], y[:1000], 100).coef[100:, :],
        "stream": lambda: fit(compress_stream([(X[:999, :], y[:999]), (X[999:, :], y[999:])])).coef,
        "clustered errors": lambda: infer(fit(X, y), X, y, cov="cluster", clusters=labels).stderr,
    }
    if backend.fits_sparse:
        solvers |= {"sparse X": sparse(), "sparse lasso": sparse(l1=0.1)}
    return solvers


def _agreement(backend: Backend) -> Iterator[list[str]]:
    """A line for each solver: its error in each dtype that the device has."""
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(12_000, 40)) + 3).astype(np.float32)
    y = (X @ rng.normal(size=40) + rng.normal(size=len(X))).astype(np.float32)
    dtypes = list(dict.fromkeys([backend.xp.float32, backend.widest_float]))
    yield ["error against NumPy", *(str(dtype).rpartition(".")[2].strip("'>") for dtype in dtypes)]
    each = [
        _solvers(backend.from_host(X, dtype), backend.from_host(y, dtype), backend)
        for dtype in dtypes
    ]
    references = _solvers(X.astype(float), y.astype(float), NUMPY)
    for name in each[0]:
        right = references[name]()
        yield [name, *(_outcome(partial(_error, backend, found[name], right)) for found in each)]


def _error(backend: Backend, solve: Callable[[], Array], right: np.ndarray) -> str:
    found = backend.to_host(solve())
    error = np.linalg.norm(found - right) / np.linalg.norm(right)
    return f"{error:.0e}" + ("" if error <= _ERROR[found.dtype == np.float32] else " FAILED")


def _timings(backend: Backend, share: float) -> Iterator[list[str]]:
    yield ["float32, ms", "fit", "lstsq", "X.T @ X"]
    for count, *rest in _HEADLINES:
        shape = (max(100, int(count * share)) // 100, *rest)
        block = np.random.default_rng(0).standard_normal(shape, np.float32)
        X = backend.xp.concat([backend.from_host(block)] * 100, axis=0)
        y = backend.xp.sum(X, axis=-1, keepdims=True) + 10 * backend.xp.sin(99 * X[..., :1])
        calls = (
            lambda X, y: fit(X, y).coef,
            backend.library_lstsq,
            lambda X, y: backend.call(backend.xp.matmul, X.mT, X),
        )
        times = (_outcome(partial(_milliseconds, backend, partial(call, X, y))) for call in calls)
        yield [" × ".join(f"{size:,}" for size in X.shape), *times]


def _milliseconds(backend: Backend, call: Callable[[], Array]) -> str:
    """The best of three, after one to warm up. Reading a sum waits for the device."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        float(backend.xp.sum(call()))
        times.append(time.perf_counter() - start)
    return f"{min(times[1:]) * 1e3:.1f}"


def _outcome(measure: Callable[[], str]) -> str:
    try:
        return measure()
    except Exception as error:  # the report is for finding these
        return f"FAILED: {type(error).__name__}: {error}".partition("\n")[0][:120]


def report(name: str, backend: Backend, share: float) -> str:
    """Timings use this `share` of the rows of the headline cases."""
    library = name.split()[0]
    release = __import__(library).__version__
    title = f"{name} ({library} {release}, {platform.platform()})"
    with warnings.catch_warnings(action="ignore"):
        tables = [
            text_table(list(lines)) for lines in (_agreement(backend), _timings(backend, share))
        ]
    return "\n\n".join([title, backend.hardware(), *tables])
