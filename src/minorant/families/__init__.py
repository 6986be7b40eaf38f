"""Distributions of a row given its latent class: `from minorant import families as fam`."""

from minorant.families.base import Family
from minorant.families.bernoulli import Bernoulli
from minorant.families.beta import Beta
from minorant.families.binomial import Binomial
from minorant.families.categorical import Categorical
from minorant.families.exponential import Exponential
from minorant.families.gamma import Gamma
from minorant.families.gaussian.family import Gaussian
from minorant.families.log_normal import LogNormal
from minorant.families.multinomial import Multinomial
from minorant.families.poisson import Poisson
from minorant.families.von_mises import VonMises
from minorant.families.weibull import Weibull

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "LogNormal",
    "Multinomial",
    "Poisson",
    "VonMises",
    "Weibull",
]
