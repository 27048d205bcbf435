"""What the intervals know, how they are shaped, and what `update` and `save` keep."""

import warnings
import zipfile

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from forecasts.panels import bounds, long, panel, usual, walks, windows
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import coverset as cs
from coverset._models.forecasts.past import Lookback
from coverset._tables.long import Layout, LongTable
from coverset._tables.panels import Forecasts, History

DATA = usual()
CALIBRATION = DATA.calibrated()


def predict(future=DATA.future, history=DATA.history, **options):
    return CALIBRATION.predict(future, history=history, **options)


def scrambled(history, after):
    noise = np.random.default_rng(1).normal(0, 1e9, len(history))
    return history.assign(y=history.y.where(history.ds <= after, noise))


def test_values_after_a_cutoff_change_nothing():
    later = scrambled(DATA.history, DATA.backtest.cutoff.max())
    again = cs.calibrate_forecasts(DATA.backtest, history=later)
    found = again.predict(DATA.future, history=DATA.history)
    np.testing.assert_array_equal(bounds(found), bounds(predict()))
    for cutoff, window in DATA.backtest.groupby("cutoff"):
        with pytest.warns(cs.CoverageWarning, match="in backtest"):
            pair = [predict(window, one) for one in (DATA.history, scrambled(DATA.history, cutoff))]
        np.testing.assert_array_equal(*map(bounds, pair))
    assert not np.array_equal(bounds(predict(history=scrambled(DATA.history, 34))), bounds(found))


def test_summaries_of_the_past_are_those_of_the_definition():
    history = DATA.history.sample(frac=0.8, random_state=0)
    table = LongTable("backtest", DATA.backtest[:24], Layout())
    rows = Forecasts.read(table, History.read(history, Layout()))
    past = Lookback(5).past(rows)
    for k, row in enumerate(DATA.backtest.iloc[rows.rows].itertuples()):
        own = history[(history.unique_id == row.unique_id) & (history.ds <= row.cutoff)]
        values = own.set_index("ds").y.reindex(range(own.ds.max() + 1))
        changes = values.diff(5).abs().dropna()
        weights = 0.5 ** ((own.ds.max() - changes.index) / 20)
        assert past.season_change[k] == pytest.approx(np.average(changes, weights=weights))
        twins = values[values.index % 5 == row.ds % 5]
        np.testing.assert_equal(past.phase_last[k], twins.iloc[-1])
        assert (past.length[k], past.last[k]) == (len(own), values.iloc[-1])


def test_a_row_is_answered_alike_in_any_order_batch_and_library():
    expected = bounds(predict())
    future = DATA.future.sample(frac=1, random_state=0)
    history = DATA.history.sample(frac=1, random_state=1)
    for rows in (future, future[:1], future[:7].drop(columns="cutoff")):
        np.testing.assert_array_equal(bounds(predict(rows, history)), expected[:, rows.index])
    backtest = pl.from_pandas(DATA.backtest.sample(frac=1, random_state=2))
    calibration = cs.calibrate_forecasts(backtest, history=pl.from_pandas(history))
    found = calibration.predict(pl.from_pandas(DATA.future), history=history)
    np.testing.assert_allclose(bounds(found), expected)
    assert len(predict(DATA.future[:0])) == 0


def test_a_large_backtest_is_sampled_by_window(monkeypatch):
    monkeypatch.setattr("coverset._tasks.forecasts.calibration.MOST_SCORES", 800)
    monkeypatch.setattr("coverset._tasks.forecasts.forecaster._FEWEST_WINDOWS", 10)
    found = [
        DATA._replace(backtest=one).predicted() for one in (DATA.backtest, DATA.backtest[::-1])
    ]
    assert found[0].guarantee.n == 200
    np.testing.assert_allclose(*map(bounds, found))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    arrays(float, (3, 14), elements=st.sampled_from([0, 0, 0, 1, 2, 1e-9, 7.5, -3, 1e12])),
    st.integers(1, 3),
    st.sampled_from([{}, {"joint": True}, {"total": 2}, {"side": "upper"}]),
)
def test_intervals_are_finite_nested_and_floored_on_any_values(values, count, options):
    data = panel(values, horizon=2, count=count)
    calibration = data.calibrated()
    levels = [0.9, 0.5, 0.2, 0.05, 0.01, 1e-6]
    found = calibration.predict(data.future, history=data.history, alpha=levels, **options)
    lower, upper = np.array([bounds(found[alpha]) for alpha in levels]).swapaxes(0, 1)
    assert np.isfinite(upper).all()
    assert "side" in options or np.isfinite(lower).all()
    assert (lower[1:] <= lower[:-1]).all()
    assert (upper[1:] >= upper[:-1]).all()
    assert (lower <= upper).all()
    is_floored = (values[:, :-2] >= 0).all(axis=1) & calibration.floors[0]
    assert (lower.reshape(len(levels), 3, -1)[:, is_floored] >= 0).all()


def test_quantiles_are_the_ends_of_intervals_and_never_cross():
    shares = [0.01, 0.05, 0.3, 0.5, 0.7, 0.95]
    found = CALIBRATION.predict_quantiles(DATA.future, history=DATA.history, q=shares)
    assert (np.diff([*found.values()], axis=0) > 0).all()
    np.testing.assert_array_equal([found[0.05], found[0.95]], bounds(predict(alpha=0.1)))
    np.testing.assert_array_equal(found[0.7], predict(alpha=0.3, side="upper").upper)


def test_totals_and_paths():
    future = DATA.future.sample(frac=1, random_state=0)
    totals, steps = predict(future, total=3), future.ds - future.cutoff
    frame = totals.to_frame()
    assert frame.index.equals(future.index[steps == 3])
    sums = future[steps <= 3].groupby("unique_id")[["Naive", "y"]].sum().loc[frame.unique_id]
    np.testing.assert_allclose(frame.prediction, sums.Naive)
    table = CALIBRATION.predict_table(future, history=DATA.history, total=3)
    np.testing.assert_allclose(table[["Naive", "y"]], sums)
    np.testing.assert_array_equal(table["Naive-hi-90"], totals.upper)
    path, plain = predict(joint=True), predict()
    assert (path.width > plain.width).all()
    missed = ~path.contains(DATA.future.y).reshape(-1, 4).all(axis=1)
    np.testing.assert_array_equal(path.losses(DATA.future.y), missed.repeat(4))
    with pytest.raises(cs.InputError, match="'s0' has forecasts for only 2 of the first 3"):
        predict(DATA.future[1:], total=3)
    with pytest.raises(cs.InputError, match="one number"):
        predict(total=2, joint=True)


def test_intervals_lean_where_errors_do():
    rng = np.random.default_rng(4)
    rising = panel(walks(rng, 300, 40, sizes=0) + np.arange(40))
    iv = rising.predicted(alpha=0.2)[3::4]
    assert np.mean((iv.lower + iv.upper) / 2 - iv.prediction) == pytest.approx(4, abs=0.5)
    skewed = panel(10 + rng.exponential(size=(300, 40)), memory=20).predicted(alpha=0.05)
    assert np.mean(skewed.upper - skewed.prediction) > 2 * np.mean(skewed.prediction - skewed.lower)


def test_intermittent_constant_and_signed_series_in_one_panel():
    rng = np.random.default_rng(5)
    kinds = {
        "smooth": walks(rng, 600, 50),
        "sparse": rng.poisson(rng.uniform(0.1, 1.5, (600, 1)), (600, 50)),
        "signed": rng.normal(size=(600, 50)),
        "constant": np.repeat([[0.0], [7.0]], 50, axis=1),
    }
    data = panel(np.vstack([*kinds.values()]), memory=6)
    kind = np.repeat([*kinds], [4 * len(one) for one in kinds.values()])
    iv = data.predicted(alpha=0.1)
    covered = pd.Series(iv.contains(data.future.y)).groupby(kind).mean()
    assert covered.between(0.87, 0.98).drop("constant").all()
    assert covered["constant"] == 1
    assert 0 < iv.width[kind == "constant"].min() <= iv.width[kind == "constant"].max() < 1
    assert iv.lower[kind != "signed"].min() == 0
    assert iv.lower[kind == "signed"].max() < 0
    free = data.calibrated(nonnegative=False).predict(data.future, history=data.history)
    assert free.lower[kind == "sparse"].min() < 0


def test_a_floor_that_the_backtest_breaks_is_dropped():
    values = walks(np.random.default_rng(6), 1000, 20, sizes=0) - 97
    data = panel(values)
    assert not data.calibrated().describe()["nonnegative"]
    assert data.predicted().contains(data.future.y).mean() == pytest.approx(0.9, abs=0.025)


def test_rows_unlike_the_backtest_are_marked():
    values = walks(np.random.default_rng(7), 400, 50)
    calibration = panel(values[:, :40]).calibrated()
    history, future = long(values, np.arange(36)), windows(values, [35], 13)
    is_cut = history.unique_id.map({"s0": 0, "s1": 30}).fillna(99) <= history.ds
    history = history[~is_cut & ((history.unique_id != "s2") | (history.ds == 35))]
    with pytest.warns(cs.CoverageWarning) as caught:
        iv = calibration.predict(future, history=history)
    assert len(caught) == 4
    assert [*iv.outside[:39:13], iv.outside[4]] == ["no history", "stale history", "", "horizon"]
    np.testing.assert_array_equal(np.isinf(iv.upper), iv.horizon == 13)
    assert 0.02 < min(iv.width[:39:13] / iv.prediction[:39:13]) < 0.3
    past = (iv.horizon > 4) & (iv.horizon <= 8)
    assert iv.contains(future.y)[past].mean() == pytest.approx(0.9, abs=0.04)


def test_a_forecasters_own_band_tells_what_the_history_cannot():
    rng = np.random.default_rng(8)
    noise = np.exp(rng.normal(size=(200, 40)))
    data = panel(100 + noise * rng.normal(size=noise.shape))

    def with_band(table):
        half = noise[table.unique_id.str[1:].astype(int), table.ds]
        return table.assign(
            **{"Naive": 100, "Naive-lo-80.0": 100 - half, "Naive-hi-80.0": 100 + half}
        )

    data = data._replace(backtest=with_band(data.backtest), future=with_band(data.future))
    plain, by_level, by_name = (
        data.calibrated(band=band).predict(data.future, history=data.history)
        for band in (None, 80, ("Naive-lo-80.0", "Naive-hi-80.0"))
    )
    np.testing.assert_array_equal(bounds(by_level), bounds(by_name))
    assert by_level.contains(data.future.y).mean() == pytest.approx(0.9, abs=0.03)
    scores = [cs.interval_score(one, data.future.y) for one in (by_level, plain)]
    assert scores[0] < 0.65 * scores[1]
    with pytest.raises(cs.InputError, match=r"-hi-80': 80\.$"):
        data.calibrated(band=95)


def test_several_models_and_their_columns():
    data = DATA._replace(
        **{k: getattr(DATA, k).eval("Low = 0.9 * Naive") for k in DATA._fields[1:]}
    )
    calibration = data.calibrated()
    assert calibration.models == ["Naive", "Low"]
    for future in (data.future.set_axis(data.future.index[::-1]), pl.from_pandas(data.future)):
        table = calibration.predict_table(future, history=data.history, alpha=[0.05, 0.025], q=0.9)
        assert type(table) is type(future)
        ends = ["lo-95", "hi-95", "lo-97.5", "hi-97.5", "q-90"]
        added = [f"{model}-{end}" for model in ("Naive", "Low") for end in ends]
        assert list(table.columns) == [*future.columns, *added, "outside"]
        np.testing.assert_array_equal(table["Naive-lo-95"], predict(alpha=0.05).lower)
    with pytest.raises(cs.InputError, match="choose among 'Naive', 'Low'"):
        calibration.predict(data.future, history=data.history)
    with pytest.raises(cs.InputError, match="already has the column 'Low-lo-95'"):
        calibration.predict_table(table, history=data.history, alpha=0.05, model="Low")


def drifting(series):
    """From step 40 on, the forecaster is off by a noise that the history does not show."""
    rng = np.random.default_rng(9)
    values = walks(rng, series, 80, sizes=0)
    log = windows(values, range(39, 75), 4)
    return values, log.assign(Naive=log.Naive + rng.normal(0, 4, len(log)))


def test_update_follows_a_drift_and_never_counts_an_actual_twice(tmp_path):
    values, log = drifting(100)
    calibration, shares = panel(values[:, :44]).calibrated(), []
    for now in range(40, 75, 2):
        history = long(values, np.arange(now + 1))
        calibration.update(log[log.cutoff <= now].drop(columns="y"), history=history)
        calibration.save(tmp_path / "state.cset")
        calibration, future = cs.load(tmp_path / "state.cset"), log[log.cutoff == now]
        iv = calibration.predict(future, history=history)
        shares.append(iv.contains(future.y).mean())
    assert shares[0] < 0.7
    assert np.mean(shares[7:]) == pytest.approx(0.9, abs=0.03)
    calibration.update(log[log.ds <= now], history=history)
    np.testing.assert_array_equal(bounds(calibration.predict(future, history=history)), bounds(iv))
    assert calibration.guarantee().n < 2000


def test_update_reads_a_log_of_answers_and_knows_how_far_it_has_learnt():
    calibration, later = DATA.calibrated(), pd.concat([DATA.history, DATA.future])
    log = calibration.predict_table(DATA.future[["unique_id", "ds", "Naive"]], history=DATA.history)
    with pytest.warns(cs.CoverageWarning, match="nothing is learnt"):
        calibration.update(log, history=DATA.history)
    assert calibration.update(DATA.backtest, history=later).guarantee().n == 300
    calibration.update(pd.concat([DATA.backtest, log]), history=later)  # blank truths in the log
    assert "(calibration windows: 400; series: 100)" in str(calibration.guarantee())
    with pytest.warns(cs.CoverageWarning, match='400 of 400 forecasts are marked "in backtest"'):
        calibration.predict(log, history=later)


def test_a_saved_file_holds_no_row_and_no_name(tmp_path):
    values, log = drifting(30)
    data = panel(values[:, :44])
    tables = [one.assign(unique_id="secret " + one.unique_id) for one in (*data, log)]
    calibration = cs.calibrate_forecasts(tables[1], history=tables[0])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        calibration.update(tables[3], history=tables[0]).save(tmp_path / "a.cset")
    with zipfile.ZipFile(tmp_path / "a.cset") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert b"secret" not in content
    for value in np.concatenate([values[:4].ravel(), log.Naive[:100]]):
        assert value.tobytes() not in content
        assert str(value)[:10].encode() not in content


def test_the_fan_chart():
    data = DATA.dated(pd.date_range("2020", periods=40, freq="MS"))
    found = data.predicted(alpha=[0.2, 0.05])
    ax = cs.plots.forecast(found, data.future.y, series="s3")
    history, forecast, truth = (line.get_ydata() for line in ax.lines)
    np.testing.assert_array_equal(history, data.history.y[data.history.unique_id == "s3"][-16:])
    np.testing.assert_array_equal([forecast, truth], data.future[12:16][["Naive", "y"]].T)
    assert [band.get_label() for band in ax.collections] == ["95%", "80%"]
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == found[0.05].upper[12:16].max()
    plt.close("all")
    with pytest.raises(cs.InputError, match="must be one of 's0'"):
        cs.plots.forecast(found)


@pytest.mark.parametrize("season", [1, 4, 7, 12])
def test_numbered_steps_show_their_season_to_the_calibration_and_the_audit(season):
    rng = np.random.default_rng(season)
    cycles = 2 * rng.normal(size=(20, season))[:, np.arange(60) % season]
    shocks = rng.normal(size=60) + rng.normal(size=(20, 60))  # the first are shared
    data = panel(shocks.cumsum(axis=1) + cycles)
    assert data.calibrated().describe()["season"] == season
    table = data.future.assign(lower=-9.0, upper=9.0)
    report = cs.audit(table, table.y, history=data.history, alpha=0.1)
    assert any(f"a season of {season} step" in note for note in report.notes)


def test_straight_lines_have_no_season():
    lines = np.arange(60) * 0.1 + np.random.default_rng(0).normal(size=(20, 1))
    assert panel(lines).calibrated().describe()["season"] == 1


@pytest.mark.parametrize("moved", [3, 100])
def test_update_passes_over_a_backtest_whose_series_end_on_different_dates(moved, tmp_path):
    def staggered(table):
        number = table.unique_id.str[1:].astype(int)
        shift = (number % 5 * 9 - 20) * (number < moved)
        return table.assign(**{k: table[k] + shift for k in ("ds", "cutoff") if k in table})

    history, backtest, future = map(staggered, DATA)
    cs.calibrate_forecasts(backtest, history=history).save(tmp_path / "a.cset")
    calibration = cs.load(tmp_path / "a.cset")
    assert calibration.update(backtest, history=history).guarantee().n == 300
    assert calibration.update(pd.concat([backtest, future]), history=history).guarantee().n == 400
