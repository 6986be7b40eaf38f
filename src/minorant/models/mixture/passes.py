"""The blocked, threaded pass of a mixture over its rows: the E-step, and all that shares it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minorant.data.source import Block, Blocks, Source
from minorant.families.base import Family, Statistics
from minorant.kernels.memory import Scratch
from minorant.kernels.softmax import largest, softmax
from minorant.models.mixture.membership import Membership
from minorant.params.trees import Array, Params

# What a block and its work space hold. Short blocks keep threads waiting for Python's lock, and
# long ones leave the cache, or leave threads with nothing to do.
_LEAST_CELLS, _MOST_CELLS, _WANTED_BLOCKS = 100_000, 400_000, 8
_LEAST_COUNT = 1e-200  # an empty component still divides by its count
_scratch = Scratch()


class Encoded(NamedTuple):
    cells: Any  # from `Family.encode`
    weights: Array
    rows: range | Array
    labels: Array | None
    covariates: Any  # from `Membership.encode`


class Rows(NamedTuple):
    """The data of a mixture: a source, and its blocks as the family wants them."""

    source: Source
    blocks: Blocks[Encoded]


class MixtureStats(NamedTuple):
    family: Statistics
    logliks: Array  # (S,)
    membership: Params  # the total of `Membership.accumulate`


class Prepared(NamedTuple):
    family: Any
    log_weights: Array  # (S, K)
    membership: Any


class Posterior(NamedTuple):
    """One block's part of the E-step; see `softmax`. Valid until the thread's next block."""

    resp: Array
    row_loglik: Array
    totals: Array
    memos: tuple[Any, Any]  # of the family and of the membership


class Passes:
    """The methods of `MixtureModel` that go over the rows."""

    family: Family
    n_components: int
    membership: Membership

    def encode(self, block: Block) -> Encoded:
        cells, covariates = self.family.encode(block), self.membership.encode(block)
        return Encoded(cells, block.weights, block.rows, block.labels, covariates)

    def block_size(self, source: Source, n_stacked: int = 1) -> int:
        cells_in_row = self.family.row_footprint(len(source.columns))
        each = self.n_components + 1 + self.membership.row_footprint(self.n_components)
        cells_in_row += n_stacked * each
        even_share = -(-source.n_rows // _WANTED_BLOCKS)
        size = min(max(even_share, _LEAST_CELLS // cells_in_row), _MOST_CELLS // cells_in_row)
        return max(size, 256)

    def rows(self, source: Source, n_stacked: int = 1, keep: bool = True) -> Rows:
        return Rows(source, source.blocks(self.block_size(source, n_stacked), self.encode, keep))

    def _prepare(self, params: Params) -> Prepared:
        return Prepared(
            self.family.prepare(params), *self.membership.prepare(params, self.n_components)
        )

    def posterior_at(self, params: Params) -> tuple[Prepared, Callable[..., Posterior]]:
        """The prepared parameters, and the function from a block to its `Posterior`."""
        prepared = self._prepare(params)
        n_stacked, count = len(prepared.log_weights), prepared.log_weights.size

        def posterior(block: Encoded) -> Posterior:
            work = _scratch(count + n_stacked, len(block.weights))
            resp, row_loglik = work[:count], work[count:]
            memos = self._log_density(prepared, block, resp)
            totals = np.zeros((n_stacked, self.n_components + 1))
            softmax(resp, prepared.log_weights, block.weights, row_loglik, totals)
            return Posterior(resp, row_loglik, totals, memos)

        return prepared, posterior

    def _log_density(self, prepared: Prepared, block: Encoded, out: Array) -> tuple[Any, Any]:
        """Of a row and each class, but for the `log_weights`."""
        memo = self.family.log_density(prepared.family, block.cells, out)
        memos = memo, self.membership.add_to(out, prepared.membership, block.covariates)
        self._impose_labels(block, out, own=None, others=-np.inf)
        return memos

    def _sums(self, ready: Prepared, block: Encoded, resp: Array, memos: Any) -> Params:
        return {
            "family": self.family.accumulate(ready.family, block.cells, resp, memos[0]),
            "latent": self.membership.accumulate(
                ready.membership, block.covariates, resp, memos[1]
            ),
        }

    def _impose_labels(self, block: Encoded, out: Array, own: Array | None, others: float) -> None:
        """In labelled rows of `out` (C, B), put `own` (B,) at the label, `others` elsewhere."""
        if block.labels is not None:
            rows = np.flatnonzero(block.labels >= 0)
            is_own = np.arange(len(out))[:, None] % self.n_components == block.labels[rows]
            out[:, rows] = np.where(is_own, out[:, rows] if own is None else own[rows], others)

    def e_step(self, params: Params, data: Rows) -> tuple[MixtureStats, float]:
        prepared, posterior = self.posterior_at(params)
        shared = prepared.log_weights

        def add_up(block: Encoded) -> Params:
            if block.labels is None and block.covariates is None:  # the rows share their prior
                totals = np.zeros((len(shared), self.n_components + 1))
                arguments = prepared.family, block.cells, shared, block.weights, totals
                if sums := self.family.sweep(*arguments):
                    return {"totals": totals, "family": sums, "latent": {}}
            resp, _, totals, memos = posterior(block)
            return {"totals": totals, **self._sums(prepared, block, resp, memos)}

        added = data.blocks.reduce(add_up)
        logliks = added["totals"][:, -1]
        stats = self.statistics(added["totals"][:, :-1].ravel(), added, params, logliks)
        return stats, sum(logliks.tolist())

    def statistics(self, counts: Array, sums: Params, at: Params, logliks: Array) -> MixtureStats:
        family = Statistics(np.maximum(counts, _LEAST_COUNT), sums["family"], at, self.n_components)
        return MixtureStats(family, logliks, sums["latent"])

    def statistics_under(
        self, memberships: Callable[[range | Array], Array], at: Params, data: Rows
    ) -> MixtureStats:
        """The statistics if the rows at some places had those (C, n) `memberships`."""
        prepared = self._prepare(at)

        def add_up(block: Encoded) -> Params:
            resp, n_rows = _scratch(prepared.log_weights.size, len(block.weights)), len(block.rows)
            memos = self._log_density(prepared, block, resp)
            np.multiply(memberships(block.rows), block.weights[:n_rows], out=resp[:, :n_rows])
            resp[:, n_rows:] = 0.0
            self._impose_labels(block, resp, own=block.weights, others=0.0)
            return {"counts": resp.sum(axis=1), **self._sums(prepared, block, resp, memos)}

        added = data.blocks.reduce(add_up)
        return self.statistics(added["counts"], added, at, np.empty(0))

    def statistics_for(self, q: Array, params: Params, data: Rows) -> MixtureStats:
        """The statistics under the distribution `q` (n, K) of each of the user's rows' classes."""
        return self.statistics_under(lambda rows: q[rows].T, params, data)

    def log_joint(self, params: Params, data: Rows) -> Array:
        prepared = self._prepare(params)

        def joint(block: Encoded) -> Array:
            densities = _scratch(prepared.log_weights.size, len(block.weights))
            self._log_density(prepared, block, densities)
            return densities.T + prepared.log_weights.ravel()

        return data.blocks.collect(joint)

    def log_shares(self, params: Params, data: Rows) -> Array:
        """(n, K): each row's log-likelihood plus the log of its posterior."""
        return self.log_joint(params, data)

    def row_loglik(self, params: Params, data: Rows) -> Array:
        return self.row_logliks(params, data)[:, 0]

    def row_logliks(self, params: Params, data: Rows) -> Array:
        """(n, S), for a stack."""
        _, posterior = self.posterior_at(params)
        return data.blocks.collect(lambda block: posterior(block).row_loglik.T)

    def responsibilities(self, params: Params, data: Rows) -> Array:
        """(n, C), times the row weights if the data has any."""
        _, posterior = self.posterior_at(params)
        return data.blocks.collect(lambda block: posterior(block).resp.T)

    def likeliest(self, params: Params, data: Rows) -> Array:
        """(n,): the component of each row. It needs no softmax."""
        prepared = self._prepare(params)

        def labels_of(block: Encoded) -> Array:
            work = _scratch(self.n_components + 1, len(block.weights))
            labels = np.empty(len(block.weights), dtype=np.intp)
            self._log_density(prepared, block, work[1:])
            largest(work[1:], prepared.log_weights[0], labels, work[0])
            if not np.isfinite(work[0].min()):
                raise impossible_row(block, work[0])
            return labels

        return data.blocks.collect(labels_of)


def impossible_row(block: Encoded, row_loglik: Array) -> ValueError:
    row = block.rows[np.isfinite(row_loglik).argmin()]
    return ValueError(f"row {row} has probability 0 under every component")
