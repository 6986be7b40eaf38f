"""From linear predictors to log-densities, and to the residuals and weights of a Newton step.

`predictors` (C, B) is overwritten with the log-densities. `y`, `sizes` and `constants` are (B,),
and all three are 0 in a row with no response. `terms` (2, C, B) gets the response's residuals
and its variances.
"""

import math

import numpy as np

from minorant.kernels.elementary import exp, log
from minorant.kernels.jit import kernel
from minorant.kernels.simd import MEDIUM, load, maximum, splat, store

_LARGEST = 300.0  # a log-mean whose squares and sums stay finite


@kernel
def normal_terms(
    predictors: np.ndarray,
    y: np.ndarray,
    sizes: np.ndarray,
    noise: np.ndarray,
    residuals: np.ndarray,
) -> None:
    """`noise` (C,) holds the variances, `sizes` is 1 for a response, and `residuals` is (C, B)."""
    for k in range(len(predictors)):
        constant, half_precision = -0.5 * math.log(2 * math.pi * noise[k]), 0.5 / noise[k]
        for row in range(0, len(y), MEDIUM):
            size = load(sizes, (row,), MEDIUM)
            residual = (load(y, (row,), MEDIUM) - load(predictors, (k, row), MEDIUM)) * size
            store(residuals, (k, row), residual)
            store(predictors, (k, row), constant * size - half_precision * residual * residual)


@kernel
def poisson_terms(
    predictors: np.ndarray,
    y: np.ndarray,
    sizes: np.ndarray,
    constants: np.ndarray,
    terms: np.ndarray,
) -> None:
    """The log link. `sizes` is 1 for a response."""
    for k in range(len(predictors)):
        for row in range(0, len(y), MEDIUM):
            eta = 0.0 - maximum(-_LARGEST, 0.0 - load(predictors, (k, row), MEDIUM))
            count, mean = load(y, (row,), MEDIUM), exp(eta) * load(sizes, (row,), MEDIUM)
            store(terms, (0, k, row), count - mean)
            store(terms, (1, k, row), mean)
            store(predictors, (k, row), count * eta - mean + load(constants, (row,), MEDIUM))


@kernel
def binomial_terms(
    predictors: np.ndarray,
    y: np.ndarray,
    sizes: np.ndarray,
    constants: np.ndarray,
    terms: np.ndarray,
) -> None:
    """The logit link. `sizes` holds the trials. Successes and failures are treated alike."""
    for k in range(len(predictors)):
        for row in range(0, len(y), MEDIUM):
            eta, trials = load(predictors, (k, row), MEDIUM), load(sizes, (row,), MEDIUM)
            successes = load(y, (row,), MEDIUM)
            failures = trials - successes
            above, below = maximum(0.0, eta), maximum(0.0, 0.0 - eta)
            odds_for, odds_against = exp(0.0 - below), exp(0.0 - above)
            mass = odds_for + odds_against
            chance, rest = odds_for / mass, odds_against / mass
            store(terms, (0, k, row), successes * rest - failures * chance)
            store(terms, (1, k, row), trials * chance * rest)
            loss = successes * below + failures * above + trials * log(mass)
            store(predictors, (k, row), load(constants, (row,), MEDIUM) - loss)


@kernel
def log_softmax(predictors: np.ndarray, n_outcomes: int, probabilities: np.ndarray) -> None:
    """Make each run of `n_outcomes` lines log-probabilities. `probabilities` is (C, B)."""
    for first in range(0, len(predictors), n_outcomes):
        for row in range(0, predictors.shape[1], MEDIUM):
            peak, mass = splat(-np.inf, MEDIUM), splat(0.0, MEDIUM)
            for k in range(first, first + n_outcomes):
                peak = maximum(peak, load(predictors, (k, row), MEDIUM))
            for k in range(first, first + n_outcomes):
                odds = exp(load(predictors, (k, row), MEDIUM) - peak)
                store(probabilities, (k, row), odds)
                mass += odds
            log_mass, share = log(mass), 1.0 / mass
            for k in range(first, first + n_outcomes):
                store(probabilities, (k, row), load(probabilities, (k, row), MEDIUM) * share)
                store(predictors, (k, row), load(predictors, (k, row), MEDIUM) - peak - log_mass)


@kernel
def logit_terms(
    probabilities: np.ndarray,
    targets: np.ndarray,
    n_outcomes: int,
    residuals: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """With w the total of a run's `targets` (C, B), `residuals` = targets − w·probabilities.

    `pairs` gets a line w·p_k·p_l for each run and each l < k in it, in that order.
    """
    n_pairs = n_outcomes * (n_outcomes - 1) // 2
    for first in range(0, len(targets), n_outcomes):
        for row in range(0, targets.shape[1], MEDIUM):
            weight, line = splat(0.0, MEDIUM), first // n_outcomes * n_pairs
            for k in range(first, first + n_outcomes):
                weight += load(targets, (k, row), MEDIUM)
            for k in range(first, first + n_outcomes):
                expected = weight * load(probabilities, (k, row), MEDIUM)
                store(residuals, (k, row), load(targets, (k, row), MEDIUM) - expected)
                for other in range(first, k):
                    store(pairs, (line, row), expected * load(probabilities, (other, row), MEDIUM))
                    line += 1
