"""Random draws that depend on the seed and the row alone, never on the batch or the device."""

import hashlib
import re
from typing import Any

import numpy as np

from coverset._core.arrays import Array, as_float64, like, namespace, pick, row_sums
from coverset._core.errors import InputError
from coverset._core.labels import as_labels, require_labelled

SCORE_STREAM, TIE_STREAM = 1, 2
"""Independent draws for one row: for a randomized score, and for breaking ties."""

_MOST_COLUMNS = 12
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,18}")


def _signed(value: int) -> int:
    """A 64-bit pattern as a signed integer, the only kind that every array library multiplies."""
    return (value + 2**63) % 2**64 - 2**63


# The constants of SplitMix64 (Steele, Lea and Flood 2014).
_GOLDEN = 0x9E3779B97F4A7C15
_ROUNDS = ((30, _signed(0xBF58476D1CE4E5B9)), (27, _signed(0x94D049BB133111EB)))


def _shift(bits: Array, places: int) -> Array:
    return (bits >> places) & ((1 << (64 - places)) - 1)


def mix(bits: Array) -> Array:
    """Scramble 64-bit integers, one to one."""
    for places, factor in _ROUNDS:
        bits = (bits ^ _shift(bits, places)) * factor
    return bits ^ _shift(bits, 31)


_COLUMN_FACTORS = mix(np.arange(1, _MOST_COLUMNS + 2, dtype=np.int64) * _signed(_GOLDEN)) | 1


def uniform(keys: Array, seed: int, stream: int) -> Array:
    """A draw from (0, 1) for each 64-bit key."""
    digest = hashlib.blake2b(f"{seed}/{stream}".encode(), digest_size=8).digest()
    bits = mix(keys * _signed(_GOLDEN) + int.from_bytes(digest, "little", signed=True))
    return (as_float64(_shift(bits, 12)) + 0.5) * 2.0**-52


def fixed_generator() -> "np.random.Generator":
    """The same draws every time, from a seed that no user's own data will have come from."""
    return np.random.default_rng(_GOLDEN)


def read_seed(seed: Any) -> int:
    """Check a user's `random_state`."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError("random_state", f"must be a whole number, 0 or more, not {seed!r}.")
    return int(seed)


def id_keys(ids: Any) -> Array:
    """A 64-bit key for each of the caller's row ids."""
    cells = as_labels("ids", ids)
    if cells.dtype.kind in "iu":
        return cells.astype(np.int64)
    if set(map(type, texts := cells.tolist())) == {str}:  # ids seldom repeat, so do not look
        return np.fromiter(map(_id_key, texts), np.int64, len(texts))
    labels, codes = require_labelled("ids", ids)
    return np.array([_id_key(label) for label in labels], dtype=np.int64)[codes]


def _id_key(label: Any) -> int:
    # 7, 7.0 and "7" are one id, so a file and a frame draw alike.
    is_whole = label.is_integer() if isinstance(label, float) else _WHOLE.fullmatch(str(label))
    if is_whole:
        return _signed(int(label))
    digest = hashlib.blake2b(str(label).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def probability_keys(proba: Array) -> Array:
    """A 64-bit key for each row of probabilities.

    Any function of the row keeps the guarantee, so a wide row is summed up by its top class and a
    few columns. Values count to single precision: a model's last bits can vary with the batch.
    """
    xp = namespace(proba)
    sample, key = proba, 0
    if proba.shape[1] > _MOST_COLUMNS:
        top = xp.argmax(proba, axis=1, keepdims=True)
        stride = -(-proba.shape[1] // _MOST_COLUMNS)
        sample, key = xp.concat([pick(proba, top), proba[:, ::stride]], axis=1), top
    bits = xp.astype(xp.astype(sample, xp.float32) * 2.0**62, xp.int64)
    factors = like(_COLUMN_FACTORS[: sample.shape[1]], bits)
    return (row_sums((bits ^ (bits >> 32)) * factors) + key)[:, 0]
