"""`check_model`: which step of a model is wrong."""

from functools import partial
from typing import Any

import numpy as np

from minorant.engine.decomposition import JointTable
from minorant.engine.fit import bind_at, check_count
from minorant.engine.loop import Settings, climb
from minorant.engine.model import Model, constraints, log_prior, project
from minorant.engine.moves import unit_sums
from minorant.engine.point import Evaluator, Point
from minorant.engine.result import AscentError
from minorant.engine.stationarity import acts_as_probabilities, find_rise, safely
from minorant.engine.stopping import rounding
from minorant.engine.watch import Watch, first_nan
from minorant.params.errors import ConvergenceWarning, warn
from minorant.params.layout import first_violation
from minorant.params.trees import Params, first_not_finite, from_leaves, leaves, name_of, tree_map

_WATCHED_STEPS = 10
_OR_E_STEP = (
    " If its formulas are right, the statistics that e_step returns do not belong to its "
    "log-likelihood; with expected_loglik or log_joint, the check can tell which."
)


class ModelError(ValueError):
    """A model breaks the rules of EM. `step` names the method at fault."""

    def __init__(self, step: str, message: str) -> None:
        super().__init__(step, message)
        self.step = step

    def __str__(self) -> str:
        title = {"e_step": "The E-step (e_step)", "m_step": "The M-step (m_step)"}
        return f"{title.get(self.step, self.step)} {self.args[1]}"


def check_model(
    model: Any,
    data: Any,
    params: Params | None = None,
    *,
    sample_weight: Any = None,
    max_iter: int = 10_000,
) -> None:
    """Run EM from `params`, and raise a `ModelError` that names the first faulty step.

    The first steps are examined one by one, and then the point at which EM ends. Only `e_step`
    and `m_step` are needed; each optional method is tested against them. An M-step may just raise
    Q, provided that it stops only at a maximum. It returns nothing.

    Parameters
    ----------
    model, data, sample_weight : as in `em`.
    params : the start; a fitted estimator's `params_` by default.
    max_iter : the most steps. If EM needs more, a warning says that its limit is unchecked.
    """
    check_count("max_iter", max_iter)
    bound, bound_data, params = bind_at(model, data, params, sample_weight)
    checker = _Checker(bound, bound_data, data)
    limit = checker.run(project(bound, params), max_iter)
    if limit is None:
        message = f"EM did not converge in max_iter={max_iter} steps, so its limit is unchecked"
        warn(message, ConvergenceWarning)
        return
    # A faulty update can starve its own class, and then leaves no trace at the limit.
    for relabelled in checker.relabellings(limit):
        checker.run(Point(bound, relabelled, bound_data).image, max_iter)


class _Checker:
    def __init__(self, model: Model, data: Any, users_data: Any) -> None:
        self._model, self._data, self._users_data = model, data, users_data
        self._expected = getattr(model, "expected_loglik", None)
        self._may_overshoot = getattr(model, "halve_step", None) is not None
        self._has_joint = getattr(model, "log_joint", None) is not None
        self._objective_name = "log-" + (
            "posterior" if getattr(model, "log_prior", None) else "likelihood"
        )

    def run(self, params: Params, max_iter: int) -> Params | None:
        """Examine EM from `params`, and return its limit if it reaches one."""
        for number in range(1, min(_WATCHED_STEPS, max_iter) + 1):
            params = self._step(params, number)
        try:
            result = climb(self._model, self._data, params, Settings(max_iter=max_iter))
        except AscentError as error:
            self._step(error.result.params, _WATCHED_STEPS + error.result.n_iter + 1)
            raise ModelError("m_step", f"fails on the way to the maximum. {error}") from None
        self._step(result.params, _WATCHED_STEPS + result.n_iter + 1)
        if not result.converged:
            return None
        self._fixed_point(result.params)
        return result.params

    def relabellings(self, params: Params) -> list[Params]:
        """If a class has vanished, the same fit with its classes in other places."""
        vectors = [np.asarray(leaf) for leaf in leaves(params).values() if np.ndim(leaf) == 1]
        size = next((len(v) for v in vectors if v.size and 0 <= v.min() < 1e-6 * v.max()), 0)

        def rolled(leaf: Any, shift: int) -> Any:
            return np.roll(leaf, shift, axis=0) if np.shape(leaf)[:1] == (size,) else leaf

        height = self._objective(params)
        others = [tree_map(partial(rolled, shift=shift), params) for shift in range(1, size)]
        return [at for at in others if abs(safely(self._objective, at) - height) < 1e-6]

    def _step(self, params: Params, number: int) -> Params:
        """Examine the step from `params`, and return where it leads."""
        here = self._e_step(params, number)
        image = self._m_step(here, number)
        if self._may_overshoot:
            image = Evaluator(self._model, self._data).step_from(here).params
        noise = self._noise(here)
        if self._has_joint:
            self._joint(here, noise)
        if self._expected:
            self._expected_loglik(here, image, noise)
            if getattr(self._model, "expected_gradient", None):
                self._expected_gradient(here, image, noise)
        self._ascent(here, image, noise, number)
        return image

    def _noise(self, point: Point) -> float:
        measured = Evaluator(self._model, self._data).noise(point)
        return max(10 * measured, 1e4 * rounding(point.objective))

    def _objective(self, params: Params) -> float:
        return Point(self._model, params, self._data).objective

    def _q_gain(self, here: Point, params: Params) -> float | None:
        """The rise in Q plus the log-prior from `here`; None if the model gives no Q."""
        prior = log_prior(self._model, params) - log_prior(self._model, here.params)
        if self._expected:
            before = self._expected(here.params, here.stats)
            return self._expected(params, here.stats) - before + prior
        if self._has_joint:
            old, new = self._table(here.params), self._table(params)
            return new.decompose(old.posterior).bound - old.loglik + prior
        return None

    def _table(self, params: Params) -> JointTable:
        return JointTable(self._model, params, self._data, "check_model")

    def _e_step(self, params: Params, number: int) -> Point:
        watch = Watch(params=params, data=self._users_data)
        try:
            with np.errstate(all="ignore"):
                here = Point(self._model, params, self._data)
        except (TypeError, ValueError) as error:
            raise ModelError("e_step", f"fails at step {number}: {error}") from error
        if place := watch.first_change():
            raise ModelError("e_step", f"mutates its input {place}: change a copy instead")
        if not np.isfinite(here.loglik):
            raise ModelError("e_step", f"gives the log-likelihood {here.loglik} at {params}")
        if not np.isfinite(here.objective):
            raise ModelError("log_prior", f"is {log_prior(self._model, params)} at {params}")
        again = Point(self._model, params, self._data)
        if abs(again.loglik - here.loglik) > 1e4 * rounding(here.loglik):
            raise ModelError("e_step", "is not deterministic: two calls give two log-likelihoods")
        return here

    def _m_step(self, here: Point, number: int) -> Params:
        watch = Watch(params=here.params, stats=here.stats, data=self._users_data)
        try:
            with np.errstate(all="ignore"):
                image = tree_map(lambda leaf: np.array(leaf)[()], here.image)
                again = self._model.m_step(here.params, here.stats)  # not from a copy
        except (TypeError, ValueError) as error:
            raise ModelError("m_step", f"fails at step {number}: {error}") from error
        if place := watch.first_change():
            raise ModelError("m_step", f"mutates its input {place}: change a copy instead")
        before, after = leaves(here.params), leaves(image)
        for path in before | after:
            shapes = [np.shape(tree[path]) if path in tree else None for tree in (before, after)]
            if shapes[0] != shapes[1]:
                change = f"from {shapes[0]} to {shapes[1]}"
                raise ModelError("m_step", f"changes the shape of {name_of(path)!r} {change}")
        if entry := first_not_finite(image):
            if place := first_nan(here.stats):
                raise ModelError("e_step", f"returns NaN in {place} at step {number}")
            raise ModelError("m_step", f"makes {entry} NaN or infinite at step {number}")
        if violation := first_violation(image, constraints(self._model)):
            raise ModelError("m_step", f"breaks a constraint at step {number}: {violation}")
        if not _agree(image, again):
            raise ModelError("m_step", "is not deterministic: two calls give two results")
        if not _agree(image, Point(self._model, here.params, self._data).image):
            raise ModelError("e_step", "is not deterministic: two calls give two sets of stats")
        for path, value in after.items():
            is_probabilities = acts_as_probabilities(self._objective, image, path)
            if is_probabilities and not unit_sums(value):
                raise ModelError(
                    "m_step",
                    f"returns {name_of(path)!r} with the sum {value.sum(axis=-1).flat[0]:.10g}, "
                    "but the likelihood uses it as probabilities, which must sum to 1",
                )
        return image

    def _joint(self, here: Point, noise: float) -> None:
        implied = self._table(here.params).loglik
        if not abs(implied - here.loglik) <= 10 * noise:
            raise ModelError(
                "e_step",
                f"gives the log-likelihood {here.loglik:.10g}, but log_joint implies "
                f"{implied:.10g}. Both need the same constants, and row_weights if rows have any",
            )
        if log_latent := getattr(self._model, "log_latent", None):
            with np.errstate(all="ignore"):
                totals = np.ravel(np.exp(log_latent(here.params)).sum(axis=-1))
            if not (abs(totals - 1) < 1e-6).all():
                raise ModelError("log_latent", f"gives probabilities that sum to {totals[0]:.10g}")

    def _expected_loglik(self, here: Point, image: Params, noise: float) -> None:
        """Q must touch L from below, so in either direction L gains at least what Q does.

        The Q of a Newton step is a local model, which is right only to first order.
        """
        for t in (1e-4, -1e-4) if self._may_overshoot else (0.1, -0.1, 0.01, -0.01):
            params = _between(here.params, image, t)
            in_q = safely(lambda at: self._q_gain(here, at) or 0.0, params)
            in_l = safely(self._objective, params) - here.objective
            if in_q - in_l > 10 * noise + 1e-3 * abs(in_l):
                raise ModelError(
                    "e_step",
                    f"and expected_loglik disagree: a move that adds {in_q:.4g} to Q adds only "
                    f"{in_l:.4g} to the {self._objective_name}. The statistics are not the "
                    "posterior's expectations, or one of the two functions is wrong",
                )

    def _expected_gradient(self, here: Point, image: Params, noise: float) -> None:
        model: Any = self._model
        values = leaves(here.params)
        gradient = leaves(model.expected_gradient(here.params, here.stats))
        ahead, behind = (leaves(_between(here.params, image, t)) for t in (1e-3, -1e-3))
        for path in values:
            if path not in gradient or np.shape(gradient[path]) != np.shape(values[path]):
                raise ModelError("expected_gradient", f"has no entry shaped like {name_of(path)!r}")
            up, down = (
                safely(
                    lambda at: model.expected_loglik(at, here.stats),
                    from_leaves(values | {path: side[path]}),
                )
                - model.expected_loglik(here.params, here.stats)
                for side in (ahead, behind)
            )
            terms = gradient[path] * (ahead[path] - behind[path])
            slack = noise + abs(up + down) + 1e-3 * np.sum(abs(terms))
            if abs(np.sum(terms) - (up - down)) > slack or np.isnan(terms).any():
                raise ModelError(
                    "expected_gradient",
                    f"is wrong in {name_of(path)!r}: it predicts a change of {np.sum(terms):.4g} "
                    f"in expected_loglik, which changes by {up - down:.4g}",
                )

    def _ascent(self, here: Point, image: Params, noise: float, number: int) -> None:
        gain = safely(self._objective, image) - here.objective
        if not np.isfinite(gain):
            event = f"the {self._objective_name} is {gain}: {image}"
            raise ModelError("m_step", f"returns parameters at step {number} at which {event}")
        q_gain = self._q_gain(here, image)
        if q_gain is not None and q_gain < -10 * noise:
            raise ModelError("m_step", f"lowers Q by {-q_gain:.3g} at step {number}")
        if gain < -noise:
            fall = f"the {self._objective_name} falls by {-gain:.3g} at step {number}."
            if q_gain is not None and q_gain > gain + noise:
                raise ModelError("e_step", f"does not match Q, which does not fall while {fall}")
            hint = _OR_E_STEP * (q_gain is None)
            raise ModelError("m_step", f"does not raise Q: {fall}{hint}")

    def _fixed_point(self, params: Params) -> None:
        point = Point(self._model, params, self._data)
        judge = getattr(self._model, "degeneracies", None)
        if judge and judge(params, point.stats, self._data):
            return  # the likelihood has no maximum there
        rise = find_rise(self._model, self._data, point, self._objective, self._noise(point) / 100)
        if rise is None:
            return
        event = (
            f"EM stops where the gradient is not 0, and moving {rise.name!r} raises the "
            f"{self._objective_name} by {rise.gain:.3g}."
        )
        q_gain = self._q_gain(point, _between(params, rise.params, 1e-3))
        if q_gain is not None and q_gain < 1e-4 * rise.gain:
            raise ModelError("e_step", f"gives a Q that does not touch the likelihood: {event}")
        raise ModelError("m_step", f"does not maximise Q: {event}{_OR_E_STEP * (q_gain is None)}")


def _between(start: Params, end: Params, t: float) -> Params:
    return tree_map(lambda a, b: a + t * (b - a), start, end)


def _agree(first: Params, second: Params) -> bool:
    theirs = leaves(second)
    return all(
        np.allclose(value, theirs[path], rtol=0, atol=1e-9 * np.max(abs(value), initial=0))
        for path, value in leaves(first).items()
    )
