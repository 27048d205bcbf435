"""Tell the type of a frame's column, as closely as a user's model may rely on it."""

import re
from collections import Counter
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import narwhals.stable.v2 as nw

from coverset._core.frames import is_pandas
from coverset._tables.periods import frequency_of

if TYPE_CHECKING:
    import pandas as pd
    from narwhals import Series
    from narwhals.typing import IntoSeries

Kind: TypeAlias = Literal["number", "boolean", "date", "category", "text"]
Subtype: TypeAlias = Literal[
    "integer", "single", "decimal", "day", "duration", "ordered", "mixed", "objects"
]
"""Of text, "mixed" has other values among it, and "objects" has only those, such as lists."""
Holder: TypeAlias = Literal["objects", "nullable"]
"""How pandas holds the cells, if not in their usual type."""
Gap: TypeAlias = Literal["None", "NA", "NaT", "empty"]
"""What stands for a blank, if not NaN."""
LevelType: TypeAlias = Literal["days", "times", "bins", "periods"]
"""What categories are, where their keys are only their text."""

ZONE = re.compile(r"(?!dateutil)[\w+:-]+(/[\w+-]+)*")  # pandas takes dateutil/... as a path

_SUBTYPES: dict[str, Subtype] = {"Float32": "single", "Date": "day", "Duration": "duration"}
_GAPS: dict[str, Gap] = {"NoneType": "None", "NAType": "NA", "NaTType": "NaT"}

# By what pandas infers of a column's cells.
_OBJECTS: dict[str, tuple[Kind, Subtype | None]] = {
    "string": ("text", None),
    "empty": ("text", "mixed"),
    "boolean": ("boolean", None),
    "integer": ("number", "integer"),
    "floating": ("number", None),
    "mixed-integer-float": ("number", None),
    "decimal": ("number", "decimal"),
    "date": ("date", "day"),
    "datetime": ("date", None),
    "timedelta": ("date", "duration"),
}
_LEVELS: dict[str, LevelType] = {
    "date": "days",
    "datetime64": "times",
    "interval": "bins",
    "period": "periods",
}


class ColumnType(NamedTuple):
    """A column's type. A time's `zone` is a name or an offset, and periods have a `frequency`."""

    kind: Kind
    subtype: Subtype | None = None
    zone: str | None = None
    holder: Holder | None = None
    gap: Gap | None = None
    level_type: LevelType | None = None
    frequency: str = ""


def type_of(column: "Series[IntoSeries]") -> ColumnType:
    """The type of a column or, for one of objects, that of its cells."""
    dtype, native = column.dtype, column.to_native()
    frequency = frequency_of(native)
    if is_pandas(native) and native.dtype == object:
        return _of_objects(native)._replace(frequency=frequency)
    if is_pandas(native) and native.dtype == "category":
        return _of_categories(native.dtype)._replace(frequency=frequency)
    if frequency:
        return ColumnType("text", "objects", frequency=frequency)
    own = getattr(native, "dtype", None)
    subtype = "integer" if dtype.is_integer() else _SUBTYPES.get(type(dtype).__name__)
    is_nullable = type(getattr(own, "na_value", None)).__name__ == "NAType"
    # Some versions of narwhals know no zone of pandas' with an underscore in its name.
    zone = _zone(getattr(dtype, "time_zone", None) or getattr(own, "tz", None))
    found = ColumnType("text", subtype, zone, "nullable" if is_nullable else None)
    if dtype.is_numeric():
        return found._replace(kind="number")
    if (dtype.is_temporal() and dtype != nw.Time) or zone:  # as in pandas, 13:45 is no date
        return found._replace(kind="date")
    if dtype in (nw.Categorical, nw.Enum):
        return found._replace(kind="category")
    if dtype == nw.Boolean:
        return found._replace(kind="boolean")
    if dtype != nw.String and column.null_count() < len(column):
        return found._replace(subtype="objects")
    has_empty = dtype == nw.String and not column.null_count() and (column == "").any()
    return found._replace(gap="empty" if has_empty else None)


def _of_objects(column: "pd.Series") -> ColumnType:
    from pandas.api.types import infer_dtype

    is_blank = column.isna().to_numpy()
    cells, blanks = column.to_numpy()[~is_blank], column.to_numpy()[is_blank]
    has_text = any(isinstance(cell, str) for cell in cells)
    others: tuple[Kind, Subtype] = "text", "mixed" if has_text else "objects"
    kind, subtype = _OBJECTS.get(infer_dtype(cells), others)
    gap: Gap | None = None
    if len(blanks):
        gap = _GAPS.get(Counter(map(type, blanks)).most_common(1)[0][0].__name__)
    elif (kind, subtype) == ("text", None) and (cells == "").any():
        gap = "empty"
    zone = _zone(getattr(cells[0], "tzinfo", None)) if kind == "date" else None
    return ColumnType(kind, subtype, zone, "objects", gap)


def _of_categories(dtype: "pd.CategoricalDtype") -> ColumnType:
    levels = dtype.categories
    zone, held = _zone(getattr(levels, "tz", None)), _LEVELS.get(levels.inferred_type)
    return ColumnType("category", "ordered" if dtype.ordered else None, zone, level_type=held)


def _zone(zone: object) -> str | None:
    return None if zone is None else str(zone) if ZONE.fullmatch(str(zone)) else "UTC"
