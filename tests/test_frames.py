"""Frames of pandas, polars and Arrow: reading them, choosing families, and giving them back."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, load, two_clusters

import minorant as mn
from minorant.data.convert import as_table
from minorant.data.screening import identifiers

pytestmark = pytest.mark.filterwarnings("ignore:Columns? .* few different numbers")

PENGUINS = load("penguins")
TEXT = ["species", "island", "sex"]
MEASURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]
CATEGORIES = PENGUINS.astype(dict.fromkeys(TEXT, "category"))
NULLABLE = PENGUINS.convert_dtypes()
FORMS = {
    "pandas": PENGUINS,
    "objects": PENGUINS.astype(object),
    "nullable": NULLABLE,
    "categories": CATEGORIES,
    "pandas on Arrow": PENGUINS.convert_dtypes(dtype_backend="pyarrow"),
    "pandas on dictionaries": pa.table(CATEGORIES).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas(NULLABLE),
    "polars categories": pl.from_pandas(CATEGORIES),
    "polars enum": pl.from_pandas(PENGUINS).cast({"sex": pl.Enum(["male", "female"])}),
    "Arrow": pyarrow.csv.read_csv(DATA / "penguins.csv"),
    "Arrow dictionaries": pa.table(CATEGORIES),
    "Arrow chunks": pa.concat_tables([pa.table(NULLABLE[:100]), pa.table(NULLABLE[100:])]),
}
each_form = pytest.mark.parametrize("X", FORMS.values(), ids=FORMS)


@pytest.fixture(scope="module")
def model():
    return mn.Mixture(3).fit(PENGUINS)


def as_pandas(frame):
    return frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()


def type_of(frame, name):
    return frame[name].type if isinstance(frame, pa.Table) else frame[name].dtype


def with_column(name, cells):
    X, _, _ = two_clusters()
    return pd.DataFrame({"x": X[:, 0], name: np.resize(np.array(cells, dtype=object), 600)})


@each_form
def test_every_form_of_a_frame_gives_one_fit(X, model):
    fit = mn.Mixture(3).fit(X)
    assert fit.loglik_ == pytest.approx(model.loglik_, abs=1e-5)
    assert fit.columns_ == {"gaussian": MEASURES, "categorical": [*TEXT, "year"]}
    assert (model.predict(X) == model.predict(PENGUINS)).all()
    rows, _ = fit.sample(50, random_state=0)
    assert type(rows) is type(X)
    assert set(as_pandas(rows)["sex"]) == {"female", "male"}
    assert np.isfinite(fit.score(rows))


@each_form
def test_impute_changes_only_the_missing_cells(X, model):
    expected = model.impute(PENGUINS)
    assert not expected.isna().any(axis=None)
    pd.testing.assert_frame_equal(expected.mask(PENGUINS.isna()), PENGUINS)
    before, filled = as_pandas(X).copy(), model.impute(X)
    assert type(filled) is type(X)
    assert as_pandas(filled).to_dict("list") == expected.to_dict("list")
    for name in *TEXT, "year", "bill_length_mm":
        assert type_of(filled, name) == type_of(X, name)
    pd.testing.assert_frame_equal(as_pandas(X), before)


def test_impute_keeps_the_index_the_order_and_other_columns(model):
    X = PENGUINS.iloc[::-1, ::-1].assign(seen=pd.Timestamp(2020, 1, 1), note=np.nan)
    X.index = X.index // 2
    filled = model.impute(X)
    pd.testing.assert_frame_equal(filled.mask(X.isna()), X)
    assert filled.columns[filled.isna().any()].tolist() == ["note"]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("nothing", [None, np.nan])
def test_impute_fills_a_row_whose_columns_have_no_type(library, nothing, model):
    X = library({name: [4000 if name == "body_mass_g" else nothing] for name in PENGUINS})
    filled = as_pandas(model.impute(X))
    assert filled.loc[0, ["species", "body_mass_g"]].tolist() == ["Adelie", 4000]
    assert 30 < filled.loc[0, "bill_length_mm"] < 50


@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas, pa.table])
def test_impute_adds_a_level_that_a_categorical_type_lacks(convert, model):
    X = CATEGORIES[-3:].assign(species=pd.Categorical(["Gentoo", None, None]))
    assert as_pandas(model.impute(convert(X)))["species"].tolist()[1:] == ["Chinstrap"] * 2


@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas, pa.table])
def test_impute_keeps_narrow_types(convert):
    X, classes, rng = two_clusters()
    frame = pd.DataFrame({"x": X[:, 0].astype("float32"), "y": X[:, 1]}).assign(
        flag=pd.array(classes == 1, "boolean"), code=pd.array(rng.integers(1, 5, 600), "Int8")
    )
    frame = convert(frame.mask(rng.random(frame.shape) < 0.1))
    filled = mn.Mixture(2).fit(frame).impute(frame)
    assert not as_pandas(filled).isna().any(axis=None)
    assert all(type_of(filled, name) == type_of(frame, name) for name in ("x", "flag", "code"))


@pytest.mark.parametrize("series", [pd.Series, pl.Series, pa.chunked_array, np.array])
def test_a_series_comes_back_as_one(series):
    cells = [*two_clusters()[0][:, 0], np.nan]
    X = series([cells] if series is pa.chunked_array else cells)
    filled = mn.Mixture(2).fit(X).impute(X)
    assert type(filled) is type(X)
    np.testing.assert_allclose(np.asarray(filled), [*cells[:-1], np.nanmean(cells)], rtol=1e-5)


def test_an_array_of_objects_is_a_table_too(model):
    fit = mn.Mixture(3).fit(X := PENGUINS.to_numpy())
    assert fit.loglik_ == pytest.approx(model.loglik_)
    assert fit.impute(X)[3, 6] in ("female", "male")
    assert fit.sample(2)[0][0, 0] in ("Adelie", "Chinstrap", "Gentoo")


def test_a_lazy_frame_is_collected(model):
    assert (model.predict(FORMS["polars"].lazy()) == model.predict(PENGUINS)).all()


def test_a_frame_of_one_block_is_not_copied():
    X = two_clusters()[0]
    assert np.shares_memory(as_table(pd.DataFrame(X, copy=False)).values, X)


def test_columns_are_matched_by_name(model):
    labels = model.predict(PENGUINS)
    assert (model.predict(PENGUINS.iloc[:, ::-1]) == labels).all()
    assert (model.predict(PENGUINS.assign(extra=pd.Timestamp(2020, 1, 1))) == labels).all()
    with pytest.raises(ValueError, match=r"lacks the columns \['sex'\]"):
        model.predict(PENGUINS.drop(columns="sex"))


def test_whole_numbers_are_names_too():
    X = pd.DataFrame(two_clusters()[0] * [1, -10])
    fit = mn.Mixture(2).fit(X)
    assert fit.score(X[[1, 0]]) == fit.score(X.assign(extra=1)) == fit.score(X.to_numpy())
    with pytest.raises(ValueError, match=r"lacks the columns \[1\]"):
        fit.predict(X.rename(columns={1: 5}))


@pytest.mark.parametrize("X", [PENGUINS[["sex", "sex"]], pa.table([[1], [2]], ["sex", "sex"])])
def test_a_repeated_name_is_refused(X):
    with pytest.raises(ValueError, match="several columns named 'sex'"):
        mn.Mixture().fit(X)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"island": "Anvers"}, "row 0, column 'island' holds 'Anvers'"),
        ({"year": 2010}, "row 0, column 'year' holds 2010"),
        ({"body_mass_g": "heavy"}, "row 0, column 'body_mass_g' holds 'heavy'"),
    ],
)
def test_a_value_that_the_fit_cannot_place_is_named(change, message, model):
    for method in model.predict, model.impute:
        with pytest.raises(ValueError, match=message):
            method(PENGUINS.assign(**change))


@pytest.mark.parametrize(
    ("cells", "family"),
    [
        (range(7), "categorical"),
        (range(8), "gaussian"),
        ([0.5, 1.5], "categorical"),
        ([0.5, 1.5, 2.5, 0.5, 0.5, 1.5, 2.5], "gaussian"),
        ([3.7], "categorical"),
        ([True, False, None], "categorical"),
        (["0", "1", "2", "3+"], "categorical"),
        ([Decimal(n) / 4 for n in range(21)], "gaussian"),
    ],
)
def test_the_family_follows_from_the_column(cells, family):
    assert "c" in mn.Mixture(1).fit(with_column("c", list(cells))).columns_[family]


def test_a_rare_eighth_value_counts():
    X = np.arange(100_000) % 7 * 2
    X[77_777] = 1
    assert list(mn.Mixture(1).fit(X).columns_) == ["gaussian"]


def test_coded_answers_get_a_notice_with_an_override_that_works():
    with pytest.warns(mn.DataWarning, match="'year' .* family={'year': 'gaussian'}"):
        mn.Mixture(1).fit(PENGUINS)
    fit = mn.Mixture(1, {"year": "gaussian"}).fit(PENGUINS)
    assert fit.columns_ == {"year": ["year"], "gaussian": MEASURES, "categorical": TEXT}
    assert "Note" not in fit.summary()


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("comment", [f"seen on day {i}" for i in range(580)]),
        ("patient", [f"P{i}" for i in range(400)]),
        ("Unnamed: 0", range(600)),
        ("", range(1, 601)),
        ("Obs", range(1, 601)),
        ("customerID", range(10_000, 70_000, 100)),
    ],
)
def test_identifiers_are_refused_by_name(name, cells):
    X = with_column(name, list(cells))
    assert list(identifiers(as_table(X))) == [name]
    with pytest.raises(ValueError, match=f"column '{name}' looks like"):
        mn.Mixture(2).fit(X)
    assert mn.Mixture(1, {name: "categorical"}).fit(X).converged_


@pytest.mark.parametrize(
    ("name", "cells"),
    [("day", range(600)), ("lipid", range(600)), ("site_id", range(5)), ("state", "abcdefghijk")],
)
def test_ordinary_columns_are_no_identifiers(name, cells):
    assert identifiers(as_table(with_column(name, list(cells)))) == {}


@pytest.mark.parametrize("dirt", ["3,4", "n/a", "<5", "kg"])
@pytest.mark.parametrize("kind", [str, object])
def test_a_dirty_cell_does_not_turn_numbers_into_categories(dirt, kind):
    X = PENGUINS.astype({"bill_depth_mm": kind}).where(PENGUINS.notna())
    X.loc[17, "bill_depth_mm"] = dirt
    with pytest.raises(ValueError, match=f"row 17, column 'bill_depth_mm' holds '{dirt}' among"):
        mn.Mixture(2).fit(X)


def test_numbers_held_as_text_are_refused():
    with pytest.raises(ValueError, match="'bill_depth_mm' holds numbers as text"):
        mn.Mixture(2).fit(PENGUINS.astype({"bill_depth_mm": str}).where(PENGUINS.notna()))
    with pytest.raises(ValueError, match=r"row 3, column 'q' holds 'n/a'"):
        mn.Mixture(2).fit(with_column("q", ["1", "2", "3", "n/a"]))


def test_spare_spaces_and_blank_cells_read_as_in_a_clean_frame(model):
    X = PENGUINS.assign(sex=PENGUINS["sex"].fillna(" "))
    X.loc[::3, "island"] += " "
    assert mn.Mixture(3).fit(X).loglik_ == model.loglik_


def test_labels_that_differ_in_case_are_never_silently_two_levels():
    X = with_column("gene", ["AA", "Aa", "aa"])
    with pytest.raises(ValueError, match="column 'gene' holds both 'AA' and 'Aa'"):
        mn.Mixture(1).fit(X)
    with pytest.warns(mn.DataWarning, match="fitted as two levels"):
        assert len(mn.Mixture(1, {"gene": "categorical"}).fit(X).levels_["gene"]) == 3


def test_text_that_may_mean_missing_gets_a_notice():
    with pytest.warns(mn.DataWarning, match="'sex' holds 'NA', which is fitted as a level"):
        mn.Mixture(1).fit(PENGUINS.fillna({"sex": "NA"}))


def test_ordered_categories_keep_their_order_and_lose_unused_levels():
    kind = pd.CategoricalDtype(["low", "medium", "high", "extreme"], ordered=True)
    X = with_column("risk", ["high", "low", "medium"]).astype({"risk": kind})
    assert mn.Mixture(1).fit(X).levels_ == {"risk": ["low", "medium", "high"]}


@pytest.mark.parametrize(
    ("cells", "message"), [(None, "has no value"), (pd.Timestamp(2020, 1, 1), "holds dates")]
)
def test_a_column_that_cannot_be_fitted_is_named(cells, message):
    with pytest.raises(ValueError, match=f"column 'extra' {message}"):
        mn.Mixture(2).fit(PENGUINS.assign(extra=cells))


@pytest.mark.parametrize("constant", [3.7, "same", True])
def test_a_constant_column_changes_nothing(constant, model):
    fit = mn.Mixture(3).fit(PENGUINS.assign(constant=constant))
    assert fit.loglik_ == pytest.approx(model.loglik_, abs=1e-5)
    assert fit.n_parameters_ == model.n_parameters_


@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas, pa.table])
def test_the_empirical_distribution_of_a_frame_is_a_frame(convert):
    X = PENGUINS[TEXT]
    rows, counts = mn.empirical(convert(X))
    expected = X.groupby(TEXT, dropna=False).size().reset_index(name="count")
    assert type(rows) is type(convert(X))
    pd.testing.assert_frame_equal(as_pandas(rows).assign(count=counts), expected)


@given(st.integers(0, 1000), st.integers(1, 9), st.integers(1, 40))
def test_hashing_finds_the_rows_that_sorting_finds(seed, d, n_values):
    X = np.random.default_rng(seed).integers(-1, n_values, (5000, d)).astype(float)
    expected, counts = np.unique(np.where(X < 0, 99, X), axis=0, return_counts=True)
    X[X < 0] = np.nan
    X[::2][np.isnan(X[::2]) | (X[::2] == 0)] *= -1  # other bits for the same cells
    rows, found = mn.empirical(X)
    np.testing.assert_array_equal(np.nan_to_num(rows, nan=99), expected)
    np.testing.assert_array_equal(found, counts)


def test_long_columns_are_read_alike_on_threads():
    X = PENGUINS.sample(30_000, replace=True, random_state=0).assign(flag=True)
    one, three = (as_table(X, n_jobs=n) for n in (1, 3))
    assert one.columns == three.columns
    assert one.columns[-1].levels == (False, True)
    np.testing.assert_array_equal(one.values, three.values)


def test_decimals_with_gaps_are_the_nearest_floats():
    cells = [Decimal("2.30"), None, Decimal("7.00")]
    for X in pa.table({"a": cells}), pl.DataFrame({"a": cells}):
        np.testing.assert_array_equal(as_table(X).values[:, 0], [2.3, np.nan, 7])


def test_bins_of_pd_cut_are_imputed_as_bins_and_saved(tmp_path):
    X = PENGUINS[["bill_length_mm"]].assign(mass=pd.cut(PENGUINS.body_mass_g, 3))
    model = mn.Mixture(2).fit(X)
    filled = model.impute(X).mass
    assert (filled.dtype, filled.hasnans) == (X.mass.dtype, False)
    model.save(tmp_path / "model.json")
    assert mn.load(tmp_path / "model.json").score(X) == model.score(X)


def test_a_long_frame_of_long_doubles_is_read():
    X = np.random.default_rng(0).normal(size=(20_000, 2))
    model = mn.GaussianMixture().fit(X)
    assert model.score(pd.DataFrame(X.astype(np.longdouble))) == model.score(X)
