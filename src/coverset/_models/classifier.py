"""The built-in classifier."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints
from coverset._core.holdout import Holdout
from coverset._core.labels import require_labelled
from coverset._core.probabilities import softmax
from coverset._core.types import ArrayLike, LabelArray
from coverset._models.effort import Progress, Stages, read_effort
from coverset._models.ensemble import Ensemble, Objective
from coverset._models.estimator import BuiltinModel
from coverset._models.network import Loss
from coverset._models.scaling import Reals
from coverset._models.sklearn_bases import ClassifierMixin
from coverset._models.table import TableEncoder
from coverset._models.threads import one_blas_thread
from coverset._storage.saveable import Saveable
from coverset._tables.rows import shared_index

_MOST_BOOSTED_CLASSES = 100  # boosting grows a tree for each class in each round
_POOLING_CELLS = 1_000_000  # rows times classes; plenty to learn a handful of weights


class BuiltinClassifier(ClassifierMixin, BuiltinModel, tag="BuiltinClassifier"):  # type: ignore[misc]
    """A Gaussian process, boosted trees, a network and a linear model, pooled. It needs no tuning.

    It takes a raw table, with text, dates and missing values. Its probabilities are calibrated on
    out-of-fold predictions.

    Parameters
    ----------
    effort : {"fast", "balanced", "best"}
        More effort takes longer and gives smaller sets.
    random_state : int or None
        The same seed gives the same model.
    keep_rows : bool
        Let the model hold its training rows, for an exact Gaussian process.

    Attributes
    ----------
    classes_ : ndarray
        The label of each column of `predict_proba`.
    """

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        progress: Progress | None = None,
        holdout: Holdout | None = None,
    ) -> Self:
        """Train on the table `X` and the labels `y`. Inner folds follow `holdout`."""
        self.cross_fit(X, y, sample_weight, progress, holdout)
        return self

    def cross_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        progress: Progress | None,
        holdout: Holdout | None,
    ) -> tuple[dict[str, Floats], Ints]:
        """Train, and return the members' out-of-fold outputs with the rows that they are of."""
        effort, stages = read_effort(self.effort, self.keep_rows), Stages(progress, self.n_stages)
        stages.start("reading the table")
        self.classes_, codes = np.unique(_read_labels(X, y), return_inverse=True)
        X, kept, weights, holdout = self._weighted_rows(X, codes, sample_weight, holdout)
        effort, codes, count = effort.suited(holdout), codes[kept], max(len(self.classes_), 2)
        if count > _MOST_BOOSTED_CLASSES:
            effort = replace(effort, boosting_rounds=0)
        one_hot, prior = codes[:, None] == np.arange(count), np.bincount(codes, weights, count)
        self.pool_ = pool = Pool(prior / len(codes))
        boosting = {"objective": "multiclass", "num_class": count, "max_delta_step": 2}
        target = (one_hot - pool.prior) / pool.unit
        aim = Objective(target, weights, codes, boosting, _cross_entropy(one_hot, weights))
        commonest = np.argsort(-pool.prior, kind="stable")[:-1]  # they imply the last
        with one_blas_thread():
            self.encoder_, features = TableEncoder.learn(X, target[:, commonest], holdout)
            self.ensemble_, outputs, rows = Ensemble.fit(features, aim, holdout, effort, stages)
            used = rows[: _POOLING_CELLS // count]
            first = {name: output[: len(used)] for name, output in outputs.by_member.items()}
            pool.learn(first, one_hot[used], weights[used])
        stages.finish()
        return outputs.by_member, kept[rows]

    def pooled(self, outputs: dict[str, Floats]) -> Floats:
        """The probabilities that the members' outputs make."""
        proba = self.pool_.predict(outputs)[:, : len(self.classes_)]
        return np.asarray(proba / proba.sum(axis=1, keepdims=True))

    def predict_proba(self, X: ArrayLike) -> Floats:
        """A probability for each row and class."""
        features = self._encode(X)
        return np.vstack([self.pooled(one.by_member) for one in self.ensemble_.outputs(features)])

    def predict(self, X: ArrayLike) -> LabelArray:
        """The likeliest label of each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])


@dataclass(eq=False, repr=False)
class Pool(Saveable, tag="Pool"):
    """The members' probabilities, pooled: partly their product, and partly their mixture.

    The product is sharp where they agree. The mixture keeps a label that one member alone finds
    likely. Each member gives terms t of a logit, and weights w make them softmax(w . t).
    """

    prior: Floats
    product_weights: Floats = field(default_factory=lambda: np.empty(0))  # of all members' terms
    member_weights: list[Floats] = field(default_factory=list)  # of each member's own terms
    mixture_weights: Floats = field(default_factory=lambda: np.empty(0))
    mixture_share: float = 0.5
    softmax_floor: float = 1e-5
    least_squares_floor: float = 0.02
    least_squares_gain: float = 10.0

    @property
    def unit(self) -> float:
        """The root mean variance of the one-hot labels."""
        return float(np.sqrt(np.mean(self.prior * (1 - self.prior)))) or 1.0

    def learn(self, outputs: dict[str, Floats], one_hot: Bools, weights: Floats) -> None:
        """Set the weights from the members' out-of-fold outputs."""
        terms = self._terms(outputs)
        self.product_weights = _likeliest_weights(np.vstack(terms), one_hot, weights)
        self.member_weights = [_likeliest_weights(own, one_hot, weights) for own in terms]
        of_labels = np.array([p[one_hot] for p in map(_probabilities, self.member_weights, terms)])
        self.mixture_weights = np.full(len(terms), 1 / len(terms))
        for _ in range(5):  # few rounds of EM, so the weights stay even unless a member is poor
            joint = self.mixture_weights[:, None] * (of_labels + 1e-12)
            self.mixture_weights = np.average(joint / joint.sum(axis=0), axis=1, weights=weights)

    def predict(self, outputs: dict[str, Floats]) -> Floats:
        """A probability for each row and class."""
        terms, share = self._terms(outputs), self.mixture_share
        members = list(map(_probabilities, self.member_weights, terms))
        product = _probabilities(self.product_weights, np.vstack(terms))
        return (1 - share) * product + share * np.tensordot(self.mixture_weights, members, 1)

    def _terms(self, outputs: dict[str, Floats]) -> list[Floats]:
        """For each member, its terms, shaped (term, row, class)."""
        terms = []
        for name, output in outputs.items():
            if name in ("trees", "network"):
                terms.append(np.log(softmax(output) + self.softmax_floor)[None])
            else:  # least squares on one-hot labels gives rough probabilities, even negative ones
                rough = output * self.unit + self.prior
                logs = np.log(np.maximum(rough, 0) + self.least_squares_floor)
                terms.append(np.stack([self.least_squares_gain * rough, logs]))
        return terms


def _read_labels(X: ArrayLike, y: ArrayLike) -> LabelArray:
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import column_or_1d

    shared_index(X=X, y=y)
    labels: LabelArray = column_or_1d(y, warn=True)
    if labels.dtype.kind in "Of":
        require_labelled("y", labels)
    if labels.dtype.kind == "f":
        check_classification_targets(labels)
    return labels


def _cross_entropy(one_hot: Bools, weights: Floats) -> Loss:
    from scipy.special import log_softmax

    def loss(outputs: Reals, rows: Ints) -> tuple[float, Reals]:
        logs, labels = log_softmax(outputs, axis=1), one_hot[rows]
        mean = -float(weights[rows] @ logs[labels]) / len(rows)
        return mean, weights[rows, None] * (np.exp(logs) - labels)

    return loss


def _probabilities(factors: Floats, terms: Floats) -> Floats:
    return np.asarray(softmax(np.tensordot(factors, terms, 1)))


def _likeliest_weights(terms: Floats, one_hot: Bools, weights: Floats) -> Floats:
    """The likeliest weight of each term: temperature scaling (Guo et al. 2017), of several."""
    from scipy.optimize import minimize

    loss, rows = _cross_entropy(one_hot, weights), np.arange(len(one_hot))

    def objective(factors: Floats) -> tuple[float, Floats]:
        mean, slopes = loss(np.tensordot(factors, terms, 1), rows)
        value = mean * len(rows) + float(factors @ factors) / 2
        return value, np.tensordot(terms, slopes, 2) + factors

    start, bounds = np.full(len(terms), 1 / len(terms)), [(0, None)] * len(terms)
    return np.asarray(minimize(objective, start, jac=True, bounds=bounds, tol=1e-6).x)
