"""What a fitted mixture can tell: the methods of `Mixture` and `GaussianMixture` after `fit`."""

from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from minorant.data.convert import as_table, positions_in
from minorant.data.filling import with_cells
from minorant.data.frames import as_frame, decode, decoded_rows, names_in
from minorant.data.labels import read_labels
from minorant.data.large.opening import as_cells, as_source
from minorant.data.source import Source
from minorant.data.table import Table
from minorant.data.threads import thread_count
from minorant.engine.fit import check_count, generator
from minorant.engine.fixed import holding
from minorant.engine.model import Model
from minorant.estimators.base import Classes, Estimator
from minorant.families.product import Product
from minorant.inference import criteria
from minorant.models.mixture import goodness, imputation, predictions
from minorant.models.mixture.goodness import ChiSquared
from minorant.models.mixture.model import MixtureModel
from minorant.models.mixture.passes import Rows
from minorant.params.errors import DataWarning, warn
from minorant.params.trees import Array, Params
from minorant.report.profiles import as_lines
from minorant.report.summary import Description

_NEAR_COPY = 0.9


class FittedMixture(Estimator[Source]):
    _model: MixtureModel
    _masks: Params  # of the fixed entries
    _library: str | None = None  # of the frame that was fitted
    _unidentified: str | None = None  # the reason

    def bind(self, X: Any, sample_weight: Any = None, labels: Any = None) -> tuple[Model, Rows]:
        """The fitted model and `X`, as the engine takes them."""
        if labels is None and hasattr(self, "classes_"):
            raise ValueError(
                "the fit had labels, and its likelihood depends on them: pass labels= too, to the "
                "estimator's own infer or bind"
            )
        return self._bound(X, sample_weight, labels)

    def _bound(self, X: Any, sample_weight: Any, labels: Any = None) -> tuple[Model, Rows]:
        table = self._source(X, sample_weight)
        if labels is not None:
            known, classes = read_labels(labels, table.n_rows, self._model.n_components)
            if list(classes) != list(getattr(self, "classes_", classes)):
                raise ValueError(f"labels has the classes {classes}, and the fit {self.classes_}")
            table = table.changed(labels=known)
        return holding(self._model, self._masks), self._model.rows(table.without_weightless_rows())

    def infer(
        self,
        X: Any,
        sample_weight: Any = None,
        kind: str = "observed",
        *,
        labels: Any = None,
        **options: Any,
    ) -> Any:
        """Standard errors and intervals at `params_`; see `minorant.infer`."""
        check_is_fitted(self, "params_")
        return self._inferred(*self.bind(X, sample_weight, labels), kind, **options)

    def _subjects(self) -> Params:
        model = self._model
        return model.membership.subjects() | model.family.subjects(self.params_, self._columns)

    def _source(self, X: Any, sample_weight: Any = None) -> Source:
        check_is_fitted(self, "params_")
        return as_source(X, sample_weight, self._columns, self.n_jobs)

    def _each_row(self, X: Any) -> Rows:
        check_is_fitted(self, "params_")
        return self._model.rows(as_cells(X, self._columns, self.n_jobs), keep=False)

    def _rows(self, table: Source) -> Rows:
        return self._model.rows(table, keep=False)

    def predict(self, X: Any) -> Array:
        """(n,): the likeliest component of each row."""
        rows = self._each_row(X)
        return self._model.likeliest(self.params_, rows)

    def predict_proba(self, X: Any) -> Array:
        """(n, K): the posterior probability of each component."""
        rows = self._each_row(X)
        return predictions.probabilities(self._model, self.params_, rows)

    def score_samples(self, X: Any) -> Array:
        """(n,): the log-likelihood of each row."""
        rows = self._each_row(X)
        return self._model.row_loglik(self.params_, rows)

    def _loglik(self, table: Source) -> float:
        rows = self._rows(table.without_weightless_rows())
        return predictions.loglik(self._model, self.params_, rows)

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """BIC plus a charge for overlap, −2 Σ log(a row's largest posterior). Lower is better."""
        table = self._counted(X, sample_weight).without_weightless_rows()
        overlap = predictions.overlap(self._model, self.params_, self._rows(table))
        return criteria.icl(overlap.loglik, self.n_parameters_, table.total_weight, overlap.doubt)

    def _classes_on(self, table: Source) -> Classes:
        rows = self._rows(table.without_weightless_rows().merged)
        overlap = predictions.overlap(self._model, self.params_, rows)
        return Classes(overlap.entropy, overlap.doubt, float(self.weights_.min()))

    def _simulate(self, table: Table, rng: np.random.Generator) -> Table:
        return imputation.simulated(self._model, self.params_, table, rng)

    def _partial_table(self, X: Any) -> Table:
        """`X`, which may lack the columns that the model describes: they are then missing."""
        check_is_fitted(self, "params_")
        frame, modelled = as_frame(X), self._model.family.modelled_among(self._columns)
        absent = set() if frame is None else set(modelled) - set(names_in(frame))
        is_read = [column.name not in absent for column in self._columns]
        table = as_table(X, None, list(compress(self._columns, is_read)), self.n_jobs)
        values = np.full((table.n_rows, len(is_read)), np.nan)
        values[:, is_read] = table.values
        return replace(table, values=values, columns=self._columns, is_copy=True)

    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, given: Any = None
    ) -> tuple[Any, Array]:
        """Rows drawn from the mixture, and the component of each.

        The rows are a frame like the fitted one if that had text or categories, and else an array.
        `given` holds the columns that the model does not describe: covariates, predictors and
        trials. Each of its rows then gets `n_samples` draws.
        """
        check_is_fitted(self, "params_")
        check_count("n_samples", n_samples)
        model, rng = self._model, generator(random_state)
        if given is None:
            n_threads = thread_count(self.n_jobs)
            values, components = model.sample(self.params_, n_samples, rng, n_threads)
        else:
            table = self._partial_table(given)
            table = table.take(np.arange(table.n_rows).repeat(n_samples))
            values, components = imputation.drawn_given(model, self.params_, table, rng)
        return decoded_rows(values, self._columns, self._library), components

    def impute(self, X: Any, draws: int | None = None, random_state: Any = None) -> Any:
        """A copy of `X` with each missing cell at its mean given its row, or a category's mode.

        With `draws=m` it is a list of m copies, whose missing cells are drawn at `params_`.
        """
        return self._imputed(X, self._table(X), draws, random_state)

    def _imputed(self, X: Any, table: Table, draws: int | None, random_state: Any) -> Any:
        positions, places = positions_in(X, self._columns), table.row_numbers
        gaps = [np.flatnonzero(np.isnan(cells)) for cells in table.values.T]

        def completed(values: Array) -> Any:
            changes = {
                positions[j]: (
                    rows if places is None else places[rows],
                    decode(values[rows, j], self._columns[j]),
                )
                for j, rows in enumerate(gaps)
                if len(rows)
            }
            return with_cells(X, changes)

        model, params, rng = self._model, self.params_, generator(random_state)
        if draws is None:
            return completed(imputation.expected_rows(model, params, table))
        check_count("draws", draws)
        return [completed(imputation.drawn_rows(model, params, table, rng)) for _ in range(draws)]

    def kl_divergence(self, X: Any, sample_weight: Any = None) -> float:
        """KL(f ‖ model) in nats, with f the frequencies of the rows of discrete data."""
        table = self._source(X, sample_weight)
        return goodness.divergence(self._model, self.params_, table).kl

    def g_squared(self, X: Any, sample_weight: Any = None) -> ChiSquared:
        """The likelihood ratio 2n·KL against the saturated model: `statistic`, `df`, `p_value`."""
        table = self._counted(X, sample_weight)
        kl, df = goodness.divergence(self._model, self.params_, table)
        return ChiSquared.of(2 * table.total_weight * kl, df - self.n_parameters_)

    def bivariate_residuals(self, X: Any, sample_weight: Any = None) -> Any:
        """A pandas table of the pairs of categorical columns, the worst fitted first.

        `residual` is Pearson's `chi2` of the pair's two-way table over its `df`. Well above 4,
        it shows a dependence that the classes do not explain. Pairs whose `association` (Cramér's
        V) is near 1 come before all others, with a warning.
        """
        import pandas as pd

        table = self._counted(X, sample_weight).without_weightless_rows()
        pairs = goodness.bivariate_residuals(self._model, self.params_, table)
        pairs.sort(key=lambda pair: (pair.association < _NEAR_COPY, -pair.residual))
        if pairs and pairs[0].association >= _NEAR_COPY:
            warn(
                f"Columns {pairs[0].first!r} and {pairs[0].second!r} nearly determine each other. "
                "A fit spends its classes on such a pair, which hides its residual: drop one",
                DataWarning,
            )
        return pd.DataFrame(pairs, columns=goodness.Pair._fields)

    def _describe(self) -> Description:
        family, count = self._model.family, self._model.n_components
        labels = [column.label for column in self._columns]
        parts = family.parts.values() if isinstance(family, Product) else []
        families = [(part.family.title, [labels[j] for j in part.columns]) for part in parts]
        title = f"Mixture of {count} component{'s' * (count > 1)}"
        lines = family.describe(self.params_, self._columns)
        lines += self._model.membership.describe(self.params_)
        classes = enumerate(getattr(self, "classes_", range(count)))
        return Description(
            title=title if len(families) > 1 else f"{title}: {family.title}",
            n_parameters=self.n_parameters_,
            classes=[str(k) if name in (k, None) else f"{k} ({name})" for k, name in classes],
            weights=self.weights_,
            lines=as_lines(lines, labels),
            families=families if len(families) > 1 else (),
            notices=[*family.notices(), *filter(None, [self._unidentified])],
            result=getattr(self, "result_", None),
            n_rows=getattr(self, "n_rows_", 0),
        )
