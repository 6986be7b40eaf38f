"""A summary of each column, over all rows that have weight."""

from typing import NamedTuple

import numpy as np

from minorant.data.source import Block, Source
from minorant.kernels.columns import describe_columns
from minorant.params.trees import Array


class Profile(NamedTuple):
    """Each field is (d,). Missing cells are left out."""

    weight: Array
    mean: Array
    sum_of_squares: Array  # about the mean
    low: Array
    high: Array
    n_fractional: Array  # 0 if the column holds only whole numbers

    @property
    def variance(self) -> Array:
        return self.sum_of_squares / self.weight


def profile_of(source: Source) -> Profile:
    size = max(200_000 // len(source.columns), 256)
    return source.blocks(size, _describe).reduce(lambda profile: profile, merge_profiles)


def _describe(block: Block) -> Profile:
    out = np.empty((len(Profile._fields), len(block.columns)))
    describe_columns(block.values, block.weights, out)
    return Profile(*out)


def merge_profiles(a: Profile, b: Profile) -> Profile:
    weight, step = a.weight + b.weight, b.mean - a.mean
    share = np.divide(b.weight, weight, out=np.zeros_like(weight), where=weight > 0)
    return Profile(
        weight,
        a.mean + share * step,
        a.sum_of_squares + b.sum_of_squares + a.weight * share * step * step,
        np.minimum(a.low, b.low),
        np.maximum(a.high, b.high),
        a.n_fractional + b.n_fractional,
    )
