"""The linear Gaussian state-space model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from support import cases, data_of, load

import minorant as mn
from minorant.models.state_space.model import StateSpaceModel
from minorant.models.state_space.series import REGRESSIONS

LEVEL = {"transition": 1, "observation": 1, "initial_mean": 0, "initial_covariance": 1e7}


def random_params(rng, p, q):
    def covariance(size):
        root = rng.normal(size=(size, size))
        return root @ root.T / size + 0.2 * np.eye(size)

    return {
        "transition": 0.9 * np.linalg.qr(rng.normal(size=(q, q)))[0],
        "observation": rng.normal(size=(p, q)),
        "state_covariance": covariance(q),
        "observation_covariance": covariance(p),
        "initial_mean": rng.normal(size=q),
        "initial_covariance": covariance(q),
    }


def simulate(n_steps, p, q, seed=0, gaps=0.0):
    rng = np.random.default_rng(seed)
    model = mn.StateSpace.from_params(random_params(rng, p, q))
    X = model.sample(n_steps, rng)[0]
    return model, np.where(rng.random(X.shape) < gaps, np.nan, X)


def condition(params, X):
    """The mean and covariance of all states and then all cells, and the log-likelihood."""
    n, transition = len(X), params["transition"]
    power = np.linalg.matrix_power
    states = np.block(
        [[power(transition, abs(t - s)) * (s <= t) for s in range(n)] for t in range(n)]
    )
    both = np.vstack([states, np.kron(np.eye(n), params["observation"]) @ states])
    mean = both[:, : len(transition)] @ params["initial_mean"]
    shocks = block_diag(params["initial_covariance"], *[params["state_covariance"]] * (n - 1))
    noise = block_diag(0 * states, *[params["observation_covariance"]] * n)
    covariance, seen = both @ shocks @ both.T + noise, len(states) + np.flatnonzero(~np.isnan(X))
    own, centred = covariance[seen][:, seen], X[~np.isnan(X)] - mean[seen]
    gain = np.linalg.solve(own, covariance[seen]).T
    loglik = multivariate_normal.logpdf(centred, cov=own) if len(seen) else 0.0
    return mean + gain @ centred, covariance - gain @ covariance[seen], loglik


def diagonal_blocks(matrix, first, count, size):
    starts = first + size * np.arange(count)
    return np.array([matrix[i : i + size, i : i + size] for i in starts])


@given(
    st.integers(1, 3),
    st.integers(1, 3),
    st.sampled_from([(1, 0), (7, 0.3), (7, 0.7), (50, 0), (50, 0.01)]),
    st.integers(0, 2**32),
)
def test_against_conditioning_of_the_joint_gaussian(p, q, size, seed):
    n, gaps = size  # the longer series reach the steady state
    model, X = simulate(n, p, q, seed, gaps)
    mean, covariance, loglik = condition(model.params_, np.r_[X, np.full((2, p), np.nan)])
    cells = (n + 2) * q
    smoothed, forecast = model.smooth(X), model.forecast(X, 2)
    assert model.score(X) * n == pytest.approx(loglik, abs=1e-8)
    np.testing.assert_allclose(smoothed.means.ravel(), mean[: n * q], atol=1e-8)
    np.testing.assert_allclose(
        smoothed.covariances, diagonal_blocks(covariance, 0, n, q), atol=1e-8
    )
    np.testing.assert_allclose(
        np.r_[model.impute(X), forecast.mean].ravel(), mean[cells:], atol=1e-8
    )
    ahead = diagonal_blocks(covariance, cells + n * p, 2, p)
    np.testing.assert_allclose(forecast.covariances, ahead, atol=1e-8)
    np.testing.assert_allclose(
        forecast.upper - forecast.mean, 1.959964 * ahead.diagonal(0, 1, 2) ** 0.5
    )

    t, filtered = n // 2, model.filter(X)
    mean, covariance, _ = condition(model.params_, X[: t + 1])
    np.testing.assert_allclose(filtered.means[t], mean[t * q : t * q + q], atol=1e-8)
    np.testing.assert_allclose(
        filtered.covariances[t], diagonal_blocks(covariance, t * q, 1, q)[0], atol=1e-8
    )


@pytest.mark.parametrize("case", cases("state_space"))
def test_the_local_level_of_the_nile(case):
    X = data_of(case)
    model = mn.StateSpace(fixed=list(LEVEL)).fit(X, start=LEVEL)
    assert model.loglik_ == pytest.approx(case["loglik"], abs=1e-5)
    assert model.n_parameters_ == case["n_params"]
    found = model.observation_covariance_.item(), model.state_covariance_.item()
    assert found == pytest.approx(tuple(case["params"].values()), rel=5e-3)
    errors = model.infer(X).se
    assert errors["transition"] == 0 < errors["state_covariance"]


@pytest.mark.parametrize("noise", ["full", "diagonal"])
def test_the_steps_pass_the_checker_on_several_sequences_with_gaps(noise):
    truth, X = simulate(300, 3, 2, gaps=0.2)
    model = mn.StateSpace(2, noise, n_init=1).fit(X, lengths=[10] * 30)
    mn.check_model(model, np.split(X, 30), model.params_ | {"transition": truth.transition_ / 2})
    assert model.n_parameters_ == 4 + 6 + 3 + (6 if noise == "full" else 3) + 2 + 3 - 4


def test_a_free_fit_of_one_series_converges_near_the_truth():
    truth, X = simulate(3000, 4, 2, gaps=0.05)
    model = mn.StateSpace(2).fit(X)
    assert 0 < model.loglik_ - truth.score(X) * len(X) < model.n_parameters_
    expected, found = (np.sort(np.linalg.eigvals(m.transition_)) for m in (truth, model))
    np.testing.assert_allclose(found, expected, atol=0.03)
    with pytest.warns(mn.IdentifiabilityWarning, match="transition"):
        assert (model.infer(X).se["observation_covariance"] > 0).all()


def test_lists_lengths_groups_and_weights_are_one_fit():
    _, X = simulate(240, 2, 1, gaps=0.1)
    parts, weights = np.split(X, 12), np.arange(12) % 3
    model = mn.StateSpace(n_init=1, tol=1e-8)
    expected = model.fit([p for p, w in zip(parts, weights, strict=True) for _ in range(w)]).loglik_
    assert model.fit(X, lengths=[20] * 12, sample_weight=weights).loglik_ == pytest.approx(expected)
    interleaved, ids = X.reshape(12, 20, 2).swapaxes(0, 1).reshape(-1, 2), np.arange(240) % 12
    assert model.fit(interleaved, groups=ids, sample_weight=weights).loglik_ == pytest.approx(
        expected
    )
    np.testing.assert_allclose(model.impute(interleaved, groups=ids)[1::12], model.impute(parts)[1])
    np.testing.assert_allclose(model.forecast(parts, 3).mean[4], model.forecast(parts[4], 3).mean)


def test_units_and_threads_change_nothing():
    _, X = simulate(10_000, 2, 1)
    one, two = (mn.StateSpace(n_init=1, n_jobs=n).fit(X, lengths=[100] * 100) for n in (1, 2))
    scaled = mn.StateSpace(n_init=1).fit(X * [1e-6, 1e6], lengths=[100] * 100)
    assert one.loglik_ == two.loglik_ == pytest.approx(scaled.loglik_, abs=1e-5)


def test_an_offset_changes_nothing_in_a_local_level():
    flow, model = load("nile").flow, mn.StateSpace(fixed=list(LEVEL))
    expected = model.fit(flow, start=LEVEL).loglik_
    moved = model.fit(flow + 1e9, start=LEVEL | {"initial_mean": 1e9})
    assert moved.loglik_ == pytest.approx(expected, abs=1e-5)


def test_one_fixed_entry_stays():
    truth, X = simulate(300, 2, 1)
    mask = np.array([[True], [False]])
    free = mn.StateSpace(n_init=1).fit(X, lengths=[20] * 15)
    model = mn.StateSpace(fixed={"observation": mask})
    model.fit(
        X, lengths=[20] * 15, start={"observation": truth.observation_ / truth.observation_[0]}
    )
    # That only settles the state's scale, which the data leaves open.
    assert model.observation_[0, 0] == 1
    assert (model.loglik_, model.n_parameters_) == pytest.approx((free.loglik_, free.n_parameters_))


def test_the_first_state_does_not_collapse_onto_the_first_row():
    walk = np.random.default_rng(0).normal(size=300).cumsum()
    model = mn.StateSpace(n_init=1).fit(walk)
    assert model.converged_
    assert "initial_covariance, which is held" in str(model.summary())
    assert (model.observation_**2 * model.state_covariance_).item() == pytest.approx(1, abs=0.2)


def test_states_beyond_the_columns_do_not_grow_around_a_held_first_state():
    flow = load("nile").flow
    model = mn.StateSpace(2, n_init=1).fit(flow)
    assert model.converged_
    assert model.observation_ == pytest.approx(np.array([[1, 0]]))
    assert model.transition_[0] == pytest.approx([0, 1])
    assert model.score_samples(flow)[0] < -np.log(flow.diff().std(ddof=0))


def test_a_first_state_that_is_nearly_known_does_not_seem_to_settle_the_scale():
    model = mn.StateSpace(n_init=1).fit(flow := load("nile").flow)
    with pytest.warns(mn.IdentifiabilityWarning, match="Not identified.*: observation"):
        errors = model.infer(flow).se
    assert np.isnan([errors["observation"], errors["state_covariance"]]).all()
    assert np.isfinite([errors["transition"], errors["observation_covariance"]]).all()


def test_sandwich_errors_agree_with_the_observed_ones_where_the_model_holds():
    rng = np.random.default_rng(0)
    y = rng.normal(size=5000).cumsum() + rng.normal(size=5000)
    model = mn.StateSpace(fixed=list(LEVEL), n_init=1).fit(y, start=LEVEL)
    observed, sandwich = (model.infer(y, kind=kind).se for kind in ("observed", "sandwich"))
    for name in "state_covariance", "observation_covariance":
        assert sandwich[name] == pytest.approx(observed[name], rel=0.1)


def test_a_local_linear_trend_converges_without_a_known_first_state():
    rng = np.random.default_rng(0)
    y = rng.normal(0.1, 1, 200).cumsum() + 0.3 * rng.normal(size=200)
    known = {"transition": [[1, 1], [0, 1]], "observation": [[1, 0]]}
    model = mn.StateSpace(2, fixed=list(known), n_init=1).fit(y, start=known)
    assert model.converged_
    assert model.result_.n_passes < 1000
    assert model.state_covariance_[0, 0] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("is_diagonal", [False, True])
def test_a_maximum_with_a_singular_state_covariance_is_reached(is_diagonal):
    rng, steps = np.random.default_rng(0), np.arange(60)
    y = 0.1 * steps + 2 * np.sin(steps) + rng.normal(size=60)  # its slope has no noise
    known = {"transition": [[1, 1], [0, 1]], "observation": [[1, 0]]}
    known |= {"initial_mean": [0, 0], "initial_covariance": np.eye(2)}
    fixed = {name: np.ones(np.shape(value), dtype=bool) for name, value in known.items()}
    fixed["state_covariance"] = is_diagonal & ~np.eye(2, dtype=bool)
    model = mn.StateSpace(2, fixed=fixed, n_init=1)
    model.fit(y, start=known | {"state_covariance": np.eye(2)})

    def loss(roots):
        level, slope, shared, noise = roots * [1, 1, not is_diagonal, 1]
        lags = np.maximum(steps[:, None] - steps[1:], 0)
        first, second = level * np.tri(60)[:, 1:] + shared * lags, slope * lags
        covariance = 1 + np.outer(steps, steps) + first @ first.T + second @ second.T
        covariance += noise**2 * np.eye(60)
        return (
            np.linalg.slogdet(2 * np.pi * covariance)[1] + y @ np.linalg.solve(covariance, y)
        ) / 2

    assert model.converged_
    best = -min(minimize(loss, [1, 0.01, shared, 1], jac="3-point").fun for shared in (0.1, -0.1))
    assert model.loglik_ == pytest.approx(best, abs=1e-6)
    assert np.linalg.eigvalsh(model.state_covariance_)[0] < 1e-8


def test_the_disturbance_smoother_gives_the_slopes_of_fishers_identity():
    truth, X = simulate(200, 3, 2)
    X[[0, 20, 21, 21, 160], [1, 0, 0, 2, 1]] = X[149] = np.nan
    model, data = truth.bind(X, [1, 2, 3], lengths=[150, 1, 49])
    expected = model.expected_gradient(truth.params_, model.e_step(truth.params_, data)[0])
    for key, (coefficients, covariance) in REGRESSIONS.items():
        sums = model.scores(truth.params_, data)[key]
        np.testing.assert_allclose(sums["cross"].ravel(), expected[coefficients].ravel())
        np.testing.assert_allclose(sums["squares"] - sums["information"], 2 * expected[covariance])


def test_a_duplicated_column_is_degenerate():
    with pytest.warns(mn.DegeneracyWarning, match="give some cells exactly"):
        mn.StateSpace(n_init=1).fit(load("nile")[["flow"]].assign(copy=lambda X: X.flow))


def test_an_unfitted_estimator_stands_for_its_model():
    flow, model = load("nile").flow, mn.StateSpace(n_init=1)
    assert mn.em(model, flow).loglik == pytest.approx(model.fit(flow).loglik_, abs=1e-5)
    held = mn.em(mn.StateSpace(fixed=list(LEVEL)), flow, LEVEL)
    assert held.params["initial_covariance"] == 1e7


def test_a_steep_trend_does_not_hide_small_noise():
    y = 1e4 * np.arange(300) + np.random.default_rng(0).normal(size=300)
    known = {
        "transition": [[1, 1], [0, 1]],
        "observation": [[1, 0]],
        "state_covariance": 1e-9 * np.eye(2),
        "initial_mean": [0, 1e4],
        "initial_covariance": np.eye(2),
    }
    model = mn.StateSpace(2, fixed=list(known), n_init=1).fit(y, start=known)
    assert model.converged_
    assert model.observation_covariance_.item() == pytest.approx(1, abs=0.2)


def test_imputed_draws_have_the_conditional_variance():
    model, X = simulate(3, 2, 2)
    X[1] = X[2, 0] = np.nan
    (drawn,) = model.impute(np.tile(X, (10_000, 1)), draws=1, random_state=0, lengths=[3] * 10_000)
    expected = condition(model.params_, X)[1][6:, 6:]
    np.testing.assert_allclose(np.cov(drawn.reshape(-1, 6).T), expected, atol=0.04 * expected.max())


def test_selection_finds_the_size_of_the_state():
    _, X = simulate(600, 3, 2, seed=1)
    chosen = mn.select(mn.StateSpace(n_init=1), X, n_components=[1, 2, 3], lengths=[30] * 20)
    assert chosen.best.n_components == 2
    assert "column 2" in chosen.best.summary()


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"transition": np.eye(3)}, r"'transition' must have shape \(2, 2\), not \(3, 3\)"),
        ({"observation": np.ones((2, 3))}, r"'observation' must have shape \(3, 2\)"),
        ({"state_covariance": np.ones((2, 2))}, "'state_covariance' is not positive definite"),
        ({"level": 1}, "'level' is none of the parameters"),
    ],
)
def test_a_wrong_start_is_named(start, message):
    with pytest.raises(ValueError, match=message):
        mn.StateSpace(2).fit(simulate(50, 3, 2)[1], start=start)


def test_em_counts_the_passes_within_climbs(monkeypatch):
    passes, scores = [], StateSpaceModel.scores
    monkeypatch.setattr(StateSpaceModel, "scores", lambda *a: passes.append(1) or scores(*a))
    result = mn.em(mn.StateSpace(), load("nile").flow_gaps.to_numpy())
    assert result.n_passes > len(passes) > result.n_iter
