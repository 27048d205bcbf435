"""How often fresh rows are covered, after a fit on a table with copies."""

import numpy as np
import pandas as pd
import pytest
from deployment.tables import plain
from sklearn.dummy import DummyRegressor
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from support import assert_mean_is

import coverset as cs


def stamps(rng, n):
    return [f"{value:x}" for value in rng.integers(2**60, size=n)]


class Nearest(KNeighborsRegressor):
    """It reads the first four columns, and knows a row by its copy."""

    def fit(self, X, y):
        return super().fit(X.iloc[:, :4].to_numpy(), y)

    def predict(self, X):
        return super().predict(X.iloc[:, :4].to_numpy())


@pytest.mark.parametrize("is_stamped", [False, True])
def test_jittered_copies_cost_no_coverage(is_stamped):
    rng, covered = np.random.default_rng(0), []
    for _ in range(20):
        x, rows = rng.normal(size=(900, 4)), np.r_[np.arange(900) % 300, 300:900]
        y = (x[:, 0] + rng.normal(size=900))[rows]
        X = pd.DataFrame(x[rows] + 5e-4 * rng.normal(size=(1500, 4)), columns=list("abcd"))
        X = X.assign(uuid=stamps(rng, 1500)) if is_stamped else X
        model = plain(Nearest(1)).fit(X[:900], y[:900])
        covered.append(cs.coverage(model.predict_interval(X[900:], alpha=0.2), y[900:]))
    assert_mean_is(covered, 0.8, step=0.12)


@pytest.mark.filterwarnings("ignore:A class is rare")
def test_classes_that_were_oversampled_unequally_are_covered():
    rng, covered = np.random.default_rng(0), []
    for _ in range(10):
        y = rng.choice(3, 2000, p=[0.6, 0.36, 0.04])
        X = rng.normal(size=(2000, 3)) + np.eye(3)[y]
        members = [np.flatnonzero(y[:1000] == k) for k in range(3)]
        rows = np.hstack([np.r_[own, rng.choice(own, 700 - len(own))] for own in members])
        model = cs.ConformalClassifier(KNeighborsClassifier(25)).fit(X[rows], y[rows])
        assert model.structure_.copies == 1100
        covered.append(cs.coverage(model.predict_set(X[1000:], alpha=0.2), y[1000:]))
    assert_mean_is(covered, 0.8, step=0.12)


def test_a_catalogues_rows_are_no_copies_but_a_joins_are():
    """Both repeat unevenly. New rows are of the same products, but not of the same orders."""
    rng = np.random.default_rng(0)
    rows, y = np.repeat(np.arange(100), rng.geometric(0.1, 100)), rng.normal(size=100)
    products = {"price": rng.random(100), **{name: rng.integers(4, size=100) for name in "abc"}}

    def copies(columns):
        X = pd.DataFrame(columns).iloc[rows]
        return plain(DummyRegressor()).fit(X, y[rows]).structure_.copies

    assert copies(products) == 0
    assert copies(products | {"weight": rng.random(100)}) > 0.8 * len(rows)


def test_copies_cost_an_effect_no_coverage():
    rng, covered, rows = np.random.default_rng(0), [], np.arange(900) % 300
    for _ in range(20):
        x, t = rng.normal(size=(900, 2)), rng.integers(2, size=900)
        y = x[:, 0] + rng.normal(size=900)
        model = cs.ConformalEffect(KNeighborsRegressor(1), propensity=0.5, nonconformity="absolute")
        model.fit(x[rows], y[rows], treatment=t[rows])
        covered.append(cs.coverage(model.predict_outcome(x[300:], treatment=1, alpha=0.2), y[300:]))
    assert_mean_is(covered, 0.81, step=0.14)


def test_copies_do_not_narrow_an_average_effect():
    rng = np.random.default_rng(0)
    x, t, y = rng.normal(size=(300, 2)), rng.integers(2, size=300), rng.normal(size=300)
    options = {"propensity": 0.5, "outcome_model": DummyRegressor(), "repeats": 1}
    once, thrice = (
        cs.average_effect(x[rows], y[rows], treatment=t[rows], **options)
        for rows in (np.arange(300), np.arange(900) % 300)
    )
    assert thrice.standard_error == pytest.approx(once.standard_error, rel=0.03)


@pytest.mark.parametrize("beside", [None, "shop_id", "loaded"])
def test_copies_count_once_beside_a_chance_twin_a_key_or_a_time(beside):
    rng, rows = np.random.default_rng(0), np.arange(900) % 300
    X = pd.DataFrame(rng.normal(size=(300, 3)), columns=list("abc"))
    t, y = rng.integers(2, size=300), rng.normal(size=300)
    if beside is None:  # another row just like one, but for its arm
        X.iloc[1], y[1], t[1] = X.iloc[0], y[0], 1 - t[0]
    elif beside == "shop_id":
        X["shop_id"] = 37 * rng.integers(100, size=300)
    copied = X.iloc[rows].reset_index(drop=True)
    if beside == "loaded":
        copied["loaded"] = np.datetime64("2020-01-01", "us") + (np.arange(900) // 9).astype("m8[D]")
    options = {"propensity": 0.5, "outcome_model": DummyRegressor(), "repeats": 1}
    once = cs.average_effect(X, y, treatment=t, **options)
    thrice = cs.average_effect(copied, y[rows], treatment=t[rows], **options)
    assert thrice.standard_error == pytest.approx(once.standard_error, rel=0.2)
