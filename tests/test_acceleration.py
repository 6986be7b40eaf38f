"""Leaps save passes and never cost likelihood, and a run stops only when little is left to gain."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import poisson
from support import load

import minorant as mn
from minorant.families.gaussian.structures import STRUCTURES

DEATHS = tuple(load("deaths").to_numpy(float).T)
DEATHS_START = {"weights": [0.3, 0.7], "rates": [1.0, 2.5]}
accelerated_or_not = pytest.mark.parametrize("accelerate", [True, False])
declared_or_not = pytest.mark.parametrize("declared", [True, False])


class PoissonMixture:
    """Takes no log of the weights, so it runs on negative ones. Keeps every point that it sees."""

    def __init__(self, declared=False):
        self.constraints = {"weights": mn.Simplex(), "rates": mn.Positive()} if declared else {}
        self.seen = []

    def e_step(self, params, data):
        self.seen.append(params)
        values, counts = data
        joint = params["weights"] * poisson.pmf(values[:, None], params["rates"])
        total = joint.sum(axis=1)
        return (values, joint * (counts / total)[:, None]), counts @ np.log(total)

    def m_step(self, params, stats):
        values, expected = stats
        sizes = expected.sum(axis=0)
        return {"weights": sizes / sizes.sum(), "rates": values @ expected / sizes}


class Bowl:
    """L = top − ½ Σ μ·(x/units − offset)². A step covers the share μ of the way to the top."""

    def __init__(self, shares, top=-1000.0, units=1.0, offset=0.0):
        self.shares, self.top, self.units, self.offset = np.array(shares), top, units, offset

    def start_with(self, gaps):
        """The point at which each direction has that much to gain."""
        return {"x": (self.offset + np.sqrt(2 * np.array(gaps) / self.shares)) * self.units}

    def e_step(self, params, data):
        errors = params["x"] / self.units - self.offset
        return errors, self.top - self.shares @ errors**2 / 2

    def m_step(self, params, errors):
        return {"x": (self.offset + (1 - self.shares) * errors) * self.units}


def overlapping(seed, d=3, n=500):
    """Rows of three overlapping clusters, and a partition to start from."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) + rng.normal(size=(3, d))[rng.integers(3, size=n)]
    return X, np.digitize(X[:, 0], np.quantile(X[:, 0], [1 / 3, 2 / 3]))


@declared_or_not
def test_the_death_notices_take_at_most_50_passes(declared):
    model = PoissonMixture(declared)
    result = mn.em(model, DEATHS, DEATHS_START)
    assert result.n_passes == len(model.seen) <= 50
    assert result.loglik == pytest.approx(-1989.945860, abs=1e-6)
    assert result.params["weights"][0] == pytest.approx(0.3598854, abs=1e-5)
    assert result.params["rates"] == pytest.approx([1.256095, 2.663404], abs=1e-5)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_every_covariance_structure_is_accelerated_to_its_maximum(structure):
    X, partition = overlapping(1)
    fit = mn.GaussianMixture(3, structure).fit(X, start=partition)
    further = mn.GaussianMixture(3, structure, tol=1e-9, accelerate=False).fit(X, start=fit)
    assert fit.result_.n_passes < 150
    assert further.loglik_ == pytest.approx(fit.loglik_, abs=1e-6)
    assert fit.result_.trace.accelerated.any()


def test_a_constant_column_does_not_hinder_leaps():
    X, partition = overlapping(1)
    fit = mn.GaussianMixture(3, "VEV").fit(X, start=partition)
    with pytest.warns(mn.DataWarning):
        wider = mn.GaussianMixture(3, "VEV").fit(np.c_[X, np.ones(len(X))], start=partition)
    assert wider.loglik_ == pytest.approx(fit.loglik_, abs=1e-5)
    assert wider.result_.n_passes < 1.5 * fit.result_.n_passes


def test_heavy_overlap_takes_a_tenth_of_the_passes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1)) + 1.5 * (rng.random((2000, 1)) < 0.3)
    fast, plain = (
        mn.GaussianMixture(2, accelerate=on).fit(X, start=(X[:, 0] > 0).astype(int))
        for on in (True, False)
    )
    assert fast.loglik_ == pytest.approx(plain.loglik_, abs=1e-6)
    assert 10 * fast.result_.n_passes < plain.result_.n_passes


@given(seed=st.integers(0, 10**6), declared=st.booleans())
def test_a_run_climbs_within_the_constraints_and_ends_on_a_plain_step(seed, declared):
    rng, model = np.random.default_rng(seed), PoissonMixture(declared)
    data = np.unique(rng.poisson(rng.choice([1.5, 3, 4], 500)), return_counts=True)
    start = {"weights": rng.dirichlet([3, 3, 3]), "rates": rng.uniform(0.5, 6, 3)}
    result = mn.em(model, data, start, tol=1e-8)
    assert min(min(*params["weights"], *params["rates"]) for params in model.seen) >= 0
    assert result.params["weights"].sum() == pytest.approx(1, abs=1e-14)
    gains, leaps = np.diff(result.trace.loglik), result.trace.accelerated[1:]
    assert (gains[leaps] >= 0).all()
    assert gains.min() > -1e-9
    assert not leaps[-1]


def test_an_easy_run_is_plain_em():
    bowl = Bowl([0.3, 0.9])
    on, off = (mn.em(bowl, None, bowl.start_with([9, 9]), accelerate=a) for a in (True, False))
    assert on.n_passes == off.n_passes
    assert on.trace.loglik.tolist() == off.trace.loglik.tolist()


@pytest.mark.parametrize("units", [1e-100, np.geomspace(1e-9, 1e9, 12), 1e100])
@pytest.mark.parametrize("offset", [0.0, 1e4])
def test_the_path_depends_on_neither_units_nor_offsets(units, offset):
    shares = np.geomspace(1e-3, 0.5, 12)
    paths = []
    for bowl in Bowl(shares), Bowl(shares, units=units, offset=offset):
        bowl.constraints = {"x": mn.Real()}
        paths.append(mn.em(bowl, None, bowl.start_with(np.ones(12)), tol=1e-6).trace)
    assert paths[0].accelerated[:30].sum() > 15
    assert paths[1].loglik[:30] == pytest.approx(paths[0].loglik[:30], abs=1e-4)


@pytest.mark.parametrize("reaction", ["raise", "warn", "nan"])
def test_a_model_that_refuses_every_trial_gets_plain_em_at_little_cost(reaction):
    class Fussy(Bowl):
        def e_step(self, params, data):
            errors, loglik = super().e_step(params, data)
            if self.made and not any(params is made for made in self.made):
                if reaction == "raise":
                    raise KeyError("not a point of mine")
                if reaction == "warn":
                    warnings.warn("not a point of mine", stacklevel=1)
                loglik = np.nan if reaction == "nan" else 0.0
            return errors, loglik

        def m_step(self, params, errors):
            self.made.append(super().m_step(params, errors))
            return self.made[-1]

    fussy, bowl = Fussy([0.02, 0.1]), Bowl([0.02, 0.1])
    fussy.made, start = [], bowl.start_with([1, 1])
    result, plain = mn.em(fussy, None, start), mn.em(bowl, None, start, accelerate=False)
    assert result.trace.loglik.tolist() == plain.trace.loglik.tolist()
    assert plain.n_passes < result.n_passes < 1.1 * plain.n_passes


def test_gains_from_leaving_an_undeclared_sphere_are_given_up():
    matrix = np.diag([1.0, 0.995, 0.98, 0.9])

    class PowerMethod:
        def e_step(self, params, data):
            return matrix @ params["axis"], params["axis"] @ matrix @ params["axis"]

        def m_step(self, params, product):
            return {"axis": product / np.linalg.norm(product)}

    start = {"axis": [0.5, -0.5, 0.5, -0.5]}
    result = mn.em(PowerMethod(), None, start)
    assert result.loglik == pytest.approx(1, abs=1e-10)
    assert result.trace.loglik.max() < 1 + 1e-10
    assert result.n_passes < mn.em(PowerMethod(), None, start, accelerate=False).n_passes / 3


def test_an_undeclared_entry_may_cross_zero():
    bowl = Bowl([0.002, 0.01], offset=-20.0)
    result = mn.em(bowl, None, bowl.start_with([4, 20]))
    assert result.params["x"] == pytest.approx([-20, -20], abs=1e-3)
    assert result.n_passes < 60


class RandomIntercepts:
    """y = mean + a group's effect + noise, for groups that are the rows of y."""

    def e_step(self, params, y):
        between, within, residuals = params["between"], params["within"], y - params["mean"]
        spread = 1 / (y.shape[1] / within + 1 / between)
        effects = spread * residuals.sum(axis=1) / within
        deviance = y.size * np.log(within) + (residuals**2).sum() / within
        deviance += (np.log(between / spread) - effects**2 / spread).sum()
        return (y - effects[:, None], effects, spread), -deviance / 2

    def m_step(self, params, stats):
        rest, effects, spread = stats
        between = (effects**2).mean() + spread
        return {"mean": rest.mean(), "between": between, "within": rest.var() + spread}


@pytest.mark.parametrize("spread", [0.0, 0.3])
def test_a_small_variance_is_found_and_never_trapped_at_zero(spread):
    rng, model = np.random.default_rng(1), RandomIntercepts()
    y = rng.normal(size=(80, 4)) + spread * rng.normal(size=(80, 1))

    def loss(v):
        return -model.e_step({"mean": v[0], "between": v[1], "within": v[2]}, y)[1]

    best = -minimize(loss, [0, 0.1, 1], bounds=[(-1, 1), (1e-12, 9), (0.1, 9)], tol=1e-13).fun
    for mean in np.linspace(-15, 15, 20):
        result = mn.em(model, y, {"mean": mean, "between": 1, "within": 1}, tol=1e-6)
        assert result.loglik == pytest.approx(best, abs=2e-5)


def test_leaps_leave_fixed_entries_alone():
    X = np.random.default_rng(0).normal(size=(500, 1)) + np.arange(500)[:, None] % 3 * 1.5
    start = {"weights": [0.2, 0.4, 0.4], "means": [[0.1], [1], [2]], "covariances": [[[1]]] * 3}
    first = np.array([True, False, False])
    fit = mn.GaussianMixture(3, fixed={"weights": first, "means": first}).fit(X, start=start)
    assert fit.result_.trace.accelerated.any()
    assert (fit.weights_[0], fit.means_[0, 0]) == (0.2, 0.1)


@accelerated_or_not
@pytest.mark.parametrize("tol", [1e-3, 1e-6, 1e-10])
def test_what_is_left_at_the_stop_is_within_tol(tol, accelerate):
    bowl = Bowl([0.002, 0.02, 0.3, 0.9])
    result = mn.em(bowl, None, bowl.start_with([1, 1, 1, 1]), tol=tol, accelerate=accelerate)
    assert result.converged
    assert bowl.top - result.loglik < tol


@accelerated_or_not
def test_a_fast_direction_does_not_hide_a_slow_one(accelerate):
    bowl = Bowl([5e-4, 0.8])  # the slow one gains a tenth of tol in a step
    result = mn.em(bowl, None, bowl.start_with([1e-4, 100]), tol=1e-6, accelerate=accelerate)
    assert bowl.top - result.loglik < 1e-6


@accelerated_or_not
def test_a_run_does_not_stop_near_a_saddle(accelerate):
    start = {"weights": [0.5, 0.5], "rates": [2.0, 2.0001]}
    result = mn.em(PoissonMixture(), DEATHS, start, tol=1e-4, accelerate=accelerate)
    assert result.loglik == pytest.approx(-1989.94586, abs=2e-4)


@accelerated_or_not
def test_a_tol_below_the_rounding_error_still_converges(accelerate):
    bowl = Bowl([0.01, 0.3], top=-1e9)
    result = mn.em(bowl, None, bowl.start_with([9, 9]), tol=1e-300, accelerate=accelerate)
    assert result.converged
    assert bowl.top - result.loglik < 1e-5


def test_tol_zero_runs_every_step_without_wasting_passes():
    with pytest.warns(mn.ConvergenceWarning):
        result = mn.em(PoissonMixture(), DEATHS, DEATHS_START, tol=0, max_iter=300)
    assert result.n_iter == 300
    assert result.n_passes < 450
    assert not result.trace.accelerated[-1]
