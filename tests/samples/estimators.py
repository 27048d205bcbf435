"""Samples of estimators."""

import numpy as np
from sklearn.ensemble import (
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import BayesianRidge, LogisticRegression, QuantileRegressor, Ridge

import coverset as cs
from samples.data import (
    NEW,
    X,
    bounds,
    from_command,
    label,
    pred,
    proba,
    table,
    through_predict,
    with_promise,
    y,
)


def model_intervals(saved):
    return bounds(saved.predict_interval(X[NEW], alpha=0.3))


def model_sets(saved):
    return [saved.predict_set(X[NEW], alpha=0.3).mask, saved.predict_proba(X[NEW])]


def regressor(**settings):
    return cs.ConformalRegressor(effort="fast", **settings)


def classifier(**settings):
    return cs.ConformalClassifier(effort="fast", **settings)


def own_intervals(saved):
    return bounds(saved.predict_interval(proba[NEW], alpha=0.3))


def own_sets(saved):
    return [saved.predict_set(proba[NEW], alpha=0.3).mask, saved.predict_proba(proba[NEW])]


def without_a_class():
    """XGBoost refuses a gap in its labels, and the one row of class 0 calibrates."""
    from xgboost import XGBClassifier

    codes = 1 + (label == "a")
    codes[-1] = 0
    return cs.ConformalClassifier(XGBClassifier(n_estimators=2), ordered=True).fit(proba, codes)


def many_rows():
    """Enough rows for the spread to have a network."""
    X, _, y, _, _ = table(1000)
    return regressor().fit(X, y)


def mostly_zero():
    X, _, y, _, _ = table(200)
    return regressor().fit(X, np.maximum(y - np.quantile(y, 0.7), 0))


def with_words():
    texts = [[f"{colour} sofa number{k}"] for k, colour in enumerate(["red", "blue"] * 40)]
    return regressor().fit(texts, np.arange(80) % 2 + y[:80] / 100)


def with_amounts():
    texts = [[f"{k} kg", f"{k % 24}:{k % 60:02}"] for k in range(80)]
    return regressor().fit(texts, np.arange(80) + y[:80])


SAMPLES = {
    "regressor": (lambda: cs.ConformalRegressor(group_by="kind").fit(X, y), model_intervals),
    "classifier": (lambda: cs.ConformalClassifier().fit(X, label), model_sets),
    "regressor-folds": (lambda: regressor(cv=2, side="upper").fit(X, y), model_intervals),
    "classifier-folds": (lambda: classifier(cv=2).fit(X, label), model_sets),
    "outputs": (lambda: regressor().fit(X, np.column_stack([y, pred])), model_intervals),
    "scored-outputs": (
        lambda: regressor(estimator=Ridge(), side="upper").fit(proba, np.column_stack([y, pred])),
        own_intervals,
    ),
    "full": (
        lambda: cs.FullConformalRegressor().fit(proba, y),
        lambda saved: bounds(saved.predict_interval(proba[NEW])),
    ),
    "full-frame": (
        lambda: cs.FullConformalRegressor(decay=0.99).fit(X[["x"]], y),
        with_promise(lambda saved: bounds(saved.predict_interval(X[NEW]))),
    ),
    "full-sets": (lambda: cs.FullConformalClassifier().fit(proba[:40], label[:40]), own_sets),
    "renumbered": (without_a_class, with_promise(own_sets)),
    "out-of-bag": (
        lambda: regressor(estimator=RandomForestRegressor(20, max_depth=2), cv="oob").fit(proba, y),
        with_promise(own_intervals),
    ),
    "out-of-bag-sets": (
        lambda: classifier(estimator=RandomForestClassifier(20, max_depth=2), cv="oob").fit(
            proba, label
        ),
        own_sets,
    ),
    "jackknife": (lambda: regressor(estimator=Ridge(), cv="loo").fit(proba, y), own_intervals),
    "grouped-folds": (
        lambda: regressor(estimator=Ridge(), cv=3).fit(proba, y, groups=np.arange(120) // 4),
        with_promise(own_intervals),
    ),
    "quantile-pair": (
        lambda: regressor(
            estimator=tuple(QuantileRegressor(quantile=q, alpha=0) for q in (0.1, 0.9))
        ).fit(proba, y),
        own_intervals,
    ),
    "quantile-band": (
        lambda: regressor(
            estimator=GradientBoostingRegressor(n_estimators=3), nonconformity="cqr"
        ).fit(proba, y),
        own_intervals,
    ),
    "own-spread": (
        lambda: cs.ConformalRegressor(
            BayesianRidge(), predicts=("mean", "std"), predict_params={"return_std": True}
        ).fit(proba, y),
        own_intervals,
    ),
    "learnt-scale": (
        lambda: regressor(estimator=Ridge(), nonconformity="normalized").fit(proba, y),
        own_intervals,
    ),
    "own-model": (
        lambda: cs.ConformalRegressor(Ridge(), side="equal-tailed", ordered=True).fit(proba, y),
        with_promise(
            lambda s: [*own_intervals(s), s.predict_distribution(proba[NEW]).quantile(0.7)]
        ),
    ),
    "many-rows": (many_rows, model_intervals),
    "covariate-shift": (
        lambda: regressor(estimator=Ridge()).fit(proba, y, X_target=proba[pred > 0.3]),
        with_promise(own_intervals),
    ),
    "estimated-shares": (
        lambda: classifier(estimator=LogisticRegression(), shift="label").fit(
            proba, label, X_target=proba[pred > 0.3]
        ),
        with_promise(own_sets),
    ),
    "mostly-zero": (mostly_zero, model_intervals),
    "words": (with_words, lambda saved: bounds(saved.predict_interval([["a red sofa"]]))),
    "amounts": (with_amounts, lambda saved: bounds(saved.predict_interval([["7.5 kg", "9:30"]]))),
    "kept-rows": (lambda: regressor(keep_rows=True).fit(X, y), model_intervals),
    "command-fit": (
        lambda: from_command("fit {0}/all.csv --target y --time day --by kind --effort fast"),
        with_promise(through_predict),
    ),
}
