"""Choose the lines, curves, products and jumps that a treatment and an outcome are sums of."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtrc

from coverset._core.arrays import Floats, Ints
from coverset._models.effects.boxes import Box, find_boxes, inside
from coverset._models.effects.relevance import Prior, ridge
from coverset._models.scaling import FeatureScaler, Reals

_MOST_LINES, _MOST_SEARCHED, _MOST_CURVES, _MOST_PAIRS, _MOST_BOXES = 256, 32, 12, 8, 4
_KNOTS, _WAVES = 17, 8
_FARTHEST = 8.0  # standard deviations at which a line levels off

# The prior variances of a curve's waves, and of the products of two curves' first three terms.
_SMOOTH, _ROUGH = (np.r_[0, np.arange(1.0, _WAVES + 1) ** -power] for power in (4, 1.5))
_OF_CURVE = np.array([np.eye(_WAVES + 1)[0], _SMOOTH, _ROUGH])
_OF_PAIR = np.array([np.eye(9)[0], np.outer([1, 0.3, 0.1], [1, 0.3, 0.1]).ravel()])


class Curve(NamedTuple):
    """A line and `_WAVES` natural cubic splines of one feature: orthonormal, smoothest first."""

    knots: Floats
    weights: Floats

    @classmethod
    def learn(cls, values: Floats) -> Self:
        knots = np.unique(np.quantile(values, np.linspace(0, 1, _KNOTS), method="nearest"))
        self = cls(knots, np.zeros((len(knots) + 2, _WAVES + 1)))
        if len(knots) < 2:
            return self
        self.weights[:2, 0] = np.array([1, -values.mean()]) / values.std()
        if len(knots) > 2:
            natural = np.linalg.qr(np.vander(knots, 2), "complete")[0][:, 2:]
            bending, axes = np.linalg.eigh(natural.T @ self._powers(knots)[:, 2:] @ natural)
            splines = natural @ axes / np.sqrt(bending.clip(1e-9 * bending[-1]))
            powers = self._powers(values)
            splines = np.vstack([-ridge(powers[:, :2], powers[:, 2:] @ splines, 1e-9), splines])
            sizes, axes = np.linalg.eigh((waves := powers @ splines).T @ waves / len(values))
            splines = (splines @ axes / np.sqrt(sizes.clip(1e-9 * sizes[-1])))[:, ::-1][:, :_WAVES]
            self.weights[:, 1 : 1 + splines.shape[1]] = splines
        return self

    def _powers(self, values: Floats) -> Floats:
        values = values.clip(self.knots[0], self.knots[-1])
        gaps = np.abs(values[:, None] - self.knots)
        return np.hstack([np.vander(values, 2), gaps * gaps * gaps])

    def at(self, values: Floats) -> Floats:
        return self._powers(values) @ self.weights


@dataclass(eq=False, repr=False)
class Terms:
    """An intercept; lines; boxes; curves of the features and of directions; products of curves.

    A term that either target calls for is there for both.
    """

    scaler: FeatureScaler
    lines: Ints  # the features that get one, most telling first; the first few are searched
    limits: Floats = field(init=False)
    directions: Floats = field(init=False)
    curves: list[Curve] = field(init=False)  # of each searched feature, then of each direction
    bent: list[int] = field(init=False)
    pairs: list[tuple[int, int]] = field(init=False)
    boxes: list[Box] = field(init=False)

    @classmethod
    def learn(cls, features: Reals, dose: Floats, outcome: Floats) -> Self:
        """Search the features for what moves a `dose`, or an `outcome` apart from that dose."""
        scaler, targets = FeatureScaler.learn(features), np.column_stack([dose, outcome])
        targets -= targets.mean(axis=0)
        even, n = scaler.blend(features, np.float32), len(features)
        telling = np.sum([_evidence(one, targets) for one in (even, abs(even))], axis=0).max(axis=1)
        self = cls(scaler, np.argsort(-telling, kind="stable")[:_MOST_LINES])
        self.limits = np.array([-_FARTHEST, _FARTHEST])
        lines, even = self._views(features)
        self.limits, width = np.array([lines.min(axis=0), lines.max(axis=0)]), even.shape[1]
        targets[:, 1] -= dose * ridge(np.column_stack([dose, lines]), targets[:, 1], 1.0)[0]
        targets /= targets.std(axis=0) + 1e-12
        slopes = ridge(lines, targets, n / 20)
        errors, searched = targets - lines @ slopes, lines[:, :width]
        found = map(_direction, [searched] * len(slopes.T), targets.T, errors.T, slopes[:width].T)
        self.directions = np.column_stack(list(found))
        self.curves = [Curve.learn(one) for one in (*even.T, *(searched @ self.directions).T)]
        waves = np.stack(self._waves(lines, even)[:width], axis=1)
        bends = _evidence(waves[..., 1:4].reshape(n, -1), errors).reshape(width, 3, -1)
        bends, slants = bends.sum(axis=1).max(axis=1), n * (slopes[:width] ** 2).max(axis=1)
        bent = np.argsort(-bends - np.minimum(slants / 4, 10), kind="stable")[:_MOST_CURVES]
        self.bent = [*range(width, len(self.curves)), *bent.tolist()]
        additive = np.hstack([lines, waves[:, bent, :5].reshape(n, -1)])
        errors = targets - additive @ ridge(additive, targets, 10.0)
        self.pairs = _pairs(waves[..., :3], errors, np.argsort(-bends - slants, kind="stable")[:3])
        self.boxes = find_boxes(even, targets, _MOST_BOXES)
        return self

    def _views(self, features: Reals) -> tuple[Floats, Floats]:
        """The standard scores; and the searched features, on a scale that evens out their tails."""
        views, soft = self.scaler.views(features)[..., self.lines], self.scaler.soft_limit
        lines = (soft * np.sinh(views[0] / soft)).clip(*self.limits)
        return lines, views[..., :_MOST_SEARCHED].mean(axis=0)

    def _waves(self, lines: Floats, even: Floats) -> list[Floats]:
        along = lines[:, :_MOST_SEARCHED] @ self.directions
        return list(map(Curve.at, self.curves, [*even.T, *along.T]))

    def at(self, features: Reals) -> Floats:
        """A column for each term."""
        lines, even = self._views(features)
        waves, n = self._waves(lines, even), len(features)
        jumps = [2.0 * inside(box, even) for box in self.boxes]
        pairs = [(waves[j][:, :3, None] * waves[k][:, None, :3]) for j, k in self.pairs]
        curves, products = [waves[k] for k in self.bent], [one.reshape(n, -1) for one in pairs]
        return np.column_stack([np.ones(n), lines, *jumps, *curves, *products])

    def prior(self) -> Prior:
        """The wider the search that found a term, the higher is its hurdle.

        The lines also share a variance, as do the features' curves, so that many weak ones count.
        """
        lines, boxes, width = len(self.lines), len(self.boxes), len(self.directions)
        own = [np.zeros((0, 1)), np.eye(lines + boxes)]
        shapes = block_diag(*own, *[_OF_CURVE] * len(self.bent), *[_OF_PAIR] * len(self.pairs))
        hurdles = [3] * lines + [15] * boxes
        for k in self.bent:
            hurdles += [3, 2, 2] if k < width else [2 + width // 2] * 3
        hurdles += [5, 3] * len(self.pairs)
        curves = shapes[lines + boxes + 1 :: 3][self.directions.shape[1] : len(self.bent)]
        shared = shapes[:lines].sum(axis=0), curves.sum(axis=0)
        return Prior(np.vstack([shapes, *shared]), np.array([*hurdles, 1.0, 2.0]))

    def main(self) -> Ints:
        """The terms that an arm may have its own slopes for: those that are few and telling."""
        lines, rest = 1 + len(self.directions), len(self.boxes) + (_WAVES + 1) * len(self.bent[:6])
        return np.append(np.arange(lines), 1 + len(self.lines) + np.arange(rest))


def _evidence(columns: Reals, errors: Floats) -> Floats:
    """The squared z-score of each column's covariance with each column of `errors`."""
    columns = columns - columns.mean(axis=0)
    return np.asarray((columns.T @ errors) ** 2 / ((columns**2).T @ errors**2 + 1e-9))


def _pairs(waves: Floats, errors: Floats, strongest: Ints) -> list[tuple[int, int]]:
    """The pairs of features whose products go with some errors. The `strongest` need less proof."""
    (n, width, count), p_values = waves.shape, []
    columns = waves.reshape(n, -1)
    for own in errors.T:
        sums, squares = (columns.T * own) @ columns, (columns.T * own) ** 2 @ columns**2
        scores = (sums**2 / (squares + 1e-9)).reshape(width, count, width, count)
        p_values += [chdtrc(k * k, scores[:, :k, :, :k].sum(axis=(1, 3))) for k in (1, 2, 3)]
    least, (first, second) = np.min(p_values, axis=0), np.triu_indices(width, 1)
    least[np.ix_(strongest, strongest)] /= 100
    best = np.argsort(least := least[first, second], kind="stable")[:_MOST_PAIRS]
    return [(int(first[k]), int(second[k])) for k in best if least[k] < 2 / len(least)]


def _direction(lines: Floats, target: Floats, errors: Floats, slopes: Floats) -> Floats:
    """The b for which a curve of x b fits best: a step of projection pursuit, by Gauss-Newton.

    It starts from a linear model's `slopes`, and from the way in which its `errors` bend most.
    """
    bending, axes = np.linalg.eigh((lines.T * errors) @ lines)
    centres, tried = np.linspace(-3, 3, 9), []
    for direction in (slopes, axes[:, np.abs(bending).argmax()]):
        for _ in range(5):
            direction = direction / ((lines @ direction).std() or 1.0)
            gaps = (along := lines @ direction)[:, None] - centres
            design = np.hstack([np.vander(along, 2), bumps := np.exp(-(gaps**2))])
            errors = target - design @ (weights := ridge(design, target, 1.0))
            tried.append((errors @ errors, direction))
            rises = lines * (weights[0] - 2 * (gaps * bumps) @ weights[2:])[:, None]
            direction = direction + ridge(rises, errors, len(direction) * errors.var() + 1e-6)
    return min(tried, key=lambda one: one[0])[1]
