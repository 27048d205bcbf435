"""Open a file, a folder or a pipe as rows that are read on demand."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from coverset._tables.parsers import WEEKDAY
from coverset._tables.readings import Convention, Kind, Parsed
from coverset.cli.cells import parsed, without_units
from coverset.cli.layout import Layout, find_layout
from coverset.cli.lines import is_regular, regular_copy
from coverset.cli.totals import refuse_totals
from coverset.cli.unpacking import FILE_OPTIONS, FileOptions, as_utf8, starts_with, unpacked

if TYPE_CHECKING:
    from coverset.cli.columnar import Columnar

ROW = "\x00row"
"""The column that carries each row's number while a file is read."""
_HEAD_ROWS = 1000
_TELLING: dict[Kind, str] = {  # a quick test for the cells that may fit one convention alone
    "number": r"[.,](\d\d?|\d{4,})(\D|$)|\b0[.,]|\d{4}[.,]|[.,].*[.,]",
    "date": rf"^\s*{WEEKDAY}?(\d\d?[-/])?(1[3-9]|[23]\d)[-/]",
}


@dataclass
class Source:
    """A `columnar` table, or text with a `layout`, whose cells stay text until asked for."""

    path: Path
    name: str
    decimal: Convention | None
    layout: Layout | None = None
    columnar: "Columnar | None" = None
    _shown: dict[tuple[str, Kind, bool], Convention] = field(default_factory=dict)

    @classmethod
    def open(
        cls,
        path: Path,
        expects: Iterable[str | None] = (),
        decimal: Convention | None = None,
        series: Iterable[str] = (),
        known: Collection[str] = (),
    ) -> "Source":
        """The table at `path`. Its content tells its format, and its name does not.

        Where the columns `series` name a row's series, one may be the sum of others. It needs no
        second row to show that if its name is `known`.
        """
        name = "standard input" if str(path) == "-" else str(path)
        path = unpacked(path, name)
        if path.is_dir() or starts_with(path, b"PAR1|ARROW1|FEA1"):
            from coverset.cli.columnar import Columnar

            self = cls(path, name, decimal, columnar=Columnar.open(path, name))
        else:
            path = as_utf8(path, name)
            layout = find_layout(path, name, filter(None, expects))
            if not is_regular(path, layout):
                path = regular_copy(path, name, layout)
            self = cls(path, name, decimal, layout)
        if not FILE_OPTIONS.get(FileOptions()).keep_totals:
            with self.reading():
                refuse_totals(self, self.head.drop(ROW), self.scan().drop(ROW), series, known)
        return self

    def scan(self) -> pl.LazyFrame:
        """The rows, numbered in `ROW` as a spreadsheet shows them."""
        if self.columnar is not None:
            return self.columnar.rows.with_row_index(ROW, 1)
        assert self.layout is not None
        rows = pl.scan_csv(
            self.path,
            separator=self.layout.separator,
            skip_lines=self.layout.lines_above,
            infer_schema=False,
            glob=False,
            with_column_names=self.layout.column_names,
        )
        return rows.with_row_index(ROW, self.layout.lines_above + 2)

    def row_estimate(self) -> float:
        """About how many rows there are, without reading them."""
        if self.columnar is not None:
            return self.columnar.count
        assert self.layout is not None
        return self.path.stat().st_size / self.layout.row_bytes

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn the reader's errors into one line."""
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            if self.layout is not None:
                regular_copy(self.path, self.name, self.layout)  # names the line, if one is wrong
            raise ValueError(f"{self.name}: {str(error).splitlines()[0]}") from error

    @cached_property
    def head(self) -> pl.DataFrame:
        """The first rows."""
        with self.reading():
            return self.scan().head(_HEAD_ROWS).collect()

    @property
    def is_short(self) -> bool:
        """Whether the `head` is all of it."""
        return len(self.head) < _HEAD_ROWS

    def shown(self, column: str, kind: Kind, *, has_units: bool = False) -> Convention:
        """The convention that a column's first rows show. If they are doubtful, the rest decide.

        A stream cannot start another scan, so the first call must come before it, on `head`.
        """

        def read(cells: pl.Series) -> Parsed:
            return parsed(without_units(cells) if has_units else cells, kind)

        if (key := (column, kind, has_units)) not in self._shown:
            cells = self.head[column].cast(pl.String)
            if (found := read(cells)).is_marked and not found.shown:
                texts = self.scan().select(pl.nth(self.head.get_column_index(column)).cast(str))
                telling = texts.filter(pl.first().str.contains(_TELLING[kind])).head(_HEAD_ROWS)
                with self.reading():
                    found = read(pl.concat([cells, telling.collect().to_series()]))
            self._shown[key] = found.shown
        return self._shown[key]

    @property
    def usual_mark(self) -> Convention:
        """Files with semicolons come from places that write a decimal comma."""
        return "comma" if self.layout and self.layout.separator == ";" else "point"

    def output_mark(self) -> Convention:
        """The decimal mark of the columns that were read or, with semicolons, of the others."""
        marks = [mark for key, mark in self._shown.items() if key[1:] == ("number", False)]
        if not any(marks) and self.usual_mark == "comma":
            marks = [parsed(cells, "number").shown for cells in self.head.drop(ROW)]
        return self.decimal or max(
            (mark for mark in marks if mark), key=marks.count, default="point"
        )
