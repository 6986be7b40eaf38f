"""Refits to resampled data."""

from collections import Counter
from typing import Any

import numpy as np

from minorant.engine.loop import Settings, climb
from minorant.engine.model import held, project, require
from minorant.engine.progress import showing_progress
from minorant.engine.result import AscentError
from minorant.params.errors import ConvergenceWarning, warn
from minorant.params.trees import Array, Params, flatten, leaves, overlay


def replicates(
    model: Any, data: Any, params: Params, n_boot: int, rng: np.random.Generator, tol: float
) -> tuple[Array, dict[str, int]]:
    """The entries (refits, entries) of each sound refit, and a count of the others by cause."""
    resample = require(model, "resample", 'kind="bootstrap"')
    align = getattr(model, "align", lambda fitted, reference: fitted)
    start, sound, failures = project(model, params), [], Counter[str]()
    judge = getattr(model, "degeneracies", None) or (lambda *_: ())
    is_regular = not judge(params, model.e_step(params, data)[0], data)  # else no refit would be
    with showing_progress() as progress:
        for done in range(n_boot):
            progress.count("Bootstrap", done, n_boot)
            sample = resample(data, rng)
            try:
                fit = climb(model, sample, start, Settings(tol))
            except (AscentError, ArithmeticError, ValueError) as error:
                failures[type(error).__name__] += 1
                continue
            if not fit.converged or (is_regular and judge(fit.params, fit.stats, sample)):
                failures["degenerate" if fit.converged else fit.status] += 1
                continue
            aligned = _keeping_held(model, align(fit.params, params), fit.params)
            sound.append(flatten(overlay(params, aligned)))
    if failures:
        causes = ", ".join(f"{cause}: {count}" for cause, count in failures.items())
        message = f"{failures.total()} of {n_boot} bootstrap refits failed ({causes})"
        if len(sound) < 2:
            raise ValueError(message)
        warn(f"{message}. The errors rest on the others, and may be too small", ConvergenceWarning)
    return np.array(sound), dict(failures)


def _keeping_held(model: Any, aligned: Params, fitted: Params) -> Params:
    """Classes that differ in a fixed entry cannot swap labels."""
    before, after = leaves(fitted), leaves(aligned)
    masks = leaves(held(model)).items()
    return fitted if any((mask & (before[p] != after[p])).any() for p, mask in masks) else aligned
