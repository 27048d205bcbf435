"""The monitor that a --state file keeps: load it, hold it to its settings, and show it."""

from pathlib import Path
from typing import TYPE_CHECKING

import coverset as cs

if TYPE_CHECKING:
    Watcher = cs.CoverageMonitor | cs.ExchangeabilityMonitor


def load_state(state: Path | None, named: dict[str, str | None]) -> "Watcher | None":
    from coverset._tables.spelling import folded

    if state is None or not state.exists():
        return None
    kept = cs.load(state)
    if not isinstance(kept, cs.CoverageMonitor | cs.ExchangeabilityMonitor):
        raise ValueError(f"{state} holds a {type(kept).__name__}. Give --state a new file name.")
    if not kept.columns:  # saved from Python
        kept.columns = {role: name for role, name in named.items() if name}
    for role, name in named.items():
        if name is not None and folded(name) != folded(kept.columns.get(role, "")):
            raise cs.InputError(role, _differs(state))
    if ("watch" in kept.columns) != isinstance(kept, cs.ExchangeabilityMonitor):
        raise ValueError(f"{state} holds a {type(kept).__name__}, which these options do not fit.")
    return kept


def _differs(state: Path | None) -> str:
    return f"is not what {state} began with. Leave it out, or begin again with a new --state."


def require_same(kept: "Watcher", asked: "Watcher", state: Path | None) -> "Watcher":
    """The kept monitor. Its promise would be void if its settings could change on the way."""
    for name in ("alpha", "false_alarm", "calibration_rows"):
        if getattr(kept, name, None) != getattr(asked, name, None):
            raise cs.InputError(name.removesuffix("_rows"), _differs(state))
    return kept


def findings(watcher: "Watcher", *, as_json: bool = False) -> dict[str, object]:
    """What was measured beside what it is held to. Only JSON has what only a program needs."""
    facts = {k: fact for k, fact in watcher.describe().items() if k not in ("holds", "columns")}
    if isinstance(watcher, cs.CoverageMonitor):  # as coverage, beside the coverage measured
        facts |= {"promised": 1 - watcher.alpha, "tolerated": 1 - watcher.tolerated}
    if as_json:
        return facts
    first = ("rows", "coverage", "coverage_bounds", "promised", "tolerated")
    facts = {name: facts[name] for name in (*first, *facts) if name in facts}
    spare = ["log_evidence", *["cells"] * (facts.get("cells") == 1)]
    return {name: fact for name, fact in facts.items() if name not in spare}
