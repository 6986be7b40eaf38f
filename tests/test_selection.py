"""`select` and the bootstrap likelihood-ratio test."""

import numpy as np
import pytest
from support import cases, data_of, load, two_clusters

import minorant as mn

B, _, _ = two_clusters()


@pytest.mark.parametrize("case", cases("gaussian_mixture_selection"))
def test_selection_reaches_the_reference(case):
    X = data_of(case)
    chosen = mn.select(mn.GaussianMixture(), X, n_components=range(1, 10), covariance_type="all")
    assert (chosen.best.n_components, chosen.best.covariance_type) == (
        case["k"],
        case["covariance"],
    )
    assert chosen.best.bic(X) == pytest.approx(case["bic"], abs=1e-3)
    assert chosen.table.bic[0] == pytest.approx(case["bic"], abs=1e-3)
    assert len(chosen.table) == 9 * len(case["covariances"])


def test_the_table_agrees_with_the_fits():
    X = load("faithful")
    chosen = mn.select(mn.GaussianMixture(), X, n_components=[3, 2], criterion="aic")
    assert list(chosen.table.n_components) == [3, 2]
    for row, fit in zip(chosen.table.itertuples(), chosen.fits, strict=True):
        resp = fit.predict_proba(X)
        entropy = -np.sum(resp * np.log(resp + 1e-300)) / len(X) / np.log(row.n_components)
        assert (row.bic, row.icl, row.aic) == pytest.approx((fit.bic(X), fit.icl(X), fit.aic(X)))
        assert row.relative_entropy == pytest.approx(1 - entropy)
        assert row.smallest_class == fit.weights_.min()


@pytest.mark.parametrize(("criterion", "k"), [("bic", 2), ("icl", 1), ("heldout", 2)])
def test_criteria_on_overlapping_classes(criterion, k):
    X = np.random.default_rng(0).normal(size=2000) + 2.5 * (np.arange(2000) % 2)
    chosen = mn.select(mn.GaussianMixture(), X, n_components=[1, 2], criterion=criterion)
    assert chosen.best.n_components == k


def test_held_out_rows_are_not_in_the_fit():
    X = B[:12, 0]
    chosen = mn.select(mn.GaussianMixture(), X, n_components=1, criterion="heldout", n_folds=12)
    others = [np.delete(X, i) for i in range(12)]
    means, variances = np.mean(others, axis=1), np.var(others, axis=1)
    expected = np.sum(np.log(2 * np.pi * variances) + (X - means) ** 2 / variances)
    assert chosen.table.heldout[0] == pytest.approx(expected)


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
def test_a_table_of_counts(criterion):
    deaths = load("deaths")
    options = {"n_components": [1, 2], "sample_weight": deaths.freq, "criterion": criterion}
    chosen = mn.select(mn.Mixture(family="poisson"), deaths[["deaths"]], **options)
    assert chosen.best.loglik_ == pytest.approx(-1989.94586, abs=1e-4)


def test_a_failed_cell_keeps_its_reason():
    chosen = mn.select(mn.GaussianMixture(), B[np.arange(60) % 4], n_components=[1, 4, 5])
    assert list(chosen.table.status) == ["converged", "degenerate", "failed"]
    assert "4 distinct rows" in chosen.table.reason[2]
    with pytest.raises(ValueError, match="row 0, column 0 holds inf"):
        mn.select(mn.GaussianMixture(), [np.inf, 1, 2])
    with pytest.raises(TypeError, match="no option colour"):
        mn.select(mn.GaussianMixture(), B, colour=[1])


def test_every_cell_uses_the_same_columns():
    grid = {"n_components": [1, 2], "covariance_type": ["diag", "full"]}
    with pytest.warns(mn.DataWarning, match="collinear"):
        chosen = mn.select(mn.GaussianMixture(), np.c_[B, B.sum(axis=1)], **grid)
    np.testing.assert_allclose(
        chosen.table.bic, mn.select(mn.GaussianMixture(), B, **grid).table.bic
    )


def test_progress_and_plot(capsys):
    grid = {"n_components": [1, 2, 3], "covariance_type": ["diag", "full"]}
    chosen = mn.select(mn.GaussianMixture(verbose=1), B, **grid)
    assert "Selecting: 5 of 12" in capsys.readouterr().err
    drawn = {line.get_label(): line.get_ydata() for line in chosen.plot().lines}
    expected = chosen.table.query("covariance_type == 'full'").sort_values("n_components").bic
    np.testing.assert_allclose(drawn["full"], expected)


def test_the_bootstrap_test_finds_a_second_component_and_no_third():
    model = mn.GaussianMixture(1, "tied", n_init=2)
    second = mn.bootstrap_lrt(model, B, n_boot=19)
    assert second.statistic == pytest.approx(2 * (second.alternative.loglik_ - second.null.loglik_))
    assert second.p_value == 1 / 20
    third = mn.bootstrap_lrt(model.set_params(n_components=2), B, n_boot=19)
    assert third.p_value > 0.1
    assert 1 < third.replicates.mean() < 8  # of the order of the 3 added parameters


def test_the_bootstrap_test_on_a_table_of_counts():
    deaths = load("deaths")
    model = mn.Mixture(1, "poisson", n_init=2)
    test = mn.bootstrap_lrt(model, deaths[["deaths"]], sample_weight=deaths.freq, n_boot=19)
    assert (test.statistic, test.p_value) == pytest.approx((22.904, 1 / 20), abs=1e-3)


def test_held_out_categories_are_not_scored_by_probabilities_of_0():
    X = load("carcinoma").astype("category")
    table = mn.select(mn.Mixture(), X, n_components=[1, 2, 3], criterion="heldout").table
    assert table.n_components[0] == 3
    assert np.allclose(table.heldout, table.aic, rtol=0.06)


def test_folds_take_the_columns_as_the_whole_table_does():
    X = load("faithful")[:40].assign(
        rare=["a", "b"] * 19 + ["a", "c"],  # a level that one fold lacks
        codes=[*range(7)] * 5 + [0, 1, 2, 3, 9],  # too many for a category, but not in that fold
        flag=[0.0] * 39 + [1.0],
    )
    with pytest.warns(mn.DataWarning, match="'flag'"):
        table = mn.select(mn.Mixture(), X, n_components=1, criterion="heldout").table
    assert table.heldout[0] == pytest.approx(table.aic[0], rel=0.1)
