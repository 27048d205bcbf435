"""The estimators behave as scikit-learn's own do."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.datasets import load_diabetes, load_iris
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks

import coverset as cs


@pytest.mark.filterwarnings("ignore::coverset.CoverageWarning")
@parametrize_with_checks(
    [
        cs.ConformalRegressor(effort="fast"),
        cs.ConformalRegressor(LinearRegression(), effort="fast"),
        cs.ConformalRegressor(Ridge(), cv=3),
        cs.ConformalClassifier(effort="fast"),
        cs.ConformalClassifier(LogisticRegression()),
    ]
)
def test_check_estimator(estimator, check):
    check(estimator)


def test_cross_validation_with_the_scorers():
    X, y = load_diabetes(return_X_y=True)
    model = cs.ConformalRegressor(Ridge(0.1), nonconformity="absolute")
    scorers = {
        "coverage": cs.coverage_scorer(alpha=0.2),
        "size": cs.size_scorer(alpha=0.2),
        "score": cs.interval_score_scorer(alpha=0.2),
    }
    found = cross_validate(model, X, y, scoring=scorers)
    assert 0.72 < found["test_coverage"].mean() < 0.88
    assert (found["test_score"] < found["test_size"]).all()
    assert (found["test_size"] < 0).all()
    assert cross_val_score(model, X, y).mean() > 0.4


def test_a_search_tunes_the_model_and_the_score():
    X, y = load_iris(return_X_y=True)
    model = cs.ConformalClassifier(GaussianNB(), nonconformity=cs.RAPS(0.0, 1, randomized=False))
    grid = {"estimator__var_smoothing": [1e-9, 1.0], "nonconformity__penalty": [0.0, 0.5]}
    search = GridSearchCV(model, grid, scoring=cs.size_scorer(), cv=3, error_score="raise").fit(
        X, y
    )
    assert len(set(search.cv_results_["mean_test_score"])) > 2
    best = search.best_params_["nonconformity__penalty"]
    assert search.best_estimator_.calibration_.score.penalty == best
    assert model.nonconformity.penalty == 0
    assert clone(model).nonconformity is not model.nonconformity


@pytest.mark.parametrize("routing", [False, True])
def test_sample_weight_reaches_the_model_through_a_search(routing):
    X, y = np.zeros((100, 1)), np.repeat([0.0, 10.0], 50)
    with sklearn.config_context(enable_metadata_routing=routing):
        model = cs.ConformalRegressor(Ridge(), nonconformity="absolute")
        if routing:
            model.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        search = GridSearchCV(model, {"estimator__alpha": [1.0]}, cv=3)
        search.fit(X, y, sample_weight=y + 1e-9)
    assert search.predict(X[:1]) == pytest.approx(10)
