"""Predictive distributions, Venn-Abers and risk control."""

import numpy as np
from harness import Race

import coverset as cs

GRID = np.arange(100) / 100


def binary_cases(rng, n):
    """Labels, and probabilities that rank them well but are overconfident."""
    odds = 2 * rng.normal(size=n)
    chance = 1 / (1 + np.exp(-1.5 * odds))
    return (rng.logistic(size=n) < odds).astype(int), np.column_stack([1 - chance, chance])


def predictive_cdf(n, m, target):
    from crepes import ConformalPredictiveSystem

    rng = np.random.default_rng(0)
    pred, new_pred = rng.normal(size=n), rng.normal(size=m)
    y, new_y = pred + rng.normal(size=n), new_pred + rng.normal(size=m)

    def peer():
        system = ConformalPredictiveSystem().fit(y - pred)
        return system.predict_p(new_pred, new_y, smoothing=False)

    return Race(
        f"Predictive CDF, n = {n:,}, m = {m:,}",
        lambda: cs.calibrate_distribution(y, pred).predict(new_pred).cdf(new_y),
        "crepes",
        peer,
        # crepes counts all of the new row's own share, and coverset half.
        lambda ours, theirs: np.testing.assert_allclose(ours + 0.5 / (n + 1), theirs),
        target,
    )


def venn_abers(n, target):
    from venn_abers import VennAbers

    rng = np.random.default_rng(0)
    (y, proba), (_, new) = binary_cases(rng, n), binary_cases(rng, n)

    def peer():
        calibrator = VennAbers()
        calibrator.fit(proba, y)
        return calibrator.predict_proba(new)

    def agree(ours, theirs):
        pairs = np.column_stack([ours.lower[:, 1], ours.upper[:, 1]])
        np.testing.assert_allclose([ours.proba, pairs], theirs, atol=1e-12)

    return Race(
        f"Venn-Abers, n = m = {n:,}",
        lambda: cs.calibrate_probabilities(y, proba).predict(new),
        "venn-abers",
        peer,
        agree,
        target,
    )


def multilabel_recall(n, labels):
    from mapie.risk_control import MultiLabelClassificationController

    rng = np.random.default_rng(0)
    y, proba = binary_cases(rng, n * labels)
    Y, scores, new = y.reshape(n, -1), proba[:, 1].reshape(n, -1), rng.random((n, labels))
    Y[np.arange(n), scores.argmax(axis=1)] = 1  # MAPIE needs a label in every row

    def ours():
        calibration = cs.calibrate_multilabel(Y, scores)
        return calibration, calibration.predict(new, alpha=0.1).mask

    def peer():
        controller = MultiLabelClassificationController(lambda X: X, predict_params=GRID)
        return controller.calibrate(scores, Y).best_predict_param[0], controller.predict(new)

    def agree(ours, theirs):  # MAPIE stops at the last point of its grid below the exact threshold
        assert GRID[np.searchsorted(GRID, ours[0].threshold(alpha=0.1)) - 1] == theirs[0]
        assert (ours[1] <= theirs[1][:, :, 0]).all()

    return Race(
        f"Multi-label recall, n = m = {n:,}, {labels} labels", ours, "MAPIE", peer, agree, 2
    )


def precision(n):
    from mapie.risk_control import BinaryClassificationController

    rng = np.random.default_rng(0)
    (y, proba), (_, new) = binary_cases(rng, n), binary_cases(rng, n)

    def ours():
        calibration = cs.calibrate_precision(y, proba[:, 1], thresholds=GRID)
        return calibration.predict(new[:, 1], alpha=0.1, delta=0.1).flagged

    def peer():
        controller = BinaryClassificationController(
            lambda X: X, "precision", 0.9, confidence_level=0.9, list_predict_params=GRID
        )
        return controller.calibrate(proba, y).predict(new)

    work = f"Guaranteed precision, n = m = {n:,}, 100 thresholds"
    return Race(work, ours, "MAPIE", peer, np.testing.assert_array_equal, 2)


def races():
    yield predictive_cdf(10_000, 100_000, 100)
    yield predictive_cdf(1000, 1000, 2)
    yield venn_abers(100_000, 5)
    yield venn_abers(1000, 2)
    yield multilabel_recall(1000, 20)
    yield precision(100_000)
    yield precision(2000)
