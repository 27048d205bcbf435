"""The local variance, skew and error that a process with no rows gives to the spread."""

import numpy as np

import coverset as cs
from coverset._models.moments import left_out_moments
from coverset._models.process import VARIANCES, SparseProcess


def test_left_out_moments_are_those_of_refits_without_the_row():
    rng = np.random.default_rng(0)
    x, y = rng.random(12), rng.exponential(size=12)
    covariance = np.exp(-3 * abs(x - x[:, None])) + np.diag(rng.uniform(0.05, 0.3, 12))

    def weights(row, others):
        return np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, row])

    def error(row, among):
        others = among[among != row]
        return abs(y[row] - weights(row, others) @ y[others])

    def expected(row):
        others = np.delete(np.arange(12), row)
        own = weights(row, others)
        mean, square, cube = (own @ y[others] ** power for power in (1, 2, 3))
        errors = [error(one, others) for one in others]
        return square - mean**2, cube - 3 * mean * square + 2 * mean**3, own @ errors

    rows = np.array([7, 0, 3])
    own = np.array([np.insert(weights(row, np.delete(np.arange(12), row)), row, 0) for row in rows])
    found = left_out_moments(own, np.linalg.inv(covariance), y[:, None], rows)
    np.testing.assert_allclose(found, [expected(row) for row in rows], rtol=1e-9)


def test_new_rows_get_moments_like_the_left_out_ones():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1_400, 2)).astype(np.float32)
    noise = (X[:, :1] > 0) * ((rng.random((1_400, 1)) < 0.2) - 0.2)
    y, seen = np.sin(3 * X[:, 1:]) + noise, noise[:700][X[:700, 0] > 0.3]
    known = X[:700], y[:700], np.ones(700), slice(None)
    model, _, left_out = SparseProcess.fit(*known, 30, 200, rng, 40)
    assert len(model.cells) > 3
    for around, x in (left_out, X[:700, 0]), (model.predict(X[700:], True)[1], X[700:, 0]):
        noisy, calm = (around[side * x > 0.3, VARIANCES:].mean(axis=0) for side in (1, -1))
        np.testing.assert_allclose(noisy, np.mean([seen**2, seen**3, abs(seen)], (1, 2)), rtol=0.3)
        assert (abs(calm) < noisy / 2).all()


def test_a_saved_model_keeps_its_moments(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(260, 2))
    y = X[:, 0] + abs(X[:, 1]) * rng.normal(size=260)
    model = cs.ConformalRegressor(effort="fast").fit(X[:240], y[:240])
    model.save(tmp_path / "model.cset")
    loaded = cs.load(tmp_path / "model.cset")
    alone = [loaded.predict_interval(row[None]).upper[0] for row in X[240:]]
    np.testing.assert_allclose(alone, model.predict_interval(X[240:]).upper, rtol=1e-8)
