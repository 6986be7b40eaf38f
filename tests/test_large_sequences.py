"""HMMs on many sequences in files and on Dask, which cut the rows wherever they like."""

import numpy as np
import pandas as pd
import pytest
from large import assert_same_fit, stored

import minorant as mn
from minorant.data.large import file

pytestmark = pytest.mark.filterwarnings("ignore::minorant.ConvergenceWarning")

STEPS = {"tol": 0, "max_iter": 3, "accelerate": False}
LENGTHS = np.array([1, 700, 40, 1, 1500, *[25] * 30, 8])


def panel():
    rng, n_rows = np.random.default_rng(0), LENGTHS.sum()
    states = np.cumsum(rng.random(n_rows) < 0.1) % 2
    return states, pd.DataFrame(
        {
            "id": np.repeat(2**60 + rng.permutation(len(LENGTHS)), LENGTHS),
            "x": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(3 * states)),
            "act": np.where(rng.random(n_rows) < 0.2 + 0.6 * states, "run", "rest"),
            "heat": rng.normal(size=n_rows),
            "w": np.repeat(rng.integers(0, 3, len(LENGTHS)) + (LENGTHS > 1000), LENGTHS),
        }
    )


STATES, FRAME = panel()
CELLS = FRAME.drop(columns="w")


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(file, "CHUNK_CELLS", 1000)


@pytest.mark.parametrize(
    ("kind", "covariates"), [("parquet", "heat"), ("csv", None), ("dask", None)]
)
def test_sequences_that_cross_chunks_are_fitted_and_decoded_alike(kind, covariates, tmp_path):
    X, weights = stored(FRAME, kind, tmp_path, "w")
    fit, expected = (mn.HMM(2, covariates=covariates, **STEPS) for _ in range(2))
    expected.fit(CELLS, groups="id", sample_weight=FRAME["w"], start=STATES)
    assert_same_fit(fit.fit(X, groups="id", start=STATES, **weights), expected)
    assert fit.bic(X, **weights) == pytest.approx(expected.bic(CELLS, FRAME["w"]), rel=1e-10)
    assert (np.asarray(fit.predict(X)) == expected.predict(CELLS)).all()
    np.testing.assert_allclose(fit.predict_proba(X), expected.predict_proba(CELLS), atol=1e-9)


def test_the_search_agrees_with_lengths_and_a_weight_for_each_sequence(tmp_path):
    rows, lengths = np.tile(FRAME[["x"]].to_numpy(), (4, 1)), np.tile(LENGTHS, 4)
    options = {"lengths": lengths, "sample_weight": np.arange(len(lengths)) % 3}
    X, _ = stored(rows, "npy", tmp_path)
    fit = mn.HMM(2, **STEPS).fit(X, **options)
    assert_same_fit(fit, mn.HMM(2, **STEPS).fit(rows, **options))
    ours, theirs = (
        fit.bind(data, **options)[1].source.resample(np.random.default_rng(0)) for data in (X, rows)
    )
    np.testing.assert_allclose(ours.profile[:5], theirs.profile[:5])


def test_selection_takes_sequences_from_files(tmp_path):
    rows = FRAME[["x", "id"]]
    options = {"n_components": [1, 2], "groups": "id", "criterion": "heldout", "n_folds": 2}
    ours, theirs = (
        mn.select(mn.HMM(n_init=1, **STEPS), X, **options).table
        for X in (stored(rows, "parquet", tmp_path)[0], rows)
    )
    np.testing.assert_allclose(ours[["bic", "heldout"]], theirs[["bic", "heldout"]], rtol=1e-9)


def test_what_cannot_be_streamed_is_refused(tmp_path):
    X, _ = stored(pd.concat([FRAME, FRAME[:1]]), "parquet", tmp_path)
    with pytest.raises(ValueError, match=r"comes again at row 3000.*must be adjacent"):
        mn.HMM(2).fit(X, groups="id")
    with pytest.raises(ValueError, match="give lengths= or groups="):
        mn.HMM(2).fit(X)
    with pytest.raises(ValueError, match=r"the weight changes at sequence 1, step 1 \(row 2901\)"):
        mn.HMM(2).fit(X, lengths=[2900, 101], sample_weight=np.arange(3001) != 2901)
