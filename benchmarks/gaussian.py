"""One EM iteration of a Gaussian mixture, beside scikit-learn and oneDAL, on all cores."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn.mixture import GaussianMixture as SklearnMixture
from timing import check_agreement, geometric_mean, print_table, seconds_per_iteration

import minorant as mn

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


def problem(n, d, k, covariance, seed=0):
    """Overlapping clusters, on which EM keeps moving, and a start."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(k, d)) * 3 / np.sqrt(d)
    X = rng.normal(size=(n, d)) + centres[rng.integers(k, size=n)]
    unit = np.tile(np.eye(d), (k, 1, 1)) if covariance == "full" else np.ones((k, d))
    means = centres + rng.normal(size=(k, d)) / np.sqrt(d)
    return X, {"weights_init": np.full(k, 1 / k), "means_init": means, "precisions_init": unit}


def fit_ours(X, start, covariance, n_iter):
    options = {"tol": 0, "max_iter": n_iter, "accelerate": False, **start}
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


def compare(title, shapes, peers):
    rows = []
    for shape in shapes:
        arguments = (*problem(*shape), shape[-1])
        ours, trace = seconds_per_iteration(partial(fit_ours, *arguments), 2, 12)
        rows.append(["{:,} × {}, K = {}, {}".format(*shape), 1e3 * ours])
        for name, (fit, n_iter, repeats) in peers.items():
            theirs, loglik = seconds_per_iteration(partial(fit, *arguments), 1, n_iter, repeats)
            check_agreement(trace[n_iter - 1], loglik, name)  # theirs is before the last M-step
            rows[-1] += [1e3 * theirs, theirs / ours]
    header, means = ["", "minorant ms"], ["geometric mean", ""]
    for i, name in enumerate(peers):
        header += [f"{name} ms", "ratio"]
        means += ["", geometric_mean([row[3 + 2 * i] for row in rows])]
    print_table(title, header, [*rows, means])


def main():
    peers = {"oneDAL": (fit_onedal, 6, 3)} if find_spec("daal4py") else {}
    compare("One iteration", LARGE, peers | {"scikit-learn": (fit_sklearn, 4, 2)})
    compare("One iteration, on neighbouring shapes", NEIGHBOURS, peers)


if __name__ == "__main__":
    main()
