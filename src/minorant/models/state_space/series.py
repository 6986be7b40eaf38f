"""One block of whole sequences: its states given the data, and its sums for the M-step."""

import math
from typing import NamedTuple

import numpy as np

from minorant.data.distinct import group_rows
from minorant.data.sequences import SequenceBlock
from minorant.families.gaussian.forms import FULL
from minorant.kernels import kalman
from minorant.kernels.disturbances import System, smooth_disturbances
from minorant.params.trees import Array, Params

# The model is three regressions, each with these coefficients and this covariance.
REGRESSIONS = {
    "state": ("transition", "state_covariance"),
    "observation": ("observation", "observation_covariance"),
    "initial": ("initial_mean", "initial_covariance"),
}


class States(NamedTuple):
    means: Array  # (T, q)
    covariances: Array  # (T, q, q)


class Series:
    """`y` (T, p) is 0 where missing. `seen` (n, p) has a line for each pattern of gaps."""

    def __init__(self, values: Array, is_first: Array, weights: Array) -> None:
        seen = ~np.isnan(values)
        self.y, self.is_first, self.weights = np.where(seen, values, 0.0), is_first, weights
        self.y = np.ascontiguousarray(self.y, dtype=float)
        if seen.all():
            firsts, self.patterns = np.zeros(1, np.intp), np.zeros(len(seen), np.intp)
        else:
            firsts, self.patterns = group_rows(np.packbits(seen, axis=1))
        self.seen = seen[firsts]
        self.starts, self.ends = np.flatnonzero(is_first[:-1]), np.flatnonzero(is_first[1:])

    @classmethod
    def of(cls, block: SequenceBlock) -> "Series":
        n_rows = len(block.rows)
        is_first = block.table.is_first[block.start : block.start + n_rows + 1].copy()
        return cls(block.values[:, :n_rows].T, is_first, block.weights[:n_rows].copy())


class Sweep:
    """The filter over a series, and on request the smoother."""

    def __init__(self, params: Params, series: Series) -> None:
        self._params = params = {name: np.array(v, order="C") for name, v in params.items()}
        self._series, seen = series, series.seen
        (n_steps, p), q = series.y.shape, len(params["transition"])
        both = seen[:, :, None] & seen[:, None, :]
        noise = np.where(both, params["observation_covariance"], np.eye(p))
        whiteners, log_dets, _ = FULL.factor(noise, np.zeros(p))
        self._whiteners = whiteners * both
        whitened = series.y.copy()
        kalman.times_by_pattern(self._whiteners, series.patterns, whitened)

        self.states = States(np.empty((n_steps, q)), np.empty((n_steps, q, q)))
        deviances = np.empty(n_steps)
        dynamics = "transition", "state_covariance", "initial_mean", "initial_covariance"
        kalman.kalman_filter(
            whitened,
            series.patterns,
            series.is_first,
            self._whiteners @ params["observation"],
            *(params[name] for name in dynamics),
            *self.states,
            deviances,
        )
        constants = log_dets + math.log(2 * math.pi) * seen.sum(axis=1)
        self.row_loglik = -0.5 * (deviances + constants[series.patterns])

    def smoothed(self) -> "Sweep":
        params, self._gains = self._params, np.empty(self.states.covariances.shape)
        dynamics = params["transition"], params["state_covariance"]
        kalman.kalman_smoother(self._series.is_first, *dynamics, *self.states, self._gains)
        return self

    def _row_scores(self) -> tuple[Array, Array]:
        """Each pattern's precision of its observed noise, and that times each step's residuals."""
        precisions = self._whiteners.mT @ self._whiteners
        scores = self._series.y - self.states.means @ self._params["observation"].T
        kalman.times_by_pattern(precisions, self._series.patterns, scores)
        return precisions, scores

    def expected_cells(self) -> Array:
        """(T, p). A missing cell borrows from the noise of the others in its row."""
        borrowed = self._row_scores()[1] @ self._params["observation_covariance"]
        return self.states.means @ self._params["observation"].T + borrowed

    def sums(self) -> Params:
        """Of the model's three regressions; see `Regression`.

        `squares` is of the errors' means, and `doubt` is the sum of their covariances.
        """
        series, (means, covariances) = self._series, self.states
        weights, q = series.weights, means.shape[1]
        by_pattern, lagged = np.zeros((len(series.seen), q, q)), np.zeros((q, q))
        kalman.add_covariances(
            series.patterns, weights, covariances, self._gains, by_pattern, lagged
        )
        spread = by_pattern.sum(axis=0)
        first_spread, last_spread = (
            np.tensordot(weights[rows], covariances[rows], 1)
            for rows in (series.starts, series.ends)
        )

        firsts = means[series.starts] - self._params["initial_mean"]
        initial = _sums(firsts, np.ones((len(firsts), 1)), weights[series.starts])
        initial["doubt"] = first_spread

        transition, before = self._params["transition"], spread - last_spread
        shocks = means[1:] - means[:-1] @ transition.T
        state = _sums(shocks, means[:-1], weights[1:] * ~series.is_first[1:-1])
        doubt = lagged - transition @ before
        state["gram"] += before
        state["cross"] += doubt
        state["doubt"] = spread - first_spread - transition @ lagged.T - doubt @ transition.T

        return {
            "initial": initial,
            "state": state,
            "observation": self._observation_sums(by_pattern),
            "loglik": float(self.row_loglik @ weights),
        }

    def _observation_sums(self, by_pattern: Array) -> Params:
        """A row's noise is R times its score, plus a part that its observed cells do not show."""
        series, noise = self._series, self._params["observation_covariance"]
        precisions, scores = self._row_scores()
        is_seen = series.seen.sum(axis=1) > 0
        sums = _sums(scores, self.states.means, series.weights * is_seen[series.patterns])
        levers = precisions @ self._params["observation"]
        doubts = levers @ by_pattern
        counts = np.bincount(series.patterns, series.weights)
        unsure = (doubts @ levers.mT - counts[:, None, None] * precisions).sum(axis=0)
        return {
            "count": sums["count"],
            "gram": sums["gram"] + by_pattern[is_seen].sum(axis=0),
            "cross": noise @ (sums["cross"] - doubts.sum(axis=0)),
            "squares": noise @ sums["squares"] @ noise,
            "doubt": noise @ unsure @ noise + sums["count"] * noise,
        }

    def scores(self) -> Params:
        """The sums of the three regressions, with each noise's score in place of the noise.

        In place of `doubt` they have the `information`. It uses up the filter's means.
        """
        series, (means, covariances) = self._series, self.states
        system, weights = System(**self._params), series.weights
        rows, shocks, more = series.y.copy(), np.empty(means.shape), map(np.zeros_like, system)
        layout = series.seen, series.patterns, series.is_first, weights
        smooth_disturbances(
            system, *layout, covariances, means, rows, shocks, sums := System(*more)
        )

        initial = _sums(
            shocks[series.starts], np.ones((len(series.starts), 1)), weights[series.starts]
        )
        state = _sums(shocks[1:], means[:-1], weights[1:] * ~series.is_first[1:-1])
        observation = _sums(rows, means, weights)
        state["cross"] += sums.transition
        observation["cross"] += sums.observation
        return {
            "initial": initial | {"information": sums.initial_covariance},
            "state": state | {"information": sums.state_covariance},
            "observation": observation | {"information": sums.observation_covariance},
            "loglik": float(self.row_loglik @ weights),
        }


def _sums(errors: Array, regressors: Array, weights: Array) -> Params:
    weighted = regressors.T * weights
    return {
        "count": weights.sum(),
        "gram": weighted @ regressors,
        "cross": (weighted @ errors).T,
        "squares": (errors.T * weights) @ errors,
    }
