"""Sound answers raise few findings, also where thresholds or rows are not all of one kind."""

import json

import numpy as np
import pandas as pd
import pytest
from support import run_command

import coverset as cs


def by_class(rng, n, share):
    y = (rng.random(n) < share).astype(int)
    chance = rng.beta(2 + 2 * y, 4 - 2 * y)
    return y, np.c_[1 - chance, chance]


@pytest.mark.parametrize("kind", ["class", "group"])
def test_a_rare_cell_that_grows_common_is_judged_by_its_own_count(kind):
    rng, findings = np.random.default_rng(0), []
    for _ in range(100):
        (y, proba), (new_y, new) = by_class(rng, 1000, 0.03), by_class(rng, 3000, 0.5)
        if kind == "class":
            report = cs.audit(cs.calibrate_sets(y, proba, per_class=True).predict(new), new_y)
        else:
            calibration = cs.calibrate_intervals(proba[:, 0], 0 * y, groups=y)
            report = cs.audit(calibration.predict(0 * new_y, groups=new_y), new[:, 0], by=new_y)
        findings.append(bool(report.findings))
    assert np.mean(findings) <= 0.05


def test_a_large_cell_is_not_excused_by_a_small_one(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    calibration = cs.calibrate_intervals(
        np.r_[np.linspace(0, 1, 1999), np.linspace(0, 1, 19)],
        np.zeros(2018),
        groups=["large"] * 1999 + ["small"] * 19,
    )
    rows = pd.DataFrame({"pred": 0.0, "groups": ["large", "small"] * 1000})
    intervals = calibration.predict(**rows)
    rows = rows.assign(y=np.linspace(0, 1.1, 2000), lower=intervals.lower, upper=intervals.upper)
    for name, fails in [("large", True), ("small", False)]:
        is_own = rows.groups == name
        assert cs.audit(intervals[is_own], rows.y[is_own]).overall.fails == fails
        rows[is_own].to_csv("out.csv", index=False)
        calibration.save("model.cset")
        run_command("audit out.csv -t y --alpha 0.1 --calibration model.cset --json")
        assert json.loads(capsys.readouterr().out)["overall"]["fails"] == fails


def test_rows_of_one_entity_are_no_independent_evidence():
    rng, entity, found = np.random.default_rng(1), np.arange(300).repeat(10), []
    old, new = slice(2000), slice(2000, None)
    for _ in range(30):
        y, X = rng.normal(size=300)[entity], rng.normal(size=(300, 2))[entity[new]]
        calibration = cs.calibrate_intervals(y[old], 0 * y[old], entities=entity[old])
        intervals = calibration.predict(0 * y[new])
        reports = [cs.audit(intervals, y[new], X, entities=one) for one in ("auto", entity[new])]
        found.append([bool(report.findings) for report in reports])
    assert np.sum(found, axis=0).max() <= 2
    assert "count as one" in reports[0].notes[-1]
    assert reports[1].n == 100
    for entities in ("auto", entity[new]):
        assert cs.audit(intervals, 2 * y[new], entities=entities).overall.fails


def test_one_failing_output_is_not_hidden_by_the_others():
    Y = np.random.default_rng(0).normal(size=(1500, 20))
    boxes = cs.calibrate_boxes(Y[:500], 0 * Y[:500], joint=False).predict(0 * Y[500:])
    assert cs.audit(boxes, Y[500:]).status == "holds"
    Y[:, 3] *= 2
    report = cs.audit(boxes, Y[500:])
    assert [one.where for one in report.findings] == ["output = 3"]
    assert len(report.breakdown("output").rows) == 20
    assert "output = 3" in str(report)
    assert "output = 3" in report._repr_html_()
