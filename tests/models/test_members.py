"""Each member against an independent reference."""

import pickle
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern

from coverset._core.holdout import Holdout, held_rows
from coverset._models import kernel, network
from coverset._models.boosting import BoostedTrees
from coverset._models.kernel import Covariance
from coverset._models.linear import LinearMember
from coverset._models.process import LocalProcess, _best_fit
from coverset._models.scaling import FeatureScaler
from coverset._models.target import TargetScale, choose_scale
from coverset._scores.bands import NestedBands
from coverset._scores.support import learn_support


def table(rows, width=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, width)).astype(np.float32)
    return X, np.sin(2 * X[:, :1]) + 0.1 * rng.normal(size=(rows, 1)), rng


def assert_is_gradient(loss, values, gradients):
    for value, gradient in zip(values, gradients, strict=True):
        for place in np.ndindex(value.shape):
            value[place] += 1e-5
            above = loss()
            value[place] -= 2e-5
            slope = (above - loss()) / 2e-5
            value[place] += 1e-5
            assert gradient[place] == pytest.approx(slope, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize(
    ("classes", "leaves"), [(1, 2), (1, 8), (1, 9), (3, 31), (1, 64), (1, 65), (3, 65)]
)
def test_trees_as_arrays_predict_as_lightgbm_does(classes, leaves):
    X, y, _ = table(400)
    settings = {"verbose": -1, "num_threads": 1, "num_leaves": leaves, "min_data_in_leaf": 1}
    if classes > 1:
        settings, y = settings | {"objective": "multiclass", "num_class": 3}, np.digitize(y, [0, 9])
    boosters = [lightgbm.train(settings, lightgbm.Dataset(X[k::2], y[k::2, 0]), 9) for k in (0, 1)]
    trees = BoostedTrees.from_texts([booster.model_to_string() for booster in boosters], classes)
    cuts = trees.threshold[abs(trees.threshold) > 1e-30]  # LightGBM reads 1e-35 as 0
    on_the_cuts = np.repeat(cuts[:, None], 3, axis=1)
    X = np.vstack([X, on_the_cuts, np.nextafter(on_the_cuts, np.float32(9))])
    expected = np.mean([booster.predict(X, raw_score=True) for booster in boosters], axis=0)
    np.testing.assert_allclose(trees.predict(X), expected.reshape(len(X), -1), atol=1e-5)
    if classes == 1:  # both ways to find a leaf are tried
        assert (trees._masks is None) == (leaves > 64)


def test_a_lone_row_gets_the_normal_scores_of_a_batch():
    X, _, rng = table(300, 4)
    X[:, 1], X[:, 2], X[::3, 3] = X[:, 1] > 0, 7, np.nan
    scaler = FeatureScaler.learn(X)
    new = np.vstack([X, 3 * X, np.where(rng.random(X.shape) < 0.5, np.nan, X)])
    alone = np.concatenate([scaler.views(row[None]) for row in new], axis=1)
    np.testing.assert_allclose(alone, scaler.views(new), rtol=0, atol=1e-14)


def test_trees_learn_from_missing_values_and_damage_raises():
    X, _, _ = table(200)
    X[::2, 0] = np.nan
    y, folds = np.isnan(X[:, 0]) * 1.0, Holdout(200).folds(2)
    trees, held_out, _ = BoostedTrees.fit(X, y, None, folds, 20, {"learning_rate": 0.5})
    assert np.abs(held_out[:, 0] - y[held_rows(folds)]).max() < 0.01
    assert np.abs(trees.predict(X)[:, 0] - y).max() < 0.01
    assert len(pickle.dumps(trees)) == len(pickle.dumps(replace(trees)))  # one has its masks
    assert (pickle.loads(pickle.dumps(trees)).predict(X) == trees.predict(X)).all()
    with pytest.raises(ValueError, match="loop"):
        replace(trees, children=np.zeros_like(trees.children))
    with pytest.raises(IndexError):
        replace(trees, feature=trees.feature + 10**6).predict(X)


@pytest.mark.parametrize(("rows", "width"), [(30, 3), (12, 20)])
def test_ridge_leaves_one_out_as_a_refit_would(rows, width):
    X, y, rng = table(rows, width)
    weights = rng.uniform(0.5, 2, rows)
    model, left_out = LinearMember.fit(X, y, weights)
    design = np.column_stack([np.ones(rows), X / X.std(axis=0, dtype=float)])
    # The normal equations give back the penalty that was chosen.
    pull = design[:, 1] @ (weights * (y - model.predict(X))[:, 0])
    penalty = pull / (model.slopes[0, 0] * X[:, 0].std(dtype=float)) * np.diag([0] + [1] * width)
    for row in range(rows):
        kept = design.T * weights * (np.arange(rows) != row)
        refit = design[row] @ np.linalg.solve(kept @ design + penalty, kept @ y)
        assert left_out[row] == pytest.approx(refit, abs=1e-4)


@pytest.mark.parametrize("outputs", [1, 3])
def test_the_covariance_is_matern_and_its_gradients_are_its_likelihoods(outputs):
    rng = np.random.default_rng(0)
    views, y = rng.normal(size=(2, 15, 2)), rng.normal(size=(15, outputs))
    values = [rng.normal(0, 0.3, shape) for shape in ((2, 2, 2), (2, 2, 2), 3)]
    covariance = Covariance(*values)

    def loss():
        points = covariance.embed(views)
        total = covariance.between(points, points) + covariance.noise * np.eye(15)
        fit = np.vdot(y, np.linalg.solve(total, y)) / outputs
        fit = (kernel._TAIL + 15) * np.log(kernel._TAIL + fit) if outputs == 1 else fit
        return (np.linalg.slogdet(total)[1] + fit) / 2

    assert_is_gradient(loss, values, covariance.gradients(views, y, share=0))
    points, (smooth, rough, _) = covariance.embed(views), np.exp(values[2])
    first, second = points[..., :-2]
    expected = smooth * Matern(5**0.5, nu=2.5)(first) + rough * Matern(nu=0.5)(second)
    np.testing.assert_allclose(covariance.between(points, points), expected, atol=2e-3)


@pytest.mark.parametrize("cell_rows", [60, 400])
def test_the_process_never_sees_a_rows_own_target(cell_rows):
    X, y, _ = table(240)

    def fit(y):
        rng = np.random.default_rng(0)
        return LocalProcess.fit(X, y, np.ones(240), np.arange(100, 240), 40, cell_rows, rng, 40)

    model, left_out, around = fit(y)
    assert (len(model.cells) > 1) == (cell_rows == 60)
    assert (y - left_out).std() < 0.15
    assert (y - model.predict(X + 0.001, False)[0]).std() < 0.12
    y[0] += 50
    _, moved, moved_around = fit(y)
    assert moved[0] == pytest.approx(left_out[0], abs=1e-6)
    assert (moved_around[0] == around[0]).all()
    assert np.abs(moved - left_out).max() > 1


def test_the_networks_gradients_are_its_losses():
    X, y, rng = table(7)
    rows = np.array([[0, 1, 2, 3], [3, 4, 5, 6]])
    X = X.astype(float)[rows]
    layers = [rng.normal(size=layer.shape) for layer in network._initial(2, [3, 4, 2, 1], rng)]

    def loss(outputs, rows):
        return ((outputs - y[rows]) ** 2).mean(), outputs - y[rows]  # two members' halves

    gradients = network._gradients(layers, X, loss, rows)
    assert_is_gradient(lambda: loss(network._forward(layers, X)[0][-1], rows)[0], layers, gradients)


@pytest.mark.parametrize("power", [0.0, 0.5, 1.0])
def test_a_target_scale_rises_and_inverts_on_the_whole_line(power):
    y = np.linspace(-50, 900, 99)
    scale = TargetScale(power, 1.0, 3.0).standardized(y)
    assert (np.diff(scale.forward(y)) > 0).all()
    assert scale.backward(scale.forward(y)) == pytest.approx(y)


def test_a_log_is_taken_only_where_it_helps():
    X, _, rng = table(300)
    noise = 0.1 * rng.normal(size=300)
    assert choose_scale(X, np.exp(4 + X.sum(axis=1) + noise), Holdout(300)).power == 0
    assert choose_scale(np.exp(X), 5 + np.exp(X).sum(axis=1) + noise, Holdout(300)).power == 1


def test_no_scale_is_centred_on_a_median_that_many_targets_lie_far_below():
    even = np.linspace(-1, 1, 300)
    x = np.where(even < 0, even / 2, even / 2 + 3 * even**8)
    X = x[:, None].astype(np.float32)
    y = 0.66 + np.sign(x) * np.expm1(abs(x))  # which that scale would make straight
    assert choose_scale(X, y + 10, Holdout(300)).power == 0
    assert choose_scale(X, y + 10, Holdout(300)).origin > 10
    assert choose_scale(X, y, Holdout(300)).origin == 0


def test_limits_are_learnt_only_from_evidence():
    y = np.random.default_rng(0).normal(size=200)
    assert learn_support(y) == NestedBands()
    assert learn_support(np.exp(y)) == NestedBands(floor=0)
    assert learn_support(np.clip(y, -1, 1).round()) == NestedBands(-1, 1, whole=True)
    assert learn_support(np.arange(5.0)) == NestedBands()


@pytest.mark.parametrize(("noise", "variance"), [(0.01, 1e-4), (1.0, 1.0)])
def test_a_cell_takes_the_noise_that_its_rows_show(noise, variance):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 20, size=(120, 1))
    similar, y = np.exp(-((x - x.T) ** 2)), np.sin(x) + noise * rng.normal(size=x.shape)
    found = _best_fit(similar, np.outer([1e-4, 1.0], np.ones(len(x))), y).precision
    np.testing.assert_allclose(found @ (similar + variance * np.eye(120)), np.eye(120), atol=1e-6)
