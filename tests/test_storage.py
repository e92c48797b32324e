"""`save` and `load`."""

import contextlib
import json
import re
from pathlib import Path

import numpy as np
import pytest
from oracle import exact, problem

import anylinreg as alr

pd = pytest.importorskip("pandas")
X, y = problem()
RELEASED = Path(__file__).parent / "saved"


def unpacked(value):
    if not hasattr(value, "__dataclass_fields__"):
        return value
    return {name: unpacked(part) for name, part in vars(value).items()}


def test_a_model_and_a_checkpoint_cross_backends(xp, tmp_path):
    model = alr.fit(xp(X), xp(y))
    alr.save(model, tmp_path / "model")
    loaded = alr.load(tmp_path / "model")
    xp.close(model.predict(xp(X)), loaded.predict(X))
    xp.close(alr.infer(model).stderr, alr.infer(loaded).stderr)
    alr.save(alr.compress(xp(X[:30]), xp(y[:30])), tmp_path / "part.npz")
    resumed = alr.load(tmp_path / "part.npz").to(xp.module, xp.device) + alr.compress(
        xp(X[30:]), xp(y[30:])
    )
    xp.close(alr.fit(resumed).coef, exact(X, y)[0])


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "drop", "fit_intercept": False},
        {"loss": alr.Huber()},
        {"l2": 0.1, "penalty_weights": {7: 0}, "bounds": (0, {"é": 1})},
        {"loss": alr.Quantile(0.2)},
        {"l1": 0.1, "l2": [0.2], "solver": alr.GradientDescent(keep_path=True)},
    ],
)
def test_nothing_is_lost(options, tmp_path):
    frame = pd.DataFrame(
        {("a", 1): X[:, 0], 7: pd.cut(X[:, 1], 3), "é": pd.Categorical(np.arange(60) % 2)}
    )
    model = alr.fit(frame, pd.Series(y, name="price"), **options)
    alr.save(model, tmp_path / "model.npz")
    loaded = alr.load(tmp_path / "model.npz")
    np.testing.assert_equal(unpacked(loaded), unpacked(model))
    np.testing.assert_equal(loaded.predict(frame), model.predict(frame))


def test_files_of_version_1_still_open():
    """They hold the fit, and the statistics, of this frame."""
    frame = pd.DataFrame({"x": [0, 1, 2, 0, 1, 2], "town": pd.Categorical(list("aaabbb"))})
    for model in (
        alr.load(RELEASED / "model-1.npz"),
        alr.fit(alr.load(RELEASED / "compressed-1.npz")),
    ):
        assert model.feature_names == ("x", "town[b]")
        np.testing.assert_allclose(model.predict(frame), [1, 3, 5, 4, 6, 8])
        np.testing.assert_allclose(alr.infer(model).stderr, np.sqrt([7 / 3, 1, 8 / 3]))


def test_files_of_version_2_still_open():
    """The same frame, with a bound on the town and no penalty on x."""
    model = alr.load(RELEASED / "model-2.npz")
    np.testing.assert_allclose(model.coef, [2, 1])
    np.testing.assert_equal(model.penalty_weights, [0, 1])
    np.testing.assert_equal(model.bounds, ([0, 0], [np.inf, 1]))


def test_files_of_version_3_still_open():
    """Two-stage least squares with a dropped column; and penalty weights by target."""
    model = alr.load(RELEASED / "instruments-3.npz")
    np.testing.assert_allclose(model.coef, [3, 0, 2], atol=1e-12)
    assert alr.infer(model).first_stage["x"].f == pytest.approx(9)
    assert "collinear" in str(alr.infer(model))
    model = alr.load(RELEASED / "by-target-3.npz")
    np.testing.assert_equal(model.penalty_weights, [[0, 1]])
    np.testing.assert_allclose(model.coef, [[2, 1]])


def test_bad_files(tmp_path):
    path, good = tmp_path / "file.npz", (RELEASED / "model-1.npz").read_bytes()
    for content in (b"", b"text", good[: len(good) // 2], good[:200] + b"?" + good[201:]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated or damaged"):
            alr.load(path)
    np.savez(path, coef=X)
    with pytest.raises(ValueError, match="not a file that anylinreg saved"):
        alr.load(path)
    np.savez(
        path,
        header=np.frombuffer(json.dumps({"format": "anylinreg", "version": 4}).encode(), np.uint8),
    )
    with pytest.raises(ValueError, match=r"version 4.*Upgrade"):
        alr.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError("no space left")

    path = tmp_path / "model.npz"
    alr.save(alr.LinearModel(3, 7), path)
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        alr.save(alr.LinearModel(0, 0), path)
    assert (list(tmp_path.iterdir()), alr.load(path).predict(1)) == ([path], 10)


def test_saving_again_keeps_the_permissions(tmp_path):
    path = tmp_path / "model.npz"
    path.touch(0o600)
    alr.save(alr.LinearModel(3, 7), path)
    assert (path.stat().st_mode & 0o777, alr.load(path).coef) == (0o600, 3)
    with pytest.raises(OSError, match="folder or a device"):
        alr.save(alr.LinearModel(3, 7), tmp_path)


@pytest.mark.parametrize("released", [True, False])
def test_no_damaged_byte_loses_anything(released, tmp_path):
    path = tmp_path / "model.npz"
    alr.save(
        alr.fit(X, problem(k=12)[1], l2=1, solver=alr.GradientDescent(max_epochs=1, tol=0)), path
    )
    good = (RELEASED / "model-1.npz" if released else path).read_bytes()
    path.write_bytes(good)
    whole = unpacked(alr.load(path))
    directory = range(good.index(b"PK\x01\x02"), len(good))
    shapes = [match.end() for match in re.finditer(rb"'shape': \(", good)]
    for place, bit in [*((place, 64) for place in directory), *((place, 1) for place in shapes)]:
        path.write_bytes(good[:place] + bytes([good[place] ^ bit]) + good[place + 1 :])
        with contextlib.suppress(ValueError):
            np.testing.assert_equal(unpacked(alr.load(path)), whole)


@pytest.mark.parametrize(
    "change", [{"rank": None}, {"n_rows": None}, {"residual": None}, {"intercept": np.zeros(2)}]
)
def test_a_file_that_contradicts_itself_is_refused(change, tmp_path):
    with np.load(RELEASED / "model-1.npz") as stored:
        entries = {name: v for name, v in (dict(stored) | change).items() if v is not None}
    np.savez(tmp_path / "model.npz", **entries)
    with pytest.raises(ValueError, match="damaged"):
        alr.load(tmp_path / "model.npz")


def test_an_entry_whose_checksum_and_sizes_are_zeroed(tmp_path):
    path = tmp_path / "model.npz"
    alr.save(alr.fit(X, y), path)
    good = path.read_bytes()
    for record in re.finditer(b"PK\x01\x02", good):
        at = record.start() + 16
        path.write_bytes(good[:at] + bytes(12) + good[at + 12 :])
        with pytest.raises(ValueError, match="truncated or damaged"):
            alr.load(path)
