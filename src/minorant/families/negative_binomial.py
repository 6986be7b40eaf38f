"""The negative binomial family of overdispersed counts."""

from dataclasses import dataclass

import numpy as np

from minorant.data.distinct import group_cells
from minorant.data.source import Block, Source
from minorant.data.table import Table
from minorant.families.base import Outcomes, Statistics
from minorant.families.columnwise import Entry, Stepped, per_cell
from minorant.families.counts import refuse_non_counts
from minorant.families.poisson import Poisson
from minorant.families.ratio import off_zero
from minorant.kernels import negative_binomial as kernels
from minorant.params.trees import Array, Params

_LEAST_START = 0.05  # of one count, or of the data's mean if that is less
_START_SIZES = 0.05, 100.0  # the likelihood is too flat beyond them for a quick return

Tallied = list[tuple[Array, Array]]  # each column's distinct counts, and its cells' codes


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Stepped):
    """Independent columns of counts, with `means` and `sizes` (K, d).

    The variance is mean + mean² / size, so that the Poisson is the limit of large sizes.
    """

    entries = Entry("means", "mean", low=1e-100), Entry("sizes", "size", low=1e-8, high=1e10)

    def _refuse(self, block: Block) -> None:
        refuse_non_counts(block)

    def _overall(self, source: Source) -> Array:
        return np.column_stack([off_zero(source.profile.mean), np.ones(len(source.columns))])

    def encode(self, block: Block) -> Tallied:
        self._refuse(block)
        grouped = map(group_cells, block.values)
        return [(counts, codes.astype(np.uint32)) for counts, codes in grouped]

    def prepare(self, params: Params) -> list[tuple[Array, Array]]:
        return list(zip(params["means"].T.copy(), params["sizes"].T.copy(), strict=True))

    def log_density(self, prepared: Tallied, encoded: Tallied, out: Array) -> None:
        out[:] = 0.0
        for column, own in zip(encoded, prepared, strict=True):
            kernels.add_log_density(*column, *own, out)

    def accumulate(self, prepared: Tallied, encoded: Tallied, resp: Array, memo: None) -> Params:
        sums = np.zeros((len(encoded), len(resp), 9))
        for column, own, its_sums in zip(encoded, prepared, sums, strict=True):
            kernels.add_up(*column, *own, resp, its_sums)
        sums = sums.swapaxes(0, 1)
        hessian = sums[..., 5:].reshape(len(resp), -1, 2, 2)
        return {"moments": sums[..., :3], "gradient": sums[..., 3:5], "hessian": hessian}

    def first_update(self, stats: Statistics) -> Params:
        """From the mean and the variance."""
        seen, first, second = np.moveaxis(stats.sums["moments"], -1, 0)
        shift = per_cell(first, seen)
        least = _LEAST_START * np.minimum(self.overall[:, 0], 1.0)
        means = np.maximum(stats.at["means"] + shift, least)
        excess = np.maximum(per_cell(second, seen) - shift**2 - means, 1e-100)
        return {"means": means, "sizes": np.clip(means**2 / excess, *_START_SIZES)}

    def _means(self, params: Params) -> Array:
        return params["means"]

    def locations(self, params: Params) -> Array:
        return np.sqrt(params["means"] / self.overall[:, 0])

    def features(self, table: Table) -> Array:
        return np.log1p(table.values, dtype=float)

    def outcomes(self, table: Table) -> Outcomes:
        return Poisson().outcomes(table)

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        means, sizes = params["means"][labels], params["sizes"][labels]
        return rng.poisson(rng.gamma(sizes, means / sizes)).astype(float)

    @property
    def title(self) -> str:
        return "Negative binomial"
