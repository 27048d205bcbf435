"""Covariate shift: the ratio of the target's density to the source's, from two raw tables."""

from dataclasses import dataclass

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints
from coverset._core.draws import read_seed, uniform
from coverset._core.errors import InputError, listed, warn
from coverset._core.types import ArrayLike
from coverset._guarantees.guarantee import percent
from coverset._models.shift.odds import LogRatio
from coverset._models.table import TableEncoder
from coverset._rules.estimated import as_estimated
from coverset._rules.weighted import Weighted
from coverset._storage.saveable import Saveable
from coverset._tables.columns import stack_rows
from coverset._tables.rows import row_count, take_rows
from coverset._tables.structure.found import find_structure
from coverset._tables.structure.survey import Survey

_FOLDS = 5
_FEWEST_ROWS, _MOST_ROWS = 20, 50_000
_COMMON_COPIES = 10


def density_ratio(
    X_source: ArrayLike, X_target: ArrayLike, *, random_state: int = 0
) -> "DensityRatio":
    """Estimate how much likelier each row is in the target than in the source.

    A classifier learns to tell the two tables apart. It is cross-fitted: a hash of a row's values
    picks one of five models, the one that did not train on it. So calibration rows and new rows
    are weighted alike, whether or not they were in either table.

    Parameters
    ----------
    X_source : table
        Rows like the calibration rows, with any mix of numbers, text, dates and gaps.
    X_target : table
        Unlabelled rows like those to come, with the same columns.
    random_state : int
        The seed of the hash, and of the 50,000 rows that stand for a larger table.

    Returns
    -------
    DensityRatio
        Call it on a table to get `weights` for `calibrate_intervals`, `calibrate_sets` and their
        `predict`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> ratio = density_ratio(rng.normal(0, 1, (500, 1)), rng.normal(1, 1, (500, 1)))
    >>> left, right = ratio([[-1.0], [2.0]])
    >>> bool(left < 1 < right)
    True
    """
    seed = read_seed(random_state)
    rng = np.random.default_rng(seed)
    source, target = _sample("X_source", X_source, rng), _sample("X_target", X_target, rng)
    both = stack_rows(source, target, "X_target")
    is_target = np.arange(row_count(both)) >= row_count(source)
    source, target = (take_rows(both, np.flatnonzero(rows)) for rows in (~is_target, is_target))
    skipped, models = _bookkeeping(source, target), []
    # Encoded against noise, each category gets a number of its own and tells nothing of its table.
    noise = rng.normal(size=(len(is_target), 1))
    hasher, _ = TableEncoder.learn(both, noise, seed, quiet=True, skipped=skipped)
    draws = _row_draws(hasher, both, seed)
    for trains in _training_rows(draws, rng):
        if min(np.bincount(is_target[trains], minlength=2)) < 2:
            raise InputError("X_target", "and `X_source` need more distinct rows. Give more rows.")
        models.append(
            LogRatio.fit(take_rows(both, trains), is_target[trains], source, seed, skipped)
        )

    log_ratio, is_beyond = _predict(models, both, draws)
    weights = np.exp(log_ratio[~is_target])
    worth = Weighted(np.zeros(len(weights)), weights).effective_rows / len(weights)
    ratio = DensityRatio(hasher, models, seed, worth, float(is_beyond[is_target].mean()))
    if ratio.outside_share > 0.5:
        warn(
            f"{ratio.outside_share:.0%} of the target rows lie where the source has none, mainly "
            f"along the column {models[0].main_column()!r}. No weights can make up for that. "
            "Label some rows like the target's or, if the column is no feature, leave it out."
        )
    return ratio


@dataclass(eq=False, repr=False)
class DensityRatio(Saveable, tag="DensityRatio"):
    """What `density_ratio` learnt: a function from a table to one weight a row.

    Attributes
    ----------
    effective_share : float
        The source's effective sample size under these weights, as a share of its rows.
    outside_share : float
        The share of the target's rows that lie where the source has next to none.
    """

    hasher: TableEncoder
    models: list[LogRatio]
    seed: int
    effective_share: float
    outside_share: float

    def __post_init__(self) -> None:
        if not self.models:
            raise TypeError("A density ratio needs a model for each fold.")

    def __call__(self, X: ArrayLike) -> Floats:
        """The weight of each row of `X`: above 0, and near 1 where nothing shifted."""
        log_ratio, _ = _predict(self.models, X, _row_draws(self.hasher, X, self.seed))
        return as_estimated(np.exp(log_ratio))

    def __repr__(self) -> str:
        worth, outside = (percent(round(s, 3)) for s in (self.effective_share, self.outside_share))
        return (
            f"DensityRatio(source rows keep {worth} of their worth; "
            f"{outside} of target rows lie outside them)"
        )


def _sample(name: str, X: ArrayLike, rng: np.random.Generator) -> ArrayLike:
    rows = row_count(X)
    if rows < _FEWEST_ROWS:
        raise InputError(name, f"has {rows} rows. Estimating a shift takes {_FEWEST_ROWS} or more.")
    return X if rows <= _MOST_ROWS else take_rows(X, np.sort(rng.permutation(rows)[:_MOST_ROWS]))


def _bookkeeping(source: ArrayLike, target: ArrayLike) -> list[int]:
    """The places of row numbers, and of a time or a key that is new in most of the target's rows.

    They tell any two tables apart, and so would leave no source row to stand for a target row.
    """
    survey = Survey.of(source)
    found = find_structure(survey, np.zeros(row_count(source)), "auto", "auto")
    clock, key, places = found.structure._clock, found.structure._key, list[int]()
    if clock and np.mean(clock.distances(target) > 0) > 0.5:
        places += clock.places
    if key and found.labels and key.is_new(key.hashes(target)).mean() > 0.5:
        places += key.places
    if len(places) + len(found.numberings) == len(survey.columns):
        return []
    if places:
        names = listed([survey.columns[place].name for place in places])
        warn(
            f"Most target rows have a later time or a new entity in {names}, so the weights leave "
            "that out. They allow for the other columns, and not for what it changes by itself."
        )
    return places + found.numberings


def _row_draws(hasher: TableEncoder, X: ArrayLike, seed: int) -> Floats:
    """A uniform draw that depends on a row's values alone."""
    features = np.nan_to_num(hasher.encode(X), nan=np.inf) + np.float32(0)  # one NaN, one zero
    draws = np.zeros(len(features))
    for bits in features.view(np.int32).T:
        draws = uniform(draws.view(np.int64) + bits, seed, 0)
    return draws


def _fold_of(draws: Floats, folds: int) -> Ints:
    return (draws * folds).astype(np.intp)


def _training_rows(draws: Floats, rng: np.random.Generator) -> list[Ints]:
    """The rows that train each fold's model.

    Copies of a row share a fold, so a model would never see the very category that it must weigh.
    Rows with many copies are therefore dealt out at random: no single one of them sways a model.
    """
    _, kinds, copies = np.unique(draws, return_inverse=True, return_counts=True)
    dealt = rng.permutation(len(draws)) % _FOLDS
    folds = np.where(copies[kinds] >= _COMMON_COPIES, dealt, _fold_of(draws, _FOLDS))
    return [np.flatnonzero(folds != fold) for fold in range(_FOLDS)]


def _predict(models: list[LogRatio], X: ArrayLike, draws: Floats) -> tuple[Floats, Bools]:
    log_ratio, is_beyond = np.empty(len(draws)), np.empty(len(draws), dtype=bool)
    folds = _fold_of(draws, len(models))
    for fold in np.unique(folds):
        rows = np.flatnonzero(folds == fold)
        log_ratio[rows], is_beyond[rows] = models[fold].predict(take_rows(X, rows))
    return log_ratio, is_beyond
