"""Time `coverset monitor` on a long log, with and without a column of ids."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl


def make_log(rows: int) -> pl.DataFrame:
    """What `coverset predict` writes for a table of five columns, with the truth beside it."""
    rng = np.random.default_rng(0)
    pred = rng.normal(100, 30, rows)
    days = np.datetime64("2024-01-01") + rng.integers(365, size=rows)
    log = {"order": np.arange(rows), "day": days, "region": rng.choice(["north", "south"], rows)}
    log |= {"size": rng.normal(size=rows).round(2), "prediction": pred}
    return pl.DataFrame(
        log | {"lower": pred - 2, "upper": pred + 2, "y": rng.normal(pred), "nominal_alpha": 0.1}
    )


def measure(*arguments: object) -> tuple[float, float]:
    """The seconds on the clock and of CPU that one run takes."""
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "coverset", "monitor", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    print("| Rows are known by | Seconds | CPU seconds |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        make_log(options.rows).write_csv(path)
        for name, ids in {"their cells": [], "`--id order`": ["--id", "order"]}.items():
            seconds, cpu = min(measure(path, "--target", "y", *ids) for _ in range(3))
            print(f"| {name} | {seconds:.1f} | {cpu:.1f} |")
