"""Answer each row by the calibration that matches it: of like rows, new entities or later dates.

A row of a new entity or a later date gets the union of its own case's answer and the answer for
like rows. No answer is then smaller than that of the random split, so an exchangeable row
keeps its guarantee, whatever was found and wherever the row is sent.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from coverset._core.arrays import Bools, Floats, Ints
from coverset._core.types import ArrayLike
from coverset._guarantees.cases import CASES, LATER, LIKE, NEW_ENTITY, by_case, uncalibrated
from coverset._guarantees.guarantee import Guarantee
from coverset._results.distributions import Distributions
from coverset._results.intervals import Intervals
from coverset._results.result import OUTSIDE, Result
from coverset._schemes.blending import Blend, Blended
from coverset._schemes.outside import Tally, warn_of
from coverset._schemes.scheme import Scheme
from coverset._schemes.settings import Found, Question, each
from coverset._schemes.split import Split
from coverset._schemes.unseen import Unseen, find_unseen, without_traits
from coverset._scores.intervals import Forecast
from coverset._storage.saveable import Saveable
from coverset._tables.columns import Columns
from coverset._tables.rows import row_count, take_rows
from coverset._tables.structure.found import Structure
from coverset._tables.structure.profile import FEWEST_ROWS, Profile
from coverset._tables.structure.survey import sampled

_MOST_JUDGED = 1_000
_INSIDE = np.zeros(1, np.intp)


class Routes(NamedTuple):
    """Where some rows go. One that is both new and later is among the rows of both cases."""

    rows: dict[str, Ints]
    case_of_row: Ints
    distances: Floats  # after the last known time
    is_first: Bools  # of its entity's rows in the batch, where that entity is new


@dataclass(eq=False, repr=False, kw_only=True)
class _Recentred(Split):
    """For a later row of a new entity: the spread of new entities, around the later forecast."""

    later: Split

    def forecast(self, X: ArrayLike) -> Forecast:
        return self.problem.recentred(self.model, super().forecast(X), self.later.forecast(X))


@dataclass(eq=False, repr=False)
class Deployment(Saveable, tag="Deployment"):
    """What an estimator knows beside its scheme for like rows, which its methods take as `like`.

    Attributes
    ----------
    cases : dict
        The scheme of "new entity" and of "later", where they apply. It is None where the user's
        model could not be trained for that case.
    profile : Profile or None
        The columns of the known rows.
    is_drawn_alike : bool
        Whether a batch of like rows is to have their distribution, row by row.
    is_keyless : bool
        Whether every row is of a new entity, so that `like` is the scheme for those.
    latest : float
        How long after the last known time the latest truth came.
    blend : Blend or None
        How far the forecast of a later row of a known entity leans on that of like rows.
    """

    structure: Structure = field(default_factory=Structure)
    cases: dict[str, Split | None] = field(default_factory=dict)
    profile: Profile | None = None
    is_drawn_alike: bool = True
    is_keyless: bool = False
    latest: float = 0.0
    blend: Blend | None = None
    _tallies: list[Tally] | None = field(default=None, init=False)

    def routes(self, X: ArrayLike) -> Routes:
        n, clock, key = row_count(X), self.structure._clock, self.structure._key
        found = Routes({}, np.zeros(n, np.intp), np.zeros(n), np.ones(n, bool))
        if key is not None and NEW_ENTITY in self.cases:
            hashes = key.hashes(X)
            new = found.rows[NEW_ENTITY] = np.flatnonzero(key.is_new(hashes))
            found.is_first[np.delete(new, np.unique(hashes[new], return_index=True)[1])] = False
        if clock is not None and LATER in self.cases:
            found.distances[:] = clock.distances(X)
            found.rows[LATER] = np.flatnonzero(found.distances)
        for case, rows in found.rows.items():
            found.case_of_row[rows] = CASES.index(case)
        return found

    def _parts(
        self, like: Scheme, X: ArrayLike, routes: Routes, pred: Floats | None
    ) -> Iterator[tuple[str, Split, Ints, ArrayLike]]:
        """Each scheme that has rows: its case, their places, and those rows of `X`.

        `pred` is what `like` predicts for all the rows.
        """
        schemes, later = dict(self.cases), self.cases.get(LATER)
        if self.blend and later and pred is not None and len(routes.rows[LATER]):
            distances, rows = routes.distances.copy(), routes.rows[LATER]
            distances[routes.rows.get(NEW_ENTITY, [])] = np.inf  # it has no latest state
            schemes[LATER] = Blended(
                **later._state(), blend=self.blend, like=pred[rows], distances=distances[rows]
            )
        parts = [(case, schemes[case], rows) for case, rows in routes.rows.items()]
        blind = like if self.is_keyless else self.cases.get(NEW_ENTITY)
        if isinstance(blind, Split) and later is not None:
            both = np.intersect1d(
                routes.rows[LATER], routes.rows.get(NEW_ENTITY, routes.rows[LATER])
            )
            parts.insert(-1, (LATER, _Recentred(**blind._state(), later=later), both))
        for case, scheme, rows in parts:
            if len(rows) and scheme is not None:
                yield case, scheme, rows, X if len(rows) == row_count(X) else take_rows(X, rows)

    def predict(self, like: Scheme, X: ArrayLike) -> Floats:
        """Each row's point prediction, or class probabilities, by the model of its case."""
        pred = like.predict(X)
        parts = self._parts(like, X, self.routes(X), pred) if self.cases else ()
        for _, scheme, rows, table in parts:
            pred, own = np.array(pred, float), scheme.predict(table)
            if own.shape[1:] != pred.shape[1:]:  # a later calibration has added classes
                own = np.pad(own, [(0, 0), (0, pred.shape[1] - own.shape[1])])
            pred[rows] = own
        return pred

    def warn_of_lost_columns(self, like: Scheme, X: ArrayLike) -> None:
        """A point promises no coverage, but it is no good either where a column has gone astray."""
        count, unseen = row_count(X), self._unseen(like, X, Columns(X))
        histograms: Ints | int = 0
        if self.profile is not None and count >= FEWEST_ROWS:
            X = take_rows(X, sampled(count, _MOST_JUDGED)) if count > _MOST_JUDGED else X
            values, is_first = self.profile.read(Columns(X)), self.routes(X).is_first
            histograms = self.profile.histograms(values, np.zeros_like(is_first), is_first)
        if unseen or count >= FEWEST_ROWS:
            self._warn_of([Tally(np.array([count]), np.zeros(0, bool), histograms, unseen)])

    def _unseen(self, like: Scheme, X: ArrayLike, table: Columns) -> list[Unseen]:
        """New entities and later periods are expected, and have their own calibrations."""
        parts = self.structure._clock, self.structure._key
        skipped = [place for one in parts if one for place in one.places]
        found = list(find_unseen(like, table, skipped))
        if found and (key := self.structure._key) and (blind := self.cases.get(NEW_ENTITY)):
            return without_traits(found, blind, int(key.is_new(key.hashes(X)).sum()))
        return found

    def answer(
        self, like: Scheme, X: ArrayLike, ask: Question, apart: Collection[float] = ()
    ) -> Found:
        """Intervals, boxes or sets. At the levels `apart`, an interval is of its own case alone."""
        if not self.cases and self.profile is not None and self.profile.is_plain_row(X):
            for result in each(found := like.answer(X, ask)):
                result._outside = _INSIDE
            return found

        def answer(scheme: Scheme, table: ArrayLike, rows: Ints | None) -> Found:
            ids = ask.ids if ask.ids is None or rows is None else take_rows(ask.ids, rows)
            return scheme.answer(table, ask._replace(ids=ids))

        return self.route(like, X, answer, apart)

    def distributions(self, like: Scheme, X: ArrayLike) -> Distributions:
        found = self.route(like, X, lambda scheme, table, _: scheme.distributions(table))
        assert isinstance(found, Distributions)
        return found

    def route(
        self,
        like: Scheme,
        X: ArrayLike,
        ask: Callable[[Scheme, ArrayLike, Ints | None], Found],
        apart: Collection[float] = (),
    ) -> Found:
        """Any kind of answer whose result can be `_widened`, each row by its own case.

        `ask` gets a scheme, a table, and the places of its rows in `X` unless they are all of them.
        """
        found = ask(like, X, None)
        if not self.cases and self.profile is None:
            self.warn_of_lost_columns(like, X)
            return found
        routes, results = self.routes(X), list(each(found))
        for result in results:
            if isinstance(result, Intervals) and result.guarantee.alpha in apart:
                for case, rows in routes.rows.items():
                    if self.cases[case] is not None:  # an empty one adds nothing to a union
                        result.lower[rows] = result.upper[rows] = np.nan
        promises = [{LIKE: result.guarantee} for result in results]
        pred = getattr(results[0], "prediction", None)
        for case, scheme, rows, table in self._parts(like, X, routes, pred):
            for level, part in enumerate(each(ask(scheme, table, rows))):
                results[level] = results[level]._widened(rows, part)
                promises[level][case] = part.guarantee
        outside = self._outside(like, X, routes)
        present = [CASES[code] for code in np.flatnonzero(np.bincount(routes.case_of_row))]
        for result, promise in zip(results, promises, strict=True):
            result._outside = outside
            if self.cases:
                result._case = routes.case_of_row
                result.guarantee = _of_cases(promise, present or [LIKE])  # type: ignore[misc]
        return results[0] if isinstance(found, Result) else dict(zip(found, results, strict=True))

    def after(self, X: ArrayLike) -> Self:
        """The same, once the truths of these rows are in. Batches are then free to drift."""
        latest = float(self.routes(X).distances.max(initial=self.latest))
        return replace(self, is_drawn_alike=False, latest=latest)

    def guarantee(self, like: Scheme, alpha: float, delta: float | None) -> Guarantee:
        """What each case promises at this level."""
        schemes = {LIKE: like, **self.cases}.items()
        promises = {case: one.guarantee(alpha, delta) for case, one in schemes if one is not None}
        return _of_cases(promises, [LIKE, *self.cases])

    def _outside(self, like: Scheme, X: ArrayLike, routes: Routes) -> Ints:
        """Why no calibration speaks for each row, as a place in `OUTSIDE`. It warns too."""
        marks, far = np.zeros(len(routes.case_of_row), np.intp), np.zeros(0, bool)
        table = Columns(X)
        histograms: Ints | int = 0
        for case, rows in routes.rows.items():
            if (scheme := self.cases[case]) is None:
                marks[rows] = OUTSIDE.index("uncalibrated")
            elif (stretch := scheme.conditions.stretch) is not None:
                marks[routes.distances > self.latest + stretch.longest] = OUTSIDE.index("horizon")
        if (profile := self.profile) is not None:
            values = profile.read(table)
            is_far = profile.far(values)
            marks[profile.blank(values)] = OUTSIDE.index("blanks")
            marks[is_far.any(axis=0)] = OUTSIDE.index("range")
            far = np.asarray(is_far.any(axis=1))
            if len(marks) >= FEWEST_ROWS:
                is_tested = (routes.case_of_row == 0) & self.is_drawn_alike
                histograms = profile.histograms(values, is_tested, ~is_tested & routes.is_first)
        unseen = self._unseen(like, X, table)
        tally = Tally(np.bincount(marks, minlength=len(OUTSIDE)), far, histograms, unseen)
        if self._tallies is not None:
            self._tallies.append(tally)
        elif len(marks) >= FEWEST_ROWS or marks.any() or unseen:
            self._warn_of([tally])
        return marks

    def _warn_of(self, tallies: list[Tally]) -> None:
        warn_of(tallies, self.profile, self.is_drawn_alike and NEW_ENTITY not in self.cases)

    @contextmanager
    def one_batch(self) -> Iterator[None]:
        """Judge all the rows answered meanwhile together, as the parts of a sorted file differ."""
        self._tallies = tallies = list[Tally]()
        try:
            yield
        finally:
            self._tallies = None
        if tallies:
            self._warn_of(tallies)


def _of_cases(promises: dict[str, Guarantee], cases: list[str]) -> Guarantee:
    return by_case({case: promises.get(case) or uncalibrated(promises[LIKE]) for case in cases})
