"""Split conformal intervals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, Unpack, overload

import numpy as np

from coverset._core.arrays import Array, Floats, like, namespace
from coverset._core.checks import as_vector, require, require_rows
from coverset._core.errors import InputError
from coverset._core.inputs import (
    Kind,
    Matrix,
    Numbers,
    RowKeys,
)
from coverset._core.ranks import Level
from coverset._core.ties import widened
from coverset._core.types import Alpha, Alphas, ArrayLike, Clip, Label, Side
from coverset._guarantees.combinations import given, require_compatible
from coverset._guarantees.guarantee import Guarantee
from coverset._results.intervals import Intervals, tidy_bounds
from coverset._results.result import Index
from coverset._rules.choose import choose_rule
from coverset._rules.rule import NO_EXTRAS, Extras, Rule, Threshold, read_extras
from coverset._scores.bands import NestedBands, read_levels, read_quantiles
from coverset._scores.intervals import (
    Absolute,
    Forecast,
    IntervalScore,
    choose_score,
    read_forecast,
    tail_scores,
    with_side,
)
from coverset._scores.positions import Centrality
from coverset._tables.rows import column_names, require_oldest_first, shared_index
from coverset._tasks.calibration import GroupOptions, SplitCalibration
from coverset._tasks.contract import Facts
from coverset._tasks.tuning import TUNED

_BANDED = (NestedBands, Centrality)


def calibrate_intervals(
    y: Numbers,
    pred: Numbers | None = None,
    *,
    scale: Numbers | None = None,
    lower: Numbers | None = None,
    upper: Numbers | None = None,
    quantiles: Matrix | None = None,
    levels: ArrayLike | None = None,
    side: Side = "both",
    score: IntervalScore | None = None,
    clip: Clip | None = None,
    groups: RowKeys | None = None,
    entities: RowKeys | None = None,
    weights: Numbers | None = None,
    decay: float | None = None,
    features: Matrix | None = None,
) -> "IntervalCalibration":
    """Learn how far predictions miss, from rows that the model never trained on.

    Parameters
    ----------
    y, pred : array-like
        The truths and the model's predictions.
    scale : array-like, optional
        How hard each row is, above 0. Widths then follow it.
    lower, upper : array-like, optional
        A band from a quantile model, to be resized (CQR). `pred` may then be left out.
    quantiles : table of numbers, optional
        A column for each of `levels`, from any quantile model, to be calibrated as nested bands.
        `pred` may then be left out.
    levels : list of float, optional
        The level of each of those columns, such as [0.1, 0.5, 0.9].
    side : {"both", "upper", "lower", "equal-tailed"}
        A symmetric interval, one bound alone, or two bounds that each miss `alpha` / 2.
    score : IntervalScore, optional
        A score of your own.
    clip : (low, high), optional
        A range that always holds the truth, such as (0, None). Intervals are cut to it.
    groups : array-like, optional
        A label for each row, or a table whose columns make one. Coverage holds within each group.
    entities : array-like, optional
        Whose each row is, such as a patient's id, where an entity has several rows. Coverage then
        holds for a row of a new entity, so predicting does not need it.
    weights : array-like, optional
        For covariate shift: how much likelier each row is among the new rows.
    decay : float, optional
        For drift: with rows in time order, each step of age multiplies a row's weight by this.
    features : table of numbers, optional
        Coverage then holds along these columns, such as 0/1 marks of overlapping groups.

    Examples
    --------
    >>> calibration = calibrate_intervals([1, 2, 3, 4, 5, 6, 7, 8, 9], [0] * 9)
    >>> calibration.predict([100], alpha=0.2).upper.round(9)
    array([108.])
    """
    index = shared_index(
        y=y,
        pred=pred,
        scale=scale,
        lower=lower,
        upper=upper,
        quantiles=quantiles,
        groups=groups,
        weights=weights,
        features=features,
        entities=entities,
    )
    require_oldest_first(index, decay)
    known = read_levels(levels, quantiles)
    forecast = read_any_forecast(known, pred, scale, lower, upper, quantiles)
    if known and score is not None:
        raise InputError("score", "does not go with `quantiles`, whose bands are the score.")
    return IntervalCalibration._learn(
        y,
        forecast,
        with_side(NestedBands(), side) if known else choose_score(forecast, side, score),
        read_extras(groups, weights, features, entities),
        clip=clip,
        decay=decay,
        inputs=given(scale=scale, lower=lower, upper=upper, quantiles=quantiles),
        feature_names=column_names(features),
        levels=known,
    )


def read_any_forecast(
    levels: list[float] | None,
    pred: object,
    scale: object = None,
    lower: object = None,
    upper: object = None,
    quantiles: object = None,
) -> Forecast:
    """Check a user's predictions, which may be quantiles at these levels."""
    if quantiles is None:
        return read_forecast(pred, scale, lower, upper)
    if levels is None:
        raise InputError("quantiles", "are made by the estimator here. Ask it instead.")
    if others := given(scale=scale, lower=lower, upper=upper):
        raise InputError(others[0], "does not go with `quantiles`. Give one or the other.")
    return read_quantiles(quantiles, levels, pred)


def read_clip(clip: Clip | None, y: Array) -> tuple[float, float] | None:
    """Check a known range, and that it holds the truths: else cutting to it would lose coverage."""
    if clip is None:
        return None
    try:
        ends = zip(clip, (-math.inf, math.inf), strict=True)
        low, high = (free if end is None else float(end) for end, free in ends)
    except (TypeError, ValueError):
        low, high = math.nan, math.nan
    if not low <= high:
        raise InputError("clip", f"must be a pair (low, high), such as (0, None), not {clip!r}.")
    remedy = f"That is outside the known range [{low:g}, {high:g}]. Widen or drop `clip`."
    require((low <= y) & (y <= high), "y", y, remedy)
    return low, high


def bounds_at(
    score: IntervalScore,
    thresholds: list[Threshold],
    forecast: Forecast,
    clip: tuple[float, float] | None = None,
) -> tuple[Array, Array]:
    """The values that score within the threshold of each of the score's tails."""
    lower = upper = None
    for place, tail in enumerate(score.tails()):
        low, high = tail.bounds(like(widened(thresholds[place]), forecast.pred), forecast)
        if place:
            xp = namespace(low)
            low, high = xp.maximum(lower, low), xp.minimum(upper, high)
        lower, upper = low, high
    # A finite point lies within any margin of 0 or more, so there is no empty interval to find.
    has_margin = len(thresholds) == 1 and isinstance(thresholds[0], float) and thresholds[0] >= 0
    if has_margin and clip is None and type(score) is Absolute:
        return lower, upper
    return tidy_bounds(lower, upper, clip)


class BandOptions(GroupOptions, total=False):
    scale: Numbers | None
    lower: Numbers | None
    upper: Numbers | None


class _Options(BandOptions, total=False):
    quantiles: Matrix | None
    weights: Numbers | None
    features: Matrix | None


@dataclass(eq=False, repr=False, kw_only=True)
class IntervalCalibration(SplitCalibration, tag="IntervalCalibration"):
    """What `calibrate_intervals` learnt. It gives intervals at any level, and can be saved."""

    score: IntervalScore
    clip: tuple[float, float] | None = None
    levels: list[float] | None = None  # of the columns of `quantiles`

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.score.tails()) != len(self.rules):
            raise ValueError("Each tail of the score needs one rule.")

    @classmethod
    def _learn(
        cls,
        y: object,
        forecast: Forecast,
        score: IntervalScore,
        extras: Extras = NO_EXTRAS,
        *,
        clip: Clip | None = None,
        decay: float | None = None,
        inputs: Iterable[str] = (),
        feature_names: list[Label] | None = None,
        levels: list[float] | None = None,
        past_rounding: bool = False,
        least: Floats | None = None,
    ) -> Self:
        """`calibrate_intervals` for checked inputs. Each row scores at `least` so much."""
        options = [*inputs, *extras.names, *given(decay=decay)]
        require_compatible(*options)
        truth = like(as_vector("y", y), forecast.pred)
        require_rows("y", truth.shape[0])
        tails = tail_scores(score, truth, forecast, past_rounding=past_rounding)
        tails = tails if least is None else [np.maximum(scores, least) for scores in tails]
        return cls(
            score=score,
            clip=read_clip(clip, truth),
            rules=[choose_rule(extras.unstretched(scores), extras, decay) for scores in tails],
            options=options,
            caveats=extras.caveats,
            feature_names=feature_names,
            levels=levels,
        )

    @property
    def inputs(self) -> dict[str, Kind]:
        return without_optional_point(super().inputs)

    @overload
    def predict(
        self, pred: Numbers | None = None, *, alpha: float = 0.1, **options: Unpack[_Options]
    ) -> Intervals: ...
    @overload
    def predict(
        self, pred: Numbers | None = None, *, alpha: Alphas, **options: Unpack[_Options]
    ) -> dict[float, Intervals]: ...
    def predict(
        self,
        pred: Numbers | None = None,
        *,
        alpha: Alpha = 0.1,
        delta: float | None = None,
        scale: Numbers | None = None,
        lower: Numbers | None = None,
        upper: Numbers | None = None,
        quantiles: Matrix | None = None,
        groups: RowKeys | None = None,
        weights: Numbers | None = None,
        features: Matrix | None = None,
    ) -> Intervals | dict[float, Intervals]:
        """Intervals around new predictions.

        Parameters
        ----------
        pred : array-like
            The model's predictions for the new rows.
        alpha : float or list of float
            The miss rate: 0.1 gives 90% intervals. A list gives a mapping from level to result.
        delta : float, optional
            Meet the level for all but this share of calibration sets, not just on average.
        scale, lower, upper, quantiles, groups, weights, features
            For the new rows, exactly those that calibration was given.

        Returns
        -------
        Intervals
        """
        inputs = {
            "scale": scale,
            "lower": lower,
            "upper": upper,
            "quantiles": quantiles,
            "groups": groups,
            "weights": weights,
            "features": features,
        }
        if self.levels is None and isinstance(getattr(self.score, "inner", self.score), _BANDED):
            raise ValueError("These intervals need bands. Call the estimator that made them.")
        self._require_same_inputs(**inputs)
        index = shared_index(pred=pred, **inputs)
        forecast = read_any_forecast(self.levels, pred, scale, lower, upper, quantiles)
        return self._apply(forecast, self._extras(groups, weights, features), alpha, delta, index)

    def _apply(
        self,
        forecast: Forecast,
        extras: Extras,
        alpha: Alpha,
        delta: float | None = None,
        index: Index = None,
    ) -> Intervals | dict[float, Intervals]:
        """`predict` for a forecast and extras that are already checked."""

        def intervals(thresholds: list[Threshold], guarantee: Guarantee) -> Intervals:
            lower, upper = bounds_at(self.score, thresholds, forecast, self.clip)
            return Intervals(lower, upper, guarantee, forecast.point, index)

        return self._at_levels(alpha, delta, extras, intervals)

    def _shortfall(self, rule: Rule, level: Level, extras: Extras) -> str:
        others = ' Other rows learnt the spread: with nonconformity="absolute", all calibrate.'
        return super()._shortfall(rule, level, extras) + others * (TUNED in self.options)

    def _facts(self, alpha: float, delta: float | None) -> Facts:
        return {"score": repr(self.score), "range": self.clip} | super()._facts(alpha, delta)


def without_optional_point(inputs: dict[str, Kind]) -> dict[str, Kind]:
    """A band or quantiles need no point prediction."""
    needs_point = inputs.keys().isdisjoint({"lower", "quantiles"})
    return {name: kind for name, kind in inputs.items() if name != "pred" or needs_point}
