"""The public names, what importing costs, and `python -m anylinreg`."""

import subprocess
import sys

import pytest

import anylinreg as alr


def python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    ).stdout


def test_public_names():
    assert sorted(alr.__all__) == sorted(
        name for name in vars(alr) if name[0] != "_" and name not in ("plot", "sklearn")
    )


def test_a_numpy_fit_loads_no_other_library():
    loaded = python(
        "-c", "import sys, anylinreg; anylinreg.fit([1, 2, 3], [2, 4, 7]); print(*sys.modules)"
    ).split()
    heavy = {
        "torch",
        "jax",
        "dask",
        "sklearn",
        "matplotlib",
        "pandas",
        "polars",
        "pyarrow",
        "scipy",
        "narwhals",
    }
    assert not heavy & set(loaded)


def test_the_demo_fits_on_each_backend():
    rows = [line.split() for line in python("-m", "anylinreg").splitlines()[3:]]
    assert {"numpy", "torch", "jax"} <= {row[0] for row in rows}
    assert all(row.count("2.99157") == 2 for row in rows)


def test_plot_loads_when_it_is_first_used():
    script = "import sys, anylinreg as alr; print('matplotlib' in sys.modules, alr.plot.__name__)"
    assert python("-c", script).split() == ["False", "anylinreg.plot"]


@pytest.mark.every_case
def test_a_first_call_under_jit_is_traced_once():
    script = """
import jax, anylinreg as alr
f = jax.jit(lambda y: print("traced") or alr.r2(y, 2 * y))
y = jax.numpy.arange(5.0)
f(y), f(y)
"""
    assert python("-c", script).split() == ["traced"]
