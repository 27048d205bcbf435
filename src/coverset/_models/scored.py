"""A trained regressor with its conformity score, and the models of what else the score reads."""

import math
from dataclasses import dataclass, replace

import numpy as np

from coverset._core.arrays import Floats
from coverset._core.types import ArrayLike
from coverset._models.adapters.bound import Bound
from coverset._models.ensemble import MemberOutputs
from coverset._models.protocols import Regressor
from coverset._models.regressor import BuiltinRegressor
from coverset._models.size import ResidualSize
from coverset._models.spread import Spread
from coverset._models.table import TableEncoder
from coverset._models.target import TargetScale, winsorized
from coverset._models.training import predictions
from coverset._scores.bands import NestedBands
from coverset._scores.intervals import Forecast, IntervalScore
from coverset._scores.positions import Positions
from coverset._scores.support import learn_atoms
from coverset._storage.saveable import Saveable


@dataclass(eq=False, repr=False)
class ScoredModel(Saveable, tag="ScoredModel"):
    """A trained regressor, or two or three of quantiles, and the score to calibrate it with."""

    model: Regressor | tuple[Regressor, ...]
    score: IntervalScore

    def predict(self, X: ArrayLike) -> Floats:
        """One point prediction a row. That of a pair is the middle of its band."""
        return np.asarray(self.points(X).point)

    def points(self, X: ArrayLike) -> Forecast:
        """A forecast that need hold no spread."""
        if isinstance(self.model, tuple):
            return self.forecast(X)
        if isinstance(self.model, BuiltinRegressor):
            return self.model.points(X)
        return Forecast(predictions(self.model, X))

    def forecast(self, X: ArrayLike) -> Forecast:
        """All that the score reads of each row."""
        if isinstance(self.model, tuple):
            lower, upper = _band((self.model[0], self.model[-1]), X)
            pred = predictions(self.model[1], X) if self.model[2:] else lower / 2 + upper / 2
            return Forecast(pred, lower=lower, upper=upper)
        return self.points(X)

    def positions(self, y: Floats) -> Positions:
        """The scale of its distributions. Without bands, the calibration targets show the atoms."""
        return Positions(self.score if isinstance(self.score, NestedBands) else learn_atoms(y))


@dataclass(eq=False, repr=False)
class ModelWithQuantiles(ScoredModel, tag="ModelWithQuantiles"):
    """A model of the median, and the two quantile models `ends` for a band."""

    ends: tuple[Regressor, ...]

    def forecast(self, X: ArrayLike) -> Forecast:
        return Forecast(self.predict(X), None, *_band(self.ends, X))


@dataclass(eq=False, repr=False)
class ModelWithOwnSpread(ScoredModel, tag="ModelWithOwnSpread"):
    """One model that gives several quantiles, or a mean and a spread. The score `reads` those."""

    reads: list[str]

    def forecast(self, X: ArrayLike) -> Forecast:
        assert isinstance(self.model, Bound)
        own = self.model.forecast(X)
        band = (own.lower, own.upper) if "band" in self.reads else ()
        return Forecast(own.pred, own.scale if "scale" in self.reads else None, *band)


def _band(pair: tuple[Regressor, ...], X: ArrayLike) -> tuple[Floats, Floats]:
    """Quantile models can cross, and sorting them can only help (Chernozhukov et al. 2010)."""
    first, second = (predictions(model, X) for model in pair)
    return np.minimum(first, second), np.maximum(first, second)


@dataclass(eq=False, repr=False)
class ModelWithScale(ScoredModel, tag="ModelWithScale"):
    """A model, and one of its mean absolute residual given the features and the prediction."""

    encoder: TableEncoder
    unit: TargetScale
    size: ResidualSize

    def forecast(self, X: ArrayLike) -> Forecast:
        pred = self.predict(X)
        inputs = np.column_stack([self.encoder.encode(X), self.unit.forward(pred)])
        return Forecast(pred, self.size.predict(inputs))


@dataclass(eq=False, repr=False)
class ModelWithBands(ScoredModel, tag="ModelWithBands"):
    """A model, and nested quantile bands around it.

    The spread reads the outputs of `auxiliary`: the built-in regressor, or an encoder for the
    features alone. None means that the model is the built-in regressor, and serves as its own.
    A score that `reads` a "band" gets the one at `band_level`, and a "scale" is half its width.
    Beyond the targets `seen` on that `scale`, bands go on along its tangent, so that a logarithm
    cannot blow up those of a far row.
    """

    auxiliary: BuiltinRegressor | TableEncoder | None
    scale: TargetScale
    support: NestedBands
    spread: Spread
    reads: list[str]
    band_level: float = 0.1
    least_gap: float = 1e-12  # relative: a width can vanish beside a large prediction
    seen: tuple[float, float] = (-math.inf, math.inf)
    learnt: Positions | None = None

    def held_out(self, pred: Floats, half_widths: Floats, y: Floats) -> Forecast:
        """`around` for the training rows, out of fold. It learns its `positions` from them."""
        z = self.scale.forward(winsorized(y))
        self.seen = math.floor(2 * z.min()) / 2, math.ceil(2 * z.max()) / 2
        forecast = self.around(pred, half_widths)
        if "nested bands" in self.reads:
            self.learnt = Positions.learn(self.support, y, forecast)
        return forecast

    def positions(self, y: Floats) -> Positions:
        return self.learnt or super().positions(y)

    def forecast(self, X: ArrayLike) -> Forecast:
        source, parts, start = self.auxiliary or self.model, [], 0
        own = None if self.auxiliary is None else self.predict(X)
        if isinstance(source, BuiltinRegressor):
            for block in source.member_outputs(X, neighbours=True):
                rows = slice(start, start := start + len(block.features))
                points = source.stacked(block) if own is None else Forecast(own[rows])
                forecast = self.around(points.pred, self._half_widths(block, points.pred))
                parts.append(replace(forecast, mean=points.mean))
            return Forecast.joined(parts)
        assert isinstance(source, TableEncoder)
        assert own is not None
        return self.around(own, self._half_widths(MemberOutputs(source.encode(X), {}), own))

    def _half_widths(self, outputs: MemberOutputs, pred: Floats) -> Floats:
        return self.spread.half_widths(outputs, self.scale.forward(self.support.centre(pred)))

    def _backward(self, ends: Floats, centre: Floats) -> Floats:
        if self.scale.power == 1:
            return self.scale.backward(ends)
        within = ends.clip(np.minimum(centre, self.seen[0]), np.maximum(centre, self.seen[1]))
        values = self.scale.backward(within)
        return np.asarray(values + (ends - within) * self.scale.slope(values))

    def around(self, pred: Floats, half_widths: Floats) -> Forecast:
        """The forecast of these predictions, with bands of the spread's `half_widths`."""
        centre, (below, above) = self.support.centre(pred)[:, None], half_widths
        z = self.scale.forward(centre)
        least = self.least_gap * (abs(centre) + self.scale.knee) * (1 + np.arange(below.shape[1]))
        lower = np.minimum(self._backward(z - below, z), centre) - least
        upper = np.maximum(self._backward(z + above, z), centre) + least
        if "nested bands" in self.reads:
            return Forecast(pred, None, lower, upper)
        low, high = (end[:, self.spread.levels.index(self.band_level)] for end in (lower, upper))
        scale = (high - low) / 2 if "scale" in self.reads else None
        return Forecast(pred, scale, low, high) if "band" in self.reads else Forecast(pred, scale)
