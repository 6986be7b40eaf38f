"""The work of `--report`: standard errors and plots for the page."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from minorant import __version__
from minorant.cli.fitting import Fitted
from minorant.data.table import Table
from minorant.estimators.plotting import Portrait, class_word
from minorant.inference.estimates import Inference
from minorant.params.errors import ConvergenceWarning
from minorant.params.trees import Array, flatten, unflatten
from minorant.report.page import Page, picture, render_page
from minorant.report.plots import LEAST_CLIMB
from minorant.report.selection import selection_table

# The information takes two passes for each parameter, and a pass costs rows × parameters.
_MAX_PARAMETERS, _MAX_WORK = 600, 2e10
_STEP = 1e-4  # of a standard error
_SHOWN_MODELS = 10
_CAPTIONS = {
    "states": "The likeliest sequence of states.",
    "regression": "The mean response in each {word}, with any other predictors at typical values.",
    "ellipses": "Where each {word} lies in {names}. Rows are marked by their likeliest {word}.",
    "density": "The distribution of {names}, and each {word}'s part in it.",
    "profile": "Each {word}'s profile, column by column.",
}


def report(fitted: Fitted, source: str) -> str:
    data, model, selection = fitted.dataset, fitted.model, fitted.selection
    shown = (
        data.table
        if isinstance(data.table, Table)
        else replace(data.table.preview, row_numbers=None)
    )
    portrait, word = Portrait(model, shown, data.time), class_word(model)

    views, pictures = list(portrait.views()), []
    narrow = [view for view in views if view[0] != "states"]
    for kind, labels in views:
        caption = _CAPTIONS[kind].format(word=word, names=" and ".join(labels or ()))
        is_wide = kind == "states" or (len(narrow) % 2 == 1 and (kind, labels) == narrow[0])
        try:
            pictures.append(picture(caption, partial(portrait.draw, kind, labels), is_wide))
        except ValueError as error:  # which must not cost the user a long fit
            fitted.voice.note(f"The report leaves out a plot: {error}")
    choice = criterion = None
    if selection:
        choice = selection_table(selection.records, selection.criterion, _SHOWN_MODELS)
        caption = "The models that were tried. Degenerate fits are left out."
        criterion = picture(caption, selection.plot, is_wide=True)
    errors, description = _errors(fitted), fitted.description
    trace = None
    if np.ptp(model.result_.trace.objective) >= LEAST_CLIMB:  # else the search had done the work
        caption = "The last run, from the best point that the search found."
        trace = picture(caption, partial(portrait.draw, "trace", None))
    name = "standard input" if source == "-" else Path(source).name
    page = Page(
        source=name,
        description=description,
        class_word=word,
        columns=fitted.roles,
        errors=errors,
        pictures=pictures,
        choice=choice,
        criterion_picture=criterion,
        trace_picture=trace,
        notices=_once_each([*fitted.voice.notices, *description.notices]),
        version=__version__,
    )
    return render_page(page)


def _once_each(notices: Sequence[str]) -> list[str]:
    """As sentences. A warning may repeat a notice of the summary, with advice added."""
    kept: list[str] = []
    for notice in (notice.rstrip(".") for notice in notices):
        if not any(notice.casefold() in other.casefold() for other in kept):
            kept.append(f"{notice[0].upper()}{notice[1:]}.")
    return kept


def _errors(fitted: Fitted) -> Array | None:
    model, table = fitted.model, fitted.dataset.table
    size = model.n_parameters_
    if not model.converged_:
        cause = "the fit is no regular maximum"
    elif size > _MAX_PARAMETERS or table.n_rows * size**2 > _MAX_WORK:
        cause = "they would take long. In Python, the saved model's infer() gives them"
    else:
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                errors = line_errors(model, model.infer(table))
        except (ArithmeticError, TypeError, ValueError) as error:
            cause = str(error)
        else:
            for warning in caught:  # those about single entries show as gaps in the table
                if warning.category is ConvergenceWarning:
                    fitted.voice.note(warning.message)
            return errors
    fitted.voice.note(f"The report has no standard errors: {cause}")
    return None


def line_errors(model: Any, inference: Inference) -> Array:
    """(1 + lines, K): the errors of the weights and the summary's lines, by the delta method."""
    moved, entries = copy.copy(model), flatten(model.params_)

    def lines_at(values: Array) -> Array:
        moved.params_ = unflatten(values, inference.params)
        description = moved._describe()
        return np.array([description.weights, *(line.values for line in description.lines)])

    centre, errors = lines_at(entries), flatten(inference.se)
    free, unknown = np.flatnonzero(errors > 0), np.isnan(errors)
    slopes = np.zeros((*centre.shape, len(free)))
    for column, i in enumerate(free):
        step = _STEP * errors[i] * (np.arange(len(entries)) == i)
        slopes[..., column] = (lines_at(entries + step) - lines_at(entries - step)) / (2 * step[i])
    variances = ((slopes @ inference.cov[np.ix_(free, free)]) * slopes).sum(axis=-1)
    nudges = unknown * np.random.default_rng(0).uniform(1e-7, 2e-7, len(entries))
    rests_on_unknown = lines_at(entries + nudges * (abs(entries) + (entries == 0))) != centre
    return np.where(rests_on_unknown, np.nan, np.sqrt(np.maximum(variances, 0)))
