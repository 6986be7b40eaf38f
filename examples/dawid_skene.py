"""Five anaesthetists rate the fitness of 45 patients from 1 to 4 (Dawid and Skene 1979).

Each patient has a true class, and confusion[r, k, j] is the chance that rater r says j when it is
k. Many of those chances are estimated as 0, so `infer` warns that they lie on the boundary.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import xlogy

import minorant as mn


def log_joint(params, votes):
    """`votes[i, r, j]` counts how often rater r gave patient i the rating j."""
    evidence = xlogy(votes[:, :, None, :], params["confusion"]).sum(axis=(1, 3))
    return np.log(params["weights"]) + evidence


def m_step(params, stats):
    votes, resp = stats
    tallies = np.einsum("irj,ik->rkj", votes, resp)
    return {
        "weights": resp.sum(axis=0) / resp.sum(),
        "confusion": tallies / tallies.sum(axis=2, keepdims=True),
    }


ratings = pd.read_csv(Path(__file__).parents[1] / "tests/data/anesthesia.csv") - 1
data = np.zeros(ratings.max() + 1)
np.add.at(data, (ratings["item"], ratings["rater"], ratings["rating"]), 1)

model = mn.JointModel(
    log_joint, {"weights": mn.Simplex(), "confusion": mn.Simplex()}, m_step=m_step
)
vote_shares = data.sum(axis=1) / data.sum(axis=(1, 2))[:, None]
start = m_step(None, (data, vote_shares))

if __name__ == "__main__":
    fit = mn.em(model, data, start)
    print(mn.infer(model, data, fit.params).table.head(8))
    print(f"log-likelihood {fit.loglik:.4f}")
    print("Likeliest classes:", fit.stats.resp.argmax(axis=1) + 1)
