"""One array library, device and dtype under test."""

import contextlib
import functools
from importlib.util import find_spec
from unittest import mock

import numpy as np
import pytest

from anylinreg._backends.standard.arrays import ACCELERATOR


@functools.cache
def CASES():
    """Names are library-device-dtype.

    A device called "x32" has no float64. "gpulike" is the CPU, taking the routes of a GPU.
    """
    cases = [
        f"{place}-{dtype}"
        for place in ("numpy-cpu", "torch-cpu", "strict-device1")
        for dtype in ("float64", "float32")
    ]
    cases += ["strict-x32-float32", "jax-cpu-float64", "jax-cpu-float32", "jax-cpux32-float32"]
    cases += ["torch-gpulike-float32"]
    if find_spec("torch") and __import__("torch").cuda.is_available():
        cases += ["torch-cuda-float64", "torch-cuda-float32"]
    if find_spec("jax") and __import__("jax").default_backend() == "gpu":
        cases += ["jax-cuda-float64", "jax-cuda-float32", "jax-cudax32-float32"]
    if find_spec("cupy") and __import__("cupy").is_available():
        cases += ["cupy-cuda-float64", "cupy-cuda-float32"]
    return cases


class Library:
    def __init__(self, case):
        self.name, place, dtype = case.split("-")
        self.dtype = np.dtype(dtype)
        self.like_gpu = place == "gpulike"
        self.single = dtype == "float32"
        self.has_float64 = not place.endswith("x32")
        self.tol = 1e-4 if self.single else 1e-11
        self.module = pytest.importorskip(
            {"jax": "jax.numpy", "strict": "array_api_strict"}.get(self.name, self.name)
        )
        self.device = None
        if self.name == "torch":
            self.device = "cpu" if place == "gpulike" else place
        elif self.name == "strict":
            self.device = self.module.Device(place if self.has_float64 else "no_float64")
        elif self.name == "jax":
            self.device = __import__("jax").devices(place.removesuffix("x32"))[0]

    @contextlib.contextmanager
    def scope(self):
        if self.like_gpu:
            with mock.patch.multiple("anylinreg._backends.torch.Torch", **ACCELERATOR):
                yield
            return
        if self.name != "jax":
            yield
            return
        import jax

        jax.config.update("jax_enable_x64", self.has_float64)
        yield
        jax.config.update("jax_enable_x64", False)

    def stored(self, values):
        """The float64 values that `self(values)` holds."""
        return np.asarray(values).astype(self.dtype).astype(np.float64)

    def __call__(self, values, dtype=None):
        """Values on this library and device; read-only on NumPy, since inputs must not change."""
        values = np.array(values, dtype=dtype or self.dtype)
        if self.name == "numpy":
            values.flags.writeable = False
            return values
        if self.name == "jax":
            return __import__("jax").device_put(values, self.device)
        return self.module.asarray(
            values, **({} if self.device is None else {"device": self.device})
        )

    def host(self, array):
        """A result as NumPy, having checked that it stayed in this library and on its device."""
        home = self(0.0)
        if self.name == "numpy":
            assert isinstance(array, np.ndarray | np.generic)
            return np.asarray(array)
        assert type(array) is type(home)
        assert array.device == home.device
        if self.name == "torch":
            return array.numpy(force=True)
        if self.name == "cupy":
            return array.get()
        return np.asarray(array) if self.name == "jax" else np.from_dlpack(array, device="cpu")

    def close(self, array, expected, tol=None):
        """Assert a result's shape, and its error relative to the largest expected value."""
        got, expected = self.host(array), np.asarray(expected, dtype=float)
        assert got.shape == expected.shape
        size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(got, expected, rtol=0, atol=(tol or self.tol) * size)
