"""Genetic linkage in 197 animals (Rao 1973; Dempster, Laird and Rubin 1977).

Four cells have the probabilities (2 + θ, 1 − θ, 1 − θ, θ) / 4. The first is the sum of two hidden
ones, with 1/2 and θ/4. If it could be split, θ would be a simple proportion.
"""

from typing import ClassVar

import numpy as np
from scipy.stats import multinomial

import minorant as mn


class Linkage:
    constraints: ClassVar = {"theta": mn.UnitInterval()}

    def e_step(self, params, counts):
        theta = params["theta"]
        hidden = counts[0] * theta / (2 + theta)
        cells = np.array([2 + theta, 1 - theta, 1 - theta, theta]) / 4
        stats = {"successes": hidden + counts[3], "failures": counts[1] + counts[2]}
        return stats, multinomial.logpmf(counts, counts.sum(), cells)

    def m_step(self, params, stats):
        return {"theta": stats["successes"] / (stats["successes"] + stats["failures"])}


model, data, start = Linkage(), np.array([125, 18, 20, 34]), {"theta": 0.5}

if __name__ == "__main__":
    mn.check_model(model, data, start)
    fit = mn.em(model, data, start)
    errors = mn.infer(model, data, fit.params)
    print(errors.table)
    print(f"log-likelihood {fit.loglik:.4f}, missing information {errors.rate:.4f}")
