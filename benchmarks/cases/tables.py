"""Mixtures of the other families, of mixed columns, of regressions and of censored values."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from mixture_peers import peers_at
from scipy import stats

import minorant as mn
from cases import Operation, command, csv_file
from minorant import families as fam

N_STEPS, TRIALS, MISSING = 10, 20, 0.1
WORDS = ["never", "often", "rarely", "sometimes", "usually", "weekly"]  # in order
# The range of each entry (K, d), for the families that have only such entries.
RANGES = {
    "bernoulli": {"probs": (0.1, 0.9)},
    "binomial": {"probs": (0.1, 0.9)},
    "poisson": {"rates": (1, 12)},
    "negative_binomial": {"means": (1, 40), "sizes": (2, 8)},
    "zero_inflated": {"rates": (2, 20), "zero_probs": (0.1, 0.4)},
    "exponential": {"rates": (0.1, 5)},
    "gamma": {"shapes": (1, 10), "scales": (0.5, 3)},
    "weibull": {"shapes": (1, 5), "scales": (1, 8)},
    "beta": {"alphas": (1, 10), "betas": (1, 10)},
    "von_mises": {"means": (-3, 3), "concentrations": (1, 6)},
    "custom": {"loc": (-4, 4), "scale": (0.5, 1)},
    "normal": {"means": (-2, 2), "variances": (0.5, 2)},
}
FAMILIES = {"binomial": fam.Binomial(TRIALS), "custom": fam.Custom(stats.logistic)}


def entries_of(name, k, d, n_levels, rng):
    """Random parameters of k overlapping components."""
    if name in RANGES:
        return {entry: rng.uniform(*ends, (k, d)) for entry, ends in RANGES[name].items()}
    if name == "categorical":
        return {"probs": rng.dirichlet(np.full(n_levels, 3.0), (k, d))}
    if name == "multinomial":
        return {"probs": rng.dirichlet(np.full(d, 3.0), k)}
    roots = rng.normal(size=(k, d, 2 * d))
    entries = {"means": rng.normal(0, 1.5, (k, d)), "covariances": roots @ roots.mT / (2 * d)}
    return entries | ({"df": rng.uniform(3, 8, k)} if name == "student_t" else {})


def draw_weights(rng):
    return rng.dirichlet(np.full(rng.integers(2, 7), 10.0))


def with_gaps(X, rng):
    return np.where(rng.random(X.shape) < MISSING, np.nan, X)


def are_close(ours, theirs):
    """As close as single precision allows."""
    return np.allclose(ours, np.asarray(theirs), rtol=1e-4, atol=1e-3)


def are_same_classes(ours, theirs):
    return np.mean(ours == np.asarray(theirs)) > 0.995


def operations(model, X, shape, peers=None, given=None):
    """What every model gets, and more where it has peers. `model` is at the true parameters."""
    peers, truth = peers or {}, model.params_
    rows = {name: peer.read(X) for name, peer in peers.items()}
    plain = {"tol": 0, "max_iter": N_STEPS, "accelerate": False}

    def theirs(method, *arguments):
        having = {name: peer for name, peer in peers.items() if hasattr(peer, method)}
        return {n: partial(getattr(p, method), rows[n], *arguments) for n, p in having.items()}

    def steps():
        return unfitted(model, **plain).fit(X, start=truth).loglik_

    def steps_of_em():
        return mn.em(unfitted(model), X, truth, **plain).loglik

    yield Operation(f"fit, {N_STEPS} steps", shape, steps, theirs("steps", N_STEPS), are_close)
    predict = partial(model.predict, X)
    yield Operation("predict", shape, predict, theirs("predict"), are_same_classes)
    sample = partial(model.sample, len(X) if given is None else 1, given=given)
    yield Operation(
        "sample", shape, sample, {n: partial(p.sample, len(X)) for n, p in peers.items()}
    )
    if peers:
        name = f"mn.em, {N_STEPS} steps"
        yield Operation(name, shape, steps_of_em, theirs("steps", N_STEPS), are_close)
        for method in "predict_proba", "score":
            ours = partial(getattr(model, method), X)
            yield Operation(method, shape, ours, theirs(method), are_close)


def unfitted(model, **options):
    return mn.Mixture(model.n_components, model.family, model.covariates, **options)


def analysis(model, X, shape):
    """The slow operations, which a few models stand for."""
    yield Operation("default fit", shape, partial(unfitted(model).fit, X), is_search=True)
    yield Operation("infer", shape, partial(unfitted(model).fit(X, start=model.params_).infer, X))


def one_family(name, widths, n_rows, rng):
    weights, d, n_levels = draw_weights(rng), rng.integers(*widths), rng.integers(3, 7)
    truth = {"weights": weights, **entries_of(name, len(weights), d, n_levels, rng)}
    model = mn.Mixture.from_params(truth, family=FAMILIES.get(name, name))
    X, classes = model.sample(n_rows, rng)
    if name == "multinomial":  # a model without data draws one trial
        X = rng.multinomial(TRIALS, truth["probs"][classes]).astype(float)
    shape, peers = f"{n_rows:,} × {d}, K = {len(weights)}", peers_at(name, truth)
    yield from operations(model, X, shape, peers)
    yield Operation("impute", shape, partial(model.impute, with_gaps(X, rng)))
    if name in ("bernoulli", "poisson"):
        theirs = {n: partial(peer.predict, peer.read(X)) for n, peer in peers.items()}
        forms = {
            "integers": X.astype(int),
            "float32": X.astype("f4"),
            "Fortran order": X.T.copy().T,
        }
        for form, rows in forms.items():
            ours = partial(model.predict, rows)
            yield Operation(f"predict, {form}", shape, ours, theirs, are_same_classes)
        yield from analysis(model, X, shape)


def mixed_frame(n_rows, rng):
    """Measurements and answers with gaps: as codes, which StepMix needs, and in words."""
    weights, (d, n_items, n_levels) = draw_weights(rng), rng.integers(3, 7, size=3)
    numbers, items = tuple(f"x{j}" for j in range(d)), tuple(f"q{j}" for j in range(n_items))
    parts = [
        entries_of("normal", len(weights), d, None, rng),
        entries_of("categorical", len(weights), n_items, n_levels, rng),
    ]

    def model_of(keys, levels=None):
        family = dict(zip(keys, [fam.Gaussian("diag"), "categorical"], strict=True))
        truth = {"weights": weights, "families": dict(zip(keys, parts, strict=True))}
        return mn.Mixture.from_params(truth, levels=levels, family=family)

    model = model_of([tuple(range(d)), tuple(range(d, d + n_items))])
    coded = with_gaps(model.sample(n_rows, rng)[0], rng)
    shape = f"{n_rows:,} × {d} + {n_items}, K = {len(weights)}"
    yield from operations(model, coded, shape, peers_at("mixed", model.params_, has_gaps=True))

    model = model_of([numbers, items], dict.fromkeys(items, WORDS[:n_levels]))
    frame = pd.DataFrame(coded, columns=[*numbers, *items])
    frame = frame.assign(**{item: frame[item].map(dict(enumerate(WORDS))) for item in items})
    categories = frame.astype(dict.fromkeys(items, "category"))
    forms = {"pandas": frame, "polars": pl.from_pandas(frame), "categories": categories}
    for form, rows in forms.items():
        yield Operation(f"predict, {form}", shape, partial(model.predict, rows))
        yield Operation(f"impute, {form}", shape, partial(model.impute, rows))
    yield Operation("sample, pandas", shape, partial(model.sample, n_rows))
    yield from analysis(model, frame, shape)
    choose = partial(mn.select, unfitted(model), frame)
    yield Operation("select", shape, partial(choose, n_components=range(1, len(weights) + 2)))
    with csv_file(frame) as path:
        fit = partial(command, "fit", path, "-k", len(weights), "--covariance", "diag", "--json")
        yield Operation("command", shape, fit, is_search=True)


def draw_predictors(p, n_rows, rng):
    return pd.DataFrame(rng.normal(size=(n_rows, p))).add_prefix("x")


def regression(response, n_rows, rng):
    k, p = len(weights := draw_weights(rng)), rng.integers(1, 6)
    truth = {"weights": weights, "coef": rng.normal(0, 0.6, (k, p + 1))}
    truth |= {"variances": rng.uniform(0.05, 0.3, k)} if response == "gaussian" else {}
    truth["coef"][:, 0] += 2 * (response == "poisson")
    given, trials = draw_predictors(p, n_rows, rng), TRIALS if response == "binomial" else 1
    family = fam.Regression(f"y ~ {' + '.join(given)}", response, trials)
    model = mn.Mixture.from_params(truth, family=family)
    X = pd.DataFrame(model.sample(1, rng, given=given)[0], columns=model.feature_names_in_)
    shape = f"{n_rows:,} × {p}, K = {k}"
    yield from operations(model, X, shape, given=given)
    yield Operation("predict_response", shape, partial(model.predict_response, given))
    if response == "poisson":
        yield from analysis(model, X, shape)


def covariates(n_rows, rng):
    """Binary items. regression.py times such a fit beside StepMix's."""
    k, p, d = len(draw_weights(rng)), rng.integers(1, 6), rng.integers(8, 20)
    odds = rng.normal(0, 0.5, (k, p + 1))
    truth = {"membership": odds - odds[0], **entries_of("bernoulli", k, d, 2, rng)}
    given = draw_predictors(p, n_rows, rng)
    columns = [*(f"q{j}" for j in range(d)), *given]
    model = mn.Mixture.from_params(truth, columns, family="bernoulli", covariates=list(given))
    X = pd.DataFrame(model.sample(1, rng, given=given)[0], columns=columns)
    shape = f"{n_rows:,} × {d} + {p}, K = {k}"
    yield from operations(model, X, shape, given=given)
    yield from analysis(model, X, shape)


def lifetimes(base, is_truncated, n_rows, rng):
    """Two classes, either censored at a random time or recorded only within a window."""
    shapes, means = rng.uniform(2, 5, (2, 1)), np.array([[2.0], [rng.uniform(6, 9)]])
    scales = means / shapes if base == "gamma" else means
    truth = {"weights": rng.dirichlet([10, 10]), "shapes": shapes, "scales": scales}
    family = fam.Truncated(base, 0.5, 12) if is_truncated else fam.Interval(base, 0, 1)
    model = mn.Mixture.from_params(truth, family=family)
    X, ends = model.sample(n_rows, rng)[0], rng.uniform(0, 20, (n_rows, 1))
    if not is_truncated:
        X = np.where(ends < X, ends * [1, np.nan], X)
    yield from operations(model, X, f"{n_rows:,} × 1, K = 2")


WIDTHS = dict.fromkeys([*RANGES, "multinomial", "log_normal", "student_t"], (3, 12))
WIDTHS |= {"bernoulli": (10, 40), "categorical": (8, 25), "custom": (1, 3)}
del WIDTHS["normal"]
MODELS = {name: partial(one_family, name, widths) for name, widths in WIDTHS.items()} | {
    "mixed frame": mixed_frame,
    "covariates": covariates,
    **{f"{y} regression": partial(regression, y) for y in ("gaussian", "poisson", "binomial")},
    "censored weibull": partial(lifetimes, "weibull", False),
    "truncated gamma": partial(lifetimes, "gamma", True),
}
