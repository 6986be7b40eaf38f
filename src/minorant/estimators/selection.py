"""`select`: choosing the number of components, and any other option, by a criterion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from minorant.data.source import Source
from minorant.data.threads import one_blas_thread
from minorant.engine.fit import check_count, generator
from minorant.engine.progress import Progress, showing_progress
from minorant.estimators.base import Estimator, warn_of_fractional_weights
from minorant.estimators.grid import Cell, Grid, cells_of, data_for
from minorant.inference import criteria
from minorant.report.selection import plot_criterion, summarize_selection
from minorant.report.summary import Text

if TYPE_CHECKING:
    import pandas as pd

_CRITERIA = ("bic", "icl", "aic", "heldout")


@dataclass(frozen=True)
class Selection:
    """`best` is the chosen fit. `fits` go with the rows of `table`; None where one failed."""

    best: Any
    criterion: str
    records: list[dict[str, Any]]
    fits: list[Any]

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each cell: the best first, and regular fits before degenerate or failed."""
        import pandas as pd

        return pd.DataFrame(self.records)

    def summary(self, n_shown: int = 10) -> Text:
        """The choice, and the best `n_shown` rows of `table`, as text."""
        return summarize_selection(self.records, self.criterion, n_shown)

    def plot(self, ax: Any = None) -> Any:
        """The criterion against K, with a line for each choice of the other options."""
        return plot_criterion(self.records, self.criterion, ax)

    def __repr__(self) -> str:
        return str(self.summary())


def select(
    estimator: Estimator,
    X: Any,
    *,
    criterion: str = "bic",
    sample_weight: Any = None,
    lengths: Any = None,
    groups: Any = None,
    n_searched: int = 10,
    n_folds: int = 5,
    **grid: Any,
) -> Selection:
    """Fit `estimator` with every combination of the options in `grid`, and choose one.

    Parameters
    ----------
    estimator : gives the options that are not in `grid`. It is not changed.
    X, sample_weight : as in its `fit`.
    criterion : "bic", "icl", "aic", or "heldout": −2 × the log-likelihood of rows left out of the
        fit, over `n_folds` folds. Lower is better, and a regular fit beats a degenerate one.
    lengths, groups : divide the rows into sequences, for a model of those. Folds keep them whole.
    n_searched : every cell gets a brief search, seeded by its neighbours' fits. So many of the
        best cells then get the estimator's full search.
    grid : lists of values for the estimator's options. `n_components` is 1 to 9 unless given, and
        `covariance_type="all"` stands for all the structures.

    Returns
    -------
    A `Selection`, with the `best` fit and a `table` of all.
    """
    if not isinstance(estimator, Estimator):
        raise TypeError(f"select takes one of minorant's estimators, not {estimator!r}")
    if (criterion := str(criterion).lower()) not in _CRITERIA:
        raise ValueError(f"criterion must be one of {_CRITERIA}, not {criterion!r}")
    check_count("n_searched", n_searched)
    estimator._refuse_checkpoint("select")
    table = data_for(estimator, X, sample_weight, grid, lengths, groups)
    cells = cells_of(estimator, {"n_components": range(1, 10)} | grid, table)

    def fitted_grid(cells: list[Cell], rows: Source, progress: Progress, task: str) -> Grid:
        name = "aic" if criterion == "heldout" else criterion  # which it tends to, in large samples
        fitted = Grid(estimator, cells, lambda fit: _figures(fit, rows)[name], n_searched)
        fitted.fit(rows, progress, task)
        return fitted

    with one_blas_thread(), showing_progress(estimator.verbose) as progress:
        whole = fitted_grid(cells, table, progress, "Selecting")
        if not whole.ranked():
            raise ValueError(whole.cells[0].reason)
        records = [_record(cell, table) for cell in whole.cells]
        if criterion == "heldout":
            folds = _folds(table, n_folds, generator(estimator.random_state))
            for i, (training, held_out) in enumerate(folds):
                fold = fitted_grid(whole.cells, training, progress, f"Fold {i + 1} of {n_folds}")
                for record, cell in zip(records, fold.cells, strict=True):
                    _add_held_out(record, cell, held_out, table.unit_weight)
        else:
            warn_of_fractional_weights(table)

    def rank(i: int) -> tuple[bool, bool, float]:
        score = records[i][criterion]
        return math.isnan(score), not whole.cells[i].is_regular, score

    order = sorted(range(len(records)), key=rank)
    if math.isnan(records[order[0]][criterion]):
        raise ValueError(f"no model could be scored: {records[order[0]]['reason']}")
    fits = [whole.cells[i].fit for i in order]
    fits[0]._announce()
    return Selection(fits[0], criterion, [records[i] for i in order], fits)


def _figures(fit: Any, table: Source) -> dict[str, float]:
    loglik, n_parameters, n_rows = fit.loglik_, fit.n_parameters_, fit.n_rows_
    classes = fit._classes_on(table)
    return {
        "loglik": loglik,
        "n_parameters": n_parameters,
        "bic": criteria.bic(loglik, n_parameters, n_rows),
        "icl": criteria.icl(loglik, n_parameters, n_rows, classes.doubt),
        "aic": criteria.aic(loglik, n_parameters),
        "relative_entropy": criteria.relative_entropy(classes.entropy, n_rows, fit.n_components),
        "smallest_class": classes.smallest_share,
    }


def _record(cell: Cell, table: Source) -> dict[str, Any]:
    names = ("loglik", "n_parameters", "bic", "icl", "aic", "relative_entropy", "smallest_class")
    return {
        **cell.options,
        **(_figures(cell.fit, table) if cell.fit else dict.fromkeys(names, math.nan)),
        "status": cell.fit.result_.status if cell.fit else "failed",
        "search": "full" if cell.is_searched else "brief",
        "reason": cell.reason,
    }


def _folds(
    table: Source, n_folds: int, rng: np.random.Generator
) -> Sequence[tuple[Source, Source]]:
    """Pairs of training and held-out rows."""
    n_rows = table.total_weight / table.unit_weight
    if not isinstance(n_folds, Integral) or not 2 <= n_folds <= n_rows:
        raise ValueError(f"n_folds must be from 2 to the number of rows, not {n_folds!r}")
    return table.folds(n_folds, rng)


def _add_held_out(record: dict[str, Any], cell: Cell, held_out: Source, unit: float) -> None:
    try:
        if cell.fit is None:
            raise ValueError(cell.reason)
        deviance = -2 * cell.fit._held_out_loglik(held_out, unit)
    except ValueError as error:
        deviance, record["reason"] = math.nan, record["reason"] or f"in a fold, {error}"
    record["heldout"] = record.get("heldout", 0.0) + deviance
