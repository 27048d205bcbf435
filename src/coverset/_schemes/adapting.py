"""Let a fitted model's answers follow the truths that arrive, through the online methods."""

import math
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.errors import CoverageWarning, UnitsWarning, listed, muted, warn
from coverset._core.labels import class_columns, label_keys
from coverset._core.ranks import read_rate
from coverset._core.types import ArrayLike, LabelArray
from coverset._guarantees.guarantee import Guarantee
from coverset._results.intervals import Intervals
from coverset._results.result import Result
from coverset._results.sets import Sets, fill_empty
from coverset._schemes.classification import Classification, with_novel_labels
from coverset._schemes.deployment import Deployment
from coverset._schemes.following import following, following_guarantee
from coverset._schemes.moving import Mover, moved_sets
from coverset._schemes.online.intervals import OnlineIntervals
from coverset._schemes.online.sets import OnlineSets
from coverset._schemes.scheme import HeldOutScheme
from coverset._schemes.settings import Found, Question, Rows, Settings, each
from coverset._scores.bands import NestedBands
from coverset._scores.intervals import Sided
from coverset._scores.positions import Centrality
from coverset._storage.saveable import Saveable
from coverset._tables.batches import Batches
from coverset._tables.keys import read_keys
from coverset._tables.rows import row_count
from coverset._tables.structure.clock import Clock
from coverset._tasks.cross.intervals import CrossIntervalCalibration
from coverset._tasks.intervals import read_clip

_FEWEST_JUDGED, _UNITS_APART = 10, 10
_FEWEST_PROMISED, _LEAST_KEPT = 8, 0.2  # hits in a batch, and a share of those
_NO_CHANCE = 1.0  # the LAC score of probability 0, which only a set of every label reaches


@dataclass(eq=False, repr=False)
class Adapter(Saveable, tag="Adapter"):
    """A stream for each level. It holds scores, and no row or target.

    For numbers a stream sees each truth's place in its fitted interval, which runs from -1 to 1,
    and so moves and resizes those intervals. They are those of the row's own case: a long-run
    promise needs no union. For labels it sees the model's probabilities.

    A batch is one look at how the errors move, however many rows it has: a calm quarter says little
    of the next. So an answer grows at once, but gives up its fitted ground only as batches add up.
    That only widens what the stream issues, so the stream's promise holds.

    Attributes
    ----------
    least_scale : float
        The least half width that a truth is measured by, as an interval can be one point.
    limits : (low, high)
        A range that has held every target so far.
    taken : Batches
        What tells the rows that were taken in, should they come again.
    misses_to_start : int
        A level keeps its fitted answers until it has truths enough to expect so many misses.
    latest_truths : int
        How many truths the latest batch had.
    squared_sizes : int
        The sum of the squares of all the batches' sizes.
    is_whole : bool
        Whether the fitted bounds and every truth so far are whole numbers.
    novel_truths : int
        How many truths had a label that the model has never seen.
    """

    streams: dict[float, OnlineIntervals | OnlineSets] = field(default_factory=dict)
    least_scale: float = 0.0
    limits: tuple[float, float] = (-math.inf, math.inf)
    taken: Batches = field(default_factory=Batches)
    misses_to_start: int = 3
    latest_truths: int = 0
    squared_sizes: int = 0
    is_whole: bool = False
    novel_truths: int = 0

    @property
    def truths(self) -> int:
        """How many it has taken in."""
        return max((stream.observed for stream in self.streams.values()), default=0)

    def _steering(self, alpha: float) -> OnlineIntervals | OnlineSets | None:
        stream = self.streams.get(float(read_rate("alpha", alpha)))
        return stream if stream and stream.observed * stream.alpha >= self.misses_to_start else None

    @property
    def _steered(self) -> list[float]:
        return [one for one in self.streams if self._steering(one)]

    def _leader(self, alpha: float) -> float | None:
        """For a level that no stream steers, the nearest stricter level that one does."""
        stricter = [] if self._steering(alpha) else [one for one in self._steered if one < alpha]
        return max(stricter, default=None)

    def guarantee(self, alpha: float) -> Guarantee | None:
        """What this level promises, once a stream steers it or its leader."""
        if stream := self._steering(alpha):
            return self._qualified(stream.guarantee)
        return self._qualified(following_guarantee(alpha)) if self._leader(alpha) else None

    def _qualified(self, guarantee: Guarantee) -> Guarantee:
        return with_novel_labels(guarantee, self.novel_truths / self.truths)

    def updated(
        self,
        like: HeldOutScheme,
        deployment: Deployment,
        rows: Rows,
        settings: Settings,
        alphas: list[float],
    ) -> tuple[Self, Ints]:
        """A copy that has learnt from the new rows, and their places among those given.

        It learns as if it had answered them all before any truth.
        """
        times = clock.read(rows.X) if (clock := deployment.structure._clock) else None
        taken, new = self.taken.take_in(rows.X, rows.y, times)
        if clock and times is not None and not self.streams:
            _warn_of_fitted_times(times, clock)
        self = replace(deepcopy(self), taken=taken, latest_truths=len(new))
        self.squared_sizes += len(new) ** 2
        if times is not None:
            # Within one time the file's order is no order, and a window may hold only part of it.
            shuffled = np.random.default_rng(settings.seed).permutation(len(new))
            new = new[np.lexsort([shuffled, times[new]])]
        rows = rows.take(new)
        levels = [*dict.fromkeys([*self.streams, *(float(read_rate("alpha", a)) for a in alphas)])]
        levels, series, delay = levels or [0.1], _series(like, rows.X), len(rows.y)
        if isinstance(like.problem, Classification):
            with muted():
                proba, classes = deployment.predict(like, rows.X), like.problem.classes
                for alpha in levels:
                    sets = self.streams.setdefault(alpha, OnlineSets(alpha=alpha, classes=classes))
                    assert isinstance(sets, OnlineSets)
                    sets._replay(rows.y, proba, series, None, None, delay, True, novel=_NO_CHANCE)
            if (is_novel := class_columns("y", rows.y, classes, unknown_ok=True) < 0).any():
                self.novel_truths += int(is_novel.sum())
                _warn_of_novel_labels(rows.y[is_novel], len(new), min(levels))
            return self, new
        with muted():
            self._learn_support(like, rows.y, settings)
            answers = each(deployment.answer(like, rows.X, Question(levels), levels))
            for alpha, found in zip(levels, answers, strict=True):
                assert isinstance(found, Intervals)
                mover = self._mover(like, series)
                if alpha == min(levels):
                    stream = deepcopy(self._steering(alpha))
                    assert not isinstance(stream, OnlineSets)
                    widest = mover.intervals(found, stream) if stream else found
                self._learn_intervals(found, rows.y, mover, settings)
        _warn_of_other_units(rows.y, widest, min(levels))
        return self, new

    def _learn_support(self, like: HeldOutScheme, y: Floats, settings: Settings) -> None:
        self.is_whole = (self.is_whole if self.streams else _is_whole(like)) and not (y % 1).any()
        low, high = self.limits
        if not self.streams and (bands := _bands(like)):
            low, high = min(one.floor for one in bands), max(one.cap for one in bands)
        known = read_clip(settings.clip, y) or (-math.inf, math.inf)
        low, high = low if low <= y.min() else -math.inf, high if y.max() <= high else math.inf
        self.limits = max(low, known[0]), min(high, known[1])

    def _learn_intervals(
        self, found: Intervals, y: Floats, mover: Mover, settings: Settings
    ) -> None:
        alpha = found.guarantee.alpha or 0.1
        centre, scale = mover.frame(found)
        if not self.least_scale:
            typical = np.mean(scale[np.isfinite(scale)].tolist() or [0.0]) or abs(y - centre).mean()
            self.least_scale = float(typical) / 20 or 1.0
        places = np.where(
            scale < math.inf, (y - centre) / np.maximum(scale, self.least_scale), np.nan
        )
        stream = self.streams.setdefault(alpha, OnlineIntervals(alpha=alpha, side=settings.side))
        stream.replay(places, np.zeros(len(y)), delay=len(y), series=mover.series)

    def _mover(self, like: HeldOutScheme, series: list[str] | None) -> Mover:
        return Mover(self.least_scale, self.limits, self.is_whole, _is_whole(like), series)

    def adapted(
        self, like: HeldOutScheme, deployment: Deployment, X: ArrayLike, ask: Question
    ) -> Found:
        """The answers at each level. They nest, whichever levels are asked for together."""
        found = deployment.answer(like, X, ask, [] if ask.delta else self._steered)
        alphas = [one.guarantee.alpha or 0.1 for one in each(found)]
        fitted = dict(zip(alphas, each(found), strict=True))
        for alpha in (one for one in fitted if one not in self.streams or ask.delta):
            self.warn_of_unadapted(
                f"answers at alpha={alpha:g}" + " with `delta`" * bool(ask.delta)
            )
        aside = replace(deployment)  # a batch must not tally its rows again
        if ask.delta:
            with muted():
                plain = each(self.adapted(like, aside, X, ask._replace(delta=None)))
            results = list(map(_holding, each(found), plain))
        else:
            answers = self._nested(like, aside, X, ask, fitted)
            results = [answers[alpha] for alpha in alphas]
        return results[0] if isinstance(found, Result) else dict(zip(found, results, strict=True))

    def _nested(
        self,
        like: HeldOutScheme,
        deployment: Deployment,
        X: ArrayLike,
        ask: Question,
        asked: dict[float, Result],
    ) -> dict[float, Result]:
        """Each answer holds those of the laxer adapted levels, and lies within its leader's."""
        leaders = {alpha: leader for alpha in asked if (leader := self._leader(alpha))}
        steered = [one for one in self._steered if one >= min([*asked, *leaders.values()])]
        fitted = dict(asked)
        with muted():
            if unasked := [one for one in steered if one not in asked]:
                more = deployment.answer(like, X, ask._replace(alpha=unasked), unasked)
                fitted |= dict(zip(unasked, each(more), strict=True))
        answers = fitted | self._moved(like, deployment, X, ask, fitted)
        for alpha in sorted(answers):
            for lax in (one for one in steered if one > alpha):
                answers[alpha] = _holding(answers[alpha], answers[lax])
            if alpha in leaders:
                answers[alpha] = following(
                    alpha, answers[alpha], answers[leaders[alpha]], ask.nonempty
                )
            if isinstance(sets := answers[alpha], Sets) and (promise := self.guarantee(alpha)):
                answers[alpha] = replace(sets, guarantee=promise)
        return answers

    def _moved(
        self,
        like: HeldOutScheme,
        deployment: Deployment,
        X: ArrayLike,
        ask: Question,
        fitted: dict[float, Result],
    ) -> dict[float, Result]:
        """The fitted answers, as each level's own stream moves them, or else its leader's."""
        moved, series = dict[float, Result](), _series(like, X)
        proba = cache(lambda: deployment.predict(like, X))
        as_like: dict[float, Result] = {}  # the part of the fitted union that a steered level lacks
        levels = [one for one in fitted if self._steering(one)]
        if levels and deployment.cases and isinstance(fitted[levels[0]], Intervals):
            with muted():
                answers = each(like.answer(X, ask._replace(alpha=levels)))
            as_like = dict(zip(levels, answers, strict=True))
        for alpha, own in fitted.items():
            # A stream takes note of each question, so a copy is asked.
            if (stream := deepcopy(self._steering(leader := self._leader(alpha) or alpha))) is None:
                continue
            if leader != alpha:
                stream._read_at(alpha)
            caution = self._caution(stream, deployment, X)
            if isinstance(stream, OnlineSets):
                assert isinstance(own, Sets)
                moved[alpha] = sets = moved_sets(own, stream, proba(), series, caution)
                if ask.nonempty:
                    fill_empty(sets, proba())
            else:
                frame, own = fitted[leader], _holding(own, as_like.get(alpha, own))
                assert isinstance(frame, Intervals)
                assert isinstance(own, Intervals)
                mover, middle = self._mover(like, series), None
                if leader != alpha and self.is_whole:
                    steering = self._steering(leader)
                    assert isinstance(steering, OnlineIntervals)
                    middle = mover.middle(frame, steering)
                moved[alpha] = mover.held_back(mover.intervals(frame, stream), own, caution, middle)
        return moved

    def _caution(
        self, stream: OnlineIntervals | OnlineSets, deployment: Deployment, X: ArrayLike
    ) -> Floats:
        """The share of the way from the fitted answer to a smaller one that a row holds back.

        It is how long the stream stands still, over how long it has learnt: for as many truths as
        the latest batch had, or the batch of a typical truth, or until the row's date.
        """
        still = max(self.latest_truths, self.squared_sizes / self.truths)
        caution = np.full(row_count(X), still / stream.observed)
        if self.latest_truths and deployment.latest:
            caution = np.fmax(caution, deployment.routes(X).distances / deployment.latest - 1)
        return caution.clip(max=1)

    def warn_of_unadapted(self, what: str) -> None:
        warn(
            f"The truths taken in have adapted only the levels {listed(list(self.streams))}, and "
            f"not {what}. Name each level that you need in `update`."
        )


def _holding(result: Result, other: Result) -> Result:
    return result._widened(np.arange(len(result)), other)


def _bands(like: HeldOutScheme) -> list[NestedBands]:
    """The score of each fold, if all know the target's floor, its cap and whether it is whole."""
    own, found = like.calibrations["coverage"], []
    folds = own.fold_scores if isinstance(own, CrossIntervalCalibration) else []
    for score in tuple(folds) or (like.conformity_score(),):
        score = score.inner if isinstance(score, Sided) else score
        score = score.positions.support if isinstance(score, Centrality) else score
        if not isinstance(score, NestedBands):
            return []
        found.append(score)
    return found


def _is_whole(like: HeldOutScheme) -> bool:
    return {one.whole for one in _bands(like)} == {True}


def _warn_of_other_units(y: Floats, found: Intervals, alpha: float) -> None:
    """A stream would adapt to them as to any drift, and later answers would be in those units.

    Most such truths miss the intervals that the model now gives. Where those are wide, or open on
    one side, only the ratio to the predictions shows it.
    """
    hits, promised = np.count_nonzero(found.contains(y)), (1 - alpha) * len(y)
    assert found.prediction is not None
    expected = np.fmin(np.fmax(found.prediction, found.lower), found.upper)  # they may have moved
    with np.errstate(all="ignore"):
        low, high = np.quantile(y / expected, [0.1, 0.9], method="nearest")
    if promised >= _FEWEST_PROMISED and hits < _LEAST_KEPT * promised:
        sign = f"Only {hits:,} of these {len(y):,} truths lie in their intervals"
    elif len(y) >= _FEWEST_JUDGED and (low > _UNITS_APART or 0 < low <= high < 1 / _UNITS_APART):
        sign = f"These truths are {low:.3g} to {high:.3g} times their predictions"
    else:
        return
    warn(
        f"{sign}, and later answers will follow them. That is right if the data changed so much. "
        "If they are in other units or belong to other rows, go back to the model as it was.",
        UnitsWarning,
    )


def _warn_of_fitted_times(times: Floats, clock: Clock) -> None:
    """A first rolling export often reaches back into the table that was fitted.

    The sketch of the training rows misses a short overlap, and any whose cells were revised.
    """
    if (earlier := np.count_nonzero(times <= clock.last)) and (times > clock.last).any():
        warn(
            f"{earlier:,} of these {len(times):,} rows are from no later than {clock.last_spelled},"
            " the last time that `fit` saw, and are taken in. If it had those rows, they overstate "
            "the coverage: go back to the model as it was, and give only the later ones."
        )


def _warn_of_novel_labels(novel: LabelArray, truths: int, alpha: float) -> None:
    """Where they are most of a batch, they may as well be misspelt, or another column's."""
    outlook = (
        f"At this rate alpha={alpha:g} is out of reach, and sets grow to hold every known label"
        if len(novel) >= alpha * truths
        else "Sets grow to make up for them"
    )
    warn(
        f"{len(novel):,} of these {truths:,} truths have a label that the model has never seen: "
        f"{listed(label_keys(np.unique(novel)))}. No set can hold it, so they are taken in as "
        f"misses. {outlook}. Fit again to learn a new class; if it is misspelt, go back to the "
        "model as it was.",
        UnitsWarning if len(novel) > truths / 2 else CoverageWarning,
    )


def _series(like: HeldOutScheme, X: ArrayLike) -> list[str] | None:
    """Each group is a series of its own."""
    if (groups := like.conditions.of(X).groups) is None or not row_count(X):
        return None
    labels, codes = read_keys("groups", groups)
    return [str(labels[code]) for code in codes.tolist()]
