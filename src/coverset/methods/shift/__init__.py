"""Estimate how new data differs from calibration data, as weights for the weighted rules."""

from coverset.methods.shift.labels import label_shift
from coverset.methods.shift.ratio import DensityRatio, density_ratio

__all__ = ["DensityRatio", "density_ratio", "label_shift"]
