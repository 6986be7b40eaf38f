"""Whole fits from one start: regressions against flexmix, and covariates against StepMix.

The peers stop once a step gains about 0.001, and minorant once 0.000001 is left to gain.
"""

import shutil
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from stepmix import StepMix
from timing import check_agreement, print_table, seconds

import minorant as mn
from minorant import families as fam

N_ROWS, N_COMPONENTS, N_PREDICTORS, N_ITEMS, TRIALS = 100_000, 3, 4, 10, 20
LAST_GAIN = 1e-3
FLEXMIX = """
if (!requireNamespace("flexmix", quietly = TRUE)) quit()
arguments <- commandArgs(TRUE)
rows <- read.csv(arguments[1])
time <- system.time(fit <- flexmix::flexmix(
    as.formula(arguments[2]), rows, cluster = rows$start + 1,
    model = flexmix::FLXMRglm(family = arguments[3]),
    control = list(tolerance = as.numeric(arguments[4]), iter.max = 1000)))
cat(sprintf("%.6f", c(time[["elapsed"]], fit@logLik)))
"""


def predictors(rng):
    return pd.DataFrame(rng.normal(size=(N_ROWS, N_PREDICTORS))).add_prefix("x")


def time_flexmix(rows, terms, kind, loglik):
    if not shutil.which("Rscript"):
        return None
    response = f"cbind(y, {TRIALS} - y)" if kind == "binomial" else "y"
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(data := Path(folder, "rows.csv"), index=False)
        (script := Path(folder, "fit.R")).write_text(FLEXMIX)
        arguments = [script, data, f"{response} ~ {terms}", kind, str(LAST_GAIN / abs(loglik))]
        printed = subprocess.check_output(["Rscript", *arguments], text=True)
    return tuple(map(float, printed.split())) or None


def regression(kind):
    """Both start from one partition, in which half of the rows are placed at random."""
    rng = np.random.default_rng(0)
    X, classes = predictors(rng), rng.integers(N_COMPONENTS, size=N_ROWS)
    slopes = rng.normal(0, 0.5, (N_COMPONENTS, N_PREDICTORS))
    eta, terms = classes + (X.to_numpy() * slopes[classes]).sum(axis=1), " + ".join(X)
    X["y"] = {
        "gaussian": rng.normal(eta, 0.5),
        "poisson": rng.poisson(np.exp(eta + 1)),
        "binomial": rng.binomial(TRIALS, expit(eta - 1)),
    }[kind]
    start = np.where(rng.random(N_ROWS) < 0.5, classes, rng.permutation(classes))
    family = fam.Regression(f"y ~ {terms}", kind, TRIALS if kind == "binomial" else 1)
    ours = seconds(lambda: mn.Mixture(N_COMPONENTS, family).fit(X, start=start).loglik_)
    return ours, time_flexmix(X.assign(start=start), terms, kind, ours[1])


def time_stepmix(items, X):
    model = StepMix(
        N_COMPONENTS,
        measurement="binary",
        structural="covariate",
        # Its default, short gradient steps, is far slower.
        structural_params={"method": "newton-raphson", "lr": 1.0, "max_iter": 1},
        abs_tol=LAST_GAIN / N_ROWS,
        random_state=0,
        progress_bar=0,
    )
    with warnings.catch_warnings(action="ignore"):
        started = time.perf_counter()
        model.fit(items, X)
        return time.perf_counter() - started, model.score(items, X) * N_ROWS


def latent_classes():
    """Each makes its own start."""
    rng = np.random.default_rng(0)
    X = predictors(rng)
    logits = X.to_numpy() @ rng.normal(0, 0.5, (N_PREDICTORS, N_COMPONENTS))
    classes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    probs = rng.uniform(0.1, 0.9, (N_COMPONENTS, N_ITEMS))
    items = 1.0 * (rng.random((N_ROWS, N_ITEMS)) < probs[classes])
    rows = X.join(pd.DataFrame(items).add_prefix("item"))
    model = mn.Mixture(N_COMPONENTS, "bernoulli", list(X), n_init=1)
    return seconds(lambda: model.fit(rows).loglik_), time_stepmix(items, X.to_numpy())


def line(title, peer, ours, theirs):
    if theirs is None:
        return [title, ours[0], peer, None, None, None]
    check_agreement(ours[1], theirs[1], peer, tolerance=1e-6)
    return [title, ours[0], peer, theirs[0], theirs[0] / ours[0], ours[1] - theirs[1]]


def main():
    kinds = "gaussian", "poisson", "binomial"
    lines = [line(f"{kind} regression", "flexmix", *regression(kind)) for kind in kinds]
    lines.append(line(f"{N_ITEMS} items with covariates", "StepMix", *latent_classes()))
    print_table(
        f"One fit of {N_COMPONENTS} components to {N_ROWS:,} rows, with {N_PREDICTORS} predictors",
        ["model", "minorant (s)", "peer", "peer (s)", "ratio", "lead in log-likelihood"],
        lines,
    )


if __name__ == "__main__":
    main()
