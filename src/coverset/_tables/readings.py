"""Decide what a column of text holds, and which convention it is written in.

Most cells have one reading. A doubtful one, such as 1,234 or 01/02/2024, has one under each of two
conventions, and only the other cells of its own column can tell which is meant.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from typing import Literal, Self, TypeAlias

import numpy as np

from coverset._core.arrays import Bools, Floats
from coverset._core.errors import InputError, about, listed, warn
from coverset._core.types import Label
from coverset._storage.saveable import Saveable
from coverset._tables.columns import Cells, Texts
from coverset._tables.parsers import (
    PADDED_DASH,
    SERIAL,
    WEEKDAY,
    ZERO,
    as_days,
    as_moments,
    parse_number,
)
from coverset._tables.periods import frequency_of, spelled_start, starts_of
from coverset._tables.spelling import is_blank
from coverset._tables.years import Years, find_years, may_lack_year

Kind: TypeAlias = Literal["number", "date"]
Convention: TypeAlias = Literal["", "point", "comma", "month", "day"]
"""The decimal mark, or what comes first in a date. Empty if it is not known."""
Tell: TypeAlias = Callable[[str], None] | None
"""Where remarks on a column go. With None nothing is refused, and only `respelled` is said."""

SEARCHED_CELLS = 20_000
"""The most cells of a column to give `kind_of`."""
_VOTING_CELLS = 1000
_LONGEST_VALUE = 50
_MOST_LEVELS, _FEWEST_OF_A_LEVEL, _LEAST_SHARE = 20, 3, 0.01
_RESPELLED_CELLS = 10  # so many in the other convention, and none in the saved one, are no slip

MARKED: dict[Kind, str] = {"number": "[.,]", "date": rf"^\s*{WEEKDAY}?\d\d?[^\w.]\W*\d\d?\W"}
"""The cells that the two conventions may read differently."""
DOUBTS: dict[Kind, str] = {
    "number": "could have a decimal mark or a thousands mark",
    "date": "may have the day or the month first",
}

SERIALS = "are read as a spreadsheet's dates, in which 45322 is 31 January 2024"
_DATE_NAME = re.compile(
    r"(?i).*(date|datum|fecha|timestamp).*|.*_(at|on|dt)|day|week|month|period|time|ds|dt"
)
_LETTERED = re.compile(r"(?=.*[A-Z])([A-Z]*)\d+([A-Z]*)")
RECENT_SERIALS = (32_874, 51_136)  # the years 1990 to 2039


def respelled(convention: Convention) -> str:
    """What is said of a column whose doubtful cells are read by its others, and not as at fit."""
    example = {
        "point": "4,125 is 4125 and 4.125 is a little over 4",
        "comma": "4.125 is 4125 and 4,125 is a little over 4",
        "month": "01/02/2024 is 2 January",
        "day": "01/02/2024 is 1 February",
    }
    return (
        f"has cells with two readings. Here {example[convention]}, as its other cells show. Write "
        "numbers like 1234.5 and dates like 2024-01-31, so that no row depends on the others."
    )


class Parsed:
    """The distinct cells of one column, parsed under either convention on demand.

    Without `years`, the cells themselves say how short years are read.
    """

    def __init__(
        self,
        texts: Sequence[str],
        kind: Kind,
        percent_points: bool = False,
        years: Years | None = None,
    ) -> None:
        self.texts, self.kind, self._values = texts, kind, dict[Convention, Floats]()
        self.usual: Convention = "point" if kind == "number" else "month"
        self.other: Convention = "comma" if kind == "number" else "day"
        self._parse: Callable[[str, str], float] = (
            partial(parse_number, percent_points=percent_points)
            if kind == "number"
            else (years or find_years(texts).years).parse
        )

    def holding(self, pattern: str) -> Bools:
        """Which cells match a pattern."""
        return np.fromiter(map(re.compile(pattern).search, self.texts), bool, len(self.texts))

    @cached_property
    def is_marked(self) -> bool:
        """Whether the convention can matter at all."""
        return any(map(re.compile(MARKED[self.kind]).search, self.texts))

    def strictly(self, convention: Convention) -> Floats:
        """The values under one convention, with NaN for a cell that does not follow it."""
        convention = convention if convention == self.other and self.is_marked else self.usual
        if convention not in self._values:
            values = (self._parse(text, convention) for text in self.texts)
            self._values[convention] = np.fromiter(values, np.float64, len(self.texts))
        return self._values[convention]

    def leniently(self, convention: Convention) -> Floats:
        """The one value of each cell, or if it has two, the one under `convention`."""
        if convention and self.follows(convention):
            return self.strictly(convention)
        values = np.fmin(self.strictly(self.usual), self.strictly(self.other))
        return np.where(self.doubtful, self.strictly(convention) if convention else np.nan, values)

    def follows(self, convention: Convention) -> bool:
        """Whether every cell has a value under a convention. The other then needs no parsing."""
        return not np.isnan(self.strictly(convention)).any()

    @cached_property
    def doubtful(self) -> Bools:
        """Which cells have two values."""
        usual, other = self.strictly(self.usual), self.strictly(self.other)
        return (usual < other) | (usual > other)

    def only(self, convention: Convention) -> Bools:
        """Which cells can be read under this convention alone."""
        rival = self.other if convention == self.usual else self.usual
        return np.isnan(self.strictly(rival)) & ~np.isnan(self.strictly(convention))

    @cached_property
    def shown(self) -> Convention:
        """The convention that most cells with one value follow."""
        if not self.is_marked:
            return ""
        usual, other = (int(self.only(one).sum()) for one in (self.usual, self.other))
        if usual > other:
            return self.usual
        # A stray 1,5 must not turn a column of 3.141 into thousands.
        dotted = (self.doubtful & self.holding(r"\.")).sum() if self.kind == "number" else 0
        return self.other if other > usual and other > dotted / 10 else ""

    def monthly(self, fewest: int = 13) -> Convention:
        """The convention under which all are firsts of months. 12 may be days of one January."""
        is_open = self.kind == "date" and self.is_marked
        for convention in (self.usual, self.other) if is_open else ():
            days = np.unique(self.strictly(convention)[self.holding(MARKED["date"])])
            moments = as_moments(days[~np.isnan(days)])
            if len(moments) >= fewest and (moments == moments.astype("datetime64[M]")).all():
                return convention
        return ""


def kind_of(cells: Sequence[str], name: Label = None) -> Kind | None:
    """What most of a column's filled cells hold. None stands for labels.

    Only its `name` can tell a column of a spreadsheet's dates, such as 45322, from one of numbers.
    Dec-12 and 12-Dec count as dates, until `find_years` has seen the whole column.
    """
    filled = [text for text in cells if not is_blank(text)]
    counts = Counter(text.strip() for text in filled[:: len(filled) // _VOTING_CELLS + 1])
    short = (text for text in counts if len(text) < _LONGEST_VALUE)
    texts = [text for text in short if re.search(r"\d", text) or ZERO.fullmatch(text)]
    # By the root of its count, one word that fills most cells does not outvote many numbers.
    votes, half = np.sqrt([counts[text] for text in texts]), np.sqrt([*counts.values()]).sum() / 2
    if votes.sum() <= half:
        return None
    is_code = any(re.fullmatch(r"0\d+", text) for text in texts)  # such as the postcode 02134
    is_code |= _are_lettered_codes(texts, votes / (2 * half))
    numbers = Parsed(texts, "number").leniently("point")
    if not is_code and votes @ ~np.isnan(numbers) > half:
        if _are_levels(counts, set(compress(texts, ~np.isnan(numbers)))):
            return None
        is_serial = _DATE_NAME.fullmatch(str(name).strip()) and all(
            re.match(SERIAL, text) and RECENT_SERIALS[0] <= float(text) < RECENT_SERIALS[1]
            for text in texts
        )
        return "date" if is_serial else "number"
    # The seasons 2010-11 to 2019-20 begin like months, so nearly all must be dates.
    days = Parsed(texts, "date", years=Years(is_monthly=True)).leniently("month")
    dated = votes @ (~np.isnan(days) | np.fromiter(map(may_lack_year, texts), bool))
    return "date" if not is_code and dated > max(half, 0.9 * votes.sum()) else None


def _are_levels(counts: Counter[str], numbers: set[str]) -> bool:
    """Whether a few values recur, and one that is no number is too common for a slip: 1, 2, 3+."""
    commonest = max((count for text, count in counts.items() if text not in numbers), default=0)
    return (
        len(counts) <= _MOST_LEVELS
        and commonest >= max(_FEWEST_OF_A_LEVEL, _LEAST_SHARE * counts.total())
        and bool(np.median([counts[text] for text in numbers]) >= _FEWEST_OF_A_LEVEL)
    )


def _are_lettered_codes(texts: list[str], shares: Floats) -> bool:
    """Whether many are like 1A and M10, in more ways than the amounts 12K, 3M and 1B are."""
    found = [_LETTERED.fullmatch(text) for text in texts]
    letters = {one.groups() for one in found if one}
    return len(letters) > 3 and bool(shares @ np.fromiter(map(bool, found), bool) > 0.2)


@dataclass(frozen=True)
class Reading(Saveable, tag="Reading"):
    """What was decided about a column of numbers or dates, to read all later rows by.

    Attributes
    ----------
    convention : str
        How a doubtful cell is read.
    is_assumed : bool
        Whether the convention is a default that the column gave no ground for.
    percent_points : bool
        Whether 5% is 5, and not 0.05, and a dash is never 0, as in version 1.
    years : Years or None
        How a date's two-digit year is read. With None, each batch decides.
    frequency : str
        That of a column of pandas' periods, by which a name such as 2024Q1 is read.
    """

    kind: Kind
    convention: Convention = ""
    is_assumed: bool = False
    percent_points: bool = False
    years: Years | None = None
    frequency: str = ""

    @classmethod
    def of_type(cls, cells: Cells) -> Self | None:
        """The reading of a column whose type is one of numbers, of dates or of periods."""
        if cells.dtype.kind in "biuf":
            return cls("number", "point", is_assumed=True)
        if frequency := frequency_of(cells):
            return cls("date", years=Years.of_moments(starts_of(cells)), frequency=frequency)
        return cls("date", years=Years.of_moments(cells)) if cells.dtype.kind == "M" else None

    @classmethod
    def learn(cls, column: Texts, tell: Tell = None, years: Years | None = None) -> Self | None:
        """The reading of a column, or None if it holds labels. `tell` hears of any guess.

        Without `years`, the cells themselves say how short years are read.
        """
        codes = column.codes[:: len(column.codes) // SEARCHED_CELLS + 1]
        if (kind := kind_of([column.texts[code] for code in codes.tolist()], column.name)) is None:
            return None
        if kind == "date" and years is None:
            tell_doubt(column, (found := find_years(column.texts)).doubt, tell)
            if found.lacks_years:
                return None
            years = found.years
        parsed = Parsed(column.texts, kind, years=years)
        if kind == "number":
            is_guessed = parsed.holding(",") & ~np.isnan(parsed.leniently("point"))
            reading = cls(kind, parsed.shown or "point", not is_guessed.any())
        elif not parsed.is_marked:
            return cls(kind, years=years)
        elif shown := parsed.shown or parsed.monthly():
            reading = cls(kind, shown, years=years)
            is_guessed = parsed.only("day" if shown == "month" else "month")
        else:
            is_guessed = parsed.doubtful
            is_alone = is_guessed.any() and not _is_spelled_otherwise(parsed, "month").any()
            reading = cls(kind, parsed.monthly(1) or "month", bool(is_alone), years=years)
        reading._explain(column, parsed, is_guessed, tell)
        return reading

    @property
    def is_plain(self) -> bool:
        """Whether it reads a number as itself, even from a column of objects."""
        return self.kind == "number" and self.convention != "comma"

    def read(self, name: Label, cells: Cells, tell: Tell) -> Floats:
        """Each cell's number, or its days since 1970. NaN if it is blank or something else."""
        if self.kind == "number" and cells.dtype.kind in "biuf":
            return cells.astype(np.float64, copy=False)
        if self.kind == "date" and frequency_of(cells):
            cells = starts_of(cells)
        if self.kind == "date" and cells.dtype.kind == "M" and not self.is_assumed:
            return as_days(cells)
        column = Texts.of(name, cells)
        if self.frequency:
            column = column._replace(texts=[spelled_start(t, self.frequency) for t in column.texts])
        parsed = Parsed(column.texts, self.kind, self.percent_points, self.years)
        convention = self._convention_for(column, parsed, tell)
        if tell and self.kind == "date" and parsed.holding(SERIAL).any():
            tell(f"The numbers in the column {name!r} {SERIALS}.")
        if tell and self.is_assumed and self.kind == "date":
            problem = (
                f"cannot be placed among the dates at fit, as each of those {DOUBTS[self.kind]}"
            )
            _refuse(column, _is_spelled_otherwise(parsed, self.convention), problem)
        elif self.is_assumed and parsed.holding(",").any() and not parsed.shown:
            self._explain(column, parsed, parsed.doubtful & parsed.holding(","), tell)
        values = parsed.leniently(convention)
        if tell and self.years:
            tell_doubt(column, self.years.near_the_turn(column.texts, values), tell)
        if tell and (is_stray := np.isnan(values) & ~column.flags(is_blank)).any():
            strays = [column.texts[place] for place in np.flatnonzero(is_stray)]
            remedy, first = "correct them if they are not", column.codes[0]
            if self.kind == "number" and any(map(_LETTERED.fullmatch, strays)):
                remedy += ". If the column holds codes, give it a categorical type at fit"
            elif is_stray[first] and first not in column.codes[1:]:
                remedy += ", and remove row 0 if it is a row of units"
            tell(
                f"The column {name!r} holds {self.kind}s, but also {listed(strays)}. Those cells "
                f"are read as missing; {remedy}."
            )
        values = values[column.codes]
        if self.kind == "number" and not self.percent_points and "-" in column.texts:
            dashes = np.flatnonzero(column.codes == column.texts.index("-"))  # `Texts` are trimmed
            values[dashes[cells[dashes] == PADDED_DASH]] = 0
        return values

    def _convention_for(self, column: Texts, parsed: Parsed, tell: Tell) -> Convention:
        """The saved convention, unless a batch plainly has another. That is never left unsaid."""
        saved = self.convention
        if not parsed.is_marked or (saved and parsed.follows(saved)) or not parsed.doubtful.any():
            return saved
        shown = parsed.shown or parsed.monthly()
        if saved and shown in ("", saved):
            return saved
        is_plain = parsed.only(shown).sum() >= _RESPELLED_CELLS and not parsed.only(saved).any()
        if is_plain if saved else shown:
            (tell or warn)(f"The column {column.name!r} {respelled(shown)}")
            return shown
        if tell:
            cause = ", as others of its cells are written unlike at fit" if saved else ""
            _refuse(column, parsed.doubtful, DOUBTS[self.kind] + cause)
        return saved

    def _explain(self, column: Texts, parsed: Parsed, flags: Bools, tell: Tell) -> None:
        if tell and flags.any():
            values = parsed.leniently(self.convention)[flags]
            value = f"{values[0]:.12g}"
            if self.kind == "date":
                value = f"{as_moments(values)[0].item():%d %B %Y}"
            remark = (
                f"The column {column.name!r} is text that holds {self.kind}s: "
                f"{column.texts[flags.argmax()]!r} is read as {value}. If that is wrong, convert "
                "the column first."
            )
            tell(about(f"{column.name!r} is read by {self.convention}", remark))


def tell_doubt(column: Texts, doubt: str | None, tell: Tell) -> None:
    """Pass on a doubt about a column's years, if there is one."""
    if tell and doubt:
        tell(about(f"the years of {column.name!r}", f"In the column {column.name!r}, {doubt}"))


def _is_spelled_otherwise(parsed: Parsed, convention: Convention) -> Bools:
    """Which dates are not written like 01/02/2024 under this convention."""
    is_alike = parsed.holding(MARKED["date"]) & ~np.isnan(parsed.strictly(convention))
    return ~is_alike & ~np.isnan(parsed.leniently(convention))


def _refuse(column: Texts, flags: Bools, problem: str) -> None:
    if flags.any():
        row = int(flags[column.codes].argmax())
        raise InputError(
            "X",
            f"has {column.texts[column.codes[row]]!r} in the column {column.name!r}, which "
            f"{problem}. Write numbers like 1234.5, and dates like 2024-01-31.",
            row,
        )
