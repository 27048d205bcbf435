"""`coverset fit`: its conditions, and the check that it prints."""

import json

import numpy as np
import pandas as pd
import pytest
from support import run_command

import coverset as cs

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"shop": ["a", "b"] * 200, "big": np.arange(400) // 200, "x": RNG.random(400)})
TABLE["y"] = TABLE.x + RNG.normal(size=400)


@pytest.fixture
def fit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(options, table=TABLE, status=0):
        table.to_csv("t.csv", index=False)
        assert run_command(f"fit t.csv -t y --effort fast -o m.cset --json {options}") == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out)

    return run


@pytest.mark.parametrize(
    ("options", "clauses", "groups"),
    [
        ("--by shop,big", ["groups"], 4),
        ("--by shop --by big --cv 2", ["groups", "cv+"], 4),
        ("--features big,x", ["conditional"], None),
    ],
)
def test_groups_and_features_reach_the_saved_model(fit, options, clauses, groups):
    guarantee = fit(options)["guarantee"]
    assert (guarantee["clauses"], guarantee["details"].get("groups")) == (clauses, groups)
    assert run_command("predict m.cset t.csv -o out.csv") == 0
    expected = cs.load("m.cset").predict_interval(TABLE)
    np.testing.assert_allclose(pd.read_csv("out.csv").upper, expected.upper)
    assert np.isfinite(expected.upper).all()


def test_the_width_is_that_of_the_saved_model(fit):
    """Ten rows check, so they move the threshold a long way when they join the calibration."""
    table = TABLE[:100].assign(x=1.0)
    printed = fit("--drop shop,big", table)["mean_width"]
    assert printed == pytest.approx(cs.mean_width(cs.load("m.cset").predict_interval(table)))


def test_the_size_of_sets_is_that_of_the_sets_whose_coverage_is_printed(fit):
    printed = fit("--drop shop,big", TABLE[:300].assign(y=(TABLE.x > TABLE.x.median()) * 1))
    assert printed["mean_size"] >= printed["measured_coverage"]


def test_update_names_several_targets_as_the_cause(fit, capsys):
    fit("--drop shop -t y,x", TABLE[:60])
    assert run_command("update m.cset t.csv") == 2
    assert "several targets, 'y', 'x'" in capsys.readouterr().err


def test_folds_say_how_they_read_the_columns(fit):
    assert fit("--cv 2")["categories"] == ["shop"]


def test_bad_conditions_are_named_before_any_training(fit):
    assert "is dropped" in fit("--by shop --drop shop", status=2)
    assert "column 'shop'" in fit("--features shop", status=2)
    assert "row 9" in fit("--features x", TABLE.assign(x=TABLE.x.mask(TABLE.index == 7)), status=2)


def test_the_check_of_later_dates_is_on_the_latest_rows(fit):
    late = TABLE.assign(day=np.arange(400), y=TABLE.y + 50 * (TABLE.index >= 380))
    facts = fit("--time day", late[::-1])
    assert facts["rows_like_these"]["measured_coverage"] > 0.8
    assert 0.5 < facts["later_dates"]["measured_coverage"] <= 0.75  # nothing foretold the jump
    assert "`coverset update`" in facts["caution"]


def test_with_a_dropped_time_the_latest_rows_are_checked_and_then_calibrate(fit):
    late = TABLE.assign(day=np.arange(400), y=TABLE.y + 50 * (TABLE.index >= 360))
    facts = fit("--time day --drop day", late[::-1])
    assert (facts["held_out_rows"], facts["measured_coverage"]) == (40, 0)
    rows = facts["guarantee"]["n"]
    assert rows > 40
    assert cs.load("m.cset").held_out_.tolist() == list(range(400 - rows, 400))


def test_the_summary_gives_the_likely_range_of_this_fits_coverage(fit):
    expected = cs.plan(alpha=0.1, n=(facts := fit(""))["guarantee"]["n"])
    assert facts["likely_coverage"].startswith(f"{expected.low:.1%} to {expected.high:.1%} in 9")


def test_blank_targets_are_counted_and_left_out_on_request(fit):
    table = TABLE[:60].assign(y=TABLE.y.mask(TABLE.index % 20 == 3))
    error = fit("", table, status=2)
    assert "row 5: the value is missing. There is no truth in 3 of 60 rows" in error
    assert "--skip-blank-targets" in error
    assert fit("--skip-blank-targets", table)["task"] == "regression"
    assert "in 15 of 60 rows" in fit("", table.assign(y=[0, 1, "-", 1] * 15), status=2)
    table["y"] = ["none", "some", "NA", None] * 15
    fit("--skip-blank-targets", table)
    assert cs.load("m.cset").classes_.tolist() == ["none", "some"]
