"""One of each thing that can be saved, and a question for it. Run this for a new format version."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import coverset as cs
from coverset.parts.saved import VERSION


def table(rows):
    """Rows made by arithmetic, as no generator's stream is promised to last."""
    k = np.arange(rows)
    x, noise = (k * 0.618034) % 1, (k * 0.414214) % 1 - 0.5
    proba = np.column_stack([x, (1 - x) * 0.7, (1 - x) * 0.3])
    label = np.array(["a", "b", "c"])[
        (proba.cumsum(axis=1)[:, :2] < noise[:, None] + 0.5).sum(axis=1)
    ]
    X = pd.DataFrame(
        {"x": x, "kind": np.where(k % 3, "p", "q"), "day": (19723 + k).astype("datetime64[D]")}
    )
    return X, x, 3 * x + noise * (1 + x), proba, label


X, pred, y, proba, label = table(120)
NEW, ABC = slice(0, 6), ["a", "b", "c"]
kind, folds = X.kind.to_numpy(), np.arange(120) % 3


def bounds(result):
    return [result.lower, result.upper]


def intervals(**inputs):
    return lambda saved: bounds(saved.predict(pred[NEW], **{k: v[NEW] for k, v in inputs.items()}))


def sets(saved):
    return saved.predict(proba[NEW], alpha=0.3).mask


def model_intervals(saved):
    return bounds(saved.predict_interval(X[NEW], alpha=0.3))


def model_sets(saved):
    return [saved.predict_set(X[NEW], alpha=0.3).mask, saved.predict_proba(X[NEW])]


def stream(**settings):
    made = cs.OnlineIntervals(**settings).calibrate(y[:60], pred[:60])
    made.predict(0.5, id="waiting")
    return made


def go_on(saved):
    saved.update("waiting", 9.0)
    return bounds(saved.predict(0.5, id="next"))


def split(**options):
    return cs.calibrate_intervals(y, pred, **options)


def of_sets(**options):
    return cs.calibrate_sets(label, proba, classes=ABC, **options)


def regressor(**settings):
    return cs.ConformalRegressor(effort="fast", **settings)


def classifier(**settings):
    return cs.ConformalClassifier(effort="fast", **settings)


def threshold(saved):
    return saved.threshold(alpha=0.5)


def with_columns(calibration):
    calibration.columns = {"pred": "yhat", "groups": "kind"}
    return calibration


SAMPLES = {
    "groups": (lambda: with_columns(split(groups=kind, clip=(-9, None))), intervals(groups=kind)),
    "weights": (
        lambda: split(scale=1 + pred, weights=pred),
        intervals(scale=1 + pred, weights=pred),
    ),
    "recency": (lambda: split(decay=0.99, side="equal-tailed"), intervals()),
    "features": (lambda: split(features=pred), intervals(features=pred)),
    "cqr": (lambda: split(lower=pred, upper=3 * pred), intervals(lower=pred, upper=3 * pred)),
    "anytime": (
        lambda: cs.as_anytime(split(side="upper")),
        lambda s: s.predict(pred[NEW], alpha=0.5, delta=0.1).upper,
    ),
    "e-values": (lambda: cs.as_e_values(split()), intervals()),
    "per-class": (lambda: of_sets(score="raps", per_class=True), sets),
    "clustered": (lambda: of_sets(score="saps", per_class="clustered"), sets),
    "label-shift": (lambda: of_sets(score="margin", class_weights=[1, 2, 3]), sets),
    "top-k": (lambda: of_sets(score="top-k"), sets),
    "cross": (
        lambda: cs.calibrate_cross_intervals(y, pred, folds=folds),
        lambda saved: bounds(saved.predict([pred[NEW]] * 3)),
    ),
    "cross-sets": (
        lambda: cs.calibrate_cross_sets(label, proba, folds=folds, classes=ABC, score="aps"),
        lambda saved: saved.predict([proba[NEW]] * 3).mask,
    ),
    "distribution": (
        lambda: cs.calibrate_distribution(y, pred),
        lambda s: s.predict(pred[NEW]).cdf(1.0),
    ),
    **{
        method: (
            lambda method=method: cs.calibrate_probabilities(
                label, proba, classes=ABC, method=method
            ),
            lambda saved: saved.predict(proba[NEW]).proba,
        )
        for method in ("venn-abers", "platt", "isotonic", "temperature")
    },
    "boxes": (
        lambda: cs.calibrate_boxes(np.column_stack([y, pred]), proba[:, :2]),
        lambda saved: bounds(saved.predict(proba[NEW, :2])),
    ),
    "outliers": (lambda: cs.calibrate_outliers(y), lambda saved: saved.p_values(pred[NEW])),
    "risk": (lambda: cs.calibrate_risk(np.sort(proba, axis=1)), threshold),
    "recall": (lambda: cs.calibrate_recall(label == "a", pred), threshold),
    "precision": (lambda: cs.calibrate_precision(label == "a", pred), threshold),
    "multilabel": (lambda: cs.calibrate_multilabel(proba > 0.2, proba), threshold),
    "abstention": (lambda: cs.calibrate_abstention(label, proba, classes=ABC), threshold),
    **{
        f"online-{method}": (lambda method=method: stream(method=method), go_on)
        for method in ("auto", "aci", "dtaci", "pid", "rolling")
    },
    "online-sets": (
        lambda: cs.OnlineSets(classes=ABC).calibrate(label, proba),
        lambda saved: saved.predict(proba[0], id=1).mask,
    ),
    "coverage-monitor": (
        lambda: cs.CoverageMonitor(calibration_rows=500).update(y < 3),
        lambda saved: [saved.update([False]).alarm for _ in range(20)],
    ),
    "exchangeability-monitor": (
        lambda: cs.ExchangeabilityMonitor(y[:60]).update(y[60:]),
        lambda saved: [saved.update([9.0 + k]).alarm for k in range(20)],
    ),
    "ratio": (lambda: cs.density_ratio(X, X[pred > 0.4]), lambda saved: saved(X[NEW])),
    "regressor": (lambda: cs.ConformalRegressor(group_by="kind").fit(X, y), model_intervals),
    "classifier": (lambda: cs.ConformalClassifier().fit(X, label), model_sets),
    "regressor-folds": (lambda: regressor(cv=2, side="upper").fit(X, y), model_intervals),
    "classifier-folds": (lambda: classifier(cv=2).fit(X, label), model_sets),
    "outputs": (lambda: regressor().fit(X, np.column_stack([y, pred])), model_intervals),
    "full": (
        lambda: cs.FullConformalRegressor().fit(proba, y),
        lambda saved: bounds(saved.predict_interval(proba[NEW])),
    ),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", cs.CoverageWarning)
    folder = Path(__file__).parent / "saved" / f"version-{VERSION}"
    folder.mkdir()  # the files of a released version are never written again
    answers = {}
    for name, (make, ask) in SAMPLES.items():
        made = make()
        made.save(folder / f"{name}.cset")
        answers[name] = np.asarray(ask(made), dtype=float).ravel().tolist()
    lines = [f"{json.dumps(name)}: {json.dumps(answer)}" for name, answer in answers.items()]
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
