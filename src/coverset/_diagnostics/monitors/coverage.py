"""Watch whether intervals or sets still cover as often as they promise."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import ClassVar, Self

import numpy as np

from coverset._core.arrays import Floats, to_numpy
from coverset._core.checks import as_vector, read_count, require
from coverset._core.errors import InputError
from coverset._core.ranks import Level, read_rate
from coverset._core.types import ArrayLike
from coverset._diagnostics.monitors.betting import Bets, from_every_start, log_total
from coverset._diagnostics.monitors.monitor import Monitor
from coverset._guarantees.guarantee import Guarantee
from coverset._rules.cells import independent_rows
from coverset._rules.rule import rows_needed

_BISECTIONS = 44
_FEWEST_ROWS = 99

LONG_RUN = (
    "is for the long run alone. A stream's misses come in runs by design, so they would raise "
    "false alarms."
)


class CoverageMonitor(Monitor, tag="CoverageMonitor"):
    """Raise an alarm when coverage falls short. It may be read after every row, for ever.

    The evidence is a mixture of likelihood ratios for a higher miss rate, over several rates and
    over every row at which it could begin. The alarm rests on Ville's (1939) inequality.

    Parameters
    ----------
    alpha : float
        The miss rate that was promised.
    false_alarm : float
        The most that the chance may be of ever raising an alarm on a healthy stream.
    calibration_rows : int, optional
        How many rows calibrated the intervals or sets. One calibration set misses a little more or
        less than `alpha` for ever, and the monitor allows for that. By default it allows for as few
        as 99 rows, so the true number makes it quicker. With `math.inf` it allows nothing.
    cells : int
        How many groups or classes have thresholds of their own, each on at least
        `calibration_rows`. The luck of the worst is allowed for, as its rows may come together.

    Attributes
    ----------
    tolerated : float
        The highest miss rate that counts as healthy.

    Examples
    --------
    >>> monitor = CoverageMonitor(alpha=0.1, false_alarm=0.05)
    >>> monitor.update([True] * 50).alarm, monitor.update([False] * 12).alarm
    (False, True)
    """

    _settings = ("alpha", "false_alarm", "calibration_rows", "cells")
    _described: ClassVar[tuple[str, ...]] = (*_settings, "tolerated", "coverage", "coverage_bounds")

    def __init__(
        self,
        *,
        alpha: float = 0.1,
        false_alarm: float = 0.05,
        calibration_rows: float | None = None,
        cells: int = 1,
    ) -> None:
        super().__init__(false_alarm)
        self.cells = read_count("cells", cells)
        level, risk = Level(read_rate("alpha", alpha)), self.false_alarm / 2 / self.cells
        self.alpha = self.tolerated = float(level.alpha)
        if calibration_rows is None:
            # More rows can be unluckier, up to the next size at which the level falls on a rank.
            fewest = max(_FEWEST_ROWS, level.rows_needed())
            sizes = fewest, math.ceil(math.ceil((fewest + 1) * level.alpha) / level.alpha) - 1
            calibration_rows = max(sizes, key=lambda rows: _unlucky_miss_rate(level, rows, risk))
        self.calibration_rows = calibration_rows
        if calibration_rows != math.inf:
            self.calibration_rows = rows = read_count("calibration_rows", calibration_rows)
            self.tolerated = _unlucky_miss_rate(level, rows, risk)

    @classmethod
    def of(cls, guarantee: Guarantee, *, false_alarm: float = 0.05) -> Self:
        """The monitor for a result's `guarantee`, which knows the level and the rows behind it."""
        if not isinstance(guarantee, Guarantee) or not guarantee.coverage:
            raise InputError("guarantee", "must promise coverage, as `intervals.guarantee` does.")
        if guarantee.kind == "long-run":
            problem = f"{LONG_RUN} Watch its errors with an `ExchangeabilityMonitor`."
            raise InputError("guarantee", problem)
        alpha, rows = 1 - guarantee.coverage, guarantee.n
        if rows is not None:
            details = guarantee.details
            smallest = [size for name, size in details.items() if name.startswith("smallest")]
            fewest = int(min([independent_rows(rows, details), *smallest]))
            # A group too small for a finite threshold never misses.
            rows = max(fewest, Level(read_rate("alpha", alpha)).rows_needed())
        counts = [guarantee.details.get(name, 1) for name in ("groups", "classes", "clusters")]
        cells = int(math.prod(counts))
        return cls(alpha=alpha, false_alarm=false_alarm, calibration_rows=rows, cells=cells)

    def update(self, covered: ArrayLike, *, ids: ArrayLike | None = None) -> Self:
        """Count one outcome or several, oldest first, such as `intervals.contains(y)`.

        With `ids`, a row whose id was counted in an earlier call is skipped.
        """
        hits = self._uncounted(read_hits(covered), ids, covered=covered)
        self._advance(1 - hits)
        self._evidence.covered += int(hits.sum())
        return self

    def _opening_accounts(self, bets: Bets) -> Floats:
        return np.full(len(bets.odds), -np.inf)

    def _bet(self, values: Floats) -> tuple[Floats, Floats]:
        return self._bet_after(self.steps, values)

    def _bet_after(self, earlier: int, misses: Floats) -> tuple[Floats, Floats]:
        """Each payoff is linear in the miss, so it is fair for a share of misses too."""
        bets, gains = self._evidence.bets, np.array(self._evidence.bets.odds)[:, None] - 1
        log_payoffs = (np.log1p(misses * gains) - np.log1p(self.tolerated * gains)).T
        return from_every_start(log_payoffs, self._evidence.accounts, earlier, bets.head_start)

    @property
    def guarantee(self) -> Guarantee:
        """What the alarm promises."""
        clauses, details = ("monitor", "miss-rate"), {"tolerated": self.tolerated}
        return Guarantee("monitor", alpha=self.false_alarm, details=details, clauses=clauses)

    @property
    def threshold(self) -> float:
        """The evidence that raises the alarm. An unlucky calibration takes half of the risk."""
        return (1 if self.calibration_rows == math.inf else 2) / self.false_alarm

    @property
    def coverage(self) -> float:
        """The share of rows covered so far. NaN before any."""
        return self._evidence.covered / self.steps if self.steps else math.nan

    @property
    def coverage_bounds(self) -> tuple[float, float]:
        """A confidence sequence for the chance of being covered, averaged over the rows so far.

        It holds at all times at once with probability 1 - `false_alarm`, even under drift
        (Howard, Ramdas, McAuliffe and Sekhon 2021).
        """
        covered, steps = self._evidence.covered, self.steps
        test = steps, self.false_alarm / 2, np.array(self._evidence.bets.tilts)
        return _least_rate(covered, *test), 1 - _least_rate(steps - covered, *test)


def read_hits(covered: ArrayLike) -> Floats:
    """1 for each row that was covered, and 0 for a miss."""
    hits = to_numpy(as_vector("covered", covered))
    require((hits == 0) | (hits == 1), "covered", hits, "It must be True or False.")
    return hits


@lru_cache(maxsize=64)
def _unlucky_miss_rate(level: Level, rows: int, risk: float) -> float:
    """The miss rate that only a share `risk` of calibration sets exceed (Vovk 2012).

    At that rate, the chance is `risk` that so few scores lie above the threshold. The binomial is
    summed here, as SciPy takes longer to import than a log takes to watch.
    """
    if (most := rows - level.rank(rows)) < 0:
        raise InputError("calibration_rows", f"is {rows}, but {rows_needed(level)}.")
    counts = np.arange(most, max(most - 10 * math.isqrt(most) - 20, -1), -1.0)  # the rest are nil
    steps = np.cumulative_sum(np.log(counts[:-1] / (rows - counts[1:])), include_initial=True)
    ways = math.lgamma(rows + 1) - math.lgamma(most + 1) - math.lgamma(rows - most + 1) + steps

    def is_likely(rate: float) -> bool:
        logs = ways + counts * math.log(rate) + (rows - counts) * math.log1p(-rate)
        return bool(np.exp(logs).sum() >= risk)

    return _highest(is_likely, float(level.alpha), 1.0)


def _least_rate(count: int, steps: int, risk: float, tilts: Floats) -> float:
    """The least mean rate that bets on `count` events in `steps` have not ruled out."""

    def is_ruled_out(rate: float) -> bool:
        wealth = log_total(tilts * count - steps * np.log1p(rate * np.expm1(tilts)))
        return bool(wealth >= math.log(len(tilts) / risk))

    return _highest(is_ruled_out, 0.0, count / max(steps, 1))


def _highest(holds: Callable[[float], bool], low: float, high: float) -> float:
    """The highest rate at which `holds`, by bisection, or else `low`."""
    for _ in range(_BISECTIONS):
        rate = (low + high) / 2
        low, high = (rate, high) if holds(rate) else (low, rate)
    return low
