"""What the plots draw, against textbook formulas."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import load

import minorant as mn
from minorant import families as fam
from minorant.report.plots import MAX_POINTS, histogram_of

FAITHFUL = load("faithful")


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def fitted(X, count=2, family=None):
    return mn.Mixture(count, family, n_init=2).fit(X)


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_densities_are_the_weighted_margins_over_a_histogram():
    model = fitted(FAITHFUL)
    ax = model.plot(FAITHFUL, "density", columns="waiting")
    for k, line in enumerate(ax.lines[:2]):
        margin = stats.norm(model.means_[k, 1], np.sqrt(model.covariances_[k, 1, 1]))
        x, y = line.get_data()
        np.testing.assert_allclose(y, model.weights_[k] * margin.pdf(x), atol=1e-12)
    heights, edges, _ = ax.patches[0].get_data()
    np.testing.assert_allclose(heights, np.histogram(FAITHFUL.waiting, edges, density=True)[0])
    assert ax.get_xlabel() == "waiting"


def test_counts_get_probabilities_and_their_weights():
    counts, frequencies = load("deaths").to_numpy().T
    model = mn.Mixture(1, "poisson").fit(counts, sample_weight=frequencies)
    ax = model.plot(counts, sample_weight=frequencies)
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, stats.poisson.pmf(x, model.rates_[0, 0]))
    np.testing.assert_allclose(ax.patches[0].get_data().values, frequencies / frequencies.sum())


@given(st.integers(0, 1000), st.sampled_from([1e-6, 0.1, 1, 250]), st.sampled_from([0, -1e6]))
def test_bins_of_rounded_values_are_equally_full(seed, step, offset):
    count = np.random.default_rng(seed).integers(2, 300)
    heights = histogram_of(offset + step * np.arange(count), None, False).heights
    np.testing.assert_allclose(heights[:-1], heights[0])


@pytest.mark.parametrize("correlation", [0.3, 0.99999])
def test_ellipses_hold_half_and_most_of_a_class(correlation):
    covariance = np.array([[1, correlation], [correlation, 1]]) * np.outer([1e-4, 50], [1e-4, 50])
    means = np.array([[0, 0], [10, 1e4]])
    params = {"weights": [0.5, 0.5], "means": means, "covariances": [covariance] * 2}
    ax = mn.GaussianMixture.from_params(params).plot()
    for mean, outlines in zip(means, [c for c in ax.collections if not c.filled], strict=True):
        for share, path in zip([0.95, 0.5], outlines.get_paths(), strict=True):
            offsets = path.vertices - mean
            squares = (offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1)
            np.testing.assert_allclose(stats.chi2.cdf(squares, 2), share, atol=0.015)


def test_a_profile_shows_probabilities_or_standard_deviations():
    model = fitted(load("carcinoma"), 2, "categorical")
    for k, line in enumerate(model.plot().lines):
        np.testing.assert_allclose(line.get_xdata(), model.probs_[k, :, 1])
    model = fitted(FAITHFUL)
    expected = (model.means_ - FAITHFUL.mean().to_numpy()) / FAITHFUL.std(ddof=0).to_numpy()
    drawn = [line.get_xdata() for line in model.plot(kind="profile").lines[:2]]
    np.testing.assert_allclose(drawn, expected, atol=0.02)


def test_a_regression_line_runs_through_its_points():
    ax = fitted(FAITHFUL, 1, fam.Regression("waiting ~ eruptions")).plot(FAITHFUL)
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, np.polyval(np.polyfit(*FAITHFUL.to_numpy().T, 1), x))
    np.testing.assert_allclose(ax.collections[0].get_offsets(), FAITHFUL)


def test_states_follow_the_sequences():
    counts, ids = load("earthquakes")["count"].to_numpy(), np.arange(107) % 2
    model = mn.HMM(2, "poisson", n_init=2).fit(counts, groups=ids)
    ax, order = model.plot(counts, groups=ids), np.argsort(ids, kind="stable")
    states = model.predict(counts, groups=ids)[order]
    np.testing.assert_array_equal(ax.collections[1].get_offsets()[:, 1], counts[order][states == 1])
    assert legend_of(ax) == ["state 0", "state 1"]


def test_a_series_runs_along_its_index_if_that_rises():
    quakes = load("earthquakes").set_index("year")
    model = mn.HMM(1, "poisson").fit(quakes)
    dated = quakes.set_axis(pd.date_range("2020", periods=107, tz="UTC"))
    assert model.plot(quakes).lines[0].get_xdata().tolist() == quakes.index.tolist()
    labels = [model.plot(X).get_xlabel() for X in (quakes, dated, quakes[::-1], quakes.to_numpy())]
    assert labels == ["year", "time", "row", "row"]
    assert mn.StateSpace(max_iter=0).fit(quakes).plot(quakes).get_xlabel() == "year"


def test_censored_times_are_shown_over_the_range_of_their_bounds():
    times = np.exp(np.random.default_rng(0).normal(3, 3, 200))
    bounds = pd.DataFrame({"lower": times.clip(max=50), "upper": np.where(times < 50, times, None)})
    model = fitted(bounds := bounds.astype(float), 1, fam.Interval("log_normal"))
    assert 50 < model.plot(bounds).get_xlim()[1] < 60


def test_the_trace_goes_on_the_given_axes():
    model, ax = fitted(FAITHFUL), plt.subplots()[1]
    assert model.plot(kind="trace", ax=ax) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), model.result_.trace.loglik)


@pytest.mark.parametrize("family", ["student_t", "gamma", "log_normal", "weibull", "exponential"])
def test_any_familys_margin_has_an_area_of_one(family):
    model = fitted(FAITHFUL, 1, family)
    x, y = model.plot(kind="density").lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.01)
    assert model.plot(FAITHFUL).get_ylabel() == "waiting"


@pytest.mark.filterwarnings("ignore::minorant.DataWarning")
def test_a_collinear_column_has_no_density():
    model = fitted(FAITHFUL.assign(twice=2 * FAITHFUL.waiting))
    with pytest.raises(ValueError, match="distribution of its own"):
        model.plot(kind="density", columns="twice")


@pytest.mark.parametrize(("kind", "estimator"), [("ellipses", mn.Mixture), ("states", mn.HMM)])
def test_many_rows_are_thinned(kind, estimator):
    X = np.random.default_rng(0).normal(size=(200_000, 2))
    ax = estimator(1).fit(X[:100]).plot(X, kind)
    assert max(len(points.get_offsets()) for points in ax.collections) == MAX_POINTS


@pytest.mark.parametrize("kind", ["density", "ellipses", "profile"])
def test_dollars_in_names_stay_text(kind):
    X = FAITHFUL.set_axis([r"$\nonsense{$", r"$\worse{$"], axis=1)
    ax = fitted(X).plot(X, kind)
    ax.figure.canvas.draw()  # which would refuse them as mathematics
    assert {ax.get_xlabel(), *(text.get_text() for text in ax.get_yticklabels())} & set(X)


def test_only_the_best_structures_get_a_colour():
    chosen = mn.select(
        mn.GaussianMixture(n_init=1), FAITHFUL, n_components=2, covariance_type="all"
    )
    best = list(chosen.table.covariance_type[:5])
    assert legend_of(chosen.plot()) == [*best, "9 more", "chosen"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "pie"}, "kind must be one of"),
        ({"kind": "states"}, "needs the data"),
        ({"kind": "states", "X": FAITHFUL}, "only a model of sequences"),
        ({"kind": "ellipses", "columns": "waiting"}, "two continuous columns"),
        ({"columns": ["height"]}, "no column 'height'"),
        ({"X": pd.DataFrame({"waiting": [1.0]})}, "lacks the columns"),
    ],
)
def test_a_refusal_opens_no_figure(options, message):
    with pytest.raises(ValueError, match=message):
        fitted(FAITHFUL, 1).plot(**options)
    assert plt.get_fignums() == []
