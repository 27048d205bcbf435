"""The rows of the contract suite: how to calibrate each task on the columns of one table."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from support import draw_labels

PROBA, MARKS, LOSSES = ["p_a", "p_b", "p_c"], ["a", "b", "c"], ["loss_0", "loss_1", "loss_2"]


def table(rows, seed):
    rng = np.random.default_rng(seed)
    pred, scale, proba = (
        rng.normal(size=rows),
        rng.uniform(1, 2, rows),
        rng.dirichlet([0.15] * 3, rows),
    )
    odd = (rng.random(rows) < 0.3) & (seed > 0)  # calibration rows are all ordinary
    frame = pd.DataFrame({"pred": pred, "scale": scale, "low": pred - scale, "high": pred + scale})
    frame["y"], frame["other"] = pred + scale * rng.normal(size=rows), 9 * rng.normal(size=rows)
    frame["label"], frame["fold"] = np.array(MARKS)[draw_labels(rng, proba)], np.arange(rows) % 2
    frame["zone"], frame["hour"] = rng.choice(["east", "west"], rows), rng.integers(0, 2, rows)
    frame["odd"], frame["strange"] = odd, rng.normal(size=rows) + 4 * odd
    frame[PROBA], frame[MARKS] = proba, (rng.random((rows, 3)) < proba) * 1
    frame["amount"], frame["estimate"] = np.exp(frame.y / 4), np.exp(pred / 4)
    frame[LOSSES] = rng.random((rows, 1)) * [0, 1, 4]
    frame["unique_id"], frame["cutoff"] = np.arange(rows) // 5, 10 + 10 * seed
    frame["ds"] = frame.cutoff + np.arange(rows) % 5 + 1
    for fold in (0, 1):  # what each fold's model says of a new row
        frame[[f"{name}_{fold}" for name in ("pred", *PROBA)]] = frame[["pred", *PROBA]]
    frame["answer"], frame["right"] = np.arange(rows) // 8 * 2 + frame.hour, frame.a == 1
    frame["team"] = frame.answer % 3 == 0
    return frame.set_axis(frame.index + 100)


class Task(NamedTuple):
    """The column of each input of `calibrate_<kind>`, its settings, and the column of truths.

    `context` holds the tables that both calibrating and predicting take beside their rows.
    """

    kind: str
    columns: dict
    settings: dict = {}  # noqa: RUF012
    truth: str | list | None = None
    alpha: float = 0.2
    context: dict = {}  # noqa: RUF012


CLASSES, CLAIMS = {"classes": MARKS}, {"correct": "right", "scores": "p_a"}
LONG = ["unique_id", "ds", "cutoff", "pred"]
STEPS = np.r_[:11, 16:21]  # but for those of the backtest, whose truths are the table's
HISTORY = pd.DataFrame({"unique_id": np.arange(4800) // 16, "ds": np.tile(STEPS, 300)})
HISTORY["y"] = np.random.default_rng(2).normal(size=len(HISTORY))
KNOWN, NEW = table(1500, 0), table(900, 1)


@cache
def _files():
    tables = {"known.csv": KNOWN, "new.csv": NEW, "history.csv": HISTORY}
    return {name: rows.to_csv(index=False).encode() for name, rows in tables.items()}


def write_tables():
    """Put the three tables in the current folder. Spelling their numbers is slow, so it is kept."""
    for name, content in _files().items():
        Path(name).write_bytes(content)


TASKS = [
    Task("intervals", {"y": "y", "pred": "pred", "scale": "scale", "groups": ["zone", "hour"]}),
    Task("intervals", {"y": "y", "lower": "low", "upper": "high", "features": ["hour", "scale"]}),
    Task("sets", {"y": "label", "proba": PROBA}, CLASSES | {"score": "aps", "per_class": True}),
    Task("cross_intervals", {"y": "y", "pred": "pred", "folds": "fold", "groups": "zone"}),
    Task("cross_sets", {"y": "label", "proba": PROBA, "folds": "fold"}, CLASSES),
    Task("distribution", {"y": "y", "pred": "pred", "weights": "scale"}),
    Task("distribution", {"y": "y", "quantiles": ["low", "high"]}, {"levels": [0.2, 0.8]}),
    Task("probabilities", {"y": "label", "proba": PROBA}, CLASSES),
    Task("boxes", {"Y": ["y", "other"], "pred": ["pred", "hour"], "groups": "zone"}),
    Task("outliers", {"scores": "strange", "groups": "zone"}, truth="odd"),
    Task("risk", {"losses": LOSSES}, {"bounds": [0, 4], "thresholds": [5, 6, 7]}, LOSSES, 0.6),
    Task("recall", {"y": "label", "scores": "p_b", "groups": "zone"}, {"positive": "b"}),
    Task("precision", {"y": "label", "scores": "p_b"}, {"positive": "b"}),
    Task("multilabel", {"Y": MARKS, "scores": PROBA}),
    Task("abstention", {"y": "label", "proba": PROBA}, CLASSES | {"per_class": True}),
    Task("forecasts", {"backtest": [*LONG, "y"]}, truth="y", context={"history": HISTORY}),
    Task("triage", {"y": "label", "proba": PROBA, "groups": "zone"}, CLASSES, alpha=0.05),
    Task("selection", {"y": "y", "pred": "pred", "groups": "zone"}, {"above": -0.5}),
    Task("selection", {"y": "y", "pred": "pred", "above": "other", "weights": "scale"}),
    Task("claims", CLAIMS | {"scores": PROBA, "answers": "answer", "groups": "team"}, {}, "right"),
    Task("candidates", CLAIMS | {"questions": "answer"}, {"keep_by": "gap"}, "right"),
    Task("cascade", {"correct": MARKS[:2], "scores": PROBA[:2], "groups": "zone"}, {}, MARKS[:2]),
]
