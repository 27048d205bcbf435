"""Open a CSV, TSV or Parquet file, or a pipe, as rows that are read on demand."""

import atexit
import csv
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from coverset.cli.cells import decimal_marks
from coverset.cli.layout import Layout, find_layout

ROW = "\x00row"
"""The column that carries each row's number while a file is read."""


@dataclass
class Source:
    """A file that holds a table. The cells of a text file stay text until asked for."""

    path: Path
    name: str
    layout: Layout | None
    decimal: str | None
    _marks: dict[str | None, str | None] = field(default_factory=dict)

    @classmethod
    def open(
        cls, path: Path, expects: Iterable[str | None] = (), decimal: str | None = None
    ) -> "Source":
        """Look at the start of the file. A pipe is first copied, as it can be read only once."""
        name = "standard input" if str(path) == "-" else str(path)
        if str(path) == "-" or path.is_fifo():
            with tempfile.NamedTemporaryFile(delete=False) as copy:
                atexit.register(Path(copy.name).unlink, missing_ok=True)
                with open(
                    sys.stdin.fileno() if str(path) == "-" else path, "rb", closefd=str(path) != "-"
                ) as pipe:
                    shutil.copyfileobj(pipe, copy)
            path = Path(copy.name)
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PK\x03\x04":
            raise ValueError(
                f"{name} is a workbook or an archive, not a table. Give a CSV, TSV or Parquet file."
            )
        layout = None if magic == b"PAR1" else find_layout(path, name, filter(None, expects))
        return cls(path, name, layout, decimal and {"point": ".", "comma": ","}[decimal])

    def scan(self) -> pl.LazyFrame:
        """The rows, numbered in `ROW` as a spreadsheet shows them."""
        if self.layout is None:
            return pl.scan_parquet(self.path, glob=False).with_row_index(ROW, 1)
        rows = pl.scan_csv(
            self.path,
            separator=self.layout.separator,
            eol_char=self.layout.line_end,
            skip_lines=self.layout.lines_above,
            infer_schema=False,
            glob=False,
        )
        return rows.with_row_index(ROW, self.layout.lines_above + 2)

    def row_estimate(self) -> float:
        """About how many rows there are, without reading them."""
        if self.layout is None:
            return float(self.scan().select(pl.len()).collect().item())
        return self.path.stat().st_size / self.layout.row_bytes

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn the reader's errors into one line."""
        try:
            yield
        except pl.exceptions.PolarsError as error:
            cause = self._long_row() or f": {str(error).splitlines()[0]}"
            if "utf-8" in cause.lower().replace("utf8", "utf-8"):
                cause = ' is not UTF-8 text. Save it as "CSV UTF-8" or Parquet.'
            raise ValueError(f"{self.name}{cause}") from error

    def _long_row(self) -> str | None:
        if self.layout is None:
            return None
        width = len(self.layout.header)
        with self.path.open(encoding="utf-8", errors="replace", newline="") as file:
            for number, row in enumerate(csv.reader(file, delimiter=self.layout.separator), 1):
                if len(row) > width and number > self.layout.lines_above:
                    return (
                        f", row {number}: it has {len(row)} cells but the header has {width}. "
                        f"Put quotes around cells that hold {self.layout.separator!r}."
                    )
        return None

    def mark(self, column: str | None = None) -> str | None:
        """The decimal mark that a column shows or, failing that, the file. None if neither does."""
        if self.decimal or self.layout is None:
            return self.decimal
        if column not in self._marks:
            places = [i for i, name in enumerate(self.layout.header) if column in (None, name)]
            marks = decimal_marks(
                row[i] for row in self.layout.sample for i in places if i < len(row)
            )
            if (
                len(marks) > 1
            ):  # a stray cell; the message about it is clearest under the usual mark
                marks = {"," if self.layout.separator == ";" else "."}
            self._marks[column] = marks.pop() if marks else None if column is None else self.mark()
        return self._marks[column]
