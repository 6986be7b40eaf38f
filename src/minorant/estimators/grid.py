"""Fitting every cell of a grid of options, where neighbouring cells seed each other."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from sklearn.base import clone

from minorant.data.source import Source
from minorant.engine.progress import Progress
from minorant.estimators.base import Estimator
from minorant.estimators.sequential import Sequential
from minorant.families.gaussian.structures import ONE_COLUMN_STRUCTURES, STRUCTURES

_SAME_SIZE_NEIGHBOURS = 4


@dataclass(eq=False)
class Cell:
    """One choice of options, with its fit or else the reason that there is none."""

    options: dict[str, Any]
    fit: Any = None
    reason: str = ""
    is_searched: bool = False  # in full, not briefly
    others: tuple[int, ...] = field(default=(), repr=False)  # its place on the axes other than K

    @property
    def is_regular(self) -> bool:
        return self.fit is not None and self.fit.result_.status != "degenerate"


def data_for(
    estimator: Estimator,
    X: Any,
    sample_weight: Any,
    grid: Mapping[str, Any],
    lengths: Any,
    groups: Any,
) -> Source:
    """`X`, read once for all the fits."""
    if isinstance(estimator, Sequential):
        return estimator._sequences(
            X, sample_weight, lengths, groups, lambda X: estimator._table_to_fit(X, None, grid)
        )
    if lengths is not None or groups is not None:
        raise ValueError(
            f"{type(estimator).__name__} takes its rows as independent, and has no lengths= or "
            "groups="
        )
    return estimator._table_to_fit(X, sample_weight, grid)


def cells_of(estimator: Estimator, grid: Mapping[str, Any], table: Source) -> list[Cell]:
    """All combinations of the grid's values, by rising `n_components`."""
    if unknown := grid.keys() - estimator.get_params().keys():
        raise TypeError(f"{type(estimator).__name__} has no option {', '.join(sorted(unknown))}")
    axes = {name: _axis(name, values, estimator, table) for name, values in grid.items()}
    sizes = sorted(axes.pop("n_components", [estimator.n_components]))
    return [
        Cell(
            {"n_components": size}
            | {name: axes[name][i] for name, i in zip(axes, place, strict=True)},
            others=place,
        )
        for size in sizes
        for place in product(*(range(len(values)) for values in axes.values()))
    ]


def values_on(axis: Any) -> list[Any]:
    """A list, from several values or from one."""
    return [axis] if isinstance(axis, str | Mapping) or not isinstance(axis, Iterable) else [*axis]


def _axis(name: str, values: Any, estimator: Estimator, table: Source) -> list[Any]:
    if name == "covariance_type" and isinstance(values, str) and values == "all":
        by_count = {0: ["full"], 1: ONE_COLUMN_STRUCTURES}
        return list(by_count.get(estimator._n_structured_columns(table), STRUCTURES))
    if not (listed := values_on(values)):
        raise ValueError(f"there are no values of {name} to choose from")
    return listed


class Grid:
    """Every cell gets a brief search. The `n_searched` best by `score` then get a full one.

    For a fold, `cells` are those of the grid that was fitted to all the rows.
    """

    def __init__(
        self,
        estimator: Estimator,
        cells: list[Cell],
        score: Callable[[Any], float],
        n_searched: int,
    ) -> None:
        self._estimator, self._score, self._n_searched = estimator, score, n_searched
        self.cells = [Cell(cell.options, others=cell.others) for cell in cells]
        self._wholes = dict(zip(self.cells, cells, strict=True))
        self._scores: dict[Cell, float] = {}

    def fit(self, table: Source, progress: Progress, task: str) -> None:
        table = self._with_shared_columns(table)
        total = len(self.cells) + min(self._n_searched, len(self.cells))
        for done, cell in enumerate(self.cells):
            progress.count(task, done, total)
            self._fit_cell(cell, table, brief=True)
        while waiting := [c for c in self.ranked()[: self._n_searched] if not c.is_searched]:
            progress.count(task, total - len(waiting), total)
            self._fit_cell(waiting[0], table, brief=False)

    def ranked(self) -> list[Cell]:
        """The cells that have a fit: regular ones first, then by score."""
        return sorted(self._scores, key=lambda cell: (not cell.is_regular, self._scores[cell]))

    def _with_shared_columns(self, table: Source) -> Source:
        """Likelihoods compare only on the same columns, so all set aside what any must."""
        notices = set()
        for cell in {cell.others: cell for cell in self.cells}.values():
            with suppress(ValueError):  # the cell's own fit will tell
                notices.add(tuple(self._unfitted(cell)._notices_on(table)))
        return table.changed(spares_collinear=False) if len(notices) > 1 else table

    def _unfitted(self, cell: Cell) -> Any:
        return clone(self._estimator).set_params(**cell.options)

    def _fit_cell(self, cell: Cell, table: Source, brief: bool) -> None:
        fit, whole = self._unfitted(cell), self._wholes[cell]
        cell.is_searched = not brief
        try:
            if whole.fit is not None:
                fit._fit_fold(table, whole.fit, self._neighbours(cell), brief)
            elif whole.reason:
                raise ValueError(whole.reason)
            else:
                fit._fit_among(table, self._neighbours(cell), brief)
        except ValueError as error:
            cell.reason = str(error)
            return
        cell.fit, cell.reason = fit, "; ".join(fit.result_.degeneracies)
        self._scores[cell] = self._score(fit)

    def _neighbours(self, cell: Cell) -> list[Any]:
        """Its own earlier fit, the best fits of its size, and its kind with K ± 1."""
        size, ranked = cell.options["n_components"], self.ranked()
        same_size = [c for c in ranked if c.options["n_components"] == size and c is not cell]
        same_kind = [
            c
            for c in ranked
            if c.others == cell.others and abs(c.options["n_components"] - size) <= 1
        ]
        return [c.fit for c in [*same_kind, *same_size[:_SAME_SIZE_NEIGHBOURS]]]
