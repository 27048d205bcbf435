from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, QuantileRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import coverset as cs
from coverset._core.errors import CoverageWarning, InputError
from coverset._core.holdout import Holdout
from coverset._models import fitting
from coverset._models.effort import EFFORTS, Stages
from coverset._models.fitting import NONCONFORMITIES
from coverset._models.regressor import BuiltinRegressor
from coverset._scores.intervals import CQR, Absolute, Normalized


def train_regressor(estimator, score, X, y, **options):
    return fitting.train_regressor(estimator, score, X, y, Holdout(len(y)), **options)


def adapt_regressor(trained, score, X, y, **options):
    return fitting.adapt_regressor(trained, score, X, y, Holdout(len(y)), **options)


def fanned(rows, seed=0):
    """A line whose noise is five times as large where the second column is 1."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.normal(size=rows), rng.integers(0, 2, rows)])
    return X, 2 * X[:, 0] + (1 + 4 * X[:, 1]) * rng.normal(size=rows)


def widths(regressor, X, y):
    forecast = regressor.forecast(X)
    threshold = cs.conformal_quantile(regressor.score.score(y, forecast), alpha=0.1)
    lower, upper = regressor.score.bounds(threshold, forecast)
    return upper - lower


def assert_adapts(regressor):
    X, y = fanned(600, seed=1)
    width = widths(regressor, X, y)
    assert 2.5 < width[X[:, 1] == 1].mean() / width[X[:, 1] == 0].mean() < 8


def as_words(X):
    return ["loud row" if loud else "calm row" for loud in X[:, 1]]


def as_frame(X, library=pd):
    return library.DataFrame({"x": X[:, 0], "kind": as_words(X), "note": [None] * len(X)})


@pytest.mark.parametrize("nonconformity", ["auto", "normalized"])
@pytest.mark.parametrize(
    ("as_table", "first_step"),
    [
        (as_frame, make_column_transformer(("passthrough", ["x"]), (OneHotEncoder(), ["kind"]))),
        (
            lambda X: as_frame(X, pl),
            make_column_transformer(
                ("passthrough", ["x"]), (OneHotEncoder(sparse_output=False), ["kind"])
            ),
        ),
        (sparse.csr_array, StandardScaler(with_mean=False)),
        (as_words, CountVectorizer()),
    ],
)
def test_the_spread_is_learnt_from_any_input(nonconformity, as_table, first_step):
    X, y = fanned(300)
    y -= 2 * X[:, 0] * (as_table is as_words)
    model = make_pipeline(first_step, LinearRegression())
    regressor = train_regressor(model, nonconformity, as_table(X), y, effort="fast")
    assert not hasattr(model[-1], "coef_")
    assert isinstance(regressor.score, Normalized) == (nonconformity == "normalized")
    new, truth = fanned(600, seed=1)
    width = widths(regressor, as_table(new), truth - 2 * new[:, 0] * (as_table is as_words))
    assert 2.5 < width[new[:, 1] == 1].mean() / width[new[:, 1] == 0].mean() < 8


def test_a_model_that_memorizes_is_judged_out_of_fold_and_keeps_its_predictions(tmp_path):
    X, y = fanned(400)
    regressor = train_regressor(KNeighborsRegressor(1), "auto", X, y)
    assert (regressor.forecast(X).pred == y).all()
    assert_adapts(regressor)
    regressor.save(tmp_path / "model.cset")
    assert (cs.load(tmp_path / "model.cset").forecast(X).upper == regressor.forecast(X).upper).all()


def xgboost_model():
    return pytest.importorskip("xgboost").XGBRegressor(n_estimators=30, max_depth=2, n_jobs=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: QuantileRegressor(alpha=0),
        lambda: GradientBoostingRegressor(n_estimators=30, max_depth=2, learning_rate=0.3),
        lambda: HistGradientBoostingRegressor(max_iter=30, max_depth=2, learning_rate=0.3),
        lambda: LGBMRegressor(
            n_estimators=30, max_depth=2, learning_rate=0.3, verbose=-1, n_jobs=1
        ),
        xgboost_model,
    ],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_cqr_sets_the_quantile_of_each_library_also_in_a_pipeline(make):
    X, y = fanned(400)
    regressor = train_regressor(make_pipeline(StandardScaler(), make()), "cqr", X, y)
    forecast = regressor.forecast(X)
    below = [(y < end).mean() for end in (forecast.lower, forecast.pred, forecast.upper)]
    assert below == pytest.approx([0.05, 0.5, 0.95], abs=0.04)


def test_a_pair_means_cqr_in_either_order_trained_or_not():
    X, y = fanned(300)
    pair = [QuantileRegressor(quantile=q, alpha=0) for q in (0.95, 0.05)]
    trained = train_regressor(pair, "auto", X, y)
    adapted, rows = adapt_regressor(trained.model, "cqr", X, y)
    assert isinstance(adapted.score, CQR)
    assert len(rows) == 300
    assert_adapts(adapted)


@pytest.mark.parametrize("nonconformity", ["normalized", "cqr"])
def test_the_builtin_model_serves_the_classic_scores(nonconformity):
    assert_adapts(train_regressor(None, nonconformity, *fanned(250), effort="fast"))


@pytest.mark.parametrize(
    ("estimator", "nonconformity", "message"),
    [
        (LinearRegression(), "cqr", "LinearRegression cannot predict quantiles"),
        (LinearRegression(), "signed", "must be one of 'auto'"),
        ((LinearRegression(),) * 2, "absolute", "a pair of quantile models needs"),
        ((LinearRegression(),) * 4, "cqr", "holds 4 models"),
        (KNeighborsRegressor(), "absolute", "is not taken by KNeighborsRegressor"),
    ],
)
def test_what_cannot_work_is_explained(estimator, nonconformity, message):
    with pytest.raises(InputError, match=message):
        train_regressor(estimator, nonconformity, *fanned(20), sample_weight=np.ones(20))


def test_weights_reach_the_last_step_of_nested_pipelines():
    X, y = fanned(80)
    model = make_pipeline(StandardScaler(), make_pipeline(DummyRegressor()))
    regressor = train_regressor(model, "normalized", X, y, sample_weight=X[:, 1])
    assert regressor.predict(X[:1]) == pytest.approx(y[X[:, 1] == 1].mean())


def test_folds_that_a_model_cannot_handle_do_not_stop_the_fit():
    _, y = fanned(80)
    model = make_pipeline(OneHotEncoder(), DummyRegressor())
    with pytest.warns(CoverageWarning, match="failed on its cross-validation folds"):
        train_regressor(model, "normalized", np.arange(80)[:, None], y)


@pytest.mark.parametrize("nonconformity", NONCONFORMITIES)
@pytest.mark.parametrize("estimator", [None, QuantileRegressor()])
def test_tiny_constant_data_works_and_progress_counts_up(estimator, nonconformity):
    X, y, seen = np.arange(3.0)[:, None], np.ones(3), []
    regressor = train_regressor(
        estimator, nonconformity, X, y, progress=lambda *report: seen.append(report)
    )
    assert regressor.predict(X) == pytest.approx(1)
    assert np.isfinite(regressor.score.score(y + 1, regressor.forecast(X))).all()
    done, totals, _ = zip(*seen, strict=True)
    assert list(done) == sorted(set(done))
    assert set(totals) == {done[-1]}


class Line:
    def predict(self, X):
        return 2 * X[:, :1]


def test_a_trained_model_keeps_every_row_unless_there_are_enough_to_share():
    regressor, rows = adapt_regressor(Line(), "auto", *fanned(199))
    assert type(regressor.score) is Absolute
    assert rows.tolist() == list(range(199))
    with pytest.raises(InputError, match="needs two trained quantile models"):
        adapt_regressor(Line(), "cqr", *fanned(200))


@pytest.mark.parametrize(
    ("nonconformity", "count", "left"),
    [("auto", 1_000, 500), ("auto", 600, 399), ("normalized", 400, 200)],
)
def test_the_rows_left_to_calibrate_have_no_say_in_the_spread(nonconformity, count, left):
    X, y = fanned(count)
    regressor, rows = adapt_regressor(Line(), nonconformity, X, y, effort="fast")
    assert_adapts(regressor)
    assert len(rows) == left
    X[rows], y[rows] = 9, 99
    again, _ = adapt_regressor(Line(), nonconformity, X, y, effort="fast")
    assert (widths(again, *fanned(50)) == widths(regressor, *fanned(50))).all()


class Reading(cs.IntervalScore):
    """A user's score, whose unit is the given part of the forecast."""

    def __init__(self, part):
        self.part = part

    def unit(self, forecast):
        if self.part == "point":
            return 1 + 0 * forecast.pred
        if self.part == "scale":
            return 1.0 if forecast.scale is None else forecast.scale
        width = forecast.upper - forecast.lower
        return width if self.part == "band" else width + forecast.scale

    def score(self, y, forecast):
        return abs(y - forecast.pred) / self.unit(forecast)

    def bounds(self, threshold, forecast):
        margin = threshold * self.unit(forecast)
        return forecast.pred - margin, forecast.pred + margin


@pytest.mark.parametrize("part", ["point", "scale", "band", "both"])
@pytest.mark.parametrize("way", ["built-in", "fit", "trained"])
def test_a_users_score_gets_what_it_reads_and_no_more(way, part, tmp_path):
    X, y = fanned(300)
    if way == "trained":
        scored, rows = adapt_regressor(Line(), Reading(part), X, y, effort="fast")
        assert len(rows) == (300 if part == "point" else 150)
    else:
        estimator = LinearRegression() if way == "fit" else None
        train_regressor(estimator, Reading(part), X, y, effort="fast").save(tmp_path / "m.cset")
        scored = cs.load(tmp_path / "m.cset")
    forecast = scored.forecast(X)
    assert (forecast.scale is not None) == (part in ("scale", "both"))
    assert (forecast.lower is not None) == (part in ("band", "both"))
    if part != "point":
        assert_adapts(scored)


@pytest.mark.parametrize("kind", [Absolute, Normalized, CQR])
@pytest.mark.parametrize("side", ["both", "upper", "equal-tailed"])
def test_a_score_object_answers_as_its_name_and_side_do(kind, side):
    X, y = fanned(120)
    model = QuantileRegressor(alpha=0) if kind is CQR else LinearRegression()
    score = kind(side)
    by_object = cs.ConformalRegressor(model, nonconformity=score).fit(X, y)
    score.set_params(side="lower")
    by_name = cs.ConformalRegressor(model, nonconformity=kind.__name__.lower(), side=side).fit(X, y)
    assert by_object.predict_interval(X).to_frame().equals(by_name.predict_interval(X).to_frame())


@pytest.mark.parametrize("structure", ["entities", "times"])
def test_no_member_learns_a_rows_target_from_its_own_entity_or_time(structure):
    rng, units = np.random.default_rng(0), np.repeat(np.arange(40), 5)
    X, y = rng.normal(size=(40, 4))[units], rng.normal(size=40)[units] + 0.01 * rng.normal(size=200)
    effort = replace(EFFORTS["fast"], network_steps=500, network_width=32, keep_rows=True)

    def errors(holdout):
        model = BuiltinRegressor()
        outputs, rows = model.cross_fit(X, y, None, holdout, effort, Stages())
        z = model.scale_.forward(y[rows])
        guesses = outputs.by_member | {"nearest": outputs.neighbourhoods.targets}
        return [np.std(guess[:, 0] - z) / z.std() for guess in guesses.values()]

    by_row, apart = errors(Holdout(200)), errors(Holdout(200, **{structure: units}))
    assert max(by_row[1:]) < 0.5
    assert by_row[0] < apart[0]
    assert min(apart) > 0.9


@pytest.mark.parametrize("units", [np.zeros(70), np.arange(70) == 0, np.arange(70) // 30])
@pytest.mark.parametrize("structure", ["entities", "times"])
@pytest.mark.parametrize("estimator", [None, LinearRegression()])
def test_very_few_entities_or_times_still_train(estimator, structure, units):
    X, y = fanned(70)
    holdout = Holdout(70, **{structure: units.astype(int)})
    scored = fitting.train_regressor(estimator, "auto", X, y, holdout, effort="fast")
    assert np.isfinite(widths(scored, X, y)).all()


def test_the_latest_rows_are_left_to_calibrate_and_folds_never_train_on_the_future():
    X, y = fanned(100)
    X[:, 0], holdout = np.arange(100), Holdout.of(100, 0, in_order=True)

    class Forward(DummyRegressor):
        def fit(self, X, y):
            self.latest_ = X[:, 0].max()
            return super().fit(X, y)

        def predict(self, X):
            origins.append(self.latest_)
            assert X[:, 0].min() > self.latest_
            return super().predict(X)

    origins = []
    fitting.train_regressor(Forward(), "normalized", X, y, holdout)
    assert origins == [49, 61, 74, 86]
    _, left = fitting.adapt_regressor(Line(), "normalized", X, y, holdout)
    assert left.tolist() == list(range(50, 100))


def test_a_trained_model_with_few_rows_covers_its_dearest_fifth():
    rng, found = np.random.default_rng(0), []
    X = rng.normal(size=(9_000, 3))
    y = np.exp(10 + 0.7 * X[:, 0] + 0.4 * X[:, 1] + 0.4 * rng.normal(size=9_000))
    trained = LinearRegression().fit(X[:1_000], y[:1_000])
    for rows in np.arange(1_000, 7_000).reshape(20, 300):
        model = cs.ConformalRegressor(trained).calibrate(X[rows], y[rows])
        intervals = model.predict_interval(X[7_000:])
        covered, pred = intervals.contains(y[7_000:]), intervals.prediction
        found.append([covered.mean(), covered[pred > np.quantile(pred, 0.8)].mean()])
        assert (intervals.lower >= 0).all()
    overall, dearest = np.mean(found, axis=0)
    assert overall == pytest.approx(0.9, abs=0.02)
    assert dearest > 0.85


def test_a_trained_model_spares_no_entities_or_rows_that_its_level_needs():
    X, y = fanned(240)
    few = cs.ConformalRegressor(Line()).calibrate(X, y, groups=np.arange(240) // 20)
    rare = np.sort(X[:, 0])[10]
    grouped = cs.ConformalRegressor(Line(), group_by=lambda X: X[:, 0] < rare).calibrate(X, y)
    for model in (few, grouped):
        assert np.isfinite(model.predict_interval(X).upper).all()
    with pytest.warns(cs.CoverageWarning, match='with nonconformity="absolute", all calibrate'):
        cs.ConformalRegressor(Line()).calibrate(X, y).predict_interval(X, alpha=0.005)
