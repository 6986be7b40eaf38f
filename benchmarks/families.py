"""One EM iteration of each family against StepMix and pomegranate, and the cost of missing cells.

All run plain EM from one start.
"""

import warnings
from functools import partial

import numpy as np
from mixture_peers import peers_at
from timing import check_agreement, print_table, seconds_per_iteration

import minorant as mn
from minorant import families as fam

N_ROWS = 200_000
PEER_STEPS = 4
TOLERANCES = {"StepMix": 1e-8, "pomegranate": 1e-4}  # on the log-likelihood
# family, columns, levels of an item, components, share of missing cells
AGAINST_PEERS = [
    ("bernoulli", 30, 2, 8, 0.0),
    ("bernoulli", 30, 2, 3, 0.0),
    ("bernoulli", 60, 2, 13, 0.0),
    ("bernoulli", 30, 2, 8, 0.1),
    ("categorical", 30, 4, 8, 0.0),
    ("categorical", 15, 7, 3, 0.0),
    ("categorical", 30, 4, 8, 0.1),
    ("poisson", 10, None, 8, 0.0),
    ("exponential", 10, None, 8, 0.0),
    ("log_normal", 10, None, 8, 0.0),
]
WITH_GAPS = [
    ("gaussian", 10, None, 8, 0.1),
    ("gaussian", 10, None, 3, 0.1),
    ("gaussian", 10, None, 1, 0.1),
    ("gaussian", 30, None, 8, 0.1),
    ("diagonal gaussian", 10, None, 8, 0.1),
    ("bernoulli", 30, 2, 8, 0.1),
    ("categorical", 30, 4, 8, 0.1),
    ("poisson", 10, None, 8, 0.1),
]


def components(name, d, n_levels, k, rng):
    """A family, and random parameters of k overlapping components."""
    if name == "bernoulli":
        return fam.Bernoulli(), {"probs": rng.uniform(0.25, 0.75, (k, d))}
    if name == "categorical":
        return fam.Categorical(), {"probs": rng.dirichlet(np.full(n_levels, 5.0), (k, d))}
    if name in ("poisson", "exponential"):
        family = fam.Poisson() if name == "poisson" else fam.Exponential()
        return family, {"rates": rng.uniform(2, 10, (k, d))}
    means = rng.normal(size=(k, d))
    if name == "diagonal gaussian":
        return fam.Gaussian("diag"), {"means": means, "variances": rng.uniform(0.5, 2, (k, d))}
    roots = rng.normal(size=(k, d, 2 * d))
    family = fam.Gaussian() if name == "gaussian" else fam.LogNormal()
    return family, {"means": means, "covariances": roots @ roots.mT / (2 * d)}


def problem(name, d, n_levels, k, missing):
    """A family, rows from one mixture of it, and another as the start."""
    rng = np.random.default_rng(0)
    (family, truth), (_, start) = (components(name, d, n_levels, k, rng) for _ in range(2))
    X = family.bind_params(truth).sample(truth, rng.integers(k, size=N_ROWS), rng)
    X[rng.random(X.shape) < missing] = np.nan
    return family, X, {"weights": np.full(k, 1 / k), **start}


def time_minorant(family, X, start):
    model, data = mn.MixtureModel(family, len(start["weights"])).bind(X)

    def fit(n):
        return mn.em(model, data, start, tol=0, max_iter=n, accelerate=False).loglik

    with warnings.catch_warnings(action="ignore"):
        return seconds_per_iteration(fit)[0], fit(PEER_STEPS)


def against_peers(name, d, n_levels, k, missing):
    family, X, start = problem(name, d, n_levels, k, missing)
    ours, loglik = time_minorant(family, X, start)
    ratios = dict.fromkeys(TOLERANCES)
    for title, peer in peers_at(name, start, missing > 0).items():
        steps = partial(peer.steps, peer.read(X))
        theirs, their_loglik = seconds_per_iteration(steps, 1, PEER_STEPS, repeats=1)
        check_agreement(loglik, their_loglik, title, TOLERANCES[title])
        ratios[title] = theirs / ours
    return [name, d, n_levels, k, f"{missing:.0%}", 1e3 * ours, *ratios.values()]


def with_gaps(name, d, n_levels, k, missing):
    complete, gapped = (time_minorant(*problem(name, d, n_levels, k, m))[0] for m in (0, missing))
    return [name, d, n_levels, k, f"{missing:.0%}", 1e3 * gapped, gapped / complete]


def main():
    shape = ["family", "d", "levels", "K", "missing", "ms"]
    print_table(
        f"One iteration on {N_ROWS:,} rows, and how many times as long the peers take",
        [*shape, *TOLERANCES],
        [against_peers(*case) for case in AGAINST_PEERS],
    )
    print_table(
        "One iteration with missing cells",
        [*shape, "times the complete one"],
        [with_gaps(*case) for case in WITH_GAPS],
    )


if __name__ == "__main__":
    main()
