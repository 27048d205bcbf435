"""The columns that rows are sliced by, their bins, and the words for a run of bins."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coverset._core.arrays import Bools, Floats, Ints, first_true
from coverset._core.errors import InputError
from coverset._core.frames import as_series, is_sparse, is_text
from coverset._core.labels import as_labels, factorize
from coverset._core.types import Label
from coverset._tables.columns import Cells, Columns, Texts, cells_of, declared_categories
from coverset._tables.identity import significant
from coverset._tables.parsers import as_moments
from coverset._tables.periods import frequency_of, starts_of
from coverset._tables.readings import Parsed, Reading, Tell
from coverset._tables.rows import column_names, column_places
from coverset._tables.spelling import is_blank

MISSING = "(missing)"
_MOST_SAMPLED = 100_000


def shown(label: object, longest: int = 80) -> str:
    """A user's label or name on one short line, with no control characters."""
    if isinstance(label, float) and label.is_integer() and abs(label) < 1e15:
        label = int(label)
    text = MISSING if label is None else str(label) or '""'
    if len(text) > longest:  # long names often differ only at one end
        text = f"{text[: longest // 2]}...{text[3 - longest // 2 :]}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers (NaN where missing), or with `labels`, each row's place among them.

    `role` is "feature", "group", "class", "time", "prediction", "width", "size", "horizon" or
    "series". Dates are whole numbers of `unit`.
    """

    name: str
    role: str
    values: NDArray[Any]
    labels: list[Label] | None = None
    unit: str | None = None

    def take(self, rows: Bools | Ints | slice) -> Self:
        """The given rows."""
        return replace(self, values=self.values[rows])

    def binned(self, bins: int) -> "Binned":
        """The column in about `bins` bins of equal count, cut at round numbers."""
        if self.labels is not None:
            return Binned(self, np.empty(0), self.values, len(self.labels), False)
        sample = self.values[:: max(1, len(self.values) // _MOST_SAMPLED)]
        sample = np.sort(sample[np.isfinite(sample)])
        edges = np.unique(sample)
        is_whole = bool((self.values == np.floor(self.values))[np.isfinite(self.values)].all())
        if len(edges) > (bins if is_whole else min(bins, len(sample) // 2)):
            edges = _rounded(
                np.unique(sample[np.linspace(0, len(sample) - 1, bins + 1, dtype=int)])
            )
            edges = np.unique(np.floor(edges) if is_whole else edges)
        edges = edges[edges < np.fmax.reduce(self.values, initial=-np.inf)]
        codes = np.where(np.isnan(self.values), len(edges) + 1, np.searchsorted(edges, self.values))
        return Binned(self, edges, codes, len(edges) + 2, is_whole)

    def spell(self, value: float) -> str:
        """One of the column's numbers or dates, as text."""
        if self.unit:
            return str(np.datetime64(int(value), self.unit)).replace("T", " ")  # type: ignore[call-overload]
        return f"{value + 0.0:,.15g}" if abs(value) >= 1e4 else f"{value + 0.0:.15g}"


def _rounded(cuts: Floats) -> Floats:
    """The inner `cuts`, each with no more digits than tell it from its neighbours."""
    if len(cuts) < 3:
        return cuts
    gaps = np.minimum(np.diff(cuts)[1:], np.diff(cuts)[:-1])
    digits = -np.floor(np.log10(gaps) - 0.3).astype(int)
    return np.array([*map(round, cuts[1:-1].tolist(), digits.tolist())])


class Binned(NamedTuple):
    """Bin i holds edges[i - 1] < value <= edges[i], and the last bin the missing values."""

    column: Column
    edges: Floats
    codes: Ints
    bins: int
    is_whole: bool

    def condition(self, first: int, stop: int) -> "Condition":
        """What the rows in the bins from `first` up to `stop` have in common."""
        if self.column.labels is not None or first == self.bins - 1:
            return Condition(self.column, code=first)
        ends = [-math.inf, *self.edges.tolist(), math.inf]
        return Condition(self.column, ends[first], ends[stop], is_whole=self.is_whole)


class Condition(NamedTuple):
    """low < value <= high or, with `code`, one label or the missing values."""

    column: Column
    low: float = -math.inf
    high: float = math.inf
    code: int | None = None
    is_whole: bool = False

    def holds(self) -> Bools:
        """Which rows meet it."""
        values = self.column.values
        if self.code is not None:
            return np.asarray(
                np.isnan(values) if self.column.labels is None else values == self.code
            )
        above = values > self.low if self.low > -math.inf else True
        return np.asarray(above & (values <= self.high))

    def label(self) -> Label:
        """The label itself, or a range in words, for a row of a table."""
        if self.code is not None:
            return None if self.column.labels is None else self.column.labels[self.code]
        spell, low, high = self.column.spell, self.low + self.is_whole, self.high
        if self.is_whole and math.isinf(high - low):  # whole numbers can name their own ends
            values = self.column.values[self.holds()]
            low, high = (values.min(), values.max()) if len(values) else (low, high)
        if low == high:
            return "unbounded" if math.isinf(low) else spell(low)
        if math.isinf(low):
            return "all" if math.isinf(high) else f"up to {spell(high)}"
        if math.isinf(high):
            return f"{spell(low)} or more" if self.is_whole else f"over {spell(low)}"
        return f"{spell(low)} to {spell(high)}"

    def __str__(self) -> str:
        name, spell = shown(self.column.name), self.column.spell
        if self.code is not None:
            label = self.label()
            return f"{name} is missing" if label is None else f"{name} = {shown(label)}"
        if self.is_whole and " to " not in (only := str(self.label())) and only[-1].isdigit():
            return f"{name} = {only}"
        if self.low == -math.inf:
            return f"{name} is given" if self.high == math.inf else f"{name} <= {spell(self.high)}"
        if self.high == math.inf:
            return f"{name} > {spell(self.low)}"
        return f"{spell(self.low)} < {name} <= {spell(self.high)}"


def read_column(name: object, role: str, values: object, tell: Tell = None) -> Column:
    """One column of numbers, dates or labels, from any library.

    Groups in text or periods stay labels.
    """
    if role != "group" and frequency_of(values):
        values = starts_of(values)
    name, series, declared = str(name), as_series(values), declared_categories(values)
    if declared is None and not is_text(values):
        values = cells = cells_of(as_labels(name, values) if series is None else values)
        if cells.dtype.kind == "M":
            return _dates(name, role, cells)
        if cells.dtype == np.float32:  # so that 0.1 reads as 0.1
            return Column(name, role, significant(cells.astype(np.float64), 7))
        if cells.dtype.kind == "f" or (cells.dtype.kind in "iu" and _fit_floats(cells)):
            return Column(name, role, cells.astype(np.float64, copy=False))
    try:
        labels, codes = factorize(name, values)
    except TypeError:
        problem = "holds lists or other containers. Leave it out, or make it numbers or labels."
        raise InputError(name, problem) from None
    if declared is not None and role != "time":  # a declared group with no rows is worth showing
        return Column(name, role, codes, list(dict.fromkeys([*labels, *declared])))
    types = {type(label) for label in labels if label is not None}
    if float in types <= {int, float} or (types == {int} and _fit_floats(np.array(labels, float))):
        return Column(name, role, np.array(labels, np.float64)[codes])
    if role == "group" or (role != "time" and str not in types):
        return Column(name, role, codes, labels)
    distinct = Texts.of(name, cells := cells_of(labels))
    column = distinct._replace(codes=distinct.codes[codes])
    reading = Reading.learn(column, tell)
    if role == "time" and (reading is None or reading.kind == "date"):
        dates = Parsed(column.texts, "date")  # with no guess at what comes first
        reading = Reading("date", dates.shown or dates.monthly())
    if reading is None:
        return Column(name, role, codes, labels)
    found = reading.read(name, cells[codes], tell)
    if (
        role == "time"
        and (is_stray := np.isnan(found) & ~column.flags(is_blank)[column.codes]).any()
    ):
        row = first_true(is_stray)
        problem = "which is no number, nor a date with one reading. Write dates like 2024-03-31."
        raise InputError("time", f"is {labels[codes[row]]!r}, {problem}", row)
    return (
        _dates(name, role, as_moments(found))
        if reading.kind == "date"
        else Column(name, role, found)
    )


def _fit_floats(whole: Cells) -> bool:
    """Whether floats hold these whole numbers exactly. Larger ones are ids."""
    return not (abs(whole.astype(np.float64)) >= 2**53).any()


def _dates(name: str, role: str, moments: Cells) -> Column:
    """Dates as whole days or, over a short span, as whole minutes or seconds."""
    missing = np.isnat(moments)
    known = moments[~missing].astype("datetime64[s]").astype(np.int64)
    span = np.ptp(known) if len(known) else 0
    is_daily = span > 60 * 86_400 or not (known % 86_400).any()
    unit = "D" if is_daily else "m" if span > 7200 else "s"
    counts = moments.astype(f"datetime64[{unit}]").astype(np.int64)
    return Column(name, role, np.where(missing, np.nan, counts), unit=unit)


def read_table(X: object) -> dict[Label, object]:
    """The columns of a frame, mapping or matrix by name. A matrix's are x0, x1 and so on."""
    if X is None or isinstance(X, Mapping):
        return dict(X or {})
    if is_sparse(X):
        raise InputError("X", "is sparse. Pass the columns worth searching as a dense table.")
    if len(shape := getattr(X, "shape", ())) > 2:
        raise InputError("X", f"must be a table, but has shape {tuple(shape)}.")
    if len(shape) == 1:
        return {getattr(X, "name", None) or "x0": X}
    table = Columns(X)
    names = column_names(X) or [name if table.is_named else f"x{name}" for name in table.names]
    return dict(zip(names, map(table.native, column_places("X", names, names)), strict=True))
