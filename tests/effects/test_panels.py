"""Entities that move both the treatment and the outcome."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import coverset as cs

pytestmark = pytest.mark.filterwarnings("ignore:The answer is not about", "ignore:Once weighted")

STATE, YEAR = np.divmod(np.arange(240), 6)
X = pd.DataFrame({"state": STATE * 7 % 41, "year": 2000 + YEAR})
MARKS = np.column_stack([np.eye(40)[STATE], np.eye(6)[YEAR]])


def panel(kind, seed=0):
    """Outcomes, treatments and each row's effect. Higher states are treated more, or sooner."""
    rng = np.random.default_rng(seed)
    level, shock = rng.normal(size=40)[STATE], rng.normal(size=6)[YEAR]
    start = np.where(level > -0.3, np.clip(np.round(3 - level), 1, 5), 9)
    t, effect = {
        "dose": (level + shock + rng.normal(size=240), np.ones(240)),
        "arms": (1.0 * (rng.random(240) < expit(level)), np.ones(240)),
        "staggered": (1.0 * (start <= YEAR), 1 + (YEAR - start) / 4),
    }[kind]
    return 2 * level + shock + effect * t + rng.normal(size=240), t, effect


def estimated(y, t, X=X, **options):
    """With models that know nothing."""
    names = ["outcome"] if len(set(t)) > 2 else ["control", "treated"]
    given = dict.fromkeys([*names, "treatment"], np.full(len(y), 0.5))
    options = {"entities": STATE, "predictions": given} | options
    return cs.average_effect(X, y, treatment=t, **options)


def fixed_effects(y, t, marks=MARKS):
    return np.linalg.lstsq(np.column_stack([t, marks]), y)[0][0]


@pytest.mark.parametrize("entities", [STATE, "auto"])
def test_a_dose_agrees_with_fixed_effects_though_the_key_is_a_number(entities):
    y, t, _ = panel("dose")
    found = cs.average_effect(X, y, treatment=t, entities=entities, folds=2, repeats=1)
    assert found.estimate == pytest.approx(fixed_effects(y, t), abs=0.03)
    assert found.guarantee.details["entities"] == 40
    assert "varies within 40 of the 40 entities" in " ".join(found.notes)


def test_staggered_adoption_gives_the_imputed_effect_on_the_treated():
    y, t, _ = panel("staggered")
    untreated = MARKS @ np.linalg.lstsq(MARKS[t == 0], y[t == 0])[0]
    found = estimated(y, t)
    assert found.estimate == pytest.approx((y - untreated)[t == 1].mean(), rel=1e-5)
    assert (found.on, found.n) == ("treated", 240)


def test_entities_of_one_arm_are_left_out():
    y, t, _ = panel("arms")
    with pytest.warns(cs.CoverageWarning, match="not about .* of the 240 rows"):
        found = estimated(y, t)
    assert list(found.kept) == list(np.bincount(STATE, t)[STATE] % 6 > 0)


@pytest.mark.parametrize("kind", ["dose", "arms", "staggered"])
def test_the_standard_error_is_right_whatever_the_levels_of_the_entities(kind):
    def trial(seed):
        y, t, effect = panel(kind, seed)
        found = estimated(y, t, YEAR[:, None])
        return (found.estimate - effect[t != 0].mean()) / found.standard_error

    errors = [trial(seed) for seed in range(120)]
    assert (np.mean(errors), np.std(errors)) == pytest.approx((0, 1), abs=0.3)


def test_products_of_features_are_adjusted_for():
    (y, t, _), (a, b) = panel("dose"), np.random.default_rng(1).normal(size=(2, 240))
    found = estimated(y + 4 * a * b, t + a * b, X.assign(a=a, b=b))
    assert abs(found.estimate - 1) < 3 * found.standard_error < 0.4


def test_predictions_that_saw_the_entity_do_not_hide_the_effect():
    y, t, _ = panel("dose")
    others = {"outcome": (np.bincount(STATE, y)[STATE] - y) / 5, "treatment": 0 * t}
    found = estimated(y, t, YEAR[:, None], predictions=others)
    assert found.estimate == pytest.approx(fixed_effects(y, t), rel=1e-5)


def test_each_group_is_solved_from_its_own_rows():
    y, t, _ = panel("dose")
    groups = np.minimum(YEAR, 4) // 4 + (YEAR == 5)
    with pytest.warns(cs.CoverageWarning, match="group 1, 2, which has too few entities whose"):
        found = estimated(y, t, YEAR[:, None], groups=groups).groups[0]
    early = YEAR < 4
    assert found.estimate == pytest.approx(fixed_effects(y[early], t[early], MARKS[early]))


def test_entities_are_compared_with_each_other_if_hardly_any_varies():
    y, t = panel("arms")[0], STATE % 2.0
    assert "constant within the entities" in estimated(y, t).notes[0]
    with pytest.warns(cs.CoverageWarning, match="varies within only 1 of the entities"):
        assert estimated(y, np.r_[1, t[1:]]).n == 240


def test_a_dose_that_is_set_by_the_entity_is_blamed_on_its_key():
    y, t, _ = panel("dose")
    table = pd.DataFrame({"jobless": t, "state": [f"s{k}" for k in STATE]})
    dose = t[::6].repeat(6)
    with pytest.raises(cs.InputError, match=r"column 'state'.* give it as `entities`"):
        estimated(y, dose, table, entities=None)
    known = {"outcome": y, "treatment": dose}
    with pytest.raises(cs.InputError, match="goes most with 'state'"):
        estimated(y, dose + y / 1e3, table, entities=None, predictions=known)


def test_your_own_learners_get_a_found_key_compared_with_itself():
    """This encoder fails on a key that it has not seen."""
    y, t, _ = panel("dose")
    learner = make_pipeline(OneHotEncoder(), Ridge(10))
    models = {"outcome_model": learner, "treatment_model": learner}
    found = cs.average_effect(X, y, treatment=t, repeats=1, **models)
    assert found.estimate == pytest.approx(fixed_effects(y, t), abs=0.03)
    assert "varies within 40 of the 40 entities" in " ".join(found.notes)
