"""Files and Dask give what memory gives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from large import assert_same_fit, on_dask, stored, survey

import minorant as mn
from minorant import families as fam
from minorant.data.convert import as_table
from minorant.data.large import arrays, file, local, spool
from minorant.data.large.opening import as_source

pytestmark = pytest.mark.filterwarnings("ignore::minorant.ConvergenceWarning")

FRAMES, ARRAYS = ["parquet", "csv", "dask"], ["npy", "dask"]
STEPS = {"tol": 0, "max_iter": 3, "accelerate": False}
FRAME = survey()
CELLS, WEIGHTS = FRAME.drop(columns="w"), FRAME["w"]
ARRAY = FRAME[["x", "y", "time", "w"]].to_numpy()
HALVES = np.arange(len(FRAME)) >= len(FRAME) // 2
MIXED = {"visits": "poisson", "time": "gamma"}


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(file, "CHUNK_CELLS", 3000)
    monkeypatch.setattr(arrays, "_LEAST_STREAMED", 0)


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_with_text_gaps_and_weights_is_fitted_alike(kind, tmp_path):
    X, weights = stored(FRAME, kind, tmp_path, "w")
    expected = mn.Mixture(2, MIXED, **STEPS).fit(CELLS, sample_weight=WEIGHTS, start=HALVES)
    fit = mn.Mixture(2, MIXED, **STEPS).fit(X, start=HALVES, **weights)
    assert_same_fit(fit, expected)
    assert fit._columns == expected._columns
    assert fit.icl(X, **weights) == pytest.approx(expected.icl(CELLS, WEIGHTS), rel=1e-10)
    np.testing.assert_allclose(fit.predict_proba(X), expected.predict_proba(CELLS), atol=1e-9)
    np.testing.assert_allclose(fit.score_samples(X), expected.score_samples(CELLS), rtol=1e-9)


@pytest.mark.parametrize("kind", ARRAYS)
def test_the_search_draws_the_same_samples_from_sorted_rows(kind, tmp_path):
    rows = survey(30_000)[["x", "time", "w"]].to_numpy() * [1, 1, 0.3]
    X, weights = stored(rows, kind, tmp_path, 2)
    expected = mn.GaussianMixture(2, **STEPS).fit(rows[:, :2], sample_weight=rows[:, 2])
    assert_same_fit(mn.GaussianMixture(2, **STEPS).fit(X, **weights), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"family": {"time": "log_normal", "x": "student_t", "visits": "negative_binomial"}},
        {"family": {"time": "weibull", "visits": fam.ZeroInflated("poisson")}},
        {"family": fam.Regression("x ~ time + member")},
        {"family": MIXED, "covariates": ["x"], "covariance_type": "diag"},
    ],
)
def test_other_families_are_fitted_alike_and_can_be_sent_to_workers(options, tmp_path, monkeypatch):
    expected = mn.Mixture(2, **options, **STEPS).fit(CELLS, start=HALVES)
    for kind in "parquet", "dask":
        X, _ = stored(CELLS, kind, tmp_path)
        if kind == "dask":
            from minorant.data.large.on_dask import _Parcel

            X, node = X.repartition(npartitions=2).persist(), _Parcel.node
            monkeypatch.setattr(_Parcel, "node", lambda p, n=node: n(pickle.loads(pickle.dumps(p))))
        assert_same_fit(mn.Mixture(2, **options, **STEPS).fit(X, start=HALVES), expected)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_mapped_array_is_streamed(order, tmp_path):
    np.save(tmp_path / "X.npy", np.asarray(ARRAY, order=order))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")[7:, :3]
    options = {"sample_weight": ARRAY[7:, 3], "labels": np.where(np.arange(len(X)) < 50, 0, -1)}
    assert len(as_source(X).census.shares) > 1
    expected = mn.GaussianMixture(2, **STEPS).fit(np.array(X), **options)
    assert_same_fit(mn.GaussianMixture(2, **STEPS).fit(X, **options), expected)


def test_a_copy_on_write_map_keeps_its_changes(tmp_path):
    np.save(tmp_path / "X.npy", ARRAY)
    X = np.load(tmp_path / "X.npy", mmap_mode="c")
    X[:, 0] += 100
    assert mn.GaussianMixture().fit(X).means_[0, 0] == pytest.approx(ARRAY[:, 0].mean() + 100)
    assert X[:, 0].min() > 90


@pytest.mark.parametrize("room", [0, 100_000, 1e9])
def test_blocks_are_kept_as_far_as_there_is_room(room, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "memory_size", lambda: 8 * room)
    source, encoded = as_source(stored(CELLS, "parquet", tmp_path)[0]), []

    def encode(block):
        encoded.append(len(block.rows))
        return block

    blocks = source.blocks(200, encode, keep=True)
    for _ in range(2):
        encoded.clear()
        rows = blocks.collect(lambda block: block.values.T)
        np.testing.assert_array_equal(rows, as_table(CELLS).values)
    assert (sum(encoded) > 0, sum(encoded) < len(CELLS)) == (room < 1e9, room > 0)
    assert blocks.reduce(lambda block: block.values.ctypes.data % 64) == 0


def test_blocks_that_cannot_be_kept_are_made_again(tmp_path):
    source = as_source(stored(ARRAY, "npy", tmp_path)[0])
    blocks = source.blocks(200, lambda block: lambda: len(block.rows), keep=True)
    assert [blocks.reduce(lambda count: count()) for _ in range(2)] == [len(ARRAY)] * 2


def test_threads_change_no_bit(tmp_path):
    X, _ = stored(ARRAY, "npy", tmp_path)
    one, four = (mn.GaussianMixture(2, n_jobs=n, **STEPS).fit(X, start=HALVES) for n in (1, 4))
    assert one.loglik_ == four.loglik_
    assert (one.covariances_ == four.covariances_).all()


@given(st.lists(st.integers(0, 40), min_size=1, max_size=12).filter(lambda s: sum(s) > 1))
def test_any_cuts_give_the_same_profile_and_sample(lengths):
    da = pytest.importorskip("dask.array")
    rows = ARRAY[: sum(lengths), :3]
    weights = np.append(1.5, ARRAY[1 : len(rows), 3])
    source = as_source(da.from_array(rows, (tuple(lengths), 3)), weights).without_weightless_rows()
    table = as_table(rows, weights).without_weightless_rows()
    np.testing.assert_allclose(source.profile[:5], table.profile[:5], atol=1e-9)
    ours, theirs = (each.subsample(9, np.random.default_rng(1)) for each in (source, table))
    assert list(ours.places) == list(theirs.places)
    np.testing.assert_allclose(ours.weights, theirs.weights)


@pytest.mark.parametrize("kind", ["parquet", "dask"])
def test_levels_and_their_profile_come_from_all_the_rows(kind, tmp_path):
    sizes = pd.Categorical(np.where(HALVES, "small", "large"), ["small", "large"], ordered=True)
    frame = CELLS.assign(size=sizes)
    source, table = as_source(stored(frame, kind, tmp_path)[0]), as_table(frame)
    assert source.columns == table.columns
    np.testing.assert_allclose(source.profile[:5], table.profile[:5])


def test_repeated_rows_are_merged_across_files(tmp_path):
    frame = survey(9000)[["colour", "member", "visits"]]
    X, _ = stored(frame, "parquet", tmp_path)
    assert as_source(X).merged.n_rows == len(frame.drop_duplicates())
    fit = mn.Mixture(2, {"visits": "poisson"}).fit(X)
    assert_same_fit(fit, mn.Mixture(2, {"visits": "poisson"}).fit(frame), 1e-5)
    assert fit.kl_divergence(X) == pytest.approx(fit.kl_divergence(frame))


@pytest.mark.parametrize("kind", ARRAYS)
def test_select_and_infer_agree(kind, tmp_path):
    rows = ARRAY[::3, [0, 3]]
    X, weights = stored(rows, kind, tmp_path, 1)
    ours = mn.select(mn.GaussianMixture(tol=1e-3), X, n_components=[1, 2], **weights)
    options = {"n_components": [1, 2], "sample_weight": rows[:, 1]}
    theirs = mn.select(mn.GaussianMixture(tol=1e-3), rows[:, :1], **options)
    np.testing.assert_allclose(ours.table["bic"], theirs.table["bic"], rtol=1e-10)
    errors = ours.best.infer(X, kind="sandwich", **weights).se
    expected = ours.best.infer(rows[:, :1], rows[:, 1], kind="sandwich").se
    np.testing.assert_allclose(errors["means"], expected["means"], rtol=1e-5)


@pytest.mark.parametrize("scale", [1, 10, 0.3, 1e20])
def test_the_weight_that_counts_as_a_row_is_that_of_memory(scale, tmp_path):
    rows = ARRAY * [1, 1, 1, scale]
    source = as_source(stored(rows, "npy", tmp_path, 3)[0])
    assert source.unit_weight == pytest.approx(as_table(rows[:, :3], rows[:, 3]).unit_weight)


def test_dask_weights_may_come_from_small_files(tmp_path):
    stored(FRAME, "parquet", tmp_path)
    frame = pytest.importorskip("dask.dataframe").read_parquet(tmp_path)
    rows = as_source(frame[["x"]], frame["w"]).weighty_rows()
    np.testing.assert_array_equal(rows.weights, WEIGHTS[WEIGHTS > 0])


@pytest.mark.parametrize("scale", [1, 0.3])
def test_folds_and_resamples_are_fair_and_the_same_on_each_pass(scale, tmp_path):
    source = as_source(stored(ARRAY * [1, 1, 1, scale], "npy", tmp_path, 3)[0])
    rng = np.random.default_rng(0)

    def weights_of(rows):
        return rows.blocks(500, lambda block: block.weights).collect(lambda weights: weights)

    training, held_out = zip(*source.folds(3, rng), strict=True)
    np.testing.assert_allclose(sum(map(weights_of, held_out)), weights_of(source))
    np.testing.assert_allclose(weights_of(training[0]) + weights_of(held_out[0]), WEIGHTS * scale)
    means = [source.resample(rng).profile.mean[0] for _ in range(30)]
    assert np.mean(means) == pytest.approx(source.profile.mean[0], abs=0.03)
    assert 0.015 < np.std(means) < 0.06
    again = source.resample(rng)
    assert weights_of(again).sum() == pytest.approx(again.total_weight)


def test_predictions_are_lazy_on_dask():
    X, _ = on_dask(ARRAY)
    fit = mn.GaussianMixture(2, **STEPS).fit(ARRAY)
    labels = fit.predict(X)
    assert isinstance(labels, type(X))
    assert labels.shape == (len(ARRAY),)
    assert (labels.compute() == fit.predict(ARRAY)).all()


def test_long_predictions_go_to_disk_and_chunks_can_be_predicted_in_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_MOST_HELD", 1000)
    X, _ = stored(CELLS, "parquet", tmp_path)
    fit = mn.Mixture(2, MIXED, **STEPS).fit(CELLS, start=HALVES)
    probabilities = fit.predict_proba(X)
    assert isinstance(probabilities, np.memmap)
    np.testing.assert_allclose(probabilities, fit.predict_proba(CELLS), atol=1e-12)
    assert (np.concatenate([fit.predict(chunk) for chunk in X]) == fit.predict(CELLS)).all()


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("x", np.inf, "row 2500, column 'x' holds inf"),
        ("visits", -1, "row 2500, column 'visits' holds -1"),
        ("w", -1, "row 2500 has the weight -1"),
    ],
)
def test_errors_number_rows_through_all_the_data(kind, column, value, message, tmp_path):
    frame = FRAME.copy()
    frame.loc[2500, "w"] = 1
    frame.loc[2500, column] = value
    X, weights = stored(frame, kind, tmp_path, "w")
    with pytest.raises(ValueError, match=message):
        mn.Mixture(2, MIXED).fit(X, **weights)


def test_an_unseen_level_is_refused_with_its_file_and_row(tmp_path):
    fit, frame = mn.Mixture(2, MIXED, **STEPS).fit(CELLS, start=HALVES), CELLS.copy()
    frame.loc[2500, "colour"] = "pink"
    with pytest.raises(ValueError, match=r"part-5.csv.*row 2500, column 'colour' holds 'pink'"):
        fit.predict(stored(frame, "csv", tmp_path)[0])


@pytest.mark.parametrize(
    ("dtype", "order"),
    [("f8", "C"), ("f8", "F"), ("f4", "C"), ("i1", "C"), ("?", "F"), (">f8", "C")],
)
def test_a_long_block_holds_its_rows_by_column(dtype, order):
    whole = np.random.default_rng(0).normal(size=(20_004, 19)).round(1).astype(dtype, order)
    for rows in whole, whole[:, :3], whole[:-3, 2:3], whole[::-1], whole[:, ::2]:
        block = as_table(rows).block(1)
        assert (block.values[:, : len(rows) - 1] == rows[1:].T).all()
        assert block.complete
        assert rows.flags.writeable


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("row", [0, 9_999, 20_002])
def test_a_long_block_finds_its_own_gaps_and_infinities(order, row):
    whole = np.full((20_003, 5), 1e308, order=order)
    whole[row, 3] = np.nan
    assert as_table(whole[:, :3]).block().complete
    assert not as_table(whole[:, :4]).block().complete
    whole[row, 3] = -np.inf
    with pytest.raises(ValueError, match=f"row {row}, column 3 holds -inf"):
        as_table(whole).block()


def test_compact_encodings_are_all_kept(monkeypatch):
    monkeypatch.setattr("minorant.data.table._FREE_BYTES", 2 * ARRAY.size)
    encoded = []

    def as_bytes(block):
        encoded.append(block.rows)
        return {"cells": (block.values > 0,)}

    blocks = as_table(FRAME[["x", "y", "time", "w"]]).blocks(200, as_bytes, keep=True)
    n_blocks = blocks.reduce(len)
    assert blocks.reduce(len) == n_blocks == len(encoded)
