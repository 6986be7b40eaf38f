"""Collapses, spurious components, and columns that a Gaussian cannot use."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score
from support import load, two_clusters

import minorant as mn

B, CLASSES, _ = two_clusters()
FIVE_POINTS = np.clip(np.rint(two_clusters()[2].normal(3, 1, (600, 2))), 1, 5)
discarding = pytest.mark.filterwarnings("ignore:The fit is regular")


@discarding
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("X", "k"), [(FIVE_POINTS, 3), (np.rint(B), 4)])
def test_no_component_collapses_on_tied_values(X, k, seed):
    model = mn.GaussianMixture(k, random_state=seed).fit(X)
    assert model.converged_
    assert np.linalg.eigvalsh(model.covariances_).min() > 0.011


def last_bit_ties():
    X = FIVE_POINTS * 0.1
    X[::2] = FIVE_POINTS[::2] / 10
    return X


def filled_with_means():
    gaps = np.random.default_rng(1).random(FIVE_POINTS.shape) < 0.1
    return np.where(gaps, FIVE_POINTS.mean(axis=0), FIVE_POINTS)


@discarding
@pytest.mark.parametrize(
    ("X", "k"), [(np.rint(B), 2), (FIVE_POINTS, 1), (last_bit_ties(), 1), (filled_with_means(), 1)]
)
def test_ties_do_not_lure_the_criterion(X, k):
    assert mn.select(mn.GaussianMixture(), X, n_components=range(1, 9)).best.n_components == k


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_a_collapse_on_duplicates_is_told(unit):
    X = np.r_[B, np.tile([3.0, -3.0], (60, 1))] * unit
    with pytest.warns(mn.DegeneracyWarning, match=r"60 identical rows \(600, 601,.* collapsed"):
        model = mn.GaussianMixture(3).fit(X)
    assert np.isfinite(model.score_samples(X)).all()
    assert "60 identical rows" in model.summary()


@pytest.mark.parametrize("outlier", [1e6, 1e12])
def test_a_gross_outlier_is_named(outlier):
    X = B.copy()
    X[0] = outlier
    with pytest.warns(mn.DegeneracyWarning, match="only support is row 0"):
        model = mn.GaussianMixture(2).fit(X)
    assert (model.result_.status, model.converged_) == ("degenerate", False)
    assert np.isfinite(model.score_samples(X)).all()


def test_a_spurious_maximum_is_flagged_even_from_its_own_start():
    X = load("faithful").to_numpy()
    start = np.where(X[:, 0] > 3, 0, 1)
    start[(X[:, 1] == 46) & (abs(X[:, 0] - 1.83) < 0.02)] = 2
    with pytest.warns(mn.DegeneracyWarning, match="on 4 rows"):
        spurious = mn.GaussianMixture(3, "VEE").fit(X, start=start)
    assert spurious.result_.status == "degenerate"


@pytest.mark.parametrize("covariance", ["full", "diag", "VEV"])
def test_a_constant_column_is_set_aside(covariance):
    X, plain = np.c_[B, np.full(600, 7.0)], mn.GaussianMixture(2, covariance).fit(B)
    with pytest.warns(mn.DataWarning, match="Column 2 is constant"):
        model = mn.GaussianMixture(2, covariance).fit(X)
    assert (model.loglik_, model.n_parameters_) == pytest.approx(
        (plain.loglik_, plain.n_parameters_)
    )
    np.testing.assert_allclose(model.predict_proba(X), plain.predict_proba(B), atol=1e-6)
    np.testing.assert_allclose(model.means_, np.c_[plain.means_, [7, 7]], atol=1e-6)
    np.testing.assert_allclose(model.precisions_[..., 2], 0)
    assert (model.sample(5)[0][:, 2] == 7).all()


@pytest.mark.parametrize(
    ("unit", "offset", "dtype"), [(1, 0, "f8"), (1e6, 1e9, "f8"), (1, 50, "f4")]
)
def test_a_collinear_column_is_set_aside(unit, offset, dtype):
    X = (np.c_[B, B.sum(axis=1)] * unit + offset).astype(dtype)
    message = r"Column 2 is collinear with column 0, column 1 \(the data has rank 2\)"
    with pytest.warns(mn.DataWarning, match=message):
        model = mn.GaussianMixture(2).fit(X)
    assert model.loglik_ + 1200 * np.log(unit) == pytest.approx(-2088.556, abs=1e-3)
    np.testing.assert_allclose(model.means_, [X[k == CLASSES].mean(0) for k in (0, 1)], rtol=1e-3)
    assert mn.GaussianMixture(2, "diag").fit(X).n_parameters_ == 13


@pytest.mark.filterwarnings("ignore::minorant.DegeneracyWarning")
def test_one_row_outside_the_preview_keeps_a_column():
    X = np.random.default_rng(0).normal(size=(200_000, 2)) @ [[1, 0, 1, 0], [0, 1, 1, 0]]
    X[123_456, 2:] += 1
    assert mn.GaussianMixture().fit(X).n_parameters_ == 4 + 10


def test_more_columns_than_rows():
    X = two_clusters()[2].normal(size=(20, 50)) + 6 * CLASSES[:20, None]
    with pytest.warns(mn.DegeneracyWarning, match="use a diagonal covariance type, or prior=True"):
        assert mn.GaussianMixture(2).fit(X).result_.status == "degenerate"
    for remedy in {"covariance_type": "diag"}, {"prior": True}:
        model = mn.GaussianMixture(2, **remedy).fit(X)
        assert model.converged_
        assert adjusted_rand_score(CLASSES[:20], model.predict(X)) == 1


def test_the_prior_gives_the_inverse_wishart_mode():
    X, prior = B[:5], mn.ConjugatePrior(df=6, scale=[2.0, 3.0])
    model = mn.GaussianMixture(prior=prior).fit(X)
    expected = (5 * np.cov(X.T, bias=True) + np.diag([2, 3])) / (5 + 6 + 2 + 1)
    np.testing.assert_allclose(model.covariances_[0], expected)
    assert model.loglik_ == pytest.approx(model.score(X) * 5)


@discarding
def test_a_common_factor_of_whole_weights_changes_no_verdict():
    X = load("galaxies")
    plain = mn.GaussianMixture(4).fit(X)
    heavy = mn.GaussianMixture(4).fit(X, sample_weight=np.full(len(X), 1000))
    np.testing.assert_allclose(heavy.means_, plain.means_, atol=1e-3)


def test_a_level_that_only_a_suspect_component_has():
    X = load("galaxies").assign(kind=lambda frame: np.where(frame.velocity > 30, "far", "near"))
    start = np.digitize(X.velocity, [12, 30])
    assert mn.Mixture(3).fit(X, start=start).converged_


def test_a_column_that_differs_only_in_anothers_gaps_is_kept():
    gaps = np.arange(600) < 100
    X = np.c_[np.where(gaps, np.nan, B[:, 0]), B[:, 0], np.where(gaps, B[:, 1], B[:, 0])]
    with pytest.warns(mn.DataWarning, match="Column 0 is collinear with column 1 .*rank 2"):
        assert mn.GaussianMixture().fit(X).n_parameters_ == 2 + 3
