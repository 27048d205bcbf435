"""Predict the outcome and the treatment of each row by models that never saw it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from coverset._core.arrays import Bools, Floats
from coverset._core.frames import is_pandas
from coverset._core.holdout import Holdout
from coverset._core.types import ArrayLike
from coverset._models.effects.nuisances import NuisanceLearner, calibrated
from coverset._models.means import MeanModel, is_marks
from coverset._models.protocols import Trainable
from coverset._models.threads import one_blas_thread
from coverset._schemes.settings import Workers
from coverset._tables.rows import take_rows

_ARMS = {"control": 0, "treated": 1}
_NAMELESS = ("sklearn.linear_model.", "sklearn.preprocessing._data", "sklearn.preprocessing._poly")
"""The modules of learners that are quick, and that make nothing of a column's name or type."""


def cross_fit(
    X: ArrayLike | None,
    y: Floats,
    t: Floats,
    learners: Mapping[str, Trainable | None],
    given: Mapping[str, Floats],
    builtin: NuisanceLearner,
    splits: Sequence[Holdout],
    folds: int,
    workers: Workers,
    trains: Bools | bool = True,
) -> dict[str, Floats]:
    """Each learner's out-of-fold predictions, or those `given`, with a column for each split.

    Every row is predicted, but a model only sees those for which `trains` holds.
    """
    shape = len(y), len(splits)
    lacking = {name: learner for name, learner in learners.items() if name not in given}
    found = {name: np.broadcast_to(values, shape) for name, values in given.items()}
    if not lacking:
        return {name: found[name] for name in learners}
    found |= {name: np.zeros(shape) for name in (*lacking, "rise")}
    jobs = [
        (k, fold_of_row == fold)
        for k, fold_of_row in enumerate(split.fold_of_row(folds) for split in splits)
        for fold in range(fold_of_row.max() + 1)
    ]
    work = partial(_predict_fold, _as_read_by(lacking.values(), X), y, t, lacking, builtin)
    parts = ((splits[k], ~held & trains, held) for k, held in jobs)
    done = workers.map(work, parts, len(jobs), "folds")
    for (k, is_held), predicted in zip(jobs, done, strict=True):
        for name, values in predicted.items():
            found[name][is_held, k] = values
    if X is not None and "treatment" in lacking and lacking["treatment"] is None and is_marks(t):
        chances = [calibrated(one, t, splits[0].entities) for one in found["treatment"].T]
        found["treatment"] = np.column_stack(chances)
    if "outcome" in lacking:  # so that an error in the expected dose does not dilute the effect
        found["outcome"] += found["rise"] * found["treatment"]
    return {name: found[name] for name in learners}


def _as_read_by(learners: Iterable[object], X: ArrayLike | None) -> ArrayLike | None:
    """A frame of numbers as an array, for learners that would each convert it in every fold."""
    steps = (step for one in learners for _, step in getattr(one, "steps", [("", one)]))
    if not (is_pandas(X) and all(type(step).__module__.startswith(_NAMELESS) for step in steps)):
        return X
    is_plain = all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in X.dtypes)
    return np.asarray(X, np.result_type(np.float32, *X.dtypes)) if is_plain else X


def _predict_fold(
    X: ArrayLike | None,
    y: Floats,
    t: Floats,
    learners: Mapping[str, Trainable | None],
    builtin: NuisanceLearner,
    job: tuple[Holdout, Bools, Bools],
) -> Mapping[str, Floats | float]:
    """The built-in "outcome" is that at a dose of 0, and comes with its "rise" for each unit."""
    (holdout, trains, is_held), predicted = job, dict[str, Floats]()
    # The model of an arm's outcome trains on that arm, and any other on both.
    rows = {name: np.flatnonzero(trains & (t == _ARMS.get(name, t))) for name in learners}
    targets = {name: (t if name == "treatment" else y)[own] for name, own in rows.items()}
    if X is None:
        return {name: float(target.mean()) for name, target in targets.items()}
    held, training = take_rows(X, np.flatnonzero(is_held)), np.flatnonzero(trains)
    if names := [name for name, learner in learners.items() if learner is None]:
        table = take_rows(X, training), y[training], t[training], holdout.take(training)
        with one_blas_thread():
            expected, control, rise = builtin.predict(*table, held)
        outcomes = {"outcome": control, "control": control, "treated": control + rise}
        predicted = {name: expected if name == "treatment" else outcomes[name] for name in names}
        predicted |= {"rise": rise} if "outcome" in names else {}
    for name, learner in learners.items():
        if learner is not None:
            part = take_rows(X, rows[name]), targets[name], holdout.take(rows[name])
            predicted[name] = MeanModel.train(learner, *part, builtin.effort.name).predict(held)
    return predicted
