"""Every format gives every command what plain CSV gives it, and Parquet keeps its types."""

import json
import zipfile
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import coverset as cs
from coverset._tables.inputs import Inputs
from coverset.cli.frames import model_frame
from coverset.cli.tables import read_table

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "id": range(48),
        "day": pd.date_range("2024-01-01", periods=48),
        "town": ["Ayr"] * 24 + ["Köln"] * 24,
        "pred": (RNG.normal(size=48) * 1e-12).round(22),
        "y": (RNG.normal(size=48) * 1e-12).round(22),
    }
).assign(lower=-1e-12, upper=2e-12)


def csv_as(path, **options):
    FRAME.to_csv(path, index=False, **options)


def zstd(path):
    with pa.output_stream(path, "zstd") as file:
        file.write(FRAME.to_csv(index=False).encode())


def workbook(path, sheets=("Sales",)):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        for sheet in sheets:
            rows = FRAME if sheet == "Sales" else pd.DataFrame({"note": ["draft"]})
            rows.to_excel(book, sheet_name=sheet, index=False, startrow=2)
            book.sheets[sheet]["A1"] = "A title"


def parts(path):
    Path(path).mkdir()
    for part in range(12):
        FRAME[4 * part : 4 * part + 4].to_parquet(f"{path}/part.{part}.parquet")
    for other in ("_SUCCESS", ".part.0.parquet.crc"):
        Path(path, other).write_text("x")


FORMATS = {
    "t.csv.gz": csv_as,
    "t.csv.bz2": csv_as,
    "t.csv.xz": csv_as,
    "t.csv.zip": csv_as,
    "t.csv.zst": zstd,
    "t.csv --encoding cp1252": lambda path: csv_as(path, encoding="cp1252"),
    "t.csv.gz --encoding utf-16": lambda path: csv_as(path, encoding="utf-16", sep="\t"),
    "t.xlsx": workbook,
    "t.xlsx --sheet sales": lambda path: workbook(path, ["Notes", "Sales"]),
    "t.feather": FRAME.to_feather,
    "parts": parts,
    "hive": lambda path: FRAME.to_parquet(path, partition_cols=["town"]),
    "keys-in-parts": lambda path: pl.from_pandas(FRAME).write_parquet(path, partition_by="town"),
}
COMMANDS = [
    "calibrate {} -t y --pred pred --by town -o a.cset",
    "predict a.cset {} --prefix new_ -o out.csv",
    "audit {} -t y --alpha 0.1 --by town --time day --features pred",
    "monitor {} -t y --alpha 0.1 --id id",
    "replay {} -t y --pred pred",
]


PLAIN = []


@pytest.mark.parametrize("given", FORMATS)
def test_the_same_answers(run, given):
    def answers(table):
        texts = (run(line.format(table) + " --json").out for line in COMMANDS)
        # The last bits of a sum depend on how its rows came in batches.
        found = [json.loads(text, parse_float=lambda one: f"{float(one):.12g}") for text in texts]
        return found, pd.read_csv("out.csv")[["id", "town", "new_upper"]].to_dict()

    if not PLAIN:
        csv_as("plain.csv")
        PLAIN.extend(answers("plain.csv"))
    FORMATS[given](given.split()[0])
    assert list(answers(given)) == PLAIN


def test_fit_reads_a_workbook_as_it_reads_csv(run):
    csv_as("t.csv")
    workbook("t.xlsx", ["Notes", "Sales"])
    run("fit t.csv -t y --effort fast -o a.cset")
    run("fit t.xlsx --sheet Sales -t y --effort fast -o b.cset")
    np.testing.assert_array_equal(
        cs.load("a.cset").predict(FRAME), cs.load("b.cset").predict(FRAME)
    )


@pytest.fixture
def predict(run):
    cs.calibrate_intervals(np.zeros(20), np.zeros(20)).save("a.cset")
    return lambda rest, status=0: run(f"predict a.cset {rest}", status)


def test_sheets_and_encodings_are_named_and_never_guessed(predict):
    workbook("t.xlsx", ["Notes", "Sales"])
    assert "the sheets 'Notes', 'Sales'. Without --sheet" in predict("t.xlsx", 2).err
    assert "--sheet must be a sheet of t.xlsx: 'Notes'" in predict("t.xlsx --sheet x", 2).err
    assert "column 'town', row 4:" in predict("t.xlsx --sheet Sales --pred town --prefix a", 2).err
    csv_as("t.csv", encoding="cp1252")
    assert "(line 26). Name its encoding" in predict("t.csv", 2).err
    assert "t.csv is not ascii text" in predict("t.csv --encoding ascii", 2).err
    for name in ("nonsense", "hex"):
        assert "--encoding must name a text encoding" in predict(f"t.csv --encoding {name}", 2).err


def test_a_folder_or_an_archive_that_is_not_one_table(predict):
    Path("empty").mkdir()
    assert "holds no Parquet files" in predict("empty", 2).err
    parts("parts")
    assert "inside the input" in predict("parts -o parts/out.parquet", 2).err
    FRAME[["pred"]].to_parquet("parts/rest.parquet")
    assert "rest.parquet has other columns" in predict("parts", 2).err
    Path("parts/_delta_log").mkdir()
    assert "which parts are current" in predict("parts", 2).err
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.writestr("a.csv", "pred\n1\n")
        archive.writestr("b.csv", "pred\n1\n")
    assert "several files: 'a.csv', 'b.csv'" in predict("t.zip", 2).err


def test_a_code_in_a_folders_name_stays_text(predict):
    rows = pd.DataFrame({"pred": [1.0, 2.0], "zip": ["02134", "10001"], "year": [2023, 2024]})
    rows.to_parquet("run=3/t", partition_cols=["zip", "year"])
    predict("run=3/t -o out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").iloc[:, :-3], rows)


@pytest.mark.parametrize("zone", ["+05:30", "-03:00", "Asia/Kolkata"])
@pytest.mark.parametrize(
    "index",
    [
        pd.Index([5, 3, 9]),
        pd.RangeIndex(10, 16, 2, name="k"),
        pd.MultiIndex.from_arrays([["a", "b", "a"], [1, 1, 2]], names=["store", None]),
    ],
)
def test_pandas_reads_back_its_own_index_and_types(predict, index, zone):
    rows = pd.DataFrame(
        {
            "pred": pd.array([1.0, 2.0, 3.0], "Float64"),
            "count": pd.array([1, None, 2**60 + 1], "Int64"),
            "flag": pd.array([True, None, False]),
            "grade": pd.Categorical(["high", "low", "high"], ["low", "mid", "high"], ordered=True),
            "time": pd.date_range("2024-01-01", periods=3, tz=zone),
        }
    ).set_axis(index)
    rows.to_parquet("t.parquet")
    predict("t.parquet -o out.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet("out.parquet").iloc[:, :-3], pd.read_parquet("t.parquet")
    )
    predict("t.parquet -o out.csv")
    assert pd.to_datetime(pd.read_csv("out.csv").time).tolist() == rows.time.tolist()


@pytest.mark.parametrize("path", ["t.parquet", "t/part-0.parquet"])
def test_sparks_times_beyond_2262_are_unchanged(predict, path):
    times = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2020, 1, 1, 1, 1, 1, 123456), None]
    Path("t").mkdir()
    rows = pa.table({"pred": [1.0] * 4, "until": times})
    pq.write_table(rows, path, use_deprecated_int96_timestamps=True, store_schema=False)
    predict(f"{Path(path).parts[0]} -o out.parquet")
    assert pq.read_table("out.parquet")["until"].to_pylist() == times


@pytest.mark.parametrize(("frequency", "start"), [("Q-MAR", "2024-01-01"), ("h", "2024-01-01T00")])
def test_periods_are_read_as_their_starts_and_written_back(predict, frequency, start):
    periods = pd.period_range("2024-01-01", periods=3, freq=frequency).insert(3, pd.NaT)
    frame = pd.DataFrame({"pred": 1.0, "when": periods})
    frame.to_parquet("t.parquet")
    predict("t.parquet -o out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet")[["pred", "when"]], frame)
    assert predict("t.parquet").out.splitlines()[1].startswith(f"1.0,{start}")


def test_fit_finds_the_time_in_periods(run):
    FRAME[["pred", "y"]].assign(when=FRAME.day.dt.to_period("D")).to_parquet("t.parquet")
    assert "'when', up to 2024-02-17" in run("fit t.parquet -t y --effort fast -o m.cset").out


@pytest.mark.parametrize("held", ["period[Q]", str, "datetime64[s]"])
def test_a_model_gets_periods_as_it_had_them_at_fit(tmp_path, held):
    frame = pd.DataFrame({"when": pd.period_range("2024Q1", periods=3, freq="Q")})
    frame.to_parquet(path := tmp_path / "t.parquet")
    fitted = frame.apply(lambda one: one.dt.start_time) if "date" in str(held) else frame
    fitted = fitted.astype(held)
    found = model_frame(read_table(path), Inputs.of(fitted))
    pd.testing.assert_frame_equal(found, fitted, check_dtype=held == "period[Q]")


def test_a_model_that_was_fitted_on_the_counts_of_periods_still_gets_those(tmp_path):
    periods = pd.period_range("2024Q1", periods=2, freq="Q").insert(2, pd.NaT)
    pd.DataFrame({"when": periods}).to_parquet(path := tmp_path / "t.parquet")
    fitted = pd.DataFrame({"when": [216.0, 217.0, None]})
    pd.testing.assert_frame_equal(model_frame(read_table(path), Inputs.of(fitted)), fitted)
    released = Inputs.of(pl.DataFrame({"when": ["216"]}))
    released.counts_periods, released.blanks = True, None
    assert model_frame(read_table(path), released)["when"].to_list() == ["216", "217", None]


def test_lists_need_parquet(predict):
    pl.DataFrame({"pred": [1.0], "tags": [["a"]]}).write_parquet("t.parquet")
    assert "Write a .parquet file" in predict("t.parquet", 2).err


def test_a_damaged_part_of_parquet_is_bad_input(predict):
    FRAME[["pred"]].to_parquet("t.parquet")
    FRAME[["pred"]].assign(time=pd.Timestamp(0, tz="+05:30")).to_parquet("zoned.parquet")
    for name in ("t.parquet", "zoned.parquet"):
        Path(name).write_bytes(b"PAR1" + b"\xff" * 60 + Path(name).read_bytes()[64:])
        assert name in predict(name, 2).err
