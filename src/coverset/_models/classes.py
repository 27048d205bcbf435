"""Train any classifier, and read its probabilities in a fixed order of classes."""

from dataclasses import dataclass, replace

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.checks import as_vector
from coverset._core.errors import InputError, listed, warn
from coverset._core.holdout import Holdout
from coverset._core.labels import as_labels, factorize, label_keys, places_in, require_labelled
from coverset._core.types import ArrayLike, LabelArray
from coverset._models.adapters.bound import Bound, class_method
from coverset._models.adapters.wrappers import Wrapper
from coverset._models.arguments import Arguments
from coverset._models.effort import Effort, Progress, read_effort
from coverset._models.protocols import Trainable
from coverset._models.training import fitted_clone
from coverset._storage.saveable import Saveable
from coverset._tables.columns import declared_categories
from coverset._tables.rows import row_count, take_rows
from coverset._tables.spelling import first_unlikely_class
from coverset._tables.structure.survey import sampled


def read_labels(y: ArrayLike) -> LabelArray:
    """Check the labels that a classifier is to learn."""
    from sklearn.utils.multiclass import check_classification_targets

    labels = as_labels("y", y)
    keys, codes = require_labelled("y", labels)
    if (row := first_unlikely_class(keys, codes)) is not None and declared_categories(y) is None:
        warn(
            f"`y`, row {row} (counting from 0), is {keys[codes[row]]!r}, and counts as a class. "
            "If it means unknown, remove such rows. If it is a class, give `y` a categorical type."
        )
    if labels.dtype == object:  # numbers from a nullable column, or objects such as pd.cut's ranges
        plain = np.array(keys)
        labels = plain.astype(plain.dtype if plain.dtype.kind in "biuf" else object)[codes]
    if labels.dtype.kind == "f":
        as_vector("y", labels)
    check_classification_targets(labels)
    return labels


@dataclass(eq=False, repr=False)
class Renumbered(Saveable, tag="Renumbered"):
    """A classifier that learnt `classes_` as the numbers 0, 1, 2 and so on."""

    model: object
    classes_: LabelArray

    def predict_proba(self, X: ArrayLike) -> Floats:
        return model_probabilities(self.model, X)


class _RenumberedAdapter(Wrapper, of=["coverset.Renumbered"]):
    untrained = trained = "model"


def train_classifier(
    estimator: Trainable | None,
    X: ArrayLike,
    y: LabelArray,
    classes: LabelArray,
    holdout: Holdout,
    sample_weight: Floats | None,
    effort: str | Effort,
    progress: Progress | None,
    arguments: Arguments,
) -> object:
    """A copy of `estimator` (None is the built-in model), trained on rows that may lack a class."""
    from sklearn.dummy import DummyClassifier

    seen, codes = np.unique(y, return_inverse=True)
    if len(seen) == 1:  # most classifiers refuse to learn one class
        return DummyClassifier().fit(X, y)
    if estimator is None:
        return cross_fit_builtin(X, y, classes, holdout, sample_weight, effort, progress)[0]
    try:
        model = fitted_clone(estimator, X, y, sample_weight, arguments)
    except ValueError:
        if np.array_equal(seen, np.arange(len(seen))):
            raise
        # XGBoost and Keras take only labels that count up from 0 without a gap.
        model = fitted_clone(estimator, X, codes, sample_weight, arguments)
        return Renumbered(with_link(model, X), seen)
    return with_link(model, X)


def cross_fit_builtin(
    X: ArrayLike,
    y: LabelArray,
    classes: LabelArray,
    holdout: Holdout,
    sample_weight: Floats | None,
    effort: str | Effort,
    progress: Progress | None,
) -> tuple[object, Floats, Ints]:
    """The trained built-in model, its out-of-fold probabilities of `classes`, and their rows."""
    from coverset._models.classifier import BuiltinClassifier

    budget = read_effort(effort)
    model = BuiltinClassifier(budget.name, holdout.seed, budget.keep_rows)
    outputs, rows = model.cross_fit(X, y, sample_weight, progress, holdout)
    model.encoder_.judges_batches = False
    return model, _by_class(model.pooled(outputs), model, classes), rows


def with_link(model: object, X: ArrayLike) -> object:
    """A trained model that has only `predict` is seen, once, to give probabilities or logits."""
    from sklearn.base import RegressorMixin

    own = model if isinstance(model, Bound) else Bound(model)
    if class_method(own.model) != "predict":
        return model
    is_asked = hasattr(own.model, "predict") or callable(own.model)
    scores = own.output(take_rows(X, sampled(row_count(X), 1_000))) if is_asked else np.arange(1)
    is_lone = np.size(scores) == row_count(scores)
    if is_lone and (
        isinstance(own.model, RegressorMixin) or scores.dtype.kind != "f" or not (scores % 1).any()
    ):
        raise InputError("estimator", "needs `predict_proba` or `decision_function` to give sets.")
    are_shares = scores.min(initial=0) >= 0 and scores.max(initial=0) <= 1
    return model if are_shares else replace(own, logits=True)


def model_probabilities(model: object, X: ArrayLike) -> Floats:
    """The model's own probabilities, with a column for each class that it knows."""
    return (model if isinstance(model, Bound) else Bound(model)).predict_proba(X)


def class_probabilities(model: object, X: ArrayLike, classes: LabelArray) -> Floats:
    """Probabilities with a column for each of `classes`: 0 for one that the model never saw."""
    return _by_class(model_probabilities(model, X), model, classes)


def _by_class(proba: Floats, model: object, classes: LabelArray) -> Floats:
    own = np.asarray(getattr(model, "classes_", classes))
    if own.shape == classes.shape and (own == classes).all():
        return proba
    padded = np.zeros((len(proba), len(classes)))
    padded[:, places_in(classes, label_keys(own))] = proba
    return padded


def model_classes(model: object, X: ArrayLike) -> LabelArray:
    """A trained model's classes. Those of a model that does not name them are 0, 1, 2 and so on."""
    if hasattr(model, "classes_"):
        return as_labels("classes_", model.classes_)
    return np.arange(model_probabilities(model, X).shape[1])


def with_new_labels(classes: LabelArray, y: LabelArray) -> LabelArray:
    """`classes`, then the labels in `y` that the model never saw, so that none is dropped."""
    keys, codes = factorize("y", y)
    is_new = (places_in(classes, keys) < 0)[codes]
    if not is_new.any():
        return classes
    if is_new.mean() > 0.5:
        raise InputError(
            "y",
            f"holds labels such as {keys[codes[is_new.argmax()]]!r}, but the model's classes are "
            f"{listed(classes.tolist())}. Spell them as the model does.",
        )
    new = np.unique(y[is_new])
    is_alike = classes.dtype.kind == new.dtype.kind
    return np.concatenate([classes, new], dtype=None if is_alike else object)
