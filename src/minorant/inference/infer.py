"""`infer`: standard errors and intervals for any model."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from minorant.engine.fit import bind_at, generator
from minorant.engine.fixed import climbs_likelihood, holding, read_masks
from minorant.engine.loop import Settings, climb
from minorant.engine.model import held, project
from minorant.engine.point import Point
from minorant.engine.progress import showing_progress
from minorant.engine.result import Result
from minorant.engine.stationarity import evident_constraints
from minorant.inference.bootstrap import replicates
from minorant.inference.boundary import emptied, has_vanishing_scale, on_boundary
from minorant.inference.estimates import Inference, entry_names
from minorant.inference.information import (
    Information,
    UnexplainedSlope,
    convergence_rate,
    information,
    listing,
)
from minorant.inference.sandwich import sampling_weights, score_variance
from minorant.inference.surface import Surface
from minorant.params.constraints import Shares
from minorant.params.errors import ConvergenceWarning, IdentifiabilityWarning, warn
from minorant.params.layout import Layout
from minorant.params.trees import Params, flatten, from_leaves, leaves, overlay

_KINDS = ("observed", "sandwich", "bootstrap")
_NEAR_MAXIMUM = 0.01  # of log-likelihood, which is a seventh of a standard error
_POLISH_TOL, _POLISH_STEPS = 1e-12, 200
_REFIT_TOL = 1e-6


def infer(
    model: Any,
    data: Any,
    params: Params | Result | None = None,
    kind: str = "observed",
    *,
    sample_weight: Any = None,
    fixed: str | Iterable[Any] | Params | None = None,
    n_boot: int = 200,
    random_state: Any = 0,
    verbose: int | None = None,
) -> Inference:
    """Standard errors, intervals and EM's rate of convergence at a fit; see `Inference`.

    Parameters
    ----------
    model : a model as `em` takes it, or a fitted estimator.
    data : the data of the fit.
    params : the fitted parameters, or the `Result` that holds them. An estimator has its own.
    kind : "observed" inverts the observed information, and counts weights as repeated rows.
        "sandwich" needs `row_loglik`, takes weights as sampling weights, and holds for a wrong
        model too. "bootstrap" needs `resample`, and refits `n_boot` times from `params`.
    sample_weight, fixed : those of the fit, as in `em`.
    random_state : a seed or a generator, for the bootstrap.
    verbose : as in `em`.

    Returns
    -------
    An `Inference`, with `se`, `cov`, `confint()`, `table` and `rate`.

    Warns
    -----
    IdentifiabilityWarning : some entries lie on a boundary or are not identified.
    ConvergenceWarning : `params` is not a maximum, or bootstrap refits failed.
    """
    if kind not in _KINDS:
        raise ValueError(f"kind must be one of {', '.join(map(repr, _KINDS))}, not {kind!r}")
    if not isinstance(n_boot, Integral) or n_boot < 2:
        raise ValueError(f"n_boot must be a whole number, 2 or more, not {n_boot!r}")
    given = params.params if isinstance(params, Result) else params
    model, data, params = bind_at(model, data, given, sample_weight)
    model = holding(model, read_masks(model, fixed, params))
    with showing_progress(verbose):
        inference = _infer(model, data, params, kind, n_boot, generator(random_state))
    _announce(inference)
    return inference


def _infer(
    model: Any, data: Any, params: Params, kind: str, n_boot: int, rng: np.random.Generator
) -> Inference:
    given = Point(model, params, data)
    if not np.isfinite(given.objective):
        raise ValueError(f"the log-likelihood at params is {given.objective}")
    weights = sampling_weights(model, data, given) if kind == "sandwich" else None
    unit = _unit(model, data) if weights is None else float(weights[weights > 0].mean())
    point, gain, is_fixed_point = _polished(model, data, given, unit)
    declared = evident_constraints(model, data, point)
    bounded = on_boundary(model, data, point, declared, unit)
    if is_fixed_point and (cleared := emptied(model, point.params, declared, bounded)):
        there = Point(model, cleared, data)
        if there.objective > point.objective - _NEAR_MAXIMUM * unit:
            point, _, is_fixed_point = _polished(model, data, there, unit)
    layout = Layout(point.params, declared, _either(held(model), bounded))
    vanishing = has_vanishing_scale(declared, bounded)
    surface = Surface(model, data, point, layout, unit, doubt_q=vanishing)
    if vanishing and not surface.uses_q:
        is_fixed_point = False  # beside a variance of 0, EM may only have stalled
    try:
        found = information(surface, entry_names(params), is_fixed_point)
        rate = np.nan if climbs_likelihood(model) else convergence_rate(surface)
    except UnexplainedSlope:
        if kind != "bootstrap":
            raise
        # Refits keep whatever the M-step keeps, so they need no declaration.
        nowhere = np.zeros(len(surface.jacobian), dtype=bool)
        found, rate = Information(np.empty((0, 0)), 0.0, nowhere, nowhere, nowhere), np.nan
    if hasattr(model, "unidentified"):
        found = found._replace(flat=found.flat | model.unidentified(params, held(model)))
    _warn_off_maximum(max(gain, found.gain_left), found)

    refits, failures = None, dict[str, int]()
    if kind == "bootstrap":
        refits, failures = replicates(model, data, params, n_boot, rng, _REFIT_TOL * unit)
        cov = np.atleast_2d(np.cov(refits - refits[0], rowvar=False))
    elif weights is None:
        cov = surface.jacobian @ found.inverse @ surface.jacobian.T / unit
    else:
        bread = surface.jacobian @ found.inverse
        cov = bread @ score_variance(surface, weights) @ bread.T
    boundary = flatten(bounded).astype(bool) | found.pinned
    reported = [
        np.full(np.size(v), isinstance(layout.constraints[p], Shares))
        for p, v in leaves(params).items()
    ]
    invalid = boundary | found.flat | found.rising | np.concatenate(reported)
    cov = np.where(invalid | invalid[:, None], np.nan, (cov + cov.T) / 2)
    return Inference(
        params, declared, kind, cov, rate, boundary, found.flat & ~boundary, refits, failures
    )


def _unit(model: Any, data: Any) -> float:
    """The weight of one observation, against which a change of log-likelihood is large or small."""
    if hasattr(model, "mean_weight"):
        return min(model.mean_weight(data), 1.0)
    if not hasattr(model, "row_weights"):
        return 1.0
    weights = np.asarray(model.row_weights(data))
    return min(float(weights.sum() / np.count_nonzero(weights)), 1.0)


def _polished(model: Any, data: Any, given: Point, unit: float) -> tuple[Point, float, bool]:
    """The maximum beside `given`, the gain up to it, and whether EM stays there.

    The slope that a fit leaves would give a flat ridge some curvature, and hide a boundary. If the
    maximum is not close, this is `given` itself.
    """
    settings = Settings(_POLISH_TOL * unit, _POLISH_STEPS)
    fit = climb(model, data, project(model, given.params), settings)
    gain = (fit.objective - given.objective) / unit
    if gain > _NEAR_MAXIMUM:
        return given, gain, False
    return Point(model, overlay(given.params, fit.params), data), gain, fit.status != "max_iter"


def _either(masks: Params, others: Params) -> Params:
    ours = leaves(masks)
    return from_leaves(ours | {p: ours.get(p, False) | mask for p, mask in leaves(others).items()})


def _warn_off_maximum(gain: float, found: Information) -> None:
    if gain > _NEAR_MAXIMUM:
        cause = f"about {gain:.3g} of log-likelihood is left to gain"
    elif found.rising.any():
        cause = "they are a saddle point"
    else:
        return
    warn(
        f"The parameters are not at a maximum, so their errors are not valid: {cause}. Fit to "
        "convergence, and give infer the data, the weights and the fixed= of that fit",
        ConvergenceWarning,
    )


def _announce(inference: Inference) -> None:
    if names := inference.boundary:
        warn(
            f"On the boundary, with no standard error: {listing(names)}. The other errors take "
            "these as known",
            IdentifiabilityWarning,
        )
    if names := inference.unidentified:
        warn(f"Not identified, with no standard error: {listing(names)}", IdentifiabilityWarning)
