"""CV+, jackknife+ and full conformal against MAPIE and online-cp."""

import numpy as np
from harness import Race
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, LeaveOneOut

import coverset as cs


def linear_rows(n, m, features=10):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n + m, features))
    y = X @ rng.normal(size=features) + rng.normal(size=n + m)
    return X[:n], y[:n], X[n:]


def same_bounds(ours, theirs):
    np.testing.assert_allclose(np.column_stack([ours.lower, ours.upper]), theirs, atol=1e-9)


def mapie_plus(X, y, cv):
    from mapie.regression import CrossConformalRegressor

    return CrossConformalRegressor(Ridge(), confidence_level=0.9, cv=cv).fit_conformalize(X, y)


def cv_plus(n, m):
    X, y, new = linear_rows(n, m)
    folds = KFold(10, shuffle=True, random_state=0)
    ours = cs.ConformalRegressor(Ridge(), nonconformity="absolute", cv=folds).fit(X, y)
    peer = mapie_plus(X, y, folds)
    return Race(
        f"CV+ predict, 10 folds, ridge, n = {n:,}, m = {m:,}",
        lambda: ours.predict_interval(new, alpha=0.1),
        "MAPIE",
        lambda: peer.predict_interval(new)[1][:, :, 0],
        same_bounds,
        target=50,
    )


def jackknife_plus(n, m):
    X, y, new = linear_rows(n, m)
    return Race(
        f"Jackknife+, ridge, fit and predict, n = {n:,}, m = {m:,}",
        lambda: cs.ConformalRegressor(Ridge(), cv="loo").fit(X, y).predict_interval(new, alpha=0.1),
        "MAPIE",
        lambda: mapie_plus(X, y, LeaveOneOut()).predict_interval(new)[1][:, :, 0],
        same_bounds,
        target=30,
    )


def full_ridge(n, m):
    from online_cp import ConformalRidgeRegressor

    X, y, new = linear_rows(n, m)

    def peer():
        model = ConformalRidgeRegressor(a=1.0)
        model.learn_initial_training_set(X, y)
        return [(one.lower, one.upper) for one in (model.predict(x, epsilon=0.1) for x in new)]

    # online-cp fits no intercept, and bounds each tail apart.
    ours = cs.FullConformalRegressor(Ridge(fit_intercept=False), side="equal-tailed")
    return Race(
        f"Full conformal ridge, fit and predict, n = {n:,}, m = {m:,}",
        lambda: ours.fit(X, y).predict_interval(new, alpha=0.1),
        "online-cp",
        peer,
        same_bounds,
        target=5,
    )


def races():
    yield cv_plus(10_000, 10_000)
    yield jackknife_plus(2_000, 2_000)
    yield full_ridge(2_000, 200)
