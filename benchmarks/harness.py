"""Time coverset beside a peer: one process, one input, answers compared first, best of turns."""

import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass
class Race:
    """One job done both ways. `agree` raises if the two answers differ."""

    work: str
    ours: Callable[[], Any]
    peer_name: str
    peer: Callable[[], Any]
    agree: Callable[[Any, Any], None]
    target: float


def best_time(job: Callable[[], Any], budget: float = 1.5, clock=time.perf_counter) -> float:
    """The fastest of at least two turns, and of as many more as fit in `budget` seconds."""
    times = []
    while len(times) < 2 or (sum(times) < budget and len(times) < 1000):
        start = clock()
        job()
        times.append(clock() - start)
    return min(times)


def peak_megabytes(job: Callable[[], Any]) -> float:
    """The most memory that Python and NumPy held for `job`, its answer included."""
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def readable(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} us"
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


HEADER = "| Work | coverset | Peer | Ratio | Target | Our memory |\n" + "| --- " * 6 + "|"


def run(race: Race, clock=time.perf_counter) -> str:
    """The race's row of a Markdown table."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        race.agree(race.ours(), race.peer())
        ours, peer = best_time(race.ours, clock=clock), best_time(race.peer, clock=clock)
        memory = peak_megabytes(race.ours)
    missed = "" if peer / ours >= race.target else " (missed)"
    return (
        f"| {race.work} | {readable(ours)} | {race.peer_name} {readable(peer)} | "
        f"{peer / ours:,.1f}x | {race.target:,g}x{missed} | {memory:,.1f} MB |"
    )
