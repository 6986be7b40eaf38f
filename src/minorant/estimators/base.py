"""What all estimators share: the record of a fit, its criteria and its summary."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from minorant.data.convert import as_table
from minorant.data.source import Column, Source
from minorant.data.table import Table
from minorant.data.threads import one_blas_thread
from minorant.engine.checkpoint import Checkpoint
from minorant.engine.loop import Settings
from minorant.engine.progress import showing_progress
from minorant.engine.result import Result
from minorant.estimators import plotting
from minorant.inference import criteria
from minorant.params.errors import DataWarning, warn
from minorant.params.trees import Params
from minorant.report.page import displayed
from minorant.report.summary import Description, Text

S = TypeVar("S", bound=Source)  # what an estimator works on: `Table`, if rows must be in memory

# When a fit resumes from a checkpoint.
_MAY_CHANGE = ("checkpoint", "max_iter", "n_jobs", "verbose", "verbose_interval", "warm_start")


class Classes(NamedTuple):
    """How clearly a fit divides some rows. The first two are weighted totals over them."""

    entropy: float  # of the posterior
    doubt: float  # −log of the largest posterior
    smallest_share: float


class Estimator(DensityMixin, BaseEstimator, ABC, Generic[S]):
    """A subclass takes the options below in `__init__`, and calls `_keep` when it has a fit."""

    n_components: int
    random_state: Any
    tol: float
    max_iter: int
    accelerate: bool
    n_jobs: int | None
    verbose: int | None
    verbose_interval: int = 10
    checkpoint: Any = None

    @abstractmethod
    def _loglik(self, table: S) -> float:
        """The weighted total, under the fitted parameters."""

    @abstractmethod
    def _describe(self) -> Description: ...

    @abstractmethod
    def _announce(self) -> None:
        """Warn of all that users should know about the fit."""

    @abstractmethod
    def _fit_among(self, table: S, neighbours: Sequence[Any], brief: bool) -> None:
        """Fit in silence, with starts from `neighbours`: fits of other options to this table."""

    @abstractmethod
    def _notices_on(self, table: S) -> list[str]:
        """What a fit would say about the way that it takes the columns."""

    @abstractmethod
    def _classes_on(self, table: S) -> Classes: ...

    @abstractmethod
    def _simulate(self, table: Table, rng: np.random.Generator) -> Table:
        """Data from the fitted model, with the size, the gaps and the given columns of `table`."""

    @abstractmethod
    def _subjects(self) -> Params:
        """What each entry of `params_` is about; see `Inference.subjects`."""

    def _inferred(self, model: Any, data: Any, kind: str, **options: Any) -> Any:
        from minorant.inference.infer import infer

        with self._working():
            inference = infer(model, data, self.params_, kind, **options)
        is_named = hasattr(self, "feature_names_in_")
        return replace(inference, subjects=self._subjects()) if is_named else inference

    def _fit_fold(self, training: S, whole: Any, neighbours: Sequence[Any], brief: bool) -> None:
        """`_fit_among`, on some of the rows of the fit `whole`, but not from its estimates."""
        self._fit_among(training, neighbours, brief)

    def _held_out_loglik(self, held_out: S, unit: float) -> float:
        """A row of the fit had the weight `unit`."""
        return self._loglik(held_out)

    def _table_to_fit(self, X: Any, sample_weight: Any, grid: Mapping[str, Any]) -> S:
        """`X`, for fits whose options may also take the values in `grid`."""
        return cast(S, as_table(X, sample_weight, n_jobs=self.n_jobs))

    def _n_structured_columns(self, table: S) -> int:
        """How many columns `covariance_type` applies to."""
        return len(table.columns)

    @property
    def _settings(self) -> Settings:
        return Settings(self.tol, self.max_iter, self.accelerate)

    def _settings_from(self, start: Params) -> Settings:
        """For a fit from what the user gave as `start`."""
        if self.checkpoint is None:
            return self._settings
        options = {n: v for n, v in self.get_params(deep=False).items() if n not in _MAY_CHANGE}
        return replace(self._settings, checkpoint=Checkpoint(self.checkpoint, options, start))

    def _refuse_checkpoint(self, caller: str) -> None:
        if self.checkpoint is not None:
            raise ValueError(f"a checkpoint holds one fit, and {caller} makes many: leave it out")

    @contextmanager
    def _working(self) -> Iterator[None]:
        with one_blas_thread(), showing_progress(self.verbose, self.verbose_interval):
            yield

    def _keep_params(self, params: Params, n_parameters: int, columns: tuple[Column, ...]) -> None:
        self.params_, self.n_parameters_, self._columns = params, n_parameters, columns
        self.n_features_in_ = len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(column.name, str) for column in columns):
            self.feature_names_in_ = np.array([column.name for column in columns], dtype=object)

    def _keep(self, result: Result, n_parameters: int, table: Source) -> None:
        self._keep_params(result.params, n_parameters, table.columns)
        self.result_, self.loglik_, self.n_rows_ = result, result.loglik, table.total_weight
        self.converged_, self.n_iter_ = result.converged, result.n_iter

    def __getattr__(self, name: str) -> Any:
        """Each entry of `params_`, as `name_`."""
        if name.endswith("_") and name[:-1] in vars(self).get("params_", ()):
            return self.params_[name[:-1]]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("weights_", "means_") or (
            name.endswith("_") and name[:-1] in vars(self).get("params_", ())
        ):
            raise AttributeError(f"{name} is read-only: build a model with from_params")
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(f"{name}_" for name in vars(self).get("params_", ()))]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _table(self, X: Any, sample_weight: Any = None) -> Table:
        """New data, with the columns of the fit."""
        check_is_fitted(self, "params_")
        return as_table(X, sample_weight, self._columns, self.n_jobs)

    def _source(self, X: Any, sample_weight: Any = None) -> S:
        """The same, for work that need not have the rows in memory."""
        return cast(S, self._table(X, sample_weight))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log-likelihood of a row."""
        table = self._source(X, sample_weight)
        return self._loglik(table) / table.total_weight

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """−2 log L + p·log n, with n the total weight. Lower is better."""
        table = self._counted(X, sample_weight)
        return criteria.bic(self._loglik(table), self.n_parameters_, table.total_weight)

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """−2 log L + 2p. Lower is better."""
        return criteria.aic(self._loglik(self._counted(X, sample_weight)), self.n_parameters_)

    def _counted(self, X: Any, sample_weight: Any) -> S:
        table = self._source(X, sample_weight)
        warn_of_fractional_weights(table)
        return table

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as JSON, for `minorant.load`."""
        from minorant.estimators.saving import save

        check_is_fitted(self, "params_")
        save(self, path)

    def summary(self) -> Text:
        """The fit as text: its likelihood, how it ended, the estimates, and any notices."""
        check_is_fitted(self, "params_")
        return displayed(self._describe())

    plot = plotting.plot


def warn_of_fractional_weights(table: Source) -> None:
    if not table.has_whole_weights:
        warn(
            "Criteria count weights as repeated rows, and these are not whole numbers: their "
            "scale changes which model wins",
            DataWarning,
        )
