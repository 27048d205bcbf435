"""Full conformal around a user's model: the closed form where there is one, and else refits."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from coverset._core import ties
from coverset._core.arrays import Floats
from coverset._core.checks import require_choice
from coverset._core.errors import warn
from coverset._core.ranks import Level, each_level
from coverset._core.types import ArrayLike
from coverset._models.inspection import dense, fit_unlabelled, split_pipeline
from coverset._results.intervals import Intervals, tidy_bounds
from coverset._results.sets import Sets, fill_empty
from coverset._schemes.classification import Classification
from coverset._schemes.full.exact import Smoother, exact_bounds, open_ends, unbounded
from coverset._schemes.full.recognise import MakeSmoother, influence_of, smoother_for
from coverset._schemes.full.refits import Full, own_order
from coverset._schemes.full.search import TYPICAL_REFITS, searched_bounds
from coverset._schemes.problems import Problem
from coverset._schemes.regression import Regression
from coverset._schemes.settings import Found, Question, Rows, Settings, Workers
from coverset._scores.intervals import Absolute, IntervalScore, Residual, Sided
from coverset._scores.names import untuned
from coverset._scores.probabilities import Probabilities
from coverset._scores.sets import SetScore
from coverset._tables.rows import row_count, take_rows
from coverset._tables.structure.numbering import blanked
from coverset._tasks.intervals import read_clip

_USE_FOLDS = "A conformal estimator with cv=10 takes ten fits in all."


@dataclass(eq=False, repr=False, kw_only=True)
class FullRegression(Full, tag="FullRegression"):
    """Full conformal intervals. Only the absolute residual has closed forms."""

    score: IntervalScore
    clip: tuple[float, float] | None = None
    reorders: bool = True  # the rows that a pipeline's earlier steps are fitted on

    @classmethod
    def fit(cls, problem: Problem, rows: Rows, settings: Settings) -> Self:
        score = Regression().score(None, rows.y, settings.with_plain_score(problem.plain_score))
        return cls._train(
            problem, rows, settings, score=score, clip=read_clip(settings.clip, rows.y)
        )

    @property
    def _side(self) -> str:
        return self.score.side if isinstance(self.score, Residual | Sided) else "both"

    @cached_property
    def _make_smoother(self) -> MakeSmoother | None:
        if type(self.score) is not Absolute:
            return None
        steps, last = split_pipeline(self.estimator)
        prepared = (None, self.table.X) if steps is None else fit_unlabelled(steps, self.table.X)
        return prepared and smoother_for(last, prepared[1])

    @cached_property
    def _smoother(self) -> Smoother | None:
        """That of the training rows, if it serves every new row."""
        if self._make_smoother and split_pipeline(self.estimator)[0] is None:
            return self._make_smoother(dense(self.table.X), self.y)
        return None

    @property
    def is_exact(self) -> bool:
        return self._make_smoother is not None

    def answer(self, X: ArrayLike, ask: Question) -> Found:
        levels, tails, test = self._levels(ask), len(self.score.tails()), self.test
        finite = [one for one in levels if test.can_reject(one, tails, "the interval is unbounded")]
        pred = self.predict(X) if row_count(X) else np.empty(0)
        found = dict(zip(levels, unbounded(len(levels), len(pred)), strict=True))
        if finite and len(pred):
            needed = [test.critical_weight(level.per_tail(tails)) for level in finite]
            bounds = self._bounds(blanked(X, self.blanked), needed, ask.workers)
            self._warn_if_unbounded(bounds)
            found |= dict(zip(finite, bounds, strict=True))

        def intervals(level: Level) -> Intervals:
            lower, upper = tidy_bounds(found[level][0], found[level][1], self.clip)
            return Intervals(lower, upper, test.guarantee(level, self.is_exact), pred)

        return each_level(ask.alpha, None, intervals)

    def _bounds(self, X: ArrayLike, needed: list[float], workers: Workers) -> Floats:
        test, side, y = self.test, self._side, self.y

        def solve(smoother: Smoother, new: Floats) -> Floats:
            return exact_bounds(smoother, new, test, needed, side, abs(y).max())

        def solve_pipeline(make: MakeSmoother, table: ArrayLike) -> Floats:
            from sklearn.base import clone

            # The earlier steps must see the new row as they see the others, but not its target.
            steps = clone(split_pipeline(self.estimator)[0])
            steps.fit(take_rows(table, own_order(table)) if self.reorders else table)
            prepared = dense(steps.transform(table))
            return solve(make(prepared[:-1], y), prepared[-1:])

        def search(table: ArrayLike) -> Floats:
            start = self.predict(take_rows(table, np.array([len(y)])))[0]
            refit = partial(self._refit, table)
            return searched_bounds(refit, self.score, start, y, test, needed, side, self.tolerances)

        if self._smoother:
            return solve(self._smoother, dense(X))
        if self._make_smoother:
            self._warn_if_long(row_count(X), "The last step alone, on prepared rows, takes none.")
            work = partial(solve_pipeline, self._make_smoother)
            return np.dstack(self._each_row(X, work, workers))
        refits = TYPICAL_REFITS * len(needed) * len(open_ends(self._side)) * row_count(X)
        cause = self.estimator if type(self.score) is Absolute else self.score
        warn(
            f"Full conformal has no closed form for this {type(cause).__name__}, so its bounds "
            f"are approximate. The search takes {self._cost(refits)[1]}. {_USE_FOLDS}"
        )
        return np.dstack(self._each_row(X, search, workers))

    def _warn_if_unbounded(self, bounds: Floats) -> None:
        ends = [sign * bounds[:, end] for end, sign in open_ends(self._side)]
        if count := np.isposinf(ends).any(axis=(0, 1)).sum():
            warn(
                f"The interval is unbounded for {count:,} of {bounds.shape[2]:,} rows, because the "
                "refitted model follows whatever target they are given. They lie far from the "
                "training rows, or the model is too flexible: regularise it, or use `cv`."
            )


@dataclass(eq=False, repr=False, kw_only=True)
class FullClassification(Full, tag="FullClassification"):
    """Full conformal label sets."""

    problem: Classification
    score: SetScore
    shortcut: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("shortcut", self.shortcut, (False, True))
        self._truth = np.searchsorted(self.problem.classes, self.y)
        if self.shortcut:
            last = split_pipeline(self.model)[1]
            self._influence = influence_of(last, self._prepared(self.table.X), self._truth)

    @classmethod
    def fit(cls, problem: Problem, rows: Rows, settings: Settings) -> Self:
        assert isinstance(problem, Classification)
        score = untuned(problem.score(settings))
        return cls._train(problem, rows, settings, score=score, shortcut=settings.shortcut)

    def _prepared(self, X: ArrayLike) -> ArrayLike:
        steps = split_pipeline(self.model)[0]
        return X if steps is None else steps.transform(X)

    @property
    def is_exact(self) -> bool:
        return not self.shortcut

    def answer(self, X: ArrayLike, ask: Question) -> Found:
        classes, test = self.problem.classes, self.test
        proba = self.predict(X) if row_count(X) else np.empty((0, len(classes)))
        judged = [test.can_reject(level, 1, "every label is kept") for level in self._levels(ask)]
        below = np.zeros(proba.shape)
        if any(judged) and len(below):
            below[:] = self._weights_below(blanked(X, self.blanked), ask.workers)

        def sets(level: Level) -> Sets:
            mask = below < test.critical_weight(level)
            return Sets(
                mask, classes, test.guarantee(level, self.is_exact), _order=self.score._columns
            )

        found = each_level(ask.alpha, None, sets)
        if ask.nonempty:
            fill_empty(found, proba)
        return self.problem.with_prediction(found, proba)

    def _weights_below(self, X: ArrayLike, workers: Workers) -> list[list[float]]:
        """For each label of each new row, the weight of the training rows that score below it."""
        classes = self.problem.classes

        def judge(each_label: Iterable[Floats]) -> list[float]:
            tables = enumerate(Probabilities(proba, seed=self.seed) for proba in each_label)
            scores = (one.truth_scores(self.score, np.append(self._truth, c)) for c, one in tables)
            return [self.test.weight_below(one, ties.MODEL) for one in scores]

        def refitted(table: ArrayLike) -> list[float]:
            targets = (np.append(self.y, classes[[c]]) for c in range(len(classes)))
            return judge(self._refit(table, y).pred for y in targets)

        if self.shortcut:
            rows = dense(self._prepared(X))
            return [judge(self._influence.with_each_label(x, self.tolerances)) for x in rows]
        self._warn_if_long(row_count(X) * len(classes), _USE_FOLDS)
        return self._each_row(X, refitted, workers)
