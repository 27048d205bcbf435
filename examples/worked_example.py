"""Split conformal prediction on data whose truth is known. Run it to draw worked_example.png."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_classification
from sklearn.linear_model import LinearRegression, LogisticRegression

import coverset as cs

TRAIN, CALIBRATE, TEST = slice(3000), slice(3000, 4500), slice(4500, None)
LEVELS = [0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5]


def draw(seed, rows, shift=0.0):
    """A curve whose noise grows away from zero."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-3, 3, rows) + shift
    return x[:, None], np.sin(x) + x / 2 + rng.standard_normal(rows) * (0.30 + 0.25 * x**2)


# Intervals around a straight line, which is the wrong model. They cover all the same.
X, y = draw(7, 6000)
model = LinearRegression().fit(X[TRAIN], y[TRAIN])
pred = model.predict(X)
calibration = cs.calibrate_intervals(y[CALIBRATE], pred[CALIBRATE])
plain = calibration.predict(pred[TEST], alpha=LEVELS)

# With a scale for each row, the width follows the noise.
spread = LinearRegression().fit(abs(X[TRAIN]), abs(y - pred)[TRAIN])
scale = np.maximum(spread.predict(abs(X)), 0.01)
normalized = cs.calibrate_intervals(y[CALIBRATE], pred[CALIBRATE], scale=scale[CALIBRATE])
adaptive = normalized.predict(pred[TEST], scale=scale[TEST], alpha=0.1)

# When new rows are not like the calibration rows, the promise lapses.
X_moved, y_moved = draw(99, 1500, shift=1.5)
moved = calibration.predict(model.predict(X_moved), alpha=0.1)

# Label sets.
features, labels = make_classification(
    6000,
    8,
    n_informative=5,
    n_redundant=0,
    n_classes=3,
    n_clusters_per_class=1,
    class_sep=0.9,
    random_state=0,
)
proba = (
    LogisticRegression(max_iter=1000).fit(features[TRAIN], labels[TRAIN]).predict_proba(features)
)
set_calibration = cs.calibrate_sets(labels[CALIBRATE], proba[CALIBRATE])
sets = set_calibration.predict(proba[TEST], alpha=0.1)

figure, axes = plt.subplots(1, 4, figsize=(16, 4), layout="constrained")
panels = [
    ("One width", plain[0.1], X[TEST, 0], y[TEST]),
    ("A width for each row", adaptive, X[TEST, 0], y[TEST]),
    ("After a shift", moved, X_moved[:, 0], y_moved),
]
for ax, (title, intervals, x, truth) in zip(axes, panels, strict=False):
    order = np.argsort(x)
    ax.fill_between(x[order], intervals.lower[order], intervals.upper[order], alpha=0.25)
    ax.scatter(x, truth, s=4, c=np.where(intervals.contains(truth), "0.3", "tab:red"))
    ax.set(title=f"{title}: {cs.coverage(intervals, truth):.1%} covered", xlabel="x", ylabel="y")
    print(ax.get_title(), f"at a mean width of {cs.mean_width(intervals):.3f}")
axes[3].plot([0.5, 1], [0.5, 1], color="0.7")
axes[3].plot([1 - a for a in LEVELS], [cs.coverage(plain[a], y[TEST]) for a in LEVELS], "o")
axes[3].set(title="Every level from one calibration", xlabel="promised", ylabel="measured")
figure.savefig("worked_example.png", dpi=100)
plt.close(figure)
print(f"Sets: {cs.coverage(sets, labels[TEST]):.1%} covered, mean size {cs.mean_size(sets):.2f}")
