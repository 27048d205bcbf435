"""How the time of a predictive CDF grows from 200,000 rows to ten times as many."""

import numpy as np
from harness import best_time, readable

import coverset as cs


def seconds(n: int) -> dict[str, float]:
    """Calibrating on n rows and asking about n more; the question alone; and a bare sort."""
    pred, new, noise, new_noise = np.random.default_rng(0).normal(size=(4, n))
    y, new_y = pred + noise, new + new_noise
    ready = cs.calibrate_distribution(y, pred).predict(new)
    jobs = {
        "Calibrate, predict and `cdf`": lambda: (
            cs.calibrate_distribution(y, pred).predict(new).cdf(new_y)
        ),
        "`cdf` alone": lambda: ready.cdf(new_y),
        "`np.sort`": lambda: np.sort(y),
    }
    return {name: best_time(job, 1.0) for name, job in jobs.items()}


if __name__ == "__main__":
    small, large = seconds(200_000), seconds(2_000_000)
    print("| Work | 200,000 rows | 2,000,000 | Growth |\n" + "| --- " * 4 + "|")
    for name, few, many in zip(small, small.values(), large.values(), strict=True):
        print(f"| {name} | {readable(few)} | {readable(many)} | {many / few:.1f}x |")
