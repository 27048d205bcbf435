"""Intervals for several outputs: at once, by the largest of their scores, or each on its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, Unpack, overload

import numpy as np

from coverset._core.arrays import Array, Floats
from coverset._core.checks import as_matrix, as_numbers, require, require_choice, require_rows
from coverset._core.draws import read_seed
from coverset._core.errors import InputError, listed
from coverset._core.holdout import FEWEST_CALIBRATING, Holdout
from coverset._core.inputs import Matrix, Numbers, RowKeys
from coverset._core.ranks import Level
from coverset._core.types import Alpha, Alphas, Clip, Clips, Label, Side
from coverset._guarantees.clauses import Clause, define
from coverset._guarantees.combinations import given, require_compatible
from coverset._guarantees.guarantee import Guarantee
from coverset._results.boxes import Boxes, output_names, read_outputs
from coverset._results.intervals import tidy_bounds
from coverset._results.result import Index
from coverset._rules.choose import choose_rule
from coverset._rules.rule import Extras, Threshold, read_extras
from coverset._scores.bands import NestedBands
from coverset._scores.intervals import (
    CQR,
    Absolute,
    Forecast,
    IntervalScore,
    Normalized,
    Residual,
    choose_score,
    tail_scores,
)
from coverset._tables.rows import require_oldest_first, shared_index
from coverset._tasks.calibration import GroupOptions, SplitCalibration
from coverset._tasks.contract import Facts
from coverset._tasks.intervals import bounds_at, read_clip
from coverset._tasks.tuning import TUNED

define(
    joint=Clause(
        "Diquigiovanni, Fontana and Vantini 2022",
        claim="All outputs are covered at once with probability {at_least} {coverage}",
    ),
    each_output=Clause(
        "Papadopoulos et al. 2002",
        claim="Each output, taken alone, is covered with probability {at_least} {coverage}",
    ),
)

_MOST_UNIT_ROWS = 2000
# Tails differ in shape, so a high quantile balances the outputs best, given rows to estimate it.
_TAIL, _FEWEST_TAIL_ROWS = 0.9, 100
_SPREADS = ("lower", "upper", "scale")


def calibrate_boxes(
    Y: Matrix,
    pred: Matrix,
    *,
    joint: bool = True,
    scale: Matrix | None = None,
    lower: Matrix | None = None,
    upper: Matrix | None = None,
    side: Side = "both",
    clip: Clips | None = None,
    groups: RowKeys | None = None,
    weights: Numbers | None = None,
    decay: float | None = None,
    random_state: int = 0,
) -> "BoxCalibration":
    """Learn how far the predictions of several outputs miss.

    Parameters
    ----------
    Y, pred : table of shape (rows, outputs)
        The truths and the model's predictions, on rows that it never trained on.
    joint : bool
        Cover all the outputs of a row at once. If false, each gets an interval of its own.
    scale : array-like, optional
        The size of a typical error, above 0: one for each output, or a table like `pred`. Without
        it, a joint box sets a fifth of the rows (at most 2,000) apart to learn one for each output.
    lower, upper : table like `pred`, optional
        Bands from quantile models, to be resized (CQR).
    clip : (low, high), list or mapping, optional
        A range that always holds every output; or one for each, in order or by name.
    side, groups, weights, decay
        As for `calibrate_intervals`.
    random_state : int
        The seed that picks the rows set apart.

    Examples
    --------
    >>> Y = [[k, 100 * k] for k in range(1, 10)]
    >>> calibration = calibrate_boxes(Y, [[0, 0]] * 9, scale=[1, 100])
    >>> calibration.predict([[0, 0]], alpha=0.2, scale=[1, 100]).upper.round(9)
    array([[  8., 800.]])
    """
    seed, scale, band = read_seed(random_state), _as_row(scale), {"lower": lower, "upper": upper}
    index = shared_index(
        Y=Y, pred=pred, **band, scale=_per_row(scale), groups=groups, weights=weights
    )
    require_oldest_first(index, decay)
    rows, outputs = as_matrix("Y", Y).shape
    require_rows("Y", rows)
    if not outputs:
        raise InputError("Y", "has no columns. Give one for each output.")
    named = [output_names(table) for table in (Y, pred, lower, upper, scale)]
    names = [order for order in named if order and len(order) == outputs] or [list(range(outputs))]
    forecast = _read_forecast(names, pred, scale, lower, upper)
    return BoxCalibration._learn(
        read_outputs("Y", Y, names),
        forecast,
        [choose_score(forecast, side)] * outputs,
        read_extras(groups, weights),
        Holdout.of(rows, seed, in_order=decay is not None),  # the oldest are missed least
        names=names,
        joint=joint,
        clip=clip,
        decay=decay,
        inputs=given(**band, scale=scale),
    )


def each_clip(clip: Clips | None, names: list[Label]) -> list[Clip | None]:
    """The known range of each output."""
    if isinstance(clip, Mapping):
        if stray := [name for name in clip if name not in names]:
            raise InputError("clip", f"names {stray[0]!r}, but the outputs are {listed(names)}.")
        by_name: dict[object, Clip] = dict(clip.items())
        return [by_name.get(name) for name in names]
    ranges: list[Array] = list(clip) if isinstance(clip, Sequence | np.ndarray) else []
    if not any(map(np.ndim, ranges)):
        ranges = [clip] * len(names)
    if len(ranges) != len(names):
        raise InputError("clip", f"has {len(ranges)} ranges but there are {len(names)} outputs.")
    return ranges


def output_scores(
    scores: Sequence[IntervalScore], Y: Floats, forecast: Forecast, past_rounding: bool
) -> Floats:
    """Each output's conformity scores, shaped (output, tail, row)."""
    outputs = zip(scores, Y.T, _by_output(forecast), strict=True)
    return np.array([tail_scores(*one, past_rounding=past_rounding) for one in outputs])


def _by_output(forecast: Forecast) -> list[Forecast]:
    return [forecast.take(np.s_[:, k]) for k in range(forecast.pred.shape[1])]  # type: ignore[arg-type]


def _typical_errors(truth: Floats, errors: Floats) -> Floats:
    """A size above 0 for each output's errors. Where they are 0, that of the output stands in."""
    sizes = [errors.mean(axis=0), truth.std(axis=0), abs(truth).mean(axis=0)]
    if len(errors) >= _FEWEST_TAIL_ROWS:
        sizes.insert(0, np.quantile(errors, _TAIL, axis=0))
    # An error that is only rounding would blow the other sides up at the first real one.
    rounding = 1e-12 * sizes[-1]
    return np.asarray(np.select([size > rounding for size in sizes], sizes, 1.0))


def _as_row(scale: Array) -> Array:
    """`scale` with a shape. A pandas Series becomes a frame of one row, to be matched by name."""
    if isinstance(scale, list | tuple):
        return as_numbers("scale", scale)
    return scale.to_frame().T if hasattr(scale, "iloc") and scale.ndim == 1 else scale


def _per_row(scale: Array) -> Array:
    """`scale` if it has a row for each row."""
    return scale if np.ndim(scale) == 2 and np.shape(scale)[0] != 1 else None


def _read_forecast(
    names: list[list[Label]], pred: Matrix, scale: Array, lower: Array, upper: Array
) -> Forecast:
    """A forecast whose parts have a column for each output."""
    points = read_outputs("pred", pred, names)
    if scale is not None:
        scale = as_matrix("scale", scale).T if np.ndim(scale) < 2 else scale
        scale = read_outputs("scale", scale, names)
        require(scale > 0, "scale", scale, "A scale must be above 0; put a small floor under it.")
        scale = np.broadcast_to(scale, points.shape)
    if (lower is None) != (upper is None):
        raise InputError("lower" if lower is None else "upper", "is missing: a band has two ends.")
    if lower is not None:
        lower, upper = read_outputs("lower", lower, names), read_outputs("upper", upper, names)
    return Forecast(points, scale, lower, upper)


class _Options(GroupOptions, total=False):
    scale: Matrix | None
    lower: Matrix | None
    upper: Matrix | None
    weights: Numbers | None


@dataclass(eq=False, repr=False, kw_only=True)
class BoxCalibration(SplitCalibration, tag="BoxCalibration"):
    """What `calibrate_boxes` learnt. It gives boxes at any level, and can be saved.

    A joint box calibrates the largest of s_k(y_k) / units_k over the outputs k, with a rule for
    each tail. Otherwise `rules` has those of the first output, then those of the second, and so on.

    Attributes
    ----------
    scores : list of IntervalScore
        The score s_k of each output.
    units : ndarray
        The size of each output's scores, or 1 where they need no balancing.
    names : list of list
        The outputs' names in order, as each frame given to calibrate spelt them.
    clips : list
        The known range of each output, or None.
    """

    scores: list[IntervalScore]
    units: Floats
    names: list[list[Label]]
    clips: list[tuple[float, float] | None]
    joint: bool = True
    _unbounded = "the box is unbounded (rows that learn the scales do not calibrate)"

    def __post_init__(self) -> None:
        super().__post_init__()
        shapes = {(len(self.scores),), (len(self.clips),), *((len(one),) for one in self.names)}
        if not self.names or shapes != {self.units.shape} or not (self.units > 0).all():
            raise ValueError("Each output needs a name, a score and a unit above 0.")
        sharing = 1 if self.joint else len(self.scores)
        if {len(score.tails()) * sharing for score in self.scores} != {len(self.rules)}:
            raise ValueError("Each tail of the score needs one rule.")

    @classmethod
    def _learn(
        cls,
        Y: Floats,
        forecast: Forecast,
        scores: list[IntervalScore],
        extras: Extras,
        holdout: Holdout,
        *,
        names: list[list[Label]],
        joint: bool,
        clip: Clips | None,
        decay: float | None,
        inputs: Sequence[str] = (),
        past_rounding: bool = False,
    ) -> Self:
        """`calibrate_boxes` for inputs that are already checked. `holdout` sets rows apart."""
        require_choice("joint", joint, (True, False))
        options = [*inputs, *extras.names, *given(decay=decay)]
        require_compatible(*options)
        clips = list(map(read_clip, each_clip(clip, names[0]), Y.T))
        table, units = output_scores(scores, Y, forecast, past_rounding), np.ones(len(scores))
        # These scores are in units of each row's own spread already.
        is_scaled = isinstance(getattr(scores[0], "inner", scores[0]), Normalized | NestedBands)
        if joint and len(scores) > 1 and not is_scaled:
            spare = len(Y) - (FEWEST_CALIBRATING if len(Y) >= FEWEST_CALIBRATING else 1)
            apart, kept = holdout.split(len(Y) - min(max(len(Y) // 5, 1), _MOST_UNIT_ROWS, spare))
            if len(apart):
                units = _typical_errors(Y[apart], abs(table[..., apart].max(axis=1)).T)
                table, extras = table[..., kept] / units[:, None, None], extras.take(kept)
                options.append(TUNED)
        rows = table.max(axis=0) if joint else table.reshape(-1, len(Y))
        return cls(
            scores=scores,
            units=units,
            names=names,
            clips=clips,
            joint=joint,
            rules=[choose_rule(extras.unstretched(row), extras, decay) for row in rows],
            options=options,
            caveats=extras.caveats,
        )

    @property
    def _claim(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("joint",) if self.joint else ("each-output",)

    def _share(self, level: Level) -> Level:
        """`delta` holds for all the outputs' rules at once."""
        tails = len(self.scores[0].tails())
        return level.per_tail(tails).per_group(len(self.rules) // tails)

    def _facts(self, alpha: float, delta: float | None) -> Facts:
        ranges = {name: one for name, one in zip(self.names[0], self.clips, strict=True) if one}
        own: Facts = {"outputs": self.names[0], "range": ranges or None}
        return own | {
            name: v for name, v in super()._facts(alpha, delta).items() if name != "classes"
        }

    def _guarantee(self, level: Level | None) -> Guarantee:
        promise = super()._guarantee(level)
        return replace(promise, details=promise.details | {"outputs": len(self.units)})

    def _known_labels(self, name: str) -> list[Label] | None:
        tables = ["y", "pred", *(one for one in _SPREADS if one in self.options)]
        if name not in tables:
            return super()._known_labels(name)
        own = self.names[min(tables.index(name), len(self.names) - 1)]
        return next(order for order in self.names if set(order) == set(own))

    @overload
    def predict(
        self, pred: Matrix, *, alpha: float = 0.1, **options: Unpack[_Options]
    ) -> Boxes: ...
    @overload
    def predict(
        self, pred: Matrix, *, alpha: Alphas, **options: Unpack[_Options]
    ) -> dict[float, Boxes]: ...
    def predict(
        self,
        pred: Matrix,
        *,
        alpha: Alpha = 0.1,
        delta: float | None = None,
        scale: Matrix | None = None,
        lower: Matrix | None = None,
        upper: Matrix | None = None,
        groups: RowKeys | None = None,
        weights: Numbers | None = None,
    ) -> Boxes | dict[float, Boxes]:
        """Boxes around new predictions.

        Parameters
        ----------
        pred : table of shape (rows, outputs)
            The model's predictions for the new rows.
        alpha : float or list of float
            The chance that any output of a row is missed or, if not joint, that a given one is.
            A list gives a mapping.
        delta : float, optional
            Meet the level for all but this share of calibration sets, not just on average.
        scale, lower, upper, groups, weights
            For the new rows, exactly those that calibration was given.

        Returns
        -------
        Boxes
        """
        inputs = {"lower": lower, "upper": upper, "groups": groups, "weights": weights}
        score, has = self.scores[0], self.options
        if (
            not isinstance(score, Residual)
            or (score.uses_scale, score.uses_band) != ("scale" in has, "lower" in has)
            or "features" in has
        ):
            raise ValueError(
                "These boxes need more than points. Call the estimator that made them."
            )
        self._require_same_inputs(scale=scale, **inputs)
        index = shared_index(pred=pred, scale=_per_row(scale := _as_row(scale)), **inputs)
        forecast = _read_forecast(self.names, pred, scale, lower, upper)
        return self._apply(forecast, read_extras(groups, weights), alpha, delta, index)

    def _apply(
        self,
        forecast: Forecast,
        extras: Extras,
        alpha: Alpha,
        delta: float | None = None,
        index: Index = None,
    ) -> Boxes | dict[float, Boxes]:
        """`predict` for a forecast and extras that are already checked."""
        first, tails = self.scores[0], len(self.scores[0].tails())

        def boxes(thresholds: list[Threshold], guarantee: Guarantee) -> Boxes:
            # For each tail, a column for each output, and a row for each row or one for all.
            limits = [self.units * np.column_stack(thresholds[k::tails]) for k in range(tails)]
            if self._is_one_residual:
                lower, upper = bounds_at(first, [*limits], forecast)
            else:
                sides = [
                    bounds_at(self.scores[k], [limit[:, k] for limit in limits], own)
                    for k, own in enumerate(_by_output(forecast))
                ]
                lower, upper = np.stack(sides, axis=2)
            if any(self.clips):
                low, high = np.transpose([one or (-np.inf, np.inf) for one in self.clips])
                lower, upper = tidy_bounds(np.maximum(lower, low), np.minimum(upper, high))
            return Boxes(lower, upper, self.names[0], guarantee, forecast.point, index)

        return self._at_levels(alpha, delta, extras, boxes)

    @cached_property
    def _is_one_residual(self) -> bool:
        """Whether one formula bounds the whole table at once."""
        first = self.scores[0]
        return type(first) in (Absolute, Normalized, CQR) and all(s == first for s in self.scores)
