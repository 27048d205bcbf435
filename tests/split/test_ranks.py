import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ramp, reference_threshold

import coverset as cs
from coverset._core.arrays import count_below
from coverset._core.ranks import read_level, read_rate


@pytest.mark.parametrize(
    ("scores", "alpha", "expected"),
    [
        ([0.5, 1.2, 2.1], 0.25, 2.1),
        ([0.5, 0.8, 1.2, 2.5], 0.2, 2.5),
        (range(19), 0.1, 17),
        (ramp(99)[0], 0.1, 90),
        (ramp(20)[0], 0.1, 19),
        (ramp(9)[0], 0.1, 9),
        (ramp(9)[0], 1 - 0.9, 9),
        (ramp(9)[0], np.float32(0.1), 9),
        (ramp(9)[0], Fraction(1, 10), 9),
        (ramp(9)[0], 0.7, 3),
        (ramp(24)[0], 0.44, 14),
        (ramp(2)[0], 1 / 3, 2),
        (ramp(999)[0], 1 - 0.999, 999),
    ],
)
def test_known_thresholds(scores, alpha, expected):
    assert cs.conformal_quantile(scores, alpha=alpha) == expected
    calibration = cs.calibrate_intervals(list(scores), np.zeros(len(scores)))
    assert expected <= calibration.predict([0], alpha=alpha).upper[0] <= expected * (1 + 1e-12)


def test_too_few_scores_give_infinity_and_name_the_rows_needed():
    with pytest.warns(cs.CoverageWarning, match="at least 9 rows") as caught:
        assert cs.conformal_quantile([0.5, 0.8, 1.2, 2.5], alpha=0.1) == math.inf
    assert caught[0].filename == __file__


def test_scores_on_both_sides_of_zero_keep_their_order():
    scores = [3.0, -0.0, -math.inf, 5e-324, -2.0, 0.0, math.inf, -5e-324, -7.0]
    found = [cs.conformal_quantile(scores, alpha=tenths / 10) for tenths in range(9, 1, -1)]
    assert found == sorted(scores)[:8]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("n", [1, 2, 7, 1000])
def test_a_bisection_in_lockstep_equals_numpys(n, side):
    cells = np.random.default_rng(n).choice([-np.inf, *range(50), np.inf], n + 40_000)
    ordered, values = np.sort(cells[:n]), cells[n:].reshape(-1, 4)
    expected = np.searchsorted(ordered, values, side)
    np.testing.assert_array_equal(count_below(ordered, values, side), expected)


def test_delta():
    with pytest.warns(cs.CoverageWarning, match="at least 22 rows"):
        assert cs.conformal_quantile(ramp(21)[0], alpha=0.1, delta=0.1) == math.inf
    assert cs.conformal_quantile(ramp(22)[0], alpha=0.1, delta=0.1) == 22


@pytest.mark.parametrize(
    ("scores", "alpha", "message"),
    [
        ([], 0.1, "is empty"),
        ([1, math.nan], 0.1, "row 1.*NaN"),
        ([1], 0, "between 0 and 1"),
        ([1], 1, "between 0 and 1"),
        ([1], math.nan, "between 0 and 1"),
        ([1], 90, r"use 0\.1\b"),
        ([1], "0.1", "must be a number"),
        ([1], [], "empty list"),
    ],
)
def test_bad_input(scores, alpha, message):
    with pytest.raises(ValueError, match=message):
        cs.conformal_quantile(scores, alpha=alpha)


@pytest.mark.filterwarnings("ignore::coverset.CoverageWarning")
@given(st.lists(st.integers(-5, 5), min_size=1, max_size=40), st.integers(1, 999))
def test_agrees_with_the_definition(scores, thousandths):
    alpha = thousandths / 1000
    assert cs.conformal_quantile(scores, alpha=alpha) == reference_threshold(scores, alpha)


@given(st.fractions(Fraction(1, 10_000), Fraction(9_999, 10_000), max_denominator=10_000))
def test_a_level_is_read_as_the_fraction_that_was_meant(alpha):
    assert read_rate("alpha", float(alpha)) == alpha
    assert read_rate("alpha", 1 - float(1 - alpha)) == alpha


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 99))
def test_the_delta_rank_agrees_with_the_binomial_tail(n, tenths, hundredths):
    alpha, delta = Fraction(tenths, 10), Fraction(hundredths, 100)

    def tail(k):
        return sum(math.comb(n, j) * (1 - alpha) ** j * alpha ** (n - j) for j in range(k, n + 1))

    expected = min(k for k in range(1, n + 2) if tail(k) <= delta)
    assert read_level(alpha, delta).rank(n) == expected


def test_the_delta_rank_is_exact_on_a_tie():
    assert read_level(0.1, 0.81).rank(2) == 2
    assert read_level(0.5, 0.125).rank(3) == 3


@pytest.mark.parametrize("shape", ["noise", "sorted", "tied", "periodic", "infinite"])
@pytest.mark.parametrize(("n", "period"), [(100_000, 24), (300_000, 61)])
def test_selection_among_many_scores_equals_sorting(shape, n, period):
    noise = np.random.default_rng(0).normal(size=n)
    scores = {
        "noise": noise,
        "sorted": np.sort(noise),
        "tied": noise.round(),
        "periodic": noise + 100 * (np.arange(n) % period == 0),  # fools a strided sample
        "infinite": np.where(abs(noise) > 1, noise * np.inf, noise),
    }[shape]
    ordered = np.sort(scores)
    for alpha in (0.00001, 0.001, 0.1, 0.5, 0.99999):
        rank = math.ceil((n + 1) * (1 - Fraction(str(alpha))))
        assert cs.conformal_quantile(scores, alpha=alpha) == ordered[rank - 1]
