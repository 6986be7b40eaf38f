"""`em`: how a fit starts, runs, ends and reports."""

import io
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from support import load
from user_models import (
    DEATHS,
    DEATHS_LOGLIK,
    DEATHS_START,
    POISSON_CONSTRAINTS,
    BareNormal,
    BarePoisson,
    Poisson,
    altered,
    poisson_joint,
    poisson_update,
    two_normals,
)

import minorant as mn
from minorant.engine import progress
from minorant.engine.climber import Climber
from minorant.families.gaussian.family import Gaussian

FAITHFUL = load("faithful").to_numpy()
FAITHFUL_START = {
    "weights": np.array([0.5, 0.2, 0.3]),
    "means": np.array([[4.4, 81], [3.8, 74], [2.2, 54]]),
    "covariances": np.array([[[0.2, 0.3], [0.3, 35]]] * 3),
}


def fit(model=None, start=DEATHS_START, **options):
    return mn.em(model or Poisson(), DEATHS, start, **options)


class Counting(Poisson):
    """Raises `KeyboardInterrupt` in E-step number `last`."""

    def __init__(self, last=None):
        self.calls, self.last = 0, last

    def e_step(self, params, data):
        self.calls += 1
        if self.calls == self.last:
            raise KeyboardInterrupt
        return super().e_step(params, data)


def loglik_at(params):
    return Poisson().e_step(params, DEATHS)[1]


@pytest.mark.parametrize("model", [BarePoisson(), Poisson()])
def test_a_converged_fit_and_its_trace(model):
    result = fit(model)
    assert (result.status, result.converged) == ("converged", True)
    assert result.loglik == pytest.approx(DEATHS_LOGLIK, abs=1e-6)
    assert result.trace.loglik[-1] == result.loglik == loglik_at(result.params)
    assert result.trace.loglik[0] == loglik_at(DEATHS_START)
    assert len(result.trace.loglik) == result.n_iter + 1
    gains = np.diff(result.trace.loglik)
    assert gains[result.trace.accelerated[1:]].min() >= 0
    assert gains.min() > 100 * np.finfo(float).eps * result.loglik  # a plain step has its rounding


@pytest.mark.parametrize("accelerate", [True, False])
def test_tol_bounds_the_gain_that_is_left(accelerate):
    assert 0 <= fit().loglik - fit(tol=1e-3, accelerate=accelerate).loglik + 1e-10 < 1e-3


@pytest.mark.parametrize("options", [{}, {"n_init": 3}, {"accelerate": False, "tol": 0.01}])
def test_n_passes_counts_every_e_step(options):
    model = Counting()
    assert fit(model, **options).n_passes == model.calls


def test_running_out_of_steps_warns_at_the_callers_line():
    with pytest.warns(mn.ConvergenceWarning, match="max_iter=3") as caught:
        result = fit(max_iter=3)
    assert (result.status, result.converged, result.n_iter) == ("max_iter", False, 3)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("accelerate", [True, False])
def test_zero_tol_runs_exactly_max_iter_steps(accelerate):
    with pytest.warns(mn.ConvergenceWarning):
        assert fit(tol=0, max_iter=200, accelerate=accelerate).n_iter == 200


def test_zero_max_iter_only_evaluates_the_start():
    result = fit(max_iter=0)
    assert (result.n_iter, result.n_passes, result.loglik) == (0, 1, loglik_at(DEATHS_START))
    assert_array_equal(result.params["rates"], DEATHS_START["rates"])
    assert result.params["rates"] is not DEATHS_START["rates"]


def test_a_callback_sees_each_step_and_can_stop_the_fit():
    steps = []
    result = fit(callback=steps.append)
    assert [step.loglik for step in steps] == list(result.trace.loglik[1:])
    with pytest.warns(mn.ConvergenceWarning, match="callback stopped the fit at step 4"):
        stopped = fit(callback=lambda step: step.iteration == 4, n_init=3)
    assert (stopped.status, stopped.n_iter, stopped.n_starts) == ("interrupted", 4, 1)


def test_a_numpy_comparison_in_a_callback_stops_the_fit_too():
    with pytest.warns(mn.ConvergenceWarning, match="callback"):
        assert fit(callback=lambda step: step.params["rates"][0] > 0).n_iter == 1


def test_restarts_keep_the_best_and_follow_the_seed():
    saddle = {"weights": [0.5, 0.5], "rates": [2, 2]}
    assert fit(start=saddle).loglik < DEATHS_LOGLIK - 1
    listed = fit(start=[saddle, DEATHS_START, saddle])
    assert (listed.n_starts, listed.n_best, listed.loglik) == (3, 1, fit().loglik)
    assert fit(start=saddle, n_init=3).loglik == pytest.approx(DEATHS_LOGLIK, abs=1e-6)
    first, again, other = (fit(start=None, random_state=s).trace.loglik[0] for s in (1, 1, 2))
    assert first == again != other


def test_a_regular_fit_beats_a_degenerate_one():
    class Picky(Poisson):
        def degeneracies(self, params, stats, data):
            return ["the rates differ"] if np.ptp(params["rates"]) > 0.1 else []

    with pytest.warns(mn.DegeneracyWarning, match="the rates differ"):
        assert fit(Picky()).status == "degenerate"
    result = fit(Picky(), [DEATHS_START, {"weights": [0.5, 0.5], "rates": [2, 2]}])
    assert result.converged
    assert result.discarded.loglik > result.loglik


def test_ctrl_c_carries_the_best_fit_so_far():
    with pytest.raises(KeyboardInterrupt) as caught:
        fit(Counting(last=6), accelerate=False)
    result = caught.value.result
    assert (result.status, result.n_iter) == ("interrupted", 4)
    assert result.loglik == loglik_at(result.params)
    whole = fit()
    for later in 1, 3:
        with pytest.raises(mn.Interrupted) as caught:
            fit(Counting(last=whole.n_passes + later), n_init=2)
        assert caught.value.result.loglik == whole.loglik


@pytest.mark.parametrize("accelerate", [True, False])
@pytest.mark.parametrize(("factor", "message"), [(1.05, "fell by"), (np.nan, r"rates\[0\] NaN")])
def test_a_fall_raises_with_the_last_good_fit(accelerate, factor, message):
    model = altered(BarePoisson, lambda new, _: new | {"rates": factor * new["rates"]})
    with pytest.raises(mn.AscentError, match=message) as caught:
        fit(model, fit().params, accelerate=accelerate)
    result = pickle.loads(pickle.dumps(caught.value)).result
    assert not result.converged
    assert result.loglik == loglik_at(result.params) == result.trace.loglik.max()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": {"weights": [0.5, 0.6]}}, "'weights' sums to 1.1"),
        ({"start": {"rates": [1, -2]}}, "'rates' holds -2"),
        ({"start": {"rates": [1, np.nan]}}, r"rates\[1\] is NaN"),
        ({"start": {"rates": "fast"}}, "'rates' is no number"),
        ({"start": {"rate": [1, 2]}}, "'rate'.*weights, rates"),
        ({"tol": -1}, "tol must"),
        ({"max_iter": 2.5}, "max_iter must"),
        ({"n_init": 0}, "n_init must"),
        ({"fixed": "rate"}, "fixed names 'rate'"),
        ({"fixed": {"rates": [1.0, 2.5]}}, "boolean mask"),
        ({"fixed": "rates", "start": None}, "start, which lacks: rates"),
        ({"fixed": "rates", "start": {"weights": [0.5, 0.5]}}, "start, which lacks: rates"),
    ],
)
def test_bad_starts_and_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)


def test_a_start_of_probability_zero_is_refused():
    with np.errstate(all="ignore"), pytest.raises(ValueError, match="at the start is -inf"):
        fit(start={"rates": [0, 0]})


@pytest.mark.parametrize(
    ("options", "method"),
    [
        ({"start": None}, "start"),
        ({"n_init": 2}, "start"),
        ({"sample_weight": DEATHS[1]}, "bind"),
    ],
)
def test_a_feature_names_the_method_that_it_lacks(options, method):
    with pytest.raises(TypeError, match=f"needs the method {method}"):
        fit(BarePoisson(), **options)


def test_progress_goes_to_stderr_on_request(capsys):
    fit()
    assert capsys.readouterr() == ("", "")
    result = fit(verbose=1)
    out, err = capsys.readouterr()
    assert out == ""
    assert len(err.splitlines()) == result.n_iter // 10
    assert err.startswith(f"step 10, log-likelihood {result.trace.loglik[10]:.6f}")


@pytest.mark.parametrize("verbose", [None, 0])
def test_a_long_fit_shows_a_bar_at_a_terminal_unless_silenced(verbose, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    monkeypatch.setenv("TERM", "xterm")
    fit(verbose=verbose)
    assert ("log-likelihood" in terminal.getvalue()) == (verbose is None)


def test_estimators_and_mixture_models_take_weights_and_starts():
    weights = np.arange(len(FAITHFUL)) % 3
    estimator = mn.GaussianMixture(3, tol=1e-10).fit(FAITHFUL, start=FAITHFUL_START)
    assert mn.em(estimator, FAITHFUL).trace.loglik[0] == estimator.loglik_
    repeated = mn.em(estimator, FAITHFUL.repeat(weights, axis=0), FAITHFUL_START)
    for model in estimator, mn.MixtureModel(Gaussian(), 3):
        weighted = mn.em(model, FAITHFUL, FAITHFUL_START, sample_weight=weights)
        assert weighted.loglik == pytest.approx(repeated.loglik, abs=1e-7)


def direct_maximum(loglik, start, pack, unpack):
    """By SciPy's BFGS, over the vector `pack(params)` of the entries that are free."""
    found = minimize(lambda v: -loglik(unpack(v)), pack(start), jac="3-point", tol=1e-7)
    return -found.fun


POISSON_MODELS = [
    (Poisson(), DEATHS),
    (BarePoisson(), DEATHS),
    (mn.JointModel(poisson_joint, POISSON_CONSTRAINTS, sample_weight=DEATHS[1]), DEATHS[0]),
    (
        mn.JointModel(
            poisson_joint, POISSON_CONSTRAINTS, m_step=poisson_update, sample_weight=DEATHS[1]
        ),
        DEATHS[0],
    ),
]


@pytest.mark.parametrize(("model", "data"), POISSON_MODELS)
def test_fixed_entries_of_a_users_model_give_the_constrained_maximum(model, data):
    by_name = mn.em(model, data, DEATHS_START, fixed=["weights"])
    assert_array_equal(by_name.params["weights"], DEATHS_START["weights"])
    best = direct_maximum(
        loglik_at, DEATHS_START, lambda p: p["rates"], lambda v: DEATHS_START | {"rates": abs(v)}
    )
    assert by_name.loglik == pytest.approx(best, abs=1e-8)

    def unpack(v):
        return {"weights": np.exp([v[0], 0] - np.logaddexp(v[0], 0)), "rates": abs(np.r_[1, v[1]])}

    by_mask = mn.em(model, data, DEATHS_START, fixed={"rates": [True, False]})
    assert by_mask.params["rates"][0] == 1
    best = direct_maximum(loglik_at, DEATHS_START, lambda p: [-1, 2.5], unpack)
    assert by_mask.loglik == pytest.approx(best, abs=1e-8)


def test_every_restart_keeps_the_fixed_entries():
    steps = []
    fit(fixed={"rates": [True, False]}, n_init=3, callback=steps.append)
    assert {step.params["rates"][0] for step in steps} == {1.0}
    assert fit(fixed=["rates", "weights"]).loglik == loglik_at(DEATHS_START)


@pytest.mark.parametrize(
    ("name", "index"), [("means", (2, 0)), ("weights", (1,)), ("covariances", (0, 0, 1))]
)
def test_one_fixed_entry_of_a_gaussian_mixture_gives_the_constrained_maximum(name, index):
    def loglik(params):
        parts = zip(params["means"], params["covariances"], strict=True)
        densities = np.array([multivariate_normal.logpdf(FAITHFUL, *part) for part in parts])
        return logsumexp(densities.T, b=params["weights"], axis=1).sum()

    mask = np.zeros(FAITHFUL_START[name].shape, dtype=bool)
    mask[index], value = True, FAITHFUL_START[name][index]
    fitted = mn.GaussianMixture(3, fixed={name: mask}, tol=1e-10)
    fitted.fit(FAITHFUL, start=FAITHFUL_START)
    assert (fitted.params_[name][index], fitted.n_parameters_) == (value, 16)

    def unpack(v):
        """Moves from the fit, in rough standard errors."""
        weights = fitted.weights_ * np.exp(0.1 * v[:3])
        moves = v[9:].reshape(3, 3)[:, [[0, 1], [1, 2]]] * [[0.002, 0.02], [0.02, 1]]
        params = {
            "weights": weights / weights.sum(),
            "means": fitted.means_ + v[3:9].reshape(3, 2) * [0.02, 0.5],
            "covariances": fitted.covariances_ + moves,
        }
        if name == "weights":
            params[name] *= (1 - value) / (1 - params[name][index])
        params[name][index] = value
        params["covariances"][:, 1, 0] = params["covariances"][:, 0, 1]
        return params

    direct = minimize(lambda v: -loglik(unpack(v)), np.full(18, 0.1), tol=1e-4)
    assert fitted.loglik_ == pytest.approx(-direct.fun, abs=1e-5)
    refit = mn.em(fitted, FAITHFUL, {"means": FAITHFUL_START["means"]}, fixed="weights")
    assert_allclose(refit.params["weights"], fitted.weights_, rtol=0)
    assert refit.params[name][index] == value


@pytest.mark.parametrize("fixed", [None, {"rates": [True, False]}])
def test_an_m_step_that_works_in_place_gives_the_same_fit(fixed):
    def in_place(updated, params):
        for name in params:
            params[name][:] = updated[name]
        return params

    usual, result = fit(fixed=fixed), fit(altered(Poisson, in_place), fixed=fixed)
    assert result.n_passes == usual.n_passes
    assert_array_equal(result.params["rates"], usual.params["rates"])


@pytest.mark.parametrize("kind", [mn.GaussianMixture, mn.Mixture])
def test_an_unfitted_estimator_stands_for_its_model(kind):
    unfitted, fitted = kind(3), kind(3, tol=1e-10).fit(FAITHFUL, start=FAITHFUL_START)
    assert mn.em(unfitted, FAITHFUL, FAITHFUL_START).loglik == pytest.approx(fitted.loglik_)
    assert mn.decompose(unfitted, FAITHFUL, fitted.params_).loglik == pytest.approx(fitted.loglik_)
    mn.check_model(unfitted, FAITHFUL, fitted.params_)
    assert not hasattr(unfitted, "params_")
    held = mn.em(kind(3, fixed="weights"), FAITHFUL, FAITHFUL_START)
    assert_array_equal(held.params["weights"], FAITHFUL_START["weights"])
    with pytest.raises(ValueError, match="start, which lacks: weights"):
        mn.em(kind(3, fixed="weights"), FAITHFUL)


def test_an_unfitted_hidden_markov_model_stands_for_its_model():
    fitted = mn.HMM(2, n_init=1).fit(FAITHFUL)
    assert mn.em(mn.HMM(2), FAITHFUL, fitted.params_).loglik == pytest.approx(fitted.loglik_)


def test_a_labelled_fit_is_not_used_without_its_labels():
    labels = np.where(np.arange(len(FAITHFUL)) < 20, FAITHFUL[:, 0] > 3, -1)
    fitted = mn.GaussianMixture(2, n_init=1).fit(FAITHFUL, labels=labels)
    for function in mn.infer, mn.em, mn.GaussianMixture.infer:
        with pytest.raises(ValueError, match="pass labels="):
            function(fitted, FAITHFUL)


@pytest.mark.parametrize("fixed", [["covariances"], {"covariances": [True, True]}])
def test_diagonal_covariances_are_fixed_under_either_name(fixed):
    spreads = [[0.1, 30], [0.2, 40]]
    model = mn.GaussianMixture(2, "diag", fixed=fixed, n_init=1)
    assert_array_equal(model.fit(FAITHFUL, start={"covariances": spreads}).variances_, spreads)


def pooled(updated, params):
    return updated | {"sds": np.sqrt(updated["weights"] @ updated["sds"] ** 2).repeat(2)}


@pytest.mark.parametrize(
    ("model", "fixed", "unpack"),
    [
        (BareNormal(), ["sds"], lambda w, a, b, c, d: (w, [a, b], [1, 1])),
        (BareNormal(), {"means": [False, True]}, lambda w, a, b, c, d: (w, [a, 4], [c, d])),
        (BareNormal(), {"weights": [True, False]}, lambda w, a, b, c, d: (0.5, [a, b], [c, d])),
        (altered(BareNormal, pooled), ["means"], lambda w, a, b, c, d: (w, [-1, 4], [c, c])),
    ],
)
def test_two_steps_alone_reach_the_constrained_maximum(model, fixed, unpack):
    (x, start), passes = two_normals(), []

    def loglik(v):
        share, means, sds = unpack(*v)
        params = {"weights": np.array([share, 1 - share]), "means": means, "sds": np.array(sds)}
        return model.e_step(params, x)[1]

    class Counting(type(model)):
        def e_step(self, params, x):
            passes.append(params)
            return super().e_step(params, x)

    bounds = [(0.05, 0.95), (-2, 2), (2, 5), (0.3, 3), (0.3, 3)]
    direct = minimize(lambda v: -loglik(v), [0.5, -1, 4, 1, 1], bounds=bounds, tol=1e-14)
    result = mn.em(Counting(), x, start, fixed=fixed)
    assert result.converged
    assert result.loglik == pytest.approx(-direct.fun, abs=1e-6)
    assert result.n_passes == len(passes)


def test_two_steps_alone_give_errors_with_fixed_entries_and_may_fix_them_all():
    fixed = {"rates": [True, False]}
    bare, full = (
        mn.infer(model, DEATHS, fit(model, fixed=fixed), fixed=fixed)
        for model in (BarePoisson(), Poisson())
    )
    assert_allclose(bare.se["rates"], full.se["rates"], rtol=1e-3)
    assert fit(BarePoisson(), fixed=["rates", "weights"]).loglik == loglik_at(DEATHS_START)


@pytest.mark.parametrize(
    ("fixed", "interacts"),
    [({"weights": [True, False, False]}, False), ("covariances", False), ("means", True)],
)
def test_q_is_climbed_only_where_fixed_entries_interact_with_others(fixed, interacts, monkeypatch):
    climbs, climb = [], Climber.climb
    monkeypatch.setattr(Climber, "climb", lambda *args: climbs.append(args) or climb(*args))
    mn.GaussianMixture(3, fixed=fixed).fit(FAITHFUL, start=FAITHFUL_START)
    assert bool(climbs) == interacts
