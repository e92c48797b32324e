"""`python -m anylinreg`: one small fit on each installed backend and device."""

import numpy as np

from . import GradientDescent, fit
from ._backends.installed import installed_backends
from ._model.display import text_table


def main() -> None:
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
