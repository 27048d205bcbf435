"""Turn a raw table into a matrix of numbers, the same way at fit and at predict."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress, takewhile
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from coverset._core.arrays import Bools, Floats, Ints
from coverset._core.errors import InputError, listed, warn
from coverset._core.frames import is_sparse
from coverset._core.holdout import Holdout
from coverset._core.types import Label
from coverset._models.blurring import rounded
from coverset._models.words import WordsColumn
from coverset._storage.saveable import Saveable
from coverset._tables.amounts import AmountColumn
from coverset._tables.columns import Cells, Columns, Texts, declared_categories
from coverset._tables.keys import Hashes
from coverset._tables.parsers import PADDED_DASH
from coverset._tables.readings import Reading, Tell
from coverset._tables.rows import column_places
from coverset._tables.salting import exact_hashes, loose_hashes, salt_of
from coverset._tables.spelling import by_name
from coverset._tables.structure.clock import FEWEST_CYCLES, YEAR

Matrix: TypeAlias = NDArray[np.float32]
"""An encoded table. A missing value is NaN."""

_MOST_COLUMNS = 1_000
_MOST_PRIOR_ROWS = 5  # a category's mean is shrunk as if some average rows belonged to it
_COMMON_ROWS = 30  # in a category this large, a row's own target barely moves the mean
_FEWEST_LISTED = 3  # rows of a category, or entities where those are held out
_ROWS_TO_JUDGE = 20
_FOLDS = 10
# Of a target with many outputs. Few means tell categories apart, but a text's words add up.
_MOST_MEANS, _MOST_WORD_OUTPUTS = 8, 100


@dataclass(eq=False, repr=False)
class NumberColumn(Saveable, tag="NumberColumn"):
    """Numbers or dates, which may be written as text."""

    name: Label
    reading: Reading
    unknown: float = 0.0  # the share of training cells that were missing
    harmonics: int = 0  # waves of a date's year, which let a smooth model learn its seasons

    def encode(self, cells: Cells, tell: Tell = None) -> tuple[Floats, Bools]:
        """The features, and which cells are missing. A date gives its place in each cycle too."""
        values = self.reading.read(self.name, cells, tell)
        values = np.where(np.isfinite(values), values, np.nan)
        if self.reading.kind == "number":
            return values[:, None], np.isnan(values)
        day = np.floor(values)
        date = np.nan_to_num(day).astype(np.int64).astype("datetime64[D]")
        within = [(date - date.astype(f"datetime64[{unit}]")).astype(float) for unit in "YM"]
        cycles = np.column_stack([*within, (day + 3) % 7, np.round((values - day) * 24, 4)])
        angles = np.outer(values, 2 * np.pi / YEAR * np.arange(1, self.harmonics + 1))
        cycles = np.hstack([cycles, np.sin(angles), np.cos(angles)])
        cycles[np.isnan(values)] = np.nan
        return np.column_stack([values, cycles]), np.isnan(values)


@dataclass(eq=False, repr=False)
class CategoryColumn(Saveable, tag="CategoryColumn"):
    """Categories, as their mean target (Micci-Barreca 2001), their count, and marks for a few.

    No text is kept. `hashes` holds two salted hashes of each listed category: of its own spelling,
    and of what all its spellings share. `features` has a row for each, and a last one for any
    other. A category of one or two rows is not listed, as its mean would give their targets away.
    """

    name: Label
    salt: str
    hashes: Hashes
    features: Floats
    unknown: float = 0.0  # the share of fresh cells to expect unlisted; 0 if all were listed
    most_characters: int = 100  # that count, of a category's text

    @classmethod
    def learn(cls, column: Texts, target: Floats, holdout: Holdout) -> tuple[Self, Floats]:
        """The column, and its training rows' features, none of which gives away its own target.

        A row of a rare category gets the mean of other rows, of other entities or of earlier times,
        as a new row will. With entities, a category's count is of those.
        """
        (name, texts, codes), target = column, target - target.mean(axis=0)
        counted, is_forward = codes, holdout.times is not None
        folds = np.random.default_rng(holdout.seed).permutation(holdout.n) % _FOLDS
        if not holdout.is_by_row:
            folds = holdout.fold_of_row(_FOLDS)
        if holdout.entities is not None and not is_forward:
            counted = np.unique(holdout.units() * len(texts) + codes) % len(texts)
        counts = np.bincount(counted)
        is_rare = counts < _COMMON_ROWS
        if is_forward:
            is_rare |= np.bincount(codes[folds < _FOLDS / 2], minlength=len(texts)) == 0
        prior_rows = _prior_rows(codes, target)

        def means(rows: Bools | slice) -> Floats:
            sums = [np.bincount(codes[rows], t, len(texts)) for t in target[rows].T]
            sizes = np.bincount(codes[rows], minlength=len(texts))
            return np.asarray(np.column_stack(sums) / (sizes + prior_rows)[:, None])

        order = np.argsort(-counts, kind="stable")
        if len(texts) <= 2:
            means_kept, marked = 0, order[1:]
        else:
            means_kept = target.shape[1]
            marked = order[:12][counts[order[:12]] >= len(counted) / 30]
        # A count also tells its category from others, so new rows must get the very same one.
        sizes = np.log(counts)[:, None][:, : int(len(texts) > 12)]
        marks = np.arange(len(texts))[:, None] == marked
        features = np.hstack([means(slice(None))[:, :means_kept], sizes, marks])
        encoded = features[codes]
        for fold in np.unique(folds):
            if (rare := (folds == fold) & is_rare[codes]).any():
                others = folds < fold if is_forward else folds != fold
                encoded[rare, :means_kept] = means(others)[codes[rare], :means_kept]
        encoded[counts[codes] <= _FEWEST_LISTED] = 0
        is_listed, unlisted = counts >= _FEWEST_LISTED, np.zeros((1, features.shape[1]))
        unknown = counts[counts <= _FEWEST_LISTED].sum() / len(counted) * (not is_listed.all())
        levels = [text[: cls.most_characters] for text in compress(texts, is_listed)]
        salt, features = salt_of(levels), np.vstack([features[is_listed], unlisted])
        hashes = np.array([exact_hashes(levels, salt), loose_hashes(levels, salt)])
        return cls(name, salt, hashes, features, float(unknown)), encoded

    @cached_property
    def _places(self) -> list[dict[int, int]]:
        return [{one: place for place, one in enumerate(own)} for own in self.hashes.tolist()]

    def places(self, texts: list[str]) -> Ints:
        """Each text's place among the listed categories, or -1."""
        (exact, loose), texts = self._places, [text[: self.most_characters] for text in texts]
        hashes = exact_hashes(texts, self.salt)
        places = np.array([exact.get(one, -1) for one in hashes.tolist()], np.intp)
        if (is_lost := places < 0).any():
            hashes = loose_hashes(compress(texts, is_lost), self.salt)
            places[is_lost] = [loose.get(one, -1) for one in hashes.tolist()]
        return places

    def encode(self, cells: Cells, tell: Tell = None) -> tuple[Floats, Bools]:
        """The features of each cell's category, and which cells are unlisted."""
        column = Texts.of(self.name, cells)
        places = self.places(column.texts)[column.codes]
        return self.features[places], places < 0


def _prior_rows(codes: Ints, target: Floats) -> float:
    """The variance within categories over that between them (Bühlmann 1967), of a centred target.

    Where a category all but sets the target, more shrinking would blur it with its count.
    """
    total, sizes = float((target**2).sum()), np.bincount(codes)
    explained = sum(float(np.bincount(codes, one) ** 2 @ (1 / sizes)) for one in target.T)
    variance = total / len(codes)
    within = (max(total - explained, 0) + variance) / (len(codes) - len(sizes) + 1)
    between = variance - within
    return within / between if within < _MOST_PRIOR_ROWS * between else _MOST_PRIOR_ROWS


PlainColumn: TypeAlias = NumberColumn | AmountColumn | CategoryColumn
Column: TypeAlias = PlainColumn | WordsColumn


@dataclass(eq=False, repr=False)
class TableEncoder(Saveable, tag="TableEncoder"):
    """Reads frames by column name and arrays by position, and drops what cannot inform.

    A `quiet` encoder serves beside a user's own model, which is the one to judge the input.
    """

    names: list[Label]
    is_named: bool
    columns: list[Column]
    scalings: list[Floats]
    quiet: bool
    largest: float = 1e30  # of a feature, so that float32 holds it
    judges_batches: bool = True  # unless an estimator around it does so, which knows more

    @classmethod
    def learn(
        cls,
        X: object,
        target: Floats,
        seed: int | Holdout,
        *,
        quiet: bool = False,
        skipped: Collection[int] = (),
    ) -> tuple[Self, Matrix]:
        """The encoder of `X`, and `X` encoded. `target` has a column for each output.

        Categories are cross-fitted by row, from a `seed`, or as a holdout says.
        """
        table = Columns(X)
        holdout = seed if isinstance(seed, Holdout) else Holdout(table.rows, seed)
        column_places("X", table.names, table.names)
        self, parts = cls(table.names, table.is_named, [], [], quiet), []
        places = [place for place in _places_to_read(X, table, quiet) if place not in skipped]
        target = _narrowed(target, _MOST_WORD_OUTPUTS)
        learnt = (_learn_column(table, k, target, holdout, None if quiet else warn) for k in places)
        for column, features in chain.from_iterable(learnt):
            scaling = _learn_scaling(features)
            if scaling[1].any():
                self.columns.append(column)
                self.scalings.append(scaling)
                parts.append(_scaled(features, scaling, self.largest))
        return self, _joined(parts, table.rows)

    def encode(self, X: object) -> Matrix:
        """`X` as numbers. Columns that the fit did not use may be absent from a frame."""
        table = Columns(X)
        by_name = self.is_named and table.is_named
        if not by_name and len(table.names) != len(self.names):
            raise InputError(
                "X",
                f"has {len(table.names)} features, but the model is expecting {len(self.names)} "
                "features as input. Pass the columns that it was trained on, in the same order.",
            )
        wanted = [column.name for column in self.columns]
        places = column_places("X", table.names if by_name else self.names, wanted)
        parts, lost, ready, (plain, scaling) = [], [], {}, self._plain
        if plain and (numbers := table.few_numbers([places[k] for k in plain])) is not None:
            scaled = _scaled(np.where(np.isinf(numbers), np.nan, numbers), scaling, self.largest)
            if len(plain) == len(places):
                return scaled
            ready = dict(zip(plain, scaled.T[..., None], strict=True))
        for k, (column, scaling) in enumerate(zip(self.columns, self.scalings, strict=True)):
            if k in ready:
                parts.append(ready[k])
                continue
            features, is_unknown = column.encode(table[places[k]], None if self.quiet else warn)
            parts.append(_scaled(features, scaling, self.largest))
            if table.rows >= _ROWS_TO_JUDGE and is_unknown.mean() > column.unknown + 0.5:
                lost.append(column.name)
        if table.rows > 1 and not self.quiet and _starts_with_dashes(table, places):
            warn("Row 0 of `X` holds only dashes. Remove it if it is a row of units.")
        if lost and self.judges_batches and not self.quiet:
            warn(
                f"The column {listed(lost)} is mostly blank or unseen here, but was not in "
                "training. These rows are unlike the calibration rows, so coverage may not hold."
            )
        return _joined(parts, table.rows)

    @cached_property
    def _plain(self) -> tuple[list[int], Floats]:
        """Which of the `columns` are numbers, and their scalings side by side."""
        plain = [
            k
            for k, column in enumerate(self.columns)
            if isinstance(column, NumberColumn) and column.reading.is_plain
        ]
        return plain, np.hstack([np.empty((2, 0)), *(self.scalings[k] for k in plain)])

    @cached_property
    def by_place(self) -> dict[int, PlainColumn]:
        """The `columns`, less those of words, by their place. Amounts hide their categories."""
        places = {name: place for place, name in enumerate(self.names)}
        return {places[one.name]: one for one in self.columns if not isinstance(one, WordsColumn)}

    def readings(self) -> dict[str, list[Label]]:
        """The columns read as numbers, dates, categories and words, and those that are ignored."""
        kinds = dict.fromkeys(self.names, "ignored")
        for column in self.columns:
            if isinstance(column, NumberColumn | AmountColumn):
                kinds[column.name] = f"{column.reading.kind}s"
            else:
                kinds[column.name] = "words" if isinstance(column, WordsColumn) else "categories"
        return {
            kind: [name for name in kinds if kinds[name] == kind]
            for kind in ("numbers", "dates", "categories", "words", "ignored")
        }


def _places_to_read(X: object, table: Columns, quiet: bool) -> list[int]:
    """Every column, unless the table is too wide to hold densely: then the fullest, or a sample."""
    count, most = len(table.names), min(_MOST_COLUMNS, max(2**27 // max(table.rows, 1), 32))
    if is_sparse(X):
        return sorted(np.argsort(-np.diff(X.tocsc().indptr), kind="stable")[:most].tolist())
    places = sorted(range(count), key=lambda place: by_name(table.names[place]))
    return places[:: (count - 1) // most + 1 if quiet and count else 1]


def _starts_with_dashes(table: Columns, places: list[int]) -> bool:
    """A row of units has a dash for a number with no unit, and nothing for text."""
    texts = (Texts.of(None, table[place][:1]).texts[0] for place in places)
    firsts = list(takewhile(lambda text: text in ("", "-"), texts))
    is_bare = len(firsts) == len(places) and "-" in firsts
    return is_bare and all(str(table[place][0]) != PADDED_DASH for place in places)


def _learn_column(
    table: Columns, place: int, target: Floats, holdout: Holdout, tell: Tell
) -> list[tuple[Column, Floats]]:
    """Text may be read twice: as categories, and as amounts or, if it seldom repeats, words."""
    name, cells = table.names[place], table[place]
    if (reading := Reading.of_type(cells)) is None:
        texts = Texts.of(name, cells)
        is_declared = declared_categories(table.native(place)) is not None
        if is_declared or (reading := Reading.learn(texts, tell)) is None:
            categories = CategoryColumn.learn(texts, _narrowed(target, _MOST_MEANS), holdout)
            if not is_declared and (amounts := AmountColumn.learn(texts, tell)):
                return [categories, (amounts, amounts.encode(cells)[0])]
            is_free = np.mean(np.bincount(texts.codes)[texts.codes] <= _FEWEST_LISTED) > 0.1
            words = WordsColumn.learn(texts, target, holdout) if is_free else None
            return [categories, *([words] if words else [])]
    column = NumberColumn(name, reading)
    features, is_missing = column.encode(cells, tell)
    if holdout.times is not None and reading.kind == "date" and not is_missing.all():
        column.harmonics = 2 * int(np.ptp(features[~is_missing, 0]) >= FEWEST_CYCLES * YEAR)
        features, _ = column.encode(cells)
    column.unknown = float(is_missing.mean())
    return [(column, features)]


def _narrowed(target: Floats, most: int) -> Floats:
    """The first `most` columns of a random rotation, in which every output still shows."""
    if target.shape[1] <= most:
        return target
    normals = np.random.default_rng(0).standard_normal((target.shape[1], most))
    return np.asarray(target @ np.linalg.qr(normals).Q)


def _learn_scaling(features: Floats) -> Floats:
    """A centre and a unit for each feature, so that float32 holds it. Unit 0 marks a constant."""
    scaling = np.zeros((2, features.shape[1]))
    for k, feature in enumerate(features.T):
        known = feature[~np.isnan(feature)]
        if len(known):
            centre = np.quantile(known, 0.5, method="lower")
            gaps = np.abs(known[known != centre] - centre)
            unit = float(np.median(gaps) if len(gaps) else len(known) < len(feature))
            scaling[:, k] = rounded(np.array([centre, unit]), unit) if unit else 0
    return scaling


def _scaled(features: Floats, scaling: Floats, largest: float) -> Matrix:
    if not (varies := scaling[1] > 0).all():
        features, scaling = features[:, varies], scaling[:, varies]
    scaled = (features - scaling[0]) / scaling[1]
    return np.asarray(np.minimum(np.maximum(scaled, -largest), largest), dtype=np.float32)


def _joined(parts: list[Matrix], rows: int) -> Matrix:
    """With nothing to go on, one constant feature spares every model a special case."""
    return np.hstack(parts) if parts else np.zeros((rows, 1), dtype=np.float32)
