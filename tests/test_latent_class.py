"""Latent class models: reference fits, awkward items, and the diagnostics."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import cases, data_of, load

import minorant as mn
from minorant import families as fam
from minorant.models.mixture.identifiability import latent_class_rank

pytestmark = pytest.mark.filterwarnings("ignore:Columns? .* few different numbers")

CLASSES = np.arange(600) % 2
CHANCES = np.where(CLASSES[:, None], 0.8, 0.2)
BINARY = (np.random.default_rng(0).random((600, 6)) < CHANCES) * 1
TERNARY = np.random.default_rng(0).binomial(2, CHANCES, (600, 4))


def pattern_probabilities(model, patterns):
    return np.exp(model.score_samples(np.array(patterns)))


@pytest.mark.parametrize("case", cases("latent_class", lambda case: "covariates" not in case))
def test_reference_fits(case):
    X = data_of(case)
    model = mn.Mixture(case["k"]).fit(X)
    assert model.loglik_ == pytest.approx(case["loglik"], abs=1e-3)
    assert model.n_parameters_ == case["n_params"]
    if "se" in case:
        se = model.infer(X).se
        np.testing.assert_allclose(se["weights"], case["se"]["weights"], rtol=0.02)
        for j, expected in enumerate(case["se"]["probs"]):
            np.testing.assert_allclose(se["probs"][:, j, : len(expected[0])], expected, rtol=0.02)


def test_whole_weights_are_repeated_rows():
    rng = np.random.default_rng(0)
    Y = (rng.random((600, 6)) < CHANCES) * 1
    weights = rng.integers(1, 6, 600) * (1 + 2 * CLASSES)
    repeated = Y.repeat(weights, axis=0)
    weighted, plain = mn.Mixture(2).fit(Y, sample_weight=weights), mn.Mixture(2).fit(repeated)
    np.testing.assert_allclose(weighted.probs_, plain.probs_, atol=1e-5)
    assert [weighted.loglik_, plain.loglik_] == pytest.approx([-12144.628] * 2, abs=1e-3)
    assert [weighted.bic(Y, weights), plain.bic(repeated)] == pytest.approx([24395.2] * 2, abs=0.01)


def test_rows_without_weight_are_as_if_dropped():
    weights, X = np.arange(600) >= 100, BINARY.copy()
    X[0, 0] = 5  # no level, then
    model = mn.Mixture(2).fit(X, sample_weight=weights)
    assert model.loglik_ == pytest.approx(-1782.791, abs=1e-3)
    assert model.n_parameters_ == 13


@pytest.mark.parametrize(
    ("weights", "message"),
    [(np.where(np.arange(600) < 100, -1, 1), "row 0 has the weight -1"), (np.zeros(600), "zero")],
)
def test_impossible_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        mn.Mixture(2).fit(BINARY, sample_weight=weights)


def test_items_coded_one_and_two_are_no_bernoulli_cells():
    with pytest.raises(ValueError, match=r"row 0, column \d holds 2"):
        mn.Mixture(2, "bernoulli").fit(BINARY + 1)


@pytest.mark.parametrize("family", [None, "bernoulli"])
@pytest.mark.parametrize(
    ("extra", "loglik"), [([CLASSES, CLASSES], -2220.164), ([0 * CLASSES], -2139.783)]
)
def test_probabilities_may_be_exactly_zero_or_one(family, extra, loglik):
    model = mn.Mixture(2, family).fit(np.column_stack([BINARY, *extra]))
    assert model.loglik_ == pytest.approx(loglik, abs=1e-3)


def test_an_unseen_code_is_named():
    with pytest.raises(ValueError, match="row 0, column 0 holds 3"):
        mn.Mixture(2).fit(TERNARY).predict([[3, 0, 0, 0]])


@settings(max_examples=8)
@given(
    st.lists(st.integers(-50, 50) | st.text("abc", min_size=1), min_size=3, max_size=3, unique=True)
)
def test_the_coding_of_levels_changes_nothing(levels):
    recoded = pd.DataFrame(np.array(levels, dtype=object)[TERNARY]).astype("category")
    model, plain = mn.Mixture(2).fit(recoded), mn.Mixture(2).fit(TERNARY)
    assert model.n_parameters_ == plain.n_parameters_ == 17
    assert model.loglik_ == pytest.approx(plain.loglik_, abs=1e-5)
    order = [model.levels_[0].index(level) for level in levels]
    np.testing.assert_allclose(model.probs_[:, :, order], plain.probs_, atol=1e-3)


@pytest.mark.parametrize("X", [TERNARY + 1, TERNARY * 10])
def test_numeric_codes_are_learned(X):
    model = mn.Mixture(2).fit(X)
    assert model.n_parameters_ == 17
    assert model.levels_[0] == np.unique(X).tolist()


@pytest.mark.parametrize(
    ("X", "n_classes", "family", "message"),
    [
        (BINARY[:, :3], 4, None, "15 parameters exceed the 7 degrees of freedom"),
        (BINARY[:, :4], 3, "bernoulli", "only 13 combinations of its 14 parameters"),
        (TERNARY[:, :2], 2, None, "9 parameters exceed the 8 degrees"),
        (TERNARY[:, 0], 2, fam.Binomial(2), "3 parameters exceed the 2 degrees"),
    ],
)
def test_an_unidentified_model_warns(X, n_classes, family, message):
    with pytest.warns(mn.IdentifiabilityWarning, match=message):
        model = mn.Mixture(n_classes, family).fit(X)
    assert message in model.summary()


def test_fixed_entries_can_identify_a_model():
    start = {"probs": [[0.2, 0.2], [0.8, 0.8]]}
    fixed = {"probs": np.array([[True, False], [True, False]])}
    model = mn.Mixture(2, "bernoulli", fixed=fixed).fit(BINARY[:, :2], start=start)
    assert model.n_parameters_ == 3


@pytest.mark.parametrize(
    ("sizes", "n_classes", "rank"),
    [
        ((2, 2, 2), 2, 7),
        ((2, 2, 2, 2), 3, 13),  # Goodman's example
        ((2,) * 5, 5, 29),
        ((3, 3, 3), 4, 25),  # Strassen's hypersurface
        ((5, 6), 3, 3 * (5 + 6 - 3) - 1),  # matrices of rank 3
        ((2,) * 8, 20, 179),
    ],
)
def test_rank_of_latent_class_models(sizes, n_classes, rank):
    assert latent_class_rank(sizes, n_classes) == rank


def test_g_squared_is_the_textbook_sum():
    X = load("values")
    model, counts = mn.Mixture(2).fit(X), X.value_counts()
    expected = len(X) * pattern_probabilities(model, counts.index.tolist())
    found = model.g_squared(X)
    assert found.statistic == pytest.approx(2 * counts @ np.log(counts / expected))
    assert (round(found.statistic, 2), found.df) == (2.72, 6)
    assert found.p_value == pytest.approx(stats.chi2.sf(found.statistic, 6))
    assert model.kl_divergence(X) == pytest.approx(found.statistic / (2 * len(X)))
    assert model.kl_divergence(*mn.empirical(X)) == pytest.approx(model.kl_divergence(X))


def test_divergence_compares_rows_that_lack_the_same_cells():
    X = load("values").astype(float)
    model, gapped = mn.Mixture(2).fit(X), X.assign(A=np.nan)
    both = model.g_squared(pd.concat([X, gapped]))
    assert both.statistic == pytest.approx(
        float(model.g_squared(X)) + float(model.g_squared(gapped))
    )
    assert both.df == 15 + 7 - 9


def test_divergence_of_counts():
    deaths, saxony = load("deaths"), load("saxony")
    model = mn.Mixture(2, "poisson").fit(deaths["deaths"], sample_weight=deaths["freq"])
    shares = deaths["freq"] / deaths["freq"].sum()
    expected = shares @ (np.log(shares) - model.score_samples(deaths))
    assert model.kl_divergence(deaths, deaths["freq"]) == pytest.approx(expected)
    assert model.g_squared(deaths, deaths["freq"]).df == np.inf
    X = saxony[["males", "children"]]
    model = mn.Mixture(2, fam.Binomial("children")).fit(X, sample_weight=saxony["freq"])
    assert model.g_squared(X, saxony["freq"]).df == 12 - 3


def test_diagnostics_refuse_continuous_data():
    X = load("faithful")
    model = mn.Mixture(2).fit(X)
    with pytest.raises(ValueError, match="discrete"):
        model.kl_divergence(X)
    with pytest.raises(ValueError, match="two or more categorical"):
        model.bivariate_residuals(X)


def test_the_residual_of_a_partly_copied_item_stands_out():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((3000, 5)) < np.tile(CHANCES, (5, 1)), columns=list("abcde"))
    X["b"] = X["b"].mask(rng.random(3000) < 0.3, X["a"])
    residuals = mn.Mixture(2).fit(X).bivariate_residuals(X)
    assert residuals.loc[0, ["first", "second"]].tolist() == ["a", "b"]
    assert residuals["residual"][0] > 4


def test_a_copied_item_stands_out_even_when_the_classes_absorb_it():
    X = pd.DataFrame(BINARY[:, :5], columns=list("abcde")).assign(b=BINARY[:, 0])
    true = mn.Mixture(2, max_iter=0).fit(X, start=CLASSES)
    with pytest.warns(mn.DataWarning, match="'a' and 'b' nearly determine each other"):
        at_truth, fitted = true.bivariate_residuals(X), mn.Mixture(2).fit(X).bivariate_residuals(X)
    assert at_truth["residual"][0] > 20 * at_truth["residual"][1]
    assert fitted.loc[0, ["first", "second", "association"]].tolist() == [
        "a",
        "b",
        pytest.approx(1),
    ]


def test_bivariate_residuals_are_pearson_statistics():
    X = load("bfi")[["N1", "N2", "N3"]]
    model = mn.Mixture(2).fit(X)
    patterns = list(itertools.product(range(1, 7), repeat=3))
    shares = pattern_probabilities(model, patterns).reshape(6, 6, 6).sum(axis=1)
    observed = pd.crosstab(X["N1"], X["N3"]).to_numpy()
    expected = stats.chisquare(observed.ravel(), observed.sum() * shares.ravel()).statistic
    found = model.bivariate_residuals(X).set_index(["first", "second"]).loc["N1", "N3"]
    association = stats.contingency.association(observed)
    assert found.tolist() == pytest.approx([expected / 25, expected, 25, association])
