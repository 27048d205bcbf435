"""How far the target may lie from a prediction, learnt from out-of-fold residuals."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.holdout import Holdout, held_rows
from coverset._models.ensemble import MemberOutputs
from coverset._models.network import Loss, Networks
from coverset._models.scaling import Reals
from coverset._models.shape import ShapeLine
from coverset._models.size import ResidualSize
from coverset._storage.saveable import Saveable

_FEWEST_FOR_LINE, _FEWEST_FOR_NETWORK = 150, 800
_FEWEST_OF_A_SIZE, _FEWEST_COPIES = 10, 5
_FOLDS = 4
_ROWS_TO_HALVE = 100  # before a row's size may be half of the mean
_PRIOR_ROWS = 10  # a tail with this many rows is trusted as much as the default shape


@dataclass(eq=False, repr=False)
class Spread(Saveable, tag="Spread"):
    """Quantiles of the residual: a size, times a common shape, times each row's factors.

    The size is learnt first, since it draws on every row where a tail quantile draws on few.
    The quantiles come in columns: those below the prediction at each level, then those above.
    """

    size: ResidualSize
    shape: Floats
    network: Networks | None = None
    levels: tuple[float, ...] = (0.5, 0.2, 0.1, 0.05, 0.02, 0.005)  # each band's miscoverage
    growth: float = 1.05  # each band is at least this many times as wide as the one before
    tail_tilt: float = 0.5
    most_log_factor: float = 5.0
    gap_floor: float = 0.01
    neighbours_spanned: int = 20
    neighbours_averaged: tuple[int | None, ...] = (3, 10, None)
    line: ShapeLine | None = None  # gives the factors where there is no `network`
    most_size: float = math.inf
    least_size: float = 0.0

    @classmethod
    def fit(
        cls,
        outputs: MemberOutputs,
        pred: Floats,
        y: Floats,
        ends: Floats,
        holdout: Holdout,
        care: int,
    ) -> tuple[Self, Floats]:
        """Learn from rows that neither `pred` nor `outputs` were trained on.

        `ends` are the floor and the cap of `y`, if it has them. See `Effort` for `care`.
        It gives those rows' `half_widths` too, each from the folds that held the row out.
        """
        self, holdout = cls(ResidualSize(1.0), np.empty(0)), holdout.in_blocks()
        difficulty = self._difficulty(outputs, pred)
        if outputs.by_member:
            difficulty = _alike_for_copies(difficulty, outputs.features)
        inputs = np.hstack([outputs.features, difficulty])
        self.size, sizes = ResidualSize.fit(
            inputs, (y - pred) / outputs.handicaps, outputs.features.shape[1], holdout, care
        )
        if outputs.by_member:
            # On a far row their gaps are wild, and so would its size be. Nor can few rows show that
            # a kind of row never errs: one that then did would widen every interval many times.
            self.most_size = float(np.sort(sizes)[-_FEWEST_OF_A_SIZE:][0])
            self.least_size = float(np.mean(sizes)) * _ROWS_TO_HALVE / (_ROWS_TO_HALVE + len(y))
            sizes = self._bounded(sizes)
        sizes = sizes * outputs.handicaps
        ratios = (y - pred) / sizes
        self.shape = _common_shape(ratios, np.array(self.levels) / 2)
        widths = sizes[:, None] * self.shape
        loss = self._loss(ratios, np.abs(pred[:, None] - ends) / sizes[:, None], sizes)
        if care and len(pred) >= _FEWEST_FOR_NETWORK:
            folds = replace(holdout, seed=holdout.seed + 1).folds(_FOLDS)
            inputs = np.column_stack([difficulty, np.log(sizes / outputs.handicaps)])
            layers = [32, 32, len(self._modes)]
            self.network, modes = Networks.fit(inputs, loss, folds, layers, 300, 0.02, holdout.seed)
            widths[held_rows(folds)] *= self._factors(modes)
        elif len(pred) >= _FEWEST_FOR_LINE:
            self.line = ShapeLine.fit(pred, sizes, ends, loss, len(self._modes))
            widths *= self._factors(self.line.predict(pred, sizes))
        return self, self._nested(widths)

    def half_widths(self, outputs: MemberOutputs, pred: Floats) -> Floats:
        """How far each band reaches below and above `pred`, shaped (side, row, level)."""
        difficulty = self._difficulty(outputs, pred)
        sizes = self.size.predict(np.hstack([outputs.features, difficulty]))
        sizes = self._bounded(sizes) * outputs.handicaps
        widths = sizes[:, None] * self.shape
        if self.line is not None:
            widths *= self._factors(self.line.predict(pred, sizes))
        if self.network is not None:
            inputs = np.column_stack([difficulty, np.log(sizes / outputs.handicaps)])
            widths *= self._factors(self.network.predict(inputs))
        return self._nested(widths)

    def _bounded(self, sizes: Floats) -> Floats:
        return np.asarray(np.maximum(np.minimum(sizes, self.most_size), self.least_size))

    def _nested(self, widths: Floats) -> Floats:
        least = self.growth ** np.arange(len(self.levels))
        sides = widths.reshape(-1, 2, len(least)).swapaxes(0, 1)
        return np.asarray(np.maximum.accumulate(sides / least, 2) * least)

    def _difficulty(self, outputs: MemberOutputs, pred: Floats) -> Floats:
        """Features of how hard a row is: `pred`, and its gaps to the members and the neighbours."""

        def mean(gaps: Floats) -> Floats:  # NumPy's own takes thrice as long for a lone row
            return np.asarray(np.add.reduce(gaps, 1) / gaps.shape[1])

        def log_size(gaps: Floats) -> Floats:
            return np.asarray(np.log(mean(np.abs(gaps)) + self.gap_floor))

        columns = [pred]
        if outputs.by_member:
            gaps = np.hstack(list(outputs.by_member.values())) - pred[:, None]
            # The first member is the linear model, whose gap would drown those of the others.
            columns += [*gaps.T, log_size(gaps[:, 1:] if gaps.shape[1] > 1 else gaps)]
        if (around := outputs.neighbourhoods) is not None:
            columns += [*around.clues.T]
        if around is not None and around.targets.shape[1]:
            gaps = around.targets - pred[:, None]
            nearest = gaps[:, : self.neighbours_spanned]
            columns += [nearest.min(axis=1), nearest.max(axis=1)]
            for count in self.neighbours_averaged:
                columns += [mean(gaps[:, :count]), log_size(gaps[:, :count])]
        if outputs.asides is not None:
            columns += [*outputs.asides.T]
        return np.array(columns).T

    @cached_property
    def _modes(self) -> Floats:
        """How each output moves the log quantiles: in size, skew, tail weight and tail skew."""
        sides = np.repeat([-1.0, 1.0], len(self.levels))
        tails = np.tile(np.linspace(-self.tail_tilt, self.tail_tilt, len(self.levels)), 2)
        return np.array([np.ones_like(sides), sides, tails, sides * tails])

    def _factors(self, outputs: Reals) -> Floats:
        most = self.most_log_factor
        return np.asarray(np.exp(np.clip(outputs @ self._modes, -most, most)))

    def _loss(self, ratios: Floats, rooms: Floats, sizes: Floats) -> Loss:
        """The pinball loss of each quantile, as in the interval score (Gneiting, Raftery 2007).

        A band costs nothing past the floor or the cap, which are `rooms` sizes away.
        """
        rooms = np.repeat(rooms, len(self.levels), axis=1)
        # The root weighs hard rows between counting each row once and counting it by its width.
        weights, tails = np.sqrt(sizes) / np.sqrt(sizes).mean(), np.tile(self.levels, 2) / 2

        def loss(outputs: Reals, rows: Ints) -> tuple[float, Reals]:
            widths, cost = self.shape * self._factors(outputs), weights[rows, None] / np.sqrt(tails)
            is_inside = widths < (room := rooms[rows])
            widths = np.where(is_inside, widths, room)
            excess = self._modes[1] * ratios[rows, None] - widths
            mean = float((cost * (tails * widths + np.maximum(excess, 0))).mean())
            return mean, (cost * is_inside * widths * (tails - (excess > 0))) @ self._modes.T

        return loss


def _alike_for_copies(clues: Floats, features: Reals) -> Floats:
    """Rows with the same features get their mean clues, where they are many.

    Their leave-one-out predictions differ only by their own targets, which the size would learn.
    """
    irrationals = np.sqrt(np.arange(features.shape[1]) + np.e)  # so that only copies sum alike
    keys = (np.nan_to_num(features, nan=np.pi) * irrationals).sum(axis=1)
    _, kinds, counts = np.unique(keys, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(kinds, clue) / counts for clue in clues.T])
    return np.where(counts[kinds, None] < _FEWEST_COPIES, clues, means[kinds])


def _common_shape(ratios: Floats, tails: Floats) -> Floats:
    """The quantiles of all rows together, drawn towards a Student t where a tail is thin."""
    from scipy.special import stdtrit

    default = stdtrit(5, 1 - tails) * (np.quantile(np.abs(ratios), 0.8) or 1) / stdtrit(5, 0.9)
    seen = np.array([np.quantile(side * ratios, 1 - tails) for side in (-1, 1)])
    trust = len(ratios) * tails / (len(ratios) * tails + _PRIOR_ROWS)
    return np.ravel(np.maximum(trust * seen + (1 - trust) * default, default / 10))
