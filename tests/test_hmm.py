"""Fitting hidden Markov models: reference fits, hard inputs, and what follows from a fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import norm, poisson
from support import DATA, cases, load

import minorant as mn
from minorant import families as fam
from minorant.models.hmm.coarse import coarse_start
from minorant.params.trees import leaves

BEST = -3212.56
PARAMS = {
    "startprob": [0.5, 0.5],
    "transmat": [[0.9, 0.1], [0.2, 0.8]],
    "means": [0, 3],
    "variances": [1, 4],
}


def regimes(n=2000):
    """A series of two regimes, and its states."""
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random(n) < 0.05) % 2
    return rng.normal(size=n) + 3 * states, states


X, STATES = regimes()


def assert_same_fit(one, other, tolerance=1e-4):
    for path, leaf in leaves(one.params_).items():
        assert_allclose(leaf, leaves(other.params_)[path], atol=tolerance)


def reference_fit(case):
    groups = case.get("sequence")
    frame = pd.read_csv(DATA / case["data"])[[*case["columns"], *filter(None, [groups])]]
    return mn.HMM(case["k"], case["family"]).fit(frame, groups=groups), frame


@pytest.mark.parametrize("case", cases("hmm"))
def test_default_fits_reach_the_reference(case):
    model, _ = reference_fit(case)
    assert model.converged_
    assert model.loglik_ == pytest.approx(case["loglik"], abs=1e-3)
    assert model.n_parameters_ == case["n_params"]


@pytest.mark.parametrize("case", cases("hmm", lambda case: "se" in case))
def test_standard_errors_match_the_reference(case):
    model, frame = reference_fit(case)
    with pytest.warns(mn.IdentifiabilityWarning, match="boundary.*startprob"):
        se, expected = mn.infer(model, frame).se, case["se"]
    assert_allclose(se["transmat"], expected["transition"], rtol=0.02)
    entry = "rates" if "rates" in expected else "means"
    assert_allclose(se[entry].ravel(), expected[entry], rtol=0.02)
    if "sd" in expected:
        of_sd = se["covariances"] / (2 * np.sqrt(model.covariances_))
        assert_allclose(of_sd.ravel(), expected["sd"], rtol=0.02)


def test_every_seed_finds_the_maximum_and_numbers_its_states_alike():
    first, *others = (mn.HMM(2, random_state=seed).fit(X) for seed in range(8))
    assert first.loglik_ == pytest.approx(BEST, abs=0.01)
    assert first.means_[0] < first.means_[1]
    for other in others:
        assert_same_fit(first, other)


def test_the_iteration_limit_is_not_convergence():
    with pytest.warns(mn.ConvergenceWarning):
        assert not mn.HMM(2, max_iter=2).fit(X).converged_


@pytest.mark.parametrize(("scale", "offset"), [(1e-3, 0), (3e-3, 0), (1, 1e9)])
def test_units_and_offsets_change_nothing(scale, offset):
    model = mn.HMM(2).fit(X * scale + offset)
    assert model.loglik_ + len(X) * np.log(scale) == pytest.approx(BEST, abs=0.01)
    assert_allclose((model.means_.ravel() - offset) / scale, [-0.02, 3.02], atol=0.01)
    assert np.diff(model.result_.trace.loglik).min() > -1e-9 * abs(model.loglik_)


def test_sequences_of_one_step_inform_the_start():
    model = mn.HMM(2).fit(X, lengths=[1] * 10 + [1990])
    firsts = model.predict_proba(X, [1] * 10 + [1990])[:11]
    assert_allclose(model.startprob_, firsts.mean(axis=0), atol=1e-3)


def test_single_steps_alone_give_a_mixture():
    with pytest.warns(mn.IdentifiabilityWarning, match="transitions are not estimated"):
        model = mn.HMM(2).fit(X[:200], lengths=[1] * 200)
    assert model.loglik_ == pytest.approx(mn.Mixture(2).fit(X[:200]).loglik_, abs=1e-4)
    assert_allclose(model.transmat_.sum(axis=1), 1)


@pytest.mark.filterwarnings("ignore::minorant.DegeneracyWarning")
def test_an_unreachable_state_keeps_its_parameters_and_is_reported():
    transmat = [[0.9, 0.1, 0], [0.1, 0.9, 0], [0.3, 0.3, 0.4]]
    start = {"startprob": [0.5, 0.5, 0], "transmat": transmat, "means": [0, 3, 9]}
    with pytest.warns(mn.IdentifiabilityWarning, match="State 2 is never visited"):
        model = mn.HMM(3).fit(X, start=start | {"variances": [1, 1, 2]})
    assert model.loglik_ == pytest.approx(BEST, abs=0.01)
    assert_allclose([*model.means_[2], *model.covariances_[2, 0]], [9, 2])
    assert_allclose(model.transmat_[2], transmat[2])


@pytest.mark.parametrize("more", [{}, {"means": [0, 3, 6], "variances": [1, 1, 1]}])
def test_structural_zeros_stay_and_are_no_parameters(more):
    x = np.random.default_rng(0).normal(size=300) + np.repeat([0, 3, 6], 100)
    transmat = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
    model = mn.HMM(3).fit(x, start={"startprob": [1, 0, 0], "transmat": transmat} | more)
    assert_array_equal(model.transmat_ == 0, transmat == 0)
    assert model.loglik_ == pytest.approx(-439.242, abs=1e-3)
    assert model.bic(x) == pytest.approx(2 * 439.242 + 8 * np.log(300), abs=0.01)
    assert model.infer(x).se["transmat"][0, 1] == pytest.approx(0.01, rel=0.05)
    assert_allclose(model.stationary_, [0, 0, 1], atol=1e-12)
    assert_allclose(model.dwell_times_, [100, 100, np.inf], rtol=0.02)


def test_a_start_with_a_row_of_zeros_is_refused():
    with pytest.raises(ValueError, match="'transmat' sums to 0"):
        mn.HMM(2).fit(X, start={"transmat": [[0, 0], [0.5, 0.5]]})


def test_a_fit_makes_no_zeros_of_its_own():
    x = np.repeat([0.0, 100.0], 50) + np.random.default_rng(0).normal(size=100)
    model = mn.HMM(2).fit(x)
    assert np.isfinite(model.score(x[::-1]))
    assert mn.HMM(2).fit(x, start=model).n_parameters_ == model.n_parameters_ == 7


def test_missing_steps_keep_their_transitions():
    x = np.full(4000, np.nan)
    x[::2] = X
    model, whole = mn.HMM(2).fit(x), mn.HMM(2).fit(X)
    assert model.loglik_ == pytest.approx(whole.loglik_, abs=1e-4)
    assert_allclose(model.transmat_ @ model.transmat_, whole.transmat_, atol=1e-4)


def test_imputation_uses_the_neighbouring_steps():
    gaps = np.random.default_rng(1).random(2000) < 0.25
    model = mn.HMM(2).fit(x := np.where(gaps, np.nan, X))
    filled = model.impute(x)
    assert_allclose(np.diag(model.transmat_), 0.95, atol=0.02)
    assert_array_equal(filled[~gaps], X[~gaps])
    assert_allclose(filled[gaps], (model.predict_proba(x) @ model.means_)[gaps, 0])


def test_a_state_on_one_outlier_is_named():
    x = np.append(np.random.default_rng(0).normal(size=100), 80)
    with pytest.warns(mn.IdentifiabilityWarning, match="State 1 has only"):
        model = mn.HMM(2).fit(x)
    assert_array_equal(model.predict(x)[1:], x[1:] == 80)


def test_regimes_that_differ_only_in_variance():
    x = np.random.default_rng(2).normal(size=2000) * (1 + 1.5 * STATES)
    assert_allclose(np.sort(mn.HMM(2).fit(x).covariances_.ravel()), [1, 6.25], rtol=0.15)


@pytest.mark.parametrize("stray", [-1, 0.5, 3, 1e300])
def test_a_symbol_outside_a_run_of_codes_is_refused(stray):
    model = mn.HMM(1, "categorical").fit([0, 1, 2, 1])
    with pytest.raises(ValueError, match="row 1"):
        model.score([0, stray, 2])


def test_states_can_outnumber_the_symbols():
    model = mn.HMM(3, "categorical").fit(np.tile([0, 0, 1], 40))
    assert model.loglik_ == pytest.approx(0, abs=1e-3)


def test_a_brief_regime_in_a_long_series_is_found():
    x, states = regimes(30_000)
    x[11_111:11_161] += 30 - 3 * states[11_111:11_161]
    assert_allclose(mn.HMM(3).fit(x).means_.ravel(), [0, 3, 30], atol=0.4)


def faint_regimes(n):
    slow = {"transmat": [[0.9998, 0.0002], [0.0002, 0.9998]], "means": [0, 0.15]}
    truth = mn.HMM.from_params(PARAMS | slow | {"variances": [1, 1]})
    return truth.sample(n, random_state=1)[0], truth


def test_faint_regimes_that_only_the_whole_series_shows_are_found():
    x, truth = faint_regimes(200_000)
    assert mn.HMM(2).fit(x).score(x) > truth.score(x)


def test_windows_follow_sequences_whose_rows_are_interleaved():
    x, truth = faint_regimes(60_000)
    model, rows = truth.bind(np.hstack(np.split(x, 2)).ravel(), groups=np.arange(len(x)) % 2)
    start = coarse_start(model, rows, np.random.default_rng(0))
    assert_allclose(np.sort(start["means"].ravel()), [0, 0.15], atol=0.03)


def mixed_frame(n):
    rng, (x, states) = np.random.default_rng(3), regimes(n)
    frame = pd.DataFrame(
        {"x": x, "y": x + rng.normal(size=n), "count": rng.poisson(2 + 5 * states)}
    )
    frame["word"] = np.where(rng.random(n) < 0.2 + 0.6 * states, "yes", "no")
    return frame.mask(rng.random(frame.shape) < 0.1)


@pytest.mark.parametrize("lengths", [None, [20_000, *[10] * 1000]])
def test_threads_change_no_bit(lengths):
    frame, family = mixed_frame(30_000), {"count": "poisson"}
    start = mn.HMM(2, family, n_init=1).fit(frame[:300])
    one, three = (
        mn.HMM(2, family, n_jobs=n_jobs).fit(frame, lengths=lengths, start=start)
        for n_jobs in (1, 3)
    )
    assert_same_fit(one, three, tolerance=0)
    assert one.loglik_ == three.loglik_
    assert_allclose(one.params_["families"]["count"]["rates"].ravel(), [2, 7], atol=0.1)
    assert_allclose(one.params_["families"]["gaussian"]["means"], [[0, 0], [3, 3]], atol=0.05)


def driven(n=3000):
    """The chance to leave either state rises with z."""
    rng = np.random.default_rng(4)
    z = rng.normal(size=n)
    states = np.cumsum(rng.random(n) < expit(-2 + z)) % 2
    return pd.DataFrame({"x": rng.normal(size=n) + 4 * states, "z": z})


@pytest.mark.filterwarnings("ignore:On the boundary")
def test_covariates_on_the_transitions():
    model = mn.HMM(2, covariates=["z"]).fit(frame := driven())
    errors = model.infer(frame).se["transition_coef"][:, 1]
    assert (abs(model.transition_coef_[:, 1] - [[-2, 1], [2, -1]]) < 3 * errors).all()
    assert errors.max() < 0.15
    assert model.n_parameters_ == 9
    assert model.predictors_["transition_coef"] == ["Intercept", "z"]
    moved = mn.HMM(2, covariates="z", n_init=1).fit(frame.assign(z=1e3 * frame.z + 1e6))
    assert moved.loglik_ == pytest.approx(model.loglik_, abs=1e-4)
    calm, wild = (model.forecast(frame, given=pd.DataFrame({"z": [z]})) for z in (-9, 9))
    assert_allclose(calm.probabilities, wild.probabilities[:, ::-1], atol=0.01)
    with pytest.raises(ValueError, match=r"takes \['z'\] as given"):
        model.forecast(frame)


def test_a_switching_regression():
    rng = np.random.default_rng(5)
    x = rng.normal(size=2000)
    frame = pd.DataFrame({"x": x, "y": 1 + np.where(STATES, 2, -1) * x + rng.normal(size=2000) / 2})
    model = mn.HMM(2, fam.Regression("y ~ x")).fit(frame)
    assert_allclose(np.sort(model.coef_[:, 1]), [-1, 2], atol=0.05)
    assert_allclose(np.diag(model.transmat_), 0.95, atol=0.02)
    drawn, states = model.sample(given=frame[["x"]], random_state=0)
    assert (np.diff(states) != 0).mean() == pytest.approx(0.05, abs=0.02)
    assert drawn.shape == (2000, 2)


@pytest.mark.parametrize(
    ("options", "data"),
    [
        ({}, X[:300]),
        ({"family": {"count": "poisson"}}, mixed_frame(300)[["x", "count"]]),
        ({"covariates": "z"}, driven(300)),
        ({"family": "weibull"}, np.exp(X[:300] / 3)),
    ],
)
def test_the_steps_obey_the_rules_of_em(options, data):
    with pytest.warns(mn.ConvergenceWarning):
        model = mn.HMM(2, n_init=1, max_iter=1, **options).fit(data)
    mn.check_model(model, data)


def test_fixed_entries_stay():
    model = mn.HMM(2, fixed="transmat", n_init=2).fit(X, start={"transmat": PARAMS["transmat"]})
    assert_array_equal(model.transmat_, PARAMS["transmat"])
    assert model.n_parameters_ == 5
    assert_allclose(np.sort(model.means_.ravel()), [0, 3], atol=0.1)


def test_known_states_give_the_counted_moves():
    model = mn.HMM(2).fit(X, labels=1 - STATES)
    moves = pd.crosstab(1 - STATES[:-1], 1 - STATES[1:], normalize="index")
    assert_allclose(model.transmat_, moves)


def test_a_sample_follows_the_chain():
    model = mn.HMM.from_params(PARAMS)
    drawn, states = model.sample(50_000, random_state=0)
    moves = pd.crosstab(states[:-1], states[1:], normalize="index")
    assert_allclose(moves, PARAMS["transmat"], atol=0.01)
    assert_allclose([drawn[states == 1].mean(), drawn[states == 1].std()], [3, 2], atol=0.05)
    assert_allclose(model.stationary_, [2 / 3, 1 / 3])
    assert_allclose(model.dwell_times_, [10, 5])


def test_each_sampled_sequence_starts_afresh():
    model = mn.HMM.from_params(PARAMS | {"startprob": [1, 0], "transmat": [[0, 1], [0, 1]]})
    assert model.sample(lengths=[3, 2])[1].tolist() == [0, 1, 1, 0, 1]


def test_a_forecast_agrees_with_the_formulas():
    model = mn.HMM.from_params(PARAMS)
    ahead = model.forecast(X[:50], 3)
    expected = [
        model.filter(X[:50])[-1] @ np.linalg.matrix_power(model.transmat_, h) for h in (1, 2, 3)
    ]
    assert_allclose(ahead.probabilities, expected)
    assert_allclose(ahead.mean, expected @ model.means_)
    upper = brentq(lambda q: expected[2] @ norm.cdf(q, [0, 3], [1, 2]) - 0.95, -9, 20)
    assert ahead.quantiles[0.95][2, 0] == pytest.approx(upper, abs=0.05)


def test_a_forecast_of_counts():
    model = mn.HMM(2, "poisson").fit(counts := load("earthquakes")["count"])
    ahead, values = model.forecast(counts, quantiles=[0.5]), np.arange(60)
    cdf = ahead.probabilities[0] @ poisson.cdf(values, model.rates_)
    assert ahead.quantiles[0.5][0, 0] == values[cdf >= 0.5][0]


def test_a_fit_can_be_pickled_rebuilt_and_summarized():
    model = mn.HMM(2).fit(X)
    for copy in pickle.loads(pickle.dumps(model)), mn.HMM.from_params(model.params_):
        assert copy.score(X) * len(X) == pytest.approx(model.loglik_, abs=1e-8)
        assert "Hidden Markov model of 2 states" in copy.summary()
    assert f"{model.dwell_times_[0]:.2f}" in model.summary()


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
def test_selection_finds_the_number_of_states(criterion):
    options = {"lengths": [50] * 12, "criterion": criterion, "n_folds": 2}
    chosen = mn.select(mn.HMM(n_init=2), X[:600], n_components=[1, 2, 4], **options)
    assert chosen.best.n_components == 2
    assert chosen.best.score(X[:600], lengths=[50] * 12) * 600 == pytest.approx(chosen.best.loglik_)


def test_folds_and_resamples_never_cut_a_sequence():
    with pytest.raises(ValueError, match=r"n_folds.*number of sequences, 1"):
        mn.select(mn.HMM(), X, n_components=[1, 2], criterion="heldout")
    with pytest.raises(ValueError, match="draws whole sequences"):
        mn.HMM(2).fit(X).infer(X, kind="bootstrap")
    with pytest.raises(ValueError, match="takes its rows as independent"):
        mn.select(mn.Mixture(), X, lengths=[2000])


def test_the_bootstrap_agrees_with_the_observed_information():
    model = mn.HMM(2).fit(X, lengths=(lengths := [50] * 40))
    observed, drawn = (
        model.infer(X, kind=kind, lengths=lengths, n_boot=60).se
        for kind in ("observed", "bootstrap")
    )
    assert_allclose(drawn["transmat"], observed["transmat"], rtol=0.35)


def test_the_likelihood_ratio_test_sees_a_second_state():
    test = mn.bootstrap_lrt(mn.HMM(1, n_init=1), X[:200], lengths=[100, 100], n_boot=4)
    assert test.statistic > 5 * test.replicates.max() > 0
