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
    found = cs.OnlineIntervals(method="pid").replay(y, 0 * y, delay=500)
    assert np.median(found.width[1000:]) < 2 * 3.3  # the right width is 3.3


def test_a_long_run_guarantee_cannot_be_monitored():
    with pytest.raises(ValueError, match="long run alone"):
        cs.CoverageMonitor.of(cs.OnlineIntervals().guarantee)
