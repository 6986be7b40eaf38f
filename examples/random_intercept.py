"""A random intercept for each person who answered five items on neuroticism.

y[i, j] = mean + u[i] + e[i, j], with u ~ N(0, between) and e ~ N(0, within). The latent u is
continuous, and its posterior is normal. Some answers are missing, so there is no closed form.
"""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

import minorant as mn


class RandomIntercept:
    constraints: ClassVar = {"mean": mn.Real(), "between": mn.Positive(), "within": mn.Positive()}

    def bind(self, y):
        """Each person's number of answers, their average, and the squares about it."""
        sizes = np.isfinite(y).sum(axis=1)
        return self, (sizes, np.nanmean(y, axis=1), sizes * np.nanvar(y, axis=1))

    def e_step(self, params, data):
        sizes, averages, squares = data
        mean, between, within = params["mean"], params["between"], params["within"]
        spread = between + within / sizes  # the variance of a person's average
        levels = mean + between / spread * (averages - mean)  # E[mean + u | y]
        doubts = between * within / (sizes * spread)  # Var[u | y]
        errors = squares + sizes * ((averages - levels) ** 2 + doubts)
        deviance = (
            sizes * np.log(2 * np.pi * within)
            + np.log(sizes * spread / within)
            + squares / within
            + (averages - mean) ** 2 / spread
        )
        return (levels, doubts, errors.sum() / sizes.sum()), -deviance.sum() / 2

    def m_step(self, params, stats):
        levels, doubts, within = stats
        return {"mean": levels.mean(), "between": levels.var() + doubts.mean(), "within": within}


data = pd.read_csv(Path(__file__).parents[1] / "tests/data/bfi.csv").dropna(how="all").to_numpy()
model, start = RandomIntercept(), {"mean": 0.0, "between": 1.0, "within": 1.0}

if __name__ == "__main__":
    mn.check_model(model, data, start)
    fit = mn.em(model, data, start)
    print(mn.infer(model, data, fit.params).table)
    print(f"log-likelihood {fit.loglik:.4f}")
