"""`python -m anylinreg`: one small fit on each installed backend and device."""

import numpy as np

from . import fit
from ._backends.installed import installed_backends
from ._core.display import text_table


def main() -> None:
    x = np.linspace(0, 10, 60)
    y = 3 * x + 7 + np.random.RandomState(42).normal(0, 2, 60)
    table = [["backend", "dtype", "slope", "intercept", "R2"]]
    for name, backend in installed_backends():
        data = backend.from_host(x), backend.from_host(y)
        model = fit(*data)
        figures = model.coef, model.intercept, model.score(*data)
        dtype = str(model.coef.dtype).rpartition(".")[2]
        table.append([name, dtype, *(f"{float(figure):.6f}" for figure in figures)])
    print("y = 3x + 7 + noise, 60 rows\n")
    print(text_table(table))


if __name__ == "__main__":
    main()
