"""A parametric bootstrap test of K components against K + 1 (McLachlan 1987).

The likelihood ratio has no χ² law here, since K lies on the boundary of the larger model.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from minorant.data.table import Table
from minorant.data.threads import one_blas_thread
from minorant.engine.fit import check_count, generator
from minorant.engine.progress import showing_progress
from minorant.estimators.base import Estimator
from minorant.estimators.grid import data_for
from minorant.params.trees import Array


@dataclass(frozen=True)
class LikelihoodRatioTest:
    """`statistic` is twice the gain from K to K + 1, and `replicates` the same on simulated data.

    A degenerate fit of K + 1 is no evidence against K, and counts as a gain of 0.
    """

    statistic: float
    p_value: float
    replicates: Array = field(repr=False)
    null: Any
    alternative: Any


def bootstrap_lrt(
    estimator: Estimator,
    X: Any,
    *,
    sample_weight: Any = None,
    lengths: Any = None,
    groups: Any = None,
    n_boot: int = 199,
    random_state: Any = 0,
) -> LikelihoodRatioTest:
    """Test `estimator.n_components` against one more, on `n_boot` samples from the smaller fit.

    The data and the samples get the same search. The least p-value is 1 / (n_boot + 1).

    Parameters
    ----------
    estimator, X, lengths, groups : as in `select`.
    sample_weight : whole numbers, which count as repeated rows.
    random_state : a seed or a generator, for the samples.

    Returns
    -------
    An object with `p_value`, `statistic` (twice the gain in log-likelihood), its `replicates`
    (n_boot,), and the two fits to the data, `null` and `alternative`.
    """
    check_count("n_boot", n_boot)
    estimator._refuse_checkpoint("the bootstrap test")
    table, rng = data_for(estimator, X, sample_weight, {}, lengths, groups), generator(random_state)
    if not isinstance(table, Table):
        raise TypeError("the bootstrap test simulates all the rows, and needs them in memory")
    if not table.has_whole_weights:
        raise ValueError("the bootstrap test counts weights as repeated rows: give whole numbers")
    with one_blas_thread(), showing_progress(estimator.verbose) as progress:
        statistic, null, alternative = _compare(estimator, table)
        replicates = np.empty(n_boot)
        for i in range(n_boot):
            progress.count("Bootstrap", i, n_boot)
            replicates[i] = _compare(null, null._simulate(table, rng))[0]
    null._announce()
    p_value = (1 + np.count_nonzero(replicates >= statistic)) / (n_boot + 1)
    return LikelihoodRatioTest(statistic, p_value, replicates, null, alternative)


def _compare(estimator: Estimator, table: Table) -> tuple[float, Any, Any]:
    null = clone(estimator)
    alternative = clone(estimator).set_params(n_components=estimator.n_components + 1)
    null._fit_among(table, [], brief=False)
    alternative._fit_among(table, [null], brief=False)
    gain = 0.0 if alternative.result_.degeneracies else alternative.loglik_ - null.loglik_
    return 2 * max(gain, 0.0), null, alternative
