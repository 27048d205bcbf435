"""One contract for both engines: whatever the partitions, the answer is that of the arrays."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from forecasts.panels import usual
from numpy.testing import assert_array_equal

import coverset as cs

CLASSES = ["cat", "dog", "eel"]
MANY = 150_000  # more distinct scores than one pass can tell apart


def regression(n, seed=0):
    rng = np.random.default_rng(seed)
    pred, scale = rng.normal(size=n), rng.uniform(0.5, 2, n)
    y = pred + scale * rng.standard_t(3, n)
    region = rng.choice(["north", "south", "west"], n, p=[0.7, 0.2, 0.1])
    return pd.DataFrame({"y": y, "pred": pred, "scale": scale, "region": region})


def classification(n, seed=0):
    rng = np.random.default_rng(seed)
    proba = rng.dirichlet([1, 1, 1], n)
    y = np.array(CLASSES)[(rng.random((n, 1)) > proba.cumsum(axis=1)).sum(axis=1)]
    rows = pd.DataFrame(proba.astype(np.float32), columns=CLASSES)
    return rows.assign(y=y, site=rng.integers(0, 2, n), id=np.arange(n) + 2**60 + seed * n)


def halves(rows):
    return rows.iloc[: len(rows) // 3], rows.iloc[len(rows) // 3 :]


def assert_same_bounds(found, expected, prefix="", suffix=""):
    assert_array_equal(found[f"{prefix}lower{suffix}"], expected.lower)
    assert_array_equal(found[f"{prefix}upper{suffix}"], expected.upper)


def assert_same_sets(found, expected):
    assert [list(labels) for labels in found["labels"]] == expected.labels
    assert_array_equal(found["size"], expected.size)


def test_sorted_skewed_empty_and_tied_partitions(engine):
    rows = regression(MANY)
    rows.loc[:50_000, ["y", "pred"]] = 1.0, 0.0
    rows = rows.iloc[np.argsort(abs(rows.y - rows.pred))]
    edges = [0, 0, 1, 140_000, 140_000, MANY]
    frame = engine.frame(*(rows.iloc[edges[k] : edges[k + 1]] for k in range(5)))
    levels = [0.001, 0.1, 0.5, 0.9]
    found = cs.distributed.calibrate_intervals(frame, y="y", pred="pred", alpha=levels)
    expected = cs.calibrate_intervals(rows.y, rows.pred)
    for alpha in levels:
        ours, theirs = found.predict([0.0], alpha=alpha), expected.predict([0.0], alpha=alpha)
        assert ours.upper == theirs.upper
        assert ours.guarantee == theirs.guarantee
    assert found.predict([0.0], alpha=0.5).upper == pytest.approx(1.0, rel=1e-12)


def test_groups_tails_delta_and_levels_from_end_to_end(engine):
    rows, new = regression(3000), regression(500, seed=1)
    options = {"side": "equal-tailed", "clip": (-200, 200)}
    levels = {"alpha": [0.1, 0.125], "delta": 0.1}
    found = cs.distributed.calibrate_intervals(
        engine.frame(*halves(rows)),
        y="y",
        pred="pred",
        scale="scale",
        groups="region",
        **options,
        **levels,
    )
    expected = cs.calibrate_intervals(
        rows.y, rows.pred, scale=rows.scale, groups=rows.region, **options
    ).predict(new.pred, scale=new.scale, groups=new.region, **levels)

    frame = engine.frame(*halves(new), new.iloc[:0])
    predicted = engine.rows(cs.distributed.predict(found, frame))
    assert list(predicted) == [*new, "lower_0.1", "upper_0.1", "lower_0.125", "upper_0.125"]
    assert_same_bounds(predicted, expected[0.1], suffix="_0.1")
    assert_same_bounds(predicted, expected[0.125], suffix="_0.125")

    table = cs.distributed.coverage(found, frame, by="region")[0.125]
    covered = pd.Series(expected[0.125].contains(new.y)).groupby(new.region)
    assert table["rows"].to_dict() == covered.size().to_dict()
    assert table["coverage"].to_dict() == covered.mean().to_dict()


def test_randomized_sets_for_each_class_of_each_group(engine):
    rows, new = classification(2000), classification(300, seed=1)
    options = {"score": "aps", "per_class": True, "random_state": 3}
    found = cs.distributed.calibrate_sets(
        engine.frame(*halves(rows)), y="y", proba=CLASSES, groups="site", ids="id", **options
    )
    expected = cs.calibrate_sets(
        rows.y, rows[CLASSES], groups=rows.site, ids=rows.id, **options
    ).predict(new[CLASSES], groups=new.site, ids=new.id)
    frame = engine.frame(*halves(new))
    assert_same_sets(engine.rows(cs.distributed.predict(found, frame, check=False)), expected)
    assert cs.distributed.coverage(found, frame) == cs.coverage(expected, new.y)
    assert found.guarantee() == expected.guarantee


def test_an_array_calibration_applies_to_a_frame(engine):
    rows, new = classification(600), classification(200, seed=1)
    calibration = cs.calibrate_sets(rows.y, rows[CLASSES], score="raps")
    found = cs.distributed.predict(
        calibration, engine.frame(*halves(new)), proba=CLASSES[::-1], alpha=0.4, nonempty=True
    )
    assert_same_sets(
        engine.rows(found), calibration.predict(new[CLASSES], alpha=0.4, nonempty=True)
    )


def test_probabilities_in_one_column_of_arrays(engine):
    rows = classification(300)
    proba = rows[CLASSES].to_numpy(float)
    packed = pd.DataFrame({"y": rows.y, "p": list(proba)})
    if engine.name == "dask":
        import pyarrow as pa

        frame = engine.frame(*halves(packed.astype({"p": pd.ArrowDtype(pa.list_(pa.float64()))})))
    else:
        from pyspark.ml.functions import array_to_vector

        frame = engine.frame(*halves(packed)).withColumn("p", array_to_vector("p"))
    with pytest.raises(cs.InputError, match="`classes` is missing"):
        cs.distributed.calibrate_sets(frame, y="y", proba="p")
    with pytest.raises(cs.InputError, match=r"`groups` \(column 'p'\) holds arrays"):
        cs.distributed.calibrate_sets(frame, y="y", proba="p", classes=CLASSES, groups="p")
    found = cs.distributed.calibrate_sets(frame, y="y", proba="p", classes=CLASSES, score="aps")
    expected = cs.calibrate_sets(rows.y, proba, classes=CLASSES, score="aps").predict(proba)
    assert_same_sets(engine.rows(cs.distributed.predict(found, frame)), expected)


def test_a_worker_lost_in_the_second_pass(engine, tmp_path):
    class DiesOnce(cs.Absolute):
        def score(self, y, forecast):
            if len(y) == MANY // 3:  # the first partition
                attempt = len(list(tmp_path.iterdir()))
                (tmp_path / str(attempt)).touch()
                if attempt == 1:
                    os._exit(1)
            return abs(y - forecast.pred)

    rows = regression(MANY)
    frame = engine.frame(*halves(rows))
    found = cs.distributed.calibrate_intervals(frame, y="y", pred="pred", score=DiesOnce())
    assert len(list(tmp_path.iterdir())) == 3
    assert (
        found.predict([0.0]).upper == cs.calibrate_intervals(rows.y, rows.pred).predict([0]).upper
    )


def test_a_frame_that_changes_between_passes_is_refused(engine):
    frame = engine.with_noise(engine.frame(regression(MANY)), "pred")
    with pytest.raises(cs.InputError, match="changed between two passes"):
        cs.distributed.calibrate_intervals(frame, y="y", pred="pred")


def test_odd_names_stay_text_and_nothing_is_overwritten(engine):
    names = {"y": "a.b", "pred": "`c` d", "scale": "lower", "region": "*"}
    rows = regression(300).rename(columns=names)
    frame = engine.frame(rows.set_axis(list("wxyz"), axis=1))
    frame = frame.toDF(*rows) if engine.name == "spark" else engine.frame(rows)
    found = cs.distributed.calibrate_intervals(frame, y="a.b", pred="`c` d", groups="*", alpha=0.2)
    with pytest.raises(cs.InputError, match=r"already has the column 'lower'.*prefix"):
        cs.distributed.predict(found, frame)
    predicted = engine.rows(cs.distributed.predict(found, frame, prefix="`x.", check=False))
    assert_array_equal(predicted["lower"], rows["lower"])
    assert_same_bounds(predicted, found.predict(rows["`c` d"], groups=rows["*"], alpha=0.2), "`x.")


def test_a_missing_cell_names_its_column(engine):
    rows = classification(50)
    rows.loc[40, "dog"] = np.nan
    frame = engine.frame(*halves(rows))
    with pytest.raises(cs.InputError, match=r"^`proba` \(column 'dog'\) holds a missing"):
        cs.distributed.calibrate_sets(frame, y="y", proba=CLASSES)
    lazy = cs.distributed.predict(cs.calibrate_intervals(rows.cat, rows.eel), frame, pred="dog")
    with pytest.raises(Exception, match=r"`pred` \(column 'dog'\) is missing"):
        engine.rows(lazy)


@pytest.mark.xdist_group("spark")
def test_spark_predicts_only_the_rows_that_a_join_kept(spark_engine):
    rows = pd.DataFrame({"id": [0, 1, 2], "pred": [5.0, -5.0, np.nan]})
    kept = spark_engine.frame(rows).join(spark_engine.session.range(2).hint("broadcast"), "id")
    calibration = cs.calibrate_intervals(np.ones(9), np.zeros(9))
    positive = cs.distributed.predict(calibration, kept, pred="pred").filter("lower > 0")
    assert spark_engine.rows(positive)["id"].tolist() == [0]


def test_a_frame_without_rows(engine):
    with pytest.raises(cs.InputError, match="`frame` is empty"):
        cs.distributed.calibrate_intervals(
            engine.frame(regression(0).iloc[:, :2]), y="y", pred="pred"
        )


def test_infinite_thresholds_warn_on_the_driver(engine):
    rows, new = regression(300), regression(30, seed=1)
    rows.loc[:2, "region"], new.loc[25:, "region"] = "tiny", "unseen"
    with pytest.warns(cs.CoverageWarning, match=r"'tiny' \(3 rows\).*at least 9 rows") as caught:
        found = cs.distributed.calibrate_intervals(
            engine.frame(*halves(rows)), y="y", pred="pred", groups="region"
        )
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(cs.CoverageWarning, match=r"for 5 of 30 rows.*'unseen' \(0 rows\)"):
        lazy = cs.distributed.predict(found, engine.frame(*halves(new)))
    assert_array_equal(np.isinf(engine.rows(lazy)["upper"]), new.region == "unseen")


def test_the_saved_file_needs_no_engine(engine, tmp_path):
    rows = pd.DataFrame({"y": np.arange(1.0, 100), "pred": 0.0})
    found = cs.distributed.calibrate_intervals(engine.frame(*halves(rows)), y="y", pred="pred")
    found.save(tmp_path / "frame.cset")
    program = (
        "import sys, coverset as cs; loaded = cs.load('frame.cset');"
        "print(loaded.predict([0]).upper.round(9), loaded.columns,"
        "      {'dask', 'pyspark', 'pandas'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.strip() == "[90.] {'target': 'y', 'pred': 'pred'} set()"


@pytest.mark.xdist_group("spark")
def test_sparks_decimals_and_local_times_are_matched(spark_engine):
    session = spark_engine.session
    zone = session.conf.get("spark.sql.session.timeZone")
    session.conf.set("spark.sql.session.timeZone", "America/New_York")
    try:
        frame = session.range(20, numPartitions=1).selectExpr(
            "cast(id % 2 as decimal(10, 0)) as code",
            "make_timestamp(2024, id % 2 * 6 + 1, 1, 0, 0, 0) as month",
            "id % 2 + 1d as y",
            "0d as pred",
        )
        rows = pd.DataFrame({"code": [0, 1], "month": pd.to_datetime(["2024-01", "2024-07"])})
        rows = pd.concat([rows.assign(y=[1, 2], pred=0)] * 10)
        on_arrays = cs.calibrate_intervals(rows.y, rows.pred, groups=rows[["code", "month"]])
        names = {"pred": "pred", "groups": ["code", "month"]}
        found = cs.distributed.predict(on_arrays, frame, **names, check=False).select("upper")
        assert [row.upper for row in found.collect()] == pytest.approx([1, 2] * 10)
        on_spark = cs.distributed.calibrate_intervals(frame, y="y", **names)
        found = on_spark.predict(rows.pred, groups=rows[["code", "month"]])
        assert found.upper == pytest.approx([1, 2] * 10)
    finally:
        session.conf.set("spark.sql.session.timeZone", zone)


def test_forecasts_with_a_history_in_memory_or_on_the_engine(engine):
    data = usual(series=20).dated(pd.date_range("2020", periods=40, freq="MS"))
    calibration, future = data.calibrated(), data.future.drop(columns="cutoff")
    expected = calibration.predict(future, history=data.history, alpha=0.05)
    for history in (data.history, engine.frame(*halves(data.history))):
        frame = engine.frame(*halves(future))
        found = cs.distributed.predict(calibration, frame, history=history, alpha=0.05)
        assert_same_bounds(engine.rows(found), expected)
        assert list(found.columns)[-1] == "outside"
