"""The `xp` fixture: every array library, device and dtype that the package supports."""

import os
from importlib.metadata import version
from importlib.util import find_spec

import pytest
from hypothesis import settings
from libraries import CASES, Library

# One GPU serves several libraries here, and JAX would reserve most of it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Most of the suite's time is XLA generating CPU code. Its rewrites of the arithmetic stay on.
_FLAGS = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
if find_spec("jaxlib") and version("jaxlib") in ("0.10.0", "0.10.1", "0.10.2"):
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _FLAGS)
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("MPLBACKEND", "Agg")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=12, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--every-case", action="store_true", help="run every test on JAX with x64 too (slow)"
    )


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "xp(*words): run on the cases whose name has one of these words"
    )
    if find_spec("torch"):
        __import__("torch").set_num_threads(1)  # each core has a worker already
    if os.environ.get("CI"):
        missing = [name for name in ("torch", "jax", "array_api_strict") if not find_spec(name)]
        if missing:
            raise pytest.UsageError(f"CI must test every backend, but lacks {missing}.")


def pytest_generate_tests(metafunc):
    if "xp" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("xp")
        names = [
            name for name in CASES() if not marker or any(word in name for word in marker.args)
        ]
        if not metafunc.config.getoption("--every-case"):
            names = [name for name in names if _is_needed(name, metafunc.module.__name__, marker)]
        # One worker runs all the tests of a JAX case, so that no program is compiled twice.
        cases = [
            pytest.param(n, marks=[pytest.mark.xdist_group(n)] * n.startswith("jax")) for n in names
        ]
        metafunc.parametrize("xp", cases, indirect=True, scope="module")


def _is_needed(case, module, marker):
    """JAX with x64 takes torch's routes through the shims of JAX without, at JAX's compile time."""
    if case == "jax-cpu-float64":
        return bool(marker) or module in (
            "test_accuracy",
            "test_routes",
            "test_jax",
            "test_transforms",
        )
    return case not in ("jax-cpu-float32", "jax-cuda-float32") or module == "test_accuracy"


@pytest.fixture(scope="module")
def xp(request):
    library = Library(request.param)
    with library.scope():
        yield library
