"""Read a cell of text as a number or a date under a given convention. NaN marks any other text.

Polars is not used here: once it has run, it hangs in a forked process, as under a web server.
"""

import math
import re
from datetime import UTC, date, datetime, time
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from coverset._core.arrays import Floats
from coverset._core.types import LabelArray

_CURRENCIES = "$¢€£¥￥₹₩₽₺₪₫₱฿₦₴₡₲₵₸₭₮₾៛৳₿"
_SYMBOLS = rf"[\s%{_CURRENCIES}]*"
PADDED_DASH = " -   "
"""Zero in the accounting format with no currency. Only its padding tells it from a blank."""
ZERO = re.compile(
    rf"\s*([{_CURRENCIES}]\s*[-\u2013\u2014]|[-\u2013\u2014]\s*[{_CURRENCIES}])\s*|{PADDED_DASH}"
)
"""Zero in a spreadsheet's accounting format, such as $-."""
_WORDS = {"true": 1.0, "false": 0.0, "-inf": -math.inf, "-infinity": -math.inf}
_WORDS |= dict.fromkeys(["inf", "+inf", "infinity", "+infinity"], math.inf)

# By their shape, once separators are spaces.
_DAY_FORMATS = {
    r"\d{4} \d\d? \d\d?": "%Y %m %d",
    r"(19|20)\d\d \d\d": "%Y %m",
    r"\d\d? (19|20)\d\d": "%m %Y",
    r"\d\d? \d\d? \d\d(\d\d)?": "{order} {year}",
    r"\d\d? \D+ \d\d(\d\d)?": "%d {month} {year}",
    r"\D+ \d\d? \d\d(\d\d)?": "{month} %d {year}",
    r"\D+ \d\d(\d\d)?": "{month} {year}",
}
CLOCK = re.compile(r"(?:T|[\s,]+)(\d\d?:.*?)(?: UTC)?$")
"""The time of day that may follow a date."""
WEEKDAY = r"(?i:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?[\s.,]+)"
"""The name that may come before a date, in a pattern that Polars can also use."""
MONTH_AND_NUMBER = re.compile(r"[^\W\d]+[-./,\s]+\d\d")
"""Dec-12, whose number may be a year or a day."""
QUARTER = re.compile(r"(1[6-9]|2[01])\d\d[-./ ]?[Qq][1-4]|[Qq][1-4][-./ ]?(1[6-9]|2[01])\d\d")
"""2024Q1, 2024-Q1 or Q1 2024, in a pattern that Polars can also use."""
WEEK = re.compile(r"\d{4}-\d\d-\d\d/\d{4}-\d\d-\d\d")
"""A week as pandas names it, by its first and last days."""
_MOMENT = re.compile(f"({WEEKDAY})?(.+?)(?:{CLOCK.pattern})?")
LAST_YEAR = 2068
"""The latest year that `strptime` makes of two digits."""

SERIAL = r"^\s*[2-6][0-9]{4}(\.[0-9]+)?\s*$"
"""Spreadsheets count days from 1900. These are the years 1954 to 2091."""


class NumberForm(NamedTuple):
    """How numbers are written with one decimal mark, in patterns that Polars can also use."""

    whole: re.Pattern[str]  # a cell that is a number, such as -$6,698.10, (19.64) or 5%
    rewrites: list[tuple[re.Pattern[str], str]]  # what makes a plain float of it


def _number_form(mark: str, thousands: str) -> NumberForm:
    groups = [rf"[1-9]\d{{0,2}}(?:[{one}]\d{{3}})+" for one in f"{thousands} \u00a0\u202f'\u2019"]
    groups += [r"[1-9]\d?(?:,\d\d)+,\d{3}"] * (thousands == ",")  # India's 12,34,567
    size = rf"(?:(?:\d+|{'|'.join(groups)})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    signed = rf"(?:[-+\u2212]{_SYMBOLS})?{size}|\({_SYMBOLS}{size}{_SYMBOLS}\)"
    rewrites = {r"[(\u2212]": "-", rf"[^-+\deE{mark}]": "", f"[{mark}]": "."}
    whole = re.compile(f"^{_SYMBOLS}(?:{signed}){_SYMBOLS}$")
    return NumberForm(whole, [(re.compile(old), new) for old, new in rewrites.items()])


NUMBER_FORMS = {"point": _number_form(".\uff0e", ","), "comma": _number_form(",", ".")}


def parse_number(text: str, mark: str, percent_points: bool = False) -> float:
    """The number in `text`, whose decimal `mark` is "point" or "comma".

    `percent_points` keeps the readings of version 1, in which 5% is 5 and $- is no number.
    """
    form, digits = NUMBER_FORMS[mark], text
    if not form.whole.match(text):
        is_zero = not percent_points and ZERO.fullmatch(text)
        return 0.0 if is_zero else _WORDS.get(text.strip().lower(), math.nan)
    for pattern, replacement in form.rewrites:
        digits = pattern.sub(replacement, digits)
    if "%" not in text or percent_points:
        return float(digits)
    # An exponent, unlike a division, makes 60.74% the very float that 0.6074 is.
    return float(digits) / 100 if "e" in digits.lower() else float(f"{digits}e-2")


def parse_date(
    text: str, first: str, last_year: int = LAST_YEAR, is_monthly: bool = False
) -> float:
    """Days since 1970, in UTC. `first` is "day" or "month", for a date such as 01/02/2024.

    Two digits are a year no later than `last_year`. Dec-12 is a month only if `is_monthly`, and
    never after a weekday. A quarter or a week is its first day.
    """
    try:
        moment = datetime.fromisoformat(text := text.strip())
    except ValueError:
        if len(text) > 60 or not (parts := _MOMENT.fullmatch(text)):
            return math.nan
        weekday, day, clock = parts.groups()
        is_monthly = is_monthly and not weekday
        try:
            moment = datetime.combine(_day(day, first, last_year, is_monthly), _time(clock))
        except ValueError:
            return math.nan
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp() / 86_400


def quarter_name(text: str) -> str:
    """A quarter as pandas names it, such as 2024Q1. Any other text stays as it is."""
    if not QUARTER.fullmatch(text):
        return text
    return f"{text[-4:]}Q{text[1]}" if text[0] in "Qq" else f"{text[:4]}Q{text[-1]}"


@lru_cache(2**14)
def _day(text: str, first: str, last_year: int, is_monthly: bool) -> date:
    if QUARTER.fullmatch(text):
        year, quarter = quarter_name(text).split("Q")
        return date(int(year), 3 * int(quarter) - 2, 1)
    if WEEK.fullmatch(text):
        return date.fromisoformat(text[:10])
    if not is_monthly and MONTH_AND_NUMBER.fullmatch(text):
        raise ValueError("This may be a month and a day.")
    if re.fullmatch(r"[\d\W]*\d[\s,]+\d[\d\W]*", text):
        raise ValueError("This is a list of numbers.")
    is_day_first = first == "day" or re.match(r"\d+\.", text)  # as it always is with points
    text = re.sub(r"[-./,\s]+", " ", text).replace("Sept ", "Sep ")  # as Britain shortens it
    form = next((form for shape, form in _DAY_FORMATS.items() if re.fullmatch(shape, text)), "")
    form = form.format(
        order="%d %m" if is_day_first else "%m %d",
        month="%B" if re.search(r"[^\d ]{4}", text) else "%b",
        year="%Y" if text[-4:].isdigit() else "%y",
    )
    day = datetime.strptime(text, form).date()
    return day.replace(year=last_year - (last_year - day.year) % 100) if "%y" in form else day


@lru_cache(2**14)
def _time(text: str | None) -> time:
    if text and text.upper().endswith(("AM", "PM")):
        form = "%I:%M:%S%p" if text.count(":") == 2 else "%I:%M%p"
        return datetime.strptime(re.sub(r"\s", "", text), form).time()
    return time.fromisoformat(re.sub(r"^(?=\d:)", "0", text).replace(" ", "")) if text else time()


def as_days(moments: LabelArray) -> Floats:
    """A datetime64 array as days since 1970, with NaN for a missing date."""
    since = moments.astype("datetime64[us]") - np.datetime64(0, "us")
    return np.asarray(since / np.timedelta64(1, "s") / 86_400)


def as_moments(days: Floats) -> LabelArray:
    """The inverse of `as_days`."""
    return np.round(days * 86_400e6).astype("datetime64[us]")
