"""How often an audit of sound answers of each kind raises a finding. It promises at most 5%."""

import argparse
import warnings

import numpy as np

import coverset as cs


def binary(rng, n: int, share: float):
    """Labels, and a score whose law within each class does not depend on `share`."""
    y = (rng.random(n) < share).astype(int)
    return y, rng.beta(2 + 2 * y, 4 - 2 * y)


def per_class(rng):
    (y, chance), (new_y, new) = binary(rng, 1000, 0.03), binary(rng, 4000, 0.5)
    calibration = cs.calibrate_sets(y, np.c_[1 - chance, chance], per_class=True)
    return calibration.predict(np.c_[1 - new, new]), new_y


def groups(rng):
    known, new = rng.random(1000) < 0.03, rng.random(4000) < 0.5
    calibration = cs.calibrate_intervals(rng.normal(size=1000), np.zeros(1000), groups=known)
    return calibration.predict(np.zeros(4000), groups=new), rng.normal(size=4000), new


def flags(calibrate, **level):
    def run(rng):
        (y, score), (new_y, new) = binary(rng, 1000, 0.3), binary(rng, 8000, 0.3)
        return calibrate(y, score).predict(new, **level), new_y

    return run


def outliers(share: float, shift: float):
    def run(rng):
        y = rng.random(4000) < share
        calibration = cs.calibrate_outliers(rng.normal(size=1000))
        return calibration.predict(rng.normal(shift * y), alpha=0.2), y

    return run


def answers(rng):
    """Every answer is right 80% of the time, so the promise is met with nothing to spare."""
    chance = rng.uniform(0.5, 1, 9000)
    y, proba = (rng.random(9000) < 0.8).astype(int), np.c_[1 - chance, chance]
    calibration = cs.calibrate_abstention(y[:1000], proba[:1000])
    return calibration.predict(proba[1000:], alpha=0.23), y[1000:]


def boxes(rng):
    Y = rng.normal(size=(4200, 3))
    return cs.calibrate_boxes(Y[:200], 0 * Y[:200]).predict(0 * Y[200:]), Y[200:]


def multilabel(per_class: bool):
    def run(rng):
        Y = rng.random((4300, 4)) < [0.9, 0.3, 0.1, 0.1]
        scores = rng.normal(Y)
        calibration = cs.calibrate_multilabel(Y[:300], scores[:300], per_class=per_class)
        return calibration.predict(scores[300:]), Y[300:]

    return run


def risk(rng):
    losses = np.clip(rng.exponential(0.3, (4200, 1)) * np.linspace(0, 1, 100), 0, 1)
    return cs.calibrate_risk(losses[:200]).predict(losses[200:]), losses[200:]


def distribution(rng):
    calibration = cs.calibrate_distribution(rng.normal(size=199), np.zeros(199))
    return calibration.predict(np.zeros(4000)), rng.normal(size=4000)


def probabilities(classes: int, rows: int):
    def run(rng):
        proba = rng.dirichlet([0.5] * classes, rows + 4000)
        y = (proba.cumsum(axis=1) < rng.random((len(proba), 1))).sum(axis=1)
        return cs.calibrate_probabilities(y[:rows], proba[:rows]).predict(proba[rows:]), y[rows:]

    return run


KINDS = {
    "Sets by class: 3% positives calibrate, 50% are audited": per_class,
    "Intervals by group, likewise": groups,
    "Recall": flags(cs.calibrate_recall),
    "Precision": flags(cs.calibrate_precision, alpha=0.2),
    "Outliers, a tenth of the rows": outliers(0.1, 3),
    "Outliers, a hundredth": outliers(0.01, 4),
    "Outliers, none": outliers(0, 0),
    "Abstention": answers,
    "Boxes": boxes,
    "Multilabel sets": multilabel(False),
    "Multilabel sets by class": multilabel(True),
    "General risk": risk,
    "Distributions": distribution,
    "Probabilities of 2 classes": probabilities(2, 300),
    "Probabilities of 20 classes": probabilities(20, 1000),
}


def findings(rng, make) -> list[str]:
    """Those of one audit, with five features of noise. An answer about no rows has none."""
    result, y, *by = make(rng)
    if np.isnan(result.losses(y)).all():
        return []
    report = cs.audit(result, y, rng.normal(size=(len(y), 5)), by=by[0] if by else None)
    return [finding.where for finding in report.findings]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs, rng = parser.parse_args().runs, np.random.default_rng(0)
    warnings.simplefilter("ignore", cs.CoverageWarning)
    print("| Sound answers | Audits with a finding |\n| --- | --- |")
    for name, make in KINDS.items():
        count = sum(bool(findings(rng, make)) for _ in range(runs))
        print(f"| {name} | {count} of {runs} |", flush=True)
