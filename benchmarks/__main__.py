"""Time anylinreg beside its peers, check every answer, and print Markdown tables."""

import argparse
import importlib
import os
import warnings

from . import summary
from .harness import Bench

SUITES = [
    "closed_form",
    "searches",
    "lasso",
    "robust",
    "descent",
    "many",
    "inference",
    "streams",
    "predictions",
    "transforms",
    "growth",
    "accuracy",
]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="suite", help=f"any of {', '.join(SUITES)}; default: all"
    )
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--only", default="", help="run only the cases whose name has this text")
    parser.add_argument(
        "--publish", action="store_true", help="run nothing: put the last results in the manual"
    )
    arguments = parser.parse_args()
    if arguments.publish:
        summary.publish(SUITES[:-2])  # the last two have no peers to time
        return
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suites {sorted(unknown)}")
    if any(name.startswith("OPENBLAS_") for name in os.environ):
        print("OPENBLAS_* variables are set, and may slow NumPy. Unset them for fair figures.")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for suite in arguments.suites or SUITES:
        print(f"\n## {suite}, {arguments.device}\n")
        bench = Bench(arguments.device, arguments.only)
        module = importlib.import_module(f"benchmarks.{suite}")
        warnings.simplefilter("ignore")  # after the peers have set their own filters
        module.run(bench)
        if bench.cpu:
            summary.keep(suite, bench.results, whole=not arguments.only)


if __name__ == "__main__":
    main()
