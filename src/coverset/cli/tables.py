"""A file's columns as numbers and labels, with errors that name the file, column and row."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from coverset._core.arrays import Floats, Ints, first_true
from coverset._core.errors import InputError, listed, nearest_first, warn
from coverset._core.labels import factorize, label_keys
from coverset._core.types import Label, LabelArray
from coverset._tables.columns import cells_of
from coverset._tables.parsers import SERIAL, WEEKDAY, as_moments
from coverset._tables.readings import (
    DOUBTS,
    MARKED,
    SEARCHED_CELLS,
    SERIALS,
    Convention,
    Kind,
    kind_of,
    respelled,
)
from coverset._tables.spelling import column_key, folded, is_blank, read_labels, read_members
from coverset._tables.years import Years
from coverset.cli.cells import are_blank, parsed, read_cells, without_units, years_in
from coverset.cli.sources import ROW, Source

_INDEX = re.compile(r"|__index_level_\d+__|Unnamed: \d+|_duplicated_\d+")
_MOST_CELLS = 2_000_000_000
_FEW_CATEGORIES, _MOST_CATEGORIES = 20, 1_000
_HOUSE_NUMBER = r"^\s*\d+([ /-]?\pL|[/-]\d+)\s*$"  # 8A, 12-14
_DOUBTFUL = {  # as `Parsed.doubtful`, in bulk
    "number": r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$",
    "dotted": r"^\D*[1-9]\d{0,2}\.\d{3}\D*$",
    "date": rf"^\s*{WEEKDAY}?(0?[1-9]|1[0-2])[-/](0?[1-9]|1[0-2])[-/]",
}
_REMEDIES = {
    "number": "Correct it, or give the decimal mark with --decimal point or --decimal comma.",
    "date": "Write dates like 2024-01-31.",
}
_NO_NUMBER = "Write a number there or, if none is known, leave the cell blank."


def read_table(
    path: Path | Source,
    *,
    expects: Iterable[str | None] = (),
    decimal: Convention | None = None,
    series: Iterable[str] = (),
) -> "Table":
    """The whole table at `path`. `expects` are column names that help to find the header.

    Where the columns `series` name a row's series, one may be the sum of others.
    """
    source = path if isinstance(path, Source) else Source.open(path, expects, decimal, series)
    with source.reading():
        if (cells := source.row_estimate() * len(source.scan().collect_schema())) > _MOST_CELLS:
            raise ValueError(
                f"{source.name} has about {cells:,.0f} cells, and this command reads at most "
                f"{_MOST_CELLS:,} into memory. Give it a random sample; `predict` takes any size."
            )
        return Table.of(source, source.scan().collect()).require_rows()


class Doubt(ValueError):
    """A cell has two readings, and nothing says which is meant."""


@dataclass
class Table:
    """Rows of a file. Columns are found whatever their letter case and surrounding spaces.

    `conventions`, `years` and `percent_points` are those of a saved file, as in `Inputs`.
    """

    source: Source
    frame: pl.DataFrame
    row_numbers: pl.Series
    conventions: Mapping[Label, Convention] = field(default_factory=dict)
    percent_points: bool = False
    years: Mapping[Label, Years] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source, rows: pl.DataFrame) -> "Table":
        """Some scanned rows as a table, less the empty rows of a text file."""
        if source.layout is not None and rows[:, -1].has_nulls():
            blank = pl.exclude(ROW).str.strip_chars().fill_null("") == ""
            rows = rows.filter(~pl.all_horizontal(blank))
        return cls(source, rows.drop(ROW), rows[ROW])

    def __len__(self) -> int:
        return self.frame.height

    def require_rows(self) -> "Table":
        """This table, unless it is empty."""
        if not len(self):
            raise ValueError(f"{self.source.name} has a header but no rows.")
        return self

    def take(self, rows: Ints | slice) -> "Table":
        """The rows at the given positions."""
        return replace(self, frame=self.frame[rows], row_numbers=self.row_numbers[rows])

    @property
    def named_columns(self) -> list[str]:
        """The columns, less any that only hold a pandas index."""
        return [name for name in self.frame.columns if not _INDEX.fullmatch(name.strip())]

    def find(self, name: str) -> str | None:
        """The file's own spelling of a column's name, or None if it has no such column."""
        if name in self.frame.columns:
            return name
        wanted = column_key(name).replace('""', '"')  # Polars leaves a header's quotes doubled
        alike = [column for column in self.frame.columns if column_key(column) == wanted]
        if len(alike) > 1:
            raise ValueError(
                f"{self.source.name}: {name!r} could be {listed(alike)}. Spell it exactly."
            )
        return alike[0] if alike else None

    def column(self, name: str) -> pl.Series:
        """A column as the file holds it."""
        found = self.find(name)
        if found is None:
            raise ValueError(
                f"{self.source.name} has no column {name!r}. "
                f"Its columns are {listed(nearest_first(name, self.frame.columns), 12)}."
            )
        return self.frame[found]

    def expand(self, patterns: Iterable[str] | None) -> list[str]:
        """The columns that some names, lists such as a,b and patterns such as p_* stand for."""
        found: list[str] = []
        for pattern in patterns or ():  # cmd.exe leaves the quotes on 'p_*'
            for part in [pattern] if self.find(pattern) else pattern.strip("'").split(","):
                start, star, end = column_key(part).partition("*")
                shape = re.compile(f"{re.escape(start)}.+{re.escape(end)}", re.DOTALL)
                matches = [
                    name
                    for name in self.frame.columns
                    if star and shape.fullmatch(column_key(name))
                ]
                found += matches or [self.column(part).name]
        return list(dict.fromkeys(found))

    def error(self, name: str | list[str] | None, row: int | None, problem: str) -> ValueError:
        """An error about a column or several, or about one row of them."""
        place = [self.source.name]
        if isinstance(name, list):
            place += [f"columns {name[0]!r} to {name[-1]!r}"]
        elif name is not None:
            place += [f"column {name!r}"]
        place += [] if row is None else [f"row {self.row_numbers[row]}"]
        return ValueError(f"{', '.join(place)}: {problem}")

    @contextmanager
    def naming(self, **columns: object) -> Iterator[None]:
        """Reword the library's errors about the given arguments to name their columns and rows."""
        try:
            yield
        except InputError as error:
            name = columns.get(error.argument)
            if not isinstance(name, str | list) or "given to calibrate" in error.problem:
                raise
            what = "the value" if isinstance(name, str) else "the row"
            raise self.error(
                name, error.row, f"{'it' if error.row is None else what} {error.problem}"
            ) from error

    def kind(self, name: str, *, is_time: bool = False) -> Kind | None:
        """Whether a column is meant as numbers or dates, despite stray words. None for labels."""
        cells = self.column(name)
        if cells.dtype == pl.String:
            cells = cells.drop_nulls()
            sample = cells.gather_every(len(cells) // SEARCHED_CELLS + 1).to_list()
            kind = kind_of(sample, "date" if is_time else name)
            if kind != "date" or (self._saved_years(name) or Years()).is_monthly:
                return kind
            return None if years_in(cells).lacks_years else kind
        return (
            "date"
            if cells.dtype in (pl.Date, pl.Datetime)
            else "number"
            if cells.dtype.is_numeric()
            else None
        )

    def numbers(self, name: str, *, blank_ok: bool = False) -> Floats:
        """A column as floats. A blank is an error or, with `blank_ok`, NaN."""
        values = self._read(name, "number")
        return values if blank_ok else self._require_filled(name, values)

    def matrix(self, names: Sequence[str]) -> Floats:
        """Several columns as a matrix of floats."""
        return np.column_stack([self.numbers(name) for name in names])

    def times(self, name: str) -> Floats:
        """A column of dates or numbers, as numbers in the same order."""
        cells = self.column(name)
        if cells.dtype.is_temporal():
            return replace(self, frame=cells.to_physical().to_frame()).numbers(name)
        return self._require_filled(name, self._read(name, self.kind(name) or "date"))

    def moments(self, name: str) -> pl.Series:
        """A column that is known to tell the time, as dates or as numbers."""
        return self.typed(name, self.kind(name, is_time=True) or "date", tolerated=None)

    def values(self, name: str) -> pl.Series:
        """A column as what most of it holds: numbers, dates or labels.

        A stray word among numbers or dates is missing, with a warning. A column whose convention
        cannot be told stays text.
        """
        if (kind := self.kind(name)) is not None:
            with suppress(Doubt):
                return self.typed(name, kind, tolerated="")
        return self.categories(name)

    def categories(self, name: str) -> pl.Series:
        """A column with its text trimmed, and a warning if one category has two spellings.

        Texts that are very many or seldom repeat are names or free text, which may well differ so.
        """
        cells = self.typed(name, None)
        most = np.clip(cells.count() / 2, _FEW_CATEGORIES, _MOST_CATEGORIES)
        if cells.dtype == pl.String and len(held := cells.unique()) < most:
            self._warn_of_spellings(name, held.sort().to_list())
        return cells

    def typed(
        self, name: str, kind: Kind | None, tolerated: str | None = _HOUSE_NUMBER
    ) -> pl.Series:
        """A column as numbers, as dates or, for None, with its text trimmed. Blanks are null.

        Any other cell is an error or, if it matches the pattern `tolerated`, null with a warning.
        """
        cells = self.column(name).alias(name)
        if kind == "number":
            return pl.Series(name, self._read(name, kind, tolerated), nan_to_null=True)
        if cells.dtype != pl.String:
            return cells
        if kind == "date":
            return pl.Series(name, as_moments(self._read(name, kind, tolerated)))
        cells = cells.str.strip_chars().str.replace_all("\u00a0", " ", literal=True)
        return cells.str.normalize("NFC").replace("", None)

    def features(self, is_numeric: Mapping[str, bool]) -> pl.DataFrame:
        """Columns as the built-in models take them. They read dates in text by themselves."""
        columns = (
            self.typed(name, "number") if flag else self.categories(name)
            for name, flag in is_numeric.items()
        )
        return pl.DataFrame(columns)

    def convention(self, name: str, kind: Kind, *, has_units: bool = False) -> Convention:
        """How to read a column of text: as told, as it shows in the file, or as was saved.

        Amounts may be labels, as 1.25 beta is, so what they show comes before what is told.
        """
        source, cells = self.source, self.column(name).cast(str)
        saved = self.conventions.get(name, self.conventions.get(cells.name))
        usual = source.usual_mark if kind == "number" else ""
        if (told := source.decimal if usual else None) and not has_units:
            return told
        cells = without_units(cells) if has_units else cells
        if shown := source.shown(cells.name, kind, has_units=has_units):
            # Alone, 4.125 has a point in a file of commas, and other such cells are as at fit.
            alone = saved if saved is not None else "point" if usual == "point" else shown
            if (
                shown != (told or alone)
                and cells.str.contains(_DOUBTFUL[kind if saved is not None else "dotted"]).any()
            ):
                warn(str(self.error(name, None, f"it {respelled(shown)}")))
            return shown
        if told:
            return told
        if saved and usual in ("", saved):
            return saved
        marked = "," if usual == "point" and not saved else MARKED[kind]
        found = parsed(cells.filter(cells.str.contains(marked)), kind)
        if not found.doubtful.any():
            return usual or found.shown
        if monthly := parsed(pl.concat([source.head[cells.name].cast(str), cells]), kind).monthly():
            return monthly
        text = found.texts[first_true(found.doubtful)]
        problem = f"{text!r} {DOUBTS[kind]}. {_REMEDIES[kind]}"
        raise Doubt(str(self.error(name, cells.index_of(text), problem)))

    def mark_to_save(self, name: str) -> Convention:
        """The decimal mark of a column of numbers, if a later file may need it."""
        if (cells := self.column(name)).dtype != pl.String:
            return ""
        mark = self.convention(name, "number")
        return mark if mark == "comma" or cells.str.contains(",").any() else ""

    def years_of(self, name: str) -> Years:
        """How to read two-digit years in a column of dates: as was saved, or as it shows."""
        if saved := self._saved_years(name):
            return saved
        if (cells := self.column(name)).dtype.is_temporal():
            return Years.of_moments(cells.to_numpy())
        if (found := years_in(cells.cast(pl.String))).doubt:
            problem = str(self.error(name, None, found.doubt))
            if not found.is_ordered:
                raise Doubt(problem)
            warn(problem)
        return found.years

    def _saved_years(self, name: str) -> Years | None:
        return self.years.get(name) or self.years.get(self.column(name).name)

    def _read(self, name: str, kind: Kind, tolerated: str | None = None) -> Floats:
        cells = self.column(name)
        if kind == "number" and (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null)):
            return cells.cast(pl.Float64).to_numpy()
        if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
            raise self.error(name, None, f"it holds {cells.dtype}, not {kind}s.")
        cells = cells.cast(pl.String)
        if kind == "date" and cells.str.contains(SERIAL).any():
            warn(str(self.error(name, None, f"its numbers {SERIALS}.")))
        years = self.years_of(name) if kind == "date" else None
        values = read_cells(cells, kind, self.convention(name, kind), self.percent_points, years)
        if years and (doubt := years.near_the_turn(cells, values)):
            warn(str(self.error(name, None, doubt)))
        if np.isnan(values.min(initial=0.0)):
            rows = np.flatnonzero(np.isnan(values))
            texts = cells[rows]
            is_stray = ~are_blank(texts)
            is_fatal = is_stray if tolerated is None else is_stray & ~texts.str.contains(tolerated)
            if is_stray.any():
                place = (is_fatal if is_fatal.any() else is_stray).arg_true()[0]
                problem = f"{texts[place]!r} is not a {kind}"
                if is_fatal.any():
                    is_word = kind == "number" and not re.search(r"\d", texts[place])
                    remedy = _NO_NUMBER if is_word else _REMEDIES[kind]
                    raise self.error(name, int(rows[place]), f"{problem}. {remedy}")
                warn(str(self.error(name, int(rows[place]), f"{problem}. Such cells are missing.")))
        return values

    def _require_filled(self, name: str, values: Floats) -> Floats:
        if np.isnan(values.min(initial=0.0)):
            row = first_true(np.isnan(values))
            raise self.error(name, row, "the value is missing. Fill it in or remove the row.")
        return values

    def labels(self, name: str, known: Iterable[object] | None = None) -> LabelArray:
        """A column as labels, None where blank, matched to the `known` ones however spelled."""
        cells, codes = factorize(name, self.column(name))
        if known is None:
            labels = read_labels(cells)
            self._warn_of_spellings(name, labels)
        else:
            keys = dict.fromkeys(label_keys(known))
            labels = [
                one if one in keys or not is_blank(one) else None
                for one in read_labels(cells, keys)
            ]
        is_uniform = {type(label) for label in labels} in ({int}, {bool}, {float})
        return (np.array(labels) if is_uniform else cells_of(labels))[codes]

    def _warn_of_spellings(self, name: str, labels: list[Label]) -> None:
        """They may be one label, or as distinct as the genotypes "Aa" and "aa"."""
        spellings: dict[str, str] = {}
        for label in labels:
            if (
                isinstance(label, str)
                and (first := spellings.setdefault(folded(label).rstrip("."), label)) != label
            ):
                problem = f"{first!r} and {label!r} count as two labels. Spell one label one way."
                warn(str(self.error(name, None, problem)))
                return

    def keys(self, names: str | Iterable[str], known: Iterable[Label] | None = None) -> LabelArray:
        """The labels of one column, or a table of those of several, as `read_keys` takes them.

        `names` are as for `expand`. With several, each of the `known` keys is a tuple.
        """
        columns = self.expand([names] if isinstance(names, str) else names)
        if len(columns) == 1:
            return self.labels(columns[0], known)
        tuples = [key for key in known or () if isinstance(key, tuple) and len(key) == len(columns)]
        parts = [
            self.labels(name, [key[place] for key in tuples] or None)
            for place, name in enumerate(columns)
        ]
        is_uniform = len({part.dtype for part in parts}) == 1
        return np.stack(parts, axis=1, dtype=None if is_uniform else object)

    def label_sets(self, name: str) -> list[frozenset[Label]]:
        """A column of sets of labels, which a file holds as lists or as text."""
        cells = self.column(name)
        if cells.dtype.is_nested():
            lists, codes = [row or [] for row in cells.to_list()], np.arange(len(cells))
        else:
            texts, codes = factorize(name, cells.cast(pl.String).fill_null(""))
            lists = [read_members(str(text)) for text in texts]
        if None in lists:
            row = first_true(codes == lists.index(None))
            problem = f'{cells[row]!r} is not a list of labels, such as ["a", "b"] or a|b.'
            raise self.error(name, row, problem)
        spellings = list({label: None for members in lists for label in members})
        label_of = dict(zip(spellings, read_labels(spellings), strict=True))
        sets = [frozenset(map(label_of.__getitem__, members)) for members in lists]
        return [sets[code] for code in codes.tolist()]
