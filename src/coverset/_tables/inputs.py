"""The columns that an estimator learnt from, so that later tables are matched to them by name."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Self, TypeVar, cast

import narwhals.stable.v2 as nw
import numpy as np

from coverset._core.frames import as_frame, is_pandas
from coverset._core.types import Label
from coverset._storage.saveable import Saveable
from coverset._tables.amounts import decimal_mark
from coverset._tables.column_types import ZONE, Gap, Holder, Kind, LevelType, Subtype, type_of
from coverset._tables.columns import Texts, cells_of, declared_categories
from coverset._tables.fitted_types import fitted_frame
from coverset._tables.readings import Convention, Reading
from coverset._tables.records import Records, plain_columns, read_records
from coverset._tables.rows import Rows, column_count, column_names, column_places, take_columns
from coverset._tables.years import Years

Fact = TypeVar("Fact")

# What pandas' reader makes null, and Polars' does not.
_NULLS = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "None", "NULL", "null"]


@dataclass(eq=False)
class Inputs(Saveable, tag="Inputs"):
    """The shape of the table that an estimator was fitted on, to rebuild one like it from a file.

    Attributes
    ----------
    width : int or None
        The number of columns, or None if the rows are not a table.
    names, kinds, library
        For a frame: each column's name and type, and "pandas" or another library's name.
    levels : dict
        The categories that each categorical type lists, in order, as some models read their codes.
    blanks : list of str or None
        Ways to write a missing value, such as "NA", that the frame never held as text, because
        its reader had made them null. None if it came from `coverset fit`, which tidies text.
    conventions : dict
        What came first in each column of dates in text, and a file's decimal mark for a column.
    amounts : dict
        The columns of amounts, such as 1.5 kg, and the decimal mark of each, if it had any marks.
    years : dict
        How two-digit years are read in each column of dates.
    percent_points : bool
        Whether 5% in a file is 5, and not 0.05.
    subtypes, zones : dict
        What else a model may rely on in a column's type, and the time zone of a column of times.
    holders, gaps, level_types : dict
        How pandas held a column, what stood for a blank in it, and what its categories were.
    frequencies : dict
        That of each column of pandas' periods.
    counts_periods : bool
        Whether a file's periods were text of their bare counts, as 216 is of 2024Q1.
    unused : list
        The columns that a user's model was seen to drop.
    optional : list
        The columns that nothing reads, so that a new table may lack them. It is not saved.
    """

    width: int | None
    names: list[Label] | None = None
    kinds: list[Kind] | None = None
    library: str | None = None
    levels: dict[Label, list[Label]] = field(default_factory=dict)
    blanks: list[str] | None = None
    conventions: dict[Label, Convention] = field(default_factory=dict)
    percent_points: bool = False
    subtypes: dict[Label, Subtype] = field(default_factory=dict)
    zones: dict[Label, str] = field(default_factory=dict)
    unused: list[Label] = field(default_factory=list)
    years: dict[Label, Years] = field(default_factory=dict)
    holders: dict[Label, Holder] = field(default_factory=dict)
    gaps: dict[Label, Gap] = field(default_factory=dict)
    level_types: dict[Label, LevelType] = field(default_factory=dict)
    frequencies: dict[Label, str] = field(default_factory=dict)
    counts_periods: bool = False
    amounts: dict[Label, Convention] = field(default_factory=dict)
    optional: list[Label] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if not all(map(ZONE.fullmatch, self.zones.values())):
            raise ValueError("A time zone must be a name or an offset.")

    @classmethod
    def of(cls, X: object) -> Self:
        """Describe `X`."""
        names = column_names(X) or []
        column_places("X", names, names)
        if (frame := as_frame(X)) is None:
            return cls(column_count(X))
        types = [type_of(column) for column in frame.iter_columns()]
        self = cls(len(types), names, [one.kind for one in types], frame.implementation.value)
        self.subtypes = _by_name(names, [one.subtype for one in types])
        self.zones = _by_name(names, [one.zone for one in types])
        self.holders = _by_name(names, [one.holder for one in types])
        self.gaps = _by_name(names, [one.gap for one in types])
        self.level_types = _by_name(names, [one.level_type for one in types])
        self.frequencies = _by_name(names, [one.frequency for one in types])
        held = set()
        for name, column, own in zip(names, frame.iter_columns(), types, strict=True):
            if levels := declared_categories(column.to_native()):
                self.levels[name] = levels
            elif column.dtype in (nw.Date, nw.Datetime):
                self.years[name] = Years.of_moments(column.drop_nulls().to_numpy())
            elif own.kind == "date" and own.holder == "objects" and own.subtype != "duration":
                days = Texts.of(name, cells_of(column.to_native())).texts
                self.years[name] = Years.of_moments(np.array([day[:10] for day in days], "M8[us]"))
            elif own.kind == "text" and own.subtype != "objects":
                distinct = column if own.subtype else column.unique(maintain_order=True)
                cells = cells_of(distinct.to_native())
                held |= {cell for cell in cells.tolist() if isinstance(cell, str)} & set(_NULLS)
                texts = Texts.of(name, cells)
                if (reading := Reading.learn(texts)) and reading.kind == "date":
                    self.conventions[name] = reading.convention
                    self.years[name] = reading.years or Years()
                elif not reading and (mark := decimal_mark(texts)) is not None:
                    self.amounts[name] = mark
        self.blanks = [blank for blank in _NULLS if blank not in held]
        return self

    def matched(self, X: Rows, owner: str, *, is_builtin: bool = False) -> Rows:
        """`X` itself if its columns are as at fit, and else those columns in their first order.

        Records become a frame like that of the fit or, for the built-in model, one of pandas.
        """
        if self.names is not None:
            if (names := column_names(X)) is not None:
                X = X if names == self.names else self._selected(X, names)
                return self._with_durations_spelled(X) if is_builtin else X
            if (records := self._records(X)) is not None:
                index = [X.name] if is_pandas(X) and X.name is not None else None
                columns = plain_columns(records, self)
                return cast(Rows, fitted_frame(columns, self, index, is_builtin=is_builtin))
        elif type(X) is dict and self.width is None:  # the model itself takes dicts
            return cast(Rows, [X])
        if self.width is not None and (width := column_count(X)) != self.width:
            if width is None:
                raise ValueError(
                    "X must be a table, as at fit. Reshape your data: a single row is X[[0]] or "
                    "frame.iloc[[0]]. Dicts serve as rows only where the fit had column names."
                )
            raise ValueError(
                f"X has {width} features, but {owner} is expecting {self.width} features as input."
            )
        return X

    def _with_durations_spelled(self, X: Rows) -> Rows:
        """Typed durations as text, where the fit had text. They would be read as bare seconds."""
        places = [
            place
            for place, (name, kind) in enumerate(
                zip(self.names or (), self.kinds or (), strict=False)
            )
            if kind == "text" or (self.subtypes.get(name) == "duration" and name in self.holders)
        ]
        if not places or (is_pandas(X) and all(dtype.kind != "m" for dtype in X.dtypes)):
            return X
        if (frame := as_frame(X)) is None:
            return X
        for column in (frame[:, place] for place in places):
            if column.dtype == nw.Duration:
                seconds = cells_of(column.to_native()).tolist()
                texts = [str(timedelta(seconds=one)) if one == one else None for one in seconds]
                frame = frame.with_columns(
                    nw.new_series(column.name, texts, backend=frame.implementation)
                )
        return cast(Rows, frame.to_native())

    def _records(self, X: object) -> Records | None:
        """The cells of each column, if `X` is records. JSON spells every key as text."""
        names = self.names or []
        if isinstance(X, list | tuple) and not X:
            return {name: [] for name in names}
        if (is_pandas(X) and not X.index.isin(names).any()) or (records := read_records(X)) is None:
            return None
        own = {str(name): name for name in names}
        records = {own.get(str(key), key): cells for key, cells in records.items()}
        column_places("X", [*records], [name for name in names if name not in self.optional])
        return records

    def _selected(self, X: Rows, names: list[Label]) -> Rows:
        """The columns of the fit. One that is optional and absent is blank."""
        if absent := [name for name in self.optional if name not in names]:
            if is_pandas(X):
                X = X.reindex(columns=[*names, *absent]) if X.columns.is_unique else X
            elif (frame := as_frame(X)) is not None:
                blanks = (nw.lit(None, nw.Float64).alias(str(name)) for name in absent)
                X = cast(Rows, frame.with_columns(blanks).to_native())
        return take_columns(X, column_places("X", column_names(X) or [], self.names or []))


def _by_name(names: list[Label], facts: list[Fact | None]) -> dict[Label, Fact]:
    return {name: fact for name, fact in zip(names, facts, strict=True) if fact}
