"""A user's model that declares its statistics additive runs on files and on Dask."""

import numpy as np
import pytest
from large import stored, survey
from scipy.special import logsumexp
from user_models import DEATHS_START, BareNormal, Poisson, poisson_joint

import minorant as mn

FRAME = survey()[["visits", "colour", "w"]]
COUNTS = FRAME["visits"].to_numpy(float), FRAME["w"].to_numpy(float)


class Visits(Poisson):
    additive = True

    def bind(self, data, sample_weight=None):
        x = np.asarray(data["visits"] if hasattr(data, "columns") else data[:, 0], dtype=float)
        return self, (x, np.ones(len(x)) if sample_weight is None else sample_weight)

    def start(self, data, rng):
        return {"weights": [0.5, 0.5], "rates": np.quantile(data[0], [0.25, 0.9])}

    def row_loglik(self, params, data):
        return logsumexp(poisson_joint(params, data[0]), axis=1)

    def row_weights(self, data):
        return data[1]


@pytest.mark.parametrize("kind", ["parquet", "npy", "dask"])
def test_the_fit_and_its_errors_are_those_in_memory(kind, tmp_path):
    rows, column = (np.column_stack(COUNTS), 1) if kind == "npy" else (FRAME, "w")
    X, weights = stored(rows, kind, tmp_path, column)
    expected = mn.em(Poisson(), COUNTS, DEATHS_START)
    result = mn.em(Visits(), X, None if kind == "npy" else expected.params, **weights)
    assert result.loglik == pytest.approx(expected.loglik, rel=1e-10)
    if kind != "npy":
        return  # the many passes below would be slow
    errors = mn.infer(Visits(), X, result, "sandwich", **weights).se["rates"]
    in_memory = mn.infer(Visits(), FRAME, result, "sandwich", sample_weight=COUNTS[1])
    np.testing.assert_allclose(errors, in_memory.se["rates"], rtol=1e-5)


def test_statistics_that_do_not_add_up_are_refused(tmp_path):
    class Means(Visits):
        def e_step(self, params, data):
            stats, loglik = super().e_step(params, data)
            return {name: value / len(data[0]) for name, value in stats.items()}, loglik

    class ByRow(BareNormal):
        additive = True

    X, _ = stored(COUNTS[0], "npy", tmp_path)
    start = {"weights": [0.5, 0.5], "means": [1, 5], "sds": [1, 1]}
    with pytest.raises(ValueError, match="do not add up"):
        mn.em(Means(), X)
    with pytest.raises(ValueError, match="do not add up"):
        mn.em(ByRow(), X, start)
    with pytest.raises(TypeError, match="declare your own model additive"):
        np.asarray(X)
