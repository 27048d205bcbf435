"""Forecast the level of a series, with a memory that tunes itself."""

from dataclasses import dataclass, field
from operator import mul

from coverset.parts.saved import Saveable

_SPANS = (2, 8, 32, 128, 512)  # steps; evenly spaced in logarithm, from a burst to a season
_KEPT = 1 - 1 / _SPANS[-1]


def _zeros() -> list[float]:
    return [0.0] * (len(_SPANS) + 1)


@dataclass(eq=False, repr=False)
class BlendedMean(Saveable):
    """A mixture of zero and of moving averages over several spans.

    The weights are those of ML-Poly (Gaillard, Stoltz and van Erven 2014) with fading regrets.
    They need no learning rate and no unit, and approach the best mixture in hindsight.
    """

    means: list[float] = field(default_factory=_zeros)  # the last stays 0
    regrets: list[float] = field(default_factory=_zeros)
    squares: list[float] = field(default_factory=_zeros)
    count: int = 0

    def __post_init__(self) -> None:
        if not len(self.means) == len(self.regrets) == len(self.squares) == len(_SPANS) + 1:
            raise ValueError("Each moving average needs its regret.")

    @property
    def slowest(self) -> float:
        """The average with the longest memory."""
        return self.means[-2]

    def forecast(self, default: float) -> float:
        """The mixture, or `default` while no average has done better than the forecasts made."""
        # One step's worth of doubt keeps an average that was barely tried from taking over.
        weights = [max(r, 0) / (1 + s) for r, s in zip(self.regrets, self.squares, strict=True)]
        total: float = sum(weights)
        return sum(map(mul, weights, self.means)) / total if total else default

    def credit(self, gains: list[float]) -> None:
        """Note how much less each average would have lost than the forecast that was made."""
        self.regrets = [_KEPT * r + g for r, g in zip(self.regrets, gains, strict=True)]
        self.squares = [_KEPT * s + g * g for s, g in zip(self.squares, gains, strict=True)]

    def add(self, value: float) -> None:
        """Move the averages. The list is new, so that one handed out earlier stays as it was."""
        count = self.count = self.count + 1
        pairs = zip(self.means, _SPANS, strict=False)
        self.means = [mean + (value - mean) / min(count, span) for mean, span in pairs] + [0.0]
