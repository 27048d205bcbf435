"""Find when each row happened: from a date, or from years and periods written as numbers."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from coverset._core.arrays import Floats
from coverset._core.errors import InputError, listed, warn
from coverset._core.frames import is_pandas
from coverset._core.types import Label
from coverset._storage.saveable import Saveable
from coverset._tables.columns import Cells, Columns, Texts, cells_of
from coverset._tables.parsers import as_days, as_moments
from coverset._tables.periods import frequency_of, starts_of
from coverset._tables.readings import RECENT_SERIALS, Reading, tell_doubt
from coverset._tables.rows import row_count
from coverset._tables.structure.survey import Column, Survey, vocabulary
from coverset._tables.years import doubt_of_order

YEAR = 365.25
FEWEST_CYCLES = 0.7
"""How much of a season a table must span, before that can be told from a change of level."""
_FEWEST_TIMES, _FEWEST_SERIALS = 3, 10

# A birthday or a year of construction describes a row, and does not say when it happened.
_NOT_NOW = vocabulary(
    "birth birthday birthdate born dob yob death died built build blt construction constructed "
    "founded established vintage model manufacture manufactured remod remodel remodeled renovated "
    "renovation graduation graduated hire hired joined expiry expiration expires maturity due "
    "earliest first since until age"
)
_YEARS = vocabulary("year yr fy jahr année annee anno año ano")
_MOMENTS = vocabulary("date datetime timestamp datum fecha yyyymm yyyymmdd yearmonth yearmon")
_PERIODS = vocabulary("time t ts ds period step timestep wave round season hour")
_FILLERS = vocabulary("num number no nr index idx id block of the unix epoch")
# The parts of a year: their names, their highest value, and the days in one.
_PARTS = {
    "month": (vocabulary("month mo mon mnth monat mois mes"), 12, YEAR / 12),
    "quarter": (vocabulary("quarter qtr"), 4, YEAR / 4),
    "week": (vocabulary("week wk"), 53, 7.0),
    "day": (vocabulary("day"), 31, 0.98),  # so that the 31st stays within its month
}
_PART_WORDS = frozenset().union(*(words for words, _, _ in _PARTS.values()))
CALENDAR_WORDS = _YEARS | _MOMENTS | _PERIODS | _PART_WORDS
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_PERIOD = re.compile(r"(?i)(?:fy)?(?=.*\b((?:1[6-9]|20)\d\d)(?!\d))(?:.*?([qmw])(\d\d?)(?!\d))?")


@dataclass(eq=False, repr=False)
class Clock(Saveable, tag="Clock"):
    """How to read each row's time: in days since 1970, or as a count of periods.

    Attributes
    ----------
    places, names, units, readings
        Of each column that holds a part of it. With none, it is a pandas index of dates.
    last : float
        The latest known time. `last_spelled` writes it as the table did.
    has_blanks : bool
        Whether a known row had no time. If none did, a new row without one comes just after all.
    """

    places: list[int]
    names: list[Label]
    units: list[str]
    readings: list[Reading | None]
    last: float = math.inf
    last_spelled: str = ""
    has_blanks: bool = False

    @classmethod
    def learn(cls, X: object, columns: list[Column], units: list[str]) -> tuple[Self, Floats]:
        """The clock, and each row's time, `filled`."""
        parts = ([getattr(one, part) for one in columns] for part in ("place", "name"))
        self = cls(next(parts), next(parts), units, [one.reading for one in columns])
        times = self.filled(given := self.read(X))
        self.has_blanks = bool(np.isnan(given).any())
        self.last, row = float(times.max()), slice(times.argmax(), times.argmax() + 1)
        self.last_spelled = str(as_moments(times[row])[0].astype("M8[s]")).removesuffix("T00:00:00")
        if columns and units[0] not in ("date", "seconds", "milliseconds"):
            cells = (Columns(X)[place][row] for place in self.places)
            self.last_spelled = "-".join(Texts.of(None, cell).texts[0] for cell in cells)
        return self, times

    @staticmethod
    def filled(times: Floats) -> Floats:
        """Known rows' times, with the earliest in place of a blank or a wild one, such as 9999."""
        if not len(known := times[~np.isnan(times)]):
            return np.zeros(len(times))
        low, high = np.quantile(known, [0.02, 0.98], method="nearest")
        is_sound = abs(times - (low + high) / 2) <= 1.5 * (high - low or np.ptp(known))
        return np.where(is_sound, times, times[is_sound].min())

    @property
    def is_calendar(self) -> bool:
        """Whether its times are days, so that they have seasons."""
        return self.units != ["count"]

    def read(self, X: object) -> Floats:
        """Each row's time, or NaN."""
        if not self.places:
            index = _dated_index(X)
            return np.full(row_count(X), np.nan) if index is None else as_days(index)
        table = Columns(X)
        parts = zip(self.places, self.names, self.units, self.readings, strict=True)
        return np.asarray(sum(_days(name, table[k], unit, own) for k, name, unit, own in parts))

    def distances(self, X: object) -> Floats:
        """How long after the last known time each row comes. It is 0 for all the other rows."""
        gaps = self.read(X) - self.last
        return np.where(np.isnan(gaps), 0.0 if self.has_blanks else 1e-6, gaps).clip(0)

    def __str__(self) -> str:
        return listed(self.names) if self.names else "the index"


def _days(name: Label, cells: Cells, unit: str, reading: Reading | None) -> Floats:
    """What one column adds to each row's time."""
    if reading is None:
        column = Texts.of(name, cells)
        values = np.array([_spelled(text, unit) for text in column.texts])[column.codes]
    else:
        values = reading.read(name, cells, None)
    return _in_days(np.where(np.isfinite(values), values, np.nan), unit)


def _in_days(values: Floats, unit: str) -> Floats:
    if unit in _PARTS:
        return (values - 1) * _PARTS[unit][2]
    if unit in ("yyyymmdd", "yyyymm"):
        digits = values if unit == "yyyymmdd" else values * 100 + 1
        months = (digits // 10_000 - 1970) * 12 + digits // 100 % 100 - 1
        return months * YEAR / 12 + (digits % 100 - 1) * _PARTS["day"][2]
    if unit in ("year", "period"):
        return (values - 1970) * YEAR
    return values / {"seconds": 86_400, "milliseconds": 86_400_000}.get(unit, 1)


def _spelled(text: str, unit: str) -> float:
    """The number of a month such as "March" or a quarter "Q3", or the year of "2024-Q3"."""
    if unit != "period":
        if (start := text[:3].lower()) in _MONTHS.split():
            return _MONTHS.index(start) / 4 + 1
        return float(found[0]) if (found := re.search(r"\d+", text)) else math.nan
    if len(text) > 10 or not (found := _PERIOD.match(re.sub(r"(?<=\d)(?=[A-Za-z])", " ", text))):
        return math.nan
    year, letter, part = found.groups()
    return int(year) + ((int(part) - 1) / {"q": 4, "m": 12, "w": 53}[letter.lower()] if part else 0)


def _dated_index(X: object) -> Cells | None:
    if not is_pandas(X):
        return None
    index = starts_of(X.index) if frequency_of(X.index) else X.index
    return cells_of(index) if index.dtype.kind == "M" else None


def _unit(column: Column) -> str | None:
    """How a column would tell the time by itself, judged by its values alone."""
    if column.kind == "text":
        texts = [text for text in column.texts.texts[:200] if text]
        return "period" if texts and all(_spelled(text, "period") > 0 for text in texts) else None
    if column.kind == "date" or not len(values := column.distinct):
        return "date"

    def within(low: float, high: float, values: Floats = values) -> bool:
        return bool(low <= values.min() and values.max() <= high)

    tests = {
        "year": within(1600, 2200),
        "yyyymm": within(1600e2, 2200e2) and within(1, 12, values % 100),
        "yyyymmdd": within(1600e4, 2200e4) and within(1, 12, values // 100 % 100),
        "seconds": within(1e8, 5e9),
        "milliseconds": within(1e11, 5e12),
    }
    return next((unit for unit, holds in tests.items() if holds), "count")


def _part(column: Column) -> str | None:
    """Which part of a year a column holds, if any."""
    for unit, (words, most, _) in _PARTS.items():
        if column.is_named(words) and column.kind != "date" and _unit(column) != "period":
            values = _days(column.name, column.cells, unit, column.reading) / _PARTS[unit][2] + 1
            if 0 <= np.fmin.reduce(values) <= np.fmax.reduce(values) <= most + 0.5:
                return unit
    return None


def _with_parts(year: Column, columns: list[Column]) -> tuple[list[Column], list[str]]:
    """A year, with the month and day, or the quarter or week, whose names differ by that alone."""
    rest = set(year.words) - _YEARS
    alike = (one for one in columns if len(set(one.words) - rest) == 1)
    parts = {unit: one for one in alike if (unit := _part(one))}
    units = [unit for unit in _PARTS if unit in parts and unit != "day"][:1]
    units += ["day"] * (units == ["month"] and "day" in parts)
    return [year, *(parts[unit] for unit in units)], ["year", *units]


def _counts_periods(column: Column) -> bool:
    """Whether a column's name and values are those of a counter, and not a cycle or a duration."""
    words, steps = set(column.words), np.diff(column.distinct)
    if not (words - _FILLERS and words <= CALENDAR_WORDS | _FILLERS) or not len(steps):
        return False
    is_cycle = "of" in words or _part(column) or (words & {"hour", "season"} and len(steps) < 24)
    # A loan's term has favourites, such as 36 and 48 months. Periods in a row are alike in size.
    sizes = np.bincount(column.codes)[: len(column.distinct)]
    if len(steps) >= 4 and np.median(abs(np.diff(np.log(sizes)))) > np.log(4):
        return False
    return not is_cycle and (column.is_whole or bool(np.ptp(steps) < 0.01 * steps.min()))


def _doubt_of_order(column: Column) -> str | None:
    is_text = column.cells.dtype.kind in "OU" and column.kind != "number"
    return doubt_of_order(column.texts.texts) if is_text else None


def find_clock(survey: Survey) -> tuple[Clock, Floats] | None:
    """The likeliest clock of a table, with each row's time. Dates come before numbers.

    Of several dates it takes the latest, as an order follows a sign-up.
    """
    columns = [one for one in survey.columns if not one.is_named(_NOT_NOW)]
    found: list[tuple[tuple[int, float], list[Column], list[str]]] = []
    if _dated_index(survey.X) is not None:
        found.append(((3, 0), [], []))
    for column in columns:
        if column.kind != "date" and not column.is_named(CALENDAR_WORDS):
            continue
        if doubt := _doubt_of_order(column):  # a user's own model would not say it
            tell_doubt(column.texts, doubt, warn)
        if np.isnan(column.values).mean() > 0.2 or (unit := _unit(column)) is None:
            continue
        middle = float(np.nanmedian(column.values))
        if column.is_named(_YEARS) and (unit == "year" or set(column.words) <= _YEARS):
            parts, units = _with_parts(column, columns)
            found.append(((1, middle + 1e4 * len(parts)), parts, units))
        elif unit != "count":
            found.append(((2 + (unit == "date"), middle), [column], [unit]))
        elif _counts_periods(column):
            found.append(((0, len(column.distinct)), [column], [unit]))
    for _, parts, units in sorted(found, key=lambda one: one[0], reverse=True):
        clock, times = Clock.learn(survey.X, parts, units)
        if len(np.unique(times)) >= _FEWEST_TIMES:
            return clock, times
    return None


def possible_serials(survey: Survey) -> list[Label]:
    """The columns of numbers that could all be a spreadsheet's dates, or as well be amounts."""
    first, last = RECENT_SERIALS
    return [
        one.name
        for one in survey.columns
        if one.kind == "number"
        and not one.is_named(_NOT_NOW)
        and len(one.distinct) >= _FEWEST_SERIALS
        and first <= one.distinct[0] <= one.distinct[-1] < last
    ]


def named_clock(survey: Survey, wanted: Label | Sequence[Label]) -> tuple[Clock, Floats]:
    """The clock in one column, or in a year and its parts."""
    first, *others = columns = survey.named("time", wanted)
    if doubt := _doubt_of_order(first):
        raise InputError("time", f"names {first.name!r}, where {doubt}")
    units = [_unit(first)] if not others else ["year", *map(_part, others)]
    if None in units:
        raise InputError(
            "time",
            f"names {listed([one.name for one in columns])}, which tells no time. Name one column "
            'of dates or numbers, or a year and its parts, such as ["year", "month"].',
        )
    clock, times = Clock.learn(survey.X, columns, [str(unit) for unit in units])
    if np.ptp(times) == 0:
        raise InputError("time", f"names {clock}, which holds a single time. Leave it out.")
    return clock, times
