"""Reproduce published figures for jackknife+ and full conformal, and measure CV+ at scale."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from harness import peak_megabytes
from races_cross import linear_rows
from sklearn.linear_model import LinearRegression, Ridge

import coverset as cs


def jackknife(data, trials):
    """Barber, Candes, Ramdas and Tibshirani 2021: 200 training rows of communities and crime."""
    frame = pd.read_parquet(data / "community.parquet").dropna(axis=1)
    X, y = frame.drop(columns="y").to_numpy(float), frame.y.to_numpy()
    methods = {
        "jackknife+": ({"cv": "loo"}, 0.471),
        "CV+, 10 folds": ({"cv": 10}, 0.483),
        "split": ({"nonconformity": "absolute", "calibration_size": 0.5}, 0.492),
    }
    print(f"\nCommunities and crime, {X.shape[1]} columns, {trials} trials\n")
    print("| Method | Coverage | Width | Reference width |\n| --- | --- | --- | --- |")
    for name, (settings, reference) in methods.items():
        found = []
        for trial in range(trials):
            train, test = np.split(np.random.default_rng(trial).permutation(len(y)), [200])
            # The penalty follows the rows that the model trains on: half of them, for a split.
            seen = X[train[:100] if name == "split" else train]
            ridge = Ridge(0.001 * np.linalg.norm(seen, 2) ** 2, fit_intercept=False)
            model = cs.ConformalRegressor(ridge, **settings).fit(X[train], y[train])
            intervals = model.predict_interval(X[test], alpha=0.1)
            found.append([intervals.contains(y[test]).mean(), intervals.width.mean()])
        (coverage, width), error = np.mean(found, axis=0), np.std(found, axis=0)[1] / trials**0.5
        print(f"| {name} | {coverage:.3f} | {width:.3f} +- {error:.3f} | {reference} |")


def drift(data):
    """Barber, Candes, Ramdas and Tibshirani 2023: each ELEC2 row from all the earlier ones."""
    frame = pd.read_parquet(data / "elec2.parquet")
    X, y = frame.drop(columns="y").to_numpy(float), frame.y.to_numpy()
    print("\nELEC2, full conformal least squares\n")
    print("| Decay | Coverage | Width | Reference |\n| --- | --- | --- | --- |")
    for decay, reference in ((None, "0.852, 0.565"), (0.99, "0.890, 0.606")):
        model = cs.FullConformalRegressor(LinearRegression(fit_intercept=False), decay=decay)
        found = []
        for row in range(100, len(y)):
            interval = model.fit(X[:row], y[:row]).predict_interval(X[[row]], alpha=0.1)
            found.append([interval.contains(y[[row]])[0], interval.width[0]])
        coverage, width = np.mean(found, axis=0)
        print(f"| {decay} | {coverage:.3f} | {width:.3f} | {reference} |")


def memory(rows=200_000):
    X, y, new = linear_rows(rows, rows)
    model = cs.ConformalRegressor(Ridge(), nonconformity="absolute", cv=10)
    peak = peak_megabytes(lambda: model.fit(X, y).predict_interval(new, alpha=0.1))
    print(f"\nCV+ fit and predict, n = m = {rows:,}: {peak:.0f} MB beyond the input (target: 500)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds community.parquet and elec2.parquet")
    parser.add_argument("--trials", type=int, default=20)
    options = parser.parse_args()
    if options.data:
        jackknife(options.data, options.trials)
        drift(options.data)
    memory()
