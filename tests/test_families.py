"""The contract that every family meets. A new family adds one entry to `FAMILIES`."""

import decimal
import math
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from decimal import Decimal
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

import minorant as mn
from minorant import families as fam
from minorant.data.convert import as_table
from minorant.data.distinct import group_cells
from minorant.data.source import Column
from minorant.data.table import Table
from minorant.engine.point import Evaluator
from minorant.params.layout import Layout
from minorant.params.trees import concatenate, leaves, take, tree_map

WEIGHTS = np.array([0.6, 0.4])
pytestmark = pytest.mark.filterwarnings("ignore::minorant.ConvergenceWarning")


@dataclass
class Case:
    """A family, two distinct components of it, and their answers from SciPy.

    `draw(own, n, rng)` gives (n, d) rows of one component's parameters, and `density(own, X)`
    their log-densities over the observed cells.
    """

    family: fam.Family
    params: dict
    n_free: int  # of the two components
    draw: Callable
    density: Callable
    outside: float | None = None  # a value that column 0 cannot hold
    columns: tuple | None = None  # names, if the family needs them
    given: tuple = ()  # the positions of columns that are never missing
    imputes_modes: bool = False
    are_angles: bool = False
    precision: float = 1.0  # a factor on tolerances, where derivatives are differences

    first_value = (0,)  # the columns that hold it

    def __post_init__(self):
        self.params = tree_map(lambda leaf: np.array(leaf, dtype=float), self.params)
        self.params["weights"] = WEIGHTS

    def rows(self, n, missing=0.0, seed=0):
        rng = np.random.default_rng(seed)
        parts = [self.draw(take(self.params, k), int(n * w), rng) for k, w in enumerate(WEIGHTS)]
        X = rng.permutation(np.concatenate(parts).astype(float))
        holes = rng.random(X.shape) < missing
        holes[:, list(self.given)] = False
        return np.where(holes, np.nan, X)

    def table(self, X, weights=None, n_threads=1):
        columns = tuple(map(Column, self.columns or range(X.shape[1])))
        return Table(X, columns, weights, n_threads=n_threads)

    def bind(self, X, **options):
        return mn.MixtureModel(self.family, 2).bind(self.table(X, **options))

    def log_joint(self, X):
        each = [self.density(take(self.params, k), X) for k in range(2)]
        return np.column_stack(each) + np.log(WEIGHTS)


def independent(family, params, n_free, distribution, **options):
    """A case of independent columns, from `distribution(own)`, a SciPy one of shape (d,)."""

    def draw(own, n, rng):
        return distribution(own).rvs((n, len(distribution(own).mean())), random_state=rng)

    def density(own, X):
        frozen = distribution(own)
        each = frozen.logpmf(X) if hasattr(frozen.dist, "pmf") else frozen.logpdf(X)
        return np.where(np.isnan(X), 0.0, each).sum(axis=1)

    return Case(family, params, n_free, draw, density, **options)


def by_pattern(density):
    """From `density(own, observed cells, their mask)` for rows with one pattern."""

    def on_all(own, X):
        result = np.zeros(len(X))
        for seen in np.unique(~np.isnan(X), axis=0):
            rows = (~np.isnan(X) == seen).all(axis=1)
            result[rows] = density(own, X[rows][:, seen], seen) if seen.any() else 0.0
        return result

    return on_all


def draw_normal(own, n, rng):
    return rng.multivariate_normal(own["means"], own["covariances"], n)


@by_pattern
def normal_density(own, X, seen):
    return stats.multivariate_normal(own["means"][seen], own["covariances"][seen][:, seen]).logpdf(
        X
    )


def normals(d, scale=1.0):
    covariances = [0.6 ** abs(np.arange(d) - np.arange(d)[:, None]), 2 * np.eye(d) - 1 / d]
    means = [np.arange(d), np.arange(d) + 4]
    return {"means": scale * np.array(means), "covariances": scale**2 * np.array(covariances)}


def student(family, params, n_free):
    def frozen(own, seen=slice(None)):
        shape = own["covariances"] if "covariances" in own else np.diag(own["variances"])
        df = own.get("df", family.df)
        return stats.multivariate_t(own["means"][seen], shape[seen][:, seen], df)

    density = by_pattern(lambda own, X, seen: frozen(own, seen).logpdf(X))
    return Case(family, params, n_free, lambda own, n, rng: frozen(own).rvs(n, rng), density)


def negative_binomial(own):
    return stats.nbinom(own["sizes"], own["sizes"] / (own["sizes"] + own["means"]))


def zero_inflated(base, params, n_free, distribution):
    def draw(own, n, rng):
        is_ordinary = rng.random((n, len(own["zero_probs"]))) > own["zero_probs"]
        return distribution(own).rvs(is_ordinary.shape, random_state=rng) * is_ordinary

    def density(own, X):
        extra = own["zero_probs"]
        return np.nansum(np.log(extra * (X == 0) + (1 - extra) * distribution(own).pmf(X)), axis=1)

    params["zero_probs"] = [[0.3, 0.1], [0.15, 0.4]]
    return Case(fam.ZeroInflated(base), params, n_free, draw, density, outside=-1)


def multinomial(probs, totals):
    @by_pattern
    def density(own, X, seen):
        return stats.multinomial.logpmf(
            X, X.sum(axis=1), own["probs"][seen] / own["probs"][seen].sum()
        )

    def draw(own, n, rng):
        return rng.multinomial(rng.choice(totals, n), own["probs"])

    return Case(fam.Multinomial(), {"probs": probs}, 2 * len(probs[0]) - 2, draw, density, -1)


def binomial_by_column(probs, totals):
    def draw(own, n, rng):
        trials = rng.choice(totals, n)
        return np.insert(rng.binomial(trials[:, None], own["probs"]), 2, trials, axis=1)

    def density(own, X):
        return np.nansum(stats.binom.logpmf(X[:, :2], X[:, 2:], own["probs"]), axis=1)

    family, names = fam.Binomial(trials="n"), ("a", "b", "n")
    return Case(family, {"probs": probs}, 4, draw, density, max(totals) + 1, names, given=(2,))


LEVELS = [[10, 20, 30], [-1, 0.5], [0, 1, 2, 7], [1, 2], [1, 2, 3]]
ITEMS = [
    [
        [0.7, 0.2, 0.1, 0],
        [0.9, 0.1, 0, 0],
        [0.6, 0.2, 0.1, 0.1],
        [0.2, 0.8, 0, 0],
        [0.1, 0.1, 0.8, 0],
    ],
    [
        [0.1, 0.2, 0.7, 0],
        [0.2, 0.8, 0, 0],
        [0.1, 0.1, 0.3, 0.5],
        [0.9, 0.1, 0, 0],
        [0.5, 0.4, 0.1, 0],
    ],
]


def items(own):
    pairs = zip(LEVELS, own["probs"], strict=True)
    return [stats.rv_discrete(values=(levels, probs[: len(levels)])) for levels, probs in pairs]


def draw_items(own, n, rng):
    return np.column_stack([rng.choice(item.xk, n, p=item.pk) for item in items(own)])


def items_density(own, X):
    return np.nansum([item.logpmf(x) for item, x in zip(items(own), X.T, strict=True)], axis=0)


def truncated(base, params, distribution, lower, upper):
    def draw(own, n, rng):
        frozen = distribution(own)
        return frozen.ppf(rng.uniform(frozen.cdf(lower - 1e-12), frozen.cdf(upper), (n, 1)))

    def density(own, X):
        mass = np.diff(distribution(own).cdf([lower - 1e-12, upper]))
        return whole.density(own, X) - np.log(mass) * ~np.isnan(X[:, 0])

    whole = independent(fam.Truncated(base, lower, upper), params, 2 * len(params), distribution)
    return replace(whole, draw=draw, density=density, outside=upper + 1)


class Censored(Case):
    """Its rows are exact, rounded, cut off on either side, or missing whole."""

    first_value = (0, 1)

    def rows(self, n, missing=0.0, seed=0):
        X, rng = super().rows(n, seed=seed), np.random.default_rng(seed + 1)
        kinds, limits = rng.integers(4, size=(len(X), 1)), rng.uniform(1, 9, (len(X), 1))
        X = np.where(kinds == 1, np.floor(X) + np.array([0, 1]), X)
        X = np.where((kinds == 2) & (limits < X), limits * [1, np.nan], X)
        X = np.where((kinds == 3) & (limits > X), limits * [np.nan, 1], X)
        return np.where(rng.random((len(X), 1)) < missing, np.nan, X)


def censored(base, params, distribution):
    def draw(own, n, rng):
        return distribution(own).rvs((n, 1), random_state=rng).repeat(2, axis=1)

    def density(own, X):
        frozen, (lower, upper) = distribution(own), X.T
        ends = np.fmax(lower, -np.inf), np.fmin(upper, np.inf)
        below, above = frozen.cdf(ends), frozen.sf(ends)
        mass = np.where(below[1] < 0.5, below[1] - below[0], above[0] - above[1])
        return np.log(np.where(lower == upper, frozen.pdf(lower), mass))

    return Censored(fam.Interval(base, 0, 1), params, 2 * len(params), draw, density, outside=-1)


FAMILIES = {
    "gaussian": Case(fam.Gaussian(), normals(3), 18, draw_normal, normal_density),
    "gaussian, 7 columns": Case(fam.Gaussian(), normals(7), 70, draw_normal, normal_density),
    "gaussian, diagonal": independent(
        fam.Gaussian("diag"),
        {"means": [[0, 1, 2], [4, -3, 5]], "variances": [[1, 2, 0.5], [2, 1, 1]]},
        12,
        lambda own: stats.norm(own["means"], np.sqrt(own["variances"])),
    ),
    "log-normal": Case(
        fam.LogNormal(),
        normals(3, scale=0.3),
        18,
        lambda own, n, rng: np.exp(draw_normal(own, n, rng)),
        lambda own, X: normal_density(own, np.log(X)) - np.nansum(np.log(X), axis=1),
        outside=0,
    ),
    "poisson": independent(
        fam.Poisson(),
        {"rates": [[1, 12, 0.5], [7, 3, 4]]},
        6,
        lambda own: stats.poisson(own["rates"]),
        outside=1.5,
    ),
    "poisson, large counts": independent(
        fam.Poisson(),
        {"rates": [[5000, 0.5], [5200, 6]]},
        4,
        lambda own: stats.poisson(own["rates"]),
        outside=-1,
    ),
    "exponential": independent(
        fam.Exponential(),
        {"rates": [[1, 10, 0.2], [12, 0.5, 3]]},
        6,
        lambda own: stats.expon(scale=1 / own["rates"]),
        outside=-0.5,
    ),
    "bernoulli": independent(
        fam.Bernoulli(),
        {"probs": [[0.9, 0.8, 0.1, 0.2, 0.7] * 2, [0.2, 0.1, 0.8, 0.9, 0.3] * 2]},
        20,
        lambda own: stats.bernoulli(own["probs"]),
        outside=2,
        imputes_modes=True,
    ),
    "binomial": independent(
        fam.Binomial(trials=12),
        {"probs": [[0.1, 0.6, 0.5], [0.6, 0.2, 0.9]]},
        6,
        lambda own: stats.binom(12, own["probs"]),
        outside=13,
    ),
    "binomial, trials by row": binomial_by_column([[0.1, 0.7], [0.6, 0.2]], [0, 5, 20]),
    "binomial, many trials": binomial_by_column([[0.1, 0.7], [0.13, 0.67]], [900, 4000]),
    "multinomial": multinomial([[0.6, 0.2, 0.1, 0.1], [0.1, 0.2, 0.3, 0.4]], [10, 30]),
    "multinomial, many trials": multinomial([[0.5, 0.3, 0.2], [0.45, 0.32, 0.23]], [3000, 5000]),
    "student": student(fam.StudentT(), normals(3) | {"df": [3, 4]}, 20),
    "student, diagonal with given df": student(
        fam.StudentT(5, "diag"), {"means": [[0, 1], [4, -3]], "variances": [[1, 2], [2, 1]]}, 8
    ),
    "gamma": independent(
        fam.Gamma(),
        {"shapes": [[0.7, 20], [9, 2]], "scales": [[1, 0.5], [2, 0.3]]},
        8,
        lambda own: stats.gamma(own["shapes"], scale=own["scales"]),
        outside=0,
    ),
    "weibull": independent(
        fam.Weibull(),
        {"shapes": [[0.8, 4], [3, 1.5]], "scales": [[1, 10], [12, 2]]},
        8,
        lambda own: stats.weibull_min(own["shapes"], scale=own["scales"]),
        outside=0,
    ),
    "beta": independent(
        fam.Beta(),
        {"alphas": [[0.6, 20], [9, 2]], "betas": [[4, 5], [3, 6]]},
        8,
        lambda own: stats.beta(own["alphas"], own["betas"]),
        outside=1,
    ),
    "von mises": independent(
        fam.VonMises(),
        {"means": [[-1, 2], [1.5, -0.5]], "concentrations": [[4, 2], [8, 1.5]]},
        8,
        lambda own: stats.vonmises(own["concentrations"], own["means"]),
        outside=90,
        are_angles=True,
    ),
    "negative binomial": independent(
        fam.NegativeBinomial(),
        {"means": [[2, 300], [25, 20]], "sizes": [[0.8, 6], [4, 2]]},
        8,
        negative_binomial,
        outside=1.5,
    ),
    "zero-inflated poisson": zero_inflated(
        "poisson", {"rates": [[2, 12], [9, 3]]}, 8, lambda own: stats.poisson(own["rates"])
    ),
    "zero-inflated binomial": zero_inflated(
        fam.Binomial(12),
        {"probs": [[0.2, 0.8], [0.7, 0.3]]},
        8,
        lambda own: stats.binom(12, own["probs"]),
    ),
    "zero-inflated negative binomial": zero_inflated(
        fam.NegativeBinomial(),
        {"means": [[6, 80], [60, 8]], "sizes": [[3, 4], [4, 3]]},
        12,
        negative_binomial,
    ),
    "truncated gaussian": truncated(
        fam.Gaussian("diag"),
        {"means": [[1], [7]], "variances": [[1], [1.5]]},
        lambda own: stats.norm(own["means"], np.sqrt(own["variances"])),
        *(0, 9),
    ),
    "truncated poisson": truncated(
        "poisson", {"rates": [[1.5], [11]]}, lambda own: stats.poisson(own["rates"]), 1, 15
    ),
    "censored gamma": censored(
        "gamma",
        {"shapes": [[2], [16]], "scales": [[0.8], [0.5]]},
        lambda own: stats.gamma(own["shapes"], scale=own["scales"]),
    ),
    "custom": independent(
        fam.Custom(stats.logistic),
        {"loc": [[0, 1], [7, -5]], "scale": [[1, 0.5], [0.7, 1]]},
        8,
        lambda own: stats.logistic(own["loc"], own["scale"]),
        precision=1e4,
    ),
    "categorical": Case(
        fam.Categorical(), {"probs": ITEMS}, 18, draw_items, items_density, imputes_modes=True
    ),
}


@pytest.fixture(params=FAMILIES)
def case(request):
    return FAMILIES[request.param]


@pytest.fixture(params=[0.0, 0.2], ids=["complete", "with gaps"])
def missing(request):
    return request.param


@pytest.fixture(scope="module", autouse=True)
def each_kernel_is_compiled_once():
    """A second signature would double a user's wait for it."""
    yield
    names = "counts linear lookup negative_binomial stirling student_t sufficient tails weibull"
    for module in names.split():
        for name, kernel in vars(import_module(f"minorant.kernels.{module}")).items():
            assert len(getattr(kernel, "signatures", ())) <= 1, name


def assert_trees_close(ours, theirs, **tolerances):
    assert leaves(ours).keys() == leaves(theirs).keys()
    tree_map(lambda a, b: assert_allclose(a, b, **tolerances), ours, theirs)


def plain_steps(model, data, start, n_steps):
    return mn.em(model, data, start, tol=0, max_iter=n_steps, accelerate=False)


def some_start(model, data, seed=0):
    return model.start(data, np.random.default_rng(seed))


def test_the_density_is_scipys(case, missing):
    X = case.rows(300, missing)
    model, data = case.bind(X)
    assert_allclose(model.log_joint(case.params, data), case.log_joint(X), rtol=1e-10, atol=1e-10)


def test_a_row_with_no_cell_has_density_one(case):
    X = case.rows(100)
    X[3] = np.nan
    model, data = case.bind(X)
    assert_array_equal(model.log_joint(case.params, data)[3], np.log(WEIGHTS))


def test_every_step_raises_q_and_the_likelihood(case, missing):
    model, data = case.bind(case.rows(300, missing))
    evaluator, logliks = Evaluator(model, data), []
    here = evaluator.at(some_start(model, data))
    for _ in range(12):
        before = model.expected_loglik(here.params, here.stats)
        assert model.expected_loglik(here.image, here.stats) >= before - 1e-9
        logliks.append(here.loglik)
        here = evaluator.step_from(here)
    assert np.diff(logliks).min() > -1e-9
    assert logliks[-1] > logliks[0]


def test_a_fit_recovers_the_parameters(case, missing):
    model, data = case.bind(case.rows(10_000, missing))
    result = mn.em(model, data, n_init=3, tol=1e-6)
    assert result.converged
    assert_trees_close(model.align(result.params, case.params), case.params, rtol=0.1, atol=0.1)
    # Twice the gain over the truth is chi-squared.
    gain = result.loglik - model.e_step(case.params, data)[1]
    assert 0 < 2 * gain < stats.chi2.isf(1e-5, case.n_free + 1)


def test_weights_count_as_repeated_rows(case, missing):
    X = case.rows(200, missing)
    counts = np.random.default_rng(1).integers(0, 4, len(X))
    weighted = plain_steps(*case.bind(X, weights=counts.astype(float)), case.params, 3)
    repeated = plain_steps(*case.bind(X.repeat(counts, axis=0)), case.params, 3)
    assert weighted.loglik == pytest.approx(repeated.loglik, rel=1e-11 * case.precision)
    assert_trees_close(weighted.params, repeated.params, rtol=1e-7 * case.precision, atol=1e-10)


def test_the_parameter_count(case):
    assert case.bind(case.rows(300))[0].n_parameters == case.n_free + 1


def test_the_gradient_of_q_is_the_score(case, missing):
    model, data = case.bind(case.rows(200, missing))
    layout, statistics = (
        Layout(case.params, model.constraints, {}),
        model.e_step(case.params, data)[0],
    )
    at, rng = layout.to_free(case.params), np.random.default_rng(0)

    def agree(function, free):
        exact = layout.pull_back(free, model.expected_gradient(layout.from_free(free), statistics))
        steps = 1e-6 * np.eye(layout.size)
        rises = [
            function(layout.from_free(free + s)) - function(layout.from_free(free - s))
            for s in steps
        ]
        assert_allclose(exact, np.array(rises) / 2e-6, rtol=1e-4, atol=1e-3)

    agree(lambda params: model.e_step(params, data)[1], at)
    agree(
        lambda params: model.expected_loglik(params, statistics), at + rng.normal(0, 0.05, len(at))
    )


def test_a_stack_equals_separate_runs(case, missing):
    model, data = case.bind(case.rows(200, missing))
    starts = [case.params, *(some_start(model, data, seed) for seed in range(8))]

    def advance(params):
        for _ in range(2):
            params = model.m_step(params, model.e_step(params, data)[0])
        return params

    separate = concatenate([advance(start) for start in starts])
    assert_trees_close(advance(concatenate(starts)), separate, rtol=1e-9, atol=1e-12)


def test_threads_and_blocks_change_nothing(case):
    X = case.rows(15_000)
    X[:400] = case.rows(400, missing=0.2)  # so that complete blocks add up with others
    one, three = (plain_steps(*case.bind(X, n_threads=n), case.params, 2) for n in (1, 3))
    assert one.loglik == three.loglik
    assert_trees_close(one.params, three.params, rtol=0, atol=0)
    shuffled = plain_steps(*case.bind(np.random.default_rng(0).permutation(X)), case.params, 2)
    assert_trees_close(shuffled.params, one.params, rtol=1e-8 * case.precision, atol=1e-10)


def assert_alike(ours, theirs):
    """Two samples (n, d) have the same margins, and the same ranks of their row sums."""
    for a, b in zip([*ours.T, ours.sum(axis=1)], [*theirs.T, theirs.sum(axis=1)], strict=True):
        assert stats.ks_2samp(a, b, method="asymp").pvalue > 1e-5


def test_samples_follow_their_components(case):
    model, _ = case.bind(case.rows(5000))
    rng = np.random.default_rng(0)
    rows, labels = model.sample(case.params, 5000, rng)
    for k in range(2):
        assert_alike(rows[labels == k], case.draw(take(case.params, k), 3000, rng))


def test_drawn_cells_complete_the_rows(case):
    model, _ = case.bind(case.rows(300))
    rng = np.random.default_rng(0)
    X = case.draw(take(case.params, 1), 4000, rng).astype(float)
    X[:, case.first_value] = np.nan
    block = case.table(X).block()
    drawn = model.family.draw_missing(case.params, block, np.ones(len(block.weights), int), rng)
    assert_array_equal(drawn[~np.isnan(block.values)], block.values[~np.isnan(block.values)])
    fresh = case.draw(take(case.params, 1), 4000, rng)
    assert drawn[0].mean() == pytest.approx(fresh[:, 0].mean(), abs=0.1 * fresh[:, 0].std())
    if not isinstance(case.family, fam.Multinomial):  # whose total is lost with the cell
        assert_alike(drawn.T, fresh)


def test_imputed_cells_are_the_means_or_modes_of_the_draws(case):
    X = case.rows(30, missing=0.3)
    model, _ = case.bind(case.rows(300))
    resp = np.exp(case.log_joint(X) - logsumexp(case.log_joint(X), axis=1, keepdims=True))
    block = case.table(X).block()
    padded = np.pad(resp, ((0, len(block.weights) - len(X)), (0, 0)), mode="edge").T.copy()
    imputed = model.family.impute(case.params, block, padded).T[: len(X)]
    assert_array_equal(imputed[~np.isnan(X)], X[~np.isnan(X)])

    rng, many = np.random.default_rng(0), case.table(np.tile(X, (2000, 1))).block()
    labels = (rng.random(len(many.weights)) < np.resize(resp[:, 1], len(many.weights))).astype(int)
    drawn = model.family.draw_missing(case.params, many, labels, rng).T[: 2000 * len(X)]
    drawn, informed = drawn.reshape(2000, *X.shape), ~np.isnan(X).all(axis=1)
    if case.imputes_modes:
        assert ((drawn == imputed).sum(axis=0) > stats.mode(drawn).count - 150).all()
    elif case.are_angles:
        assert (abs(np.sin(drawn - imputed).mean(axis=0)) < 5 / np.sqrt(2000)).all()
        assert (np.cos(drawn - imputed).mean(axis=0) > 0).all()
    else:
        slack = 5 * drawn.std(axis=0) / np.sqrt(2000) + 1e-9
        is_open = np.isnan(imputed) & isinstance(case, Censored)  # an empty bound stays empty
        assert ((abs(drawn.mean(axis=0) - imputed) < slack) | is_open)[informed].all()


def test_a_start_lets_every_row_join_every_component(case, missing):
    X = case.rows(200, missing)
    model, data = case.bind(X)
    is_low = X[:, 0] <= np.nanquantile(X[:, 0], 0.2)
    partition = np.column_stack([is_low, ~is_low])
    start = model.start_from(model.statistics_for(partition, model.blank(), data))
    assert np.isfinite(model.log_joint(start, data)).all()


def test_a_value_outside_the_support_is_refused_by_place(case):
    X = case.rows(100, missing=0.1)
    model, _ = case.bind(X)
    X[7, 0] = 99 if case.outside is None and case.imputes_modes else case.outside or 0
    place = rf"row 7, column '?{(case.columns or [0])[0]}'? holds {X[7, 0]:g}: "
    if case.outside is not None:
        with pytest.raises(ValueError, match=place):
            case.bind(X)
    if case.outside is not None or case.imputes_modes:
        with pytest.raises(ValueError, match=place):
            model.row_loglik(case.params, model.rows(case.table(X)))
    X[:, case.first_value] = np.nan
    with pytest.raises(ValueError, match="has no value"):
        case.bind(X)


def test_parameters_alone_make_a_model(case):
    model = mn.MixtureModel(case.family.bind_params(case.params), 2)
    params = model.read(case.params)
    rows, _ = model.sample(params, 50, np.random.default_rng(0))
    assert model.n_parameters == case.n_free + 1
    assert np.isfinite(model.row_loglik(params, model.rows(as_table(rows)))).all()


def test_a_summary_names_each_column(case):
    model, data = case.bind(case.rows(100))
    width = len(data.source.columns)
    columns = [Column(f"v{j}") for j in range(width)]
    labels, values = zip(*model.family.describe(case.params, columns), strict=True)
    assert {np.shape(line) for line in values} == {(2,)}
    assert all(f"v{j}" in " ".join(labels) for j in range(width) if j not in case.given)


def test_a_bound_family_holds_plain_data(case):
    def is_plain(value):
        if value is getattr(case.family, "log_prob", None):
            return True
        if is_dataclass(value):
            return all(is_plain(getattr(value, field.name)) for field in fields(value))
        if isinstance(value, tuple | list):
            return all(map(is_plain, value))
        if isinstance(value, np.ndarray):
            return value.dtype.kind in "biuf"
        return value is None or isinstance(value, str | int | float)

    model, data = case.bind(case.rows(100))
    assert is_plain(model.family)
    rebuilt = replace(model, family=replace(model.family))
    assert rebuilt.e_step(case.params, data)[1] == model.e_step(case.params, data)[1]


# What is particular to one family.


def test_poisson_counts_near_a_billion():
    X = np.random.default_rng(0).poisson(1e9 + 2e5 * (np.arange(600) % 2))
    assert mn.Mixture(2, "poisson").fit(X).loglik_ == pytest.approx(-7481.39, abs=0.005)


@pytest.mark.parametrize("rate", [0.5, 31.5, 1000.5, 1e9 + 0.5, 1e14 + 0.5])
def test_the_poisson_density_keeps_its_digits(rate):
    counts = np.maximum(np.floor(rate + np.sqrt(rate) * np.linspace(-3, 3, 7)), 0)
    model = mn.Mixture.from_params({"weights": [1.0], "rates": [rate]}, family="poisson")
    with decimal.localcontext(prec=50):
        exact = [
            x * Decimal(rate).ln() - Decimal(rate) - log_factorial(x) for x in map(int, counts)
        ]
    tolerance = 1e-11 + 4e-15 * np.sqrt(rate)
    assert_allclose(model.score_samples(counts), np.array(exact, float), rtol=0, atol=tolerance)


def log_factorial(n):
    if n < 2000:
        return Decimal(math.factorial(n)).ln()
    n = Decimal(n)
    return n * n.ln() - n + (2 * Decimal(math.pi) * n).ln() / 2 + 1 / (12 * n) - 1 / (360 * n**3)


@pytest.mark.parametrize("n", [3, 3000])
def test_certain_and_impossible_counts(n):
    def scores(family, X, **entry):
        return mn.Mixture.from_params({"weights": [1.0], **entry}, family=family).score_samples(X)

    X = [[0, n], [1, n], [0, n - 1]]
    expected = [0, -np.inf, -np.inf]
    assert_allclose(scores(fam.Binomial(n), X, probs=[[0, 1]]), expected, atol=1e-12)
    assert_allclose(scores("multinomial", X, probs=[[0, 1]]), [0, -np.inf, 0], atol=1e-12)
    assert_array_equal(scores("poisson", [0, n], rates=[0]), [0, -np.inf])


@pytest.mark.parametrize("family", ["bernoulli", "categorical", "poisson"])
def test_an_outcome_that_the_search_did_not_sample_stays_possible(family):
    rng, classes = np.random.default_rng(0), np.arange(40_000) % 2
    X = 1.0 * (rng.random((40_000, 20)) < np.where(classes[:, None], 0.9, 0.1))
    X[:, 0], X[:, 1] = 0, classes
    X[:2, :2] = 1
    searched, started = (mn.Mixture(2, family).fit(X, start=start) for start in (None, classes))
    assert searched.loglik_ == pytest.approx(started.loglik_, abs=1e-3)


def test_bernoulli_takes_booleans_and_two_words():
    X = FAMILIES["bernoulli"].rows(300)
    X[:, 3], X[:, 4] = 1, 0
    frame = pd.DataFrame(X == 1).add_prefix("q")
    frame["q0"] = np.where(frame["q0"], "yes", "no")
    frame.loc[5, "q0"], X[5, 0] = None, np.nan
    worded, coded = mn.Mixture(2, "bernoulli").fit(frame), mn.Mixture(2, "bernoulli").fit(X)
    assert_allclose(worded.probs_, coded.probs_, atol=1e-4)
    assert worded.impute(frame).loc[5, "q0"] in ("yes", "no")
    frame.loc[5, "q0"] = "maybe"
    with pytest.raises(ValueError, match="column 'q0' has 3 levels"):
        mn.Mixture(2, "bernoulli").fit(frame)


def test_a_level_without_weight_is_unseen():
    X = pd.DataFrame({"a": list("zxyxy")})
    model = mn.Mixture(1, "categorical").fit(X, sample_weight=[0, 1, 1, 1, 1])
    with pytest.raises(ValueError, match="row 0, column 'a' holds 'z': the fit saw only"):
        model.predict(X)


def test_categorical_levels_may_be_many():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(500, size=3000) ** 2, rng.integers(2, size=3000)])
    model, data = mn.MixtureModel(fam.Categorical(), 1).bind(X)
    levels, counts = np.unique(X[:, 0], return_counts=True)
    assert model.family.levels == (tuple(levels), (0, 1))
    assert_allclose(mn.em(model, data).params["probs"][0, 0], counts / 3000)
    with pytest.raises(ValueError, match="row 0, column 0 holds 2: the fit saw only"):
        model.e_step(model.blank(), model.rows(as_table([[2, 0]])))


def test_exponential_zeros_cannot_give_an_infinite_likelihood():
    X = np.append(np.random.default_rng(0).exponential(size=200), np.zeros(30))
    with pytest.warns(mn.DegeneracyWarning, match="zeros of column 0"):
        assert np.isfinite(mn.Mixture(2, "exponential").fit(X, start=X == 0).loglik_)


@pytest.mark.parametrize(
    ("trials", "cells", "message"),
    [
        ("m", [3, 4], "the trials 'm' are none of the columns"),
        ("n", [3, np.nan], "row 1, column 'x' holds 2: its trials, 'n', are missing"),
        ("n", [3, 2.5], "row 1, column 'n' holds 2.5: a count must be a whole number"),
        (0, [3, 4], "trials must be the name of a column or a whole number"),
    ],
)
def test_bad_trials_are_refused(trials, cells, message):
    with pytest.raises(ValueError, match=message):
        fam.Binomial(trials).bind(as_table(pd.DataFrame({"n": cells, "x": [1, 2]})))


@pytest.mark.parametrize("values", [[-3, 0, 1, 7], [-1, 0, 1e-20], [0.5, 1.5], [2, 1e300], []])
@pytest.mark.parametrize("gaps", [[], [np.nan]])
def test_cells_are_grouped_as_by_sorting(values, gaps):
    cells = np.random.default_rng(0).permutation(np.repeat([*values, *gaps], 9).astype(float))
    distinct, places = group_cells(cells)
    assert_array_equal(distinct, values)
    assert_array_equal(np.append(distinct, np.nan)[places], cells)


def test_a_level_of_probability_zero_is_never_drawn():
    probs = [[[0, 0.3, 0, 0.7, 0]], [[0.1, 0, 0.2, 0, 0.7]]]
    model = mn.Mixture.from_params({"weights": [0.5, 0.5], "probs": probs})
    rows, classes = model.sample(2000, random_state=0)
    assert [set(rows[classes == k, 0]) for k in (0, 1)] == [{1, 3}, {0, 2, 4}]
