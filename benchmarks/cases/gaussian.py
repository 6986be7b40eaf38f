"""Gaussian mixtures, beside scikit-learn, pomegranate and, on large data, oneDAL."""

import pickle
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
import polars as pl
import torch
from gaussian import fit_onedal, problem
from pomegranate.distributions import Normal
from pomegranate.gmm import GeneralMixtureModel
from sklearn.mixture import GaussianMixture as SklearnMixture

import minorant as mn
from cases import Operation, command, csv_file

N_STEPS = 20
close = partial(np.allclose, rtol=1e-3, atol=1e-3)  # scikit-learn computes float32 data in float32


def layouts(X):
    names = [f"x{j}" for j in range(X.shape[1])]
    yield "", X
    yield ", float32", X.astype(np.float32)
    yield ", Fortran order", np.asfortranarray(X)
    yield ", pandas", pd.DataFrame(X, columns=names)
    yield ", polars", pl.DataFrame(X, schema=names)


def fits(X, start, covariance, shape):
    """A fixed number of steps from one start, with all that a fit does before and after them."""
    k, options = len(start["weights_init"]), {"tol": 0, "max_iter": N_STEPS, **start}
    ours = mn.GaussianMixture(k, covariance, accelerate=False, **options)
    theirs = SklearnMixture(
        k, covariance_type=covariance, reg_covar=0, init_params="random_from_data", **options
    )
    has_onedal = len(X) >= 100_000 and find_spec("daal4py")

    def peers(data):
        if has_onedal:  # which is always faster than scikit-learn
            return {"oneDAL": lambda: fit_onedal(np.asarray(data), start, covariance, N_STEPS)}
        return {"scikit-learn": lambda: theirs.fit(data).lower_bound_ * len(X)}

    def agree(result, loglik):  # theirs is before the last M-step
        return close(result.trace.loglik[-2], loglik)

    for layout, data in layouts(X):
        fit = partial(lambda data: ours.fit(data).result_, data)
        yield Operation(f"{N_STEPS} steps{layout}", shape, fit, peers(data), agree)
    params = mn.GaussianMixture(k, covariance, max_iter=0, **start).fit(X).params_
    model = mn.GaussianMixture(k, covariance)
    run = partial(mn.em, model, X, params, tol=0, max_iter=N_STEPS, accelerate=False)
    yield Operation(f"{N_STEPS} steps of mn.em", shape, run, peers(X), agree)


def as_peers(fit, covariance):
    theirs = SklearnMixture(fit.n_components, covariance_type=covariance)
    for name in "weights_", "means_", "covariances_", "precisions_cholesky_":
        setattr(theirs, name, getattr(fit, name))
    pairs = zip(torch.tensor(fit.means_), torch.tensor(fit.covariances_), strict=True)
    parts = [Normal(*pair, covariance_type=covariance) for pair in pairs]
    return theirs, GeneralMixtureModel(parts, priors=torch.tensor(fit.weights_)).double()


def on_tensor(method, data):
    return method(torch.as_tensor(np.asarray(data), dtype=torch.float64))


def uses(X, fit, covariance, shape):
    sklearn, pomegranate = as_peers(fit, covariance)
    methods = {"predict": "predict", "predict_proba": "predict_proba"}
    for name, theirs in (methods | {"score_samples": "log_probability"}).items():
        for layout, data in layouts(X) if name == "predict" else [("", X)]:
            peers = {
                "scikit-learn": partial(getattr(sklearn, name), data),
                "pomegranate": partial(on_tensor, getattr(pomegranate, theirs), data),
            }
            yield Operation(
                name + layout,
                shape,
                partial(getattr(fit, name), data),
                peers,
                lambda a, b: np.isclose(a, np.asarray(b), atol=1e-4).mean() > 0.999,
            )
    for name, argument in ("score", X), ("bic", X), ("sample", len(X)):
        ours, theirs = (partial(getattr(model, name), argument) for model in (fit, sklearn))
        yield Operation(
            name, shape, ours, {"scikit-learn": theirs}, None if name == "sample" else close
        )
    yield Operation("icl", shape, partial(fit.icl, X))
    if fit.n_parameters_ <= 120:  # the errors take two passes for each
        yield Operation("infer", shape, partial(fit.infer, X))
        yield Operation("infer, sandwich", shape, partial(fit.infer, X, kind="sandwich"))


def with_gaps(X, fit, rng, shape):
    gapped = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    options = {"tol": 0, "max_iter": N_STEPS, "accelerate": False}
    model = mn.GaussianMixture(fit.n_components, fit.covariance_type, **options)
    yield Operation(f"{N_STEPS} steps, 10% missing", shape, partial(model.fit, gapped, start=fit))
    yield Operation("predict, 10% missing", shape, partial(fit.predict, gapped))
    yield Operation("impute", shape, partial(fit.impute, gapped))
    yield Operation("impute, 2 draws", shape, partial(fit.impute, gapped, draws=2))


def searches(X, k, covariance, shape):
    """On separated clusters, where scikit-learn's default fit also comes to an end."""

    def theirs(X, k):
        return SklearnMixture(k, covariance_type=covariance, random_state=0).fit(X)

    def search(name, ours, peer, agree=None):
        return Operation(name, shape, ours, {"scikit-learn": peer}, agree, is_search=True)

    model, around = mn.GaussianMixture(k, covariance), range(k - 1, k + 2)
    yield search("default fit", partial(model.fit, X), partial(theirs, X, k))
    yield search(
        "select among 3",
        partial(mn.select, model, X, n_components=around),
        lambda: min(theirs(X, count).bic(X) for count in around),
    )
    with csv_file({f"x{j}": column for j, column in enumerate(X.T)}) as path:
        saved, labels = path.with_name("model.json"), path.with_name("labels.csv")
        arguments = "fit", path, "-k", k, "--covariance", covariance, "--save", saved
        yield search(
            "minorant fit",
            partial(command, *arguments),
            lambda: pickle.dumps(theirs(pd.read_csv(path, engine="pyarrow"), k)),
        )
        command(*arguments)
        fitted = theirs(X, k)

        def predict():
            frame = pd.read_csv(path, engine="pyarrow")
            shares = pd.DataFrame(fitted.predict_proba(frame.values))
            frame.assign(label=shares.values.argmax(axis=1)).join(shares).to_csv(labels)

        ours = partial(command, "predict", saved, path, "--output", labels)
        yield Operation("minorant predict", shape, ours, {"pandas, scikit-learn": predict})


def operations(covariance, columns, n, rng):
    d, k = int(rng.integers(*columns)), int(rng.integers(2, 9))
    shape = f"{n:,} × {d}, K = {k}"
    X, start = problem(n, d, k, covariance, rng)
    yield from fits(X, start, covariance, shape)
    fit = mn.GaussianMixture(k, covariance, max_iter=N_STEPS, **start).fit(X)
    yield from uses(X, fit, covariance, shape)
    yield from with_gaps(X, fit, rng, shape)
    apart = (
        rng.normal(size=(n, d))
        + 10 * rng.permuted(np.indices((k, d))[0], axis=0)[rng.integers(k, size=n)]
    )
    yield from searches(apart, k, covariance, shape)


MODELS = {
    "Gaussian, 1 to 3 columns": partial(operations, "full", (1, 4)),
    "Gaussian, 4 to 20 columns": partial(operations, "full", (4, 21)),
    "Gaussian, diagonal": partial(operations, "diag", (4, 41)),
}
