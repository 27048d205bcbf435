"""The built-in regressor follows each series of a panel."""

import numpy as np
import pandas as pd
import pytest

import coverset as cs
from coverset._models.smoothing import PanelRows, Prior, Smoother, interpolated
from coverset._models.stacking import PanelMember
from coverset._tables.structure.series import find_series
from coverset._tables.structure.survey import Survey

SHOPS, ITEMS, YEARS = 12, 5, 16


def panel(seed, noise=0.1):
    """Each item in each shop has a level, a slope and a walk of its own."""
    rng = np.random.default_rng(seed)
    count = SHOPS * ITEMS
    series, year = np.divmod(np.arange(count * YEARS), YEARS)
    X = pd.DataFrame(
        {
            "shop": [f"shop {k}" for k in series // ITEMS],
            "item": series % ITEMS,
            "year": 2000 + year,
            "staff": rng.integers(1, 6, len(year)),
        }
    )
    walk = rng.normal(0, 0.1, (count, YEARS)).cumsum(axis=1).ravel()
    y = rng.normal(0, 10, count)[series] + rng.normal(0, 0.3, count)[series] * year + walk
    return X, y + rng.normal(0, noise, len(y))


@pytest.fixture(scope="module")
def fitted():
    X, y = panel(0)
    is_known = (X.year < 2013) & ~((X.shop == "shop 3") & (X.item == 2))
    return cs.ConformalRegressor(effort="fast").fit(X[is_known], y[is_known]), X, y, is_known


def scattered(seed, n=40):
    rng = np.random.default_rng(seed)
    series = np.append(rng.integers(-1, 3, n - 1), 4)  # 3 has no row, and 4 a lone one
    return PanelRows(series, rng.uniform(0, 8, n), rng.normal(size=n), rng.uniform(0.5, 2, n))


@pytest.mark.parametrize("forward", [False, True])
@pytest.mark.parametrize("prior", [Prior(1, 0, 0), Prior(10, 100, 30)])
def test_curves_and_left_out_rows_are_those_of_a_gaussian_process(forward, prior):
    rows = scattered(1)
    smoother = Smoother(rows, 5, forward)
    values, left_out = smoother.smooth(prior)
    knots, covariance = smoother.knots, prior.covariance(smoother.at)
    hats = np.array([np.interp(rows.times, knots, one) for one in np.eye(len(knots))]).T

    def posterior_mean(own):
        among = hats[own] @ covariance @ hats[own].T + np.diag(1 / rows.weights[own])
        return covariance @ hats[own].T @ np.linalg.solve(among, rows.z[own])

    for series in (0, 1, 2, 4):
        np.testing.assert_allclose(values[series], posterior_mean(rows.series == series), atol=1e-5)
    for row, series in enumerate(rows.series):
        others = (rows.series == series) & (np.arange(len(hats)) != row)
        expected = hats[row] @ posterior_mean(others) if series in (0, 1, 2) else np.nan
        np.testing.assert_allclose(left_out[row], expected, atol=1e-5)
    assert np.isnan(values[3]).all()


def test_a_line_is_carried_on_for_one_span():
    times = np.arange(17.0)
    smoother = Smoother(PanelRows(np.zeros(17, int), times, 2 * times, np.ones(17)), 1, True)
    values, _ = smoother.smooth(Prior(1e-3, 1e5, 0))
    found = interpolated(smoother.knots, values, np.zeros(4, int), np.array([20, 32, 99, np.nan]))
    np.testing.assert_allclose(found, [40, 64, 64, np.nan], rtol=1e-3)


def test_the_series_are_the_columns_that_foretell_the_target_and_no_others():
    X, y = panel(2)
    times, order = X.year.to_numpy(float), np.argsort(y)
    assert {one.name for one in find_series(Survey.of(X), y, times, [2])} == {"shop", "item"}
    noise = np.sort(np.random.default_rng(0).normal(size=len(y)))  # in a file sorted by it
    shuffled = X.sample(frac=1, random_state=0).iloc[order]
    assert not find_series(Survey.of(shuffled), noise, shuffled.year.to_numpy(float), [2])


def test_later_rows_are_predicted_better_than_by_the_last_value(fitted):
    model, X, y, is_known = fitted
    is_new = (X.year >= 2013) & is_known.groupby([X.shop, X.item]).transform("any")
    found = model.predict_interval(X[is_new])
    last = np.repeat(y[X.year == 2012], YEARS)[is_new]
    assert abs(found.prediction - y[is_new]).mean() < 0.6 * abs(last - y[is_new]).mean()
    assert 0.85 < cs.coverage(found, y[is_new]) < 0.99
    assert cs.mean_width(found) < 4  # the series lie some 10 apart


def test_a_row_with_no_curve_gets_a_wide_interval_though_no_such_row_was_known(fitted):
    model, X, _, is_known = fitted
    new_pair = X[(X.shop == "shop 3") & (X.item == 2)]
    usual = np.median(model.predict_interval(X[is_known]).width)
    assert model.predict_interval(new_pair).width.min() > 10 * usual
    undated = model.predict_interval(X[is_known][:5].assign(year=np.nan))
    assert undated.width.min() > 10 * usual


def test_a_dormant_series_gets_the_width_that_it_needs():
    hits = []
    for X, y in map(panel, range(5, 8)):
        is_later = X.year >= 2014
        is_dormant = X.shop.isin(["shop 0", "shop 1", "shop 2"]) & (X.item < 4)
        is_known = ~is_later & ~(is_dormant & (X.year > 2005))
        model = cs.ConformalRegressor(effort="fast", entity=None).fit(X[is_known], y[is_known])
        found, own = model.predict_interval(X[is_later]), is_dormant[is_later]
        assert 2 < np.median(found.width[own]) / np.median(found.width[~own]) < 6
        hits.append(found.contains(y[is_later])[own])
    assert np.mean(hits) > 0.8


def test_dormant_series_are_doubted_even_where_they_are_most():
    series, times = np.divmod(np.arange(400), 40)
    rows = PanelRows(series, times * 1.0, np.zeros(400), np.ones(400))
    rows = rows.take(np.flatnonzero((series < 3) | (times < 20)))
    doubts = Smoother(rows, 10, forward=True).doubts(Prior(100, 0, 0))
    assert doubts[:3].tolist() == [1, 1, 1]
    assert doubts[3:].min() > 2


def test_shuffled_rows_of_a_panel_are_covered_as_promised():
    hits, widths = [], []
    for seed in range(3):
        X, y = panel(seed)
        is_new = np.random.default_rng(seed).random(len(y)) < 0.3
        model = cs.ConformalRegressor(effort="fast", entity=None, calibration_size=199)
        found = model.fit(X[~is_new], y[~is_new]).predict_interval(X[is_new])
        hits.append(cs.coverage(found, y[is_new]))
        widths.append(np.median(found.width))
    assert 0.86 < np.mean(hits) < 0.94
    assert max(widths) < 1


def last_errors(X, y, wild):
    """How far a fit misses the first series' last year, with `wild` added to the years before."""
    is_known, given = X.year < 2015, y.copy()
    given[YEARS - 1 - len(wild) : YEARS - 1] += wild
    model = cs.ConformalRegressor(effort="fast", entity=None).fit(X[is_known], given[is_known])
    return model.predict(X[YEARS - 1 : YEARS])[0] - y[YEARS - 1]


def test_a_wild_last_row_is_ignored_and_a_jump_that_lasts_is_followed():
    X, y = panel(3)
    assert abs(last_errors(X, y, [30])) < 2
    assert 24 < last_errors(X, y, [30] * 4) < 40


def test_a_promotion_adds_to_the_curves_and_parts_no_series():
    X, y = panel(4)
    X["promotion"] = np.random.default_rng(0).random(len(y)) < 0.2
    y, is_known = y + 4 * X.promotion.to_numpy(), X.year < 2015
    model = cs.ConformalRegressor(effort="fast", entity=None).fit(X[is_known], y[is_known])
    assert set(model.estimator_.panel_.curves.key.names) == {"shop", "item"}
    on, off = (model.predict(X[~is_known].assign(promotion=flag)) for flag in (True, False))
    assert 3.5 < np.mean(on - off) < 4.5


def test_many_features_do_not_flatter_the_held_out_curves(monkeypatch):
    X, y = panel(5, noise=1)
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(len(y), 100))).add_prefix("x")
    X, y, seen = X.join(features), y + features.sum(axis=1).to_numpy() / 2, []
    monkeypatch.setattr(PanelMember, "learn", lambda *given: seen.append(given))
    is_known = np.random.default_rng(1).random(len(y)) < 0.5
    model = cs.ConformalRegressor(effort="fast", entity=None).fit(X[is_known], y[is_known])
    curves, held_out, _, z, _ = next(one for one in seen if len(one[3]) > 350)
    new, builtin = X[~is_known], model.estimator_
    errors = curves.predict(new, builtin._encode(new)).z - builtin.scale_.forward(y[~is_known])
    assert 0.85 < np.nanmean(abs(held_out.z - z)) / np.nanmean(abs(errors)) < 1.15


def test_targets_that_seldom_change_cannot_be_read_back():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"worker": np.arange(600) // 6, "year": 2000 + np.arange(600) % 6})
    raises = (rng.random((100, 6)) < 0.05).cumsum(axis=1)
    y = (rng.uniform(30_000, 90_000, (100, 1)) * 1.05**raises).ravel()
    model, last = cs.ConformalRegressor(effort="fast").fit(X, y), X[X.year == 2005]
    for scheme in (model._learnt.scheme, model._learnt.deployment.cases["later"]):
        assert scheme.estimator.panel_ is not None
        assert np.median(abs(scheme.predict(last) - y[last.index])) > 100


def test_the_model_alone_reads_a_frame_by_name_and_holds_no_target(fitted):
    model, X, y, is_known = fitted
    builtin = model.estimator_
    np.testing.assert_array_equal(builtin.predict(X[X.columns[::-1]]), builtin.predict(X))
    values = np.unique(builtin.panel_.curves.values)
    errors = builtin.scale_.forward(builtin.predict(X)) - builtin.scale_.forward(y)
    assert np.diff(values).min() > np.median(abs(errors[is_known])) / 4
