# ruff: noqa: E501
"""Show that the simulation of each guarantee can fail: break the code, and run it.

Each line of `MUTATIONS` names some clauses, a fault, a file, and a text in it with its replacement.
For each clause, the tests marked with it run on a copy of the source that has that fault, and one
must fail an assertion. Give clause names to run only theirs. The exit status is 1 if a fault
survives, if its text is no longer in its file, or if a clause has no line.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
RANK = "_core/ranks.py", "return n + 1 - (n + 1) * self"
BY_RANK = (
    "marginal groups per-class clustered time-split jackknife+ cv+ minmax cross-conformal "
    "stratified-folds grouped-folds out-of-bag full full-approximate rolling distribution "
    "joint each-output triage claims candidates given-folds unseen-labels seen-support"
)
WEIGHTED, EVIDENCE = "_rules/weighted.py", "_tasks/risk/evidence.py"
FORECASTS = "_tasks/forecasts/scores.py"
ONLINE, MONITORS, CHANCES = "_schemes/online/", "_diagnostics/monitors/", "_tasks/probabilities/"

# fmt: off
MUTATIONS = [
    (BY_RANK, "one rank too low", *RANK, "return n - (n + 1) * self"),
    (BY_RANK, "one rank too high", *RANK, "return n + 2 - (n + 1) * self"),
    ("marginal", "with delta, one rank too low", "_core/ranks.py", "return _confident_rank(", "return -1 + _confident_rank("),
    ("cv+", "a lone tail's scores are raised one rank too little", "_schemes/regression.py", "np.arange(len(order))) // 2", "np.arange(len(order)) - 2) // 2"),
    ("cv+", "the folds of a small table are unequal", "_schemes/cross/folds.py", "n < 2 * int(cv) ** 2", "False"),
    ("distribution", "a count is placed past its own positions", "_scores/positions.py", "return replace(self, law=None), places", "return replace(self, law=None), places / 2"),
    ("backtest", "one rank too high", *RANK, "return n + 2 - (n + 1) * self"),
    ("following", "a laxer interval keeps its width", "_schemes/following.py", "(ends - old) * growth", "(ends - old) * 0"),
    ("uncalibrated", "the wrong tail", *RANK, "return (n + 1) * self"),
    ("entities pooled-entities", "no weight for the new entity", "_rules/hierarchical.py", "Fraction(count + 1)", "Fraction(count)"),
    ("clustered", "rare classes take the overall threshold", "_rules/clustered.py", "len(heights) if stand_alone", "-1 if stand_alone"),
    ("conditional", "the new row does not pull the fit", "_rules/pinball.py", "self.pull = (1 - alpha) *", "self.pull = 1e-6 *"),
    ("conditional", "the new row pulls twice", "_rules/pinball.py", "self.pull = (1 - alpha) *", "self.pull = (2 - alpha) *"),
    ("weighted label-shift recency weighted-distribution approximate-distribution", "no weight for the new row", WEIGHTED, "below[-1] + self.new_weights(extras)", "below[-1] + 0 * self.new_weights(extras)"),
    ("weighted label-shift recency weighted-distribution approximate-distribution", "twice its weight", WEIGHTED, "below[-1] + self.new_weights(extras)", "below[-1] + 2 * self.new_weights(extras)"),
    ("recency approximate-distribution", "the oldest rows weigh most", WEIGHTED, "np.arange(len(scores), 0, -1,", "np.arange(1, len(scores) + 1,"),
    ("estimated-weights", "the root of the ratio", "_models/shift/ratio.py", "as_estimated(np.exp(log_ratio))", "as_estimated(np.exp(log_ratio / 2))"),
    ("estimated-shares", "the root of the ratio", "_tasks/label_shift.py", "as_estimated(weights)", "as_estimated(weights**0.5)"),
    ("pooled-folds", "each row is scored by a model that trained on it", "_schemes/cross/models.py", "zip(self.models, folds, strict=True)", "zip(self.models[1:] + self.models[:1], folds, strict=True)"),
    ("full", "earlier steps see the new row last", "_schemes/full/scheme.py", "if self.reorders else", "if False else"),
    ("forecast forecast-total forecast-path", "no weight for the new window", FORECASTS, "np.array([own_weight])", "np.array([0.0])"),
    ("forecast forecast-total forecast-path", "twice its weight", FORECASTS, "np.array([own_weight])", "np.array([2 * own_weight])"),
    ("few-windows", "the size of a few errors is taken as known", FORECASTS, "count * ((2 * nearer) ** (-1 / count) - 1)", "-np.log(2 * nearer)"),
    ("few-windows", "the tails reach twice as far", FORECASTS, "np.sign(0.5 - tail) *", "2 * np.sign(0.5 - tail) *"),
    ("online", "the default does not steer", ONLINE + "controllers.py", "steers * (missed - self._rate)", "0.0 * steers"),
    ("online", "ACI steers to twice the level", ONLINE + "controllers.py", "c * (a * self.observed", "c * (2 * a * self.observed"),
    ("online", "PID does not track", ONLINE + "controllers.py", "move = missed - self._rate", "move = 0.0"),
    ("online", "DtACI steers to twice the level", ONLINE + "controllers.py", "step * (alpha - (score", "step * (2 * alpha - (score"),
    ("pooled", "one rank too low", ONLINE + "pool.py", "np.array(residuals), rank)", "np.array(residuals), rank - 1)"),
    ("pooled", "series share no margin", ONLINE + "pool.py", "share * max(margin, 0.0)", "0.0"),
    ("pooled", "the budget is not enforced", ONLINE + "pool.py", "self.excess < self.unbounded_from", "True"),
    ("e-value", "n for n + 1", "_tasks/anytime.py", "float((self.n + 1) * level.alpha - 1)", "float(self.n * level.alpha - 1)"),
    ("e-value", "the new score is not in the mean", "_tasks/anytime.py", "level.alpha - 1)", "level.alpha)"),
    ("anytime", "one rank too low", "_tasks/anytime.py", "return n + 1 - bisect_left", "return n - bisect_left"),
    ("anytime", "one rank too high", "_tasks/anytime.py", "return n + 1 - bisect_left", "return n + 2 - bisect_left"),
    ("monitor", "the stake is topped up", MONITORS + "betting.py", "/ clock[1:] / bets", "/ clock[1:] / bets * 1.1"),
    ("monitor", "the alarm comes at half the evidence", MONITORS + "monitor.py", "math.log(self.threshold)", "math.log(self.threshold / 2)"),
    ("miss-rate", "unfair odds", MONITORS + "coverage.py", "log1p(self.tolerated *", "log1p(0.99 * self.tolerated *"),
    ("miss-rate", "no luck is allowed by default", MONITORS + "coverage.py", "_FEWEST_ROWS = 99", "_FEWEST_ROWS = 9999"),
    ("entity-runs", "a rank is one too good", MONITORS + "entity_bets.py", "counts[np.arange(len(shares)), grades] /", "(counts[np.arange(len(shares)), grades] - 1) /"),
    ("entity-runs", "an entity bets again when it comes back", MONITORS + "entities.py", "is_first &= ~are_among(entities, self._met)", "is_first |= True"),
    ("entity-runs", "a window counts an entity once for each run", MONITORS + "entity_bets.py", "entities.argsort(axis=1)", "(0 * entities).argsort(axis=1, stable=True)"),
    ("no-change", "an unfair bet on spread", MONITORS + "exchangeability.py", "centred**2 - 0.5)", "centred**2 - 0.49)"),
    ("no-change", "a value is not ranked among its own ties", MONITORS + "exchangeability.py", "(through - below + 1)) /", "(through - below)) /"),
    ("no-change", "ties are not broken at random", MONITORS + "exchangeability.py", "+ draws * (through", "+ 1.0 * (through"),
    ("venn-abers", "the new row is not counted", CHANCES + "venn_abers.py", "x, y = rows[points] - 1, hits[points] - 1", "x, y = rows[points] - 1, hits[points] - 0.9"),
    ("venn-abers", "a tie counts as beyond", CHANCES + "venn_abers.py", "np.nextafter(distinct[upper_from[1:] - 1], np.inf)", "distinct[upper_from[1:] - 1]"),
    ("rescaled", "Platt's slope is a half too steep", CHANCES + "curves.py", "_logistic(self.slope *", "_logistic(1.5 * self.slope *"),
    ("rescaled", "the temperature is a half too high", CHANCES + "curves.py", "cls(math.exp(best.x),", "cls(1.5 * math.exp(best.x),"),
    ("rescaled", "isotonic values are a tenth too low", CHANCES + "curves.py", "self.knots, self.values)\n\n\n", "self.knots, 0.9 * self.values)\n\n\n"),
    ("implied-sets", "the label that crosses the level is left out", "_results/probabilities.py", "total, 0.0)", "total, 1.0)"),
    ("expected-risk recall", "no loss for the new row", EVIDENCE, "level.weight_needed(n + 1)", "level.weight_needed(n)"),
    ("expected-risk recall", "two losses for it", EVIDENCE, "level.weight_needed(n + 1)", "level.weight_needed(n + 2)"),
    ("bounded-risk precision abstention per-answer cascade", "one error is forgiven", EVIDENCE, "most = np.ceil(total - _ROUNDING)", "most = np.maximum(np.ceil(total - _ROUNDING) - 1, 0)"),
    ("bounded-risk precision abstention per-answer cascade", "one error is added", EVIDENCE, "most = np.ceil(total - _ROUNDING)", "most = np.ceil(total - _ROUNDING) + 1"),
    ("bounded-risk", "the bet's wealth is squared", EVIDENCE, "np.exp(-n * (rel_entr", "np.exp(-2 * n * (rel_entr"),
    ("bounded-risk", "delta is not shared", EVIDENCE, "float(level.delta) / shared_by", "float(level.delta)"),
    ("precision", "each start has all of delta", EVIDENCE, "budget += float(level.delta) * share", "budget = float(level.delta)"),
    ("per-answer triage", "classes do not share delta", "_core/ranks.py", "self.delta / max(groups, 1)", "self.delta"),
    ("outliers selection", "a p-value leaves out its own row", "_rules/marginal.py", "(through - below + 1)) /", "(through - below)) /"),
    ("outliers selection", "the line is one row too high", "_tasks/discoveries.py", "np.arange(1.0, len(ordered) + 1)", "np.arange(2.0, len(ordered) + 2)"),
    ("outliers", "Storey's estimate is a fifth too low", "_tasks/discoveries.py", "level, 1 + beyond)", "level, 0.8 * (1 + beyond))"),
    ("pruned", "no weight for the new row", "_tasks/discoveries.py", "weights[order] / rule.unit)", "0 * weights[order])"),
    ("average-effect known-propensity estimated-propensity", "no correction term", "_tasks/effects/average.py", " + representer * residual", ""),
    ("average-effect", "entities are not clustered", "_tasks/effects/average.py", "if entities is None:", "if True:"),
    ("average-effect", "groups do not share the level", "_tasks/effects/average.py", "(-alpha) / intervals)", "(-alpha))"),
    ("counterfactual known-propensity", "no weight for the new row", WEIGHTED, "below[-1] + self.new_weights(extras)", "below[-1] + 0 * self.new_weights(extras)"),
    ("counterfactual", "each arm has all of alpha", "_tasks/effects/individual.py", "level.per_tail(self.arms)", "level"),
    ("counterfactual", "the other arm is weighted as all rows", "_tasks/effects/individual.py", "1 / self.chances - for_others", "1 / self.chances"),
    ("counterfactual estimated-propensity", "the rows are not weighted", "_tasks/effects/individual.py", "weights[rows]) for tail", "0 * weights[rows] + 2) for tail"),
    ("new-entities within-entities between-entities", "no weight for the new entity", "_tasks/effects/panels.py", "own + rest * part.weights.sum()", "0 * own"),
    ("within-entities imputed-arms", "entities are weighted by their features alone", "_tasks/effects/panels.py", "for one in used]", "for one in used[:1]]"),
    ("imputed-arms", "entities of one arm are left out of the other", "_tasks/effects/panels.py", "np.append(others, own[~varies])", "np.append(others, 0 * own[~varies])"),
    ("partially-linear", "the dose is not adjusted", "_tasks/effects/average.py", "t - dose", "t - t.mean()"),
]
# fmt: on


def pytest_collection_modifyitems(items) -> None:
    """As a plug-in of pytest, this file keeps the tests that are marked with one clause."""
    clause = os.environ["CLAUSE"]
    items[:] = [
        one for one in items if any(clause in m.args for m in one.iter_markers("guarantee"))
    ]


def outcome(clause: str, source: Path) -> str:
    """What the clause's tests make of the code in `source`."""
    mark = re.compile(rf'mark\.guarantee\([^)]*"{re.escape(clause)}"')
    files = [one for one in sorted(ROOT.glob("tests/**/test_*.py")) if mark.search(one.read_text())]
    # A warning is no evidence: only an assertion counts.
    options = ["-x", "-q", "--tb=line", "-p", "mutations", "-p", "no:cacheprovider", "-W", "ignore"]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *files],
        env=os.environ | {"PYTHONPATH": str(source), "CLAUSE": clause, "COLUMNS": "400"},
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    if run.returncode == 0:
        return "SURVIVED"
    return (
        "caught"
        if re.search(r"^FAILED .* - ([aA]ssert|Failed)", run.stdout, re.MULTILINE)
        else "CRASHED"
    )


def main(chosen: set[str]) -> int:
    import coverset as cs
    from coverset._guarantees.clauses import CLAUSES

    for name in cs.__all__:  # a task defines its clause when it is imported
        getattr(cs, name)
    lacking = set(CLAUSES) - {clause for line in MUTATIONS for clause in line[0].split()}
    outcomes = []
    print("| Clause | Fault | Outcome |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(shutil.copytree(ROOT / "src", Path(folder, "src")))
        shutil.copy(__file__, source)  # the plug-in alone: other benchmarks share names with tests
        for clause in sorted(chosen or {one for line in MUTATIONS for one in line[0].split()}):
            if outcome(clause, source) != "SURVIVED":
                sys.exit(f"The tests of {clause} must pass before any fault is made.")
        for clauses, fault, name, old, new in MUTATIONS:
            path = source / "coverset" / name
            text = path.read_text()
            path.write_text(text.replace(old, new))
            for clause in (one for one in clauses.split() if one in chosen or not chosen):
                outcomes.append(outcome(clause, source) if old in text else "STALE")
                print(f"| {clause} | {fault} | {outcomes[-1]} |", flush=True)
            path.write_text(text)
            shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
    print(f"\n{outcomes.count('caught')} of {len(outcomes)} caught. No line: {sorted(lacking)}.")
    return int(bool(lacking) or set(outcomes) != {"caught"})


if __name__ == "__main__":
    sys.exit(main(set(sys.argv[1:])))
