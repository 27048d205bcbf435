"""Inference that stays valid however often it is looked at: monitors, e-values and thresholds."""

from coverset.methods.anytime.coverage import CoverageMonitor
from coverset.methods.anytime.exchangeability import ExchangeabilityMonitor
from coverset.methods.anytime.rules import as_anytime, as_e_values, conformal_e_values

__all__ = [
    "CoverageMonitor",
    "ExchangeabilityMonitor",
    "as_anytime",
    "as_e_values",
    "conformal_e_values",
]
