"""Models of the treatment and of the outcome, learnt together so that their errors are unrelated.

The bias of an effect is the mean product of the two errors. Models that predict best shrink or
miss the same weak signals, so theirs go together. Here, as in double selection (Belloni,
Chernozhukov and Hansen 2014), the outcome is fitted on the treatment's terms as well as its own,
and with little shrinkage. Its error is then mostly noise, which the standard error counts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from coverset._core.arrays import Floats, Ints, blocks, distinct
from coverset._core.holdout import Holdout
from coverset._core.types import ArrayLike
from coverset._models.boosting import BoostedTrees
from coverset._models.effects.marks import MarkingEncoder
from coverset._models.effects.relevance import Relevance, newton_step
from coverset._models.effects.terms import Curve, Terms
from coverset._models.effort import Effort
from coverset._models.means import is_marks
from coverset._models.scaling import Reals

_LOOSER = 10.0  # the outcome's prior variances, over those that would predict best
_LOOSE_ROUNDS, _FEWEST_IN_LEAF = 200, 5
_LOOSE_TREES = {
    "learning_rate": 0.22,
    "extra_trees": True,
    "feature_fraction_bynode": 0.7,
    "lambda_l2": 0,
}
_OF_CALIBRATION = np.array([1.0, 5, 30, 60])  # prior precisions: of a shift, a tilt and two bends
_SEARCHED_ROWS, _BLOCK_ROWS, _FEWEST_FOR_TREES = 10_000, 2**13, 200


class Nuisances(NamedTuple):
    """Some rows' mean treatment, their mean outcome at a treatment of 0, and its rise up to 1."""

    treatment: Floats
    control: Floats
    rise: Floats


@dataclass(frozen=True)
class NuisanceLearner:
    """Two regressions on shared terms, each followed by boosted trees.

    Where `is_linear`, the outcome rises alike in all rows. An effect that `is_randomized` has no
    bias to fear, so its outcome is shrunk as much as predicts best.
    """

    effort: Effort
    is_linear: bool
    is_randomized: bool

    def predict(
        self, X: ArrayLike, y: Floats, t: Floats, holdout: Holdout, new: ArrayLike
    ) -> Nuisances:
        """Train on the rows of `X`, and predict the `new` ones."""
        (outcome, y_mean, y_unit), (dose, t_mean, t_unit) = _standard(y), _standard(t)
        encoder, features = MarkingEncoder.learn(X, np.column_stack([dose, outcome]), holdout)
        by_row = Holdout(holdout.n, holdout.seed)  # whole entities could be few, or of one arm
        rows = by_row.sample(_SEARCHED_ROWS)
        terms = Terms.learn(features[rows], dose[rows], outcome[rows], holdout.take(rows).entities)
        rows, is_chance = by_row.sample(), is_marks(t)
        sample = terms.at(features[rows]), outcome[rows], dose[rows], t[rows] if is_chance else None
        slopes = self._slopes(terms, *sample, holdout.take(rows).entities)

        def regressions(features: Reals) -> Floats:
            parts = blocks(len(features), _BLOCK_ROWS)
            return np.vstack([terms.at(features[part]) @ slopes for part in parts]).T

        expected, base, rise = regressions(features)
        errors, weights = newton_step(expected, t) if is_chance else (dose - expected, None)
        treatment_trees = self._boosted(features, errors, weights, holdout, is_loose=False)
        if unmarked := list(encoder.unmarked(X, new)):
            # As new rows get them, whose categories' means are not cross-fitted.
            _, base, rise = regressions(features := encoder.encode(X))
        errors, asked = outcome - base - rise * dose, encoder.encode(new)
        more_base, more_rise = np.zeros(len(asked)), 0.0
        for codes, new_codes in unmarked:
            offsets, slope = _fixed_effects(codes, errors, dose)
            errors -= offsets[codes] + slope * dose
            more_base, more_rise = more_base + np.append(offsets, 0)[new_codes], more_rise + slope
        table = self._with_arm(features, t), errors
        outcome_trees = self._boosted(*table, None, holdout, is_loose=not self.is_randomized)

        expected, base, rise = regressions(asked)
        base, rise = base + more_base, rise + more_rise
        expected += treatment_trees(asked)
        control, treated = (outcome_trees(self._with_arm(asked, arm)) for arm in (0, 1))
        return Nuisances(
            expit(expected) if is_chance else t_mean + t_unit * expected,
            y_mean + y_unit * (base + control - rise * t_mean / t_unit),
            y_unit * (rise / t_unit + (treated - control)),
        )

    def _slopes(
        self,
        terms: Terms,
        design: Floats,
        outcome: Floats,
        dose: Floats,
        arms: Floats | None,
        entities: Ints | None,
    ) -> Floats:
        """Each term's part in the dose or log odds, in the outcome, and in its rise with dose."""
        prior, count = terms.prior(), design.shape[1]
        target, is_chance = (dose, False) if arms is None else (arms, True)
        of_treatment = Relevance.learn(
            design, target, prior.clustered(design, dose, entities), is_chance=is_chance
        )
        modifiers = terms.modifiers()[: 1 if self.is_linear else None]
        design = np.hstack([design, design[:, modifiers] * dose[:, None]])
        prior = prior.extended(modifiers).clustered(design, outcome, entities)
        of_outcome = Relevance.learn(design, outcome, prior, is_chance=False)
        outcome_slopes = of_outcome.slopes
        if not self.is_randomized:
            # The noise of log odds has a variance of about 1 / var(t).
            borrowed = of_treatment.variances * (target.var() if is_chance else 1.0)
            variances = of_outcome.variances + np.pad(borrowed, (0, len(modifiers)))
            outcome_slopes = of_outcome.under(_LOOSER * variances)
        rises = np.zeros(count)
        rises[modifiers] = outcome_slopes[count:]
        return np.column_stack([of_treatment.slopes, outcome_slopes[:count], rises])

    def _with_arm(self, features: Reals, arm: Floats | int) -> Reals:
        arms = np.broadcast_to(arm, len(features))
        return features if self.is_linear else np.column_stack([features, arms.astype(np.float32)])

    def _boosted(
        self,
        features: Reals,
        errors: Floats,
        weights: Floats | None,
        holdout: Holdout,
        *,
        is_loose: bool,
    ) -> Callable[[Reals], Floats]:
        """Trees that learn what the terms leave, for as long as that helps on a held-out part.

        Loose ones overfit on purpose, which takes up signals too weak to be worth predicting.
        """
        if holdout.n < _FEWEST_FOR_TREES:
            return lambda new: np.zeros(len(new))
        rounds = int(self.effort.boosting_rounds * np.clip(holdout.n / 2_000, 1, 25) ** 0.5)
        settings = {
            "learning_rate": 1.2 / self.effort.boosting_rounds**0.5,
            "num_leaves": int(np.clip(holdout.n**0.5 / 4, 4, 63)),
            "max_bin": 63,
            "lambda_l2": 1,
            "seed": holdout.seed % 2**31,
        }
        if is_loose and (units := len(distinct(holdout.units()))) >= _FEWEST_FOR_TREES:
            leaves = int(np.clip(holdout.n**0.5 / 2.4, 4, 127))
            # A leaf of one entity would learn only its noise.
            fewest = _FEWEST_IN_LEAF * holdout.n // units
            loose = settings | _LOOSE_TREES | {"num_leaves": leaves, "min_data_in_leaf": fewest}
            trees = BoostedTrees.grow(features, errors, _LOOSE_ROUNDS, loose)
        else:
            folds = holdout.folds(5)[:1]
            trees = BoostedTrees.fit(features, errors, weights, folds, rounds, settings)[0]
        return lambda new: trees.predict(new)[:, 0]


def _fixed_effects(codes: Ints, errors: Floats, dose: Floats) -> tuple[Floats, float]:
    """Each category's offset in the `errors`, and their slope on the `dose` within categories.

    The more the dose varies between categories, the less are the offsets shrunk.
    """
    counts = np.bincount(codes)

    def parted(values: Floats) -> tuple[Floats, Floats, float]:
        """The means; the rest; and by what share the means vary clearly more than chance."""
        means = np.bincount(codes, values) / counts
        within = values - means[codes]
        noise = within @ within / max(len(codes) - len(counts), 1) + 1e-9
        excess = np.mean(counts * means**2) / noise - 1 - 2 * (2 / len(counts)) ** 0.5
        return means, within, max(float(excess), 0.0)

    _, within, of_dose = parted(dose)
    slope = float(errors @ within / (within @ within + 1))
    means, _, of_errors = parted(errors - slope * dose)
    weights = counts * (of_errors + _LOOSER * of_dose)
    return means * weights / (weights + counts.mean()), slope


def calibrated(chances: Floats, arms: Floats, entities: Ints | None) -> Floats:
    """Out-of-fold chances, with a curve added to their log odds that makes them come true.

    Weights magnify the errors of the most extreme chances, which this takes back. Four numbers
    fitted to all the rows are too few to overfit, so long as an entity counts as one row.
    """
    odds, slopes = logit(chances.clip(1e-6, 1 - 1e-6)), np.zeros(4)
    design = np.column_stack([np.ones(len(odds)), Curve.learn(odds).at(odds)[:, :3]])
    penalty = _OF_CALIBRATION * (1 if entities is None else len(arms) / len(distinct(entities)))
    for _ in range(8):
        steps, weights = newton_step(odds + design @ slopes, arms)
        curvature = (design.T * weights) @ design + np.diag(penalty)
        slopes += np.linalg.solve(curvature, (weights * steps) @ design - penalty * slopes)
    return np.asarray(expit(odds + design @ slopes))


def _standard(values: Floats) -> tuple[Floats, float, float]:
    centre, unit = float(values.mean()), float(values.std()) or 1.0
    return (values - centre) / unit, centre, unit
