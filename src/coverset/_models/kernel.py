"""The Gaussian process's covariance, and how it is learnt."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from coverset._core.arrays import Floats
from coverset._models.matrices import inverse
from coverset._models.optimizers import Adam
from coverset._models.threads import stop_if_abandoned
from coverset._storage.saveable import Saveable

_BLOCK_ROWS = 248  # at a power of two, columns evict each other from the cache
_REACH_ROWS = 900
_TAIL = 5  # degrees of freedom of the Student-t likelihood
_LENGTH_PRIOR, _MIXING_PRIOR = 0.3, 10.0  # precisions


def lifted(points: Floats) -> Floats:
    """Each row x as (x, |x|^2, 1), which makes a squared distance one dot product."""
    rows = np.empty((*points.shape[:-1], points.shape[-1] + 2))
    rows[..., :-2], rows[..., -2], rows[..., -1] = points, np.vecdot(points, points), 1
    return rows


def squared_distances(left: Floats, right: Floats, least: float = 0.0) -> Floats:
    """`least` plus that between each `lifted` row of `left` and each of `right`, over any axes."""
    mirrored = -2 * left
    mirrored[..., -2], mirrored[..., -1] = 1, left[..., -2] + least
    squares = mirrored @ right.swapaxes(-1, -2)
    return np.asarray(np.maximum(squares, least, out=squares))


@dataclass(eq=False, repr=False)
class Covariance(Saveable, tag="Covariance"):
    """a (1 + r + r^2 / 3) exp(-r) + b exp(-s) + noise: two Matern kernels, in metrics r and s.

    A metric weighs the two views of each feature, which learns both its relevance and its best
    scale, and then mixes the features, which finds directions that no single one follows. See
    Rasmussen and Williams (2006), sections 4.2, 5.1 and 5.4.
    """

    log_weights: Floats  # (kernel, view, feature)
    mixing: Floats  # (kernel, feature, feature), less the identity
    log_variances: Floats  # smooth, rough, noise
    noise_floor: float = 1e-5
    jitter: float = 1e-6  # added to squared distances, as the root magnifies their rounding near 0

    @classmethod
    def learn(cls, views: Floats, target: Floats, steps: int, rng: np.random.Generator) -> Self:
        """Climb the likelihood of small blocks of nearby rows, so a step's cost is fixed."""
        # Once glibc has freed so large a block, it stops handing every step's arrays back to the
        # system, which would take a third of the time. See M_MMAP_THRESHOLD in mallopt(3).
        np.empty(2**21)
        _, rows, width = views.shape
        self = cls(
            np.full((2, 2, width), -1 - np.log(width) / 2),
            np.zeros((2, width, width)),
            np.log([1, 0.1, 0.05]),
        )
        values = (self.log_weights, self.mixing, self.log_variances)
        rates = (0.3, 0.02 * (8 / width) ** 0.5, 0.45)
        # Gradients shrink fast at first, and a long memory of the early ones would stall the rest.
        optimizers = [Adam(v, r, (0.65, 0.8), 1e-3) for v, r in zip(values, rates, strict=True)]
        block, half, steps = np.arange(rows), _BLOCK_ROWS // 2, min(steps, 2 * rows)
        for step in range(steps):
            stop_if_abandoned()
            if rows > _BLOCK_ROWS:
                if step % 10 == 0:
                    pool = rng.permutation(rows)[: 2**15]
                    places = self.flattened(self.embed(views[:, pool]))
                    norms = (places * places).sum(axis=1)
                near = pool[np.argsort(norms - 2 * places @ places[step % 10])[:_REACH_ROWS]]
                block = np.r_[near[:half], rng.choice(near[half:], half, replace=False)]
            gradients = self.gradients(views[:, block], target[block], len(block) / rows)
            for optimizer, gradient in zip(optimizers, gradients, strict=True):
                optimizer.step(gradient, 1 - step / steps)
            np.clip(self.log_weights, -12, 5, out=self.log_weights)
            np.clip(self.log_variances, -14, 7, out=self.log_variances)
        return self

    @property
    def noise(self) -> float:
        """The variance of a target around the process."""
        return math.exp(self.log_variances[2]) + self.noise_floor

    @property
    def signal(self) -> float:
        """The variance of the process."""
        return math.exp(self.log_variances[0]) + math.exp(self.log_variances[1])

    def _weighted(self, views: Floats) -> Floats:
        return np.asarray(np.einsum("vrf,kvf->krf", views, np.exp(self.log_weights)))

    def embed(self, views: Floats) -> Floats:
        """The rows in each kernel's metric, `lifted`, and shaped (kernel, row, feature)."""
        weighted = self._weighted(views)
        return lifted(weighted + weighted @ self.mixing)

    def flattened(self, points: Floats) -> Floats:
        """Embedded rows in one space, where each kernel counts by its variance."""
        scaled = points[..., :-2] * np.exp(self.log_variances[:2, None, None] / 2)
        return np.concatenate([scaled[0], scaled[1]], axis=1)

    def _kernels(self, left: Floats, right: Floats) -> tuple[Floats, Floats, Floats]:
        """The distances r and s; a exp(-r) and b exp(-s); and the smooth kernel."""
        distance = squared_distances(left, right, self.jitter)
        np.sqrt(distance, out=distance)
        decay = self.log_variances[:2].reshape(2, *[1] * (left.ndim - 1)) - distance
        np.exp(decay, out=decay)
        smooth = (near := distance[0]) * (1 / 3)
        smooth += 1
        smooth *= near
        smooth += 1
        smooth *= decay[0]
        return distance, decay, smooth

    def between(self, left: Floats, right: Floats) -> Floats:
        """The covariance of two sets of embedded rows, without noise."""
        return np.asarray(self.parts(left, right, 1)[0])

    def parts(self, left: Floats, right: Floats, count: int) -> Floats:
        """`between` along a first axis: whole, or as two parts, the smooth and the rough."""
        _, decay, smooth = self._kernels(left, right)
        if count == 1:
            smooth += decay[1]
            return smooth[None]
        decay[0] = smooth
        return decay

    def gradients(self, views: Floats, target: Floats, share: float) -> list[Floats]:
        """Of the negative log posterior, for a block that holds `share` of the rows.

        The likelihood is a Student-t process's (Shah, Wilson and Ghahramani 2014): each block may
        have a scale of its own, so the noisiest region does not set the metric for all.
        """
        (rows, outputs), width = target.shape, views.shape[2]
        embedded = self.embed(views)
        (distance, decay, smooth), points = self._kernels(embedded, embedded), embedded[..., :-2]
        total = smooth + decay[1]
        total.flat[:: rows + 1] += self.noise
        precision = inverse(total)
        dual = precision @ target
        # Class marks have no scale to free: a block of one class would seem infinitely likely.
        scale = (_TAIL + np.vdot(dual, target)) / (_TAIL + rows) if outputs == 1 else 1
        slope = precision - dual @ (dual.T / (outputs * scale))  # twice the gradient in `total`
        by_variances = [np.vdot(slope, smooth), np.vdot(slope, decay[1])]
        by_distance = decay
        by_distance[0] *= (1 + distance[0]) * (1 / 3)
        by_distance[1] /= distance[1]
        by_distance *= slope
        by_point = by_distance @ points - by_distance.sum(axis=2, keepdims=True) * points
        by_weighted = by_point + by_point @ self.mixing.swapaxes(1, 2)
        spread = self.log_weights - self.log_weights.mean(axis=(1, 2), keepdims=True)
        by_noise = np.exp(self.log_variances[2]) * np.trace(slope)
        return [
            np.einsum("vrf,krf->kvf", views, by_weighted) * np.exp(self.log_weights)
            + share * _LENGTH_PRIOR * spread,
            self._weighted(views).swapaxes(1, 2) @ by_point
            + share * _MIXING_PRIOR * width * self.mixing,
            np.array([*by_variances, by_noise]) / 2,
        ]
