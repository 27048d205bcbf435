"""Tell whose each row of a log is, so that rows which miss together raise no false alarm."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from coverset._core.arrays import Bools
from coverset._core.errors import muted
from coverset._core.types import ArrayLike
from coverset._tables.structure.entities import EntityKey
from coverset._tables.structure.found import find_structure
from coverset._tables.structure.survey import Survey
from coverset._tasks.contract import Predictor
from coverset.cli.tables import Table

_SEARCHED_ROWS = 20_000


def key_of(saved: Predictor | None, log: Table, named: str) -> EntityKey | None:
    """A model's key of entities, if the log has its columns and no others are `named`."""
    key: EntityKey | None = getattr(getattr(saved, "structure_", None), "_key", None)
    found = [log.find(str(name)) for name in key.names] if key else [None]
    return key if all(found) and (not named or log.expand([named]) == found) else None


def likely_key(saved: Predictor | None, log: Table, target: str) -> str | None:
    """The column of a calibration's entities or, where a model with cases is not given, its key."""
    if saved is not None:
        held = saved.columns.get("entities")
        return log.find(held) if isinstance(held, str) else None
    return found_key(log, target) if log.find("answered_as") else None


def found_key(log: Table, target: str) -> str | None:
    """The column that `fit` would take for the key. No truth has a say, so it favours no alarm."""
    head = log.take(slice(_SEARCHED_ROWS))
    answers = [*log.expand([target]), *map(log.find, ("prediction", "lower", "upper", "labels"))]
    flat = (name for name in head.named_columns if not head.column(name).dtype.is_nested())
    X = head.frame.select(head.frame[name] for name in flat if name not in answers)
    with muted():
        y = head.values("prediction").to_numpy() if log.find("prediction") else np.zeros(len(head))
        key = find_structure(Survey.of(X), y, "auto", "auto").structure.entity if X.width else None
    return None if key is None else str(key)


def entities_in(
    log: Table, columns: Mapping[str, object], key: EntityKey | None
) -> tuple[ArrayLike | None, Bools | None]:
    """Each row's entity, and whether the model knows it. Without a `key`, the log may say so."""
    if key is not None:
        cells = pl.DataFrame([log.typed(str(name), None) for name in key.names])
        hashes = replace(key, places=list(range(cells.width))).hashes(cells)
        return pl.Series(hashes).replace(0, None), ~key.is_new(hashes)
    if not (named := columns.get("entity") or columns.get("likely_key")):
        return None, None
    if "entity" in columns or not log.find("answered_as"):
        return log.keys(str(named)), None
    return log.keys(str(named)), log.labels("answered_as") != "new entity"
