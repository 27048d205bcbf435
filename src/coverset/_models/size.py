"""The mean absolute residual of each row."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, blocks
from coverset._core.holdout import Holdout, held_rows
from coverset._models.boosting import BoostedTrees
from coverset._models.scaling import FeatureScaler, Reals
from coverset._storage.saveable import Saveable

_FEWEST_FOR_LINE, _MOST_FOR_LINE = 40, 800
_FEWEST_FOR_TREES, _FEWEST_AFTER_LINE = 60, 200
_FOLDS, _ROUNDS, _LINE_FOLDS, _MOST_FREED = 4, 110, 8, 3
_PREDICTION_VARIANCE, _OTHERS_VARIANCE = 0.25, 0.06  # of the log size, in the prior


@dataclass(eq=False, repr=False)
class SizeLine(Saveable, tag="SizeLine"):
    """A gamma regression of sizes on scaled inputs. The first slope is the intercept.

    Sizes follow the prediction far more often than any one feature, and its prior says so.
    """

    scaler: FeatureScaler
    slopes: Floats
    most_log: float = 4.0

    @classmethod
    def fit(
        cls, inputs: Reals, sizes: Floats, prediction: int, holdout: Holdout
    ) -> tuple[Self, Floats]:
        """The model, and each row's size without that row. `prediction` is an input's place."""
        self = cls(FeatureScaler.learn(inputs), np.empty(0))
        design, held_out = self._design(inputs), np.empty(len(sizes))
        prior = np.full(design.shape[1], design.shape[1] / _OTHERS_VARIANCE)
        prior[0], prior[1 + prediction] = 0, 1 / _PREDICTION_VARIANCE
        self.slopes = _gamma_regression(design, sizes, prior)
        for train, held in holdout.folds(_LINE_FOLDS):
            slopes = _gamma_regression(design[train], sizes[train], prior)
            held_out[held] = np.exp(np.clip(design[held] @ slopes, -self.most_log, self.most_log))
        return self, held_out

    def _design(self, inputs: Reals) -> Floats:
        return np.column_stack([np.ones(len(inputs)), self.scaler.blend(inputs)])

    def predict(self, inputs: Reals) -> Floats:
        logs = np.empty(len(inputs))
        for rows in blocks(len(inputs), 2**15):
            logs[rows] = self._design(inputs[rows]) @ self.slopes
        return np.asarray(np.exp(logs.clip(-self.most_log, self.most_log)))


def _gamma_regression(design: Floats, sizes: Floats, prior: Floats) -> Floats:
    """By Fisher scoring, whose information is constant under a log link. Pulls are capped."""
    from scipy.linalg import cho_factor, cho_solve

    information, prior = design.T @ design, prior.copy()
    slopes = np.append(np.log(sizes.mean()), np.zeros(len(prior) - 1))
    for _ in range(_MOST_FREED + 1):
        factor = cho_factor(information + np.diag(prior))
        for _ in range(10):
            pulls = np.minimum(sizes * np.exp(-design @ slopes) - 1, 6)
            slopes += cho_solve(factor, design.T @ pulls - prior * slopes)
        # An input that plainly matters more than its prior allows gets the prediction's.
        evidence = (design.T @ pulls) ** 2 / (information.diagonal() * pulls.var() + 1e-9)
        if evidence.max() < 2 * np.log(len(prior)) + 3:
            break
        prior[evidence.argmax()] = 1 / _PREDICTION_VARIANCE
    return slopes


@dataclass(eq=False, repr=False)
class ResidualSize(Saveable, tag="ResidualSize"):
    """A mean, times a line's factor where rows are few, and boosted trees' where they suffice."""

    mean: float
    trees: BoostedTrees | None = None
    line: SizeLine | None = None

    @classmethod
    def fit(
        cls, inputs: Reals, residuals: Floats, prediction: int, holdout: Holdout, care: int = 1
    ) -> tuple[Self, Floats]:
        """The model, and each row's size: out of fold, for the rows that a fold holds out."""
        rows, sizes, holdout = len(residuals), np.abs(residuals), holdout.in_blocks()
        self = cls(mean := float(np.minimum(sizes, np.quantile(sizes, 0.99)).mean()) or 1e-9)
        if rows < _FEWEST_FOR_LINE or not np.quantile(sizes, 0.99):
            return self, np.full(rows, mean)
        # A gamma loss needs sizes above 0, and would chase a lone wild one.
        label = np.clip(sizes / mean, 0, max(np.quantile(sizes, 0.995) / mean, 3)) + 0.02
        factors = np.ones(rows)
        # Across periods, a line would learn from later errors what earlier ones could not show.
        if not care or (rows < _MOST_FOR_LINE and holdout.is_by_row):
            self.line, factors = SizeLine.fit(inputs, label, prediction, holdout)
        if not care or rows < (_FEWEST_AFTER_LINE if self.line else _FEWEST_FOR_TREES):
            return self, mean * factors
        settings = {
            "objective": "tweedie",  # between the gamma loss and one that weighs a row by its size
            "learning_rate": 0.13 / care,
            "num_leaves": int(np.clip(rows**0.5 / 6, 3, 31)),
            "min_data_in_leaf": min(20, rows // 8),
            "feature_fraction": 0.5,
            "extra_trees": True,
            "max_bin": 63,
            "max_delta_step": 3,
            "seed": holdout.seed % 2**31,
        }
        folds, held_out = holdout.folds(_FOLDS * min(care, 2)), np.full(rows, np.nan)
        self.trees, logs, _ = BoostedTrees.fit(
            inputs, label / factors, None, folds, _ROUNDS * care, settings
        )
        held_out[held_rows(folds)] = mean * factors[held_rows(folds)] * np.exp(logs[:, 0])
        held_out[np.isnan(held_out)] = self.predict(inputs[np.isnan(held_out)])
        return self, held_out

    def predict(self, inputs: Reals) -> Floats:
        """One size a row, above 0."""
        sizes = self.mean * (self.line.predict(inputs) if self.line else np.ones(len(inputs)))
        return sizes * np.exp(self.trees.predict(inputs)[:, 0]) if self.trees else sizes
