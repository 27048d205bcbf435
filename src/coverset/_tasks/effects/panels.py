"""Intervals for a row of an entity, which may differ from others in ways that no feature shows.

Whatever is constant in an entity is the same in both its arms. So its rows of one arm stand for
its rows of the other. For new entities, each counts once (Lee, Barber and Willett 2023).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints
from coverset._core.ranks import Level
from coverset._rules.rule import NO_EXTRAS, Extras, Rule, Threshold
from coverset._rules.weighted import Weighted
from coverset._scores.intervals import Forecast, IntervalScore
from coverset._storage.saveable import Saveable
from coverset._tasks.effects.individual import EffectCalibration, chance_of, scores_under
from coverset._tasks.effects.within import FEWEST_VARYING, centred


@dataclass(eq=False, repr=False)
class StandIns(Saveable, tag="StandIns"):
    """Scores under some arms, and the weight of the rows that each stands for.

    Those are its `own` row, unless it is imputed, and `others`, which had the other arm.
    """

    scores: Floats
    arms: Ints
    own: Floats
    others: Floats

    @classmethod
    def of(cls, scores: Floats, arms: Ints, own: Floats, others: Floats) -> Self:
        order = np.argsort(scores[0])  # so that a saved score cannot be traced to its row
        return cls(scores[:, order], arms[order], own[order], others[order])

    def rule(self, tail: int, arms: Sequence[int], for_others: bool) -> Weighted:
        rows = np.isin(self.arms, arms)
        weights = self.others if for_others else self.own + self.others
        return Weighted(self.scores[tail, rows], weights[rows])


@dataclass(eq=False, repr=False)
class _Highest(Rule):
    """The highest threshold of some weightings, with a new row, or its whole entity, at infinity.

    The row is a `row_share` of that, and any other rows are taken to weigh as usual.
    """

    parts: list[Weighted]
    row_share: float
    counts: dict[str, float]
    are_new: bool
    clause = "weighted"

    @property
    def n(self) -> int:
        return self.parts[0].n

    def threshold(self, level: Level, extras: Extras = NO_EXTRAS) -> Threshold:
        assert extras.weights is not None
        own = self.row_share * extras.weights
        rest = (1 - self.row_share) / self.counts["entities"]
        each = (
            part.threshold(level, Extras(weights=own + rest * part.weights.sum()))
            for part in self.parts
        )
        return reduce(np.maximum, each)

    def details(self) -> dict[str, float]:
        return dict(self.counts)

    def shortfall(self, level: Level, extras: Extras = NO_EXTRAS) -> str:
        if not self.are_new:
            return self.parts[0].shortfall(level, extras)
        return (
            f"{self.counts['entities']:,} calibration entities are too few for them. This level "
            f"needs at least {level.rows_needed():,}, and more for a row that had little chance of "
            "an arm: raise `calibration_size` or alpha."
        )


@dataclass(eq=False, repr=False, kw_only=True)
class PanelCalibration(EffectCalibration, tag="PanelCalibration"):
    """A calibration on the rows of entities, whose chances of treatment are not known.

    The first of the `weightings` is by the features alone. The second, if enough entities had both
    arms, is within each entity. That one removes hidden confounding, but an entity's few rows
    cannot stand for features that they lack, so the higher threshold counts. The inherited scores
    serve audits.
    """

    weightings: list[StandIns]
    n_entities: int
    n_of_one_arm: int
    row_share: float = 1.0
    correction: float = 0.0  # what comparing entities with themselves adds to the models' effect

    @classmethod
    def around(
        cls,
        plain: EffectCalibration,
        y: Floats,
        arms: Ints,
        propensity: Floats,
        forecasts: Sequence[Forecast],
        entities: Ints,
    ) -> Self:
        """From the held-out rows, and a `plain` calibration on those that are like a new one."""
        entities, sizes = np.unique(entities, return_inverse=True, return_counts=True)[1:]
        own = 1 / sizes[entities] if plain.are_new else np.ones(len(y))
        odds = 1 / chance_of(arms, propensity) - 1
        has_both = np.bincount(entities, arms) % sizes > 0
        scores = scores_under(arms, y, forecasts, plain.arm_scores)
        self = cls(
            **plain._state(),
            weightings=[StandIns.of(scores, arms, own, own * odds)],
            n_entities=len(sizes),
            n_of_one_arm=int(np.count_nonzero(~has_both)),
        )
        if np.count_nonzero(has_both) < FEWEST_VARYING:
            return self
        varies = has_both[entities]
        # A model of one arm takes up the entities' hidden levels in step with this surprise.
        surprise = centred(arms - propensity, entities) * varies
        slope = surprise @ _errors(y, arms, forecasts) / (surprise @ surprise or 1.0)
        self.correction, self.row_share = float(slope), float(own @ own / own.sum())
        moved = self._all_corrected(forecasts, propensity)
        others = own * _rows_of_other_arm(arms, odds, entities)
        self.weightings.append(_within(y, arms, moved, plain.arm_scores, own, others, varies))
        return self

    @property
    def is_within(self) -> bool:
        """Whether entities are compared with themselves."""
        return len(self.weightings) > 1

    def corrected_effect(self, effect: Floats) -> Floats:
        return effect + self.correction

    def _corrected(self, forecast: Forecast, arm: int, propensity: Floats) -> Forecast:
        by = self.correction * (arm - propensity)
        return replace(forecast.moved(by), mean=forecast.point + by)

    def _rules(self, arms: Sequence[int], for_others: bool) -> list[Rule]:
        counts: dict[str, float] = {"entities": self.n_entities}
        if self.is_within and self.n_of_one_arm:
            counts["one_arm"] = self.n_of_one_arm
        return [
            _Highest(
                [one.rule(tail, arms, for_others) for one in self.weightings],
                self.row_share,
                counts,
                self.are_new,
            )
            for tail in range(len(self.scores))
        ]

    def _clauses(self) -> tuple[str, ...]:
        how = "within-entities" if self.is_within else "between-entities"
        is_imputed = self.is_within and self.n_of_one_arm > 0
        return (how, *["imputed-arms"] * is_imputed)


def _errors(y: Floats, arms: Ints, forecasts: Sequence[Forecast]) -> Floats:
    return np.asarray(y - np.choose(arms, [one.point for one in forecasts]))


def _rows_of_other_arm(arms: Ints, odds: Floats, entities: Ints) -> Floats:
    """The count of an entity's rows in one arm, dealt out to its rows of the other by their `odds`.

    Its hidden leaning to an arm is taken to multiply all its odds alike, so that cancels.
    """
    cells, odds = 2 * entities + arms, odds.clip(np.finfo(float).eps)
    count = np.bincount(entities)[entities] - np.bincount(cells)[cells]
    return np.asarray(count * odds / np.bincount(cells, odds)[cells])


def _within(
    y: Floats,
    arms: Ints,
    forecasts: Sequence[Forecast],
    arm_scores: list[IntervalScore],
    own: Floats,
    others: Floats,
    varies: Bools,
) -> StandIns:
    """Every entity in both arms. One that had a single arm gets the other's outcomes imputed.

    Such entities are the most extreme, so leaving them out would cover too seldom. Each error is
    put as many deviations from the other arm's mean, going by the entities that had both.
    """
    errors, (means, spreads) = _errors(y, arms, forecasts), np.empty((2, 2))
    for arm in (0, 1):
        weights = (own + others) * (varies & (arms == arm))
        means[arm] = np.average(errors, weights=weights)
        spreads[arm] = math.sqrt(np.average((errors - means[arm]) ** 2, weights=weights))
    ratios = spreads[::-1] / spreads if spreads.all() else np.ones(2)
    expected = np.choose(1 - arms, [one.point for one in forecasts]) + means[1 - arms]
    imputed = expected + ratios[arms] * (errors - means[arms])
    seen = scores_under(arms, y, forecasts, arm_scores)
    unseen = scores_under(1 - arms, imputed.clip(y.min(), y.max()), forecasts, arm_scores)
    return StandIns.of(
        np.hstack([seen, unseen[:, ~varies]]),
        np.append(arms, 1 - arms[~varies]),
        np.append(own, 0 * own[~varies]),
        np.append(others, own[~varies]),
    )
