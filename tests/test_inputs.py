"""Arrays as people have them, and errors that name the cause and the way out."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import threadpoolctl
from oracle import exact, problem

import anylinreg as alr

X, y = problem()
RIGHT = exact(X, y)[0]


def test_lists_and_objects():
    for data in [
        (X.tolist(), tuple(y)),
        (X.astype(object), y),
        (np.ma.array(X), y),
        (X.astype(">f8"), y),
    ]:
        np.testing.assert_allclose(alr.fit(*data).coef, RIGHT, rtol=1e-12)
    assert alr.fit([1, 2, None, 4], [2, 4, 5, 8], missing="drop").coef == pytest.approx(2)


def test_lists_join_the_library_of_the_arrays(xp):
    model = alr.fit(xp(X), xp(y), weights=[1] * 60)
    xp.close(model.predict(X[:2].tolist()), xp.host(model.predict(xp(X[:2]))))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "bool"])
def test_integers_compute_in_the_widest_float(xp, dtype):
    counts = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 120, (60, 5))
    model = alr.fit(
        xp(counts[:, 1:], dtype), xp(counts[:, 0], dtype), weights=xp(np.ones(60), dtype)
    )
    assert xp.host(model.coef).dtype == ("float64" if xp.has_float64 else "float32")
    coef, intercept = exact(counts[:, 1:], counts[:, 0])
    xp.close(model.predict(xp(counts[:, 1:], dtype)), counts[:, 1:] @ coef + intercept)


@pytest.mark.xp("torch-cpu-float32", "torch-cuda-float32", "x32-float32")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_gives_float32(xp, dtype):
    if xp.name == "strict":
        pytest.skip("the standard has no half precision")
    half = getattr(xp.module, dtype)
    data = [xp(v).to(half) if xp.name == "torch" else xp(v).astype(half) for v in (X, y)]
    model = alr.fit(*data)
    assert xp.host(model.coef).dtype == "float32"
    xp.close(model.coef, exact(*(np.array(v.tolist()) for v in data))[0])
    if xp.name == "jax":
        assert alr.fit(*map(np.asarray, data)).coef.dtype == "float32"


@pytest.mark.parametrize(
    ("dtypes", "result"),
    [
        ("f4 f4 f8", "f4"),
        ("f4 f8 f4", "f8"),
        ("f2 f2 f8", "f4"),
        ("f4 i8 i8", "f4"),
        ("i8 f4 f4", "f8"),
    ],
)
def test_promotion(dtypes, result):
    *data, weights = (
        v.astype(d) for v, d in zip((X * 9, y, np.ones(60)), dtypes.split(), strict=True)
    )
    assert alr.fit(*data, weights=weights).coef.dtype == result


def test_memory_layouts(tmp_path):
    rows = np.arange(240_000) % 60
    np.save(tmp_path / "X.npy", X[rows])
    strided = np.repeat(X[rows], 2, axis=1)[:, ::2]
    for stored in (
        np.asfortranarray(X[rows]),
        strided,
        X[rows[::-1]][::-1],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
    ):
        model = alr.fit(stored, y[rows])
        np.testing.assert_allclose(model.coef, RIGHT, rtol=1e-11)
        np.testing.assert_allclose(
            model.predict(stored), X[rows] @ model.coef + model.intercept, atol=1e-12
        )


@pytest.mark.xp("torch-cpu-float32", "torch-cuda-float32")
@pytest.mark.parametrize("setting", ["autocast", "reduced matmul", "requires_grad"])
def test_torch_settings_cost_no_accuracy(xp, setting):
    torch = xp.module
    wide_X, wide_y = map(xp.stored, problem(20_000, 40))
    right = np.linalg.lstsq(np.column_stack([wide_X, np.ones(20_000)]), wide_y)[0]
    data = xp(wide_X).requires_grad_(setting == "requires_grad"), xp(wide_y)
    torch.set_float32_matmul_precision("medium" if setting == "reduced matmul" else "highest")
    try:
        with torch.autocast(xp.device, torch.bfloat16, enabled=setting == "autocast"):
            model = alr.fit(*data)
            prediction = model.predict(data[0])
    finally:
        torch.set_float32_matmul_precision("highest")
    xp.close(model.coef, right[:-1], 1e-5)
    xp.close(prediction, wide_X @ right[:-1] + right[-1], 1e-5)


@pytest.mark.parametrize("options", [{}, {"missing": "drop"}, {"weights": np.ones(2_000_000)}])
def test_tall_data_is_never_copied(options):
    tall = np.random.default_rng(0).integers(0, 100, (2_000_000, 21), dtype=np.int8)
    tracemalloc.start()
    alr.fit(tall[:, 1:], tall[:, 0], **options).predict(tall[:, 1:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64e6 + 8 * len(tall)


def test_wide_data_forms_no_square_of_its_width():
    wide, target = problem(20, 200_000)
    assert alr.fit(wide, target, l2=1e-9).score(wide, target) == pytest.approx(1)


def test_what_cannot_fit_in_memory_is_refused():
    with pytest.raises(MemoryError, match=r"GB.*fewer"):
        alr.fit(np.broadcast_to(1.0, (3_000_000, 1_000_000)), np.zeros(3_000_000))


def test_concurrent_fits_leave_blas_as_it_was():
    rows = np.arange(240_000) % 60
    before = threadpoolctl.threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for model in pool.map(lambda _: alr.fit(X[rows], y[rows]), range(8)):
            np.testing.assert_allclose(model.coef, RIGHT, rtol=1e-11)
    assert threadpoolctl.threadpool_info() == before


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_bad_values_are_located(xp, value, word):
    bad = X.copy()
    bad[[17, 40], 2] = value
    with pytest.raises(ValueError, match=rf"X has {word} in column 2 \(2 rows, first at row 17\)"):
        alr.fit(xp(bad), xp(y))
    with pytest.raises(ValueError, match=rf"y has {word} \(2 rows, first at row 17\)"):
        alr.fit(xp(X), xp(bad[:, 2]))


@pytest.mark.parametrize("shape", [(3, 50), (3, 60, 4), (200_000, 3)])
def test_bad_values_are_found_on_every_route(shape):
    bad = np.random.default_rng(0).normal(size=shape)
    bad[(-1,) * len(shape)] = np.inf
    for call in (alr.fit, alr.compress):
        with pytest.raises(
            ValueError, match=f"infinity in column {shape[-1] - 1} .*row {shape[-2] - 1}"
        ):
            call(bad, bad[..., 0], missing="drop")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"X": np.ma.masked_greater(X, 9)}, ValueError, "masked values.*filled"),
        ({"X": list(np.ma.masked_greater(X, 9))}, ValueError, "masked values"),
        ({"X": X * 1e-200, "y": y * 1e200}, ValueError, "too large for float64"),
        ({"X": X.astype(str)}, TypeError, "X holds text"),
        ({"X": X + 1j}, TypeError, "complex"),
        ({"X": np.arange(60).astype("M8[D]")}, TypeError, "dates"),
        ({"X": scipy.sparse.csr_array(X * 1j)}, TypeError, "complex"),
        ({"X": [[1, 2], [3]]}, ValueError, "different lengths"),
        ({"X": {"a": [1]}}, TypeError, "got dict"),
        ({"X": X[:0], "y": y[:0]}, ValueError, "no rows"),
        ({"X": X[:, :0]}, ValueError, "no columns"),
        ({"X": X * np.nan, "missing": "drop"}, ValueError, "No rows are left"),
        ({"y": y[:59]}, ValueError, "X has 60 rows but y has 59"),
        ({"y": None}, TypeError, "y is missing"),
        ({"y": y[:, None, None]}, ValueError, r"y \(..., n\)"),
        ({"weights": np.r_[np.ones(59), -1]}, ValueError, "negative value at row 59"),
        ({"weights": np.r_[np.nan, np.ones(59)]}, ValueError, "NaN at row 0"),
        ({"weights": np.zeros(60)}, ValueError, "all zero"),
        ({"weights": np.ones(3)}, ValueError, "one for each row"),
        ({"l2": -1}, ValueError, "l2 must be finite and not negative"),
        ({"l2": [1, 2]}, ValueError, "one for each target"),
        ({"missing": "skip"}, ValueError, '"raise" or "drop"'),
        ({"fit_intercept": "no"}, TypeError, "True or False"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        alr.fit(**{"X": X, "y": y} | changes)


def test_mixed_libraries_and_devices():
    torch, strict = pytest.importorskip("torch"), pytest.importorskip("array_api_strict")
    with pytest.raises(TypeError, match=r"torch on cpu.*numpy.*one library"):
        alr.fit(torch.asarray(X), y)
    with pytest.raises(ValueError, match="device1"):
        alr.fit(strict.asarray(X), strict.asarray(y, device=strict.Device("device1")))
    with pytest.raises(TypeError, match=r"model\.to"):
        alr.fit(X, y).predict(torch.asarray(X))


@pytest.mark.xp("torch")
@pytest.mark.parametrize("n", [5000, 400_000])
def test_the_host_reads_a_few_small_results(xp, n):
    """Each read makes a GPU wait, so their number must not grow with the rows or the steps."""
    reads = []

    class Watch(xp.module.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in (
                "numpy",
                "item",
                "tolist",
                "cpu",
                "__bool__",
                "__int__",
                "__float__",
            ):
                reads.append(args[0].numel())
            return function(*args, **(kwargs or {}))

    data = [xp(values) for values in problem(n, 40)]
    with Watch():
        alr.fit(*data)
    assert len(reads) <= 12
    with Watch():
        alr.fit(*data, solver=alr.GradientDescent(1e-4, batch_size=500, max_epochs=2, tol=0))
    assert len(reads) <= 12 + 20
    assert max(reads) <= 3
