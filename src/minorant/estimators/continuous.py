"""What `FactorAnalysis` and `StateSpace` share."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from minorant.data.convert import positions_in
from minorant.data.filling import with_cells
from minorant.data.source import Column
from minorant.data.table import Table
from minorant.engine.fit import announce, as_params, check_count, checked, generator
from minorant.engine.fixed import require_values
from minorant.engine.result import Interrupted, Result
from minorant.estimators.base import Classes, Estimator
from minorant.models.continuous import UNRESTRICTED, Restriction, best_of_starts
from minorant.params.layout import masks_of
from minorant.params.trees import Array, Params
from minorant.report.profiles import Line
from minorant.report.summary import Description

_AUTO_STARTS = 6


class ContinuousEstimator(Estimator[Table]):
    noise: str
    n_init: int | str
    fixed: Any
    warm_start: bool
    _model: Any
    _masks: Params
    _plot: Callable[..., Any]
    bind: Callable[..., tuple[Any, Any]]
    _notices: Sequence[str] = ()

    @abstractmethod
    def _model_on(self, table: Any) -> tuple[Any, Any]:
        """The model that the options ask for, and the table as its data."""

    @abstractmethod
    def _model_of(self, params: Params) -> Any:
        """The same for `from_params`."""

    @abstractmethod
    def _doubts(self, result: Result, columns: Sequence[Column]) -> list[str]:
        """What users should be told about the estimates."""

    @abstractmethod
    def _complete_draw(self, table: Any, rng: np.random.Generator) -> Array:
        """Values from the fitted model, shaped like the table's."""

    @abstractmethod
    def _expected(self, table: Any) -> Array:
        """The mean of each missing cell given the data, in an array shaped like the table's."""

    @abstractmethod
    def _unweighted(self, table: Any) -> Table:
        """The table with a copy for each unit of weight."""

    def _in_usual_basis(self, params: Params) -> Params:
        return params

    def _noise_is(self, chosen: str, other: str) -> bool:
        if self.noise not in (chosen, other):
            raise ValueError(f"noise must be {other!r} or {chosen!r}, not {self.noise!r}")
        return self.noise == chosen

    def _start_of(self, start: Any) -> tuple[Params, Sequence[Column] | None]:
        """The given parameters, and the columns that they are for if that is known."""
        if start is None and self.warm_start and hasattr(self, "params_"):
            start = self
        if isinstance(start, Estimator):
            check_is_fitted(start, "params_")
            return start.params_, start._columns
        if start is not None and not isinstance(start, Mapping):
            raise ValueError("start must be a dict like params_, or a fitted estimator")
        return dict(start or {}), None

    def _fit_table(self, table: Table, start: Params, also: Restriction = UNRESTRICTED) -> None:
        check_count("n_components", self.n_components)
        n_starts: Any = _AUTO_STARTS if self.n_init == "auto" else self.n_init
        check_count("n_init, unless it is 'auto',", n_starts)
        model, data = self._model_on(table.without_weightless_rows())
        given = model.read(start)
        masks = masks_of(
            self.fixed, {name: np.empty(shape) for name, shape in model.shapes.items()}
        )
        require_values(masks, given)
        held = also._replace(masks=masks | also.masks)

        def keep(result: Result) -> None:
            self._model, self._masks = model, held.masks
            self._notices = self._doubts(result, table.columns)
            params = result.params if given else self._in_usual_basis(result.params)
            result = replace(result, params=params, stats=None)  # those are in the old basis
            self._keep(result, model.count_parameters(params, masks), table)

        rng, settings = generator(self.random_state), self._settings_from(given)
        try:
            keep(best_of_starts(model, data, given, held, n_starts, settings, rng))
        except Interrupted as interruption:
            keep(interruption.result)
            raise

    def _fit_among(self, table: Table, neighbours: Sequence[Any], brief: bool) -> None:
        if brief or not any(fit.get_params() == self.get_params() for fit in neighbours):
            return self._fit_table(table, {})
        # A brief fit is a full one already.
        (own, *_) = (fit for fit in neighbours if fit.get_params() == self.get_params())
        self.__dict__.update(vars(own))
        return None

    def _announce(self) -> None:
        announce(self.result_, self._settings)

    def _notices_on(self, table: Table) -> list[str]:
        return []

    def _classes_on(self, table: Table) -> Classes:
        return Classes(math.nan, 0.0, math.nan)

    @classmethod
    def from_params(cls, params: Params, columns: Any = None, **options: Any) -> Self:
        """A model with these parameters, and no data. `columns` names its columns."""
        self, params = cls(**options), as_params(params)
        try:
            model = self._model_of(params)
            params = model.read(params)
            params = checked(model, {name: params[name] for name in model.shapes})
        except KeyError as lacking:
            raise ValueError(f"the parameters lack {lacking}") from None
        names = range(len(model.variances)) if columns is None else columns
        if len(set(names)) != len(model.variances):
            raise ValueError(f"columns needs {len(model.variances)} different names")
        self.n_components, self._model, self._masks = model.n_components, model, {}
        self._keep_params(params, model.count_parameters(params, {}), tuple(map(Column, names)))
        return self

    def infer(
        self, X: Any, sample_weight: Any = None, kind: str = "observed", **options: Any
    ) -> Any:
        """Standard errors and intervals at `params_`; see `minorant.infer`."""
        from minorant.inference.infer import infer

        layout = {name: options.pop(name) for name in ("lengths", "groups") if name in options}
        with self._working():
            return infer(*self.bind(X, sample_weight, **layout), self.params_, kind=kind, **options)

    def _simulate(self, table: Table, rng: np.random.Generator) -> Table:
        table = replace(self._unweighted(table), weights=None, row_numbers=None)
        return _with_gaps_of(table, self._complete_draw(table, rng))

    def _imputed(
        self, table: Table, draws: int | None, random_state: Any, completed: Callable[[Array], Any]
    ) -> Any:
        """A draw is the mean, plus the mean's error on simulated data that has the same gaps."""
        means, rng = self._expected(table), generator(random_state)
        if draws is None:
            return completed(means)
        check_count("draws", draws)
        simulated = (self._complete_draw(table, rng) for _ in range(draws))
        return [completed(means + y - self._expected(_with_gaps_of(table, y))) for y in simulated]

    def _completed(self, X: Any, values: Array, filled: Array) -> Any:
        """A copy of `X`, with the cells of `filled` where `values` has gaps."""
        gaps = [np.flatnonzero(np.isnan(cells)) for cells in values.T]
        places = positions_in(X, self._columns)
        changes = {places[j]: (rows, filled[rows, j]) for j, rows in enumerate(gaps) if len(rows)}
        return with_cells(X, changes)

    def plot(self, X: Any = None, kind: str | None = None, ax: Any = None, **options: Any) -> Any:
        """The model's own plot on matplotlib axes, or with `kind="trace"` its convergence."""
        check_is_fitted(self, "params_")
        if kind not in (None, "trace"):
            raise ValueError(f"kind must be None or 'trace', not {kind!r}")
        return super().plot(None, kind, ax) if kind else self._plot(X, ax, **options)

    def _description(self, title: str, heads: Sequence[str], lines: list[Line]) -> Description:
        return Description(
            title,
            self.n_parameters_,
            heads,
            None,
            lines,
            notices=self._notices,
            result=getattr(self, "result_", None),
            n_rows=getattr(self, "n_rows_", 0),
            heading="",
        )


def _with_gaps_of(table: Table, values: Array) -> Table:
    return replace(table, values=np.where(np.isnan(table.values), np.nan, values))
