"""What the engine asks of a model."""

import inspect
from collections.abc import Callable
from copy import copy
from typing import Any, Protocol

from minorant.params.layout import Layout
from minorant.params.trees import Params, tree_map


class Model(Protocol):
    """Any object with these two methods. Neither may change its arguments.

    These members are optional; a feature that needs one names it when it is absent.

    - `constraints`: a tree of `Constraint`, laid out like the parameters.
    - `start(data, rng) -> params`: a random start.
    - `log_prior(params) -> float`: makes the fit a MAP fit. `m_step` then raises Q + log_prior.
    - `expected_loglik(params, stats) -> float`: Q, up to terms that do not depend on `params`.
    - `expected_gradient(params, stats) -> tree`: the gradient of Q in each entry of `params`.
    - `log_joint(params, data) -> (n, K)`: log p(row, z = k), and `log_latent(params) -> (K,)`.
    - `statistics_for(q, params, data) -> stats`: the E-step's, were `q` (n, K) the posterior.
    - `row_loglik(params, data) -> (n,)`, unweighted, and `row_weights(data) -> (n,)`. Where n is
      large, `mean_weight(data) -> float` spares `infer` that array.
    - `resample(data, rng) -> data`: a bootstrap sample.
    - `align(params, reference) -> params`: relabel the latent classes to match `reference`.
    - `project(params) -> params`: the nearest parameters that `m_step` could return, where it
      keeps to more than `constraints` declares. `e_step` must not warn on them.
    - `halve_step(params, stats, moved, moved_stats) -> params | None`: for an M-step that may
      overshoot, as Newton's does. It is shown each step with the E-steps at both ends, and returns
      a shorter one if the likelihood fell, or None. A fall that halving does not cure is an error.
    - `degeneracies(params, stats, data) -> list[str]`: why a maximum is not to be trusted.
    - `divergences(params, stats, data) -> list[str]`: why the supremum lies at infinity, as under
      separation. Such a fit is degenerate too, but does not lose to a lower maximum.
    - `unidentified(params, masks) -> (entries,)`: those that no data could determine, beside what
      `infer` finds for itself.
    - `m_step_is_numerical`: if true, `fixed=` climbs Q directly and skips the free M-step.
    - `additive`: if true, the statistics and log-likelihood of rows are the sums over any parts of
      them, so `data` may be a scan, a large map or a Dask collection. `e_step` then gets chunks.
    - `read(given) -> params`: some or all of the parameters, from the forms that users give.
    - `synonyms`: a dict from names of entries to second names, which `fixed=` takes too.
    - `bind(data) -> (model, data)`: work that is done once, before the first step. If it also
      takes `sample_weight`, so do `em` and the other functions. Rows of weight 0 are then left out
      of every result by row, but `q` still has a row for each.
    """

    def e_step(self, params: Params, data: Any) -> tuple[Any, float]:
        """The statistics that the M-step needs, and the log-likelihood at `params`."""

    def m_step(self, params: Params, stats: Any) -> Params:
        """Parameters that raise Q(· | params)."""


def bind(model: Any, data: Any, sample_weight: Any = None) -> tuple[Model, Any]:
    """The model and the data, ready for steps."""
    if getattr(model, "additive", False):
        from minorant.data.large.opening import is_large
        from minorant.engine.additive import Additive, Chunks

        if is_large(data):
            return Additive(model), Chunks(model, data, sample_weight, _bind)
    return _bind(model, data, sample_weight)


def _bind(model: Any, data: Any, sample_weight: Any) -> tuple[Model, Any]:
    if sample_weight is not None:
        binder = require(model, "bind", "sample_weight=")
        if "sample_weight" not in inspect.signature(binder).parameters:
            raise TypeError("sample_weight= needs a model whose method bind takes sample_weight")
        model, data = binder(data, sample_weight=sample_weight)
    elif hasattr(model, "bind"):
        model, data = model.bind(data)
    for step in "e_step", "m_step":
        require(model, step, "EM")
    return model, data


def require(model: Any, method: str, feature: str) -> Callable[..., Any]:
    """The model's optional `method`, or an error that names it."""
    found = getattr(model, method, None)
    if found is None:
        raise TypeError(f"{feature} needs the method {method}, which the model lacks")
    return found


def m_step(model: Model, params: Params, stats: Any) -> Params:
    """The model's M-step from a copy of `params`, so that one that works in place does no harm."""
    return model.m_step(tree_map(copy, params), stats)


def constraints(model: Any) -> Params:
    """The declared constraints, which may be none."""
    return getattr(model, "constraints", None) or {}


def held(model: Any) -> Params:
    """The masks of the entries that `fixed=` holds."""
    return getattr(model, "held_entries", {})


def layout(model: Any, at: Params, hold_boundary: bool = False) -> Layout:
    """The free coordinates around `at`, under the model's constraints and fixed entries."""
    return Layout(at, constraints(model), held(model), hold_boundary)


def log_prior(model: Any, params: Params) -> float:
    """0 for a model with no prior."""
    prior = getattr(model, "log_prior", None)
    return 0.0 if prior is None else float(prior(params))


def project(model: Any, params: Params) -> Params:
    """The nearest parameters that the M-step could return."""
    nearest = getattr(model, "project", None)
    return params if nearest is None else nearest(params)
