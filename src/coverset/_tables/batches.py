"""Find the rows of earlier batches in a log that has grown, without being able to find one row."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints, distinct
from coverset._core.errors import warn
from coverset._storage.saveable import Saveable
from coverset._tables.identity import RowHasher
from coverset._tables.keys import Hashes
from coverset._tables.leak import TrainingRows, is_varied
from coverset._tables.rows import take_rows
from coverset._tables.spans import Spans, TimedRows
from coverset._tables.stretches import Stretch, are_of, stretch_of

_MOST_BATCHES, _MOST_SKETCHES, _MOST_LOGS = 10_000, 10, 10
_FEWEST_SKETCHED = 50  # rows


@dataclass(eq=False)
class Batches(Saveable, tag="Batches"):
    """What is remembered of the rows taken in.

    Attributes
    ----------
    hashes : list
        Of each whole log, and of its new rows, unless the truths were few or alike. Each update has
        its own salt, or the difference of two hashes would be that of the row which a log gained.
    sketches : list of TrainingRows
        A crowded filter of the new rows of each of the latest large batches.
    updates : int
        How many batches there have been.
    logs : list of Spans
        The latest logs by spans of time, if there is a time.
    """

    hashes: list[Stretch] = field(default_factory=list)
    sketches: list[TrainingRows] = field(default_factory=list)
    updates: int = 0
    logs: list[Spans] = field(default_factory=list)

    def __post_init__(self) -> None:
        if any(size < 1 for size, *_ in self.hashes):
            raise ValueError("A batch must have rows.")

    def take_in(self, X: object, y: object, times: Floats | None) -> tuple[Self, Ints]:
        """The same once a log is taken in, and which of its rows were new. Some must be."""
        rows, timed = RowHasher()(y, X), None if times is None else TimedRows.of(X, times)
        if not len(new := self._new_rows(rows, timed)):
            raise ValueError("These rows were taken in before. Give only truths that are new.")
        if skipped := len(rows) - len(new):
            warn(f"{skipped:,} of these {len(rows):,} rows were taken in before, and are skipped.")
        kinds = distinct(rows[new])
        if any(sketch.has_many_of(kinds) for sketch in self.sketches):
            warn(
                f"Many of the {len(new):,} rows taken in now look like earlier ones, and count "
                "again: an earlier batch or span of time is skipped only if it is whole and in one "
                "piece. Give only the new rows, or the earlier log with them at its start or end."
            )
        return self._after(X, y, rows, new, timed), new

    def _new_rows(self, rows: Hashes, timed: TimedRows | None) -> Ints:
        """The rows of no earlier span, nor of a batch that is in one piece by place or time."""
        orders, is_new = [np.arange(len(rows))], np.ones(len(rows), bool)
        if timed and (np.diff(timed.places) < 0).any():
            orders.append(timed.places)
        for batch in sorted(self.hashes, reverse=True):  # a log before its parts
            for order in orders:
                rest = order[is_new[order]]
                is_new[rest] = ~are_of(batch, rows[rest])
        if timed:
            for log in self.logs:
                is_new[log.repeats(timed)] = False
        return np.flatnonzero(is_new)

    def _after(
        self, X: object, y: object, rows: Hashes, new: Ints, timed: TimedRows | None
    ) -> Self:
        truths, salt, sketches, logs = RowHasher()(y), self.updates, self.sketches, self.logs
        parts = [(rows, truths), (rows[new], truths[new])][: 1 + (len(new) < len(rows))]
        hashes = [stretch_of(own, salt) for own, own_truths in parts if is_varied(own_truths)]
        if len(new) >= _FEWEST_SKETCHED:
            sketch = TrainingRows.of(take_rows(X, new), take_rows(y, new), np.arange(len(new)))
            sketches = [*sketches, replace(sketch, totals=[], runs=sketch.runs[:0])]
        if timed and (spans := Spans.of(timed, salt)).hashes.any():
            logs = [*logs, spans]
        return replace(
            self,
            hashes=[*self.hashes, *hashes][-_MOST_BATCHES:],
            sketches=sketches[-_MOST_SKETCHES:],
            updates=salt + 1,
            logs=logs[-_MOST_LOGS:],
        )
