"""`GaussianMixture`, with the arguments and attributes of scikit-learn's."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from minorant.data.source import Source
from minorant.estimators.mixture_base import MixtureEstimator
from minorant.families.base import Family
from minorant.families.gaussian.family import Gaussian
from minorant.families.gaussian.forms import FULL
from minorant.families.gaussian.redundancy import SetAside
from minorant.models.mixture.model import MixtureModel
from minorant.models.mixture.partitions import KINDS
from minorant.models.mixture.plan import Plan
from minorant.params.constraints import PositiveDefinite
from minorant.params.trees import Array, Params


class GaussianMixture(MixtureEstimator):
    """A mixture of multivariate normal distributions, fitted by maximum likelihood.

    Parameters
    ----------
    n_components : K.
    covariance_type : "full", "tied", "diag", "spherical", one of the 14 structures "EII" to
        "VVV", or for one column "E" or "V".
    tol : the log-likelihood left to gain, in total, at which to stop. With 0, exactly `max_iter`
        steps run.
    reg_covar : an extra floor on variances, in the squared units of the data.
    max_iter : the most steps in a run. With 0, the start is only evaluated.
    n_init : "auto" searches for the best maximum; a number runs that many starts to the end.
    init_params : the kind of start: "auto" for a mix, "kmeans", "k-means++", "random" or
        "random_from_data".
    weights_init, means_init, precisions_init : parts of a start, in scikit-learn's shapes.
    prior : True or a `ConjugatePrior` gives a MAP fit, for data with few rows for its columns.
    fixed : names of entries, or a dict of boolean masks, to hold at their values in the start.
    accelerate : extrapolate where EM is slow.
    warm_start : start each fit from the one before.
    checkpoint : a file that gets each step. The same fit goes on from there after a kill.
    random_state : the seed of the search.
    n_jobs : threads; all usable cores by default. The result does not depend on it.
    verbose : None shows a bar on long fits at a terminal, 0 nothing, and 1 a line every
        `verbose_interval` steps.

    Attributes
    ----------
    params_ : `weights` (K,), `means` (K, d), and `covariances` (K, d, d) or, under a diagonal
        structure, `variances` (K, d). Each is also an attribute, such as `means_`. Without a
        start, the components are in order of falling weight.
    loglik_ : the total log-likelihood at `params_`.
    n_parameters_, n_rows_, converged_, n_iter_, result_ : the record of the fit.
    covariances_, precisions_, precisions_cholesky_ : in scikit-learn's shapes for its four types.
    """

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        *,
        tol: float = 1e-6,
        reg_covar: float = 0.0,
        max_iter: int = 10_000,
        n_init: int | str = "auto",
        init_params: str = "auto",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        prior: Any = None,
        fixed: Any = None,
        accelerate: bool = True,
        warm_start: bool = False,
        checkpoint: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: int | None = None,
        verbose_interval: int = 10,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.prior = prior
        self.fixed = fixed
        self.accelerate = accelerate
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.verbose_interval = verbose_interval

    def _family(self, table: Source) -> Family:
        return Gaussian(self.covariance_type, self.reg_covar)

    def _family_of(
        self, params: Params, columns: Any, levels: Any
    ) -> tuple[Family, Sequence[Hashable]]:
        family = Gaussian(self.covariance_type, self.reg_covar).bind_params(params)
        d = np.size(params["means"][0])
        if columns is not None and len(columns) != d:
            raise ValueError(f"columns has {len(columns)} names, and the parameters {d} columns")
        return family, list(range(d) if columns is None else columns)

    def _plan(self, model: MixtureModel) -> Plan:
        given = {"weights": self.weights_init, "means": self.means_init}
        if self.precisions_init is not None:
            given["covariances"] = self._invert(np.asarray(self.precisions_init, dtype=float))
        given = {name: value for name, value in given.items() if value is not None}
        plan = replace(super()._plan(model), given=model.read(given) if given else {})
        if self.init_params == "auto":
            return plan
        if self.init_params not in KINDS:
            raise ValueError(f"init_params must be one of {('auto', *KINDS)}: {self.init_params!r}")
        return replace(plan, kinds=[self.init_params])

    def _invert(self, precisions: Array) -> Array:
        if Gaussian(self.covariance_type).structure.form is not FULL:
            if not (precisions > 0).all():
                raise ValueError("precisions_init must be above 0")
            return 1 / precisions
        if violation := PositiveDefinite().violation(precisions):
            raise ValueError(f"precisions_init {violation}")
        return np.linalg.inv(precisions)

    @property
    def covariances_(self) -> Array:
        if "covariances" in self.params_:
            return self._in_sklearn_shape(self.params_["covariances"])
        return self._in_sklearn_shape(self.params_["variances"])

    @property
    def precisions_(self) -> Array:
        roots = self.precisions_cholesky_
        return roots @ roots.mT if "covariances" in self.params_ else roots**2

    @property
    def precisions_cholesky_(self) -> Array:
        """Upper triangular factors of the precisions; 0 for a column that was set aside."""
        family, d = self._model.family, self.n_features_in_
        kept = np.array(family.redundancy.kept) if isinstance(family, SetAside) else np.arange(d)
        inverses = family.prepare(self.params_).inverses
        roots = np.zeros((len(inverses), *[d] * (inverses.ndim - 1)))
        if inverses.ndim == 3:
            roots[:, kept[:, None], kept] = inverses.mT
        else:
            roots[:, kept] = np.sqrt(inverses)
        return self._in_sklearn_shape(roots)

    def _in_sklearn_shape(self, spreads: Array) -> Array:
        if self.covariance_type == "tied":
            return spreads[0]
        return spreads.max(axis=1) if self.covariance_type == "spherical" else spreads

    @property
    def lower_bound_(self) -> float:
        """The mean log-likelihood of a row, at the returned parameters."""
        return self.loglik_ / self.n_rows_

    @property
    def lower_bounds_(self) -> list[float]:
        """The same after each step."""
        return (self.result_.trace.loglik[1:] / self.n_rows_).tolist()
