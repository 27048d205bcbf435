"""`coverset inspect`: what a saved file holds and promises."""

from typing import Annotated

from typer import Option

import coverset as cs
from coverset.cli import options as opt
from coverset.cli.monitor_state import findings
from coverset.cli.output import show


def inspect(
    saved: opt.SavedFile,
    alpha: Annotated[float | None, Option(help="The miss rate. The default is 0.1.")] = None,
    delta: opt.Delta = None,
    as_json: opt.AsJson = False,
) -> None:
    """Show what a saved file holds, its threshold at a level, and what it promises."""
    from coverset._tasks.contract import Predictor

    found = cs.load(saved)
    facts: dict[str, object] = {"holds": type(found).__name__}
    if isinstance(found, Predictor):
        facts |= found.describe(alpha=alpha, delta=delta)
    elif not as_json and isinstance(found, cs.CoverageMonitor | cs.ExchangeabilityMonitor):
        named = {role: name for role, name in found.columns.items() if isinstance(name, str)}
        facts |= {"columns": named, **findings(found)}
    elif hasattr(found, "describe"):  # a stream or a monitor, whose level is fixed
        facts |= found.describe()
    show(facts, as_json)
