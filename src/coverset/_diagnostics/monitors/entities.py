"""Watch coverage in a log whose rows belong to entities, and miss together."""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints, are_among, distinct
from coverset._core.draws import id_keys, mix
from coverset._core.types import ArrayLike
from coverset._diagnostics.monitors.betting import Bets
from coverset._diagnostics.monitors.coverage import CoverageMonitor, read_hits
from coverset._diagnostics.monitors.entity_bets import RankBets, WindowBets, runs
from coverset._guarantees.guarantee import Guarantee
from coverset._storage.saveable import State
from coverset._tables.keys import Hashes, read_keys
from coverset._tables.rows import shared_index
from coverset._tables.structure.entities import EntityKey

_KINDS = 3  # of bets, which have equal parts of the risk
_SAMPLE = 200  # known entities stand for all once their mean is as sure as that of so many draws
_HEAD_START = 3.0  # entities are far fewer than rows, so the first ten get half of the stake
_SAVED = ("ranks", "windows", "met", "runs_bet", "latest", "key")


class EntityMonitor(CoverageMonitor, tag="EntityMonitor"):
    """A `CoverageMonitor` for entities with several rows, such as patients with their visits.

    The rows of a new entity may depend on each other in any way, and come in any order, as no
    stake rides twice on one entity's luck. It bets on the share of misses in each entity's first
    run of rows, on that share's rank among the earlier ones, and on every entity's share in windows
    of the log. The evidence is the largest of these, each weighted by its part of `false_alarm`.

    The parameters are those of `CoverageMonitor`, with entities as `calibration_rows`.

    Examples
    --------
    >>> monitor = EntityMonitor(alpha=0.1)
    >>> monitor.update([False] * 50, entities=["Ann", "Bob"] * 25).alarm
    False
    """

    _described = (*CoverageMonitor._described, "entities")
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
        self._evidence.bets = Bets(head_start=_HEAD_START)
        self._ranks, self._windows = RankBets(), WindowBets()
        self._met: Hashes = np.empty(0, np.int64)
        self._runs_bet = 0
        # The latest log wealth of the bets on runs, on ranks and on each size of window.
        self._latest = np.append([0.0, 0.0], np.full(len(self._windows.sizes), -np.inf))

    def update(
        self,
        covered: ArrayLike,
        *,
        entities: ArrayLike | None = None,
        known: ArrayLike | None = None,
        ids: ArrayLike | None = None,
    ) -> Self:
        """Count some outcomes, oldest first. An entity may come back in any later call.

        Parameters
        ----------
        covered, ids
            As for `CoverageMonitor`.
        entities : array-like, optional
            Whose each row is. A row without one is an entity by itself.
        known : array-like, optional
            The entities that the model was fitted on, whose promise is for the average row. They
            count as new until 200 N / (200 + N) of the N have been met. From then on each of their
            runs bets or, where so many follow one another, each row, with the entities in turn.
        """
        hits = read_hits(covered)
        shared_index(covered=covered, entities=entities)
        hashes, is_blank = _hashed("entities", [None] * len(hits) if entities is None else entities)
        population = distinct(hashes[:0] if known is None else _hashed("known", known)[0])
        rows = self._uncounted(np.arange(len(hits)), ids, covered=covered)
        if len(rows):
            own = mix(-1 - self.steps - np.arange(len(rows)))
            hashes = np.where(is_blank[rows], own, hashes[rows])
            path = self._path(1 - hits[rows], hashes, population)
            self._evidence.extend(path, math.log(self.threshold))
            self._evidence.covered += int(hits[rows].sum())
        return self

    def _path(self, misses: Floats, entities: Hashes, known: Hashes) -> Floats:
        """The log evidence after each row. A bet moves it at its last row."""
        ends, shares, sizes = runs(misses, is_last := np.append(np.diff(entities) != 0, True))
        is_first, is_known = self._meet(entities[ends]), are_among(entities, known)
        enough = _SAMPLE * len(known) / (_SAMPLE + len(known))
        is_known &= are_among(known, self._met).sum() >= enough
        is_bet = is_first | is_known[ends]
        is_bet[0] &= entities[0] not in self._windows.entities[-1:]  # that run has had its bet
        order, is_spread = _in_turn(entities, is_known, enough)
        own_ends, own_shares, _ = runs(misses[order], is_last | is_spread)
        is_bet = (is_bet.repeat(sizes) | is_spread)[own_ends]
        is_ranked = is_first & (sizes > 1)
        unless_known = np.where(is_known, self.tolerated, misses)  # which neither wins nor loses
        bets = [
            (own_ends[is_bet], self._on_shares(own_shares[is_bet])),
            (ends[is_ranked], self._on_ranks(shares[is_ranked])),
            *self._windows.bet(unless_known, entities, self.steps, self.tolerated),
        ]
        path, latest = np.full(len(misses), -np.inf), []
        for before, (rows, wealth) in zip(self._latest, bets, strict=True):
            latest.append((held := np.append(before, wealth))[-1])
            np.maximum(path, held.repeat(np.diff(rows, prepend=0, append=len(path))), out=path)
        self._latest = np.array(latest)
        return np.asarray(path - math.log(_KINDS))

    def _meet(self, entities: Hashes) -> Bools:
        """Which runs are the first of their entities. Those count as met from here on."""
        is_first = np.zeros(len(entities), bool)
        is_first[np.unique(entities, return_index=True)[1]] = True
        is_first &= ~are_among(entities, self._met)
        if is_first.any():
            self._met = distinct(np.append(self._met, entities[is_first]))
        return is_first

    def _on_shares(self, shares: Floats) -> Floats:
        path = np.empty(len(shares))
        for part in self._blocks(len(shares)):
            path[part], self._evidence.accounts = self._bet_after(self._runs_bet, shares[part])
            self._runs_bet += len(shares[part])
        return path

    def _on_ranks(self, shares: Floats) -> Floats:
        path, least = np.empty(len(shares)), (1 + self.tolerated) / 2
        for part in self._blocks(len(shares)):
            path[part] = self._ranks.bet(shares[part], least)
        return path

    @property
    def entities(self) -> int:
        """How many different ones have been counted."""
        return len(self._met)

    @property
    def guarantee(self) -> Guarantee:
        """What the alarm promises."""
        return replace(super().guarantee, clauses=("monitor", "entity-runs"))

    def _state(self) -> State:
        return super()._state() | {name: getattr(self, f"_{name}") for name in _SAVED}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        monitor = super()._from_state(state)
        for name in _SAVED:
            setattr(monitor, f"_{name}", state[name])
        held = min(monitor.steps, max((windows := monitor._windows).sizes))
        if monitor._latest.shape != (2 + len(windows.sizes),) or windows.misses.shape != (held,):
            raise ValueError("A monitor's windows must match its steps.")
        return monitor


def _hashed(name: str, entities: ArrayLike) -> tuple[Hashes, Bools]:
    """A hash of each row's entity, which is the same in every call, and which rows have none."""
    labels, codes = read_keys(name, entities)
    names = np.array([one if isinstance(one, float) else str(one) for one in labels], dtype=object)
    return id_keys(names)[codes], np.array([one is None for one in labels], bool)[codes]


def _in_turn(entities: Hashes, is_known: Bools, enough: float) -> tuple[Ints, Bools]:
    """An order that spreads the runs of known entities evenly over a pass, and the rows it moves.

    A pass ends when it holds `enough` entities and one comes again, so a log that is sorted by
    entity is one. A last pass of fewer stays as it is, as the luck of a few is not that of all.
    """
    order, is_spread = np.arange(len(entities)), np.zeros(len(entities), bool)
    rows, entities = np.flatnonzero(is_known), entities[is_known]
    starts = np.flatnonzero(np.diff(entities, prepend=entities[:1] - 1))
    sizes, passes, met = np.diff(starts, append=len(entities)), np.zeros_like(starts), set[int]()
    for run, entity in enumerate(entities[starts].tolist()):
        if len(met) >= enough and entity in met:
            passes[run] = 1
            met.clear()
        met.add(entity)
    passes, run_of = passes.cumsum(), np.arange(len(starts)).repeat(sizes)
    places = (np.arange(len(starts)) - passes.searchsorted(passes)) / np.bincount(passes)[passes]
    turns = (np.arange(len(entities)) - starts[run_of] + places[run_of]) / sizes[run_of]
    is_spread[rows] = is_full = ((passes < passes[-1:]) | (len(met) >= enough))[run_of]
    order[rows] = rows[np.lexsort([is_full * turns, passes[run_of]])]
    return order, is_spread
