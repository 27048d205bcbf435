"""Ridge or logistic regression that learns how much each group of terms matters."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag
from scipy.special import expit, logit

from coverset._core.arrays import Floats, Ints
from coverset._models.matrices import inverse

_ROUNDS = 12
_FREE, _LEAST = 100.0, 1e-10  # prior variances, for a target of variance 1


class Prior(NamedTuple):
    """Each slope has the variance v @ `shapes`, for learnt v, or is free if that leaves it out.

    `shapes` has a row for each group of terms. A group's v falls to 0 unless it explains more
    than `hurdles` times what it would explain of noise.
    """

    shapes: Floats
    hurdles: Floats

    def extended(self, terms: Ints) -> Self:
        """With copies of some terms at the end, in groups of their own."""
        groups = self.shapes[:, terms].any(axis=1)
        shapes = block_diag(self.shapes, self.shapes[np.ix_(groups, terms)])
        hurdles = np.minimum(1.5 * self.hurdles[groups], 4)  # no search was made for the copies
        return type(self)(shapes, np.r_[self.hurdles, hurdles])

    def clustered(self, design: Floats, target: Floats, entities: Ints | None) -> Self:
        """Times each group's design effect, as the noise of whole entities mimics some terms."""
        if entities is None:
            return self
        scores = (design - design.mean(axis=0)) * (target - target.mean())[:, None]
        scores -= scores.mean(axis=0)
        members = sparse.csr_array((np.ones(len(target)), (entities, np.arange(len(target)))))
        by_entity, by_row = (
            self.shapes @ np.einsum("ij,ij->j", one, one) for one in (members @ scores, scores)
        )
        return self._replace(hurdles=self.hurdles * np.maximum(by_entity / (by_row + 1e-12), 1))


class Relevance(NamedTuple):
    """The `slopes`, their prior `variances` over that of the noise, and the normal equations."""

    slopes: Floats
    variances: Floats
    gram: Floats
    moments: Floats

    @classmethod
    def learn(cls, design: Floats, target: Floats, prior: Prior, *, is_chance: bool) -> Self:
        """Climb the evidence by MacKay's (1992) fixed point. The first term is the intercept."""
        shapes, hurdles = prior
        sizes = 0.01 / shapes.sum(axis=1).clip(1)  # the v of each group
        floor = np.where(shapes.any(axis=0), _LEAST, _FREE)
        slopes, noise = np.zeros(design.shape[1]), 1.0 if is_chance else 0.5
        slopes[0] = logit(target.mean().clip(1e-3, 1 - 1e-3)) * is_chance
        for turn in range(_ROUNDS):
            if is_chance and turn % 2 == 0:
                odds = design @ slopes
                steps, weights = newton_step(odds, target)
                weighted = design * np.sqrt(weights)[:, None]
                gram, moments = weighted.T @ weighted, (weights * (odds + steps)) @ design
            elif turn == 0:
                gram, moments = design.T @ design, target @ design
            variances = (sizes @ shapes + floor) / noise
            on = np.flatnonzero(variances * gram.diagonal() > 0.01)  # other slopes are all but 0
            posterior = inverse(gram[np.ix_(on, on)] + np.diag(1 / variances[on]))
            slopes = np.zeros(len(slopes))
            slopes[on] = posterior @ moments[on]
            freedom = (1 - posterior.diagonal() / variances[on]).clip(0)
            explained = shapes[:, on] @ (slopes[on] / variances[on]) ** 2 / noise
            by_chance = shapes[:, on] @ (freedom / variances[on])
            sizes *= explained / (hurdles * by_chance + 1e-12)
            if not is_chance:
                errors = target - design @ slopes
                noise = max(float(errors @ errors / max(len(target) - freedom.sum(), 1)), 1e-6)
        return cls(slopes, variances, gram, moments)

    def under(self, variances: Floats) -> Floats:
        """The slopes that other prior variances give."""
        return np.asarray(inverse(self.gram + np.diag(1 / variances)) @ self.moments)


def newton_step(log_odds: Floats, marks: Floats) -> tuple[Floats, Floats]:
    """The target and weights of the least squares that improve some log odds, by 4 at most."""
    chances = expit(log_odds)
    weights = np.maximum(chances * (1 - chances), np.abs(marks - chances) / 4) + 1e-9
    return (marks - chances) / weights, weights


def ridge(design: Floats, target: Floats, penalty: float) -> Floats:
    """The slopes of a plain ridge regression."""
    gram = design.T @ design + penalty * np.eye(design.shape[1])
    return np.asarray(np.linalg.solve(gram, design.T @ target))
