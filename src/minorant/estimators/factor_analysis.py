"""`FactorAnalysis`, a scikit-learn transformer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from minorant.data.convert import as_table
from minorant.data.source import Column
from minorant.data.table import Table
from minorant.data.threads import one_blas_thread
from minorant.engine.fit import check_count, generator
from minorant.engine.result import Result
from minorant.estimators.continuous import ContinuousEstimator
from minorant.models.factor.model import FactorModel, named
from minorant.models.factor.rotation import ROTATIONS, rotated
from minorant.models.factor.rows import Rows
from minorant.params.errors import IdentifiabilityWarning, warn
from minorant.params.trees import Array, Params
from minorant.report.latent import plot_loadings
from minorant.report.profiles import Line
from minorant.report.summary import Description


class FactorAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ContinuousEstimator):
    """x = mean + loadings·z + noise, with q standard normal factors z.

    Parameters
    ----------
    n_components : q.
    noise : "diagonal" gives each column its own variance. "isotropic" gives all one, which is
        probabilistic PCA.
    rotation : None or "varimax". A fit from a `start` is not rotated.
    n_init : the number of starts; "auto" is 6, or fewer if the first ones agree quickly.
    tol, max_iter, fixed, accelerate, warm_start, checkpoint, random_state, n_jobs, verbose : as
        in `GaussianMixture`.

    Attributes
    ----------
    params_ : `mean` (d,), `loadings` (d, q) and `noise_variance` (d,). Each is also an attribute,
        such as `loadings_`; `components_` is its transpose.
    heywood_ : the columns whose noise variance has gone to 0.
    loglik_, n_parameters_, n_rows_, converged_, n_iter_, result_ : the record of the fit.
    """

    def __init__(
        self,
        n_components: int = 1,
        noise: str = "diagonal",
        *,
        rotation: str | None = None,
        tol: float = 1e-6,
        max_iter: int = 10_000,
        n_init: int | str = "auto",
        fixed: Any = None,
        accelerate: bool = True,
        warm_start: bool = False,
        checkpoint: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.rotation = rotation
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.fixed = fixed
        self.accelerate = accelerate
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, *, sample_weight: Any = None, start: Any = None) -> Self:
        """Fit `X` (n, d), an array or a frame with NaN for a missing cell. `y` is ignored.

        `sample_weight` (n,) counts as repeats of each row. `start` is a fitted model, or a dict
        with some or all of `params_`; a complete one replaces the search.
        """
        return self._fit(X, sample_weight, start)

    def _read(self, X: Any, sample_weight: Any, like: Any) -> Table:  # type: ignore[override]
        return as_table(X, sample_weight, like, self.n_jobs)

    def _model_on(self, table: Table) -> tuple[FactorModel, Rows]:
        if self.rotation not in ROTATIONS:
            raise ValueError(f"rotation must be one of {ROTATIONS}, not {self.rotation!r}")
        return FactorModel.on(table, self.n_components, self._noise_is("isotropic", "diagonal"))

    def _model_of(self, params: Params) -> FactorModel:
        mean, isotropic = np.atleast_1d(params["mean"]), self._noise_is("isotropic", "diagonal")
        return FactorModel(
            params["loadings"].size // len(mean), isotropic, mean, np.ones(len(mean))
        )

    def _in_usual_basis(self, params: Params) -> Params:
        return rotated(params, self.rotation)

    def _doubts(self, result: Result, columns: Sequence[Column]) -> list[str]:
        is_open = result.converged and not self._model.isotropic
        at_zero = self._model.is_noiseless(result.params, result.stats) & is_open
        at_zero = np.flatnonzero(at_zero & ~np.asarray(self._masks.get("noise_variance", False)))
        self.heywood_ = [columns[j].name for j in at_zero.tolist()]
        if len(columns) == 2 and not self._model.isotropic and not self._masks:
            return ["the model is not identified: a factor needs three columns"]
        advice = "it often means too many factors or too few rows"
        told = f"the noise variance of {named(columns, at_zero)} is 0 (a Heywood case; {advice})"
        return [told] if len(at_zero) else []

    def _announce(self) -> None:
        super()._announce()
        for notice in self._notices:
            warn(notice[0].upper() + notice[1:], IdentifiabilityWarning)

    @property
    def components_(self) -> Array:
        """(q, d): the loadings, as scikit-learn lays them out."""
        return self.params_["loadings"].T

    @property
    def _n_features_out(self) -> int:
        return self.loadings_.shape[1]

    def _by_row(self, method: Callable[[Params, Rows], Array], table: Table) -> Array:
        with one_blas_thread():
            return method(self.params_, self._model.rows(table))

    def transform(self, X: Any) -> Array:
        """(n, q): the mean of each row's factors, given its observed cells."""
        table = self._table(X)
        return self._by_row(self._model.factors, table)

    def inverse_transform(self, X: Any) -> Array:
        """(n, d): the mean of the rows that have the factors `X`."""
        check_is_fitted(self, "params_")
        return self.mean_ + np.asarray(X, dtype=float) @ self.components_

    def score_samples(self, X: Any) -> Array:
        """(n,): the log-likelihood of each row."""
        table = self._table(X)
        return self._by_row(self._model.row_loglik, table)

    def _loglik(self, table: Table) -> float:
        return float(self._by_row(self._model.row_loglik, table) @ table.row_weights)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """`n_samples` rows (n, d) and their factors (n, q), drawn with the seed `random_state`."""
        check_is_fitted(self, "params_")
        check_count("n_samples", n_samples)
        rng = generator(random_state)
        factors = rng.standard_normal((n_samples, self._n_features_out))
        return self._model.sample(self.params_, factors, rng), factors

    def _complete_draw(self, table: Table, rng: np.random.Generator) -> Array:
        return self.sample(table.n_rows, rng)[0]

    def _expected(self, table: Table) -> Array:
        return self.inverse_transform(self._by_row(self._model.factors, table))

    def impute(self, X: Any, draws: int | None = None, random_state: Any = None) -> Any:
        """A copy of `X` with each missing cell at its mean given its row.

        With `draws=m` it is a list of m copies, whose missing cells are drawn at `params_`.
        """
        table = self._table(X)
        return self._imputed(table, draws, random_state, partial(self._completed, X, table.values))

    def _unweighted(self, table: Table) -> Table:
        return table.take(np.arange(table.n_rows).repeat(table.row_weights.astype(int)))

    @property
    def _standardized(self) -> Array:
        variances = (self.loadings_**2).sum(axis=1) + self.noise_variance_
        return self.loadings_ / np.sqrt(variances)[:, None]

    def _plot(self, X: Any, ax: Any) -> Any:
        return plot_loadings(self._standardized, [column.label for column in self._columns], ax)

    def _subjects(self) -> Params:
        labels = np.array([column.label for column in self._columns])
        noise = {"noise_variance": labels} if self.noise == "diagonal" else {}
        return {"mean": labels, "loadings": labels[:, None]} | noise

    def _describe(self) -> Description:
        loadings, q = self._standardized, self._n_features_out
        table = np.column_stack([loadings, 1 - (loadings**2).sum(axis=1)])
        labels = [column.label for column in self._columns]
        lines = [Line(label, "", row, True) for label, row in zip(labels, table, strict=True)]
        shares = np.append((table[:, :q] ** 2).mean(axis=0), table[:, q].mean())
        kind = "Probabilistic PCA" if self._model.isotropic else "Factor analysis"
        return self._description(
            f"{kind} with {q} factor{'s' * (q > 1)}, and loadings in units of each column's sd",
            [*(f"factor {k}" for k in range(q)), "uniqueness"],
            [*lines, Line("share of the variance", "", shares, True)],
        )
