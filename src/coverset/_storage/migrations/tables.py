"""Steps for what is known about tables: readings of columns, and hashes of rows.

Version 1 read 5% as 5, and knew fewer ways to write a number, a date or a blank. Its
two-digit years ran from 1969 to 2068, whatever the column held.
"""

import json
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from coverset._storage.limits import charge
from coverset._storage.migrations import Record, step

if TYPE_CHECKING:
    import polars as pl

# By the first characters of a style, such as "1,234.5" or "%d/%m/%Y".
_CONVENTIONS = {"1,2": "point", "1.2": "comma", "%m/": "month", "%d/": "day", "%d-": "day"}


@step(1, "NumberColumn")
def _style_to_reading(column: Record) -> None:
    style = column.fields.pop("style")
    is_month_named = "%b" in style
    reading = {
        "kind": "number" if style.startswith("1") else "date",
        "convention": "" if is_month_named else _CONVENTIONS.get(style[:3], ""),
        "percent_points": True,
        "years": None if style.startswith("1") else Record("Years", {}),
    }
    column.fields["reading"] = Record("Reading", reading)


@step(1, "CategoryColumn")
def _hashed_categories(column: Record) -> None:
    from coverset._tables.salting import exact_hashes, loose_hashes, salt_of

    salt = salt_of(levels := column.fields.pop("levels"))
    hashes = np.array([exact_hashes(levels, salt), loose_hashes(levels, salt)])
    column.fields |= {"salt": salt, "hashes": hashes, "most_characters": 100}


@step(1, "TableEncoder")
def _largest_feature(encoder: Record) -> None:
    encoder.fields["largest"] = 1e30


@step(1, "LogRatio")
def _ratio_constants(model: Record) -> None:
    model.fields |= {"missing": -2e30, "most_log_ratio": 30.0}


@step(1, "TrainingRows")
def _sketched_rows(rows: Record) -> None:
    from coverset._tables.leak import marks_of

    rows.fields |= {"marks": marks_of(rows.fields.pop("hashes")), "runs": np.arange(0)}
    rows.fields |= {"run_length": 8, "is_summed": True}
    rows.fields["hasher"] = Record("RowHasher", {"is_narrow": True, "percent_points": True})


@step(1, "Inputs", "IntervalCalibration", "SetCalibration", "DistributionCalibration")
def _in_percent_points(record: Record) -> None:
    record.fields["percent_points"] = True


@step(1, "Inputs")
def _periods_as_counts(inputs: Record) -> None:
    """`coverset fit`, whose frames alone list no `blanks`, did not know pandas' periods."""
    inputs.fields["counts_periods"] = inputs.fields.get("blanks") is None


@step(1, "ConformalRegressor", "ConformalClassifier")
def _date_conventions(estimator: Record) -> None:
    """Only the encoder knew which columns of text were dates."""
    conventions = {
        column.fields["name"]: reading["convention"]
        for column in _within(estimator, "NumberColumn")
        if (reading := column.fields["reading"].fields)["kind"] == "date"
    }
    for inputs in _within(estimator, "Inputs"):
        inputs.fields["conventions"] = conventions
        pairs = zip(inputs.fields["names"] or (), inputs.fields["kinds"] or (), strict=False)
        dated = [*conventions, *(name for name, kind in pairs if kind == "date")]
        inputs.fields["years"] = {name: Record("Years", {}) for name in dated}


def _within(value: object, tag: str) -> Iterator[Record]:
    if isinstance(value, Record) and value.tag == tag:
        yield value
    children = value.fields if isinstance(value, Record) else value
    if isinstance(children, dict | list | tuple):
        charge(8 + len(children))  # an earlier step can put one value in many places
        for child in children.values() if isinstance(children, dict) else children:
            yield from _within(child, tag)


@step(1, "CoverageMonitor", "ExchangeabilityMonitor")
def _log_columns(monitor: Record) -> None:
    if columns := monitor.fields["columns"]:
        columns |= {"percent_points": True, "spelled_ids": True}


def spelled_ids(columns: "list[pl.Series]", rows: int) -> NDArray[np.object_]:
    """A row's cells as one text, and its number among rows like it.

    A monitor of version 1 holds hashes of these, which cannot be converted without the rows.
    """
    import polars as pl

    def spelled(cells: pl.Series) -> pl.Series:
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Duration):
            as_json = partial(json.dumps, separators=(",", ":"), ensure_ascii=False, default=str)
            return pl.Series([as_json(cell) for cell in cells.to_list()])
        text = cells.cast(pl.String).str.strip_chars().fill_null("")
        return (
            text.cast(pl.Float64, strict=False).round_sig_figs(13).cast(pl.String).fill_null(text)
        )

    row = pl.concat_str([pl.repeat("", rows), *map(spelled, columns)], separator="\x1f")
    numbered = pl.concat_str("row", pl.int_range(pl.len()).over("row"), separator="\x1f")
    return pl.select(row=row).select(numbered).to_series().to_numpy()
