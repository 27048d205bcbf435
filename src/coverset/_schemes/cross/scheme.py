"""CV+, jackknife+ and cross-conformal sets around an estimator."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.errors import InputError
from coverset._core.frames import is_sparse
from coverset._core.holdout import Holdout
from coverset._core.types import ArrayLike
from coverset._guarantees.combinations import given
from coverset._models.effort import IN_FOLDS
from coverset._models.inspection import ridge_penalty
from coverset._rules.rule import read_extras
from coverset._schemes.classification import Classification
from coverset._schemes.cross.bagging import OutOfBag
from coverset._schemes.cross.folds import caveats_of, draw_folds
from coverset._schemes.cross.models import FoldModels, LeaveOneOutLines, Refitted
from coverset._schemes.problems import Problem
from coverset._schemes.scheme import HeldOutScheme, require_enough
from coverset._schemes.settings import Found, Question, Rows, Settings
from coverset._scores.intervals import Forecast
from coverset._tables.identity import RowHasher
from coverset._tables.keys import Keys
from coverset._tables.leak import TrainingRows
from coverset._tables.structure.repeats import blanked
from coverset._tasks.cross.calibration import fold_rule

_MOST_ADAPTING_FOLDS, _FEWEST_ADAPTING_ROWS = 20, 100


@dataclass(eq=False, repr=False, kw_only=True)
class Cross(HeldOutScheme, tag="Cross"):
    """The models of the folds, and the calibration of their out-of-fold scores.

    Attributes
    ----------
    hasher : RowHasher or None
        What keys a randomized score's draws in place of ids. The features are the same in every
        fold, as probabilities are not, and old and new rows draw alike by them.
    """

    models: FoldModels
    hasher: RowHasher | None = None
    options = ("folds",)

    @classmethod
    def fit(cls, problem: Problem, rows: Rows, settings: Settings) -> Self:
        n, conditions = require_enough(rows), settings.conditions(rows.X)
        extras, classes = read_extras(*conditions.of(rows.X)), problem.strata(rows.y, settings)
        each_fit, workers = settings.for_refits(problem.plain_score), settings.workers
        entities, given_X, rows = rows.units, rows.X, settings.as_seen(rows)
        caveats = caveats_of(
            settings.cv, has_entities=entities is not None, is_per_class=bool(classes)
        )
        extras = extras._replace(entities=entities)
        holdout = Holdout(n, settings.seed, entities)
        is_randomized = isinstance(problem, Classification) and problem.score(settings).randomized
        hasher = RowHasher() if is_randomized and rows.ids is None else None
        rows = rows if hasher is None else rows._replace(ids=hasher(rows.X))

        models: FoldModels
        if settings.is_out_of_bag:
            fold_of_row, caveats = np.arange(n), ["out-of-bag"]
            models, scores = OutOfBag.train(problem, rows, each_fit)
        else:
            cells = [keys.codes for keys in (extras.groups, classes) if keys]
            fold_of_row = draw_folds(settings.cv, rows, holdout, cells)
            is_demoted = settings.nonconformity == "auto" and each_fit.nonconformity == "absolute"
            if is_demoted and _can_adapt(fold_of_row):
                each_fit = replace(each_fit, nonconformity="auto", effort=IN_FOLDS)
            # On sparse input the solvers stop at a tolerance, so a refit is not the closed form.
            is_plain = not (
                is_sparse(rows.X) or any(rows.arguments) or problem.reads_spread(rows.y, each_fit)
            )
            penalty = ridge_penalty(settings.estimator)
            if is_plain and penalty is not None and fold_of_row.max() == n - 1:
                models, scores = LeaveOneOutLines.train(problem, rows, each_fit, workers, penalty)
            else:
                models, scores = Refitted.train(
                    problem, rows, each_fit, workers, holdout, fold_of_row
                )

        folds = Keys(list(range(fold_of_row.max() + 1)), fold_of_row[fold_of_row >= 0])
        calibration = problem.calibrate_folds(
            models.models if isinstance(models, Refitted) else [None],
            rows.y,
            each_fit,
            rules=[fold_rule(tail.copy(), folds, extras, classes) for tail in scores],
            folds=folds.labels,
            minmax=settings.minmax,
            caveats=tuple(caveats),
            options=given(groups=extras.groups, entities=entities, per_class=classes, ids=rows.ids),
        )
        calibrations = {"coverage": calibration}
        if isinstance(problem, Classification):
            held, proba = models.held_out(rows.X, fold_of_row)
            own = extras.take(held)._replace(caveats=("pooled-folds",))
            calibrations["decisions"] = problem.decisions(rows.y[held], proba, own, settings)
        return cls(
            problem=problem,
            models=models,
            hasher=hasher,
            calibrations=calibrations,
            conditions=conditions,
            trained_on=TrainingRows.of(given_X, rows.y, np.arange(n)),
            blanked=settings.blanked,
        )

    @property
    def estimator(self) -> object:
        return self.models.model

    def predict(self, X: ArrayLike) -> Floats:
        return self.models.mean(blanked(X, self.blanked))

    def forecast(self, X: ArrayLike) -> Iterable[Forecast]:
        return self.models.forecasts(blanked(X, self.blanked))

    def answer(self, X: ArrayLike, ask: Question) -> Found:
        if self.hasher is None:
            return super().answer(X, ask)
        if ask.ids is not None:
            raise InputError("ids", "was not given to fit. Give it at both steps or neither.")
        return super().answer(X, ask._replace(ids=self.hasher(blanked(X, self.blanked))))

    def needs_ids(self) -> bool:
        return self.hasher is None and super().needs_ids()


def _can_adapt(fold_of_row: Ints) -> bool:
    """Whether "auto" learns a spread in each fold, from that fold's training rows alone."""
    sizes = np.bincount(fold_of_row[fold_of_row >= 0])
    is_enough = len(fold_of_row) - sizes.max() >= _FEWEST_ADAPTING_ROWS
    return bool(is_enough and len(sizes) <= _MOST_ADAPTING_FOLDS)
