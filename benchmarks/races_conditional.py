"""The conditional rule against MAPIE's."""

import numpy as np
from harness import Race

import coverset as cs


def race(n: int, m: int, d: int, *, marks: bool = False) -> Race:
    from mapie.conditional_conformal_prediction import ConditionalSplitConformalRegressor
    from sklearn.linear_model import LinearRegression

    rng = np.random.default_rng(0)
    X = (rng.random((n + m, d)) < 0.4).astype(float) if marks else rng.normal(size=(n + m, d))
    y = X.sum(axis=1) + rng.normal(size=n + m) * (1 + abs(X[:, 0]))
    model = LinearRegression().fit(X[:n], X[:n].sum(axis=1))
    pred = model.predict(X)

    def ours():
        calibration = cs.calibrate_intervals(y[:n], pred[:n], features=X[:n])
        return calibration.predict(pred[n:], features=X[n:], alpha=0.1).upper

    def peer():
        wrapper = ConditionalSplitConformalRegressor(
            lambda rows: np.column_stack([np.ones(len(np.atleast_2d(rows))), np.atleast_2d(rows)]),
            model,
        )
        return wrapper.conformalize(X[:n], y[:n]).predict_interval(X[n:])[1][:, 1, 0]

    def agree(mine, theirs):
        np.testing.assert_allclose(mine, theirs, atol=1e-7)

    kind = "overlapping groups" if marks else "features"
    return Race(f"Conditional, n = {n:,}, m = {m:,}, {d} {kind}", ours, "MAPIE", peer, agree, 5)


def races():
    yield race(1000, 200, 4)
    yield race(100, 20, 2)
    yield race(1000, 50, 12)
    yield race(10_000, 200, 4)
