"""Find the spans of time that a log repeats, though it was cut, sorted anew or corrected."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints
from coverset._core.draws import mix
from coverset._storage.saveable import Saveable
from coverset._tables.identity import RowHasher
from coverset._tables.keys import Hashes
from coverset._tables.leak import has_few_kinds
from coverset._tables.stretches import are_of, stretch_of

_FEWEST_ROWS, _MOST_SPANS = 10, 100


class TimedRows(NamedTuple):
    """A log's rows that have a time, in its order: their places, times and hashes."""

    places: Ints
    times: Floats
    rows: Hashes

    @classmethod
    def of(cls, X: object, times: Floats) -> Self:
        """The hashes leave out the truths, which may be corrected, and hold the exact times."""
        places = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
        rows = mix(RowHasher()(X)) + times.view(np.int64)
        return cls(places, times[places], rows[places])


@dataclass(eq=False)
class Spans(Saveable, tag="Spans"):
    """A log that was taken in, cut between its times into spans of ten rows or more.

    Attributes
    ----------
    starts, sizes, hashes : ndarray
        Of each span, the oldest first. That one has the rows left over. The hash is 0 for rows so
        few that it would tell of one, or so alike that new ones could have it too.
    """

    starts: Floats
    sizes: Ints
    hashes: Hashes
    salt: int

    @classmethod
    def of(cls, log: TimedRows, salt: int) -> Self:
        """The cuts go back from the end, which is the part that the next export repeats."""
        edges, size = [len(log.rows)], max(_FEWEST_ROWS, -(-len(log.rows) // _MOST_SPANS))
        while edges[0]:
            edges.insert(0, int(log.times.searchsorted(log.times[max(edges[0] - size, 0)])))
        hashes = [
            0 if len(rows) < _FEWEST_ROWS or has_few_kinds(rows) else stretch_of(rows, salt)[-1]
            for rows in np.split(log.rows, edges)[1:-1]
        ]
        return cls(log.times[edges[:-1]], np.diff(edges), np.array(hashes, np.int64), salt)

    def repeats(self, log: TimedRows) -> Ints:
        """The places of a later log's rows that were in this one."""
        if not len(log.times) or log.times[0] == log.times[-1]:
            return log.places[:0]  # it is no export, and may be a second reading of each entity
        edges = log.times.searchsorted(self.starts)
        before, *parts = np.split(log.rows, edges)
        found = [self._found(span, rows) for span, rows in enumerate(parts)]
        # A window starts within a span, whose hash is then lost. The later ones vouch for it,
        # unless one has changed: this log then fills in late truths, and may have some here.
        cut = np.count_nonzero(edges == 0) - 1
        if 0 <= cut < len(parts) - 1 and len(parts[cut]) < self.sizes[cut]:
            found[cut][:] = all(flags.any() for flags in found[cut + 1 :])
        return log.places[len(before) :][np.concatenate(found)]

    def _found(self, span: int, rows: Hashes) -> Bools:
        """Which rows of its times are a span's own. Its last time may have gained others since."""
        size, total = int(self.sizes[span]), int(self.hashes[span])
        flags = are_of((size, self.salt, False, total), rows)
        return flags & bool(total and flags.sum() == size)  # if more fit, some are new
