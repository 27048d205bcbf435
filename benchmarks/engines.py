"""Calibrate on Parquet files through Dask and Spark, beside each engine's approximate quantile.

Every threshold is first compared with that of `coverset.calibrate_intervals` on arrays.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import peak_megabytes, readable

import coverset as cs
from coverset.distributed.source import Source

LOOPBACK, FILE_ROWS = "127.0.0.1", 1_000_000


def write_rows(folder, rows, groups):
    rng = np.random.default_rng(0)
    for part, start in enumerate(range(0, rows, FILE_ROWS)):
        n = min(FILE_ROWS, rows - start)
        pred, store = rng.normal(size=n), rng.integers(0, groups, n)
        table = pd.DataFrame({"y": pred + rng.standard_t(3, n), "pred": pred, "store": store})
        table.to_parquet(Path(folder, f"{part}.parquet"), index=False)


@contextmanager
def on_dask(folder):
    import dask.dataframe as dd
    from distributed import Client

    with Client(
        n_workers=2,
        threads_per_worker=1,
        host=LOOPBACK,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
    ):
        frame = dd.read_parquet(folder)
        yield frame, lambda: abs(frame.y - frame.pred).quantile(0.9).compute()


@contextmanager
def on_spark(folder):
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP=LOOPBACK, PYSPARK_PYTHON=sys.executable)
    settings = {"spark.master": "local[2]", "spark.driver.host": LOOPBACK}
    settings |= {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    with SparkSession.builder.config(map=settings).getOrCreate() as session:
        frame = session.read.parquet(folder)
        scores = frame.selectExpr("percentile_approx(abs(y - pred), 0.9)")
        yield frame, lambda: scores.select("*").first()[0]


def timed(job):
    start = time.perf_counter()
    return job(), readable(time.perf_counter() - start)


def exact(frame, rows, groups):
    """The cells of one row of the table: passes, the driver's memory, and time."""

    def job():
        return cs.distributed.calibrate_intervals(frame, y="y", pred="pred", groups=groups)

    with patch.object(Source, "total", autospec=True, side_effect=Source.total) as passes:
        memory = peak_megabytes(job)
    found, seconds = timed(job)
    expected = cs.calibrate_intervals(rows.y, rows.pred, groups=groups and rows[groups])
    assert found.thresholds() == expected.thresholds()
    return f"0 | {passes.call_count} | {memory:,.0f} MB | {seconds}"


if __name__ == "__main__":
    engines = {"dask": on_dask, "spark": on_spark}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=engines, action="append")
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--groups", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_rows(folder, options.rows, options.groups)
        rows = pd.read_parquet(folder)
        scores = abs(rows.y - rows.pred).to_numpy()
        rank = np.sum(scores <= cs.conformal_quantile(scores))
        print("| Engine | Threshold | Ranks off | Passes | Driver memory | Time |")
        print("| --- " * 6 + "|")
        for name in options.engine or engines:
            with engines[name](folder) as (frame, approximate):
                print(f"| {name} | coverset | {exact(frame, rows, None)} |", flush=True)
                grouped = exact(frame, rows, "store")
                print(f"| {name} | coverset, {options.groups:,} groups | {grouped} |")
                approximate()  # warm, as coverset's turn was
                threshold, seconds = timed(approximate)
                off = np.sum(scores <= threshold) - rank
                print(f"| {name} | its own quantile | {off:+,} | 1 | | {seconds} |")
