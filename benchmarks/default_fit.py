"""The whole default fit, search included, beside scikit-learn's."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture as SklearnMixture
from timing import print_table, seconds

import minorant as mn

DATA = Path(__file__).parent.parent / "tests" / "data"
HEADER = ["", "minorant s", "scikit-learn s", "ratio", "our log-likelihood less theirs"]


def clusters(n, d, k, distance):
    """k clusters of different shapes, whose nearest centres are about `distance` sd apart."""
    rng = np.random.default_rng(n + d + k)
    centres = rng.permutation(np.arange(k))[:, None] if d == 1 else rng.normal(size=(k, d))
    gaps = np.linalg.norm(centres[:, None] - centres, axis=-1)[np.triu_indices(k, 1)]
    X, labels = rng.normal(size=(n, d)), rng.choice(k, n, p=rng.dirichlet(np.full(k, 20)))
    for c, centre in enumerate(centres * distance / gaps.min()):
        mixing = np.eye(d) + rng.normal(size=(d, d)) * 0.2 / np.sqrt(d)
        X[labels == c] = X[labels == c] @ mixing + centre
    return f"{n:,} × {d}, K = {k}", X, k


def measured(name, k):
    return f"{name}, K = {k}", pd.read_csv(DATA / f"{name}.csv").select_dtypes("number").values, k


def compare(name, X, k, **options):
    ours, fit = seconds(lambda: mn.GaussianMixture(k).fit(X))
    model = SklearnMixture(k, random_state=0, **options)
    theirs, _ = seconds(lambda: model.fit(X), repeats=3 if len(X) < 1000 else 1)
    return [name, ours, theirs, theirs / ours, f"{fit.loglik_ - model.score(X) * len(X):+.3f}"]


def main():
    shapes = [(1_000_000, 1, 3), (1_000_000, 2, 4), (1_000_000, 2, 8), (1_000_000, 5, 5)]
    shapes += [(100_000, 10, 3), (100_000, 10, 8), (200_000, 16, 16), (100_000, 40, 6)]
    rows = [compare(*clusters(*shape, distance=10)) for shape in shapes]
    print_table("Separated clusters, against scikit-learn's default fit", HEADER, rows)

    problems = [measured("faithful", 2), measured("faithful", 3), measured("iris", 3)]
    problems += [measured("galaxies", 4), clusters(1000, 3, 4, distance=10)]
    problems += [clusters(*shape, distance=2.5) for shape in [(2000, 2, 3), (20_000, 5, 4)]]
    # Its tol is a change per row. Ours is the total that is left, so this still favours it.
    rows = [compare(*p, n_init=10, tol=1e-6 / len(p[1]), max_iter=10_000) for p in problems]
    print_table("Other data, against scikit-learn with n_init=10 at our accuracy", HEADER, rows)

    _, iris, _ = measured("iris", 3)
    time, _ = seconds(lambda: mn.select(mn.GaussianMixture(), iris, covariance_type="all"), 2)
    print(f"\nSelection among 9 × 14 models of iris: {time:.2f} s")


if __name__ == "__main__":
    main()
