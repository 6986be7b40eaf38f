"""Distributions of a row given its latent class: `from minorant import families as fam`."""

from minorant.families.base import Family
from minorant.families.bernoulli import Bernoulli
from minorant.families.binomial import Binomial
from minorant.families.categorical import Categorical
from minorant.families.exponential import Exponential
from minorant.families.gaussian.family import Gaussian
from minorant.families.log_normal import LogNormal
from minorant.families.multinomial import Multinomial
from minorant.families.poisson import Poisson

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Exponential",
    "Family",
    "Gaussian",
    "LogNormal",
    "Multinomial",
    "Poisson",
]
