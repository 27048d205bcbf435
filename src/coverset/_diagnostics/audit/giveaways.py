"""Columns that give a row's outcome away, so that a slice by one is bound to fail."""

from functools import cached_property

import numpy as np

from coverset._core.arrays import Floats, Ints, to_numpy
from coverset._core.checks import as_gapped
from coverset._core.draws import fixed_generator
from coverset._diagnostics.audit.columns import Column
from coverset._diagnostics.audit.outcomes import Outcomes
from coverset._tables.keys import Keys
from coverset._tables.spelling import folded

_COMPARED_PAIRS, _COMPARED_ROWS, _FEWEST_ROWS = 5_000, 1_000, 30
_LEAST_AGREEMENT = 0.98  # of pairs of rows, as a file's columns are rounded
_OUTCOME_WORDS = ("cover", "hit", "miss", "inside", "within", "interval", "contain", "correct")


class Giveaways:
    """Tells such a column by its values."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes, self.rows = outcomes, np.flatnonzero(outcomes.known)[:_COMPARED_ROWS]

    def what(self, column: Column) -> str | None:
        """What the column is, in words, or None for an ordinary feature."""
        if self._is_truth(column):
            return "the truth"
        if self._is_outcome(column) or self._is_error(column):
            return "made from the truth"
        return "a score behind the answers" if self._is_score(column) else None

    def _is_truth(self, column: Column) -> bool:
        """Extreme truths are always under-covered, so slicing by the truth would mislead."""
        if (truth := self.outcomes.truth) is None:
            return False
        if not isinstance(truth, Keys):
            head = slice(0, 100)  # most columns differ at once
            return column.labels is None and all(
                np.allclose(column.values[rows], truth[rows], rtol=1e-6, atol=0, equal_nan=True)
                for rows in (head, slice(None))
            )
        own = column.values[self.rows].tolist()
        own = own if column.labels is None else [column.labels[code] for code in own]
        return bool(own == [truth.labels[code] for code in truth.codes[self.rows]])

    def _is_outcome(self, column: Column) -> bool:
        """A mark of covered rows needs a telling name too, as one slice may hold every miss."""
        if not any(word in folded(column.name) for word in _OUTCOME_WORDS):
            return False
        values, covered = column.values[self.rows], self.outcomes.covered[self.rows]
        is_first = values == values[0]
        return not is_first.all() and np.array_equal(is_first, covered == covered[0])

    @cached_property
    def _error_signs(self) -> Floats | None:
        """From each row to the next: how the truth moves, and its errors of each usual kind."""
        outcomes, rows = self.outcomes, self.rows
        if outcomes.bounds is None or not isinstance(outcomes.truth, np.ndarray):
            return None
        y, (lower, upper) = outcomes.truth[rows], (end[rows] for end in outcomes.bounds)
        with np.errstate(all="ignore"):
            given = outcomes.prediction
            pred = lower / 2 + upper / 2 if given is None else as_gapped("pred", given)[rows]
            errors = np.array([y - pred, (y - pred) / y, (y - pred) / pred])
            made = np.vstack([y, errors, abs(errors)])
            return np.asarray(np.nan_to_num(np.sign(np.diff(made[:, self._order]))))

    @cached_property
    def _order(self) -> Ints:
        """The rows shuffled, as neighbours in a sorted table move together in many columns."""
        return fixed_generator().permutation(len(self.rows))

    def _is_error(self, column: Column) -> bool:
        """Whether it orders the rows as one of those does, like a squared error or a logarithm."""
        if column.labels is not None or len(self.rows) < _FEWEST_ROWS or self._error_signs is None:
            return False
        with np.errstate(invalid="ignore"):
            signs = np.nan_to_num(np.sign(np.diff(column.values[self.rows[self._order]])))
        pairs = np.maximum(abs(self._error_signs).sum(axis=1), len(signs) / 2)
        return bool((abs(self._error_signs @ signs) > _LEAST_AGREEMENT * pairs).any())

    def _is_score(self, column: Column) -> bool:
        """Any threshold errs most just beside it, and promises nothing about those rows alone.

        A column that orders the rows as a score does, such as 1 - p or its logit, is that score.
        """
        if self.outcomes.scores is None or column.labels is not None:
            return False
        scores = to_numpy(self.outcomes.scores).reshape(len(column.values), -1)
        first, second = fixed_generator().integers(len(scores), size=(2, _COMPARED_PAIRS))
        rises, falls = (compare(scores[first], scores[second]) for compare in (np.greater, np.less))
        pair = column.values[first, None], column.values[second, None]
        up, down = np.greater(*pair), np.less(*pair)
        alike, opposed = (rises & up | falls & down).sum(0), (rises & down | falls & up).sum(0)
        return bool(((alike * opposed == 0) & (alike + opposed > _COMPARED_PAIRS / 50)).any())
