import math

import numpy as np
import pytest
from scipy import stats

import coverset as cs


def chance_within(n, percent, tolerance):
    rank = -(-(n + 1) * percent // 100)
    ends = percent / 100 + np.array([-tolerance, tolerance])
    return np.diff(stats.beta.cdf(ends, rank, n + 1 - rank))[0] if rank <= n else 0


@pytest.mark.parametrize(("percent", "tolerance"), [(90, 0.05), (95, 0.04), (50, 0.1), (99, 0.02)])
def test_the_rows_needed_are_the_fewest_from_which_on_all_suffice(percent, tolerance):
    needed = cs.plan(alpha=1 - percent / 100, tolerance=tolerance, confidence=0.9).rows_needed
    short = [n for n in range(1, 450) if chance_within(n, percent, tolerance) < 0.9]
    assert needed == max(short) + 1


def test_the_spread_is_that_of_real_calibrations():
    scores, plan = np.random.default_rng(0).random((4000, 49)), cs.plan(n=49, confidence=0.8)
    covered = np.array([cs.conformal_quantile(row) for row in scores])
    assert np.quantile(covered, [0.1, 0.9]) == pytest.approx([plan.low, plan.high], abs=0.005)
    assert (abs(covered - 0.9) <= 0.02).mean() == pytest.approx(plan.within_tolerance, abs=0.03)
    assert plan.mean == 0.9


def test_too_few_rows_are_called_so():
    assert "below 9, every interval is unbounded" in str(cs.plan(n=8))


@pytest.mark.parametrize(
    "options", [{"tolerance": 2}, {"confidence": 95}, {"n": 0}, {"n": math.pi}, {"tolerance": 1e-9}]
)
def test_bad_input_is_named(options):
    with pytest.raises(cs.InputError, match=next(iter(options))):
        cs.plan(**options)
