"""Effects of a treatment: agreement and speed beside DoubleML, known results, and simulations.

    python benchmarks/effects.py --data DIR [--runs N] [PART ...]

DIR holds pension_401k, penn_bonus, ihdp and nlsm_lei_candes_dgp, as Parquet files. Each part prints
rows of a Markdown table. A figure in brackets is a standard error.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import HEADER, Race, run
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import special, stats
from scipy.linalg import toeplitz
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import coverset as cs
from coverset._tasks.effects.individual import EffectCalibration

FIRST_SEED, ROWS = 1_000, 1_000
PENSION = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
BONUS = ["female", "black", "othrace", "dep", "q2", "q3", "q4", "q5", "q6", "agelt35", "agegt54"]
BONUS += ["durable", "lusd", "husd"]
MODELS = {
    "partially linear": {"model": "partially-linear"},
    "interactive": {},
    "on the treated": {"on": "treated"},
}


def row(*cells) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def mean(values, digits=3) -> str:
    return f"{np.mean(values):.{digits}f} ({stats.sem(values):.{digits}f})"


def pension(data: Path):
    table = pd.read_parquet(data / "pension_401k.parquet").astype(float)
    return table[PENSION], table.net_tfa, table.e401


def bonus(data: Path):
    table = pd.read_parquet(data / "penn_bonus.parquet").query("tg in (0, 4)").astype(float)
    return table[BONUS], np.log(table.inuidur1), 1.0 * (table.tg == 4)


def boosted(**settings):
    settings |= {"n_jobs": 1}  # idle threads spin, which would count as CPU time
    return LGBMRegressor(verbose=-1, **settings), LGBMClassifier(verbose=-1, **settings)


def linear():
    return LinearRegression(), make_pipeline(StandardScaler(), LogisticRegression())


def double_ml(X, y, t, name, learners, seed=0, repeats=1):
    import doubleml

    np.random.seed(seed)  # noqa: NPY002 - it draws its folds from NumPy's global generator
    table = doubleml.DoubleMLData.from_arrays(*map(np.asarray, (X, y, t)))
    if name == "partially linear":
        return doubleml.DoubleMLPLR(table, *learners, n_rep=repeats).fit()
    score = "ATTE" if name == "on the treated" else "ATE"
    return doubleml.DoubleMLIRM(table, *learners, n_rep=repeats, score=score).fit()


def agreement(data: Path, runs: int) -> None:
    """The largest relative gap to DoubleML, given its cross-fitted predictions."""
    keys = {"ml_l": "outcome", "ml_g0": "control", "ml_g1": "treated", "ml_m": "treatment"}
    for source in (pension, bonus):
        X, y, t = source(data)
        for name, options in MODELS.items():
            peer = double_ml(X, y, t, name, boosted(n_estimators=30))
            given = {keys[key]: values[:, :, 0] for key, values in peer.predictions.items()}
            options = options | ({} if "model" in options else {"trim": 0})
            ours = cs.average_effect(None, y, treatment=t, predictions=given, **options)
            peer.sensitivity_analysis()
            theirs = [peer.coef[0], peer.se[0], *peer.confint().iloc[0]]
            figures = [ours.estimate, ours.standard_error, ours.lower, ours.upper]
            gap = np.abs(np.divide(figures, theirs) - 1).max()
            robustness = f"{ours.robustness:.4f} against {peer.sensitivity_params['rv'][0]:.4f}"
            row(source.__name__, name, f"{gap:.0e}", robustness)


def known_results(data: Path, runs: int) -> None:
    """The defaults, on the tables of Chernozhukov et al. (2018)."""
    for source in (pension, bonus):
        X, y, t = source(data)
        for name in ("partially linear", "interactive"):
            start = time.process_time()
            found = cs.average_effect(X, y, treatment=t, **MODELS[name])
            figures = f"{found.estimate:.4g} ({found.standard_error:.4g})"
            row(source.__name__, name, figures, found.n, f"{time.process_time() - start:.0f} s")


def speed(data: Path, runs: int) -> None:
    """One split into five folds, with the same learners, in CPU time."""
    X, y, t = pension(data)

    def agree(ours, peer):
        assert abs(ours.estimate - peer.coef[0]) < 2 * peer.se[0]

    print(HEADER)
    for kind, learners in {"linear": linear(), "LightGBM": boosted()}.items():
        for name in ("partially linear", "interactive"):
            options = dict(zip(("outcome_model", "treatment_model"), learners, strict=True))
            options |= MODELS[name] | {"treatment": t, "repeats": 1}
            race = Race(
                f"Average effect, {name}, {kind} learners",
                lambda options=options: cs.average_effect(X, y, **options),
                "DoubleML",
                lambda name=name, learners=learners: double_ml(X, y, t, name, learners),
                agree,
                1,
            )
            print(run(race, time.process_time), flush=True)


def ihdp(data: Path, runs: int) -> None:
    """The absolute error of the average effect in each replication. Both draw three splits."""
    errors = []
    for seed, table in pd.read_parquet(data / "ihdp.parquet").groupby("rep"):
        X, y, t = table.filter(regex=r"^x\d"), table.y_factual, table.t
        ours = cs.average_effect(X, y, treatment=t, random_state=seed)
        peers = [double_ml(X, y, t, name, boosted(), seed, 3).coef[0] for name in list(MODELS)[:2]]
        errors.append(np.abs(np.array([ours.estimate, *peers]) - (table.mu1 - table.mu0).mean()))
        row(seed, ours.n, *errors[-1].round(3))
    for name, own in zip(("coverset", *MODELS), np.transpose(errors), strict=False):
        row(name, mean(own))


def arms(rng, X, chance, middle, effect, average, noise=None):
    """A table with its true models and average effect. The arms lie either side of `middle`."""
    t = 1.0 * (rng.random(len(X)) < chance)
    models = {"control": middle - effect / 2, "treated": middle + effect / 2, "treatment": chance}
    noise = rng.normal(size=len(X)) if noise is None else noise
    return X, middle + (t - 0.5) * effect + noise, t, models, average


def doses(rng, X, dose, base, effect, noises=None):
    in_dose, in_outcome = rng.normal(size=(2, len(X))) if noises is None else noises
    t = dose + in_dose
    models = {"outcome": effect * dose + base, "treatment": dose}
    return X, effect * t + base + in_outcome, t, models, effect


def setup_a(rng):
    """Of Nie and Wager (2021), as are the next three: one wave drives treatment and outcome."""
    x = (X := rng.random((ROWS, 6))).T
    wave = np.sin(np.pi * x[0] * x[1])
    middle = wave + 2 * (x[2] - 0.5) ** 2 + x[3] + x[4] / 2
    return arms(rng, X, wave.clip(0.1, 0.9), middle, (x[0] + x[1]) / 2, 0.5)


def setup_b(rng):
    """A trial, whose chances are estimated all the same."""
    x = (X := rng.normal(size=(ROWS, 6))).T
    middle = np.maximum(x[0] + x[1], x[2]).clip(0) + (x[3] + x[4]).clip(0)
    average = stats.norm.expect(lambda z: np.logaddexp(0, z))
    return arms(rng, X, np.full(ROWS, 0.5), middle, x[0] + np.logaddexp(0, x[1]), average)


def setup_c(rng):
    x = (X := rng.normal(size=(ROWS, 6))).T
    return arms(rng, X, special.expit(-x[1] - x[2]), 2 * np.logaddexp(0, x[:3].sum(axis=0)), 1, 1)


def setup_d(rng):
    x = (X := rng.normal(size=(ROWS, 6))).T
    first, second = x[:3].sum(axis=0).clip(0), (x[3] + x[4]).clip(0)
    chance, average = 1 / (1 + np.exp(-x[:2]).sum(axis=0)), (3**0.5 - 2**0.5) / (2 * np.pi) ** 0.5
    return arms(rng, X, chance, (first + second) / 2, first - second, average)


def a_dose(rng):
    """A dose and an outcome that bend in the same features."""
    x = (X := rng.uniform(-1, 1, (ROWS, 6))).T
    return doses(rng, X, np.cos(2.5 * x[0]) + x[1] * x[2], np.exp(x[1] * x[2]) - 2 * x[0] ** 2, 0.5)


def correlated_dose(rng):
    """DoubleML's example of the partially linear model, with 20 correlated features."""
    x = (X := rng.multivariate_normal(np.zeros(20), toeplitz(0.7 ** np.arange(20)), ROWS)).T
    return doses(rng, X, x[0] + special.expit(x[2]) / 4, special.expit(x[0]) + x[2] / 4, 0.5)


def prices(rng):
    """A price that follows the season, a threshold and a skewed cost, as demand does."""
    x = (X := rng.random((ROWS, 10))).T
    season, is_large, cost = np.sin(4 * np.pi * x[0]), x[1] > 0.7, -np.log(x[2])
    X[:, 2] = cost
    base = season * (0.5 + x[3]) + is_large + np.sqrt(cost)
    return doses(rng, X, 0.7 * season + is_large * x[3] + cost / 2, base, -2)


def patients(rng):
    """A raw table: the old and ill are treated, and some of 12 clinics treat more and do worse."""
    age, marker, clinic = rng.normal(size=ROWS), rng.normal(size=ROWS), rng.integers(12, size=ROWS)
    smokes, quality = rng.random(ROWS) < 0.3, np.linspace(-1, 1, 12)[clinic]
    columns = {"age": 55 + 12 * age, "marker": np.exp(marker), "smokes": smokes}
    X = pd.DataFrame(columns | {"clinic": [f"c{k}" for k in clinic], "other": rng.random(ROWS)})
    risk = np.abs(marker) + smokes * (age > 0) + age / 2 + quality / 2
    return arms(rng, X, special.expit(0.8 * risk - 1.3), risk, 1 + age / 2, 1)


def hill(rng):
    """A round hill and a smooth product of three features, under heavy and uneven noise."""
    x = (X := rng.uniform(-1, 1, (ROWS, 8))).T
    top, twist = np.exp(-3 * ((x[0] - 0.3) ** 2 + x[1] ** 2)), np.tanh(2 * x[2] * x[3]) * (1 + x[4])
    chance, noise = special.expit(2 * top + 0.7 * twist - 0.8), rng.standard_t(4, ROWS)
    return arms(rng, X, chance, 2 * top + twist + x[5], 1 + x[0], 1, noise * (0.8 + 0.4 * x[1]))


def loans(rng):
    """A raw table and a binary outcome: a blank income is a risk, as is debt in some sectors."""
    income, debt = rng.lognormal(10, 0.6, ROWS), rng.lognormal(9, 0.8, ROWS)
    sector, years = rng.choice(list("abcdefgh"), ROWS), rng.poisson(4, ROWS)
    is_blank, is_exposed = rng.random(ROWS) < 0.15, np.isin(sector, list("abc"))
    columns = {"income": np.where(is_blank, np.nan, income), "debt": debt, "years": years}
    X = pd.DataFrame(columns | {"sector": sector, "region": rng.choice(["n", "s", None], ROWS)})
    burden = np.where(is_blank, 1.2, np.tanh(np.log(debt / income) + 1))
    risk = burden * (0.6 + is_exposed) + (years < 2)
    chance, middle = special.expit(0.8 * risk - 0.7), 0.1 + 0.8 * special.expit(1.5 * risk - 1)
    X, _, t, models, truth = arms(rng, X, chance, middle, -0.1, -0.1)
    return X, 1.0 * (rng.random(ROWS) < middle - 0.1 * (t - 0.5)), t, models, truth


def protocol(rng):
    """A dose set by a tree of rules, three deep, on correlated features. The noise is skewed."""
    x = (X := rng.multivariate_normal(np.zeros(10), toeplitz(0.4 ** np.arange(10)), ROWS)).T
    low = np.where(x[2] > -0.3, 2 + (x[6] > 0.4), x[4] > 0)
    leaf = np.where(x[0] > 0.2, np.where(x[4] > 0.5, 6 + (x[8] < 0), 4 + (x[2] < -0.5)), low)
    dose = np.array([0, 1, 1.5, 0.5, 1, 2.5, 0, 2])[leaf]
    base = np.array([0, 1.5, 1, 0, 2, 2.5, 0.5, 3])[leaf] + x[1] / 2
    return doses(rng, X, dose, base, 1, (rng.normal(size=ROWS), rng.exponential(size=ROWS) - 1))


def fertiliser(rng):
    """A dose that follows a ratio and a ridge across the map, and varies more on rich soil."""
    x = (X := rng.random((ROWS, 7))).T
    ridge, ratio = np.cos(6 * np.hypot(x[0], x[1] - 0.5)), (0.2 + x[2]) / (0.4 + x[3])
    base = ridge * (0.5 + x[4]) + 2 * np.minimum(ratio, 0.5 + x[5]) + x[6]
    noises = rng.normal(size=ROWS) * (0.4 + x[4]), rng.laplace(size=ROWS) * (0.4 + x[4] / 2)
    return doses(rng, X, 0.8 * ridge + ratio, base, 0.3, noises)


def ripples(rng):
    """A strong wave whose phase is a product, beside a maximum that a threshold switches on."""
    x = (X := rng.normal(size=(ROWS, 6))).T
    both = np.sin(1.5 * x[0] + x[1] * x[2] / 2) + np.maximum(x[3], x[4]) * (x[5] > 0)
    return doses(rng, X, 0.8 * both, both + x[1] ** 2 / 3, 1)


def rules(rng):
    """Treatment and outcome follow an exclusive or, and a rule with three conditions."""
    x = (X := rng.random((ROWS, 8))).T
    either, every = (x[0] > 0.5) ^ (x[1] > 0.4), (x[2] > 0.3) & (x[3] < 0.7) & (x[4] > 0.2)
    return arms(rng, X, 0.25 + 0.25 * either + 0.25 * every, 1.2 * either + every + x[5], 1, 1)


def kang_schafer(rng):
    """After Kang and Schafer (2007), with more noise: four causes are seen only distorted."""
    z = rng.normal(size=(8, ROWS))
    seen = [np.exp(z[0] / 2), z[1] / (1 + np.exp(z[0])) + 10, (z[0] * z[2] / 25 + 0.6) ** 3]
    X = np.column_stack([*seen, (z[1] + z[3] + 20) ** 2, *z[4:]])
    chance = special.expit(-z[0] + z[1] / 2 - z[2] / 4 - z[3] / 10).clip(0.1, 0.9)
    return arms(rng, X, chance, z[0] + z[1:4].sum(axis=0) / 2, 1 + z[1] / 4, 1)


def training(rng):
    """A raw table: those far from mid-career, or whose pay dipped, enrol more and earn less."""
    age, school, trade = rng.integers(18, 61, ROWS), rng.integers(8, 19, ROWS), rng.choice(5, ROWS)
    pay = rng.lognormal(10, 0.4, (2, ROWS)) * rng.lognormal(0, 0.3, ROWS)
    X = pd.DataFrame({"age": age, "school": school, "earlier_pay": pay[0], "last_pay": pay[1]})
    X["trade"] = np.array(["care", "retail", "office", "building", "transport"])[trade]
    need = ((age - 42) / 18) ** 2 + 2 * (1 - pay[1] / pay[0]).clip(0) + (school < 12) * (trade < 2)
    chance, middle = 0.1 + 0.8 * special.expit(1.4 * need - 1.7), np.log(pay[0]) - 0.7 * need
    return arms(rng, X, chance, middle + school / 10, 0.5 - (age - 39) / 60, 0.5)


def smog(rng):
    """Pollution builds on still, hot or cold days, and heat, cold and damp do their own harm."""
    x = (X := rng.multivariate_normal(np.zeros(12), toeplitz(0.5 ** np.arange(12)), ROWS)).T
    heat, cold, still = (x[0] - 0.5).clip(0), (-x[0] - 0.3).clip(0), special.expit(-2 * x[3])
    dose = still * (1 + heat + cold) + 0.6 * heat + 0.4 * np.abs(x[6]) + x[9] / 4
    base = 2 * heat * special.expit(x[1]) + cold + still + np.log1p(x[6] ** 2) / 2 + x[10] / 3
    noises = (rng.gamma(4, 0.5, ROWS) - 2) * (0.6 + still / 2), rng.normal(size=ROWS)
    return doses(rng, X, dose, base, 0.25, noises)


def adverts(rng):
    """Spending peaks in mid-sized markets and where wealth meets reach; sales saturate in both."""
    x = (X := np.column_stack([rng.gamma(2, 1, (ROWS, 5)), rng.random((ROWS, 10)) < 0.4])).T
    niche, match = x[0] * np.exp(1 - x[0] / 1.5) / 1.5, x[1] * x[2] / (3 + x[1] * x[2])
    dose = 1.5 * niche + 2 * match + x[5] * x[6] + 0.3 * x[7] - np.sqrt(x[3]) / 3
    base = 2 * niche + np.log1p(x[1] * x[2]) * (0.6 + x[8] / 2) + x[5] * (0.3 + x[6]) - x[3] / 5
    noises = rng.normal(size=ROWS), rng.standard_t(6, ROWS) * (0.5 + match)
    return doses(rng, X, dose, base, 0.8, noises)


DESIGNS = (setup_a, setup_b, setup_c, setup_d, patients, loans, hill, rules)
DESIGNS += (a_dose, correlated_dose, prices, fertiliser, protocol, ripples)
BLIND_DESIGNS = (kang_schafer, training, smog, adverts)  # never tune the models to these


def coverage(data: Path, runs: int, designs=DESIGNS) -> None:
    """95% intervals by default: covered; with the true models; without the correction. Then in
    standard errors: the bias beside the true models, the bias unadjusted, and their own error."""
    for draw in designs:
        found = []
        for seed in range(FIRST_SEED, FIRST_SEED + runs):
            X, y, t, models, truth = draw(np.random.default_rng(seed))
            ours = cs.average_effect(X, y, treatment=t)
            best = cs.average_effect(None, y, treatment=t, predictions=models)
            fitted = {name: values[:, 0] for name, values in ours.predictions.items()}
            if ours.arms:  # the mean of the two models' difference
                gaps = fitted["treated"] - fitted["control"]
                plain, error = gaps.mean(), stats.sem(gaps)
            else:  # the dose is not adjusted
                plain, *_, error = stats.linregress(t, y - fitted["outcome"])
            hits = [one.lower <= truth <= one.upper for one in (ours, best)]
            sizes = ours.estimate - best.estimate, ours.unadjusted - truth, best.standard_error
            hits.append(abs(plain - truth) <= 1.96 * error)
            found.append([*hits, *np.divide(sizes, ours.standard_error)])
        row(draw.__name__, runs, *map(mean, np.transpose(found)))


def blind_coverage(data: Path, runs: int) -> None:
    """The figures of `coverage`, on designs written without sight of the built-in models."""
    coverage(data, runs, BLIND_DESIGNS)


def lei_candes(rng, n, is_correlated, is_varying):
    """The features, the arms, and the outcomes under both."""
    X = rng.random((n, 10))
    if is_correlated:
        X = special.ndtr(0.9**0.5 * rng.normal(size=(n, 1)) + 0.1**0.5 * rng.normal(size=(n, 10)))
    steps = 2 * special.expit(12 * (X[:, :2] - 0.5))
    treated = steps.prod(axis=1) + rng.normal(size=n) * (-np.log(X[:, 0]) if is_varying else 1)
    return X, 1 * (rng.random(n) < (1 + stats.beta.cdf(X[:, 0], 2, 4)) / 4), [0 * treated, treated]


def recalibrated(rng, fitted, pool, new, draws=60):
    """The calibrations of one default fit, each on as many rows as its own, drawn from a `pool`.

    A length varies far more with the calibration rows than with the models, so these give its
    mean with few fits. Each comes with the models' forecasts and chances for the `new` rows.
    """
    arms = cs.ConformalEffect().fit(fitted[0], np.choose(*fitted[1:]), treatment=fitted[1])._arms
    models, (X, t, both) = arms.models, pool
    y, chances, forecasts = np.choose(t, both), models.chances(X), models.forecasts(X)
    asked = models.forecasts(new), models.chances(new)
    for rows in rng.integers(len(t), size=(draws, len(arms.calibration.arms))):
        held = y[rows], t[rows], chances[rows], [one.take(rows) for one in forecasts]
        yield EffectCalibration.learn(*held, arms.calibration.arm_scores, False), *asked


def summary(intervals, truth) -> list[float]:
    is_finite = np.isfinite(intervals.width)
    return [
        intervals.contains(truth).mean(),
        intervals.width[is_finite].mean(),
        1 - is_finite.mean(),
    ]


def outcomes(data: Path, runs: int) -> None:
    """Lei and Candes's scenarios at 95%: coverage of Y(1), length, and the share unbounded."""
    for is_varying in (False, True):
        for is_correlated in (False, True):
            found = []
            for seed in range(FIRST_SEED, FIRST_SEED + runs):
                rng = np.random.default_rng([seed, is_varying, is_correlated])
                fitted, pool, (new, _, (_, truth)) = (
                    lei_candes(rng, n, is_correlated, is_varying) for n in (ROWS, 12_000, 3_000)
                )
                each = [
                    summary(one.outcome(forecasts[1], 1, chances, 0.05), truth)
                    for one, forecasts, chances in recalibrated(rng, fitted, pool, new)
                ]
                found.append(np.mean(each, axis=0))
            noise = "varying" if is_varying else "constant"
            features = "correlated" if is_correlated else "independent"
            row(noise, features, runs, *map(mean, np.transpose(found)))


def nlsm(data: Path, runs: int) -> None:
    """Their process from the NLSM data: 95% intervals for the effect on new rows, and seen ones."""
    table, found = pd.read_parquet(data / "nlsm_lei_candes_dgp.parquet"), []

    def draw(rng, places):
        rows, noise = table.iloc[places].reset_index(drop=True), rng.normal(size=(2, len(places)))
        both = [rows.EY0, rows.EY0 + rows.Etau] + noise * [rows.IQR0, rows.IQR1] / 2
        return rows.loc[:, "S3":"X5"], 1 * (rng.random(len(rows)) < rows.ps.to_numpy()), both

    for seed in range(FIRST_SEED, FIRST_SEED + runs):
        rng = np.random.default_rng(seed)
        own, asked, rest = np.split(rng.permutation(len(table)), [ROWS, ROWS + 5_000])
        fitted, pool, (new, t, both) = (draw(rng, one) for one in (own, rest.repeat(4), asked))
        y, effect = np.choose(t, both), both[1] - both[0]
        each = [
            [
                summary(one.effect(forecasts, chances, 0.05), effect),
                summary(one.effect_given(forecasts, y, t, chances, 0.05), effect),
            ]
            for one, forecasts, chances in recalibrated(rng, fitted, pool, new)
        ]
        found.append(np.mean(each, axis=0))
    for name, own in zip(
        ("new rows", "seen outcomes"), np.transpose(found, (1, 2, 0)), strict=True
    ):
        row(name, runs, *map(mean, own))


PARTS = {
    agreement: 1,
    known_results: 1,
    speed: 1,
    ihdp: 1,
    coverage: 250,
    blind_coverage: 200,
    outcomes: 20,
    nlsm: 12,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(part.__name__ for part in PARTS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--runs", type=int, help="of each simulation")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for part, usual in PARTS.items():
        if part.__name__ in arguments.parts or not arguments.parts:
            print(f"\n{part.__doc__}\n", flush=True)
            part(arguments.data, arguments.runs or usual)
