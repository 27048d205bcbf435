"""An audit's remedy names options that whatever made the answers really takes."""

import inspect
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from support import run_command

import coverset as cs
from coverset._diagnostics.audit.remedies import OPTIONS


def parameters(*functions):
    return {name for function in functions for name in inspect.signature(function).parameters}


def named(origin):
    remedies = OPTIONS[origin]._replace(online="", alpha="", rows="", entities="", no_entities="")
    return set(re.findall(r"`([-\w]+)", " ".join(remedies)))


def test_python_options_exist():
    assert named("arrays") <= parameters(cs.calibrate_intervals, cs.calibrate_sets)
    estimators = cs.ConformalRegressor, cs.ConformalClassifier, cs.ConformalRegressor.calibrate
    assert named("estimator") <= parameters(*estimators)


@pytest.mark.parametrize("command", ["fit", "calibrate"])
def test_command_options_exist(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    run_command(f"{command} --help")
    assert named(command) <= set(re.findall(r"--[-\w]+", capsys.readouterr().out))


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    x = rng.random(4000)
    return pd.DataFrame({"x": x, "y": 9 * x + rng.normal(size=4000) * (0.1 + 3 * (x > 0.8))})


def test_an_estimator_gets_its_own_options(rows):
    X, y = rows[["x"]], rows.y
    model = cs.ConformalRegressor(Ridge(), nonconformity="absolute").fit(X[:2000], y[:2000])
    for source in (model, model.predict_interval(X[2000:])):
        text = " ".join(one.remedy for one in cs.audit(source, y[2000:] + 2, X[2000:]).findings)
        assert "`X_target=`" in text
        assert not re.search("weights=|scale=|features=", text)


def test_the_level_of_predicts_output_is_known_or_asked_for(rows, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows.assign(guess=9 * rows.x).to_csv("rows.csv", index=False)
    run_command("calibrate rows.csv -t y --pred guess -o a.cset")
    run_command("predict a.cset rows.csv --alpha 0.2 --prefix c_ -o out.csv")
    pd.read_csv("out.csv").drop(columns="c_nominal_alpha").to_csv("bare.csv", index=False)
    for name, said in (("out", "against 80% promised"), ("bare", "with no level given")):
        capsys.readouterr()
        assert run_command(f"audit {name}.csv -t y --lower c_lower --upper c_upper") == 0
        assert said in capsys.readouterr().out
