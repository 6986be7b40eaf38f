"""The fitting of `Mixture` and `GaussianMixture`."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from minorant.data.labels import read_labels, read_partition
from minorant.data.large.opening import as_source
from minorant.data.source import Column, Source
from minorant.engine.fit import announce, as_params, check_count, checked, generator
from minorant.engine.fixed import holding, read_masks, require_values, restore
from minorant.engine.model import Model
from minorant.engine.result import Interrupted, Result
from minorant.estimators import online
from minorant.estimators.base import Estimator
from minorant.estimators.fitted_mixture import FittedMixture
from minorant.families.base import Family
from minorant.models.mixture.degeneracy import worth_of_component
from minorant.models.mixture.fit import fit_mixture, start_from_partition
from minorant.models.mixture.identifiability import why_unidentified
from minorant.models.mixture.membership import Membership
from minorant.models.mixture.model import MixtureModel
from minorant.models.mixture.passes import Rows
from minorant.models.mixture.plan import BRIEF, Plan
from minorant.params.errors import DataWarning, DegeneracyWarning, IdentifiabilityWarning, warn
from minorant.params.layout import Layout
from minorant.params.trees import Array, Params, leaves, name_of, overlay
from minorant.report.summary import describe_discarded


class MixtureEstimator(FittedMixture):
    n_init: int | str
    prior: Any
    fixed: Any
    warm_start: bool
    _model_type: type[MixtureModel] = MixtureModel
    _entries_by_class: tuple[str, ...] = ("weights", "membership")  # any of them tells K

    @abstractmethod
    def _family(self, table: Source) -> Family:
        """The family that the options ask for, on this data."""

    @abstractmethod
    def _family_of(
        self, params: Params, columns: Any, levels: Any
    ) -> tuple[Family, Sequence[Hashable]]:
        """The same for `from_params`, bound to those, and the names of its columns."""

    def _membership(self) -> Membership:
        return Membership()

    def _plan(self, model: MixtureModel) -> Plan:
        """The starts that the options ask for."""
        if isinstance(self.n_init, str) and self.n_init == "auto":
            return Plan()
        check_count("n_init, unless it is 'auto',", self.n_init)
        return Plan(n_starts=int(self.n_init))

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        start: Any = None,
        labels: Any = None,
    ) -> Self:
        """Fit the mixture to an array or a frame. `y` is ignored.

        `sample_weight` counts as repeats of each row. `start` is a partition (n,), a dict like
        `params_`, or a fitted estimator. A complete start replaces the search, and with a partial
        one the rest is searched. Either way, the components keep its order.

        `labels` (n,) gives the classes that are known, with None, NaN or −1 for the other rows.
        Component k then stands for the class `classes_[k]`.
        """
        start = self._or_warm(start)
        table = self._table_from(X, sample_weight, start)
        table, classes = self._labelled(table, labels)
        with self._working():
            model, data = self._unfitted_model(table).bind(table)
            self._fit_bound(model, data, self._started(model, data, table, start))
        if table.is_labelled:
            self.classes_ = classes
        self._announce()
        return self

    def _labelled(self, table: Source, labels: Any) -> tuple[Source, Any]:
        check_count("n_components", self.n_components)
        if labels is None:
            return table, None
        known, classes = read_labels(labels, table.n_rows, self.n_components)
        return table.changed(labels=known if known.max() >= 0 else None), classes

    def bind(self, X: Any, sample_weight: Any = None, labels: Any = None) -> tuple[Model, Rows]:
        """The model and `X`, as the engine takes them; before a fit, the model that `fit` builds.

        It lets an estimator stand for its model in `em`, `decompose`, `infer` and the like.
        """
        if hasattr(self, "params_"):
            return super().bind(X, sample_weight, labels)
        table, _ = self._labelled(self._table_to_fit(X, sample_weight, {}), labels)
        model, data = self._unfitted_model(table).bind(table)
        return holding(model, self._masks_for(model)), data

    def _table_to_fit(self, X: Any, sample_weight: Any, grid: Mapping[str, Any]) -> Source:
        return as_source(X, sample_weight, n_jobs=self.n_jobs)

    def _or_warm(self, start: Any) -> Any:
        return self if start is None and self.warm_start and hasattr(self, "params_") else start

    def _table_from(self, X: Any, sample_weight: Any, start: Any) -> Source:
        if isinstance(start, FittedMixture) and self._resumes(start):
            return as_source(X, sample_weight, start._columns, self.n_jobs)
        return self._table_to_fit(X, sample_weight, {})

    def _resumes(self, start: FittedMixture) -> bool:
        """Whether `start` has fitted the same model, and so says how to read the columns."""
        covariates = list(self._membership().named_columns)
        return hasattr(start, "params_") and covariates == [*start._model.membership.named_columns]

    partial_fit = available_if(lambda self: self._model_type is MixtureModel)(online.partial_fit)

    def fit_predict(self, X: Any, y: Any = None, **fit_options: Any) -> Array:
        """Fit, and return the likeliest component of each row, or its known one."""
        _, rows = self.fit(X, y, **fit_options).bind(X, labels=fit_options.get("labels"))
        return self._model.likeliest(self.params_, rows)

    def _fit_among(self, table: Source, neighbours: Sequence[Any], brief: bool) -> None:
        self._fit_beside(*self._unfitted_model(table).bind(table), table, neighbours, brief)

    def _fit_fold(
        self, training: Source, whole: Any, neighbours: Sequence[Any], brief: bool
    ) -> None:
        """The families, their levels and the columns set aside are those of all the rows."""
        model, rows = whole._model, training.without_weightless_rows()
        model.require_enough_rows(rows)
        self._fit_beside(model, model.rows(rows), training, neighbours, brief)

    def _held_out_loglik(self, held_out: Source, unit: float) -> float:
        """A fit gives probability 0 to what its rows lack, and one new row would then decide."""
        smoothed = overlay(
            self.params_, self._model.family.smoothed(self.result_.stats.family, unit)
        )
        rows = self._rows(held_out.without_weightless_rows())
        return self._model.e_step(restore(smoothed, self.params_, self._masks), rows)[1]

    def _fit_beside(
        self, model: MixtureModel, data: Rows, table: Source, neighbours: Sequence[Any], brief: bool
    ) -> None:
        fits = [(fit._model, fit.params_) for fit in neighbours]
        plan = replace(self._started(model, data, table, None), neighbours=fits)
        self._fit_bound(model, data, replace(plan, effort=BRIEF) if brief else plan)

    def _notices_on(self, table: Source) -> list[str]:
        return self._family(table).bind(table).notices()

    def _unfitted_model(self, table: Source) -> MixtureModel:
        family = self._family(table)
        return self._model_type(family, self.n_components, self.prior, self._membership())

    def _fit_bound(self, model: MixtureModel, data: Rows, plan: Plan) -> None:
        """Only the fit sees merged rows. What it says of rows, it says of the user's."""
        merged, rng = data.source.merged, generator(self.random_state)
        rows = data if merged is data.source else model.rows(merged)
        try:
            result = fit_mixture(model, rows, plan, self._settings_from(plan.given), rng)
        except Interrupted as interruption:
            self._keep_fit(interruption.result, model, data, plan)
            raise
        self._keep_fit(
            result if rows is data else _reworded(result, model, data), model, data, plan
        )

    def _keep_fit(self, result: Result, model: MixtureModel, data: Rows, plan: Plan) -> None:
        self._model, self._masks, self._library = model, plan.masks, data.source.library
        held = Layout(result.params, model.constraints, plan.masks) if plan.masks else None
        self._keep(result, held.size if held else model.n_parameters, data.source)
        self.__dict__.pop("classes_", None)
        reason = why_unidentified(model, self.n_parameters_, data.source)
        self._unidentified = reason and f"the model is not identified: {reason}"
        self._chance_gain = worth_of_component(model, data)

    def _started(self, model: MixtureModel, data: Rows, table: Source, start: Any) -> Plan:
        plan = self._plan(model)
        if isinstance(start, Estimator):
            check_is_fitted(start, "params_")
            start = start.params_
        if isinstance(start, Mapping):
            plan = replace(plan, given=plan.given | model.read(start))
        elif start is not None:
            labels = read_partition(start, table.n_rows, self.n_components)
            plan = replace(plan, given=start_from_partition(model, data, labels))
        masks = self._masks_for(model)
        require_values(masks, plan.given)
        return replace(plan, given=model.family.conform(plan.given), masks=masks)

    def _masks_for(self, model: MixtureModel) -> Params:
        masks = read_masks(model, self.fixed, model.blank()) if self.fixed else {}
        if "weights" in masks and model.membership.named_columns:
            raise ValueError("with covariates the weights are no parameters: fix 'membership'")
        return masks

    def _announce(self) -> None:
        for notice in self._model.family.notices():
            warn(notice[0].upper() + notice[1:], DataWarning)
        announce(self.result_, self._settings)
        if self._unidentified:
            advice = "Other parameters fit as well, so use fewer components or more columns"
            warn(f"{self._unidentified.capitalize()}. {advice}", IdentifiabilityWarning)
        # Small collapses are everyday chance, and only in the summary. A large one is news.
        discarded = self.result_.discarded
        if discarded and discarded.objective > self.result_.objective + 3 * self._chance_gain:
            warn(f"The fit is regular, but {describe_discarded(discarded)}", DegeneracyWarning)

    @classmethod
    def from_params(
        cls, params: Params, columns: Any = None, levels: Any = None, **options: Any
    ) -> Self:
        """A model with these parameters, and no data.

        `columns` names the columns, as a list or as a dict like `columns_`. `levels` is a dict
        like `levels_`; a categorical column that it leaves out has the levels 0, 1, …. Predictors
        and covariates are numbers unless it lists their levels.
        """
        params, levels = as_params(params), levels or {}
        if not (by_class := [params[name] for name in cls._entries_by_class if name in params]):
            raise ValueError(f"the parameters lack {cls._entries_by_class[0]!r}")
        self = cls(**{"n_components": len(np.atleast_1d(by_class[0])), **options})
        family, names = self._family_of(params, columns, levels)
        model = cls._model_type(
            family, self.n_components, None, self._membership().with_levels(levels)
        )
        params = model.read(params)
        if lacking := leaves(model.blank()).keys() - leaves(params).keys():
            raise ValueError(f"the parameters lack {', '.join(sorted(map(name_of, lacking)))}")
        self._model, self._masks = model, {}
        self._library = "pandas" if all(isinstance(name, str) for name in names) else None
        sizes = {names[j]: len(i.values) for j, i in family.items(checked(model, params)).items()}
        modelled = family.modelled_among(list(map(Column, names)))
        sizes |= {name: 2 for name in names if name not in modelled}
        self._keep_params(params, model.n_parameters, _named_columns(names, levels, sizes))
        return self


def _reworded(result: Result, model: MixtureModel, data: Rows) -> Result:
    """`result`, with its degeneracies told of the rows in `data`."""
    reasons = result.degeneracies and tuple(model.degeneracies(result.params, result.stats, data))
    discarded = result.discarded and _reworded(result.discarded, model, data)
    return replace(result, degeneracies=reasons or result.degeneracies, discarded=discarded)


def _named_columns(
    names: Sequence[Hashable], levels: Mapping[Hashable, Any], sizes: Mapping[Hashable, int]
) -> tuple[Column, ...]:
    if len(set(names)) < len(names):
        raise ValueError(f"columns must all differ: {list(names)}")
    for name, given in levels.items():
        if name not in sizes:
            raise ValueError(
                f"levels names {name!r}, but the categorical columns are {list(sizes)}"
            )
        if not len(given) == len(set(given)) >= sizes[name]:
            raise ValueError(f"{Column(name)} needs {sizes[name]} different levels, not {given}")
    return tuple(
        Column(name, tuple(levels[name]), is_declared=True) if name in levels else Column(name)
        for name in names
    )
