"""Class probabilities that mean what they say, and measures of whether they do."""

from coverset.methods.probabilities.calibration import (
    ProbabilityCalibration,
    calibrate_probabilities,
)
from coverset.methods.probabilities.measures import brier_score, calibration_error

__all__ = ["ProbabilityCalibration", "brier_score", "calibrate_probabilities", "calibration_error"]
