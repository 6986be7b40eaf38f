"""Factor analysis beside scikit-learn, and state-space models beside statsmodels and pykalman."""

from functools import partial

import numpy as np
import pandas as pd
from pykalman import KalmanFilter
from sklearn import decomposition
from statsmodels.tsa.statespace import kalman_smoother, simulation_smoother

import minorant as mn
from cases import Operation, command, csv_file

MOST_FOR_PYKALMAN = 2000  # steps, each of which takes it 1 ms
close = partial(np.allclose, rtol=1e-6, atol=1e-6)


def factor_rows(n_rows, d, q, rng):
    X = rng.normal(size=(n_rows, q)) @ rng.normal(size=(q, d))
    return X + rng.normal(size=(n_rows, d)) * rng.uniform(0.5, 2, d)


def factor_fit(name, X, q, noise, peer):
    """The fit, beside a peer whose likelihood may be no higher."""

    def no_lower(ours, theirs):
        return ours.loglik_ > len(X) * theirs.score(X) - 1e-6 * abs(ours.loglik_)

    shape, peers = "{:,} × {:,}".format(*X.shape), {"scikit-learn": lambda: peer(q).fit(X)}
    ours = mn.FactorAnalysis(q, noise)
    return Operation(name, f"{shape}, q = {q}", lambda: ours.fit(X), peers, no_lower)


def factors(noise, peer, n_rows, rng):
    d, q = int(rng.integers(12, 40)), int(rng.integers(1, 6))
    X = factor_rows(n_rows, d, q, rng)
    yield (fit := factor_fit("fit", X, q, noise, peer))
    frame = pd.DataFrame(X).add_prefix("x")
    for name, form in {"float32": X.astype(np.float32), "frame": frame}.items():
        yield factor_fit(f"fit, {name}", form, q, noise, peer)

    def case(name, ours, *rest):
        return Operation(name, fit.shape, ours, *rest)

    theirs = peer(q).fit(X)
    loadings, variances = theirs.components_.T, theirs.noise_variance_
    if noise == "isotropic":
        loadings = loadings * np.sqrt(theirs.explained_variance_ - variances)
    params = {"mean": theirs.mean_, "loadings": loadings, "noise_variance": variances}
    model = mn.FactorAnalysis.from_params(params, noise=noise)

    def up_to_scale(a, b):  # PCA does not shrink its scores
        return close(a / a.std(axis=0), b / b.std(axis=0))

    for name, agree in {"transform": up_to_scale, "score_samples": close}.items():
        peers = {"scikit-learn": partial(getattr(theirs, name), X)}
        yield case(name, partial(getattr(model, name), X), peers, agree)
    yield case("score", lambda: model.score(X), {"scikit-learn": lambda: theirs.score(X)}, close)
    if noise == "isotropic":
        return
    gaps, fitted = np.where(rng.random(X.shape) < 0.1, np.nan, X), fit.ours()
    yield case("fit, gaps", lambda: mn.FactorAnalysis(q).fit(gaps))
    yield case("impute", lambda: model.impute(gaps))
    yield case("sample", lambda: model.sample(n_rows))
    yield case("infer", lambda: fitted.infer(X))
    yield case("mn.em", lambda: mn.em(mn.FactorAnalysis(q), X))
    yield case("select", lambda: mn.select(mn.FactorAnalysis(), X, n_components=range(1, q + 2)))
    with csv_file(frame) as path:
        yield case("command", lambda: command("factors", path, "-k", q, "--json"))


def wide_factors(n_rows, rng):
    """The columns grow in number, not the rows."""
    n, q = int(rng.integers(30, 200)), int(rng.integers(1, 6))
    X = factor_rows(n, 2 * n + n_rows // 100, q, rng)
    yield factor_fit("fit", X, q, "diagonal", decomposition.FactorAnalysis)


def state_params(p, q, rng):
    return {
        "transition": 0.95 * np.linalg.qr(rng.normal(size=(q, q)))[0],
        "observation": rng.normal(size=(p, q)),
        "state_covariance": 0.3 * np.eye(q),
        "observation_covariance": np.eye(p),
        "initial_mean": np.zeros(q),
        "initial_covariance": np.eye(q),
    }


def state_steps(X, params, n_iter):
    model = mn.StateSpace(len(params["transition"]), tol=0, max_iter=n_iter, accelerate=False)
    return model.fit(X, start=params)


def pykalman_at(params):
    names = ["transition_matrices", "observation_matrices", "transition_covariance"]
    names += ["observation_covariance", "initial_state_mean", "initial_state_covariance"]
    return KalmanFilter(**dict(zip(names, params.values(), strict=True)), em_vars=names)


def statsmodels_at(params, X):
    """Its smoother is asked only for what an E-step needs."""
    transition, design, state_cov, obs_cov, mean, covariance = params.values()
    matrices = {"transition": transition, "design": design, "selection": np.eye(len(mean))}
    peer = simulation_smoother.SimulationSmoother(
        X.shape[1], len(mean), state_cov=state_cov, obs_cov=obs_cov, **matrices
    )
    peer.bind(X)
    peer.initialize_known(mean, covariance)
    peer.smoother_output = (
        kalman_smoother.SMOOTHER_STATE
        | kalman_smoother.SMOOTHER_STATE_COV
        | kalman_smoother.SMOOTHER_STATE_AUTOCOV
    )
    return peer


def states(gap_share, n_rows, rng):
    p = int(rng.integers(1, 9))
    q = int(rng.integers(1, min(p, 4) + 1))
    model = mn.StateSpace.from_params(params := state_params(p, q, rng))
    X = model.sample(n_rows, rng)[0]
    X[rng.random(X.shape) < gap_share] = np.nan
    peer, future = statsmodels_at(params, X), np.r_[X, np.full((10, p), np.nan)]

    def case(name, ours, theirs=None, agree=close):
        peers = theirs and {"statsmodels": theirs}
        return Operation(name, f"{n_rows:,} × {p}, q = {q}", ours, peers, agree)

    yield case("score", lambda: n_rows * model.score(X), peer.loglike)
    yield case("filter", lambda: model.filter(X).means, lambda: peer.filter().filtered_state.T)
    yield case("smooth", lambda: model.smooth(X).means, lambda: peer.smooth().smoothed_state.T)
    ahead = statsmodels_at(params, future).filter
    yield case("forecast", lambda: model.forecast(X, 10).mean, lambda: ahead().forecasts.T[-10:])
    yield case("fit, default", lambda: mn.StateSpace(q).fit(X))
    if gap_share:
        yield case("impute", lambda: model.impute(X))
        return
    yield case("sample", lambda: model.sample(n_rows), lambda: peer.simulate(n_rows), None)
    steps = case("fit, one start", lambda: state_steps(X, params, 2).transition_)
    peers = {"pykalman": lambda: pykalman_at(params).em(X, n_iter=2).transition_matrices}
    yield steps._replace(peers=peers) if n_rows < MOST_FOR_PYKALMAN else steps
    yield case("infer", partial(mn.StateSpace(q).fit(X, start=params).infer, X))


MODELS = {
    "factors": partial(factors, "diagonal", decomposition.FactorAnalysis),
    "factors, isotropic": partial(factors, "isotropic", decomposition.PCA),
    "factors, wide": wide_factors,
    "states": partial(states, 0.0),
    "states, gaps": partial(states, 0.1),
}
