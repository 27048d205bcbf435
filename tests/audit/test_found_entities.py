"""By default an audit allows for the entities that its table shows, and for nothing else."""

import json

import numpy as np
import pandas as pd
import pytest
from support import run_command

import coverset as cs

BOUND, LEVEL = 1.645, {"alpha": 0.1, "n_calibration": 2000}


def visits(seed, count=150, each=10):
    rng, patient = np.random.default_rng(seed), np.arange(count).repeat(each)
    y = 0.8**0.5 * rng.normal(size=count)[patient] + 0.2**0.5 * rng.normal(size=len(patient))
    columns = {"patient": patient, "age": rng.integers(20, 80, count)[patient]}
    return pd.DataFrame({**columns, "dose": rng.normal(size=len(y))}), y


def audited(X, y, **options):
    return cs.audit((0 * y - BOUND, 0 * y + BOUND), y, X, **LEVEL, **options)


def test_sound_intervals_raise_few_findings():
    tables = [visits(seed) for seed in range(20)]
    assert sum(bool(audited(*table).findings) for table in tables) <= 2
    assert sum(bool(audited(*table, entities=None).findings) for table in tables[:5]) >= 3


def test_every_row_is_audited_and_true_failures_are_found():
    X, y = visits(0, 300)
    report = audited(X, y * np.where(X.dose > 1, 3, 1))
    assert (report.n, report.findings[-1].columns) == (3000, ["dose"])
    assert "Rows of one patient miss together" in report.notes[-1]
    assert audited(X, 2 * y).overall.fails
    assert ["patient"] in [one.columns for one in audited(X, y, by="patient").findings]


def test_a_failing_entity_has_the_error_bar_of_its_line_in_the_table():
    report = audited(*visits(0, 300), by="patient")
    lines = {(row.coverage, row.low, row.high) for row in report.breakdowns[0].rows if row.fails}
    found = {(one.coverage, one.low, one.high) for one in report.findings}
    assert found
    assert found <= lines


def test_copies_of_rows_count_as_one():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 2)).repeat(5, axis=0), rng.normal(size=200).repeat(5)
    assert "Copies of a row miss together, so every 5 rows" in audited(X, y).notes[-1]


def test_error_bars_count_rows_as_the_findings_do():
    X, y = visits(0)
    found = cs.calibrate_intervals(y, 0 * y, entities=X.patient).predict(0 * y)
    report = cs.audit(found, visits(1)[1])
    assert "every 10 rows count as one" in report.notes[-1]
    assert report.overall.high - report.overall.low > 0.08  # 0.03 for 1,500 independent rows


def test_a_few_large_entities_leave_few_rows_that_count():
    patient = np.arange(150).repeat([2] * 140 + [122] * 10)
    y = np.random.default_rng(0).normal(size=150)[patient]
    report = cs.audit(cs.calibrate_intervals(y, 0 * y, entities=patient), y, pred=0 * y)
    assert f"every {(140 * 2**2 + 10 * 122**2) / 1500:.3g} rows count as one" in report.notes[-1]


def test_one_huge_calibration_entity_clouds_only_rows_that_show_no_entities():
    rng, patient = np.random.default_rng(0), np.arange(201).repeat([5000] + [3] * 200)
    calibration = cs.calibrate_intervals(rng.normal(size=5600), np.zeros(5600), entities=patient)
    y, pred = rng.normal(size=900), np.zeros(900)
    X = pd.DataFrame({"patient_id": rng.permutation(900) // 3, "dose": rng.normal(size=900)})
    report = cs.audit(calibration, y, X[["dose"]], pred=pred)
    assert report.status == "unclear"
    assert "Name the entities" in report.verdict
    assert "every 4,465 rows" in report.notes[-1]
    assert "Too few rows" in cs.audit(calibration, y[:9], pred=pred[:9]).verdict
    assert cs.audit(calibration, y, X, pred=pred).status == "holds"
    assert cs.audit(calibration, y + 2, X, pred=pred).status == "fails"


def test_a_finer_key_than_the_calibration_had_makes_no_rows_independent():
    rng, clinic = np.random.default_rng(0), np.arange(900) // 30
    y, pred = rng.normal(size=900), np.zeros(900)
    X = pd.DataFrame({"drug_id": rng.permutation(900) // 3})
    report = cs.audit(cs.calibrate_intervals(y, pred, entities=clinic), y, X, pred=pred)
    assert "every 30 rows count as one" in report.notes[-1]


@pytest.mark.parametrize("named", [False, True])
def test_the_curve_over_levels_counts_rows_as_the_overall_figure_does(named):
    (X, y), pred = visits(0), np.zeros(1500)
    calibration = cs.calibrate_intervals(visits(1)[1], pred)
    report = cs.audit(calibration, y, X, pred=pred, entities=X.patient if named else "auto")
    overall, level = (one.high - one.low for one in (report.overall, report.levels[0.1]))
    assert level == pytest.approx(overall, rel=0.2)
    assert level > 0.06  # 0.03 for 1,500 independent rows


def test_failing_values_of_a_category_stay_findings():
    rng = np.random.default_rng(0)
    store = rng.integers(30, size=3000)
    X = {"store_id": [f"s{code}" for code in store]}
    report = audited(X, rng.normal(size=3000) * np.where(store < 3, 3, 0.8))
    assert {one.where for one in report.findings} == {f"store_id = s{code}" for code in range(3)}


def test_the_command_sees_a_key_that_it_does_not_search(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = visits(0)
    X.assign(y=y, lower=-BOUND, upper=BOUND).to_csv("out.csv", index=False)
    for option in ("", "--ignore patient", "--features dose", "--entity none"):
        run_command(f"audit out.csv -t y --alpha 0.1 --json {option}")
        notes = " ".join(json.loads(capsys.readouterr().out)["notes"])
        assert ("miss together" in notes) == ("none" not in option)


@pytest.mark.parametrize("sizes", [[2] * 140 + [122] * 10, [40] * 1_000])
def test_the_curve_of_named_entities_rests_on_the_rows_that_were_audited(sizes):
    patient = np.arange(len(sizes)).repeat(sizes)
    y = np.random.default_rng(0).normal(size=len(sizes))[patient]
    y[::3] = np.nan
    calibration = cs.calibrate_intervals(visits(1)[1], np.zeros(1500))
    report = cs.audit(calibration, y, pred=np.zeros(len(y)), entities=patient)
    overall, level = ((t.n, t.coverage, t.low) for t in (report.overall, report.levels[0.1]))
    assert level == pytest.approx(overall)


def test_a_sample_of_a_large_table_has_fewer_rows_that_miss_together():
    X, y = visits(0, count=2_000, each=40)
    calibration = cs.calibrate_intervals(visits(1)[1], np.zeros(1500))
    report = cs.audit(calibration, y, X, pred=0 * y)
    overall, level = (one.high - one.low for one in (report.overall, report.levels[0.1]))
    assert overall < level < 1.3 * overall
