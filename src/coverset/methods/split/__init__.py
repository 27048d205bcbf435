"""Split conformal prediction: one model, and calibration rows that it never saw."""
