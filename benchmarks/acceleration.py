"""Passes over the data on problems where EM is slow, and the cost of acceleration where it is not.

minorant's counts are all the E-steps of `mn.em`, with those that prove convergence. SQUAREM is
charged only until it comes within the tolerance of its own limit, as if an oracle stopped it.

    python benchmarks/acceleration.py [SEED [TOL]]
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from timing import geometric_mean, print_table, seconds

import minorant as mn
from minorant.engine.model import bind, layout
from minorant.engine.point import Evaluator

DEATHS = Path(__file__).resolve().parent.parent / "tests" / "data" / "deaths.csv"
SLOW, EASY = 200, 50  # passes of plain EM
MOST_PASSES = 20_000


class CountMixture:
    """The E-step of a mixture on (distinct values, counts)."""

    def e_step(self, params, data):
        values, counts = data
        joint = params["weights"] * self.densities(params, values)
        total = joint.sum(axis=1)
        return (values, joint * (counts / total)[:, None]), counts @ np.log(total)

    def m_step(self, params, stats):
        values, expected = stats
        sizes = expected.sum(axis=0)
        return {"weights": sizes / sizes.sum(), "means": (values.T @ expected / sizes).T}


class PoissonMixture(CountMixture):
    def __init__(self, declared):
        self.constraints = {"weights": mn.Simplex(), "means": mn.Positive()} if declared else {}

    def densities(self, params, values):
        return np.exp(np.outer(values, np.log(params["means"])) - params["means"])  # times y!


class LatentClasses(CountMixture):
    def __init__(self, declared):
        self.constraints = {"weights": mn.Simplex(), "means": mn.UnitInterval()} if declared else {}

    def densities(self, params, values):
        return np.where(values[:, None], params["means"], 1 - params["means"]).prod(axis=2)


class RandomIntercepts:
    """y = mean + a group's effect + noise, with the two variances in that order."""

    def __init__(self, declared):
        self.constraints = {"mean": mn.Real(), "variances": mn.Positive()} if declared else {}

    def e_step(self, params, data):
        y, groups = data
        (between, within), residuals = params["variances"], y - params["mean"]
        spread = 1 / (np.bincount(groups) / within + 1 / between)
        effects = spread * np.bincount(groups, residuals) / within
        deviance = len(y) * np.log(within) + residuals @ residuals / within
        deviance += (np.log(between / spread) - effects**2 / spread).sum()
        stats = y - effects[groups], (effects**2 + spread).mean(), spread[groups].mean()
        return stats, -deviance / 2

    def m_step(self, params, stats):
        rest, between, doubt = stats
        return {"mean": rest.mean(), "variances": np.array([between, rest.var() + doubt])}


class Linkage:
    def e_step(self, params, y):
        t = params["theta"]
        loglik = y[0] * np.log(2 + t) + (y[1] + y[2]) * np.log(1 - t) + y[3] * np.log(t)
        return (y[0] * t / (2 + t) + y[3], y[1] + y[2]), loglik

    def m_step(self, params, stats):
        return {"theta": stats[0] / sum(stats)}


# Each of these draws a problem: (model, data, start).


def gaussians(rng, d, distance=1.3):
    k, n = rng.integers(2, 5), rng.integers(300, 2000)
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 5)))
    centres = rng.normal(size=(k, d)) * distance / np.sqrt(d)
    X = centres[labels] + rng.normal(size=(n, d)) * rng.uniform(0.7, 1.3, (k, d))[labels]
    model, rows = bind(mn.MixtureModel(mn.families.Gaussian(), k), X)
    return model, rows, model.start(rows, rng)


def poissons(rng, declared, ratio=1.7):
    k = rng.integers(2, 4)
    means = rng.uniform(1, 2) * ratio ** np.arange(k)
    values, counts = np.unique(rng.poisson(rng.choice(means, 2000)), return_counts=True)
    start = {"weights": rng.dirichlet(np.full(k, 5)), "means": means * rng.uniform(0.8, 1.2, k)}
    return PoissonMixture(declared), (values, counts), start


def latent_classes(rng, declared):
    k, n_items, n = rng.integers(3, 5), rng.integers(6, 10), rng.integers(300, 1500)
    answers = rng.random((n, n_items)) < rng.beta(1.5, 1.5, (k, n_items))[rng.integers(k, size=n)]
    start = {"weights": np.full(k, 1 / k), "means": rng.beta(4, 4, (k, n_items))}
    return LatentClasses(declared), np.unique(answers, axis=0, return_counts=True), start


def random_intercepts(rng, declared):
    groups = np.repeat(np.arange(100), rng.integers(2, 7, 100))
    y = 5 + rng.choice([0.2, 8]) * rng.normal(size=100)[groups] + rng.normal(size=len(groups))
    return RandomIntercepts(declared), (y, groups), {"mean": 0.0, "variances": np.ones(2)}


def death_notices(rng, declared):
    values, counts = np.loadtxt(DEATHS, delimiter=",", skiprows=1).T
    start = {"weights": np.array([0.3, 0.7]), "means": np.array([1, 2.5])}
    return PoissonMixture(declared), (values, counts), start


def linkage(rng):
    return Linkage(), np.array([125.0, 18, 20, 34]), {"theta": 0.5}


def squarem(model, data, start, tol, allowed_fall):
    """The passes of scheme S3 of Varadhan and Roland (2008), in unconstrained coordinates.

    The limit on the step length grows fourfold when it binds, and shrinks after a failure. A
    cycle takes three passes, since the one that checks the objective also starts the next cycle.
    """
    evaluator, longest = Evaluator(model, data), 1.0
    here = evaluator.at(start)
    path = [(evaluator.n_passes, here.objective)]
    while evaluator.n_passes < MOST_PASSES:
        second = evaluator.at(here.image)
        path.append((evaluator.n_passes, second.objective))
        chart = layout(model, second.image, hold_boundary=True)
        x, y, z = map(chart.to_free, (here.params, here.image, second.image))
        r, v = y - x, z - 2 * y + x
        length = np.clip(np.nan_to_num(np.sqrt(r @ r / (v @ v))), 1, longest)
        trial = length > 1 and evaluator.attempt(chart.from_free(x + length * (2 * r + length * v)))
        landed = trial and evaluator.attempt(trial.image)
        failed = length > 1 and not (landed and landed.objective >= here.objective - allowed_fall)
        if length == longest:
            longest = max(longest / 4, 1.0) if failed else longest * 4
        here = landed if landed and not failed else evaluator.at(second.image)
        path.append((evaluator.n_passes, here.objective))
        if len(path) > 60 and np.ptp([value for _, value in path[-60:]]) < max(tol / 100, 1e-11):
            break
    limit = max(value for _, value in path[-60:])
    return next(n for n, value in path if value >= limit - tol)


def draw(problem, rng, tol, wanted):
    """A problem on which plain EM reaches a regular fit in a `wanted` number of passes."""
    while True:
        model, data, start = problem(rng)
        plain = mn.em(model, data, start, tol=tol, accelerate=False, max_iter=MOST_PASSES)
        if plain.status != "degenerate" and wanted(plain.n_passes):
            return (model, data, start), plain


def compare(problem, rng, tol):
    (model, data, start), plain = draw(problem, rng, tol, lambda n_passes: n_passes > SLOW)
    ours = mn.em(model, data, start, tol=tol)
    further = mn.em(model, data, ours.params, tol=0, max_iter=2000, accelerate=False)
    rivals = [squarem(model, data, start, tol, allowed_fall) for allowed_fall in (0, 1)]
    gap, lead = further.loglik - ours.loglik, ours.loglik - plain.loglik
    return plain.n_passes, *rivals, ours.n_passes, gap / tol, lead


def summarise(name, results):
    *counts, gaps, leads = np.array(results).T
    *rivals, ours = map(geometric_mean, counts)
    elsewhere = f"{(leads > 1e-3).sum()}/{(leads < -1e-3).sum()}"
    ratios = [rival / ours for rival in rivals]
    return name, len(gaps), *rivals, ours, *ratios, f"{abs(gaps.max()):.2f}", elsewhere


def slow_problems(rng, tol):
    kinds = {"Gaussian, d = 1 to 8": [partial(gaussians, d=d) for d in range(1, 9)] * 4}
    for problem, count in (poissons, 4), (latent_classes, 4), (random_intercepts, 2):
        for declared in True, False:
            name = problem.__name__.replace("_", " ") + ("" if declared else " (u)")
            kinds[name] = [partial(problem, declared=declared)] * count
    kinds["death notices"] = [partial(death_notices, declared=True)]
    kinds["death notices (u)"] = [partial(death_notices, declared=False)]
    results = {name: [compare(each, rng, tol) for each in kinds[name]] for name in kinds}
    results["all"] = [result for group in results.values() for result in group]
    rivals = ["plain", "SQ", "SQ*"]
    print_table(
        f"Passes at tol={tol:g}, as geometric means. SQ is SQUAREM; SQ* lets L fall by up to 1.\n"
        "gap: the most that 2,000 more plain steps gain, over tol.\n"
        "+/−: fits that end above and below plain EM's. (u): no declared constraints.",
        ["problems", "n", *rivals, "ours", *(f"{name}/ours" for name in rivals), "gap", "+/−"],
        [summarise(name, group) for name, group in results.items()],
    )


def easy_problems(rng, tol):
    kinds = {
        "linkage": [linkage],
        "poissons": [partial(poissons, declared=True, ratio=5)] * 10,
        "Gaussian": [partial(gaussians, d=d, distance=5) for d in range(1, 9)] * 2,
    }
    rows = []
    for name, problems in kinds.items():
        ratios = []
        for problem in problems:
            arguments, _ = draw(problem, rng, tol, lambda n_passes: n_passes <= EASY)
            fits = [partial(mn.em, *arguments, tol=tol, accelerate=on) for on in (True, False)]
            times = [[seconds(fit)[0] for fit in fits] for _ in range(10)]
            ratios.append(np.divide(*np.min(times, axis=0)))
        rows.append((name, len(ratios), geometric_mean(ratios), float(max(ratios))))
    title = f"Time with acceleration over time without, where plain EM takes at most {EASY} passes"
    print_table(title, ["problems", "n", "mean", "worst"], rows)


def main(seed=0, tol=1e-6):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(int(seed))
    slow_problems(rng, float(tol))
    easy_problems(rng, float(tol))


if __name__ == "__main__":
    main(*sys.argv[1:])
