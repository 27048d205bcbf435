"""A Gaussian process, solved exactly within overlapping cells of nearby rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from coverset._core.arrays import Floats, Ints, blocks
from coverset._core.holdout import Holdout
from coverset._models.cells import cell_centres, cell_members
from coverset._models.distilling import Student, Teacher
from coverset._models.effort import Effort
from coverset._models.inducing import inducing_rows
from coverset._models.kernel import Covariance, lifted, squared_distances
from coverset._models.matrices import inverse, left_out_errors
from coverset._models.moments import MOMENTS, central, left_out_moments, moment_aims
from coverset._models.scaling import FeatureScaler
from coverset._models.table import Matrix
from coverset._models.threads import in_halves, stop_if_abandoned
from coverset._storage.saveable import Saveable

VARIANCES = 3  # the first columns of a neighbourhood
_ROWS_A_FEATURE, _MOST_FOLDED_ROWS = 150, 4_000  # beyond either, a covariance hardly overfits
_RIDGE = 1e-3  # of the noise; inducing rows that nearly coincide would get huge duals
_BLOCK_ROWS = 24  # predicted at once, so that their covariances stay in the cache


class Neighbourhoods(NamedTuple):
    """`clues` to how hard each row is, and its nearest rows' `targets` if the process holds any."""

    clues: Floats
    targets: Floats


@dataclass(eq=False, repr=False)
class LocalProcess(Saveable, tag="LocalProcess"):
    """The posterior mean k(x, X) (K + noise)^-1 y, over the rows X of the cell nearest to x."""

    _holds_rows: ClassVar[bool] = True

    scaler: FeatureScaler
    covariance: Covariance
    features: Matrix
    target: Floats | None  # kept only for neighbourhoods
    centres: Floats
    cells: list[NDArray[np.int32]]
    duals: list[NDArray[np.floating]]  # (K + noise)^-1 y, for each cell
    neighbours: int = 40
    conditioned_on: int = 20
    averaged: int = 8
    variance_floor: float = 0.1  # as a share of the noise
    digits: int = 10  # neighbours tie if their correlations with a row agree this far
    moments: list[Floats] = field(default_factory=list)  # duals of `moment_aims`, for no `target`

    @classmethod
    def fit(
        cls,
        features: Matrix,
        target: Floats,
        weights: Floats,
        learning: Ints | slice,
        steps: int,
        cell_rows: int,
        rng: np.random.Generator,
        neighbours: int,
        draws: int = 1,
        is_alone: bool = False,
        noise_factors: Sequence[float] = (1.0,),
    ) -> tuple[Self, Floats, Floats]:
        """The model, and each row's leave-one-out prediction and neighbourhood.

        The covariance is learnt from the `learning` rows alone. A sparse process makes up `draws`
        inducing rows for each real one. If it `is_alone` in training, it may take a second thread.
        Each cell scales the noise by one of the `noise_factors`.
        """
        scaler = FeatureScaler.learn(features)
        views = scaler.views(features)
        covariance = Covariance.learn(views[:, learning], target[learning], steps, rng)
        points = covariance.embed(views)
        places = covariance.flattened(points)
        centres = cell_centres(places, cell_rows, rng)
        basis = features if cls._holds_rows else inducing_rows(features, places, scaler, draws, rng)
        self = cls(scaler, covariance, basis, None, centres, [], [], neighbours)
        self.target = target[:, 0] if neighbours and self._holds_rows else None
        owners, cells = cell_members(places, centres, cell_rows)
        bases = cells
        if basis is not features:
            _, bases = cell_members(covariance.flattened(self._points), centres, cell_rows * draws)
        self.cells = [cell.astype(np.int32) for cell in bases]
        self.duals = [np.empty(0)] * len(cells)
        if neighbours and not self._holds_rows:
            self.moments = [np.empty(0)] * len(cells)
        left_out, around = self._blank(len(target), target.shape[1], True)

        def solve(k: int) -> None:
            stop_if_abandoned()
            own = np.flatnonzero(owners[cell := cells[k]] == k)
            noises = np.outer(noise_factors, covariance.noise / weights[cell])
            solved = self._solve(points[:, cell], target[cell], noises, own, k)
            left_out[cell[own]], around[cell[own]] = solved
            self._fill(left_out, around, np.setdiff1d(np.flatnonzero(owners == k), cell), points, k)

        if is_alone:
            in_halves(solve, len(cells))
        else:
            for k in range(len(cells)):
                solve(k)
        return self, left_out, around

    def _solve(
        self, points: Floats, target: Floats, noises: Floats, own: Ints, k: int
    ) -> tuple[Floats, Floats]:
        """Learn the duals of cell `k`, and leave out each of its `own` rows, as `fit` does."""
        (similar,) = self._parts(points, points, 1)
        precision = _best_fit(similar, noises, target).precision
        self._keep(k, precision @ target)
        np.fill_diagonal(similar, -1)  # no row is its own neighbour
        around = self._near(similar[own], k) if self.neighbours else np.empty((len(own), 0))
        return (target - left_out_errors(precision, target))[own], around

    def _keep(self, k: int, dual: Floats) -> None:
        self.duals[k] = dual if dual.shape[1] == 1 else dual.astype(np.float32)

    def predict(self, features: Matrix, neighbours: bool) -> tuple[Floats, Floats]:
        """A column for each output, and the neighbourhoods: no columns without `neighbours`."""
        points = self.covariance.embed(self.scaler.views(features))
        places = lifted(self.covariance.flattened(points))
        owners = squared_distances(places, self._centres).argmin(axis=1)
        means, around = self._blank(len(features), self.duals[0].shape[1], neighbours)
        for k in set(owners.tolist()):
            self._fill(means, around, (owners == k).nonzero()[0], points, k)
        return means, around

    def parted(self, around: Floats) -> Neighbourhoods:
        """The neighbourhoods that `fit` or `predict` gave, by their kind of column."""
        clues = around.shape[1] - self._nearest_count
        return Neighbourhoods(around[:, :clues], around[:, clues:])

    def _near(self, similar: Floats, k: int) -> Floats:
        """Three log variances, then the targets of the nearest rows of cell `k`, nearest first.

        `similar` holds covariances with the cell's rows. Each variance is the prior's, less: what
        the nearest `conditioned_on` rows explain (Vecchia 1988); the covariance with the nearest;
        and the mean covariance with the nearest `averaged`.
        """
        assert self.target is not None
        signal, noise, count = self.covariance.signal, self.covariance.noise, self._nearest_count
        # On a grid many neighbours tie. Rounding keeps a batch's noise from choosing among them.
        distance = similar * (-(10.0**self.digits) / signal)
        np.rint(distance, out=distance)
        each, near = np.arange(len(similar))[:, None], distance.argpartition(count - 1)[:, :count]
        near = near[each, distance[each, near].argsort(kind="stable")]
        nearest = near[:, : self.conditioned_on]
        links, closest = similar[each, nearest], self._points.take(self.cells[k][nearest], axis=1)
        among = self.covariance.between(closest, closest)
        among.reshape(-1, links.shape[1] ** 2)[:, :: links.shape[1] + 1] += noise
        averaged, around = links[:, : self.averaged], np.empty((len(near), VARIANCES + count))
        around[:, 0] = np.vecdot(np.linalg.solve(among, links[..., None])[..., 0], links)
        around[:, 1], around[:, 2] = links[:, 0], averaged.sum(axis=1) / averaged.shape[1]
        around[:, :VARIANCES] = self._log_variances(around[:, :VARIANCES])
        around[:, VARIANCES:] = self.target[self.cells[k][near]]
        return around

    def _log_variances(self, explained: Floats) -> Floats:
        left = np.maximum(self.covariance.signal - explained, 0)
        return np.asarray(np.log(left + self.covariance.noise * self.variance_floor))

    @property
    def _nearest_count(self) -> int:
        """How many targets a neighbourhood holds."""
        return 0 if self.target is None else min(self.neighbours, len(self.features) - 1)

    @cached_property
    def _points(self) -> Floats:
        return self.covariance.embed(self.scaler.views(self.features))

    @cached_property
    def _centres(self) -> Floats:
        return lifted(self.centres)

    @cached_property
    def _few_cells(self) -> list[Floats]:
        """The points of each cell, ready for a lone row, unless so many would take much room."""
        return [self._points.take(cell, axis=1) for cell in self.cells if len(self.cells) <= 20]

    def _basis(self, k: int) -> Floats:
        return self._few_cells[k] if self._few_cells else self._points.take(self.cells[k], axis=1)

    def _parts(self, left: Floats, right: Floats, count: int) -> Floats:
        parts = np.empty((count, left.shape[1], right.shape[1]))
        for rows in blocks(left.shape[1], _BLOCK_ROWS):
            parts[:, rows] = self.covariance.parts(left[:, rows], right, count)
        return parts

    def _blank(self, rows: int, outputs: int, neighbours: bool) -> tuple[Floats, Floats]:
        width = VARIANCES + (MOMENTS if self.moments else self._nearest_count)
        width *= neighbours and self.neighbours > 0
        return np.empty((rows, outputs)), np.empty((rows, width))

    def _fill(self, means: Floats, around: Floats, rows: Ints, points: Floats, k: int) -> None:
        """Write the means and neighbourhoods that cell `k` gives to some rows of `points`."""
        basis = self._basis(k)
        count = len(self.duals[k]) // basis.shape[1]
        for part in blocks(len(rows), 4 * _BLOCK_ROWS):
            links = self._parts(points.take(block := rows[part], axis=1), basis, count)
            means[block] = mean = _weighed(links, self.duals[k])
            if around.shape[1]:
                around[block, : VARIANCES + self._nearest_count] = self._near(_whole(links), k)
            if around.shape[1] and self.moments:
                around[block, -MOMENTS:] = central(mean, _weighed(links, self.moments[k]))


@dataclass(eq=False, repr=False)
class SparseProcess(LocalProcess, tag="SparseProcess"):
    """A process that keeps made-up inducing rows Z as its `features`, and no real row or target.

    Its duals are those of a `Student` of the exact process: for one output, the smooth kernel's and
    then the rough one's.
    """

    _holds_rows: ClassVar[bool] = False

    def _solve(
        self, points: Floats, target: Floats, noises: Floats, own: Ints, k: int
    ) -> tuple[Floats, Floats]:
        teacher = _best_fit(self._parts(points, points, 1)[0], noises, target)
        basis, precision = self._basis(k), teacher.precision
        count = 2 if target.shape[1] == 1 else 1  # two double the file, and shrink no set
        links, among = self._parts(points, basis, count), self._parts(basis, basis, count)
        ridge = _RIDGE * self.covariance.noise + 1e-8 * self.covariance.signal
        student = Student(teacher, target, links, among, ridge)
        self._keep(k, student.duals(target))
        if not self.moments:
            return student.left_out[own], np.empty((len(own), 0))
        self.moments[k] = student.duals(moment_aims(target, left_out_errors(precision, target)))
        moments = left_out_moments(student.weights(own), precision, target, own)
        return student.left_out[own], np.hstack([self._near(_whole(links[:, own]), k), moments])

    def _near(self, similar: Floats, k: int) -> Floats:
        """The log variances alone, by the mean covariance with the nearest one, few and many."""
        counts = np.minimum((1, self.averaged, self.neighbours), similar.shape[1])
        nearest = np.sort(similar)[:, : -counts[-1] - 1 : -1]
        return self._log_variances(nearest.cumsum(axis=1).take(counts - 1, axis=1) / counts)


@dataclass(eq=False, repr=False)
class GaussianProcess(Saveable, tag="GaussianProcess"):
    """The mean of one process a fold or, where rows abound, a single one.

    A covariance with many weights overfits its rows, so their leave-one-out errors are too small.
    With few rows, each is predicted with a covariance that was learnt without it.
    """

    members: list[LocalProcess]

    @classmethod
    def fit(
        cls, features: Matrix, target: Floats, weights: Floats, holdout: Holdout, effort: Effort
    ) -> tuple[Self, Floats, Neighbourhoods]:
        """The model, and the predictions and (for one output) neighbourhoods of held-out rows."""
        rng, folds = np.random.default_rng(holdout.seed), holdout.folds(effort.folds)
        neighbours = LocalProcess.neighbours * (target.shape[1] == 1)
        # Real rows repay large cells, and so do classes, which share one solve.
        is_large = effort.keep_rows or target.shape[1] > 2
        cell_rows, draws = (
            (effort.large_cell_rows, 1) if is_large else (effort.cell_rows, effort.draws)
        )

        def fit(
            rows: Ints, learning: Ints | slice, steps: int, neighbours: int, fold: int | None = None
        ) -> tuple[LocalProcess, Floats, Floats]:
            table = features[rows], target[rows], weights[rows]
            kind = LocalProcess if effort.keep_rows else SparseProcess
            is_alone = fold is None and not (effort.network_steps or effort.boosting_rounds)
            own = rng if fold is None else np.random.default_rng([holdout.seed, fold])
            factors = effort.noise_factors
            return kind.fit(
                *table, learning, steps, cell_rows, own, neighbours, draws, is_alone, factors
            )

        rows, steps, every = holdout.sample(), effort.kernel_steps, slice(None)
        if not holdout.is_by_row:  # leave-one-out would see a row's own entity, or later rows
            neighbours = min(neighbours, *(len(train) - 1 for train, _ in folds))
            parts = [
                fit(holdout.sample(among=train), every, steps // 2, neighbours)[0].predict(
                    features[held], True
                )
                for train, held in folds
            ]
            means, around = map(np.vstack, zip(*parts, strict=True))
            member = fit(rows, every, steps, neighbours)[0]
            return cls([member]), means, member.parted(around)
        if len(rows) >= min(_ROWS_A_FEATURE * max(features.shape[1], 10), _MOST_FOLDED_ROWS):
            member, means, around = fit(rows, every, steps, neighbours)
            return cls([member]), means, member.parted(around)
        folds, means = holdout.take(rows).folds(effort.folds), np.empty_like(target[rows])
        fits = in_halves(
            lambda k: fit(rows, folds[k][0], steps * 3 // 5, 0 if k else neighbours, k), len(folds)
        )
        for (_, held), (_, left_out, _) in zip(folds, fits, strict=True):
            means[held] = left_out[held]
        return cls([member for member, _, _ in fits]), means, fits[0][0].parted(fits[0][2])

    def predict(self, features: Matrix, neighbours: bool) -> tuple[Floats, Neighbourhoods]:
        """As `LocalProcess.predict`. The first member alone gives neighbourhoods."""
        answers = [member.predict(features, neighbours) for member in self.members]
        means = np.add.reduce([means for means, _ in answers]) / len(answers)
        return means, self.members[0].parted(answers[0][1])


def _whole(parts: Floats) -> Floats:
    return np.asarray(parts[0] if len(parts) == 1 else parts[0] + parts[1])


def _weighed(links: Floats, duals: NDArray[np.floating]) -> Floats:
    """The sum of each part of some covariances, times its own stretch of the `duals`."""
    return _whole(links @ duals.reshape(len(links), -1, duals.shape[1]))


def _best_fit(similar: Floats, noises: Floats, target: Floats) -> Teacher:
    """The exact process under that row of `noises` with the least leave-one-out error."""
    fits = (Teacher(noise, inverse(similar + np.diag(noise))) for noise in noises)
    return min(fits, key=lambda fit: float(abs(left_out_errors(fit.precision, target)).sum()))
