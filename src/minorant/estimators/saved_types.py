"""Format 1 of saved models: each name that a file can hold, and where the code keeps its value.

The names in quotes are a promise, and the fixtures in the tests hold us to it. The code behind them
is free: after renaming a field `y` to `outcome`, write `record(..., y="outcome")`. A new field
needs a default, which older files then get. Any other change takes a new `saving.VERSION`.
"""

from minorant import families as fam
from minorant.data.design import Design
from minorant.data.factors import Factor
from minorant.data.source import Column
from minorant.engine.result import Result, Trace
from minorant.estimators.factor_analysis import FactorAnalysis
from minorant.estimators.gaussian_mixture import GaussianMixture
from minorant.estimators.hmm import HMM
from minorant.estimators.mixture import Mixture
from minorant.estimators.state_space import StateSpace
from minorant.families.censored.extent import Extent
from minorant.families.gaussian.family import Scales
from minorant.families.gaussian.prior import ConjugatePrior, PseudoRows
from minorant.families.gaussian.redundancy import Redundancy, SetAside
from minorant.families.product import Part, Product
from minorant.families.regression.discrete import Events, Successes
from minorant.families.regression.measurements import Measurements
from minorant.models.factor.model import FactorModel
from minorant.models.hmm.chain import Chain, LogitChain
from minorant.models.hmm.model import HiddenMarkovModel
from minorant.models.logit import Logit
from minorant.models.mixture.membership import LogitMembership, Membership
from minorant.models.mixture.model import MixtureModel
from minorant.models.state_space.model import StateSpaceModel
from minorant.params.constraints import Positive, Real, UnitInterval
from minorant.report.encoding import record

ESTIMATORS: dict[str, type] = {
    "FactorAnalysis": FactorAnalysis,
    "GaussianMixture": GaussianMixture,
    "HMM": HMM,
    "Mixture": Mixture,
    "StateSpace": StateSpace,
}

# An estimator's attributes, beside its options, parameters and columns. It may lack any of them.
STATE = {
    "model": "_model",
    "fixed": "_masks",
    "n_parameters": "n_parameters_",
    "n_rows": "n_rows_",
    "n_iter": "n_iter_",
    "result": "result_",
    "classes": "classes_",
    "heywood": "heywood_",
    "library": "_library",
    "id_column": "_id_column",
    "notices": "_notices",
    "unidentified": "_unidentified",
    "state_shares": "_shares",
    "starved_states": "_starved",
    "stream": "_stream",
}

RECORDS = {
    # Columns, and the record of a fit
    "Column": record(Column, "name levels is_declared is_bound"),
    "Result": record(
        Result, "params loglik status n_iter n_passes trace degeneracies n_starts n_best discarded"
    ),
    "Trace": record(Trace, "loglik objective accelerated delta_q kl"),
    # The families that users name, with what each has learned of the data
    "Bernoulli": record(fam.Bernoulli, "overall cells"),
    "Beta": record(fam.Beta, "overall"),
    "Binomial": record(fam.Binomial, "overall trials_seen trial_shares trials place"),
    "Categorical": record(fam.Categorical, "overall cells levels"),
    "Custom": record(
        fam.Custom, "overall log_prob start domains support discrete draw mean knots units"
    ),
    "Exponential": record(fam.Exponential, "overall ceiling"),
    "Gamma": record(fam.Gamma, "overall"),
    "Gaussian": record(fam.Gaussian, "covariance min_variance scales prior"),
    "Interval": record(fam.Interval, "inner base extent lower upper"),
    "LogNormal": record(fam.LogNormal, "inner covariance"),
    "Multinomial": record(fam.Multinomial, "overall trials_seen trial_shares"),
    "NegativeBinomial": record(fam.NegativeBinomial, "overall"),
    "Poisson": record(fam.Poisson, "overall"),
    "Regression": record(fam.Regression, "formula family trials design response y offset overall"),
    "StudentT": record(fam.StudentT, "inner df covariance"),
    "Truncated": record(fam.Truncated, "inner base extent lower upper"),
    "VonMises": record(fam.VonMises, "overall"),
    "Weibull": record(fam.Weibull, "overall"),
    "ZeroInflated": record(fam.ZeroInflated, "inner base"),
    # What those hold, or are wrapped in
    "ConjugatePrior": record(ConjugatePrior, "df scale"),
    "PseudoRows": record(PseudoRows, "n_rows squares"),
    "Scales": record(Scales, "means variances floor"),
    "Redundancy": record(Redundancy, "kept mixing offset notices"),
    "SetAside": record(SetAside, "inner redundancy"),
    "Extent": record(Extent, "centre spread floor ceiling"),
    "Part": record(Part, "family columns"),
    "Product": record(Product, "parts remarks"),
    "Design": record(Design, "factors products root reach"),
    "Factor": record(Factor, "label expression levels level_names"),
    "Events": record(Events),
    "Measurements": record(Measurements, "variance floor"),
    "Successes": record(Successes),
    "Positive": record(Positive),
    "Real": record(Real, "scale"),
    "UnitInterval": record(UnitInterval),
    # Models
    "MixtureModel": record(MixtureModel, "family n_components prior membership"),
    "Membership": record(Membership),
    "LogitMembership": record(LogitMembership, "covariates logit"),
    "Logit": record(Logit, "design"),
    "HiddenMarkovModel": record(HiddenMarkovModel, "family n_components prior membership"),
    "Chain": record(Chain, "supports"),
    "LogitChain": record(LogitChain, "supports covariates logit"),
    "FactorModel": record(FactorModel, "n_components isotropic centre variances"),
    "StateSpaceModel": record(StateSpaceModel, "n_components diagonal variances"),
}
