"""What folds promise: on small tables, and when they are not known to be drawn blind."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as splitters
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB
from support import assert_mean_is, run_command

import coverset as cs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 2))
Y = X[:, 0] + RNG.normal(size=400)


class Remembers(DummyRegressor):
    def fit(self, X, y):
        self.rows_ = set(X[:, 0])
        return super().fit(X, y)


@pytest.mark.guarantee("cv+")
def test_ten_folds_of_31_rows_are_equal_and_match_the_definition():
    model = cs.ConformalRegressor(Remembers(), cv=10).fit(X[:31], Y[:31])
    held = [[k for k in range(31) if X[k, 0] not in one.rows_] for one in model.estimator_]
    assert list(map(len, held)) == [3] * 10
    assert len(np.unique(held)) == model.guarantee().n == 30
    assert model.guarantee().coverage == pytest.approx(0.8 - (1 - 10 / 30) / 11)
    means = np.array([[np.delete(Y[:31], rows).mean()] for rows in held])
    upper = np.sort(means + abs(Y[held] - means), axis=None)[math.ceil(0.9 * 31) - 1]
    assert model.predict_interval(X[:1]).upper == pytest.approx(upper)


@pytest.mark.parametrize("folds", [2, 5, 10])
def test_no_small_table_loses_much_of_the_bound_or_a_usual_level(folds):
    for n in (10, 19, 20, 23, 39, 41, 99, 101, 199, 201):
        model = cs.ConformalRegressor(Ridge(), cv=folds, entity=None).fit(X[:n], Y[:n])
        assert model.guarantee().coverage >= 0.8 - 1 / (folds + 1)
        assert model.guarantee().n >= max(n * folds / (folds + 1), 99 * (n >= 99), 19 * (n >= 19))


def test_a_classifier_with_rows_left_over_still_decides():
    model = cs.ConformalClassifier(GaussianNB(), cv=10).fit(X[:101], Y[:101] > 0)
    assert model.predict_decision(X[:5], alpha=0.2).guarantee.n == model.guarantee().n == 100


@pytest.mark.parametrize(
    ("cv", "method"),
    [
        (splitters.KFold(3, shuffle=True, random_state=0), "cross-conformal"),
        (splitters.RepeatedKFold(n_splits=3, n_repeats=1), "cross-conformal"),
        (splitters.RepeatedStratifiedKFold(n_splits=3, n_repeats=1), "stratified-folds"),
        (list(splitters.StratifiedKFold(3).split(X[:60], Y[:60] > 0)), "given-folds"),
        (splitters.PredefinedSplit(np.arange(60) % 3), "given-folds"),
    ],
)
def test_only_folds_that_are_known_to_be_blind_are_exact(cv, method):
    promise = cs.ConformalClassifier(GaussianNB(), cv=cv).fit(X[:60], Y[:60] > 0).guarantee()
    assert promise.method == method
    assert (promise.kind == "finite-sample") == (method == "cross-conformal")


@pytest.mark.guarantee("given-folds")
def test_listed_folds_that_are_blind_cover_as_the_definition_does():
    rng, splits = np.random.default_rng(1), [([2, 3], [0, 1]), ([0, 1], [2, 3])]
    covered = []
    for y in rng.random((130, 4)):
        model = cs.ConformalRegressor(DummyRegressor(), cv=splits).fit(X[:4], y)
        found = model.predict_interval(X[:1], alpha=0.4)
        covered.append(found.upper.clip(0, 1)[0] - found.lower.clip(0, 1)[0])
    y = rng.random((50_000, 4))
    means = y.reshape(-1, 2, 2).mean(axis=2)[:, [1, 1, 0, 0]]
    lower, upper = (np.sort(means + way * abs(y - means)).clip(0, 1) for way in (-1, 1))
    assert found.guarantee.method == "given-folds"
    assert_mean_is(covered, (upper[:, 2] - lower[:, 1]).mean(), step=0.2)


@pytest.mark.parametrize("levels", ["", "--alpha 0.1 --alpha 0.3"])
def test_a_file_of_cv_plus_is_held_to_one_standard(levels, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y})
    model = cs.ConformalRegressor(Ridge(), cv=5).fit(table[["a", "b"]][:100], Y[:100])
    model.save("m.cset")
    table[100:].to_csv("new.csv", index=False)
    assert run_command(f"predict m.cset new.csv -o out.csv {levels}") == 0
    for options, promised in (("", model.guarantee().coverage), ("--alpha 0.1", 0.9)):
        both = []
        for saved in ("", "--calibration m.cset"):
            capfd.readouterr()
            assert run_command(f"audit out.csv -t y --json {options} {saved}") == 0
            both.append(json.loads(capfd.readouterr().out)["promised"])
        assert both[0] == pytest.approx(both[1])
        assert levels or both[0] == pytest.approx(promised)


def test_folds_of_entities_do_not_assume_exchangeable_rows():
    y, rows = np.arange(60.0), np.arange(60)
    calibration = cs.calibrate_cross_intervals(y, 0 * y, folds=rows // 12, entities=rows // 3)
    assert "rows" not in calibration.guarantee().assumption
