"""Factor analysis and probabilistic PCA."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import cases, data_of, load

import minorant as mn

TESTS = load("holzinger")


def covariance_of(params):
    return params["loadings"] @ params["loadings"].T + np.diag(params["noise_variance"])


def simulate(n, d, q, seed=0, gaps=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, q)) @ rng.normal(size=(q, d)) + rng.normal(size=(n, d))
    return np.where(rng.random((n, d)) < gaps, np.nan, X)


@pytest.mark.parametrize("case", cases("factor_analysis") + cases("ppca"))
def test_reference_fits(case):
    X, noise = data_of(case), "isotropic" if case["kind"] == "ppca" else "diagonal"
    model = mn.FactorAnalysis(case["k"], noise).fit(X)
    assert model.loglik_ == pytest.approx(case["loglik"], abs=1e-5)
    assert model.score(X) * len(X) == pytest.approx(model.loglik_, rel=1e-12)
    assert model.n_parameters_ == case["n_params"]
    np.testing.assert_allclose(model.noise_variance_, case["params"]["noise_variance"], atol=1e-3)


@given(st.integers(0, 2**32))
def test_rows_with_gaps_against_conditioning_of_the_joint_gaussian(seed):
    rng, X = np.random.default_rng(seed), simulate(8, 5, 2, seed, gaps=0.4)
    params = {"mean": rng.normal(size=5), "loadings": rng.normal(size=(5, 2))}
    params["noise_variance"] = rng.uniform(0.1, 2, 5)
    model, covariance = mn.FactorAnalysis.from_params(params), covariance_of(params)
    found = zip(X, model.score_samples(X), model.transform(X), model.impute(X), strict=True)
    for row, loglik, factors, completed in found:
        seen = ~np.isnan(row)
        centred, own = (row - params["mean"])[seen], covariance[seen][:, seen]
        expected = multivariate_normal.logpdf(centred, cov=own) if seen.any() else 0
        assert loglik == pytest.approx(expected, abs=1e-10)
        weights = np.linalg.solve(own, centred)
        np.testing.assert_allclose(factors, params["loadings"][seen].T @ weights, atol=1e-10)
        expected = params["mean"] + covariance[:, seen] @ weights
        np.testing.assert_allclose(completed, expected, atol=1e-10)


def test_imputed_draws_have_the_conditional_variance():
    model = mn.FactorAnalysis(3).fit(TESTS.to_numpy())
    X = np.tile(np.r_[np.nan, TESTS.iloc[0, 1:]], (20_000, 1))
    (drawn,) = model.impute(X, draws=1, random_state=0)
    precision = np.linalg.inv(covariance_of(model.params_))
    assert drawn[:, 0].var() == pytest.approx(1 / precision[0, 0], rel=0.03)
    assert drawn[:, 0].mean() == pytest.approx(model.impute(X[:1])[0, 0], abs=0.03)


@pytest.mark.parametrize("noise", ["diagonal", "isotropic"])
def test_a_fit_with_gaps_is_a_maximum_and_passes_the_checker(noise):
    X = simulate(200, 6, 2, gaps=0.2)
    model = mn.FactorAnalysis(2, noise).fit(X)
    plain = mn.FactorAnalysis(2, noise, accelerate=False, tol=1e-9, n_init=1).fit(X)
    assert model.loglik_ == pytest.approx(plain.loglik_, abs=1e-5)
    assert model.n_iter_ < plain.n_iter_ / 3
    mn.check_model(model, X, model.params_ | {"loadings": model.loadings_ / 2})


def test_units_offsets_weights_and_column_order_change_nothing():
    X, weights = TESTS.to_numpy(), np.arange(len(TESTS)) % 3
    units = 10.0 ** np.arange(-4, 5)
    model = mn.FactorAnalysis(3, tol=1e-9).fit(X.repeat(weights, axis=0))
    moved = mn.FactorAnalysis(3, tol=1e-9).fit(((X + 1e7) * units)[:, ::-1], sample_weight=weights)
    assert moved.loglik_ == pytest.approx(model.loglik_, abs=1e-4)
    np.testing.assert_allclose(moved.loadings_[::-1] / units[:, None], model.loadings_, atol=1e-4)


def test_an_unfitted_estimator_stands_for_its_model():
    result = mn.em(mn.FactorAnalysis(3), TESTS)
    assert result.loglik == pytest.approx(mn.FactorAnalysis(3).fit(TESTS).loglik_, abs=1e-5)


def test_a_heywood_case_converges_and_is_named():
    X = load("iris").iloc[:, :4]
    with pytest.warns(mn.IdentifiabilityWarning, match="'petal_length' is 0 .a Heywood case"):
        model = mn.FactorAnalysis(1).fit(X)
    assert (model.converged_, model.heywood_) == (True, ["petal_length"])
    # The factor is then that column, and each of the others is a regression on it.
    variances = X.var(ddof=0) * (1 - X.corr().petal_length ** 2)
    variances["petal_length"] = X.petal_length.var(ddof=0)
    assert model.loglik_ == pytest.approx(
        -75 * np.log(2 * np.pi * np.e * variances).sum(), abs=1e-4
    )


def test_a_heywood_case_among_precise_columns_is_not_degenerate():
    rng = np.random.default_rng(0)
    factor, shared = rng.normal(size=(2, 200, 1))
    X = factor + 1e-3 * (shared * [0, 1, -1] + rng.normal(size=(200, 3)) * [0, 1, 1])
    with pytest.warns(mn.IdentifiabilityWarning, match="column 0 is 0 .a Heywood case"):
        assert mn.FactorAnalysis(1).fit(X).converged_


def test_a_duplicated_column_is_degenerate():
    with pytest.warns(mn.DegeneracyWarning, match="column 'x1', column 'copy' exactly"):
        mn.FactorAnalysis(3).fit(TESTS.assign(copy=TESTS.x1))


def test_varimax_turns_the_fit_to_the_best_simple_structure():
    plain, turned = (mn.FactorAnalysis(2, rotation=r).fit(TESTS) for r in (None, "varimax"))
    np.testing.assert_allclose(covariance_of(turned.params_), covariance_of(plain.params_))
    rows = plain.loadings_ @ [1, 1j] / np.linalg.norm(plain.loadings_, axis=1)
    best = max(
        np.var(each.real**2) + np.var(each.imag**2)
        for each in rows * np.exp(1j * np.linspace(0, np.pi / 2, 2000))[:, None]
    )
    squares = turned.loadings_**2 / (turned.loadings_**2).sum(axis=1, keepdims=True)
    assert squares.var(axis=0).sum() == pytest.approx(best, rel=1e-5)


def test_fixed_loadings_against_direct_maximisation():
    X, fixed = TESTS.to_numpy()[:, :5], np.zeros((5, 2), dtype=bool)
    fixed[:2, 1] = True
    start = np.where(fixed, 0.0, [[0.5, 0.1]] * 3 + [[0.3, 0.8]] * 2)
    model = mn.FactorAnalysis(2, fixed={"loadings": fixed}).fit(X, start={"loadings": start})

    def loss(free):
        loadings = np.zeros((5, 2))
        loadings[~fixed] = free[:8]
        params = {"loadings": loadings, "noise_variance": np.exp(free[8:])}
        return -multivariate_normal.logpdf(X, X.mean(axis=0), covariance_of(params)).sum()

    assert model.loglik_ == pytest.approx(
        -minimize(loss, np.r_[start[~fixed], [0] * 5]).fun, abs=1e-4
    )
    assert model.n_parameters_ == 5 + 8 + 5
    errors = model.infer(X).se["loadings"]
    assert (errors[fixed] == 0).all()
    assert (errors[~fixed] > 0).all()


def test_errors_say_that_loadings_are_not_identified():
    model = mn.FactorAnalysis(3).fit(TESTS)
    with pytest.warns(mn.IdentifiabilityWarning, match="loadings"):
        found = model.infer(TESTS)
    np.testing.assert_allclose(found.se["mean"], TESTS.std(ddof=0) / np.sqrt(len(TESTS)), rtol=1e-3)
    assert np.isnan(found.se["loadings"]).all()
    assert (found.se["noise_variance"] > 0).all()


@pytest.mark.filterwarnings("ignore::minorant.IdentifiabilityWarning")
def test_selection_finds_three_factors():
    chosen = mn.select(mn.FactorAnalysis(), TESTS, n_components=range(1, 7))
    assert chosen.best.n_components == 3
    assert "too many factors" in chosen.table.reason.iloc[-1]
    assert "x9" in chosen.best.summary()


@pytest.mark.parametrize("gaps", [0, 0.05])
def test_wide_data_forms_no_square_matrix(gaps):
    X = simulate(40, 4000, 2, gaps=gaps)
    tracemalloc.start()
    model = mn.FactorAnalysis(2, n_init=1).fit(X)
    model.impute(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.converged_
    assert peak < 8 * 4000**2 / 4


@pytest.mark.parametrize(
    ("X", "options", "start", "message"),
    [
        (TESTS, {"n_components": 6}, None, "too many factors .* at most 5"),
        (TESTS, {"n_components": 9, "noise": "isotropic"}, None, "at most 8"),
        (TESTS.assign(x2=0.1), {}, None, "column 'x2' is constant"),
        (TESTS.assign(x2=np.nan), {}, None, "column 'x2' has no value"),
        (TESTS, {"noise": "full"}, None, "noise must be"),
        (TESTS, {}, {"loadings": np.ones((9, 2))}, r"'loadings' must have shape \(9, 1\)"),
    ],
)
def test_bad_input_is_named(X, options, start, message):
    with pytest.raises(ValueError, match=message):
        mn.FactorAnalysis(**options).fit(X, start=start)


@pytest.mark.filterwarnings("ignore::minorant.MinorantWarning")
@parametrize_with_checks([mn.FactorAnalysis(n_init=1)])
def test_estimator_checks(estimator, check):
    check(estimator)
