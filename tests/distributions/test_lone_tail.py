"""A target that is mostly 0 can miss on one side only, and gets that side's alpha / 2 quantile."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from support import assert_mean_is, reference_threshold

import coverset as cs
from coverset._scores.bands import NestedBands
from coverset._scores.intervals import Forecast
from coverset._scores.positions import Centrality, Positions
from coverset._tasks.intervals import IntervalCalibration, bounds_at

STEPS = np.arange(1.0, 4)


def bands(n):
    return Forecast(np.zeros(n), None, -np.tile(STEPS, (n, 1)), np.tile(STEPS, (n, 1)))


def bounds(y, alpha, way=1):
    support = NestedBands(floor=0.0) if way > 0 else NestedBands(cap=0.0)
    score, least = Centrality.mirrored(Positions(support, lone_tail=way), y, bands(len(y)))
    calibration = IntervalCalibration._learn(y, bands(len(y)), score, least=least)
    return np.ravel(bounds_at(score, [calibration.thresholds(alpha=alpha)], bands(1)))


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize("alpha", [0.02, 0.1, 0.2])
def test_the_bound_is_the_tails_own_quantile(alpha, way):
    y = np.maximum(np.random.default_rng(0).normal(-0.5, size=199), 0)
    expected = sorted([0, way * reference_threshold(y, alpha / 2)])
    np.testing.assert_allclose(bounds(way * y, alpha, way), expected, atol=1e-9)


def test_it_is_bounded_at_every_level_that_a_plain_interval_reaches():
    y = np.maximum(np.random.default_rng(0).normal(-0.5, size=99), 0)
    np.testing.assert_allclose(bounds(y, 0.01), [0, y.max()], atol=1e-9)


def test_it_misses_half_of_alpha():
    rng = np.random.default_rng(0)
    trials = [bounds(np.maximum(rng.exponential(size=39) - 0.8, 0), 0.1)[1] for _ in range(400)]
    assert_mean_is(1 - np.exp(-0.8 - np.array(trials)), 0.95, step=1 / 40)


def test_the_rows_with_the_highest_predictions_are_covered():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5_000, 2))
    y = rng.poisson(np.exp(X[:, 0] - 2) * rng.gamma(1, size=5_000))
    model = cs.ConformalRegressor(effort="fast", calibration_size=499).fit(X[:1_500], y[:1_500])
    levels = model.predict_interval(X[1_500:], alpha=[0.1, 0.2])
    covered, pred = levels[0.1].contains(y[1_500:]), levels[0.1].prediction
    assert 0.94 < covered.mean() < 0.99
    assert covered[pred > np.quantile(pred, 0.8)].mean() > 0.9
    assert (levels[0.1].lower >= 0).all()
    assert (levels[0.1].upper >= levels[0.2].upper).all()


def test_a_trained_model_with_two_hundred_rows_reaches_the_large_values():
    rng, covered = np.random.default_rng(0), []
    for _ in range(20):
        X = rng.normal(size=(1_500, 2))
        y = (rng.logistic(size=1_500) < X[:, 0] - 1.8) * rng.exponential(size=1_500)
        model = cs.ConformalRegressor(Ridge().fit(X[:300], y[:300]))
        model.calibrate(X[300:500], y[300:500])
        covered.append(cs.coverage(model.predict_interval(X[500:]), y[500:]))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


def test_folds_reach_the_large_values_too():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5_000, 2))
    y = (rng.logistic(size=5_000) < X[:, 0] - 1.8) * rng.exponential(size=5_000)
    covered = {}
    for side in ("both", "upper"):
        model = cs.ConformalRegressor(Ridge(), cv=3, side=side).fit(X[:1_500], y[:1_500])
        covered[side] = cs.coverage(model.predict_interval(X[1_500:]), y[1_500:])
    assert covered == pytest.approx({"both": 0.95, "upper": 0.9}, abs=0.025)


@pytest.mark.parametrize("way", [1, -1])
def test_the_other_end_is_its_own_tails_quantile_too(way):
    """Here positions lie far below 0 in the main, so a bound at minus the threshold misses many."""
    rng, highest = np.random.default_rng(0), []
    for _ in range(4):  # one fit covers those 0.83 of the time, give or take 0.05
        X = rng.normal(size=(5_000, 2))
        y = way * np.maximum(X[:, 0] - 0.6 + 0.5 * rng.normal(size=5_000), 0)
        model = cs.ConformalRegressor(effort="fast", calibration_size=499).fit(X[:2_000], y[:2_000])
        found = model.predict_interval(X[2_000:])
        covered = found.contains(y[2_000:])
        assert 0.92 < covered.mean() < 0.98
        highest.append(covered[X[2_000:, 0] > 1.3].mean())
    assert np.mean(highest) > 0.75
    assert model.describe()["likely_coverage"].startswith("90.0% to 95.0% on average")


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize("whole", [False, True])
def test_the_bounds_hold_just_the_values_that_score_within_the_threshold(way, whole):
    rng = np.random.default_rng(0)
    law = way * np.sort(np.append(-rng.lognormal(1, 2, 30), [0, 0, *rng.normal(size=8)]))
    support = NestedBands(*sorted([0.0, way * np.inf]), whole)
    forecast = bands(200).moved(way * rng.uniform(0, 9, 200))
    y = way * np.maximum(way * forecast.pred + 3 * rng.normal(size=200) - 1, 0)
    y = y.round() if whole else y
    y[:3] = -2 * way  # outside the range
    score, _ = Centrality.mirrored(Positions(support, law=law, lone_tail=way), y, forecast)
    for threshold in np.sort(scores := score.score(y, forecast))[::-9]:
        lower, upper = bounds_at(score, [threshold], forecast)
        np.testing.assert_array_equal((lower <= y) & (y <= upper), scores <= threshold + 1e-7)
