"""Models of each library, as their users have them."""

import warnings
from importlib.metadata import version

import lightgbm as lgb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost as xgb
from saved.fuzz import unzipped
from saved.zoo import sk
from support import assert_mean_is, run_command

import coverset as cs
from coverset._models.training import unused_columns

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.uniform(0, 2, (600, 3)), columns=["a b", "c", "d"])
y = (9 * X["a b"] + (0.1 + X.c) * rng.normal(size=600)).to_numpy()
yes = (y + rng.normal(size=600) > 9).astype(int)
OLD, CAL, NEW = slice(0, 300), slice(300, 499), slice(499, None)
SHUFFLED = X[["d", "c", "a b"]]
LGB = {"n_estimators": 8, "learning_rate": 0.5, "verbose": -1, "n_jobs": 1}
XGB = {"n_estimators": 8, "max_depth": 2, "n_jobs": 1}
CAT = {"iterations": 8, "depth": 2, "verbose": 0, "allow_writing_files": False, "thread_count": 1}


def regressor(model, **settings):
    return cs.ConformalRegressor(model, effort="fast", **settings)


def bounds(found):
    return np.column_stack([found.lower, found.upper])


def by_hand(lower, upper, scale=1.0):
    """The interval of the definition: a band, moved out by the 180th of 199 scores."""
    scale = scale + np.zeros(len(y))
    margin = np.sort((np.maximum(lower - y, y - upper) / scale)[CAL])[179] * scale
    return np.column_stack([lower - margin, upper + margin])[NEW]


def assert_calibrates_to(expected, model, table=X, **settings):
    made = regressor(model, **settings).calibrate(table[CAL], y[CAL])
    np.testing.assert_allclose(bounds(made.predict_interval(table[NEW])), expected, atol=1e-4)
    return made


def reopened(made, tmp_path, is_whole=True):
    with warnings.catch_warnings(record=True, action="always") as said:
        made.save(tmp_path / "m")
    assert bool(said) != is_whole
    return cs.load(tmp_path / "m", **{} if is_whole else {"model": made.estimator_})


def lightgbm_booster(target, table=X, **settings):
    model = lgb.train({"verbose": -1, **settings}, lgb.Dataset(table[OLD], target[OLD]), 20)
    return model, model.predict(table)


def xgboost_booster(target, table=X, **settings):
    model = xgb.train({"max_depth": 2, **settings}, xgb.DMatrix(table[OLD], target[OLD]), 8)
    return model, model.predict(xgb.DMatrix(table))


def catboost_native(target, loss="RMSE", kind="RawFormulaVal"):
    model = pytest.importorskip("catboost").CatBoost(CAT | {"loss_function": loss})
    return model.fit(X[OLD], target[OLD]), model.predict(X, prediction_type=kind)


def statsmodels_results(target, kind="OLS"):
    sm = pytest.importorskip("statsmodels.api")
    model = getattr(sm, kind)(target[OLD], sm.add_constant(X[OLD])).fit(disp=0)
    return model, model.predict(sm.add_constant(X)).to_numpy()


def statsmodels_formula(target):
    smf = pytest.importorskip("statsmodels.formula.api")
    model = smf.ols('y ~ Q("a b") + np.exp(c)', X.assign(y=target)[OLD]).fit()
    return model, model.predict(X).to_numpy()


def trained(model, target=y):
    return model.fit(X[OLD], target[OLD]), model.predict(X)


NAMED = {
    "lightgbm": lambda: lightgbm_booster(y),
    "LGBMRegressor": lambda: trained(lgb.LGBMRegressor(**LGB)),
    "search": lambda: trained(sk.GridSearchCV(lgb.LGBMRegressor(**LGB), {"max_depth": [2]}, cv=2)),
    "pipeline": lambda: trained(sk.make_pipeline(sk.StandardScaler(), sk.Ridge())),
    "xgboost": lambda: xgboost_booster(y),
    "catboost": lambda: catboost_native(y),
    "statsmodels": lambda: statsmodels_results(y),
    "statsmodels formula": lambda: statsmodels_formula(y),
}


@pytest.mark.parametrize("name", NAMED)
def test_a_trained_model_reads_columns_by_name(name, tmp_path):
    model, pred = NAMED[name]()
    expected, wider = by_hand(pred, pred), SHUFFLED.assign(note="x")
    takes_polars = not (name == "lightgbm" and version("lightgbm").startswith("4.5."))
    for table in (X, SHUFFLED, *[pl.from_pandas(SHUFFLED)] * takes_polars, wider):
        made = assert_calibrates_to(expected, model, table)
    assert made.estimator_ is model
    made = reopened(made, tmp_path, is_whole="statsmodels" not in name)
    np.testing.assert_allclose(bounds(made.predict_interval(wider[NEW])), expected, atol=1e-4)


@pytest.mark.parametrize("make", [lightgbm_booster, xgboost_booster])
def test_a_booster_refuses_other_names_and_reads_arrays_by_position(make):
    model, pred = make(y)
    with pytest.raises(cs.InputError, match="lacks the column 'c', which trained this Booster"):
        regressor(model).calibrate(X.rename(columns={"c": "e"}), y)
    for table in (X.to_numpy(), pd.DataFrame(X.to_numpy())):
        assert_calibrates_to(by_hand(pred, pred), model, table)
    assert_calibrates_to(by_hand(pred, pred), make(y, X.to_numpy())[0])


def test_a_column_that_only_names_groups_can_come_from_a_file(tmp_path, monkeypatch):
    table = X.assign(kind=pd.Categorical(np.where(yes, "p", "q")))
    made = regressor(lightgbm_booster(y)[0], group_by="kind").calibrate(table[CAL], y[CAL])
    monkeypatch.chdir(tmp_path)
    made.save("m.cset")
    table.to_csv("new.csv", index=False)
    assert run_command("predict m.cset new.csv -o out.csv") == 0
    np.testing.assert_allclose(bounds(pd.read_csv("out.csv")), bounds(made.predict_interval(table)))


def test_a_function_and_a_module(tmp_path):
    def formula(table):
        return 9 * table["a b"]

    pred = formula(X).to_numpy()
    made = assert_calibrates_to(by_hand(pred, pred), formula)
    assert (reopened(made, tmp_path, is_whole=False).predict(X) == pred).all()
    torch = pytest.importorskip("torch")
    net = torch.nn.Sequential(torch.nn.Linear(3, 1, bias=False), torch.nn.Dropout(0.5))
    net[0].weight.data = torch.tensor([[9.0, 0, 0]])
    for table in (X, torch.tensor(X.to_numpy()), X.to_numpy()):
        made = assert_calibrates_to(by_hand(pred, pred), net, table)
    assert net[1].training
    again = reopened(made, tmp_path, is_whole=False)
    np.testing.assert_allclose(again.predict(np.tile(X, (4, 1))), np.tile(pred, 4), rtol=1e-5)
    with pytest.raises(cs.FormatError, match="another `model`"):
        cs.load(tmp_path / "m", model=torch.nn.Sequential(torch.nn.Linear(3, 1)))
    with pytest.raises(cs.InputError, match=r"has no `fit`. Call `calibrate`"):
        regressor(net).fit(X, y)


class Net:
    """Like a Keras model: no `get_params`, it predicts at once, and `fit` goes on from there."""

    def __init__(self, seed=0):
        self.weights = np.random.default_rng(seed).normal(size=3)

    def fit(self, X, y, epochs=1):
        self.weights += np.linalg.lstsq(X, y - np.asarray(X) @ self.weights)[0]
        return self

    def predict(self, X):
        return (np.asarray(X) @ self.weights)[:, None]


KEPT = {
    "net": lambda: Net().fit(X, y),
    "net in a pipeline": lambda: sk.make_pipeline(sk.MinMaxScaler(), Net()).fit(X, y),
    "half a pair": lambda: (sk.Ridge(), Net().fit(X, y)),
    "frozen": lambda: sk.FrozenEstimator(sk.Ridge().fit(X, y)),
    "frozen last step": lambda: sk.make_pipeline(KEPT["frozen"]()),
    "frozen member": lambda: sk.VotingRegressor([("a", KEPT["frozen"]()), ("b", sk.Ridge())]),
    "booster": lambda: lightgbm_booster(y)[0],
    "results": lambda: statsmodels_results(y)[0],
    "statsmodels model": lambda: statsmodels_results(y)[0].model,
}


@pytest.mark.parametrize("name", KEPT)
def test_fit_refuses_a_model_that_a_copy_does_not_reset(name):
    for made in (regressor(model := KEPT[name]()), regressor(model, cv=3)):
        with pytest.raises(cs.InputError, match="Call `calibrate` with rows that it has never"):
            made.fit(X, y)


def test_fit_takes_what_a_copy_resets_and_a_frozen_transformer():
    fresh = regressor(sk.Ridge(), nonconformity="absolute").fit(X, y).predict(X)
    assert (
        regressor(sk.Ridge().fit(X, -y), nonconformity="absolute").fit(X, y).predict(X) == fresh
    ).all()
    frozen = sk.FrozenEstimator(sk.KMeans(2, n_init=1, random_state=0).fit(X))
    for model in (sk.make_pipeline(frozen, sk.Ridge()), *map(Net, range(20))):
        assert regressor(model, nonconformity="absolute").fit(X, y).held_out_.size


def test_random_weights_that_go_with_the_target_are_not_taken_for_training():
    table = np.random.default_rng(1).normal(size=(100, 3))
    lucky = Net()
    lucky.weights = np.array([0.7, 0.55, 0])
    assert regressor(lucky, nonconformity="absolute").fit(table, table[:, 0]).held_out_.size


def test_keras(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    pytest.importorskip("torch")
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    net = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, activation="sigmoid")])
    net.compile(keras.optimizers.Adam(0.3), "binary_crossentropy")
    words, training = np.where(yes, "yes", "no"), {"epochs": 3, "verbose": 0}
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        assert cs.ConformalClassifier(net).fit(X, words, **training).score(X, words) > 0.85
        net.fit(X, yes, **training)
        for _ in range(2):
            with pytest.raises(cs.InputError, match="trained already"):
                cs.ConformalClassifier(net).fit(X, yes)
            net.compile("adam", "binary_crossentropy")


def test_fit_refuses_a_trained_classifier_that_a_copy_does_not_reset():
    class Sigmoid(Net):
        def predict(self, X):
            return 1 / (1 + np.exp(-4 * (super().predict(X) - 0.5)))

    frozen = sk.FrozenEstimator(sk.LogisticRegression().fit(X, yes))
    for model in (Sigmoid().fit(X, yes), sk.CalibratedClassifierCV(frozen)):
        with pytest.raises(cs.InputError, match="trained already"):
            cs.ConformalClassifier(model).fit(X, yes)
    assert cs.ConformalClassifier(Sigmoid()).fit(X, yes).score(X, yes) > 0.8


@pytest.mark.parametrize(
    ("wrap", "model", "target"),
    [
        (regressor, sk.KNeighborsRegressor(1), y),
        (regressor, sk.KNeighborsRegressor(1), y // 4),
        (regressor, sk.DecisionTreeRegressor(), np.column_stack([y, -y])),
        (regressor, sk.DecisionTreeRegressor(), np.maximum(y - 14, 0)),
        (cs.ConformalClassifier, sk.KNeighborsClassifier(1), yes),
    ],
)
def test_calibrating_a_model_on_the_rows_that_it_memorised_warns(wrap, model, target):
    model.fit(X[OLD], target[OLD])
    with pytest.warns(cs.CoverageWarning, match="probably trained on them") as said:
        wrap(model).calibrate(X[OLD], target[OLD])
    assert [one.filename for one in said] == [__file__]
    wrap(model).calibrate(X[CAL], target[CAL])


def catboost(**settings):
    return pytest.importorskip("catboost").CatBoostRegressor(**CAT | settings)


def search(model, **grid):
    return sk.GridSearchCV(model, grid, cv=2)


def gradient_boosting():
    return sk.GradientBoostingRegressor(n_estimators=8, learning_rate=0.5, max_depth=2)


OF_QUANTILES = {
    **{
        alias: lambda alias=alias: lgb.LGBMRegressor(**LGB, **{alias: "l2"})
        for alias in ("loss", "application", "app", "objective_type")
    },
    "catboost": lambda: catboost(learning_rate=0.6, objective="MAE"),
    "search": lambda: search(gradient_boosting(), loss=["huber"], alpha=[0.5], max_depth=[1, 2]),
    "search of a pipeline": lambda: search(
        sk.Pipeline([("scale", sk.StandardScaler()), ("m", sk.QuantileRegressor())]),
        m=[gradient_boosting()],
    ),
    "search for a penalty": lambda: search(sk.QuantileRegressor(), alpha=[0], quantile=[0.5]),
    "transformed target": lambda: sk.TransformedTargetRegressor(
        sk.make_pipeline(sk.StandardScaler(), gradient_boosting()), transformer=sk.StandardScaler()
    ),
}


@pytest.mark.parametrize("name", OF_QUANTILES)
def test_cqr_trains_quantiles(name, tmp_path):
    made = regressor(model := OF_QUANTILES[name](), nonconformity="cqr").fit(X, y)
    assert repr(model) == repr(OF_QUANTILES[name]())
    lower, upper = (end.predict(X) for end in made._fitted.scheme.model.ends)
    assert (y < lower).mean() < 0.15 < 0.35 < (y < made.predict(X)).mean() < 0.65
    assert (y > upper).mean() < 0.15
    assert (
        bounds(reopened(made, tmp_path).predict_interval(X)) == bounds(made.predict_interval(X))
    ).all()


def test_a_search_for_a_quantile_is_judged_by_its_pinball_loss():
    made = regressor(search(sk.QuantileRegressor(), alpha=[0, 9]), nonconformity="cqr").fit(X, y)
    upper = made._fitted.scheme.model.ends[1]
    errors = y - upper.predict(X)
    assert upper.score(X, y) == pytest.approx(-np.maximum(0.95 * errors, -0.05 * errors).mean())


@pytest.mark.parametrize("settings", [{}, {"cv": 2}, {"nonconformity": "cqr"}])
def test_catboost_with_categories(settings, tmp_path):
    table, model = X.assign(kind=np.where(yes, "p", "q")), catboost(cat_features=["kind"])
    model = search(model, depth=[2]) if "cv" in settings else sk.make_pipeline(model)
    made = regressor(model, **settings).fit(table, y)
    assert 0.85 < made.predict_interval(table).contains(y).mean() < 0.99
    assert (reopened(made, tmp_path).predict(table) == made.predict(table)).all()


LEVELS = [0.01, 0.05, 0.5, 0.95]
SEVERAL = {
    "XGBRegressor": lambda: trained(
        xgb.XGBRegressor(**XGB, objective="reg:quantileerror", quantile_alpha=np.array(LEVELS))
    ),
    "xgboost": lambda: xgboost_booster(y, objective="reg:quantileerror", quantile_alpha=LEVELS),
    "catboost": lambda: trained(catboost(loss_function="MultiQuantile:alpha=0.01,0.05,0.5,0.95")),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_a_booster_says_that_it_gives_quantiles(name, tmp_path):
    model, output = SEVERAL[name]()
    _, lower, median, upper = np.sort(output).T
    made = reopened(assert_calibrates_to(by_hand(lower, upper), model, SHUFFLED), tmp_path)
    np.testing.assert_allclose(made.predict(X), median)
    assert_calibrates_to(by_hand(median, median), model, nonconformity="absolute")
    for settings in ({}, {"cv": 2}) if hasattr(model, "fit") else ():
        found = regressor(model, **settings).fit(X, y).predict_interval(X)
        assert 0.85 < found.contains(y).mean() < 0.99


MEAN, STD = 9 * X["a b"].to_numpy(), 0.1 + X.c.to_numpy()


def giving(*columns, join=np.column_stack):
    return lambda table: join([column[table.index] for column in columns])


@pytest.mark.parametrize(
    ("predicts", "model"),
    [
        (("mean", "std"), giving(MEAN, STD, join=tuple)),
        (("variance", "mean"), giving(STD**2, MEAN)),
        (["mean", "log_variance"], giving(MEAN[:, None], 2 * np.log(STD[:, None]), join=list)),
    ],
)
def test_a_mean_and_a_spread(predicts, model, tmp_path):
    made = assert_calibrates_to(by_hand(MEAN, MEAN, STD), model, predicts=predicts)
    assert (reopened(made, tmp_path, is_whole=False).predict(X) == MEAN).all()
    band = by_hand(MEAN - 1.645 * STD, MEAN + 1.645 * STD)
    assert_calibrates_to(band, model, predicts=predicts, nonconformity="cqr")
    with pytest.raises(cs.InputError, match=r"predicts 2 numbers a row for one target. Say what"):
        regressor(model).calibrate(X, y)


def test_the_spread_of_catboost_and_of_a_bayesian_model(tmp_path):
    model, output = trained(catboost(loss_function="RMSEWithUncertainty"))
    expected = by_hand(output[:, 0], output[:, 0], output[:, 1] ** 0.5)
    assert_calibrates_to(expected, model)
    assert_calibrates_to(expected, catboost_native(y, "RMSEWithUncertainty")[0])
    own = {"predicts": ("mean", "std"), "predict_params": {"return_std": True}}
    made = reopened(regressor(search(sk.BayesianRidge(), tol=[1]), **own).fit(X, y), tmp_path)
    ratios = made.predict_interval(X).width / made.estimator_.best_estimator_.predict(X, True)[1]
    assert np.ptp(ratios) < 1e-6


def test_quantiles_in_any_order_and_a_triple(tmp_path):
    lower, upper = MEAN - STD, MEAN + 2 * STD
    made = assert_calibrates_to(by_hand(lower, upper), giving(upper, lower), predicts=(0.8, 0.4))
    np.testing.assert_allclose(made.predict(X), 0.75 * lower + 0.25 * upper)
    triple = [sk.QuantileRegressor(quantile=q, alpha=0).fit(X[OLD], y[OLD]) for q in LEVELS[1:]]
    lower, median, upper = (model.predict(X) for model in triple)
    made = assert_calibrates_to(by_hand(lower, upper), triple)
    assert (reopened(made, tmp_path).predict(X) == median).all()
    assert len(regressor(triple).fit(X, y).estimator_) == 3


@pytest.mark.guarantee("split")
@pytest.mark.parametrize("predicts", [("mean", "std"), (0.1, 0.9)])
def test_a_models_own_spread_covers_at_the_exact_rate(predicts):
    def shares(seed):
        random = np.random.default_rng(seed)
        table = np.sort(random.uniform(0.1, 2, (209, 2)))
        truth = table[:, 0] + table[:, 1] ** 2 * random.normal(size=209)
        made = regressor(np.asarray, predicts=predicts, time=None, entity=None)
        found = made.calibrate(table[:9], truth[:9]).predict_interval(table[9:], alpha=0.3)
        return found.contains(truth[9:]).mean()

    assert_mean_is(list(map(shares, range(150))), 0.7, step=0.1)


@pytest.mark.parametrize(
    ("model", "predicts", "message"),
    [
        (giving(MEAN, -STD), ("mean", "std"), "row 0 .* not negative"),
        (giving(MEAN, STD), (0.1, 0.5, 0.9), "names 3 columns"),
        (giving(MEAN, STD), "mean", "must give the level"),
        (giving(MEAN, STD), (5, 95), "must give the level"),
        ((giving(MEAN), giving(STD)), ("mean", "std"), "is for one model"),
    ],
)
def test_outputs_that_are_not_as_said(model, predicts, message):
    with pytest.raises(cs.InputError, match=message):
        regressor(model, predicts=predicts).calibrate(X, y)


CHANCE = 1 / (1 + np.exp(9 - MEAN))


class Additive:
    """Like pyGAM's classifier."""

    def predict_proba(self, table):
        return CHANCE[table.index]


BINARY = {
    "lightgbm": lambda: lightgbm_booster(yes, objective="binary"),
    "xgboost": lambda: xgboost_booster(yes, objective="binary:logistic"),
    "catboost": lambda: catboost_native(yes, "Logloss", "Probability"),
    "statsmodels": lambda: statsmodels_results(yes, "Logit"),
    "sigmoid": lambda: (giving(CHANCE), CHANCE),
    "one logit": lambda: (giving(MEAN - 9), CHANCE),
    "two logits": lambda: (giving(0 * MEAN, MEAN - 9), CHANCE),
    "predict_proba": lambda: (Additive(), CHANCE),
}


@pytest.mark.parametrize("name", BINARY)
def test_one_probability_serves_two_classes(name, tmp_path):
    model, chance = BINARY[name]()
    chance = chance.reshape(len(X), -1)[:, -1]
    proba = np.column_stack([1 - chance, chance])
    made = cs.ConformalClassifier(model).calibrate(SHUFFLED[CAL], yes[CAL] == 1)
    made = reopened(made, tmp_path, is_whole=name in ("lightgbm", "xgboost", "catboost"))
    np.testing.assert_allclose(made.predict_proba(X), proba, atol=1e-6)
    expected = cs.calibrate_sets(yes[CAL], proba[CAL]).predict(proba[NEW])
    assert (made.predict_set(X[NEW]).mask == expected.mask).all()


def test_a_model_that_takes_only_numbered_labels_gets_them(tmp_path):
    words = np.where(yes, "yes", "no")
    made = cs.ConformalClassifier(xgb.XGBClassifier(**XGB)).fit(X, words)
    assert reopened(made, tmp_path).score(X, words) > 0.85


def test_a_file_cannot_ask_for_more_threads_than_can_start(tmp_path):
    made = regressor(lightgbm_booster(y)[0], predict_params={"num_threads": 1})
    made.calibrate(X, y)._fitted.scheme.estimator.arguments["num_threads"] = 10**7
    assert reopened(made, tmp_path)._fitted.scheme.estimator.arguments["num_threads"] < 10**4


def test_pygam_keeps_its_terms():
    pygam = pytest.importorskip("pygam")
    model = pygam.LinearGAM(pygam.l(0) + pygam.s(1, n_splines=4))
    assert regressor(model, nonconformity="absolute").fit(X, y).score(X, y) > 0.9
    with pytest.raises(cs.InputError, match="trained already"):
        regressor(model.fit(X, y)).fit(X, y)


def test_labels_and_regressors_are_no_probabilities():
    for model in (giving(yes), giving(yes + 0.0), sk.Ridge().fit(X, yes)):
        with pytest.raises(cs.InputError, match="needs `predict_proba`"):
            cs.ConformalClassifier(model).calibrate(X, yes)


def keeping(*columns):
    return sk.make_column_transformer(("passthrough", list(columns)), ("drop", ["d"]))


@pytest.mark.parametrize(
    ("model", "unused"),
    [
        (sk.make_pipeline(keeping("c"), sk.Ridge()), [0, 2]),
        (sk.make_pipeline(keeping("c").set_params(remainder="passthrough"), sk.Ridge()), [2]),
        (
            sk.make_pipeline(sk.StandardScaler(), sk.SelectKBest(sk.f_regression, k=1), sk.Ridge()),
            [1, 2],
        ),
        (sk.make_pipeline(sk.make_union(keeping("c"), keeping("a b")), sk.Ridge()), [2]),
        (search(sk.make_pipeline(keeping("c"), sk.Ridge()), ridge__alpha=[1]), [0, 2]),
        (sk.VotingRegressor([("a", sk.make_pipeline(keeping("c"), sk.Ridge()))]), [0, 2]),
        (sk.make_pipeline(sk.PCA(), sk.SelectKBest(sk.f_regression, k=1), sk.Ridge()), []),
    ],
)
def test_the_columns_that_a_model_drops(model, unused):
    assert unused_columns(model.fit(X, y), X) == unused


def test_a_dropped_column_may_still_give_the_time_the_entity_or_a_group():
    rows = np.arange(len(X))
    table = X.assign(year=2000 + rows % 5, patient_id=rows // 4, side=X.c > X.c.median())
    model = sk.make_pipeline(keeping("a b"), sk.Ridge())
    made = cs.ConformalRegressor(model, nonconformity="absolute", group_by="side").fit(table, y)
    new = table[:4].drop(columns=["c", "d"]).assign(side=[True, True, True, False])
    found = made.predict_interval(
        new.assign(year=[2001, 2005, 2001, 2001], patient_id=[0, 0, -1, 0])
    )
    assert found.answered_as.tolist() == ["like", "later", "new entity", "like"]
    assert found.width[0] != pytest.approx(found.width[3])


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_a_dropped_column_is_not_stored_and_shapes_no_width(effort, tmp_path):
    model = sk.make_pipeline(keeping("a b"), sk.Ridge())
    secret = pd.Categorical(np.where(X.c > 1, "noisy@example.org", "quiet@example.org"))
    made, other = (
        cs.ConformalRegressor(model, effort=effort).fit(table[OLD], y[OLD])
        for table in (X.assign(mail=secret), X.assign(c=X.d, mail=secret[::-1]))
    )
    found = made.predict_interval(X.assign(c=1e9, mail="new"))
    assert not any(found.outside)
    assert (bounds(found) == bounds(other.predict_interval(X.assign(mail=secret)))).all()
    made.save(tmp_path / "m")
    assert not any(b"example.org" in part for part in unzipped(tmp_path / "m").values())
