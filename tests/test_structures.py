"""The 14 covariance structures, and the search that fits them by default."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cases, data_of, load, two_clusters

import minorant as mn
from minorant.families.gaussian.structures import STRUCTURES, structure_named

IRIS, SPECIES = load("iris").iloc[:, :4].to_numpy(), load("iris").species


def matrices(model):
    if "covariances" in model.params_:
        return model.params_["covariances"]
    return model.params_["variances"][:, :, None] * np.eye(model.n_features_in_)


def assert_has_structure(covariances, code):
    values = np.linalg.eigvalsh(covariances)
    if code[2] == "I":
        values = covariances.diagonal(axis1=1, axis2=2)
    volumes = np.exp(np.log(values).mean(axis=1))
    shapes = values / volumes[:, None]
    if code[0] == "E":
        np.testing.assert_allclose(volumes, volumes[0], rtol=1e-8)
    if code[1] != "V":
        np.testing.assert_allclose(shapes / (shapes[0] if code[1] == "E" else 1), 1, rtol=1e-8)
    if code[2] == "E":
        np.testing.assert_allclose(covariances @ covariances[0], covariances[0] @ covariances)


@pytest.mark.parametrize("case", cases("gaussian_mixture", lambda case: "start" in case))
def test_from_the_species_each_structure_reaches_the_reference(case):
    model = mn.GaussianMixture(3, case["covariance"]).fit(IRIS, start=SPECIES)
    assert model.loglik_ > case.get("loglik_refined", case["loglik"]) - 1e-5
    assert model.n_parameters_ == case["n_params"]
    assert_has_structure(matrices(model), case["covariance"])


def is_regular(model):
    covariances, d = matrices(model), model.n_features_in_
    pooled = np.tensordot(model.weights_, covariances, 1)
    least = np.linalg.eigvals(np.linalg.solve(pooled, covariances)).real.min()
    is_sound = model.weights_.min() * model.n_rows_ >= 2 * d + 0.5 and least >= 1e-3
    return model.converged_ and (is_sound or "V" not in model.covariance_type)


@pytest.mark.filterwarnings("ignore::minorant.DegeneracyWarning")
def test_the_default_fit_finds_the_best_regular_maximum():
    # The best fit of Old Faithful with three VEV components is on the border of being spurious.
    chosen = cases(
        "gaussian_mixture", lambda c: "start" not in c and "faithful_k3_VEV" not in c["id"]
    )
    found = []
    for (case,), _, _ in chosen:
        for seed in range(5):
            model = mn.GaussianMixture(case["k"], case["covariance"], random_state=seed)
            loglik = model.fit(data_of(case)).loglik_
            found.append(loglik > case["loglik"] - 0.1 and is_regular(model))
            assert abs(loglik - case.get("spurious", {"loglik": 0})["loglik"]) > 1e-2
            assert 1 <= model.result_.n_best <= model.result_.n_starts
    assert len(found) == 225
    assert np.mean(found) >= 0.95


@pytest.mark.filterwarnings("ignore::minorant.MinorantWarning")
@pytest.mark.parametrize("code", STRUCTURES)
@given(seed=st.integers(0, 2**32), d=st.integers(1, 5), floor=st.sampled_from([0, 0.5]))
def test_steps_ascend_within_the_structure_and_the_floor(code, seed, d, floor):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, d)) @ rng.normal(size=(d, d)) + rng.normal(size=(40, d))
    model = mn.GaussianMixture(3, code, reg_covar=floor, max_iter=25)
    model.fit(X.round(), start=rng.permutation(40) % 3)
    assert np.diff(model.result_.trace.loglik).min() > -1e-9 * abs(model.loglik_)
    assert structure_named(code).violation(next(reversed(model.params_.values()))) is None
    assert np.linalg.eigvalsh(matrices(model)).min() > floor * (1 - 1e-9)


@pytest.mark.parametrize("code", STRUCTURES)
def test_a_fit_of_another_structure_is_a_start(code):
    full = mn.GaussianMixture(3).fit(IRIS)
    assert_has_structure(matrices(mn.GaussianMixture(3, code).fit(IRIS, start=full)), code)


def rare_cluster(n_rows, share, centre):
    sizes = [round(n_rows * (1 - share) / 2)] * 2 + [round(n_rows * share)]
    centres = np.array([np.zeros(len(centre)), np.full(len(centre), 6), centre])
    return two_clusters()[2].normal(size=(n_rows, len(centre))) + centres.repeat(sizes, axis=0)


def test_a_cluster_of_one_percent():
    model = mn.GaussianMixture(3).fit(rare_cluster(2000, 0.01, [7, -1]))
    assert model.loglik_ == pytest.approx(-7158.786, abs=1e-3)
    assert model.weights_[2] == pytest.approx(0.01, abs=5e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("share", "centre"), [(0.01, [7, -1]), (0.01, [7, -1] + [0] * 8), (1e-4, [30, -30])]
)
def test_a_search_on_a_sample_keeps_a_rare_cluster(share, centre, seed):
    model = mn.GaussianMixture(3, random_state=seed).fit(rare_cluster(200_000, share, centre))
    assert model.weights_[2] == pytest.approx(share, rel=0.02)


@pytest.mark.parametrize("code", ["EEV", "VEV", "EVE", "VVE"])
@pytest.mark.parametrize("scales", [[1e-3, 1e6, 1, 1e3], [1e5, 1, 1e-4, 1e2]])
def test_orientations_are_exact_on_columns_of_mixed_scales(code, scales):
    model = mn.GaussianMixture(3, code, tol=1e-9).fit(IRIS * scales, start=SPECIES)
    reversed_ = mn.GaussianMixture(3, code, tol=1e-9).fit((IRIS * scales)[:, ::-1], start=SPECIES)
    assert model.loglik_ == pytest.approx(reversed_.loglik_, abs=1e-6)
    again = mn.GaussianMixture(3, code, max_iter=0).fit(IRIS * scales, start=model)
    assert again.loglik_ == model.loglik_
