"""Names of periods, typographic marks and unread columns, as users' files have them."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import run_command

import coverset as cs
from coverset._models.table import TableEncoder
from coverset._tables.inputs import Inputs
from coverset._tables.readings import kind_of
from coverset.cli.frames import model_frame
from coverset.cli.log_rows import _id_column
from coverset.cli.tables import read_table

RNG = np.random.default_rng(0)
X = RNG.normal(size=60)
Y = X + np.arange(60) / 20 + RNG.normal(size=60)
RELEASED = Path(__file__).parents[1] / "saved" / "version-1"


def periods(frequency):
    return pd.DataFrame({"when": pd.period_range("2001", periods=60, freq=frequency), "x": X})


@pytest.mark.parametrize("form", ["%FQ%q", "%F-Q%q", "Q%q %F", "q%q/%F"])
@pytest.mark.parametrize("frequency", ["Q", "Q-MAR"])
def test_a_quarter_is_read_as_the_periods_of_the_fit_were(frequency, form):
    table = periods(frequency)
    encoder, encoded = TableEncoder.learn(table, Y[:, None], 0)
    named = table.assign(when=table.when.dt.strftime(form))
    np.testing.assert_array_equal(encoder.encode(named), encoded)


@pytest.mark.parametrize(("frequency", "form"), [("Q", "%F-Q%q"), ("Q", "Q%q %F"), ("W", None)])
def test_names_of_periods_are_learnt_as_periods_are(frequency, form):
    table = periods(frequency)
    named = table.assign(when=table.when.dt.strftime(form))
    found, expected = (TableEncoder.learn(one, Y[:, None], 0)[1] for one in (named, table))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("cells", [["Q1", "Q2"], ["1234Q1", "5678Q2"], ["2024Q5", "2024Q6"]])
def test_other_codes_are_no_quarters(cells):
    assert kind_of(cells) is None


def test_a_fit_on_a_file_of_quarters_is_that_on_periods(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, answers = periods("Q").assign(y=Y), []
    table[:50].to_csv("t.csv", index=False)
    table[:50].to_parquet("t.parquet")
    for name in ("t.csv", "t.parquet"):
        assert not run_command(f"fit {name} -t y --effort fast --alpha 0.5 -o m.cset")
        answers.append(cs.load("m.cset").predict_interval(table[45:], alpha=0.5).to_frame())
    assert answers[0].answered_as.iloc[-1] == "later"
    pd.testing.assert_frame_equal(*answers)


def test_quarters_keep_their_names_as_groups_and_as_ids(tmp_path, capfd):
    table = pd.DataFrame({"q": ["2024Q1", "2024Q2"] * 30, "y": Y, "lower": -1, "upper": 4})
    table.to_csv(path := tmp_path / "t.csv", index=False)
    assert not run_command(f"audit {path.as_posix()} -t y --by q --alpha 0.1")
    assert "2024Q2" in capfd.readouterr().out
    assert _id_column(read_table(path), "q", is_alone=False)[0] == "2024Q1"


def test_only_the_released_command_fitted_on_counts_of_periods():
    assert cs.load(RELEASED / "command-fit.cset")._schema.counts_periods
    assert not cs.load(RELEASED / "regressor.cset")._schema.counts_periods


def test_curled_quotes_and_long_dashes_match_a_category():
    plain = pd.DataFrame({"school": ["St Mary's", "8th - 12th", "none"] * 20})
    encoder, _ = TableEncoder.learn(plain, Y[:, None], 0)
    curled = pd.DataFrame({"school": ["St Mary\u2019s", "8th \u2013 12th"]})
    np.testing.assert_array_equal(encoder.encode(curled), encoder.encode(plain[:2]))


def test_a_column_that_nothing_reads_stops_no_command(tmp_path):
    (path := tmp_path / "t.csv").write_text('id,x\n"1,018",2\n')
    inputs = Inputs.of(pl.DataFrame({"id": [1.0], "x": [1.0]}))
    with pytest.raises(ValueError, match="1,018"):
        model_frame(read_table(path), inputs, is_builtin=True)
    inputs.optional = ["id"]
    assert model_frame(read_table(path), inputs, is_builtin=True).row(0) == ("1,018", 2.0)
