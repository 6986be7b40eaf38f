"""Mixtures of regressions, and their formulas."""

import pickle

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
import test_families as contract
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import expit, logsumexp
from support import cases, load

import minorant as mn
from minorant import families as fam

TRIALS = 12
LAWS = {
    "gaussian": lambda eta, variance=0.09: stats.norm(eta, np.sqrt(variance)),
    "poisson": lambda eta, variance=None: stats.poisson(np.exp(eta)),
    "binomial": lambda eta, variance=None: stats.binom(TRIALS, expit(eta)),
}
COEF = np.array([[0.5, 1.0, -0.5], [2.0, -0.5, 0.4]])


def log_density(law, y):
    return law.logpmf(y) if hasattr(law.dist, "pmf") else law.logpdf(y)


def regression(formula, kind="gaussian"):
    return fam.Regression(formula, kind, TRIALS if kind == "binomial" else 1)


def two_lines(kind="gaussian", n=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["u", "v"])
    coef = COEF[(rng.random(n) < 0.4).astype(int)]
    eta = coef[:, 0] + coef[:, 1] * X.u + coef[:, 2] * X.v
    return X.assign(y=LAWS[kind](eta).rvs(random_state=rng), g=rng.choice(list("abc"), n))


def contract_case(kind):
    def law(own, X):
        return LAWS[kind](own["coef"][0] + X @ own["coef"][1:], own.get("variances"))

    def draw(own, n, rng):
        X = rng.normal(size=(n, 2))
        return np.column_stack([law(own, X).rvs(random_state=rng), X])

    def density(own, X):
        return np.nan_to_num(log_density(law(own, X[:, 1:]), X[:, 0]))

    params = {"coef": COEF} | ({"variances": [0.1, 0.3]} if kind == "gaussian" else {})
    n_free, outside = COEF.size + 2 * (kind == "gaussian"), None if kind == "gaussian" else 1.5
    family = regression("y ~ u + v", kind)
    return contract.Case(family, params, n_free, draw, density, outside, ("y", "u", "v"), (1, 2))


@pytest.mark.filterwarnings("ignore::minorant.ConvergenceWarning")
@pytest.mark.parametrize("kind", LAWS)
class TestTheContractOfFamilies:
    """All but its parts on drawing whole rows, which a regression cannot do."""

    @pytest.mark.parametrize(
        "check",
        [
            contract.test_the_density_is_scipys,
            contract.test_every_step_raises_q_and_the_likelihood,
            contract.test_a_fit_recovers_the_parameters,
            contract.test_weights_count_as_repeated_rows,
            contract.test_the_gradient_of_q_is_the_score,
            contract.test_a_stack_equals_separate_runs,
            contract.test_a_start_lets_every_row_join_every_component,
        ],
    )
    def test_with_gaps(self, kind, check):
        check(contract_case(kind), 0.2)

    @pytest.mark.parametrize(
        "check",
        [
            contract.test_a_row_with_no_cell_has_density_one,
            contract.test_the_parameter_count,
            contract.test_threads_and_blocks_change_nothing,
            contract.test_drawn_cells_complete_the_rows,
            contract.test_imputed_cells_are_the_means_or_modes_of_the_draws,
            contract.test_a_value_outside_the_support_is_refused_by_place,
            contract.test_a_bound_family_holds_plain_data,
        ],
    )
    def test_the_rest(self, kind, check):
        check(contract_case(kind))


@pytest.mark.parametrize("case", cases("regression_mixture"))
def test_reference_fits(case):
    X = load(case["data"].removesuffix(".csv"))
    family = fam.Regression(f"{case['response']} ~ {case['covariates'][0]}", case["family"])
    model = mn.Mixture(case["k"], family).fit(X)
    optima = case["loglik"], case.get("spurious", case)["loglik"]
    assert min(abs(model.loglik_ - optimum) for optimum in optima) < 1e-3
    assert model.n_parameters_ == case["n_params"]

    params, expected = dict(case["params"]), dict(case["se"])
    if sd := params.pop("sd", None):
        params["variances"] = np.square(sd)
        expected["variances"] = 2 * np.multiply(sd, expected["sd"])
    errors = mn.Mixture.from_params(params, family=family).infer(X).se
    for name in params:
        assert_allclose(errors[name], expected[name], rtol=0.02)


def test_one_gaussian_component_is_least_squares():
    X = two_lines().assign(w=np.linspace(1, 9, 400))
    X.loc[:9, "y"] = np.nan
    family = fam.Regression("y ~ u * g + log(w) + I(scale(v)^2) + offset(2 * v)")
    model = mn.Mixture(1, family).fit(X)
    b, c, square = X.g == "b", X.g == "c", ((X.v - X.v.mean()) / X.v.std(ddof=0)) ** 2
    design = np.column_stack([np.ones(400), X.u, b, c, np.log(X.w), square, X.u * b, X.u * c])
    coef, (squares,), *_ = np.linalg.lstsq(design[10:], (X.y - 2 * X.v)[10:])
    names = "Intercept, u, g[b], g[c], log(w), I(scale(v) ** 2), u:g[b], u:g[c]"
    assert model.predictors_ == {"regression": names.split(", ")}
    assert_allclose(model.coef_[0], coef)
    assert_allclose(model.variances_, squares / 390)
    errors = np.sqrt(np.linalg.inv(design[10:].T @ design[10:]).diagonal() * squares / 390)
    assert_allclose(model.infer(X).se["coef"][0], errors, rtol=1e-5)
    fitted = design @ coef + 2 * X.v
    assert_allclose(model.predict_response(X[:3].drop(columns="y")), fitted[:3])
    assert_allclose(model.impute(X).y[:10], fitted[:10])


TERMS = ["u", "g", "C(k)", "u:v", "v:g", "g:C(k)", "exp(v):C(k)", "I(u**2)"]


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(TERMS), min_size=1, max_size=4, unique=True), st.booleans())
def test_designs_are_those_that_formulaic_evaluates(terms, has_intercept):
    X = two_lines(n=150).assign(k=np.arange(150) % 3)
    formula = " + ".join([f"y ~ {has_intercept:d}", *terms])
    y, design = formulaic.model_matrix(formula, X)
    model = mn.Mixture(1, fam.Regression(formula)).fit(X)
    assert model.predictors_["regression"] == [name.replace("[T.", "[") for name in design]
    assert_allclose(model.coef_, np.linalg.lstsq(design, y)[0].T)


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("kind", ["poisson", "binomial"])
def test_direct_maximisation_finds_the_same(kind, k):
    X = two_lines(kind, 200).assign(n=TRIALS, time=np.linspace(0.8, 1.2, 200))
    family = fam.Regression("y ~ u + v + offset(log(time))", kind, "n" if kind == "binomial" else 1)
    design, y = np.column_stack([np.ones(200), X.u, X.v]), X.y.to_numpy()

    def loss(free):
        eta = free[: 3 * k].reshape(k, 3) @ design.T + np.log(X.time.to_numpy())
        logits = np.append(0, free[3 * k :])[:, None]
        return -logsumexp(log_density(LAWS[kind](eta), y) + logits - logsumexp(logits), 0).sum()

    best = optimize.minimize(loss, np.append(COEF[:k], np.zeros(k - 1)))
    model = mn.Mixture(k, family).fit(X)
    assert model.loglik_ == pytest.approx(-best.fun, abs=1e-5)
    assert_allclose(model.coef_.ravel(), best.x[: 3 * k], atol=2e-3)


@pytest.mark.parametrize("kind", LAWS)
def test_units_and_offsets_change_nothing(kind):
    X = two_lines(kind)
    moved = X.assign(u=1.7e9 + 3600 * X.u, v=1e-9 * X.v)
    plain, other = (mn.Mixture(2, regression("y ~ u + v", kind)).fit(each) for each in (X, moved))
    assert other.loglik_ == pytest.approx(plain.loglik_, abs=1e-5)
    assert_allclose(other.predict_response(moved), plain.predict_response(X), rtol=1e-3, atol=1e-3)
    errors = other.infer(moved).se["coef"][:, 1:] * [3600, 1e-9]
    assert_allclose(errors, plain.infer(X).se["coef"][:, 1:], rtol=1e-3)


def test_a_large_response_keeps_its_digits():
    X, model = two_lines(), mn.Mixture(2, fam.Regression("y ~ u + v"))
    loglik = model.fit(X).loglik_
    assert model.fit(X.assign(y=X.y + 1e9)).loglik_ == pytest.approx(loglik, abs=1e-4)


def test_an_offset_does_not_slow_the_accelerator():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = rng.normal(np.where(rng.random(2000) < 0.5, 0.5 * x, 1 + 0.2 * x))
    model = mn.Mixture(2, fam.Regression("y ~ x"), n_init=1)
    fits = [model.fit(pd.DataFrame({"x": x + shift, "y": y})).result_ for shift in (0, 1e6)]
    assert fits[0].trace.accelerated.any()
    assert fits[1].n_passes < 1.25 * fits[0].n_passes


def test_a_partition_starts_each_component_at_its_own_regression():
    X = two_lines("poisson")
    halves, family = (X.y > X.y.median()).to_numpy(), regression("y ~ u + v", "poisson")
    start = mn.Mixture(2, family, max_iter=0).fit(X, start=halves)
    assert_allclose(start.coef_[1], mn.Mixture(1, family).fit(X[halves]).coef_[0], atol=1e-3)


def test_other_columns_are_ignored_everywhere():
    X = two_lines(n=150)
    wide = X.assign(id=[f"r{i}" for i in range(150)], day=pd.date_range("2020", periods=150))
    model = mn.Mixture(2, fam.Regression("y ~ u + v"))
    loglik = model.fit(X[["v", "y", "u"]]).loglik_
    assert model.fit(pl.from_pandas(wide)).loglik_ == pytest.approx(loglik)
    chosen = mn.select(model, wide, n_components=[1, 2])
    assert chosen.best.loglik_ == pytest.approx(loglik)
    assert mn.bootstrap_lrt(model.set_params(n_components=1), wide, n_boot=1).p_value == 0.5
    formulas = [fam.Regression(f"y ~ {terms}") for terms in ("u", "u + v")]
    assert mn.select(model, wide, n_components=2, family=formulas).best.family is not formulas[0]


def test_responses_are_predicted_and_drawn_given_the_predictors():
    params = {"weights": [0.75, 0.25], "coef": [[0, 1, 10], [4, -1, 0]], "variances": [1, 4]}
    family, levels = fam.Regression("y ~ x + g"), {"g": ["a", "b"]}
    model = mn.Mixture.from_params(params, levels=levels, family=family)
    new = pd.DataFrame({"g": ["b", "a"], "x": [2.0, 0.0], "y": [99.0, 99.0]})
    assert_allclose(model.predict_response(new, by_component=True), [[12, 2], [0, 4]])
    assert_allclose(model.predict_response(new), [9.5, 1])
    rows, labels = model.sample(4000, 0, given=new[:1].drop(columns="y"))
    assert labels.mean() == pytest.approx(0.25, abs=0.03)
    assert stats.kstest(rows.y[labels == 1], stats.norm(2, 2).cdf).pvalue > 1e-3
    with pytest.raises(ValueError, match="pass them as given="):
        model.sample(5)


def test_a_regression_joins_other_families():
    X = two_lines().drop(columns="g")
    model = mn.Mixture(2, {"y": fam.Regression("y ~ u + v"), "u": "gaussian"}).fit(X)
    own, margin = model.params_["families"].values()
    eta = own["coef"] @ np.array([np.ones(400), X.u, X.v])
    prior = stats.norm.logpdf(X.u.to_numpy(), margin["means"], np.sqrt(margin["covariances"][:, 0]))
    prior += np.log(model.weights_)[:, None]
    joint = prior + stats.norm.logpdf(X.y.to_numpy(), eta, np.sqrt(own["variances"])[:, None])
    assert model.loglik_ == pytest.approx(logsumexp(joint, axis=0).sum())
    assert_allclose(model.predict_response(X), (np.exp(prior - logsumexp(prior, 0)) * eta).sum(0))


@pytest.mark.parametrize("kind", ["gaussian", "poisson"])
def test_a_fixed_slope_is_an_offset(kind):
    X = two_lines(kind)
    start = contract_case(kind).params | {"coef": COEF * [1, 1, 0] + [0, 0, 0.1]}
    mask = {"coef": np.tile([False, False, True], (2, 1))}
    held = mn.Mixture(2, regression("y ~ u + v", kind), fixed=mask).fit(X, start=start)
    shifted = mn.Mixture(2, regression("y ~ u + offset(v / 10)", kind))
    shifted.fit(X, start={"coef": COEF[:, :2]})
    assert held.loglik_ == pytest.approx(shifted.loglik_, abs=1e-4)
    assert_array_equal(held.coef_[:, 2], 0.1)
    assert held.n_parameters_ == shifted.n_parameters_
    mn.check_model(shifted, X, shifted.params_ | {"coef": COEF[:, :2]})


def test_a_two_word_response_is_a_logistic_regression():
    X = two_lines()
    worded, coded = X.assign(y=np.where(X.y > 1, "yes", "no")), X.assign(y=1 * (X.y > 1))
    fits = [mn.Mixture(1, fam.Regression("y ~ u", "binomial")).fit(x) for x in (worded, coded)]
    assert_array_equal(fits[0].coef_, fits[1].coef_)
    assert_array_equal(pickle.loads(pickle.dumps(fits[0])).predict(worded), 0)


def test_rows_exactly_on_a_line_are_flagged():
    X = two_lines()
    X["y"] = np.where(np.arange(400) % 2, 3 * X.u, X.y)
    with pytest.warns(mn.DegeneracyWarning, match="collapsed to the variance floor"):
        model = mn.Mixture(2, fam.Regression("y ~ u")).fit(X, start=np.arange(400) % 2)
    assert np.isfinite(model.loglik_)


def test_a_chance_line_through_a_few_rows_is_not_returned():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(80, 3)), columns=["y", "u", "v"])
    model = mn.Mixture(2, fam.Regression("y ~ u + v")).fit(X)
    small = model.weights_ * 80 < 20
    assert (model.variances_[small] > 0.1 * model.weights_ @ model.variances_).all()


@pytest.mark.parametrize(
    ("kind", "response", "culprit"),
    [
        ("binomial", lambda X: TRIALS * (X.u > 0), "u"),
        ("binomial", lambda X: X.y.where(X.g != "c", TRIALS), r"g\[c\]"),
        ("poisson", lambda X: X.y.where(X.g != "b", 0), r"g\[b\]"),
    ],
)
def test_separation_is_reported(kind, response, culprit):
    with pytest.warns(mn.DegeneracyWarning, match=rf"separation.*'{culprit}'"):
        model = mn.Mixture(1, regression("y ~ u + g", kind)).fit(two_lines(kind).assign(y=response))
    assert not model.converged_


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ u + w", r"names the columns \['w'\], but X has"),
        ("y ~ u + v + I(u - 3 * v)", r"'I\(u - 3 \* v\)' is collinear with \['u', 'v'\]"),
        ("y ~ u + one", "'one' is constant"),
        ("one ~ u", "the response, column 'one', is constant"),
        ("y ~ gappy", "row 5, column 'gappy' is missing"),
        ("y ~ log(u)", r"row \d+: log\(u\) is nan"),
        ("y ~ log(g)", "column 'g' holds .*: it is a column of text"),
        ("g ~ u", "column 'g' holds .*: it is a column of text"),
        ("y ~ typed", r"row 3, column 'typed' holds '\?' among numbers"),
        ("y ~ C(u) * g", r"more than 1,000 predictors: 'C\(u\)' has 400 levels"),
        ("y ~ u + y", "column 'y' is the response"),
        ("y ~ u^2", r"write I\(x\*\*2\)"),
        ("y + v ~ u", "one response"),
        ("u + v", "response ~ predictors"),
        ("y ~ u +", "cannot be used"),
        ("y ~ u | g", "not supported"),
        ("y ~ g:offset(u)", "offset cannot be part of an interaction"),
        ("y ~ (u + v + g)**40", "too many terms"),
        ("y ~ " + "*".join(f"x{i}" for i in range(40)), "too many terms"),
        ("y ~ I(" + "-" * 5000 + "u)", "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_formulas_and_data_are_refused(formula, message):
    X = two_lines().assign(one=1.0, gappy=lambda X: X.u.where(X.index != 5))
    X["typed"] = X.u.astype(str).where(X.index != 3, "?")
    with pytest.raises(ValueError, match=message):
        mn.Mixture(1, fam.Regression(formula)).fit(X)


@pytest.mark.parametrize(
    "code", ["open('{path}', 'w')", "I(u.to_csv('{path}'))", "np.save('{path}', u)", "I([u][0])"]
)
def test_a_formula_can_only_do_arithmetic(code, tmp_path):
    with pytest.raises(ValueError, match="may hold only columns, numbers"):
        mn.Mixture(1, fam.Regression(f"y ~ {code.format(path=tmp_path / 'x')}")).fit(two_lines())
    assert not list(tmp_path.iterdir())


def test_names_may_be_dotted_or_quoted():
    X = two_lines()
    named = X.rename(columns={"u": "Sepal.Length", "v": "a^b (cm)", "y": "my y"})
    odd = fam.Regression("`my y` ~ np.exp(Sepal.Length) + abs(`a^b (cm)`) + `a^b (cm)`")
    usual = fam.Regression("y ~ exp(u) + abs(v) + v")
    assert_allclose(mn.Mixture(1, odd).fit(named).coef_, mn.Mixture(1, usual).fit(X).coef_)


def test_a_level_that_the_fit_did_not_see_is_refused():
    X = two_lines().assign(k=np.arange(400) % 3)
    model = mn.Mixture(1, fam.Regression("y ~ C(k)")).fit(X)
    with pytest.raises(ValueError, match=r"row 0: C\(k\) is 7, and the fit saw only 0, 1, 2"):
        model.predict_response(X.assign(k=7))


@pytest.mark.parametrize("key", ["y", ("x", "y")])
def test_sample_draws_the_predictors_that_another_family_describes(key):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(5, 1, 300), "z": rng.normal(size=300)})
    X["y"] = 3 * X["x"] + rng.normal(0, 0.1, 300)
    model = mn.Mixture(1, {("z", "x"): "gaussian", key: fam.Regression("y ~ x")}).fit(X)
    x, _, y = model.sample(2000, random_state=0)[0].T
    assert [x.mean(), x.std()] == pytest.approx([5, 1], abs=0.2)
    assert (y - 3 * x).std() == pytest.approx(0.1, rel=0.2)
    with pytest.raises(ValueError, match="pass them as given="):
        mn.Mixture(1, {"z": "gaussian", key: fam.Regression("y ~ x + z")}).fit(X).sample()
