"""What the built-in regressor and classifier share."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from coverset._core.arrays import Floats, Ints
from coverset._core.checks import as_weights
from coverset._core.errors import InputError
from coverset._core.holdout import Holdout
from coverset._core.types import ArrayLike
from coverset._models.ensemble import STAGES
from coverset._models.sklearn_bases import BaseEstimator
from coverset._models.table import Matrix, TableEncoder
from coverset._storage.saveable import Saveable
from coverset._tables.rows import row_count, shared_index, take_rows

if TYPE_CHECKING:
    from sklearn.utils import Tags


class BuiltinModel(BaseEstimator, Saveable):  # type: ignore[misc]
    """A scikit-learn estimator that takes raw tables and is saved as plain arrays."""

    encoder_: TableEncoder
    n_stages = STAGES + 1

    def __init__(
        self, effort: str = "balanced", random_state: int | None = 0, keep_rows: bool = False
    ) -> None:
        self.keep_rows = keep_rows
        self.effort = effort
        self.random_state = random_state

    @property
    def n_features_in_(self) -> int:
        """How many columns the training table had."""
        return len(self.encoder_.names)

    def _weighted_rows(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, holdout: Holdout | None
    ) -> tuple[ArrayLike, Ints, Floats, Holdout]:
        """The rows that have weight: their table, places, weights (of mean 1) and holdout."""
        shared_index(X=X, y=y, sample_weight=sample_weight)
        if (n := row_count(y)) == 0:
            raise InputError("y", "is empty. Training needs at least one row.")
        given = np.ones(n) if sample_weight is None else as_weights("sample_weight", sample_weight)
        if not len(kept := np.flatnonzero(given)):
            raise InputError("sample_weight", "is zero for every row. Give some rows a weight.")
        seed = int(np.random.default_rng(self.random_state).integers(2**31))
        holdout = replace(holdout or Holdout(n), seed=seed).take(kept)
        table = X if len(kept) == n else take_rows(X, kept)
        return table, kept, given[kept] / given[kept].mean(), holdout

    def _encode(self, X: ArrayLike) -> Matrix:
        if not hasattr(self, "encoder_"):
            from sklearn.utils.validation import check_is_fitted

            check_is_fitted(self)
        return self.encoder_.encode(X)

    def __sklearn_tags__(self) -> "Tags":
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags
