"""Recognise a batch of rows that a model trained on, without being able to recognise one row."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from coverset._core.arrays import Bools, Ints, distinct
from coverset._core.draws import mix, uniform
from coverset._core.frames import is_sparse
from coverset._storage.saveable import Saveable
from coverset._tables.identity import RowHasher, columns_of
from coverset._tables.keys import Hashes

_FALSE_REFUSAL = 1e-6
_MARKED = 0.6  # the share of training rows that leave a mark
_BITS_A_ROW = 2  # so about a quarter of the bits are set
_FEWEST_KINDS = 50
_FEWEST_PAIRS = 3  # of equal rows that chance would make
_LEAST_VARIETY = 19  # distinct truths, plus changes from one to the next: ten unlike truths have it


class LeakError(ValueError):
    """Some of the rows were trained on."""


@dataclass(eq=False)
class TrainingRows(Saveable, tag="TrainingRows"):
    """A sketch of the rows that trained a model, features and target together.

    Attributes
    ----------
    marks : ndarray
        A crowded Bloom filter, of a secret sample of those rows. One of them passes it 7 times in
        10, and any other row 1 time in 4, so only many rows together prove anything.
    repeat_rate : float
        An upper bound on the chance that a fresh row equals a training row.
    totals : list of int
        The `batch_hash` of the training rows, and of all the rows that `fit` was given.
    runs : ndarray
        Hashes of runs of `run_length` rows, which give away a small slice of the table.
    is_summed : bool
        Whether the `totals` are plain sums of the rows' hashes instead.
    """

    marks: NDArray[np.uint8]
    repeat_rate: float
    totals: list[int]
    hasher: RowHasher
    runs: Hashes
    run_length: int = 8
    is_summed: bool = False

    @classmethod
    def of(cls, X: object, y: object, training: Ints) -> Self:
        """Sketch the `training` rows of a table."""
        from scipy import special

        hasher, training = RowHasher(), np.sort(training)
        given, truths = hasher(y, X), hasher(y)
        hashes, counts = np.unique(given[training], return_counts=True)
        # A fresh row repeats one about as often as a training row repeats another (Good 1953).
        # Repeats come in pairs at least, so there are half as many independent trials.
        unique, repeats = int((counts == 1).sum()), int(counts[counts > 1].sum())
        rate = special.betaincinv(repeats / 2 + 1, unique / 2, 0.999) if unique else 1.0
        # Where most rows repeat, a few unseen kinds decide the rate, so leave a margin.
        rate = min(1.0, rate + 0.05 * repeats / len(training))
        rate = max(rate, rerun := _chance_in_rerun(X, truths, hasher))
        # Where many repeat, a fresh run could too. So could one of copies, in a sorted table, and
        # any stretch of a design whose truths are nearly certain.
        length = (
            len(given) if rerun**cls.run_length * len(given) > _FALSE_REFUSAL else cls.run_length
        )
        end = (
            len(given)
            // length
            * length
            * (10 * repeats < unique and rerun**length < _FALSE_REFUSAL)
        )
        is_lone = np.zeros(len(given), bool)
        is_lone[training] = ~np.isin(given[training], hashes[counts > 1]) if repeats else True
        is_telling = is_lone[:end].reshape(-1, length)
        runs = mix(given[:end]).reshape(-1, length).sum(axis=1)
        totals = batch_hash(given[training], truths[training]) + batch_hash(given, truths)
        runs = distinct(runs[is_telling.mean(axis=1) >= 0.5])
        return cls(marks_of(hashes), float(rate), totals, hasher, runs, length)

    def passes(self, hashes: Hashes) -> Bools:
        """Whether each row finds its bit of the filter set."""
        bits = np.unpackbits(self.marks).view(bool)
        return np.asarray(bits[hashes % len(bits)])

    def has_many_of(self, kinds: Hashes) -> bool:
        """Whether more distinct rows pass than chance and repetition in the data explain."""
        from scipy import special

        passed, n = int(self.passes(kinds).sum()), len(kinds)
        fill = float(np.unpackbits(self.marks).mean())
        rate = fill + (1 - fill) * _MARKED * self.repeat_rate if self.repeat_rate < 0.5 else 1.0
        return bool(passed and special.betainc(passed, n - passed + 1, rate) < _FALSE_REFUSAL)

    def refuse_leak(self, X: object, y: object, remedy: str) -> None:
        """Raise if some of the rows were trained on."""
        given = self.hasher(y, X)
        sums = np.cumsum(np.append(0, mix(given)))
        runs = distinct(sums[self.run_length :] - sums[: -self.run_length])
        has_run = np.isin(self.runs, runs, assume_unique=True).any()
        total = [int(given.sum())] if self.is_summed else batch_hash(given, self.hasher(y))
        if self.has_many_of(distinct(given)) or has_run or set(total) & set(self.totals):
            raise LeakError(
                f"Among these {len(given):,} rows are rows that `fit` trained on. A model errs "
                f"less on those, so this leak would overstate its coverage. {remedy}"
            )


def _chance_in_rerun(X: object, truths: Hashes, hasher: RowHasher) -> float:
    """If `X` is a designed experiment, about the most that a row of a rerun repeats one; else 0.

    In a design every combination of features occurs equally often, though its columns are coarse
    enough that chance would make some commoner. Its rows then understate how often a rerun's will
    repeat them. Truths of one combination agree more often than any two, hence the root.
    """
    pairs = len(truths) * (len(truths) - 1) / 2
    if is_sparse(X) or not (agreement := _share_of_equal_pairs(truths)):
        return 0.0
    for column in columns_of(X):
        if (pairs := pairs * _share_of_equal_pairs(hasher.bits(column))) < _FEWEST_PAIRS:
            return 0.0
    counts = np.unique(hasher(X), return_counts=True)[1]
    return 0.0 if np.ptp(counts) else float(1 - (1 - agreement**0.5) ** counts[0])


def _share_of_equal_pairs(hashes: Hashes) -> float:
    counts = np.unique(hashes, return_counts=True)[1]
    return float(counts @ (counts - 1)) / max(len(hashes) * (len(hashes) - 1), 1)


def is_varied(truths: Hashes) -> bool:
    """Whether neither chance could repeat a batch's truths, nor a guess find them."""
    return bool(len(distinct(truths)) + np.count_nonzero(np.diff(truths)) >= _LEAST_VARIETY)


def has_few_kinds(rows: Hashes) -> bool:
    """Whether another batch could have each row as often by chance, so that order must count."""
    return len(distinct(rows)) < min(len(rows), _FEWEST_KINDS)


def batch_hash(rows: Hashes, truths: Hashes) -> list[int]:
    """One hash of a batch's rows, if its truths are varied.

    A row's hash is a sum over its cells, so it is mixed first: else only each column's values would
    count.
    """
    if not is_varied(truths):
        return []
    return [int(mix(rows + has_few_kinds(rows) * np.arange(len(rows))).sum())]


def marks_of(hashes: Hashes) -> NDArray[np.uint8]:
    """The filter of some distinct hashes. Which of them it samples is known only from them all."""
    secret = int(np.bitwise_xor.reduce(mix(hashes)))
    bits = np.zeros(8 * (_BITS_A_ROW * len(hashes) // 8 + 1), bool)
    bits[hashes[uniform(hashes, secret, 0) < _MARKED] % len(bits)] = True
    return np.packbits(bits)
