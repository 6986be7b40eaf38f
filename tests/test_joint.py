"""`JointModel`: EM from log p(x, z) alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp, xlog1py, xlogy
from scipy.stats import multivariate_normal
from support import load
from user_models import (
    DEATHS,
    DEATHS_LOGLIK,
    DEATHS_START,
    NORMAL_CONSTRAINTS,
    POISSON_CONSTRAINTS,
    BareNormal,
    normal_joint,
    normal_update,
    poisson_joint,
    poisson_update,
    two_normals,
)

import minorant as mn

VALUES, COUNTS = DEATHS
BOTH_STEPS = pytest.mark.parametrize("m_step", [None, poisson_update])


def poisson(**options):
    return mn.JointModel(poisson_joint, POISSON_CONSTRAINTS, **options)


def assert_same(params, expected, rtol=1e-5):
    for name in expected:
        assert_allclose(params[name], expected[name], rtol=rtol)


@BOTH_STEPS
def test_the_death_notices_reach_their_maximum_in_few_passes(m_step):
    fit = mn.em(poisson(m_step=m_step), VALUES, DEATHS_START, sample_weight=COUNTS)
    assert fit.loglik == pytest.approx(DEATHS_LOGLIK, abs=1e-6)
    assert_same(fit.params, {"weights": [0.359885, 0.640115], "rates": [1.256095, 2.663404]})
    assert fit.n_passes <= 50


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_numerical_m_step_is_the_exact_one_in_any_units(scale, offset):
    x, start = two_normals()
    x = (x + offset) * scale
    start |= {"means": (start["means"] + offset) * scale, "sds": start["sds"] * scale}
    model = mn.JointModel(normal_joint, NORMAL_CONSTRAINTS)
    step, exact = (mn.maximize_bound(m, x, start) for m in (model, BareNormal()))
    assert_allclose(step["means"], exact["means"], atol=1e-6 * scale, rtol=0)
    assert_same(step, exact, rtol=1e-6)
    best = mn.em(BareNormal(), x, start).loglik
    assert mn.em(model, x, start).loglik == pytest.approx(best, abs=1e-7 if offset else 1e-9)


def test_the_numerical_m_step_recovers_from_a_distant_start():
    x, _ = two_normals()
    start = {"weights": [1.0], "means": [1e5], "sds": [1e-3]}
    fit = mn.em(mn.JointModel(normal_joint, NORMAL_CONSTRAINTS), x, start)
    assert_same(fit.params, {"means": [x.mean()], "sds": [x.std()]}, rtol=1e-7)


def test_covariance_matrices_match_the_built_in_mixture():
    def log_joint(params, X):
        parts = zip(params["means"], params["covariances"], strict=True)
        densities = [multivariate_normal.logpdf(X, *part) for part in parts]
        return np.log(params["weights"]) + np.transpose(densities)

    X = load("faithful").to_numpy()
    start = {"weights": [0.5, 0.5], "means": [[4, 80], [2, 55]]}
    start["covariances"] = [np.diag([1.0, 50.0])] * 2
    model = mn.JointModel(
        log_joint, {"weights": mn.Simplex(), "covariances": mn.PositiveDefinite()}
    )
    built_in = mn.GaussianMixture(2, tol=1e-10).fit(X, start=start)
    assert mn.em(model, X, start).loglik == pytest.approx(built_in.loglik_, abs=1e-8)


def test_impossible_classes_and_a_maximum_on_the_boundary():
    def zero_inflated(params, x):
        weights = np.array([params["extra"], 1 - params["extra"]])
        return poisson_joint({"weights": weights, "rates": np.array([0, params["rate"]])}, x)

    model = mn.JointModel(zero_inflated, {"extra": mn.UnitInterval(), "rate": mn.Positive()})
    x, start = np.arange(5.0), {"extra": 0.5, "rate": 1.0}
    fit = mn.em(model, x, start, sample_weight=[60, 10, 15, 10, 5])
    extra, rate = fit.params["extra"], fit.params["rate"]
    assert extra + (1 - extra) * np.exp(-rate) == pytest.approx(0.6, abs=1e-6)
    assert (1 - extra) * rate == pytest.approx(0.9, abs=1e-6)

    few_zeros = [5, 30, 30, 20, 15]
    fit = mn.em(model, x, start, sample_weight=few_zeros)
    plain = few_zeros @ zero_inflated({"extra": 1e-300, "rate": 2.1}, x)[:, 1]
    assert fit.loglik == pytest.approx(plain, abs=1e-8)


def test_latent_classes_with_probabilities_that_go_to_zero_and_one():
    def log_joint(params, X):
        X, p = X[:, None, :], params["p"]
        return np.log(params["weights"]) + (xlogy(X, p) + xlog1py(1 - X, -p)).sum(axis=2)

    def m_step(params, stats):
        p = stats.resp.T @ stats.X / stats.counts[:, None]
        return {"weights": stats.counts / stats.counts.sum(), "p": np.minimum(p, 1)}

    ratings = load("carcinoma").to_numpy()
    rows, counts = mn.empirical((ratings == ratings.max(axis=0)).astype(float))
    constraints = {"weights": mn.Simplex(), "p": mn.UnitInterval()}
    start = {"weights": [0.5, 0.5], "p": [[0.3] * 7, [0.7] * 7]}
    numerical, exact = (
        mn.em(mn.JointModel(log_joint, constraints, m_step=step), rows, start, sample_weight=counts)
        for step in (None, m_step)
    )
    assert exact.params["p"].min() < 1e-8
    assert numerical.loglik == pytest.approx(exact.loglik, abs=1e-8)


@BOTH_STEPS
def test_weights_count_as_repeats_wherever_they_are_given(m_step):
    repeated = np.repeat(VALUES, COUNTS.astype(int))
    expected = mn.maximize_bound(poisson(m_step=m_step), repeated, DEATHS_START)
    rows, counts = mn.empirical(repeated)
    model = poisson(m_step=m_step, sample_weight=counts)
    assert_same(mn.maximize_bound(model, rows, DEATHS_START), expected, rtol=1e-7)
    for factor in 1e-9, 1e9:
        step = mn.maximize_bound(model, rows, DEATHS_START, sample_weight=factor * counts)
        assert_same(step, expected, rtol=1e-6)


def test_a_row_of_weight_zero_may_hold_anything():
    x, weights = np.append(VALUES, np.nan), np.append(COUNTS, 0)
    fit = mn.em(poisson(), x, DEATHS_START, sample_weight=weights)
    assert fit.loglik == pytest.approx(DEATHS_LOGLIK, abs=1e-6)


def test_a_prior_gives_the_posterior_mode():
    def log_prior(params):
        return -20 * ((params["rates"] - [1, 3]) ** 2).sum()

    def loss(v):
        params = {"weights": np.array([v[0], 1 - v[0]]), "rates": v[1:]}
        return -COUNTS @ logsumexp(poisson_joint(params, VALUES), axis=1) - log_prior(params)

    fit = mn.em(poisson(log_prior=log_prior), VALUES, DEATHS_START, sample_weight=COUNTS)
    direct = minimize(loss, [0.3, 1, 2.5], method="Nelder-Mead", tol=1e-10)
    assert fit.objective == pytest.approx(-direct.fun, abs=1e-8)
    assert fit.objective == pytest.approx(fit.loglik + log_prior(fit.params))


def test_starts_may_be_drawn_or_given():
    def draw(x, rng):
        return {"weights": [0.5, 0.5], "rates": rng.uniform(x.min() + 0.5, x.max(), 2)}

    for start, n_init in (draw, 3), (DEATHS_START, 1):
        model = poisson(m_step=poisson_update, start=start, sample_weight=COUNTS)
        fit = mn.em(model, VALUES, n_init=n_init)
        assert (fit.n_starts, fit.loglik) == (n_init, pytest.approx(DEATHS_LOGLIK, abs=1e-6))


def test_data_in_long_form_has_fewer_rows_than_lines():
    def log_joint(params, frame):
        lines = normal_joint(params | {"weights": np.ones(2)}, frame[:, 1])
        groups = frame[:, 0] == np.unique(frame[:, 0])[:, None]
        return np.log(params["weights"]) + groups @ lines

    x, start = two_normals(gap=8, n=60)
    frame = np.column_stack([np.arange(60) % 6, x])
    fit = mn.em(mn.JointModel(log_joint, NORMAL_CONSTRAINTS), frame, start)
    assert_allclose(fit.params["weights"], [2 / 3, 1 / 3], rtol=1e-6)


@pytest.mark.parametrize("kind", ["observed", "sandwich", "bootstrap"])
def test_every_kind_of_standard_error_is_that_of_a_mean(kind):
    x, _ = two_normals()
    weights = np.arange(len(x)) % 4 > 0
    model = mn.JointModel(
        normal_joint, NORMAL_CONSTRAINTS, m_step=normal_update, sample_weight=weights
    )
    fit = mn.em(model, x, {"weights": [1], "means": [0], "sds": [1]})
    error = mn.infer(model, x, fit.params, kind=kind).se["means"]
    expected = x[weights].std() / np.sqrt(weights.sum())
    assert_allclose(error, expected, rtol=0.15 if kind == "bootstrap" else 0.01)


@pytest.mark.parametrize(
    ("reshape", "message"),
    [
        (np.transpose, r"not shape \(2, 10\): transpose it"),
        (lambda joint: joint[:, 0], r"\(n, K\) array.*not shape \(10,\)"),
        (np.sum, r"not shape \(\)"),
        (lambda joint: joint[1:], "9 rows, but there are 10 weights"),
    ],
)
def test_a_wrong_shape_is_explained(reshape, message):
    model = mn.JointModel(lambda params, x: reshape(poisson_joint(params, x)))
    with pytest.raises(ValueError, match=message):
        mn.em(model, VALUES, DEATHS_START, sample_weight=COUNTS)


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN for row 3"), (-np.inf, "row 3 is impossible")]
)
def test_a_row_without_a_likelihood_is_named(value, message):
    model = mn.JointModel(lambda p, x: np.where(x[:, None] == 3, value, poisson_joint(p, x)))
    with pytest.raises(ValueError, match=message):
        mn.em(model, VALUES, DEATHS_START)


def test_a_faulty_m_step_is_blamed_and_the_last_good_fit_is_kept():
    def negated(params, stats):
        return poisson_update(params, stats) | {"rates": -params["rates"]}

    model = mn.JointModel(poisson_joint, m_step=negated)
    with pytest.raises(mn.AscentError) as caught:
        mn.em(model, VALUES, DEATHS_START)
    assert_same(caught.value.result.params, DEATHS_START)
    with pytest.raises(mn.ModelError, match="M-step"):
        mn.check_model(model, VALUES, DEATHS_START)


def test_undeclared_probabilities_are_refused_unless_they_are_fixed():
    model = mn.JointModel(poisson_joint, sample_weight=COUNTS)
    with pytest.raises(ValueError, match=r"'weights'.*Simplex"):
        mn.em(model, VALUES, DEATHS_START)
    declared = poisson(m_step=poisson_update, sample_weight=COUNTS)
    fits = [mn.em(m, VALUES, DEATHS_START, fixed="weights") for m in (model, declared)]
    assert fits[0].loglik == pytest.approx(fits[1].loglik, abs=1e-9)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="m_step must be a function"):
        poisson(m_step="exact")
    with pytest.raises(ValueError, match="row 0 has the weight -162"):
        mn.em(poisson(), VALUES, DEATHS_START, sample_weight=-COUNTS)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e6, 3e7), (1, -15)])
@pytest.mark.parametrize("m_step", [None, normal_update])
def test_a_collapse_is_degenerate_and_loses_to_a_regular_fit(scale, offset, m_step):
    x = np.append(two_normals(gap=5)[0], 15) * scale + offset
    model = mn.JointModel(normal_joint, NORMAL_CONSTRAINTS, m_step=m_step)
    collapsing, regular = (
        {"weights": [0.9, 0.1], "means": np.array(means) * scale + offset, "sds": [scale] * 2}
        for means in ([1, 14], [0, 5])
    )
    with pytest.warns(mn.DegeneracyWarning, match=r"sds\[1\]|row 200"):
        assert mn.em(model, x, collapsing).status == "degenerate"
    best = mn.em(model, x, [collapsing, regular])
    assert best.converged
    assert best.discarded.loglik > best.loglik


def test_a_class_that_a_far_start_leaves_empty_is_degenerate():
    x, start = two_normals()
    model = mn.JointModel(normal_joint, NORMAL_CONSTRAINTS)
    with pytest.warns(mn.DegeneracyWarning, match="no row is in class 1"):
        mn.em(model, x, start | {"means": [0, 100]})


def test_bounded_optima_on_a_boundary_are_regular():
    zeros_and_counts = np.repeat([0.0, 8, 9, 11], [30, 10, 10, 10])
    at_rate_0 = mn.em(poisson(), zeros_and_counts, DEATHS_START)
    assert at_rate_0.converged
    assert at_rate_0.params["rates"][0] < 1e-9

    def inflated(params, x):
        share, rate = params["share"], params["rate"]
        return np.c_[np.log(share * (x == 0)), np.log1p(-share) + xlogy(x, rate) - rate]

    model = mn.JointModel(inflated, {"share": mn.UnitInterval(), "rate": mn.Positive()})
    no_extra_zeros = mn.em(model, np.repeat([0.0, 1, 2], [1, 20, 20]), {"share": 0.3, "rate": 1})
    assert no_extra_zeros.converged
    assert no_extra_zeros.params["share"] < 1e-9
