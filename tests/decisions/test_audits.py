"""An audit of a decision speaks of its own promise."""

import numpy as np
import pandas as pd
import pytest
from support import run_command

import coverset as cs


def cases(seed, n=6000):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"score": rng.random(n), "noise": rng.random(n)})
    return frame.assign(rest=1 - frame.score, y=rng.random(n) < frame.score)


OLD, NEW = cases(0), cases(1)
BOTH = ["rest", "score"]


@pytest.mark.parametrize(
    ("kind", "column", "word"),
    [
        ("precision", "score", "Right"),
        ("recall", "score", "Found"),
        ("selection", "score", "Right"),
        ("abstention", BOTH, "Right"),
        ("triage", BOTH, "Safe"),
    ],
)
def test_the_scores_behind_a_decision_are_not_searched(kind, column, word):
    classes = {"classes": [False, True]} if column == BOTH else {}
    found = getattr(cs, f"calibrate_{kind}")(OLD.y, OLD[column], **classes).predict(
        NEW[column], alpha=0.2
    )
    report = cs.audit(found, NEW.y, NEW[["noise", "score"]].astype("float32"))
    assert (report.status, report.searched) == ("holds", ["noise"])
    assert report.n_missing == 0
    assert word in str(report)
    for text in (str(report), report.to_html()):
        assert "covered" not in text.lower()
        assert "Mean size" not in text
    near = cs.audit(found[:5000], NEW.y[:5000], {"near": (NEW.score + NEW.noise / 200)[:5000]})
    assert near.status == "fails"
    assert f"{word.lower()} (n = " in str(near.findings[0])


def test_the_command_does_not_search_them_either(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    OLD.to_csv("old.csv")
    NEW.drop(columns="rest").to_csv("new.csv")
    run_command("calibrate old.csv --kind precision -t y --pred score -o a.cset")
    assert run_command("audit new.csv -t y --calibration a.cset --alpha 0.2 --fail-under 0.75") == 0
    assert "score is a score behind the answers" in capsys.readouterr().out


def test_each_class_is_held_to_its_own_rate():
    calibration, rates = cs.calibrate_triage(OLD.y, OLD[BOTH].to_numpy()), {False: 0.2, True: 0.02}
    found = calibration.predict(NEW[BOTH].to_numpy(), alpha=rates)
    assert cs.audit(found, NEW.y).status == "holds"
    report = cs.audit(found, NEW.y | (NEW.noise < 0.2))
    assert report.coverage > 0.8
    assert [finding.where for finding in report.findings] == ["class = True"]


def test_claims_are_counted_by_answer():
    ids = np.arange(6000) // 4
    found = cs.calibrate_claims(OLD.y, OLD.score, answers=ids).predict(NEW.score, answers=ids)
    report = cs.audit(found, NEW.y)
    assert report.n == 1500
    assert report.notes == [
        "The promise is about whole answers, so each counts once, by its first row."
    ]


def test_a_column_that_orders_rows_as_the_score_does_is_not_searched():
    rng = np.random.default_rng(0)
    odds, noise = rng.normal(0, 2, (2, 6000))
    y, chance = rng.logistic(size=6000) < odds, 1 / (1 + np.exp(-odds))
    flags = cs.calibrate_recall(y[:1000], chance[:1000]).predict(chance[1000:])
    X = {"other": (1 - chance).round(2), "logit": odds, "near": odds + noise, "flat": 0 * odds}
    report = cs.audit(flags, y[1000:], X={name: cells[1000:] for name, cells in X.items()})
    assert report.searched == ["flat", "near"]


def test_only_flagged_rows_need_a_truth_for_precision():
    flags = cs.calibrate_precision(OLD.y, OLD.score).predict(NEW.score, alpha=0.2)
    checked = NEW.y.astype(object).where(flags.flagged, None)
    checked.iloc[np.flatnonzero(flags.flagged)[:3]] = None
    assert cs.audit(flags, checked).n_missing == 3
