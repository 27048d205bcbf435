"""Put features on the even, gap-free scales that kernels and networks need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from coverset._core.arrays import Floats, Ints, blocks
from coverset._models.blurring import pooled
from coverset._storage.saveable import Saveable

Reals: TypeAlias = NDArray[np.floating]
"""Floats in single or double precision."""

_KNOTS = 33
_FEW_ROWS = 32  # up to here, a call for each column costs more than its arithmetic


def by_column(columns: Ints, values: Reals) -> NDArray[np.complex128]:
    """Keys that sort by column and then by value, so that one search serves all the columns.

    NumPy orders complex numbers in this way. A NaN sorts after every column.
    """
    keys = np.empty(values.shape, np.complex128)
    keys.real, keys.imag = columns, values
    return keys


@dataclass(eq=False, repr=False)
class FeatureScaler(Saveable, tag="FeatureScaler"):
    """Two views of each feature: c asinh(z / c) of its standard score z, and its normal score.

    Here c is `soft_limit`. A missing value is 0 in both, and `mark` in a feature of its own.
    """

    centre: Floats
    unit: Floats
    knots: list[Floats]
    gapped: list[int]
    soft_limit: float = 5.0
    mark: float = 2.0

    @classmethod
    def learn(cls, features: Reals) -> Self:
        """Learn from `features`, a row for each row."""
        from scipy.special import ndtri

        centre, unit, knots = [], [], []
        patterns: dict[bytes, int] = {}  # features that are missing together share one mark
        for k, feature in enumerate(features.T):
            gaps = np.isnan(feature)
            if gaps.mean() > 0.005:
                patterns.setdefault(gaps.tobytes(), k)
            known = np.sort(feature[~gaps]).astype(np.float64) if not gaps.all() else np.zeros(1)
            at = np.unique(np.quantile(pooled(known), np.linspace(0, 1, _KNOTS), method="nearest"))
            rank = (known.searchsorted(at, "left") + known.searchsorted(at, "right")) / 2
            knots.append(np.array([at, ndtri(np.clip(rank / len(known), 0.005, 0.995))]))
            clipped = np.clip(known, *np.quantile(known, [0.005, 0.995], method="nearest"))
            centre.append(clipped.mean())
            unit.append((clipped if clipped[0] < clipped[-1] else known).std() or 1.0)
        return cls(np.array(centre), np.array(unit), knots, list(patterns.values()))

    def views(self, features: Reals) -> Floats:
        """Both views, shaped (2, rows, features and marks)."""
        width, soft = len(self.centre), self.soft_limit
        both = np.empty((2, len(features), width + len(self.gapped)))
        both[0, :, :width] = soft * np.arcsinh((features - self.centre) / self.unit / soft)
        both[1, :, :width] = self.normal_scores(features)
        if self.gapped:
            both[:, :, width:] = np.isnan(features[:, self.gapped]) * self.mark
        both[np.isnan(both)] = 0
        return both

    def normal_scores(self, features: Reals) -> Floats:
        """The second view, which is linear between the knots. A missing value stays NaN."""
        if len(features) > _FEW_ROWS:
            pairs = zip(features.T, self.knots, strict=True)
            return np.array([np.interp(feature, *knots) for feature, knots in pairs]).T
        columns, keys, lines = self._lines
        own = lines.take(keys.searchsorted(by_column(columns, features), "right"), axis=1)
        return np.asarray(own[2] * (features - own[0]) + own[1])

    @cached_property
    def _lines(self) -> tuple[Ints, NDArray[np.complex128], Floats]:
        """The columns; the keys at which lines end; and each line's start, score and slope."""
        keys, lines = [], []
        for column, (at, score) in enumerate(self.knots):
            keys.append(by_column(np.array(column), np.r_[at, np.inf]))
            slopes = np.r_[0, np.diff(score) / np.diff(at), 0]
            lines.append([np.r_[at[0], at], np.r_[score[0], score], slopes])
        return np.arange(len(keys)), np.hstack(keys)[:-1], np.hstack(lines)

    def from_normal_scores(self, scores: Floats) -> Floats:
        """The inverse of `normal_scores`, within the range of the knots."""
        pairs = zip(scores.T, self.knots, strict=True)
        return np.column_stack([np.interp(score, *knots[::-1]) for score, knots in pairs])

    def blend(self, features: Reals, dtype: type[np.floating] = np.float64) -> Reals:
        """The mean of the two views."""
        blended = np.empty((len(features), len(self.centre) + len(self.gapped)), dtype)
        for rows in blocks(len(features), 2**15):
            both = self.views(features[rows])
            blended[rows] = (both[0] + both[1]) / 2
        return blended
