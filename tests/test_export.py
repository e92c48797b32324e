"""A model back in a network, metrics over leading axes, and the errors that a beginner meets."""

import numpy as np
import pytest
from oracle import problem

import anylinreg as alr

torch = pytest.importorskip("torch")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_layer_compiles_and_exports():
    X, y = (torch.asarray(values, dtype=torch.float32) for values in problem(k=2))
    model, state = alr.fit(X, y), torch.get_rng_state()
    layer = model.to_module()
    assert type(layer) is torch.nn.Linear
    assert torch.equal(state, torch.get_rng_state())
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for run in layer, compiled, torch.export.export(layer, (X,)).module():
        torch.testing.assert_close(run(X), model.predict(X), atol=1e-4, rtol=1e-4)
    layer.weight.data.zero_()
    assert model.coef.all()


def test_a_layer_of_any_model():
    layer = alr.fit([0, 1, 2], [1, 3, 5]).to_module()
    assert layer(torch.tensor([[10.0]], dtype=torch.float64)).item() == pytest.approx(21)
    X, y = problem()
    with pytest.raises(ValueError, match=r"model\[i\]"):
        alr.fit_path(X, y, l2=[1, 2]).to_module()
    with pytest.raises(ValueError, match="fixed effects"):
        alr.fit(X, y, absorb=np.arange(60) % 3).to_module()


@pytest.mark.jax_by_default("cpu-float64")
def test_what_is_not_named_stays(xp):
    X, y = problem()
    model = alr.fit(xp(X), xp(y))
    xp.close(model.to().coef, xp.host(model.coef))
    single = model.to(dtype="float32")
    assert xp.host(single.coef).dtype == xp.host(single.intercept).dtype == np.float32
    xp.close(single.predict(xp(X, np.float32)), xp.host(model.predict(xp(X))), 1e-5)
    xp.close(alr.infer(single).stderr, xp.host(alr.infer(model).stderr), 1e-5)
    half = model.to(np).to(torch, dtype=torch.bfloat16).to(device="cpu")
    assert half.to_module().weight.dtype == torch.bfloat16
    for wrong in {"xp": "cuda"}, {"dtype": int}:
        with pytest.raises(TypeError, match="dtype"):
            model.to(**wrong)


@pytest.mark.parametrize("metric", [alr.mse, alr.rmse, alr.mae, alr.r2])
@pytest.mark.parametrize("k", [None, 2])
def test_metrics_of_several_layers_beside_one_y(xp, metric, k):
    y, weights = problem(k=k)[1], np.arange(60) % 3
    layers = np.stack([y + 1, y / 2, y[::-1]])
    right = [metric(xp.stored(y), layer, weights) for layer in xp.stored(layers)]
    for given in y, y[None]:
        xp.close(metric(xp(given), xp(layers), xp(weights)), right)


def test_metrics_do_not_guess_the_rows():
    y = np.random.default_rng(0).normal(size=(3, 60, 2))
    with pytest.raises(ValueError, match="axis=-2"):
        alr.mse(y, y + 1)
    assert alr.mse(y, y + 1, axis=-2) == pytest.approx(np.ones((3, 2)))
    with pytest.raises(ValueError, match="Reshape"):
        alr.mse(y[0, :, 0], y[0, :, :1])


def test_a_beginner_is_told_the_spelling():
    X, y = problem(k=2)
    for call, kind, message in [
        (lambda: alr.fit(X, y).coef_, AttributeError, r"Write model\.coef\."),
        (lambda: alr.LinearRegression, AttributeError, "from anylinreg.sklearn"),
        (lambda: exec("from anylinreg import Ridge"), ImportError, "from anylinreg.sklearn"),
        (lambda: alr.fit(X, y, learning_rate=1), TypeError, r"solver=GradientDescent\(learning_"),
        (lambda: alr.fit(X.T[:1], y.T[:1]), ValueError, "transpose"),
        (lambda: alr.fit(X.T, y), ValueError, r"X\.T"),
        (lambda: alr.fit(np.stack([X, X]), y), ValueError, r"y\[None\]"),
        (lambda: alr.fit_cv(np.stack([X, X]), y[:, 0]), ValueError, r"y\[None\]"),
    ]:
        with pytest.raises(kind, match=message):
            call()
