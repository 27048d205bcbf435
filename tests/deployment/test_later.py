"""Rows after the last known time: backtests, trends, and truths that arrive."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from deployment.tables import Memorising, OnX, fast, plain, series, visits
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from support import assert_mean_is, reference_threshold

import coverset as cs
from coverset._core.holdout import Holdout
from coverset._models.table import TableEncoder
from coverset._schemes.settings import Question

pytestmark = pytest.mark.filterwarnings("ignore:These rows are plainly unlike")
after_a_jump = pytest.mark.filterwarnings("ignore:Only .* truths lie in their intervals")


def test_backtests_agree_with_refitting_by_hand():
    """Most targets are tied, so that no level is learnt, and the model is the training mean."""
    rng = np.random.default_rng(0)
    t, y = rng.permutation(80) * 1.0, np.where(rng.random(80) < 0.3, 0, rng.normal(size=80))
    model = plain(DummyRegressor(), time=0).fit(t[:, None], y)
    scores = [abs(y[held] - y[train].mean()) for train, held in Holdout(80, times=t).folds(4)]
    later = model._fitted.deployment.cases["later"]
    assert later.conditions.stretch.rate == 0
    assert later.calibrations["coverage"].thresholds(alpha=0.2) == pytest.approx(
        reference_threshold(np.concatenate(scores), 0.2)
    )
    assert later.predict(np.array([[99.0]])) == pytest.approx(y.mean())


@pytest.mark.guarantee("backtest")
def test_backtests_cover_at_their_level_where_nothing_changes():
    """Four rows are backtested, and a tie keeps a level from being learnt."""
    rng, covered = np.random.default_rng(1), []
    for _ in range(90):
        y = np.append([0, 0, 0, 0], rng.random(4))
        model = plain(DummyRegressor(strategy="constant", constant=0), time=0)
        later = model.fit(np.arange(8)[:, None] // 4, y)._fitted.deployment.cases["later"]
        covered.append(later.calibrations["coverage"].thresholds(alpha=0.4))
    assert_mean_is(covered, 0.6, step=0.2)


@pytest.mark.parametrize("estimator", [None, OnX()])
def test_a_trend_is_carried_forward(estimator):
    X, y = series(1500, step=3)
    model = cs.ConformalRegressor(estimator, effort="fast").fit(X[:400], y[:400])
    found = model.predict_interval(X[400:])
    assert abs(np.mean(y[450:] - found.prediction[50:])) < 0.4  # the level has risen by 4.5
    assert cs.coverage(found, y[400:]) > 0.85
    assert (found.guarantee.kind, found.outside.any()) == ("approximate", False)


def test_a_panel_is_covered_at_later_dates_where_one_split_is_not():
    """Each patient's level wanders, as house prices do in each city."""
    X, y = visits(40, each=20)
    X["year"] = 2000 + X.index % 20
    y = y + np.random.default_rng(1).normal(0.2, 0.3, (40, 20)).cumsum(axis=1).ravel()
    past = X.year < 2016
    with pytest.warns(cs.CoverageWarning, match="'year'"):
        unaware = (
            plain(Memorising(), time=None, entity=None)
            .fit(X[past], y[past])
            .predict_interval(X[~past])
        )
    assert cs.coverage(unaware, y[~past]) < 0.7
    for ordered in (False, True):
        model = plain(Memorising(), ordered=ordered, entity=None).fit(X[past], y[past])
        found = model.predict_interval(X[~past])
        assert 0.83 < cs.coverage(found, y[~past]) < 0.99
        assert found.guarantee.kind == "approximate"


def test_growth_is_carried_in_proportion():
    X, y = series(1500, step=3, slope=0.025)
    model = plain(OnX()).fit(X[:400], np.exp(y[:400] / 10))
    assert np.mean(y[450:] / 10 - np.log(model.predict(X[450:]))) == pytest.approx(0, abs=0.08)


@pytest.mark.parametrize("days", [450, 820])
def test_a_season_is_not_mistaken_for_a_trend(days):
    """Both tables end on a peak, after a long rise."""
    X, y = series(days + 180, slope=0, season=4, step=2)
    model = fast().fit(X[: days // 2], y[: days // 2])
    assert abs(model._fitted.deployment.cases["later"].model.trend.slope) * 365 < 0.2
    assert np.abs(y - model.predict(X))[-40:].mean() < 1.2  # in the trough, 8 below


def test_the_model_has_seen_the_latest_rows():
    X, y = series(400, slope=0)
    y = y + 10 * (np.arange(400) >= 370)
    assert plain(OnX()).fit(X[:390], y[:390]).predict(X[390:]).mean() > 6


def test_widths_grow_with_distance_only_where_errors_did():
    ratios = {walk: [] for walk in (0.0, 0.4)}
    for walk, seed in ((walk, seed) for walk in ratios for seed in range(5)):
        X, y = series(500, seed, slope=0, walk=walk)
        later = plain(OnX()).fit(X[:400], y[:400])._fitted.deployment.cases["later"]
        stretch = later.conditions.of(X[400:]).stretch
        ratios[walk].append(stretch[-1] / stretch[0])
    assert np.median(ratios[0.0]) == 1
    assert np.median(ratios[0.4]) > 1.3


def test_sets_grow_with_distance_too():
    rng, t = np.random.default_rng(0), np.arange(1000)
    x = rng.normal(size=(1000, 2))
    labels = x[:, 0] * np.cos(t / 500) + x[:, 1] * np.sin(t / 500) + 0.2 * rng.normal(size=1000) > 0
    X = pd.DataFrame({"t": t, "a": x[:, 0], "b": x[:, 1]})
    model = cs.ConformalClassifier(effort="fast").fit(X[:800], labels[:800])
    near, far = (model.predict_set(X[800:].assign(t=at)) for at in (800, 1150))
    assert cs.mean_size(far) > cs.mean_size(near)
    assert cs.coverage(model.predict_set(X[800:]), labels[800:]) > 0.85


def test_categories_are_encoded_from_other_entities_and_from_the_past():
    rng, rows = np.random.default_rng(0), np.arange(1200)
    who, target = rows // 6, rng.normal(size=200)[rows // 6, None]
    homes = [f"h{k}" for k in who // 2]
    for holdout, leaks in (
        (0, True),
        (Holdout(1200, 0, who), False),
        (Holdout(1200, times=rows * 1.0), False),
    ):
        features = TableEncoder.learn(homes, target, holdout)[1]
        assert (np.cov(features[:, 0], target[:, 0])[0, 1] > 0.3) == leaks


def adapting(shift=0.0, scale=1.0, **settings):
    X, y = series(1500, slope=0)
    y = np.where(np.arange(1500) >= 300, X.x + (y - X.x) * scale + shift, y)
    return plain(OnX(), **settings).fit(X[:300], y[:300]), X, y


@after_a_jump
@pytest.mark.parametrize(
    ("shift", "scale", "settings"),
    [(4, 1, {}), (0, 3, {"side": "upper"}), (4, 1, {"group_by": lambda X: X.x > 0})],
)
def test_truths_restore_coverage(shift, scale, settings):
    model, X, y = adapting(shift, scale, **settings)
    assert cs.coverage(model.predict_interval(X[300:400]), y[300:400]) < 0.8
    hits = []
    for rows in np.split(np.arange(300, 1500), 30):
        found = model.predict_interval(X.iloc[rows])
        hits.append(found.contains(y[rows]))
        model.update(X.iloc[rows], y[rows])
    assert np.mean(hits[1:]) == pytest.approx(0.9, abs=0.06)
    assert (found.guarantee.kind, found.outside.any()) == ("long-run", False)
    assert scale > 1 or cs.mean_width(found) < 3  # it has moved, and not merely grown


@after_a_jump
def test_an_update_is_what_the_stream_would_do_and_asking_changes_nothing():
    model, X, y = adapting(2)
    fitted = model._fitted.deployment.cases["later"].answer(X[300:440], Question(0.1))
    centre, half = (fitted.lower + fitted.upper) / 2, fitted.width / 2
    stream = cs.OnlineIntervals()
    stream.replay((y[300:400] - centre[:100]) / half[:100], np.zeros(100), delay=100)
    expected = stream.predict(0.0, id=0)
    model.update(X[300:400][::-1], y[300:400][::-1])
    for _ in range(2):
        found = model.predict_interval(X[400:440])
        np.testing.assert_allclose(found.upper, (centre + half * expected.upper)[100:])


@pytest.mark.filterwarnings("ignore:No calibration speaks")
@pytest.mark.parametrize("batches", [1, 9])
def test_a_calm_quarter_does_not_narrow_the_answers_of_the_next(batches):
    X, y = series(480, slope=0)
    y = np.where((X.index >= 300) & (X.index < 390), X.x + (y - X.x) / 3, y)
    model = plain(OnX()).fit(X[:300], y[:300])
    fitted = model.predict_interval(X[390:])
    for rows in np.split(np.arange(300, 390), batches):
        model.update(X.iloc[rows], y[rows])
    kept = model.predict_interval(X[390:]).width / fitted.width
    assert kept[-1] == pytest.approx(1)
    assert kept[0] == pytest.approx(1) if batches == 1 else kept[0] < 0.6


@pytest.mark.parametrize("time", [True, False])
def test_one_more_truth_does_not_let_a_calm_batch_narrow_the_answers(time):
    X, y = series(370, slope=0)
    y = np.where(X.index >= 300, X.x + (y - X.x) / 10, y)
    X = X if time else X[["x"]]
    model = plain(OnX()).fit(X[:300], y[:300])
    fitted = cs.mean_width(model.predict_interval(X[361:]))
    model.update(X[300:360], y[300:360]).update(X[360:361], y[360:361])
    assert cs.mean_width(model.predict_interval(X[361:])) > 0.95 * fitted


@pytest.mark.parametrize("stricter", [{"alpha": 0.05}, {"delta": 0.3}])
def test_a_stricter_level_holds_the_answers_of_an_adapted_one(stricter):
    X = np.random.default_rng(0).normal(size=(700, 1))
    y = X[:, 0] + np.random.default_rng(1).normal(size=700) * np.where(np.arange(700) < 300, 1, 3)
    model = cs.ConformalRegressor(Ridge(), nonconformity="absolute").fit(X[:300], y[:300])
    lax = model.update(X[300:600], y[300:600]).predict_interval(X[600:])
    with pytest.warns(cs.CoverageWarning, match="adapted only"):
        strict = model.predict_interval(X[600:], **stricter)
    assert (strict.lower <= lax.lower).all()
    assert (strict.upper >= lax.upper).all()


def calmed(model, noise, shift=0.0, target=np.asarray, seed=0):
    """A model that has taken in ten batches of changed rows at alpha 0.1, and more such rows."""
    rng, is_new = np.random.default_rng(seed), np.arange(4000) >= 1000
    X, errors = rng.normal(size=(4000, 1)), rng.normal(size=4000)
    y = target(X[:, 0] + np.where(is_new, shift + noise * errors, errors))
    model.fit(X[:1000], y[:1000])
    for rows in np.split(np.arange(1000, 2000), 10):
        model.update(X[rows], y[rows])
    return model, X[2000:], y[2000:]


def as_bounds(found):
    """Two arrays that both grow as an answer does."""
    return (found.mask, found.mask) if hasattr(found, "mask") else (-found.lower, found.upper)


def assert_nested(answers):
    for strict, lax in pairwise(answers):
        assert np.greater_equal(as_bounds(strict), as_bounds(lax)).all()


unnamed_levels = pytest.mark.filterwarnings("ignore:The truths taken in have adapted only")


@unnamed_levels
@pytest.mark.guarantee("following")
@pytest.mark.parametrize("side", ["both", "upper", "lower", "equal-tailed", "sets"])
# Answers that shrink are held back towards the fitted ones, and so cover more.
@pytest.mark.parametrize(("noise", "most"), [(3, 0.04), (0.3, 0.13)])
def test_a_laxer_level_covers_as_it_says_once_the_errors_have_changed(side, noise, most):
    alphas, covered = np.array([0.15, 0.3, 0.5]), []
    for seed in range(5):
        if side == "sets":
            model = cs.ConformalClassifier(LogisticRegression())
            model, X, y = calmed(model, noise, target=np.sign, seed=seed)
            found = model.predict_set(X, alpha=[0.1, *alphas])
        else:
            model = cs.ConformalRegressor(Ridge(), nonconformity="absolute", side=side)
            model, X, y = calmed(model, noise, seed=seed)
            found = model.predict_interval(X, alpha=[0.1, *alphas])
        assert_nested(found.values())
        covered.append([found[alpha].contains(y).mean() for alpha in alphas])
    spare = np.mean(covered, axis=0) - (1 - alphas)
    assert ((spare > -0.04) & (spare < most)).all()


@pytest.mark.filterwarnings("ignore::coverset._core.errors.UnitsWarning")
@pytest.mark.parametrize("side", ["both", "upper"])
def test_a_laxer_level_jumps_with_an_adapted_one(side):
    model = cs.ConformalRegressor(Ridge(), nonconformity="absolute", side=side)
    model, X, y = calmed(model, noise=1, shift=3)
    with pytest.warns(cs.CoverageWarning, match="adapted only"):
        found = model.predict_interval(X, alpha=[0.05, 0.1, 0.2, 0.3])
    assert_nested(found.values())
    with pytest.warns(cs.CoverageWarning, match="adapted only"):
        alone = model.predict_interval(X, alpha=0.3)
    np.testing.assert_array_equal(as_bounds(alone), as_bounds(found[0.3]))
    assert alone.guarantee == model.guarantee(alpha=0.3)
    assert (alone.guarantee.kind, alone.guarantee.coverage) == ("approximate", 0.7)
    assert 0.6 < alone.contains(y).mean() < 0.85


@unnamed_levels
@pytest.mark.parametrize("noise", [0.3, 3])
def test_an_answer_with_delta_holds_the_adapted_one_without(noise):
    model, X, _ = calmed(cs.ConformalRegressor(Ridge(), nonconformity="absolute"), noise)
    sure = model.predict_interval(X, alpha=[0.1, 0.2], delta=0.1)
    assert_nested(sure.values())
    for alpha, found in sure.items():
        assert_nested([found, model.predict_interval(X, alpha=alpha)])


def test_a_calm_batch_takes_no_label_from_a_set_until_others_follow():
    X = np.random.default_rng(0).normal(size=(700, 1))
    labels = X[:, 0] + np.random.default_rng(1).normal(size=700) * (np.arange(700) < 300) > 0
    model = cs.ConformalClassifier(LogisticRegression()).fit(X[:300], labels[:300])
    fitted = model.predict_set(X[600:]).mask
    assert (model.update(X[300:400], labels[300:400]).predict_set(X[600:]).mask >= fitted).all()
    for rows in np.split(np.arange(400, 600), 4):
        model.update(X[rows], labels[rows])
    assert model.predict_set(X[600:]).mask.sum() < 0.85 * fitted.sum()


def test_truths_free_later_rows_from_a_stale_model():
    X, y = series(450)
    model = plain(OnX()).fit(X[:300], y[:300])
    assert cs.mean_width(model.predict_interval(X[400:])) > 6  # they reach back to the old level
    for start in range(300, 400, 10):
        model.update(X[start : start + 10], y[start : start + 10])
    found = model.predict_interval(X[400:410])
    assert cs.mean_width(found) < 3  # the noise alone needs 1.6
    assert cs.coverage(found, y[400:410]) >= 0.8


@pytest.mark.parametrize("unit", [lambda y: 32 + 1.8 * y, lambda y: y + 273])
def test_truths_that_all_miss_are_warned_of_until_the_answers_have_followed(unit):
    model, X, y = adapting()
    model.update(X[300:310], y[300:310])
    with pytest.warns(cs.UnitsWarning, match="Only 0 of these 200 truths .* other units"):
        model.update(X[310:510], unit(y[310:510]))
    model.update(X[510:600], unit(y[510:600]))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, x: np.round(50 + 10 * x + rng.normal(size=len(x))),
        lambda rng, x: np.maximum(x + 1 + rng.normal(size=len(x)), 0),
        lambda rng, x: (rng.random(len(x)) < 0.3) * rng.lognormal(x / 2),
    ],
    ids=["whole", "floor", "mostly 0"],
)
def test_updates_keep_coverage_steady_where_truths_lie_on_the_bounds(draw):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 1))
    y = draw(rng, X[:, 0])
    model, covered = fast().fit(X[:1000], y[:1000]), []
    for rows in np.split(np.arange(2000, 6000), 20):
        model.update(X[rows], y[rows])
        covered.append(cs.coverage(model.predict_interval(X[1000:2000]), y[1000:2000]))
    assert min(covered) > 0.78
    assert np.mean(covered) == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize("settings", [{"cv": 2}, {"side": "equal-tailed"}])
def test_an_update_knows_of_counts_under_folds_and_sides(settings):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 1))
    y = rng.poisson(np.exp(X[:, 0] / 2))
    model = fast(**settings).fit(X[:300], y[:300]).update(X[300:400], 3 * y[300:400])
    found = model.predict_interval(X[400:])
    assert found.lower.min() == 0
    assert not (np.array([found.lower, found.upper]) % 1).any()
    assert (model.update(X[400:410], y[400:410] + 0.5).predict_interval(X[410:]).upper % 1).any()


@after_a_jump
def test_an_update_refuses_what_would_mislead_it_and_says_what_it_leaves():
    model, X, y = adapting(2)
    with pytest.raises(ValueError, match="rows that `fit` trained on"):
        model.update(X[:300], y[:300])
    model.update(X[300:400], y[300:400])
    with pytest.raises(ValueError, match="taken in before"):
        model.update(X[300:400], y[300:400])
    with pytest.warns(cs.CoverageWarning, match="levels 0.1, and not answers at alpha=0.2"):
        model.predict_interval(X[400:410], alpha=0.2)
    taken = model.update(X[400:401], y[400:401])._fitted.adapter.taken
    assert len(taken.hashes) == len(taken.sketches) == 1  # nothing of the lone row
    assert model.fit(X[:400], y[:400]).guarantee().kind == "approximate"


def test_sets_adapt():
    X, y = series(1300, slope=0)
    labels = np.where(np.arange(1300) < 300, X.x + 0.3 * (y - X.x), y + 2 * (y - X.x)) > 0
    X = X[["x"]].to_numpy()
    model = cs.ConformalClassifier(LogisticRegression()).fit(X[:300], labels[:300])
    assert cs.coverage(model.predict_set(X[300:]), labels[300:]) < 0.8
    hits = []
    for rows in np.split(np.arange(300, 1300), 10):
        hits.append(model.predict_set(X[rows]).contains(labels[rows]))
        model.update(X[rows], labels[rows])
    assert np.mean(hits[1:]) == pytest.approx(0.9, abs=0.04)


@unnamed_levels
def test_laxer_levels_of_counts_nest_and_none_is_empty():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4_000, 1))
    y = rng.poisson(1.6 * np.exp(X[:, 0] / 2))
    model = cs.ConformalRegressor(effort="fast").fit(X[:1_000], y[:1_000])
    for rows in np.arange(1_000, 2_000).reshape(10, -1):
        model.update(X[rows], y[rows], alpha=0.1)
    found = model.predict_interval(X[2_000:], alpha=[k / 10 for k in range(1, 10)])
    assert_nested(found.values())
    assert not found[0.9].empty.any()
    assert 0.46 < found[0.5].contains(y[2_000:]).mean() < 0.65
