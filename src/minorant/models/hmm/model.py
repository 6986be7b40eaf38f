"""The hidden Markov model: its E-step is the mixture's, with sweeps in place of the softmax."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from minorant.data.sequence_input import as_sequences
from minorant.data.sequences import InSequences
from minorant.data.source import Block, Blocks, Source
from minorant.data.table import add_trees
from minorant.kernels.memory import Scratch
from minorant.kernels.trellis import Moves
from minorant.models.hmm.chain import Chain
from minorant.models.hmm.coarse import coarse_start
from minorant.models.hmm.partitions import SequencePartitioner
from minorant.models.hmm.sweeps import Course, Piece, Sweeps
from minorant.models.mixture.model import MixtureModel
from minorant.models.mixture.passes import Encoded, MixtureStats, Posterior, Prepared, Rows
from minorant.params.layout import first_violation
from minorant.params.trees import Array, Params, from_leaves, leaves, take

_UNVISITED = 1e-150  # a count
_scratch = Scratch()


@dataclass(frozen=True, eq=False)
class HiddenMarkovModel(MixtureModel):
    """A mixture whose `membership` is a `Chain`, for `Sequences`.

    Its blocks hold whole sequences, and so are independent like a mixture's. That lets it share
    the search, the verdicts and the predictions. A row's log-likelihood is given the rows before.
    """

    membership: Chain = field(default_factory=Chain)

    # The states of different rows are not independent, so there is no table of them by row.
    log_joint = log_latent = statistics_for = None  # type: ignore[assignment]

    def bind(self, data: Any, sample_weight: Any = None) -> tuple[MixtureModel, Rows]:
        is_ready = isinstance(data, Rows | InSequences)
        return super().bind(data if is_ready else as_sequences(data, sample_weight))

    def require_enough_rows(self, source: Source) -> None:
        """Unlike components, states can outnumber the distinct rows."""
        if source.n_rows < self.n_components:
            raise ValueError(
                f"the data has {source.n_rows} rows, too few for {self.n_components} states"
            )

    def with_zeros_of(self, given: Params) -> "HiddenMarkovModel":
        """The model in which what `given` rules out is no parameter."""
        return replace(self, membership=self.membership.with_zeros_of(given))

    def encode(self, block: Any) -> Encoded:
        pieces = []
        for part in block.pieces(self.block_size(block.table)):
            start = part.start - block.start
            pieces.append(Piece(start, start + len(part.rows), super().encode(part)))
        # The trellis of a long sequence is large, and should be freed with its data.
        course = Course(pieces, block.table, block.start, Scratch() if pieces[1:] else _scratch)
        return Encoded(course, block.weights, block.rows, block.labels, None)

    def _sweeps(self, prepared: Prepared, block: Encoded) -> Sweeps:
        return Sweeps(
            block.cells,
            prepared.log_weights.shape,
            partial(self._log_density, prepared),
            lambda piece: self.membership.moves(prepared.membership, piece.covariates),
        )

    def _forward(self, prepared: Prepared, block: Encoded) -> tuple[Sweeps, Array]:
        sweeps = self._sweeps(prepared, block)
        return sweeps, sweeps.forward()

    def e_step(self, params: Params, data: Rows) -> tuple[MixtureStats, float]:
        prepared = self._prepare(params)

        def add_up(block: Encoded) -> Params:
            sweeps, logliks = self._forward(prepared, block)

            def sums_of(piece: Piece, moves: Moves, pairs: Array) -> Params:
                (resp, counts, memos), encoded = sweeps.emitted(piece), piece.encoded
                moved = self.membership.count(prepared.membership, encoded.covariates, moves, pairs)
                return self._sums(prepared, encoded, resp, memos) | {
                    "counts": counts,
                    "latent": moved,
                }

            added = reduce(add_trees, sweeps.backward(sums_of))
            latent = added["latent"] | {"starts": sweeps.at_firsts()}
            return added | {"logliks": logliks, "latent": latent}

        added = data.blocks.reduce(add_up)
        stats = self.statistics(added["counts"], added, params, added["logliks"])
        return stats, sum(stats.logliks.tolist())

    def m_step(self, params: Params, stats: MixtureStats) -> Params:
        """A state that is never visited keeps its entries, but for those that states share."""
        updated = super().m_step(params, stats)
        if not (is_unvisited := stats.family.counts < _UNVISITED).any():
            return updated
        entries, before = leaves(updated), leaves(params)
        for path, constraint in leaves(self.family.constraints).items():
            kept = np.where(is_unvisited, before[path].T, entries[path].T).T
            if not constraint.violation(kept):
                entries[path] = np.ascontiguousarray(kept)
        return from_leaves(entries)

    def posterior_at(self, params: Params) -> tuple[Prepared, Callable[..., Posterior]]:
        prepared = self._prepare(params)

        def posterior(block: Encoded) -> Posterior:
            sweeps, logliks = self._forward(prepared, block)
            row_logliks = sweeps.row_logliks()
            resp = np.empty((prepared.log_weights.size, row_logliks.shape[1]))
            sweeps.backward(lambda *_: None)
            counts = sweeps.posterior(resp, 0, sweeps.n_steps).reshape(len(logliks), -1)
            return Posterior(resp, row_logliks, np.column_stack([counts, logliks]), (None, None))

        return prepared, posterior

    def loglik(self, params: Params, data: Rows) -> float:
        prepared = self._prepare(params)
        return float(data.blocks.reduce(lambda block: self._forward(prepared, block)[1][0]))

    def _by_row(self, params: Params, data: Rows, pick: Callable[[Sweeps], Array]) -> Array:
        prepared = self._prepare(params)
        return data.blocks.collect(lambda block: pick(self._forward(prepared, block)[0]))

    def filtered(self, params: Params, data: Rows) -> Array:
        """(n, K): the probabilities of the states, given the rows so far."""
        return self._by_row(params, data, Sweeps.filtered)

    def responsibilities(self, params: Params, data: Rows) -> Array:
        return self._by_row(params, data, Sweeps.smoothed)

    def row_logliks(self, params: Params, data: Rows) -> Array:
        return self._by_row(params, data, lambda sweeps: sweeps.row_logliks().T)

    def likeliest(self, params: Params, data: Rows) -> Array:
        """(n,): the likeliest path."""
        prepared = self._prepare(params)
        return data.blocks.collect(lambda block: self._sweeps(prepared, block).best_path())

    def draw_classes(
        self, params: Params, block: Block, resp: Array, rng: np.random.Generator
    ) -> Array:
        path = self._forward(self._prepare(params), self.encode(block))[0].drawn_path(rng)
        return np.pad(path, (0, resp.shape[1] - len(path)), mode="edge")

    def log_shares(self, params: Params, data: Rows) -> Array:
        _, posterior = self.posterior_at(params)

        def shares(block: Encoded) -> Array:
            resp, row_loglik, *_ = posterior(block)
            return (np.log(resp + 1e-300) + row_loglik).T

        return data.blocks.collect(shares)

    def partitioner(self, sample: Any, rng: np.random.Generator) -> SequencePartitioner:
        return SequencePartitioner(self.family.features(sample), sample, self.n_components, rng)

    def statistics_under(
        self, memberships: Callable[[range | Array], Array], at: Params, data: Rows
    ) -> MixtureStats:
        """The states of neighbouring rows are taken as independent."""
        size, count = self.n_components, len(at["startprob"])

        def add_up(block: Encoded) -> Params:
            (_, table, start, _), n_rows = block.cells, len(block.rows)
            shares = np.broadcast_to(memberships(block.rows), (count, n_rows)).astype(float)
            weights, is_first = block.weights[:n_rows], table.is_first[start : start + n_rows]
            by_chain = shares.reshape(-1, size, n_rows)
            pairs = by_chain[..., :-1] @ (by_chain * (weights * ~is_first))[..., 1:].mT
            return {"starts": shares @ (weights * is_first), "pairs": pairs.reshape(count, size)}

        pieces: Any = _Pieces(data.blocks)
        stats = super().statistics_under(memberships, at, data._replace(blocks=pieces))
        return stats._replace(membership=data.blocks.reduce(add_up))

    def starts_ahead_of(self, params: Params, data: Rows, rng: np.random.Generator) -> list[Params]:
        start = coarse_start(self, data, rng)
        if start is None or first_violation(start, self.constraints):
            return []
        return [start] if self.loglik(start, data) > self.loglik(params, data) else []

    def start_from(self, stats: MixtureStats) -> Params:
        return self.membership.start_from(stats.membership) | self.family.first_update(stats.family)

    def reordered(self, params: Params, components: Array) -> Params:
        chain = self.membership.restricted(params, np.atleast_2d(components))
        return take(params, components.ravel()) | chain

    def usual_order(self, params: Params) -> Array:
        """The states by rising location."""
        return np.lexsort(self.family.locations(params).T[::-1])


class _Pieces(NamedTuple):
    """The pieces of a chain's blocks, which are a mixture's blocks."""

    blocks: Blocks[Encoded]

    def reduce(self, function: Callable[[Encoded], Params]) -> Params:
        return self.blocks.reduce(
            lambda block: reduce(add_trees, (function(p.encoded) for p in block.cells.pieces))
        )
