"""Prediction intervals."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol, Self

import numpy as np

from coverset._core.arrays import Array, Bools, Floats, Ints, all_true, like, namespace, to_numpy
from coverset._core.checks import as_gapped, as_vector, require
from coverset._core.types import ArrayLike
from coverset._guarantees.guarantee import Guarantee
from coverset._results.result import Columns, Index, Result, with_rows


@dataclass(eq=False, repr=False)
class Intervals(Result):
    """One closed interval a row.

    Attributes
    ----------
    lower, upper : array
        The bounds. They may be infinite, and are tensors if the predictions were.
        Both are NaN where the interval is empty.
    guarantee : Guarantee
        What is promised, and on what assumption.
    prediction : array or None
        The point predictions. An array of float64 that was handed in is kept, not copied.
    index : pandas.Index or None
        The caller's index.
    """

    lower: Floats
    upper: Floats
    guarantee: Guarantee
    prediction: Floats | None = None
    index: Index = None

    _per_row: ClassVar[tuple[str, ...]] = ("lower", "upper", "prediction")

    @property
    def empty(self) -> Bools:
        """Which intervals hold no value at all."""
        return self.lower != self.lower  # type: ignore[no-any-return]

    @property
    def width(self) -> Floats:
        """The length of each interval: 0 where it is empty."""
        width: Floats = namespace(self.lower).where(self.empty, 0.0, self.upper - self.lower)
        return width

    def contains(self, y: ArrayLike) -> Bools:
        """Whether each interval holds its truth."""
        self._require_paired("y", y)
        truth: Floats = like(as_vector("y", y), self.lower)
        return (self.lower <= truth) & (truth <= self.upper)

    def losses(self, y: ArrayLike) -> Floats:
        self._require_paired("y", y)
        truth = as_gapped("y", y)
        require(~np.isinf(truth), "y", truth, "A truth must be finite, or missing.")
        is_inside = (to_numpy(self.lower) <= truth) & (truth <= to_numpy(self.upper))
        return np.where(np.isnan(truth), np.nan, ~is_inside)

    def _widened(self, rows: Ints, other: Self) -> Self:
        return replace(self, **spanning(self, rows, other))

    def _columns(self) -> Columns:
        return {"lower": to_numpy(self.lower), "upper": to_numpy(self.upper)}

    def _predictions(self) -> Columns:
        return {} if self.prediction is None else {"prediction": to_numpy(self.prediction)}

    def _sizes(self) -> dict[str, Floats]:
        return {"width": np.fmax(to_numpy(self.upper - self.lower), 0.0)}

    def _summary(self) -> str:
        width = f", mean width {to_numpy(self.width).mean():.6g}" if len(self) else ""
        return f"{len(self):,} intervals{width}"


class _Bounded(Protocol):
    lower: Floats
    upper: Floats

    @property
    def prediction(self) -> Floats | None: ...


def spanning(own: _Bounded, rows: Ints, other: _Bounded) -> dict[str, Array]:
    """The fields of `own`, where `rows` span the bounds of `other` too and take its prediction."""
    return {
        "lower": with_rows(own.lower, rows, np.fmin(own.lower[rows], other.lower)),
        "upper": with_rows(own.upper, rows, np.fmax(own.upper[rows], other.upper)),
        "prediction": with_rows(own.prediction, rows, other.prediction),
    }


def tidy_bounds(
    lower: Array, upper: Array, clip: tuple[float, float] | None = None
) -> tuple[Array, Array]:
    """Bounds cut to a known range, with NaN for both wherever they hold no real number."""
    if clip is None and all_true(lower < upper):
        return lower, upper
    xp = namespace(lower)
    if clip is not None:
        lower = xp.where(lower < clip[0], clip[0], lower)
        return tidy_bounds(lower, xp.where(upper > clip[1], clip[1], upper))
    empty = ~(lower <= upper) | (upper == -math.inf) | (lower == math.inf)
    return xp.where(empty, math.nan, lower), xp.where(empty, math.nan, upper)
