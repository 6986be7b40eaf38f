"""`Mixture`: any family, or a family for each column."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from minorant.data.large.opening import as_source
from minorant.data.source import Column, Source
from minorant.estimators.grid import values_on
from minorant.estimators.mixture_base import MixtureEstimator
from minorant.families.base import Family
from minorant.families.censored.interval import with_bounds
from minorant.families.choice import choose_family, open_gaussians, own_columns
from minorant.families.from_params import family_of_params
from minorant.families.product import Part, Product
from minorant.families.regression.family import Regression
from minorant.inference.odds import odds_table
from minorant.models.mixture import predictions
from minorant.models.mixture.membership import LogitMembership, Membership
from minorant.params.trees import Array, Params


class Mixture(MixtureEstimator):
    """A mixture for any table: numbers, counts, categories, and missing cells among them.

    Parameters
    ----------
    n_components : K.
    family : a name such as "poisson" or an object of `minorant.families`, for all columns; or a
        dict of those, whose keys are columns or tuples of columns. Columns that the dict leaves
        out, and with None all, get the family that their type suggests. Text, booleans,
        categories, numbers with two values and whole numbers with up to 7 are categorical, and
        the other numbers are jointly Gaussian.
        A family that names its own columns, such as a `Regression`, may stand alone, and other
        columns are then ignored.
    covariates : columns on which the chances of the classes depend, by a multinomial logit.
    covariance_type : the structure of Gaussian columns, where `family` leaves it at "full"; see
        `GaussianMixture`.
    tol : the log-likelihood left to gain, in total, at which to stop. With 0, exactly `max_iter`
        steps run.
    max_iter : the most steps in a run. With 0, the start is only evaluated.
    n_init : "auto" searches for the best maximum; a number runs that many starts to the end.
    prior : True or a prior gives a MAP fit, in each family that takes it. A dict gives priors by
        the keys of `columns_`.
    fixed : names of entries, or a dict of boolean masks, to hold at their values in the start.
    accelerate : extrapolate where EM is slow.
    warm_start : start each fit from the one before.
    checkpoint : a file that gets each step. The same fit goes on from there after a kill.
    random_state : the seed of the search.
    n_jobs : threads; all usable cores by default. The result does not depend on it.
    verbose : None shows a bar on long fits at a terminal, 0 nothing, and 1 a line every 10 steps.

    Attributes
    ----------
    params_ : `weights` (K,) and the family's entries, such as `rates`. With several families,
        `params_["families"][key]` holds each one's entries. Each is also an attribute, such as
        `weights_`. Without a start or labels, the components are in order of falling weight.
    membership_ : with `covariates`, the (K, p) log-odds against class 0. `weights_` then holds
        each class's share of the rows.
    predictors_ : the names along the last axis of `membership_`, under "membership", and of each
        regression's `coef`, under its key in `columns_`.
    columns_ : the columns of each family, in the order of its entries. The keys are those of
        `family`, and "gaussian" and "categorical" for the columns that it leaves out.
    levels_ : the levels of each categorical column, in the order of its probabilities.
    classes_ : after a fit with `labels`, the class that each component stands for.
    loglik_ : the total log-likelihood at `params_`.
    n_parameters_, n_rows_, converged_, n_iter_, result_ : the record of the fit.
    """

    def __init__(
        self,
        n_components: int = 1,
        family: Any = None,
        covariates: Any = None,
        *,
        covariance_type: str = "full",
        tol: float = 1e-6,
        max_iter: int = 10_000,
        n_init: int | str = "auto",
        prior: Any = None,
        fixed: Any = None,
        accelerate: bool = True,
        warm_start: bool = False,
        checkpoint: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.covariates = covariates
        self.covariance_type = covariance_type
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.prior = prior
        self.fixed = fixed
        self.accelerate = accelerate
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _family(self, table: Source) -> Family:
        return choose_family(self.family, table, self.covariance_type, _listed(self.covariates))

    def _membership(self) -> Membership:
        covariates = _listed(self.covariates)
        return LogitMembership(covariates) if covariates else Membership()

    def _table_to_fit(self, X: Any, sample_weight: Any, grid: Mapping[str, Any]) -> Source:
        """Columns that no fit would use are not even read."""
        families, covariates = (
            values_on(grid.get(name, [getattr(self, name)])) for name in ("family", "covariates")
        )
        own = [own_columns(family) for family in families]
        only = [*chain(*own, *map(_listed, covariates))] if all(own) else []
        table = as_source(X, sample_weight, n_jobs=self.n_jobs, only=only)
        return table.changed(columns=with_bounds(table.columns, families))

    def _keep_params(self, params: Params, n_parameters: int, columns: tuple[Column, ...]) -> None:
        super()._keep_params(params, n_parameters, with_bounds(columns, [self.family]))

    def _n_structured_columns(self, table: Source) -> int:
        family = choose_family(self.family, table, covariates=_listed(self.covariates))
        return sum(len(part.columns) for part in open_gaussians(family).values())

    def _family_of(
        self, params: Params, columns: Any, levels: Any
    ) -> tuple[Family, Sequence[Hashable]]:
        covariates = _listed(self.covariates)
        return family_of_params(
            self.family, params, columns, self.covariance_type, covariates, levels
        )

    def predict_response(self, X: Any, by_component: bool = False) -> Array:
        """(n,): the mean of a regression's response, given the other columns.

        `X` need not hold the response, which is never used. `by_component` gives (n, K), the mean
        in each component. With R regressions, the shapes are (n, R) and (n, R, K).
        """
        table, model = self._partial_table(X), self._model
        responses = [n for family in self._regressions.values() for n in family.modelled_columns]
        if not responses:
            raise ValueError("predict_response needs a family=minorant.families.Regression(...)")
        means = predictions.mean_responses(model, self.params_, table)
        if not by_component:
            rows = self._rows(table.without_cells(responses))
            means = np.vecdot(means, predictions.probabilities(model, self.params_, rows)[:, None])
        return means[:, 0] if len(responses) == 1 else means

    def odds_ratios(
        self,
        X: Any,
        sample_weight: Any = None,
        kind: str = "observed",
        *,
        reference: int = 0,
        level: float = 0.95,
        **options: Any,
    ) -> Any:
        """A pandas table of the covariates' effects on the odds of each class against `reference`.

        It has a row for each class and predictor. `lower` and `upper` are Wald's limits on the
        `odds_ratio` at the confidence `level`. The other arguments are those of `infer`.
        """
        check_is_fitted(self, "params_")
        if "membership" not in self.predictors_:
            raise ValueError("odds ratios need a fit with covariates=")
        inference = self.infer(X, sample_weight, kind, **options)
        return odds_table(inference, "membership", self.predictors_["membership"], reference, level)

    @property
    def _parts(self) -> dict[Hashable, Part]:
        assert isinstance(self._model.family, Product)
        return self._model.family.parts

    @property
    def _regressions(self) -> dict[Hashable, Regression]:
        return {key: f for key, (f, _) in self._parts.items() if isinstance(f, Regression)}

    @property
    def predictors_(self) -> dict[Hashable, list[str]]:
        designs = {key: family.design for key, family in self._regressions.items()}
        if isinstance(membership := self._model.membership, LogitMembership):
            designs["membership"] = membership.logit.design
        return {key: list(design.names) for key, design in designs.items()}

    @property
    def columns_(self) -> dict[Hashable, list[Hashable]]:
        names = [column.name for column in self._columns]
        return {key: [names[j] for j in part.columns] for key, part in self._parts.items()}

    @property
    def levels_(self) -> dict[Hashable, list[Any]]:
        return {
            self._columns[j].name: [self._columns[j].meaning(cell) for cell in item.values]
            for j, item in self._model.family.items(self.params_).items()
        }


def _listed(covariates: Any) -> list[Hashable]:
    """The option `covariates`, which may be one name."""
    names = [] if covariates is None else values_on(covariates)
    if len(set(names)) < len(names):
        raise ValueError(f"covariates must all differ: {names}")
    return [name.item() if isinstance(name, np.generic) else name for name in names]
