"""What every monitor shares: evidence, its alarm, its history, and the rows already counted."""

import math
import sys
from dataclasses import dataclass, field
from typing import ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from coverset._core.arrays import Floats, are_among, first_true
from coverset._core.errors import InputError
from coverset._core.plain import json_ready
from coverset._core.ranks import read_rate
from coverset._core.types import ArrayLike
from coverset._diagnostics.monitors.betting import Bets
from coverset._guarantees.guarantee import Guarantee
from coverset._storage.saveable import Saveable, State
from coverset._tables.keys import id_hashes
from coverset._tables.rows import shared_index

Cell = TypeVar("Cell", bound=np.generic)

_MOST_POINTS = 2048


@dataclass(eq=False, repr=False)
class Evidence(Saveable, tag="Evidence"):
    """A monitor's progress. `peaks` holds the highest log evidence of every `stride` steps.

    `counted` holds the hashes of the rows' ids. Where the cells of a log stand in for ids, `marks`
    holds hashes of what else was known of those rows, to tell look-alikes and edits by.
    """

    bets: Bets
    accounts: Floats  # the log wealth of each bet
    steps: int = 0
    covered: int = 0
    latest: float = 0.0
    alarm_at: int | None = None
    peaks: Floats = field(default_factory=lambda: np.empty(0))
    stride: int = 1
    counted: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    marks: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, dtype=np.int64))

    def __post_init__(self) -> None:
        if len(self.peaks) != -(-self.steps // self.stride) or np.isnan(self.accounts).any():
            raise ValueError("A monitor's history must match its steps.")

    def extend(self, path: Floats, bar: float) -> None:
        """Add the log evidence of further steps."""
        if self.alarm_at is None and path.max() >= bar:
            self.alarm_at = self.steps + first_true(path >= bar) + 1
        while self.steps + len(path) > self.stride * _MOST_POINTS:
            self.peaks = np.maximum.reduceat(self.peaks, np.arange(0, len(self.peaks), 2))
            self.stride *= 2
        whole = self.steps // self.stride
        points = np.concatenate([self.peaks[whole:].repeat(self.steps % self.stride), path])
        added = np.maximum.reduceat(points, np.arange(0, len(points), self.stride))
        self.peaks = np.concatenate([self.peaks[:whole], added])
        self.steps, self.latest = self.steps + len(path), float(path[-1])


class Monitor(Saveable):
    """A test that may be read after every row. A subclass says how to bet.

    Attributes
    ----------
    columns : dict
        Which column of a log held each input, so that the command line finds them again.
    """

    _settings: ClassVar[tuple[str, ...]]
    _described: ClassVar[tuple[str, ...]]
    _block = 2**13  # steps at a time, which fit the cache and bound the rounding in running sums

    def __init__(self, false_alarm: float) -> None:
        self.false_alarm = float(read_rate("false_alarm", false_alarm))
        self.columns: dict[str, object] = {}
        self._evidence = Evidence(Bets(), self._opening_accounts(Bets()))

    @property
    def alarm(self) -> bool:
        """Whether the evidence has ever reached `threshold`. Once raised, it stays raised."""
        return self.alarm_at is not None

    @property
    def alarm_at(self) -> int | None:
        """How many rows had been counted when the alarm was raised."""
        return self._evidence.alarm_at

    @property
    def steps(self) -> int:
        """How many rows have been counted."""
        return self._evidence.steps

    @property
    def threshold(self) -> float:
        """The evidence that raises the alarm."""
        return 1 / self.false_alarm

    @property
    def log_evidence(self) -> float:
        """The natural logarithm of `evidence`. It never overflows."""
        return self._evidence.latest

    @property
    def evidence(self) -> float:
        """The e-value now: how far bets against a healthy stream have multiplied a stake of 1."""
        is_huge = self.log_evidence >= math.log(sys.float_info.max)
        return math.inf if is_huge else math.exp(self.log_evidence)

    @property
    def guarantee(self) -> Guarantee:
        """What the alarm promises."""
        raise NotImplementedError

    def history(self) -> tuple[NDArray[np.int64], Floats]:
        """Steps, and the highest log evidence since the step before. At most 2,048 are kept."""
        ends = self._evidence.stride * np.arange(1, len(self._evidence.peaks) + 1)
        return np.minimum(ends, self.steps), self._evidence.peaks.copy()

    def describe(self) -> dict[str, object]:
        """Plain facts about the monitor, with its guarantee. `coverset inspect` prints them."""
        names = (*self._described, "alarm", "alarm_at", "evidence", "log_evidence", "threshold")
        facts = {"holds": type(self).__name__, "columns": self.columns, "rows": self.steps}
        facts |= {name: json_ready(getattr(self, name)) for name in names}
        return facts | {"guarantee": self.guarantee.to_dict()}

    def _opening_accounts(self, bets: Bets) -> Floats:
        raise NotImplementedError

    def _bet(self, values: Floats) -> tuple[Floats, Floats]:
        """The log evidence after each of some values, and the accounts after the last."""
        raise NotImplementedError

    def _blocks(self, steps: int) -> list[slice]:
        return [slice(start, start + self._block) for start in range(0, steps, self._block)]

    def _advance(self, values: Floats) -> None:
        for part in self._blocks(len(values)):
            path, self._evidence.accounts = self._bet(values[part])
            self._evidence.extend(path, math.log(self.threshold))

    def _uncounted(
        self, values: NDArray[Cell], /, ids: ArrayLike | None, **given: ArrayLike
    ) -> NDArray[Cell]:
        """The values whose ids are new. Those ids count as seen from here on."""
        if ids is None:
            return values
        shared_index(**given, ids=ids)
        keys, counted = id_hashes(ids), self._evidence.counted
        order = np.argsort(keys)
        distinct = keys[order]
        if (distinct[1:] == distinct[:-1]).any():
            row = int(np.setdiff1d(np.arange(len(keys)), np.unique(keys, return_index=True)[1])[0])
            raise InputError("ids", "repeats an earlier row's. Give each row its own id.", row)
        if not len(counted):
            self._evidence.counted = distinct
            return values
        is_new = ~are_among(distinct, counted)
        self._evidence.counted = np.sort(np.append(counted, distinct[is_new]), kind="stable")
        return values.take(np.sort(order[is_new]))

    def _state(self) -> State:
        settings = {name: getattr(self, name) for name in self._settings}
        return {"settings": settings, "evidence": self._evidence, "columns": self.columns}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        monitor, evidence = cls(**state["settings"]), state["evidence"]
        if evidence.accounts.shape != monitor._opening_accounts(evidence.bets).shape:
            raise ValueError("A monitor needs an account for each of its bets.")
        monitor._evidence, monitor.columns = evidence, state["columns"]
        return monitor

    def __repr__(self) -> str:
        status = "no alarm" if self.alarm_at is None else f"ALARM at row {self.alarm_at:,}"
        return (
            f"{type(self).__name__}({status}, {self.steps:,} rows, "
            f"evidence {self.evidence:.3g} of {self.threshold:g})"
        )
