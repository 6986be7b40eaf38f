"""Models as users write them, for the tests of the engine."""

import numpy as np
from scipy.special import gammaln, logsumexp, xlogy
from support import load

import minorant as mn

DEATHS = tuple(load("deaths").to_numpy(dtype=float).T)  # values, and how often each occurs
DEATHS_START = {"weights": np.array([0.3, 0.7]), "rates": np.array([1.0, 2.5])}
DEATHS_LOGLIK = -1989.945860  # Hasselblad (1969)
POISSON_CONSTRAINTS = {"weights": mn.Simplex(), "rates": mn.Positive()}
NORMAL_CONSTRAINTS = {"weights": mn.Simplex(), "sds": mn.Positive()}


def poisson_joint(params, x):
    x, rates = x[:, None], params["rates"]
    return np.log(params["weights"]) + xlogy(x, rates) - rates - gammaln(x + 1)


def poisson_update(params, stats):
    x, resp = stats
    return {"weights": resp.sum(axis=0) / resp.sum(), "rates": x @ resp / resp.sum(axis=0)}


def normal_joint(params, x):
    z = (x[:, None] - params["means"]) / params["sds"]
    return np.log(params["weights"] / params["sds"]) - (z**2 + np.log(2 * np.pi)) / 2


def normal_update(params, stats):
    x, resp = stats
    counts = resp.sum(axis=0)
    means = x @ resp / counts
    sds = np.sqrt(((x[:, None] - means) ** 2 * resp).sum(axis=0) / counts)
    return {"weights": counts / counts.sum(), "means": means, "sds": sds}


def log_weights(params):
    return np.log(params["weights"])


class BarePoisson:
    """Two steps, and nothing declared."""

    def e_step(self, params, data):
        x, freq = data
        joint = poisson_joint(params, x)
        rows = logsumexp(joint, axis=1)
        resp = np.exp(joint - rows[:, None]) * freq[:, None]
        return {"counts": resp.sum(axis=0), "sums": x @ resp, "n": freq.sum()}, freq @ rows

    def m_step(self, params, stats):
        return {"weights": stats["counts"] / stats["n"], "rates": stats["sums"] / stats["counts"]}


class Poisson(BarePoisson):
    constraints = POISSON_CONSTRAINTS

    def start(self, data, rng):
        return {"weights": rng.dirichlet([5, 5]), "rates": rng.uniform(0.5, 5, 2)}

    def expected_loglik(self, params, stats):
        rates = params["rates"]
        return stats["counts"] @ (log_weights(params) - rates) + stats["sums"] @ np.log(rates)


class BareNormal:
    def e_step(self, params, x):
        joint = normal_joint(params, x)
        rows = logsumexp(joint, axis=1)
        return (x, np.exp(joint - rows[:, None])), rows.sum()

    def m_step(self, params, stats):
        return normal_update(params, stats)


def altered(base, change):
    """A model whose M-step returns `change(its usual result, params)`."""

    class Altered(base):
        def m_step(self, params, stats):
            return change(super().m_step(params, stats), params)

    return Altered()


def two_normals(gap=3.0, n=200):
    """Rows, and a start for two components."""
    x = np.random.default_rng(0).normal(size=n) + gap * (np.arange(n) % 3 == 0)
    return x, {"weights": np.array([0.5, 0.5]), "means": np.array([-1, gap + 1]), "sds": np.ones(2)}
