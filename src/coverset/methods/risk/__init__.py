"""Choose a threshold so that a loss stays small: any bounded loss, and ready recipes."""

from coverset.methods.risk.control import RiskCalibration, calibrate_risk
from coverset.methods.risk.precision import calibrate_abstention, calibrate_precision
from coverset.methods.risk.recall import calibrate_multilabel, calibrate_recall

__all__ = [
    "RiskCalibration",
    "calibrate_abstention",
    "calibrate_multilabel",
    "calibrate_precision",
    "calibrate_recall",
    "calibrate_risk",
]
