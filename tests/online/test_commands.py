import json

import numpy as np
import pandas as pd
import pytest

import coverset as cs
from coverset.cli.app import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line. Gives its exit status, and its summary or else its error."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main([*line.split(), "--json"])
        out, err = capsys.readouterr()
        return stop.value.code, json.loads(out) if out else err

    return run


def log(rows, spread=1.0, seed=0):
    pred, noise = np.random.default_rng(seed).normal(size=(2, rows)).round(4)
    columns = {"pred": pred, "y": pred + spread * noise, "lower": pred - 1.7, "upper": pred + 1.7}
    return pd.DataFrame({"id": seed * 10_000 + np.arange(rows), **columns, "nominal_alpha": 0.1})


@pytest.mark.parametrize("identity", ["", "--id id"])
def test_each_row_counts_once_as_truths_arrive_and_the_log_changes(run, identity):
    rows = log(300)
    rows.assign(y=rows.y.where(rows.id % 3 > 0))[:200].to_csv("log.csv", index=False)
    status, facts = run(f"monitor log.csv -t y --state s.cset --calibration 500 {identity}")
    assert (status, facts["new_rows"], facts["waiting_rows"]) == (0, 133, 67)
    assert run("monitor log.csv --state s.cset")[1] == facts | {
        "new_rows": 0,
        "skipped_as_counted": 133,
    }

    rows[::-1].assign(note="x", id=rows.id * 1.0).to_parquet("log.parquet")
    status, facts = run("monitor log.parquet --state s.cset")
    assert (facts["rows"], facts["coverage"]) == (
        300,
        rows.y.between(rows.lower, rows.upper).mean(),
    )

    pd.concat([rows[250:], log(200, spread=2, seed=1)]).to_csv("log.csv", index=False)
    status, facts = run("monitor log.csv --state s.cset --plot evidence.png")
    assert (status, facts["new_rows"]) == (1, 200)
    assert facts["alarm_at"] == cs.load("s.cset").alarm_at > 300


def test_a_run_that_dies_while_saving_loses_nothing(run, monkeypatch):
    log(100).to_csv("log.csv", index=False)
    run("monitor log.csv -t y --state s.cset")
    pd.concat([log(100), log(50, seed=1)]).to_csv("log.csv", index=False)

    def fail(_):
        raise OSError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fail)
        assert run("monitor log.csv --state s.cset")[0] == 2
    facts = run("monitor log.csv --state s.cset")[1]
    assert (facts["rows"], facts["new_rows"]) == (150, 50)


def test_empty_and_unbounded_intervals_and_identical_rows(run, tmp_path):
    (tmp_path / "log.csv").write_text("y,lower,upper\n1,,\n1,-inf,inf\n1,0,2\n1,0,2\n,0,2\n")
    facts = run("monitor log.csv -t y --alpha 0.1")[1]
    assert (facts["rows"], facts["coverage"], facts["waiting_rows"]) == (4, 0.75, 1)


def test_logs_of_sets(run):
    sets = [["cat", "dog"], [], ["dog"], ["cat"], ["cat"]]
    rows = pd.DataFrame({"y": ["cat", "dog", "bird", None, "cat"], "labels": sets})
    rows.to_parquet("log.parquet")
    rows.assign(labels=rows.labels.map(json.dumps).str.replace(" ", "")).to_csv(
        "log.csv", index=False
    )
    for name in ("log.csv", "log.parquet"):
        facts = run(f"monitor {name} -t y --alpha 0.1 --state s.cset")[1]
        assert (facts["rows"], facts["coverage"]) == (4, 0.5)


def test_the_level_and_the_rows_come_from_the_files(run):
    rows = log(50).drop(columns="nominal_alpha")
    cs.calibrate_intervals(rows.y, rows.pred).save("model.cset")
    rows.rename(columns={"lower": "lower_0.2", "upper": "upper_0.2"}).to_csv("log.csv", index=False)
    facts = run("monitor log.csv -t y --calibration model.cset")[1]
    assert facts["tolerated"] == 1 - cs.CoverageMonitor(alpha=0.2, calibration_rows=50).tolerated


@pytest.mark.parametrize("kind", ["intervals", "sets"])
def test_no_level_is_assumed_for_a_log_that_states_none(run, kind):
    rows = log(200)[["y", "pred"]].assign(p=np.random.default_rng(0).random(200))
    if kind == "intervals":
        given = rows.pred
        calibration = cs.calibrate_intervals(rows.y, given)
    else:
        rows["y"], given = (rows.y > 0) * 1, pd.DataFrame({"0": 1 - rows.p, "1": rows.p})
        calibration = cs.calibrate_sets(rows.y, given.to_numpy())
        rows = rows.join(given)
    calibration.save("model.cset")
    for alpha in (0.01, 0.2, 0.1):
        rows.join(calibration.predict(given.to_numpy(), alpha=alpha).to_frame()).to_parquet("l.pq")
        status, message = run("monitor l.pq -t y")
        assert (status, "states no level" in message) == (2, True)
        assert run("monitor l.pq -t y --calibration model.cset")[0] == (0 if alpha == 0.1 else 2)
        assert run(f"monitor l.pq -t y --alpha {alpha}")[1]["promised"] == 1 - alpha


def test_watching_predictions_before_any_truth(run):
    log(500).to_csv("before.csv", index=False)
    log(200, seed=1)[["id", "pred"]].to_csv("log.csv", index=False)
    line = "monitor log.csv --watch pred --reference before.csv --state s.cset"
    assert run(line)[0] == 0
    (log(200, seed=2)[["id", "pred"]] + 1).to_csv("log.csv", index=False)
    status, facts = run(line)
    assert (status, facts["rows"]) == (1, 400)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("monitor log.csv", "--target"),
        ("monitor log.csv --state s.cset --alpha 0.2", "--alpha is not what s.cset began with"),
        ("monitor log.csv --state s.cset --calibration 500", "--calibration is not what"),
        ("monitor log.csv --state s.cset -t pred", "--target is not what"),
        ("monitor log.csv -t y --state log.csv", "also an input"),
        (
            "monitor log.csv -t y --alpha 0.1 --id twice",
            "column 'twice', row 3: the id is repeated",
        ),
        ("monitor log.csv -t y --alpha 0.1 --false-alarm 0", "--false-alarm"),
        ("monitor log.csv --watch y --alpha 0.1", "--alpha does not go with --watch"),
        ("replay log.csv -t y", "--pred is missing"),
        ("replay log.csv -t y --pred y", "both the truth and a prediction"),
        ("replay log.csv -t y --pred pred --delay 0", "--delay"),
        ("replay log.csv -t y --pred pred --score aps", "--score does not apply"),
        ("replay log.csv -t y --pred pred -o out.csv", "--prefix"),
    ],
)
def test_mistakes_are_one_line(run, line, cause):
    log(30).assign(twice=1, nominal_alpha=None).to_csv("log.csv", index=False)
    run("monitor log.csv -t y --alpha 0.1 --state s.cset")
    status, message = run(line)
    assert status == 2
    assert cause in message


def test_replay_sorts_by_time_and_keeps_the_order_of_the_file(run):
    rows = log(120)[["y", "pred"]].assign(day=pd.date_range("2024-01-01", periods=120))
    rows = rows.assign(shop=["a", "b"] * 60, y=rows.y.mask(rows.index == 50))
    expected = cs.OnlineIntervals().replay(rows.y, rows.pred, series=rows.shop, delay=3).to_frame()
    shuffled = rows.sample(frac=1, random_state=0)
    shuffled.to_csv("history.csv", index=False)
    options = "--time day --series shop --delay 3 -o out.csv --save s.cset"
    facts = run(f"replay history.csv -t y --pred pred {options}")[1]
    found = pd.read_csv("out.csv")[["lower", "upper"]]
    np.testing.assert_allclose(found, expected.loc[shuffled.index, ["lower", "upper"]])
    assert facts["unbounded_share"] == np.isinf(expected.upper).mean()
    assert facts["truths"] == cs.load("s.cset").observed == 119


def test_a_replay_can_be_monitored_only_if_each_step_has_a_promise(run):
    rng = np.random.default_rng(0)
    chance = rng.random(200)
    y = np.where(rng.random(200) < chance, "yes", "no")
    pd.DataFrame({"y": y, "p_no": 1 - chance, "p_yes": chance}).to_csv("history.csv", index=False)
    facts = run("replay history.csv -t y --proba p_* -o out.csv")[1]
    assert facts["coverage"] == pytest.approx(0.9, abs=0.04)
    status, message = run("monitor out.csv -t y")
    assert status == 2
    assert "long run alone" in message
    run("replay history.csv -t y --proba p_* -o out.csv --prefix my_")
    assert "long run alone" in run("monitor out.csv -t y --labels my_labels")[1]
    facts = run("replay history.csv -t y --proba p_* -o out.csv --method rolling")[1]
    assert run("monitor out.csv -t y --calibration inf")[1]["coverage"] == facts["coverage"]
