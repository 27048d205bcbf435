"""Gradient steps that change an array in place."""

import numpy as np

from coverset._models.scaling import Reals


class Adam:
    """Steps of about `rate` in each coordinate (Kingma and Ba 2015)."""

    def __init__(
        self, value: Reals, rate: float, memory: tuple[float, float], floor: float
    ) -> None:
        self.value, self.rate, self.memory, self.floor = value, rate, memory, floor
        self.mean, self.square, self.steps = np.zeros_like(value), np.zeros_like(value), 0

    def step(self, gradient: Reals, pace: float) -> None:
        """Move against `gradient`, at the share `pace` of the full rate."""
        first, second = self.memory
        self.steps += 1
        self.mean += (1 - first) * (gradient - self.mean)
        self.square += (1 - second) * (gradient * gradient - self.square)
        size = np.sqrt(self.square / (1 - second**self.steps)) + self.floor
        self.value -= pace * self.rate / (1 - first**self.steps) * self.mean / size


class Muon:
    """Momentum made nearly orthogonal, so that a stack of matrices learns evenly in all directions.

    A small network then needs hundreds of steps, not thousands (Jordan et al. 2024).
    """

    def __init__(self, value: Reals, rate: float, decay: float) -> None:
        self.value, self.rate, self.decay, self.mean = value, rate, decay, np.zeros_like(value)
        identity = np.eye(min(value.shape[1:]), dtype=value.dtype)
        self._first, self._second = 3.4445 * identity, 4.775 * identity

    def step(self, gradient: Reals, pace: float) -> None:
        """Move against `gradient`, at the share `pace` of the full rate."""
        self.mean *= 0.9
        self.mean += gradient
        ahead = 0.9 * self.mean + gradient
        inputs, outputs = ahead.shape[1:]
        flat = ahead.reshape(len(ahead), 1, -1)
        ahead /= np.sqrt(flat @ flat.mT) + 1e-12
        wide = ahead.mT if inputs > outputs else ahead
        for _ in range(2):  # Newton-Schulz steps push the singular values towards 1
            gram = wide @ wide.mT
            wide = ((2.0315 * gram - self._second) @ gram + self._first) @ wide
        self.value *= 1 - pace * self.rate * self.decay
        length = pace * self.rate * max(1, outputs / inputs) ** 0.5
        self.value -= length * (wide.mT if inputs > outputs else wide)
