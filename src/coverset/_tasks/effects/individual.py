"""Intervals for one row's outcomes and effect, by weighted conformal (Lei and Candes 2021).

An arm's rows are a shifted sample of any other population, and the chances of treatment give the
density ratio. With p the chance of that arm, it is 1 / p for all rows, and (1 - p) / p for the
rows of the other arm.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints, distinct
from coverset._core.ranks import Level, read_level
from coverset._guarantees.guarantee import Guarantee
from coverset._results.intervals import Intervals
from coverset._rules.marginal import Marginal
from coverset._rules.rule import NO_EXTRAS, Extras, Rule, Threshold
from coverset._rules.weighted import Weighted
from coverset._scores.intervals import Forecast, IntervalScore, tail_scores
from coverset._storage.saveable import Saveable
from coverset._tasks.calibration import RuleCalibration
from coverset._tasks.effects.clauses import propensity_clause
from coverset._tasks.intervals import bounds_at

_LEAST_CHANCE = 1e-12  # keeps a weight finite, and is too small to leave its interval bounded


def chance_of(arm: int | Ints, propensity: Floats) -> Floats:
    """Each row's chance of this arm, given its chance of treatment."""
    return np.where(arm == 1, propensity, 1 - propensity).clip(_LEAST_CHANCE, 1)


def scores_under(
    arms: Ints, y: Floats, forecasts: Sequence[Forecast], arm_scores: list[IntervalScore]
) -> Floats:
    """Each outcome's score under its entry of `arms`, with a row for each tail."""
    control, treated = (
        tail_scores(score, y, forecast, past_rounding=True)
        for score, forecast in zip(arm_scores, forecasts, strict=True)
    )
    return np.where(arms == 1, treated, control)


@dataclass(eq=False, repr=False, kw_only=True)
class _Question(RuleCalibration):
    """The rule for one question. Each of its `arms` may miss with an equal share of alpha."""

    subject: str = ""
    arms: int = 1

    def _guarantee(self, level: Level | None) -> Guarantee:
        return replace(super()._guarantee(level), subject=self.subject)

    def _thresholds(self, level: Level, extras: Extras) -> list[Threshold]:
        return super()._thresholds(level.per_tail(self.arms), extras)

    def _shortfall(self, rule: Rule, level: Level, extras: Extras) -> str:
        return rule.shortfall(level.per_tail(self.arms), extras)

    def _warn_of_unbounded(
        self, level: Level, extras: Extras, thresholds: list[Threshold], rows: str | None = None
    ) -> None:
        is_unbounded = self._is_unbounded(thresholds)
        rows = f" for {is_unbounded.sum():,} of {is_unbounded.size:,} rows" * is_unbounded.ndim
        super()._warn_of_unbounded(level, extras, thresholds, rows)

    def solved(self, alpha: float, weights: Floats | None) -> tuple[list[Threshold], Guarantee]:
        """The threshold of each tail, for new rows with these weights."""
        extras = NO_EXTRAS if weights is None else Extras(weights=weights)
        found = self._at_levels(alpha, None, extras, lambda *solved: solved)
        assert isinstance(found, tuple)
        return found


@dataclass(eq=False, repr=False, kw_only=True)
class EffectCalibration(Saveable, tag="EffectCalibration"):
    """Each calibration row's conformity score under its own arm, and its chance of that arm.

    `scores` has a row for each tail. `is_known` says whether the chances were known by design,
    and `are_new` whether the rows to come are of new entities.
    """

    arm_scores: list[IntervalScore]
    scores: Floats
    arms: Ints
    chances: Floats
    is_known: bool
    are_new: bool = False

    @classmethod
    def learn(
        cls,
        y: Floats,
        arms: Ints,
        propensity: Floats,
        forecasts: Sequence[Forecast],
        arm_scores: list[IntervalScore],
        is_known: bool,
        are_new: bool = False,
    ) -> Self:
        """Score rows that took no part in training. Each arm has a forecast of all of them."""
        scores, chances = scores_under(arms, y, forecasts, arm_scores), chance_of(arms, propensity)
        order = np.argsort(scores[0])  # so that a saved score cannot be traced to its row
        return cls(
            arm_scores=arm_scores,
            scores=scores[:, order],
            arms=arms[order],
            chances=chances[order],
            is_known=is_known,
            are_new=are_new,
        )

    def _corrected(self, forecast: Forecast, arm: int, had: Floats | Ints) -> Forecast:
        return forecast

    def corrected(self, forecasts: Sequence[Forecast], had: Floats | Ints) -> list[Forecast]:
        """The arms' forecasts less any bias, for rows that `had` these arms or these chances."""
        return [self._corrected(one, arm, had) for arm, one in enumerate(forecasts)]

    def _rules(self, arms: Sequence[int], for_others: bool) -> list[Rule]:
        """A rule for each tail, by which rows of these `arms` stand for all rows or the others."""
        rows, weights = np.isin(self.arms, arms), 1 / self.chances - for_others
        return [Weighted(tail[rows], weights[rows]) for tail in self.scores]

    def _clauses(self) -> tuple[str, ...]:
        return (propensity_clause(self.is_known),)

    def _question(self, subject: str, *arms: int, for_others: bool = False) -> _Question:
        rules = self._rules(arms, for_others)
        clauses = *["new-entities"] * self.are_new, *self._clauses(), "counterfactual"
        return _Question(rules=rules, caveats=clauses, subject=subject, arms=len(arms))

    @cached_property
    def _of_outcomes(self) -> list[_Question]:
        return [self._question("The outcome under this arm", arm) for arm in (0, 1)]

    @cached_property
    def _of_other_arm(self) -> list[_Question]:
        subject = "In each arm, a row's own effect"
        return [self._question(subject, arm, for_others=True) for arm in (0, 1)]

    @cached_property
    def _of_both(self) -> _Question:
        return self._question("A new row's own effect", 0, 1)

    def guarantee(self, alpha: float) -> Guarantee:
        """What `effect` promises."""
        return self._of_both._guarantee(read_level(alpha))

    def outcome(self, forecast: Forecast, arm: int, propensity: Floats, alpha: float) -> Intervals:
        """Intervals for Y(arm), over all rows, whichever arm they would have had."""
        forecast = self._corrected(forecast, arm, propensity)
        thresholds, promise = self._of_outcomes[arm].solved(alpha, 1 / chance_of(arm, propensity))
        bounds = bounds_at(self.arm_scores[arm], thresholds, forecast)
        return Intervals(*bounds, promise, forecast.point)

    def effect(self, forecasts: Sequence[Forecast], propensity: Floats, alpha: float) -> Intervals:
        """Intervals for Y(1) - Y(0), as the differences of two that hold together.

        Toss a coin for a new row's arm. Weighted by 1 / p, the calibration rows of both arms
        stand for that row, so its outcome is missed with chance alpha / 2 at most. That is the
        mean of the arms' chances of a miss, so they add up to alpha. Unlike giving alpha / 2 to
        each arm alone, this lets the larger arm's rows steady the smaller one's threshold.
        """
        forecasts = self.corrected(forecasts, propensity)
        weights = 1 / np.column_stack([chance_of(arm, propensity) for arm in (0, 1)])
        thresholds, promise = self._of_both.solved(alpha, weights)
        control, treated = (
            bounds_at(score, [np.broadcast_to(one, weights.shape)[:, k] for one in thresholds], own)
            for k, (score, own) in enumerate(zip(self.arm_scores, forecasts, strict=True))
        )
        point = forecasts[1].point - forecasts[0].point
        return Intervals(treated[0] - control[1], treated[1] - control[0], promise, point)

    def effect_given(
        self, forecasts: Sequence[Forecast], y: Floats, arms: Ints, propensity: Floats, alpha: float
    ) -> Intervals:
        """Intervals for Y(1) - Y(0) of rows that had `y` under `arms`."""
        forecasts = self.corrected(forecasts, arms)
        odds = 1 / chance_of(1 - arms, propensity) - 1
        other = self._by_arm(self._of_other_arm, forecasts, 1 - arms, odds, alpha)
        way = 1 - 2 * arms
        ends = way * (other.lower - y), way * (other.upper - y)
        point = way * (np.asarray(other.prediction) - y)
        return Intervals(np.minimum(*ends), np.maximum(*ends), other.guarantee, point)

    def observed(self, forecasts: Sequence[Forecast], arms: Ints, alpha: float) -> Intervals:
        """Intervals for the outcome under the arm that each row had, which alone can be checked."""
        plain = [
            _Question(rules=[Marginal(tail[self.arms == arm]) for tail in self.scores])
            for arm in (0, 1)
        ]
        return self._by_arm(plain, forecasts, arms, None, alpha)

    def _by_arm(
        self,
        questions: list[_Question],
        forecasts: Sequence[Forecast],
        arms: Ints,
        weights: Floats | None,
        alpha: float,
    ) -> Intervals:
        """Each row's outcome under its entry of `arms`. The guarantee counts the smaller arm."""
        lower, upper, point = np.empty((3, len(arms)))
        for arm in distinct(arms).tolist():
            rows = np.flatnonzero(arms == arm)
            own = forecasts[arm].take(rows)
            thresholds, _ = questions[arm].solved(alpha, None if weights is None else weights[rows])
            lower[rows], upper[rows] = bounds_at(self.arm_scores[arm], thresholds, own)
            point[rows] = own.point
        promise = min(questions, key=lambda one: one.n).guarantee(alpha=alpha)
        return Intervals(lower, upper, promise, point)
