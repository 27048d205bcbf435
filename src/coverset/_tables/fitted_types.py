"""Give columns that were read from a file or from records the very types that they had at fit.

A user's model may tell 1 from "1" and from 1.0, and None from NaN, and then errs in silence.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

import narwhals.stable.v2 as nw
import numpy as np

from coverset._core.arrays import Floats
from coverset._core.errors import InputError
from coverset._core.types import Label
from coverset._tables.columns import Cells
from coverset._tables.records import read_periods

if TYPE_CHECKING:
    import pandas as pd

    from coverset._tables.inputs import Inputs


def fitted_frame(
    columns: Mapping[Label, Cells], inputs: "Inputs", index: object = None, *, is_builtin: bool
) -> object:
    """A frame like that of the fit or, for the built-in model, always one of pandas.

    Numbers come as floats or, if they are whole, as integers that None may stand among. Booleans
    come as floats, times in UTC, and categories and text as objects, with None for a blank.
    """
    import pandas as pd

    kinds, typed = dict(zip(inputs.names or (), inputs.kinds or (), strict=True)), {}
    for name, cells in columns.items():
        read = _TYPES[kinds[name]]
        if not is_builtin and inputs.subtypes.get(name) == "objects" and name not in inputs.unused:
            read = _objects
        typed[name] = read(name, cells, inputs)
        if inputs.holders.get(name) == "objects" and not is_builtin:
            typed[name] = _as_objects(name, pd.Series(typed[name]), inputs)
    frame = pd.DataFrame(typed)
    if index is not None:
        frame.index = index
    return frame if is_builtin or inputs.library == "pandas" else _outside_pandas(frame, inputs)


def _outside_pandas(frame: "pd.DataFrame", inputs: "Inputs") -> object:
    import pyarrow as pa

    arrow = pa.Table.from_pandas(frame, preserve_index=False)
    table = nw.from_arrow(arrow, backend="pyarrow" if inputs.library == "pyarrow" else "polars")
    exact: dict[Label, nw.dtypes.DType] = {}
    for name in frame.columns:
        if name in inputs.levels:
            exact[name] = nw.Enum(list(frame[name].cat.categories))
        elif inputs.subtypes.get(name) == "day":
            exact[name] = nw.Date()
    return table.with_columns(nw.col(str(n)).cast(dtype) for n, dtype in exact.items()).to_native()


def _objects(name: Label, cells: Cells, inputs: "Inputs") -> "pd.Series | Cells":
    """Text stands for a period, and for no other object."""
    if name in inputs.frequencies:
        return read_periods(name, cells, inputs)
    for row, cell in enumerate(cells.tolist()):
        if isinstance(cell, str):
            raise InputError(
                "X",
                f"has the text {cell!r} in the column {name!r}, where the model learnt from "
                "objects that text cannot stand for. Give it those in Python, or convert the "
                "column to text or numbers and fit again.",
                row,
            )
    return _texts(name, cells, inputs)


def _as_objects(name: Label, column: "pd.Series", inputs: "Inputs") -> "pd.Series":
    """A series, as a frame would look for a narrower type in an array."""
    import pandas as pd

    subtype, is_blank = inputs.subtypes.get(name), column.isna().to_numpy()
    cells = (column.dt.date if subtype == "day" else column).to_numpy(object, copy=True)
    if subtype == "decimal":
        cells[~is_blank] = [Decimal(str(cell)) for cell in cells[~is_blank]]
    blanks = {"None": None, "NA": pd.NA, "NaT": pd.NaT}
    cells[is_blank] = blanks.get(inputs.gaps.get(name, ""), np.nan)
    return pd.Series(cells, dtype=object)


def _is_nullable(name: Label, inputs: "Inputs") -> bool:
    return inputs.holders.get(name) == "nullable"


def _numbers(name: Label, cells: Cells, inputs: "Inputs") -> "pd.Series | Cells":
    import pandas as pd

    subtype = inputs.subtypes.get(name)
    if subtype == "integer" and (cells.dtype.kind != "f" or _are_whole(cells.astype(float))):
        if name in inputs.holders or inputs.library != "pandas":
            return pd.array(cells, "UInt64" if cells.dtype == np.uint64 else "Int64")
        if not pd.isna(cells).any():
            return cells if cells.dtype == np.uint64 else cells.astype(np.int64)
    values = cells.astype(np.float32 if subtype == "single" else float, copy=False)
    return pd.array(values) if _is_nullable(name, inputs) else values


def _are_whole(values: Floats) -> bool:
    return bool((np.isnan(values) | (values == values.round()) & (abs(values) < 2**53)).all())


def _booleans(name: Label, cells: Cells, inputs: "Inputs") -> "pd.Series | Cells":
    import pandas as pd

    is_nullable = _is_nullable(name, inputs) or np.isnan(cells).any()
    return pd.array(cells, dtype="boolean") if is_nullable else cells == 1


def _dates(name: Label, cells: Cells, inputs: "Inputs") -> "pd.Series":
    import pandas as pd

    moments, zone = pd.array(cells), inputs.zones.get(name)
    return moments.tz_localize("UTC").tz_convert(zone) if zone else moments


def _categories(name: Label, cells: Cells, inputs: "Inputs") -> "pd.Categorical":
    """A category that is new comes after the known ones, whose codes then stay as they were."""
    import pandas as pd

    known = inputs.levels.get(name, [])
    levels = [level for level in dict.fromkeys([*known, *cells.tolist()]) if level is not None]
    is_ordered = inputs.subtypes.get(name) == "ordered"
    column = pd.Categorical(cells, levels or pd.Index([], dtype="string"), ordered=is_ordered)
    if known and (held := inputs.level_types.get(name)):
        return column.rename_categories([_level(name, one, held, inputs) for one in levels])
    return column


def _level(name: Label, key: Label, held: str, inputs: "Inputs") -> object:
    """The date, period or bin that a category's key stands for. A new one may be any text."""
    import pandas as pd

    text = str(key)
    try:
        if held == "periods":
            return pd.Period(text, inputs.frequencies[name])
        if held == "bins":
            ends = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}[text[0] + text[-1]]
            return pd.Interval(*pd.to_numeric(text[1:-1].split(",")), ends)
        moment = pd.Timestamp(text, tz="UTC").tz_convert(inputs.zones.get(name))
        return moment.date() if held == "days" else moment
    except (ValueError, LookupError, TypeError):
        example = "(1, 2]" if held == "bins" else "2024-01-31T09:30"
        raise InputError(
            "X", f"has {key!r} in the column {name!r}. Write its categories like {example}."
        ) from None


def _texts(name: Label, cells: Cells, inputs: "Inputs") -> "pd.Series | Cells":
    import pandas as pd

    filled = np.where(pd.isna(cells), np.nan, cells)
    if name in inputs.subtypes:
        return filled
    is_nullable = _is_nullable(name, inputs) or inputs.library != "pandas"
    return pd.Series(filled, dtype="string" if is_nullable else str).array


_TYPES = {
    "number": _numbers,
    "boolean": _booleans,
    "date": _dates,
    "category": _categories,
    "text": _texts,
}
