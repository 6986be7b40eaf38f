"""The membership of a hidden Markov model: its states move by one matrix, or by logits.

The sums of a pass are `starts` (C,), the expected sequences that start in each state, and `pairs`
(C, K), the expected moves. They come from the sweeps, through `moves` and `count`.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from minorant.data.design import Design, main_effects
from minorant.data.source import Block
from minorant.families.base import Statistics
from minorant.kernels.memory import aligned
from minorant.kernels.trellis import Moves
from minorant.models.hmm.sweeps import moves_of, width_for
from minorant.models.logit import Logit
from minorant.models.mixture.membership import Membership
from minorant.params.constraints import Simplex
from minorant.params.layout import first_violation
from minorant.params.trees import Array, Params, take

# EM never leaves a 0, and a fit must not call new data impossible. Only a start can ask for a 0.
_LEAST_PROBABILITY = 1e-30
_LEAST_COUNT = 1e-200
_SPARE = 0.02  # of a start's probability, which is spread evenly
_SQUARINGS = 60  # 2⁶⁰ steps stand for ever, and are too few for the least probability to matter


@dataclass(frozen=True, eq=False)
class Chain(Membership):
    """`startprob` (C,) and `transmat` (C, K). They are 0 outside their `supports`."""

    supports: Mapping[str, Array] = field(default_factory=dict, kw_only=True)
    entry: ClassVar[str] = "transmat"  # of the transitions
    _counted: ClassVar[dict[str, str]] = {"startprob": "starts", "transmat": "pairs"}

    def with_zeros_of(self, given: Params) -> Self:
        rows = {name: given[name] for name in self._counted if name in given}
        if violation := first_violation(rows, dict.fromkeys(rows, Simplex())):
            raise ValueError(f"the parameter {violation}")
        found = {name: probabilities > 0 for name, probabilities in rows.items()}
        return replace(self, supports={name: s for name, s in found.items() if not s.all()})

    @property
    def constraints(self) -> Params:
        return {name: Simplex(self.supports.get(name, True)) for name in self._counted}

    def constant(self, weights: Array) -> Params:
        return self._near(weights, weights[:, None].repeat(weights.shape[1], axis=1))

    def _near(self, starts: Array, matrices: Array) -> Params:
        """The entries that come nearest to those (S, K) and (S, K, K) probabilities."""
        starts = _normalized(starts * self.supports.get("startprob", True)).ravel()
        rows = _normalized(matrices * self.supports.get("transmat", True)).reshape(len(starts), -1)
        return {"startprob": starts, self.entry: self._from_rows(rows)}

    def _from_rows(self, rows: Array) -> Array:
        return rows

    def start_from(self, sums: Params, spare: float = _SPARE) -> Params:
        size = sums["pairs"].shape[1]
        starts, pairs = sums["starts"].reshape(-1, size), sums["pairs"].reshape(-1, size, size)
        return self._near(_loosened(starts, 0.5), _loosened(pairs, spare))

    def restricted(self, params: Params, kept: Array) -> Params:
        """The chains on the states `kept` (M, L) of a stack, in that order."""
        size, starts = params[self.entry].shape[1], params["startprob"][kept]
        moves = params[self.entry][kept[:, :, None], kept[:, None, :] % size]
        moves, is_whole = moves.reshape(kept.size, *moves.shape[2:]), kept.shape[1] == size
        return {
            "startprob": (starts if is_whole else _loosened(starts)).ravel(),
            self.entry: self._made_valid(moves, is_whole),
        }

    def _made_valid(self, moves: Array, is_whole: bool) -> Array:
        return moves if is_whole else _loosened(moves)

    def row_footprint(self, n_components: int) -> int:
        return 2 * width_for(n_components)

    def prepare(self, params: Params, n_components: int) -> tuple[Array, Any]:
        log_starts = _logs(params["startprob"]).reshape(-1, n_components)
        return log_starts, self._prepare(params[self.entry], log_starts)

    def _prepare(self, transitions: Array, log_starts: Array) -> Any:
        matrices = transitions.reshape(len(log_starts), 1, -1, log_starts.shape[1])
        return moves_of(_logs(matrices), matrices, log_starts)

    def moves(self, prepared: Any, encoded: Any) -> Moves:
        """Into the steps of a block."""
        return prepared

    def matrices(self, params: Params, block: Block) -> Array:
        """(n, K, K): the transition matrices into the rows of any block."""
        return np.tile(params["transmat"], (len(block.rows), 1, 1))

    def count(self, prepared: Any, encoded: Any, moves: Moves, pairs: Array) -> Params:
        """A block's sums, but for `starts`, from its expected moves (S, n, K, K)."""
        return {"pairs": pairs.sum(axis=1).reshape(-1, pairs.shape[-1])}

    def reordered(self, sums: Params, order: Array) -> Params:
        return {"starts": sums["starts"][order], "pairs": sums["pairs"][order][:, order]}

    def update(self, stats: Statistics, sums: Params) -> Params:
        return {
            name: _estimated(stats.at[name], sums[counts], stats.n_components)
            for name, counts in self._counted.items()
        }

    def expected_loglik(self, params: Params, stats: Statistics, sums: Params) -> float:
        each = ((params[name], sums[counts]) for name, counts in self._counted.items())
        return sum(float(counts[counts > 0] @ _logs(p[counts > 0])) for p, counts in each)

    def expected_gradient(self, params: Params, stats: Statistics, sums: Params) -> Params:
        each = self._counted.items()
        return {
            name: sums[counts] / np.maximum(params[name], _LEAST_COUNT) for name, counts in each
        }

    def describe(self, params: Params) -> list[tuple[str, Array]]:
        return [("start probability", params["startprob"]), *self._describe(params)]

    def _describe(self, params: Params) -> list[tuple[str, Array]]:
        lines = [(f"moves to {k}", to) for k, to in enumerate(params["transmat"].T)]
        return [*lines, ("mean stay", dwell_times(params["transmat"]))]


@dataclass(frozen=True, eq=False)
class LogitChain(Chain):
    """`transition_coef` (C, K, p) holds, for each state that is left, a `Logit` of the next one.

    The covariates of a row drive the move into it, so a sequence's first row needs none.
    """

    covariates: Sequence[Hashable]
    logit: Logit = field(default=None, repr=False)  # type: ignore[assignment]
    entry: ClassVar[str] = "transition_coef"
    _counted: ClassVar[dict[str, str]] = {"startprob": "starts"}

    @property
    def named_columns(self) -> Sequence[Hashable]:
        return self.covariates

    def bind(self, source: Any) -> Membership:
        if source.n_rows == source.units.n_rows:
            raise ValueError("covariates drive the transitions, but no sequence has two steps")
        return replace(self, logit=Logit(Design.of_columns(self.covariates, source.later_rows())))

    def subjects(self) -> Params:
        return {self.entry: self.logit.design.names}

    def with_levels(self, levels: Mapping[Hashable, Sequence[Any]]) -> Membership:
        return replace(self, logit=Logit(Design.assume(main_effects(self.covariates), levels)))

    @property
    def constraints(self) -> Params:
        return super().constraints | {self.entry: self.logit.constraint}

    def _from_rows(self, rows: Array) -> Array:
        return self.logit.constant(rows)

    def _made_valid(self, moves: Array, is_whole: bool) -> Array:
        return moves - moves[:, :1]

    def encode(self, block: Any) -> Array:
        needed = np.pad(~block.is_first, (0, len(block.weights) - len(block.rows)))
        return self.logit.design.encode(block, needed)

    def row_footprint(self, n_components: int) -> int:
        return 4 * width_for(n_components) ** 2

    def _prepare(self, transitions: Array, log_starts: Array) -> tuple[Array, Array]:
        return self.logit.prepare(transitions), log_starts

    def moves(self, prepared: Any, encoded: Array) -> Moves:
        (coef, log_starts), n_steps = prepared, encoded.shape[1]
        size, both = coef.shape[1], aligned(2, len(coef) * coef.shape[1], n_steps)
        self.logit.log_probabilities(coef, encoded, *both)
        logs, probabilities = np.moveaxis(both.reshape(2, -1, size, size, n_steps), -1, 2)
        return moves_of(logs, probabilities, log_starts)

    def matrices(self, params: Params, block: Block) -> Array:
        size = len(params["startprob"])
        moves = self.moves(self.prepare(params, size)[1], self.logit.design.encode(block))
        return np.exp(moves.logs[0, : len(block.rows), :size, :size])

    def count(self, prepared: Any, encoded: Array, moves: Moves, pairs: Array) -> Params:
        size = pairs.shape[-1]
        probabilities, targets = (
            np.ascontiguousarray(np.moveaxis(by_step, 1, -1)).reshape(-1, encoded.shape[1])
            for by_step in (moves.forth[..., :size, :size], pairs)
        )
        return {
            "pairs": targets.sum(axis=1).reshape(-1, size),
            "logit": self.logit.accumulate(prepared[0], encoded, probabilities, targets),
        }

    def reordered(self, sums: Params, order: Array) -> Params:
        logit = self.logit.reordered(take(sums["logit"], order), order)
        return super().reordered(sums, order) | {"logit": logit}

    def update(self, stats: Statistics, sums: Params) -> Params:
        coef = self.logit.update(stats.at[self.entry], sums["logit"])
        return super().update(stats, sums) | {self.entry: coef}

    def halve(self, before: Params, after: Params) -> Params:
        return {self.entry: (before[self.entry] + after[self.entry]) / 2}

    def expected_loglik(self, params: Params, stats: Statistics, sums: Params) -> float:
        own = self.logit.expected_loglik(params[self.entry], stats.at[self.entry], sums["logit"])
        return super().expected_loglik(params, stats, sums) + own

    def expected_gradient(self, params: Params, stats: Statistics, sums: Params) -> Params:
        own = self.logit.expected_gradient(params[self.entry], stats.at[self.entry], sums["logit"])
        return super().expected_gradient(params, stats, sums) | {self.entry: own}

    def divergences(self, stats: Statistics, sums: Params, unit: float) -> list[str]:
        return [
            f"a move from state {k} is never made, or the covariates rule it out for some rows "
            f"(separation), so the coefficients of {names} have no finite estimate"
            for k, names in enumerate(
                self.logit.separating(stats.at[self.entry], sums["logit"], unit)
            )
            if names
        ]

    def _describe(self, params: Params) -> list[tuple[str, Array]]:
        coef, names = params[self.entry], self.logit.design.names
        return [
            (f"moves to {k}, log-odds: {name}", coef[:, k, j])
            for k in range(1, len(coef))
            for j, name in enumerate(names)
        ]


def dwell_times(transmat: Array) -> Array:
    leaving = transmat.sum(axis=1, where=~np.eye(len(transmat), dtype=bool))
    is_left = leaving > len(transmat) * _LEAST_PROBABILITY
    return np.divide(1.0, leaving, out=np.full(len(transmat), np.inf), where=is_left)


def long_run_shares(startprob: Array, transmat: Array) -> Array:
    """The stationary distribution; if there are several, the one that `startprob` leads to."""
    power = (np.eye(len(transmat)) + transmat) / 2  # which has the same ones, and no period
    for _ in range(_SQUARINGS):
        power = _normalized(power @ power)
    return startprob @ power


def _logs(probabilities: Array) -> Array:
    return np.log(probabilities, out=np.full(probabilities.shape, -np.inf), where=probabilities > 0)


def _normalized(shares: Array) -> Array:
    return shares / shares.sum(axis=-1, keepdims=True)


def _loosened(counts: Array, spare: float = _SPARE) -> Array:
    """Probabilities much like `counts` (..., K), from which EM can still reach any others."""
    return (1 - spare) * _normalized(counts + _LEAST_COUNT) + spare / counts.shape[-1]


def _estimated(before: Array, counts: Array, size: int) -> Array:
    """Each run of `size` probabilities from its counts. With none, it stays as it was."""
    rows, counts = before.reshape(-1, size), counts.reshape(-1, size)
    shares = _normalized(np.where(counts.sum(axis=1, keepdims=True) > _LEAST_COUNT, counts, rows))
    return np.where(rows > 0, np.maximum(shares, _LEAST_PROBABILITY), 0.0).reshape(before.shape)
