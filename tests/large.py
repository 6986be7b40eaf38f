"""One data set in memory, in files and on Dask, cut into uneven and empty pieces."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import minorant as mn
from minorant.params.trees import leaves

CUTS = [0, 0, 0.001, 0.3, 0.3, 0.37, 1]


def survey(n_rows=3000):
    """Two classes, sorted, so that the first rows lack a level. It has gaps and zero weights."""
    rng = np.random.default_rng(0)
    z = (np.arange(n_rows) > 0.4 * n_rows).astype(int)
    frame = pd.DataFrame(
        {
            "x": rng.normal(3 * z),
            "y": rng.normal(1e3 - 2 * z, 1 + z),
            "visits": rng.poisson(1 + 4 * z),
            "colour": np.array(["red", "green", "blue"])[rng.binomial(1 + z, 0.6)],
            "member": rng.random(n_rows) < 0.2 + 0.5 * z,
            "time": rng.gamma(3, 1 + 2 * z),
            "w": rng.integers(0, 4, n_rows),
        }
    )
    frame.loc[rng.random(n_rows) < 0.1, "y"] = np.nan
    frame.loc[(rng.random(n_rows) < 0.1) | (frame.index < 5), "colour"] = None
    return frame


def pieces(rows):
    return [rows[int(a * len(rows)) : int(b * len(rows))] for a, b in pairwise(CUTS)]


def stored(rows, kind, folder, weights=None):
    """`rows` as "parquet", "csv", "npy" or "dask", and the options that give `fit` the weights."""
    if kind == "dask":
        return on_dask(rows, weights)
    for i, piece in enumerate(pieces(rows)):
        path = folder / f"part-{i}.{kind}"
        if kind == "npy":
            np.save(path, np.asarray(piece, order="CF"[i % 2]))
        elif kind == "csv":
            piece.to_csv(path, index=False)
        else:
            piece.to_parquet(path, row_group_size=700)
    return mn.scan(folder / f"*.{kind}", weights=weights), {}


def on_dask(rows, weights=None):
    da, dd = pytest.importorskip("dask.array"), pytest.importorskip("dask.dataframe")
    if isinstance(rows, np.ndarray):
        whole = da.from_array(rows, (tuple(map(len, pieces(rows))), 1))
        if weights is None:
            return whole, {}
        return da.delete(whole, weights, axis=1), {"sample_weight": whole[:, weights].rechunk(999)}
    whole = dd.from_map(lambda piece: piece, pieces(rows))
    if weights is None:
        return whole, {}
    return whole.drop(columns=weights), {"sample_weight": whole[weights]}


def assert_same_fit(fit, expected, tolerance=1e-8):
    assert fit.loglik_ == pytest.approx(expected.loglik_, rel=1e-10)
    for path, leaf in leaves(expected.params_).items():
        np.testing.assert_allclose(leaves(fit.params_)[path], leaf, tolerance, tolerance)
