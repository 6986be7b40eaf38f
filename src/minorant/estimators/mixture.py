"""`Mixture`: any family, or a family for each column."""

from collections.abc import Hashable, Sequence
from typing import Any

from minorant.data.table import Table
from minorant.estimators.mixture_base import MixtureEstimator
from minorant.families.base import Family
from minorant.families.choice import choose_family, open_gaussians
from minorant.families.from_params import family_of_params
from minorant.families.product import Product
from minorant.params.trees import Params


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
    random_state : the seed of the search.
    n_jobs : threads; all usable cores by default. The result does not depend on it.
    verbose : None shows a bar on long fits at a terminal, 0 nothing, and 1 a line every 10 steps.

    Attributes
    ----------
    params_ : `weights` (K,) and the family's entries, such as `rates`. With several families,
        `params_["families"][key]` holds each one's entries. Each is also an attribute, such as
        `weights_`. Without a start or labels, the components are in order of falling weight.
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
        *,
        covariance_type: str = "full",
        tol: float = 1e-6,
        max_iter: int = 10_000,
        n_init: int | str = "auto",
        prior: Any = None,
        fixed: Any = None,
        accelerate: bool = True,
        warm_start: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.covariance_type = covariance_type
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.prior = prior
        self.fixed = fixed
        self.accelerate = accelerate
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _family(self, table: Table) -> Family:
        return choose_family(self.family, table, self.covariance_type)

    def _n_structured_columns(self, table: Table) -> int:
        return sum(
            len(part.columns) for part in open_gaussians(choose_family(self.family, table)).values()
        )

    def _family_of(self, params: Params, columns: Any) -> tuple[Family, Sequence[Hashable]]:
        return family_of_params(self.family, params, columns, self.covariance_type)

    @property
    def columns_(self) -> dict[Hashable, list[Hashable]]:
        family, names = self._model.family, [column.name for column in self._columns]
        assert isinstance(family, Product)
        return {key: [names[j] for j in part.columns] for key, part in family.parts.items()}

    @property
    def levels_(self) -> dict[Hashable, list[Any]]:
        return {
            self._columns[j].name: [self._columns[j].meaning(cell) for cell in item.values]
            for j, item in self._model.family.items(self.params_).items()
        }
