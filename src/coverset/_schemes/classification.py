"""The problem of one label a row."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.checks import require_choice
from coverset._core.errors import InputError, warn
from coverset._core.frames import declared_order
from coverset._core.holdout import Holdout
from coverset._core.labels import class_columns, from_one_hot, label_keys
from coverset._core.types import ArrayLike, Label, LabelArray
from coverset._guarantees.guarantee import Guarantee
from coverset._models import classes as classifiers
from coverset._models.fitting import (
    HeldOut,
)
from coverset._results.decisions import places_of_truths
from coverset._results.sets import Sets
from coverset._rules.rule import Extras, read_extras
from coverset._schemes.problems import Calibrations, CrossFit, Problem
from coverset._schemes.settings import (
    Found,
    Given,
    Question,
    Rows,
    Settings,
    each,
)
from coverset._scores.intervals import Forecast
from coverset._scores.names import score_for, untuned
from coverset._scores.probabilities import Probabilities
from coverset._scores.sets import SetScore
from coverset._tables.keys import Keys
from coverset._tables.rows import column_names
from coverset._tasks.calibration import RuleCalibration
from coverset._tasks.cross.sets import CrossSetCalibration
from coverset._tasks.deciding import DecisionScores
from coverset._tasks.label_shift import label_shift
from coverset._tasks.sets import SetCalibration

_MOST_BUILTIN_CLASSES = 1_000
_NOVEL_MISSES = 0.25  # of alpha: the share of novel labels that is warned of


def with_novel_labels(guarantee: Guarantee, share: float) -> Guarantee:
    """A guarantee, as it stands where this share of rows has a label that no set can hold."""
    if not share:
        return guarantee
    details = guarantee.details | {"share_of_such_labels": round(share, 4)}
    return replace(guarantee, clauses=(*guarantee.clauses, "unseen-labels"), details=details)


@dataclass(eq=False, repr=False)
class Classification(Problem, tag="Classification"):
    """One label a row. Its forecast's `pred` is the probability of each of `classes`.

    Attributes
    ----------
    classes : ndarray
        Every label that `read` or the model has met.
    novel_share : float
        The estimated share of new rows whose label is none of those.
    order : list or None
        The labels from the lowest up, if the targets came as an ordered categorical.
    """

    classes: LabelArray = field(default_factory=lambda: np.empty(0))
    novel_share: float = 0.0
    order: list[Label] | None = None

    plain_score = "lac"

    @property
    def labels(self) -> list[Label]:
        return label_keys(self.classes)

    def read(self, y: ArrayLike, settings: Settings) -> LabelArray:
        if (order := declared_order(y)) is not None:
            self.order = label_keys(order)
        self.score(settings)
        require_choice("per_class", settings.per_class, (False, True, "clustered"))
        require_choice("shift", settings.shift, ("covariate", "label"))
        known = self.classes if len(self.classes) else getattr(settings.estimator, "classes_", ())
        y = classifiers.read_labels(from_one_hot("y", y, known))
        if len(self.classes):
            self._add_classes(y)
            return y
        self.classes, counts = np.unique(y, return_counts=True)
        if settings.estimator is None and len(counts) > _MOST_BUILTIN_CLASSES:
            raise InputError(
                "y",
                f"has {len(counts):,} classes, and the built-in model takes "
                f"{_MOST_BUILTIN_CLASSES:,}. Merge rare ones, or pass a model of your own.",
            )
        self.score(settings)  # an ordinal one needs the order of the classes
        # New labels turn up about as often as labels that were seen just once (Good 1953).
        self.novel_share = float((counts == 1).sum() / max(len(y), 1))
        return y

    def read_truths(self, y: ArrayLike, settings: Settings) -> LabelArray:
        """Any of them may be of a new class. Several and no known one are rather misspelt."""
        y = classifiers.read_labels(from_one_hot("y", y, self.classes))
        if len(np.unique(y)) > 1:
            places_of_truths(y, self.labels)
        return y

    def _add_classes(self, y: LabelArray) -> None:
        known, self.classes = len(self.classes), classifiers.with_new_labels(self.classes, y)
        self.novel_share = max(self.novel_share, (len(self.classes) - known) / max(len(y), 1))

    def score(self, settings: Settings) -> SetScore:
        """A copy of the user's score."""
        score = settings.nonconformity
        score = self.plain_score if score == "auto" else score
        return score_for(score, self.classes, self.order, "nonconformity")

    def train(self, rows: Rows, holdout: Holdout, settings: Settings) -> object:
        (X, y, weights), effort, progress = rows[:3], settings.budget, settings.workers.progress
        return classifiers.train_classifier(
            settings.estimator,
            X,
            y,
            self.classes,
            holdout,
            weights,
            effort,
            progress,
            rows.arguments,
        )

    def cross_fit(self, rows: Rows, holdout: Holdout, settings: Settings) -> CrossFit:
        if settings.estimator is not None or len(np.unique(rows.y)) == 1:
            return super().cross_fit(rows, holdout, settings)
        table = rows.X, rows.y, self.classes, holdout, rows.weights
        model, proba, held = classifiers.cross_fit_builtin(
            *table, settings.budget, settings.workers.progress
        )
        return CrossFit(model, HeldOut(Forecast(proba), held), rows.y)

    def adopt(self, rows: Rows, holdout: Holdout, settings: Settings) -> tuple[object, Ints]:
        model = classifiers.with_link(settings.estimator, rows.X)
        self.classes, self.novel_share = classifiers.model_classes(model, rows.X), 0.0
        if hasattr(model, "classes_"):
            self._add_classes(rows.y)
        return model, np.arange(holdout.n)

    def estimator(self, model: object) -> object:
        return model

    def predict(self, model: object, X: ArrayLike) -> Floats:
        return classifiers.class_probabilities(model, X, self.classes)

    def forecast(self, model: object, X: ArrayLike) -> Forecast:
        return Forecast(self.predict(model, X))

    def calibrate(
        self, model: object, forecast: Forecast, rows: Rows, given: Given, settings: Settings
    ) -> Calibrations:
        y, proba, ratios = rows.y, forecast.pred, None
        if settings.X_target is not None and settings.shift == "label":
            ahead = self.predict(model, settings.X_target)
            ratios = label_shift(y, proba, target_proba=ahead, classes=self.classes)
        sets = SetCalibration._learn(
            y,
            proba,
            extras := read_extras(*given),
            classes=self.classes,
            score=self.score(settings),
            per_class=settings.per_class,
            decay=settings.decay,
            class_weights=ratios,
            ids=rows.ids,
            seed=settings.seed,
            feature_names=column_names(given.features),
        )
        return {"coverage": sets, "decisions": self.decisions(y, proba, extras, settings)}

    def decisions(
        self, y: LabelArray, proba: Floats, extras: Extras, settings: Settings
    ) -> DecisionScores:
        """The scores for triage and the like, from probabilities that did not learn from `y`."""
        return DecisionScores.learn(
            class_columns("y", y, self.classes),
            proba,
            self.classes,
            extras,
            seed=settings.seed,
            decay=settings.decay,
            is_label_shift=settings.X_target is not None and settings.shift == "label",
        )

    def answer(
        self, calibration: Any, forecast: Forecast | Iterable[Forecast], given: Given, ask: Question
    ) -> Found:
        alpha, delta, nonempty, ids, _ = ask
        if isinstance(forecast, Forecast):
            calibration._require_same_inputs(ids=ids)
            table = calibration._probabilities(forecast.pred, None, ids, calibration.seed)
            extras = calibration._extras(*given[:3])
            extras = extras if given.stretch is None else extras._replace(stretch=given.stretch)
            sets = calibration._apply(table, extras, alpha, delta, None, nonempty)
            return self.with_prediction(sets, forecast.pred)
        totals, shape = [], (-1, len(calibration.folds), len(self.classes))

        def blocks() -> Iterator[Floats]:
            for cells in forecast:
                totals.append(np.einsum("rfc->rc", block := cells.pred.reshape(shape)))
                yield block

        sets = calibration._apply(blocks(), read_extras(*given), alpha, delta, None, nonempty, ids)
        return self.with_prediction(sets, np.concatenate(totals))

    def qualified(self, guarantee: Guarantee) -> Guarantee:
        return with_novel_labels(guarantee, self.novel_share)

    def with_prediction(self, sets: Sets | dict[float, Sets], proba: Floats) -> Found:
        """Sets that hold their likeliest label too. It warns where novel labels bear on a level."""
        likeliest = self.classes[proba.argmax(axis=1)]
        for one in each(sets):
            one.prediction, one.guarantee = likeliest, self.qualified(one.guarantee)
            if self.novel_share > _NOVEL_MISSES * (alpha := one.guarantee.alpha or 0):
                reach = "is out of reach" if self.novel_share > alpha else "may not be met"
                warn(
                    f"About {self.novel_share:.1%} of new rows will have a label that was never "
                    f"seen, which no set can hold, so alpha={alpha:g} {reach}. Merge rare labels "
                    'into one, such as "other".'
                )
        return sets

    def strata(self, y: LabelArray, settings: Settings) -> Keys | None:
        return (
            Keys(self.labels, class_columns("y", y, self.classes)) if settings.per_class else None
        )

    def scores(self, model: object, forecast: Forecast, rows: Rows, settings: Settings) -> Floats:
        table = Probabilities.read(forecast.pred, self.classes, ids=rows.ids, seed=settings.seed)
        truth = class_columns("y", rows.y, self.classes)
        return table.truth_scores(untuned(self.score(settings)), truth)[None]

    def calibrate_folds(
        self, models: Sequence[object], y: LabelArray, settings: Settings, **fields: Any
    ) -> RuleCalibration:
        score = untuned(self.score(settings))
        return CrossSetCalibration(score=score, classes=self.classes, seed=settings.seed, **fields)
