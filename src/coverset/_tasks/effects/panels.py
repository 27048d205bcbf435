"""Intervals for a row of an entity, which may differ from others in ways that no feature shows.

Whatever is constant in an entity is the same in both its arms. So its rows of one arm stand for
its rows of the other. For new entities, each counts once (Lee, Barber and Willett 2023).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.ranks import Level
from coverset._rules.rule import NO_EXTRAS, Extras, Rule, Threshold
from coverset._rules.weighted import Weighted
from coverset._scores.bands import NestedBands
from coverset._scores.intervals import Forecast
from coverset._storage.saveable import Saveable
from coverset._tasks.effects.individual import EffectCalibration, chance_of, scores_under
from coverset._tasks.effects.within import Contrast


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

    The first of the `weightings` is by the features alone. If enough entities had both arms, two
    within each entity follow: around the forecasts for all rows, and for rows of the other arm.
    Those remove hidden confounding, but an entity's few rows cannot stand for features that they
    lack, so the higher threshold counts. The inherited scores serve audits.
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
        contrast: Contrast | None,
    ) -> Self:
        """From the held-out rows, and a `plain` calibration on those that are like a new one.

        The `contrast` is what the models miss by other rows, if enough entities had both arms.
        """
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
        if contrast is None:
            return self
        varies = has_both[entities]
        self.correction = contrast.shrunk
        self.row_share = float(own @ own / own.sum())
        others = own * _rows_of_other_arm(arms, odds, entities)
        for_all = self.corrected(forecasts, propensity)
        for_others = [self._corrected(forecasts[arm], arm, np.array(1 - arm)) for arm in (0, 1)]
        # A model that knows an entity knows it in the arm that it had, and errs more in the other.
        points = np.array([one.point for one in for_all])
        points = points if contrast.blind is None else contrast.blind
        unseen = _imputed(y, arms, points, contrast.spreads)
        for moved in (for_all, for_others):
            seen = scores_under(arms, y, moved, self.arm_scores)
            imputed = scores_under(1 - arms, unseen, moved, self.arm_scores)
            self.weightings.append(
                StandIns.of(
                    np.hstack([seen, imputed[:, ~varies]]),
                    np.append(arms, 1 - arms[~varies]),
                    np.append(own, 0 * own[~varies]),
                    np.append(others, own[~varies]),
                )
            )
        return self

    @property
    def is_within(self) -> bool:
        """Whether entities are compared with themselves."""
        return len(self.weightings) > 1

    def _corrected(self, forecast: Forecast, arm: int, had: Floats | Ints) -> Forecast:
        by, score = self.correction * (arm - had), self.arm_scores[arm]
        point = forecast.point + by
        if isinstance(score, NestedBands):
            # Bands would cross beyond a floor or a cap, and must not leave a pile of values on it.
            room = np.minimum(forecast.pred - score.floor, score.cap - forecast.pred).clip(0) / 2
            by, point = np.clip(by, -room, room), score.centre(point)
        return replace(forecast.moved(by), mean=point)

    def _rules(self, arms: Sequence[int], for_others: bool) -> list[Rule]:
        counts: dict[str, float] = {"entities": self.n_entities}
        if self.is_within and self.n_of_one_arm:
            counts["one_arm"] = self.n_of_one_arm
        used = [self.weightings[0], *self.weightings[1 + for_others :][:1]]
        return [
            _Highest(
                [one.rule(tail, arms, for_others) for one in used],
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


def _rows_of_other_arm(arms: Ints, odds: Floats, entities: Ints) -> Floats:
    """The count of an entity's rows in one arm, dealt out to its rows of the other by their `odds`.

    Its hidden leaning to an arm is taken to multiply all its odds alike, so that cancels.
    """
    cells, odds = 2 * entities + arms, odds.clip(np.finfo(float).eps)
    count = np.bincount(entities)[entities] - np.bincount(cells)[cells]
    return np.asarray(count * odds / np.bincount(cells, odds)[cells])


def _imputed(y: Floats, arms: Ints, points: Floats, spreads: Floats) -> Floats:
    """Each row's outcome under its other arm, for entities that had a single one.

    Such entities are the most extreme, so leaving them out would cover too seldom. An error grows
    with the other arm's spread but never shrinks, as a skewed outcome's tails differ by less.
    """
    seen, unseen = (np.choose(own, points) for own in (arms, 1 - arms))
    ratios = spreads.max() / spreads if spreads.all() else np.ones(2)
    return np.asarray((unseen + ratios[arms] * (y - seen)).clip(y.min(), y.max()))
