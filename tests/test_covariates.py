"""Class membership that depends on covariates."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from scipy.special import log_softmax, logsumexp, softmax
from support import cases, load

import minorant as mn
from minorant import families as fam

CHEATING = load("cheating")
COEF = np.array([[0, 0, 0, 0], [-0.5, 1, 0.5, -0.5], [-1, -1, 0, 1]])


def design_of(X):
    return np.column_stack([np.ones(len(X)), X.age, X.g == "b", X.g == "c"])


def three_classes(n=600, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(size=n), "g": rng.choice(list("abc"), n)})
    classes = (design_of(X) @ COEF.T + rng.gumbel(size=(n, 3))).argmax(axis=1)
    return X.assign(y=rng.normal(4.0 * classes)), classes


def fit(X, k=3, **options):
    return mn.Mixture(k, covariates=["age", "g"]).fit(X, **options)


@pytest.mark.parametrize("case", cases("latent_class", lambda case: "covariates" in case))
def test_reference_fits(case):
    X = load(case["data"].removesuffix(".csv"))
    model = mn.Mixture(case["k"], "categorical", case["covariates"]).fit(X)
    assert model.loglik_ == pytest.approx(case["loglik"], abs=1e-3)
    assert model.n_parameters_ == case["n_params"]
    assert_allclose(model.membership_, case["params"]["coef"], atol=2e-3)
    errors = model.infer(X).se
    assert_allclose(errors["membership"], case["se"]["coef"], rtol=0.02)
    assert_allclose(errors["probs"].swapaxes(0, 1), case["se"]["probs"], rtol=0.02)
    assert np.isnan(errors["weights"]).all()


def test_direct_maximisation_finds_the_same():
    X, _ = three_classes(300)
    design, y = design_of(X), X[["y"]].to_numpy()

    def loss(free):
        prior = log_softmax(design @ np.append(np.zeros(4), free[:8]).reshape(3, 4).T, axis=1)
        return -logsumexp(prior + stats.norm.logpdf(y, free[8:11], np.exp(free[11:])), 1).sum()

    model = fit(X)
    best = optimize.minimize(loss, np.concatenate([COEF[1:].ravel(), [0, 4, 8, 0, 0, 0]]))
    assert model.loglik_ == pytest.approx(-best.fun, abs=1e-5)
    assert model.n_parameters_ == len(best.x)
    assert model.predictors_ == {"membership": ["Intercept", "age", "g[b]", "g[c]"]}
    assert (np.diff(model.weights_) < 0).all()
    assert_array_equal(model.membership_[0], 0)
    prior = softmax(design @ model.membership_.T, axis=1)
    assert_allclose(model.predict_proba(X.assign(y=np.nan)), prior)
    assert_allclose(model.weights_, prior.mean(axis=0), atol=1e-4)


def test_the_scale_of_survey_weights_changes_nothing():
    weights = np.random.default_rng(0).lognormal(size=len(CHEATING))
    found = []
    for scaled in weights, 1000 * weights:
        model = mn.Mixture(2, "categorical", ["GPA"]).fit(CHEATING, sample_weight=scaled)
        assert model.converged_
        found.append(model.odds_ratios(CHEATING, scaled, kind="sandwich"))
    assert np.isfinite(found[0]).all(axis=None)
    assert_allclose(found[1], found[0], rtol=5e-3)


def test_weights_count_as_repeated_rows():
    X, _ = three_classes(300)
    counts = np.random.default_rng(1).integers(0, 4, len(X))
    weighted, repeated = fit(X, sample_weight=counts), fit(X.loc[X.index.repeat(counts)])
    assert weighted.loglik_ == pytest.approx(repeated.loglik_, abs=1e-5)
    assert_allclose(weighted.membership_, repeated.membership_, atol=1e-3)


def test_units_and_offsets_change_nothing():
    X, _ = three_classes()
    moved = X.assign(age=1.7e9 + 86_400 * X.age)
    plain, other = fit(X), fit(moved)
    assert other.loglik_ == pytest.approx(plain.loglik_, abs=1e-5)
    tables = [model.odds_ratios(x).xs("age", level=1) for model, x in ((plain, X), (other, moved))]
    assert_allclose(86_400 * tables[1][["log_odds", "se"]], tables[0][["log_odds", "se"]], 1e-3)


def test_odds_ratios_of_known_classes_are_those_of_the_two_way_table():
    X, classes = three_classes()
    model = mn.Mixture(3, covariates="g").fit(X[["y", "g"]], labels=classes)
    counts = pd.crosstab(classes, X.g).loc[[1, 2], ["a", "c"]].to_numpy()
    ratio = counts[1, 1] * counts[0, 0] / (counts[1, 0] * counts[0, 1])
    error = np.sqrt((1 / counts).sum())
    row = model.odds_ratios(X, labels=classes, reference=1, level=0.9).loc[2, "g[c]"]
    assert_allclose([row.odds_ratio, row.se], [ratio, error], rtol=1e-4)
    assert row.upper == pytest.approx(ratio * np.exp(stats.norm.ppf(0.95) * error), rel=1e-4)
    assert row.p_value == pytest.approx(2 * stats.norm.sf(abs(np.log(ratio)) / error), rel=1e-2)


@pytest.mark.parametrize("culprit", ["age", r"g\[c\]"])
def test_separation_is_reported_and_keeps_the_best_fit(culprit):
    X, classes = three_classes()
    is_high = X.age > 0 if culprit == "age" else (classes > 0) & (X.g != "c")
    X["y"] = np.random.default_rng(1).normal(12.0 * is_high)
    with pytest.warns(mn.DegeneracyWarning, match=rf"separation.*'{culprit}'"):
        model = fit(X, 2)
    assert not model.converged_
    assert_allclose(np.sort(model.means_[:, 0]), [0, 12], atol=0.3)


def test_strong_effects_and_far_covariates_are_no_separation():
    rng = np.random.default_rng(0)
    age = np.append(rng.normal(size=999), 300)
    X = pd.DataFrame({"age": age, "y": rng.normal(8.0 * (10 * age > rng.logistic(size=1000)))})
    model = mn.Mixture(2, covariates=["age"]).fit(X)
    assert model.converged_
    assert abs(model.membership_[1, 1]) == pytest.approx(10, rel=0.25)


def test_a_start_fixed_entries_and_the_checker():
    X, _ = three_classes()
    plain = mn.Mixture(3).fit(X[["y"]])
    model = fit(X, start=plain)
    assert model.loglik_ == pytest.approx(fit(X).loglik_, abs=1e-4)
    mn.check_model(model, X, model.params_ | {"membership": np.zeros((3, 4))})

    slopes = np.tile(np.arange(4) > 0, (3, 1))
    held = mn.Mixture(3, covariates=["age", "g"], fixed={"membership": slopes})
    held.fit(X, start=model.params_ | {"membership": np.zeros((3, 4))})
    assert held.loglik_ == pytest.approx(plain.loglik_, abs=1e-4)
    assert held.n_parameters_ == plain.n_parameters_


def test_selection_and_the_bootstrap_test():
    X, _ = three_classes(300)
    model = mn.Mixture(1, covariates=["age", "g"])
    assert mn.select(model, X, n_components=[2, 3, 4], n_searched=1).best.n_components == 3
    assert mn.bootstrap_lrt(model, X, n_boot=1).p_value == 0.5


def test_a_model_from_parameters_draws_classes_by_their_covariates():
    params = {"membership": COEF, "means": [[0], [4], [8]], "covariances": np.ones((3, 1, 1))}
    model = mn.Mixture.from_params(params, ["y"], {"g": list("abc")}, covariates=["age", "g"])
    given = pd.DataFrame({"g": ["c"], "age": [0.5]})
    rows, labels = model.sample(5000, 0, given=given)
    assert_allclose(np.bincount(labels) / 5000, softmax(design_of(given) @ COEF.T)[0], atol=0.03)
    assert rows.y[labels == 2].mean() == pytest.approx(8, abs=0.1)
    with pytest.raises(ValueError, match="given="):
        model.sample(5)


def test_a_covariate_may_also_be_a_predictor():
    X, classes = three_classes()
    X["y"] += X.age * classes
    model = mn.Mixture(3, fam.Regression("y ~ age"), ["age", "g"]).fit(X.assign(id=X.index))
    assert_allclose(np.sort(model.coef_[:, 1]), [0, 1, 2], atol=0.3)
    prior, means = (
        softmax(design_of(X) @ model.membership_.T, 1),
        design_of(X)[:, :2] @ model.coef_.T,
    )
    assert_allclose(model.predict_response(X[["g", "age"]]), (prior * means).sum(axis=1))
    assert "log-odds" in model.summary()


def test_covariates_of_an_array_are_positions():
    by_name = mn.Mixture(2, "categorical", ["GPA"]).fit(CHEATING)
    by_place = mn.Mixture(2, "categorical", [CHEATING.columns.get_loc("GPA")])
    assert by_place.fit(CHEATING.to_numpy()).loglik_ == pytest.approx(by_name.loglik_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": ["sex"]}, r"covariates names the columns \['sex'\], but X has"),
        ({"covariates": ["age", "age"]}, "must all differ"),
        ({"covariates": ["age", "born"]}, r"'born' is collinear with \['Intercept', 'age'\]"),
        ({"covariates": ["gappy"]}, "row 5, column 'gappy' is missing"),
        ({"covariates": ["y", "age", "g", "born", "gappy"]}, "nothing to fit"),
        ({"covariates": ["age"], "family": {"age": "gaussian"}}, "'age' is a covariate"),
        ({"covariates": ["age"], "fixed": "weights"}, "the weights are no parameters"),
    ],
)
def test_bad_covariates_are_refused(options, message):
    X = three_classes()[0].assign(born=lambda X: 2020 - X.age)
    with pytest.raises(ValueError, match=message):
        mn.Mixture(2, **options).fit(X.assign(gappy=X.g.where(X.index != 5)))
