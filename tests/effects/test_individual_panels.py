"""One row's outcomes and effect, where it is of an entity that may confound them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import assert_mean_is

import coverset as cs
from coverset._tasks.effects.individual import EffectCalibration
from coverset._tasks.effects.panels import PanelCalibration
from coverset._tasks.effects.within import Contrast


def panel(rng, sizes, pull):
    """Entities, arms and both outcomes. A hidden level moves the outcome, and `pull`s the arm."""
    entity = np.repeat(np.arange(len(sizes)), sizes)
    level = rng.normal(size=len(sizes))[entity]
    t = (rng.random(len(entity)) < expit(pull * level)).astype(int)
    return entity, t, 2 * level + rng.normal(size=(2, len(entity))) + [[0], [1]]


def calibrated(y, t, e, forecasts, entity, contrast, are_new=True):
    plain = EffectCalibration.learn(y, t, e, forecasts, [cs.Absolute()] * 2, False, are_new)
    return PanelCalibration.around(plain, y, t, e, forecasts, entity, contrast)


def level_with(*means, n):
    return [cs.Forecast(np.full(n, mean)) for mean in means]


CONTRAST = Contrast(2.0, 1.0, np.array([1.0, 1.3]))


def slow_reach(y, t, e, entity, arm, for_others, chance, alpha, are_new):
    """Half the width around forecasts of 0 and the correction, one entity at a time."""
    members = [np.flatnonzero(entity == one) for one in set(entity)]
    mixed = [rows for rows in members if len(set(t[rows])) == 2]
    odds, own = np.where(t, (1 - e) / e, e / (1 - e)), 1 - for_others
    size = len if are_new else lambda _: 1  # a new entity counts once, and else each row does
    weightings = [
        [(y[i], (own + odds[i]) / size(rows)) for rows in members for i in rows if t[i] == arm]
    ]
    slope, row_share = 0, 1
    if len(mixed) >= 5:
        slope = CONTRAST.effect * (1 - CONTRAST.variance / CONTRAST.effect**2)
        errors, row_share = y - slope * (t - e), np.mean([1 / size(rows) for rows in members])

        def seen():
            for rows in members:
                same = rows[t[rows] == arm]
                for i in same:
                    others = (len(rows) - len(same)) * odds[i] / odds[same].sum()
                    yield errors[i], (own + others) / size(rows)

        carried = errors * max(CONTRAST.spreads[arm] / CONTRAST.spreads[1 - arm], 1)
        centre = slope * (arm - e)
        outcomes = np.where(t == arm, y, (centre + carried).clip(y.min(), y.max()))
        errors = outcomes - (slope * (2 * arm - 1) if for_others else centre)
        lacking = [rows for rows in members if arm not in t[rows]]
        imputed = [(errors[i], 1 / size(rows)) for rows in lacking for i in rows]
        weightings.append([*seen(), *imputed])

    def threshold(pairs):
        total = sum(weight for _, weight in pairs)
        new = row_share * (1 / chance - for_others) + (1 - row_share) * total / len(members)
        through = {abs(s): sum(w for r, w in pairs if abs(r) <= abs(s)) for s, _ in pairs}
        return min(s for s in through if through[s] >= (1 - alpha) * (total + new))

    return max(map(threshold, weightings)), slope


@pytest.mark.guarantee("new-entities", "within-entities", "imputed-arms", "between-entities")
@pytest.mark.parametrize(("varies", "are_new"), [(True, True), (False, True), (True, False)])
@pytest.mark.parametrize("arm", [0, 1])
def test_intervals_agree_with_the_definition(arm, varies, are_new):
    rng = np.random.default_rng(0)
    entity, t, both = panel(rng, rng.integers(1, 7, 30), 1.5)
    t = t if varies else entity % 2
    y, e, new = np.choose(t, both), rng.uniform(0.2, 0.8, len(t)), np.array([0.2, 0.5, 0.7])
    known = y, t, e, level_with(0.0, 0.0, n=len(t)), 3 * entity
    calibration = calibrated(*known, CONTRAST if varies else None, are_new)
    zero = level_with(0.0, 0.0, n=3)
    for alpha in (0.23, 0.37, 0.51):
        outcome = calibration.outcome(zero[arm], arm, new, alpha)
        given = calibration.effect_given(zero, np.zeros(3), np.full(3, 1 - arm), new, alpha)
        for i, chance in enumerate(new if arm else 1 - new):
            reach, slope = slow_reach(y, t, e, entity, arm, False, chance, alpha, are_new)
            assert outcome.upper[i] == pytest.approx(slope * (arm - new[i]) + reach, abs=1e-4)
            reach, _ = slow_reach(y, t, e, entity, arm, True, chance, alpha, are_new)
            assert given.width[i] == pytest.approx(2 * reach, abs=1e-4)
            assert given.prediction[i] == pytest.approx(slope)
            assert bool(slope) == varies


@pytest.mark.guarantee("new-entities", "within-entities", "imputed-arms", "between-entities")
@pytest.mark.parametrize(("pull", "varies"), [(2.5, True), (0, True), (0, False)])
def test_new_entities_are_covered_though_the_models_took_up_their_levels(pull, varies):
    rng, trials = np.random.default_rng(0), []

    def draw():
        entity, t, both = panel(rng, rng.integers(2, 9, 300), pull)
        return entity, t if varies else entity % 2, both

    for _ in range(80):
        (whose, trained, learnt), (entity, t, both), (key, had, new) = draw(), draw(), draw()
        means = [learnt[arm, trained == arm].mean() for arm in (0, 1)]
        known = np.full(len(t), 0.5), level_with(*means, n=len(t))
        models = (np.full(len(trained), mean) for mean in (*means, 0.5))
        training = np.choose(trained, learnt), trained, whose, *models
        contrast = Contrast.of(*training) if varies else None
        contrast = contrast and contrast._replace(effect=contrast.effect - means[1] + means[0])
        calibration = calibrated(np.choose(t, both), t, *known, entity, contrast)
        even, forecasts = np.full(len(had), 0.5), level_with(*means, n=len(had))
        given = calibration.effect_given(forecasts, np.choose(had, new), had, even, 0.2)
        hits = [calibration.outcome(forecasts[k], k, even, 0.2).contains(new[k]) for k in (0, 1)]
        hits.append(given.contains(new[1] - new[0]))
        trials.append(np.average(hits, axis=1, weights=1 / np.bincount(key)[key]))
    *outcomes, effects = np.transpose(trials)
    for covered in outcomes:
        assert_mean_is(covered, 0.803, step=0.05)
    assert 0.795 < effects.mean() < 0.825  # the higher of two like thresholds covers a little more


def test_the_contrast_agrees_with_fixed_effects_on_the_models_errors():
    rng = np.random.default_rng(0)
    entity, t, both = panel(rng, rng.integers(1, 7, 200), 1.5)
    (control, rise, e), y = rng.random((3, len(t))), np.choose(t, both * [[1], [2]])
    errors, contrast = y - control - t * rise, Contrast.of(y, t, entity, control, control + rise, e)
    design = np.column_stack([t, control, e, np.eye(200)[entity]])
    solver = np.linalg.pinv(design)
    clustered = np.bincount(entity, solver[0] * (errors - design @ (solver @ errors)))
    assert contrast.effect == pytest.approx(rise.mean() + solver[0] @ errors)
    assert contrast.variance == pytest.approx(clustered @ clustered, rel=0.02)
    assert contrast.spreads[1] / contrast.spreads[0] == pytest.approx(2, abs=0.3)
    assert contrast._replace(effect=0.99 * contrast.variance**0.5).shrunk == 0


def test_a_trials_promise_counts_each_entity_once():
    """Large entities that are hard to predict can leave far fewer of all rows covered."""
    rng = np.random.default_rng(0)
    (entity, t, both), x = panel(rng, [3] * 100, 0), rng.normal(size=(300, 1))
    model = cs.ConformalEffect(LinearRegression(), propensity=0.5, nonconformity="absolute")
    promise = model.fit(x, np.choose(t, both), treatment=t, entities=entity).guarantee()
    assert (promise.kind, promise.n) == ("finite-sample", 30)
    assert "rows of new entities, each of which counts once" in str(promise)


def fitted(x, t, both, entity):
    model = cs.ConformalEffect(
        LinearRegression(), treatment_model=LogisticRegression(), nonconformity="absolute"
    )
    return model.fit(x, np.choose(t, both), treatment=t, entities=entity)


def test_the_predicted_effect_is_rid_of_the_levels_and_saves(tmp_path):
    rng = np.random.default_rng(0)
    (entity, t, both), x = panel(rng, [6] * 300, 1.5), rng.normal(size=(1800, 1))
    model = fitted(x, t, both, entity)
    model.save(tmp_path / "a.cset")
    found = cs.load(tmp_path / "a.cset").predict_interval(x)
    assert np.array_equal(found.upper, model.predict_interval(x).upper)
    assert found.prediction == pytest.approx(model.predict(x))
    assert found.prediction.mean() == pytest.approx(1, abs=0.4)  # the arms differ by 3
    given = model.predict_interval(x + 1, np.choose(t, both), treatment=t).prediction
    assert [given[t == arm].mean() for arm in (0, 1)] == pytest.approx([1, 1], abs=0.5)
    assert np.array_equal(model.predict_interval(x[7:9]).upper, found.upper[7:9])
    assert (found.guarantee.kind, found.guarantee.details["entities"]) == ("approximate", 90)
    assert "which no data can show" in str(found.guarantee)


def test_the_correction_keeps_to_the_floor_of_an_outcome_that_is_mostly_zero():
    rng = np.random.default_rng(0)
    (entity, t, both), x = panel(rng, [6] * 200, 1.5), rng.normal(size=(1200, 1))
    y = (np.choose(t, both) + 2 * x[:, 0] - 2).clip(0)
    model = cs.ConformalEffect(effort="fast").fit(x, y, treatment=t, entities=entity)
    control, treated = (model.predict_outcome(x, treatment=k, alpha=0.3).prediction for k in (0, 1))
    assert treated.min() == 0
    assert model.predict(x) == pytest.approx(treated - control)
    forecasts = model._arms.calibration.corrected(model._arms.models.forecasts(x), 0 * t)
    for one in forecasts:
        centre = one.pred.clip(0)[:, None]
        assert ((one.lower <= centre) & (centre <= one.upper)).all()


@pytest.mark.guarantee("within-entities")
@pytest.mark.filterwarnings("ignore:'shop_id' seems to name entities")
def test_more_rows_of_a_found_keys_entities_are_covered():
    rng, covered = np.random.default_rng(0), []
    for _ in range(25):
        entity, t, both = panel(rng, [30] * 100, 1.5)
        X = pd.DataFrame({"x": rng.normal(size=3000), "shop_id": entity * 7919 % 1009})
        model = fitted(X[::2], t[::2], both[:, ::2], "auto")
        found = model.predict_interval(X[1::2], np.choose(t, both)[1::2], treatment=t[1::2])
        covered.append(found.contains((both[1] - both[0])[1::2]).mean())
    assert 0.895 < np.mean(covered) < 0.92  # the higher of two like thresholds
    assert "new entities" not in str(found.guarantee)


class ByShop:
    """The mean outcome of a shop's rows, or of all. A `strict` one looks its shops up."""

    def __init__(self, strict=False, by="shop_id"):
        self.strict, self.by = strict, by

    def fit(self, X, y):
        assert X.shop_id.all() or not self.strict
        self.means_, self.mean_ = pd.Series(y).groupby(X[self.by].to_numpy()).mean(), y.mean()
        return self

    def predict(self, X):
        return X[self.by].map(self.means_).fillna(self.mean_).to_numpy()


def keyed(rng, shops, each, model):
    entity, t, both = panel(rng, [each] * shops, 1.5)
    X = pd.DataFrame({"x": rng.normal(size=len(t)), "shop_id": 1 + entity * 7919 % 1009})
    X["area"] = np.sin(entity)
    known = {"treatment_model": DummyClassifier(), "nonconformity": "absolute"}
    return cs.ConformalEffect(model, **known).fit(X, np.choose(t, both), treatment=t).predict(X)


@pytest.mark.filterwarnings("ignore:'shop_id' seems to name entities")
@pytest.mark.parametrize(
    ("shops", "each", "by"), [(150, 2, "shop_id"), (100, 8, "shop_id"), (100, 8, "area")]
)
def test_a_model_that_learns_a_found_key_keeps_no_bias(shops, each, by):
    """Few pairs are held out whole, and the model errs most where a shop shows no contrast."""
    rng = np.random.default_rng(0)
    effects = [keyed(rng, shops, each, ByShop(by=by)).mean() for _ in range(12)]
    assert_mean_is(effects, 1, step=0.9)


@pytest.mark.filterwarnings("ignore:'shop_id' seems to name entities")
def test_effects_are_covered_though_a_model_knows_a_shop_in_one_arm_only():
    rng, covered = np.random.default_rng(0), []
    for _ in range(12):
        entity, t, both = panel(rng, [32] * 80, 2.5)
        X = pd.DataFrame({"x": rng.normal(size=len(t)), "shop_id": 1 + entity * 7919 % 1009})
        known = {"treatment_model": DummyClassifier(), "nonconformity": "absolute"}
        y, model = np.choose(t, both), cs.ConformalEffect(ByShop(), **known)
        model.fit(X[::2], y[::2], treatment=t[::2])
        found = model.predict_interval(X[1::2], y[1::2], treatment=t[1::2])
        covered.append(found.contains((both[1] - both[0])[1::2]).mean())
    assert 0.89 < np.mean(covered) < 0.95


@pytest.mark.filterwarnings("ignore:'shop_id' seems to name entities")
def test_a_model_that_needs_its_key_gets_it():
    with pytest.warns(cs.CoverageWarning, match="never saw.* One raised AssertionError"):
        assert np.isfinite(keyed(np.random.default_rng(0), 50, 6, ByShop(strict=True))).all()


def test_the_treated_rows_effects_on_a_mostly_zero_outcome_are_covered():
    rng, covered = np.random.default_rng(0), []
    for _ in range(15):
        (entity, t, both), x = panel(rng, [2] * 2000, 1.5), rng.normal(size=(4000, 1))
        both, new = (both + x.T - 2).clip(0), (entity >= 1000) & (t == 1)
        model = fitted(x[:2000], t[:2000], both[:, :2000], entity[:2000])
        found = model.predict_interval(x[new], both[1, new], treatment=t[new])
        covered.append(found.contains((both[1] - both[0])[new]).mean())
    assert 0.895 < np.mean(covered) < 0.95


def test_the_guarantee_says_when_entities_cannot_be_compared_with_themselves():
    rng = np.random.default_rng(0)
    (entity, t, both), x = panel(rng, [6] * 100, 0), rng.normal(size=(600, 1))
    assert "too few had both arms" in str(fitted(x, entity % 2, both, entity).guarantee())
    with pytest.warns(
        cs.CoverageWarning, match="varies within only . of the 70 entities that train"
    ):
        model = fitted(x, np.where(entity < 4, t, entity % 2), both, entity)
    with pytest.warns(cs.CoverageWarning, match="30 calibration entities .* at least 99,"):
        assert np.isinf(model.predict_interval(x, alpha=0.02).width).all()
