"""Factor analysis beside scikit-learn's, and a state-space iteration beside its peers'."""

from importlib.util import find_spec

import numpy as np
from sklearn.decomposition import FactorAnalysis
from timing import check_agreement, print_table, seconds, seconds_per_iteration

import minorant as mn


def factor_row(n, d, q):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, q)) @ rng.normal(size=(q, d))
    X += rng.normal(size=(n, d)) * rng.uniform(0.5, 2, d)
    ours, fit = seconds(lambda: mn.FactorAnalysis(q).fit(X))
    theirs, peer = seconds(lambda: FactorAnalysis(q).fit(X), repeats=1)
    lead = fit.loglik_ - peer.score(X) * n
    return [f"{n:,} × {d}, q = {q}", ours, theirs, theirs / ours, f"{lead:+.3f}"]


def pykalman_iteration(X, params):
    from pykalman import KalmanFilter

    names = ("transition_matrices", "observation_matrices", "transition_covariance")
    names += ("observation_covariance", "initial_state_mean", "initial_state_covariance")
    given = dict(zip(names, params.values(), strict=True))
    time, _ = seconds(lambda: KalmanFilter(**given, em_vars=list(names)).em(X, n_iter=1), 1)
    return time, KalmanFilter(**given).loglikelihood(X)


def statsmodels_smoother(X, params):
    from statsmodels.tsa.statespace import kalman_smoother as smoothing

    transition, design, state_cov, obs_cov, mean, covariance = params.values()
    matrices = {"transition": transition, "design": design, "selection": np.eye(len(mean))}
    smoother = smoothing.KalmanSmoother(
        X.shape[1], len(mean), state_cov=state_cov, obs_cov=obs_cov, **matrices
    )
    smoother.bind(X)
    smoother.initialize_known(mean, covariance)
    needed = smoothing.SMOOTHER_STATE | smoothing.SMOOTHER_STATE_COV
    time, _ = seconds(lambda: smoother.smooth(needed | smoothing.SMOOTHER_STATE_AUTOCOV))
    return time, smoother.loglike()


def dynamax_smoother(X, params):
    import jax
    from dynamax.linear_gaussian_ssm import LinearGaussianSSM, lgssm_smoother

    jax.config.update("jax_enable_x64", True)
    names = ("dynamics_weights", "emission_weights", "dynamics_covariance", "emission_covariance")
    names += ("initial_mean", "initial_covariance")
    given = dict(zip(names, map(jax.numpy.asarray, params.values()), strict=True))
    theirs, _ = LinearGaussianSSM(len(given["initial_mean"]), X.shape[1]).initialize(**given)
    smooth, rows = jax.jit(lgssm_smoother), jax.numpy.asarray(X)
    time, found = seconds(lambda: jax.block_until_ready(smooth(theirs, rows)))
    return time, float(found.marginal_loglik)


PEERS = {
    "pykalman": pykalman_iteration,
    "statsmodels": statsmodels_smoother,
    "dynamax": dynamax_smoother,
}


def state_space_row(n_steps, p, q):
    rng = np.random.default_rng(0)
    params = {
        "transition": 0.95 * np.linalg.qr(rng.normal(size=(q, q)))[0],
        "observation": rng.normal(size=(p, q)),
        "state_covariance": 0.3 * np.eye(q),
        "observation_covariance": np.eye(p),
        "initial_mean": np.zeros(q),
        "initial_covariance": np.eye(q),
    }
    X = mn.StateSpace.from_params(params).sample(n_steps, rng)[0]

    def fit(n_iter):
        model = mn.StateSpace(q, tol=0, max_iter=n_iter, accelerate=False)
        return model.fit(X, start=params).result_.trace.loglik[0]

    ours, loglik = seconds_per_iteration(fit, 2, 42)
    row = [f"T = {n_steps:,}, p = {p}, q = {q}", 1e3 * ours]
    for name, peer in PEERS.items():
        time, theirs = peer(X, params) if find_spec(name) else (None, loglik)
        check_agreement(loglik, theirs, name)
        row.append(time and time / ours)
    return row


def main():
    rows = [factor_row(*shape) for shape in [(100_000, 100, 10), (100_000, 100, 3), (200, 5000, 5)]]
    header = ["", "minorant s", "scikit-learn s", "ratio", "our log-likelihood less theirs"]
    print_table("Factor analysis, default fits", header, rows)
    rows = [state_space_row(*shape) for shape in [(5000, 4, 2), (5000, 10, 5)]]
    title = "A state-space iteration, and each peer's time over ours (the last two: smoothing only)"
    print_table(title, ["", "minorant ms", *PEERS], rows)


if __name__ == "__main__":
    main()
