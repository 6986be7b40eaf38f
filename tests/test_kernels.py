"""The pass against slow textbook formulas, at every shape that takes another path."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import minorant as mn
from minorant.kernels.matrices import factorize
from minorant.kernels.memory import padded
from minorant.kernels.softmax import softmax

pytestmark = pytest.mark.filterwarnings("ignore::minorant.MinorantWarning")


def textbook_step(X, row_weights, weights, means, covariances):
    pairs = zip(means, covariances, strict=True)
    joint = np.log(weights) + np.column_stack([multivariate_normal.logpdf(X, *p) for p in pairs])
    rows = logsumexp(joint, axis=1)
    resp = (np.exp(joint - rows[:, None]) * row_weights[:, None]).T
    means = np.array([np.average(X, axis=0, weights=r) for r in resp])
    scatter = np.array([np.atleast_2d(np.cov(X.T, aweights=r, bias=True)) for r in resp])
    return row_weights @ rows, resp.sum(axis=1) / resp.sum(), means, scatter


@pytest.mark.parametrize("covariance", ["full", "diag"])
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [
        *[(17, 1, 1), (999, 2, 3), (500, 4, 2), (801, 5, 3), (700, 6, 1), (300, 7, 2)],
        *[(30_001, 1, 5), (9001, 3, 7), (9000, 19, 4), (2500, 34, 3)],  # in one kernel
    ],
)
def test_a_step_is_the_textbook_step(n, d, k, covariance):
    rng = np.random.default_rng(n)
    X, row_weights = rng.normal(size=(n, d)), rng.random(n)
    roots = np.eye(d) + 0.2 * rng.normal(size=(k, d, d)) / np.sqrt(d)
    kept = np.eye(d) if covariance == "diag" else 1
    start = {"weights": rng.dirichlet([9] * k), "means": 0.3 * rng.normal(size=(k, d))}
    start["covariances"] = roots @ roots.mT * kept
    loglik, weights, means, scatter = textbook_step(X, row_weights, *start.values())

    fit = mn.GaussianMixture(k, covariance, tol=0, max_iter=1)
    fit.fit(X, sample_weight=row_weights, start=start)
    expected = scatter.diagonal(axis1=1, axis2=2) if covariance == "diag" else scatter
    assert fit.result_.trace.loglik[0] == pytest.approx(loglik, rel=1e-13)
    np.testing.assert_allclose(fit.weights_, weights, rtol=1e-12)
    np.testing.assert_allclose(fit.means_, means, atol=1e-13)
    np.testing.assert_allclose(fit.covariances_, expected, atol=1e-12)


def test_rows_are_skipped_only_where_they_add_nothing():
    rng = np.random.default_rng(0)
    means = 3 * rng.normal(size=(7, 9))
    X, row_weights = rng.normal(size=(5000, 9)) + rng.choice(means, 5000), 1e-30 * rng.random(5000)
    start = {"weights": np.full(7, 1 / 7), "means": means, "covariances": [np.eye(9)] * 7}
    *_, means, scatter = textbook_step(X, row_weights, *start.values())
    fit = mn.GaussianMixture(7, tol=0, max_iter=1).fit(X, sample_weight=row_weights, start=start)
    np.testing.assert_allclose(fit.means_, means, atol=1e-13)
    np.testing.assert_allclose(fit.covariances_, scatter, atol=1e-13)


def run_softmax(densities):
    k, width = densities.shape
    resp, rows, totals = densities.copy(), np.empty((1, width)), np.zeros((1, k + 1))
    softmax(resp, np.zeros((1, k)), np.ones(width), rows, totals)
    return resp, rows[0]


@given(st.integers(1, 40), st.sampled_from([1e-3, 1, 30, 100]), st.integers(0, 2**32))
def test_softmax_is_exact_to_rounding(k, spread, seed):
    densities = spread * np.random.default_rng(seed).uniform(-1, 1, size=(k, padded(100)))
    shifted = densities - densities.max(axis=0)
    resp, rows = run_softmax(densities)
    np.testing.assert_allclose(rows, logsumexp(densities, axis=0), rtol=2e-15, atol=2e-15)
    np.testing.assert_allclose(
        resp, np.exp(shifted) / np.exp(shifted).sum(axis=0), rtol=3e-15 + 1e-16 * spread
    )


def test_softmax_keeps_zeros_and_shows_nan():
    densities = np.zeros((2, padded(4)))
    densities[:, :4] = [[0, -np.inf, -np.inf, np.nan], [-1e5, 0, -np.inf, 0]]
    resp, rows = run_softmax(densities)
    np.testing.assert_array_equal(resp[:, :3], [[1, 0, 0], [0, 1, 0]])
    np.testing.assert_array_equal(rows[:3], [0, 0, -np.inf])
    assert not np.isfinite(rows[3])


@given(st.integers(1, 12), st.integers(0, 2**32))
def test_factorize_inverts_each_matrix_and_marks_a_singular_one(d, seed):
    roots = np.random.default_rng(seed).normal(size=(3, d, 2 * d + 2))
    roots[1, -1] = roots[1, :-1].sum(axis=0)
    matrices, whiteners, log_dets = roots @ roots.mT, np.empty((3, d, d)), np.empty(3)
    assert factorize(matrices, np.zeros(d), whiteners, log_dets) == 1
    assert np.isnan(log_dets[1])
    np.testing.assert_allclose(log_dets[::2], np.linalg.slogdet(matrices[::2])[1], atol=1e-10)
    expected = np.linalg.inv(np.linalg.cholesky(matrices[::2]))
    np.testing.assert_allclose(whiteners[::2], expected, atol=1e-10)


FIT_AND_COUNT = """
import gc, numba, numpy as np, minorant as mn
X = np.random.default_rng(0).normal(size=(999, 6)) + 4 * (np.arange(999) % 2)[:, None]
frozen = np.asfortranarray(X, "f4"); frozen.flags.writeable = False
for data in X[:, :2], frozen, X.round().astype(int)[::-1], X:
    fit = mn.GaussianMixture(2).fit(data); fit.predict(data)
kernels = [k for k in gc.get_objects() if type(k) is numba.core.registry.CPUDispatcher]
n_compiled = sum(len(k.stats.cache_misses) for k in kernels)
print(fit.loglik_, max(len(k.signatures) for k in kernels), n_compiled)
"""


def fit_in_new_process(**variables):
    command, env = [sys.executable, "-c", FIT_AND_COUNT], os.environ | variables
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [float(word) for word in done.stdout.split()]


def test_kernels_compile_once_and_agree_on_the_narrowest_vectors(tmp_path):
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    loglik, most_signatures, n_compiled = fit_in_new_process(**plain)
    assert most_signatures == 1
    assert n_compiled > 0
    assert fit_in_new_process(**plain) == [loglik, 1, 0]
    assert fit_in_new_process()[0] == pytest.approx(loglik, rel=1e-12)
