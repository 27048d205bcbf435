"""Teach kernels on made-up rows what an exact process has learnt from the real ones."""

from typing import NamedTuple

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._models.matrices import inverse, left_out_errors, lower_product, whitening

_SLACK = 0.015  # a student's noise, as a share of the teacher's and of the variance that it misses
_PEAK_SHARES = np.linspace(0, 1.2, 13)


class Teacher(NamedTuple):
    """An exact process on a cell's rows: each one's noise, and their inverse covariance."""

    noise: Floats
    precision: Floats


class Student:
    """A sum of kernels on inducing rows that nearly interpolates a `Teacher`'s means.

    It is the subset of regressors (Silverman 1985; Quinonero-Candela and Rasmussen 2005). Fitted to
    the targets themselves, it would shrink whatever lies between its inducing rows.

    The teacher's means peak at each row, by the rough variance that the inducing rows miss. Where
    new rows lie near old ones the peaks are worth following, and elsewhere that only swings wildly
    between the rows. So leave-one-out error chooses how much of that variance counts as noise.

    For each kernel, the roughest last, `links` are the covariances of the rows with the inducing
    rows, and `among` those of the inducing rows with each other, which get `ridge` added.
    """

    def __init__(
        self, teacher: Teacher, target: Floats, links: Floats, among: Floats, ridge: float
    ) -> None:
        variances, (noise, precision) = among[:, 0, :1].copy(), teacher
        among.reshape(len(among), -1)[:, :: among.shape[1] + 1] += ridge
        self._whiteners = list(map(whitening, among))
        self._bases = list(map(lower_product, self._whiteners, links.mT))
        missed = np.maximum(variances - [np.einsum("br,br->r", b, b) for b in self._bases], 0)
        gram = np.diag(_SLACK * (noise + missed.sum(axis=0)))
        for basis in self._bases:
            gram += basis.T @ basis
        self._taught, self._precision = precision, inverse(gram)
        self._hat = self._precision / -self._precision.diagonal()[:, None]
        np.fill_diagonal(self._hat, 0)  # so it gives each row's mean from the others
        dual, errors = precision @ target, left_out_errors(precision, target)
        overlap = self._hat * precision

        def lost(noise: Floats) -> Floats:
            """What the left-out means lose by so much noise. Each row leaves the teacher too."""
            return self._hat @ (noise[:, None] * dual) - (overlap @ noise)[:, None] * errors

        whole, peaks = self._hat @ target - lost(noise), lost(missed[-1])
        share = min(_PEAK_SHARES, key=lambda share: abs(whole - share * peaks - target).sum())
        self._noise, self.left_out = noise + share * missed[-1], whole - share * peaks

    def duals(self, aims: Floats) -> Floats:
        """Each kernel's in turn, for any columns in the targets' place."""
        by_row = self._precision @ (aims - self._noise[:, None] * (self._taught @ aims))
        pairs = zip(self._whiteners, self._bases, strict=True)
        return np.vstack([whitener.T @ (basis @ by_row) for whitener, basis in pairs])

    def weights(self, rows: Ints) -> Floats:
        """The weight of each target in the `left_out` means of some `rows`."""
        lost = (self._hat[rows] * self._noise) @ self._taught
        own = lost[np.arange(len(rows)), rows] / self._taught[rows, rows]
        return np.asarray(self._hat[rows] - lost + own[:, None] * self._taught[rows])
