"""Jensen's lower bound on the log-likelihood, for any distribution q over the latent classes."""

from typing import Any

import numpy as np

from minorant.engine.decomposition import Decomposition, JointTable
from minorant.engine.fit import bind_at, completed
from minorant.engine.model import Model, require
from minorant.engine.point import Point
from minorant.params.trees import Array, Params

_SUM_TOLERANCE = 1e-5  # single precision passes


def decompose(
    model: Any,
    data: Any,
    params: Params | None = None,
    q: Any = "posterior",
    at: Params | None = None,
    *,
    sample_weight: Any = None,
) -> Decomposition:
    """Split the log-likelihood at `params` into Q, entropy and KL gap under `q`.

    Parameters
    ----------
    model : one with `log_joint`, such as a `JointModel`, a `MixtureModel` or a fitted mixture.
    params : a fitted estimator's `params_` by default.
    q : "posterior", "prior" (which needs `log_latent`), or (n, K) probabilities.
    at : the parameters of that posterior or prior; `params` by default.
    data, sample_weight : as in `em`.

    Returns
    -------
    An object with `loglik`, `expected_loglik`, `entropy`, `kl` and `bound`, each a weighted total
    over the rows. `bound` is `expected_loglik + entropy`, and `loglik` is `bound + kl`.
    """
    model, data, params = bind_at(model, data, params, sample_weight)
    table = JointTable(model, params, data, "decompose")
    if isinstance(q, str):
        return table.decompose(named_q(model, data, q, completed(model, at, params)))
    if at is not None:
        raise ValueError("at= is for q='posterior' or 'prior'; an array q needs no parameters")
    counted = _counted_rows(model, sample_weight, table)
    return table.decompose(_checked_q(q, counted, table.joint.shape[1])[counted])


def maximize_bound(
    model: Any,
    data: Any,
    params: Params | None = None,
    q: Any = "posterior",
    *,
    sample_weight: Any = None,
) -> Params:
    """The parameters that maximise the bound for `q` at `params`; arguments as in `decompose`.

    With the posterior this is one step of EM. Any other `q` needs the model's `statistics_for`,
    and may lower the likelihood.
    """
    model, data, params = bind_at(model, data, params, sample_weight)
    if isinstance(q, str) and q == "posterior":
        point = Point(model, params, data)
        if not np.isfinite(point.loglik):
            raise ValueError(f"there is no posterior where the log-likelihood is {point.loglik}")
        return point.image
    statistics_for = require(model, "statistics_for", "a q other than the posterior")
    table = JointTable(model, params, data, "maximize_bound")
    counted, n_classes = _counted_rows(model, sample_weight, table), table.joint.shape[1]
    if isinstance(q, str):
        named, q = named_q(model, data, q, params), np.zeros((len(counted), n_classes))
        q[counted] = named
    return model.m_step(params, statistics_for(_checked_q(q, counted, n_classes), params, data))


def named_q(model: Model, data: Any, name: str, at: Params) -> Array:
    """(n, K): the posterior or the prior at `at`, for the rows of a bound model."""
    if name not in ("posterior", "prior"):
        raise ValueError(f"q must be 'posterior', 'prior' or an (n, K) array, not {name!r}")
    table = JointTable(model, at, data, f"q={name!r}")
    if name == "posterior":
        if not np.isfinite(table.loglik):
            raise ValueError(f"there is no posterior where the log-likelihood is {table.loglik}")
        return table.posterior
    prior = np.exp(require(model, "log_latent", "q='prior'")(at))
    if prior.shape not in (table.joint.shape[1:], table.joint.shape):
        raise ValueError(f"log_latent must return shape {table.joint.shape[1:]}, not {prior.shape}")
    prior = np.broadcast_to(prior, table.joint.shape)
    return _checked_q(prior, np.ones(len(prior), dtype=bool), prior.shape[1], "exp(log_latent)")


def _counted_rows(model: Model, sample_weight: Any, table: JointTable) -> Array:
    """Which of the user's rows are those of `table`: binding leaves out rows of weight 0."""
    weights = getattr(model, "sample_weight", None) if sample_weight is None else sample_weight
    if weights is None or len(weights) == len(table.joint):
        return np.ones(len(table.joint), dtype=bool)
    return np.asarray(weights) > 0


def _checked_q(given: Any, counted: Array, n_classes: int, name: str = "q") -> Array:
    q = np.array(given, dtype=float)
    if q.shape != (len(counted), n_classes):
        raise ValueError(f"{name} must have shape {(len(counted), n_classes)}, not {q.shape}")
    q[~counted] = 1 / n_classes
    sums = q.sum(axis=1)
    if (faulty := ~((q >= 0).all(axis=1) & (abs(sums - 1) <= _SUM_TOLERANCE))).any():
        row = faulty.argmax()
        raise ValueError(f"row {row} of {name} is {q[row]}: it must be probabilities that sum to 1")
    return q / sums[:, None]
