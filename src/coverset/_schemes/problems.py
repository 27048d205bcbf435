"""All that differs between regression and classification, so that each scheme is written once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.holdout import BACKTESTS, Holdout
from coverset._core.types import ArrayLike, Label
from coverset._guarantees.guarantee import Guarantee
from coverset._models.fitting import (
    HeldOut,
)
from coverset._rules.rule import read_extras
from coverset._schemes.settings import (
    ALONE,
    Found,
    Given,
    Question,
    Rows,
    Settings,
    Targets,
)
from coverset._scores.intervals import Forecast
from coverset._storage.saveable import Saveable
from coverset._tables.keys import Keys
from coverset._tasks.calibration import RuleCalibration

Calibrations: TypeAlias = dict[str, RuleCalibration]
"""What one set of held-out rows calibrates: "coverage", and other answers, as "distribution"."""


class CrossFit(NamedTuple):
    """A model, an out-of-fold forecast, and for every row the target to judge that by."""

    model: object
    held_out: HeldOut
    targets: Targets


class Problem(Saveable):
    """A kind of target: how a model of it is trained, scored and calibrated.

    A scheme holds the models and the calibrations, and hands them back to the problem that made
    them, which alone knows their types.
    """

    options: ClassVar[tuple[str, ...]] = ()
    """Its names in the table of refusals."""
    plain_score: ClassVar[str] = "absolute"
    """The score that needs no model of its own."""

    @property
    def labels(self) -> list[Label] | None:
        """The classes, or the names of several outputs."""
        return None

    def read(self, y: ArrayLike, settings: Settings) -> Targets:
        """Check the targets and the settings that bear on them, before any training."""
        raise NotImplementedError

    def read_truths(self, y: ArrayLike, settings: Settings) -> Targets:
        """`read`, for truths that judge a fitted model's answers and calibrate nothing."""
        return self.read(y, settings)

    def train(self, rows: Rows, holdout: Holdout, settings: Settings) -> object:
        """A trained copy of the estimator. `holdout` gives any inner folds."""
        raise NotImplementedError

    def cross_fit(self, rows: Rows, holdout: Holdout, settings: Settings) -> CrossFit:
        """A model of all the rows, and its folds' forecast of the rows that they hold out."""
        model = self.train(rows, holdout, settings)
        return CrossFit(model, self._refit_folds(rows, holdout, settings), rows.y)

    def _refit_folds(self, rows: Rows, holdout: Holdout, settings: Settings) -> HeldOut:
        """A fold that fails is left out, as when an early one lacks a category; all may not."""
        parts, failures, quiet = [], [], replace(settings, workers=ALONE)
        for train, held in holdout.folds(BACKTESTS):
            try:
                model = self.train(rows.take(train), holdout.take(train), quiet)
                parts.append((self.forecast(model, rows.take(held).X), held))
            except ValueError as error:
                failures.append(error)
        if not parts:
            raise failures[-1]
        forecasts, held_out = zip(*parts, strict=True)
        return HeldOut(Forecast.joined(forecasts), np.concatenate(held_out))

    def recentred(self, model: Any, forecast: Forecast, other: Forecast) -> Forecast:
        """The spread of a forecast around another model's predictions, where it has one."""
        return forecast

    def adopt(self, rows: Rows, holdout: Holdout, settings: Settings) -> tuple[object, Ints]:
        """The already trained estimator as a model, and the rows left to calibrate it."""
        raise NotImplementedError

    def estimator(self, model: Any) -> object:
        """The user's own part of a model."""
        return model.model

    def predict(self, model: Any, X: ArrayLike) -> Floats:
        """Point predictions, or class probabilities."""
        return np.asarray(model.predict(X))

    def forecast(self, model: Any, X: ArrayLike) -> Forecast:
        """All that the score reads of each row."""
        return model.forecast(X)  # type: ignore[no-any-return]

    def calibrate(
        self, model: Any, forecast: Forecast, rows: Rows, given: Given, settings: Settings
    ) -> Calibrations:
        """Split calibrations, from a forecast of rows that took no part in making it."""
        raise NotImplementedError

    def answer(
        self, calibration: Any, forecast: Forecast | Iterable[Forecast], given: Given, ask: Question
    ) -> Found:
        """The results for one model's forecast, or for those of all folds, block by block."""
        return calibration._apply(forecast, read_extras(*given), ask.alpha, ask.delta)  # type: ignore[no-any-return]

    def qualified(self, guarantee: Guarantee) -> Guarantee:
        """A calibration's guarantee, with any clause that the targets themselves call for."""
        return guarantee

    # What folds and refits need besides.

    def reads_spread(self, y: Targets, settings: Settings) -> bool:
        """Whether the score reads a scale or a band."""
        return False

    def strata(self, y: Targets, settings: Settings) -> Keys | None:
        """Each row's class, if each class is calibrated apart."""
        return None

    def scores(self, model: Any, forecast: Forecast, rows: Rows, settings: Settings) -> Floats:
        """The conformity scores, a row for each tail. `model` is None if folds share one."""
        raise NotImplementedError

    def fold_scores(self, model: Any, rows: Rows, settings: Settings) -> Floats:
        """The scores that calibrate the model of one fold, from the rows that it held out."""
        return self.scores(model, self.forecast(model, rows.X), rows, settings)

    def calibrate_folds(
        self, models: Sequence[Any], y: Targets, settings: Settings, **fields: Any
    ) -> RuleCalibration:
        """The cross calibration that has these `fields`."""
        raise NotImplementedError
