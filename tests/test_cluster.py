"""Fits on a cluster of two worker processes on this machine: `pytest -m cluster`."""

import os
import signal

import numpy as np
import pytest
from large import assert_same_fit, on_dask, survey

import minorant as mn

pytestmark = [pytest.mark.cluster, pytest.mark.filterwarnings("ignore::minorant.MinorantWarning")]

FRAME = survey(40_000)
STEPS = {"tol": 0, "max_iter": 6, "accelerate": False}


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None}
    on_loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs=on_loopback, **local
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_the_whole_search_and_lazy_predictions_agree_with_memory(client):
    X, weights = on_dask(FRAME, "w")
    cells, family = FRAME.drop(columns="w"), {"visits": "poisson", "time": "gamma"}
    fit = mn.Mixture(2, family, **STEPS).fit(X, **weights)
    assert_same_fit(fit, mn.Mixture(2, family, **STEPS).fit(cells, sample_weight=FRAME["w"]))
    np.testing.assert_allclose(fit.predict_proba(X).compute(), fit.predict_proba(cells), atol=1e-9)


def test_rows_stay_on_the_workers(client):
    import dask.array as da

    X = da.random.default_rng(0).normal(size=(1_000_000, 4), chunks=(50_000, 4))
    start = mn.GaussianMixture(2, n_init=1, max_iter=0).fit(X[:1000].compute())

    def bytes_sent():
        logs = client.run(lambda dask_worker: list(dask_worker.transfer_outgoing_log))
        return sum(entry["total"] for log in logs.values() for entry in log)

    totals = []
    mn.em(start, X, **STEPS, callback=lambda step: totals.append(bytes_sent()))
    assert 0 < totals[-1] - totals[0] < X.nbytes / 100


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_losing_a_worker_in_mid_fit_changes_no_bit(client):
    import dask.array as da

    rows = FRAME[["x", "y", "time"]].to_numpy()
    X = da.from_array(rows, (3000, 3))
    start = mn.GaussianMixture(3, n_init=1, max_iter=0).fit(rows)
    undisturbed, victim = mn.em(start, X, **STEPS), client.cluster.workers[0].pid

    def kill(step):
        if step.iteration == 3:
            os.kill(victim, signal.SIGKILL)

    result = mn.em(start, X, **STEPS, callback=kill)
    assert victim not in client.run(os.getpid).values()
    assert (result.trace.loglik == undisturbed.trace.loglik).all()
    assert result.loglik == pytest.approx(mn.em(start, rows, **STEPS).loglik, rel=1e-10)
