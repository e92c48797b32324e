"""Correct digits on NIST's sets, and error against the condition number, beside the peers."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import anylinreg as alr

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
import oracle  # noqa: E402


def with_ones(solve):
    def fit(X, y, intercept):
        found = solve(np.column_stack([np.ones_like(y), X]) if intercept else X, y)
        return found if intercept else np.r_[0, found]

    return fit


def sklearn(**options):
    def fit(X, y, intercept):
        model = LinearRegression(fit_intercept=intercept, **options).fit(X, y)
        return np.r_[model.intercept_, model.coef_]

    return fit


SOLVERS = {
    "anylinreg": lambda X, y, intercept: oracle.parameters(alr.fit(X, y, fit_intercept=intercept)),
    "scikit-learn": sklearn(),
    "scikit-learn, tol=0": sklearn(tol=0),
    "statsmodels, QR": with_ones(lambda X, y: sm.OLS(y, X).fit(method="qr").params),
    "numpy lstsq": with_ones(lambda X, y: np.linalg.lstsq(X, y)[0]),
}


def nist_table():
    print(f"| Correct digits | {' | '.join(oracle.NIST)} |\n|---|{'--:|' * len(oracle.NIST)}")
    sets = [oracle.nist(name) for name in oracle.NIST]
    for name, solve in SOLVERS.items():
        digits = [
            oracle.digits(solve(X, y, ones)[1 - ones :], certified["coefficients"])
            for X, y, ones, certified in sets
        ]
        print(f"| {name} | {' | '.join(f'{max(0, value):.1f}' for value in digits)} |")


def picture(path):
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    for ax, dtype, decades in zip(axes, ("float64", "float32"), (10, 4), strict=True):
        conditions, errors = np.logspace(0, decades, 11), {name: [] for name in SOLVERS}
        for condition in conditions:
            X, y = (values.astype(dtype) for values in oracle.conditioned(condition, noise=0.1))
            right = oracle.exact(X, y)[0]
            for name, solve in SOLVERS.items():
                errors[name].append(max(oracle.normwise(solve(X, y, True)[1:], right, X), 1e-17))
        for name, values in errors.items():
            ax.loglog(
                conditions, values, ".-", label=name, linewidth=2.5 if name == "anylinreg" else 1
            )
        ax.set(title=dtype, xlabel="condition number", ylabel="error of the coefficients")
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    figure.savefig(path, dpi=90)
    print(f"\nWrote {path.relative_to(ROOT)}")


def run(bench):
    if not bench.cpu:
        return
    if oracle.SHARED.exists():
        nist_table()
    else:
        print("NIST's data is not in ../shared/data, so its table is left out.")
    picture(ROOT / "docs" / "pictures" / "accuracy.png")
