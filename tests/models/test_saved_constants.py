"""A saved object answers by the constants in its file, not by those of today's code."""

import dataclasses
import pkgutil
from fractions import Fraction
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from samples import SAMPLES
from samples.data import NEW, label, pred, proba, y
from sklearn.linear_model import HuberRegressor

import coverset as cs
from coverset._storage.saveable import Saveable

pytestmark = pytest.mark.filterwarnings(
    "ignore::coverset.CoverageWarning", "ignore::sklearn.exceptions.InconsistentVersionWarning"
)
VERSION_1 = Path(__file__).parents[1] / "saved" / "version-1"
PACKAGES = ("_models", "_schemes.full", "_schemes.online", "_diagnostics.monitors")
NO_SETTINGS = (
    "VARIANCES",
    "MOMENTS",
    "TIE_STREAM",
)  # counts of columns, and the name of some draws


def changed(value):
    if type(value) is tuple:
        return tuple(map(changed, value))
    if type(value) in (float, Fraction):
        return value * 3 / 4
    return value * 3 // 4 + 2 if type(value) is int and value > 1 else value


def change_every_constant(patch):
    """Those of the modules, and the defaults of the saved classes."""
    for package in (import_module(f"coverset.{name}") for name in PACKAGES):
        for found in pkgutil.iter_modules(package.__path__):
            if found.name in ("table", "shift"):
                continue
            module = import_module(f"{package.__name__}.{found.name}")
            for name, value in list(vars(module).items()):
                if name.isupper() and name not in NO_SETTINGS:
                    patch.setattr(module, name, changed(value))
                elif getattr(value, "__module__", "") == module.__name__ and (
                    dataclasses.is_dataclass(value) and issubclass(value, Saveable)
                ):
                    init = value.__init__
                    patch.setattr(init, "__defaults__", changed(init.__defaults__))
                    for field in dataclasses.fields(value):
                        if field.default is not dataclasses.MISSING:
                            patch.setattr(value, field.name, changed(field.default))


def go_on(stream):
    """A new series too, whose controllers are made after loading."""
    stream.update("waiting", 9.0)
    spiked = np.tile(y, 6) + 30 * (np.arange(720) % 97 == 0)
    return [
        stream.replay(spiked, np.tile(pred, 6), series=series, delay=2).upper
        for series in (None, "new")
    ]


def answer(name, saved):
    if name.endswith("monitor"):
        found = [saved.update(y < 2).log_evidence, *getattr(saved, "coverage_bounds", ())]
    elif name == "online-sets":
        found = saved.replay(label, proba).mask
    else:
        found = go_on(saved) if name.startswith("online") else SAMPLES[name][1](saved)
    return np.asarray(found, dtype=float)


@pytest.mark.parametrize(
    "name",
    [
        *("regressor", "classifier", "many-rows", "own-model", "learnt-scale", "online-sets"),
        *(f"online-{method}" for method in ("auto", "aci", "dtaci", "pid")),
        *("coverage-monitor", "exchangeability-monitor"),
    ],
)
def test_other_constants_change_no_saved_answer(name, tmp_path, monkeypatch):
    old, new = VERSION_1 / f"{name}.cset", tmp_path / "new.cset"
    cs.load(old).save(new)
    expected = answer(name, cs.load(old))
    change_every_constant(monkeypatch)
    for path in (old, new):
        np.testing.assert_allclose(answer(name, cs.load(path)), expected, rtol=1e-9)
    if name.startswith("online") or name.endswith("monitor"):  # these are quick to make again
        assert not np.allclose(answer(name, SAMPLES[name][0]()), expected, equal_nan=True)


def test_a_search_for_bounds_keeps_its_tolerances(tmp_path, monkeypatch):
    def upper(model):
        return model.predict_interval(proba[NEW][:3, :1], alpha=0.3).upper.tolist()

    def fit():
        return cs.FullConformalRegressor(HuberRegressor()).fit(proba[:20, :1], y[:20])

    fit().save(tmp_path / "full.cset")
    expected = upper(fit())
    change_every_constant(monkeypatch)
    assert upper(cs.load(tmp_path / "full.cset")) == expected != upper(fit())
