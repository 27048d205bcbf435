"""The options that decisions add to the command line, and to the engines."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from contract.tasks import KNOWN, MARKS, NEW, PROBA, write_tables
from support import run_command

import coverset as cs

RATES = {"a": 0.02, "b": 0.1, "c": 0.1}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_tables()

    def facts(line, status=0):
        found, printed = run_command(f"{line} --json"), capsys.readouterr()
        assert found == status, printed.err
        return printed.err if status == 2 else json.loads(printed.out)

    return facts


def test_a_class_has_its_own_rate_from_predicting_to_auditing(run):
    run("calibrate known.csv --kind triage -t label --proba 'p_a,p_b,p_c' -o a.cset")
    run("predict a.cset new.csv --alpha A=0.02 -o out.csv")
    calibration = cs.calibrate_triage(KNOWN.label, KNOWN[PROBA], classes=MARKS)
    expected = calibration.predict(NEW[PROBA], alpha=RATES)
    assert pd.read_csv("out.csv").decision.equals(expected.to_frame().decision.set_axis(range(900)))
    report = run("audit out.csv -t label --calibration a.cset --features zone")
    assert report["guarantee"]["text"] == str(expected.guarantee)
    assert "names 'd'" in run("predict a.cset new.csv --alpha d=0.02", 2)
    assert "CLASS=NUMBER" in run("predict a.cset new.csv --alpha a:0.02", 2)
    assert "one rate" in run("predict a.cset new.csv --alpha a=0.1 --alpha 0.1 --alpha 0.2", 2)


def test_an_engine_takes_a_rate_for_each_class():
    calibration = cs.calibrate_triage(KNOWN.label.map(MARKS.index), KNOWN[PROBA].to_numpy())
    rates, frame = dict(enumerate(RATES.values())), dd.from_pandas(NEW, npartitions=2)
    found = cs.distributed.predict(calibration, frame, alpha=rates, proba=PROBA)
    expected = calibration.predict(NEW[PROBA].to_numpy(), alpha=rates).decision
    assert found.compute(scheduler="sync").decision.fillna("None").tolist() == [*map(str, expected)]


@pytest.mark.parametrize("bar", ["-0.5", "low"])
def test_a_bar_is_a_number_or_a_column_and_a_log_may_join_batches(run, bar):
    run("calibrate known.csv --kind selection -t y --pred pred -o a.cset")
    assert "--above is missing" in run("predict a.cset new.csv", 2)
    assert "It needs triage" in run("predict a.cset new.csv --above 0 --alpha a=0.1", 2)
    calibration, logs, flagged = cs.calibrate_selection(KNOWN.y, KNOWN.pred), [], []
    for batch in (NEW[NEW.pred > 0], NEW[NEW.pred <= 0]):
        batch.to_csv("batch.csv", index=False)
        run(f"predict a.cset batch.csv --above {bar} --alpha 0.3 -o out.csv")
        logs.append(pd.read_csv("out.csv"))
        flagged += [*calibration.predict(batch.pred, above=batch.get(bar, -0.5), alpha=0.3).flagged]
    log = pd.concat(logs)
    assert log.flagged.tolist() == flagged
    log.to_csv("log.csv", index=False)
    report = run("audit log.csv -t y --calibration a.cset --features zone")
    assert report["coverage"] == pytest.approx((log.y > log.nominal_above)[log.flagged].mean())


@pytest.mark.parametrize(("kind", "ids"), [("claims", "answers"), ("candidates", "questions")])
def test_answers_are_named_by_a_flag(run, kind, ids):
    line = f"calibrate known.csv --kind {kind} -t right --pred p_a -o a.cset"
    assert "--answers is missing" in run(line, 2)
    run(f"{line} --answers answer")
    NEW.rename(columns={"answer": "reply"}).to_csv("new.csv")
    run("predict a.cset new.csv --answers reply -o out.csv")
    calibration = getattr(cs, f"calibrate_{kind}")(KNOWN.right, KNOWN.p_a, **{ids: KNOWN.answer})
    expected = calibration.predict(NEW.p_a, **{ids: NEW.answer})
    assert pd.read_csv("out.csv").kept.tolist() == expected.kept.tolist()


def test_a_cascade_reads_true_and_false_and_leaves_later_scores_blank(run):
    KNOWN.assign(a=KNOWN.a == 1, b=np.where(KNOWN.b, "TRUE", "FALSE")).to_csv("known.csv")
    least = run("calibrate known.csv --kind cascade -t a,b --pred p_a,p_b -o a.cset")["threshold"]
    assert least == cs.calibrate_cascade(KNOWN[["a", "b"]], KNOWN[["p_a", "p_b"]]).threshold()
    NEW.assign(p_b=NEW.p_b.mask(NEW.p_a >= least[0])).to_csv("new.csv")
    run("predict a.cset new.csv -o out.csv")
    assert (pd.read_csv("out.csv").model == "a").tolist() == (NEW.p_a >= least[0]).tolist()


def test_losses_take_their_thresholds_from_their_names_and_can_be_binary(run):
    grid = np.arange(-50, 50) / 100
    marks = pd.DataFrame(KNOWN.pred.to_numpy()[:, None] < grid, columns=[f"loss_{t}" for t in grid])
    exact = cs.calibrate_risk(marks, grid).threshold(alpha=0.45, delta=0.1)

    def threshold(losses, options=""):
        losses.to_csv("losses.csv", index=False)
        run(f"calibrate losses.csv --kind risk --losses 'loss_*' {options} -o a.cset")
        return run("inspect a.cset --alpha 0.45 --delta 0.1")["threshold"]

    assert threshold(marks * 1) < exact < 0
    assert threshold(marks) == threshold(marks * 1, "--set binary=true") == exact
    assert threshold(marks.iloc[:, [0, 99]], "--set thresholds=.5,7") == 0.5


def test_outliers_with_text_labels_are_audited(run):
    NEW.assign(odd=np.where(NEW.odd, "fraud", "ok")).to_csv("new.csv")
    line = "audit new.csv -t odd --calibration a.cset --features zone"
    run("calibrate known.csv --kind outliers --pred strange -o a.cset")
    assert "calibrate with their label as --positive" in run(line, 2)
    run("calibrate known.csv --kind outliers --pred strange --positive fraud -o a.cset")
    assert run(line)["status"] == "holds"


def test_a_level_that_nobody_chose_gets_a_note_and_no_warning(run, capsys):
    KNOWN[:12].to_csv("few.csv", index=False)
    line = "calibrate few.csv --kind precision -t label --pred p_a --positive a -o a.cset"
    assert run_command(line) == 0
    printed = capsys.readouterr()
    assert "The level is chosen when predicting. At alpha=0.1, no row is flagged" in printed.out
    assert not printed.err
    assert run_command("inspect a.cset --alpha 0.1") == 0
    assert "warning: At alpha=0.1, no row is flagged" in capsys.readouterr().err


def test_a_long_file_warns_once_with_the_count_of_all_its_rows(run, capsys):
    rows = pd.DataFrame(
        {"y": 1.0, "pred": np.arange(60_000.0), "shop": np.arange(60_000) // 20_000}
    )
    rows[:50].to_csv("known.csv", index=False)
    rows.to_csv("long.csv", index=False)
    run("calibrate known.csv -t y --pred pred --by shop -o a.cset")
    assert run_command("predict a.cset long.csv -o out.parquet") == 0
    (warning,) = capsys.readouterr().err.splitlines()
    assert "unbounded for 40,000 of 60,000 rows" in warning
