"""Ordinary scripts, run with scikit-learn's estimators and with ours."""

import pickle

import numpy as np
import pytest
from oracle import problem

pd = pytest.importorskip("pandas")
pytest.importorskip("sklearn")

from sklearn import compose, ensemble, feature_selection, preprocessing  # noqa: E402
from sklearn import linear_model as theirs  # noqa: E402
from sklearn.feature_extraction.text import TfidfVectorizer  # noqa: E402
from sklearn.model_selection import GridSearchCV  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402

from anylinreg import sklearn as ours  # noqa: E402

X, y = problem(80, 6)
X = np.c_[X, np.random.default_rng(5).normal(size=(80, 3))]


def text_into_a_search(m, words=300):
    rng = np.random.default_rng(0)
    documents, worth = rng.integers(0, words, (120, 60)), rng.normal(size=words)
    texts = [" ".join(f"w{word}" for word in document) for document in documents]
    pipeline = make_pipeline(TfidfVectorizer(), m.Ridge(tol=1e-12))
    search = GridSearchCV(pipeline, {"ridge__alpha": [0.1, 10]}, cv=2)
    search.fit(texts, worth[documents].sum(axis=1))
    return np.r_[search.cv_results_["mean_test_score"], search.predict(texts)]


def a_large_vocabulary(m):
    return text_into_a_search(m, words=20_000)


def one_hot_columns(m):
    frame = pd.DataFrame({"town": np.arange(80) % 20, "kind": list("abcd" * 20), "area": X[:, 0]})
    encoder = compose.ColumnTransformer(
        [("categories", preprocessing.OneHotEncoder(), ["town", "kind"])], remainder="passthrough"
    )
    line = m.LinearRegression()
    line.tol = 1e-14
    return np.r_[make_pipeline(encoder, line).fit(frame, y).predict(frame), line.coef_]


def select_from_model(m):
    return feature_selection.SelectFromModel(m.LassoCV()).fit(X, y).get_support()


def recursive_elimination(m):
    return feature_selection.RFE(m.LinearRegression(), n_features_to_select=2).fit(X, y).ranking_


def transformed_target(m):
    model = compose.TransformedTargetRegressor(m.Ridge(), func=np.log, inverse_func=np.exp)
    return model.fit(X, np.exp(y / 10)).predict(X)


def stacking(m):
    first = [("lasso", m.Lasso(0.3, tol=1e-12)), ("median", m.QuantileRegressor(alpha=0.01))]
    return ensemble.StackingRegressor(first, m.RidgeCV(), cv=3).fit(X[:78], y[:78]).predict(X)


def pickled_from_two_processes(m):
    search = GridSearchCV(m.ElasticNet(tol=1e-12), {"alpha": [0.01, 1]}, cv=2, n_jobs=2)
    return pickle.loads(pickle.dumps(search.fit(X, y))).predict(X)


def ransac_with_min_samples(m):
    ransac = theirs.RANSACRegressor(m.LinearRegression(), min_samples=10, random_state=0)
    return ransac.fit(X, y).predict(X)


@pytest.mark.filterwarnings("ignore::anylinreg.RankWarning")
@pytest.mark.parametrize(
    "script",
    [
        text_into_a_search,
        a_large_vocabulary,
        one_hot_columns,
        select_from_model,
        recursive_elimination,
        transformed_target,
        stacking,
        pickled_from_two_processes,
        ransac_with_min_samples,
    ],
)
def test_only_the_import_changes(script):
    np.testing.assert_allclose(script(ours), script(theirs), rtol=1e-6, atol=1e-6)
