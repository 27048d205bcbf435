"""A default model holds no training row, target or category's text."""

import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import run_command

import coverset as cs
from coverset._core.holdout import Holdout
from coverset._models.inducing import inducing_rows
from coverset._models.scaling import FeatureScaler
from coverset._models.table import CategoryColumn
from coverset._tables.columns import Texts
from coverset._tables.leak import TrainingRows

N = 240


def patients():
    rng = np.random.default_rng(0)
    emails = [f"secret{k}@example.org" for k in range(N)]
    emails[7] = emails[8]
    X = pd.DataFrame(
        {
            "weight": rng.normal(70, 10, N),
            "income": rng.lognormal(10, 1, N),
            "ward": pd.Categorical(rng.choice(["secret east", "secret west", "secret north"], N)),
            "email": emails,
            "notes": [None, None, *(f"secret note {k}" for k in range(2, N))],
        }
    )
    return X, 30 * X.weight.to_numpy() + rng.normal(0, 100, N)


def contents(model, path):
    """All the bytes of its file and its pickle, and every array and number in the file."""
    model.save(path)
    arrays, numbers = [], []
    with zipfile.ZipFile(path) as archive:

        def note(node):
            if "$array" in node:
                cells = np.frombuffer(archive.read(node["$array"]), node["dtype"])
                arrays.append(cells.reshape(node["shape"]))

        json.loads(archive.read("manifest.json"), object_hook=note, parse_float=numbers.append)
        raw = b"".join(map(archive.read, archive.namelist())) + pickle.dumps(model)
    floats = [one.ravel() for one in arrays if one.dtype.kind == "f"]
    return raw, np.concatenate([*floats, np.array(numbers, float)])


def held(values, numbers):
    """The share of `values` that are among the `numbers`, to single precision."""
    return np.isin(np.float32(values), numbers.clip(-1e38, 1e38).astype(np.float32)).mean()


@pytest.mark.parametrize("keep_rows", [False, True])
@pytest.mark.parametrize("kind", ["numbers", "labels"])
def test_only_keep_rows_keeps_rows_and_nothing_keeps_text(tmp_path, kind, keep_rows):
    X, y = patients()
    make = cs.ConformalRegressor if kind == "numbers" else cs.ConformalClassifier
    model = make(effort="fast", keep_rows=keep_rows).fit(X, y if kind == "numbers" else y > 2100)
    model.predict(X[:5])
    raw, numbers = contents(model, tmp_path / "model.cset")
    assert b"secret" not in raw
    assert model.describe()["holds_rows"] == keep_rows
    assert held(np.r_[X.weight, X.income, y], numbers) == 0
    builtin, training = model.estimator_, np.setdiff1d(np.arange(N), model.held_out_)
    inner = [builtin.encoder_.encode(X)[training][:, [0, -1]].ravel()]
    inner += [builtin.scale_.forward(y[training])] if kind == "numbers" else []
    assert all(held(one, numbers) == 1 if keep_rows else held(one, numbers) < 0.01 for one in inner)


def test_the_spread_of_a_users_model_keeps_no_rows():
    X, y = patients()
    X = X[["weight", "income"]]
    for keep_rows in (False, True):
        model = cs.ConformalRegressor(Ridge(), keep_rows=keep_rows).fit(X, y)
        assert model.describe()["holds_rows"] == keep_rows


def test_inspect_says_whether_a_file_holds_rows(tmp_path, capsys):
    X, y = patients()
    X, nearest = X[["weight", "income"]], make_pipeline(StandardScaler(), KNeighborsRegressor())
    models = {
        "ridge": cs.ConformalRegressor(Ridge(), nonconformity="absolute"),
        "nearest": cs.ConformalRegressor(nearest, nonconformity="absolute"),
        "full": cs.FullConformalRegressor(Ridge()),
    }
    for name, model in models.items():
        model.fit(X, y).save(tmp_path / "model.cset")
        run_command(f"inspect {tmp_path}/model.cset --json")
        assert json.loads(capsys.readouterr().out)["holds_rows"] == (name != "ridge")


def test_a_released_built_in_model_is_known_to_hold_rows():
    saved = cs.load(Path(__file__).parents[1] / "saved/version-1/regressor.cset")
    assert saved.describe()["holds_rows"]
    assert not saved.keep_rows  # so fitting it again drops them


def test_a_category_of_two_rows_has_no_entry_and_trains_as_an_unseen_one():
    cells = np.array([*"aaaaaaaabbbbcccdde"], dtype=object)
    target = np.arange(len(cells), dtype=float)[:, None]
    column, encoded = CategoryColumn.learn(Texts.of("x", cells), target, Holdout(len(cells), 0))
    assert column.hashes.shape == (2, 3)
    features, is_unknown = column.encode(np.array([*"aBcdez"], dtype=object))
    assert is_unknown.tolist() == [False] * 3 + [True] * 3
    assert not features[3:].any()
    assert not encoded[12:].any()  # without itself, a row of "c" has two others


def test_no_inducing_row_is_near_a_lone_row_or_equals_a_copied_one():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(300, 12)).astype(np.float32)
    features[:30], features[-1] = 0.3, 6
    drawn = inducing_rows(features, features.astype(float), FeatureScaler.learn(features), 1, rng)
    gaps = np.linalg.norm(features[:, None] - drawn, axis=2).min(axis=1)
    assert gaps[:30].min() > 0.001
    assert gaps[30:].min() > 1
    assert gaps[-1] > 10


def test_the_sketch_of_the_rows_confirms_no_guess_but_knows_a_shuffled_batch():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(4_000, 3)), rng.integers(100, size=4_000)
    sketch = TrainingRows.of(X, y, np.arange(4_000))
    right, wrong = (sketch.passes(sketch.hasher(guess, X)).mean() for guess in (y, y + 1))
    assert (right, wrong) == pytest.approx((0.7, 0.26), abs=0.03)
    sketch.refuse_leak(X, y + 1, "")
    mixed = np.where(rng.random(4_000) < 0.15, y, y + 1)
    for rows, truths in ((rng.permutation(4_000)[:80], y), (slice(None), mixed), (slice(3, 18), y)):
        with pytest.raises(ValueError, match="trained on"):
            sketch.refuse_leak(X[rows], truths[rows], "")


def test_the_profile_of_a_column_gives_away_neither_of_its_ends():
    values = np.random.default_rng(0).normal(70, 10, (N, 1))
    nudged = values + 1e-3 * np.isin(values, [values.min(), values.max()])
    models = (cs.ConformalRegressor(Ridge(), nonconformity="absolute") for _ in range(2))
    first, second = (
        model.fit(X, X[:, 0])._fitted.deployment.profile.columns[0]
        for model, X in zip(models, (values, nudged), strict=True)
    )
    assert (first.edges.tolist(), first.low, first.high) == (
        second.edges.tolist(),
        second.low,
        second.high,
    )


def test_no_cut_lies_half_a_unit_above_one_rows_claim(tmp_path):
    X, y = patients()
    claims = np.round(1_000 * np.maximum(y - 2_200, 0))
    model = cs.ConformalRegressor(effort="fast").fit(X[["weight"]], claims)
    assert model.calibration_.score.positions.cuts.shape[1] > 5
    assert held(claims[claims > 0] + 0.5, contents(model, tmp_path / "model.cset")[1]) == 0


def sorted_with_copies(rng):
    X = np.sort(rng.exponential(size=(1_000, 1)) * (rng.random((1_000, 1)) > 0.04), axis=0)
    return X, 2 * X[:, 0]


@pytest.mark.parametrize(
    "draw",
    [
        sorted_with_copies,
        lambda rng: (rng.integers(2, size=(20, 1)), rng.integers(2, size=20)),
        lambda rng: (np.indices((4, 4, 4)).reshape(3, -1).T, rng.integers(5, size=64)),
    ],
    ids=["sorted", "tiny", "designed"],
)
def test_fresh_rows_are_not_taken_for_the_training_rows(draw):
    rng = np.random.default_rng(0)
    for _ in range(100):
        X, y = draw(rng)
        sketch = TrainingRows.of(X, y, rng.permutation(len(y))[: len(y) * 4 // 5])
        sketch.refuse_leak(*draw(rng), "")


@pytest.mark.parametrize(("levels", "copies"), [(4, 1), (10, 1), (10, 2)])
@pytest.mark.parametrize("slope", [0, 1])
def test_a_rerun_of_a_two_class_design_is_fresh_and_the_table_itself_is_not(levels, copies, slope):
    rng, X = np.random.default_rng(0), np.indices((copies, *[levels] * 3)).reshape(4, -1).T[:, 1:]
    for _ in range(6_000 // len(X)):
        y, fresh = slope * (X[:, 0] - X[:, 0].mean()) > rng.logistic(size=(2, len(X)))
        sketch = TrainingRows.of(X, y, rng.permutation(len(y))[: len(y) * 4 // 5])
        sketch.refuse_leak(X, fresh, "")
        with pytest.raises(ValueError, match="trained on"):
            sketch.refuse_leak(X, y, "")


def test_a_slice_of_coarse_rows_that_are_no_design_is_still_refused():
    rng = np.random.default_rng(0)
    X, y = rng.integers(30, size=(1_000, 3)), rng.integers(2, size=1_000)
    with pytest.raises(ValueError, match="trained on"):
        TrainingRows.of(X, y, np.arange(1_000)).refuse_leak(X[5:40], y[5:40], "")


def test_an_update_takes_new_batches_whose_counts_agree_with_an_earlier_one():
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(2_600, 1)), rng.integers(2, size=2_600)
    model = cs.ConformalClassifier(LogisticRegression()).fit(X[:200], y[:200])
    for rows in np.split(np.arange(200, 2_600), 40):
        model.update(X[rows], y[rows])
    assert model.describe()["truths_taken_in"] == 2_400
    with pytest.raises(ValueError, match="taken in before"):
        model.update(X[rows], y[rows])
