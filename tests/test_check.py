"""`check_model` finds planted bugs, names the step, and leaves right models alone."""

import pickle

import numpy as np
import pytest
from scipy.special import ive, logsumexp
from scipy.stats import multivariate_normal
from support import load
from user_models import (
    DEATHS,
    DEATHS_START,
    NORMAL_CONSTRAINTS,
    POISSON_CONSTRAINTS,
    BareNormal,
    BarePoisson,
    Poisson,
    altered,
    normal_joint,
    poisson_joint,
    poisson_update,
    two_normals,
)

import minorant as mn
from minorant.families.gaussian.family import Gaussian
from minorant.families.gaussian.structures import STRUCTURES

FAITHFUL = load("faithful").to_numpy()
SEPARATED = (np.array([0.0, 1, 2, 3, 90, 100, 110]), np.array([30.0, 40, 20, 10, 20, 30, 20]))


def fault(model, match, data=DEATHS, start=DEATHS_START, **options):
    with pytest.raises(mn.ModelError, match=match) as caught:
        mn.check_model(model, data, start, **options)
    return caught.value.step


def scaled(base, name, factors):
    return altered(base, lambda new, _: new | {name: new[name] * factors})


@pytest.mark.parametrize("base", [BarePoisson, Poisson])
@pytest.mark.parametrize("name", ["weights", "rates"])
@pytest.mark.parametrize("factors", [[1.05, 1.05], [1.05, 1], [1, 1.05]])
def test_an_output_five_percent_too_large_is_found_from_any_start(base, name, factors):
    model, rng = scaled(base, name, factors), np.random.default_rng(0)
    for _ in range(6):
        start = {"weights": rng.dirichlet([1, 1]), "rates": np.exp(rng.uniform(-3, 3, 2))}
        assert fault(model, "M-step", start=start) == "m_step"


@pytest.mark.parametrize("name", ["weights", "rates"])
def test_a_wrong_fixed_point_is_found_from_that_point_itself(name):
    model = scaled(BarePoisson, name, 1.05)
    params = {"weights": np.array([0.5, 0.5]), "rates": np.array([5.0, 150.0])}
    for _ in range(20):
        params = model.m_step(params, model.e_step(params, SEPARATED)[0])
    assert mn.em(model, SEPARATED, params).converged
    assert fault(model, name, SEPARATED, params) == "m_step"


def test_a_fault_that_starves_its_own_component_is_found():
    model = scaled(BarePoisson, "rates", [1.05, 1, 1])
    start = {"weights": [0.55, 0.44, 0.01], "rates": [28, 14, 22]}
    assert fault(model, "M-step", start=start) == "m_step"


def test_weights_that_are_biased_but_sum_to_one_are_found():
    def bias(new, _):
        weights = new["weights"] * [1.05, 1]
        return new | {"weights": weights / weights.sum()}

    start = {"weights": [0.9, 0.1], "rates": [5, 150]}
    assert fault(altered(BarePoisson, bias), "gradient.*weights", SEPARATED, start) == "m_step"


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-12, 0), (1e12, 0), (1, 1e7)])
def test_verdicts_do_not_depend_on_units(scale, offset):
    x, start = two_normals(gap=20)
    x = x * scale + offset
    start |= {"means": start["means"] * scale + offset, "sds": 3 * start["sds"] * scale}
    mn.check_model(BareNormal(), x, start)
    assert fault(scaled(BareNormal, "sds", 1.02), "sds", x, start) == "m_step"


def test_a_fall_in_q_is_named():
    model = altered(Poisson, lambda new, _: new | {"rates": new["rates"][::-1]})
    assert fault(model, "lowers Q") == "m_step"


def test_a_broken_constraint_is_named():
    assert fault(scaled(Poisson, "weights", 0.9), "'weights' sums to 0.9") == "m_step"


def test_nan_and_shapes_from_the_m_step_are_named():
    assert fault(scaled(BarePoisson, "rates", [1, np.nan]), r"rates\[1\] NaN") == "m_step"
    assert fault(scaled(BarePoisson, "rates", [[1, 1]]), "shape of 'rates'") == "m_step"
    assert fault(scaled(BarePoisson, "rates", -1), "log-likelihood is nan") == "m_step"
    assert fault(altered(BarePoisson, lambda *_: None), "must return a dict") == "m_step"


def with_e_step(base, change):
    class Changed(base):
        def e_step(self, params, data):
            return change(*super().e_step(params, data), params, data)

    return Changed()


def test_nan_from_the_e_step_is_named():
    model = with_e_step(BarePoisson, lambda s, loglik, *_: (s | {"n": np.nan}, loglik))
    assert fault(model, r"NaN in stats\['n'\]") == "e_step"
    assert fault(with_e_step(BarePoisson, lambda s, *_: (s, np.nan)), "nan") == "e_step"


def test_mutations_are_named():
    def in_place(new, params):
        params.update(new)
        return params

    class ScalesStats(BarePoisson):
        def m_step(self, params, stats):
            stats["sums"] /= stats["counts"]
            return {"weights": stats["counts"] / stats["n"], "rates": stats["sums"]}

    def sorts_data(stats, loglik, params, data):
        data[1].sort()
        return stats, loglik

    assert fault(altered(BarePoisson, in_place), r"mutates its input params\[") == "m_step"
    assert fault(ScalesStats(), r"mutates its input stats\['sums'\]") == "m_step"
    data = tuple(np.array(DEATHS))
    assert fault(with_e_step(BarePoisson, sorts_data), r"mutates.*data\[1\]", data) == "e_step"


def test_randomness_is_named():
    rng = np.random.default_rng(0)

    def noisy(stats, loglik, *_):
        return stats | {"sums": stats["sums"] + 0.01 * rng.random()}, loglik

    model = altered(BarePoisson, lambda new, _: new | {"rates": new["rates"] + rng.random() / 1e4})
    assert fault(model, "not deterministic") == "m_step"
    assert fault(with_e_step(BarePoisson, noisy), "not deterministic") == "e_step"


def test_a_posterior_that_forgets_the_weights_is_blamed_on_the_e_step():
    class Forgetful(Poisson):
        def e_step(self, params, data):
            stats, _ = super().e_step(params | {"weights": np.ones(2)}, data)
            return stats, super().e_step(params, data)[1]

    assert fault(Forgetful(), "expected_loglik disagree") == "e_step"


def test_a_log_likelihood_that_disagrees_with_log_joint_is_found():
    class Unweighted(BarePoisson):
        def log_joint(self, params, data):
            return poisson_joint(params, data[0])

    class Weighted(Unweighted):
        def row_weights(self, data):
            return data[1]

    assert fault(Unweighted(), "log_joint implies") == "e_step"
    mn.check_model(Weighted(), DEATHS, DEATHS_START)


def test_a_wrong_gradient_is_found():
    class Sloped(Poisson):
        factor = 1.0

        def expected_gradient(self, params, stats):
            in_rates = self.factor * stats["sums"] / params["rates"] - stats["counts"]
            return {"weights": stats["counts"] / params["weights"], "rates": in_rates}

    model = Sloped()
    mn.check_model(model, DEATHS, DEATHS_START)
    model.factor = 1.01
    assert fault(model, "wrong in 'rates'") == "expected_gradient"


def test_an_m_step_must_include_the_prior():
    def log_prior(params):
        return -30 * params["rates"].sum()

    def with_prior(params, stats):
        rates = stats.X @ stats.resp / (stats.counts + 30)
        return poisson_update(params, stats) | {"rates": rates}

    def model(m_step):
        options = {"m_step": m_step, "log_prior": log_prior, "sample_weight": DEATHS[1]}
        return mn.JointModel(poisson_joint, POISSON_CONSTRAINTS, **options)

    mn.check_model(model(with_prior), DEATHS[0], DEATHS_START)
    assert fault(model(poisson_update), "M-step", DEATHS[0]) == "m_step"


def test_a_prior_over_classes_must_sum_to_one():
    model = mn.JointModel(poisson_joint, m_step=poisson_update, log_latent=lambda p: p["weights"])
    assert fault(model, "sum to", DEATHS[0], sample_weight=DEATHS[1]) == "log_latent"


def test_the_error_is_a_value_error_that_pickles():
    error = pickle.loads(pickle.dumps(mn.ModelError("m_step", "is wrong")))
    assert isinstance(error, ValueError)
    assert (error.step, str(error)) == ("m_step", "The M-step (m_step) is wrong")


def test_a_limit_that_was_not_reached_is_reported():
    with pytest.warns(mn.ConvergenceWarning, match="unchecked"):
        mn.check_model(BarePoisson(), DEATHS, DEATHS_START, max_iter=3)


RIGHT_STEPS = {
    "plain": lambda new, old: new,
    "half steps": lambda new, old: {name: (new[name] + old[name]) / 2 for name in new},
    "a rate handed back": lambda new, old: new | {"rates": [old["rates"][0], new["rates"][1]]},
    "constant weights": lambda new, old: new | {"weights": DEATHS_START["weights"]},
    "a ceiling": lambda new, old: new | {"rates": np.minimum(new["rates"], 2.5)},
}


@pytest.mark.parametrize("base", [BarePoisson, Poisson])
@pytest.mark.parametrize("kind", RIGHT_STEPS)
def test_right_poisson_mixtures_pass(base, kind):
    def step(new, old):
        return {name: np.array(leaf) for name, leaf in RIGHT_STEPS[kind](new, old).items()}

    mn.check_model(altered(base, step), DEATHS, DEATHS_START)


@pytest.mark.parametrize("base", [BarePoisson, Poisson])
def test_boundaries_and_saddles_pass(base):
    zero_inflated = (np.arange(9.0), np.array([200.0, 1, 8, 20, 30, 30, 20, 10, 5]))
    mn.check_model(base(), zero_inflated, DEATHS_START)
    underdispersed = (np.arange(1.0, 4), np.array([20.0, 60, 20]))
    mn.check_model(base(), underdispersed, {"weights": [0.5, 0.5], "rates": [2, 20]})
    mn.check_model(base(), DEATHS, {"weights": [0.5, 0.5], "rates": [2, 2]})


def test_undeclared_ties_and_floors_pass():
    def tie(new, _):
        return new | {"sds": np.full(2, np.sqrt(new["weights"] @ new["sds"] ** 2))}

    x, start = two_normals()
    x = np.where(x > 2, 2 * x, x)
    mn.check_model(altered(BareNormal, tie), x, start)
    floored = altered(BareNormal, lambda new, _: new | {"sds": np.maximum(new["sds"], 1.5)})
    mn.check_model(floored, x, start | {"sds": [2, 2]})


def test_scalars_that_sum_to_one_pass():
    class Split(BarePoisson):
        def e_step(self, params, data):
            weights = np.array([params["p"], params["q"]])
            return super().e_step({"weights": weights, "rates": params["rates"]}, data)

        def m_step(self, params, stats):
            new = super().m_step(params, stats)
            return {"p": new["weights"][0], "q": new["weights"][1], "rates": new["rates"]}

    mn.check_model(Split(), DEATHS, {"p": 0.3, "q": 0.7, "rates": [1, 2.5]})


def test_undeclared_unit_vectors_pass():
    class Directions:
        def e_step(self, params, X):
            joint = 3 * X @ params["poles"].T - np.log(4 * np.pi * ive(0, 3)) - 3
            rows = logsumexp(joint, axis=1)
            return np.exp(joint - rows[:, None]).T @ X, rows.sum()

        def m_step(self, params, sums):
            return {"poles": sums / np.linalg.norm(sums, axis=1, keepdims=True)}

    angles = np.random.default_rng(0).vonmises(2 * (np.arange(200) % 2), 3)
    X = np.column_stack([np.cos(angles), np.sin(angles)])
    mn.check_model(Directions(), X, {"poles": np.eye(2)})


@pytest.mark.parametrize("bias", [1, 1.03])
def test_undeclared_covariance_matrices(bias):
    class Student:
        """A multivariate t with 4 degrees of freedom."""

        def e_step(self, params, X):
            normal = multivariate_normal(params["mean"], params["scale"])
            peak = normal.logpdf(params["mean"])
            distances = 2 * (peak - normal.logpdf(X))
            return (X, 6 / (4 + distances)), (peak - 3 * np.log1p(distances / 4)).sum()

        def m_step(self, params, stats):
            X, u = stats
            mean = u @ X / u.sum()
            return {"mean": mean, "scale": bias * (X - mean).T * u @ (X - mean) / len(X)}

    start = {"mean": [3, 70], "scale": np.diag([100, 10_000])}
    if bias == 1:
        mn.check_model(Student(), FAITHFUL, start)
    else:
        assert fault(Student(), "M-step", FAITHFUL, start) == "m_step"


def test_a_numerical_m_step_passes():
    mn.check_model(mn.JointModel(normal_joint, NORMAL_CONSTRAINTS), *two_normals())


@pytest.mark.parametrize("structure", STRUCTURES)
def test_every_gaussian_structure_passes(structure):
    X = load("iris").select_dtypes("number").to_numpy()
    model = mn.MixtureModel(Gaussian(structure), 3)
    mn.check_model(model, X, mn.em(model, X, max_iter=0).params)


@pytest.mark.parametrize(
    "options",
    [
        {"prior": True},
        {"reg_covar": 0.5},
        {"reg_covar": 0.5, "covariance_type": "VEV"},
        {"reg_covar": 0.5, "covariance_type": "diag"},
        {"fixed": "weights", "weights_init": [0.5, 0.5]},
        {"fixed": {"means": [[True, False], [False, False]]}, "means_init": [[4, 80], [2, 55]]},
    ],
)
def test_fitted_estimators_pass(options):
    fitted = mn.GaussianMixture(2, n_init=1, **options).fit(FAITHFUL)
    mn.check_model(fitted, FAITHFUL)
    mn.check_model(fitted, FAITHFUL, sample_weight=np.arange(len(FAITHFUL)) % 3)
