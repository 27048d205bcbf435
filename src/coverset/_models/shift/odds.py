"""A model of the log density ratio that finds no shift unless the data show one."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from coverset._core.arrays import Bools, Floats
from coverset._core.openmp import import_lightgbm
from coverset._core.types import Label
from coverset._models.boosting import BoostedTrees
from coverset._models.table import Matrix, TableEncoder
from coverset._storage.saveable import Saveable
from coverset._tables.rows import row_count

_TAIL = 0.002  # the share of each feature's tails that the linear part does not extrapolate into
_MISSING = -2e30
_ROUNDS = 40
_FALSE_EDGES = 0.001


@dataclass(eq=False, repr=False)
class LogRatio(Saveable, tag="LogRatio"):
    """A linear tilt, plus trees for what it leaves, fitted to tell target rows from source rows.

    A shrunk classifier never grows sure enough that a region has no source rows. So where many
    target rows lie past the source's last row, along a feature or along the fitted ratio, that is
    kept as an edge. Past it, the log ratio is at least `beyond`: as if one source row lay there.
    """

    encoder: TableEncoder
    limits: Floats  # a row each for the least, the middle and the greatest value of each feature
    slopes: Floats
    offset: float
    trees: BoostedTrees
    edges: Floats  # one for each of `_directions`; infinite where there is none
    beyond: float = 0.0
    missing: float = _MISSING  # what stands for a missing feature in the trees
    most_log_ratio: float = 30.0

    def __post_init__(self) -> None:
        count = len(self.slopes)
        if self.limits.shape != (3, count) or self.edges.shape != (2 * count + 1,):
            raise ValueError("Each feature needs a slope, limits and edges.")

    @classmethod
    def fit(
        cls, X: object, is_target: Bools, source: object, seed: int, skipped: list[int]
    ) -> Self:
        """Train on `X`, whose marked rows are the target's. No row of `source` is past an edge."""
        label = is_target[:, None].astype(np.float64)
        encoder, features = TableEncoder.learn(X, label, seed, quiet=True, skipped=skipped)
        limits = np.nanquantile(features.astype(float), [_TAIL, 0.5, 1 - _TAIL], axis=0)
        tamed = _tamed(features, limits)
        slopes, intercept = _fit_tilt(tamed, is_target)
        trees = _fit_trees(_filled(features, _MISSING), is_target, tamed @ slopes + intercept, seed)
        no_edges = np.full(2 * len(slopes) + 1, np.inf)
        model = cls(encoder, limits, slopes, intercept - _log_odds(is_target), trees, no_edges)
        known = np.vstack([features[~is_target], encoder.encode(source)])
        model._find_edges(known, features[is_target], row_count(source))
        return model

    def _find_edges(self, source: Matrix, target: Matrix, source_rows: int) -> None:
        last = np.fmax.reduce(self._directions(source), axis=0)
        is_past = self._directions(target) > last
        # With no shift, each further row is the target's with a chance of its share of all rows.
        surprise = is_past.sum(axis=0) * math.log1p(source_rows / len(target))
        is_edge = surprise > math.log(len(last) / _FALSE_EDGES)
        if is_edge.any():
            self.edges = np.where(is_edge, last, np.inf)
            self.beyond = math.log(is_past[:, is_edge].any(axis=1).mean() * source_rows)

    def _directions(self, features: Matrix) -> Floats:
        return np.column_stack([self._fitted(features), features, -features])

    def _fitted(self, features: Matrix) -> Floats:
        # A running sum, unlike a matrix product, rounds a row alike in every batch.
        tilt = np.cumsum(_tamed(features, self.limits) * self.slopes, axis=1)[:, -1]
        return np.asarray(
            self.offset + tilt + self.trees.predict(_filled(features, self.missing))[:, 0]
        )

    def predict(self, X: object) -> tuple[Floats, Bools]:
        """The log ratio of each row, and whether the row lies past the source's edge."""
        directions = self._directions(self.encoder.encode(X))
        fitted, is_beyond = directions[:, 0], np.asarray((directions > self.edges).any(axis=1))
        raised = np.where(is_beyond, np.maximum(fitted, self.beyond), fitted)
        return raised.clip(-self.most_log_ratio, self.most_log_ratio), is_beyond

    def main_column(self) -> Label:
        """The name of the column along which the target moved most."""
        widths = [np.count_nonzero(scaling[1]) for scaling in self.encoder.scalings]
        feature = np.argmax(abs(self.slopes) * (self.limits[2] - self.limits[0]))
        return self.encoder.columns[np.searchsorted(np.cumsum(widths), feature, "right")].name


def _log_odds(is_target: Bools) -> float:
    return math.log(np.count_nonzero(is_target) / np.count_nonzero(~is_target))


def _tamed(features: Matrix, limits: Floats) -> Floats:
    low, middle, high = limits
    return np.where(np.isnan(features), middle, features.astype(float).clip(low, high))


def _filled(features: Matrix, missing: float) -> Matrix:
    return np.where(np.isnan(features), np.float32(missing), features)


def _fit_tilt(features: Floats, is_target: Bools) -> tuple[Floats, float]:
    """Ridge logistic regression, with the slopes' prior variance set by the method of moments.

    That variance is what the squared gradient at zero has left after two standard deviations of
    its own noise. With no shift it is nearly always 0, and so are the slopes.
    """
    from sklearn.linear_model import LogisticRegression

    centre = features.mean(axis=0)
    spread = np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), np.inf)
    standard, share = (features - centre) / spread, is_target.mean()
    gradient = standard.T @ (is_target - share)
    curvature = share * (1 - share) * (standard.T @ standard)
    squared = np.sum(curvature**2)
    signal = gradient @ gradient - np.trace(curvature) - 2 * math.sqrt(2 * squared)
    if signal <= 0:
        return np.zeros(len(centre)), _log_odds(is_target)
    # Weighting every row sets the penalty, whose own parameter differs between versions.
    trust = np.full(len(standard), signal / squared)
    fit = LogisticRegression(max_iter=1000).fit(standard, is_target, sample_weight=trust)
    slopes = fit.coef_[0] / spread
    return slopes, float(fit.intercept_[0] - centre @ slopes)


def _fit_trees(features: Matrix, is_target: Bools, start: Floats, seed: int) -> BoostedTrees:
    """Boosting that stops by itself: a split's gain is a chi-squared statistic, so test it."""
    lightgbm = import_lightgbm()
    splits_tried = 30 * features.shape[1]
    settings = {
        "objective": "binary",
        "learning_rate": 0.4,
        "num_leaves": 8,
        "min_data_in_leaf": 10,
        "min_gain_to_split": 2 * math.log(splits_tried / 0.02),
        "max_delta_step": 3.0,
        "lambda_l2": 1.0,
        "feature_pre_filter": False,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,
        "seed": seed % 2**31,
        "verbose": -1,
    }
    data = lightgbm.Dataset(features, is_target * 1.0, init_score=start, params=settings)
    booster = lightgbm.Booster(settings, data)
    for _ in range(_ROUNDS):
        if booster.update():  # no split passed, and `lightgbm.train` would go on trying
            break
    return BoostedTrees.from_texts([booster.model_to_string()], 1)
