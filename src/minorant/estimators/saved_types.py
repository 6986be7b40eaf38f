"""All that a saved model can hold. The names and fields of these classes are part of the format.

Changing one takes a new `saving.VERSION` and a migration, which the fixtures in the tests enforce.
"""

from minorant import families
from minorant.data.design import Design
from minorant.data.factors import Factor
from minorant.data.source import Column
from minorant.engine.result import Result, Trace
from minorant.estimators.factor_analysis import FactorAnalysis
from minorant.estimators.gaussian_mixture import GaussianMixture
from minorant.estimators.hmm import HMM
from minorant.estimators.mixture import Mixture
from minorant.estimators.state_space import StateSpace
from minorant.families.censored.bounded import Extent
from minorant.families.gaussian.family import Scales
from minorant.families.gaussian.prior import ConjugatePrior, PseudoRows
from minorant.families.gaussian.redundancy import Redundancy, SetAside
from minorant.families.product import Part, Product
from minorant.families.regression.responses import Events, Measurements, Successes
from minorant.models.factor.model import FactorModel
from minorant.models.hmm.chain import Chain, LogitChain
from minorant.models.hmm.model import HiddenMarkovModel
from minorant.models.logit import Logit
from minorant.models.mixture.membership import LogitMembership, Membership
from minorant.models.mixture.model import MixtureModel
from minorant.models.state_space.model import StateSpaceModel
from minorant.params.constraints import Positive, Real, UnitInterval

ESTIMATORS = {
    kind.__name__: kind for kind in (FactorAnalysis, GaussianMixture, HMM, Mixture, StateSpace)
}
RECORDS = {
    kind.__name__: kind
    for kind in (
        *(Column, Design, Factor, Result, Trace, Positive, Real, UnitInterval),
        *(getattr(families, name) for name in families.__all__),
        *(ConjugatePrior, PseudoRows, Redundancy, Scales, SetAside, Extent, Part, Product),
        *(Events, Measurements, Successes),
        *(MixtureModel, Membership, LogitMembership, Logit),
        *(HiddenMarkovModel, Chain, LogitChain, FactorModel, StateSpaceModel),
    )
}
