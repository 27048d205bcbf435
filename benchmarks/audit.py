"""Measure the audit: its false findings, its power, and its cost on a million rows."""

import argparse
import time

import numpy as np
import pandas as pd

import coverset as cs

REGIONS = ["north", "south", "east", "west"]


def features(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Twenty columns: region, age, two more of labels, and sixteen of noise."""
    labels = {
        "region": rng.choice(REGIONS, n),
        "age": rng.integers(11, 86, n),
        "plan": rng.choice(list("abcdef"), n),
        "store": pd.Categorical(rng.integers(0, 200, n)),
    }
    return pd.DataFrame(labels | {f"x{i}": rng.normal(size=n) for i in range(16)})


def sound(rng, n_calibration: int, n: int, *, by: str | None = None, plain: bool = False):
    """An audit of real conformal intervals, whose scores are independent of every feature."""
    X = features(rng, n)
    known = features(rng, n_calibration)[by] if by else None
    calibration = cs.calibrate_intervals(
        rng.normal(size=n_calibration), np.zeros(n_calibration), groups=known
    )
    pred = X["x0"].to_numpy()
    found = calibration.predict(pred, groups=X[by] if by else None)
    result = (found.lower, found.upper) if plain else found
    y = pred + rng.normal(size=n)
    return cs.audit(result, y, X, by=["region", "store"], time=np.arange(n), pred=pred)


SLICES = {
    "region = south and age > 70": lambda X: (X.region == "south") & (X.age > 70),
    "two upper tails": lambda X: (X.x1 > 0.76) & (X.x2 > 0.76),
    "two inner ranges": lambda X: (abs(X.x1) < 0.284) & (abs(X.x2) < 0.284),
}


def planted(rng, n: int, mark, coverage: float = 0.5):
    """An audit of rows that are covered 90% overall, but less in a slice of 5% of them."""
    X = features(rng, n)
    inside = mark(X).to_numpy()
    chance = np.where(inside, coverage, (0.9 - 0.05 * coverage) / 0.95)
    y, bounds = np.where(rng.random(n) < chance, 0, 2), (-np.ones(n), np.ones(n))
    start = time.process_time()
    report = cs.audit(bounds, y, X, alpha=0.1)
    return report, inside, time.process_time() - start


def is_found(report, inside) -> bool:
    """Whether a finding shares at least half of the rows that it and the slice hold together."""
    return any((f.mask & inside).sum() >= (f.mask | inside).sum() / 2 for f in report.findings)


def false_findings(rng, runs: int) -> None:
    print("| Sound intervals | Calibration rows | Audited rows | Audits with a finding |")
    print("| --- | --- | --- | --- |")
    for name, known, n, options in [
        ("One threshold", 1000, 500, {}),
        ("One threshold", 1000, 5000, {}),
        ("One threshold", 99, 20_000, {}),
        ("One for each of 4 regions", 400, 20_000, {"by": "region"}),
        ("One for each of 75 ages", 4000, 20_000, {"by": "age"}),
        ("Plain bounds, size not given", 1000, 5000, {"plain": True}),
        ("Plain bounds, size not given", 199, 5000, {"plain": True}),
    ]:
        count = sum(bool(sound(rng, known, n, **options).findings) for _ in range(runs))
        print(f"| {name} | {known:,} | {n:,} | {count} of {runs} |", flush=True)


def power(rng, runs: int) -> None:
    print("| Slice of 5% of 5,000 rows | Its coverage | Found |\n| --- | --- | --- |")
    first = next(iter(SLICES))
    for name, coverage in [*((name, 0.5) for name in SLICES), (first, 0.6), (first, 0.7)]:
        count = sum(is_found(*planted(rng, 5000, SLICES[name], coverage)[:2]) for _ in range(runs))
        print(f"| {name} | {coverage:.0%} | {count} of {runs} |", flush=True)


def scale(rng, runs: int) -> None:
    report, _, seconds = planted(rng, 1_000_000, next(iter(SLICES.values())))
    size = len(report.to_html().encode())
    print(f"1,000,000 rows by 20 features: {seconds:.1f} s of CPU, a page of {size / 1e3:.0f} kB.")
    print(report.verdict)


PARTS = {"false-findings": false_findings, "power": power, "scale": scale}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--runs", type=int, default=200)
    options = parser.parse_args()
    for part in options.parts or PARTS:
        PARTS[part](np.random.default_rng(0), options.runs)
        print()
