import numpy as np
import pytest

import coverset as cs

pytestmark = pytest.mark.filterwarnings("ignore::coverset.CoverageWarning")


def test_a_cold_start_with_late_truths_covers():
    y = np.random.default_rng(0).normal(size=(20, 400))
    covered = [
        cs.OnlineIntervals().replay(row, 0 * row, delay=100).contains(row)[130:] for row in y
    ]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.04)


def test_pid_stays_bounded_with_late_truths():
    y = np.random.default_rng(1).normal(size=4000)
    width = cs.OnlineIntervals(method="pid").replay(y, 0 * y, delay=500).width
    # It overshoots by at most 500 late steps of 0.05 of a spread under 2, on each side.
    assert np.median(width) < 2 * 500 * 0.05 * 2


def test_a_long_run_guarantee_cannot_be_monitored():
    with pytest.raises(ValueError, match="long run alone"):
        cs.CoverageMonitor.of(cs.OnlineIntervals().guarantee)
