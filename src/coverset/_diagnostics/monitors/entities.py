"""Watch coverage in a log whose rows come entity by entity, and miss together."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints, to_numpy
from coverset._core.checks import as_vector
from coverset._core.types import ArrayLike
from coverset._diagnostics.monitors.betting import from_every_start
from coverset._diagnostics.monitors.coverage import CoverageMonitor, read_hits
from coverset._guarantees.guarantee import Guarantee
from coverset._storage.saveable import Saveable, State
from coverset._tables.keys import read_keys
from coverset._tables.rows import shared_index
from coverset._tables.structure.entities import EntityKey


@dataclass(eq=False, repr=False)
class RankBets(Saveable, tag="RankBets"):
    """Bets that an entity is among the worst so far, by its share of misses.

    Of exchangeable entities, the ranks among the earlier ones are independent and uniform (Vovk,
    Nouretdinov and Gammerman 2003). So a bet on the worst share q may pay 1 - stake + stake / q,
    and 1 - stake otherwise. Ties count against it.

    Attributes
    ----------
    weight : float
        Their part of the monitor's chance of a false alarm.
    at_least : ndarray
        How many entities missed at least 0, 1, ... 20 twentieths of their rows.
    """

    tails: tuple[float, ...] = (1 / 40, 1 / 20, 1 / 10)
    stake: float = 0.9
    weight: float = 1 / 3
    accounts: Floats = field(default_factory=lambda: np.full(3, -np.inf))
    at_least: Ints = field(default_factory=lambda: np.zeros(21, np.intp))

    def bet(self, shares: Floats, least: float, head_start: float) -> Floats:
        """The log wealth after each entity. One whose share is under `least` wins nothing."""
        grades = (shares * (len(self.at_least) - 1)).astype(np.intp)
        counts = self.at_least + np.cumsum(grades[:, None] >= np.arange(len(self.at_least)), axis=0)
        p_values = np.where(
            shares < least, 1, counts[np.arange(len(shares)), grades] / counts[:, 0]
        )
        payoffs = 1 - self.stake + self.stake * (p_values[:, None] <= self.tails) / self.tails
        earlier, self.at_least = int(self.at_least[0]), counts[-1].copy()
        path, self.accounts = from_every_start(np.log(payoffs), self.accounts, earlier, head_start)
        return path


class EntityMonitor(CoverageMonitor, tag="EntityMonitor"):
    """A `CoverageMonitor` for rows that come in runs of one entity, such as a patient's visits.

    A run is one bet, on its share of misses, so its rows may depend on each other in any way. A
    few such bets prove little, so runs of several rows also bet on their rank among the earlier
    ones. That finds a few in a row that are mostly missed, where hardly any were before. The
    evidence is the larger of the two, each weighted by its part of `false_alarm`.

    The parameters are those of `CoverageMonitor`, with entities as `calibration_rows`.

    Examples
    --------
    >>> monitor = EntityMonitor(alpha=0.1)
    >>> monitor.update([False] * 50, entities=["Ann"] * 50).alarm
    False
    """

    _described = (*CoverageMonitor._described, "bets")
    _key: EntityKey | None = None  # by which the command line tells the model's own entities

    def __init__(
        self,
        *,
        alpha: float = 0.1,
        false_alarm: float = 0.05,
        calibration_rows: float | None = None,
        cells: int = 1,
    ) -> None:
        super().__init__(
            alpha=alpha, false_alarm=false_alarm, calibration_rows=calibration_rows, cells=cells
        )
        self._ranks, self._bets_made = RankBets(), 0

    def update(
        self,
        covered: ArrayLike,
        *,
        entities: ArrayLike | None = None,
        known: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> Self:
        """Count some outcomes, oldest first. Give a run whole: each call begins a new one.

        Parameters
        ----------
        covered, ids
            As for `CoverageMonitor`.
        entities : array-like, optional
            Whose each row is. A row without one is a run by itself.
        known : array-like of bool, optional
            Which rows are of entities that the model was fitted on. Those are no draw from a
            population, so their rows bet one by one, with the entities taken in turn.
        """
        hits = read_hits(covered)
        shared_index(covered=covered, entities=entities, known=known)
        labels, codes = read_keys("entities", [None] * len(hits) if entities is None else entities)
        if None in labels:
            codes = np.where(codes == labels.index(None), -1 - np.arange(len(hits)), codes)
        is_known = to_numpy(as_vector("known", 0 * hits if known is None else known)) > 0
        rows = self._uncounted(np.arange(len(hits)), ids, covered=covered)
        if len(rows):
            path = self._path(1 - hits[rows], codes[rows], is_known[rows])
            self._evidence.extend(path, math.log(self.threshold))
            self._evidence.covered += int(hits[rows].sum())
        return self

    def _path(self, misses: Floats, entities: Ints, is_known: Bools) -> Floats:
        """The log evidence after each row. It moves at the last row of a bet."""
        path, weight = np.full(len(misses), np.nan), self._ranks.weight
        is_last = np.append(entities[1:] != entities[:-1], True)
        in_turn = misses.copy()
        in_turn[is_known] = misses[is_known][_in_turn(entities[is_known])]
        ends, shares, _ = _runs(in_turn, is_last | is_known)
        for part in self._blocks(len(ends)):
            wealth, self._evidence.accounts = self._bet_after(self._bets_made, shares[part])
            path[ends[part]] = wealth + math.log1p(-weight)
            self._bets_made += len(wealth)
        ends, shares, sizes = _runs(misses, is_last)
        ends, shares, least = ends[sizes > 1], shares[sizes > 1], (1 + self.tolerated) / 2
        for part in self._blocks(len(ends)):
            wealth = self._ranks.bet(shares[part], least, self._evidence.bets.head_start)
            path[ends[part]] = np.maximum(path[ends[part]], wealth + math.log(weight))
        path = np.append(self.log_evidence, path)
        return path[np.maximum.accumulate(np.arange(len(path)) * ~np.isnan(path))][1:]

    @property
    def bets(self) -> int:
        """How many runs, and rows of known entities, have been bet on."""
        return self._bets_made

    @property
    def guarantee(self) -> Guarantee:
        """What the alarm promises."""
        return replace(super().guarantee, clauses=("monitor", "entity-runs"))

    def _state(self) -> State:
        return super()._state() | {"ranks": self._ranks, "bets": self._bets_made, "key": self._key}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        monitor = super()._from_state(state)
        monitor._ranks, monitor._bets_made = state["ranks"], int(state["bets"])
        monitor._key = state["key"]
        return monitor


def _runs(misses: Floats, is_last: Bools) -> tuple[Ints, Floats, Ints]:
    """The last row of each run, its share of misses, and its size."""
    sizes = np.diff(ends := np.flatnonzero(is_last), prepend=-1)
    return ends, np.diff(misses.cumsum()[ends], prepend=0) / sizes, sizes


def _in_turn(entities: Ints) -> Ints:
    """An order that spreads each run evenly over its pass, which ends when an entity comes again.

    A log that is sorted by entity is one pass. One in order of time has many, and keeps its order.
    """
    starts = np.flatnonzero(np.diff(entities, prepend=entities[:1] - 1))
    sizes, passes, met = np.diff(starts, append=len(entities)), [0], set[int]()
    for entity in entities[starts].tolist():
        passes.append(passes[-1] + (is_back := entity in met))
        if is_back:
            met.clear()
        met.add(entity)
    runs = np.arange(len(starts)).repeat(sizes)
    turns = np.arange(len(entities)) - starts[runs] + runs / max(len(starts), 1)
    return np.lexsort([turns / sizes[runs], np.array(passes[1:])[runs]])
