import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.special import ndtr, softmax
from sklearn.linear_model import Ridge

import coverset as cs
from coverset._models.shift import ratio as ratio_module


def table(rng, rows, shares=(0.6, 0.3, 0.1), mean=0.0):
    return pd.DataFrame(
        {
            "size": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(mean, 1, rows)),
            "town": rng.choice(["a", "b", "c"], rows, p=shares),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(365, size=rows), "D"),
        }
    )


@pytest.mark.parametrize(("rows", "columns"), [(20, 1), (300, 40), (3000, 3)])
def test_no_shift_gives_weights_near_one(rows, columns):
    source, target = np.random.default_rng(0).normal(size=(2, rows, columns))
    ratio = cs.density_ratio(source, target)
    assert abs(np.log(ratio(source))).mean() < 0.1
    assert ratio.effective_share > 0.95
    assert ratio.outside_share == 0


def test_a_tilt_is_recovered_from_tables_of_unequal_size():
    rng = np.random.default_rng(1)
    source = rng.normal(size=(3000, 3))
    ratio = cs.density_ratio(source, rng.normal([1, 0, 0], 1, (600, 3)))
    assert abs(np.log(ratio(source)) - (source[:, 0] - 0.5)).mean() < 0.15


def test_one_column_of_categories_with_a_new_one():
    source = pd.DataFrame({"town": ["a"] * 600 + ["b"] * 400})
    ratio = cs.density_ratio(source, pd.DataFrame({"town": ["a"] * 60 + ["b", "b", "c"] * 80}))
    a, b, c = ratio(pd.DataFrame({"town": ["a", "b", "c"]}))
    assert (a, b) == pytest.approx((1 / 3, 4 / 3), rel=0.25)
    assert c > 200


def test_no_row_is_weighted_by_a_model_that_trained_on_it(monkeypatch):
    fit, trained_on = ratio_module.LogRatio.fit, []

    def spy(X, *others):
        model = fit(X, *others)
        seen = set(X[:, 0])
        trained_on.append(seen)
        model.predict = lambda rows: (np.array([float(x in seen) for x in rows[:, 0]]), False)
        return model

    monkeypatch.setattr(ratio_module.LogRatio, "fit", spy)
    rows = np.random.default_rng(2).normal(size=(200, 2))
    assert np.allclose(cs.density_ratio(rows[:120], rows[100:])(rows), 1, rtol=1e-7, atol=0)
    assert set().union(*trained_on) == set(rows[:, 0])


def test_a_raw_row_has_one_weight_in_any_batch_library_or_session(tmp_path):
    rng = np.random.default_rng(3)
    source, target = table(rng, 400), table(rng, 400, (0.2, 0.3, 0.5), 0.5)
    ratio = cs.density_ratio(source, target[["day", "town", "size"]].assign(extra=1))
    weights = ratio(source)
    assert weights[source.town == "c"].mean() > 5 * weights[source.town == "a"].mean()
    assert [ratio(source[k : k + 1])[0] for k in range(10)] == weights[:10].tolist()
    assert (ratio(pl.from_pandas(source[["town", "day", "size"]])) == weights).all()
    assert len(ratio(source[:0])) == 0
    ratio.save(tmp_path / "ratio.cset")
    assert (cs.load(tmp_path / "ratio.cset")(source) == weights).all()


def test_sparse_tables():
    rng = np.random.default_rng(4)
    source, target = (sparse.csr_array(rng.poisson([rate, 1], (300, 2))) for rate in (0.5, 1.5))
    low, high = cs.density_ratio(source, target)(sparse.csr_array([[0, 1], [2, 1]]))
    assert low < 1 < high


def test_a_column_that_tells_the_tables_apart_is_named():
    rows = table(np.random.default_rng(5), 400).assign(odometer=np.arange(400) * 1.5)
    with pytest.warns(cs.CoverageWarning, match="'odometer'"):
        cs.density_ratio(rows[:200], rows[200:])


def test_tables_that_do_not_match_are_refused():
    rows = table(np.random.default_rng(6), 50)
    for target, cause in [
        (rows[["size", "day"]], "lacks the column 'town'"),
        (np.zeros((50, 2)), "has 2 columns"),
        (rows[:5], "has 5 rows"),
    ]:
        with pytest.raises(cs.InputError, match=cause):
            cs.density_ratio(rows, target)


@pytest.mark.guarantee("estimated-weights")
@pytest.mark.filterwarnings("ignore::coverset.CoverageWarning")
def test_estimated_weights_restore_coverage():
    def noise(X):
        return np.exp(X[:, 0] / 2)

    rng, plain, weighted = np.random.default_rng(7), [], []
    for _ in range(25):
        source, target = rng.normal(size=(600, 2)), rng.normal([0.7, 0], 1, (600, 2))
        y, ratio = rng.normal(size=600) * noise(source), cs.density_ratio(source, target)
        for found, old, new in [(plain, None, None), (weighted, ratio(source), ratio(target))]:
            bound = cs.calibrate_intervals(y, 0 * y, weights=old).predict(0 * y, weights=new).upper
            found.append(np.mean(2 * ndtr(bound / noise(target)) - 1))
    assert np.mean(plain) < 0.83
    assert np.mean(weighted) == pytest.approx(0.905, abs=0.015)


def test_the_shifted_worked_example():
    def draw(seed, rows, shift):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-3, 3, rows) + shift
        return x, np.sin(x) + x / 2 + rng.normal(size=rows) * (0.3 + 0.25 * x**2)

    (x, y), (new_x, new_y) = draw(7, 6000, 0), draw(99, 1500, 1.5)
    model = np.poly1d(np.polyfit(x[:3000], y[:3000], 1))
    x, y = x[3000:4500], y[3000:4500]
    plain = cs.calibrate_intervals(y, model(x)).predict(model(new_x))
    assert cs.coverage(plain, new_y) == pytest.approx(0.807, abs=0.001)
    assert cs.CoverageMonitor.of(plain.guarantee).update(plain.contains(new_y)).alarm
    assert cs.ExchangeabilityMonitor(model(x)).update(model(new_x)).alarm_at < 50

    ratio = cs.density_ratio(x, new_x)
    calibration = cs.calibrate_intervals(y, model(x), weights=ratio(x))
    with pytest.warns(cs.CoverageWarning, match="little or no data"):
        weighted = calibration.predict(model(new_x), weights=ratio(new_x))
    assert cs.coverage(weighted, new_y) >= 0.9
    assert np.mean(np.isinf(weighted.width) != (new_x > 3)) < 0.01

    online = cs.OnlineIntervals().calibrate(y, model(x)).replay(new_y, model(new_x))
    assert cs.coverage(online, new_y) == pytest.approx(0.9, abs=0.01)
    assert np.isfinite(online.width).all()


def labelled(rng, rows, shares):
    """A model that is too sure of itself, and weakest on the last class."""
    y = rng.choice(3, rows, p=shares)
    return y, softmax(2 * (np.diag([3, 2, 1])[y] + rng.normal(size=(rows, 3))), axis=1)


def test_given_shares_are_divided_by_those_of_calibration():
    y, proba, classes = ["a"] * 6 + ["b"] * 2, [[0.5, 0.3, 0.2]] * 8, ["a", "b", "c"]
    for shares in ([0.25, 0.5, 0.25], pd.Series({"c": 0.25, "b": 0.5, "a": 0.25})):
        weights = cs.label_shift(y, proba, shares=shares, classes=classes)
        assert weights == pytest.approx({"a": 1 / 3, "b": 2, "c": 4})


@pytest.mark.guarantee("estimated-shares")
def test_estimated_shares_restore_coverage():
    rng, plain, weighted, estimates = np.random.default_rng(8), [], [], []
    for _ in range(100):
        y, proba = labelled(rng, 1000, [0.5, 0.3, 0.2])
        new_y, new_proba = labelled(rng, 1000, [0.1, 0.3, 0.6])
        weights = cs.label_shift(y, proba, target_proba=new_proba)
        estimates.append(list(weights.values()))
        for found, class_weights in [(plain, None), (weighted, weights)]:
            sets = cs.calibrate_sets(y, proba, class_weights=class_weights).predict(new_proba)
            found.append(cs.coverage(sets, new_y))
    assert np.mean(estimates, axis=0) == pytest.approx([0.2, 1, 3], abs=0.08)
    assert np.mean(plain) < 0.83
    assert np.mean(weighted) == pytest.approx(0.9, abs=0.008)


def test_a_model_that_says_nothing_leaves_the_shares_alone():
    weights = cs.label_shift([0, 0, 0, 1] * 10, [[0.7, 0.3]] * 40, target_proba=[[0.7, 0.3]] * 9)
    assert weights == pytest.approx({0: 1, 1: 1})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "exactly one"),
        ({"shares": [50, 50]}, "sum to 1"),
        ({"shares": {0: 0.5, 7: 0.5}}, "names 7"),
        ({"target_proba": [[2.0, -1.0]] * 3}, "`target_proba`, row 0"),
    ],
)
def test_bad_label_shift_input(settings, cause):
    with pytest.raises(cs.InputError, match=cause):
        cs.label_shift([0, 1], [[0.5, 0.5]] * 2, **settings)


def test_estimated_weights_stay_approximate_however_they_travel(tmp_path):
    rng = np.random.default_rng(9)
    X, y = pd.DataFrame({"x": rng.normal(size=200)}), rng.normal(size=200)
    ratio = cs.density_ratio(X, X + 0.5)
    weights = ratio(X)
    table = X.assign(w=weights).copy()
    table.to_parquet(tmp_path / "rows.parquet")
    table.to_csv(tmp_path / "rows.csv")

    def kind(weights):
        found = cs.calibrate_intervals(y[: len(weights)], np.zeros(len(weights)), weights=weights)
        return found.guarantee().kind

    for moved in [
        *(weights[50:], weights.clip(0.8, 1.2), weights / weights.mean(), weights.tolist()),
        *(np.concatenate([weights[:9], weights[99:]]), np.where(weights > 1, 1, weights)),
        *(
            table.w[table.x > 0],
            table.w.clip(upper=1),
            pl.read_parquet(tmp_path / "rows.parquet")["w"],
        ),
        *(table.w / table.w.sum(), 7 * table.w.clip(0.9, 1.1), (1e6 * table.w).clip(upper=1e6)),
        pd.read_csv(tmp_path / "rows.csv").w / 3,
    ]:
        assert kind(moved) == "approximate"
    shares = pd.Series(cs.label_shift([0, 1] * 9, [[0.5, 0.5]] * 18, shares=[0.3, 0.7]))
    scaled = (shares / shares.sum()).to_dict()
    found = cs.calibrate_sets([0, 1] * 9, [[0.5, 0.5]] * 18, class_weights=scaled)
    assert found.guarantee().kind == "approximate"
    assert kind(np.where(X.x > 0, 0.3, 0.1 * 3)) == kind(np.arange(200.0)) == "finite-sample"
    assert kind(np.exp(X.x / 2)) == kind(np.ones(200)) == "finite-sample"
    for weight_by, rows in [("w", table), (ratio, X)]:
        model = cs.ConformalRegressor(Ridge(), nonconformity="absolute", weight_by=weight_by)
        assert model.fit(rows, y).guarantee().kind == "approximate"

    labels, proba = labelled(rng, 200, [0.5, 0.3, 0.2])
    shift = cs.label_shift(labels, proba, shares=[0.2, 0.3, 0.5])
    for moved in (shift, pd.Series(shift), [min(one, 2) for one in shift.values()]):
        assert (
            cs.calibrate_sets(labels, proba, class_weights=moved).guarantee().kind == "approximate"
        )
    assert (
        cs.calibrate_sets(labels, proba, class_weights=[1, 2, 3]).guarantee().kind != "approximate"
    )


def test_row_numbers_later_dates_and_new_keys_do_not_hide_a_shift():
    rng, rows = np.random.default_rng(0), np.arange(1200)
    X = pd.DataFrame({"id": rows, "x": rng.normal(0.5 * (rows >= 600))})
    expected = cs.density_ratio(X[["x"]][:600], X[["x"]][600:])(X)
    np.testing.assert_array_equal(cs.density_ratio(X[:600], X[600:])(X), expected)
    X["date"] = np.datetime64("2020-01-01") + rows.astype("m8[D]")
    X["patient_id"] = [f"p{row // 4}" for row in rows]
    with pytest.warns(cs.CoverageWarning, match="new entity in 'date', 'patient_id'"):
        np.testing.assert_array_equal(cs.density_ratio(X[:600], X[600:])(X), expected)
