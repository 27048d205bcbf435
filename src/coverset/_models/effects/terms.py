"""Choose the lines, curves, products and jumps that a treatment and an outcome are sums of."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtrc

from coverset._core.arrays import Floats, Ints, distinct
from coverset._models.effects.products import Product, evaluated, find_products
from coverset._models.effects.relevance import Prior, ridge
from coverset._models.scaling import FeatureScaler, Reals

_MOST_LINES, _MOST_SEARCHED, _MOST_CURVES, _MOST_PAIRS = 256, 32, 12, 8
_KNOTS, _WAVES = 17, 8
_FARTHEST = 8.0  # standard deviations at which a line levels off, unless its tail is long
_TAIL_START, _FEWEST_IN_TAIL = 8.0, 3  # median deviations, and the distinct values beyond them
_TAIL_REACH = 20.0  # times the least of the `_FEWEST_IN_TAIL` farthest; a value past that is stray

# The hurdles of `Prior`. A product has already had to pass one in its search.
_FOR_A_LINE, _FOR_A_PRODUCT, _FOR_ALL_LINES, _FOR_ALL_CURVES = 3, 2, 1.0, 2.0
_FOR_A_CURVE, _FOR_A_PAIR = [3, 2, 2], [5, 3]  # one for each row of `_OF_CURVE` and `_OF_PAIR`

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
            # Natural splines that each bend equally, less their part along the line.
            natural = np.linalg.qr(np.vander(knots, 2), "complete")[0][:, 2:]
            splines = _whitened(natural, natural.T @ self._powers(knots)[:, 2:] @ natural)
            powers = self._powers(values)
            splines = np.vstack([-ridge(powers[:, :2], powers[:, 2:] @ splines, 1e-9), splines])
            # For equal bending, the one that varies most is the smoothest.
            waves = powers @ splines
            splines = _whitened(splines, waves.T @ waves / len(values))[:, ::-1][:, :_WAVES]
            self.weights[:, 1 : 1 + splines.shape[1]] = splines
        return self

    def _powers(self, values: Floats) -> Floats:
        values = values.clip(self.knots[0], self.knots[-1])
        gaps = np.abs(values[:, None] - self.knots)
        return np.hstack([np.vander(values, 2), gaps * gaps * gaps])

    def at(self, values: Floats) -> Floats:
        return self._powers(values) @ self.weights


def _whitened(basis: Floats, gram: Floats) -> Floats:
    """The `basis` on the axes of its `gram` matrix, least first, each scaled to a size of 1."""
    sizes, axes = np.linalg.eigh(gram)
    return np.asarray(basis @ axes / np.sqrt(sizes.clip(1e-9 * sizes[-1])))


@dataclass(eq=False, repr=False)
class Terms:
    """An intercept; lines; products; curves of the features and of directions; pairs of curves.

    A term that either target calls for is there for both.
    """

    scaler: FeatureScaler
    lines: Ints  # the features that get one, most telling first; the first few are searched
    limits: Floats = field(init=False)  # at which each line levels off
    reaches: Floats = field(init=False)  # of each line's long tail, or 0 if it has none
    directions: Floats = field(init=False)  # weights of the searched features, for each target
    curves: list[Curve] = field(init=False)  # of each searched feature, then of each direction
    bent: list[int] = field(init=False)  # the `curves` that are terms; the directions' come first
    pairs: list[tuple[int, int]] = field(init=False)
    products: list[Product] = field(init=False)

    @classmethod
    def learn(cls, features: Reals, dose: Floats, outcome: Floats, entities: Ints | None) -> Self:
        """Search the features for what moves a `dose`, or an `outcome` apart from that dose."""
        scaler, targets = FeatureScaler.learn(features), np.column_stack([dose, outcome])
        targets -= targets.mean(axis=0)
        blend = scaler.blend(features, np.float32)
        telling = (_evidence(blend, targets) + _evidence(abs(blend), targets)).max(axis=1)
        self = cls(scaler, np.argsort(-telling, kind="stable")[:_MOST_LINES])
        self.limits = np.array([-_FARTHEST, _FARTHEST])
        self.reaches = np.array([_reach(one) for one in self._scores(features)[0].T])
        lines, tamed = self._views(features)
        self.limits = np.array([lines.min(axis=0), lines.max(axis=0)])
        rough_effect = ridge(np.column_stack([dose, lines]), targets[:, 1], 1.0)[0]
        targets[:, 1] -= rough_effect * dose
        targets /= targets.std(axis=0) + 1e-12
        self._find_curves(lines, tamed, targets)
        design = np.column_stack([np.ones(len(lines)), lines[:, :_MOST_SEARCHED]])
        self.products = find_products(tamed, design, targets, entities)
        return self

    def _find_curves(self, lines: Floats, tamed: Floats, targets: Floats) -> None:
        """Set the `directions` and `curves`, those that are `bent`, and the `pairs` of them."""
        (n, width), slopes = tamed.shape, ridge(lines, targets, len(lines) / 20)
        errors, searched = targets - lines @ slopes, lines[:, :width]
        each_target = zip(targets.T, errors.T, slopes[:width].T, strict=True)
        self.directions = np.column_stack([_direction(searched, *one) for one in each_target])
        self.curves = [Curve.learn(one) for one in (*tamed.T, *(searched @ self.directions).T)]
        waves = np.stack(self._waves(lines, tamed)[:width], axis=1)
        # Each feature's evidence of a bend, and of a slope, which makes a bend likelier.
        bends = _evidence(waves[..., 1:4].reshape(n, -1), errors).reshape(width, 3, -1)
        bends, slants = bends.sum(axis=1).max(axis=1), n * (slopes[:width] ** 2).max(axis=1)
        bent = np.argsort(-bends - np.minimum(slants / 4, 10), kind="stable")[:_MOST_CURVES]
        self.bent = [*range(width, len(self.curves)), *bent.tolist()]
        additive = np.hstack([lines, waves[:, bent, :5].reshape(n, -1)])
        errors = targets - additive @ ridge(additive, targets, 10.0)
        self.pairs = _pairs(waves[..., :3], errors, np.argsort(-bends - slants, kind="stable")[:3])

    def _scores(self, features: Reals) -> tuple[Floats, Floats]:
        """The standard scores; and the searched features, on a scale that tames their tails."""
        views, soft = self.scaler.views(features)[..., self.lines], self.scaler.soft_limit
        return soft * np.sinh(views[0] / soft), views[..., :_MOST_SEARCHED].mean(axis=0)

    def _views(self, features: Reals) -> tuple[Floats, Floats]:
        """`_scores`, with lines that level off lest a stray value set their slopes.

        That would leave a long tail confounded, so its line goes on, and takes a stray as missing.
        """
        scores, tamed = self._scores(features)
        lines, long = scores.clip(*self.limits), np.flatnonzero(self.reaches)
        lines[:, long] = scores[:, long] * (np.abs(scores[:, long]) <= self.reaches[long])
        return lines, tamed

    def _waves(self, lines: Floats, tamed: Floats) -> list[Floats]:
        along = lines[:, :_MOST_SEARCHED] @ self.directions
        waves = list(map(Curve.at, self.curves, [*tamed.T, *along.T]))
        if self.reaches.any():  # a direction's line stands in for its features', so it goes on too
            for k, values in enumerate(along.T, tamed.shape[1]):
                waves[k][:, 0] = np.vander(values, 2) @ self.curves[k].weights[:2, 0]
        return waves

    def at(self, features: Reals) -> Floats:
        """A column for each term."""
        lines, tamed = self._views(features)
        waves, n = self._waves(lines, tamed), len(features)
        products = 2 * evaluated(self.products, tamed)
        pairs = [(waves[j][:, :3, None] * waves[k][:, None, :3]) for j, k in self.pairs]
        curves, pairs = [waves[k] for k in self.bent], [one.reshape(n, -1) for one in pairs]
        return np.column_stack([np.ones(n), lines, products, *curves, *pairs])

    def prior(self) -> Prior:
        """A group for each line and product, three for each curve and two for each pair.

        The lines also share a variance, as do the features' curves, so that many weak ones count.
        """
        lines, products, (width, sums) = len(self.lines), len(self.products), self.directions.shape
        intercept, singles = np.zeros((0, 1)), np.eye(lines + products)
        curves, pairs = [_OF_CURVE] * len(self.bent), [_OF_PAIR] * len(self.pairs)
        shapes = block_diag(intercept, singles, *curves, *pairs)
        smooth = shapes[len(singles) + 1 :: len(_OF_CURVE)][sums : len(curves)]
        shapes = np.vstack([shapes, shapes[:lines].sum(axis=0), smooth.sum(axis=0)])
        hurdles = [_FOR_A_LINE] * lines + [_FOR_A_PRODUCT] * products
        hurdles += [2 + width // 2] * len(_OF_CURVE) * sums  # a direction fits `width` numbers
        hurdles += _FOR_A_CURVE * (len(curves) - sums) + _FOR_A_PAIR * len(pairs)
        return Prior(shapes, np.array([*hurdles, _FOR_ALL_LINES, _FOR_ALL_CURVES]))

    def modifiers(self) -> Ints:
        """The terms that the effect may vary with: the intercept, and a few telling ones."""
        lines, rest = (
            1 + len(self.directions),
            len(self.products) + (_WAVES + 1) * len(self.bent[:6]),
        )
        return np.append(np.arange(lines), 1 + len(self.lines) + np.arange(rest))


def _reach(scores: Floats) -> float:
    """How far a long tail goes, as of incomes. A rare mark or a code such as 9999 makes none."""
    gaps = np.abs(scores - np.median(scores))
    if len(sizes := distinct(gaps)) <= _FEWEST_IN_TAIL:
        return 0.0
    far = float(sizes[-_FEWEST_IN_TAIL])
    return _TAIL_REACH * far if far > _TAIL_START * np.median(gaps[gaps > 0]) else 0.0


def _evidence(columns: Reals, errors: Floats) -> Floats:
    """The squared z-score of each column's covariance with each column of `errors`."""
    columns = columns - columns.mean(axis=0)
    return np.asarray((columns.T @ errors) ** 2 / ((columns**2).T @ errors**2 + 1e-9))


def _pairs(waves: Floats, errors: Floats, strongest: Ints) -> list[tuple[int, int]]:
    """The pairs of features whose products go with some errors. The `strongest` need less proof."""
    (n, width, count), p_values = waves.shape, []
    columns = waves.reshape(n, -1)
    for error in errors.T:
        sums, squares = (columns.T * error) @ columns, (columns.T * error) ** 2 @ columns**2
        scores = (sums**2 / (squares + 1e-9)).reshape(width, count, width, count)
        p_values += [chdtrc(k * k, scores[:, :k, :, :k].sum(axis=(1, 3))) for k in (1, 2, 3)]
    least, (first, second) = np.min(p_values, axis=0), np.triu_indices(width, 1)
    least[np.ix_(strongest, strongest)] /= 100
    least = least[first, second]
    best = np.argsort(least, kind="stable")[:_MOST_PAIRS]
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
            along = lines @ direction
            gaps = along[:, None] - centres
            bumps = np.exp(-(gaps**2))
            design = np.hstack([np.vander(along, 2), bumps])
            weights = ridge(design, target, 1.0)
            errors = target - design @ weights
            tried.append((errors @ errors, direction))
            gradients = lines * (weights[0] - 2 * (gaps * bumps) @ weights[2:])[:, None]
            direction = direction + ridge(gradients, errors, len(direction) * errors.var() + 1e-6)
    return min(tried, key=lambda one: one[0])[1]
