"""What a file cannot hold is left out with a warning, and taken back by `load`."""

import copy
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from saved.fuzz import unzipped
from saved.zoo import FRAME, TEXTS, X, Y, sk, three, y
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin

import coverset as cs
from coverset._core.plain import json_ready


class Line(RegressorMixin, BaseEstimator):
    def __init__(self, shift=0.0):
        self.shift = shift

    def fit(self, X, y):
        self.slopes_ = np.linalg.lstsq(np.asarray(X), y)[0]
        return self

    def predict(self, X):
        return np.asarray(X) @ self.slopes_ + self.shift


class Centred(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.mean_ = np.asarray(X).mean(axis=0)
        return self

    def transform(self, X):
        return np.asarray(X) - self.mean_


def regressor(model, **settings):
    return cs.ConformalRegressor(model, effort="fast", **{"nonconformity": "absolute"} | settings)


def piped(model):
    return sk.make_pipeline(Centred(), model)


def answers(saved, rows=X):
    ask = saved.predict_set if hasattr(saved, "predict_set") else saved.predict_interval
    return ask(rows, alpha=0.3).to_frame()


def saved_without(made, path, call):
    with pytest.warns(
        UserWarning, match=re.escape(f"coverset.load({str(path)!r}, {call}).")
    ) as said:
        kept = made.save(path)
    assert said[0].filename == __file__
    return kept


def test_a_model_that_would_not_load_is_left_out(tmp_path):
    made = regressor(sk.DecisionTreeRegressor(max_depth=2)).fit(X, y)
    made.estimator_.tree_.children_left[0] = 99
    made.estimator_.tree_.threshold[0] = -np.inf  # so no row goes there
    with pytest.warns(UserWarning, match="fails a check"):
        kept = made.save(tmp_path / "a.cset")
    assert answers(cs.load(tmp_path / "a.cset", **kept)).equals(answers(made))


MADE = {
    "own class": lambda: regressor(Line()).fit(X, y),
    "learnt spread": lambda: regressor(Line(), nonconformity="normalized").fit(X, y),
    "trained already": lambda: regressor(Line().fit(X[:9], y[:9])).calibrate(X[9:], y[9:]),
    "lambda": lambda: regressor(
        sk.make_pipeline(sk.FunctionTransformer(lambda X: X), sk.Ridge())
    ).fit(X, y),
    "folds": lambda: regressor(Line(), cv=3).fit(X, y),
    "pair": lambda: regressor((Line(-1), Line(1)), nonconformity="cqr").fit(X, y),
    "half a pair": lambda: regressor((sk.Ridge(), Line(1)), nonconformity="cqr").fit(X, y),
    "folds of pairs": lambda: regressor((Line(-1), Line(1)), nonconformity="cqr", cv=2).fit(X, y),
    "a model an output": lambda: regressor(Line()).fit(X, Y),
    "one for all outputs": lambda: regressor(Line().fit(X[:9], Y[:9])).calibrate(X[9:], Y[9:]),
    "out of bag": lambda: regressor(piped(sk.BaggingRegressor(n_estimators=20)), cv="oob").fit(
        X, y
    ),
    "classifier": lambda: cs.ConformalClassifier(piped(sk.LogisticRegression())).fit(X, three),
    "full": lambda: cs.FullConformalRegressor(piped(sk.Ridge())).fit(X, y),
}


@pytest.mark.parametrize("name", MADE)
def test_the_model_is_taken_back(name, tmp_path):
    made, path = MADE[name](), tmp_path / "m.cset"
    saved_without(made, path, "model=estimator_")
    with pytest.raises(
        cs.FormatError, match=r"without its model \(.*load\(path, model=\.\.\.\)"
    ) as lack:
        cs.load(path)
    assert lack.value.facts == json_ready(made.describe()) | {"lacks": ["model"]}
    loaded = cs.load(path, model=copy.deepcopy(made.estimator_))
    assert answers(loaded, X[:5]).equals(answers(made, X[:5]))
    saved_without(loaded, path, "model=estimator_")
    assert answers(cs.load(path, model=made.estimator_), X[:5]).equals(answers(made, X[:5]))


def test_a_loaded_estimator_calibrates_and_trains_again(tmp_path):
    made, path = regressor(Line(2.0)).fit(X[:30], y[:30]), tmp_path / "m"
    loaded = cs.load(path, **saved_without(made, path, "model=estimator_"))
    assert answers(loaded.calibrate(X[30:], y[30:])).equals(answers(made.calibrate(X[30:], y[30:])))
    assert answers(loaded.fit(X, y)).equals(answers(made.fit(X, y)))


def test_quantile_copies_that_estimator_lacks_come_from_what_save_returns(tmp_path):
    made = regressor(piped(sk.GradientBoostingRegressor(n_estimators=2)), nonconformity="cqr")
    kept = saved_without(made.fit(X, y), path := tmp_path / "m", "**kept")
    assert answers(cs.load(path, **kept)).equals(answers(made))
    with pytest.raises(cs.FormatError, match=r"ends=\.\.\."):
        cs.load(path, model=made.estimator_)
    with pytest.raises(cs.FormatError, match="another `ends`"):
        cs.load(path, **kept | {"ends": kept["ends"][::-1]})


def test_functions_are_taken_back_by_name(tmp_path):
    def is_large(X):
        return np.asarray(X)[:, 0] > 1

    made = regressor(sk.Ridge(), group_by=is_large, calibration_size=0.6).fit(X, y)
    saved_without(made, path := tmp_path / "m", "group_by=group_by")
    assert answers(cs.load(path, group_by=lambda X: X[:, 0] > 1)).equals(answers(made))
    with pytest.raises(cs.FormatError, match="another `group_by`"):
        cs.load(path, group_by=lambda X: X[:, 1] > 1)
    with pytest.raises(cs.FormatError, match="lacks no `model`"):
        cs.load(path, model=made.estimator_, group_by=is_large)


def test_an_untrained_estimator_and_its_callback(tmp_path, capsys):
    saved_without(
        regressor(Line(3), verbose=print),
        path := tmp_path / "m",
        "model=estimator, verbose=verbose",
    )
    assert cs.load(path, model=Line(3), verbose=False).get_params()["estimator__shift"] == 3
    assert not capsys.readouterr().out


ENCODED = sk.make_column_transformer(
    (sk.OneHotEncoder(sparse_output=False), ["kind"]), ("passthrough", ["x"])
)
TABLES = {
    "array": (Line(), X),
    "pandas": (Line(), pd.DataFrame(X).add_prefix("x")),
    "polars": (Line(), pl.DataFrame(X)),
    "categories": (sk.make_pipeline(ENCODED, Line()), FRAME),
    "text that the model must know": (
        sk.make_pipeline(ENCODED, Line()),
        FRAME.assign(kind=TEXTS[:3] * 16),
    ),
    "documents": (
        sk.make_pipeline(
            sk.TfidfVectorizer(tokenizer=lambda t: t.split(), token_pattern=None), sk.Ridge()
        ),
        TEXTS,
    ),
}


@pytest.mark.parametrize("table", TABLES)
def test_another_training_of_the_model_is_caught(table, tmp_path):
    (model, rows), path = TABLES[table], tmp_path / "m"
    made = regressor(model).fit(rows, y)
    saved_without(made, path, "model=estimator_")
    assert cs.load(path, model=made.estimator_).estimator_ is made.estimator_
    for wrong in (sk.clone(model).fit(rows, y), model):
        with pytest.raises(cs.FormatError, match="another `model`"):
            cs.load(path, model=wrong)


def test_other_wrong_models_are_caught(tmp_path):
    made, path = MADE["folds"](), tmp_path / "m"
    saved_without(made, path, "model=estimator_")
    for wrong, message in [
        (made.estimator_[0], "needs 3 trained part"),
        (made.estimator_[::-1], "another `model`"),
        ([sk.Ridge().fit(X, y) for _ in range(3)], "needs a Line as `model`, not a Ridge"),
    ]:
        with pytest.raises(cs.FormatError, match=message):
            cs.load(path, model=wrong)


def test_a_model_that_answers_at_random_is_not_locked_out(tmp_path):
    class Noisy(Line):
        def predict(self, X):
            return super().predict(X) + noise.normal(size=len(X))

    noise = np.random.default_rng(0)
    made, path = regressor(Noisy()).fit(X, y), tmp_path / "m"
    assert (
        cs.load(path, **saved_without(made, path, "model=estimator_")).estimator_ is made.estimator_
    )
    assert not any(name.endswith(".model") for name in unzipped(path))


def test_the_earlier_file_stays_if_the_warning_is_an_error(tmp_path):
    (path := tmp_path / "m").write_text("earlier")
    with pytest.raises(UserWarning, match=r"test_absent\.Line"):
        MADE["own class"]().save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_catboost_with_text_goes_by_model(tmp_path):
    settings = {"iterations": 2, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    model = pytest.importorskip("catboost").CatBoostClassifier(**settings, text_features=["text"])
    rows = pd.DataFrame({"text": TEXTS * 3, "x": np.tile(X[:, 0], 3)})
    model.fit(rows[:99], np.arange(99) % 3)
    made = cs.ConformalClassifier(model).calibrate(rows[99:], np.arange(45) % 3)
    kept = saved_without(made, tmp_path / "m", "model=estimator_")
    assert answers(cs.load(tmp_path / "m", **kept), rows).equals(answers(made, rows))
