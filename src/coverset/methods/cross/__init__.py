"""CV+, jackknife+ and cross-conformal sets: each row is scored by a model that did not see it."""

from coverset.methods.cross.intervals import CrossIntervalCalibration, calibrate_cross_intervals
from coverset.methods.cross.sets import CrossSetCalibration, calibrate_cross_sets

__all__ = [
    "CrossIntervalCalibration",
    "CrossSetCalibration",
    "calibrate_cross_intervals",
    "calibrate_cross_sets",
]
