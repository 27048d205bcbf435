"""What follows the rows of new entities: their warnings, and the monitor of their log."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from deployment.tables import fast, plain, visits
from sklearn.dummy import DummyRegressor
from support import run_command

import coverset as cs
from coverset._diagnostics.monitors.entities import RankBets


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
    assert run_command(f"monitor {log} -t y --alpha 0.1") == status


def test_the_entities_of_a_calibration_are_those_of_its_log(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    y = np.random.default_rng(0).normal(size=(2, 100)).repeat(20, axis=1)
    for name, own in zip(("known.csv", "new.csv"), y, strict=True):
        who, dose = np.divmod(np.arange(2000), 20)
        pd.DataFrame({"patient_id": who, "pred": dose, "y": dose + own}).to_csv(name)
    assert run_command("calibrate known.csv -t y --pred pred --entity patient_id -o a.cset") == 0
    assert run_command("predict a.cset new.csv -o log.csv") == 0
    for options in ("-t y --calibration a.cset", ""):
        assert run_command(f"monitor log.csv --state watch.cset {options}") == 0
    assert cs.load("watch.cset").bets == 100
    assert run_command("monitor log.csv -t y") == 1
    assert "--entity 'patient_id'" in capsys.readouterr().err


def test_the_entity_with_the_most_rows_raises_no_alarm_by_itself(tmp_path):
    """It is missed throughout, yet 94% of the log is covered."""
    plain(DummyRegressor()).fit(*visits(100)).save(saved := tmp_path / "model.cset")
    who = np.repeat(np.arange(101), [10] * 50 + [60] + [10] * 50)
    log = pd.DataFrame({"patient": who, "lower": -1, "upper": 1, "y": 2 * (who == 50)})
    log.to_csv(path := tmp_path / "log.csv")
    assert run_command(f"monitor {path} -t y --alpha 0.1 --calibration {saved}") == 0


def hits_of(rng, entities, rows, shared):
    """A row for each entity. Errors correlate by `shared` within it, and a tenth are missed."""
    own, noise = rng.normal(size=(entities, 1)), rng.normal(size=(entities, rows))
    return abs(shared**0.5 * own + (1 - shared) ** 0.5 * noise) < 1.645


def watched(hits, *, known=False):
    who = np.arange(hits.size) // hits.shape[1]
    monitor = cs.EntityMonitor(calibration_rows=100)
    return monitor.update(hits.ravel(), entities=who, known=np.full(hits.size, known))


@pytest.mark.guarantee("entity-runs")
def test_the_bets_on_ranks_are_fair_over_every_order_of_entities():
    def wealth(shares):
        bets = RankBets(tails=(1 / 4, 1 / 2, 1))
        return np.exp(bets.bet(np.array(shares), 0, 1.5))

    paths = np.mean([wealth(one) for one in permutations([0.1, 0.4, 0.7, 1.0])], axis=0)
    assert (np.diff(paths, prepend=1) < 1e-12).all()
    assert paths[3] == pytest.approx(paths[2])  # a rank among four is exactly in each tail


@pytest.mark.guarantee("entity-runs")
def test_entities_that_miss_together_raise_few_false_alarms():
    rng = np.random.default_rng(0)
    logs = [np.repeat(rng.random((30, 1)) > 0.16, 50, axis=1) for _ in range(100)]
    assert np.mean([watched(hits).alarm for hits in logs]) <= 0.025
    assert np.mean([cs.CoverageMonitor().update(hits.ravel()).alarm for hits in logs]) > 0.9


@pytest.mark.parametrize("known", [False, True])
def test_a_collapse_in_the_last_few_entities_is_caught(known):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(30):
        hits = hits_of(rng, 200, 20, 0.7)
        hits[-5:] = False
        alarms.append(watched(hits, known=known).alarm_at or 0)
    assert np.mean(np.array(alarms) > 195 * 20) >= 0.9


def test_few_known_entities_still_show_a_fall_in_their_last_rows():
    hits = hits_of(np.random.default_rng(0), 5, 400, 0.1)
    assert not watched(hits, known=True).alarm
    hits[:, -10:] = False
    assert watched(hits, known=True).alarm


@pytest.mark.parametrize("options", ["--calibration model.cset", "--entity patient"])
def test_later_runs_know_the_entities_from_the_state_alone(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    plain(DummyRegressor()).fit(*visits(100)).save("model.cset")
    hits = hits_of(np.random.default_rng(0), 200, 20, 0.5)
    hits[[120, *range(195, 200)]] = False
    who = [f"p{k:04d}" for k in np.arange(hits.size) // 20 + 100]
    log = pd.DataFrame({"patient": who, "lower": -1, "upper": 1, "y": 2 * ~hits.ravel()})
    first = f"-t y --alpha 0.1 {options}"
    for rows, given, status in [(2000, first, 0), (3900, "", 0), (4000, "", 1)]:
        log[:rows].to_csv("log.csv")
        assert run_command(f"monitor log.csv --state watch.cset {given}") == status
    assert cs.load("watch.cset").bets == 200
    log[:3900].to_csv("log.csv")
    assert run_command(f"monitor log.csv {first} --entity none") == 1
