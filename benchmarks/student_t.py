"""A mixture of multivariate t, fitted from one start, against studenttmixture.

Both start from the peer's own first parameters, whose k-means is left out of the time. Both must
end within `ACCURACY` of the maximum, and the peer gets the loosest tolerance that does.
"""

import numpy as np
from studenttmixture import EMStudentMixture
from timing import print_table, seconds

import minorant as mn
from minorant import families as fam

N_ROWS = 100_000
ACCURACY = 0.01  # of the total log-likelihood
DF = 4.0
# columns, components, whether df is estimated
CASES = [(2, 3, False), (2, 3, True), (10, 4, False), (10, 4, True)]


def rows(d, k):
    rng = np.random.default_rng(0)
    labels, roots = rng.integers(k, size=N_ROWS), rng.normal(size=(k, d, 2 * d)) / np.sqrt(2 * d)
    noise = np.einsum("nij,nj->ni", roots[labels], rng.normal(size=(N_ROWS, 2 * d)))
    stretch = np.sqrt(DF / rng.chisquare(DF, (N_ROWS, 1)))
    return 4 * np.eye(k, d)[labels] + noise * stretch


def compare(d, k, is_free):
    X = rows(d, k)
    first = EMStudentMixture(k).initialize_params(X, 0, "kmeans")
    start = {"weights": first[2], "means": first[0], "covariances": np.moveaxis(first[1], -1, 0)}
    start |= {"df": np.full(k, DF)} if is_free else {}
    family = fam.StudentT(None if is_free else DF)
    best = mn.Mixture(k, family).fit(X, start=start).loglik_
    ours, fit = seconds(lambda: mn.Mixture(k, family, tol=ACCURACY).fit(X, start=start))
    if not best - fit.loglik_ < ACCURACY:
        raise SystemExit(f"minorant stops at {fit.loglik_}, short of {best}")

    for tol in 10.0 ** np.arange(-7, -13, -1):
        peer = EMStudentMixture(k, tol, max_iter=10_000, df=DF, fixed_df=not is_free)
        peer.initialize_params = lambda *_: [entry.copy() for entry in first]
        peer.fit(X)
        if abs(peer.score(X) * N_ROWS - best) < ACCURACY:
            theirs, _ = seconds(lambda peer=peer: peer.fit(X), repeats=1)
            return [d, k, "free" if is_free else "given", 1e3 * ours, 1e3 * theirs, theirs / ours]
    raise SystemExit(f"studenttmixture does not reach the log-likelihood {best}")


def main():
    header = ["d", "K", "df", "minorant ms", "studenttmixture ms", "ratio"]
    print_table(f"Student's t, {N_ROWS:,} rows", header, [compare(*case) for case in CASES])


if __name__ == "__main__":
    main()
