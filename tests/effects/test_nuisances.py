"""The built-in models of an average effect."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit
from scipy.stats import multivariate_normal

import coverset as cs
from coverset._models.effects.nuisances import calibrated
from coverset._models.effects.products import find_products
from coverset._models.effects.relevance import Prior, Relevance
from coverset._models.effects.terms import Curve

ONCE = {"folds": 3, "repeats": 1}


def test_the_learnt_variance_is_the_likeliest():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(150), rng.normal(size=(150, 20))])
    y = design[:, 1:] @ rng.normal(0, 0.15, 20) + rng.normal(0, 0.7, 150)
    found = Relevance.learn(
        design, y, Prior(np.c_[0, np.ones((1, 20))], np.ones(1)), is_chance=False
    )

    def cost(ratio):
        shape = np.eye(150) + 200 + ratio * design[:, 1:] @ design[:, 1:].T
        return -multivariate_normal.logpdf(y, cov=shape * (y @ np.linalg.solve(shape, y)) / 149)

    assert found.variances[1] == pytest.approx(minimize_scalar(cost, bounds=(0, 1)).x, rel=0.02)
    assert found.under(found.variances) == pytest.approx(found.slopes)


@pytest.mark.parametrize("levels", [1, 2, 3, 500])
def test_a_curve_has_as_many_orthonormal_waves_as_its_values_allow(levels):
    values = np.sqrt(np.arange(500.0) % levels)
    waves = Curve.learn(values).at(values)
    assert waves.T @ waves / 500 == pytest.approx(
        np.diag(1.0 * (np.arange(9) < levels - 1)), abs=1e-4
    )


def test_chances_that_are_too_sure_are_taken_back():
    rng = np.random.default_rng(0)
    truth = expit(odds := rng.normal(0, 1.5, 5_000)).clip(0.1, 0.9)
    found = calibrated(expit(1.5 * odds), 1.0 * (rng.random(5_000) < truth), None)
    assert np.std(logit(found) - logit(truth)) < 0.2 < 0.9 < np.std(1.5 * odds - logit(truth))


CONFOUNDERS = {
    "product": lambda X: X[0] * X[1],
    "box": lambda X: 2.5 * (X[0] > 0) * (X[1] < 0.5),
    "exclusive or": lambda X: 1.5 * ((X[0] > 0.3) ^ (X[1] > 0)),
    "three-way product": lambda X: X[0] * X[1] * (X[2] > 0),
    "direction": lambda X: 1.5 * np.sin(X[0] + X[1] - X[2]),
    "many weak ones": lambda X: X[list(range(12))].sum(axis=1) / 8,
    "category": lambda X: np.cos(X.kind.cat.codes) / 2,
}


@pytest.mark.parametrize("name", CONFOUNDERS)
def test_the_two_errors_hardly_go_together(name):
    """Their mean product is the bias, which is here in standard errors."""
    biases = []
    for rng in map(np.random.default_rng, range(4)):
        X = pd.DataFrame(rng.normal(size=(900, 12 if name == "many weak ones" else 3)))
        X = X.assign(kind=pd.Categorical(rng.integers(30, size=900))) if name == "category" else X
        shared = np.asarray(CONFOUNDERS[name](X))
        t = shared + rng.normal(size=900)
        found = cs.average_effect(X, shared + rng.normal(size=900), treatment=t, **ONCE)
        errors = [found.predictions[key][:, 0] - shared for key in ("outcome", "treatment")]
        biases.append(np.mean(errors[0] * errors[1]) / found.standard_error)
    assert abs(np.mean(biases)) < 0.45


def test_a_rule_is_found_though_neither_of_its_features_shows_alone():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 8))
    rule = (X[:, 2] > 0.1) ^ (X[:, 5] > -0.2)
    targets = 2 * rule[:, None] + rng.normal(size=(600, 2))
    first = find_products(X, np.ones((600, 1)), targets, None)[2]
    assert [one.feature for one in first] == [2, 5]
    assert [one.threshold for one in first] == pytest.approx([0.1, -0.2], abs=0.03)


def test_hundreds_of_categories_are_adjusted_for():
    rng = np.random.default_rng(0)
    place = rng.integers(300, size=3_000)
    t, y = rng.normal(size=300)[place] + rng.normal(size=(2, 3_000))
    X = {"place": [f"p{k}" for k in place]}
    found = cs.average_effect(X, y + t, treatment=t, **ONCE)
    assert abs(found.estimate - 1) < 3 * found.standard_error < 0.1 < found.unadjusted - 1.3


def test_a_larger_effect_is_not_diluted():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    t, y = np.sin(2 * X[:, 0]) + rng.normal(size=(2, 400))
    none, large = (cs.average_effect(X, y + rate * t, treatment=t, **ONCE) for rate in (0, 20))
    assert large.estimate - 20 == pytest.approx(none.estimate, abs=none.standard_error / 3)


def test_the_features_of_a_few_entities_do_not_foretell_their_random_arms():
    rng, school = np.random.default_rng(0), np.arange(800) // 20
    t = (rng.permutation(40) % 2)[school]
    X, y = rng.normal(size=(40, 6))[school], rng.normal(size=40)[school] + rng.normal(size=800)
    found = cs.average_effect(X, y, treatment=t, entities=school, **ONCE)
    assert found.predictions["treatment"].std() < 0.12
    assert found.predictions["control"].std() < 0.6


@pytest.mark.parametrize("stray", [None, 99_999])
def test_a_long_tail_is_adjusted_for_to_its_end(stray):
    rng = np.random.default_rng(0)
    income = np.r_[rng.lognormal(0, 1, 599), 80]
    t = income / 2 + rng.normal(size=600)
    y = t + income + rng.normal(size=600)
    income[0] = stray or income[0]
    found = cs.average_effect(income[:, None], y, treatment=t, **ONCE)
    assert abs(found.estimate - 1) < 3 * found.standard_error < 0.2


def test_a_sample_of_a_large_table_is_not_one_entity(monkeypatch):
    monkeypatch.setattr("coverset._core.holdout.MOST_HELD_OUT", 200)
    rng, school = np.random.default_rng(0), np.arange(4_000) // 200
    x, t = rng.normal(size=4_000), school % 2
    y = x + 5 * t + rng.normal(size=4_000)
    found = cs.average_effect(x, y, treatment=t, entities=school, **ONCE)
    assert found.kept.all()
    assert abs(found.estimate - 5) < 3 * found.standard_error < 0.2
