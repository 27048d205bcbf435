"""A pandas period acts as the date of its start, and a user's own model still gets periods."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import run_command

import coverset as cs
from coverset._models.table import TableEncoder
from coverset._tables.inputs import Inputs
from coverset._tables.structure.found import find_structure
from coverset._tables.structure.survey import Survey
from coverset.cli.frames import model_frame
from coverset.cli.tables import read_table

RNG = np.random.default_rng(0)
X = RNG.normal(size=60)
Y = X + np.arange(60) / 20 + RNG.normal(size=60)
FREQUENCIES = ["Y", "Y-JUN", "Q", "Q-MAR", "M", "W-WED", "D", "h"]


def tables(frequency, name="when"):
    """A table of periods with a blank, and the same with their starts."""
    periods = pd.period_range("1970", periods=59, freq=frequency).insert(30, pd.NaT)
    return (pd.DataFrame({name: when, "x": X}) for when in (periods, periods.to_timestamp()))


@pytest.mark.parametrize("name", ["when", "year"])
@pytest.mark.parametrize("frequency", FREQUENCIES)
def test_periods_are_the_time_that_their_starts_are(frequency, name):
    found, expected = (
        find_structure(Survey.of(table), Y, "auto", "auto") for table in tables(frequency, name)
    )
    assert (found.structure.time, found.numberings) == (name, [])
    np.testing.assert_array_equal(found.times, expected.times)


@pytest.mark.parametrize("frequency", FREQUENCIES)
def test_the_built_in_model_reads_periods_and_their_names_as_starts(frequency):
    periods, starts = tables(frequency)
    encoder, encoded = TableEncoder.learn(periods, Y[:, None], 0)
    np.testing.assert_array_equal(encoded, TableEncoder.learn(starts, Y[:, None], 0)[1])
    np.testing.assert_array_equal(encoder.encode(periods.astype({"when": "string"})), encoded)


@pytest.mark.parametrize(
    ("frequency", "held"), [("Y-JUN", None), ("h", None), ("W-WED", object), ("Q", "category")]
)
def test_an_own_model_gets_periods_from_their_names(tmp_path, frequency, held):
    table, _ = tables(frequency)
    table = table.astype({"when": held}) if held else table
    table.to_csv(path := tmp_path / "t.csv", index=False)
    pd.testing.assert_frame_equal(model_frame(read_table(path), Inputs.of(table)), table)


def test_text_that_names_no_period_is_refused():
    inputs = Inputs.of(next(tables("Q")))
    with pytest.raises(cs.InputError, match=r"row 1 .*'2024Q5'.* such as 2024Q1"):
        inputs.matched({"when": ["2024Q4", "2024Q5"], "x": [0.0, 0.0]}, "the model")


def test_an_own_model_learns_from_periods_while_they_tell_the_time():
    table, _ = tables("Y")
    years = FunctionTransformer(lambda rows: rows.when.dt.year.to_frame())
    model = cs.ConformalRegressor(make_pipeline(years, Ridge())).fit(table, Y)
    assert model.structure_.time == "when"


def test_the_command_predicts_as_python_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, _ = tables("Q-MAR")
    model = cs.ConformalRegressor(effort="fast").fit(table[:50], Y[:50])
    model.save("m.cset")
    table[45:].to_csv("t.csv", index=False)
    table[45:].to_parquet("t.parquet")
    expected = model.predict_interval(table[45:], alpha=0.5)
    assert expected.answered_as[-1] == "later"
    for name in ("t.csv", "t.parquet"):
        assert not run_command(f"predict m.cset {name} --alpha 0.5 -o out.parquet")
        np.testing.assert_allclose(pd.read_parquet("out.parquet").upper, expected.upper)


@pytest.mark.parametrize("held", ["period[Q]", object, "category"])
def test_an_audit_goes_by_the_starts(held):
    periods, starts = tables("Q")
    intervals = cs.calibrate_intervals(Y, X).predict(X)
    found = cs.audit(intervals, Y, X=periods.astype({"when": held}), time="when")
    assert str(found) == str(cs.audit(intervals, Y, X=starts, time="when"))
