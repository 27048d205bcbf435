"""An effect from the rows of each entity set against each other: least squares with fixed effects.

Whatever an entity keeps through all its rows drops out, seen or not. For two arms, each is fitted
alone and imputes the other's unseen outcomes, so the effect may differ between rows in any way
(Borusyak, Jaravel and Spiess 2024).
"""

import math
from typing import NamedTuple, Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints, distinct
from coverset._tasks.effects.average import Moments, partially_linear

FEWEST_VARYING = 5
"""How many entities it takes to compare each with itself."""
_RIDGE = 1e-6  # on terms of size 1; it only settles those that the rows do not
_MOST_LEVERAGE = 10.0  # the variance of an imputed outcome, over that of a seen one


class WithinMoments(Moments):
    """Moments in which a row counts by its variance, as many rows show little or nothing."""

    def pulls(self) -> Floats:
        return self.representer**2


def centred(values: Floats, entities: Ints, among: Bools | None = None) -> Floats:
    """Values, or columns of them, less their entity's mean `among` some rows."""
    from scipy import sparse

    counted = np.ones(len(entities)) if among is None else 1.0 * among
    shares = counted / np.bincount(entities, counted).clip(1)[entities]
    means = sparse.csr_array((shares, (entities, np.arange(len(entities))))) @ values
    return np.asarray(values - means[entities])


class FixedEffects(NamedTuple):
    """Least squares on some terms and a level for each entity, fitted to its `own` rows."""

    terms: Floats
    entities: Ints
    own: Bools
    inverse: Floats
    shrinkage: float  # of the errors of its own rows, as the terms are fitted to them

    @classmethod
    def of(cls, terms: Floats, entities: Ints, own: Bools | None = None) -> Self:
        own = np.ones(len(entities), dtype=bool) if own is None else own
        sizes = abs(terms).max(axis=0)
        terms = centred(terms, entities, own)
        terms /= np.maximum(terms.std(axis=0), 1e-7 * sizes + 1e-300)
        gram = (seen := terms[own]).T @ seen
        inverse = np.asarray(np.linalg.inv(gram + _RIDGE * np.eye(len(gram))), float)
        spare = max(len(seen) - len(distinct(entities[own])), 1)
        left = max(spare - float(np.sum(inverse * gram)), 1.0)
        return cls(terms, entities, own, inverse, math.sqrt(left / spare))

    def errors(self, values: Floats) -> Floats:
        """What it leaves of the values, or of each column of them, in every row."""
        values = centred(values, self.entities, self.own)
        return values - self.terms @ (self.inverse @ (self.terms.T @ (values.T * self.own).T))

    def reaches(self) -> Bools:
        """The rows that it can predict: it has seen their entity, and terms like theirs."""
        leverage = np.einsum("ij,ij->i", self.terms @ self.inverse, self.terms)
        is_seen = np.bincount(self.entities, self.own)[self.entities] > 0
        return np.asarray(is_seen & (leverage < _MOST_LEVERAGE))

    def weights(self, asked: Bools) -> Floats:
        """The part of each of its own rows in the sum of its predictions of the `asked` ones."""
        counts, seen = (np.bincount(self.entities, rows) for rows in (asked, self.own))
        by_terms = self.terms @ (self.inverse @ (asked @ self.terms))
        return np.asarray(self.own * ((counts / seen.clip(1))[self.entities] + by_terms))


def slope_within(y: Floats, t: Floats, terms: Floats, entities: Ints) -> WithinMoments:
    """The slope of the outcome on the treatment, apart from the entities and the terms."""
    fit = FixedEffects.of(terms, entities)
    u, v = fit.errors(y), fit.errors(t)
    line = v * (u @ v) / (v @ v)
    u = line + (u - line) / fit.shrinkage
    return WithinMoments(*partially_linear(y, t, y - u, t - v))


class Contrast(NamedTuple):
    """The mean effect that entities show within themselves, and the spread of each arm's errors.

    `blind` has both outcomes of each held-out row by models that do not know its entity, where
    the arms' own models do.
    """

    effect: float
    variance: float
    spreads: Floats
    blind: Floats | None = None

    @classmethod
    def of(
        cls, y: Floats, t: Floats, entities: Ints, control: Floats, treated: Floats, chances: Floats
    ) -> Self:
        """From predictions by models that saw neither the row nor its entity's key.

        Those take up the entities' hidden levels, so their errors show what they miss.
        """
        errors, terms = y - np.where(t, treated, control), np.column_stack([control, chances])
        missed, influence = slope_within(errors, t, terms, entities).solved()
        variance = np.sum(np.bincount(entities, influence / len(y)) ** 2)
        # Either arm of an entity that had both counts once, so that they have the same levels.
        counts = np.array([np.bincount(entities, t == arm) for arm in (0, 1)])[:, entities]
        weights = np.array([1 - t, t]) * counts.all(axis=0) / counts.clip(1)
        spreads = np.sqrt([np.cov(errors, aweights=own, ddof=0) for own in weights])
        return cls(float(np.mean(treated - control)) + missed, float(variance), spreads)

    @property
    def shrunk(self) -> float:
        """The effect, less the share of its square that noise alone would give."""
        return self.effect - self.variance / self.effect if self.effect**2 > self.variance else 0.0


def comparable(t: Floats, terms: Floats, entities: Ints) -> Bools:
    """The rows whose outcome under the other arm can be imputed."""
    by_control, by_treated = (FixedEffects.of(terms, entities, t == k).reaches() for k in (0, 1))
    return np.where(t == 1, by_control, by_treated)


def imputed_within(
    y: Floats, t: Floats, terms: Floats, entities: Ints, asked: Bools
) -> WithinMoments:
    """The mean effect on the `asked` rows. Their influence includes that on the two fits."""
    numerator, representer, residual = np.zeros((3, len(y)))
    for arm, sign in ((0, 1), (1, -1)):
        fit = FixedEffects.of(terms, entities, t == arm)
        others, errors = asked & ~fit.own, fit.errors(y)
        weights = fit.weights(others)
        numerator += sign * (others - weights / fit.shrinkage) * errors
        representer += sign * (others - weights)
        residual += fit.own * errors / fit.shrinkage
    share = asked.mean()
    representer /= share
    return WithinMoments(numerator / share, asked / share, residual, representer, representer**2)
