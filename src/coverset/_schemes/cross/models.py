"""The models of all the folds. Training a kind also gives each row's out-of-fold scores."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from coverset._core import ties
from coverset._core.arrays import Floats, Ints
from coverset._core.holdout import Holdout
from coverset._core.labels import rows_by_code
from coverset._core.types import ArrayLike
from coverset._models.inspection import dense
from coverset._models.ridge import RidgeFit
from coverset._models.scored import ScoredModel
from coverset._models.training import fitted_clone
from coverset._schemes.problems import Problem
from coverset._schemes.settings import Rows, Settings, Workers
from coverset._scores.intervals import Forecast
from coverset._storage.saveable import Saveable
from coverset._tables.rows import row_count, take_rows
from coverset._tasks.cross.calibration import row_blocks
from coverset._tasks.cross.intervals import as_cells

_BANDS_WIDTH = 16  # a forecast with nested bands holds many numbers a cell
_MANY_FITS = 1_000


class FoldModels(Saveable):
    """A model for each fold. `model` is what the user sees of them."""

    model: object

    def forecasts(self, X: ArrayLike) -> Iterator[Forecast]:
        """The forecast of each fold for each row, `as_cells`, a block of rows at a time."""
        raise NotImplementedError

    def mean(self, X: ArrayLike) -> Floats:
        """The mean prediction over the folds."""
        raise NotImplementedError

    def held_out(self, X: ArrayLike, fold_of_row: Ints) -> tuple[Ints, Floats]:
        """Of the training rows `X`, those that some model never saw, and its prediction of each."""
        raise NotImplementedError


@dataclass(eq=False, repr=False)
class Refitted(FoldModels, tag="Refitted"):
    """A model that was trained without each fold."""

    problem: Problem
    models: list[object]

    def __post_init__(self) -> None:
        self.model = list(map(self.problem.estimator, self.models))

    @classmethod
    def train(
        cls,
        problem: Problem,
        rows: Rows,
        settings: Settings,
        workers: Workers,
        holdout: Holdout,
        fold_of_row: Ints,
    ) -> tuple[Self, Floats]:
        def train(held: Ints) -> tuple[object, Floats]:
            rest, own = np.delete(np.arange(holdout.n), held), rows.take(held)
            rest, inner = settings.for_training(rows, holdout, rest)
            model = problem.train(rows.take(rest), inner, settings)
            return model, problem.fold_scores(model, own, settings)

        folds = rows_by_code(fold_of_row, int(fold_of_row.max()) + 1)
        models, scores = zip(*workers.map(train, folds, _announced(folds), "folds"), strict=True)
        return cls(problem, list(models)), np.hstack(scores)[:, np.argsort(np.concatenate(folds))]

    def forecasts(self, X: ArrayLike) -> Iterator[Forecast]:
        width = 1 if type(self.models[0]) is ScoredModel else _BANDS_WIDTH
        width = len(self.problem.labels or ()) or width
        for rows in (blocks := row_blocks(row_count(X), len(self.models) * width)):
            table = X if len(blocks) == 1 else take_rows(X, np.arange(rows.start, rows.stop))
            yield as_cells([self.problem.forecast(model, table) for model in self.models])

    def mean(self, X: ArrayLike) -> Floats:
        return np.divide(sum(self.problem.predict(one, X) for one in self.models), len(self.models))

    def held_out(self, X: ArrayLike, fold_of_row: Ints) -> tuple[Ints, Floats]:
        folds = rows_by_code(fold_of_row, len(self.models))
        pairs = zip(self.models, folds, strict=True)
        parts = [self.problem.predict(model, take_rows(X, rows)) for model, rows in pairs]
        return np.concatenate(folds), np.concatenate(parts)


@dataclass(eq=False, repr=False)
class LeaveOneOutLines(FoldModels, tag="LeaveOneOutLines"):
    """The coefficients of a linear model without each training row, and the model on all rows."""

    model: object
    slopes: Floats
    intercepts: Floats
    _holds_rows = True  # the change in the line without a row gives that row away

    def __post_init__(self) -> None:
        if self.slopes.shape[1:] != self.intercepts.shape:
            raise ValueError("Each fold needs a column of slopes and an intercept.")

    @classmethod
    def train(
        cls, problem: Problem, rows: Rows, settings: Settings, workers: Workers, penalty: float
    ) -> tuple[Self, Floats]:
        """Use the closed form, and refit for each row where it could differ from a refit."""
        model, table = fitted_clone(settings.estimator, rows.X, rows.y, rows.weights), dense(rows.X)
        fit = RidgeFit(table, rows.y, penalty, model.fit_intercept, rows.weights)
        cutoff = max(getattr(model, "tol", 0), fit.noise)  # scikit-learn 1.6 has no `tol`
        slopes, intercepts, is_exact = fit.without_each_row(cutoff=cutoff)

        def refit(row: int) -> tuple[Floats, float]:
            rest = rows._replace(X=table).take(np.delete(np.arange(len(table)), row))
            line = fitted_clone(settings.estimator, rest.X, rest.y, rest.weights)
            return line.coef_, line.intercept_

        inexact = np.flatnonzero(~is_exact).tolist()
        lines = workers.map(refit, inexact, _announced(inexact), "refits") if inexact else []
        for row, line in zip(inexact, lines, strict=True):
            slopes[:, row], intercepts[row] = line
        left_out = Forecast(np.einsum("ij,ji->i", table, slopes) + intercepts)
        return cls(model, slopes, intercepts), summed_scores(problem, left_out, rows, settings)

    def forecasts(self, X: ArrayLike) -> Iterator[Forecast]:
        table = dense(X)
        for rows in row_blocks(len(table), len(self.intercepts)):
            pred = table[rows] @ self.slopes
            pred += self.intercepts
            yield Forecast(pred.ravel())

    def mean(self, X: ArrayLike) -> Floats:
        return np.asarray(dense(X) @ self.slopes.mean(axis=1) + self.intercepts.mean())


def summed_scores(problem: Problem, forecast: Forecast, rows: Rows, settings: Settings) -> Floats:
    """The scores of a forecast that new rows get by other sums, which must not break a tie."""
    noise = ties.MODEL * abs(rows.y).max() if forecast.pred.ndim == 1 else 0.0
    either_way = [forecast.moved(by) for by in {noise, -noise}]
    return np.asarray(np.max([problem.scores(None, one, rows, settings) for one in either_way], 0))


def _announced(fits: list[Ints] | list[int]) -> int:
    """How many fits there are. It warns of more than the user is likely to expect."""
    if len(fits) > _MANY_FITS:
        warnings.warn(
            f"About to train {len(fits):,} models. With this many rows, cv=10 gives nearly the "
            "same answer from ten.",
            stacklevel=2,
        )
    return len(fits)
