"""`Mixture`: families by column, labels, imputation, merged rows, and life in scikit-learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from support import DATA, cases, data_of, load, two_clusters

import minorant as mn
from minorant import families as fam
from minorant.data.convert import as_table
from minorant.params.layout import Layout

pytestmark = pytest.mark.filterwarnings("ignore:Columns? .* few different numbers")

PENGUINS = load("penguins")
FAMILY = {"visits": "poisson", ("y", "x"): fam.Gaussian("diag")}


def mixed(n_rows=400, missing=0.1):
    """Two overlapping classes in counts, numbers and text; and the class of each row."""
    rng = np.random.default_rng(0)
    classes = (rng.random(n_rows) < 0.35) * 1
    X = pd.DataFrame(
        {
            "x": rng.normal(2.5 * classes),
            "visits": rng.poisson(2 + 4 * classes),
            "pet": np.array(["cat", "dog", "fish"])[rng.binomial(2, 0.3 + 0.4 * classes)],
            "y": rng.normal(10 - 3 * classes, 2),
        }
    )
    return X.mask(rng.random(X.shape) < missing), classes


def log_joint(params, X):
    """(n, K) under `FAMILY`, from SciPy."""
    visits, normal, pets = params["families"].values()
    codes = pd.Categorical(X["pet"]).codes
    terms = [
        stats.poisson.logpmf(X[["visits"]], visits["rates"][:, 0]),
        stats.norm.logpdf(X[["y"]], normal["means"][:, 0], normal["variances"][:, 0] ** 0.5),
        stats.norm.logpdf(X[["x"]], normal["means"][:, 1], normal["variances"][:, 1] ** 0.5),
        np.where(codes[:, None] < 0, np.nan, np.log(pets["probs"][:, 0, codes].T)),
    ]
    return np.log(params["weights"]) + np.nansum(terms, axis=0)


@pytest.fixture(scope="module")
def model():
    return mn.Mixture(2, FAMILY).fit(mixed()[0])


@pytest.mark.parametrize("case", cases("poisson_mixture") + cases("binomial_mixture"))
def test_reference_fits_of_counts(case):
    frame = pd.read_csv(DATA / case["data"])
    X = frame[case["columns"] + [case["trials"]] if "trials" in case else case["columns"]]
    family = fam.Binomial(case["trials"]) if "trials" in case else case["family"]
    weights = frame.get(case.get("weights"))
    fit = mn.Mixture(case["k"], family).fit(X, sample_weight=weights)
    assert fit.loglik_ == pytest.approx(case["loglik"], abs=1e-3)
    assert fit.n_parameters_ == case["n_params"]
    order = np.argsort(case["params"]["weights"])[::-1]
    for name, se in fit.infer(X, weights).se.items():
        np.testing.assert_allclose(se.ravel(), np.array(case["se"][name])[order], rtol=0.02)


@pytest.mark.parametrize("case", cases("mvn_missing"))
def test_reference_fit_of_a_normal_with_missing_cells(case):
    fit = mn.Mixture().fit(X := data_of(case))
    assert fit.loglik_ == pytest.approx(case["loglik"], abs=1e-3)
    assert fit.n_parameters_ == case["n_params"]
    se = fit.infer(X).se
    np.testing.assert_allclose(se["means"][0], case["se"]["mean"], rtol=0.02)
    np.testing.assert_allclose(se["covariances"][0], case["se"]["covariance"], rtol=0.02)


def test_counts_near_a_billion():
    X = np.random.default_rng(0).poisson(1e9 + 2e5 * (np.arange(600) % 2))
    assert mn.Mixture(2, "poisson").fit(X).loglik_ == pytest.approx(-7481.39, abs=0.01)


def test_a_product_has_the_density_of_its_parts(model):
    X, _ = mixed()
    assert model.columns_ == {"visits": ["visits"], ("y", "x"): ["y", "x"], "categorical": ["pet"]}
    assert model.n_parameters_ == 1 + 2 * (1 + 4 + 2)
    expected = np.logaddexp.reduce(log_joint(model.params_, X), axis=1)
    np.testing.assert_allclose(model.score_samples(X), expected, atol=1e-12)
    assert model.loglik_ == pytest.approx(expected.sum())


def test_a_product_meets_the_contract_of_a_model(model):
    X, classes = mixed()
    mn.check_model(model, X, mn.Mixture(2, FAMILY, max_iter=0).fit(X, start=classes).params_)


def test_errors_of_a_product_are_those_of_the_numerical_hessian(model):
    X, _ = mixed()
    bound, rows = model.bind(X)
    layout = Layout(model.params_, bound.constraints, {})
    at, steps = layout.to_free(model.params_), 1e-3 * np.eye(layout.size)

    def loglik(step):
        return bound.row_loglik(layout.from_free(at + step), rows).sum()

    def rates(step):
        return layout.from_free(at + step)["families"]["visits"]["rates"][:, 0]

    curvature = [
        [loglik(a - b) + loglik(b - a) - loglik(a + b) - loglik(-a - b) for a in steps]
        for b in steps
    ]
    slopes = np.array([rates(step) - rates(-step) for step in steps])
    expected = np.sqrt(np.diag(slopes.T @ np.linalg.solve(curvature, slopes)))
    found = model.infer(X).se["families"]["visits"]["rates"][:, 0]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_two_correlated_groups_with_gaps_are_independent_of_each_other():
    X, groups = load("airquality"), [("ozone", "temp"), ("solar", "wind")]
    apart = [mn.Mixture().fit(X[list(group)]).loglik_ for group in groups]
    together = mn.Mixture(1, dict.fromkeys(groups, "gaussian")).fit(X[[*groups[0], *groups[1]]])
    assert together.loglik_ == pytest.approx(sum(apart))


@pytest.mark.parametrize("family", ["poisson", "Poisson", fam.Poisson(), {"count": "poisson"}])
def test_a_lone_family_keeps_flat_entries(family):
    fit = mn.Mixture(3, family).fit(load("earthquakes")[["count"]])
    assert list(fit.params_) == ["weights", "rates"]
    assert fit.loglik_ == pytest.approx(-356.849, abs=1e-3)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("poison", "'poison' is no family. The families are: bernoulli, "),
        ("binomial", "trials"),
        ({"visit": "poisson"}, r"names the columns \['visit'\], but X has"),
        ({"x": "gaussian", ("x", "y"): "gaussian"}, "names column 'x' twice"),
        ({"x": "poisson"}, "row 1, column 'x' holds 1.9"),
        ({"pet": "poisson"}, "column 'pet' holds '"),
    ],
)
def test_a_family_that_does_not_suit_is_refused(family, message):
    with pytest.raises(ValueError, match=message):
        mn.Mixture(2, family).fit(mixed()[0])


def test_parts_can_share_a_column_of_trials():
    rng = np.random.default_rng(0)
    n = rng.poisson(9, 300) + 1
    X = pd.DataFrame({"a": rng.binomial(n, 0.9), "n": n, "b": rng.binomial(n, 0.8)})
    for family in {}, {"n": "poisson"}:
        fit = mn.Mixture(1, {"a": fam.Binomial("n"), "b": fam.Binomial("n"), **family}).fit(X)
        assert fit.n_parameters_ == 2 + len(family)
        rows, _ = fit.sample(500, random_state=0)
        assert (rows[:, [0, 2]] <= rows[:, [1]]).all()


def test_a_fixed_mean_stays_and_is_no_parameter(model):
    X, mask = mixed()[0], np.array([[False, True], [False, False]])
    start = {"families": {("y", "x"): {"means": [[10, 0], [7, 2]]}}}
    fit = mn.Mixture(2, FAMILY, fixed={"families": {("y", "x"): {"means": mask}}}, n_init=1)
    means = fit.fit(X, start=start).families_["y", "x"]["means"]
    assert ((means == [[10, 0], [7, 2]]) == mask).all()
    assert fit.n_parameters_ == model.n_parameters_ - 1
    assert model.loglik_ - 3 < fit.loglik_ < model.loglik_
    assert ((fit.infer(X).se["families"]["y", "x"]["means"] > 0) == ~mask).all()


def test_entries_are_fixed_by_name():
    start = {"families": {"visits": {"rates": [2, 6]}}}
    fit = mn.Mixture(2, FAMILY, fixed="rates", n_init=1).fit(mixed()[0], start=start)
    assert fit.families_["visits"]["rates"].tolist() == [[2], [6]]
    with pytest.raises(ValueError, match=r"'families\.visit\.rates' is none of the parameters"):
        fit.fit(mixed()[0], start={"families": {"visit": {"rates": [2, 6]}}})


def test_a_prior_goes_to_the_families_that_take_it(model):
    X, _ = mixed()
    fits = [mn.Mixture(2, FAMILY, prior=prior).fit(X) for prior in (True, {("y", "x"): True})]
    assert fits[0].loglik_ == fits[1].loglik_ < model.loglik_
    with pytest.raises(ValueError, match="takes no prior"):
        mn.Mixture(2, "poisson", prior=True).fit(X["visits"])


def test_fitted_parameters_rebuild_the_model(model):
    X, auto = mixed()[0], mn.Mixture(3).fit(PENGUINS)
    tied = mn.Mixture(3, covariance_type="tied").fit(PENGUINS)
    for data, fit, options in [
        (X, model, {"family": FAMILY, "columns": list(X)}),
        (X, model, {"family": FAMILY, "columns": model.columns_}),
        (PENGUINS, auto, {"columns": auto.columns_}),
        (PENGUINS, tied, {"columns": tied.columns_, "covariance_type": "tied"}),
    ]:
        built = mn.Mixture.from_params(fit.params_, levels=fit.levels_, **options)
        np.testing.assert_allclose(built.score_samples(data), fit.score_samples(data), atol=1e-9)
        assert (built.n_parameters_, built.levels_) == (fit.n_parameters_, fit.levels_)


@pytest.mark.parametrize(
    ("family", "entries", "mean"),
    [
        (None, {"means": [[0, 1], [4, 3]], "variances": [[1, 1], [1, 1]]}, [2, 2]),
        (None, {"probs": [[[1, 0, 0]], [[0, 0.5, 0.5]]]}, [0.75]),
        ("poisson", {"rates": [1, 5]}, [3]),
        ("exponential", {"rates": [1, 0.5]}, [1.5]),
        ("log_normal", {"means": [0, 1], "variances": [1e-6, 1e-6]}, [(1 + np.e) / 2]),
        ("bernoulli", {"probs": [[0.1, 0.2], [0.9, 0.4]]}, [0.5, 0.3]),
        (fam.Binomial(10), {"probs": [0.1, 0.5]}, [3]),
        (fam.Binomial("n"), {"probs": [0.1, 0.5]}, [0.3, 1]),
        ("multinomial", {"probs": [[0.1, 0.9], [0.5, 0.5]]}, [0.3, 0.7]),
        (
            {1: "poisson", 0: "bernoulli"},
            {"families": {1: {"rates": [1, 5]}, 0: {"probs": [0, 1]}}},
            [0.5, 3],
        ),
    ],
)
def test_every_family_is_built_from_parameters(family, entries, mean):
    built = mn.Mixture.from_params({"weights": [0.5, 0.5], **entries}, family=family)
    rows, _ = built.sample(20_000, random_state=0)
    np.testing.assert_allclose(rows.mean(axis=0), mean, rtol=0.04)
    assert np.isfinite(built.score(rows))
    assert "weight" in built.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "pass family="),
        ({"family": "poisson", "columns": ["a", "b"]}, r"nothing for the columns \['b'\]"),
        ({"family": "poisson", "levels": {0: "ab"}}, "levels names 0"),
    ],
)
def test_parameters_that_do_not_add_up_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        mn.Mixture.from_params({"weights": [0.5, 0.5], "rates": [1, 5]}, **options)


def test_imputed_cells_are_conditional_means_and_modes(model):
    X, _ = mixed()
    filled, resp, entries = model.impute(X), model.predict_proba(X), model.families_
    expected = {
        "visits": resp @ entries["visits"]["rates"][:, 0],
        "x": resp @ entries["y", "x"]["means"][:, 1],
        "pet": np.array(model.levels_["pet"])[
            (resp @ entries["categorical"]["probs"][:, 0]).argmax(1)
        ],
    }
    for name, guesses in expected.items():
        pd.testing.assert_series_equal(filled[name], X[name].fillna(pd.Series(guesses)))


def test_draws_follow_the_conditional_distribution_on_any_number_of_threads(model):
    X = pd.DataFrame({"x": np.full(30_000, 1.4), "visits": np.nan, "pet": None, "y": np.nan})
    first, second = model.impute(X, draws=2, random_state=1)
    threaded = pickle.loads(pickle.dumps(model)).set_params(n_jobs=3)
    pd.testing.assert_frame_equal(threaded.impute(X, draws=1, random_state=1)[0], first)
    assert (first["x"] == 1.4).all()
    assert pd.concat([first, second])["y"].is_unique
    resp = model.predict_proba(X[:1])[0]
    rates, means = (
        model.families_["visits"]["rates"][:, 0],
        model.families_["y", "x"]["means"][:, 0],
    )
    assert first["visits"].mean() == pytest.approx(resp @ rates, rel=0.02)
    covariance = resp @ (rates * means) - (resp @ rates) * (resp @ means)
    assert first["visits"].cov(first["y"]) == pytest.approx(covariance, rel=0.06)


def test_a_row_with_no_cell_is_imputed_and_has_the_prior_for_its_posterior(model):
    X = mixed()[0].reindex([0, -1])
    np.testing.assert_allclose(model.predict_proba(X)[1], model.weights_)
    assert not model.impute(X).isna().any(axis=None)


@pytest.mark.parametrize("unknown", [None, np.nan, -1, pd.NA])
def test_labelled_rows_belong_to_their_class(unknown):
    X, classes = mixed()
    is_known = np.arange(400) % 4 == 0
    labels = [1 - k if known else unknown for k, known in zip(classes, is_known, strict=True)]
    fit = mn.Mixture(2, FAMILY)
    assert (fit.fit_predict(X, labels=labels)[is_known] == 1 - classes[is_known]).all()
    assert fit.classes_.tolist() == [0, 1]
    assert fit.weights_[0] < fit.weights_[1]
    joint = log_joint(fit.params_, X)
    each = np.where(is_known, joint[range(400), 1 - classes], np.logaddexp.reduce(joint, axis=1))
    assert fit.loglik_ == pytest.approx(each.sum())


def test_a_class_with_no_label_is_found():
    X, species = PENGUINS.drop(columns="species"), PENGUINS["species"]
    labels = species.where((species != "Chinstrap") & (species.index % 10 == 0))
    fit = mn.Mixture(3).fit(X, labels=labels)
    assert fit.classes_.tolist() == ["Adelie", "Gentoo", None]
    assert (np.array(["Adelie", "Gentoo", "Chinstrap"])[fit.predict(X)] == species).mean() > 0.97
    assert "1 (Gentoo)" in fit.summary()
    assert not hasattr(fit.fit(X), "classes_")


def test_full_labels_give_each_class_its_own_estimates_and_errors():
    X, classes = mixed(missing=0)
    fit = mn.Mixture(2, "poisson").fit(X["visits"], labels=classes + 1)
    by_class = X["visits"].groupby(classes)
    assert fit.classes_.tolist() == [1, 2]
    np.testing.assert_allclose(fit.rates_[:, 0], by_class.mean())
    se = fit.infer(X["visits"], labels=classes + 1).se["rates"][:, 0]
    np.testing.assert_allclose(se, np.sqrt(by_class.mean() / by_class.size()), rtol=1e-4)
    with pytest.raises(ValueError, match="pass labels="):
        fit.infer(X["visits"])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.arange(600) % 3, "3 classes"),
        ([0, 1], "each of the 600 rows"),
        (["ill", "Ill"] * 300, "both 'Ill' and 'ill'"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        mn.GaussianMixture(2).fit(two_clusters()[0], labels=labels)


@pytest.mark.parametrize("kind", ["plain", "fractional weights", "labels", "partition"])
def test_merged_rows_give_the_fit_of_all_rows(kind, monkeypatch):
    X, classes = mixed(6000)
    X = X[["visits", "pet"]].assign(x=X["x"].round().clip(-1, 4))
    options = {
        "plain": {},
        "fractional weights": {"sample_weight": np.linspace(0.1, 0.3, 6000)},
        "labels": {"labels": np.where(np.arange(6000) % 7, -1, classes)},
        "partition": {"start": classes},
    }[kind]
    table = as_table(X, options.get("sample_weight"))
    assert table.merged.n_rows == len(X.drop_duplicates())
    assert table.merged.unit_weight == table.unit_weight
    merged = mn.Mixture(2, {"visits": "poisson"}).fit(X, **options)
    monkeypatch.setattr(type(table), "merged", property(lambda table: table))
    whole = clone(merged).fit(X, **options)
    assert merged.loglik_ == pytest.approx(whole.loglik_, abs=1e-5)
    np.testing.assert_allclose(merged.predict_proba(X), whole.predict_proba(X), atol=1e-3)


def test_rows_are_merged_only_where_it_pays():
    rng = np.random.default_rng(0)
    for X, pays in (rng.random((50_000, 2)), False), (rng.random((50_000, 14)) < 0.5, True):
        table = as_table(X)
        assert (table.merged is not table) == pays


def test_messages_count_the_users_rows_and_not_merged_ones():
    X = np.append(np.random.default_rng(0).normal(size=5000).round(1), [50.0] * 30)
    with pytest.warns(mn.DegeneracyWarning, match=r"30 identical rows \(5000, 5001"):
        mn.Mixture(2).fit(X, start=X > 10)


def test_the_summary_describes_classes_by_column_name():
    lines = [" ".join(line.split()) for line in mn.Mixture(3).fit(PENGUINS).summary().splitlines()]
    assert "Categorical: species, island, sex, year" in lines
    assert "species Adelie 1.000 0.000 0.000" in lines
    assert "body_mass_g mean 3,701 5,076 3,733" in lines
    assert any(line.startswith("1: species = Gentoo (100%), high flipper_") for line in lines)


def test_the_summary_shows_odd_names_as_text():
    X = mixed()[0].rename(columns={"x": "a = b: c", "pet": "\x1b[2J"})
    summary = mn.Mixture(2).fit(X).summary()
    assert "\x1b" not in summary
    assert "a = b: c  mean" in summary


def test_pickling_cloning_and_warm_starts(model):
    X, _ = mixed()
    assert (
        pickle.loads(pickle.dumps(model)).score(X) == clone(model).fit(X).score(X) == model.score(X)
    )
    warm = pickle.loads(pickle.dumps(model)).set_params(warm_start=True).fit(X.iloc[:, ::-1])
    assert warm.n_iter_ < 5
    assert warm.loglik_ == pytest.approx(model.loglik_)


def test_pipelines_grid_searches_and_selection():
    X, classes, _ = two_clusters()
    labels = make_pipeline(StandardScaler(), mn.Mixture(2)).fit(X).predict(X)
    assert abs(np.corrcoef(labels, classes)[0, 1]) == pytest.approx(1)
    grid, frame = {"n_components": [1, 2]}, mixed()[0]
    assert GridSearchCV(mn.Mixture(family=FAMILY), grid, cv=2).fit(frame).best_index_ == 1
    assert (
        mn.select(mn.Mixture(family=FAMILY), frame, n_components=[1, 2, 3]).best.n_components == 2
    )


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_estimator_checks():
    by_design = dict.fromkeys(["check_fit1d"], "a 1-D array is one column")
    check_estimator(mn.Mixture(), expected_failed_checks=by_design)
