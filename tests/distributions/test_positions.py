"""Distributions from nested bands, of targets that may pile up, and from any quantile model."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.linear_model import QuantileRegressor, Ridge
from support import assert_mean_is

import coverset as cs
from coverset._core.censored import imputed
from coverset._rules.rule import NO_EXTRAS
from coverset._scores.bands import NestedBands
from coverset._scores.intervals import Forecast
from coverset._scores.positions import Positions

LEVELS = [0.1, 0.3, 0.5, 0.7, 0.9]


def table(kind, rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 2))
    noise, is_zero = rng.normal(size=rows), rng.logistic(size=rows) > X[:, 0] - 1.7
    return X, {
        "counts": np.where(is_zero, 0, 1 + rng.poisson(np.exp(X[:, 1] / 2))),
        "stars": np.round(4 + X[:, 0] + noise).clip(1, 5),
        "amounts": np.where(is_zero, 0, np.exp(4 + X[:, 1] / 2 + noise)),
        "profits": np.where(rng.logistic(size=rows) > X[:, 0], 0, 30 + 60 * X[:, 1] + 80 * noise),
        "smooth": X[:, 0] + noise * np.exp(X[:, 1] / 2),
    }[kind]


@cache
def fitted(kind, **settings):
    model = None if kind == "counts" and not settings else Ridge()
    return cs.ConformalRegressor(model, effort="fast", **settings).fit(*table(kind, 5000, 0))


@pytest.mark.parametrize("kind", ["counts", "stars", "amounts"])
def test_the_mean_stated_chance_is_the_true_share(kind):
    X, y = table(kind, 10_000, 1)
    found, values = fitted(kind).predict_distribution(X), np.unique(y)
    events = values[:6] if kind != "amounts" else [0.0]
    gaps = [found.cdf(value).mean() - (y <= value).mean() for value in events]
    assert np.ptp([0, *gaps]) < 0.02  # of any run of values
    assert (found.cdf(y.min() - 0.1) == 0).all()
    for q, quantile in found.quantile([0.01, 0.1, 0.5, 0.9, 0.99]).items():
        assert quantile.min() >= y.min()
        assert (found.cdf(quantile) >= q - 0.005).all()
        assert (found.cdf(quantile - 1e-6) <= q + 0.005).all()
        assert kind == "amounts" or (quantile == quantile.round()).all()
    assert kind != "stars" or (quantile.max() == 5 and not found.exceedance(5).any())


def test_a_score_without_bands_knows_the_zeros_too():
    (X, y), (new, truth) = table("counts", 1900, 0), table("counts", 5000, 1)
    model = cs.ConformalRegressor(Ridge().fit(X[:1000], y[:1000]), nonconformity="absolute")
    found = model.calibrate(X[1000:], y[1000:]).predict_distribution(new)
    assert found.exceedance(0).mean() == pytest.approx((truth > 0).mean(), abs=0.03)
    assert found.quantile(0.01).min() == 0


@pytest.mark.parametrize("door", ["arrays", "estimator"])
def test_chances_of_counts_are_right_although_their_spread_grows_with_their_mean(door):
    rng = np.random.default_rng(0)
    mean = np.exp(1.5 + 0.8 * rng.normal(size=25_999))
    y, known, new = rng.poisson(mean * rng.gamma(2, 0.5, len(mean))), slice(5999), slice(5999, None)
    if door == "arrays":
        calibration = cs.calibrate_distribution(y[known], mean[known], clip=(0, None), whole=True)
        found = calibration.predict(mean[new])
    else:
        model = cs.ConformalRegressor(lambda X: X[:, 0], nonconformity="absolute")
        found = model.calibrate(mean[known, None], y[known]).predict_distribution(mean[new, None])
    assert found.guarantee.n == 2999
    for value in (0, 1, 2, 4, 8, 16):
        assert found.cdf(value).mean() == pytest.approx((y[new] <= value).mean(), abs=0.02)
    assert (y[new] > found.quantile(0.9)).mean() < 0.11
    assert (y[new] < found.quantile(0.1)).mean() < 0.11


@pytest.mark.parametrize("extra", [None, "groups", "weights"])
def test_chances_of_counts_are_right_with_no_rows_to_spare(extra, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=600 if extra else 150)
    mean = np.exp(1.5 + 0.8 * x)
    y, weights = rng.poisson(mean * rng.gamma(2, 0.5, len(x))), np.exp(x / 2 * (extra == "weights"))
    given = {extra: x > 0.5 if extra == "groups" else weights} if extra else {}
    calibration = cs.calibrate_distribution(y, mean, clip=(0, None), whole=True, **given)
    calibration.save(tmp_path / "d.cset")
    found = cs.load(tmp_path / "d.cset").predict(mean, **given)
    gaps = [np.average(found.cdf(value) - (y <= value), weights=weights) for value in range(20)]
    assert np.abs(gaps).max() < max(0.02, 0.01 + 2 / len(y))  # a cut may be two rows off
    plain = replace(calibration, estimate=None).predict(mean, **given)
    for q, way in ((0.2, -1), (0.9, 1)):
        assert (way * found.quantile(q) >= way * plain.quantile(q)).all()
    assert (found.cdf(found.quantile(0.9)) >= 0.89).all()


@pytest.mark.parametrize("kind", ["counts", "amounts"])
def test_arrays_show_their_own_mass_at_zero(kind):
    X, y = table(kind, 4000, 0)
    pred = np.ceil(y.mean() * np.exp(X[:, 0] / 2))
    found, plain = (
        cs.calibrate_distribution(y[:2000], pred[:2000], whole=whole).predict(pred[2000:])
        for whole in (None, False)
    )
    assert found.exceedance(0).mean() == pytest.approx(np.mean(y[:2000] > 0), abs=0.02)
    assert found.quantile(0.1).min() == 0
    assert "seen-support" in found.guarantee.clauses
    assert plain.quantile(0.1).min() < 0


@pytest.mark.parametrize("digits", [9, 0])
@pytest.mark.parametrize("door", [300, 3000, "built-in", "absolute"])
def test_a_mass_at_zero_between_losses_and_gains_is_not_smeared(door, digits, tmp_path):
    X, y = table("profits", 8000, 0)
    y, pred, new = y.round(digits), (15 + 30 * X[:, 1]).round(digits), slice(3000, None)
    if isinstance(door, int):
        cs.calibrate_distribution(y[:door], pred[:door]).save(tmp_path / "d.cset")
        found = cs.load(tmp_path / "d.cset").predict(pred[new])
    elif door == "absolute":
        model = cs.ConformalRegressor(Ridge().fit(X[:99], y[:99]), nonconformity=door)
        found = model.calibrate(X[99:3000], y[99:3000]).predict_distribution(X[new])
    else:
        model = cs.ConformalRegressor(effort="fast").fit(X[:3000], y[:3000])
        found = model.predict_distribution(X[new])
    for value in (-30, -1e-6, 0, 30):
        assert found.cdf(value).mean() == pytest.approx(np.mean(y[new] <= value), abs=0.05)
    assert np.mean(found.quantile(0.5) == 0) > 0.3
    assert np.mean(y[new] < found.quantile(0.1)) < 0.13
    assert np.mean(y[new] > found.quantile(0.9)) < 0.13


def test_a_pile_is_not_read_where_nothing_is_to_be():
    X, y = table("profits", 500, 0)
    found = cs.calibrate_distribution(y, X[:, 1], whole=False, clip=(-999, None)).predict([0])
    assert found.quantile(0.5) == pytest.approx(np.sort(y - X[:, 1])[250])


@pytest.mark.guarantee("distribution")
def test_no_row_of_a_bag_with_a_pile_in_the_middle_passes_its_quantiles_too_often():
    """Each row is the new one in turn, under cuts that other rows chose."""
    X, y = table("profits", 220, 1)
    forecast, bag = Forecast(30 * X[:, 1]), np.arange(200, 220)
    positions = Positions.learn(NestedBands(), y[:200], forecast.take(np.arange(200)))
    assert positions.jumps.tolist() == [0]
    passed, options = np.zeros(2), {"clip": None, "decay": None, "piles": True}
    for k in bag:
        rest = y[bag[bag != k]], forecast.take(bag[bag != k])
        calibration = cs.DistributionCalibration._learn(*rest, positions, NO_EXTRAS, **options)
        found = calibration.predict(forecast.pred[[k]])
        passed += [y[k] < found.quantile(0.1)[0], y[k] > found.quantile(0.9)[0]]
    assert passed.max() == 2


def test_a_stated_end_outranks_the_one_that_the_truths_show():
    pred = np.random.default_rng(0).uniform(1, 4.4, 50)
    found = cs.calibrate_distribution(pred.round(), pred, clip=(1, 5)).predict([4.9])
    assert found.quantile(0.9) == 5


def test_rows_that_alternate_do_not_part_the_halves():
    rng = np.random.default_rng(0)
    pred = rng.uniform(2, 4, 2000)
    y = rng.poisson(pred * np.tile([1.6, 0.4], 1000))
    found = cs.calibrate_distribution(y[:1000], pred[:1000]).predict(pred[1000:])
    assert np.mean(y[1000:] > found.quantile(0.9)) < 0.12


@pytest.mark.guarantee("seen-support")
def test_only_the_first_truth_to_break_what_calibration_saw_is_not_counted():
    """Each row is the new one in turn. The last is no whole number, and passes its quantile."""
    y, passed = np.append(np.arange(20.0), -0.5), []
    X = (y + np.append(np.arange(20) * 3, 30))[:, None]
    for k in range(21):
        model = cs.ConformalRegressor(lambda X: X[:, 0], nonconformity="absolute")
        found = model.calibrate(np.delete(X, k, 0), np.delete(y, k)).predict_distribution(X[[k]])
        passed.append(y[k] < found.quantile(0.1)[0])
    assert (sum(passed[:-1]), passed[-1]) == (2, True)
    assert "not counting a truth that is the first to break" in str(found.guarantee)
    assert found.guarantee.method == "distribution"


def test_the_crps_of_amounts_with_many_zeros_is_the_integral_of_its_definition():
    X, y = table("amounts", 2005, 0)
    pred = 30 * np.exp(X[:, 0] / 2)
    found = cs.calibrate_distribution(y[5:], pred[5:], clip=(0, None)).predict(pred[:5])
    grid = np.arange(0.5, 1500)
    squares = [(found.cdf(value) - (y[:5] <= value)) ** 2 for value in grid]
    np.testing.assert_allclose(found.crps(y[:5]), np.sum(squares, axis=0), rtol=0.03, atol=0.3)


@pytest.mark.parametrize("score", ["auto", "normalized", "absolute"])
def test_quantiles_are_the_equal_tailed_bounds(score):
    model, X = fitted("smooth", side="equal-tailed", nonconformity=score), table("smooth", 99, 1)[0]
    found = model.predict_distribution(X)
    for alpha, bounds in model.predict_interval(X, alpha=[0.02, 0.1, 0.5]).items():
        np.testing.assert_allclose(found.quantile(alpha / 2), bounds.lower, atol=1e-9)
        np.testing.assert_allclose(found.quantile(1 - alpha / 2), bounds.upper, atol=1e-9)


def test_a_pair_of_quantile_models_shapes_the_distribution():
    X, y = table("smooth", 900, 0)
    pair = [QuantileRegressor(quantile=q, alpha=0).fit(X[:200], y[:200]) for q in (0.2, 0.8)]
    model = cs.ConformalRegressor(pair, side="equal-tailed").calibrate(X[200:], y[200:])
    X = X[abs(X).max(axis=1) < 1][:9]
    np.testing.assert_allclose(
        model.predict_distribution(X).quantile(0.95), model.predict_interval(X).upper
    )


def test_later_dates_and_new_entities_know_the_zeros():
    rng = np.random.default_rng(0)
    ward, day = np.divmod(np.arange(500 * 20), 20)
    y = rng.poisson(np.exp(rng.normal(-1.5, 0.7, 500))[ward])
    X = pd.DataFrame({"ward": ward, "day": day, "x": rng.normal(size=len(y))})
    known = (ward < 300) & (day < 14)
    model = cs.ConformalRegressor(Ridge(), time="day", entity="ward", effort="fast")
    found = model.fit(X[known], y[known]).predict_distribution(X[~known])
    assert set(found.answered_as) == {"later", "new entity"}
    assert found.quantile(0.05).min() == 0
    assert found.exceedance(0).mean() == pytest.approx((y[~known] > 0).mean(), abs=0.03)


@pytest.mark.guarantee("distribution")
@pytest.mark.parametrize("clip", [None, (0, 3)])
def test_no_row_of_a_bag_of_counts_passes_its_quantiles_too_often(clip):
    """Each row is the new one in turn. Without ties, just 2 of the 10 would pass each quantile."""
    rng, most = np.random.default_rng(0), 0
    for _ in range(6):
        pred = rng.normal(1, 1 if clip else 99, 10)
        y = rng.poisson(1, 10).clip(0, 3)
        passed = np.zeros(2)
        for k in range(10):
            rest = np.delete(y, k), np.delete(pred, k)
            found = cs.calibrate_distribution(*rest, whole=True, clip=clip).predict(pred[[k]])
            passed += [y[k] < found.quantile(0.25)[0], y[k] > found.quantile(0.75)[0]]
        most = max(most, passed.max())
    assert most == 2 or (clip and most < 2)


def test_values_beyond_a_believed_range_keep_the_promise():
    model, (X, y) = fitted("stars", random_state=1), table("stars", 3000, 2)
    y[::5] = 7.5
    found = model.calibrate(X[:1000], y[:1000]).predict_distribution(X[1000:])
    assert (y[1000:] > found.quantile(0.9)).mean() < 0.12
    assert found.exceedance(5).mean() == pytest.approx(0.2, abs=0.03)
    assert found.quantile(0.7).max() == 5


def test_imputed_points_follow_the_law_behind_their_intervals():
    rng = np.random.default_rng(0)
    truth, seen_at = rng.beta(2, 5, 20_000), rng.random(20_000)
    low, high = np.where(truth < seen_at, [[0], [1]] * seen_at, [seen_at, 1 + 0 * seen_at])
    points = imputed(low, high)
    assert ((low <= points) & (points <= high)).all()
    np.testing.assert_allclose(*np.quantile([points, truth], LEVELS, axis=1).T, atol=0.02)


def quantile_model(rng, rows, levels=LEVELS):
    """Truths, and quantiles that are too narrow by half."""
    centre, scale = rng.normal(size=rows), np.exp(rng.normal(size=rows))
    quantiles = centre[:, None] + scale[:, None] * norm.ppf(levels) / 2
    return centre + scale * rng.normal(size=rows), quantiles, centre, scale


def test_quantile_bands_match_the_definition():
    rng = np.random.default_rng(0)
    old, new = (np.cumsum(rng.uniform(1, 1.5, (rows, 5)), axis=1) for rows in (39, 7))
    y = rng.uniform(old[:, 0], old[:, -1])
    places = np.array([np.interp(one, row, range(-2, 3)) for one, row in zip(y, old, strict=True)])

    def at(place):
        return [np.interp(place, range(-2, 3), row) for row in new]

    given = {"quantiles": old[:, ::-1], "levels": LEVELS[::-1]}
    bounds = cs.calibrate_intervals(y, **given).predict(quantiles=new, alpha=0.2)
    widest = np.sort(abs(places))[31]
    np.testing.assert_allclose([bounds.lower, bounds.upper], [at(-widest), at(widest)])
    found = cs.calibrate_distribution(y, **given).predict(quantiles=new)
    np.testing.assert_allclose(found.quantile(0.25), at(np.sort(places)[9]))
    np.testing.assert_allclose(found.cdf(at(0.3)), ((places <= 0.3).sum() + 0.5) / 40)
    values = np.array([at(place) for place in places])
    crps = abs(values - 4).mean(axis=0) - abs(values - values[:, None]).mean(axis=(0, 1)) / 2
    np.testing.assert_allclose(found.crps(4), crps, rtol=0.02)


@pytest.mark.guarantee("marginal")
def test_quantile_bands_cover_at_their_rank():
    rng, groups = np.random.default_rng(1), np.arange(3000)
    (y, old, *_), (truth, new, *_) = quantile_model(rng, 27_000), quantile_model(rng, 3000)
    calibration = cs.calibrate_intervals(y, quantiles=old, levels=LEVELS, groups=groups.repeat(9))
    found = calibration.predict(quantiles=new, groups=groups, alpha=0.2)
    assert_mean_is(found.contains(truth), 0.8, step=0.1)


@pytest.mark.parametrize("levels", [LEVELS, [0.05, 0.95], [0.5, 0.8, 0.99]])
def test_any_levels_give_each_row_its_own_quantiles(levels, tmp_path):
    y, quantiles, centre, scale = quantile_model(np.random.default_rng(2), 5000, levels)
    cs.calibrate_distribution(y, quantiles=quantiles, levels=levels).save(tmp_path / "d.cset")
    found = cs.load(tmp_path / "d.cset").predict(quantiles=quantiles)
    np.testing.assert_allclose((found.quantile(0.975) - centre) / scale, 1.96, atol=0.1)
    np.testing.assert_allclose(found.prediction, centre, atol=1e-4)


def test_quantiles_that_are_all_zero_still_give_chances():
    rng = np.random.default_rng(3)
    rate = rng.choice([0.05, 2.0], 4000)
    y, quantiles = rng.poisson(rate), np.outer(rate > 1, [0, 1, 2, 3, 4])
    options = {"levels": LEVELS, "whole": True, "clip": (0, None)}
    found = cs.calibrate_distribution(y, quantiles=quantiles, **options)
    found = found.predict(quantiles=quantiles)
    assert found.exceedance(0).mean() == pytest.approx((y > 0).mean(), abs=0.04)
    assert found.quantile(0.99).max() < 9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "`levels` is missing"),
        ({"levels": [0.1, 0.5, 0.9]}, "has 2 columns, but there are 3"),
        ({"levels": [10, 90]}, "between 0 and 1"),
        ({"levels": [0.5, 0.5]}, "different numbers"),
        ({"levels": [0.1, 0.9], "scale": [1]}, "does not go with `quantiles`"),
        ({"levels": [0.1, 0.9], "whole": True}, "no whole number"),
    ],
)
def test_bad_quantiles_are_refused(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.calibrate_distribution([0.5], quantiles=[[0, 1]], **options)


@pytest.mark.parametrize("kind", ["counts", "stars"])
def test_the_calibration_of_bands_refuses_bare_predictions(kind):
    with pytest.raises(ValueError, match="Call the estimator"):
        fitted(kind).calibration_.predict([0.0])


@pytest.mark.parametrize("rows", [150, 1_000])
@pytest.mark.parametrize("wild", [0, 0.02])
def test_piles_do_not_blunt_the_quantiles_of_a_precise_model(rows, wild):
    rng = np.random.default_rng(0)
    prices = np.where(rng.random(rows + 2_000) < 0.3, 100, rng.lognormal(5, 1, rows + 2_000))
    pred = prices + rng.normal(0, np.where(rng.random(len(prices)) < wild, 50, 0.01))
    found = cs.calibrate_distribution(prices[:rows], pred[:rows]).predict(pred[rows:])
    lower, upper = found.quantile(0.1), found.quantile(0.9)
    assert np.mean(upper - lower) < 0.05  # the noise alone gives 0.026
    assert 0.72 < np.mean((lower <= prices[rows:]) & (prices[rows:] <= upper)) < 0.93
    assert np.mean(found.cdf(100) - found.cdf(100 - 1e-9)) > 0.2  # of 0.3
    assert found.guarantee.n == (rows if rows < 399 else rows // 2)  # whatever the errors were


def test_a_pile_among_few_rows_keeps_its_chance():
    rng, gaps = np.random.default_rng(0), []
    for _ in range(5):
        x = rng.normal(size=40)
        y = (rng.random(40) < 0.6) * (x + rng.normal(size=40))
        found = cs.calibrate_distribution(y, 0.6 * x).predict(0.6 * x)
        gaps.append(np.mean(found.cdf(0) - found.cdf(-1e-9) - (y == 0)))
    assert abs(np.mean(gaps)) < 0.05
