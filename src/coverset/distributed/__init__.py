"""Calibrate, predict and count coverage on Dask and Spark DataFrames, exactly as on arrays."""

from coverset.distributed.calibrating import calibrate_intervals, calibrate_sets
from coverset.distributed.predicting import coverage, predict

__all__ = ["calibrate_intervals", "calibrate_sets", "coverage", "predict"]
