"""No public call loses digits to `torch.autocast`, or to a setting such as TF32."""

import contextlib
import inspect

import numpy as np
import pytest
from oracle import problem

import anylinreg as alr
from anylinreg._backends import leaves

torch = pytest.importorskip("torch")

LABELS = np.arange(200) % 4


def inference(X, y, **options):
    result = alr.infer(alr.fit(X, y), X, y, **options)
    return result.stderr, result.leverage, result.cooks, result.interval(X), result.test("x0").f


def of_model(model, X, y, **options):
    return model.predict(X, **options), model.residuals(X, y, **options)


def merged(X, y):
    parts = alr.compress(X[:99], y[:99]) + alr.compress(X[99:], y[99:])
    return alr.fit(parts).coef, alr.fit(X, y).score(parts)


CALLS = {
    "fit": lambda X, y: (*of_model(m := alr.fit(X, y), X, y), m.score(X, y)),
    "fit l1": lambda X, y: alr.fit(X, y, l1=0.1).coef,
    "fit Huber": lambda X, y: alr.infer(alr.fit(X, y, loss=alr.Huber()), X, y).stderr,
    "fit Quantile": lambda X, y: alr.fit(X, y, loss=alr.Quantile(0.3)).coef,
    "fit descent": lambda X, y: alr.fit(X, y, solver=alr.GradientDescent()).coef,
    "fit absorb": lambda X, y: of_model(alr.fit(X, y, absorb=LABELS), X, y, absorb=LABELS),
    "fit_groups": lambda X, y: of_model(alr.fit_groups(X, y, LABELS)[1], X, y, groups=LABELS),
    "fit_rolling": lambda X, y: of_model(alr.fit_rolling(X, y, 40), X, y, rowwise=True),
    "fit_path": lambda X, y: of_model(alr.fit_path(X, y, l2=[0.1, 1]), X, y),
    "fit_cv": lambda X, y: alr.fit_cv(X, y).errors,
    "compress": merged,
    "compress_stream": lambda X, y: alr.fit(alr.compress_stream([(X, y), (X, y)])).coef,
    "sweep_learning_rates": lambda X, y: alr.sweep_learning_rates(X, y, [0.1, 0.2]).loss,
    "infer": lambda X, y: inference(X, y, cov="HC3"),
    "infer HAC": lambda X, y: inference(X, y, cov="DK", times=np.arange(200) // 4),
    "infer clusters": lambda X, y: inference(X, y, cov="cluster", clusters=LABELS),
    "anova": lambda X, y: alr.anova(alr.fit(X[:, :2], y), alr.fit(X, y)).f,
    **{
        name: lambda X, y, name=name: getattr(alr, name)(y, X[:, 0], X[:, 1].abs())
        for name in ("mse", "rmse", "mae", "r2")
    },
    "Standardizer": lambda X, y: alr.data.Standardizer.fit(X).transform(X),
    "RidgeCV": lambda X, y: alr.sklearn.RidgeCV(cv=3).fit(X, y).predict(X),
    "Lasso": lambda X, y: alr.sklearn.Lasso(0.1).fit(X, y).predict(X),
    "partial_fit": lambda X, y: alr.sklearn.Ridge().fit(X, y).partial_fit(X, y).coef_,
}


@contextlib.contextmanager
def medium_precision(device):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


@pytest.mark.xp("torch-cpu-float32", "torch-cuda-float32")
@pytest.mark.parametrize("setting", [torch.autocast, medium_precision])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_each_call(xp, call, setting):
    X, y = map(xp, problem(200, 6))
    with setting(xp.device):
        found = leaves(call(X, y))
    for ours, right in zip(found, leaves(call(X, y)), strict=True):
        assert ours.dtype == right.dtype
        xp.close(ours, xp.host(right))


def test_every_public_function_is_among_them():
    functions = {name for name in alr.__all__ if inspect.isfunction(getattr(alr, name))}
    assert functions - set(CALLS) == {"load", "save", "table"}
