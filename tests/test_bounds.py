"""The identities behind EM, over random models, and their plot."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import entropy
from support import load
from user_models import (
    DEATHS,
    DEATHS_START,
    POISSON_CONSTRAINTS,
    BarePoisson,
    Poisson,
    log_weights,
    poisson_joint,
    poisson_update,
)

import minorant as mn
from minorant.families.gaussian.family import Gaussian

SEEDS = st.integers(0, 10_000)
VALUES, COUNTS = DEATHS
FAITHFUL = load("faithful")
POISSON = mn.JointModel(
    poisson_joint, POISSON_CONSTRAINTS, m_step=poisson_update, log_latent=log_weights
)


def random_problem(seed):
    """A model, its rows, their weights (some 0), and a function that draws parameters."""
    rng = np.random.default_rng(seed)
    k, d = rng.integers(2, 5), rng.integers(1, 4)
    weights = rng.integers(0, 4, 60) * rng.uniform(0.5, 2)
    if seed % 2:
        model, X = POISSON, rng.poisson(4, 60).astype(float)
    else:
        model, X = mn.MixtureModel(Gaussian(), k), rng.normal(size=(60, d))

    def draw():
        roots = rng.normal(size=(k, d, d))
        gaussian = {"means": rng.normal(size=(k, d)), "covariances": roots @ roots.mT + np.eye(d)}
        family = {"rates": rng.uniform(1, 8, k)} if seed % 2 else gaussian
        return {"weights": rng.dirichlet(np.full(k, 3)), **family}

    return model, X, weights, draw


@given(SEEDS)
def test_the_parts_add_up_for_any_q(seed):
    model, X, weights, draw = random_problem(seed)
    params, rng = draw(), np.random.default_rng(seed)
    k = len(params["weights"])
    soft, hard = rng.dirichlet(np.ones(k), len(X)), np.eye(k)[rng.integers(k, size=len(X))]
    loglik = mn.em(model, X, params, sample_weight=weights, max_iter=0).loglik
    for q, at in (soft, None), (hard, None), ("prior", draw()), ("posterior", draw()):
        parts = mn.decompose(model, X, params, q, at, sample_weight=weights)
        assert parts.loglik == pytest.approx(loglik, rel=1e-12)
        assert parts.expected_loglik + parts.entropy + parts.kl == pytest.approx(loglik, rel=1e-12)
        assert parts.kl > 0
        assert parts.bound < loglik


@given(SEEDS)
def test_the_posteriors_bound_touches(seed):
    model, X, weights, draw = random_problem(seed)
    parts = mn.decompose(model, X, draw(), sample_weight=weights)
    assert parts.bound == pytest.approx(parts.loglik, rel=1e-12)
    assert 0 <= parts.kl < 1e-10


@given(SEEDS)
def test_a_step_gains_the_rise_in_q_and_a_divergence(seed):
    model, X, weights, draw = random_problem(seed)
    old = draw()
    new = mn.maximize_bound(model, X, old, sample_weight=weights)
    before, after = (mn.decompose(model, X, p, at=old, sample_weight=weights) for p in (old, new))
    rise = after.expected_loglik - before.expected_loglik
    assert rise > 0
    assert after.loglik - before.loglik == pytest.approx(rise + after.kl)
    with pytest.warns(mn.MinorantWarning):
        fit = mn.em(model, X, old, sample_weight=weights, max_iter=8, tol=0, split_gains=True)
    assert (fit.trace.delta_q[0], fit.trace.kl[0]) == pytest.approx((rise, after.kl))
    assert_allclose(fit.trace.delta_q + fit.trace.kl, np.diff(fit.trace.loglik), atol=1e-9)


@given(SEEDS)
def test_the_priors_step_collapses_a_mixture_to_one_component(seed):
    model, X, weights, draw = random_problem(seed)
    old = draw()
    new = mn.maximize_bound(model, X, old, q="prior", sample_weight=weights)
    assert_allclose(new["weights"], old["weights"])
    for location in new["rates" if "rates" in new else "means"]:
        assert_allclose(location, np.average(X, axis=0, weights=weights), atol=1e-12)
    for covariance in new.get("covariances", []):
        assert_allclose(covariance, np.cov(X.T, aweights=weights, bias=True), atol=1e-10)


@given(SEEDS)
def test_weightless_rows_and_their_q_are_ignored(seed):
    model, X, weights, draw = random_problem(seed)
    params, kept = draw(), weights > 0
    q = np.random.default_rng(seed).dirichlet(np.ones(len(params["weights"])), len(X))
    q[~kept] = np.nan
    for function in (lambda *a, **k: vars(mn.decompose(*a, **k))), mn.maximize_bound:
        found = function(model, X, params, q, sample_weight=weights)
        expected = function(model, X[kept], params, q[kept], sample_weight=weights[kept])
        for name in expected:
            assert_allclose(found[name], expected[name], atol=1e-10)


def test_each_part_matches_its_formula():
    joint = poisson_joint(DEATHS_START, VALUES)
    q = np.broadcast_to(DEATHS_START["weights"], joint.shape)
    parts = mn.decompose(POISSON, VALUES, DEATHS_START, "prior", sample_weight=COUNTS)
    assert parts.expected_loglik == pytest.approx(COUNTS @ (q * joint).sum(axis=1))
    assert parts.entropy == pytest.approx(COUNTS @ entropy(q, axis=1))
    assert parts.kl == pytest.approx(COUNTS @ entropy(q, softmax(joint, axis=1), axis=1))


def test_mass_on_an_impossible_class_gives_an_infinite_gap():
    params = {"weights": [0.5, 0.5], "rates": [0, 2]}
    touching, prior = (mn.decompose(POISSON, VALUES, params, q) for q in ("posterior", "prior"))
    assert touching.bound == pytest.approx(touching.loglik)
    assert (prior.loglik, prior.bound, prior.kl) == (touching.loglik, -np.inf, np.inf)


def test_a_fitted_estimator_stands_for_its_model():
    fitted = mn.GaussianMixture(2, "diag", n_init=1).fit(FAITHFUL)
    assert mn.decompose(fitted, FAITHFUL.iloc[:, ::-1]).bound == pytest.approx(fitted.loglik_)
    collapsed = mn.maximize_bound(fitted, FAITHFUL, q="prior")
    assert_allclose(collapsed["variances"], [FAITHFUL.var(ddof=0)] * 2)
    as_matrices = {"covariances": [np.diag(v) for v in fitted.variances_]}
    assert mn.decompose(fitted, FAITHFUL, as_matrices).loglik == pytest.approx(fitted.loglik_)


def test_gains_split_alike_from_q_and_from_log_joint():
    options = {"start": DEATHS_START, "split_gains": True, "accelerate": False, "tol": 1.0}
    from_q = mn.em(Poisson(), DEATHS, **options).trace
    from_joint = mn.em(POISSON, VALUES, sample_weight=COUNTS, **options).trace
    assert_allclose(from_q.kl, from_joint.kl, atol=1e-9)
    assert mn.em(Poisson(), DEATHS, DEATHS_START).trace.kl is None


@pytest.mark.parametrize(
    ("q", "message"),
    [
        ("uniform", "'posterior', 'prior' or"),
        (np.ones((10, 3)) / 3, r"shape \(10, 2\)"),
        (np.ones((10, 2)), "row 0 of q"),
        (np.tile([1.5, -0.5], (10, 1)), "row 0 of q"),
    ],
)
def test_a_bad_q_is_refused(q, message):
    for function in mn.decompose, mn.maximize_bound:
        with pytest.raises(ValueError, match=message):
            function(POISSON, VALUES, DEATHS_START, q)


def test_a_missing_method_is_named():
    with pytest.raises(TypeError, match="log_latent"):
        mn.decompose(mn.JointModel(poisson_joint), VALUES, DEATHS_START, "prior")
    with pytest.raises(TypeError, match="log_joint"):
        mn.decompose(BarePoisson(), DEATHS, DEATHS_START)
    with pytest.raises(TypeError, match="expected_loglik"):
        mn.em(BarePoisson(), DEATHS, DEATHS_START, split_gains=True)


@pytest.mark.parametrize("entry", ["weights[0]", "means[1,0]", "covariances[0, 0, 1]"])
def test_the_plot_shows_bounds_under_the_likelihood(entry):
    fitted = mn.GaussianMixture(2, n_init=1).fit(FAITHFUL)
    ax = mn.plot_bounds(fitted, FAITHFUL, entry=entry)
    loglik, posterior, prior, current = (line.get_ydata() for line in ax.lines)
    plt.close(ax.figure)
    assert np.isfinite(loglik).sum() > 100
    assert np.nanmax(posterior - loglik) == pytest.approx(0, abs=1e-8)
    assert np.nanmax(prior - loglik) < 0
    assert current[0] == pytest.approx(fitted.loglik_)
    assert np.nanmax(loglik) == pytest.approx(fitted.loglik_, abs=1e-4)


def test_the_plot_takes_axes_and_values_and_explains_a_bad_entry():
    ax = plt.Figure().subplots()
    model = mn.JointModel(poisson_joint)
    assert mn.plot_bounds(model, VALUES, DEATHS_START, "rates[1]", [2, 3, 4], ax=ax) is ax
    assert list(ax.lines[0].get_xdata()) == [2, 3, 4]
    assert len(ax.lines) == 3
    with pytest.raises(ValueError, match=r"such as weights\[0\], rates\[0\]"):
        mn.plot_bounds(model, VALUES, DEATHS_START, "rates")
