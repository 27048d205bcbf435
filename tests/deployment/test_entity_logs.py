"""What follows the rows of new entities: their warnings, and the monitor of their log."""

import math
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from deployment.tables import fast, plain, visits
from sklearn.dummy import DummyRegressor
from support import assert_mean_is, run_command

import coverset as cs
from coverset._diagnostics.monitors.entity_bets import RankBets, WindowBets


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
    assert cs.load("watch.cset").entities == 100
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
    return monitor.update(hits.ravel(), entities=who, known=who if known else None)


@pytest.mark.guarantee("entity-runs")
def test_the_bets_on_ranks_are_fair_over_every_order_of_entities():
    def wealth(shares):
        bets = RankBets(tails=(1 / 4, 1 / 2, 1), head_start=1.5)
        return np.exp(bets.bet(np.array(shares), 0))

    paths = np.mean([wealth(one) for one in permutations([0.1, 0.4, 0.7, 1.0])], axis=0)
    assert (np.diff(paths, prepend=1) < 1e-12).all()
    assert paths[3] == pytest.approx(paths[2])  # a rank among four is exactly in each tail


def slow_wealth(payoffs, head_start):
    """A stake is laid at each step on each bet, and rides on all its payoffs from there on."""

    def left(steps):
        return math.log(head_start) / math.log(head_start + steps)

    stakes = [(left(k) - left(k + 1), np.prod(payoffs[k:], axis=0)) for k in range(len(payoffs))]
    return left(len(payoffs)) + sum(stake * gains.mean() for stake, gains in stakes)


def slow_wealths(who, misses, tolerated):
    """Of the bets on first runs, on their ranks, and on the latest window of each size."""
    firsts = {}
    for row, entity in enumerate(who):
        if entity not in firsts or firsts[entity][-1] == row - 1:
            firsts.setdefault(entity, []).append(row)
    shares = [misses[rows].mean() for rows in firsts.values()]
    gains = 2 ** np.array([0.25, 0.5, 1, 1.5, 2.5, 4]) - 1
    on_shares = [(1 + share * gains) / (1 + tolerated * gains) for share in shares]
    ranked = [misses[rows].mean() for rows in firsts.values() if rows[1:]]
    tails, on_ranks = np.array([1 / 40, 1 / 20, 1 / 10]), []
    for count, share in enumerate(ranked, 1):
        rank = np.mean([int(20 * one) >= int(20 * share) for one in ranked[:count]])
        on_ranks.append(0.1 + 0.9 * (share >= (1 + tolerated) / 2) * (rank <= tails) / tails)
    on_windows, stakes = [0.0], np.array([0.1, 0.4, 0.98])
    for size in (one for one in (16, 64, 256) if one <= len(who)):
        rows = slice(((count := len(who) // size) - 1) * size, count * size)
        shares = pd.Series(misses[rows]).groupby(who[rows]).mean()
        payoff = np.prod([1 - stakes + stakes * one / tolerated for one in shares], axis=0).mean()
        on_windows.append(payoff * (1 / math.log2(count + 1) - 1 / math.log2(count + 2)) / 6)
    return slow_wealth(on_shares, 3), slow_wealth(on_ranks, 100), max(on_windows)


@pytest.mark.guarantee("entity-runs")
def test_the_evidence_is_that_of_a_slow_reference(tmp_path):
    """Each kind of bet leads in turn: on ranks, on first runs, and then on windows."""
    rng, leaders = np.random.default_rng(0), set()
    parts = [
        (np.arange(40).repeat(3), rng.random(120) < 0.1),
        (np.arange(40, 44).repeat(2), np.ones(8, bool)),
        (np.arange(44, 74), rng.random(30) < 0.7),
        (rng.integers(70, size=200), rng.random(200) < 0.8),
    ]
    monitor = cs.EntityMonitor()
    for count, (who, misses) in enumerate(parts, 1):
        monitor.update(~misses, entities=who).save(tmp_path / "a.cset")
        monitor = cs.load(tmp_path / "a.cset")
        wealths = slow_wealths(*map(np.hstack, zip(*parts[:count], strict=True)), monitor.tolerated)
        assert monitor.evidence == pytest.approx(max(wealths) / 3)
        leaders.add(np.argmax(wealths))
    assert leaders == {0, 1, 2}


@pytest.mark.guarantee("entity-runs")
def test_a_window_pays_its_stake_on_average_though_its_entities_miss_together():
    count, who = 20_000, np.tile([0, 1, 0, 0], 20_000)
    misses = (np.random.default_rng(0).random((count, 2)) < 0.3)[:, who[:4]].ravel() * 1.0
    ((_, wealth),) = WindowBets(sizes=(4,)).bet(misses, who, 0, 0.3)
    stakes = -np.diff(1 / np.log2(np.arange(2, count + 3)))
    assert_mean_is(np.exp(wealth) / stakes, 1, step=0.1)


@pytest.mark.guarantee("entity-runs")
def test_known_entities_bet_as_their_rows_do_when_taken_in_turn():
    hits = np.random.default_rng(0).random((4, 30)) < 0.6
    monitor = watched(hits, known=True)
    in_turn, _, _ = slow_wealths(np.arange(hits.size), ~hits.T.ravel(), monitor.tolerated)
    assert monitor.evidence == pytest.approx(in_turn / 3)


@pytest.mark.guarantee("entity-runs")
def test_the_stake_on_entities_that_return_is_kept_on_average():
    """Exactly, over every fate of three entities of unequal size, each wholly missed or not."""
    who, mean = np.array([0, 0, 1, 0, 2, 2, 2, 1, 0]), 0.0
    for fates in map(np.array, product([False, True], repeat=3)):
        monitor = cs.EntityMonitor(alpha=0.3, calibration_rows=math.inf)
        for rows in np.split(np.arange(9), [1, 5]):
            monitor.update(fates[who[rows]], entities=who[rows])
        mean += np.where(fates, 0.7, 0.3).prod() * math.exp(monitor._latest[0])
    assert mean == pytest.approx(1)


@pytest.mark.guarantee("entity-runs")
@pytest.mark.parametrize("in_time", [False, True])
def test_false_alarms_at_the_tolerated_rate_are_few_but_do_happen(in_time):
    """Entities of unequal size are wholly missed or not. A bound of 0.9 shows in few logs."""
    rng, alarms = np.random.default_rng(0), []
    settings = {"alpha": 0.2, "false_alarm": 0.9, "calibration_rows": math.inf}
    for _ in range(300):
        who = np.arange(300).repeat(rng.integers(1, 12, 300))
        who = rng.permutation(who) if in_time else who
        hits = (rng.random(300) > 0.2)[who]
        alarms.append(cs.EntityMonitor(**settings).update(hits, entities=who).alarm)
    assert 0.005 < np.mean(alarms) < 0.9 / 3


@pytest.mark.parametrize("in_time", [False, True])
def test_known_entities_count_by_their_rows_though_the_small_ones_are_missed(in_time):
    who = np.arange(60).repeat([100, 2] * 30)
    who = np.random.default_rng(0).permutation(who) if in_time else who
    assert cs.EntityMonitor().update(who % 2 == 0, entities=who).alarm
    assert not cs.EntityMonitor().update(who % 2 == 0, entities=who, known=range(60)).alarm


def test_the_luck_of_most_known_entities_is_not_that_of_all():
    who = np.tile(np.arange(5), 200)
    assert not cs.EntityMonitor().update(who > 1, entities=who, known=range(8)).alarm
    assert cs.EntityMonitor().update(who > 1, entities=who, known=range(5)).alarm


def test_known_entities_raise_no_alarm_by_coming_a_few_at_a_time():
    monitor = cs.EntityMonitor()
    for entity in range(20):
        for _ in range(4):  # its run is cut, too
            monitor.update([entity != 15] * 10, entities=[entity] * 10, known=range(20))
    assert not monitor.alarm
    assert monitor.evidence < 1


@pytest.mark.parametrize(("entities", "status"), [(3, 0), (12, 1)])
def test_a_fall_in_time_is_an_alarm_or_else_a_note(tmp_path, capsys, entities, status):
    log = pd.DataFrame({"who": np.arange(600) % entities, "lower": -1, "upper": 1})
    log.assign(y=2 * (log.index >= 300)).to_csv(path := tmp_path / "log.csv")
    assert run_command(f"monitor {path} -t y --alpha 0.1 --entity who") == status
    assert ("with 3 entities" in capsys.readouterr().err) == (entities == 3)


@pytest.mark.parametrize("known", [False, True])
def test_a_collapse_in_the_last_few_entities_is_caught(known):
    rng, alarms = np.random.default_rng(0), []
    for _ in range(30):
        hits = hits_of(rng, 200, 20, 0.7)
        hits[-5:] = False
        alarms.append(watched(hits, known=known).alarm_at or 0)
    assert np.mean(np.array(alarms) > 195 * 20) >= 0.9


def test_a_log_of_six_entities_raises_the_alarm_if_all_are_missed():
    assert watched(np.zeros((6, 500), bool)).alarm
    assert not watched(np.zeros((3, 500), bool)).alarm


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
    assert cs.load("watch.cset").entities == 200
    log[:3900].to_csv("log.csv")
    assert run_command(f"monitor log.csv {first} --entity none") == 1
