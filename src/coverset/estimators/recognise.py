"""Recognise the scikit-learn models whose refits have a closed form."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array

from coverset.base.arrays import Floats


def ridge_penalty(model: Any, X: Any) -> float | None:
    """The penalty, if `model` solves plain least squares or ridge on `X` exactly; else None.

    A subclass could fit anything, and on sparse input the solvers stop at a tolerance.
    """
    if type(model) not in (LinearRegression, Ridge) or model.positive or issparse(X):
        return None
    if type(model) is LinearRegression:
        return 0.0
    is_direct = model.solver in ("auto", "cholesky", "svd")
    return float(model.alpha) if is_direct and isinstance(model.alpha, Real) else None


def dense(X: Any) -> Floats:
    """`X` as a checked float64 matrix."""
    table = X.toarray() if issparse(X) else X
    return np.asarray(check_array(table, dtype=np.float64, ensure_min_samples=0, input_name="X"))


def split_pipeline(estimator: Any) -> tuple[Any, Any]:
    """The steps before a pipeline's last (None if there are none), and that last model."""
    if type(estimator) is not Pipeline:
        return None, estimator
    return estimator[:-1] if len(estimator) > 1 else None, estimator[-1]


def fit_unlabelled(steps: Any, X: Any) -> tuple[Any, Any] | None:
    """A copy of `steps` fitted without the truths, and its output; None if it needs them."""
    fitted = clone(steps)
    try:
        return fitted, fitted.fit_transform(X)
    except (TypeError, ValueError):
        return None
