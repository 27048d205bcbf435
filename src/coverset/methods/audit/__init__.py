"""Measure where coverage fails, and plan a calibration set."""

from coverset.methods.audit.planning import Plan, plan

__all__ = ["Plan", "plan"]
