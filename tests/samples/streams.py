"""Samples of streams and monitors."""

import numpy as np

import coverset as cs
from samples.data import ABC, bounds, label, pred, proba, y


def stream(**settings):
    made = cs.OnlineIntervals(**settings).calibrate(y[:60], pred[:60])
    made.predict(0.5, id="waiting")
    return made


def go_on(saved):
    saved.update("waiting", 9.0)
    return bounds(saved.predict(0.5, id="next"))


SAMPLES = {
    **{
        f"online-{method}": (lambda method=method: stream(method=method), go_on)
        for method in ("auto", "aci", "dtaci", "pid", "rolling")
    },
    "online-panel": (
        lambda: cs.OnlineIntervals().calibrate(y, pred, series=np.arange(len(y)) % 20),
        lambda saved: bounds(saved.predict(0.5, id=1, series=3)),
    ),
    "online-sets": (
        lambda: cs.OnlineSets(classes=ABC).calibrate(label, proba),
        lambda saved: saved.predict(proba[0], id=1).mask,
    ),
    "coverage-monitor": (
        lambda: cs.CoverageMonitor(calibration_rows=500).update(y < 3),
        lambda saved: [saved.update([False]).alarm for _ in range(20)],
    ),
    "entity-monitor": (
        lambda: cs.EntityMonitor().update(y < 3, entities=np.arange(len(y)) // 2),
        lambda saved: [saved.update([0] * 3, entities=[k, ~k, ~k]).log_evidence for k in range(9)],
    ),
    "exchangeability-monitor": (
        lambda: cs.ExchangeabilityMonitor(y[:60]).update(y[60:]),
        lambda saved: [saved.update([9.0 + k]).alarm for k in range(20)],
    ),
}
