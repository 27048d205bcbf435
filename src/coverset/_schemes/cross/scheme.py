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
from coverset._models.training import unused_columns
from coverset._rules.rule import read_extras
from coverset._schemes.classification import Classification
from coverset._schemes.cross.bagging import OutOfBag
from coverset._schemes.cross.folds import caveats_of, draw_folds
from coverset._schemes.cross.models import FoldModels, LeaveOneOutLines, Refitted
from coverset._schemes.problems import Calibrations, Problem
from coverset._schemes.scheme import HeldOutScheme, require_enough
from coverset._schemes.settings import Found, Question, Rows, Settings
from coverset._schemes.unread import places_modelled
from coverset._scores.intervals import Forecast
from coverset._tables.identity import RowHasher
from coverset._tables.keys import Keys
from coverset._tables.leak import TrainingRows
from coverset._tables.rows import column_count, take_columns
from coverset._tables.structure.numbering import blanked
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
    keyed : list of int or None
        The places of the columns that it hashes, if the models ignore others.
    """

    models: FoldModels
    hasher: RowHasher | None = None
    keyed: list[int] | None = None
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

        calibrations, hasher, keyed = Calibrations(), None, None
        if isinstance(problem, Classification):
            held, proba = models.held_out(rows.X, fold_of_row)
            own = extras.take(held)._replace(caveats=("pooled-folds",))
            calibrations["decisions"] = problem.decisions(rows.y[held], proba, own, settings)
            if problem.score(settings).randomized and rows.ids is None:
                # Only trained models tell which columns they read, so the rows are scored again.
                hasher, keyed = RowHasher(), _keyed(models.model, rows.X, settings.blanked)
                rows = rows._replace(ids=hasher(take_columns(rows.X, keyed) if keyed else rows.X))
                places = np.flatnonzero(fold_of_row >= 0).searchsorted(held)
                scores[:, places] = problem.scores(None, Forecast(proba), rows.take(held), each_fit)

        folds = Keys(list(range(fold_of_row.max() + 1)), fold_of_row[fold_of_row >= 0])
        calibrations["coverage"] = problem.calibrate_folds(
            models.models if isinstance(models, Refitted) else [None],
            rows.y,
            each_fit,
            rules=[fold_rule(tail.copy(), folds, extras, classes) for tail in scores],
            folds=folds.labels,
            minmax=settings.minmax,
            caveats=tuple(caveats),
            options=given(groups=extras.groups, entities=entities, per_class=classes, ids=rows.ids),
        )
        return cls(
            problem=problem,
            models=models,
            hasher=hasher,
            keyed=keyed,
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
        read = take_columns(X, self.keyed) if self.keyed else blanked(X, self.blanked)
        return super().answer(X, ask._replace(ids=self.hasher(read)))

    def needs_ids(self) -> bool:
        return self.hasher is None and super().needs_ids()


def _keyed(models: object, X: ArrayLike, hidden: list[int]) -> list[int] | None:
    """The columns that some model reads, unless that is all of them."""
    width = column_count(X) or 0
    read = places_modelled(models, width, hidden + unused_columns(models, X))
    return read if len(read) < width else None


def _can_adapt(fold_of_row: Ints) -> bool:
    """Whether "auto" learns a spread in each fold, from that fold's training rows alone."""
    sizes = np.bincount(fold_of_row[fold_of_row >= 0])
    is_enough = len(fold_of_row) - sizes.max() >= _FEWEST_ADAPTING_ROWS
    return bool(is_enough and len(sizes) <= _MOST_ADAPTING_FOLDS)
