"""Tell when a model has already learnt from the rows that are to calibrate it."""

import warnings
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from coverset._core.arrays import Floats
from coverset._core.errors import InputError, warn
from coverset._core.labels import places_in
from coverset._core.types import ArrayLike, LabelArray
from coverset._models.adapters.base import Adapter, adapter
from coverset._models.adapters.bound import Bound
from coverset._models.adapters.wrappers import Frozen, Pipeline
from coverset._models.classes import model_probabilities, with_link
from coverset._tables.rows import column_count, take_rows
from coverset._tables.structure.survey import sampled

_MOST_ROWS, _FEWEST_ROWS = 300, 20
_FEWEST_SURE = 50  # fresh rows that a classifier is unlikely to get all right and be sure of
_CALIBRATE = "Call `calibrate` with rows that it has never seen"


def require_untrained(estimator: object, X: ArrayLike, y: LabelArray, has_classes: bool) -> None:
    """Refuse a model that `fit` cannot train afresh, as it may know the rows that calibrate."""
    for model in map(adapter, estimator if isinstance(estimator, tuple) else [estimator]):
        last = model.last
        kept = next((part for part in _parts(model) if part.keeps_training()), None)
        if kept is None and not hasattr(last.model, "fit"):
            raise InputError("estimator", f"is a {last.name}, which has no `fit`. {_CALIBRATE}.")
        if kept is None and not last.starts_afresh() and _knows(model, X, y, has_classes):
            kept = last
        if kept is not None:
            raise InputError(
                "estimator",
                f"holds a {kept.name} that is trained already, and a copy of it keeps what it has "
                f"learnt, perhaps from the rows that would calibrate it. {_CALIBRATE}, or give "
                "`fit` an untrained one.",
            )


def _parts(model: Adapter) -> Iterator[Adapter]:
    """The models that make its predictions. A step that only transforms is not among them."""
    yield from model.layers()
    for layer in model.layers():
        own = layer.model.get_params() if hasattr(layer.model, "get_params") else {}
        for part in map(adapter, own.values()):
            is_final = layer.model is model.last.model
            if (is_final or isinstance(part, Frozen)) and not hasattr(part.model, "transform"):
                yield part


def _knows(model: Adapter, X: ArrayLike, y: LabelArray, has_classes: bool) -> bool:
    """Whether a copy predicts these rows before any training, and as well as least squares.

    Random weights can go with the target by chance, but a regression on their output and the
    features then does clearly better.
    """
    from sklearn.base import clone

    rows, last = sampled(len(y), _MOST_ROWS), model.last
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            table, asked = take_rows(X, rows), Bound(last.copy())
            for layer in model.layers():
                if isinstance(layer.model, Bound):
                    table, own = layer.model.parts(table)
                    asked.arguments, asked.predicts = (
                        layer.model.arguments | own,
                        layer.model.predicts,
                    )
                elif isinstance(layer, Pipeline) and len(layer.model) > 1:
                    table = clone(layer.model[:-1]).fit_transform(table, y[rows])
            if has_classes:
                truth = (y[rows, None] == np.unique(y)).astype(float)
                pred = model_probabilities(with_link(asked, table), table)
            else:
                truth = y[rows].reshape(len(rows), -1)
                pred = np.asarray(asked.predict(table), float)
            pred = pred.reshape(truth.shape)
            skill = 1 - ((truth - pred) ** 2).mean() / truth.var(axis=0).mean()
            if len(rows) < _FEWEST_ROWS or not skill > max(0.1, 9 / len(rows)):
                return False
    except Exception:  # an untrained model may refuse in any way
        return False
    design = np.column_stack([np.ones(len(rows)), pred])
    with suppress(TypeError, ValueError):  # what is no table of numbers adds nothing
        features = np.nan_to_num(np.asarray(table, float)).reshape(len(rows), -1)
        design = np.hstack([design, features[:, : len(rows) // 4]])
    slopes, _, rank, _ = np.linalg.lstsq(design, truth)
    least = ((truth - design @ slopes) ** 2).mean() * len(rows) / (len(rows) - rank)
    nearly = max(0.5, 1 - 0.1 * (column_count(table) or 5))  # luck needs few features
    return bool(skill > nearly * (1 - least / truth.var(axis=0).mean()))


def warn_of_own_rows(pred: Floats, y: LabelArray, classes: LabelArray | None) -> None:
    """Warn if a trained model's points, or probabilities, are the very targets that calibrate."""
    rows = sampled(len(y), _MOST_ROWS)
    pred, y = pred[rows], y[rows]
    if len(y) < _FEWEST_ROWS or not np.equal(pred, y if classes is None else 1).any():
        return
    if classes is not None:
        is_exact = pred[np.arange(len(y)), places_in(classes, y.tolist())] == 1
        is_telling = len(y) >= _FEWEST_SURE and is_exact.all()
    else:
        is_exact = (pred == y).reshape(len(y), -1).all(axis=1)
        _, codes, counts = np.unique(y, axis=0, return_inverse=True, return_counts=True)
        is_lone = counts[codes.ravel()] == 1  # a common value, such as 0, can be hit honestly
        is_telling = is_exact[is_lone].sum() >= max(10, is_lone.sum() / 10)
        is_telling |= len(y) >= _FEWEST_SURE and is_exact.all()
    if is_telling and len(np.unique(y)) > 1:
        warn(
            f"The model gives back the exact target of {is_exact.mean():.0%} of these rows, so it "
            "was probably trained on them. New rows will then be covered far less than promised. "
            "Calibrate on rows that it has never seen."
        )
