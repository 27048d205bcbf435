"""Every task keeps one contract, through every front end."""

import json
import shlex
from typing import get_overloads

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from contract.tasks import KNOWN, NEW, TASKS, write_tables
from sklearn.linear_model import LogisticRegression, Ridge
from support import run_command

import coverset as cs
from coverset._results.result import Result
from coverset._tasks.contract import Predictor

each_task = pytest.mark.parametrize("task", TASKS, ids=lambda task: task.kind)


def calibrated(task):
    arguments = {name: KNOWN[columns] for name, columns in task.columns.items()}
    return getattr(cs, f"calibrate_{task.kind}")(**arguments, **task.settings, **task.context)


def inputs_of(task, calibration, rows=NEW):
    """Just the inputs that the calibration declares."""
    found = dict(task.context)
    for name, kind in calibration.inputs.items():
        values = rows if kind.endswith("table") else rows[task.columns[name]]
        found[name] = [values, values] if kind.startswith("fold") else values
    return found


def answered(task, calibration, rows=NEW):
    has_level = calibration.guarantee(alpha=task.alpha).alpha is not None
    level = {"alpha": task.alpha} if has_level else {}
    return calibration.predict(**inputs_of(task, calibration, rows), **level)


def target_of(task):
    return task.truth or task.columns.get("y") or task.columns["Y"]


def joined(columns):
    return columns if isinstance(columns, str) else ",".join(columns)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_tables()

    def facts(line):
        status = run_command(f"{line} --json")
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    return facts


def test_every_task_has_a_row():
    assert {f"calibrate_{task.kind}" for task in TASKS} == {
        name for name in cs.__all__ if name.startswith("calibrate_")
    }


@each_task
def test_a_calibration(task, tmp_path):
    calibration = calibrated(task)
    result = answered(task, calibration)
    assert isinstance(calibration, Predictor)
    assert result.guarantee == calibration.guarantee(alpha=task.alpha)
    assert calibration.describe(alpha=task.alpha)["guarantee"]["text"] == str(result.guarantee)
    assert type(calibration).__name__ in repr(calibration)
    calibration.save(tmp_path / "saved.cset")
    assert answered(task, cs.load(tmp_path / "saved.cset")).to_frame().equals(result.to_frame())
    if result.guarantee.alpha is not None:
        several = calibration.predict(**inputs_of(task, calibration), alpha=[task.alpha, 0.7])
        assert several[task.alpha].to_frame().equals(result.to_frame())
        assert len(get_overloads(type(calibration).predict)) == 2


@each_task
def test_a_result(task):
    calibration = calibrated(task)
    result, y = answered(task, calibration), NEW[target_of(task)]
    frame, losses, mask = result.to_frame(), result.losses(y), NEW.hour == 1
    assert isinstance(result, Result)
    assert len(result) == len(NEW) == len(result.to_frame("polars"))
    assert frame.index.equals(NEW.index)
    records = result[:9].to_records()
    assert json.loads(json.dumps(records, allow_nan=False)) == records
    assert [list(record) for record in records] == [list(frame)] * 9
    assert str(result.guarantee) in repr(result)
    for rows in (mask, mask.to_numpy(), np.array([7, -1, 7]), slice(5, 9), []):
        expected = frame[mask] if rows is mask else frame.iloc[rows]
        pd.testing.assert_frame_equal(result[rows].to_frame(), expected, check_dtype=False)
    np.testing.assert_array_equal(result[mask].losses(y[mask]), losses[mask])
    assert 0 <= np.nanmin(losses) < np.nanmax(losses) <= 1
    with pytest.raises(cs.InputError, match="rows but the result has"):
        result.losses(y[1:])
    if calibration._by_row:
        alone = answered(task, calibration, NEW[mask]).to_frame()
        pd.testing.assert_frame_equal(alone, frame[mask])


@each_task
def test_the_audit_tells_kept_promises_from_broken_ones(task):
    calibration, y = calibrated(task), NEW[target_of(task)]
    result = answered(task, calibration)
    level = {} if result.guarantee.alpha else {"alpha": task.alpha}
    report = cs.audit(result, y, NEW[["zone"]], **level)
    assert report.status == "holds"
    assert "Rows" in str(report) + report.to_html() + report.to_json()
    again = cs.audit(calibration, y, NEW, alpha=task.alpha, **inputs_of(task, calibration))
    assert again.coverage == report.coverage
    if not level:
        assert report.coverage == pytest.approx(cs.coverage(result, y), abs=0.01)
    wrong = y.sample(frac=1, random_state=0).set_axis(y.index)
    if y.to_numpy().dtype == float:
        wrong = (9 * wrong).clip(upper=4)
    assert cs.audit(result, wrong, **level).status == "fails"


@each_task
def test_the_command_line(task, run):
    options = [f"--column {name}={joined(columns)}" for name, columns in task.columns.items()]
    settings = {name: value for name, value in task.settings.items() if name != "classes"}
    options += [f"--set {name}={shlex.quote(json.dumps(v))}" for name, v in settings.items()]
    context = " ".join(f"--{name} {name}.csv" for name in task.context)
    command = f"calibrate known.csv --kind {task.kind.replace('_', '-')} {' '.join(options)} -o"
    run(
        f"forecast known.csv {context} --model pred --save a.cset"
        if context
        else f"{command} a.cset"
    )
    result, level = answered(task, calibrated(task)), f"--alpha {task.alpha}"
    assert run(f"inspect a.cset {level}")["guarantee"]["text"] == str(result.guarantee)

    facts = run(f"predict a.cset new.csv {level} {context} -o out.parquet")
    added = pd.read_parquet("out.parquet")[facts["added"]].set_axis(NEW.index)
    expected = result.to_frame()
    shared = [name for name in added if name in expected]
    assert shared
    pd.testing.assert_frame_equal(
        *(frame[shared].fillna("").map(np.ravel).map(list) for frame in (added, expected))
    )

    run(f"predict a.cset new.csv {level} {context} -o out.csv")
    source = f"out.csv -t {joined(target_of(task))} --calibration a.cset"
    stated = "" if result.guarantee.alpha else level
    report = run(f"audit {source} --features zone {stated}")
    expected = cs.audit(result, NEW[target_of(task)], alpha=task.alpha if stated else None)
    assert (report["coverage"], report["promised"]) == (expected.coverage, expected.promised)
    watched = run(f"monitor {source} {stated}")
    assert (watched["rows"], watched["alarm"]) == (expected.n, False)


@each_task
def test_an_engine(task):
    calibration, frame = calibrated(task), dd.from_pandas(NEW, npartitions=3)
    columns = dict(task.context)
    for name, kind in calibration.inputs.items():
        if kind.startswith("fold"):
            columns[name] = [f"{c}_{fold}" for fold in (0, 1) for c in np.ravel(task.columns[name])]
        elif not kind.endswith("table"):
            columns[name] = task.columns[name]
    if not calibration._by_row:
        with pytest.raises(cs.InputError, match="batch as a whole"):
            cs.distributed.predict(calibration, frame, **columns)
        return
    result, options = answered(task, calibration), {"alpha": task.alpha, **columns}
    found = cs.distributed.predict(calibration, frame, **options).compute(scheduler="sync")
    shared = [name for name in result.to_frame() if name in found]
    assert shared
    cells = [one[shared].fillna("").to_numpy().tolist() for one in (found, result.to_frame())]
    assert cells[0] == cells[1]
    with dask.config.set(scheduler="sync"):
        share = cs.distributed.coverage(calibration, frame, y=target_of(task), **options)
    losses = result._at_level(task.alpha).losses(NEW[target_of(task)])
    assert share == pytest.approx(1 - np.nanmean(losses))


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (cs.ConformalRegressor(Ridge(), nonconformity="absolute"), "y"),
        (cs.ConformalRegressor(Ridge(), cv=3), "y"),
        (cs.ConformalRegressor(Ridge()), ["y", "other"]),
        (cs.FullConformalRegressor(), "y"),
        (cs.ConformalClassifier(LogisticRegression()), "label"),
        (cs.ConformalClassifier(LogisticRegression(), cv=3), "label"),
    ],
)
def test_an_estimator(model, target, run):
    features = ["pred", "p_a", "p_b"]
    model.fit(KNOWN[features][:500], KNOWN[target][:500]).save("a.cset")
    assert model.inputs == {"X": "table"}
    assert run("inspect a.cset")["guarantee"] == json.loads(
        json.dumps(model.describe()["guarantee"])
    )
    facts = run("predict a.cset new.csv --alpha 0.2 -o out.csv")
    assert facts["added"][0].startswith("prediction")
    report = run(f"audit out.csv -t {joined(target)} --calibration a.cset --features zone")
    assert report["coverage"] == cs.audit(model, NEW[target], NEW[features], alpha=0.2).coverage
    assert report["guarantee"]["alpha"] == 0.2
