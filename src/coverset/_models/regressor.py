"""The built-in regressor."""

from collections.abc import Collection, Iterator
from typing import Self

import numpy as np

from coverset._core.arrays import Floats, Ints, blocks, to_numpy
from coverset._core.checks import as_vector
from coverset._core.holdout import Holdout
from coverset._core.types import ArrayLike
from coverset._models.blurring import rounded
from coverset._models.curves import Curves, Timeline
from coverset._models.effort import Effort, Progress, Stages, read_effort
from coverset._models.ensemble import BLOCK_ROWS, Ensemble, MemberOutputs, Objective
from coverset._models.estimator import BuiltinModel
from coverset._models.network import Loss
from coverset._models.scaling import Reals
from coverset._models.sklearn_bases import RegressorMixin
from coverset._models.stacking import PanelMember, member_shares, stacked
from coverset._models.table import TableEncoder
from coverset._models.target import MeanGap, choose_scale, winsorized
from coverset._models.threads import one_blas_thread
from coverset._scores.intervals import Forecast
from coverset._scores.support import learn_support
from coverset._tables.columns import Columns

_FARTHEST = np.log(10)  # a prediction is at most about ten times the largest target
_EASE, _SIZE_WEIGHT = 0.3, 0.3


class BuiltinRegressor(RegressorMixin, BuiltinModel, tag="BuiltinRegressor"):  # type: ignore[misc]
    """A Gaussian process, boosted trees, a network and a linear model, stacked. It needs no tuning.

    It takes a raw table, with text, dates and missing values. A skewed target may be modelled on
    a root or log scale. The prediction is its mean all the same.

    Parameters
    ----------
    effort : {"fast", "balanced", "best"}
        More effort takes longer and gives narrower intervals.
    random_state : int or None
        The same seed gives the same model.
    keep_rows : bool
        Let the model hold its training rows, for an exact Gaussian process.
    """

    panel_: PanelMember | None = None

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        progress: Progress | None = None,
        holdout: Holdout | None = None,
    ) -> Self:
        """Train on the table `X` and the numbers `y`. Inner folds follow `holdout`."""
        stages = Stages(progress, self.n_stages)
        effort = read_effort(self.effort, self.keep_rows)
        self.cross_fit(X, y, sample_weight, holdout, effort, stages)
        stages.finish()
        return self

    def cross_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        holdout: Holdout | None,
        effort: Effort,
        stages: Stages,
        quiet: bool = False,
        skipped: Collection[int] = (),
        timeline: Timeline | None = None,
    ) -> tuple[MemberOutputs, Ints]:
        """Train, and return the members' out-of-fold outputs with the rows that they are of.

        With a `timeline`, a panel's series get curves, unless new rows are to be of new entities.
        """
        from scipy.stats import rankdata

        stages.start("reading the table")
        y = to_numpy(as_vector("y", y))
        X, kept, weights, holdout = self._weighted_rows(X, y, sample_weight, holdout)
        y, trimmed = y[kept], winsorized(y[kept])
        with one_blas_thread():
            # Ranks, because the scale is not chosen yet and an outlier would own its category.
            ranks = rankdata(y)[:, None]
            self.encoder_, features = TableEncoder.learn(
                X, ranks, holdout, quiet=quiet, skipped=skipped
            )
            self.scale_, self.support_ = choose_scale(features, trimmed, holdout), learn_support(y)
            z = self.scale_.forward(trimmed)
            # A wild feature must not send a prediction far off, as a log scale would.
            room = np.ptp(z) if self.scale_.power else min(np.ptp(z), _FARTHEST / self.scale_.unit)
            self.limits_ = rounded(np.array([z.min() - room, z.max() + room]), np.ptp(z))
            loss = _robust_loss(z, weights)
            aim = Objective(z[:, None], weights, z, {"objective": "l2"}, loss, asides=1)
            self.ensemble_, outputs, rows = Ensemble.fit(features, aim, holdout, effort, stages)
            self.panel_ = None
            if timeline is not None and holdout.entities is None:
                table = X, self.encoder_, features, z, weights
                folds, timeline = holdout.folds(effort.folds), timeline.take(kept)
                if found := Curves.cross_fit(*table, holdout, folds, timeline, skipped):
                    self.panel_ = PanelMember.learn(*found, outputs, z[rows], weights[rows])
                    outputs = self.panel_.beside(outputs, found[1]) if self.panel_ else outputs
            trust = weights[rows] / outputs.handicaps**2
            self.shares_ = member_shares(outputs.by_member, z[rows], trust)
        z, centre = self._stacked(outputs)
        gaps, slopes = trimmed[rows] - centre, self.scale_.slope(centre)
        self.mean_gap_: MeanGap | None = MeanGap.fit(z, gaps, slopes, weights[rows])
        return outputs, kept[rows]

    def member_outputs(self, X: ArrayLike, *, neighbours: bool = False) -> Iterator[MemberOutputs]:
        """The members' outputs for `X`, a block of rows at a time."""
        features = self._encode(X)
        outputs = self.ensemble_.outputs(features, neighbours=neighbours)
        if self.panel_ is None:
            return outputs
        table, curves = Columns(X), self.panel_.curves
        is_named = table.is_named and self.encoder_.is_named
        own = (curves.by_name(table.names) if is_named else curves).predict(X, features)
        return map(self.panel_.beside, outputs, map(own.take, blocks(len(features), BLOCK_ROWS)))

    def _stacked(self, outputs: MemberOutputs) -> tuple[Floats, Floats]:
        """The weighted sum of the members' outputs; and that in the target's units and range."""
        z = stacked(outputs.by_member, self.shares_).clip(self.limits_[0], self.limits_[1])
        return z, self.support_.centre(self.scale_.backward(z))

    def stacked(self, outputs: MemberOutputs) -> Forecast:
        """The centre of each row's bands, which is near its median, and its mean."""
        z, centre = self._stacked(outputs)
        gap = 0.0 if self.mean_gap_ is None else self.mean_gap_.at(z, self.scale_.slope(centre))
        return Forecast(centre, mean=self.support_.centre(centre + gap))

    def points(self, X: ArrayLike) -> Forecast:
        """`stacked`, for the rows of `X`."""
        return Forecast.joined([self.stacked(block) for block in self.member_outputs(X)])

    def predict(self, X: ArrayLike) -> Floats:
        """The mean of each row's target."""
        return np.asarray(self.points(X).point)


def _robust_loss(z: Floats, weights: Floats) -> Loss:
    """The mean absolute error of the first output. The second learns that error's log size.

    The first follows Huber's loss, bent at twice the size. Hard rows pull somewhat less, but not by
    their full size, which would leave them unlearnt (Seitzer et al. 2022).
    """

    def loss(outputs: Reals, rows: Ints) -> tuple[float, Reals]:
        error, own = outputs[:, 0] - z[rows], weights[rows]
        mean, logs = float(own @ np.abs(error)) / len(rows), outputs[:, 1].clip(-3, 3)
        ratios, pulls = error / (np.exp(logs) * (mean + 1e-12)), np.exp(-_EASE * logs)
        by_mean = ratios.clip(-2, 2) * pulls * (len(rows) / pulls.sum())
        by_size = _SIZE_WEIGHT * np.maximum(1 - np.abs(ratios), -5)
        return mean, (np.array([by_mean, by_size]) * own).T

    return loss
