import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import coverset as cs

SCRIPT = """
import sys, coverset as cs
cs.calibrate_intervals(range(9), [0] * 9, groups=["a"] * 9).save(sys.argv[1])
cs.load(sys.argv[1]).predict([0], groups=["a"])
cs.calibrate_sets([0] * 9, [[1, 0]] * 9, score="raps").predict([[1, 0]])
print(*sys.modules)
"""


def test_the_array_api_loads_nothing_heavy(tmp_path):
    loaded = set(run(SCRIPT, tmp_path / "a.cset").split())
    assert "numpy" in loaded
    assert not loaded & {"sklearn", "scipy", "pandas", "polars", "matplotlib", "lightgbm", "torch"}


def run(script, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A folder with a built-in regressor, a built-in classifier and new rows."""
    folder, rng = tmp_path_factory.mktemp("served"), np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=300), "kind": rng.choice(list("abc"), 300)})
    y = X["x"] + rng.normal(size=300)
    cs.ConformalRegressor(effort="fast").fit(X[:200], y[:200]).save(folder / "numbers.cset")
    cs.ConformalClassifier(effort="fast").fit(X[:200], y[:200] > 0).save(folder / "labels.cset")
    X[200:].to_csv(folder / "new.csv", index=False)
    return folder


@pytest.mark.xdist_group("served")
def test_a_built_in_model_is_served_without_the_libraries_that_trained_it(served):
    script = """
import os, sys
from coverset.cli.app import main
os.chdir(sys.argv[1])
for name in ("numbers", "labels"):
    try:
        main(["predict", f"{name}.cset", "new.csv", "-o", f"{name}.csv"])
    except SystemExit as end:
        assert not end.code
print(*sys.modules)
"""
    assert not set(run(script, served).split()) & {"sklearn", "scipy", "pandas", "lightgbm"}
    expected = cs.load(served / "numbers.cset").predict_interval(pd.read_csv(served / "new.csv"))
    np.testing.assert_allclose(pd.read_csv(served / "numbers.csv")["upper"], expected.upper)


@pytest.mark.xdist_group("served")
@pytest.mark.parametrize("first", ["import sklearn", "assert 'effort' in repr(model)"])
def test_a_model_loaded_before_scikit_learn_is_one_of_its_estimators(served, first):
    script = f"""
import pickle, sys, coverset as cs
model = pickle.loads(pickle.dumps(cs.load(sys.argv[1])))
before = set(type.__dir__(type(model)))
assert "sklearn" not in sys.modules
{first}
assert "sklearn" in sys.modules
from sklearn import base, config_context
for one in (model, model.estimator_):
    assert isinstance(one, base.BaseEstimator) and isinstance(one, base.RegressorMixin)
    assert base.is_regressor(one) and base.clone(one).get_params() == one.get_params()
assert {{name for name in dir(type(model)) if name[0] != "_"}} <= before
with config_context(enable_metadata_routing=True):
    assert model.set_fit_request(groups=True).get_metadata_routing().fit.requests["groups"]
model.save(sys.argv[1] + ".again")
"""
    run(script, served / "numbers.cset")


def test_importing_scikit_learn_does_not_define_a_users_subclass_again():
    script = """
import coverset as cs
class Registered:
    names = []
    def __init_subclass__(cls, name):
        cls.names.append(name)
class Mine(cs.ConformalRegressor, Registered, name="mine"): ...
from sklearn.base import clone
assert Registered.names == ["mine"] and clone(Mine()).set_fit_request
"""
    run(script)
