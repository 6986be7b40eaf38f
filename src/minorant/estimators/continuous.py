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
from minorant.engine.fixed import holding, require_values
from minorant.engine.model import Model
from minorant.engine.result import Interrupted, Result
from minorant.estimators.base import Classes, Estimator
from minorant.models.continuous import UNRESTRICTED, Restriction, best_of_starts
from minorant.params.layout import masks_of
from minorant.params.trees import Array, Params
from minorant.report.profiles import Line
from minorant.report.summary import Description


class ContinuousEstimator(Estimator[Table]):
    noise: str
    n_init: int | str
    fixed: Any
    warm_start: bool
    _model: Any
    _masks: Params
    _plot: Callable[..., Any]
    _notices: Sequence[str] = ()

    @abstractmethod
    def _read(self, X: Any, sample_weight: Any, like: Any, **layout: Any) -> Table:
        """`X` for a fit, with the columns `like` if a start has those."""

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

    def _fit(self, X: Any, sample_weight: Any, start: Any, **layout: Any) -> Self:
        like = None
        if start is None and self.warm_start and hasattr(self, "params_"):
            start = self
        if isinstance(start, Estimator):
            check_is_fitted(start, "params_")
            start, like = start.params_, start._columns
        if start is not None and not isinstance(start, Mapping):
            raise ValueError("start must be a dict like params_, or a fitted estimator")
        table = self._read(X, sample_weight, like, **layout)
        with self._working():
            self._fit_table(table, dict(start or {}))
        self._announce()
        return self

    def _unfitted(self, table: Table) -> tuple[Any, Any, Params]:
        """The model, the data and the masks of `fixed`."""
        check_count("n_components", self.n_components)
        model, data = self._model_on(table.without_weightless_rows())
        blank = {name: np.empty(shape) for name, shape in model.shapes.items()}
        return model, data, masks_of(self.fixed, blank)

    def bind(self, X: Any, sample_weight: Any = None, **layout: Any) -> tuple[Model, Any]:
        """The model and `X` as the engine takes them, which lets an estimator stand for its model.

        Before a fit, it is the model that `fit` would run, with the short cuts of `accelerate`.
        After one, its steps are plain EM. `layout` is `lengths` or `groups`, for sequences.
        """
        if hasattr(self, "params_"):
            table = self._table(X, sample_weight, **layout).without_weightless_rows()
            return holding(self._model, self._masks), self._model.for_passes(table)
        model, data, masks = self._unfitted(self._read(X, sample_weight, None, **layout))
        return model.stepper(masks, self.accelerate, data), data

    def _fit_table(self, table: Table, start: Params, also: Restriction = UNRESTRICTED) -> None:
        n_starts: Any = None if self.n_init == "auto" else self.n_init
        check_count("n_init, unless it is 'auto',", 1 if self.n_init == "auto" else n_starts)
        model, data, masks = self._unfitted(table)
        given = model.read(start)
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
        same = [fit for fit in neighbours if fit.get_params() == self.get_params()]
        if brief or not same:
            self._fit_table(table, {})
        else:  # a brief fit is a full one already
            self.__dict__.update(vars(same[0]))

    def _announce(self) -> None:
        announce(self.result_, self._settings)

    def _notices_on(self, table: Table) -> list[str]:
        return []

    def _classes_on(self, table: Table) -> Classes:
        return Classes(math.nan, 0.0, math.nan)

    @classmethod
    def from_params(cls, params: Params, columns: Any = None, **options: Any) -> Self:
        """A fitted model that has `params`, a dict like `params_`, and has seen no data.

        `columns` names its columns, and `options` go to the constructor.
        """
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
        """Standard errors and intervals at `params_`. `minorant.infer` has `kind` and `options`.

        Entries that a change of the latent basis would move get none, unless `fixed` rules it out.
        """
        check_is_fitted(self, "params_")
        layout = {name: options.pop(name) for name in ("lengths", "groups") if name in options}
        return self._inferred(*self.bind(X, sample_weight, **layout), kind, **options)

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
        """Draw on the matplotlib axes `ax`, or on new ones, and return them.

        A factor model shows its loadings. A state-space model shows the smoothed signal of the
        first column of `X`, or of the one in `columns=`. `kind="trace"` shows the convergence.
        """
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
