"""Timing, memory and checking for one case: our call, its peers and its floor."""

import contextlib
import dataclasses
import functools
import math
import sys
import threading
import time
import tracemalloc

import numpy as np
import psutil

HEADER = """\
| Case | ours, ms | error | peak MB | peers: ms (times ours; error) | floor: ms (ours over it) |
|---|--:|--:|--:|---|---|"""


@dataclasses.dataclass
class Timing:
    seconds: float
    error: float


@dataclasses.dataclass
class Result:
    feature: str
    case: str
    interface: str
    ours: Timing
    peers: dict[str, Timing]

    @property
    def fastest(self):
        return min(self.peers, key=lambda peer: self.peers[peer].seconds)

    @property
    def ratio(self):
        """How many times as fast as the fastest peer we are."""
        return self.peers[self.fastest].seconds / self.ours.seconds


class Bench:
    def __init__(self, device, only):
        self.device, self.only = device, only
        self.cpu = device == "cpu"
        self.feature = None
        """The row of the summary that the next cases belong to."""
        self.results = []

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

    def everywhere(self, call, *arrays):
        """`call(*arrays)` on each library, as `compare` takes it."""
        return {library: self.within(library, call, *arrays) for library in self.libraries()}

    def within(self, library, call, *arrays):
        """`call(*arrays)` on one library. They are moved there once, when it is warmed up."""
        moved = []

        def run():
            with self.on(library, arrays[0].dtype) as move:
                moved.extend(() if moved else map(move, arrays))
                return call(*moved)

        return run

    def compare(self, name, ours, peers, *, right, tol, floor=None):
        """Print a row for our call, or for each in a dict of them by interface.

        Each call returns its answer, and ours must be within `tol` of `right`. That is an array,
        or a function from an answer to its error.
        """
        if not self.wants(name):
            return
        if not self.results:
            print(HEADER)
        error_of = right if callable(right) else functools.partial(relative_error, right)

        def measure(call, patience):
            seconds, answer = self.time(call, patience)
            return Timing(seconds, float(error_of(host(answer))))

        theirs = {peer: measure(call, 4) for peer, call in peers.items()}
        least = self.time(floor)[0] if floor else None
        for interface, call in (ours if isinstance(ours, dict) else {"numpy": ours}).items():
            result = Result(self.feature, name, interface, measure(call, math.inf), theirs)
            self.results.append(result)
            print(row(result, self.peak(call) if self.cpu else 0, least), flush=True)
            if not result.ours.error <= tol:
                raise SystemExit(f"{name}: our error is {result.ours.error:.1e}, above {tol:.0e}")

    def time(self, call, patience=math.inf):
        """The best time after a warm-up, over about half a second, and the call's answer.

        A first call of more than `patience` seconds is not repeated.
        """
        time.sleep(0.2 * self.cpu)  # the threads of the library before must stop spinning
        times = []
        while len(times) < 2 or (sum(times[1:]) < (0.4 if self.cpu else 0.2) and len(times) < 200):
            start = time.perf_counter()
            answer = self.finish(call())
            times.append(time.perf_counter() - start)
            if times[0] > patience:
                break
        return min(times), answer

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


def row(result, peak, floor):
    seconds = result.ours.seconds
    peers = ", ".join(
        f"{name} {ms(peer.seconds)} ({times(peer.seconds / seconds)}; {peer.error:.0e})"
        for name, peer in sorted(result.peers.items(), key=lambda item: item[1].seconds)
    )
    cells = [title(result), ms(seconds), f"{result.ours.error:.0e}", f"{peak / 1e6:.0f}", peers]
    return f"| {' | '.join(cells)} | {f'{ms(floor)} ({seconds / floor:.2f}x)' if floor else ''} |"


def title(result):
    return result.case + ("" if result.interface == "numpy" else f", {result.interface}")


def times(ratio):
    return f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 0.1 else 2}f}x"


def host(values):
    return values.numpy(force=True) if hasattr(values, "is_cuda") else np.asarray(values)


def relative_error(right, answer):
    return np.linalg.norm(np.ravel(answer) - np.ravel(right)) / np.linalg.norm(right)


def ms(seconds):
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:,.0f}"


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
