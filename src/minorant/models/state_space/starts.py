"""Starts for a state-space model, in the units of its data."""

import numpy as np

from minorant.data.sequences import Sequences
from minorant.params.trees import Array, Params

_MOST_ROWS = 20_000


def guess(source: Sequences, size: int, given: Params, rng: np.random.Generator | None) -> Params:
    """States are the leading components of a few consecutive rows, and the rest is regression.

    With `rng`, the components are of a random number of rows, weighted at random.
    """
    y, spread = _bridged(source), np.sqrt(source.profile.variance)
    p, n_lags = len(spread), -(-size // len(spread)) + (1 if rng is None else int(rng.integers(8)))
    padded = np.pad(y / spread, [(0, n_lags), (0, 0)], mode="edge")
    window = np.hstack([padded[lag : lag + len(y)] for lag in range(n_lags)])
    if rng is not None:
        window *= rng.uniform(0.1, 1, window.shape[1])

    if "observation" in given:
        observation = given["observation"]
        states = y / spread @ np.linalg.pinv(observation / spread[:, None]).T
    else:
        axes = np.linalg.eigh(window.T @ window)[1][:, ::-1][:, :size]
        states = window @ (axes * np.copysign(1.0, axes[:p].sum(axis=0)))
        observation = np.linalg.lstsq(states, y)[0].T
    transition = given.get("transition", np.linalg.lstsq(states[:-1], states[1:])[0].T)

    # Half of a step's change is laid to the state, and half to the noise.
    changes = step_variances(source)
    errors = np.maximum(((y - states @ observation.T) ** 2).mean(axis=0), changes / 4)
    shocks = ((states[1:] - states[:-1] @ transition.T) ** 2).mean(axis=0) / 2
    shocks = np.maximum(shocks, 1e-3 * shocks.max() or 1.0)
    return {
        "transition": transition,
        "observation": observation,
        "state_covariance": np.diag(shocks * (1 if rng is None else rng.lognormal(0, 1, size))),
        "observation_covariance": np.diag(errors),
        "initial_mean": states[source.firsts[source.firsts < len(y)]].mean(axis=0),
        "initial_covariance": np.diag(shocks + states.var(axis=0)),
    } | given


def step_variances(source: Sequences) -> Array:
    """(p,): of the changes from row to row. Unlike a column's own, a trend leaves them alone."""
    changes = np.diff(_bridged(source), axis=0)
    return np.maximum(changes.var(axis=0), 1e-10 * source.profile.variance)


def _bridged(source: Sequences) -> Array:
    """The first rows, with straight lines across the gaps."""
    y = source.values[:_MOST_ROWS].astype(float)
    steps = np.arange(len(y))
    for cells, mean in zip(y.T, source.profile.mean, strict=True):
        seen = ~np.isnan(cells)
        cells[:] = np.interp(steps, steps[seen], cells[seen]) if seen.any() else mean
    return y
