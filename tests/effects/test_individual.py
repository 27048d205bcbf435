import json
import math
import pickle
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from support import assert_mean_is, run_command

import coverset as cs
from coverset._tasks.effects.individual import EffectCalibration


def study(seed=0, n=400):
    """The treated are mostly the noisy rows, so unweighted intervals would miss the others."""
    rng = np.random.default_rng(seed)
    x = rng.random(n)
    X = pd.DataFrame({"x": x, "chance": 0.2 + 0.6 * x})
    outcomes = np.array([x, 1 + 2 * x]) + rng.normal(size=(2, n)) * (0.2 + x)
    t = (rng.random(n) < X.chance.to_numpy()).astype(int)
    return X, outcomes[t, np.arange(n)], t, outcomes


def simple(**settings):
    return cs.ConformalEffect(LinearRegression(), nonconformity="absolute", **settings)


def slow_threshold(scores, weights, own, alpha):
    """The least score with a share 1 - alpha of all weight, the new row's included, up to it."""
    needed = (1 - Fraction(str(alpha))) * (sum(weights) + own)
    enough = [s for s in scores if sum(weights[scores <= s]) >= needed]
    return min(enough, default=math.inf)


def test_all_three_questions_agree_with_the_definition():
    (X, y, t, _), (new, seen, had, _) = study(n=150), study(1, 12)
    X["row"], new["row"] = np.arange(150), -1
    trained = set()

    class Zero(DummyRegressor):
        def fit(self, X, y):
            trained.update(X.row)
            return super().fit(X, 0 * y)

    model = cs.ConformalEffect(Zero(), propensity="chance", nonconformity="absolute")
    model.fit(X, y, treatment=t)
    held = ~X.row.isin(trained).to_numpy()
    scores, t, e = abs(y[held]), t[held], X.chance[held].to_numpy()
    own = np.where(t, e, 1 - e)
    outcome = [model.predict_outcome(new, treatment=arm, alpha=0.3) for arm in (0, 1)]
    effect = model.predict_interval(new, alpha=0.3)
    given = model.predict_interval(new, seen, treatment=had, alpha=0.3)
    assert held.sum() == 45
    for i, chance in enumerate(new.chance):
        p = [1 - chance, chance]
        for arm in (0, 1):
            reach = slow_threshold(scores[t == arm], 1 / own[t == arm], 1 / p[arm], 0.3)
            assert outcome[arm].upper[i] == pytest.approx(reach)
        reach = sum(slow_threshold(scores, 1 / own, 1 / p[arm], 0.15) for arm in (0, 1))
        assert (effect.lower[i], effect.upper[i]) == pytest.approx((-reach, reach))
        rows, odds = t != had[i], p[had[i]] / p[1 - had[i]]
        reach = slow_threshold(scores[rows], (1 - own[rows]) / own[rows], odds, 0.3)
        middle = seen[i] if had[i] else -seen[i]
        assert (given.lower[i], given.upper[i]) == pytest.approx((middle - reach, middle + reach))


def calibrated(y, t, e):
    zero = cs.Forecast(np.zeros(len(y)))
    return EffectCalibration.learn(y, t, e, [zero, zero], [cs.Absolute()] * 2, True)


@pytest.mark.guarantee("counterfactual", "known-propensity")
def test_a_trial_covers_by_exact_ranks_even_where_the_arms_never_miss_together():
    """With 19 rows at even chances, each arm of an effect misses 2 in 20 at alpha 0.25."""
    u, zero, even = (np.arange(400) + 0.5) / 400, cs.Forecast(np.zeros(400)), np.full(400, 0.5)
    rng, trials = np.random.default_rng(0), []
    for _ in range(700):
        t = np.arange(19) < 9
        calibration = calibrated(rng.random(19), t.astype(int), np.full(19, 0.5))
        reach = calibration.effect([zero, zero], even, 0.25).upper / 2
        treated = calibration.outcome(zero, 1, even, 0.25).contains(u)
        trials.append([np.mean((u <= reach) & (1 - u <= reach)), treated.mean()])
    for covered in np.transpose(trials):
        assert_mean_is(covered, 0.8, step=0.1)


@pytest.mark.guarantee("counterfactual", "known-propensity")
def test_weights_carry_coverage_to_the_rows_of_the_other_arm():
    def draw(rng, n):
        e = rng.uniform(0.15, 0.85, n)
        t = (rng.random(n) < e).astype(int)
        return e, t, rng.normal(size=(2, n)) * np.array([e, 1 - e]) ** 2

    rng, zero, trials = np.random.default_rng(0), cs.Forecast(np.zeros(200)), []
    for _ in range(150):
        (e, t, both), (chances, had, new) = draw(rng, 1000), draw(rng, 200)
        calibration = calibrated(np.choose(t, both), t, e)
        given = calibration.effect_given([zero] * 2, np.choose(had, new), had, chances, 0.2)
        hits = given.contains(new[1] - new[0])
        treated = calibration.outcome(zero, 1, chances, 0.2).contains(new[1])
        trials.append([treated.mean(), hits[had == 0].mean(), hits[had == 1].mean()])
    for covered in np.transpose(trials):
        assert_mean_is(covered, 0.802, step=0.04)


@pytest.mark.guarantee("estimated-propensity")
def test_estimated_chances_cover_about_as_well_and_say_so():
    (new, _, _, outcomes), covered = study(99, 2000), []
    for seed in range(30):
        X, y, t, _ = study(seed, 2000)
        model = simple(treatment_model=LogisticRegression(C=100), calibration_size=0.5)
        found = model.fit(X, y, treatment=t, entities=None).predict_outcome(
            new, treatment=0, alpha=0.2
        )
        covered.append(found.contains(outcomes[0]).mean())
    assert_mean_is(covered, 0.8, step=0.04)
    assert found.guarantee.kind == "approximate"
    assert "no hidden confounding" in str(found.guarantee)
    assert "shifted" not in str(found.guarantee)
    known = simple(propensity="chance").fit(X, y, treatment=t).guarantee()
    assert (known.kind, known.coverage) == ("finite-sample", 0.9)
    assert "no hidden confounding" in str(known)


@pytest.fixture(scope="module")
def built_in():
    X, y, t, _ = study()
    arm = pd.Series(np.where(t, "drug", "placebo"), name="arm")
    return cs.ConformalEffect(effort="fast").fit(X[["x"]], pd.Series(y, name="y"), treatment=arm)


def test_the_built_in_model_saves_without_its_rows(built_in, tmp_path):
    (X, y, _, _), (new, _, _, outcomes) = study(), study(1, 1000)
    built_in.save(tmp_path / "a.cset")
    loaded = cs.load(tmp_path / "a.cset")
    found = loaded.predict_interval(new.set_index(new.index + 5), alpha=[0.2, 0.4])
    assert np.array_equal(found[0.2].upper, built_in.predict_interval(new, alpha=0.2).upper)
    assert found[0.2].to_frame().index[0] == 5
    assert found[0.2].contains(outcomes[1] - outcomes[0]).mean() > 0.8
    assert np.abs(loaded.predict(new) - 1 - new.x).mean() < 0.4
    assert (loaded.arms_, loaded.describe()["holds_rows"]) == (["placebo", "drug"], False)
    assert loaded.predict_interval(new[3:4], alpha=0.2).upper == pytest.approx(found[0.2].upper[3])
    raw = pickle.dumps(loaded)
    assert not any(value.tobytes() in raw for value in (*X.x.to_numpy(), *y))


def test_an_audit_checks_the_arm_that_each_row_had(built_in, tmp_path, monkeypatch, capsys):
    new, y, t, _ = study(1, 600)
    arm = np.where(t, "drug", "placebo")
    sound = cs.audit(built_in, y, new, treatment=arm)
    hits = [built_in.predict_outcome(new, treatment=one).contains(y) for one in (0, 1)]
    assert sound.coverage == pytest.approx(np.choose(t, hits).mean())
    broken = cs.audit(built_in, y + 3 * t, new, treatment=arm, by={"arm": arm})
    assert broken.status == "fails"
    assert "group_by" not in str(broken)
    with pytest.raises(cs.InputError, match="No row shows its own effect"):
        cs.audit(built_in, y, new)
    monkeypatch.chdir(tmp_path)
    built_in.save("a.cset")
    new.assign(y=y, arm=arm).to_csv("new.csv", index=False)
    assert run_command("predict a.cset new.csv -o effects.csv") == 0
    assert run_command("predict a.cset new.csv --set treatment=drug -o drug.csv") == 0
    expected = built_in.predict_interval(new), built_in.predict_outcome(new, treatment=1)
    assert np.allclose(pd.read_csv("effects.csv").effect_upper, expected[0].upper)
    assert np.allclose(pd.read_csv("drug.csv").upper, expected[1].upper)
    capsys.readouterr()
    assert run_command("audit effects.csv --target y --calibration a.cset --json") == 0
    assert json.loads(capsys.readouterr().out)["coverage"] == pytest.approx(sound.coverage)
    assert run_command("inspect a.cset") == 0


def test_a_row_with_no_chance_of_an_arm_gets_the_whole_line():
    X, y, t, _ = study()
    model, new = (
        simple(propensity="chance").fit(X, y, treatment=t),
        X[:2].assign(chance=[0.5, 1e-4]),
    )
    with pytest.warns(cs.CoverageWarning, match="unbounded for 1 of 2 rows"):
        assert list(np.isinf(model.predict_interval(new).width)) == [False, True]


def test_rows_that_were_sure_of_their_arm_are_counted():
    X, y, t, _ = study()
    is_sure = (t == 1) & (X.x > 0.7)
    with pytest.warns(cs.CoverageWarning, match="of the 120 held-out rows was nearly certain"):
        simple(treatment_model=LogisticRegression()).fit(
            X.assign(sure=99 * is_sure), y, treatment=t
        )


def test_entities_are_held_out_whole_and_count_once():
    X, y, t, _ = study(n=600)
    model = simple(propensity="chance").fit(X, y, treatment=t, entities=np.arange(600) // 3)
    assert model.guarantee().n == 60
    level = 5 * np.random.default_rng(0).normal(size=60)[np.arange(600) // 10]
    with pytest.warns(cs.CoverageWarning, match="'shop_id' seems to name entities"):
        keyed = cs.ConformalEffect(DummyRegressor(), propensity=0.5, nonconformity="absolute").fit(
            X.assign(shop_id=np.arange(600) // 10 * 7919 % 1009), y + level, treatment=t
        )
    with pytest.warns(cs.CoverageWarning, match="No calibration speaks"):
        assert keyed.predict_interval(X.assign(shop_id=5000)).guarantee.kind == "approximate"


@pytest.mark.parametrize("entities", ["auto", None, np.arange(400) // 2])
def test_the_promise_is_not_taken_for_one_about_later_rows(entities, tmp_path):
    X, y, t, _ = study()
    dated = X.assign(date=pd.date_range("2020-01-01", periods=400))
    model = cs.ConformalEffect(DummyRegressor(), propensity="chance", nonconformity="absolute")
    model.fit(dated, y, treatment=t, entities=entities).save(tmp_path / "a.cset")
    model, rows = cs.load(tmp_path / "a.cset"), dated[-2:]
    assert model.predict_interval(rows, alpha=0.5).guarantee.kind == "finite-sample"
    rows = rows.assign(date=rows.date + pd.Timedelta(days=1))
    for predict in (model.predict_interval, partial(model.predict_outcome, treatment=1)):
        with pytest.warns(cs.CoverageWarning, match="No calibration speaks for 1 of 2 rows"):
            found = predict(rows, alpha=0.5)
        assert list(found.outside) == ["", "uncalibrated"]
        assert found.guarantee.cases["later"].kind == found.guarantee.kind == "approximate"


def test_an_arm_keeps_its_learnt_spread_only_where_the_noise_varies():
    rng, t = np.random.default_rng(0), np.arange(900) % 2
    X = rng.random((900, 4))
    y = X[:, 1] + rng.normal(size=900) * np.where(t, 0.2 + 2 * X[:, 0], 1)
    model = cs.ConformalEffect(LinearRegression(), propensity=0.5, effort="fast")
    model.fit(X, y, treatment=t)
    new = np.array([[0.1, 0.2, 0.9, 0.5], [0.9, 0.7, 0.1, 0.5]])
    even, varying = (model.predict_outcome(new, treatment=arm).width for arm in (0, 1))
    assert even == pytest.approx([even[0]] * 2)
    assert even[0] == pytest.approx(3.29, abs=0.5)
    assert varying[1] > 2 * varying[0]


def test_mistakes_are_refused():
    X, y, t, _ = study()
    model = simple(propensity=0.5).fit(X, y, treatment=t)
    logistic = simple(treatment_model=LogisticRegression())
    for message, call in {
        "Keep the rows of two arms": lambda: simple().fit(X, y, treatment=X.x),
        "gives the treatment away": lambda: simple().fit(X.assign(t=t), y, treatment=t),
        "too little overlap": lambda: logistic.fit(
            100 * X.assign(z=y), y**2, treatment=X.x + y > 1.5
        ),
        "too sure of itself": lambda: simple(treatment_model=DecisionTreeClassifier()).fit(
            X, y, treatment=t
        ),
        "new rows need it too": lambda: simple(propensity=X.chance).fit(X, y, treatment=t),
        "expects 5.0%": lambda: simple(propensity=0.05).fit(X, y, treatment=t),
        "for all the rows": lambda: model.predict_outcome(X, treatment=t),
        "the arms are 0, 1": lambda: model.predict_interval(X, y + 1, treatment=t + 1),
        "come together": lambda: model.predict_interval(X, treatment=t),
        "rows that `fit` trained on": lambda: model.predict_interval(X, y, treatment=t),
        "`delta`": lambda: model.guarantee(delta=0.1),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_far_and_blank_rows_are_marked(built_in):
    with pytest.warns(cs.CoverageWarning, match="No calibration speaks for 2 of 3 rows"):
        found = built_in.predict_interval(pd.DataFrame({"x": [0.5, 1e6, np.nan]}), alpha=0.4)
    assert list(found.outside) == ["", "range", "blanks"]
