"""Tell whose each row of a log is, so that rows which miss together raise no false alarm."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from coverset._core.arrays import Ints
from coverset._core.errors import muted
from coverset._core.types import ArrayLike
from coverset._diagnostics.monitors.coverage import CoverageMonitor
from coverset._diagnostics.monitors.entities import EntityMonitor
from coverset._guarantees.guarantee import Guarantee
from coverset._tables.structure.entities import EntityKey
from coverset._tables.structure.found import find_structure
from coverset._tables.structure.survey import Survey
from coverset._tasks.contract import Predictor
from coverset.cli.audited import promise_of
from coverset.cli.output import note
from coverset.cli.tables import Table

_SEARCHED_ROWS = 20_000
_MISS_TOGETHER = (
    "the rows of one new entity miss together, which can raise a false alarm. {}, with a new "
    "--state if you keep one, or check with `coverset audit`."
)
_TOO_FEW = (
    "coverage is low, but with {:,} entities that may be the bad luck of a few, so it raises no "
    "alarm. To hold these very entities to the promise, give --entity none."
)


def choose_entities(
    saved: Predictor | None, log: Table, columns: dict[str, object], *, may_search: bool
) -> tuple[type[CoverageMonitor], EntityKey | None]:
    """The monitor for a log, and the model's key if that serves. `columns` learn any other."""
    named = str(columns.get("entity", ""))
    if named.lower() == "none" and not log.find(named):
        return CoverageMonitor, None
    if (key := _key_of(saved, log, named)) or named:
        return EntityMonitor, key
    if may_search and (found := _likely_key(saved, log, str(columns["target"]))):
        columns["likely_key"] = found
        note(f"note: the entity is in {found!r}. If not, give --entity none.")
        return EntityMonitor, None
    return CoverageMonitor, None


def _key_of(saved: Predictor | None, log: Table, named: str) -> EntityKey | None:
    """A model's key of entities, if the log has its columns and no others are `named`."""
    key: EntityKey | None = getattr(getattr(saved, "structure_", None), "_key", None)
    found = [log.find(str(name)) for name in key.names] if key else [None]
    return key if all(found) and (not named or log.expand([named]) == found) else None


def _likely_key(saved: Predictor | None, log: Table, target: str) -> str | None:
    """The column of a calibration's entities or, where a model with cases is not given, its key."""
    if saved is not None:
        held = saved.columns.get("entities")
        return log.find(held) if isinstance(held, str) else None
    return _found_key(log, target) if log.find("answered_as") else None


def _found_key(log: Table, target: str) -> str | None:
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
    log: Table, rows: Ints, columns: Mapping[str, object], key: EntityKey | None
) -> tuple[ArrayLike | None, ArrayLike | None]:
    """The entity of each of the `rows`, and the model's own. Without a `key`, the log may say."""
    if key is not None:
        cells = pl.DataFrame([log.take(rows).typed(str(name), None) for name in key.names])
        hashes = replace(key, places=list(range(cells.width))).hashes(cells)
        return pl.Series(hashes).replace(0, None), key.known
    if not (named := columns.get("entity") or columns.get("likely_key")):
        return None, None
    entities = log.keys(str(named))
    if "entity" in columns or not log.find("answered_as"):
        return entities[rows], None
    return entities[rows], entities[log.labels("answered_as") != "new entity"]


def doubt_of(
    watcher: CoverageMonitor, saved: Predictor | None, log: Table, level: float
) -> str | None:
    """What to add where the rows' entities may explain an alarm, or the lack of one."""
    if isinstance(watcher, EntityMonitor):
        if not watcher.alarm and watcher.coverage_bounds[1] < 1 - watcher.tolerated:
            return _TOO_FEW.format(watcher.entities)
        may_be_new = log.find("answered_as") and (log.labels("answered_as") == "later").any()
        if watcher.alarm and may_be_new and not watcher._key and "entity" not in watcher.columns:
            return _MISS_TOGETHER.format("Give the model as --calibration to tell which are new")
    elif watcher.alarm:
        if saved is not None and _has_entities(promise_of(saved, level, log)):
            return _MISS_TOGETHER.format("Name their column with --entity")
        if "entity" not in watcher.columns and (
            found := _found_key(log, str(watcher.columns["target"]))
        ):
            return _MISS_TOGETHER.format(f"Give --entity {found!r}")
    return None


def _has_entities(promise: Guarantee) -> bool:
    """Whether any of its cases is about new entities of several rows."""
    cases = getattr(promise, "cases", {"": promise}).values()
    return any(case.details.get("entity_size", 1) > 1 for case in cases)
