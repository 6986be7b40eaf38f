"""Hidden Markov models, beside hmmlearn in both of its modes."""

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from hmmlearn import hmm

import minorant as mn
from cases import Operation, command, csv_file

logging.getLogger("hmmlearn").setLevel(logging.ERROR)
N_STEPS = 10  # of a fit from one start
SHORT_LENGTH = 20  # on average


@dataclass
class Chain:
    """A model, and sequences of those `lengths` from it."""

    family: str
    params: dict
    lengths: np.ndarray

    def __post_init__(self):
        self.size = len(self.params["startprob"])
        self.covariance = "full" if "covariances" in self.params else "diag"
        options = {"family": self.family, "covariance_type": self.covariance}
        self.truth = mn.HMM.from_params(self.params, **options)
        X, _ = self.truth.sample(lengths=self.lengths, random_state=0)
        self.X = X if self.family == "gaussian" else X.astype(int)
        self.shape = f"{len(X):,} × {X.shape[1]} in {len(self.lengths):,}, K = {self.size}"

    def ours(self, **options):
        return mn.HMM(self.size, self.family, covariance_type=self.covariance, verbose=0, **options)

    def our_steps(self, n_iter, X=None, **options):
        model = self.ours(tol=0, max_iter=n_iter, accelerate=False, **options)
        return model.fit(self.X if X is None else X, lengths=self.lengths, start=self.params)

    def unfitted_peer(self, **options):
        if self.family == "gaussian":
            return hmm.GaussianHMM(self.size, self.covariance, covars_prior=0, **options)
        kind = hmm.PoissonHMM if self.family == "poisson" else hmm.CategoricalHMM
        return kind(self.size, **options)

    def peer(self, mode, n_iter=N_STEPS):
        """At the true parameters."""
        model = self.unfitted_peer(implementation=mode, n_iter=n_iter, tol=-np.inf, init_params="")
        names = {"variances": "covars", "covariances": "covars", "rates": "lambdas"}
        for name, value in self.params.items():
            if name == "probs":
                name, value = "emissionprob", value[:, 0]
            setattr(model, names.get(name, name) + "_", value)
        return model

    def peers(self, call):
        return {f"hmmlearn, {m}": lambda m=m: call(self.peer(m)) for m in ("scaling", "log")}


def emissions(family, size, d, rng):
    if family == "categorical":
        return {"probs": rng.dirichlet(np.full(4 * size, 0.3), (size, 1))}
    ranks = np.column_stack([rng.permutation(size) for _ in range(d)])
    if family == "poisson":
        return {"rates": (1.0 + ranks) ** 2}
    if d == 1:
        return {"means": 2.5 * ranks, "variances": rng.uniform(0.5, 1.5, (size, 1))}
    roots = rng.normal(size=(size, d, 2 * d))
    return {"means": 1.0 * ranks, "covariances": roots @ roots.mT / (2 * d)}


def draw_chain(family, size, d, lengths, rng):
    moves = 0.85 * np.eye(size) + 0.15 * rng.dirichlet(np.full(size, 5.0), size)
    params = {"startprob": np.full(size, 1 / size), "transmat": moves}
    return Chain(family, params | emissions(family, size, d, rng), lengths)


def same_moves(ours, theirs):
    return np.allclose(ours.transmat_, theirs.transmat_, atol=1e-6)


def operations(family, most_columns, are_short, n_rows, rng):
    size, d = int(rng.integers(2, 7)), int(rng.integers(min(2, most_columns), most_columns + 1))
    cuts = rng.choice(n_rows - 1, n_rows // SHORT_LENGTH * are_short, replace=False) + 1
    chain = draw_chain(family, size, d, np.diff([0, *np.sort(cuts), n_rows]), rng)
    X, lengths, model = chain.X, chain.lengths, chain.truth

    def case(name, ours, *rest, **options):
        return Operation(name, chain.shape, ours, *rest, **options)

    peers = chain.peers(lambda peer: peer.fit(X, lengths))
    yield case("fit, one start", lambda: chain.our_steps(N_STEPS), peers, same_moves)
    peers = chain.peers(lambda peer: peer.score(X, lengths))
    yield case("score", lambda: n_rows * model.score(X, lengths=lengths), peers, np.isclose)
    peers = chain.peers(lambda peer: peer.predict_proba(X, lengths))
    close = partial(np.allclose, atol=1e-6)
    yield case("predict_proba", lambda: model.predict_proba(X, lengths), peers, close)
    viterbi = {"hmmlearn": partial(chain.peer("log").predict, X, lengths)}
    yield case("predict", lambda: model.predict(X, lengths), viterbi, nearly_one_path)
    yield case("filter", lambda: model.filter(X, lengths))

    def peer_fit():
        peer = chain.unfitted_peer(implementation="scaling", n_iter=100, random_state=0)
        return peer.fit(X, lengths).monitor_.history[-1]

    def our_fit():
        return chain.ours().fit(X, lengths=lengths).loglik_

    yield case("fit, default", our_fit, {"hmmlearn": peer_fit}, no_lower, is_search=True)
    if (family, are_short) == ("gaussian", False):
        yield from other_interfaces(chain, case, rng)


def other_interfaces(chain, case, rng):
    X, model, n_rows = chain.X, chain.truth, len(chain.X)
    frame = pd.DataFrame(X).add_prefix("x")
    forms = {"float32": X.astype(np.float32), "Fortran": np.asfortranarray(X), "frame": frame}
    for name, form in forms.items():
        peers = {"hmmlearn": lambda form=form: chain.peer("scaling").fit(form)}
        yield case(f"fit, {name}", partial(chain.our_steps, N_STEPS, form), peers, same_moves)
    options = {"tol": 0, "max_iter": N_STEPS, "accelerate": False}
    yield case("mn.em", lambda: mn.em(chain.ours(), X, chain.params, **options))

    few = n_rows // 20  # hmmlearn takes 0.1 ms a step
    peers = {"hmmlearn": lambda: chain.peer("log").sample(few)}
    yield Operation("sample", f"{few:,} steps", lambda: model.sample(few), peers)
    yield case("forecast", lambda: model.forecast(X, 10))
    gaps = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    yield case("impute", lambda: model.impute(gaps))
    yield case("infer", partial(chain.ours().fit(X, start=chain.params).infer, X))
    yield case("select", lambda: mn.select(chain.ours(), X, n_components=range(1, chain.size + 2)))
    with csv_file(frame) as path:
        yield case("command", lambda: command("fit", path, "--hmm", "-k", chain.size, "--json"))


def nearly_one_path(ours, theirs):
    """Paths through discrete data may tie."""
    return (ours != theirs).mean() < 0.01


def no_lower(ours, theirs):
    return ours > theirs - 1e-3


MODELS = {
    "hmm, one column": partial(operations, "gaussian", 1, False),
    "hmm, several columns": partial(operations, "gaussian", 8, False),
    "hmm, short sequences": partial(operations, "gaussian", 3, True),
    "hmm, categorical": partial(operations, "categorical", 1, False),
    "hmm, Poisson": partial(operations, "poisson", 1, False),
}
