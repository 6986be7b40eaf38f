"""The methods of `Mixture` and `GaussianMixture`."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from minorant.data.convert import as_table
from minorant.data.source import Column
from minorant.data.table import Table
from minorant.engine.fit import announce, as_params, check_count, checked, generator
from minorant.engine.fixed import holding
from minorant.engine.model import Model
from minorant.engine.result import Interrupted, Result
from minorant.estimators.base import Estimator
from minorant.families.base import Family
from minorant.inference import criteria
from minorant.models.mixture import predictions
from minorant.models.mixture.degeneracy import worth_of_component
from minorant.models.mixture.fit import Plan, fit_mixture, start_from_partition
from minorant.models.mixture.model import MixtureModel, Rows
from minorant.params.errors import DataWarning, DegeneracyWarning, warn
from minorant.params.layout import Layout, masks_of
from minorant.params.trees import Array, Params, leaves, name_of
from minorant.report.summary import Description, describe_discarded


class MixtureEstimator(Estimator):
    n_components: int
    n_init: int | str
    prior: Any
    fixed: Any
    warm_start: bool
    random_state: Any

    @abstractmethod
    def _family(self, table: Table | None) -> Family:
        """The family that the options ask for, on this data."""

    def _plan(self, model: MixtureModel) -> Plan:
        """The starts that the options ask for."""
        if isinstance(self.n_init, str) and self.n_init == "auto":
            return Plan()
        check_count("n_init, unless it is 'auto',", self.n_init)
        return Plan(n_starts=int(self.n_init))

    def fit(self, X: Any, y: Any = None, *, sample_weight: Any = None, start: Any = None) -> Self:
        """Fit the mixture to an array or a frame. `y` is ignored.

        `sample_weight` counts as repeats of each row. `start` is a partition (n,), a dict like
        `params_`, or a fitted estimator. A complete start replaces the search, and with a partial
        one the rest is searched. Either way, the components keep its order.
        """
        if start is None and self.warm_start and hasattr(self, "params_"):
            start = self
        like = (
            start._columns if isinstance(start, Estimator) and hasattr(start, "params_") else None
        )
        table = as_table(X, sample_weight, like, self.n_jobs)
        with self._working():
            model, data = self._unfitted_model(table).bind(table)
            for notice in model.family.notices():
                warn(notice[0].upper() + notice[1:], DataWarning)
            self._fit_bound(model, data, self._started(model, data, table, start))
        announce(self.result_, self._settings)
        self._announce_collapse(data)
        return self

    def _unfitted_model(self, table: Table | None) -> MixtureModel:
        return MixtureModel(self._family(table), self.n_components, self.prior)

    def _fit_bound(self, model: MixtureModel, data: Rows, plan: Plan) -> None:
        try:
            result = fit_mixture(model, data, plan, self._settings, generator(self.random_state))
        except Interrupted as interruption:
            self._keep_fit(interruption.result, model, data, plan)
            raise
        self._keep_fit(result, model, data, plan)

    def _keep_fit(self, result: Result, model: MixtureModel, data: Rows, plan: Plan) -> None:
        self._model, self._masks = model, plan.masks
        held = Layout(result.params, model.constraints, plan.masks) if plan.masks else None
        self._keep(result, held.size if held else model.n_parameters, data.source)

    def _started(self, model: MixtureModel, data: Rows, table: Table, start: Any) -> Plan:
        plan = self._plan(model)
        if isinstance(start, Estimator):
            check_is_fitted(start, "params_")
            start = start.params_
        if isinstance(start, Mapping):
            plan = replace(plan, given=plan.given | model.read(start))
        elif start is not None:
            labels = _partition(start, table.n_rows, self.n_components)
            plan = replace(plan, given=start_from_partition(model, data, labels))
        masks = masks_of(self.fixed, model.blank()) if self.fixed else {}
        if lacking := leaves(masks).keys() - leaves(plan.given).keys():
            names = ", ".join(sorted(map(name_of, lacking)))
            raise ValueError(f"fixed= takes its values from start, which lacks: {names}")
        return replace(plan, given=model.family.conform(plan.given), masks=masks)

    def _announce_collapse(self, data: Rows) -> None:
        """Small collapses are everyday chance, and only in the summary. A large one is news."""
        discarded = self.result_.discarded
        worth = 3 * worth_of_component(self._model, data)
        if discarded and discarded.objective > self.result_.objective + worth:
            warn(f"The fit is regular, but {describe_discarded(discarded)}", DegeneracyWarning)

    @classmethod
    def from_params(cls, params: Params, columns: Any = None, **options: Any) -> Self:
        """A model with these parameters, and no data. `columns` names its columns."""
        params = as_params(params)
        if "weights" not in params:
            raise ValueError("the parameters lack 'weights'")
        self = cls(**{"n_components": np.size(params["weights"]), **options})
        model = MixtureModel(self._family(None).bind_params(params), self.n_components)
        params = model.read(params)
        if lacking := leaves(model.blank()).keys() - leaves(params).keys():
            raise ValueError(f"the parameters lack {', '.join(sorted(map(name_of, lacking)))}")
        self._model, self._masks = model, {}
        d = model.sample(checked(model, params), 1, generator(0))[0].shape[1]
        names = range(d) if columns is None else columns
        if len(names) != d:
            raise ValueError(f"columns has {len(names)} names, and the parameters {d} columns")
        self._keep_params(params, model.n_parameters, tuple(map(Column, names)))
        return self

    def bind(self, X: Any, sample_weight: Any = None) -> tuple[Model, Rows]:
        """The fitted model and `X`, as the engine takes them.

        It lets a fitted estimator stand for its model in `em`, `decompose`, `infer` and the like.
        """
        table = self._table(X, sample_weight).without_weightless_rows()
        return holding(self._model, self._masks), self._model.rows(table)

    def infer(
        self, X: Any, sample_weight: Any = None, kind: str = "observed", **options: Any
    ) -> Any:
        """Standard errors and intervals at `params_`; see `minorant.infer`."""
        from minorant.inference.infer import infer

        with self._working():
            return infer(*self.bind(X, sample_weight), self.params_, kind=kind, **options)

    def _rows(self, table: Table) -> Rows:
        return self._model.rows(table, keep=False)

    def fit_predict(self, X: Any, y: Any = None, **fit_options: Any) -> Array:
        """Fit, and return the likeliest component of each row."""
        return self.fit(X, y, **fit_options).predict(X)

    def predict(self, X: Any) -> Array:
        """(n,): the likeliest component of each row."""
        rows = self._rows(self._table(X))
        return predictions.likeliest(self._model, self.params_, rows)

    def predict_proba(self, X: Any) -> Array:
        """(n, K): the posterior probability of each component."""
        rows = self._rows(self._table(X))
        return predictions.probabilities(self._model, self.params_, rows)

    def score_samples(self, X: Any) -> Array:
        """(n,): the log-likelihood of each row."""
        rows = self._rows(self._table(X))
        return self._model.row_loglik(self.params_, rows)

    def _loglik(self, table: Table) -> float:
        rows = self._rows(table.without_weightless_rows())
        return predictions.loglik(self._model, self.params_, rows)

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """BIC plus a charge for overlap, −2 Σ log(a row's largest posterior). Lower is better."""
        table = self._counted(X, sample_weight).without_weightless_rows()
        overlap = predictions.overlap(self._model, self.params_, self._rows(table))
        return criteria.icl(overlap.loglik, self.n_parameters_, table.total_weight, overlap.doubt)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Any, Array]:
        """Rows drawn from the mixture, and the component of each."""
        check_is_fitted(self, "params_")
        check_count("n_samples", n_samples)
        return self._model.sample(self.params_, n_samples, generator(random_state))

    def _describe(self) -> Description:
        family, count = self._model.family, self._model.n_components
        return Description(
            title=f"Mixture of {count} component{'s' * (count > 1)}: {family.title}",
            n_parameters=self.n_parameters_,
            lines=[("weight", self.weights_), *family.describe(self.params_, self._columns)],
            notices=family.notices(),
            result=getattr(self, "result_", None),
            n_rows=getattr(self, "n_rows_", 0),
        )


def _partition(start: Any, n_rows: int, n_components: int) -> Array:
    """Labels of any kind as the numbers 0 to K − 1, in their sorted order."""
    labels = np.asarray(start)
    if labels.shape != (n_rows,):
        raise ValueError(
            f"start must be a dict of parameters, a fitted estimator, or one label for each of "
            f"the {n_rows} rows; this has shape {labels.shape}"
        )
    if (missing := (labels != labels) | (labels == np.array(None))).any():
        raise ValueError(f"start has no label for row {missing.argmax()}")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) != n_components:
        raise ValueError(f"start has {len(classes)} classes, but n_components is {n_components}")
    return codes
