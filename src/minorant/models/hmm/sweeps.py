"""The pass over a block of whole sequences.

The emissions are worked out piece by piece, as in a mixture. The pieces of a long sequence share
the threads, and take turns only to be swept: one thread sweeps while the others prepare.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np

from minorant.data.sequences import Sequences
from minorant.data.threads import in_turns
from minorant.kernels import paths
from minorant.kernels.backward import backward
from minorant.kernels.forward import filtered, forward, row_logliks
from minorant.kernels.memory import Scratch, aligned, padded
from minorant.kernels.trellis import FAINT, LANES, Moves, Trellis, lay, unlay
from minorant.params.trees import Array

T = TypeVar("T")
_densities = Scratch()


class Piece(NamedTuple):
    """The steps of a block from `start` to `stop`."""

    start: int
    stop: int
    encoded: Any  # as in a mixture


class Course(NamedTuple):
    """An encoded block, which has the rows of `table` from `start` on."""

    pieces: list[Piece]
    table: Sequences
    start: int
    scratch: Scratch  # for its trellis


def width_for(n_states: int) -> int:
    return n_states + -n_states % LANES


def moves_of(logs: Array, probabilities: Array, first: Array) -> Moves:
    """From transition matrices (S, n, K, K) and their `logs`, and the log start probabilities."""
    size, width = first.shape[1], width_for(first.shape[1])
    stride = width + 8 * (width % 32 == 0)  # so that a column does not compete for a few cache sets
    matrices = aligned(4, *logs.shape[:2], width, stride)
    matrices[:2], matrices[2:] = 0.0, -np.inf
    corners = matrices[..., :size, :size]
    corners[0], corners[2] = probabilities * (probabilities >= FAINT), logs
    corners[1::2] = corners[::2].mT
    forth, back, exact, exact_back = matrices
    return Moves(forth, back, exact, exact_back, np.ascontiguousarray(first))


def _is_empty(memo: Any) -> bool:
    return memo is None or (isinstance(memo, list | tuple) and all(map(_is_empty, memo)))


class Sweeps:
    """One pass of a stack of chains, whose start probabilities have the `shape` (S, K).

    `log_density(encoded, out)` gives the emissions, and `moves(encoded)` the transitions.
    """

    def __init__(
        self,
        course: Course,
        shape: tuple[int, ...],
        log_density: Callable[[Any, Array], Any],
        moves: Callable[[Any], Moves],
    ) -> None:
        self._course, self._log_density, self._moves = course, log_density, moves
        self._n_stacked, self._size = shape
        table, n_steps, width = course.table, course.pieces[-1].stop, width_for(self._size)
        self.n_steps, cells = n_steps, self._n_stacked * padded(n_steps)
        self._n_threads = round(table.n_threads * n_steps / table.n_rows)
        memory = course.scratch(2 * width + 2, cells).ravel()
        odds, ahead = memory[: 2 * width * cells].reshape(2, self._n_stacked, -1, width)
        peaks, lifts = memory[2 * width * cells :].reshape(2, self._n_stacked, -1)
        is_first = table.is_first[course.start : course.start + n_steps + 1]
        weights = table.step_weights[course.start : course.start + n_steps]
        self._trellis = Trellis(odds, ahead, peaks, lifts, is_first, weights)
        self._memos: dict[int, Any] = {}

    def _onwards(self, sweep: Callable[[Moves, int, int], None], as_logs: bool) -> Array:
        """Lay each piece's emissions in the trellis, and `sweep` it. Returns the summed peaks."""
        pieces = self._course.pieces

        def task(i: int, turn: AbstractContextManager[None]) -> Array:
            start, stop, encoded = pieces[i]
            densities, peaks = self._work_space(encoded), np.empty(self._n_stacked)
            memo, moves = self._log_density(encoded, densities), self._moves(encoded)
            if len(pieces) == 1 or _is_empty(memo):  # or else the next piece spoils it
                self._memos[start] = memo
            lay(densities, encoded.weights, self._trellis, start, stop, as_logs, peaks)
            with turn:
                sweep(moves, start, stop)
            return peaks

        return reduce(np.add, in_turns(task, len(pieces), self._n_threads))

    def _work_space(self, encoded: Any) -> Array:
        return _densities(self._n_stacked * self._size, len(encoded.weights))

    def forward(self) -> Array:
        """The log-likelihoods (S,). The methods up to `best_path` follow this one."""
        lifts = np.zeros(self._n_stacked)
        peaks = self._onwards(lambda *span: forward(self._trellis, *span, lifts), False)
        if lifts.min() == -np.inf:
            self._refuse(self.row_logliks().min(axis=0) > -np.inf)
        return peaks + lifts

    def _refuse(self, is_possible: Array) -> None:
        place = self._course.table.where(self._course.start + int(is_possible.argmin()))
        raise ValueError(f"{place} has probability 0 in every state that the chain can be in")

    def row_logliks(self) -> Array:
        """(S, B): each step's log-likelihood, given the past."""
        logliks = np.zeros((self._n_stacked, padded(self.n_steps)))
        row_logliks(self._trellis, self._size, logliks)
        return logliks

    def filtered(self) -> Array:
        """(T, S·K): the probabilities of the states, given the past. It uses up the trellis."""
        filtered(self._trellis, self._size)
        return self._by_step()

    def smoothed(self) -> Array:
        """The same, given the whole sequence and times its weight."""
        self.backward(lambda *_: None)
        return self._by_step()

    def _by_step(self) -> Array:
        return (
            self._trellis.odds[:, : self.n_steps, : self._size]
            .swapaxes(0, 1)
            .reshape(self.n_steps, -1)
        )

    def backward(self, then: Callable[[Piece, Moves, Array], T]) -> list[T]:
        """`then` of each piece, its transitions and its expected moves (S, n, K, K)."""
        pieces = self._course.pieces[::-1]

        def task(i: int, turn: AbstractContextManager[None]) -> T:
            start, stop, encoded = pieces[i]
            moves = self._moves(encoded)
            pairs = aligned(*moves.back.shape)
            pairs[:] = 0.0
            with turn:
                backward(self._trellis, moves, start, stop, pairs)
            return then(pieces[i], moves, pairs[..., : self._size, : self._size].mT)

        return in_turns(task, len(pieces), self._n_threads)

    def at_firsts(self) -> Array:
        """(S·K,), after `backward`: the expected number of sequences that start in each state."""
        firsts = self._trellis.odds.take(self._trellis.is_first[:-1].nonzero()[0], axis=1)
        return np.einsum("stk->sk", firsts)[:, : self._size].ravel()

    def posterior(self, resp: Array, start: int, stop: int) -> Array:
        """After `backward`, write those steps' weighted posterior to `resp`. Returns its sums."""
        counts = np.empty(len(resp))
        unlay(self._trellis.odds, start, stop, resp, counts)
        return counts

    def emitted(self, piece: Piece) -> tuple[Array, Array, Any]:
        """After its `backward`: a piece's posterior, the sums of that, and the family's memo."""
        (start, stop, encoded), resp = piece, self._work_space(piece.encoded)
        memo = self._memos[start] if start in self._memos else self._log_density(encoded, resp)
        return resp, self.posterior(resp, start, stop), memo

    def drawn_path(self, rng: np.random.Generator) -> Array:
        """From the posterior. The largest of some logs plus Gumbel noise is a draw by them."""
        coded = np.array([each[0, : self.n_steps] for each in self._trellis[:2]])
        logs = np.log(coded, out=coded, where=coded > 0).sum(axis=0)
        return self._backtrack(logs + rng.gumbel(size=logs.shape))

    def best_path(self) -> Array:
        scores, is_first = self._trellis.odds[0, : self.n_steps], self._trellis.is_first
        self._onwards(partial(paths.viterbi, scores, is_first), True)
        path, ends = self._backtrack(scores), is_first[1:].nonzero()[0]
        if not scores[ends, path[ends]].min() > -np.inf:
            self._refuse(scores.max(axis=1) > -np.inf)
        return path

    def _backtrack(self, scores: Array) -> Array:
        path, is_first = np.empty(self.n_steps, dtype=np.intp), self._trellis.is_first
        for piece in reversed(self._course.pieces):
            paths.backtrack(
                scores, is_first, self._moves(piece.encoded), piece.start, piece.stop, path
            )
        return path
