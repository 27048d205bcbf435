"""How narrow are the intervals, and how small the sets? See docs/benchmarks.md.

python benchmarks/width.py --data DIR [clear] [report] [small] [own] [few] [sets] [time] [million]
"""

import argparse
import json
import logging
import resource
import sys
import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import best_time
from width_trials import SET_LEVELS, fit_mapie, interval_trial, saved_megabytes, set_trial, split

import coverset as cs

CLEAR = [
    *("energy_efficiency", "concrete", "airfoil", "computer", "kin8nm"),
    *("powerplant", "sulfur", "elevator", "ca_housing"),
]
OWN = ["airfoil", "community", "ames", "abalone", "bike", "california", "bio"]
REPORT = ["biomass", "birth_weight", "car_seats", "doctor", "fuel", "pay", "schools", "spending"]
SMALL = ["card_balance", "house_prices", "process_yield", "salaries"]
PRICES = ["ames", "california", "raw/develop/house_prices"]
CLASSES = ["soybean", "yeast", "satellite", "letter"]


@dataclass
class Trials:
    """Runs trials, and keeps each in the file `results` if there is one, to resume from."""

    data: Path
    seeds: list[int]
    effort: str
    results: Path | None
    rows: str = ""  # "rows:" for keep_rows

    def mean(self, name: str, method: str, alpha: float | None = None) -> pd.Series:
        """The figures of `method` on a table, averaged over the splits. No `alpha` means sets."""
        return pd.DataFrame([self.one(name, method, seed, alpha) for seed in self.seeds]).mean()

    def one(self, name: str, method: str, seed: int, alpha: float | None) -> Any:
        key = [name, method, seed, alpha]
        if self.results and self.results.exists():
            for done, figures in map(json.loads, self.results.read_text().splitlines()):
                if done == key:
                    return figures
        trial = (self.data, name, method, seed)
        figures = interval_trial(*trial, alpha) if alpha else set_trial(*trial)
        if self.results:
            with self.results.open("a") as file:
                print(json.dumps([key, figures]), file=file)
        return figures


def show(title: str, rows: dict[str, dict[str, float]]) -> None:
    """A Markdown table. Its means are plain for rates, and geometric for the rest."""
    table = pd.DataFrame(rows).T
    median = table.median()
    table.loc["**Mean**"] = [
        column.mean() if "overage" in name or "slice" in name else np.exp(np.log(column).mean())
        for name, column in table.items()
    ]
    table.loc["**Median**"] = median
    print(f"\n{title}\n\n| Table | {' | '.join(table)} |\n|{' --- |' * (table.shape[1] + 1)}")
    for name, row in table.iterrows():
        cells = (f"{value:.3f}" if value < 2 else f"{value:.3g}" for value in row)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def against(ours: pd.Series, width: float, score: float) -> dict[str, float]:
    return {
        "Width": ours["width"] / width,
        "Interval score": ours["score"] / score,
        "Coverage": ours["coverage"],
        "Worst slice": ours["slice"],
    }


def costs(ours: pd.Series) -> dict[str, float]:
    return {"Fit, CPU s": ours["seconds"], "File, MB": ours["megabytes"]}


def clear(trials: Trials) -> None:
    published, rows = pd.read_csv(trials.data / "clear/published.csv"), {}
    published = published[published["split_seed"].isin(trials.seeds)].groupby("dataset").mean()
    for name in CLEAR:
        ours = trials.mean(f"clear/{name}", f"builtin:{trials.rows}{trials.effort}", 0.05)
        rows[name] = against(ours, *published.loc[name, ["width", "interval_score"]]) | costs(ours)
    show("The built-in model over CLEAR, alpha 0.05. Targets: 0.68 and 0.72.", rows)


def report(trials: Trials) -> None:
    rows, trials = {}, replace(trials, seeds=list(range(len(trials.seeds))))
    for name in REPORT:
        ours = trials.mean(table := f"raw/report/{name}", f"builtin:{trials.effort}", 0.1)
        peers = pd.DataFrame(
            trials.mean(table, f"mapie:{m}", 0.1) for m in ("split", "cqr", "cv10")
        )
        rows[name] = against(ours, peers["width"].min(), peers["score"].min())
        rows[name] |= {"Top fifth's coverage": ours["top"]}
    show("The built-in model over MAPIE's best, alpha 0.1. Targets: 0.80 and 0.88.", rows)


def small(trials: Trials) -> None:
    """Other uses of a few hundred rows, as ratios to the default split."""
    for use in ("0.35", "cv"):
        rows = {}
        for name in SMALL:
            usual = trials.mean(table := f"raw/develop/{name}", "builtin:fast", 0.1)
            ours = trials.mean(table, f"builtin:{use}:fast", 0.1)
            rows[name] = against(ours, usual["width"], usual["score"])
        show(f"{use} over the default split, alpha 0.1.", rows)


def own(trials: Trials) -> None:
    rows = {}
    for name in OWN:
        ours = trials.mean(name, f"lightgbm:auto:{trials.effort}", 0.1)
        plain = trials.mean(name, "lightgbm:absolute:fast", 0.1)
        rows[name] = against(ours, plain["width"], plain["score"])
        rows[name] |= {"Absolute's worst slice": plain["slice"], "Fit, CPU s": ours["seconds"]}
    show('LightGBM, "auto" over "absolute", alpha 0.1. Targets: 0.84 and 0.80.', rows)


def few(trials: Trials) -> None:
    for family in ("trained", "folds"):
        rows = {}
        for name in PRICES:
            ours, plain = (
                trials.mean(name, f"{family}:{score}:{trials.effort}", 0.1)
                for score in ("auto", "absolute")
            )
            rows[name] = against(ours, plain["width"], plain["score"])
            rows[name] |= {"Top fifth's coverage": ours["top"], "Absolute's coverage": plain["top"]}
        show(f'LightGBM, {family}, 300 rows: "auto" over "absolute". Top fifth: 0.85.', rows)


def sets(trials: Trials) -> None:
    for alpha, target in zip(SET_LEVELS, (0.7, 1), strict=True):
        rows = {}
        for name in CLASSES:
            ours, peer = (trials.mean(name, m) for m in (f"builtin:{trials.effort}", "mapie:lac"))
            rows[name] = {
                "Size": ours[f"size {alpha}"],
                "MAPIE's size": peer[f"size {alpha}"],
                "Ratio": ours[f"size {alpha}"] / peer[f"size {alpha}"],
                "Coverage": ours[f"coverage {alpha}"],
                "MAPIE's coverage": peer[f"coverage {alpha}"],
                "Worst slice": ours[f"slice {alpha}"],
            } | costs(ours)
        show(f"The built-in classifier and MAPIE's LAC, alpha {alpha}. Target: {target}.", rows)


def fit_time(trials: Trials, clock: Any) -> None:
    def row(name: str) -> dict[str, float]:
        X, _, y, _ = split(trials.data, f"clear/{name}", trials.seeds[0], raw=True)
        ours = best_time(lambda: cs.ConformalRegressor(effort=trials.effort).fit(X, y), 0, clock)
        ten = best_time(lambda: fit_mapie("cv10", X, y, 0.05, 0), 0, clock)
        five = best_time(lambda: fit_mapie("cv5", X, y, 0.05, 0), 0, clock)
        return {"Fit, s": ours, "CV+, s": ten, "Ratio": ours / ten, "To 5 folds": ours / five}

    show("Fit time beside MAPIE's CV+ with 10 folds. Target: 10.", {n: row(n) for n in CLEAR})


def million(trials: Trials, clock: Any) -> None:
    """Friedman's function of 5 among 20 columns, with noise that grows along a sixth."""
    rng = np.random.default_rng(0)
    X = rng.random((1_020_000, 20))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + X[:, 3:5] @ [10, 5]
    y += (0.2 + 2 * X[:, 5]) * rng.standard_normal(len(y))
    start = clock()
    model = cs.ConformalRegressor(effort=trials.effort).fit(X[20_000:], y[20_000:])
    fitted = clock()
    intervals = model.predict_interval(X[:20_000], alpha=0.05)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"\nA million rows by 20 columns: fit {fitted - start:.0f} s, "
        f"predict {(clock() - fitted) / 20_000 * 1e6:.0f} us a row, "
        f"peak memory {peak / (1e9 if sys.platform == 'darwin' else 1e6):.2f} GB, "
        f"file {saved_megabytes(model):.1f} MB, "
        f"coverage {intervals.contains(y[:20_000]).mean():.3f}, "
        f"width {intervals.width.mean() / (2 * 1.96 * 1.2):.3f} of the true 95% band's."
    )


def main() -> None:
    widths = {suite.__name__: suite for suite in (clear, report, small, own, few, sets)}
    times = {"time": fit_time, "million": million}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(widths | times)}; default: all")
    parser.add_argument("--data", type=Path, required=True, help="the folder of the tables")
    parser.add_argument("--seeds", type=int, nargs="+", default=[782, 783, 784, 785, 786])
    parser.add_argument("--effort", choices=["fast", "balanced", "best"], default="balanced")
    parser.add_argument("--keep-rows", action="store_true", help="for the suite clear")
    parser.add_argument("--results", type=Path, help="keep trials in this file, and resume from it")
    parser.add_argument("--cpu", action="store_true", help="time by CPU, on a busy machine")
    given = parser.parse_args()
    if unknown := set(given.suites) - set(widths | times):
        parser.error(f"no such suite: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    trials = Trials(given.data, given.seeds, given.effort, given.results, "rows:" * given.keep_rows)
    for suite in given.suites or widths | times:
        if suite in widths:
            widths[suite](trials)
        else:
            times[suite](trials, time.process_time if given.cpu else time.perf_counter)


if __name__ == "__main__":
    main()
