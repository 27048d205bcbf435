"""Arguments for a model's `fit` and `predict` reach it, and those of rows go with their rows."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from saved.zoo import sk
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from support import run_command

import coverset as cs

rng = np.random.default_rng(0)
X = rng.uniform(1, 2, (500, 2))
years = X[:, 0] ** 6
y = years * X[:, 1] + rng.normal(size=500)
FRAME = pd.DataFrame(X, columns=["u", "v"])
KNOWN, APART = slice(0, 400), slice(400, None)


def first(table):
    table = table.toarray() if sparse.issparse(table) else table
    return np.asarray(table[["u"]] if isinstance(table, pd.DataFrame) else table, float)[:, 0]


class Rate(RegressorMixin, BaseEstimator):
    """Its arguments follow from the first column, so it can tell whether they are its rows'."""

    def __init__(self, width=2):
        self.width = width

    def fit(self, X, y, *, exposure, tags, epochs):
        assert (epochs, X.shape[1]) == (7, self.width)
        assert np.allclose(exposure, first(X) ** 6) and np.allclose(tags, first(X))  # noqa: PT018
        self.rate_ = np.sum(y) / exposure.sum()
        return self

    def predict(self, X, exposure, times=1):
        assert X.shape[1] == self.width
        assert np.allclose(exposure, first(X) ** 6)
        return self.rate_ * exposure * times


class Odds(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, **arguments):
        self.classes_, self.rate_ = np.unique(y), Rate().fit(X, y, **arguments)
        return self

    def predict_proba(self, X, exposure):
        return 1 - np.exp(-self.rate_.predict(X, exposure))


ARGUMENTS = {"exposure": years, "tags": X[:, 0].tolist(), "epochs": 7}


def regressor(model, **settings):
    return cs.ConformalRegressor(model, effort="fast", **settings)


@pytest.mark.parametrize("table", [X, FRAME, pl.from_pandas(FRAME), sparse.csr_array(X)])
@pytest.mark.parametrize("settings", [{}, {"cv": 3}])
def test_arguments_go_with_their_rows(table, settings):
    made = regressor(Rate(), **settings).fit(table, y, **ARGUMENTS)
    assert 0.85 < made.predict_interval(table, exposure=years).contains(y).mean() < 0.97
    assert made.predict(table, exposure=years) == pytest.approx(1.5 * years, rel=0.05)
    sets = cs.ConformalClassifier(Odds(), **settings).fit(table, y > 20, **ARGUMENTS)
    assert 0.85 < sets.predict_set(table, exposure=years).contains(y > 20).mean() < 0.97
    assert sets.predict(table, exposure=years).shape == y.shape


@pytest.mark.parametrize(
    "model",
    [
        sk.make_pipeline("passthrough", Rate()),
        sk.TransformedTargetRegressor(sk.make_pipeline(Rate())),
        sk.GridSearchCV(sk.make_pipeline(Rate()), {}, cv=2, scoring=lambda *_: 0),
    ],
)
def test_arguments_reach_the_model_inside_wrappers(model):
    made = regressor(model, predict_params={"times": 2}).fit(FRAME, y, **ARGUMENTS)
    assert made.predict(FRAME, exposure=years) == pytest.approx(3 * years, rel=0.05)
    assert type(made.estimator_) is type(model)


def test_arguments_reach_the_cases_of_new_entities_and_later_dates():
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(500) // 5, "D")
    table = FRAME.assign(shop=np.arange(500) % 25, day=day)
    made = regressor(Rate(4), entity="shop", time="day").fit(table, y, **ARGUMENTS)
    new = table.assign(shop=table.shop + 12, day=day + pd.Timedelta(days=20))
    found = made.predict_interval(new, exposure=years)
    assert all(made._fitted.deployment.cases[case] for case in ("new entity", "later"))
    assert found.contains(y).mean() > 0.85
    with pytest.warns(cs.CoverageWarning, match="400 of these 500 rows are from no later"):
        made.update(new, y, exposure=years)


def test_an_argument_is_never_taken_for_a_row_number():
    class Offset(sk.Ridge):
        def fit(self, X, y, offset):
            return super().fit(X, y - offset)

        def predict(self, X, offset):
            return super().predict(X) + offset

    offset = np.arange(500.0)
    made = regressor(Offset(), nonconformity="absolute").fit(FRAME, X[:, 0] + offset, offset=offset)
    assert made.predict_interval(FRAME, offset=offset).width.max() < 0.1


def test_an_argument_is_needed_again_and_may_be_a_column(tmp_path, monkeypatch):
    model = xgb.XGBRegressor(n_estimators=3, n_jobs=1)
    made = regressor(model).fit(FRAME[KNOWN], y[KNOWN], base_margin=years[KNOWN])
    made.calibrate(FRAME[APART], y[APART], base_margin=years[APART])
    expected = made.estimator_.predict(FRAME, base_margin=years)
    assert (made.predict(FRAME[["v", "u"]], base_margin=years) == expected).all()
    with pytest.raises(cs.InputError, match=r"new rows need it too. Pass base_margin=\.\.\."):
        made.predict_interval(FRAME)
    with pytest.raises(cs.InputError, match="`base_margin` has 3 rows"):
        made.predict_interval(FRAME, base_margin=years[:3])
    with pytest.raises(TypeError, match="unexpected keyword argument 'alhpa'"):
        made.predict_interval(FRAME, base_margin=years, alhpa=0.2)
    monkeypatch.chdir(tmp_path)
    made.save("m.cset")
    FRAME.assign(base_margin=years).to_parquet("new.parquet")
    assert run_command("predict m.cset new.parquet -o out.parquet") == 0
    assert (pd.read_parquet("out.parquet").prediction == expected).all()


def test_an_exposure_for_statsmodels():
    smf, sm = (pytest.importorskip(f"statsmodels.{name}") for name in ("formula.api", "api"))
    table = FRAME.assign(claims=np.random.default_rng(1).poisson(years), exposure=1.0)
    glm = smf.glm("claims ~ v", table[APART], family=sm.families.Poisson(), exposure=years[APART])
    table, claims = table.drop(columns="claims"), table.claims
    made = regressor(glm.fit()).calibrate(table[KNOWN], claims[KNOWN], exposure=years[KNOWN])
    assert made.predict(table, exposure=years) == pytest.approx(years, rel=0.1)
    with pytest.raises(cs.InputError, match="as the setting predict_params"):
        made.calibrate(table, claims, exposure=years, which="mean")


def stopping():
    return lgb.LGBMRegressor(n_estimators=500, learning_rate=0.5, verbose=-1, n_jobs=1)


@pytest.mark.filterwarnings("ignore:.*(deprecated|valid feature names)")
def test_an_eval_set_stops_training_and_passes_through_the_pipeline():
    stop, found = {"callbacks": [lgb.early_stopping(3, verbose=False)]}, []
    stop["eval_set"] = [(X[APART], y[APART])]
    for model in (stopping(), sk.make_pipeline(sk.FunctionTransformer(np.exp), stopping())):
        made = regressor(model).fit(X[KNOWN], y[KNOWN], **stop)
        found.append(made.estimator_[-1] if found else made.estimator_)
        with pytest.raises(cs.InputError, match="rows that `fit` gave the model to validate on"):
            made.calibrate(X[APART], y[APART])
    assert 3 < found[0].best_iteration_ < 200
    assert found[1].best_score_["valid_0"]["l2"] < 1.5 * found[0].best_score_["valid_0"]["l2"]
    with pytest.raises(cs.InputError, match="would skip the steps"):
        regressor(sk.GridSearchCV(model, {})).fit(X[KNOWN], y[KNOWN], **stop)


@pytest.mark.parametrize(
    "arguments",
    [
        {"eval_set": [(X[APART], y[APART]), (X[KNOWN], y[KNOWN])]},
        {"eval_set": (FRAME[370:], pd.Series(y)[370:])},
        {"model__eval_set": [(X[:40].astype(np.float32), y[:40])]},
        {"validation_data": [X[:40], y[:40]]},
        {"X_val": X[KNOWN], "y_val": y[KNOWN]},
        {"eval_X": (X[APART], X[:40]), "eval_y": (y[APART], y[:40])},
    ],
)
def test_validation_rows_that_may_calibrate_are_refused(arguments):
    with pytest.raises(cs.InputError, match="holds rows of `X`, any of which may be drawn"):
        regressor(stopping()).fit(X[KNOWN], y[KNOWN], **arguments)


def test_a_pool_of_rows_that_may_calibrate_is_refused():
    pool = pytest.importorskip("catboost").Pool(X[:50], y[:50])
    with pytest.raises(cs.InputError, match="holds rows of `X`"):
        regressor(stopping()).fit(X, y, eval_set=pool)


@pytest.mark.parametrize(
    ("model", "arguments", "error", "message"),
    [
        (stopping(), {"init_model": "model.txt"}, cs.InputError, "continues from a trained"),
        (Rate(), ARGUMENTS | {"exposure": years[1:]}, cs.InputError, "`exposure` has 499 rows"),
        (sk.Ridge(), {"epochs": 3}, TypeError, "epochs"),
        (None, {"epochs": 3}, TypeError, "epochs"),
    ],
)
def test_arguments_that_cannot_be_taken(model, arguments, error, message):
    with pytest.raises(error, match=message):
        regressor(model).fit(X, y, **arguments)


@pytest.mark.parametrize("settings", [{}, {"cv": 3}])
def test_groups_reach_an_inner_search(settings):
    shop, splits = (X[:, 0] * 30).astype(int), []

    class Watched(sk.GroupKFold):
        def split(self, X, y, groups):
            pairs = set(zip((X[:, 0] * 30).astype(int), groups, strict=True))
            splits.append(len(pairs) == len(set(groups)) > 1)
            return super().split(X, y, groups)

    search = sk.GridSearchCV(sk.Ridge(), {"alpha": [1]}, cv=Watched(2))
    for model in (search, sk.make_pipeline("passthrough", search)):
        regressor(model, **settings).fit(X, y, groups=shop)
    assert len(splits) >= 6
    assert all(splits)
    regressor(search, entity=2, **settings).fit(np.column_stack([X, shop]), y)
    assert all(splits)
    for splitter in (sk.GroupKFold(2), sk.KFold(2)):  # the second would warn of groups
        regressor(clone(search).set_params(cv=splitter), **settings).fit(X, y, groups=shop)
