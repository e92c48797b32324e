"""Run scikit-learn's installed tests of its linear models, with our estimators under its names.

    python -m benchmarks.sklearn_tests [arguments for pytest, such as -k ridge]

A case counts if it calls `fit` on one of ours. Those that fail are listed by test and message.
"""

import collections
import functools
import re
import sys

import pytest
from sklearn import linear_model

from anylinreg import sklearn as ours

MODULES = ["test_base", "test_ridge", "test_coordinate_descent", "test_common", "test_quantile"]


class Swap:
    """A pytest plugin that puts our estimators in place, and tallies the cases that fit one."""

    def __init__(self):
        self.fitted, self.outcomes = False, collections.defaultdict(collections.Counter)
        self.failures = collections.Counter()

    def pytest_configure(self):
        for name in set(ours.__all__) & set(linear_model.__all__):
            estimator = getattr(ours, name)
            estimator.fit = self.watched(estimator.fit)
            setattr(linear_model, name, estimator)

    def watched(self, fit):
        @functools.wraps(fit)
        def run(*args, **kwargs):
            self.fitted = True
            return fit(*args, **kwargs)

        return run

    def pytest_runtest_setup(self):
        self.fitted = False

    def pytest_runtest_makereport(self, item, call):
        if call.when != "call" or not self.fitted:
            return
        error = call.excinfo
        if error and error.errisinstance((pytest.skip.Exception, pytest.xfail.Exception)):
            return
        self.outcomes[item.module.__name__.rpartition(".")[2]][error is None] += 1
        if error:
            message = re.sub(r"\s+", " ", f"{error.typename}: {error.value}")
            self.failures[item.originalname, re.sub(r"\d[\d.e+-]*", "#", message)[:110]] += 1

    def report(self):
        print("\n| Test | Cases | Failure |\n|---|--:|---|")
        for (test, message), count in sorted(self.failures.items()):
            print(f"| {test} | {count} | {message} |")
        print("\n| Module | Pass | Of | Share |\n|---|--:|--:|--:|")
        every = sum(self.outcomes.values(), collections.Counter())
        for module, tally in [*self.outcomes.items(), ("all", every)]:
            share = tally[True] / max(tally.total(), 1)
            print(f"| {module} | {tally[True]} | {tally.total()} | {share:.1%} |")


def main():
    swap, modules = Swap(), [f"sklearn.linear_model.tests.{name}" for name in MODULES]
    # Our own settings, which make every warning an error, are not for these tests.
    options = ["-o", "addopts=", "-o", "filterwarnings=ignore", "-p", "no:cacheprovider"]
    pytest.main([*options, "-q", "--tb=no", "-rN", "--pyargs", *modules, *sys.argv[1:]], [swap])
    swap.report()


if __name__ == "__main__":
    main()
