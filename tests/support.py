"""Helpers that every family of tests shares."""

import math
import shlex
from bisect import bisect_right
from fractions import Fraction

import numpy as np


def ramp(n):
    """Truths 1, 2, ..., n and predictions of 0, so that the threshold is its own rank."""
    return np.arange(1.0, n + 1), np.zeros(n)


def reference_threshold(scores, alpha):
    """The definition: the least score that is at or above a share 1 - alpha of n + 1 scores."""
    needed = (1 - Fraction(str(alpha))) * (len(scores) + 1)
    in_order = sorted(scores)
    enough = [t for t in in_order if bisect_right(in_order, t) >= needed]  # how many are at most t
    return min(enough, default=math.inf)


def reference_sequence(errors, rows, alpha, delta, stride=1):
    """The steps that pass the fallback procedure, one binomial test at a time."""
    from scipy.stats import binom

    last = len(rows) - 2
    first = np.clip(math.ceil(math.log(delta**2) / math.log(1 - alpha)) / stride, 1, last)
    starts = np.geomspace(first, last, 1 + round(math.log(last / first, 3))).round()
    shares = np.arange(1, len(starts) + 1) ** -1.5
    passed, budget = [], 0
    for step, p_value in enumerate(binom.cdf(errors, rows, alpha)):
        passed += [step] * bool(budget and p_value <= budget)
        budget *= p_value <= budget
        budget += delta * shares[starts == step].sum() / shares.sum()
        budget *= p_value <= budget
    return passed


def assert_mean_is(trials, expected, *, step):
    """The mean of independent trials is `expected`, and clearly not `expected` +- `step`.

    With `step` the coverage of one rank, 1 / (n + 1), a rank that is off by one fails.
    """
    trials = np.asarray(trials, dtype=float)
    allowed = 4 * trials.std(ddof=1) / math.sqrt(len(trials))
    assert allowed < step / 2, f"too few trials to see one rank: {allowed:.4f} vs {step:.4f}"
    assert abs(trials.mean() - expected) <= allowed, (trials.mean(), expected, allowed)


def draw_labels(rng, proba):
    """A column for each row, drawn with that row's probabilities."""
    below = np.cumsum(proba, axis=-1) < rng.random((*proba.shape[:-1], 1))
    return np.minimum(below.sum(axis=-1), proba.shape[-1] - 1)


def run_command(line):
    """Run `coverset` with these arguments in this process, and return its exit status."""
    from coverset.cli.app import main

    try:
        main(shlex.split(line))
    except SystemExit as exit:
        return exit.code
    return 0
