"""The sweeps of a hidden Markov model, against a sum over all paths and a textbook recursion."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, logsumexp
from scipy.stats import norm

import minorant as mn


def gaussian(startprob, transmat, means):
    variances = np.ones(len(means))
    return {"startprob": startprob, "transmat": transmat, "means": means, "variances": variances}


def log_densities(params, x):
    logs = norm.logpdf(np.asarray(x)[:, None], np.ravel(params["means"]))
    return np.where(np.isnan(logs), 0.0, logs)


def logs(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def all_paths(params, x, log_moves=None):
    """Every path (N, T), and the log of its joint probability with `x`."""
    densities, steps = log_densities(params, x), np.arange(len(x))
    paths = np.array(list(product(range(densities.shape[1]), repeat=len(x))))
    if log_moves is None:
        log_moves = np.tile(logs(params["transmat"]), (len(x), 1, 1))
    moves = log_moves[steps[1:], paths[:, :-1], paths[:, 1:]].sum(axis=1)
    return paths, logs(params["startprob"])[paths[:, 0]] + moves + densities[steps, paths].sum(1)


def marginals(paths, joint):
    return np.tensordot(np.exp(log_softmax(joint)), np.eye(paths.max() + 1)[paths], 1)


def textbook(params, x):
    """The log-likelihood and the posterior, with every sum in logarithms."""
    densities, moves = log_densities(params, x), logs(params["transmat"])
    alpha, beta = densities + logs(params["startprob"]), np.zeros(densities.shape)
    for t in range(1, len(x)):
        alpha[t] = densities[t] + np.logaddexp.reduce(alpha[t - 1, :, None] + moves)
        beta[-t - 1] = np.logaddexp.reduce(moves + densities[-t] + beta[-t], axis=1)
    return logsumexp(alpha[-1]), np.exp(log_softmax(alpha + beta, axis=1))


def random_chain(rng, size, spread):
    """Some moves are impossible, and some all but so."""
    rows = rng.dirichlet(np.ones(size), size + 1)
    rows *= rng.choice([0, 1e-200, 1e-90, 1e-50, 1, 1, 1], rows.shape)
    rows[np.arange(size + 1), rng.integers(size, size=size + 1)] += 0.1
    rows /= rows.sum(axis=1, keepdims=True)
    return gaussian(rows[0], rows[1:], spread * rng.normal(size=size))


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(2, 5), st.integers(1, 5), st.sampled_from([1, 12, 50]))
def test_tiny_chains_agree_with_the_sum_over_all_paths(seed, size, length, spread):
    rng = np.random.default_rng(seed)
    params = random_chain(rng, size, spread)
    x = np.where(rng.random(length) < 0.15, np.nan, spread * rng.normal(size=length))
    model, (paths, joint) = mn.HMM.from_params(params), all_paths(params, x)

    assert_allclose(model.score(x) * length, logsumexp(joint), rtol=1e-12, atol=1e-12)
    assert_allclose(model.predict_proba(x), marginals(paths, joint), atol=1e-10)
    assert_allclose(joint[(paths == model.predict(x)).all(axis=1)], joint.max(), rtol=1e-12)
    prefixes = [all_paths(params, x[: t + 1]) for t in range(length)]
    assert_allclose(model.filter(x), [marginals(*each)[-1] for each in prefixes], atol=1e-10)
    so_far = [logsumexp(each) for _, each in prefixes]
    assert_allclose(model.score_samples(x).cumsum(), so_far, rtol=1e-11, atol=1e-10)

    bound, data = model.bind(x)
    moves = np.einsum("nti,ntj->nij", np.eye(size)[paths[:, :-1]], np.eye(size)[paths[:, 1:]])
    expected = np.tensordot(np.exp(log_softmax(joint)), moves, 1)
    assert_allclose(bound.e_step(model.params_, data)[0].membership["pairs"], expected, atol=1e-10)


@pytest.mark.parametrize(("size", "spread"), [(3, 2), (6, 15), (9, 40), (17, 5)])
def test_long_chains_agree_with_the_recursion_in_logarithms(size, spread):
    rng = np.random.default_rng(size)
    params = random_chain(rng, size, spread)
    x = (spread * rng.normal(size=40)).repeat(100) + rng.normal(size=4000)
    model, (loglik, posterior) = mn.HMM.from_params(params), textbook(params, x)
    assert_allclose(model.score(x) * len(x), loglik, rtol=1e-11)
    assert_allclose(model.predict_proba(x), posterior, atol=1e-7)


def test_covariates_drive_the_move_into_their_row():
    rng = np.random.default_rng(0)
    coef = rng.normal(size=(3, 3, 2)) * [[0], [1], [1]]
    params = gaussian([0.2, 0.3, 0.5], None, [0, 1, 3]) | {"transition_coef": coef}
    del params["transmat"]
    frame = pd.DataFrame({"x": rng.normal(1, 2, 6), "z": [np.nan, *rng.normal(size=5)]})
    model = mn.HMM.from_params(params, columns=["x", "z"], covariates=["z"])
    log_moves = log_softmax(coef[..., 0] + coef[..., 1] * frame.z.values[:, None, None], axis=-1)
    paths, joint = all_paths(params, frame.x, log_moves)
    assert_allclose(model.score(frame) * 6, logsumexp(joint))
    assert_allclose(model.predict_proba(frame), marginals(paths, joint))
    assert_array_equal(model.predict(frame), paths[joint.argmax()])
    assert_allclose(model.transition_matrices(frame[1:]), np.exp(log_moves[1:]))


def test_missing_steps_are_drawn_along_whole_paths():
    params = gaussian([0.5, 0.5], [[0.9, 0.1], [0.3, 0.7]], [0, 100])
    x, n_copies = np.array([0, np.nan, np.nan, 100]), 20_000
    (drawn,) = mn.HMM.from_params(params).impute(
        np.tile(x, n_copies), draws=1, random_state=0, lengths=[4] * n_copies
    )
    shares = np.bincount((drawn.reshape(-1, 4) > 50) @ [8, 4, 2, 1], minlength=16) / n_copies
    assert_allclose(shares, np.exp(log_softmax(all_paths(params, x)[1])), atol=0.012)


def one_way(second_mean):
    return mn.HMM.from_params(gaussian([1, 0], [[0.9, 0.1], [0, 1]], [0, second_mean]))


def test_a_step_that_is_unlikely_in_every_reachable_state():
    assert one_way(50).score([50, 0, 0]) * 3 == pytest.approx(-1252.968, abs=1e-3)


def test_a_path_that_falls_behind_in_one_step_can_still_win():
    x = [0, 50, 0, 0, 0]
    assert one_way(50).score(x) * 5 == pytest.approx(-1255.016, abs=1e-3)
    assert not one_way(50).predict(x).any()
    assert_allclose(one_way(50).predict_proba(x)[:, 0], 1)


def test_a_path_that_falls_behind_gradually_can_still_win():
    x = np.repeat([0, 3, 0], [50, 200, 400])
    assert one_way(3).score(x) * len(x) == pytest.approx(-1565.688, abs=1e-3)
    assert one_way(3).predict_proba(x)[-1, 0] == pytest.approx(0.9988, abs=1e-4)


def test_a_million_steps():
    rng, n = np.random.default_rng(0), 10**6
    states = np.cumsum(rng.random(n) < 0.05) % 2
    model = mn.HMM.from_params(gaussian([0.5, 0.5], [[0.95, 0.05], [0.05, 0.95]], [0, 3]))
    x = rng.normal(size=n) + 3 * states
    assert model.score(x) * n == pytest.approx(-1589756.880, abs=1e-3)
    assert_allclose(model.predict_proba(x).sum(axis=1), 1, atol=1e-9)


@pytest.mark.parametrize("method", ["score", "predict", "predict_proba", "filter"])
@pytest.mark.parametrize("n_after", [0, 2])
def test_impossible_data_is_refused_by_sequence_and_step(method, n_after):
    probs = [[[1, 0]], [[0, 1]]]
    model = mn.HMM.from_params(
        {"startprob": [1, 0], "transmat": [[0.5, 0.5], [0, 1]], "probs": probs}
    )
    with pytest.raises(ValueError, match=r"sequence 1, step 3 \(row 5\) has probability 0"):
        getattr(model, method)([np.array([0, 1]), np.array([0, 0, 1, 0] + [1] * n_after)])
