"""The conformal rank, in exact arithmetic. No other module computes one."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import lru_cache
from numbers import Real
from typing import NamedTuple, TypeGuard, TypeVar

import numpy as np

from coverset._core.arrays import Array
from coverset._core.errors import InputError
from coverset._core.types import Alpha

Result = TypeVar("Result")
USUAL_ALPHA = 0.1

# Absolute, because `1 - 0.999` carries the rounding of a number near one.
_ROUNDING = Fraction(1, 2**52)


class Level(NamedTuple):
    """A miss rate `alpha`, met on average or for all but a share `delta` of calibration sets."""

    alpha: Fraction
    delta: Fraction | None = None

    def rank(self, n: int) -> int:
        """Which of `n` sorted scores is the threshold, from 1. Above `n`, it is infinite."""
        if self.delta is not None:
            return _confident_rank(n, self.alpha, self.delta)
        return n + 1 - (n + 1) * self.alpha.numerator // self.alpha.denominator

    def scaled_rank(self, n: Array, factor: Array) -> Array:
        """`rank` at the miss rate alpha * `factor`, for numbers or arrays. It is exact at 1."""
        missed, out_of = self.alpha.as_integer_ratio()
        above = (n + 1.0) * missed * factor // out_of
        return n + 1 - (above.astype(np.intp) if type(above) is np.ndarray else int(above))

    def weight_needed(self, total: Array) -> Array:
        """The weighted twin of `rank`: (1 - alpha) * total, exact wherever that is a float."""
        missed, out_of = self.alpha.as_integer_ratio()
        if isinstance(total, Fraction):
            return total * (1 - self.alpha)
        return total * float(out_of - missed) / float(out_of)

    def rows_needed(self) -> int:
        """The fewest calibration rows that give a finite threshold."""
        enough = 1
        while self.rank(enough) > enough:
            enough *= 2
        return bisect_left(range(enough), True, lo=1, key=lambda n: self.rank(n) <= n)

    def per_tail(self, tails: int) -> "Level":
        """The level of each of several bounds that must hold together."""
        return self if tails == 1 else Level(self.alpha / tails, self.delta).per_group(tails)

    def per_group(self, groups: int) -> "Level":
        """The level of each group, when `delta` must hold for all of them at once."""
        return self if self.delta is None else Level(self.alpha, self.delta / max(groups, 1))


def read_level(alpha: object, delta: object = None) -> Level:
    """Check a user's `alpha` and `delta`, and read them exactly."""
    return Level(read_rate("alpha", alpha), None if delta is None else read_rate("delta", delta))


def each_alpha(alpha: Alpha, answer: Callable[[float], Result]) -> Result | dict[float, Result]:
    """One answer for one `alpha`, or a mapping from level to answer for several."""
    if not is_several(alpha):
        return answer(alpha)  # type: ignore[arg-type]
    return for_each(alpha, answer)


def for_each(alphas: Iterable[float], answer: Callable[[float], Result]) -> dict[float, Result]:
    """A mapping from level to answer."""
    if answers := {one: answer(one) for one in alphas}:
        return answers
    raise InputError("alpha", "is an empty list. Give at least one level, such as 0.1.")


def each_level(
    alpha: Alpha, delta: float | None, answer: Callable[[Level], Result]
) -> Result | dict[float, Result]:
    """`each_alpha`, with each level checked and read exactly."""
    return each_alpha(alpha, lambda one: answer(read_level(one, delta)))


def is_several(alpha: object) -> TypeGuard[Iterable[float]]:
    """Whether `alpha` is a list of levels rather than one."""
    return not isinstance(alpha, (float, str)) and isinstance(alpha, Iterable)


def read_rate(name: str, value: object) -> Fraction:
    """A number strictly between 0 and 1, as the simplest fraction within rounding of it."""
    if not isinstance(value, (float, Real)) or isinstance(value, bool):
        raise InputError(name, f"must be a number between 0 and 1, such as 0.1, not {value!r}.")
    if not 0 < value < 1:  # type: ignore[operator]
        hint = "such as 0.1"
        if 1 < value < 100:  # type: ignore[operator]
            miss = min(float(value), 100 - float(value))
            hint = f"so for {100 - miss:g}% use {miss / 100:g}"
        raise InputError(
            name, f"is the chance of failing and must lie between 0 and 1 ({hint}), not {value}."
        )
    return _simplest_near(value)  # type: ignore[arg-type]


def read_quantile(q: object) -> Fraction:
    """Check a user's `q`, and read it exactly."""
    if isinstance(q, bool) or not isinstance(q, Real) or not 0 < float(q) < 1:
        raise InputError("q", f"must lie strictly between 0 and 1, such as 0.9, not {q!r}.")
    return read_rate("q", q)


@lru_cache(maxsize=1024, typed=True)
def _simplest_near(value: float | Fraction) -> Fraction:
    if isinstance(value, Fraction):
        return value
    # A narrow float stands for the decimal that it prints as.
    exact = Fraction(float(str(value) if isinstance(value, np.floating) else value))
    slack = min(_ROUNDING, min(exact, 1 - exact) / 2**10)
    return _simplest_between(exact - slack, exact + slack)


def _simplest_between(low: Fraction, high: Fraction) -> Fraction:
    """The fraction with the smallest denominator in [low, high], by continued fractions."""
    if math.ceil(low) <= high:
        return Fraction(math.ceil(low))
    whole = math.floor(low)
    return whole + 1 / _simplest_between(1 / (high - whole), 1 / (low - whole))


@lru_cache(maxsize=4096)
def _confident_rank(n: int, alpha: Fraction, delta: Fraction) -> int:
    """The least k with P(Binomial(n, 1 - alpha) >= k) <= delta (Vovk 2012)."""
    from scipy.special import betaincc

    def is_enough(k: int) -> bool:
        tail = betaincc(n - k + 1, k, float(alpha))
        if n <= 1000 and math.isclose(tail, delta, rel_tol=1e-9):  # too close for floats to call
            terms = (math.comb(n, j) * (1 - alpha) ** j * alpha ** (n - j) for j in range(k, n + 1))
            return sum(terms) <= delta
        return bool(tail <= delta)

    return bisect_left(range(n + 1), True, lo=1, key=is_enough)
