"""Summaries of a table's columns, to tell when new rows are unlike its own. They hold no row."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints
from coverset._core.types import Label
from coverset._storage.saveable import Saveable
from coverset._tables.amounts import AmountColumn
from coverset._tables.columns import Cells, Columns, Texts
from coverset._tables.readings import Reading
from coverset._tables.rows import row_count
from coverset._tables.salting import salted
from coverset._tables.structure.entities import FEWEST_ROWS_KNOWN
from coverset._tables.structure.survey import Column, Survey, sampled

FEWEST_ROWS = 20
"""Of a table or a batch, for its distribution to be judged."""
_MOST_BINS, _BUCKETS = 16, 64
_MOST_COUNTED = 10_000  # rows of a batch
_FALSE_ALARM = 1e-5  # for a batch, over all columns
_LEAST_SHIFT = 0.08  # of the rows, from some bins to others: a large batch shows any trifle


@dataclass(eq=False, repr=False)
class ColumnProfile(Saveable, tag="ColumnProfile"):
    """A column's histogram. Text is counted in a few buckets, by hash. The last bin is of blanks.

    Attributes
    ----------
    edges : ndarray
        For numbers and dates. The outer two lie just beyond the range, and none is a row's value.
    low, high : float
        A value past these is far beyond the range.
    drifts : bool
        Whether it moves with time, so that later rows are bound to differ in it.
    amounts : AmountColumn or None
        How to read text such as 12 kg, which is profiled by its numbers.
    """

    place: int
    name: Label
    reading: Reading | None
    edges: Floats
    counts: Ints
    low: float = -math.inf
    high: float = math.inf
    drifts: bool = False
    amounts: AmountColumn | None = None

    @classmethod
    def learn(cls, column: Column, rows: Bools, times: Floats | None) -> Self:
        """The range is that of all the rows, and the histogram that of the given ones."""
        if amounts := column.amounts:
            numbers = Column(column.place, column.name, amounts.numbers(column.cells))
            return replace(cls.learn(numbers, rows, times), amounts=amounts)
        self = cls(column.place, column.name, column.reading, np.empty(0), np.arange(0))
        if column.reading and len(values := column.distinct):
            known = np.sort(column.values[~np.isnan(column.values)])
            bins = min(max(len(known) // FEWEST_ROWS, 2), _MOST_BINS)
            cuts = np.unique(np.searchsorted(values, known[len(known) * np.arange(bins) // bins]))
            if len(values) <= 2 * _MOST_BINS:  # a bin for each, unless that would give a row away
                sizes = np.bincount(column.codes)[: len(values)]
                cuts = np.union1d(cuts, np.flatnonzero(sizes >= FEWEST_ROWS_KNOWN))
            ends = _outer_ends(values)
            span = float(ends[1] - ends[0])
            step = span / len(values) or abs(ends[0]) / 2 or 0.5
            between = values[cuts[1:]] / 2 + values[cuts[1:] - 1] / 2
            self.edges = np.concatenate([[ends[0] - step], between, [ends[1] + step]])
            if times is not None and span:
                self.drifts = column.kind == "date" or _is_trending(column, times)
            if span and not np.isinf(self.read(column.cells)).any():
                # Half a range further; more on the side of a long tail, and where rows are few.
                bulk = values[-1 - len(values) // 20] - values[len(values) // 20]
                halves = abs(ends[::-1] - np.median(values))
                reach = np.maximum(span / bulk / 2, span / halves / 4) * (1 + 150 / len(known))
                below, above = (span * (reach + 3 * self.drifts) + 4 * step).tolist()
                self.low, self.high = float(ends[0]) - below, float(ends[1]) + above
        self.counts = self.histogram(self.read(column.cells)[rows])
        return self

    @classmethod
    def of_time(cls, column: Column) -> Self:
        """One bin and no upper limit: a time is amiss only if it is blank or far too early."""
        low, high = _outer_ends(column.distinct).tolist()
        counts = np.bincount(np.isnan(column.values), minlength=2)
        return cls(column.place, column.name, column.reading, np.empty(0), counts, 2 * low - high)

    def read(self, cells: Cells) -> Floats:
        """Each cell's number, or its text's bucket. A blank is NaN."""
        if self.amounts:
            return self.amounts.numbers(cells)
        if self.reading:
            return self.reading.read(self.name, cells, None)
        column = Texts.of(None, cells)
        hashes = salted(column.texts, "")
        return np.where(hashes == 0, np.nan, hashes % _BUCKETS)[column.codes]

    def histogram(self, values: Floats) -> Ints:
        """How many of the values that `read` gave lie in each bin."""
        tops = self.edges if self.reading else np.arange(_BUCKETS - 1)
        # A sort is several times quicker than a search for each value. Blanks sort last.
        ends = np.sort(values).searchsorted(np.append(tops, [np.inf, np.nan]), "right")
        ends[1:] -= ends[:-1]
        return ends

    @property
    def is_constant(self) -> bool:
        """Whether all known rows are alike in it. It is then no feature, and may be left out."""
        return bool(np.count_nonzero(self.counts) == 1 and self.low == -math.inf)

    def is_lost(self, counts: Ints) -> bool:
        """Whether most rows of a histogram lie where no known row does, or are newly blank."""
        lost = counts * (self.counts == 0)
        lost[-1] = max(counts[-1] - counts.sum() * self.counts[-1] / self.counts.sum(), 0)
        return bool(lost.sum() > counts.sum() / 2)

    def differs(self, counts: Ints, risk: float) -> bool:
        """Whether a G-test finds a histogram unlike its own, and by more than a trifle."""
        if abs(counts / counts.sum() - self.counts / self.counts.sum()).sum() / 2 < _LEAST_SHIFT:
            return False
        table = np.array([self.counts, counts])
        # The test errs where a bin expects few of either sample's rows, so those bins are pooled.
        is_thin = table.sum(axis=0) * table.sum(axis=1).min() < 2 * table.sum()
        table = np.column_stack([table[:, ~is_thin], table[:, is_thin].sum(axis=1)])
        table = table[:, table.any(axis=0)]
        shares, pooled = table / table.sum(axis=1, keepdims=True), table.sum(axis=0) / table.sum()
        if abs(shares[0] - shares[1]).sum() / 2 < _LEAST_SHIFT:
            return False
        evidence = float(table[table > 0] @ np.log((shares / pooled)[table > 0]))
        return _chi_squared_tail(len(pooled) - 1, 2 * evidence) < risk


def _chi_squared_tail(freedom: int, statistic: float) -> float:
    """P(X > statistic), as a finite sum. Importing SciPy for it would slow every `predict`."""
    half, powers = statistic / 2, np.arange(freedom % 2 / 2, freedom / 2).tolist()
    terms = (math.exp(k * math.log(half) - half - math.lgamma(k + 1)) for k in powers)
    return freedom % 2 * math.erfc(math.sqrt(half)) + sum(terms)


def _outer_ends(distinct: Floats) -> Floats:
    """The range, rounded outwards by a few percent of itself, as each end is one row's value."""
    low, high = ends = distinct[[0, -1]]
    step = np.exp2(np.frexp(high - low)[1] - 5.0)
    return step * np.array([np.floor(low / step), np.ceil(high / step)]) if low < high else ends


def _is_trending(column: Column, times: Floats) -> bool:
    known = ~np.isnan(column.values)
    return bool(
        np.ptp(times[known]) and abs(np.corrcoef(column.codes[known], times[known])[0, 1]) > 0.7
    )


@dataclass(eq=False, repr=False)
class Profile(Saveable, tag="Profile"):
    """The profile of each column, and the most blanks that any known row had."""

    columns: list[ColumnProfile]
    most_blanks: int

    @classmethod
    def learn(
        cls,
        survey: Survey,
        skipped: list[int],
        counted: Bools,
        times: Floats | None,
        timed: list[int],
    ) -> Self | None:
        """`counted` marks the rows that a batch is to be like. Free text has no profile.

        `timed` are the places of the time's columns, its largest unit first.
        """
        if np.count_nonzero(counted := counted[survey.rows]) < FEWEST_ROWS:
            counted = np.ones(len(counted), bool)
        times = None if times is None else times[survey.rows]
        columns = [
            one
            for one in survey.columns
            if one.place not in skipped + timed
            and (one.reading or one.amounts or len(one.distinct) <= len(counted) / 2)
        ]
        dates = [
            one
            for one in survey.columns
            if one.place in timed[:1] and one.reading and len(one.distinct)
        ]
        if len(counted) < FEWEST_ROWS or not columns + dates:
            return None
        profiles = [ColumnProfile.learn(one, counted, times) for one in columns]
        self, columns = cls(profiles + list(map(ColumnProfile.of_time, dates)), 0), columns + dates
        values = [one.amounts.numbers(one.cells) if one.amounts else one.values for one in columns]
        blanks = [np.isnan(values[k]) for k in self._varying or range(len(columns))]
        self.most_blanks = int(np.sum(blanks, axis=0).max())
        return self

    @cached_property
    def _number_places(self) -> list[int]:
        """The places of the columns that hold numbers."""
        numbers = (one for one in self.columns if not one.amounts)
        return [one.place for one in numbers if one.reading and one.reading.is_plain]

    def read(self, table: Columns) -> Floats:
        """The values of new rows, with a row for each profiled column."""
        numbers = table.few_numbers(places := self._number_places)
        ready = {} if numbers is None else dict(zip(places, numbers.T, strict=True))
        return np.array(
            [
                ready[one.place] if one.place in ready else one.read(table[one.place])
                for one in self.columns
            ]
        )

    def is_plain_row(self, X: object) -> bool:
        """Whether `X` is one row of numbers, none blank or far. It is quick, for a lone request."""
        if type(X) is np.ndarray and len(X) == 1 and X.dtype.kind == "f":
            row = X.tolist()[0]
        elif len(places := self._number_places) < len(self.columns) or row_count(X) != 1:
            return False
        elif (numbers := Columns(X).few_numbers(places)) is not None:
            row = dict(zip(places, numbers.tolist()[0], strict=True))
        else:
            return False
        for column in self.columns:  # noqa: SIM110
            if not column.low <= row[column.place] <= column.high:
                return False
        return True

    @cached_property
    def _limits(self) -> Floats:
        return np.array([(column.low, column.high) for column in self.columns]).T[..., None]

    @cached_property
    def _known(self) -> Ints:
        return np.hstack([column.counts for column in self.columns])

    @cached_property
    def _varying(self) -> list[int]:
        return [k for k, column in enumerate(self.columns) if not column.is_constant]

    def far(self, values: Floats) -> Bools:
        """Which of the values that `read` gave lie far beyond their column's range."""
        return np.asarray((values < self._limits[0]) | (values > self._limits[1]))

    def blank(self, values: Floats) -> Bools:
        """Which rows are mostly blank, and more so than any known row."""
        values = values[self._varying] if self._varying else values
        blanks = np.isnan(values).sum(axis=0)
        return np.asarray((blanks > self.most_blanks) & (2 * blanks >= len(values)))

    def histograms(self, values: Floats, drawn_alike: Bools, others: Bools) -> Ints:
        """The bins of every column, end to end, for each of two kinds of rows.

        The rows `drawn_alike` must have the known rows' distribution. The `others`, such as later
        rows, need only lie mostly where known rows do.
        """
        rows = sampled(len(others), _MOST_COUNTED)
        pairs = list(zip(self.columns, values[:, rows], strict=True))
        counts = [
            np.hstack([column.histogram(own[kind]) for column, own in pairs])
            if kind.any()
            else 0 * self._known
            for kind in (drawn_alike[rows], others[rows])
        ]
        return np.array(counts) * len(others) // len(rows)

    def unlike(self, histograms: Ints) -> tuple[list[Label], list[Label]]:
        """Given a batch's `histograms`, the columns that are lost, and the others that differ."""
        lost, differing, risk = [], [], _FALSE_ALARM / len(self.columns)
        parts = np.hsplit(histograms, np.cumsum([len(one.counts) for one in self.columns])[:-1])
        for column, (alike, others) in zip(self.columns, parts, strict=True):
            if column.is_constant and not (alike + others)[:-1].any():
                continue
            placed = alike if column.drifts else alike + others
            if placed.sum() >= FEWEST_ROWS and column.is_lost(placed):
                lost.append(column.name)
            elif alike.sum() >= FEWEST_ROWS and column.differs(alike, risk):
                differing.append(column.name)
        return lost, differing
