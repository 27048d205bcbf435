"""What follows the rows of new entities: their warnings, and the monitor of their log."""

import numpy as np
import pandas as pd
import pytest
from deployment.tables import fast, plain, visits
from sklearn.dummy import DummyRegressor
from support import run_command

import coverset as cs


def test_a_second_code_of_new_entities_is_no_unknown_category():
    def coded(X):
        return X.assign(chart="c" + X.patient, sex=np.where(X.age % 2, "f", "m"))

    X, y = visits()
    model, new = fast(entity="patient").fit(coded(X), y), coded(visits(3, 1, first=100)[0])
    model.predict_interval(new)
    with pytest.warns(cs.CoverageWarning, match="'sex' in 18 of 18"):
        model.predict_interval(new.assign(sex="fem"))
    with pytest.warns(cs.CoverageWarning, match="'chart' in 6 of 6"):
        model.predict_interval(coded(X[:6]).assign(chart="lost"))


@pytest.mark.parametrize(("shift", "status"), [(0, 0), (5, 1)])
def test_a_log_in_order_of_entity_raises_the_alarm_only_if_coverage_falls(tmp_path, shift, status):
    model, (X, y) = fast().fit(*visits(100)), visits(80, 1, first=100, each=30)
    intervals = model.predict_interval(X)
    assert cs.CoverageMonitor.of(intervals.guarantee).update(intervals.contains(y)).alarm
    model.save(saved := tmp_path / "model.cset")
    X.assign(y=y + shift).join(intervals.to_frame()).to_csv(log := tmp_path / "log.csv")
    assert run_command(f"monitor {log} -t y --alpha 0.1 --calibration {saved}") == status


def test_the_entity_with_the_most_rows_raises_no_alarm_by_itself(tmp_path):
    """It is missed throughout, yet 94% of the log is covered."""
    plain(DummyRegressor()).fit(*visits(100)).save(saved := tmp_path / "model.cset")
    who = np.repeat(np.arange(101), [10] * 50 + [60] + [10] * 50)
    log = pd.DataFrame({"patient": who, "lower": -1, "upper": 1, "y": 2 * (who == 50)})
    log.to_csv(path := tmp_path / "log.csv")
    assert run_command(f"monitor {path} -t y --alpha 0.1 --calibration {saved}") == 0
