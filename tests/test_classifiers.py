"""The ridge classifiers, beside scikit-learn's."""

import numpy as np
import pytest
from scipy import sparse

from anylinreg import sklearn as ours

datasets, theirs = map(pytest.importorskip, ["sklearn.datasets", "sklearn.linear_model"])

X, DIGIT = (values[:400] for values in datasets.load_digits(return_X_y=True))
LABELS = {
    "digits": DIGIT,
    "text": np.array(["odd", "even"])[(DIGIT % 2 == 0) * 1],
    "several": np.column_stack([DIGIT > 4, DIGIT % 3 == 0]) * 1,
}
ALPHAS = [0.1, 100, 1e4]


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("RidgeClassifier", {"alpha": 3.0}),
        ("RidgeClassifierCV", {"alphas": ALPHAS, "store_cv_results": True}),
        ("RidgeClassifierCV", {"alphas": ALPHAS, "cv": 3}),
        ("RidgeClassifierCV", {"alphas": ALPHAS, "cv": 3, "scoring": "f1_macro"}),
    ],
)
def test_like_scikit_learn(name, options, class_weight, labels):
    y, weights = LABELS[labels], 1 + np.arange(400) % 3
    found, right = (
        getattr(module, name)(class_weight=class_weight, **options).fit(X, y, weights)
        for module in (ours, theirs)
    )
    for attribute in "coef_", "intercept_", "alpha_", "best_score_", "cv_results_":
        if hasattr(right, attribute):
            values = getattr(found, attribute), getattr(right, attribute)
            np.testing.assert_allclose(*values, atol=1e-7, strict=True)
    np.testing.assert_array_equal(found.predict(X), right.predict(X))
    np.testing.assert_array_equal(found.classes_, right.classes_)
    assert found.score(sparse.csr_array(X), y) == right.score(X, y)


@pytest.mark.parametrize("labels", ["digits", "text"])
def test_leave_one_out_scores_the_true_labels(labels):
    rows, y = X[:60], LABELS[labels][:60]
    found = ours.RidgeClassifierCV([100], scoring="accuracy").fit(rows, y)
    fits = (
        theirs.RidgeClassifier(100).fit(np.delete(rows, i, 0), np.delete(y, i)) for i in range(60)
    )
    assert found.best_score_ == np.mean(
        [fit.predict(rows)[i] == y[i] for i, fit in enumerate(fits)]
    )


@pytest.mark.parametrize(
    "estimator",
    [ours.RidgeClassifier(class_weight={0: 3}), ours.RidgeClassifierCV(ALPHAS, cv=3)],
    ids=["one", "folds"],
)
def test_tensors_stay_on_their_device(xp, estimator):
    right = estimator.fit(X, DIGIT).predict(X)
    estimator.fit(xp(X), xp(DIGIT, np.int32))
    assert xp.host(estimator.coef_).dtype == xp.dtype
    assert (xp.host(estimator.predict(xp(X))) == right).all()
    assert estimator.score(xp(X), xp(DIGIT, np.int32)) == np.mean(right == DIGIT)
    assert set(estimator.fit(xp(X), LABELS["text"] == "odd").classes_) == {False, True}
