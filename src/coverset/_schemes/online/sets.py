"""Label sets for a stream."""

from typing import Self

import numpy as np

from coverset._core.arrays import Array, Floats, Ints, as_float64, by_blocks, to_numpy
from coverset._core.draws import read_seed
from coverset._core.labels import class_columns, factorize
from coverset._core.ties import label_slack
from coverset._core.types import ArrayLike, Label, LabelArray
from coverset._results.sets import Sets
from coverset._schemes.online.backtest import cells
from coverset._schemes.online.history import (
    History,
    Labels,
    per_row,
    read_entries,
    read_labels,
    read_tracks,
)
from coverset._schemes.online.stream import Method, Stream
from coverset._schemes.online.track import Scored
from coverset._scores.names import choose_set_score, implied_order, score_for, untuned
from coverset._scores.probabilities import Probabilities, read_classes
from coverset._scores.sets import SetScore
from coverset._tables.rows import row_count, shared_index


class OnlineSets(Stream[list[float]], tag="OnlineSets"):
    """Label sets that keep their long-run coverage, whatever the data do.

    Parameters
    ----------
    alpha, method, step, window, max_pending
        As for `OnlineIntervals`. A waiting id holds a score for every class.
    score, classes, logits, random_state
        As for `calibrate_sets`. RAPS and SAPS take their usual settings where none are given.

    Examples
    --------
    >>> stream = OnlineSets(alpha=0.25, classes=["no", "yes"])
    >>> stream = stream.calibrate(["no", "yes", "no"], [[0.9, 0.1], [0.2, 0.8], [0.7, 0.3]])
    >>> stream.predict([0.95, 0.05], id=1).labels
    [['no']]
    >>> stream.update(1, "no")
    """

    _unbounded = "Sets hold every label"
    _settings = (*Stream._settings, "score", "classes", "logits", "random_state")
    _learnt = (*Stream._learnt, "_names")

    def __init__(
        self,
        *,
        alpha: float = 0.1,
        method: Method = "auto",
        step: float | None = None,
        window: int | None = None,
        score: str | SetScore = "lac",
        classes: ArrayLike | None = None,
        logits: bool = False,
        random_state: int = 0,
        max_pending: int | None = None,
    ) -> None:
        super().__init__(alpha, method, step, window, max_pending)
        self._require_window(1)
        self.score = untuned(choose_set_score(score))
        self.classes = None if classes is None else read_classes(classes, None)[0]
        self.logits, self.random_state = logits, read_seed(random_state)
        self._names: list[Label] | None = None

    def predict(
        self,
        proba: ArrayLike,
        *,
        id: Labels,
        series: Labels = None,
        horizon: ArrayLike | None = None,
    ) -> Sets:
        """Issue sets, for one row of probabilities or for a table of them.

        `id`, `series` and `horizon` are as for `OnlineIntervals.predict`. They also key a
        randomized score's draws.
        """
        if np.ndim(proba) == 1:  # type: ignore[arg-type]
            is_pandas = hasattr(proba, "iloc")  # whose index names the classes
            proba = proba.to_frame().T if is_pandas else [to_numpy(proba)]  # type: ignore[union-attr]
        index = shared_index(proba=proba, **per_row(id=id, series=series, horizon=horizon))
        scores, limits = self._issue(proba, id, series, horizon)
        assert self.classes is not None
        mask = scores <= limits[:, None]
        return Sets(mask, self.classes, self.guarantee, index, _order=self.score._columns)

    def _issue(
        self, proba: ArrayLike, id: Labels, series: Labels, horizon: Labels = None
    ) -> tuple[Floats, Floats]:
        """Each label's score, and the most that a label of each row's set may score."""
        rows = row_count(proba)
        ids, keys = read_labels("id", id, rows), read_tracks(series, horizon, rows)
        draw_ids = [f"{name}/{id}" for id, (name, _) in zip(ids, keys, strict=True)]
        scores, classes, names = self._label_scores(proba, (), draw_ids)
        issued = self._predict(scores.tolist(), ids, keys)
        limits = np.array([threshold + label_slack(threshold) for _, (threshold,) in issued])
        self.classes, self._names = classes, names
        return scores, limits

    def update(self, id: Labels, y: Labels, *, series: Labels = None) -> None:
        """Give the true label of one id or of several, as for `OnlineIntervals.update`."""
        shared_index(y=y, **per_row(id=id, series=series))
        rows = row_count(y)
        # Before any prediction there are no classes, but then every id is unknown too.
        truths = [0] * rows
        if self._tracks and self.classes is not None:
            truths = class_columns("y", y, self.classes).tolist()
        self._update(read_entries(series, id, rows), truths)

    def replay(
        self,
        y: Labels,
        proba: ArrayLike,
        *,
        delay: int | None = None,
        series: Labels = None,
        horizon: ArrayLike | None = None,
        time: ArrayLike | None = None,
        cutoff: ArrayLike | None = None,
    ) -> Sets:
        """Backtest, as `OnlineIntervals.replay` does. A missing label never arrives."""
        return self._replay(y, proba, series, horizon, time, delay, steer=True, cutoff=cutoff)

    def calibrate(
        self,
        y: Labels,
        proba: ArrayLike,
        *,
        series: Labels = None,
        horizon: ArrayLike | None = None,
        time: ArrayLike | None = None,
    ) -> Self:
        """Start warm: learn from past rows, oldest first, without counting hits or misses."""
        self._replay(y, proba, series, horizon, time, None, steer=False)
        return self

    def _replay(
        self,
        y: Labels,
        proba: ArrayLike,
        series: Labels,
        horizon: Labels,
        time: ArrayLike | None,
        delay: int | None,
        steer: bool,
        cutoff: ArrayLike | None = None,
        novel: float | None = None,
    ) -> Sets:
        """`novel` is the score of a truth that is none of the classes, if there may be any."""
        index = shared_index(
            y=y, proba=proba, time=time, cutoff=cutoff, **per_row(series=series, horizon=horizon)
        )
        steps = self.observed + np.arange(row_count(y))
        scores, classes, names = self._label_scores(proba, y, steps if steer else -1 - steps)
        if steer and novel is None:
            truths = _columns_or_gaps(y, classes)
        else:
            truths = class_columns("y", y, classes, unknown_ok=novel is not None)
        history = History.read(len(truths), series, horizon, time, delay, cutoff)
        own = np.where(truths < 0, novel or np.nan, scores[np.arange(len(truths)), truths])
        own = np.append(own, np.nan)
        run = self._backtest(lambda rows, _: _as_scored(cells(own, rows)), history, steer)
        self.classes, self._names = classes, names
        limits = run.thresholds[0, :-1] + label_slack(run.thresholds[0, :-1])
        mask = scores <= limits[:, None]
        return Sets(mask, classes, self.guarantee, index, _order=self.score._columns)

    def _label_scores(
        self, proba: ArrayLike, y: Labels, ids: ArrayLike | None
    ) -> tuple[Floats, LabelArray, list[Label] | None]:
        """Each label's score, the classes, and their columns' names. The first rows fix those."""
        classes, names = self.classes, self._names
        if classes is None or not self._tracks:
            classes, names = read_classes(classes, proba, y)
            self.score = score_for(self.score, classes, implied_order(classes, y))
        ids = ids if self.score.randomized else None
        table = Probabilities.read(
            proba, classes, names, logits=self.logits, ids=ids, seed=self.random_state
        )

        def work(rows: slice) -> Array:
            block = table.block(rows)
            return as_float64(self.score.scores(block, table.draws_for(self.score, block, rows)))

        return to_numpy(by_blocks(table.matrix, work)), classes, names

    def _scored(self, row: list[float], shift: float, truth: float) -> Scored:
        return _as_scored(row[int(truth)])


def _as_scored(score: Array) -> Scored:
    return [score], [label_slack(score)], 0.0


def _columns_or_gaps(y: Labels, classes: LabelArray) -> Ints:
    """The column of each truth, and -1 for each that is missing."""
    keys, codes = factorize("y", y)
    filled = np.array([classes[0] if key is None else key for key in keys], dtype=object)
    columns = class_columns("y", filled[codes], classes)
    return np.where(np.array([key is None for key in keys], dtype=bool)[codes], -1, columns)
