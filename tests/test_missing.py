"""Missing cells in the Gaussian family. tests/test_families.py has what every family must do."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp
from support import cases, data_of, two_clusters

import minorant as mn
from minorant import families as fam
from minorant.params.layout import Layout

STRUCTURES = [
    "EII",
    "VII",
    "EEI",
    "VEI",
    "EVI",
    "VVI",
    "EEE",
    "VEE",
    "EVE",
    "VVE",
    "EEV",
    "VEV",
    "EVV",
    "VVV",
]
pytestmark = pytest.mark.filterwarnings("ignore::minorant.ConvergenceWarning")


def with_holes(X, share, rng):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def matrices(params):
    if "covariances" in params:
        return params["covariances"]
    return params["variances"][..., None] * np.eye(params["variances"].shape[1])


def textbook(params, X):
    """Row by row: the log-likelihood, one EM step, and the conditional means."""
    (n, d), k = X.shape, len(params["weights"])
    joint, filled, unknown = np.zeros((n, k)), np.empty((n, k, d)), np.empty((n, k, d, d))
    for c, (mean, covariance) in enumerate(zip(params["means"], matrices(params), strict=True)):
        for i, (row, seen) in enumerate(zip(X, ~np.isnan(X), strict=True)):
            own, miss = covariance[seen][:, seen], (row - mean)[seen]
            gain = np.linalg.solve(own, covariance[seen]).T
            filled[i, c], unknown[i, c] = mean + gain @ miss, covariance - gain @ covariance[seen]
            joint[i, c] = (
                -(np.linalg.slogdet(2 * np.pi * own)[1] + miss @ np.linalg.solve(own, miss)) / 2
            )
    joint += np.log(params["weights"])
    resp = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    shares = resp / resp.sum(axis=0)
    means = np.einsum("nk,nkd->kd", shares, filled)
    outer = (filled - means)[..., None] * (filled - means)[..., None, :]
    step = {"means": means, "covariances": np.einsum("nk,nkij->kij", shares, outer + unknown)}
    return logsumexp(joint, axis=1).sum(), step, np.einsum("nk,nkd->nd", resp, filled)


def random_problem(n, d, k, share, seed):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(k, d, d + 2))
    params = {
        "weights": np.full(k, 1 / k),
        "means": rng.normal(size=(k, d)) / d,
        "covariances": (roots @ roots.mT / d + 4 * np.eye(d)) / 5,
    }
    return params, with_holes(rng.normal(size=(n, d)), share, rng)


def assert_textbook_step(params, X):
    loglik, step, imputed = textbook(params, X)
    model, data = mn.MixtureModel(fam.Gaussian(), len(params["weights"])).bind(X)
    statistics, ours = model.e_step(params, data)
    assert ours == pytest.approx(loglik, rel=1e-12)
    for name, value in step.items():
        assert_allclose(model.m_step(params, statistics)[name], value, atol=1e-10)
    assert_allclose(mn.GaussianMixture.from_params(params).impute(X), imputed, atol=1e-10)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.integers(1, 10), st.integers(1, 10), st.sampled_from([0.02, 0.3, 0.7]), st.integers(0, 99)
)
def test_a_step_is_the_textbooks(d, k, share, seed):
    assert_textbook_step(*random_problem(80, d, k, share, seed))


def test_every_row_may_have_its_own_pattern():
    params, X = random_problem(1000, 30, 2, 0.25, seed=0)
    assert len(np.unique(np.isnan(X), axis=0)) > 990
    assert_textbook_step(params, X)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_each_structure_reaches_a_maximum_of_the_observed_likelihood(structure):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 3)) + 5 * (np.arange(200) % 2)[:, None]
    X = with_holes(X, 0.2, rng)
    model, data = mn.MixtureModel(fam.Gaussian(structure), 2).bind(X)
    assert np.diff(mn.em(model, data, accelerate=False, max_iter=30).trace.loglik).min() > -1e-9
    result = mn.em(model, data)
    assert result.converged
    assert result.loglik == pytest.approx(textbook(result.params, X)[0], rel=1e-12)

    layout = Layout(result.params, model.constraints, {})
    for step in rng.normal(0, 1e-3, (20, layout.size)):
        moved = layout.from_free(layout.to_free(result.params) + step)
        assert model.e_step(moved, data)[1] < result.loglik


@pytest.mark.parametrize("case", cases("mvn_missing"))
def test_the_reference_fit(case):
    X = data_of(case)
    model = mn.GaussianMixture(tol=1e-10).fit(X)
    assert model.loglik_ == pytest.approx(case["loglik"], abs=1e-6)
    assert model.n_parameters_ == case["n_params"]
    assert_allclose(model.means_[0], case["params"]["mean"], rtol=1e-5)
    assert_allclose(model.covariances_[0], case["params"]["covariance"], rtol=1e-4)
    assert_allclose(model.infer(X).se["means"][0], case["se"]["mean"], rtol=0.02)
    assert_allclose(model.infer(X).se["covariances"][0], case["se"]["covariance"], rtol=0.02)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
def test_scattered_holes_leave_the_clusters(covariance):
    X, classes, rng = two_clusters()
    X = with_holes(X, 0.1, rng)
    model = mn.GaussianMixture(2, covariance_type=covariance).fit(X)
    assert model.converged_
    assert_allclose(np.sort(model.means_, axis=0), [[0, 0], [6, 6]], atol=0.15)
    assert abs((model.predict(X) == classes).mean() - 0.5) > 0.48


def test_cells_that_are_missing_at_random_bias_nothing():
    X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 2000)
    X[X[:, 0] > 0, 1] = np.nan
    line = stats.linregress(*X[X[:, 0] <= 0].T)
    closed_form = line.intercept + line.slope * X[:, 0].mean()
    assert mn.GaussianMixture().fit(X).means_[0, 1] == pytest.approx(closed_form, abs=1e-4)


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_an_empty_row_changes_nothing(covariance):
    X, _, _ = two_clusters()
    X[0] = np.nan
    model, without = (mn.GaussianMixture(2, covariance, tol=1e-11).fit(x) for x in (X, X[1:]))
    for name, value in without.params_.items():
        assert_allclose(model.params_[name], value, atol=1e-6)
    assert_allclose(model.predict_proba(X)[0], model.weights_, rtol=1e-12)
    assert_allclose(model.impute(X)[0], model.weights_ @ model.means_)


def test_an_empty_column_is_named():
    X = np.column_stack([two_clusters()[0], np.full(600, np.nan)])
    with pytest.raises(ValueError, match="column 2 has no value"):
        mn.GaussianMixture(2).fit(X)


def test_gaps_do_not_slow_a_diagonal_fit():
    rng = np.random.default_rng(0)
    X = with_holes(rng.normal(size=(500, 3)), 0.8, rng)
    start = {"weights": [1.0], "means": [[5.0] * 3], "variances": [[9.0] * 3]}
    params = mn.em(mn.MixtureModel(fam.Gaussian("diag"), 1), X, start, max_iter=1).params
    assert_allclose(params["means"][0], np.nanmean(X, axis=0))
    assert_allclose(params["variances"][0], np.nanvar(X, axis=0))


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_a_column_may_be_missing_in_a_whole_class(covariance):
    X, classes, rng = two_clusters()
    X = np.column_stack([X, np.where(classes, rng.normal(size=600), np.nan)])
    model = mn.GaussianMixture(2, covariance, prior=True).fit(X)
    assert model.converged_
    assert abs((model.predict(X) == classes).mean() - 0.5) > 0.49


def test_units_offsets_and_column_order_change_nothing():
    X, _, rng = two_clusters()
    X = with_holes(np.column_stack([X, X.sum(axis=1) + rng.normal(size=600)]), 0.2, rng)
    scales, order = np.array([1e-6, 1.0, 1e8]), [2, 0, 1]
    plain = mn.GaussianMixture(2).fit(X)
    moved = mn.GaussianMixture(2).fit(((X + 1e6) * scales)[:, order])
    jacobian = (~np.isnan(X)).sum(axis=0) @ np.log(scales)
    assert moved.loglik_ + jacobian == pytest.approx(plain.loglik_, abs=1e-5)


def test_nearly_collinear_columns_may_be_missing_together():
    near = 1 - 1e-11
    covariance = [[1, 0.5, 0.5], [0.5, 1, near], [0.5, near, 1]]
    params = {"weights": [1.0], "means": [[0.0] * 3], "covariances": [covariance]}
    X = np.array([[0.7, np.nan, np.nan], [np.nan, -2, np.nan]])
    scores = mn.GaussianMixture.from_params(params).score_samples(X)
    assert_allclose(scores, stats.norm.logpdf([0.7, -2]), atol=1e-7)


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_a_collapse_is_still_seen(covariance):
    rng = np.random.default_rng(0)
    X = with_holes(np.vstack([rng.normal(size=(200, 2)), np.full((40, 2), 9.0)]), 0.2, rng)
    with pytest.warns(mn.DegeneracyWarning, match="collapsed"):
        mn.GaussianMixture(2, covariance).fit(X, start=np.arange(240) >= 200)


def test_a_column_that_is_set_aside_still_tells_of_the_others():
    X, _, rng = two_clusters()
    whole = np.column_stack([X, 1000 * X[:, 0] - X[:, 1] + 3, np.full(600, 7.0)])
    holed = whole.copy()
    holed[np.arange(300), rng.integers(4, size=300)] = np.nan  # one in a row, so none is lost
    with pytest.warns(mn.DataWarning, match="set aside"):
        model = mn.GaussianMixture(2).fit(holed)
    assert model.loglik_ == pytest.approx(mn.GaussianMixture(2).fit(X).loglik_, abs=1e-5)
    assert_allclose(model.impute(holed), whole, atol=1e-7)

    holed[:, 1:] = np.nan
    for filled in model.impute(holed), *model.impute(holed, draws=2, random_state=0):
        assert_allclose(filled[:, 2], 1000 * filled[:, 0] - filled[:, 1] + 3, atol=1e-7)
        assert_array_equal(filled[:, 3], 7.0)


@pytest.mark.parametrize("k", [2, 9])
def test_a_long_block_gives_what_its_short_parts_do(k):
    rng = np.random.default_rng(k)
    X = rng.normal(size=(3500, 5)) @ rng.normal(size=(5, 5))
    X[rng.random(X.shape) < 0.2] = np.nan
    model = mn.GaussianMixture(k, n_init=1, max_iter=2, tol=0)
    with pytest.warns(mn.ConvergenceWarning):
        params = model.fit(X).params_

    def results(rows):
        bound, data = model.bind(rows)
        sums = bound.e_step(params, data)[0].family.sums
        return model.score_samples(rows), model.impute(rows), np.tril(sums["second"])

    logliks, imputed, scatters = zip(*map(results, np.split(X, 7)), strict=True)
    parts = np.concatenate(logliks), np.concatenate(imputed), sum(scatters)
    for whole, expected in zip(results(X), parts, strict=True):
        np.testing.assert_allclose(whole, expected, rtol=1e-10, atol=1e-10)
