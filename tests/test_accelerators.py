"""What a GPU would be asked to do, recorded on a CPU that has its settings."""

import collections
import importlib
import re
import sys
import types
import warnings
from unittest import mock

import numpy as np
import pytest
from oracle import conditioned, exact, normwise, problem

import anylinreg as alr
from anylinreg._backends import backend_for
from anylinreg._solvers.iterative.conjugate import conjugate_gradients

torch = pytest.importorskip("torch")
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

from anylinreg._backends.torch import Torch  # noqa: E402

pytestmark = pytest.mark.xp("gpulike")


class Recorded(TorchDispatchMode):
    """Operations but views, reads by the host, and the bytes that operations read and write."""

    def __init__(self, call):
        super().__init__()
        self.operations = self.reads = self.traffic = 0
        self.shapes = collections.defaultdict(list)
        to_host = mock.patch.object(Torch, "to_host", autospec=True, side_effect=Torch.to_host)
        with to_host as copies, self:
            self.result = call()
        self.reads += copies.call_count

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        found, name = function(*args, **kwargs or {}), function.name()
        if "local_scalar" in name:
            self.reads += 1
        elif not (function.is_view or "unsafe_view" in name):
            given, made = ([t for t in tree_leaves(v) if torch.is_tensor(t)] for v in (args, found))
            self.operations += 1
            self.traffic += sum(
                t.nbytes for t in (*{t.data_ptr(): t for t in given}.values(), *made)
            )
            self.shapes[name] += [tuple(t.shape) for t in given[:1]]
        return found

    def matrices(self, *words):
        """How many each call of these decompositions was given."""
        calls = (shapes for name, shapes in self.shapes.items() if any(w in name for w in words))
        return [int(np.prod(shape[:-2])) for shapes in calls for shape in shapes]


def gaussian(*shape):
    generator = torch.Generator().manual_seed(0)
    X, coef, noise = (torch.randn(s, generator=generator) for s in (shape, shape[-1], shape[:-1]))
    return X, X @ coef + noise


SHAPES = [(1000, 20), (8000, 100), (50_000, 256), (2000, 128, 16)]


@pytest.mark.parametrize("l2", [0, 0.1])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_fit_launches_little_and_seldom_waits(xp, shape, l2):
    X, y = gaussian(*shape)
    work = Recorded(lambda: alr.fit(X, y, l2=l2))
    # Without a penalty, many rows get a pilot fit, to keep the digits of the residual variance.
    assert work.operations <= (300 if shape[0] > 16_000 and not l2 else 240)
    assert work.reads <= 4
    xp.close(work.result.coef, alr.fit(X.double().numpy(), y.numpy(), l2=l2).coef)


@pytest.mark.parametrize("shape", [(1003, 20), (100_000, 64)], ids=str)
def test_so_does_cross_validation(xp, shape):
    X, y = gaussian(*shape)
    work = Recorded(lambda: alr.fit_cv(X, y))
    assert work.operations <= 1500
    assert work.reads <= 20


@pytest.mark.parametrize(("shape", "most"), [((100_000, 256), 4), ((5000, 128, 16), 10)], ids=str)
def test_memory_traffic(xp, shape, most):
    X, y = gaussian(*shape)
    assert Recorded(lambda: alr.fit(X, y)).traffic <= most * X.nbytes


def test_no_eigendecomposition_is_too_long_for_cuda(xp):
    X, y = gaussian(40_000, 12, 3)
    work = Recorded(lambda: alr.fit_path(X, y, l2=[0.1, 1]))
    assert max(work.matrices("eigh")) == 16_000
    xp.close(work.result.coef[1, -1], exact(X[-1].numpy(), y[-1].numpy(), l2=1)[0])


@pytest.mark.parametrize(
    "options",
    [{}, {"l2": [0.1]}, {"fit_intercept": False}, {"l1": 0.1}, {"loss": alr.Huber(1.0)}]
    + [{"solver": alr.GradientDescent(), **more} for more in ({}, {"l2": 0.1}, {"l1": 0.1})],
    ids=str,
)
def test_only_rough_problems_get_an_svd_or_qr(xp, options):
    X, y = gaussian(50, 300, 40)
    assert Recorded(lambda: alr.fit(X, y, **options)).matrices("linalg_svd", "linalg_qr") == []
    if "solver" not in options:
        X[7, :, 0] = X[7, :, 1] + 1e-4 * X[7, :, 0]
        assert set(
            Recorded(lambda: alr.fit(X, y, **options)).matrices("linalg_svd", "linalg_qr")
        ) <= {1}


@pytest.mark.parametrize("kind", ["cuda", "mps", "xpu"])
def test_every_gpu_is_known_for_one(xp, kind):
    backend = Torch(backend_for(torch).xp, torch.device(kind))
    assert vars(backend)["on_host"] is False


def test_what_mps_lacks_runs_on_the_cpu(xp):
    linalg, seen = Torch(backend_for(torch).xp, torch.device("mps")).xp.linalg, []

    class OnMps(torch.Tensor):
        def cpu(self):
            seen.append(self)
            return self.as_subclass(torch.Tensor)

    matrix = torch.diag(torch.tensor([1.0, 2.0])).as_subclass(OnMps)
    assert linalg.eigh(matrix)[0].tolist() == linalg.eigvalsh(matrix).tolist() == [1, 2]
    assert linalg.svd(matrix)[1].tolist() == linalg.svdvals(matrix).tolist() == [2, 1]
    assert linalg.qr(matrix, mode="r")[1].abs().tolist() == matrix.tolist()
    assert len(seen) == 5


def test_jax_takes_the_settings_of_the_arrays_device(xp):
    pytest.importorskip("jax")
    from anylinreg._backends.jax import Jax

    gpu, cpu = (Jax(types.SimpleNamespace(platform=name)) for name in ("gpu", "cpu"))
    assert (gpu.on_host, cpu.on_host) == (False, True)


def test_hard_data_are_still_right(xp):
    X, y = map(xp.stored, conditioned(1e3, n=20_000, p=40))
    coef = xp.host(alr.fit(xp(X), xp(y)).coef)
    assert normwise(coef, alr.fit(X, y).coef, X) <= xp.tol


def test_a_search_by_score_keeps_tensors_on_their_device(xp):
    sklearn = pytest.importorskip("sklearn.linear_model")
    X, y = map(xp.stored, problem())
    options = {"cv": 3, "scoring": "neg_mean_absolute_error"}
    with mock.patch.object(torch.Tensor, "__array__", side_effect=TypeError("as on CUDA")):
        ours = alr.sklearn.RidgeCV(**options).fit(xp(X), xp(y))
    theirs = sklearn.RidgeCV(**options).fit(X, y)
    assert (ours.alpha_, ours.best_score_) == pytest.approx(
        (theirs.alpha_, theirs.best_score_), rel=1e-4
    )
    xp.close(ours.coef_, theirs.coef_)


@pytest.fixture
def cupy(monkeypatch):
    """A stand-in, whose arrays are the number of the GPU that they were made on."""
    current = [0]

    class Device:
        def __init__(self, id=None):
            self.id = current[-1] if id is None else id

        def __enter__(self):
            current.append(self.id)

        def __exit__(self, *_):
            current.pop()

    module = types.ModuleType("cupy")
    vars(module).update(
        __version__="14.0.1", cuda=types.SimpleNamespace(Device=Device), linalg=np.linalg
    )
    for name in ("asarray", "full", "identity", "arange", "empty"):
        setattr(module, name, lambda *_: current[-1])
    for name in ("cupy", "array_api_compat.cupy"):
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.delitem(sys.modules, "anylinreg._backends.cupy", raising=False)
    shims = importlib.import_module("anylinreg._backends.cupy")
    with mock.patch("anylinreg._backends.dispatch._shims", return_value=shims):
        yield module
    del sys.modules["anylinreg._backends.cupy"]


def test_cupy_makes_arrays_beside_the_data(xp, cupy, monkeypatch):
    backend, single = backend_for(cupy, 1), np.dtype("f4")
    made = backend.full((1,), 0, single), backend.eye(1, single), backend.arange(1)
    assert {*made, backend.from_host([1]), backend.empty((1,), np.ones(1))} == {1}
    assert backend.product_dtype(single) == single
    monkeypatch.setenv("CUPY_TF32", "1")
    assert backend.product_dtype(single) == np.float64
    cupy.__version__ = "13.6.0"
    with pytest.raises(ImportError, match="CuPy 14"):
        backend_for(cupy)


@pytest.mark.every_case
def test_the_report_on_a_gpu(xp, monkeypatch, capsys):
    from anylinreg import __main__ as command

    monkeypatch.setattr(command, "installed_backends", lambda: [("torch cpu", backend_for(torch))])
    command.check_gpus(share=0.001)
    report = capsys.readouterr().out
    assert re.search(r"clustered errors +\de-0\d +\de-1\d\n", report)
    assert re.search(r"10,000 × 256( +[\d.]+){3}\n100 × 128 × 16( +[\d.]+){3}", report)

    def solvers(X, y, backend):
        return {
            "any": np.ones(1).copy
            if backend.on_host
            else mock.Mock(side_effect=RuntimeError("no kernel"))
        }

    monkeypatch.setattr("anylinreg._gpu_report._solvers", solvers)
    with pytest.raises(SystemExit, match="Some checks failed"):
        command.check_gpus(share=0.001)
    assert "FAILED: RuntimeError: no kernel" in capsys.readouterr().out


def test_a_huber_descent_with_l1_seldom_waits(xp):
    X, y = gaussian(500, 8)
    solver = alr.GradientDescent(max_epochs=400, tol=1e-30)
    with warnings.catch_warnings(action="ignore", category=alr.ConvergenceWarning):
        work = Recorded(lambda: alr.fit(X, y, l1=0.1, loss=alr.Huber(1.0), solver=solver))
    assert work.reads < 20 + work.result.history.n_epochs / 8


def test_conjugate_gradients_seldom_wait(xp):
    scale, products = torch.linspace(1, 1e3, 500, dtype=torch.float64)[:, None], []

    def times(x):
        products.append(x)
        return scale * x

    work = Recorded(lambda: conjugate_gradients(times, scale**0, lambda r: r, lambda *_: 1e-9, 999))
    torch.testing.assert_close(work.result.x, 1 / scale)
    assert work.reads <= 2 + len(products) / 8
