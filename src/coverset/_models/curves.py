"""A curve over time for each series of a panel: the member that knows where each one stands.

The other members see a shop through its mean target, and cannot tell its own course from others'.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coverset._core.arrays import Floats, Ints
from coverset._core.holdout import Fold, Holdout, held_rows
from coverset._core.types import ArrayLike, Label
from coverset._models.blurring import rounded
from coverset._models.linear import LinearMember
from coverset._models.smoothing import PanelRows, Prior, Smoother, interpolated
from coverset._models.table import Matrix, TableEncoder
from coverset._storage.saveable import Saveable
from coverset._tables.rows import column_places, take_rows
from coverset._tables.structure.clock import Clock
from coverset._tables.structure.entities import EntityKey
from coverset._tables.structure.series import find_series
from coverset._tables.structure.survey import Column, Survey, sampled

_FEWEST_ROWS, _TRIAL_ROWS, _BACKFITS = 30, 20_000, 5
_LEAST_CHANGE = 0.45  # of a feature's spread, in a step; a month moves a yearly wave by 0.52
_BLUR_IF_STILL = 0.5  # where targets mostly repeat, a finer curve would be a list of them
_SHARPNESS = 16  # an error 4% above the least halves a prior's weight
_PRIORS = (
    *(Prior(walk, 0, 0) for walk in (1, 10, 100, 1_000)),
    Prior(1, 10, 0),
    Prior(10, 100, 10),
    Prior(100, 1_000, 0),
    Prior(100, 3_000, 3_000),
    Prior(10, 30_000, 30_000),
)


class Timeline(NamedTuple):
    """How to read a table's times, and its targets as `stated`, before any trend was taken out."""

    clock: Clock
    stated: Floats

    def take(self, rows: Ints) -> Self:
        return self._replace(stated=self.stated[rows])


class OnCurves(NamedTuple):
    """Each row's prediction, or NaN if it has no curve, and its series' doubt."""

    z: Floats
    doubts: Floats

    def take(self, rows: Ints | slice) -> Self:
        return type(self)(self.z[rows], self.doubts[rows])


@dataclass(eq=False, repr=False)
class Curves(Saveable, tag="Curves"):
    """The `values` at the `knots` in time, for each series that the `key` knows.

    Attributes
    ----------
    values
        Rounded to a quarter of their usual error or more, so that none is a row's own target.
    effects : LinearMember or None
        What features that come and go, such as a promotion or a season, add to every curve.
    interaction : float
        How far a series' level lies from the sum of its columns' effects, if the key has several.
    doubts : ndarray or None
        See `Smoother.doubts`. Only curves that look forward have them.
    """

    key: EntityKey
    clock: Clock
    knots: Floats
    values: NDArray[np.floating]
    effects: LinearMember | None
    interaction: float
    doubts: Floats | None = None

    @classmethod
    def cross_fit(
        cls,
        X: ArrayLike,
        encoder: TableEncoder,
        features: Matrix,
        z: Floats,
        weights: Floats,
        holdout: Holdout,
        folds: list[Fold],
        timeline: Timeline,
        skipped: Collection[int],
    ) -> tuple[Self, OnCurves] | None:
        """The curves and their predictions for the `folds`' held-out rows, if `X` has series.

        `features` are the `encoder`'s for training, which give no row's own target away.
        The series are sought among these rows alone, so that no calibration row has a say in them.
        """
        clock, stated = timeline
        times = clock.filled(given := clock.read(X))
        if not (columns := find_series(Survey.of(X), z, times, {*skipped, *clock.places})):
            return None
        key = EntityKey.learn(X, columns)[0]
        rows = PanelRows(np.where(times == given, key.find(X), -1), times, z, weights)
        backtests, (earlier, later) = None if holdout.times is None else folds, rows.steps()
        if len(later) < _FEWEST_ROWS:
            return None
        is_still = np.mean(stated[earlier] == stated[later]) > 0.5
        if backtests is not None:  # none of them may learn an effect from the rows that test it
            earlier, later = (one[np.isin(later, backtests[0][0])] for one in (earlier, later))
        effects, optimism = _passing_effects(X, encoder, features, rows, earlier, later)
        rows = rows._replace(z=z - (added := _added(effects, features)))
        if (prior := _choose_prior(rows, backtests)) is None:
            return None
        smoother = Smoother(rows, len(key.known), backtests is not None)
        (values, left_out), doubts = smoother.smooth(prior), np.ones(len(z))
        if backtests is not None:
            left_out = _held_out(rows, backtests, [prior])[0]
            for earlier_on, held in _backtested(rows, backtests):
                doubts[held] = earlier_on.doubts(prior)[rows.series[held]]
        else:  # a row that its curve leaves out has still pulled on the effects
            left_out = rows.z + optimism * (left_out - rows.z)
        errors = abs(left_out - rows.z)
        blur = np.max([4 * np.nanmedian(errors), np.nanmean(errors) / 2, _BLUR_IF_STILL * is_still])
        values, left_out = rounded(values, blur).astype(np.float32), rounded(left_out, blur)
        self = cls(key, clock, smoother.knots, values, effects, _interaction(columns, rows))
        self.doubts = None if backtests is None else smoother.doubts(prior)
        return self, OnCurves(left_out + added, doubts).take(held_rows(folds))

    def by_name(self, names: list[Label]) -> Self:
        """The same, for a frame whose columns have these `names`."""
        key = replace(self.key, places=column_places("X", names, self.key.names))
        clock = replace(self.clock, places=column_places("X", names, self.clock.names))
        return replace(self, key=key, clock=clock)

    def predict(self, X: object, features: Matrix) -> OnCurves:
        """A row with no time has no curve, like one of a new series."""
        series = self.key.find(X)
        levels = interpolated(self.knots, self.values, series, self.clock.read(X))
        doubts = np.ones(len(series)) if self.doubts is None else self.doubts[series]
        return OnCurves(levels + _added(self.effects, features), doubts)


def _passing_effects(
    X: ArrayLike,
    encoder: TableEncoder,
    features: Matrix,
    rows: PanelRows,
    earlier: Ints,
    later: Ints,
) -> tuple[LinearMember | None, float]:
    """A ridge regression of each step in a series on the changes in its features, and its optimism.

    That is how many times more it errs on a step that it has left out.
    Slow features are ignored. The curve follows them, and they mislead over long spans.
    They are judged as new rows get them, as cross-fitting makes even a shop's own mean change.
    """
    if len(later) < _FEWEST_ROWS:
        return None, 1.0
    some, quiet = sampled(len(later)), replace(encoder, quiet=True)
    earlier, later = earlier[some], later[some]
    before, after = (np.nan_to_num(quiet.encode(take_rows(X, one))) for one in (earlier, later))
    is_quick = (after - before).std(0, float) > _LEAST_CHANGE * after.std(0, float)
    changes = np.nan_to_num(features[later] - features[earlier]) * is_quick
    steps = (rows.z[later] - rows.z[earlier])[:, None]
    effects, left_out = LinearMember.fit(changes, steps, rows.weights[later])
    apart, own = (abs(one - steps).mean() + 1e-12 for one in (left_out, effects.predict(changes)))
    return effects, float(apart / own)


def _added(effects: LinearMember | None, features: Matrix) -> Floats:
    return np.zeros(len(features)) if effects is None else effects.predict(features)[:, 0]


def _interaction(columns: list[Column], rows: PanelRows) -> float:
    """The mean gap between each series' mean and a sum of one effect for each of the `columns`."""

    def means(codes: Ints, values: Floats) -> Floats:
        return np.asarray(np.bincount(codes, values) / np.bincount(codes).clip(1))[codes]

    own = rows.series >= 0
    gaps = means(rows.series[own], rows.z[own])
    for column in columns * _BACKFITS:
        gaps -= means(column.codes[own], gaps)
    return float(abs(gaps).mean())


def _choose_prior(rows: PanelRows, backtests: list[Fold] | None) -> Prior | None:
    """A geometric mean of the priors, each weighted by how well it predicts some of the series."""
    known = rows.series[rows.series >= 0]  # their hashes put the series in a random order
    last = max(_TRIAL_ROWS / len(known) * known.max(), known.min())
    rows = rows._replace(series=np.where(rows.series <= last, rows.series, -1))
    misses = abs(_held_out(rows, backtests, _PRIORS) - rows.z)
    if np.count_nonzero(is_held := ~np.isnan(misses[0])) < _FEWEST_ROWS:
        return None
    errors = misses[:, is_held].mean(axis=1) + 1e-12
    logs = np.average(np.log1p(_PRIORS), 0, (errors.min() / errors) ** _SHARPNESS)
    return Prior(*np.expm1(logs).tolist())


def _held_out(rows: PanelRows, backtests: list[Fold] | None, priors: Sequence[Prior]) -> Floats:
    """Under each prior, each row's prediction: from its backtest if any, or from the other rows."""
    if backtests is None:
        smoother = Smoother(rows, int(rows.series.max()) + 1, forward=False)
        return np.array([smoother.smooth(prior)[1] for prior in priors])
    found = np.full((len(priors), len(rows.z)), np.nan)
    for smoother, held in _backtested(rows, backtests):
        later = rows.take(held)
        for k, prior in enumerate(priors):
            values = smoother.smooth(prior)[0]
            found[k, held] = interpolated(smoother.knots, values, later.series, later.times)
    return found


def _backtested(rows: PanelRows, backtests: list[Fold]) -> Iterator[tuple[Smoother, Ints]]:
    """The smoother of each backtest that has any series, and the rows that test it."""
    for train, held in backtests:
        if (rows.series[train] >= 0).any():
            yield Smoother(rows.take(train), int(rows.series.max()) + 1, forward=True), held
