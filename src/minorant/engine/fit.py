"""`em`, the front door of the engine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from minorant.engine.checkpoint import Checkpoint
from minorant.engine.decomposition import gain_splitter
from minorant.engine.fixed import holding, put_back, read_masks, require_values, with_all_passes
from minorant.engine.loop import Settings
from minorant.engine.model import Model, bind, constraints, held, project, require
from minorant.engine.progress import showing_progress
from minorant.engine.restarts import Contest
from minorant.engine.result import Result, Step
from minorant.params.errors import ConvergenceWarning, DegeneracyWarning, warn
from minorant.params.layout import first_violation
from minorant.params.trees import Params, first_not_finite, from_leaves, leaves, name_of, overlay


def em(
    model: Model,
    data: Any,
    start: Params | Sequence[Params] | None = None,
    *,
    sample_weight: Any = None,
    tol: float = 1e-10,
    max_iter: int = 10_000,
    accelerate: bool = True,
    n_init: int = 1,
    fixed: str | Iterable[Any] | Params | None = None,
    split_gains: bool = False,
    random_state: Any = 0,
    checkpoint: Any = None,
    callback: Callable[[Step], Any] | None = None,
    verbose: int | None = None,
) -> Result:
    """Fit `model` to `data` by EM.

    Parameters
    ----------
    model : any object with `e_step` and `m_step` (see `Model`), or an estimator.
    data : passed to the model as it is.
    start : parameters, or a list of them to try. `model.start` draws the others of `n_init`. A
        fitted estimator starts from its `params_` by default.
    sample_weight : how often each row counts, for a model whose `bind` takes it.
    tol : stop when the estimated log-likelihood left to gain, in total, is below this or below
        its rounding error. With 0, exactly `max_iter` steps run.
    max_iter : the most steps from each start. With 0, the start is only evaluated.
    accelerate : extrapolate where EM is slow. No accepted step lowers the likelihood.
    n_init : the number of starts.
    fixed : names of entries, or a dict of boolean masks, to hold at their values in `start`.
    split_gains : record each step's gain as `trace.delta_q` and `trace.kl`.
    random_state : a seed or a generator, for `model.start`.
    checkpoint : a file that gets each step. The same call goes on from there after a kill.
    callback : called with each accepted `Step`. If it returns True, the fit stops.
    verbose : None shows a bar on long fits at a terminal, 0 nothing, and 1 a line every 10 steps.

    Returns
    -------
    The `Result` of the best run. Any status but "converged" comes with a warning.

    Raises
    ------
    AscentError : a step lowered the likelihood. Its `result` is the last good fit.
    Interrupted : Ctrl-C, as a `KeyboardInterrupt` whose `result` is the best fit so far.
    """
    check_count("n_init", n_init)
    fitted = getattr(model, "params_", {})
    model, data = bind(model, data, sample_weight)
    split_gain = gain_splitter(model, data) if split_gains else None
    settings = Settings(tol, max_iter, accelerate, callback, split_gain)
    listed = [] if start is None else list(start) if isinstance(start, list | tuple) else [start]
    given = [overlay(fitted, _read(model, params)) for params in listed]
    given = given or ([fitted] if fitted else [])
    starts = _starts(model, data, given, n_init, generator(random_state))
    model = holding(model, read_masks(model, fixed, starts[0]))
    require_values(held(model), given[0] if given else {})
    if checkpoint is not None:
        options = {"tol": tol, "accelerate": accelerate, "n_init": n_init, "fixed": fixed}
        options |= {"split_gains": split_gains, "random_state": random_state}
        settings = replace(
            settings, checkpoint=Checkpoint(checkpoint, options, dict(enumerate(given)))
        )
    contest = Contest(model, data)
    with showing_progress(verbose), contest.keeping_best():
        for params in starts:
            if held(model) and params is not starts[0]:
                params = put_back(model, params, starts[0])
            params = project(model, params) if max_iter else params
            if contest.run(params, settings).status == "interrupted":
                break
        result = with_all_passes(contest.best(), model)
    announce(result, settings)
    return result


def _starts(
    model: Model, data: Any, given: list[Params], n_init: int, rng: np.random.Generator
) -> list[Params]:
    """The given starts, completed by the model's own where they are partial, then random ones."""
    draw: Any = getattr(model, "start", None)
    draw = draw if callable(draw) else None
    starts = [_filled(params, as_params(draw(data, rng))) if draw else params for params in given]
    for _ in range(len(given), n_init):
        draw = require(model, "start", "n_init above 1" if given else "a fit without start=")
        starts.append(as_params(draw(data, rng)))
    return [checked(model, params) for params in starts]


def _filled(given: Params, whole: Params) -> Params:
    known = leaves(whole)
    for path in leaves(given):
        if path not in known:
            names = ", ".join(map(name_of, known))
            raise ValueError(f"{name_of(path)!r} is none of the parameters: {names}")
    return overlay(whole, given)


def bind_at(
    model: Any, data: Any, params: Any, sample_weight: Any = None
) -> tuple[Model, Any, Params]:
    """`bind`, and checked parameters. A fitted estimator supplies those that are not given."""
    fitted = getattr(model, "params_", {})
    if params is None and not fitted:
        raise TypeError("params is missing, and the model is no fitted estimator")
    model, data = bind(model, data, sample_weight)
    return model, data, completed(model, params, fitted)


def completed(model: Model, given: Any, defaults: Params) -> Params:
    """Checked parameters: `defaults`, with whatever a user gave in their place."""
    return checked(model, defaults if given is None else overlay(defaults, _read(model, given)))


def _read(model: Model, given: Any) -> Params:
    return getattr(model, "read", as_params)(given)


def as_params(given: Any) -> Params:
    """A copy of parameters that a user gave, with lists and whole numbers as floats."""
    if not isinstance(given, Mapping):
        raise TypeError(f"parameters must be a dict of numbers or arrays, not {type(given)}")
    converted = {}
    for path, leaf in leaves(given).items():
        try:
            array = np.array(leaf)
            converted[path] = (array if array.dtype.kind == "f" else array.astype(float))[()]
        except (TypeError, ValueError):
            raise ValueError(f"the parameter {name_of(path)!r} is no number or array") from None
    return from_leaves(converted)


def checked(model: Model, params: Params) -> Params:
    """`params`, if they are finite and within the model's constraints."""
    if entry := first_not_finite(params):
        raise ValueError(f"the parameter {entry} is NaN or infinite")
    if violation := first_violation(params, constraints(model)):
        raise ValueError(f"the parameter {violation}")
    return params


def check_count(option: str, value: Any) -> None:
    """Refuse a `value` of that `option` unless it is a whole number, 1 or more."""
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{option} must be a whole number, 1 or more, not {value!r}")


def generator(random_state: Any) -> np.random.Generator:
    """A generator from a seed, None, a generator, or the `RandomState` of scikit-learn's users."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(random_state)


def announce(result: Result, settings: Settings) -> None:
    """Warn if the fit stopped for any reason but convergence."""
    if result.status == "degenerate":
        warn("The fit is degenerate: " + "; ".join(result.degeneracies), DegeneracyWarning)
    elif result.status == "interrupted":
        warn(f"The callback stopped the fit at step {result.n_iter}", ConvergenceWarning)
    elif result.status == "max_iter" and settings.max_iter:
        gain = np.diff(result.trace.objective)[-1]
        warn(
            f"The fit did not converge in max_iter={settings.max_iter} steps; the last one gained "
            f"{gain:.3g} in log-likelihood",
            ConvergenceWarning,
        )
