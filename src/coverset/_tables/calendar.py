"""Count the steps between dates, at whatever frequency a table has."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints, distinct, first_true
from coverset._core.errors import InputError, warn
from coverset._storage.saveable import Saveable
from coverset._tables.columns import Texts, cells_of
from coverset._tables.parsers import as_moments
from coverset._tables.periods import frequency_of, starts_of
from coverset._tables.readings import Reading, tell_doubt
from coverset._tables.years import Years, doubt_of_order

_MONTH = 365.2425 / 12
# The length in days of each usual step, and of the cycle that it most often has, in steps.
_SEASONS = {3 * _MONTH: 4, _MONTH: 12, 7.0: 52, 1.0: 7}
_SLACK = 0.2  # of a step: months differ in length, and so do days when the clocks change
_MOST_SLOTS, _COMPARED = 7 * 24 * 60, 1000


def read_times(
    argument: str, name: str, values: object, years: Years | None = None
) -> tuple[Floats, bool]:
    """A column of dates as days since 1970, or of plain steps as it is; and whether it is dates.

    Without `years`, the cells themselves say how short years are read.
    """
    cells = starts_of(values) if frequency_of(values) else cells_of(values)
    if (reading := Reading.of_type(cells)) is None:
        column = Texts.of(name, cells)
        if years is None and (doubt := doubt_of_order(column.texts)):
            raise InputError(argument, f"has unclear dates in the column {name!r}: {doubt}")
        reading = Reading.learn(column, warn, years)
        if years and reading and reading.kind == "date":
            days = reading.read(name, cells_of(column.texts), None)
            tell_doubt(column, years.near_the_turn(column.texts, days), warn)
    times = reading.read(name, cells, None) if reading else np.full(len(cells), np.nan)
    if not np.isfinite(times).all():
        row = first_true(~np.isfinite(times))
        problem = f"has {str(cells[row])!r} in the column {name!r}, which is no date and no step."
        raise InputError(argument, problem, row)
    return times, reading is not None and reading.kind == "date"


def spelled(time: float, is_dated: bool) -> str:
    """A date or a step, for a message."""
    if not is_dated:
        return f"{time:.15g}"
    return str(np.datetime_as_string(as_moments(np.array(time)).astype("M8[s]"), unit="auto"))


@dataclass(frozen=True)
class Calendar(Saveable, tag="Calendar"):
    """A regular grid of dates, or of plain steps.

    Attributes
    ----------
    step : float
        The mean length of a step, in days if the times are dates.
    is_open : tuple of bool
        For each step of a week, whether it occurs, as weekends do not among business days.
        Empty if all do.
    phase : float
        When the first step of such a week falls, in days since 1970.
    """

    step: float
    is_dated: bool
    is_open: tuple[bool, ...] = ()
    phase: float = 0.0

    @classmethod
    def of(cls, times: Floats, gaps: Floats, is_dated: bool) -> Self:
        """The grid of some `times`, given a sample of the `gaps` between a series' neighbours."""
        short = np.quantile(gaps, 0.02, method="lower")
        step = float(gaps[abs(gaps / short - 1) < 1.5 * _SLACK].mean())
        if not (is_dated and step < 1 + _SLACK and (slots := round(7 / step)) <= _MOST_SLOTS):
            return cls(step, is_dated)
        step = 7 / slots if abs(slots * step / 7 - 1) < 0.01 else step
        phase = float(times.min() % step)
        is_open = np.bincount(np.rint((times - phase) / step).astype(np.intp) % slots, None, slots)
        # A few missing dates, or a history of a few days, make no weekly pattern.
        is_weekly = np.mean(is_open == 0) > 0.1 and np.ptp(times) > 18 and step == 7 / slots
        return cls(step, True, tuple((is_open > 0).tolist()) if is_weekly else (), phase)

    @classmethod
    def of_leads(cls, cutoffs: Floats, times: Floats, is_dated: bool) -> Self:
        """The grid that some cutoffs show, with the dates that were forecast from each."""
        pairs = distinct(cutoffs + 1j * times)  # sorted by cutoff, and then by time
        is_first = np.diff(pairs.real, prepend=np.nan) != 0
        gaps = pairs.imag - np.where(is_first, pairs.real, np.roll(pairs.imag, 1))
        if not len(gaps := gaps[gaps > 0]):
            return cls(1.0, is_dated)
        return cls.of(np.append(pairs.real, pairs.imag), gaps, is_dated)

    def clock(self, times: Floats) -> Floats:
        """Times in steps. A closed step counts as the last open one before it."""
        if not self.is_open:
            return times / self.step
        slots = np.rint((times - self.phase) / self.step).astype(np.intp)
        weeks, places = np.divmod(slots, len(self.is_open))
        return np.asarray(weeks * sum(self.is_open) + np.cumsum(self.is_open)[places], np.float64)

    def steps_between(self, earlier: Floats, later: Floats, *, on_grid: bool = False) -> Ints:
        """How many dates of the grid follow `earlier`, up to `later`, which is one of them.

        `on_grid` says that `earlier` is one too, though perhaps in another time zone.
        """
        steps: Floats = np.ceil(
            self.clock(later) - self.clock(earlier) - (0.5 if on_grid else _SLACK)
        )
        return steps.astype(np.intp)

    def is_other_end(self, times: Floats, others: Floats) -> bool:
        """Whether some dates name their months by the first days, and `others` by the last."""
        if not (self.is_dated and self.step > 0.95 * _MONTH and len(times) and len(others)):
            return False
        dates = (np.rint(one[:_COMPARED]).astype("M8[D]") for one in (times, others))
        days = sorted(((one - one.astype("M8[M]")).astype(np.intp) for one in dates), key=np.max)
        return bool(days[0].max() < 4 and days[1].min() > 23)

    def is_regular(self, gaps: Floats) -> bool:
        """Whether most gaps are a whole number of steps."""
        steps = gaps / self.step
        return bool(np.mean(abs(steps - np.rint(steps)) > _SLACK) < 0.25)

    @property
    def season(self) -> int:
        """The steps in a year; for days, in a week; for shorter steps, in a day. Else 1."""
        if not self.is_dated or 7 / self.step > _MOST_SLOTS + 1:
            return 1
        if self.step < 1 - _SLACK:
            per_day = round(1 / self.step)
            return int(np.resize(self.is_open or True, (7, per_day)).any(axis=0).sum())
        near = (steps for days, steps in _SEASONS.items() if abs(self.step / days - 1) < 0.05)
        return sum(self.is_open) or next(near, 1)

    def __str__(self) -> str:
        if not self.is_dated:
            return f"{self.step:.6g}"
        units = {"month": _MONTH, "day": 1.0, "hour": 1 / 24, "minute": 1 / 1440}
        fits = ((name, days) for name, days in units.items() if self.step > 0.95 * days)
        name, days = next(fits, ("second", 1 / 86_400))
        count = float(f"{self.step / days:.2g}") if name != "month" else round(self.step / days)
        return f"{count:g} {'working ' * bool(self.is_open)}{name}{'s' * (count != 1)}"
