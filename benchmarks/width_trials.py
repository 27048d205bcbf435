"""One method on one split of one table: its width, its coverage and its worst slice."""

import tempfile
import time
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from mapie import classification, regression
from sklearn.model_selection import train_test_split

import coverset as cs

SET_LEVELS = (0.01, 0.05)
USES = {"rows": {"keep_rows": True}, "cv": {"cv": 5}, "0.35": {"calibration_size": 0.35}}
FEW_ROWS = 300
MOST_TEST_ROWS = 4_200  # all of CLEAR's; MAPIE's CV+ holds a training-by-test matrix


@cache
def read_table(data: Path, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    X = pd.read_parquet(data / f"{name}.parquet")
    return X, X.pop("y").to_numpy()


def for_lightgbm(X: pd.DataFrame) -> pd.DataFrame:
    """Text as LightGBM's own categories, and dates as numbers."""
    if "Date" in X:
        X = X.assign(Date=pd.to_datetime(X["Date"]).astype("int64"))
    text = [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]
    return X.astype(dict.fromkeys(text, "category"))


def split(data: Path, name: str, seed: int, *, raw: bool) -> list[Any]:
    """CLEAR's split: training X, test X, training y, test y."""
    X, y = read_table(data, name)
    parts = train_test_split(X if raw else for_lightgbm(X), y, test_size=0.2, random_state=seed)
    return [parts[0], parts[1][:MOST_TEST_ROWS], parts[2], parts[3][:MOST_TEST_ROWS]]


def worst_slice(X: pd.DataFrame, size: np.ndarray, covered: np.ndarray) -> float:
    """Coverage in the worst slice: a fifth of a column or of the sizes, or a common category.

    Each half of the rows picks the slice that the other half measures, so luck does not lower it.
    """
    slices = []
    for _, column in X.assign(size=size).items():
        is_number = pd.api.types.is_numeric_dtype(column)
        parts = np.ceil(5 * column.rank(pct=True)) if is_number else column
        codes = pd.factorize(parts, use_na_sentinel=False)[0]
        slices += [codes == k for k in np.flatnonzero(np.bincount(codes) >= len(codes) / 10)]
    inside, half = np.array(slices), np.arange(len(covered)) % 2 == 0
    measured = []
    for picks in (half, ~half):
        rates = inside[:, picks] @ covered[picks].astype(float) / inside[:, picks].sum(axis=1)
        measured.append(covered[inside[np.nanargmin(rates)] & ~picks])
    return float(np.concatenate(measured).mean())


def lightgbm(**settings: Any) -> LGBMRegressor:
    return LGBMRegressor(verbose=-1, n_jobs=0, **settings)  # n_jobs=0 obeys OMP_NUM_THREADS


def fit_mapie(method: str, X: Any, y: Any, alpha: float, seed: int) -> Any:
    """MAPIE's "split", "cqr", or CV+ with "cv5" or "cv10" folds."""
    level = {"confidence_level": 1 - alpha}
    if method.startswith("cv"):
        model = regression.CrossConformalRegressor(
            lightgbm(), cv=int(method[2:]), random_state=seed, **level
        )
        return model.fit_conformalize(X, y)
    if method == "split":
        model = regression.SplitConformalRegressor(lightgbm(), prefit=False, **level)
    else:
        quantiles = lightgbm(objective="quantile", alpha=0.5)
        model = regression.ConformalizedQuantileRegressor(quantiles, **level)
    X_fit, X_cal, y_fit, y_cal = train_test_split(X, y, test_size=0.25, random_state=seed)
    return model.fit(X_fit, y_fit).conformalize(X_cal, y_cal)


def interval_trial(data: Path, name: str, method: str, seed: int, alpha: float) -> dict[str, float]:
    """`method` is "mapie:KIND", "builtin:[USE:]EFFORT", or "FAMILY:NONCONFORMITY:EFFORT".

    Those families are LightGBM: given to `fit`; "trained", with few rows to calibrate; or on few
    rows in "folds".
    """
    family, *options = method.split(":")
    X, X_test, y, y_test = split(data, name, seed, raw=family == "builtin")
    start, extras = time.process_time(), {}
    if family == "mapie":
        model = fit_mapie(options[0], X, y, alpha, seed)
        seconds = time.process_time() - start
        batches = [X_test[at : at + 1_000] for at in range(0, len(y_test), 1_000)]
        lower, upper = np.vstack([model.predict_interval(part)[1][:, :, 0] for part in batches]).T
    else:
        own = {} if family == "builtin" else {"estimator": lightgbm(), "nonconformity": options[0]}
        own |= USES.get(options[0], {})
        model = cs.ConformalRegressor(**own, effort=options[-1], random_state=seed)
        if family == "trained":
            model.estimator.fit(X[FEW_ROWS:], y[FEW_ROWS:])
            model.calibrate(X[:FEW_ROWS], y[:FEW_ROWS])
        elif family == "folds":
            model.set_params(cv=10).fit(X[:FEW_ROWS], y[:FEW_ROWS])
        else:
            model.fit(X, y)
        seconds = time.process_time() - start
        intervals = model.predict_interval(X_test, alpha=alpha)
        lower, upper = intervals.lower, intervals.upper
        is_top = intervals.prediction >= np.quantile(intervals.prediction, 0.8)
        extras = {"top": intervals.contains(y_test)[is_top].mean()}
        extras |= {"megabytes": saved_megabytes(model)} if family == "builtin" else {}
    width, miss = upper - lower, np.maximum(np.maximum(lower - y_test, y_test - upper), 0)
    return {
        "width": width.mean(),
        "score": (width + 2 / alpha * miss).mean(),
        "coverage": (miss == 0).mean(),
        "slice": worst_slice(X_test, width, miss == 0),
        "seconds": seconds,
    } | extras


def set_trial(data: Path, name: str, method: str, seed: int) -> dict[str, float]:
    """`method` is "mapie:lac" or "builtin:EFFORT". An empty set counts as one label."""
    family, option = method.split(":")
    X, X_test, y, y_test = split(data, name, seed, raw=family == "builtin")
    start, found = time.process_time(), {}
    if family == "mapie":
        X_fit, X_cal, y_fit, y_cal = train_test_split(X, y, test_size=0.25, random_state=seed)
        trees = LGBMClassifier(verbose=-1, n_jobs=0).fit(X_fit, y_fit)
        model = classification.SplitConformalClassifier(trees, [1 - a for a in SET_LEVELS])
        model.conformalize(X_cal, y_cal)
        found["seconds"], classes = time.process_time() - start, trees.classes_
        masks = np.moveaxis(model.predict_set(X_test)[1], 2, 0)
    else:
        model = cs.ConformalClassifier(effort=option, random_state=seed).fit(X, y)
        found["seconds"], classes = time.process_time() - start, model.classes_
        masks = [sets.mask for sets in model.predict_set(X_test, alpha=list(SET_LEVELS)).values()]
        found["megabytes"] = saved_megabytes(model)
    for alpha, mask in zip(SET_LEVELS, masks, strict=True):
        size, covered = mask.sum(axis=1), (mask & (y_test[:, None] == classes)).any(axis=1)
        found[f"size {alpha}"] = np.maximum(size, 1).mean()
        found[f"coverage {alpha}"] = covered.mean()
        found[f"slice {alpha}"] = worst_slice(X_test, np.maximum(size, 1), covered)
    return found


def saved_megabytes(model: Any) -> float:
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.cset"))
        return path.stat().st_size / 1e6
