"""The Weibull family of lifetimes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gamma

from minorant.data.source import Block, Source
from minorant.data.table import Table
from minorant.families.base import Statistics
from minorant.families.columnwise import MAX_SHAPE, Entry, Stepped, per_cell
from minorant.kernels import weibull as kernels
from minorant.kernels.memory import aligned
from minorant.params.trees import Array, Params

_VARIANCE = np.pi**2 / 6  # of z = shape·log(x / scale), whose mean is −γ


@dataclass(frozen=True, eq=False)
class Weibull(Stepped):
    """Independent columns above 0, with `shapes` and `scales` (K, d).

    A cell exceeds x with probability exp(−(x / scale)^shape). A shape stops at 10⁴, and the fit is
    then degenerate.
    """

    entries = Entry("shapes", "shape", high=MAX_SHAPE**0.5), Entry("scales", "scale")

    def _refuse(self, block: Block) -> None:
        block.refuse(block.values <= 0, "a Weibull value must be above 0")

    def _overall(self, source: Source) -> Array:
        return np.column_stack([np.ones(len(source.columns)), source.profile.mean])

    def encode(self, block: Block) -> Array:
        self._refuse(block)
        return np.log(block.values, out=aligned(*block.values.shape))

    def prepare(self, params: Params) -> tuple[Array, Array]:
        return np.ascontiguousarray(params["shapes"]), np.log(params["scales"], order="C")

    def log_density(self, prepared: tuple[Array, Array], encoded: Array, out: Array) -> None:
        kernels.log_density(encoded, *prepared, out)

    def accumulate(
        self, prepared: tuple[Array, Array], encoded: Array, resp: Array, memo: None
    ) -> Params:
        sums = np.empty((6, *prepared[0].shape))
        kernels.moments(encoded, *prepared, resp, sums)
        return {"moments": np.moveaxis(sums, 0, -1)}

    def _derivatives(self, stats: Statistics) -> tuple[Array, Array]:
        seen, z, _, e, ez, ezz = np.moveaxis(stats.sums["moments"], -1, 0)
        k = stats.at["shapes"]
        gradient = np.stack([seen + z - ez, k * (e - seen)], axis=-1)
        mixed = k * (e - seen + ez)
        hessian = np.stack([z - ez - ezz, mixed, mixed, -k * k * e], axis=-1)
        return gradient, hessian.reshape(*k.shape, 2, 2)

    def first_update(self, stats: Statistics) -> Params:
        """From the mean and the variance of the logs."""
        seen, z, zz = np.moveaxis(stats.sums["moments"][..., :3], -1, 0)
        mean, k = per_cell(z, seen), stats.at["shapes"]
        variance = np.where(seen > 0, per_cell(zz, seen) - mean**2, _VARIANCE) / k**2
        shapes = np.sqrt(_VARIANCE / np.maximum(variance, _VARIANCE / MAX_SHAPE))
        scales = stats.at["scales"] * np.exp(mean / k + np.euler_gamma / shapes)
        return {"shapes": shapes, "scales": scales}

    def _means(self, params: Params) -> Array:
        return params["scales"] * gamma(1 + 1 / params["shapes"])

    def _spreads(self, stats: Statistics) -> Array:
        return _VARIANCE / stats.at["shapes"] ** 2

    def locations(self, params: Params) -> Array:
        return np.log(np.hstack([params["scales"], params["shapes"]]))

    def features(self, table: Table) -> Array:
        return np.log(table.values, dtype=float)

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        drawn = params["scales"][labels] * rng.weibull(params["shapes"][labels])
        return np.maximum(drawn, np.finfo(float).tiny)
