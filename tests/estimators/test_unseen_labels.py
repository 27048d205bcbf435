"""Labels that turn up only after fitting."""

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.neighbors import KNeighborsClassifier
from support import assert_mean_is, run_command

import coverset as cs


def rows(rng, n, novel):
    X = rng.normal(size=(n, 1))
    y = np.where(rng.random(n) < novel, rng.integers(2, 2**40, n), rng.logistic(size=n) < X[:, 0])
    return X, y


@pytest.mark.filterwarnings("ignore:.*(every label|calibration has too few|unique classes)")
@pytest.mark.parametrize(
    ("model", "novel"),
    [
        (cs.ConformalClassifier(DummyClassifier()), 0.08),
        (cs.ConformalClassifier(DummyClassifier(), per_class=True), 0.05),
        (cs.ConformalClassifier(DummyClassifier(), cv=2), 0.08),
        (cs.FullConformalClassifier(DummyClassifier()), 0.08),
    ],
)
def test_the_promise_names_them_and_a_warning_comes(model, novel):
    X, y = rows(np.random.default_rng(0), 200, novel)
    with pytest.warns(cs.CoverageWarning, match="label that was never seen"):
        found = model.fit(X, y).predict_set(X[:1])
    assert "counting as covered a label that was never seen" in str(found.guarantee)
    assert found.guarantee == model.guarantee()
    assert found.guarantee.details["share_of_such_labels"] == (y > 1).mean()
    assert "never seen" not in str(model.fit(X, y.clip(max=2)).guarantee())


class Guesses(KNeighborsClassifier):
    classes_ = np.arange(2)

    def predict_proba(self, X):
        return np.hstack([1 / (1 + np.exp(X)), 1 / (1 + np.exp(-X))])


@pytest.mark.filterwarnings("ignore:About")
@pytest.mark.guarantee("unseen-labels")
def test_seen_labels_are_missed_at_most_as_often_as_promised():
    """With 9 rows at alpha 0.4, the four highest of ten scores miss. Unseen labels are highest."""
    rng, missed = np.random.default_rng(1), []
    for _ in range(200):
        (X, y), (new, truth) = rows(rng, 9, 0.1), rows(rng, 19, 0.1)
        model = cs.ConformalClassifier(Guesses().fit([[0], [1]], [0, 1])).calibrate(X, y)
        sets = model.predict_set(new, alpha=0.4)
        is_held = (sets.mask & (sets.classes == truth[:, None])).any(axis=1)
        missed.append((~is_held & (truth < 2)).mean())
    expected = (4 - rng.binomial(10, 0.1, 100_000)).clip(0).mean() / 10
    assert_mean_is(missed, expected, step=0.1)


def guessing(rng):
    return cs.ConformalClassifier(Guesses().fit([[0], [1]], [0, 1])).calibrate(*rows(rng, 300, 0))


@pytest.mark.filterwarnings("ignore:.*a label that the model has never seen")
@pytest.mark.parametrize(("novel", "covered"), [(0.04, 0.9), (0.2, 0.8)])
def test_update_makes_up_for_a_new_class_as_far_as_sets_can(novel, covered):
    model, hits = guessing(rng := np.random.default_rng(0)), []
    for _ in range(12):
        X, y = rows(rng, 250, novel)
        hits.append((sets := model.predict_set(X)).contains(y))
        model.update(X, y.clip(max=2))
    assert np.mean(hits[2:]) == pytest.approx(covered, abs=0.025)
    assert model.describe()["truths_taken_in"] == 3000
    assert sets.classes.tolist() == [0, 1]
    assert sets.guarantee.kind == "long-run"
    assert "counting as covered a label that was never seen" in str(sets.guarantee)
    assert model.predict_set(X).guarantee == model.guarantee()


def test_update_warns_once_of_new_labels_and_refuses_another_spelling():
    model = guessing(rng := np.random.default_rng(0))
    X, y = rows(rng, 50, 0)
    with pytest.raises(cs.InputError, match="Spell the labels alike"):
        model.update(X, np.where(y, "yes", "no"))
    with pytest.warns(cs.CoverageWarning, match="2 of these 50 .* never seen: 7, 8") as caught:
        model.update(X, [7, 8, *y[2:]], alpha=[0.1, 0.2])
    assert [one.category for one in caught] == [cs.CoverageWarning]


@pytest.mark.parametrize("labels", [["new"], ["1", "new", "0", "1"]])
def test_the_command_takes_in_a_new_class(tmp_path, monkeypatch, capsys, labels):
    monkeypatch.chdir(tmp_path)
    X, y = rows(np.random.default_rng(0), 200, 0)
    cs.ConformalClassifier(DummyClassifier()).fit(pd.DataFrame({"x": X[:, 0]}), y).save("m.cset")
    pd.DataFrame({"x": range(len(labels)), "y": labels}).to_csv("new.csv", index=False)
    assert run_command("update m.cset new.csv -t y") == 0
    assert f"1 of these {len(labels)} truths" in capsys.readouterr().err
    assert cs.load("m.cset").describe()["truths_taken_in"] == len(labels)
    assert (tmp_path / "m-at-0-truths.cset").exists() == (len(labels) == 1)
