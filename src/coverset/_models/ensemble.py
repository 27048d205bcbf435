"""Several kinds of model, trained side by side on the same folds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from coverset._core.arrays import Floats, Ints, blocks
from coverset._core.holdout import MOST_HELD_OUT, Holdout, held_rows
from coverset._core.openmp import import_lightgbm
from coverset._models.boosting import BoostedTrees, takes_every_core
from coverset._models.effort import Effort, Stages
from coverset._models.linear import LinearMember
from coverset._models.network import Loss, Networks
from coverset._models.process import GaussianProcess, Neighbourhoods
from coverset._models.table import Matrix
from coverset._models.threads import aside
from coverset._storage.saveable import Saveable

_MEMBERS = ("linear", "trees", "process", "network")  # in the order that the spread reads them
_MOST_DENSE_FEATURES = 128  # for the network and the process, which pay for every feature
_FEWEST_ROWS = {"trees": 30, "process": 12, "network": 100}
_ROWS_A_WAVE, _MOST_WAVED = 150, 12
_MANY_ROWS = 40_000
BLOCK_ROWS = 2**14
STAGES = 3


class MemberOutputs(NamedTuple):
    """Some rows' features, each member's raw output by name, and the rows' neighbourhoods."""

    features: Matrix
    by_member: dict[str, Floats]
    neighbourhoods: Neighbourhoods | None = None
    asides: Floats | None = None  # see `Objective`
    handicaps: Floats | float = 1.0  # by which a row's errors grow where its curve is stale or lost


class Objective(NamedTuple):
    """What the members learn, in the form that each takes."""

    target: Floats  # centred, with variance 1; for the linear model and the process
    weights: Floats
    label: Floats | Ints  # for the trees, with their LightGBM settings
    boosting: dict[str, object]
    loss: Loss  # for the network
    asides: int = 0  # how many more outputs that loss reads, which only the spread uses


@dataclass(eq=False, repr=False)
class Ensemble(Saveable, tag="Ensemble"):
    """Ridge regression and, where there are rows enough, trees, a process and a network."""

    linear: LinearMember
    dense: list[int]  # the features that the process and the network take
    trees: BoostedTrees | None = None
    process: GaussianProcess | None = None
    network: Networks | None = None

    @classmethod
    def fit(
        cls, features: Matrix, aim: Objective, holdout: Holdout, effort: Effort, stages: Stages
    ) -> tuple[Self, MemberOutputs, Ints]:
        """The ensemble, its out-of-fold outputs, and the rows that they are of."""
        n, seed, folds = holdout.n, holdout.seed, holdout.folds(effort.folds)
        target, weights, rows = aim.target, aim.weights, held_rows(folds)
        linear, held_out = LinearMember.cross_fit(features, target, weights, holdout, folds)
        self, outputs, neighbourhoods = cls(linear, []), {"linear": held_out}, None
        # A large table has fewer folds, so each can run for longer.
        longer = effort.folds / len(folds) if n > MOST_HELD_OUT else 1
        refit = holdout.times is not None  # no backtest trains on the latest rows
        width = target.shape[1]

        has_trees = bool(effort.boosting_rounds) and n >= _FEWEST_ROWS["trees"]

        @cache
        def grow_trees() -> Floats:
            """It gives the gain from each feature."""
            if not has_trees:
                slopes = np.linalg.norm(linear.slopes, axis=1)
                return np.asarray(slopes * np.ptp(linear.limits, axis=0))
            trees_a_round = max(width * min(n / 5_000, 1) / 3, 1)
            # Beside a process and a network, trees count for little until rows are many.
            share = (
                np.clip(n / _MANY_ROWS, 0.5, 1) if effort.kernel_steps * effort.network_steps else 1
            )
            rounds = int(effort.boosting_rounds * share * longer**0.5 / trees_a_round**0.8) + 1
            settings = _tree_settings(features, rounds, seed) | aim.boosting
            self.trees, outputs["trees"], gain = BoostedTrees.fit(
                features, aim.label, weights, folds, rounds, settings, refit=refit
            )
            return gain

        # The members are learnt side by side. The others wait for the trees where these choose
        # their features, or leave them no core.
        stages.start("boosted trees")
        self.dense = list(range(features.shape[1]))
        if len(self.dense) > _MOST_DENSE_FEATURES or takes_every_core(features):
            self.dense = _leading(grow_trees(), _MOST_DENSE_FEATURES)
        dense, asides = features[:, self.dense], None

        def learn_process() -> tuple[GaussianProcess, Floats, Neighbourhoods] | None:
            is_enough = n >= _FEWEST_ROWS["process"] and all(len(train) > 1 for train, _ in folds)
            if effort.kernel_steps and is_enough:
                return GaussianProcess.fit(dense, target, weights, holdout, effort)
            return None

        if has_trees:
            import_lightgbm()  # two threads that import at once can get half a module
        with aside(learn_process) as process, aside(grow_trees) as gain:
            stages.start("neural network")
            if effort.network_steps and n >= _FEWEST_ROWS["network"]:
                steps = int(effort.network_steps * np.clip((n / 2000) ** 0.4, 0.4, 12) * longer)
                sizes = [effort.network_width] * 3 + [width + aim.asides]
                # Fine detail takes many rows to learn, and does not carry to new entities or dates.
                count = min(n // _ROWS_A_WAVE, _MOST_WAVED) * holdout.is_by_row
                waved = list(range(min(count, len(self.dense))))
                if 0 < count < len(self.dense):
                    waved = _leading(gain()[self.dense], count)
                self.network, raw = Networks.fit(
                    dense, aim.loss, folds, sizes, steps, 0.06, seed, refit=refit, waved=waved
                )
                if refit:  # its asides would speak of the known times, where a backtest's do not
                    self.network, raw = self.network.first(width), raw[:, :width]
                outputs["network"], asides = self._parted(raw)
            stages.start("Gaussian process")
            gain()
            if learnt := process():
                self.process, outputs["process"], neighbourhoods = learnt
        outputs = {name: outputs[name] for name in _MEMBERS if name in outputs}
        return self, MemberOutputs(features[rows], outputs, neighbourhoods, asides), rows

    def _parted(self, raw: Floats) -> tuple[Floats, Floats]:
        """The network's outputs that answer the target, and its asides."""
        width = len(self.linear.intercept)
        return raw[:, :width], raw[:, width:]

    def outputs(self, features: Matrix, *, neighbours: bool = False) -> Iterator[MemberOutputs]:
        """The outputs for new rows, in blocks that keep the memory bounded."""
        for rows in blocks(len(features), BLOCK_ROWS):
            block, dense = features[rows], features[rows].take(self.dense, axis=1)
            outputs, around, asides = {"linear": self.linear.predict(block)}, None, None
            if self.trees:
                outputs["trees"] = self.trees.predict(block)
            if self.process:
                outputs["process"], around = self.process.predict(dense, neighbours)
            if self.network:
                outputs["network"], asides = self._parted(self.network.predict(dense))
            yield MemberOutputs(block, outputs, around, asides)


def _leading(gain: Floats, count: int) -> list[int]:
    """The features with the most gain, in their own order."""
    return sorted(np.argsort(-gain, kind="stable")[:count].tolist())


def _tree_settings(features: Matrix, rounds: int, seed: int) -> dict[str, object]:
    rows, width = features.shape
    return {
        "learning_rate": min(1.8 / rounds**0.5, 0.3),
        "num_leaves": int(np.clip(rows**0.5 / 2.5, 6, 64)),  # a bit each, in a leaf mask
        "min_data_in_leaf": 5 if rows < 3_000 else 10,
        "feature_fraction_bynode": 0.5 if width < 30 else 0.25,
        "max_bin": 255 if width < 30 else 63,
        "lambda_l2": 1,
        "seed": seed % 2**31,
    }
