"""Online conformal prediction: thresholds that follow a stream, so that coverage lasts."""

from coverset.methods.online.intervals import OnlineIntervals
from coverset.methods.online.sets import OnlineSets

__all__ = ["OnlineIntervals", "OnlineSets"]
