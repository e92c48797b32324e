"""Timing, memory and checking for one case: our call, its peers and its floor."""

import contextlib
import functools
import sys
import threading
import time
import tracemalloc

import numpy as np
import psutil


class Bench:
    def __init__(self, device, only):
        self.device, self.only = device, only
        self.cpu = device == "cpu"
        self.started = False

    def wants(self, name):
        return self.only in name

    def libraries(self):
        return ["numpy", "torch", "jax"] if self.cpu else ["torch", "jax"]

    @contextlib.contextmanager
    def on(self, library, dtype="float64"):
        """Yield a function that moves NumPy data to a library. JAX has x64 for float64 only."""
        if library == "numpy":
            yield lambda values: np.asarray(values, dtype)
        elif library == "torch":
            import torch

            yield lambda values: torch.asarray(np.asarray(values, dtype), device=self.device)
        else:
            import jax

            with (
                jax.enable_x64(np.dtype(dtype) == np.float64),
                jax.default_matmul_precision("highest"),
            ):
                yield lambda values: jax.device_put(
                    np.asarray(values, dtype), jax.devices(self.device)[0]
                )

    def compare(self, name, ours, peers, *, right, tol, floor=None):
        """Print one row. Each call returns its answer; ours must be within `tol` of `right`.

        `right` is an array, or a function from an answer to its error.
        """
        if not self.wants(name):
            return
        if not self.started:
            print(
                "| Case | ours, ms | error | peak MB | peers: ms (times ours; error) | floor: ms "
                "(ours over it) |"
            )
            print("|---|--:|--:|--:|---|---|")
            self.started = True
        error_of = right if callable(right) else functools.partial(relative_error, right)
        seconds, answer = self.time(ours)
        error = error_of(host(answer))
        cells = []
        for peer, call in peers.items():
            theirs, answer = self.time(call)
            ratio = f"{theirs / seconds:.{1 if theirs > seconds / 10 else 2}f}x"
            cells.append((theirs, f"{peer} {ms(theirs)} ({ratio}; {error_of(host(answer)):.0e})"))
        least = self.time(floor)[0] if floor else None
        peak = f"{self.peak(ours) / 1e6:.0f}" if self.cpu else ""
        print(
            f"| {name} | {ms(seconds)} | {error:.0e} | {peak} | "
            f"{', '.join(text for _, text in sorted(cells))} | "
            + (f"{ms(least)} ({seconds / least:.2f}x) |" if floor else "|"),
            flush=True,
        )
        if not error <= tol:
            raise SystemExit(f"{name}: our error is {error:.1e}, above {tol:.0e}")

    def time(self, call):
        """The best time after a warm-up, over about a second, and the call's answer."""
        time.sleep(0.3 * self.cpu)  # the threads of the library before must stop spinning
        times = []
        while len(times) < 2 or (sum(times[1:]) < (0.7 if self.cpu else 0.2) and len(times) < 300):
            start = time.perf_counter()
            answer = self.finish(call())
            times.append(time.perf_counter() - start)
        return min(times[1:]), answer

    def finish(self, answer):
        if not self.cpu and "torch" in sys.modules:
            sys.modules["torch"].cuda.synchronize()
        return answer.block_until_ready() if hasattr(answer, "block_until_ready") else answer

    def peak(self, call):
        """The larger of Python's traced peak and the growth of the process during a call."""
        process, done = psutil.Process(), threading.Event()
        sizes = [process.memory_info().rss]

        def watch():
            while not done.wait(0.002):
                sizes.append(process.memory_info().rss)

        watcher = threading.Thread(target=watch)
        tracemalloc.start()
        watcher.start()
        self.finish(call())
        done.set()
        watcher.join()
        traced = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return max(traced, max(sizes) - sizes[0])


def host(values):
    return values.numpy(force=True) if hasattr(values, "is_cuda") else np.asarray(values)


def relative_error(right, answer):
    return np.linalg.norm(np.ravel(answer) - np.ravel(right)) / np.linalg.norm(right)


def ms(seconds):
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:.0f}"


def planted(n, p, dtype="float64", *, k=None, condition=1, offset=0.0, seed=0):
    """Noisy data whose least-squares coefficients are known exactly.

    Each row comes twice, with opposite noise. Values lie on a grid, so y is stored exactly.
    """
    rng = np.random.default_rng(seed)
    X = np.empty((n, p), dtype)
    half, grid = X[: n // 2], 2.0 ** (-12 if X.itemsize == 4 else -38)
    rng.standard_normal(out=half, dtype=dtype)
    if condition > 1:
        half[:] = half @ (
            np.geomspace(1, 1 / condition, p)[:, None] * np.linalg.qr(rng.normal(size=(p, p)))[0]
        ).astype(dtype)
    half[:] = np.round((half + offset) / grid) * grid
    X[n // 2 :] = half
    coef = rng.choice([-2, -1, 1, 2], (p, k) if k else p).astype(dtype)
    noise = (np.round(rng.normal(size=(n // 2, *coef.shape[1:])) / grid) * grid).astype(dtype)
    return X, X @ coef + 3 + np.concatenate([noise, -noise]), coef
