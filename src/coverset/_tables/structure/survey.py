"""Read a sample of each column once, for all that looks for structure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints, is_tensor, to_numpy
from coverset._core.draws import fixed_generator
from coverset._core.frames import is_sparse
from coverset._core.types import Label
from coverset._tables.amounts import AmountColumn
from coverset._tables.columns import Cells, Columns, Texts
from coverset._tables.readings import Reading
from coverset._tables.rows import column_names, take_column, take_rows
from coverset._tables.spelling import is_blank

_MOST_ROWS, _MOST_CELLS, _MOST_COLUMNS = 30_000, 2_000_000, 1_000


@dataclass(eq=False)
class Column:
    """Some rows of one column. It has a `reading` if it holds numbers or dates."""

    place: int
    name: Label
    cells: Cells

    @cached_property
    def texts(self) -> Texts:
        return Texts.of(self.name, self.cells)

    @cached_property
    def reading(self) -> Reading | None:
        return Reading.of_type(self.cells) or Reading.learn(self.texts)

    @property
    def kind(self) -> str:
        return self.reading.kind if self.reading else "text"

    @cached_property
    def values(self) -> Floats:
        """Numbers, days since 1970, or a number for each text. A blank is NaN."""
        if self.reading:
            values = self.reading.read(self.name, self.cells, None)
            return np.where(np.isfinite(values), values, np.nan)
        return np.where(self.texts.flags(is_blank)[self.texts.codes], np.nan, self.texts.codes)

    @cached_property
    def distinct(self) -> Floats:
        """Its values, each once and ascending, without the blank."""
        return np.unique(self.values[~np.isnan(self.values)])

    @cached_property
    def codes(self) -> Ints:
        """Each value's place among the `distinct` ones. A blank comes after them."""
        return np.searchsorted(self.distinct, self.values)

    @cached_property
    def amounts(self) -> AmountColumn | None:
        return None if self.reading else AmountColumn.learn(self.texts)

    @cached_property
    def ranks(self) -> Ints | None:
        """The order of the `distinct` values, if they have one: as 9 kg and 10 kg do."""
        if self.reading:
            return np.arange(len(self.distinct))
        if not self.amounts:
            return None
        texts = np.array(self.texts.texts, dtype=object)[self.distinct.astype(np.intp)]
        return np.argsort(np.lexsort(self.amounts.encode(texts)[0].T))

    @cached_property
    def is_whole(self) -> bool:
        return self.kind == "number" and not (self.distinct % 1).any()

    @cached_property
    def words(self) -> list[str]:
        """The words of its name: "patientID" and "Patient id" both give patient, id."""
        name = self.name if isinstance(self.name, str) else "column"
        return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\dA-Z_]*", name)]

    def is_named(self, words: frozenset[str]) -> bool:
        """Whether its name has any of these words."""
        return not words.isdisjoint(self.words)


@dataclass(eq=False)
class Survey:
    """A table, and its columns on a random sample of `rows`. What is no table has no columns."""

    X: object
    rows: Ints
    columns: list[Column]

    @classmethod
    def of(cls, X: object) -> Self:
        if is_tensor(X) and "cpu" in str(getattr(X, "device", "")):
            X = to_numpy(X)
        if not _is_table(X):
            return cls(X, np.arange(0), [])
        table = Columns(X)
        places = range(min(len(table.names), _MOST_COLUMNS))
        rows = sampled(table.rows, min(_MOST_ROWS, _MOST_CELLS // max(len(places), 1)))
        table = table if len(rows) == table.rows else Columns(take_rows(X, rows))
        return cls(X, rows, [Column(place, table.names[place], table[place]) for place in places])

    def among(self, rows: Ints) -> Self:
        """The survey without the sampled rows that are not among these."""
        kept = np.isin(self.rows, rows)
        columns = [Column(one.place, one.name, one.cells[kept]) for one in self.columns]
        return type(self)(self.X, self.rows[kept], columns)

    def whole(self, place: int) -> Column:
        """A column with all its rows."""
        table = Columns(self.X)
        read = self.columns if len(self.rows) == table.rows else []
        found = next((one for one in read if one.place == place), None)
        return found or Column(place, table.names[place], table[place])

    def named(self, argument: str, wanted: Label | Sequence[Label]) -> list[Column]:
        """The whole columns that a setting names: by name in a frame, by position in an array."""
        names, found = column_names(self.X), []
        for name in wanted if isinstance(wanted, list | tuple) else [wanted]:
            take_column(self.X, name, argument)  # it refuses a name that is not there
            found.append(self.whole([*(names or range(len(Columns(self.X).names)))].index(name)))
        return found


def sampled(rows: int, most: int = _MOST_ROWS) -> Ints:
    """All of so many rows, or a random `most` of them. They ascend."""
    if rows <= most:
        return np.arange(rows)
    return np.sort(fixed_generator().choice(rows, most, replace=False))


def _is_table(X: object) -> bool:
    if isinstance(X, np.ndarray):
        return X.ndim == 2 and X.dtype.kind not in "cV"
    if isinstance(X, list):
        return all(isinstance(row, list | tuple) and len(row) == len(X[0]) for row in X)
    return not is_sparse(X) and column_names(X) is not None


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())
