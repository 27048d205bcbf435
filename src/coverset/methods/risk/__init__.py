"""Choose a threshold so that a loss stays small: any bounded loss, and ready recipes."""

from coverset.methods.risk.control import RiskCalibration, calibrate_risk
from coverset.methods.risk.precision import (
    AbstentionCalibration,
    PrecisionCalibration,
    calibrate_abstention,
    calibrate_precision,
)
from coverset.methods.risk.recall import (
    MultilabelCalibration,
    RecallCalibration,
    calibrate_multilabel,
    calibrate_recall,
)

__all__ = [
    "AbstentionCalibration",
    "MultilabelCalibration",
    "PrecisionCalibration",
    "RecallCalibration",
    "RiskCalibration",
    "calibrate_abstention",
    "calibrate_multilabel",
    "calibrate_precision",
    "calibrate_recall",
    "calibrate_risk",
]
