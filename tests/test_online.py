"""`partial_fit` against the textbook recursion, and against the fit to all the rows."""

import numpy as np
import pytest
from large import survey
from scipy.special import softmax
from scipy.stats import norm, poisson

import minorant as mn
from minorant import families as fam

STREAM = survey(12_000).sample(frac=1, random_state=0).drop(columns="w")


def batches(rows, size, first=300):
    return [rows[:first], *(rows[i : i + size] for i in range(first, len(rows), size))]


@pytest.mark.parametrize(
    ("column", "family", "tolerance"), [("visits", "poisson", 1e-10), ("x", "gaussian", 5e-3)]
)
def test_it_follows_the_recursion_on_raw_moments(column, family, tolerance):
    first, *rest = batches(STREAM[column].to_numpy(float)[:3000], 300)
    model = mn.Mixture(2, family).fit(first)

    def moments_of(x, weights, means, variances):
        densities = poisson.logpmf(x[:, None], means) if family == "poisson" else None
        if family == "gaussian":
            densities = norm.logpdf(x[:, None], means, np.sqrt(variances))
        return x ** np.arange(3)[:, None] @ softmax(np.log(weights) + densities, axis=1) / len(x)

    def fitted():
        if family == "poisson":
            return model.weights_, model.rates_.ravel(), None
        return model.weights_, model.means_.ravel(), model.params_["covariances"].ravel()

    moments = moments_of(first, *(params := fitted()))
    for t, batch in enumerate(rest, 2):
        moments += t**-0.7 * (moments_of(batch, *params) - moments)
        means = moments[1] / moments[0]
        params = moments[0], means, moments[2] / moments[0] - means**2
        model.partial_fit(batch)
    for ours, theirs in zip(fitted(), params, strict=True):
        assert ours is None or ours == pytest.approx(theirs, abs=tolerance)
    assert (model.n_iter_, model.n_rows_) == (10, pytest.approx(3000))


@pytest.mark.parametrize(
    "options",
    [
        {"family": {"visits": "poisson", "time": "gamma"}},
        {"family": {"visits": "negative_binomial", "time": "weibull", "x": "student_t"}},
        {"family": {"visits": "poisson", "time": "log_normal"}, "covariates": ["x"]},
        {"family": fam.Regression("x ~ member")},
    ],
)
def test_one_sweep_nearly_reaches_the_maximum(options):
    model = mn.Mixture(2, **options)
    first, *rest = batches(STREAM, 400)
    best = mn.Mixture(2, **options).fit(STREAM, start=model.partial_fit(first)).loglik_
    gap_at_first = best - model.score(STREAM) * len(STREAM)
    for batch in rest:
        model.partial_fit(batch)
    assert 0 < best - model.score(STREAM) * len(STREAM) < gap_at_first / 5


def test_single_rows_far_from_the_origin_keep_a_tight_cluster():
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=400)
    x = np.where(z, rng.normal(1e6, 1e-4, 400), rng.normal(0, 1, 400))
    model = mn.GaussianMixture(2)
    for batch in batches(x, 1, first=100):
        model.partial_fit(batch, decay=1)
    tight = model.means_.argmax()
    assert model.means_[tight, 0] == pytest.approx(x[z == 1].mean(), abs=1e-6)
    assert model.covariances_[tight, 0, 0] == pytest.approx(x[z == 1].var(), rel=0.02)


def test_weights_count_as_repeats_and_fixed_entries_stay():
    x = STREAM["visits"].to_numpy()
    start = {"weights": [0.5, 0.5], "rates": [[1], [5]]}
    a, b = (mn.Mixture(2, "poisson", fixed="weights").fit(x[:500], start=start) for _ in "ab")
    a.partial_fit(x[500:700], sample_weight=np.arange(200) % 3)
    b.partial_fit(x[500:700].repeat(np.arange(200) % 3))
    np.testing.assert_allclose(a.rates_, b.rates_, rtol=1e-6)
    assert a.weights_.tolist() == [0.5, 0.5]


def test_a_saved_model_goes_on_and_remembers_its_rows(tmp_path):
    x = STREAM[["x", "time"]]
    model = mn.GaussianMixture(2).fit(x[:10_000])
    for batch, tolerance in (x[10_000:10_050], 0.15), (x[10_050:10_100], 1e-12):
        model.save(tmp_path / "model.json")
        loaded = mn.load(tmp_path / "model.json").partial_fit(batch)
        np.testing.assert_allclose(loaded.means_, model.partial_fit(batch).means_, atol=tolerance)
    assert "Mixture of 2" in str(model.summary())


def test_a_refused_batch_leaves_the_model_as_it_was():
    model = mn.Mixture(2, {"visits": "poisson"}).partial_fit(STREAM[:300])
    before = model.params_
    with pytest.raises(ValueError, match="row 0, column 'colour' holds 'pink'"):
        model.partial_fit(STREAM[:5].assign(colour="pink"))
    with pytest.raises(ValueError, match="decay must be"):
        model.partial_fit(STREAM[:5], decay=0.2)
    assert model.params_ is before
