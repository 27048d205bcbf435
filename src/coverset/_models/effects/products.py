"""Find products of a few thresholds and lines that two targets need: rules, and interactions.

It is a forward search like that of MARS (Friedman 1991), with steps in place of hinges. It adds up
the evidence of both targets, as what moves both is what confounds.
"""

from itertools import combinations
from itertools import product as every_way
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from coverset._core.arrays import Floats, Ints, distinct

_MOST_FACTORS, _MOST_PRODUCTS = 3, 12
_CUTS = np.arange(1, 8) / 8  # quantiles at which thresholds are first tried
_TRIED = 8  # of the candidates that a quick score puts first
_WORTH = 11.0  # noise variances to explain: few, as a needless term adds noise but no bias
_PRIOR_ROWS = 3  # added to a product's sum of squares, so that a few outliers do not make one


class Factor(NamedTuple):
    """Whether a `feature` is above a `threshold`, if `side` is 1, or not (-1); or itself (0)."""

    feature: int
    side: int = 0
    threshold: float = 0.0


Product: TypeAlias = tuple[Factor, ...]


def evaluated(products: list[Product], features: Floats) -> Floats:
    """A column for each product."""
    values = np.ones((len(products), len(features)))
    for row, product in zip(values, products, strict=True):
        for feature, side, threshold in product:
            column = features[:, feature]
            row *= (column > threshold) == (side > 0) if side else column
    return values.T


def find_products(
    features: Floats, design: Floats, targets: Floats, entities: Ints | None
) -> list[Product]:
    """Products that explain what a `design` leaves of the `targets`, each with its parts."""
    search, found = _Search(np.asfortranarray(features), design, targets, entities), list[Product]()
    for _ in range(_MOST_PRODUCTS):
        tried = search.candidates()
        product = search.refined(max(tried, key=search.gain))
        if search.gain(product) < _WORTH:
            break
        search.take(product)
        found += _parts(product)
    return list(dict.fromkeys(found))


def _parts(product: Product) -> list[Product]:
    return [part for k in range(len(product)) for part in combinations(sorted(product), k + 1)]


def _opposites(product: Product) -> list[Product]:
    """The product with each of its thresholds either way round."""
    ways = (dict.fromkeys([one, one._replace(side=-one.side)]) for one in product)
    return list(every_way(*ways))


class _Search:
    """The targets' `errors`, which are orthogonal to the `basis` of all the terms so far."""

    def __init__(
        self, features: Floats, design: Floats, targets: Floats, entities: Ints | None
    ) -> None:
        self.features, self.errors, self.basis = features, targets, np.empty((len(features), 0))
        self.entities = entities
        self.orders = np.argsort(features.T, axis=1, kind="stable")
        self._explain(design)
        cuts = np.quantile(features, _CUTS, axis=0).T
        lines = [Factor(k) for k in range(len(cuts))]
        self.factors = lines + [Factor(k, 1, c) for k, own in enumerate(cuts) for c in set(own)]
        self.values = self._quickly([(factor,) for factor in self.factors])
        self.parents: list[Product] = []
        self.of_parents = np.empty((0, len(features)), np.float32)
        self.means = self.spreads = np.empty((0, len(self.factors)), np.float32)
        # Either feature of a pair may show nothing alone, so every one starts as a parent.
        halves = [
            Factor(k, way, own[len(own) // 2]) for k, own in enumerate(cuts) for way in (1, -1)
        ]
        self._adopt([(), *((factor,) for factor in lines + halves)])

    def _quickly(self, products: list[Product]) -> NDArray[np.float32]:
        return evaluated(products, self.features).astype(np.float32)

    def _adopt(self, products: list[Product]) -> None:
        """Make them parents, with each factor's mean and sum of squares within each."""
        new = [one for one in dict.fromkeys(products) if one not in self.parents]
        squares = (values := self._quickly(new).T) ** 2
        sums = squares @ self.values
        means = sums / (squares.sum(axis=1, keepdims=True) + 1e-6)
        spreads = np.maximum(squares @ self.values**2 - means * sums, 0) + _PRIOR_ROWS
        self.parents += new
        self.of_parents = np.vstack([self.of_parents, values])
        self.means = np.vstack([self.means, means])
        self.spreads = np.vstack([self.spreads, spreads])

    def _new_axes(self, columns: Floats, least: float) -> Floats:
        """Orthogonal axes for what is new in the `columns`, shrunk by a penalty of `least`."""
        columns = columns - self.basis @ (self.basis.T @ columns)
        sizes, axes = np.linalg.eigh(columns.T @ columns)
        is_new = sizes > 1e-7 * len(columns)
        return np.asarray(columns @ (axes[:, is_new] / np.sqrt(sizes[is_new] + least)))

    def _explain(self, columns: Floats) -> None:
        axes = self._new_axes(columns, 0.0)
        self.basis = np.hstack([self.basis, axes])
        errors = self.errors - axes @ (axes.T @ self.errors)
        squares, count = (errors**2).sum(axis=0), len(errors)
        if self.entities is not None:  # where their rows err together, chance explains more
            totals = np.array([np.bincount(self.entities, error) for error in errors.T])
            squares = np.maximum(squares, (totals**2).sum(axis=1))
            count = len(distinct(self.entities))
        left = max(1 - self.basis.shape[1] / count, 0.1) * len(errors)
        self.errors = errors / np.sqrt(squares / left + 1e-12)

    def take(self, product: Product) -> None:
        """Add a product and its parts to the terms. Those, and their opposites, become parents."""
        self._explain(evaluated(parts := _parts(product), self.features))
        self._adopt(
            [one for part in parts if len(part) < _MOST_FACTORS for one in _opposites(part)]
        )

    def candidates(self) -> list[Product]:
        """The parents that gain most by one more factor, each with its best."""
        scores = np.zeros_like(self.means)
        for error in self.errors.T.astype(np.float32):
            weighted = self.of_parents * error
            scores += (weighted @ self.values - self.means * weighted.sum(axis=1)[:, None]) ** 2
        scores /= self.spreads
        best = np.argsort(-scores.max(axis=1), kind="stable")[:_TRIED]
        return [(*self.parents[k], self.factors[scores[k].argmax()]) for k in best]

    def gain(self, product: Product) -> float:
        """The noise variances that it explains with its parts, less what chance gives those."""
        axes = self._new_axes(evaluated(_parts(product), self.features), _PRIOR_ROWS)
        return float(((axes.T @ self.errors) ** 2).sum() - self.errors.shape[1] * (axes**2).sum())

    def refined(self, product: Product) -> Product:
        """With each threshold moved to its best place, one after another, and all that twice."""
        for _ in 2 * product:
            factor, others = product[0], product[1:]
            moved = factor._replace(threshold=self._threshold(factor, others))
            product = max(dict.fromkeys([(*others, factor), (*others, moved)]), key=self.gain)
        return product

    def _threshold(self, factor: Factor, others: Product) -> float:
        """Where the errors jump most, on every side of the `others` together."""
        column = self.features[order := self.orders[factor.feature], factor.feature]
        if not factor.side or not (places := np.flatnonzero(np.diff(column))).size:
            return factor.threshold
        errors, gains = self.errors[order].T, np.zeros(len(column))
        for parent in evaluated(_opposites(others), self.features)[order].T:
            sums, squares = np.cumsum(parent * errors, axis=1), np.cumsum(parent**2)
            shares = squares / (squares[-1] + 1e-12)
            jumps = ((sums - shares * sums[:, -1:]) ** 2).sum(axis=0)
            gains += jumps / (squares * (1 - shares) + _PRIOR_ROWS)
        place = places[gains[places].argmax()]
        return float(column[place : place + 2].mean())
