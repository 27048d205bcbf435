"""Split conformal predictive distributions (Vovk et al. 2020)."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from coverset._core.arrays import Floats
from coverset._core.checks import as_floats, require, require_rows
from coverset._core.errors import InputError
from coverset._core.holdout import Holdout
from coverset._core.inputs import Kind, Matrix, Numbers, RowKeys
from coverset._core.types import ArrayLike, Clip
from coverset._guarantees.clauses import Clause, define
from coverset._guarantees.combinations import given, require_compatible
from coverset._guarantees.guarantee import Guarantee
from coverset._results.distributions import Distributions, Family, own_shares
from coverset._results.result import Index, Result
from coverset._rules.choose import choose_rule
from coverset._rules.rule import Extras, read_extras
from coverset._scores.bands import NestedBands, as_nested, read_levels
from coverset._scores.intervals import Forecast
from coverset._scores.positions import ATOM_SHARE, FEWEST_PILED, Positions
from coverset._scores.support import learn_atoms
from coverset._tables.rows import require_oldest_first, shared_index
from coverset._tables.structure.survey import sampled
from coverset._tasks.calibration import SplitCalibration
from coverset._tasks.contract import Request
from coverset._tasks.intervals import read_any_forecast, read_clip, without_optional_point

_FEWEST_TO_HALVE = 399  # calibration rows: half of them still reach the quantile at 0.995
_FEWEST_TO_SEE, _ENOUGH_TO_SEE = 20, 1_000  # rows
_MOST_TO_CUT = 50_000  # rows: more would only take longer

define(
    distribution=Clause(
        "Vovk et al. 2020",
        claim="The truth falls beyond a predicted quantile {at_most} as often as its level says",
    ),
    seen_support=Clause(
        "Vovk et al. 2020",
        scope=", not counting a truth that is the first to break the floor, the cap or the whole "
        "numbers of the calibration targets",
    ),
)


def calibrate_distribution(
    y: Numbers,
    pred: Numbers | None = None,
    *,
    scale: Numbers | None = None,
    quantiles: Matrix | None = None,
    levels: ArrayLike | None = None,
    clip: Clip | None = None,
    whole: bool | None = None,
    groups: RowKeys | None = None,
    entities: RowKeys | None = None,
    weights: Numbers | None = None,
    decay: float | None = None,
) -> "DistributionCalibration":
    """Learn the whole distribution of a model's errors, from rows that it never trained on.

    Parameters
    ----------
    y, pred : array-like
        The truths and the model's predictions.
    scale : array-like, optional
        How hard each row is, above 0. The spread then follows it.
    whole : bool, optional
        The truths are whole numbers, such as counts. The quantiles then are too. By default, truths
        that pile up show this, their floor and cap, and any mass in between. With False, nothing is
        read from them.
    quantiles, levels, clip, groups, entities, weights, decay
        As for `calibrate_intervals`.

    Examples
    --------
    >>> calibration = calibrate_distribution([1, 2, 3, 4, 5, 6, 7, 8, 9], [0] * 9)
    >>> calibration.predict([100]).quantile(0.8).round(9)
    array([108.])
    """
    inputs = {"scale": scale, "quantiles": quantiles}
    keys = {"groups": groups, "entities": entities}
    index = shared_index(y=y, pred=pred, **inputs, **keys, weights=weights)
    require_oldest_first(index, decay)
    known, truth = read_levels(levels, quantiles), as_floats("y", y)
    if whole:
        require(truth == truth.round(), "y", truth, "That is no whole number. Drop `whole`.")
    forecast = read_any_forecast(known, pred=pred, **inputs).in_memory()
    extras = read_extras(groups, weights, entities=entities)
    support = stated = NestedBands(whole=bool(whole))
    if piles := whole is not False and is_smeared(truth, forecast.pred):
        seen, (low, high) = learn_atoms(truth), read_clip(clip, truth) or stated.ends
        support = replace(  # an end that is stated stands
            seen,
            floor=seen.floor if low == stated.floor else stated.floor,
            cap=seen.cap if high == stated.cap else stated.cap,
        )
    if support != stated:
        extras = extras._replace(caveats=(*extras.caveats, "seen-support"))
    return DistributionCalibration._learn(
        truth,
        forecast,
        Positions(support),
        extras,
        clip=clip,
        decay=decay,
        piles=piles,
        levels=known,
    )


def is_smeared(y: Floats, pred: Floats) -> bool:
    """Whether the truths pile up on a value, which moving residuals between rows would smear."""
    if len(y) < _FEWEST_TO_SEE or len(y) != len(pred):
        return False
    rows = sampled(len(y), _ENOUGH_TO_SEE)
    y, pred = y[rows], pred[rows]
    counts = np.sort(np.unique(y, return_counts=True)[1])
    if len(counts) == 1 or counts[-1] < max(ATOM_SHARE * len(y), FEWEST_PILED) or not np.ptp(pred):
        return False
    # Whole residuals keep values whole. That will do, but for counts and a pile that stands out.
    return bool((y % 1 + pred % 1).any() or y.min() >= 0 or counts[-1] > 2 * counts[-2])


@dataclass(eq=False, repr=False, kw_only=True)
class DistributionCalibration(SplitCalibration, tag="DistributionCalibration"):
    """What `calibrate_distribution` learnt: a rule for the lower tail and one for the upper.

    Their scores are the calibration rows' `positions`, with either sign. `levels` are those of the
    columns of `quantiles`. An `estimate` has cuts that those same rows chose. It gives the chances
    and proves nothing, so it can only move a quantile outwards.
    """

    positions: Positions = field(default_factory=Positions)
    levels: list[float] | None = None
    estimate: Family | None = None

    _claim = ("distribution",)
    _unbounded = "the quantiles are infinite"

    def __post_init__(self) -> None:
        if len(self.rules) != 2 or (self.estimate and len(self.estimate[1]) != 2):
            raise ValueError("A distribution needs one rule for each tail.")

    @classmethod
    def _learn(
        cls,
        y: Floats,
        forecast: Forecast,
        positions: Positions,
        extras: Extras,
        *,
        clip: Clip | None,
        decay: float | None,
        piles: bool,
        levels: list[float] | None = None,
    ) -> Self:
        """`calibrate_distribution` for a forecast and extras that are already checked.

        With `piles`, any value may be an atom, and not only those that the `positions` know.
        """
        forecast = as_nested(forecast, extras.stretch).in_memory()
        inputs = given(scale=forecast.scale, quantiles=forecast.lower)
        require_compatible(*(options := [*inputs, *extras.names, *given(decay=decay)]))
        require_rows("y", len(y))
        groups = None if extras.groups is None else extras.groups.codes
        is_plain = not extras.names and decay is None and extras.stretch is None
        positions = replace(positions, clip=read_clip(clip, y))
        is_piled = piles or positions.support.whole or positions.has_ends
        if is_plain and is_piled and positions.cuts is None and len(y) >= _FEWEST_TO_HALVE:
            # One law of residuals fits counts badly, as their spread grows with their mean.
            first, rest = Holdout(len(y)).split(len(y) // 2)
            learnt = Positions.learn(
                positions.support, y[first], forecast.take(first), positions.clip, anywhere=piles
            )
            if learnt.cuts is not None:
                positions, y, forecast = learnt, y[rest], forecast.take(rest)

        def calibrated(positions: Positions) -> Family:
            found, scores = positions.placed(y, forecast, extras.weights, groups, is_plain=is_plain)
            return found, [choose_rule(tail, extras, decay) for tail in (-scores, scores)]

        (placed, rules), estimate = calibrated(positions), None
        if is_piled and positions.cuts is None:  # no rows can be spared to learn them
            own = float(np.average(own_shares(rules[0], len(y), extras), weights=extras.weights))
            some = np.arange(len(y)) if extras.weights is None else np.flatnonzero(extras.weights)
            some = np.sort(np.random.default_rng(0).permutation(some)[:_MOST_TO_CUT])
            weights = None if extras.weights is None else extras.weights[some]
            codes = None if groups is None else groups[some]
            positions = positions.with_cuts(
                y[some], forecast.take(some), weights, codes, own, anywhere=piles
            )
            estimate = None if positions.cuts is None else calibrated(positions)
        return cls(
            rules=rules,
            options=options,
            caveats=extras.caveats,
            positions=placed,
            levels=levels,
            estimate=estimate,
        )

    @property
    def clip(self) -> tuple[float, float] | None:
        """The known range."""
        return self.positions.clip

    @property
    def inputs(self) -> dict[str, Kind]:
        return without_optional_point(super().inputs)

    def guarantee(self, *, alpha: float | None = None, delta: float | None = None) -> Guarantee:
        """What its distributions promise. That holds at every level, so `alpha` is not used."""
        if delta is not None:
            raise InputError("delta", "does not apply to distributions. Use `calibrate_intervals`.")
        guarantee = self._guarantee(None)
        if guarantee.kind == "approximate":
            return replace(guarantee, method="approximate-distribution")
        method = guarantee.method.replace("groups-", "").replace("seen-support-", "")
        return replace(guarantee, method=method)

    def predict(
        self,
        pred: Numbers | None = None,
        *,
        scale: Numbers | None = None,
        quantiles: Matrix | None = None,
        groups: RowKeys | None = None,
        weights: Numbers | None = None,
    ) -> Distributions:
        """The distribution of the truth around each new prediction.

        Parameters
        ----------
        pred : array-like
            The model's predictions for the new rows.
        scale, quantiles, groups, weights
            For the new rows, exactly those that calibration was given.
        """
        inputs = {"scale": scale, "quantiles": quantiles}
        self._require_same_inputs(**inputs, groups=groups, weights=weights)
        index = shared_index(pred=pred, **inputs, groups=groups, weights=weights)
        forecast = read_any_forecast(self.levels, pred=pred, **inputs)
        return self._apply(forecast, read_extras(groups, weights), index)

    def _apply(self, forecast: Forecast, extras: Extras, index: Index = None) -> Distributions:
        """`predict` for a forecast and extras that are already checked."""
        if "quantiles" in self.options:
            forecast = as_nested(forecast, extras.stretch)
        else:
            forecast = forecast.scaled(extras.stretch)
            forecast = forecast if "scale" in self.options else replace(forecast, scale=None)
        # The result answers later, so it keeps copies that the caller cannot change.
        forecast = forecast.in_memory(copy=True)
        if extras.groups is not None or extras.weights is not None:
            extras = extras.take(np.arange(len(forecast.pred)))
        own = self.positions, self.rules
        found = Distributions(forecast, extras, *self.estimate or own, self.guarantee(), index)
        found._proven = self.estimate and own
        found._warn_if_uninformed()
        return found

    def _answer(self, inputs: Mapping[str, object], request: Request) -> list[Result]:
        """With no `quantile` or `exceed` asked for, the median and the ends of each level."""
        asked, others = split_questions(request)
        ends = {round(q, 12) for alpha in request.alphas for q in (alpha / 2, 1 - alpha / 2)}
        (found,) = super()._answer(inputs, others)
        return [with_questions(found, asked or {"quantile": sorted({0.5, *ends})})]


def split_questions(request: Request) -> tuple[dict[str, object], Request]:
    """The options of a request that only a distribution answers, and the request without them."""
    options = dict(request.options)
    asked: dict[str, object] = {
        name: options.pop(name) for name in ("quantile", "exceed") if name in options
    }
    return asked, request._replace(options=options)


def with_questions(distributions: Result, asked: Mapping[str, object]) -> Result:
    """The distributions, with the quantiles and chances that were asked for as their columns."""
    shown = {"_quantiles": asked.get("quantile", ()), "_exceeded": asked.get("exceed", ())}
    return replace(distributions, **shown)  # type: ignore[arg-type]
