"""`GaussianMixture` on data in any units, its methods, and its refusals."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score
from support import load, two_clusters

import minorant as mn

B, CLASSES, _ = two_clusters()
BEST = -2088.556
TYPES = ["full", "tied", "diag", "spherical"]


def fit(X, k=2, covariance="full", **options):
    return mn.GaussianMixture(k, covariance, **options).fit(X)


def test_old_faithful():
    model = fit(load("faithful"))
    assert model.loglik_ == pytest.approx(-1130.264, abs=1e-3)
    assert "-1130.264" in model.summary()
    assert "waiting" in model.summary()


@pytest.mark.parametrize("seed", range(10))
def test_two_clear_clusters_under_every_seed(seed):
    model = fit(B, random_state=seed)
    assert model.loglik_ == pytest.approx(BEST, abs=1e-3)
    np.testing.assert_allclose(model.means_, fit(B).means_, atol=1e-6)


@pytest.mark.parametrize(
    ("unit", "loglik"), [(1e-6, 14490.057), (1e-3, 6200.75), (1e9, -26956.475)]
)
def test_units_change_only_the_constant(unit, loglik):
    model = fit(B * unit)
    assert model.loglik_ == pytest.approx(loglik, abs=1e-3)
    np.testing.assert_allclose(model.predict_proba(B * unit), fit(B).predict_proba(B), atol=1e-6)


def test_columns_of_very_different_scales():
    _, _, rng = two_clusters()
    X = np.c_[B[:, 0] * 1e-4, rng.normal(size=600) * 1e4]
    model = fit(X)
    assert model.loglik_ == pytest.approx(-2113.531, abs=1e-3)
    assert adjusted_rand_score(CLASSES, model.predict(X)) > 0.98


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize("offset", [1e3, 1e7, 1e9])
def test_an_offset_changes_nothing(offset, covariance):
    moved, model = fit(B + offset, 2, covariance), fit(B, 2, covariance)
    assert moved.loglik_ == pytest.approx(model.loglik_, abs=1e-4)
    np.testing.assert_allclose(moved.covariances_, model.covariances_, atol=1e-6)


def test_diagonal_variances_far_from_the_origin():
    variances = fit(B + 1e7, 2, "diag").covariances_
    np.testing.assert_allclose(variances, [[0.957, 0.882], [0.958, 1.013]], atol=1e-3)


def test_unix_timestamps():
    assert fit(np.c_[1.7e9 + 60 * B[:, 0], B[:, 1]]).loglik_ == pytest.approx(-4545.163, abs=1e-3)


def test_a_very_tight_distant_cluster_is_regular():
    model = fit(np.where(CLASSES[:, None], 1e3 + 1e-5 * (B - 6), B))
    assert model.result_.status == "converged"
    assert model.loglik_ == pytest.approx(4819.199, abs=1e-3)
    assert np.sqrt(model.covariances_[1, 0, 0]) == pytest.approx(9.79e-6, rel=1e-3)


def test_single_precision_is_fitted_in_double():
    X = (B + 1e4).astype("f4")
    assert fit(X).loglik_ == fit(X.astype(float)).loglik_ == pytest.approx(-2088.558, abs=1e-3)


@pytest.mark.parametrize(
    ("shift", "stretch", "loglik", "weight"), [(2, 0, -8541.907, 0.316), (0, 2, -9649.419, 0.265)]
)
def test_heavy_overlap_is_fitted_to_the_end(shift, stretch, loglik, weight):
    _, _, rng = two_clusters()
    z = (rng.random(5000) < 0.3)[:, None]
    X = rng.normal(size=(5000, 1)) * (1 + stretch * z) + shift * z
    model = fit(X)
    assert model.converged_
    assert model.loglik_ == pytest.approx(loglik, abs=1e-3)
    assert model.weights_[1] == pytest.approx(weight, abs=1e-3)
    assert model.score(X) * 5000 == pytest.approx(model.loglik_, rel=1e-12)

    with pytest.warns(mn.ConvergenceWarning, match="max_iter=3"):
        early = fit(X, max_iter=3)
    assert (early.result_.status, early.n_iter_) == ("max_iter", 3)
    assert early.score_samples(X).sum() == pytest.approx(early.loglik_, rel=1e-12)


@given(st.integers(0, 2**32), st.sampled_from(TYPES))
def test_whole_weights_are_repeated_rows(seed, covariance):
    weights = np.random.default_rng(seed).integers(0, 4, 600)
    repeated = np.repeat(B, weights, axis=0)
    weighted = mn.GaussianMixture(2, covariance).fit(B, sample_weight=weights)
    model = fit(repeated, 2, covariance)
    assert weighted.loglik_ == pytest.approx(model.loglik_, rel=1e-12)
    assert weighted.bic(B, weights) == pytest.approx(model.bic(repeated), rel=1e-12)
    np.testing.assert_allclose(weighted.covariances_, model.covariances_, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-9, 1e6 + 0.5])
def test_the_scale_of_weights_changes_no_estimate(scale):
    X = load("faithful")
    model = mn.GaussianMixture(3, "tied").fit(X, sample_weight=np.full(len(X), scale))
    np.testing.assert_allclose(model.means_, fit(X, 3, "tied").means_, rtol=1e-4)
    with pytest.warns(mn.DataWarning, match="not whole numbers"):
        model.bic(X, np.full(len(X), scale))


def test_the_order_of_rows_and_columns_changes_nothing():
    X = load("iris").iloc[:, :4]
    model, shuffled = fit(X, 3), fit(X.iloc[::-1, ::-1], 3)
    assert (np.diff(model.weights_) < 0).all()
    np.testing.assert_allclose(shuffled.means_[:, ::-1], model.means_, atol=1e-3)
    np.testing.assert_array_equal(shuffled.predict(X), model.predict(X))


@pytest.mark.parametrize(("d", "covariance"), [(2, "full"), (9, "full"), (7, "diag")])
def test_any_number_of_threads_gives_the_same_bits(d, covariance):
    X = np.random.default_rng(0).normal(size=(70_001, d)) + 3 * (np.arange(70_001) % 3)[:, None]
    one, *others = (fit(X, 3, covariance, n_jobs=n) for n in (1, 2, 5))
    for other in others:
        assert other.loglik_ == one.loglik_
        np.testing.assert_equal(other.params_, one.params_)
        np.testing.assert_array_equal(other.predict_proba(X), one.predict_proba(X))


def test_memory_does_not_grow_with_rows_times_components():
    X = np.random.default_rng(0).normal(size=(500_000, 2))
    start = {"weights": np.full(100, 0.01), "means": X[:100], "variances": np.ones((100, 2))}
    model = mn.GaussianMixture(100, max_iter=0).fit(X[:1000], start=start)
    tracemalloc.start()
    model.fit(X, start=start).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.5 * X.nbytes  # responsibilities would take 50 times the input


@pytest.mark.parametrize(("covariance", "count"), list(zip(TYPES, [11, 8, 9, 7], strict=True)))
def test_criteria(covariance, count):
    model = fit(B, 2, covariance)
    assert model.n_parameters_ == count
    assert model.aic(B) == pytest.approx(-2 * model.loglik_ + 2 * count)
    assert model.bic(B) == pytest.approx(-2 * model.loglik_ + count * np.log(600))
    doubt = -np.log(model.predict_proba(B).max(axis=1)).sum()
    assert model.icl(B) == pytest.approx(model.bic(B) + 2 * doubt)


@pytest.mark.parametrize("covariance", TYPES)
def test_samples_recover_the_model(covariance):
    model = fit(load("faithful").to_numpy(), 2, covariance)
    X, labels = model.sample(100_000, random_state=1)
    again = mn.GaussianMixture(2, covariance, max_iter=0).fit(X, start=labels)
    np.testing.assert_allclose(again.weights_, model.weights_, atol=0.01)
    np.testing.assert_allclose(again.covariances_, model.covariances_, rtol=0.06)
    np.testing.assert_array_equal(model.sample(100_000, random_state=1)[0], X)


def test_every_kind_of_start_keeps_its_order():
    best = fit(B)
    swapped = {name: value[::-1] for name, value in best.params_.items()}
    estimator = mn.GaussianMixture.from_params(swapped)
    named = np.where(CLASSES, "first", "second")
    for start in 1 - CLASSES, named, swapped, {"means": [[5, 5], [1, 1]]}, estimator:
        model = mn.GaussianMixture(2).fit(B, start=start)
        np.testing.assert_allclose(model.means_, swapped["means"], atol=1e-5)
    assert mn.GaussianMixture(2).fit(B, start=swapped).result_.n_starts == 1


@pytest.mark.filterwarnings("ignore::minorant.ConvergenceWarning")
def test_a_warm_start_goes_on_where_the_last_fit_stopped():
    X, options = load("faithful"), {"tol": 0, "accelerate": False}
    start = np.arange(len(X)) % 3
    whole = mn.GaussianMixture(3, max_iter=10, **options).fit(X, start=start)
    halves = mn.GaussianMixture(3, max_iter=5, warm_start=True, **options).fit(X, start=start)
    assert halves.loglik_ < halves.fit(X).loglik_ == whole.loglik_


def test_a_model_from_parameters_is_never_floored():
    params = {"weights": [0.25, 0.75], "means": [[0.0], [1.0]], "covariances": [[[1e-30]], [[1.0]]]}
    expected = np.log(0.25 / np.sqrt(2 * np.pi * 1e-30))
    assert mn.GaussianMixture.from_params(params).score([0.0]) == pytest.approx(expected)
    evaluated = mn.GaussianMixture(2, max_iter=0).fit([0.0, 1.0, 2.0], start=params)
    assert evaluated.covariances_[0, 0, 0] == 1e-30


def test_a_pickle_holds_the_fit_and_not_the_data():
    X = np.tile(B, (100, 1)) + np.linspace(0, 0.1, 60_000)[:, None]
    saved = pickle.dumps(model := fit(X))
    assert len(saved) < 20_000
    np.testing.assert_array_equal(pickle.loads(saved).predict_proba(B), model.predict_proba(B))


@pytest.mark.parametrize("n_rows", [600, 60_000])
def test_ctrl_c_in_the_search_keeps_the_best_fit_so_far(n_rows, monkeypatch):
    X = np.random.default_rng(0).normal(size=(n_rows, 2)) + 3 * (np.arange(n_rows) % 2)[:, None]

    def interrupt(search):
        raise KeyboardInterrupt

    monkeypatch.setattr("minorant.models.mixture.search.Search.close", interrupt)
    model = mn.GaussianMixture(2)
    with pytest.raises(KeyboardInterrupt) as caught:
        model.fit(X)
    assert caught.value.result.status == model.result_.status == "interrupted"
    assert model.score(X) * n_rows == pytest.approx(model.loglik_, rel=1e-12)


def with_cell(value, row=0, column=0, X=B):
    changed = X.astype(type(value) if isinstance(value, float) else object)
    changed[row, column] = value
    return changed


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (with_cell(np.inf), {}, "row 0, column 0 holds inf"),
        (with_cell(-np.inf, 77_777, 1, np.tile(B, (200, 1))), {}, "row 77777, column 1 holds -inf"),
        (B[:0], {}, "no rows"),
        (with_cell("n/a", 5, 1), {}, "row 5, column 1 holds 'n/a'"),
        (pd.DataFrame({"x": ["1.5", "2,5", "3"]}), {}, "row 1, column 'x' holds '2,5'"),
        (B[np.arange(600) % 3], {"k": 5}, "3 distinct rows, too few for 5 components"),
        (np.ones((9, 2)), {"k": 1}, "column 0 is constant"),
        (B[None], {}, "1 or 2 dimensions"),
        (B, {"k": 0}, "n_components must be"),
        (B, {"covariance": "round"}, "'round' is unknown"),
        (B, {"covariance": "V"}, "for one column"),
        (B, {"tol": -1}, "tol must be"),
        (B, {"n_init": "many"}, "n_init"),
        (B, {"reg_covar": -1}, "0 or more"),
        (B, {"means_init": [[0, 0]]}, r"'means' must have shape \(2, 2\)"),
        (B, {"weights_init": [0.5, 0.6]}, "'weights' sums to 1.1"),
        (B, {"precisions_init": np.ones((2, 2, 2))}, "not positive definite"),
        (B, {"fixed": ["means"]}, "start, which lacks: means"),
    ],
)
def test_bad_input_is_named(X, options, message):
    with pytest.raises(ValueError, match=message):
        fit(X, **options)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.where(np.arange(600) == 7, -1, 1), "row 7 has the weight -1"),
        (np.where(np.arange(600) == 7, np.nan, 1), "row 7 has the weight nan"),
        (np.zeros(600), "all weights are zero"),
        (np.ones(5), "600 rows"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        mn.GaussianMixture(2).fit(B, sample_weight=weights)


def test_new_data_must_have_the_columns_of_the_fit():
    with pytest.raises(ValueError, match="3 features, but minorant is expecting 2"):
        fit(B).predict(np.ones((4, 3)))


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_a_large_sample_has_the_moments_of_each_component_on_any_threads(covariance):
    roots = np.random.default_rng(0).normal(size=(2, 3, 3))
    spreads = roots @ roots.mT * (np.eye(3) if covariance == "diag" else 1)
    params = {"weights": [0.7, 0.3], "means": [[0, 1, 2], [5, 4, 3]], "covariances": spreads}
    one, three = (
        mn.GaussianMixture.from_params(params, covariance_type=covariance, n_jobs=n).sample(
            99_999, 1
        )
        for n in (1, 3)
    )
    np.testing.assert_equal(one, three)
    rows, labels = one
    assert len(np.unique(rows[:, 0])) == len(rows)
    assert labels.mean() == pytest.approx(0.3, abs=0.005)
    for k, mean in enumerate(params["means"]):
        np.testing.assert_allclose(rows[labels == k].mean(axis=0), mean, atol=0.05)
        np.testing.assert_allclose(np.cov(rows[labels == k].T), spreads[k], rtol=0.03, atol=0.05)
