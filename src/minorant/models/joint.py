"""A whole EM model from one function, log p(row, z = k)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from minorant.data.convert import as_weights
from minorant.data.source import Column
from minorant.data.table import Table
from minorant.engine.climber import Climber
from minorant.engine.decomposition import expectation, normalize
from minorant.engine.stationarity import acts_as_probabilities, safely
from minorant.models.joint_degeneracy import degeneracies
from minorant.params.constraints import Positive, Simplex
from minorant.params.trees import Array, Params, leaves, name_of


@dataclass
class Observations:
    """The user's data, which only their functions read, and a weight for each row of `log_joint`.

    Data in long form has more lines than that, so unit weights wait for its first result.
    """

    X: Any
    weights: Array | None
    is_new: bool = True  # then a row with no likelihood is bad input; later, a step is at fault

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self.X)) if self.weights is None else self.weights


class JointStats(NamedTuple):
    """What `m_step` gets: the data as it was given, and `resp` (n, K).

    `resp` is each row's posterior times its weight, so an M-step never needs the weights.
    """

    X: Any
    resp: Array

    @property
    def counts(self) -> Array:
        """(K,): the expected number of rows in each class."""
        return self.resp.sum(axis=0)


class JointModel:
    """The model with independent rows, each with one latent class out of K.

    Parameters
    ----------
    log_joint : `(params, X) -> (n, K)`, log p(row i, z = k). −∞ marks what cannot happen.
    constraints : a dict of `Positive()`, `Simplex()` and the like, laid out like the parameters.
    m_step : `(params, stats) -> params`, with `X, resp = stats`; see `JointStats`. Without it, Q
        is maximised numerically under the constraints.
    log_latent : `params -> (K,)`, log p(z = k), for the bound of `q="prior"`.
    log_prior : `params -> float`, for a MAP fit. A given `m_step` must then include it.
    start : `(X, rng) -> params`, a random start; or the parameters to start from.
    sample_weight : (n,), how often each row counts where a call gives no `sample_weight`.
    """

    def __init__(
        self,
        log_joint: Callable[[Params, Any], Array],
        constraints: Params | None = None,
        *,
        m_step: Callable[[Params, JointStats], Params] | None = None,
        log_latent: Callable[[Params], Array] | None = None,
        log_prior: Callable[[Params], float] | None = None,
        start: Callable[[Any, np.random.Generator], Params] | Params | None = None,
        sample_weight: Any = None,
    ) -> None:
        optional = {"m_step": m_step, "log_latent": log_latent, "log_prior": log_prior}
        for name, function in {"log_joint": log_joint, **optional}.items():
            if not callable(function) and (function is not None or name not in optional):
                raise TypeError(f"{name} must be a function, not {function!r}")
        self._log_joint, self._m_step, self._start = log_joint, m_step, start
        self.constraints = constraints or {}
        self.log_latent, self.log_prior, self.sample_weight = log_latent, log_prior, sample_weight
        self.m_step_is_numerical = m_step is None

    def bind(self, data: Any, sample_weight: Any = None) -> tuple[Self, Observations]:
        if isinstance(data, Observations):
            if sample_weight is None:
                return self, data
            data = data.X
        weights = self.sample_weight if sample_weight is None else sample_weight
        return self, Observations(data, as_weights(weights, np.size(weights)))

    @property
    def start(self) -> Callable[[Observations, np.random.Generator], Params] | None:
        given = self._start
        if given is None:
            return None
        return lambda data, rng: given if isinstance(given, Mapping) else given(data.X, rng)

    def _joint(self, params: Params, data: Observations) -> Array:
        """For all rows, with 0 in those that have no weight."""
        with np.errstate(divide="ignore", over="ignore"):  # both end in −∞, for "impossible"
            joint = np.asarray(self._log_joint(params, data.X), dtype=float)
        n_lines = getattr(data.X, "shape", ())[:1]
        is_transposed = joint.shape[1:] == n_lines != joint.shape[:1]
        if joint.ndim != 2 or not joint.size or is_transposed:
            raise ValueError(
                "log_joint must return an (n, K) array, with a row for each observation and a "
                f"column for each class, not shape {joint.shape}"
                + ": transpose it"
                * (joint.ndim == 2 and is_transposed)
            )
        if data.weights is None:
            data.weights = np.ones(len(joint))
        if len(joint) != len(data.weights):
            raise ValueError(
                f"log_joint returned {len(joint)} rows, but there are {len(data.weights)} weights"
            )
        return joint if data.weights.all() else np.where(data.weights[:, None] > 0, joint, 0.0)

    def e_step(self, params: Params, data: Any) -> tuple[JointStats, float]:
        data = self.bind(data)[1]
        posterior, row_loglik = normalize(self._joint(params, data))
        if data.is_new:
            _refuse_faulty_rows(row_loglik, params)
            data.is_new = False
        with np.errstate(under="ignore"):
            stats = self.statistics_for(posterior, params, data)
        return stats, expectation(data.row_weights, row_loglik)

    def statistics_for(self, q: Array, params: Params, data: Observations) -> JointStats:
        weights = data.row_weights
        return JointStats(data.X, q if (weights == 1).all() else q * weights[:, None])

    def expected_loglik(self, params: Params, stats: JointStats) -> float:
        with np.errstate(divide="ignore", over="ignore"):
            return expectation(stats.resp, np.asarray(self._log_joint(params, stats.X)))

    def m_step(self, params: Params, stats: JointStats) -> Params:
        if self._m_step is None:
            self._refuse_undeclared_probabilities(params, stats)
        elif not self._has_collapsed(image := self._m_step(params, stats), stats):
            return image
        return Climber(self).climb(params, stats)

    def _has_collapsed(self, image: Params, stats: JointStats) -> bool:
        """A formula reaches a scale of 0, which has no likelihood. A climb stops just short."""
        values = leaves(image)
        return (
            any(
                isinstance(constraint, Positive) and np.any(np.equal(values.get(path, 1), 0))
                for path, constraint in leaves(self.constraints).items()
            )
            and not safely(lambda at: self.expected_loglik(at, stats), image) < np.inf
        )

    def _refuse_undeclared_probabilities(self, params: Params, stats: JointStats) -> None:
        """Nothing would keep their sum at 1, and the fit would run off to infinity."""
        declared = leaves(self.constraints)
        for path in leaves(params):
            is_simplex = isinstance(declared.get(path), Simplex)
            if not is_simplex and acts_as_probabilities(
                lambda at: self.expected_loglik(at, stats), params, path
            ):
                raise ValueError(
                    f"the likelihood grows without limit with {name_of(path)!r}. If it holds "
                    "probabilities, declare it as minorant.Simplex() in constraints="
                )

    def degeneracies(self, params: Params, stats: JointStats, data: Any) -> list[str]:
        return degeneracies(self, params, stats, self.bind(data)[1])

    def log_joint(self, params: Params, data: Any) -> Array:
        data = self.bind(data)[1]
        joint = self._joint(params, data)
        return joint if data.row_weights.all() else joint[data.row_weights > 0]

    def row_loglik(self, params: Params, data: Any) -> Array:
        return normalize(self.log_joint(params, data))[1]

    def row_weights(self, data: Any) -> Array:
        weights = self.bind(data)[1].row_weights
        return weights[weights > 0]

    def resample(self, data: Observations, rng: np.random.Generator) -> Observations:
        """New weights on the same rows, since `X` may be anything."""
        weights = data.row_weights
        drawn = Table(np.empty((len(weights), 1)), (Column(0),), weights).resample(rng)
        resampled = np.zeros(len(weights))
        resampled[drawn.places] = drawn.row_weights
        return Observations(data.X, resampled, is_new=False)


def _refuse_faulty_rows(row_loglik: Array, params: Params) -> None:
    if not (is_number := row_loglik < np.inf).all():
        raise ValueError(f"log_joint gives +∞ or NaN for row {is_number.argmin()} at {params}")
    if row_loglik.min() == -np.inf:
        raise ValueError(f"row {row_loglik.argmin()} is impossible in every class at {params}")
