"""`audit` and `monitor`, given a saved file or a column that does not go with the table."""

import numpy as np
import pandas as pd
import pytest

import coverset as cs

RNG = np.random.default_rng(0)
PRED = RNG.normal(size=120)
TABLE = pd.DataFrame({"pred": PRED, "y": PRED + RNG.normal(size=120), "a": RNG.random(120)})
TABLE = TABLE.assign(b=1 - TABLE.a, label=np.where(RNG.random(120) < TABLE.a, "a", "b"), town="x")
OPTIONS = {
    "intervals": "-t y --pred pred",
    "sets": "-t label --proba a,b",
    "recall": "-t label --pred a --positive a --kind recall",
    "distribution": "-t y --pred pred --kind distribution",
}


@pytest.fixture
def made(run):
    """Save calibrations of some kinds, and the answers of the first as out.csv."""

    def made(first, *others):
        TABLE.to_csv("t.csv", index=False)
        for kind in (first, *others):
            run(f"calibrate t.csv {OPTIONS[kind]} -o {kind}.cset")
        run(f"predict {first}.cset t.csv -o out.csv")

    return made


@pytest.mark.parametrize(
    ("held", "given", "options"),
    [
        ("intervals", "sets", "-t y"),
        ("sets", "intervals", "-t label"),
        ("intervals", "recall", "-t label"),
        ("intervals", "recall", "-t y --lower lower --upper upper"),
        ("recall", "sets", "-t label"),
        ("intervals", "distribution", "-t y"),
    ],
)
def test_a_file_with_answers_of_another_kind_is_refused(run, made, held, given, options):
    made(held, given)
    for command in ("audit", "monitor"):
        said = run(f"{command} out.csv {options} --calibration {given}.cset", 2).err
        assert "of another kind. Give the file that made them" in said


def test_named_bounds_are_audited_beside_a_distribution(run, made):
    made("intervals", "distribution")
    pd.read_csv("out.csv").assign(lower=98, upper=99).to_csv("out.csv", index=False)
    line = "audit out.csv -t y --lower lower --upper upper --calibration distribution.cset"
    assert "overall: 0% covered" in run(line).out


def test_other_answers_and_another_target_are_remarked_on(run, made):
    made("intervals")
    own = run("audit out.csv -t y --calibration intervals.cset")
    assert "other answers" not in own.out
    assert not own.err
    assert "predicts 'y'" in run("audit out.csv -t a --calibration intervals.cset").err
    cs.calibrate_intervals(2 * TABLE.y, PRED).save("other.cset")
    assert "other answers" in run("audit out.csv -t y --pred pred --calibration other.cset").out


def test_truths_that_no_set_holds_are_named(run, made):
    made("sets")
    cause = "it holds 'x', but the answers hold 'a', 'b'. Name the column of truths"
    assert cause in run("audit out.csv -t town", 2).err
    assert cause in run("monitor out.csv -t town", 1).err


@pytest.mark.parametrize("size", [1, 4])
def test_an_alarm_names_entities_as_a_cause(run, size):
    cs.calibrate_intervals(TABLE.y, PRED, entities=np.arange(120) // size).save("m.cset")
    TABLE.assign(lower=98, upper=99).to_csv("log.csv", index=False)
    said = run("monitor log.csv -t y --alpha 0.1 --calibration m.cset", 1).err
    assert ("miss together" in said) == (size > 1)


def test_an_audit_or_a_monitor_of_the_training_rows_says_so(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 2)), columns=["x", "y"])
    table["side"] = np.where(table.x + rng.normal(size=200) > 0, "left", "right")
    table[:100].to_csv("known.csv", index=False)
    table[100:].to_csv("new.csv", index=False)
    run("fit known.csv -t side --effort fast -o m.cset")
    for name in ("known", "new"):
        run(f"predict m.cset {name}.csv -o out.csv")
        said = run("audit out.csv --calibration m.cset --json")
        assert ("`fit` trained" in said.err) == ("`fit` trained" in said.out) == (name == "known")
        assert ("`fit` trained" in run("monitor out.csv --calibration m.cset").err) == (
            name == "known"
        )
