"""One EM iteration of a Gaussian mixture, beside scikit-learn, oneDAL and dgemm."""

import os
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn.mixture import GaussianMixture as SklearnMixture
from threadpoolctl import threadpool_limits
from timing import check_agreement, geometric_mean, print_table, seconds, seconds_per_iteration

import minorant as mn
from minorant.data.threads import thread_count
from minorant.kernels.simd import NARROW

LARGE = [
    (1_000_000, 1, 4, "full"),
    (1_000_000, 2, 8, "full"),
    (200_000, 16, 16, "full"),
    (50_000, 64, 16, "full"),
    (200_000, 40, 64, "diag"),
]
NEIGHBOURS = [
    (1_000_000, 1, 5, "full"),
    (1_000_000, 3, 7, "full"),
    (500_000, 5, 3, "full"),
    (500_000, 7, 9, "full"),
    (200_000, 17, 15, "full"),
    (50_000, 63, 17, "full"),
    (200_000, 41, 63, "diag"),
]
ROUNDS = 5  # in which the sides take turns, so that both meet the same load; medians count
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi2"}


def problem(n, d, k, covariance, seed=0):
    """Overlapping clusters, on which EM keeps moving, and a start."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(k, d)) * 3 / np.sqrt(d)
    X = rng.normal(size=(n, d)) + centres[rng.integers(k, size=n)]
    unit = np.tile(np.eye(d), (k, 1, 1)) if covariance == "full" else np.ones((k, d))
    means = centres + rng.normal(size=(k, d)) / np.sqrt(d)
    return X, {"weights_init": np.full(k, 1 / k), "means_init": means, "precisions_init": unit}


def fit_ours(X, start, covariance, n_iter, n_jobs=None):
    options = {"tol": 0, "max_iter": n_iter, "accelerate": False, "n_jobs": n_jobs, **start}
    k = len(start["weights_init"])
    return mn.GaussianMixture(k, covariance, **options).fit(X).result_.trace.loglik


def fit_sklearn(X, start, covariance, n_iter):
    options = {"tol": 0, "max_iter": n_iter, "reg_covar": 0, "init_params": "random_from_data"}
    k = len(start["weights_init"])
    model = SklearnMixture(k, covariance_type=covariance, **options, **start)
    return model.fit(X).lower_bound_ * len(X)


def fit_onedal(X, start, covariance, n_iter):
    import daal4py

    weights, means, unit = start.values()
    algorithm = daal4py.em_gmm(
        len(weights),
        maxIterations=n_iter,
        accuracyThreshold=0.0,
        regularizationFactor=0.0,
        covarianceStorage="full" if covariance == "full" else "diagonal",
    )
    result = algorithm.compute(X, weights[None], means, [np.atleast_2d(each) for each in unit])
    return result.goalFunction[0, 0]


def iteration(fit, arguments, n_iter):
    return seconds_per_iteration(partial(fit, *arguments), 1, n_iter, repeats=1)


def compare(title, shapes, peers):
    rows = []
    for shape in shapes:
        arguments = (*problem(*shape), shape[-1])
        _, trace = iteration(fit_ours, arguments, 21)
        times, ratios = [], {name: [] for name in [*peers, "one thread"]}
        for turn in range(ROUNDS):
            times.append(iteration(fit_ours, arguments, 21)[0])
            alone, _ = iteration(partial(fit_ours, n_jobs=1), arguments, 11)
            ratios["one thread"].append(alone / times[-1])
            for name, (fit, n_iter, n_rounds) in peers.items():
                if turn < n_rounds:
                    theirs, loglik = iteration(fit, arguments, n_iter)
                    check_agreement(trace[n_iter - 1], loglik, name)  # before its last M-step
                    ratios[name].append(theirs / times[-1])
        name = "{:,} × {}, K = {}, {}".format(*shape)
        rows.append([name, 1e3 * np.median(times), *map(np.median, ratios.values())])
    means = ["geometric mean", "", *map(geometric_mean, list(zip(*rows, strict=True))[2:])]
    print_table(f"{title}: their time over ours", ["", "ms", *ratios], [*rows, means])


def against_dgemm(n_threads):
    """An iteration at d = 64 is counted as 2·n·K·d·(d + 1) operations."""
    n, d, k, covariance = shape = LARGE[3]
    arguments, matrix = (*problem(*shape), covariance), np.random.default_rng(0).random((3000,) * 2)
    rates = []
    for _ in range(ROUNDS):
        with threadpool_limits(n_threads):
            theirs, _ = seconds(lambda: matrix @ matrix, 1)
        time.sleep(0.2)  # until BLAS's threads have stopped spinning
        ours, _ = iteration(partial(fit_ours, n_jobs=n_threads), arguments, 9)
        rates.append([2e-9 * n * k * d * (d + 1) / ours, 2e-9 * len(matrix) ** 3 / theirs])
    ours, theirs = np.transpose(rates)
    return [f"{n_threads} threads", *map(np.median, (ours, theirs, ours / theirs))]


def main():
    peers = {"oneDAL": (fit_onedal, 7, ROUNDS)} if find_spec("daal4py") else {}
    if AVX2.items() <= os.environ.items():
        return compare("Compiled for AVX2", LARGE, peers)
    compare("One iteration", LARGE, peers | {"scikit-learn": (fit_sklearn, 4, 1)})
    compare("Neighbouring shapes", NEIGHBOURS, peers)
    rates = [against_dgemm(n_threads) for n_threads in sorted({1, thread_count(None)})]
    print_table("GFLOP/s at d = 64", ["", "minorant", "dgemm", "ratio"], rates)
    if NARROW > 4:
        subprocess.run([sys.executable, __file__], check=True, env=os.environ | AVX2)
    return None


if __name__ == "__main__":
    main()
