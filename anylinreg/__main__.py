"""One small fit on each installed backend and device; or, with --gpu, a check of each GPU."""

import argparse
import os

import numpy as np

from . import GradientDescent, __version__, fit
from ._backends.installed import installed_backends
from ._gpu_report import report
from ._model.display import text_table


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m anylinreg", description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="check every solver, and time two fits")
    parser.add_argument(
        "--share",
        type=float,
        default=1.0,
        help="of the rows to time: 1 takes 10 GB, and lstsq more",
    )
    arguments = parser.parse_args()
    if arguments.gpu:
        check_gpus(arguments.share)
    else:
        fit_a_line()


def check_gpus(share: float) -> None:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would leave torch nothing
    print(f"anylinreg {__version__}\n")
    reports = []
    for name, backend in installed_backends():
        if not backend.on_host:
            reports.append(report(name, backend, share))
            print(reports[-1], end="\n\n", flush=True)
    if not reports:
        raise SystemExit("No GPU was found. Install a build of torch, JAX or CuPy that has one.")
    if any("FAILED" in text for text in reports):
        raise SystemExit("Some checks failed. Please send us this report.")


def fit_a_line() -> None:
    x = np.linspace(0, 10, 60)
    y = 3 * x + 7 + np.random.RandomState(42).normal(0, 2, 60)
    table = [["backend", "dtype", "closed form", "descent", "epochs", "R2"]]
    for name, backend in installed_backends():
        data = backend.from_host(x), backend.from_host(y)
        exact, descent = fit(*data), fit(*data, solver=GradientDescent())
        assert descent.history is not None
        lines = [f"{float(m.coef):.5f} x + {float(m.intercept):.5f}" for m in (exact, descent)]
        dtype, score = str(exact.coef.dtype).rpartition(".")[2], float(exact.score(*data))
        table.append([name, dtype, *lines, str(descent.history.n_epochs), f"{score:.4f}"])
    print("y = 3x + 7 + noise, 60 rows\n")
    print(text_table(table))


if __name__ == "__main__":
    main()
