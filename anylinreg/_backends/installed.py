"""Find the array libraries and devices that this machine has."""

from collections.abc import Iterator
from importlib.util import find_spec

from . import NUMPY, backend_for
from .standard import Backend


def installed_backends() -> Iterator[tuple[str, Backend]]:
    """Each library on the CPU and on its first accelerator, with a name to print."""
    yield "numpy cpu", NUMPY
    if find_spec("torch"):
        import torch

        for device in filter(None, ["cpu", torch.accelerator.current_accelerator(True)]):
            yield f"torch {device}", backend_for(torch, device)
    if find_spec("jax"):
        import jax

        for device in dict.fromkeys([jax.devices("cpu")[0], jax.devices()[0]]):
            yield f"jax {device.platform}", backend_for(jax, device)
    if find_spec("cupy"):
        import cupy

        if cupy.is_available():
            yield "cupy cuda", backend_for(cupy)
