"""Baum–Welch, Viterbi and scoring against hmmlearn and dynamax, in float64 and default threads.

dynamax is timed on its compiled E-step alone, which favours it.
"""

import logging

import jax
import numpy as np
from dynamax.hidden_markov_model import hmm_smoother
from hmmlearn import hmm
from timing import check_agreement, geometric_mean, print_table, seconds, seconds_per_iteration

import minorant as mn

N_SYMBOLS = 20
CASES = [  # family, sequences, steps in each, states
    ("gaussian", 1, 1_000_000, 4),
    ("gaussian", 1, 200_000, 16),
    ("gaussian", 1, 50_000, 64),
    ("gaussian", 10_000, 20, 4),
    ("categorical", 1, 200_000, 8),
]


class Case:
    def __init__(self, family, n_sequences, length, size):
        rng = np.random.default_rng(0)
        self.family, self.size, self.lengths = family, size, np.full(n_sequences, length)
        self.label = f"{family}, {n_sequences:,} × {length:,} steps, K = {size}"
        self.params = {
            "startprob": np.full(size, 1 / size),
            "transmat": 0.8 * np.eye(size) + 0.2 * rng.dirichlet(np.full(size, 5.0), size),
        }
        if family == "gaussian":
            self.params |= {
                "means": 2.0 * np.arange(size)[:, None],
                "variances": np.ones((size, 1)),
            }
        else:
            self.params["probs"] = rng.dirichlet(np.ones(N_SYMBOLS), (size, 1))
        X, _ = mn.HMM.from_params(self.params).sample(n_sequences * length, random_state=0)
        self.X = X if family == "gaussian" else X.astype(int)

    def ours(self, n_iter, n_jobs=None):
        options = {"tol": 0, "max_iter": n_iter, "accelerate": False, "n_jobs": n_jobs}
        model = mn.HMM(self.size, self.family, covariance_type="diag", verbose=0, **options)
        return model.fit(self.X, lengths=self.lengths, start=self.params)

    def hmmlearn(self, implementation, n_iter=1):
        options = {"n_iter": n_iter, "tol": -np.inf, "init_params": ""}
        if self.family == "gaussian":
            model = hmm.GaussianHMM(self.size, covars_prior=0, **options)
            model.means_, model.covars_ = self.params["means"], self.params["variances"]
        else:
            model = hmm.CategoricalHMM(self.size, **options)
            model.emissionprob_ = self.params["probs"][:, 0]
        model.startprob_, model.transmat_ = self.params["startprob"], self.params["transmat"]
        return model.set_params(implementation=implementation)

    def dynamax(self):
        """A function that makes one E-step."""

        def e_step(params, x):
            if self.family == "gaussian":
                means, variances = params["means"].T, params["variances"].T
                logs = -((x - means) ** 2 / variances + jax.numpy.log(2 * np.pi * variances)) / 2
            else:
                logs = jax.numpy.log(params["probs"][:, 0]).T[x[:, 0]]
            posterior = hmm_smoother(params["startprob"], params["transmat"], logs)
            return posterior.marginal_loglik, posterior.smoothed_probs, posterior.trans_probs

        batch = jax.numpy.asarray(self.X.reshape(len(self.lengths), -1, 1))
        compiled = jax.jit(jax.vmap(e_step, (None, 0)))
        return lambda: jax.block_until_ready(compiled(self.params, batch))


def iteration(case):
    """Seconds for minorant, the same on one thread, and the peers."""
    ours, _ = seconds_per_iteration(case.ours, 1, 11)
    alone, _ = seconds_per_iteration(lambda n: case.ours(n, 1), 1, 11)
    scaling, fitted = seconds_per_iteration(
        lambda n: case.hmmlearn("scaling", n).fit(case.X, case.lengths), 1, 2, repeats=2
    )
    check_agreement(
        seconds(lambda: case.ours(1), 1)[1].loglik_, fitted.monitor_.history[-1], "hmmlearn"
    )
    # Its default mode is by far the slowest, so it runs on a tenth of the rows.
    lengths = case.lengths[::10] if len(case.lengths) > 1 else case.lengths // 10
    logs, _ = seconds_per_iteration(
        lambda n: case.hmmlearn("log", n).fit(case.X[: lengths.sum()], lengths), 1, 2, repeats=1
    )
    dynamax, (logliks, *_) = seconds(case.dynamax(), repeats=3)
    check_agreement(case.ours(0).loglik_, float(logliks.sum()), "dynamax")
    return ours, alone, 10 * logs, scaling, dynamax


def inference(case):
    """Seconds for minorant's and hmmlearn's Viterbi, and then for their scoring."""
    ours, theirs, X, lengths = case.ours(0), case.hmmlearn("scaling"), case.X, case.lengths
    our_viterbi, our_path = seconds(lambda: ours.predict(X, lengths))
    their_viterbi, their_path = seconds(lambda: theirs.predict(X, lengths), repeats=2)
    if (our_path != their_path).mean() > 1e-3:  # categorical paths may tie
        raise SystemExit("the Viterbi paths differ")
    our_score, mean = seconds(lambda: ours.score(X, lengths=lengths))
    their_score, total = seconds(lambda: theirs.score(X, lengths), repeats=2)
    check_agreement(mean * len(X), total, "hmmlearn")
    return our_viterbi, their_viterbi, our_score, their_score


def main():
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    jax.config.update("jax_enable_x64", True)
    rows = []
    for case in (Case(*shape) for shape in CASES):
        times, (our_viterbi, viterbi, our_score, score) = iteration(case), inference(case)
        ratios = min(times[2:]) / times[0], viterbi / our_viterbi, score / our_score
        rows.append([case.label, *(1e3 * time for time in times), *ratios])
    means = [geometric_mean([row[j] for row in rows]) for j in (-3, -2, -1)]
    print_table(
        "Hidden Markov models: ms an iteration, and speed against the best peer or hmmlearn",
        [
            *("", "minorant", "one thread", "hmmlearn", "scaling", "dynamax"),
            *("iteration ×", "Viterbi ×", "score ×"),
        ],
        [*rows, ["geometric mean", *[None] * 5, *means]],
    )


if __name__ == "__main__":
    main()
