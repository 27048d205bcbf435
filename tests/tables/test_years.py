"""Dates as spreadsheets show them: with two-digit years, as months, or with their weekdays."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import coverset as cs
from coverset._storage.migrations import Record, migrate
from coverset._tables.columns import Texts, cells_of
from coverset._tables.parsers import as_days
from coverset._tables.readings import Reading
from coverset.cli.tables import read_table

MONTHS = pd.date_range("1967-07-01", periods=130, freq="MS")
CENTURY = pd.date_range("1915-01-13", "2020-01-13", freq="200D")
DECEMBER = pd.date_range("2024-12-01", periods=30)
STYLES = ["%m/%d/%y", "%b-%y", "%B-%y", "%b-%Y", "%A, %B %d, %Y", "%a %d %b %Y", "%a %d/%m/%y"]


def learn(texts, tell=pytest.fail):
    return Reading.learn(Texts.of("a", cells_of(list(texts))), tell)


def read(texts, reading, tell=pytest.fail):
    return reading.read("a", cells_of(list(texts)), tell).tolist()


def series(dates):
    rng = np.random.default_rng(0)
    x = rng.normal(size=len(dates)).round(3)
    return pd.DataFrame({"date": dates, "x": x, "y": (x + np.arange(len(x)) / 9).round(3)})


def fitted(rows, model=None, **options):
    model = cs.ConformalRegressor(model, effort="fast", random_state=0, **options)
    return model.fit(rows.drop(columns="y"), rows.y)


@pytest.mark.parametrize("style", [*STYLES, "%A, %B %d, %Y %I:%M:%S %p"])
@pytest.mark.parametrize("span", [(1967, 2002), (1935, 2015), (1950, 1975), (2019, 2024)])
def test_each_date_is_read_alike_at_fit_and_alone(style, span):
    dates = pd.date_range(str(span[0]), str(span[1] + 5), freq="MS")
    texts, expected = dates.strftime(style), as_days(dates.to_numpy()).tolist()
    reading = learn(texts[:-60])
    assert read(texts, reading) == expected
    assert [read([text], reading)[0] for text in texts[::37]] == expected[::37]


@pytest.fixture(scope="module")
def of_real_dates():
    clean = series(MONTHS)
    return fitted(clean[:120]).predict_interval(clean[120:])


@pytest.mark.parametrize("style", STYLES)
def test_a_frame_gives_the_answers_of_real_dates(style, of_real_dates):
    shown = series(MONTHS.strftime(style))
    model = fitted(shown[:120])
    assert "up to 1977-06-01" in str(model.structure_)
    for rows in (shown[120:], pl.from_pandas(shown[120:])):
        np.testing.assert_allclose(model.predict_interval(rows).upper, of_real_dates.upper)


@pytest.mark.parametrize("kind", ["text", "dates"])
@pytest.mark.parametrize("style", ["%d-%b-%y", "%b-%y"])
def test_short_years_follow_a_fit_on_full_ones(run, kind, style):
    dates = pd.date_range("1955-01-01", periods=60, freq="MS")
    model = fitted(series(dates if kind == "dates" else dates.astype(str)))
    model.save("m.cset")
    row = {"date": dates[-1].strftime(style), "x": 0.5}
    expected = model.predict(pd.DataFrame([row | {"date": dates[-1]}]))
    np.testing.assert_allclose(model.predict(row), expected)
    pd.DataFrame([row]).to_csv("new.csv", index=False)
    assert not run("predict m.cset new.csv -o out.csv").err
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected)


@pytest.mark.parametrize("options", ["", "--time date"])
def test_a_file_gives_the_answers_of_iso_dates(run, options):
    def upper(rows):
        rows[:120].to_csv("data.csv", index=False)
        rows[-1:].to_csv("new.csv", index=False)
        assert "warning" not in run(f"fit data.csv -t y --effort fast -o m.cset {options}").err
        run("predict m.cset new.csv -o out.csv")
        return pd.read_csv("out.csv").upper

    expected = upper(series(MONTHS))
    for style in ("%m/%d/%y", "%b-%y", "%A, %B %d, %Y"):
        np.testing.assert_allclose(upper(series(MONTHS.strftime(style))), expected, err_msg=style)


@pytest.mark.parametrize(
    ("texts", "remark"),
    [
        (CENTURY.strftime("%d/%m/%y"), "has a two-digit year"),
        (["13/01/49", "13/01/60"], "'13/01/60' has a two-digit year, read as 1960, which may be"),
        (["13/01/25", "13/01/45"], "read as 2045, which may be 1945"),
        (["Jan-24", "Feb-24", "Mar-24"], "'Mar-24' is read as a month of 2024, but may be"),
        (pd.date_range("2023", "2024", freq="ME").strftime("%b-%d"), "may be a month and a day"),
        (["13/01/1929", "13/01/30"], "read as 2030, which may be 1930"),
    ],
)
def test_a_guess_is_told(texts, remark):
    remarks = []
    assert learn(texts, remarks.append).kind == "date"
    assert remark in remarks[0]
    assert "four-digit years" in remarks[0]


@pytest.mark.parametrize(
    ("whole", "short", "new"),
    [
        (range(1950, 2019), [2019], 1955),
        (range(1915, 1930), range(1930, 1939), 1939),
        (range(2017, 2020), range(1950, 2017), 1950),
        ([9999], range(2015, 2020), 2021),
        ([*range(1800, 2021), 9999], [], 2021),
    ],
)
def test_four_digit_years_place_the_others(whole, short, new):
    reading = learn([f"13 Jan {k}" for k in whole] + [f"13 Jan {k % 100:02}" for k in short])
    assert read([f"13 Jan {new % 100}"], reading, None) == read([f"13 Jan {new}"], reading)


def test_a_number_after_a_weekday_and_a_month_is_no_year():
    assert np.isnan(read(["Wed Mar 15"], learn(MONTHS.astype(str)), None)[0])


def test_a_new_year_that_is_as_near_in_either_century_is_told():
    remarks = []
    read(
        ["Jan-26"],
        learn(pd.date_range("1931", "2015", freq="MS").strftime("%b-%y")),
        remarks.append,
    )
    assert "read as 1926, which may be 2026" in remarks[0]


@pytest.mark.parametrize(
    "texts",
    [
        DECEMBER.strftime("%b-%d"),
        DECEMBER.strftime("%d-%b"),
        DECEMBER.strftime("%a %b %d"),
        [*pd.date_range("2023", "2024").strftime("%b-%d"), "Feb-30"],
        pd.date_range("2023", "2024", freq="W").strftime("%b %d"),
    ],
)
def test_months_and_days_are_not_taken_for_years(texts):
    remarks = []
    assert learn(texts, remarks.append) is None
    assert "may be a month and a day" in remarks[0]
    assert np.isnan(read(["Dec-12"], learn(DECEMBER.astype(str)), remarks.append)[0])


@pytest.mark.parametrize(
    ("texts", "cause"),
    [(CENTURY.strftime("%d/%m/%y"), "two-digit year"), (DECEMBER.strftime("%b-%d"), "and a day")],
)
def test_dates_that_cannot_be_ordered_are_no_time(run, texts, cause):
    rows = series(texts)
    with pytest.raises(cs.InputError, match=cause):
        fitted(rows, time="date")
    own = make_pipeline(make_column_transformer(("passthrough", ["x"])), Ridge())
    for model in (None, own):
        with pytest.warns(cs.CoverageWarning, match=cause):
            fitted(rows, model)
    rows.to_csv("data.csv", index=False)
    assert cause in run("fit data.csv -t y --time date --effort fast -o m.cset", status=2).err
    with pytest.raises(ValueError, match=f"data.csv, column 'date': .*{cause}"):
        read_table(Path("data.csv")).moments("date")


def test_a_log_keeps_its_first_reading(run):
    log = series(pd.date_range("2020", periods=40, freq="MS").strftime("%b-%y"))
    log = log.assign(lower=0, upper=3)
    log[:39].to_csv("log.csv", index=False)
    run("monitor log.csv -t y --alpha 0.5 --id date --state s.cset")
    log[38:].to_csv("log.csv", index=False)
    assert json.loads(run("monitor log.csv --state s.cset --json").out)["new_rows"] == 1


def test_version_1_keeps_its_century():
    column = migrate(Record("NumberColumn", {"style": "%d/%m/%y"}), 1)
    assert column.fields["reading"].fields["years"] == Record("Years", {})


@pytest.mark.parametrize("zero", [" $-   ", "£ -", " -   € ", " -   "])
def test_the_accounting_formats_zero(tmp_path, zero):
    cells = [zero] * 40 + [" 5.00 ", " (2.50)", "-"]
    expected = [0] * 40 + [5, -2.5, np.nan]
    np.testing.assert_array_equal(read(cells, learn(cells)), expected)
    pd.DataFrame({"id": range(43), "a": cells}).to_csv(path := tmp_path / "a.csv", index=False)
    table = read_table(path)
    assert table.kind("a") == "number"
    np.testing.assert_array_equal(table.numbers("a", blank_ok=True), expected)
    of_version_1 = Reading("number", "point", percent_points=True)
    assert np.isnan(read([zero], of_version_1, None)[0])


@pytest.mark.parametrize(
    ("first", "text", "year", "other"),
    [(1926, "5/20/27", 1927, 2027), (1922, "5/20/29", 1929, 2029), (1900, "5/20/15", 2015, 1915)],
)
def test_the_saved_century_holds_the_fitted_years_and_doubts_those_it_must(
    first, text, year, other
):
    remarks, dates = [], pd.date_range(str(first), "2020-12-31", freq="150D")
    reading = learn(dates.strftime("%m/%d/%Y"))
    assert read([text], reading, remarks.append) == read([f"5/20/{year}"], reading)
    assert f"read as {year}, which may be {other}" in remarks[0]


def test_a_doubt_is_told_of_dates_in_another_order_than_at_fit(run):
    fitted(series(pd.date_range("1926", "2020", freq="150D").astype(str)), time=None).save("m.cset")
    Path("new.csv").write_text("date,x\n5/20/27,0\n")
    assert "read as 1927, which may be 2027" in run("predict m.cset new.csv").err


@pytest.mark.filterwarnings("ignore:.*01-Dec-54")
@pytest.mark.parametrize(("start", "style"), [("1920", "%d-%b-%y"), ("1990", "%b-%y")])
def test_the_files_of_a_forecast_take_their_years_from_the_history(run, start, style):
    y, found = np.random.default_rng(0).normal(100, 10, 422).round(1), []
    for written in (style, "%Y-%m-%d"):
        ds = pd.date_range(start, periods=422, freq="MS").strftime(written)
        pd.DataFrame({"ds": ds, "y": y})[:420].to_csv("history.csv", index=False)
        past = [(ds[c + h], ds[c], y[c + h], 100) for c in range(380, 418) for h in (1, 2)]
        pd.DataFrame(past, columns=["ds", "cutoff", "y", "m"]).to_csv("past.csv", index=False)
        pd.DataFrame({"ds": ds[420:], "m": 100}).to_csv("future.csv", index=False)
        run("forecast past.csv future.csv --history history.csv --season 1 -o out.csv --save f")
        run("predict f future.csv --history history.csv -o again.csv")
        in_python = cs.load("f").predict(
            pd.read_csv("future.csv"), history=pd.read_csv("history.csv")
        )
        found += [
            pd.read_csv("out.csv")["m-hi-90"],
            pd.read_csv("again.csv").upper,
            in_python.upper,
        ]
    np.testing.assert_allclose(found, [found[-1]] * 6)


def test_an_audit_reads_a_few_months_as_the_model_does(run):
    rows = series(pd.date_range("2015", periods=122, freq="MS").repeat(4).strftime("%b-%y"))
    fitted(rows[:-8]).save("m.cset")
    rows[-8:].to_csv("new.csv", index=False)
    run("predict m.cset new.csv -o out.csv")
    assert "By date" in run("audit out.csv -t y --time date --calibration m.cset").out


def test_a_padded_dash_is_no_blank_and_no_unit():
    rows = series([f"{k}.5" for k in range(60)]).drop(columns="x")
    model = fitted(rows, time=None)
    assert not any(model.predict_interval(pd.DataFrame({"date": [" -   ", "1"]})).outside)


def test_a_warning_about_the_time_names_its_column():
    model = fitted(series(MONTHS.astype(str)))
    with pytest.warns(cs.CoverageWarning, match="The column 'date' has cells with two readings"):
        model.predict_interval(series(["01/02/1977", "01/13/1977"]).drop(columns="y"))
