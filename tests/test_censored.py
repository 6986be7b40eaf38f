"""Interval and Truncated, against reference fits, SciPy and their own invariances."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats
from support import cases, data_of, load

import minorant as mn
from minorant import families as fam

# For each base: two components, and SciPy's distribution from the entries in that order.
BASES = {
    "gaussian": ({"means": [2, 9], "covariances": [1, 4]}, lambda m, v: stats.norm(m, v**0.5)),
    "log_normal": (
        {"means": [0.6, 2.2], "covariances": [0.16, 0.06]},
        lambda m, v: stats.lognorm(v**0.5, scale=np.exp(m)),
    ),
    "exponential": ({"rates": [1.5, 0.15]}, lambda rate: stats.expon(scale=1 / rate)),
    "gamma": ({"shapes": [3, 20], "scales": [0.7, 0.45]}, lambda k, s: stats.gamma(k, scale=s)),
    "weibull": ({"shapes": [2, 5], "scales": [2, 10]}, lambda k, s: stats.weibull_min(k, scale=s)),
}
each_base = pytest.mark.parametrize("base", BASES)


def bounds(lower, upper):
    return pd.DataFrame({"lower": lower, "upper": upper}, dtype=float)


def right_censored(times, limits):
    return bounds(np.minimum(times, limits), np.where(times < limits, times, np.nan))


def two_components(base, n, seed=0):
    entries, distribution = BASES[base]
    rng = np.random.default_rng(seed)
    labels = (rng.random(n) < 0.4).astype(int)
    return distribution(*(np.take(v, labels) for v in entries.values())).rvs(random_state=rng), rng


def inspected(base, n=600):
    """A third of the values are exact, and the rest lie between visits or beyond them."""
    x, rng = two_components(base, n)
    visits = np.array([np.nan, 1, 2, 3, 5, 7, 9, 12, np.nan])
    after, is_exact = visits[1:-1].searchsorted(x), rng.random(n) < 1 / 3
    return bounds(np.where(is_exact, x, visits[after]), np.where(is_exact, x, visits[after + 1]))


def one_component(family, **entries):
    params = {"weights": [1.0]} | {name: [value] for name, value in entries.items()}
    return mn.Mixture.from_params(params, family=family)


@pytest.mark.parametrize("case", cases("binned_gaussian_mixture"))
def test_pearsons_crabs(case):
    crabs = load("pearson_crabs")
    model = mn.Mixture(case["k"], fam.Interval("gaussian")).fit(crabs, sample_weight=crabs["freq"])
    assert model.loglik_ == pytest.approx(case["loglik"], abs=1e-3)
    assert model.n_parameters_ == case["n_params"]
    order = model.means_.ravel().argsort()
    assert_allclose(model.means_.ravel()[order], case["params"]["means"], rtol=1e-4)
    assert_allclose(model.covariances_.ravel()[order] ** 0.5, case["params"]["sd"], rtol=1e-3)


@pytest.mark.parametrize("case", cases("censored", lambda case: not case["covariates"]))
def test_censored_references(case):
    values, observed = data_of(case).to_numpy().T
    ends = [values, np.where(observed == 1, values, np.nan)]
    X = bounds(*(ends if case["censoring"] == "right" else ends[::-1]))
    model = mn.Mixture(1, fam.Interval(case["family"])).fit(X)
    assert model.loglik_ == pytest.approx(case["loglik"], abs=1e-3)
    assert model.n_parameters_ == case["n_params"]

    # survreg reports the location and the scale of the values, or of their logs.
    se, at = model.infer(X).se, model.params_
    errors = {
        "exponential": lambda: [se["rates"] / at["rates"]],
        "weibull": lambda: [se["scales"] / at["scales"], se["shapes"] / at["shapes"] ** 2],
        "gaussian": lambda: [se["means"], se["covariances"] / (2 * at["covariances"] ** 0.5)],
    }[case["family"]]()
    expected = [*case["se"]["coef"], case["se"].get("scale")][: len(errors)]
    assert_allclose([error.item() for error in errors], expected, rtol=1e-3)


def test_wide_bins_do_not_inflate_the_spread():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(0.3, 1, 12_000), rng.normal(6.6, 1, 8000))
    counts, edges = np.histogram(x, np.arange(-8, 16, 2))
    model = mn.Mixture(2, fam.Interval("gaussian"))
    model.fit(bounds(edges[:-1], edges[1:]), sample_weight=counts)
    assert_allclose(model.covariances_.ravel() ** 0.5, 1, atol=0.03)
    assert_allclose(model.means_.ravel(), [0.3, 6.6], atol=0.04)
    midpoints = mn.GaussianMixture(2).fit(edges[:-1] + 1, sample_weight=counts)
    assert (midpoints.covariances_ > 1.1**2).all()


def log_mass(distribution, lower, upper):
    """By quadrature of the density over its value at the likelier finite end."""
    end = max((x for x in (lower, upper) if np.isfinite(x) and x != 0), key=distribution.logpdf)
    peak = distribution.logpdf(end)
    reach = 60e-6 * abs(end) / (abs(distribution.logpdf(end * (1 + 1e-6)) - peak) + 1e-99)
    span = max(lower - end, -reach), min(upper - end, reach)
    area = integrate.fixed_quad(lambda d: np.exp(distribution.logpdf(end + d) - peak), *span, n=200)
    return peak + np.log(area[0])


@pytest.mark.parametrize(
    ("base", "entries", "far_below", "middle", "far_above"),
    [
        ("gaussian", (0.0, 1.0), -40, 0.3, 40),
        ("gaussian", (0.0, 4.0), -3000, -1, 23),
        ("log_normal", (0.0, 0.01), np.exp(-4.5), 1, np.exp(4.5)),
        ("exponential", (2.0,), 1e-200, 0.5, 900),
        ("gamma", (3.0, 2.0), 1e-120, 7, 2500),
        ("gamma", (2500.0, 1.0), 600, 2501, 5500),
        ("weibull", (4.0, 2.0), 1e-90, 2, 12),
    ],
)
def test_far_tails_and_narrow_bins(base, entries, far_below, middle, far_above):
    named = dict(zip(BASES[base][0], entries, strict=True))
    distribution = BASES[base][1](*entries)
    rows = [(distribution.support()[0], far_below), (far_above, np.inf)]
    for x in far_below, middle, far_above:
        rows += [(x, x + abs(x) * width) for width in (1e-14, 1e-9, 1e-6, 1e-4, 1e-3, 1e-2)]
    scores = one_component(fam.Interval(base), **named).score_samples(bounds(*np.transpose(rows)))
    assert_allclose(scores, [log_mass(distribution, *row) for row in rows], rtol=1e-12, atol=1e-10)

    model = one_component(fam.Truncated(base, lower=far_above), **named)
    expected = distribution.logpdf(1.001 * far_above) - log_mass(distribution, *rows[1])
    assert model.score_samples([1.001 * far_above]) == pytest.approx(expected, abs=1e-9)


def test_counts_in_classes():
    lower, upper = np.array([[0, 0, 1, 3, 6, 300], [0, 2, 1, 5, np.inf, np.inf]])
    scores = one_component(fam.Interval("poisson"), rates=4).score_samples(bounds(lower, upper))
    each = [np.arange(a, min(b, 500) + 1) for a, b in zip(lower, upper, strict=True)]
    assert_allclose(scores, [special.logsumexp(stats.poisson.logpmf(k, 4)) for k in each])


def direct_maximum(base, row_likelihoods):
    entries, distribution = BASES[base]

    def loss(free):
        both = np.exp(free[1:]).reshape(-1, 2, 1)
        weights = special.expit([free[0], -free[0]])
        return -np.log(weights @ row_likelihoods(distribution(*both))).sum()

    truth = np.append(0.4, np.log(list(entries.values())))
    return -loss(optimize.minimize(lambda x: loss(x) / 1e3, truth, method="SLSQP", tol=1e-11).x)


@each_base
def test_intervals_reach_scipys_maximum(base):
    X = inspected(base)
    lower, upper = X.fillna({"lower": -np.inf, "upper": np.inf}).to_numpy().T
    best = direct_maximum(
        base, lambda f: np.where(lower == upper, f.pdf(lower), f.sf(lower) - f.sf(upper))
    )
    model = mn.Mixture(2, fam.Interval(base)).fit(X)
    assert model.loglik_ == pytest.approx(best, abs=1e-4)
    mn.check_model(model, X, model.params_ | {"weights": np.array([0.5, 0.5])})


@each_base
def test_truncated_values_reach_scipys_maximum(base):
    x, _ = two_components(base, 900)
    x = x[(x > 0.8) & (x < 12)]
    best = direct_maximum(base, lambda f: f.pdf(x) / (f.cdf(12) - f.cdf(0.8)))
    model = mn.Mixture(2, fam.Truncated(base, 0.8, 12)).fit(x)
    assert model.loglik_ == pytest.approx(best, abs=1e-4)


@each_base
@pytest.mark.parametrize("unit", [1e-40, 1e40])
def test_units_and_offsets_change_nothing(base, unit):
    X, model = inspected(base, 300), mn.Mixture(2, fam.Interval(base), n_init=2)
    usual = model.fit(X).predict_proba(X)
    moved = (X + 1e6 * (base == "gaussian")) * unit
    assert_allclose(model.fit(moved).predict_proba(moved), usual, atol=1e-3)


def test_infinity_is_an_empty_bound():
    X = inspected("weibull")
    infinite = X.fillna({"lower": -np.inf, "upper": np.inf}).assign(note="unused")
    model = mn.Mixture(2, fam.Interval("weibull"))
    expected = model.fit(X).loglik_
    assert model.score_samples(infinite).sum() == pytest.approx(expected)
    assert model.fit(infinite).loglik_ == pytest.approx(expected, abs=1e-5)
    assert model.fit(X.fillna({"lower": 0})).loglik_ == pytest.approx(expected, abs=1e-5)
    assert mn.select(model, infinite, n_components=[1, 2, 3]).best.n_components == 2


def test_among_other_families():
    rng, classes = np.random.default_rng(0), np.arange(800) % 2
    X = right_censored(rng.weibull(2, 800) * (1 + 4 * classes), rng.uniform(0, 12, 800))
    X = X.fillna(np.inf)[["upper", "lower"]].assign(
        visits=rng.poisson(2 + 8 * classes), group=np.where(classes, "a", "b")
    )
    X = X[X["visits"] > 0]
    family = {("upper", "lower"): fam.Interval("weibull"), "visits": fam.Truncated("poisson", 1)}
    model = mn.Mixture(2, family).fit(X)
    entries = model.params_["families"]
    assert_allclose(entries["upper", "lower"]["scales"].ravel(), [5, 1], rtol=0.1)
    assert_allclose(entries["visits"]["rates"].ravel(), [10, 2], rtol=0.1)
    drawn, _ = model.sample(500, random_state=0)
    assert drawn["visits"].min() == 1
    assert_array_equal(drawn["lower"], drawn["upper"])
    assert "Poisson truncated to [1, inf]" in str(model.summary())
    with pytest.raises(ValueError, match="column 'visits' holds inf"):
        model.predict(X.assign(visits=np.inf))


def test_a_fixed_entry_far_outside_the_window():
    x = stats.truncnorm(40, np.inf).rvs(3000, random_state=0)
    model = mn.Mixture(1, fam.Truncated("gaussian", lower=40), fixed=["covariances"])
    model.fit(x, start={"covariances": [1.0]})
    best = optimize.minimize_scalar(
        lambda mean: -stats.truncnorm.logpdf(x, 40 - mean, np.inf, mean).sum(), (-1, 1)
    )
    assert model.covariances_.item() == 1
    assert model.loglik_ == pytest.approx(-best.fun, abs=1e-5)


@pytest.mark.parametrize(("lower", "upper"), [(40, np.inf), (-np.inf, -50), (3, 3 + 1e-7), (-1, 2)])
def test_truncated_draws_and_means(lower, upper):
    model = one_component(fam.Truncated("gaussian", lower, upper), means=0, covariances=1)
    exact = stats.truncnorm(lower, upper)
    assert stats.kstest(model.sample(2000, random_state=0)[0].ravel(), exact.cdf).pvalue > 1e-3
    assert model.impute(np.array([np.nan])).item() == pytest.approx(exact.mean(), rel=1e-7)


def test_truncated_counts_far_in_a_tail():
    model = one_component(fam.Truncated("poisson", lower=60), rates=20)
    counts = np.arange(60, 200)
    probs = special.softmax(stats.poisson.logpmf(counts, 20))
    assert_allclose(np.exp(model.score_samples(counts)), probs, rtol=1e-10)
    drawn = model.sample(4000, random_state=0)[0]
    assert_allclose((drawn == counts).mean(axis=0), probs, atol=0.025)
    assert model.impute(np.array([np.nan])).item() == pytest.approx(counts @ probs)


def test_only_rows_with_no_bound_are_imputed():
    model = one_component(fam.Interval("gamma"), shapes=3, scales=2)
    X = bounds([np.nan, 1, np.nan, 2], [np.nan, np.nan, 4, 3])
    expected = X.copy()
    expected.loc[0] = 6.0
    assert_allclose(model.impute(X), expected)
    drawn = np.array(model.impute(pd.concat([X] * 1000), draws=1, random_state=0)[0])
    assert_array_equal(drawn[1:4], X[1:])
    assert_array_equal(drawn[::4, 0], drawn[::4, 1])
    assert stats.kstest(drawn[::4, 0], stats.gamma(3, scale=2).cdf).pvalue > 1e-3


def test_degenerate_components_are_named():
    rng = np.random.default_rng(0)
    times = np.where(rng.random(400) < 0.3, np.inf, rng.weibull(2, 400))
    spiked = np.floor(np.append(rng.normal(10, 3, 400), np.full(200, 12.5)))
    for family, X, start, reason in [
        (fam.Interval("weibull"), right_censored(times, 5), times > 5, "beyond the censoring"),
        (fam.Interval("gaussian"), bounds(spiked, spiked + 1), spiked == 12, "one or two bins"),
        (fam.Interval("gaussian"), bounds(spiked, spiked), spiked == 12, "variance floor"),
        (fam.Truncated("gaussian", 1), 1 + rng.pareto(3, 500), None, "beyond the truncation"),
    ]:
        with pytest.warns(mn.DegeneracyWarning, match=reason):
            model = mn.Mixture(1 if start is None else 2, family).fit(X, start=start)
        assert model.result_.status == "degenerate"


@pytest.mark.parametrize("scheme", ["bins", "limit"])
def test_the_bootstrap_records_values_as_the_data_does(scheme):
    x, rng = two_components("gaussian", 300)
    X = bounds(np.floor(x), np.floor(x) + 1) if scheme == "bins" else right_censored(x, 10)
    estimator = mn.Mixture(1, fam.Interval("gaussian"), n_init=1)
    test = mn.bootstrap_lrt(estimator, X, n_boot=3)
    assert test.statistic > 100 > 15 > test.replicates.max()
    lower, upper = test.null._simulate(test.null._table(X), rng).values.T
    if scheme == "bins":
        assert np.nanmedian(upper - lower) == np.nanmin(upper - lower) == 1
    else:
        assert_array_equal(upper, np.where(lower < 10, lower, np.nan))
        assert lower.max() == 10
    with pytest.raises(ValueError, match="does not say how rows come to be censored"):
        mn.bootstrap_lrt(estimator, right_censored(x, rng.uniform(0, 20, 300)), n_boot=1)


@pytest.mark.parametrize(
    ("family", "X", "message"),
    [
        (fam.Interval("gaussian"), bounds([1, 5], [2, 4]), "row 1: its lower bound, 5 in column"),
        (fam.Interval("gaussian"), bounds([1, np.inf], [2, np.nan]), "row 1: its lower bound, inf"),
        (fam.Interval("gamma"), bounds([1, -2], [2, 4]), "row 1, column 'lower' holds -2: under"),
        (fam.Interval("gamma"), bounds([1, 0], [2, 0]), "row 1, .* needs values above 0"),
        (fam.Interval("gamma"), bounds([1, None], [2, 0]), "row 1, .* no value lies below"),
        (fam.Interval("gaussian"), bounds([1, 1], [1, None]), "only one number"),
        (fam.Interval("gaussian", "from"), bounds([1, 3], [2, 4]), "'from'"),
        (fam.Interval("beta"), bounds([1, 3], [2, 4]), "cannot take Beta"),
        (fam.Interval(fam.Gaussian("tied")), bounds([1, 3], [2, 4]), "cannot share a variance"),
        (fam.Truncated("gaussian", 0), [1, -3], "row 1, column 0 holds -3: it is below the trunc"),
        (fam.Truncated("poisson", 1, 5), [1, 6], "row 1, column 0 holds 6: it is above the trunc"),
        (fam.Truncated("gaussian", 3, 1), [1, 2], "leave no range"),
        (fam.Truncated("gaussian", "entry"), [1, 2], "numbers or None"),
        (fam.Truncated("gaussian", 0), [[1, 2], [3, 4]], "takes one column"),
    ],
)
def test_bad_input_is_refused(family, X, message):
    with pytest.raises(ValueError, match=message):
        mn.Mixture(1, family).fit(X)


@pytest.mark.filterwarnings("ignore::minorant.DegeneracyWarning")
def test_leaps_follow_a_weibull_along_a_power_law():
    X = 1 + np.random.default_rng(1).pareto(1.5, 300)
    start = {"weights": [0.9, 0.1], "shapes": [0.3, 1.5], "scales": [0.01, 2.0]}
    result = mn.Mixture(2, fam.Truncated("weibull", 1)).fit(X, start=start).result_
    assert result.n_passes < 600  # leaps in the entries themselves take 1,200
