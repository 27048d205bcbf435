"""Rows that come as records, as from JSON, read as the kinds of columns of the fit."""

import re
from collections.abc import Mapping, Sized
from typing import TYPE_CHECKING

import numpy as np

from coverset._core.arrays import Floats
from coverset._core.checks import is_missing
from coverset._core.errors import InputError
from coverset._core.frames import as_series, is_pandas, is_sparse
from coverset._core.labels import label_keys, matches_in
from coverset._core.types import Label
from coverset._tables.columns import Cells, Texts, cells_of
from coverset._tables.parsers import as_moments
from coverset._tables.readings import Kind, Reading
from coverset._tables.spelling import is_blank

if TYPE_CHECKING:
    import pandas as pd

    from coverset._tables.inputs import Inputs

Records = dict[Label, list[object]]
"""The cells of each column."""


def read_records(X: object) -> Records | None:
    """The columns of a record, a list of records, a dict of columns or a pandas Series; or None.

    A key that only some records have is missing in the others, as pandas reads them.
    """
    if is_pandas(X) and X.ndim == 1:
        return {name: [cell] for name, cell in X.items()}
    if isinstance(X, Mapping) and not is_sparse(X):
        if not X or not all(map(_is_column, X.values())):
            return {name: [cell] for name, cell in X.items()}
        if len({len(cells) for cells in X.values()}) > 1:
            raise InputError("X", "has columns of different lengths.")
        return {name: list(cells) for name, cells in X.items()}
    if not (isinstance(X, list | tuple) and X and isinstance(X[0], Mapping)):
        return None
    for row, record in enumerate(X):
        if not isinstance(record, Mapping):
            raise InputError("X", f"is {record!r}, but the first row is a dict.", row)
    names = dict.fromkeys(name for record in X for name in record)
    return {name: [record.get(name) for record in X] for name in names}


def _is_column(cells: object) -> bool:
    is_array = isinstance(cells, np.ndarray) and cells.ndim == 1
    return is_array or isinstance(cells, list | tuple) or as_series(cells) is not None


def plain_columns(records: Records, inputs: "Inputs") -> dict[Label, Cells]:
    """The columns that `inputs` names, as `fitted_frame` takes them."""
    rows, columns = len(next(iter(records.values()), ())), {}
    for name, kind in zip(inputs.names or (), inputs.kinds or (), strict=True):
        given = records.get(name, [None] * rows)
        cells = [
            None if not isinstance(cell, Sized) and is_missing(cell) else cell for cell in given
        ]
        columns[name] = _READERS[kind](name, cells, inputs)
    return columns


def _read(name: Label, cells: list[object], kind: Kind, inputs: "Inputs", remedy: str) -> Floats:
    """Numbers, or days since 1970. A cell that is neither that nor blank is refused."""
    convention = inputs.conventions.get(name, "point" if kind == "number" else "")
    years, frequency = inputs.years.get(name), inputs.frequencies.get(name, "")
    reading = Reading(kind, convention, False, inputs.percent_points, years, frequency)
    # A number may count days, seconds or milliseconds, so it is no date.
    is_number = np.array([isinstance(cell, int | float | np.number) for cell in cells], bool)
    objects, values = cells_of(cells), np.full(len(cells), np.nan)
    if kind == "number":
        values[is_number] = objects[is_number]
    if not is_number.all():
        values[~is_number] = reading.read(name, objects[~is_number], None)
    for row in np.flatnonzero(np.isnan(values)).tolist():
        if not is_blank(cell := objects[row]):
            raise _misread(name, cell, row, remedy)
    return values


def _misread(name: Label, cell: object, row: int, remedy: str) -> InputError:
    return InputError("X", f"has {cell!r} in the column {name!r}. Write {remedy}.", row)


def _numbers(name: Label, cells: list[object], inputs: "Inputs") -> Cells:
    subtype = inputs.subtypes.get(name)
    if subtype == "integer" and all(isinstance(cell, int | np.integer) for cell in cells):
        whole = np.array(cells, None if cells else np.int64)  # a float would round a long id
        return whole.astype(float) if whole.dtype == object else whole
    if subtype == "integer" and all(map(_is_int64_or_blank, cells)):
        return cells_of(cells)
    if all(isinstance(cell, float) for cell in cells):
        return np.array(cells, float)
    return _read(name, cells, "number", inputs, "a number, such as 1234.5")


def _is_int64_or_blank(cell: object) -> bool:
    return cell is None or (type(cell) is int and abs(cell) < 2**63)


def _booleans(name: Label, cells: list[object], inputs: "Inputs") -> Cells:
    values = _read(name, cells, "number", inputs, "true or false")
    if (is_stray := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        row = int(is_stray.argmax())
        raise _misread(name, cells[row], row, "true or false")
    return values


def _dates(name: Label, cells: list[object], inputs: "Inputs") -> Cells:
    if inputs.subtypes.get(name) == "duration":
        return read_durations(name, cells)
    remedy = "a date, such as 2024-01-31 or 2024-01-31T09:30:00Z"
    return as_moments(_read(name, cells, "date", inputs, remedy))


def read_durations(name: Label, cells: list[object]) -> Cells:
    """Durations, or their text. A bare number may count any unit, so it is refused."""
    import pandas as pd

    spelled = [None if re.fullmatch(r"[-+\d.e\s]+|True|False", str(one)) else one for one in cells]
    spans = pd.to_timedelta(spelled, errors="coerce")
    for row in np.flatnonzero(spans.isna()).tolist():
        if cells[row] is not None:
            raise _misread(name, cells[row], row, "a duration, such as PT90S")
    return np.asarray(spans)


def read_periods(name: Label, cells: Cells, inputs: "Inputs") -> "pd.PeriodIndex":
    """Periods as at fit, from their names or from dates within them."""
    import pandas as pd

    column = Texts.of(name, cells)  # a year may come as a number
    texts = cells_of(column.texts)[column.codes].tolist()
    example = pd.Period("2024-01-01", frequency := inputs.frequencies[name])
    days = _read(name, texts, "date", inputs, f"a period, such as {example}")
    return pd.DatetimeIndex(as_moments(days)).to_period(frequency)


def _categories(name: Label, cells: list[object], inputs: "Inputs") -> Cells:
    """Each cell as the category that it means, or else as a new one."""
    if not (known := inputs.levels.get(name)):
        is_text = inputs.library != "pandas"
        return cells_of([str(cell) if is_text and cell is not None else cell for cell in cells])
    keys = label_keys(cells)
    if inputs.level_types.get(name) in ("days", "times"):
        keys = label_keys(_dates(name, cells, inputs))
    places = matches_in(known, keys)
    return cells_of([key if k < 0 else known[k] for key, k in zip(keys, places, strict=True)])


def _texts(name: Label, cells: list[object], inputs: "Inputs") -> Cells:
    return cells_of(cells)


_READERS = {
    "number": _numbers,
    "boolean": _booleans,
    "date": _dates,
    "category": _categories,
    "text": _texts,
}
