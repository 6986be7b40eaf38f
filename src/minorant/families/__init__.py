"""Distributions of a row given its latent class: `from minorant import families as fam`."""

from minorant.families.base import Family
from minorant.families.gaussian.family import Gaussian

__all__ = ["Family", "Gaussian"]
