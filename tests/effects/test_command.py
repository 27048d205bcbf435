import json

import numpy as np
import pandas as pd
import pytest
from support import run_command

import coverset as cs


@pytest.fixture
def trial(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"arm": rng.choice(["A", "B"], 200), "site": np.arange(200) // 5})
    rows["spend"] = 2.0 * (rows.arm == "B") + rng.normal(size=200)
    rows = rows.assign(bought=np.where(rows.spend > 1, "yes", "no"), half=rows.site % 2, chance=0.5)
    monkeypatch.chdir(tmp_path)
    rows.to_csv("trial.csv", index=False)
    return rows


def test_it_gives_the_figures_of_the_function(trial, capsys, tmp_path):
    line = "effect trial.csv -t spend --treatment ARM --treated b --drop bought,site,half"
    assert run_command(f"{line} --entity site --by half --propensity chance --json") == 0
    options = {"treated": "B", "entities": trial.site, "groups": trial.half, "propensity": 0.5}
    expected = cs.average_effect(None, trial.spend, treatment=trial.arm, **options)
    printed = json.loads(capsys.readouterr().out)
    assert printed["sentence"] == expected.sentence
    assert printed["groups"][1] == pytest.approx(expected.to_dict()["groups"][1])
    assert run_command(f"{line} --propensity chance --html page.html") == 0
    sentence = capsys.readouterr().out.splitlines()[0]
    assert sentence.startswith("Setting arm to B rather than A raises spend by")
    assert sentence in (tmp_path / "page.html").read_text()


def test_an_outcome_in_words_is_a_chance(trial, capsys):
    line = "effect trial.csv -t bought --treatment arm --treated B --drop spend,site,half,chance"
    for option, words in (
        ("", "raises the chance that bought is yes"),
        ("--positive no", "lowers"),
    ):
        assert run_command(f"{line} {option}") == 0
        assert words in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-t spend --treatment arm", "--treated must say which of"),
        ("-t spend --treatment spend", "same column"),
        ("-t arm --treatment bought", "--positive"),
        ("-t half --treatment bought --drop arm", "away in the column 'spend'"),
        ("-t spend --treatment half --drop bought", "give it as --entity"),
        ("-t spend --treatment arm --html trial.csv", "also an input"),
    ],
)
def test_mistakes_are_one_line(trial, capsys, options, message):
    assert run_command(f"effect trial.csv {options}") == 2
    assert message in capsys.readouterr().err


def test_groups_are_adjusted_for_though_they_are_dropped(trial, capsys):
    is_treated = np.arange(200) % 5 < 1 + 3 * trial.half
    trial.assign(arm=is_treated, spend=trial.spend + 9 * trial.half).to_csv("a.csv", index=False)
    line = "effect a.csv -t spend --treatment arm --drop bought,site,half,chance --by half"
    assert run_command(f"{line} --folds 2 --repeats 1 --json") == 0
    assert abs(json.loads(capsys.readouterr().out)["estimate"]) < 1  # 5.4 without them
