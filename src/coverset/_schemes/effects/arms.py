"""A model for each arm and one of who is treated, calibrated on rows that none of them saw."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.errors import InputError
from coverset._core.holdout import Holdout, calibration_rows
from coverset._core.types import ArrayLike, Label
from coverset._guarantees.combinations import given, require_compatible
from coverset._guarantees.guarantee import Guarantee
from coverset._models.effects.steady import steadied
from coverset._models.fitting import cross_fit_regressor
from coverset._models.means import MeanModel
from coverset._models.protocols import Trainable
from coverset._models.scored import ModelWithBands, ScoredModel
from coverset._schemes.effects.contrast import contrast_within
from coverset._schemes.regression import Regression
from coverset._schemes.scheme import Scheme
from coverset._schemes.settings import Rows, Settings
from coverset._schemes.split import held_count
from coverset._scores.intervals import Forecast
from coverset._scores.settings import Score
from coverset._storage.saveable import Saveable
from coverset._tables.leak import TrainingRows
from coverset._tables.rows import row_count, shared_index, take_column, take_rows
from coverset._tables.structure.found import Finding
from coverset._tables.structure.survey import sampled
from coverset._tables.treatment import Treatment, read_propensity, with_column
from coverset._tasks.effects.individual import EffectCalibration
from coverset._tasks.effects.panels import PanelCalibration
from coverset._tasks.effects.within import Contrast

Propensity: TypeAlias = float | str | int | Callable[[Any], ArrayLike]
"""The known chance of treatment: one for all rows, a column of X, or a function of X."""

_MOST_HELD_OUT = 0.3


def known_propensity(source: Propensity, X: ArrayLike) -> Floats:
    """The chances that `source` gives the rows of `X`."""
    if isinstance(source, float | np.floating):
        return read_propensity(source, row_count(X))
    if not (callable(source) or isinstance(source, str | int)):
        raise InputError(
            "propensity",
            "must be a number, a column's name or a function of X, as new rows need it too.",
        )
    chances = source(X) if callable(source) else take_column(X, source, "propensity")
    shared_index(X=X, propensity=chances)
    return read_propensity(chances, row_count(X))


def _train_arm(rows: Rows, holdout: Holdout, settings: Settings) -> ScoredModel:
    table = rows.X, rows.y, rows.y, rows.weights, holdout
    model, held_out = cross_fit_regressor(
        settings.estimator,
        settings.nonconformity,
        *table,
        settings.budget,
        settings.workers.progress,
    )
    if settings.nonconformity == "auto" and held_out and isinstance(model, ModelWithBands):
        return steadied(model, held_out.forecast, rows.y[held_out.rows])
    return model


@dataclass(eq=False, repr=False)
class ArmModels(Saveable, tag="ArmModels"):
    """The control arm's model, the treated arm's, and what gives the chance of treatment.

    The built-in model of the smaller arm, the `borrower`, also reads the other's prediction.
    """

    by_arm: list[ScoredModel]
    borrower: int | None
    propensity: MeanModel | Propensity

    def chances(self, X: ArrayLike) -> Floats:
        """Each row's chance of treatment."""
        if isinstance(self.propensity, MeanModel):
            return self.propensity.predict(X)
        return known_propensity(self.propensity, X)

    def forecast(self, X: ArrayLike, arm: int) -> Forecast:
        """What they say of each row's outcome under one arm."""
        if arm == self.borrower:
            X = with_column(X, self.by_arm[1 - arm].predict(X))
        return self.by_arm[arm].forecast(X)

    def forecasts(self, X: ArrayLike) -> list[Forecast]:
        """The forecasts under control, and under treatment."""
        if (arm := self.borrower) is None:
            return [model.forecast(X) for model in self.by_arm]
        lent = self.by_arm[1 - arm].forecast(X)
        own = self.by_arm[arm].forecast(with_column(X, np.asarray(lent.point)))
        return [lent, own] if arm else [own, lent]


def _calibrate(
    models: ArmModels,
    rows: Rows,
    t: Floats,
    chances: Floats,
    holdout: Holdout,
    entities: Ints | None,
    contrast: Contrast | None,
) -> EffectCalibration:
    """From the held-out rows, their arms and chances, and any `entities` that may confound them."""

    def read(some: Ints) -> tuple[Floats, Ints, Floats, list[Forecast]]:
        return rows.y[some], t[some].astype(int), chances[some], [f.take(some) for f in forecasts]

    forecasts, every = models.forecasts(rows.X), np.arange(len(t))
    scores = [model.score for model in models.by_arm]
    is_known = not isinstance(models.propensity, MeanModel)
    # One row of each entity, or of each set of copies, is exchangeable with a new one.
    are_new = rows.entities is not None
    alike = every if rows.units is None else holdout.one_of_each()
    plain = EffectCalibration.learn(*read(alike), scores, is_known, are_new)
    if entities is None:
        return plain
    return PanelCalibration.around(plain, *read(every), entities, contrast)


@dataclass(eq=False, repr=False, kw_only=True)
class Arms(Scheme, tag="Arms"):
    """The models of two arms, with their calibration. The control arm's label comes first."""

    labels: list[Label]
    models: ArmModels
    calibration: EffectCalibration
    trained_on: TrainingRows
    column: str = "treatment"  # that held the treatment

    @classmethod
    def train(
        cls,
        rows: Rows,
        treatment: Treatment,
        settings: Settings,
        known: Propensity | None,
        learner: Trainable | None,
        found: Finding,
    ) -> tuple[Self, Floats, Floats]:
        """The scheme, with the arm and the chance of treatment of each held-out row.

        The split ignores the outcomes and the arms, as the guarantee needs. It also ignores the
        entities of a key that was `found`, as new rows are then of the same ones.
        """
        holdout, t = settings.holdout(rows), treatment.values
        # Each arm needs its own calibration rows, and weights leave them worth less.
        count = min(3 * calibration_rows(holdout.n), math.ceil(_MOST_HELD_OUT * holdout.n))
        size = settings.calibration_size
        training, held = holdout.split(count if size is None else held_count(size, holdout.n))
        smaller, trained = int(t[training].mean() <= 0.5), dict[int, ScoredModel]()
        for arm in (1 - smaller, smaller):
            places = training[t[training] == arm]
            if len(places) < 2:
                raise InputError("calibration_size", "leaves an arm too few rows to train on.")
            own = rows.take(places)
            if trained and settings.estimator is None:
                own = own._replace(X=with_column(own.X, trained[1 - arm].predict(own.X)))
            trained[arm] = _train_arm(own, holdout.take(places), settings)
        table = take_rows(rows.X, training), t[training], holdout.take(training)
        models = ArmModels(
            [trained[0], trained[1]],
            smaller if settings.estimator is None else None,
            MeanModel.train(learner, *table, settings.budget.name) if known is None else known,
        )
        entities, contrast = found.entities if rows.entities is None else rows.entities, None
        if entities is None or known is not None:  # known chances leave nothing to confound
            entities = None
        else:
            some = np.arange(holdout.n) if rows.entities is None else training
            panel = rows.take(some), t[some], entities[some], some.searchsorted(training)
            contrast = contrast_within(*panel, found.labels, settings, learner)
            entities = entities[held]
        if contrast:
            # Held-out rows lean to the found entities that had few left to train on.
            like = sampled(holdout.n) if rows.entities is None else held
            control, treated = models.forecasts(take_rows(rows.X, like))
            modelled = float(np.mean(treated.point - control.point))
            contrast = contrast._replace(effect=contrast.effect - modelled)
        calibrating = rows.take(held)
        chances = models.chances(calibrating.X)
        self = cls(
            problem=Regression(),
            labels=treatment.arms or [],
            models=models,
            calibration=_calibrate(
                models, calibrating, t[held], chances, holdout.take(held), entities, contrast
            ),
            trained_on=TrainingRows.of(rows.X, rows.y, training),
        )
        return self, t[held], chances

    @property
    def estimator(self) -> object:
        return [model.model for model in self.models.by_arm]

    def predict(self, X: ArrayLike) -> Floats:
        forecasts = self.models.forecasts(X)
        if isinstance(self.calibration, PanelCalibration):  # no other needs the chances
            forecasts = self.calibration.corrected(forecasts, self.models.chances(X))
        return np.asarray(forecasts[1].point - forecasts[0].point)

    def guarantee(self, alpha: float, delta: float | None) -> Guarantee:
        require_compatible("weights", *given(delta=delta), weights="ConformalEffect")
        return self.calibration.guarantee(alpha)

    def require_unseen(self, X: ArrayLike, y: ArrayLike, remedy: str) -> None:
        self.trained_on.refuse_leak(X, y, remedy)

    def conformity_score(self) -> Score | None:
        return None
