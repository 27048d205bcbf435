"""The shape of the bands on small tables, and their reach on far rows."""

import numpy as np
import pytest

import coverset as cs
from coverset._core.holdout import Holdout
from coverset._models.network import Networks
from coverset._models.regressor import BuiltinRegressor


def test_few_rows_learn_which_way_each_ones_tail_lies():
    rng = np.random.default_rng(0)
    x = rng.choice([-1.0, 1.0], 700)
    y = 10 * x + x * rng.exponential(size=700) ** 1.5
    found = cs.ConformalRegressor(effort="fast").fit(x[:, None], y).predict_interval([[-1], [1]])
    down, up = (found.upper - found.prediction) / (found.prediction - found.lower)
    assert down < 0.7
    assert up > 1.4
    # Only their own targets tell the rows of one x apart, which must not mislead the spread.
    assert found.width[0] == pytest.approx(found.width[1], rel=0.3)


def test_a_network_stays_near_its_outputs_in_training():
    x = np.random.default_rng(0).normal(size=(200, 1))

    def loss(outputs, rows):
        return float(((outputs - x[rows]) ** 2).mean()), outputs - x[rows]

    network, _ = Networks.fit(x, loss, Holdout(200, 0).folds(2), [16, 1], 200, 0.06, 0)
    near, far = network.predict(np.array([[1.0], [1e6]]))[:, 0]
    assert abs(near - 1) < 0.2
    assert 2 < far < 1.5 * x.max()


def test_a_network_that_is_refitted_for_later_dates_says_nothing_of_its_own_errors():
    """It has seen every period, so it would be surer than the backtests' networks were."""
    X = np.random.default_rng(0).normal(size=(300, 2))
    for times, count in ((None, 1), (np.arange(300.0), 0)):
        model = BuiltinRegressor().fit(X, X[:, 0] ** 2, holdout=Holdout(300, 0, times=times))
        assert next(model.member_outputs(X[:5])).asides.shape == (5, count)
