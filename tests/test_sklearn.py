"""scikit-learn's users change one import."""

import inspect

import numpy as np
import pytest
from sklearn import mixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import load, two_clusters

import minorant as mn

IRIS = load("iris").iloc[:, :4].to_numpy()
ONE_DIMENSION = {"check_fit1d": "1-D input is one column"}


@pytest.mark.filterwarnings("ignore::minorant.MinorantWarning")
@parametrize_with_checks([mn.GaussianMixture()], expected_failed_checks=lambda _: ONE_DIMENSION)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:Best performing", "ignore::minorant.ConvergenceWarning")
@pytest.mark.parametrize(
    ("covariance", "precisions"),
    [
        ("full", np.tile(np.eye(4), (3, 1, 1))),
        ("tied", np.eye(4)),
        ("diag", np.ones((3, 4))),
        ("spherical", np.ones(3)),
    ],
)
def test_the_same_steps_give_the_same_attributes(covariance, precisions):
    options = {"covariance_type": covariance, "tol": 0, "max_iter": 7, "reg_covar": 0}
    options |= {"weights_init": [0.2, 0.3, 0.5], "means_init": IRIS[::50]}
    options |= {"precisions_init": 2 * precisions}
    theirs = mixture.GaussianMixture(3, **options).fit(IRIS)
    ours = mn.GaussianMixture(3, accelerate=False, **options).fit(IRIS)

    fitted = {name for name in vars(theirs) if name.endswith("_")}
    for name in fitted - {"lower_bound_", "lower_bounds_"}:
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    for method in "predict", "predict_proba", "score", "score_samples", "bic", "aic":
        expected = getattr(theirs, method)(IRIS)
        np.testing.assert_allclose(getattr(ours, method)(IRIS), expected, atol=1e-9)
    assert ours.lower_bound_ == ours.lower_bounds_[-1] == pytest.approx(theirs.score(IRIS))


def test_every_constructor_argument_is_taken():
    theirs = inspect.signature(mixture.GaussianMixture).parameters
    defaults = {name: parameter.default for name, parameter in theirs.items()}
    assert mn.GaussianMixture(**defaults | {"n_components": 2}).fit(IRIS).converged_


@pytest.mark.parametrize("kind", ["kmeans", "k-means++", "random", "random_from_data"])
def test_kinds_of_start(kind):
    seed = np.random.RandomState(0)
    model = mn.GaussianMixture(2, init_params=kind, n_init=4, random_state=seed)
    assert model.fit(load("faithful")).loglik_ == pytest.approx(-1130.264, abs=1e-3)
    assert model.result_.n_starts == 4


def test_reg_covar_is_a_floor_and_not_a_ridge():
    plain = mn.GaussianMixture(2).fit(IRIS)
    assert mn.GaussianMixture(2, reg_covar=1e-3).fit(IRIS).loglik_ == pytest.approx(plain.loglik_)
    floored = mn.GaussianMixture(2, reg_covar=0.05).fit(IRIS)
    assert np.linalg.eigvalsh(floored.covariances_).min() == pytest.approx(0.05)


def test_pipeline_and_grid_search():
    X, _, _ = two_clusters()
    pipeline = make_pipeline(StandardScaler(), mn.GaussianMixture(n_init=1))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2]}, cv=3).fit(X)
    assert search.best_params_ == {"gaussianmixture__n_components": 2}


def test_setting_a_parameter_by_hand_is_refused_rather_than_ignored():
    with pytest.raises(AttributeError, match="from_params"):
        mn.GaussianMixture(2).fit(IRIS).means_ = IRIS[:2]
