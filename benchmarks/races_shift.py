"""Weighted thresholds, single online steps and the test martingale, against their peers."""

from itertools import count

import numpy as np
from harness import Race

import coverset as cs


def weighted(rows: int, target: float) -> Race:
    from crepes_weighted import ConformalRegressor

    rng = np.random.default_rng(0)
    y, pred, new_pred = rng.normal(size=(3, rows))
    weights, new_weights = rng.lognormal(0, 0.5, (2, rows))

    def ours():
        calibration = cs.calibrate_intervals(y, pred, weights=weights)
        return calibration.predict(new_pred, alpha=0.1, weights=new_weights)

    def peer():
        fitted = ConformalRegressor().fit(y - pred, likelihood_ratios=weights)
        return fitted.predict(new_pred, likelihood_ratios=new_weights, confidence=0.9)

    def agree(intervals, bounds):
        # The peer stops one score short of the weighted quantile, on the wide side.
        scores = np.sort(abs(y - pred))
        next_up = scores[np.searchsorted(scores, intervals.width / 2 + 1e-9)]
        np.testing.assert_allclose(np.c_[new_pred - next_up, new_pred + next_up], bounds, atol=1e-9)

    return Race(f"Weighted, n = m = {rows:,}", ours, "crepes-weighted", peer, agree, target)


def single_steps(method: str, target: float, steps: int = 1000, past: int = 1000) -> Race:
    """A step predicts one row, then learns its truth.

    Both sides are calibrated before the clock starts. Only MAPIE's time has the model's calls.
    """
    from mapie.regression import TimeSeriesRegressor
    from sklearn.linear_model import Ridge

    rng = np.random.default_rng(0)
    X = rng.normal(size=(2 * past + steps, 5))
    y = X.sum(axis=1) + rng.normal(size=len(X))
    model = Ridge().fit(X[:past], y[:past])
    pred, known, live = model.predict(X), slice(past, 2 * past), range(2 * past, len(X))
    settings = {"step": 0.005} if method == "aci" else {}
    stream = cs.OnlineIntervals(method=method, **settings).calibrate(y[known], pred[known])
    mapie = TimeSeriesRegressor(model, method="aci", cv="prefit").fit(X[known], y[known])
    ids = count()

    def ours():
        widths = []
        for t, id in zip(live, ids, strict=False):
            intervals = stream.predict(pred[t], id=id)
            widths.append(intervals.upper[0] - intervals.lower[0])
            stream.update(id, y[t])
        return widths

    def peer():
        widths = []
        for t in live:
            row = X[t : t + 1]
            _, bounds = mapie.predict(row, confidence_level=0.9, allow_infinite_bounds=True)
            widths.append(bounds[0, 1, 0] - bounds[0, 0, 0])
            mapie.adapt_conformal_inference(row, y[t : t + 1], gamma=0.005, confidence_level=0.9)
        return widths

    def agree(our_widths, their_widths):
        # MAPIE never renews its scores and takes two signed tails, so the paths only run close.
        np.testing.assert_allclose(np.mean(our_widths), np.mean(their_widths), rtol=0.05)

    work = f"Online, {steps:,} single steps, method {method}"
    return Race(work, ours, "MAPIE ACI", peer, agree, target)


def jumper(steps: int) -> Race:
    from crepes.martingales import SimpleJumper

    p_values = np.random.default_rng(0).random(steps)

    def ours():
        return cs.ExchangeabilityMonitor(betting="jumper").update_p_values(p_values)

    def agree(monitor, wealth):
        ends, peaks = monitor.history()
        expected = np.maximum.reduceat(wealth, np.r_[0, ends[:-1]])
        held = expected > 1e-290  # the peer's wealth underflows on a long, quiet stream
        np.testing.assert_allclose(peaks[held], np.log(expected[held]), atol=1e-8)

    work = f"Jumper martingale, {steps:,} steps"
    return Race(work, ours, "crepes", lambda: SimpleJumper().apply(p_values), agree, 10)


def races():
    # A target of 1 marks a race that only has to be won.
    yield from (weighted(1_000, 2), weighted(10_000, 1_000))
    yield from (single_steps("aci", 30), single_steps("auto", 2))
    yield from (jumper(10_000), jumper(100_000))
