"""Distributions of a row given its latent class: `from minorant import families as fam`."""

from minorant.families.base import Family
from minorant.families.bernoulli import Bernoulli
from minorant.families.beta import Beta
from minorant.families.binomial import Binomial
from minorant.families.categorical import Categorical
from minorant.families.censored.interval import Interval
from minorant.families.censored.truncated import Truncated
from minorant.families.custom import Custom
from minorant.families.exponential import Exponential
from minorant.families.gamma import Gamma
from minorant.families.gaussian.family import Gaussian
from minorant.families.log_normal import LogNormal
from minorant.families.multinomial import Multinomial
from minorant.families.negative_binomial import NegativeBinomial
from minorant.families.poisson import Poisson
from minorant.families.regression.family import Regression
from minorant.families.student_t import StudentT
from minorant.families.von_mises import VonMises
from minorant.families.weibull import Weibull
from minorant.families.zero_inflated import ZeroInflated

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Custom",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "Interval",
    "LogNormal",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Regression",
    "StudentT",
    "Truncated",
    "VonMises",
    "Weibull",
    "ZeroInflated",
]
