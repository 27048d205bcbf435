"""A small neural network in NumPy, for any loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Self, TypeAlias

import numpy as np

from coverset._core.arrays import Floats, Ints, blocks
from coverset._core.holdout import Fold, held_rows
from coverset._models.blurring import rounded
from coverset._models.optimizers import Adam, Muon
from coverset._models.scaling import FeatureScaler, Reals
from coverset._storage.saveable import Saveable

Loss: TypeAlias = Callable[[Reals, Ints], tuple[float, Reals]]
"""From the outputs for some rows, and those rows: the mean loss, and each row's gradient."""
Layers: TypeAlias = list[Reals]
"""A gain for each input, then the matrix and the bias of each layer.

Stacked, each has a first axis for the members, so that one pass runs them all.
"""

_BATCHES, _STEPS_A_PASS = (128, 256), 100  # a batch grows with the table, within these sizes
_BLOCK_ROWS = 64  # predicted at once, so that their layers stay in the cache
_CHECKS = 15  # how often in a run the held-out rows are scored
_PATIENCE = 6  # checks without a better score that end a run
_ROOM = 0.1  # how far an output may leave its range in training, as a share of that


@dataclass(eq=False, repr=False)
class Networks(Saveable, tag="Networks"):
    """The mean of one multilayer perceptron a fold.

    The `waved` features also enter as sines and cosines, which let a small network follow their
    fine detail (Gorishniy, Rubachev and Babenko 2022).
    """

    scaler: FeatureScaler
    members: list[Layers]
    waved: list[int] = field(default_factory=list)
    frequencies: tuple[float, ...] = (1.5, 3.5, 8.0)
    height: float = 0.15  # higher waves are overfitted
    limits: Floats | None = None  # of each output, which would grow without end on a far row

    @classmethod
    def fit(
        cls,
        features: Reals,
        loss: Loss,
        folds: list[Fold],
        sizes: list[int],
        steps: int,
        rate: float,
        seed: int,
        *,
        refit: bool = False,
        waved: Sequence[int] = (),
    ) -> tuple[Self, Floats]:
        """The model, and its out-of-fold outputs. `sizes` are the layers' widths, to the last.

        With `refit`, a network of all the rows takes the place of the folds' mean.
        """
        rng, scaler = (
            np.random.default_rng(seed),
            FeatureScaler.learn(features if refit else features[held_rows(folds)]),
        )
        self = cls(scaler, [], list(waved))
        inputs = self._inputs(features, np.float32)
        layers = _train(inputs, loss, folds, sizes, steps, rate, rng)
        held_out = _held_out(layers, inputs, [held for _, held in folds])
        if refit:
            whole = [(np.arange(len(inputs)), held_rows(folds))]
            layers = _train(inputs, loss, whole, sizes, steps, rate, rng)
        self.members = [
            [layer if k % 2 else layer[0] for k, layer in enumerate(member)]
            for member in zip(*layers, strict=True)
        ]
        held_out = held_out.astype(np.float64)
        room = _ROOM * np.ptp(held_out, axis=0)
        self.limits = rounded(np.array([held_out.min(0) - room, held_out.max(0) + room]), room)
        return self, held_out

    def first(self, count: int) -> Self:
        """The networks with only so many of their outputs."""
        members = [[*one[:-2], one[-2][:, :count], one[-1][:count]] for one in self.members]
        limits = None if self.limits is None else self.limits[:, :count]
        return replace(self, members=members, limits=limits)

    def _inputs(self, features: Reals, dtype: type[np.floating] = np.float64) -> Reals:
        blended = self.scaler.blend(features, dtype)
        if not self.waved:
            return blended
        waved, height = blended.take(self.waved, axis=1), self.height
        angles = np.concatenate([waved * one for one in self.frequencies], axis=1)
        return np.concatenate([blended, height * np.sin(angles), height * np.cos(angles)], axis=1)

    def predict(self, features: Reals) -> Floats:
        """A column for each output. In float64, so that a row's batch leaves no trace on it."""
        inputs, layers = self._inputs(features), self._stacked
        total = np.empty((len(inputs), layers[-1].shape[-1]))
        for rows in blocks(len(inputs), _BLOCK_ROWS):
            _forward(layers, inputs[rows])[0][-1].sum(axis=0, out=total[rows])
        total /= len(self.members)
        return total if self.limits is None else total.clip(*self.limits, out=total)

    @cached_property
    def _stacked(self) -> Layers:
        return [
            np.array([np.atleast_2d(layer) for layer in same], np.float64)
            for same in zip(*self.members, strict=True)
        ]


def _initial(members: int, sizes: list[int], rng: np.random.Generator) -> Layers:
    layers = [np.ones((members, 1, sizes[0]))]
    for inputs, outputs in pairwise(sizes):
        matrix = rng.normal(0, inputs**-0.5, (members, inputs, outputs))
        layers += [matrix, rng.normal(0, 0.3, (members, 1, outputs))]
    layers[-2][:] = layers[-1][:] = 0  # so that a network that learns nothing adds nothing
    return [layer.astype(np.float32) for layer in layers]


def _forward(layers: Layers, inputs: Reals) -> tuple[Layers, Layers]:
    """The values of each layer, and the gates sigmoid(2 z) of the hidden values z sigmoid(2 z)."""
    values, gates = [inputs * layers[0]], list[Reals]()
    for matrix, bias in zip(layers[1:-2:2], layers[2:-2:2], strict=True):
        total = values[-1] @ matrix
        total += bias
        gate = np.tanh(total)
        gate *= 0.5
        gate += 0.5
        total *= gate
        gates.append(gate)
        values.append(total)
    return [*values, values[-1] @ layers[-2] + layers[-1]], gates


def _gradients(layers: Layers, inputs: Reals, loss: Loss, rows: Ints) -> Layers:
    """The gradient of each member's mean loss on its own `rows`, by backpropagation."""
    values, gates = _forward(layers, inputs)
    outputs = values.pop()
    gradient = loss(outputs.reshape(rows.size, -1), rows.ravel())[1].astype(inputs.dtype)
    gradient = gradient.reshape(outputs.shape) / rows.shape[1]
    ones = np.ones((1, rows.shape[1]), inputs.dtype)  # a product sums rows faster than `sum`
    gradients: Layers = []
    for matrix in layers[-2::-2]:
        value = values.pop()
        gradients += [ones @ gradient, value.mT @ gradient]
        gradient = gradient @ matrix.mT
        if gates:
            gate = gates.pop()
            slope = 1 - gate
            slope *= value
            slope += slope
            slope += gate
            gradient *= slope
    return [ones @ (gradient * inputs), *reversed(gradients)]


def _held_out(layers: Layers, inputs: Reals, held: list[Ints]) -> Reals:
    """Each member's outputs for the rows that it holds out, one member after another."""
    pairs = zip(zip(*layers, strict=True), held, strict=True)
    return np.vstack([_forward(list(member), inputs[rows])[0][-1] for member, rows in pairs])


def _train(
    inputs: Reals,
    loss: Loss,
    folds: list[Fold],
    sizes: list[int],
    steps: int,
    rate: float,
    rng: np.random.Generator,
) -> Layers:
    """A member a fold, trained in step, as they were when they did best on the held-out rows."""
    layers = _initial(len(folds), [inputs.shape[1], *sizes], rng)
    optimizers = [
        Muon(layer, rate, decay=0.03)
        if k % 2 and layer is not layers[-2]
        else Adam(layer, 0.01, (0.9, 0.98), 1e-8)
        for k, layer in enumerate(layers)
    ]
    fewest = min(len(train) for train, _ in folds)
    size = max(min(int(np.clip(fewest // _STEPS_A_PASS, *_BATCHES)), fewest // 3), 1)
    orders = np.stack([_shuffled(train, steps * size, rng) for train, _ in folds])
    held = [rows[:10_000] for _, rows in folds]
    scored, best, least, waited = np.concatenate(held), layers, np.inf, 0
    for step in range(steps + 1):
        if (steps - step) % max(steps // _CHECKS, 1) == 0 or step == 0:
            error, waited = loss(_held_out(layers, inputs, held), scored)[0], waited + 1
            if error < least:
                best, least, waited = [layer.copy() for layer in layers], error, 0
        if step == steps or waited == _PATIENCE:
            break
        rows = orders[:, step * size : (step + 1) * size]
        pace = min((step + 1) / 20, 1, 1.3 * (1 - step / steps))
        gradients = _gradients(layers, inputs.take(rows, axis=0), loss, rows)
        for optimizer, gradient in zip(optimizers, gradients, strict=True):
            optimizer.step(gradient, pace)
    return best


def _shuffled(rows: Ints, count: int, rng: np.random.Generator) -> Ints:
    """`count` of the rows, a whole pass through them at a time."""
    return np.concatenate([rng.permutation(rows) for _ in range(count // len(rows) + 1)])[:count]
