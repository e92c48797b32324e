"""JAX's first calls, each in a fresh process; and fits under vmap, grad and autograd."""

import functools
import json
import math
import subprocess
import sys
import time

import numpy as np

import anylinreg as alr

from . import networks
from .harness import ms


def ridge_by_hand(xp, X, y, l2=0.1):
    X, y = X - X.mean(axis=-2, keepdims=True), y - y.mean(axis=-2, keepdims=True)
    ridge = l2 * X.shape[-2] * xp.eye(X.shape[-1], device=getattr(X, "device", None))
    return xp.linalg.solve(X.mT @ X + ridge, X.mT @ y)


def ridge(X, y):
    return alr.fit(X, y, l2=0.1).coef


def normal(*shapes):
    return [np.random.default_rng(0).normal(size=shape).astype("f4") for shape in shapes]


def first_calls(name, device):
    """The seconds and compilations of some calls in a row. Run it in a fresh process."""
    import jax
    import jax.numpy as jnp

    def put(arrays):
        return jax.device_put(tuple(arrays), jax.devices(device)[0])

    def trained(solve):
        return jax.jit(jax.grad(lambda X, y: (jax.vmap(solve)(X, y) ** 2).sum()))

    sizes = [put(normal((n, 5), n)) for n in (200, 201)]
    descent = alr.GradientDescent()
    call, inputs = {
        "lstsq": (lambda X, y: jnp.linalg.lstsq(X, y)[0], sizes),
        "fit": (lambda X, y: alr.fit(X, y).coef, sizes),
        "fit_cv": (lambda X, y: alr.fit_cv(X, y).model.coef, sizes),
        "descent": (lambda X, y: alr.fit(X, y, solver=descent).coef, sizes),
        "stream of 20 lengths": (
            lambda *chunks: alr.compress_stream(chunks).factor,
            [[put(normal((n, 5), n)) for n in range(start, start + 20)] for start in (100, 120)],
        ),
        "eager vmap": (
            lambda X, y: jax.vmap(alr.fit)(X, y).coef,
            [put(normal((3, 60, 4), (3, 60)))] * 2,
        ),
        "jit(grad(vmap))": (trained(ridge), [put(normal((16, 100, 64), (16, 100, 5)))] * 2),
        "jit(grad(vmap)) by hand": (
            trained(lambda X, y: ridge_by_hand(jnp, X, y)),
            [put(normal((16, 100, 64), (16, 100, 5)))] * 2,
        ),
    }[name]
    events, found = [], []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append(event)
    )
    for arguments in inputs:
        events.clear()
        start = time.perf_counter()
        call(*arguments).block_until_ready()
        found.append((time.perf_counter() - start, sum("backend_compile" in e for e in events)))
    return found


FIRST = ["lstsq", "fit", "fit_cv", "descent", "stream of 20 lengths", "eager vmap"]
FIRST += ["jit(grad(vmap))", "jit(grad(vmap)) by hand"]


def run(bench):
    print("| JAX | first call, ms | programs | next call, ms | programs |\n|---|--:|--:|--:|--:|")
    for name in filter(bench.wants, FIRST):
        command = [sys.executable, "-m", __name__, name, bench.device]
        calls = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        print(f"| {name} | {' | '.join(f'{ms(s)} | {count}' for s, count in calls)} |", flush=True)
    print()
    bench.feature = "Differentiating a fit"
    training_steps(bench)


def training_steps(bench):
    import jax
    import jax.numpy as jnp
    import torch

    states = networks.layers()[0]
    for *rows, p in [(256, 64), (2048, 128), (16, 100, 64)]:
        shape, own = (*rows, p), states[:, : math.prod(rows)]
        data = own[3, :, :p].reshape(shape), own[5, :, -5:].reshape(*rows, 5)
        with bench.on("torch", "float32") as move:
            X, y = map(move, data)
            X.requires_grad_()

            def step(solve, X=X, y=y):
                return torch.autograd.grad(solve(X, y).square().sum(), X)[0]

            peers = {"by hand": functools.partial(step, functools.partial(ridge_by_hand, torch))}
            wide = X.detach().double().requires_grad_(), y.double()
            right = step(functools.partial(ridge_by_hand, torch), *wide).numpy(force=True)
            name = f"training step, distilgpt2, {' × '.join(map(str, shape))}"
            bench.compare(
                name, {"torch": functools.partial(step, ridge)}, peers, right=right, tol=1e-4
            )
        with bench.on("jax", "float32") as move:
            X, y = map(move, data)
            ours, theirs = (
                jax.jit(jax.grad(lambda X, y, solve=solve: (solve(X, y) ** 2).sum()))
                for solve in (ridge, lambda X, y: ridge_by_hand(jnp, X, y))
            )
            peers = {"by hand": lambda f=theirs, X=X, y=y: f(X, y)}
            bench.compare(
                name, {"jax": functools.partial(ours, X, y)}, peers, right=right, tol=1e-4
            )


if __name__ == "__main__":
    print(json.dumps(first_calls(*sys.argv[1:])))
