"""How often each monitor raises an alarm on simulated logs of entities, for docs/monitoring.md.

A tenth of healthy rows are missed. Each cell is the range over three correlations within an entity.
"""

import sys
from typing import NamedTuple

import numpy as np

import coverset as cs

LOGS = int(sys.argv[1]) if sys.argv[1:] else 200
SHAPES = (200, 20), (20, 200), (8, 500)  # entities, and the mean rows of each
CORRELATIONS = 0.5, 0.8, 0.98
CALIBRATION = 100


class Scene(NamedTuple):
    """`missed` is the chance that a row is missed in the last `entities` and the last `part`.

    `spread` is the deviation of the log of the sizes, and errors grow as the size to the `power`.
    """

    name: str
    in_time: bool = False
    known: bool = False
    calls: int = 1
    spread: float = 0.0
    power: float = 0.0
    missed: float = 0.0
    entities: int = 0
    part: float = 1.0


SCENES = [
    Scene("Healthy, sorted by entity"),
    Scene("Healthy, in order of time", in_time=True),
    Scene("Healthy, unequal sizes, sorted, in 10 calls", spread=1.3, calls=10),
    Scene("Healthy, unequal sizes, in order of time", spread=1.3, in_time=True),
    Scene("Healthy, known, unequal sizes, sorted", spread=1.3, known=True),
    Scene("Healthy, known, unequal sizes, in order of time", spread=1.3, known=True, in_time=True),
    Scene("Last 3 entities wholly missed, sorted", missed=1, entities=3),
    Scene("Last 5 entities wholly missed, sorted", missed=1, entities=5),
    Scene("Last 10 entities (or all 8) wholly missed, sorted", missed=1, entities=10),
    Scene("Last fifth of the time half missed, in order of time", True, missed=0.5, part=0.2),
    Scene("The same, sorted", missed=0.5, part=0.2),
    Scene("The same, sorted, known", known=True, missed=0.5, part=0.2),
    Scene("Large new entities are harder, in order of time", True, spread=1.3, power=0.3),
    Scene("Small known entities are harder, sorted", known=True, spread=1.3, power=-0.3),
    Scene("The same, in 10 calls", known=True, calls=10, spread=1.3, power=-0.3),
]


def log(rng, scene, shape, correlation):
    """Whether each row is covered, and its entity."""
    count, rows = shape
    sizes = np.exp(scene.spread * rng.normal(size=count))
    counts = np.ceil(rows * sizes / sizes.mean()).astype(int)
    who = np.arange(count).repeat(counts)
    times = np.concatenate([(np.arange(one) + rng.random()) / one for one in counts])
    own, noise = rng.normal(size=count)[who], rng.normal(size=len(who))
    errors = abs(correlation**0.5 * own + (1 - correlation) ** 0.5 * noise)
    errors *= sizes[who] ** scene.power
    # New entities are a draw from the population that calibrated, and known ones are all of it.
    draws = rng.normal(size=(2, 20_000))
    others = abs(draws[0]) * np.exp(scene.spread * scene.power * draws[1])
    hits = errors < np.quantile(errors if scene.known else others, 0.9)
    if scene.missed:
        is_bad = (who >= count - (scene.entities or count)) & (times >= 1 - scene.part)
        hits[is_bad] = rng.random(is_bad.sum()) >= scene.missed
    order = np.argsort(times if scene.in_time else who, kind="stable")
    return hits[order], who[order]


def alarms(scene, shape, correlation):
    """The share of logs on which each monitor raises one."""
    rng, raised = np.random.default_rng(0), []
    for _ in range(LOGS):
        hits, who = log(rng, scene, shape, correlation)
        by_row = cs.CoverageMonitor(calibration_rows=CALIBRATION).update(hits)
        by_entity = cs.EntityMonitor(calibration_rows=CALIBRATION)
        known = np.arange(shape[0]) if scene.known else None
        for rows in np.array_split(np.arange(len(hits)), scene.calls):
            by_entity.update(hits[rows], entities=who[rows], known=known)
        raised.append((by_entity.alarm, by_row.alarm))
    return np.mean(raised, axis=0)


def span(shares):
    return " to ".join(dict.fromkeys(f"{100 * one:.0f}" for one in (min(shares), max(shares))))


if __name__ == "__main__":
    print(f"Alarms in {LOGS} logs, in %: `EntityMonitor` (`CoverageMonitor`)")
    print("| Entities × rows |", " | ".join(f"{n} × {rows}" for n, rows in SHAPES), "|")  # noqa: RUF001
    for scene in SCENES:
        shares = np.array([[alarms(scene, shape, one) for one in CORRELATIONS] for shape in SHAPES])
        cells = (f"{span(one[:, 0])} ({span(one[:, 1])})" for one in shares)
        print(f"| {scene.name} |", " | ".join(cells), "|", flush=True)
