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

ENOUGH = 1e-3
"""The error within which a peer's setting counts."""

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
    """The first is the usual one, with its defaults."""

    @property
    def fastest(self):
        """Of the peers that are accurate enough; or if none is, of all."""
        accurate = [name for name, peer in self.peers.items() if peer.error <= ENOUGH]
        return min(accurate or self.peers, key=lambda name: self.peers[name].seconds)

    def ratio(self, peer=None):
        """How many times as fast as a peer we are; by default, as the fastest."""
        return self.peers[peer or self.fastest].seconds / self.ours.seconds


def with_tolerances(name, call, loosest=1, tightest=10):
    """A peer with its default, and with the loosest `tol` at which it is accurate enough."""
    tolerances = (10.0**-digits for digits in range(loosest, tightest + 1))
    ladder = {f"{name}, tol={tol:.0e}": functools.partial(call, tol=tol) for tol in tolerances}
    return {name: call, f"{name}, tuned": ladder}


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

    def on_each_library(self, name, ours, plain, *arrays, **checks):
        """`ours(*arrays)` on torch and on JAX, beside their own `plain(xp, *arrays)`. That runs in
        the dtype of the data, and in float64."""
        if not self.wants(name):
            return
        for library in ("torch", "jax"):
            solve = _in_library(library, plain)
            peers = {
                f"{library}, {np.dtype(dtype)}": self.within(
                    library, solve, *(values.astype(dtype) for values in arrays)
                )
                for dtype in dict.fromkeys([arrays[0].dtype, np.dtype(float)])
            }
            self.compare(name, {library: self.within(library, ours, *arrays)}, peers, **checks)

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
        or a function from an answer to its error. A peer may be a dict of settings, of which the
        first that is accurate enough is timed.
        """
        if not self.wants(name) or not (self.cpu or isinstance(ours, dict)):
            return
        if not self.results:
            print(HEADER)
        error_of = right if callable(right) else functools.partial(relative_error, right)

        def measure(call, patience):
            seconds, answer = self.time(call, patience)
            return Timing(seconds, float(error_of(host(answer))))

        def tuned(ladder):
            found = (name for name, call in ladder.items() if error_of(host(call())) <= ENOUGH)
            return (name := next(found, list(ladder)[-1])), ladder[name]

        settings = (tuned(v) if isinstance(v, dict) else (k, v) for k, v in peers.items())
        theirs = {peer: measure(call, 2) for peer, call in settings}
        least = self.time(floor)[0] if floor else None
        for interface, call in (ours if isinstance(ours, dict) else {"numpy": ours}).items():
            result = Result(self.feature, name, interface, measure(call, math.inf), theirs)
            self.results.append(result)
            peak = self.peak(call) if self.cpu and result.ours.seconds < 2 else None
            print(row(result, peak, least), flush=True)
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


def _in_library(library, plain):
    if library == "torch":
        import torch

        return functools.partial(plain, torch)
    import jax

    return jax.jit(functools.partial(plain, jax.numpy))


def row(result, peak, floor):
    seconds = result.ours.seconds
    peers = ", ".join(
        f"{name} {ms(peer.seconds)} ({times(peer.seconds / seconds)}; {peer.error:.0e})"
        for name, peer in sorted(result.peers.items(), key=lambda item: item[1].seconds)
    )
    cells = [
        title(result),
        ms(seconds),
        f"{result.ours.error:.0e}",
        "" if peak is None else f"{peak / 1e6:.0f}",
        peers,
    ]
    return f"| {' | '.join(cells)} | {f'{ms(floor)} ({seconds / floor:.2f}x)' if floor else ''} |"


def title(result):
    return result.case + ("" if result.interface == "numpy" else f", {result.interface}")


def times(ratio):
    return f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 0.1 else 2}f}x"


def host(values):
    return values.numpy(force=True) if hasattr(values, "is_cuda") else np.asarray(values)


def error_of_fit(X, right):
    """A function of coefficients, (p,) or (p, k): the relative error of their fitted values.
    Dependent columns leave the coefficients themselves in doubt."""
    X = X.astype(float)

    def fitted(coef):
        return (values := X @ coef) - values.mean(axis=0)

    return lambda coef: relative_error(fitted(right), fitted(np.reshape(coef, right.shape)))


def relative_error(right, answer):
    return np.linalg.norm(np.ravel(answer) - np.ravel(right)) / np.linalg.norm(right)


def ms(seconds):
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:,.0f}"
