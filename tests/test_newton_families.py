"""The families with no closed-form M-step, and the Newton update that they share."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import expit, logit, logsumexp
from support import CASES, cases, data_of
from typer.testing import CliRunner

import minorant as mn
from minorant import families as fam
from minorant.cli.main import app
from minorant.engine.point import Evaluator
from minorant.families.choice import as_family
from minorant.families.newton import Quadratic
from minorant.params.trees import concatenate


def nbinom(mean, size):
    return stats.nbinom(size, size / (size + mean))


class Inflated:
    def __init__(self, base, extra):
        self.base, self.extra = base, extra

    def logpmf(self, x):
        return np.log(self.extra * (x == 0) + (1 - self.extra) * self.base.pmf(x))

    def rvs(self, n, random_state):
        return self.base.rvs(n, random_state) * (random_state.random(n) > self.extra)


def gumbel(x, mode, width):
    z = (x - mode) / width
    return -z - np.exp(-z) - np.log(width)


GUMBEL = fam.Custom(gumbel, {"mode": 1.0, "width": 3.0}, {"width": mn.Positive()})

# A family, SciPy's distribution from positive numbers, and those of two components.
SAMPLES = {
    "student_t": ("student_t", lambda m, s, df: stats.t(df, m, s), [[3, 1, 3], [12, 2, 5]]),
    "gamma": ("gamma", lambda k, s: stats.gamma(k, scale=s), [[2, 1], [30, 0.4]]),
    "weibull": ("weibull", lambda k, s: stats.weibull_min(k, scale=s), [[0.9, 2], [5, 12]]),
    "beta": ("beta", stats.beta, [[2, 9], [12, 4]]),
    "von_mises": ("von_mises", lambda m, k: stats.vonmises(k, m), [[3.1, 5], [0.8, 9]]),
    "negative_binomial": ("negative_binomial", nbinom, [[3, 2], [40, 12]]),
    "zero_inflated": (
        "zero_inflated",
        lambda rate, odds: Inflated(stats.poisson(rate), odds / (1 + odds)),
        [[3, 0.5], [14, 0.2]],
    ),
    "from scipy": (fam.Custom(stats.fisk), lambda c, s: stats.fisk(c, scale=s), [[4, 1], [7, 6]]),
    "from a function": (GUMBEL, stats.gumbel_r, [[2, 1], [11, 2]]),
}
CLASSES = np.arange(500) >= 300
NAMED = [name for name, (family, *_) in SAMPLES.items() if isinstance(family, str)]


def sample_of(name, n_columns=1):
    _, distribution, truth = SAMPLES[name]
    rng = np.random.default_rng(0)
    shapes = (300, n_columns), (200, n_columns)
    pairs = zip(truth, shapes, strict=True)
    return np.vstack([distribution(*own).rvs(n, random_state=rng) for own, n in pairs]) * 1.0


def direct_loglik(name, x):
    """As a function of the logit of the first weight and the logs of the other parameters."""

    def loglik(free):
        each = [SAMPLES[name][1](*own) for own in np.exp(free[1:]).reshape(2, -1)]
        logs = [own.logpmf(x) if hasattr(own, "logpmf") else own.logpdf(x) for own in each]
        return logsumexp(logs, axis=0, b=expit([[free[0]], [-free[0]]])).sum()

    return loglik


# The Newton update.


def test_a_newton_step_is_exact_on_a_quadratic_and_free_of_units():
    rng = np.random.default_rng(0)
    roots, units = rng.normal(size=(5, 3, 6)), np.array([1e-6, 1, 1e7])
    gradient, hessian = 0.1 * rng.normal(size=(5, 3)), -roots @ roots.mT
    local = Quadratic.of(np.zeros((5, 3)), gradient, hessian)
    assert_allclose(local.step, -np.linalg.solve(hessian, gradient[..., None])[..., 0])
    for steep in 1, 1e4:
        plain = Quadratic.of(local.at, steep * gradient, hessian)
        scaled = Quadratic.of(
            local.at, steep * gradient * units, hessian * np.outer(units, units), np.diag(units**2)
        )
        assert_allclose(scaled.step * units, plain.step, rtol=1e-9)


def test_a_newton_step_climbs_and_is_bounded_whatever_the_hessian():
    rng = np.random.default_rng(0)
    gradient, hessian = rng.normal(size=(200, 3)), rng.normal(size=(200, 3, 3))
    hessian = (hessian + hessian.mT) * 10.0 ** rng.integers(-20, 3, (200, 1, 1))
    hessian[0], hessian[1, 0, 0] = 0.0, np.nan
    local = Quadratic.of(np.zeros((200, 3)), gradient, hessian)
    assert_array_equal(local.step[1], 0)
    assert np.delete((local.step * gradient).sum(axis=1), 1).min() > 0
    assert np.linalg.norm(local.step, axis=1).max() < 2.001 * np.sqrt(3)
    assert_allclose(local.slope(local.peak), 0, atol=1e-9)


def test_on_a_bound_the_other_coordinates_still_reach_their_best():
    local = Quadratic.of(np.zeros(2), np.array([1.0, 0.5]), -np.array([[2.0, 1], [1, 2]]))
    assert_allclose(local.peak_within(-np.inf, np.array([0, np.inf])), [0, 0.25])
    assert_allclose(local.peak_within(-np.inf, 0.25), local.step / 2, atol=1e-12)


def test_in_a_stack_only_the_runner_that_overshoots_is_halved():
    x = stats.weibull_min(3).rvs(200, random_state=0)
    model, data = mn.MixtureModel(fam.Weibull(), 1).bind(x)
    evaluator = Evaluator(model, data)
    starts = [
        {"weights": np.ones(1), "shapes": np.array([[shape]]), "scales": np.array([[scale]])}
        for shape, scale in [(2.0, 2.0), (8.0, 0.3)]
    ]
    here = evaluator.at(concatenate(starts))
    whole = evaluator.at(here.image)
    assert whole.loglik > here.loglik  # the sum hides the fall
    assert whole.stats.logliks[0] < here.stats.logliks[0]
    there = evaluator.step_from(here)
    assert (there.stats.logliks > here.stats.logliks).all()
    assert_array_equal(there.params["shapes"][1], whole.params["shapes"][1])
    alone = evaluator.step_from(evaluator.at(starts[0]))
    assert_allclose(there.params["shapes"][0], alone.params["shapes"][0])


def test_a_fall_that_halving_cannot_cure_is_an_error():
    class Faulty(fam.StudentT):
        def update(self, stats):
            return super().update(stats) | {"means": stats.at["means"] + 1}

    start = {"weights": [1.0], "means": [[3.0]], "covariances": [[[1.0]]], "df": [4.0]}
    with pytest.raises(mn.AscentError):
        mn.em(mn.MixtureModel(Faulty(), 1), sample_of("student_t")[:300], start)


# Independent answers.


@pytest.mark.parametrize("case", cases("multivariate_t"))
def test_the_t_matches_the_reference(case):
    df = None if case["df"] == "free" else case["df"]
    model, expected = mn.Mixture(1, fam.StudentT(df)).fit(data_of(case)), case["params"]
    assert model.loglik_ == pytest.approx(case["loglik"], abs=1e-3)
    assert model.n_parameters_ == case["n_params"]
    assert_allclose(model.means_[0], expected["location"], rtol=2e-3)
    assert_allclose(model.covariances_[0], expected["scale"], rtol=5e-3)
    assert_allclose(model.params_.get("df", df), expected["df"], rtol=2e-3)


def test_the_zero_inflated_poisson_matches_the_reference():
    case = CASES["zip_biochemists"]
    model = mn.Mixture(1, fam.ZeroInflated("poisson")).fit(X := data_of(case))
    assert model.loglik_ == pytest.approx(case["loglik"], abs=1e-3)
    assert model.n_parameters_ == case["n_params"]
    rate, extra, se = model.rates_[0], model.zero_probs_[0], model.infer(X).se
    assert_allclose(np.log(rate), case["params"]["count_coef"], rtol=1e-3)
    assert_allclose(logit(extra), case["params"]["zero_coef"], rtol=1e-3)
    assert_allclose(se["rates"][0] / rate, case["se"]["count_coef"], rtol=0.02)
    assert_allclose(se["zero_probs"][0] / (extra - extra**2), case["se"]["zero_coef"], rtol=0.02)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_default_fit_and_its_errors_match_direct_maximisation(name):
    (family, _, truth), x = SAMPLES[name], sample_of(name)
    loglik = direct_loglik(name, x[:, 0])
    best = optimize.minimize(lambda free: -loglik(free), np.append(0.4, np.log(truth)), tol=1e-3)
    model = mn.Mixture(2, family).fit(x)
    assert model.converged_
    assert model.loglik_ == pytest.approx(-best.fun, abs=1e-3)
    if name != "zero_inflated":  # in one column, extra zeros could belong to either component
        hessian = optimize.approx_fprime(
            best.x, lambda v: optimize.approx_fprime(v, loglik, 1e-5), 1e-4
        )
        expected = np.sqrt(np.linalg.inv(-hessian)[0, 0]) * np.prod(expit([best.x[0], -best.x[0]]))
        assert_allclose(model.infer(x).se["weights"], expected, rtol=0.02)


def test_the_t_shrugs_off_an_outlier():
    x = np.append(np.random.default_rng(0).normal(size=200), 1000)
    assert abs(mn.Mixture(1, fam.StudentT(3)).fit(x).means_.item()) < 0.1


@pytest.mark.parametrize(
    ("family", "limit", "draw"),
    [
        ("student_t", "gaussian", lambda rng: rng.random((2000, 2))),
        ("negative_binomial", "poisson", lambda rng: rng.binomial(20, 0.4, 2000)),
    ],
)
def test_a_parameter_that_runs_to_infinity_gets_there_quickly(family, limit, draw):
    X = draw(np.random.default_rng(0))
    model = mn.Mixture(1, family).fit(X, start=np.zeros(len(X), int))
    assert model.converged_
    assert model.n_iter_ < 40
    assert model.loglik_ == pytest.approx(mn.Mixture(1, limit).fit(X).loglik_, abs=1e-4)
    with pytest.warns(mn.IdentifiabilityWarning, match=r"boundary.*: (df|sizes)\[0"):
        errors = model.infer(X).se
    variances = X.mean() if limit == "poisson" else X.var(axis=0)
    assert_allclose(errors["means"].ravel(), np.sqrt(variances / len(X)), rtol=1e-3)


# The rest of the library.


@pytest.mark.parametrize("name", SAMPLES)
def test_the_model_check_passes_and_entries_can_be_held(name):
    family, X = SAMPLES[name][0], sample_of(name, n_columns=2)[::3]
    model, data = mn.MixtureModel(as_family(family), 2).bind(X)
    start = model.start(data, np.random.default_rng(0))
    mn.check_model(model, data, start)

    held = list(start)[-1]
    fit = mn.Mixture(2, family, fixed=[held]).fit(X, start=start)
    assert_array_equal(fit.params_[held], start[held])
    assert fit.converged_
    gradient = model.expected_gradient(fit.params_, model.e_step(fit.params_, data)[0])
    for entry in set(start) - {held, "weights"}:
        assert abs(gradient[entry] * fit.params_[entry]).max() < 0.3


@pytest.mark.parametrize("name", NAMED)
def test_the_command_selects_two_components(name, tmp_path):
    pd.DataFrame(sample_of(name, n_columns=2)[::2]).add_prefix("x").to_csv(
        path := tmp_path / "rows.csv", index=False
    )
    result = CliRunner().invoke(app, ["fit", str(path), "-k", "1:3", "--family", name, "--json"])
    assert json.loads(result.stdout)["n_components"] == 2


@pytest.mark.parametrize("name", ["student_t", "gamma", "weibull", "from scipy"])
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_units_change_nothing(name, unit):
    x = sample_of(name)
    plain, scaled = (mn.Mixture(2, SAMPLES[name][0]).fit(x * u, start=CLASSES) for u in (1, unit))
    assert scaled.loglik_ + len(x) * np.log(unit) == pytest.approx(plain.loglik_, abs=1e-4)


@pytest.mark.parametrize("name", sorted(set(SAMPLES) - {"negative_binomial", "zero_inflated"}))
def test_a_collapse_onto_ties_is_stopped_and_reported(name):
    x = np.append(sample_of(name)[:100], np.full(30, 0.7))
    with pytest.warns(mn.DegeneracyWarning, match=r"on 3\d .*rows .* has collapsed"):
        model = mn.Mixture(2, SAMPLES[name][0]).fit(x, start=x == 0.7)
    assert np.isfinite(model.loglik_)


def test_outliers_beside_missing_cells_leave_the_t_its_digits():
    X = np.array([[1e12, np.nan], [0.5, np.nan], [0.5, 1.0]])
    params = {"weights": [1.0], "means": [[0, 0]], "covariances": [[[1, 0.5], [0.5, 2]]], "df": [3]}
    scores = mn.Mixture.from_params(params, family="student_t").score_samples(X)
    assert_allclose(scores[:2], stats.t(3).logpdf(X[:2, 0]), rtol=1e-12)


def test_the_t_takes_structures_and_sets_collinear_columns_aside():
    X = sample_of("student_t", n_columns=2)
    tied = mn.Mixture(2, "student_t", covariance_type="tied").fit(X)
    assert_array_equal(*tied.covariances_)
    with pytest.warns(UserWarning, match="collinear"):
        wider = mn.Mixture(2, fam.StudentT(covariance="tied")).fit(np.c_[X, X.sum(axis=1)])
    assert wider.loglik_ == pytest.approx(tied.loglik_, abs=1e-4)
    assert wider.n_parameters_ == tied.n_parameters_ == 10


def test_angles_come_back_in_the_range_that_they_were_given_in():
    angles = np.random.default_rng(0).vonmises(-2, 5, 300)
    signed, unsigned = (mn.Mixture(1, "von_mises").fit(x) for x in (angles, angles % (2 * np.pi)))
    assert signed.means_ == pytest.approx(-2, abs=0.1)
    assert_allclose(unsigned.means_, signed.means_ + 2 * np.pi)


def test_a_frozen_or_discrete_scipy_distribution_makes_a_family():
    x, counts = sample_of("student_t"), sample_of("negative_binomial")
    for X, custom, built_in in [
        (x, stats.t(4), fam.StudentT(4)),
        (counts, stats.poisson, "poisson"),
    ]:
        ours, theirs = (
            mn.Mixture(2, f).fit(X, start=CLASSES) for f in (fam.Custom(custom), built_in)
        )
        assert ours.loglik_ == pytest.approx(theirs.loglik_, abs=1e-4)
        assert ours.n_parameters_ == theirs.n_parameters_
        assert pickle.loads(pickle.dumps(ours)).score(X) == ours.score(X)


def test_a_density_with_a_corner_reaches_its_maximum_in_few_passes():
    x = np.random.default_rng(0).laplace(3, 2, 201)
    model = mn.Mixture(1, fam.Custom(stats.laplace)).fit(x)
    assert model.result_.n_passes < 50
    assert model.loc_.item() == pytest.approx(np.median(x), abs=1e-4)
    assert model.scale_.item() == pytest.approx(abs(x - np.median(x)).mean(), rel=1e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fam.StudentT(0), "df must be None or a finite number above 0"),
        (lambda: fam.ZeroInflated("gamma"), "ZeroInflated takes a Poisson"),
        (lambda: fam.Custom(gumbel), "a function and start="),
        (lambda: fam.Custom(stats.genextreme), "the support of genextreme depends on 'c'"),
        (lambda: fam.Custom(stats.norm, {"mu": 0}), "'mu' is none of the parameters"),
        (lambda: fam.Custom(stats.fisk), r"row 1, column 0 holds -1: it must lie in \(0, inf\)"),
        (lambda: fam.Custom(lambda x, a: np.log(a * x), {"a": 1}), "row 1, column 0 holds -1"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        mn.Mixture(1, make()).fit([2.0, -1.0, 3.0])


@pytest.mark.parametrize(
    ("family", "limit"),
    [
        ("gamma", r"shape has reached 1e\+08"),
        ("beta", r"alpha or beta has reached 1e\+08"),
        ("von_mises", r"concentration has reached 1e\+08"),
        ("weibull", r"shape has reached 1e\+04"),
    ],
)
def test_a_shape_at_its_limit_is_reported(family, limit):
    X = np.random.default_rng(0).normal(0.5, 1e-7, 100)
    with pytest.warns(mn.DegeneracyWarning, match=f"too narrow for this family: its {limit}"):
        assert not mn.Mixture(1, family).fit(X).converged_


def test_degrees_of_freedom_at_their_limit_are_reported():
    X = np.random.default_rng(0).standard_t(0.06, 300)
    with pytest.warns(mn.DegeneracyWarning, match=r"its df has reached the limit of 0\.1"):
        mn.Mixture(1, "student_t").fit(X)
