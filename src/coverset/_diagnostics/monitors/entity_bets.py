"""Bets on whole entities, which are fair however the rows of one depend on each other."""

import math
from dataclasses import dataclass, field

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints
from coverset._diagnostics.monitors.betting import from_every_start, log_total
from coverset._storage.saveable import Saveable
from coverset._tables.keys import Hashes


@dataclass(eq=False, repr=False)
class RankBets(Saveable, tag="RankBets"):
    """Bets that an entity is among the worst so far, by its share of misses.

    Of exchangeable entities, the ranks among the earlier ones are independent and uniform (Vovk,
    Nouretdinov and Gammerman 2003). So a bet on the worst share q may pay 1 - stake + stake / q,
    and 1 - stake otherwise. Ties count against it, so it holds no more than a fair bet would.

    Attributes
    ----------
    at_least : ndarray
        How many entities missed at least 0, 1, ... 20 twentieths of their rows.
    """

    tails: tuple[float, ...] = (1 / 40, 1 / 20, 1 / 10)
    stake: float = 0.9
    head_start: float = 100.0  # no rank is in a tail until there are many
    accounts: Floats = field(default_factory=lambda: np.full(3, -np.inf))
    at_least: Ints = field(default_factory=lambda: np.zeros(21, np.intp))

    def bet(self, shares: Floats, least: float) -> Floats:
        """The log wealth after each entity. One whose share is under `least` wins nothing."""
        grades = (shares * (len(self.at_least) - 1)).astype(np.intp)
        counts = self.at_least + np.cumsum(grades[:, None] >= np.arange(len(self.at_least)), axis=0)
        p_values = np.where(
            shares < least, 1, counts[np.arange(len(shares)), grades] / counts[:, 0]
        )
        payoffs = 1 - self.stake + self.stake * (p_values[:, None] <= self.tails) / self.tails
        earlier, self.at_least = int(self.at_least[0]), counts[-1].copy()
        path, self.accounts = from_every_start(
            np.log(payoffs), self.accounts, earlier, self.head_start
        )
        return path


@dataclass(eq=False, repr=False)
class WindowBets(Saveable, tag="WindowBets"):
    """Bets on consecutive windows of rows. In each an entity counts once, by its share of misses.

    Entities are independent, so the product of their payoffs has a mean of at most 1. Windows share
    entities, and so their luck: none may bet what another has won. Each has its own part of a stake
    of 1, and log(2) / log(2 + j) of a size's part is left after j windows.

    Attributes
    ----------
    entities, misses : ndarray
        The latest rows, as many as the largest window holds.
    """

    sizes: tuple[int, ...] = tuple(4**k for k in range(2, 8))
    stakes: tuple[float, ...] = (0.1, 0.4, 0.98)
    entities: Hashes = field(default_factory=lambda: np.empty(0, np.int64))
    misses: Floats = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        if self.entities.shape != self.misses.shape or min(self.sizes) < 1:
            raise ValueError("A monitor's windows must hold rows, each with its entity.")

    def bet(
        self, misses: Floats, entities: Hashes, earlier: int, tolerated: float
    ) -> list[tuple[Ints, Floats]]:
        """For each size: which of these rows end a window, and the log wealth of those windows."""
        first = earlier - len(self.misses)
        misses, entities = np.append(self.misses, misses), np.append(self.entities, entities)
        self.misses, self.entities = misses[-max(self.sizes) :], entities[-max(self.sizes) :]
        found = []
        for size in self.sizes:
            start, stop = earlier // size, (first + len(misses)) // size
            rows, windows = slice(start * size - first, stop * size - first), np.arange(start, stop)
            wealth = np.empty(0)
            if stop > start:
                cells = misses[rows].reshape(-1, size), entities[rows].reshape(-1, size)
                parts = math.log(2) * (1 / np.log(2 + windows) - 1 / np.log(3 + windows))
                wealth = np.log(parts / len(self.sizes)) + self._payoffs(*cells, tolerated)
            found.append(((windows + 1) * size - 1 - earlier, wealth))
        return found

    def _payoffs(self, misses: Floats, entities: Hashes, tolerated: float) -> Floats:
        """The log payoff of each window, which is a row of both."""
        order, size = entities.argsort(axis=1), entities.shape[1]
        entities, misses = (
            np.take_along_axis(entities, order, 1),
            np.take_along_axis(misses, order, 1),
        )
        is_last = np.diff(entities, append=entities[:, -1:] + 1) != 0
        ends, shares, _ = runs(misses.ravel(), is_last.ravel())
        logs = (np.log1p(stake * (shares / tolerated - 1)) for stake in self.stakes)
        products = np.array([np.bincount(ends // size, one) for one in logs], float).T
        return log_total(products) - math.log(len(self.stakes))


def runs(misses: Floats, is_last: Bools) -> tuple[Ints, Floats, Ints]:
    """The last row of each run, its share of misses, and its size."""
    sizes = np.diff(ends := np.flatnonzero(is_last), prepend=-1)
    return ends, np.diff(misses.cumsum()[ends], prepend=0) / sizes, sizes
