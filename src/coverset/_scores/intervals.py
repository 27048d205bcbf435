"""Regression scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from coverset._core import ties
from coverset._core.arrays import Array, Floats, Ints, like, namespace, to_numpy
from coverset._core.checks import as_scale, as_vector, require_choice
from coverset._core.errors import InputError
from coverset._scores.settings import Score

SIDES = ("both", "upper", "lower", "equal-tailed")


@dataclass(slots=True)
class Forecast:
    """What a model says about each row: a point, and perhaps a scale or a band.

    Scores measure from `pred`. A model whose own prediction lies elsewhere gives that as `mean`.
    """

    pred: Array
    scale: Array | None = None
    lower: Array | None = None
    upper: Array | None = None
    mean: Array | None = None

    @property
    def point(self) -> Array:
        """The prediction to report."""
        return self.pred if self.mean is None else self.mean

    def moved(self, by: Array) -> "Forecast":
        """The forecast with each row's point and bands shifted."""
        lower, upper = (None if end is None else (end.T + by).T for end in (self.lower, self.upper))
        return Forecast(self.pred + by, self.scale, lower, upper, self.mean)

    def scaled(self, stretch: Floats | None = None) -> "Forecast":
        """The point with its scale, if any, times `stretch`. Nested bands give their mean width."""
        scale = self.scale
        if self.lower is not None and self.upper is not None and self.lower.ndim == 2:
            scale = (self.upper - self.lower).mean(axis=1)
        if stretch is not None:
            scale = stretch if scale is None else scale * stretch
        return Forecast(self.pred, scale, mean=self.mean)

    def take(self, rows: Ints | slice) -> "Forecast":
        """The forecast of the given rows."""
        return Forecast(*(None if part is None else part[rows] for part in self.parts))

    @classmethod
    def joined(cls, blocks: Sequence["Forecast"]) -> "Forecast":
        """The rows of several forecasts, one after another."""
        if len(blocks) == 1:
            return blocks[0]
        each = zip(*(block.parts for block in blocks), strict=True)
        return cls(*(None if part[0] is None else np.concatenate(part) for part in each))

    def in_memory(self, *, copy: bool = False) -> "Forecast":
        """The forecast in NumPy arrays."""
        arrays = (None if part is None else to_numpy(part) for part in self.parts)
        return Forecast(*(part.copy() if copy and part is not None else part for part in arrays))

    @property
    def parts(self) -> tuple[Array, ...]:
        return self.pred, self.scale, self.lower, self.upper, self.mean


def read_forecast(
    pred: object, scale: Array = None, lower: Array = None, upper: Array = None
) -> Forecast:
    """Check a user's predictions. A band without a point gets its middle."""
    if (lower is None) != (upper is None):
        raise InputError("lower" if lower is None else "upper", "is missing: a band has two ends.")
    if pred is None and lower is None:
        raise InputError("pred", "is missing. Give predictions, or a band as `lower` and `upper`.")
    if lower is not None:
        lower = as_vector("lower", lower)
        upper = like(as_vector("upper", upper), lower)
    point = lower / 2 + upper / 2 if pred is None else as_vector("pred", pred)
    if lower is not None:
        lower, upper = like(lower, point), like(upper, point)
    scale = None if scale is None else like(as_scale("scale", scale), point)
    return Forecast(point, scale, lower, upper)


class IntervalScore(Score):
    """How strange a value is beside a forecast. Subclass it to plug in a score of your own.

    A value must lie within `bounds(t, forecast)` exactly when its `score` is at most `t`.
    Callers pass `bounds` a threshold that is already widened against rounding.
    """

    def score(self, y: Array, forecast: Forecast) -> Array:
        """One number a row; larger is stranger."""
        raise NotImplementedError

    def bounds(self, threshold: Array, forecast: Forecast) -> tuple[Array, Array]:
        """The lower and upper bounds for one threshold, or one a row. Crossed bounds are empty."""
        raise NotImplementedError

    def tails(self) -> tuple["IntervalScore", ...]:
        """The scores that are calibrated apart, each with an equal share of `alpha`."""
        return (self,)


def tail_scores(
    score: IntervalScore, y: Array, forecast: Forecast, *, past_rounding: bool = False
) -> list[Floats]:
    """The score of each row, for each tail.

    With `past_rounding` it is the worst within the model's rounding. Where rows repeat, many score
    exactly the threshold, and they must stay inside when the model serves them in another batch.
    """
    found = []
    for tail in score.tails():
        if past_rounding:
            share = ties.BANDS if getattr(forecast.lower, "ndim", 0) == 2 else ties.MODEL
            noise = share * np.maximum(abs(y), abs(forecast.pred))
            scores = np.maximum(*(tail.score(y, forecast.moved(by)) for by in (noise, -noise)))
        else:
            scores = to_numpy(tail.score(y, forecast))
        if scores.shape != tuple(y.shape):
            raise InputError("score", f"must give one number a row, but gave shape {scores.shape}.")
        found.append(scores.astype(float, copy=False))
    return found


@dataclass
class Residual(IntervalScore):
    """The distance by which a value lies outside a band, in units of a scale.

    Parameters
    ----------
    side : {"both", "upper", "lower", "equal-tailed"}
        "upper" gives an upper bound alone and "lower" a lower one. "equal-tailed" calibrates the
        two apart, each to miss at most `alpha` / 2.
    """

    side: str = "both"
    uses_scale: ClassVar[bool] = False
    uses_band: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_choice("side", self.side, SIDES)

    def _band(self, forecast: Forecast) -> tuple[Array, Array]:
        return (forecast.lower, forecast.upper) if self.uses_band else (forecast.pred,) * 2

    def score(self, y: Array, forecast: Forecast) -> Array:
        low, high = self._band(forecast)
        if self.side == "upper":
            excess = y - high
        elif self.side == "lower":
            excess = low - y
        elif self.uses_band:
            excess = namespace(y).maximum(low - y, y - high)
        else:
            excess = abs(y - high)
        return excess / forecast.scale if self.uses_scale else excess

    def bounds(self, threshold: Array, forecast: Forecast) -> tuple[Array, Array]:
        low, high = self._band(forecast)
        margin = threshold * forecast.scale if self.uses_scale else threshold
        return (
            low - (math.inf if self.side == "upper" else margin),
            high + (math.inf if self.side == "lower" else margin),
        )

    def tails(self) -> tuple[IntervalScore, ...]:
        return _both_tails(self) if self.side == "equal-tailed" else (self,)


class Absolute(Residual, tag="Absolute"):
    """|y - pred|: every interval has the same width."""


class Normalized(Residual, tag="Normalized"):
    """|y - pred| / scale: the width follows the scale (Papadopoulos, Gammerman and Vovk 2008)."""

    uses_scale = True


class CQR(Residual, tag="CQR"):
    """max(lower - y, y - upper): a quantile band, resized (Romano, Patterson and Candes 2019)."""

    uses_band = True


@dataclass
class Sided(IntervalScore, tag="Sided"):
    """Any score that grows away from the prediction, with one side's misses counted alone."""

    inner: IntervalScore
    side: str

    def score(self, y: Array, forecast: Forecast) -> Array:
        is_counted = y > forecast.pred if self.side == "upper" else y < forecast.pred
        return namespace(y).where(is_counted, self.inner.score(y, forecast), 0.0)

    def bounds(self, threshold: Array, forecast: Forecast) -> tuple[Array, Array]:
        xp, pred = namespace(forecast.pred), forecast.pred
        lower, upper = self.inner.bounds(threshold, forecast)
        if self.side == "upper":
            return pred - math.inf, xp.maximum(upper, pred)
        return xp.minimum(lower, pred), pred + math.inf

    def tails(self) -> tuple[IntervalScore, ...]:
        return _both_tails(self) if self.side == "equal-tailed" else (self,)


def _both_tails(score: Residual | Sided) -> tuple[IntervalScore, ...]:
    return replace(score, side="lower"), replace(score, side="upper")


def with_side(score: IntervalScore, side: str) -> IntervalScore:
    """A two-sided `score`, turned to the given side."""
    require_choice("side", side, SIDES)
    if side == "both":
        return score
    return replace(score, side=side) if isinstance(score, Residual) else Sided(score, side)


def choose_score(forecast: Forecast, side: str = "both", score: object = None) -> IntervalScore:
    """A copy of the user's `score`, or else the one that fits what the forecast holds."""
    if score is None:
        if forecast.lower is not None and forecast.scale is not None:
            raise InputError(
                "scale", "does not go with `lower` and `upper`. Give one or the other."
            )
        has_band, has_scale = forecast.lower is not None, forecast.scale is not None
        return (CQR if has_band else Normalized if has_scale else Absolute)(side)
    if not isinstance(score, IntervalScore):
        raise InputError("score", f"must be a coverset.IntervalScore object, not {score!r}.")
    if side != "both":
        raise InputError("side", "does not go with `score`. Set the side on the score itself.")
    if isinstance(score, Residual):
        if score.uses_scale and forecast.scale is None:
            raise InputError("scale", f"is missing, and {type(score).__name__} needs it.")
        if score.uses_band and forecast.lower is None:
            raise InputError(
                "lower", f"and `upper` are missing, and {type(score).__name__} needs them."
            )
    return score._from_state(score._state())
