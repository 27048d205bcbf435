"""Look inside a user's scikit-learn model: at a pipeline's steps, and for a closed form."""

from copy import deepcopy
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from coverset._core.arrays import Floats
from coverset._core.frames import is_sparse
from coverset._core.types import ArrayLike

if TYPE_CHECKING:  # these modules of scikit-learn would slow the loading of every model
    from sklearn.pipeline import Pipeline

_TABLE_LIBRARIES = ("sklearn", "lightgbm", "xgboost", "catboost", "coverset")


def ridge_penalty(model: Any) -> float | None:
    """The penalty, if `model` is plain least squares or ridge. A subclass could fit anything."""
    from sklearn.linear_model import LinearRegression, Ridge

    if type(model) not in (LinearRegression, Ridge) or model.positive:
        return None
    if type(model) is LinearRegression:
        return 0.0
    is_direct = model.solver in ("auto", "cholesky", "svd")
    return float(model.alpha) if is_direct and isinstance(model.alpha, Real) else None


def dense(X: ArrayLike) -> Floats:
    """`X` as a checked float64 matrix."""
    from sklearn.utils import check_array

    table = X.toarray() if is_sparse(X) else X
    checked = check_array(table, dtype=np.float64, ensure_min_samples=0, input_name="X")
    return np.ascontiguousarray(checked)  # or a product's last bits would follow the layout


def split_pipeline(estimator: Any) -> tuple["Pipeline | None", Any]:
    """The steps before a pipeline's last (None if there are none), and that last model."""
    from sklearn.pipeline import Pipeline

    if type(estimator) is not Pipeline:
        return None, estimator
    return estimator[:-1] if len(estimator) > 1 else None, estimator[-1]


def may_take_dicts(model: object) -> bool:
    """Whether any step of a model is made for dicts, or is a user's own code."""
    if model is None or hasattr(model, "feature_names_in_"):
        return False
    settings = model.get_params().values() if hasattr(model, "get_params") else ()
    return any(
        type(step).__module__.partition(".")[0] not in _TABLE_LIBRARIES
        or type(step).__name__ in ("DictVectorizer", "FeatureHasher", "FunctionTransformer")
        or type(step).__module__.endswith(".text")
        for step in (model, *(one for one in settings if hasattr(one, "fit")))
    )


def fit_unlabelled(steps: "Pipeline", X: ArrayLike) -> tuple["Pipeline", ArrayLike] | None:
    """A copy of `steps` fitted without the truths, and its output; None if it needs them."""
    from sklearn.base import clone

    fitted = clone(steps)
    try:
        return fitted, fitted.fit_transform(X)
    except (TypeError, ValueError):
        return None


def seeded(estimator: object, seed: int) -> object:
    """A copy of `estimator` with `seed` wherever it has none, so that its refits agree."""
    if isinstance(estimator, tuple | list):
        return tuple(seeded(one, seed) for one in estimator)
    model = deepcopy(estimator)
    if hasattr(model, "get_params") and hasattr(model, "set_params"):
        params = model.get_params().items()
        model.set_params(**{k: seed for k, v in params if k.endswith("random_state") and v is None})
    return model
