"""The pass over a block of whole sequences.

The emissions are worked out piece by piece, as in a mixture, and the pieces of a long sequence
share the threads. Only the sweeps themselves go in order.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from minorant.data.sequences import Sequences
from minorant.data.threads import in_order
from minorant.kernels import chain, paths
from minorant.kernels.chain import LANES, Moves, Trellis
from minorant.kernels.memory import Scratch, padded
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
    size, shape = first.shape[1], (*logs.shape[:2], *[width_for(first.shape[1])] * 2)
    forth, exact = np.zeros(shape), np.full(shape, -np.inf)
    forth[..., :size, :size] = np.where(probabilities < chain.FAINT, 0.0, probabilities)
    exact[..., :size, :size] = logs
    return Moves(forth, np.ascontiguousarray(forth.mT), exact, np.ascontiguousarray(first))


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
        self.n_steps, cells = n_steps, self._n_stacked * n_steps
        self._n_threads = round(table.n_threads * n_steps / table.n_rows)
        memory = course.scratch(2 * width + 2, cells).ravel()
        odds, ahead = memory[: 2 * width * cells].reshape(2, -1, n_steps, width)
        peaks, lifts = memory[2 * width * cells :].reshape(2, -1, n_steps)
        is_first = table.is_first[course.start : course.start + n_steps + 1]
        weights = table.step_weights[course.start : course.start + n_steps]
        self._trellis = Trellis(odds, ahead, peaks, lifts, is_first, weights)
        self._memos: dict[int, Any] = {}

    def _each_piece(self, task: Callable[[Piece, Array], T]) -> list[T]:
        """`task` also gets work space (S·K, B)."""
        pieces, count = self._course.pieces, self._n_stacked * self._size
        return in_order(
            lambda i: task(pieces[i], _densities(count, len(pieces[i].encoded.weights))),
            len(pieces),
            self._n_threads,
        )

    def _lay(self, as_logs: bool) -> Array:
        def lay(piece: Piece, densities: Array) -> Array:
            memo = self._log_density(piece.encoded, densities)
            if len(self._course.pieces) == 1 or _is_empty(memo):  # or else the next piece spoils it
                self._memos[piece.start] = memo
            weights, peaks = piece.encoded.weights, np.empty(self._n_stacked)
            chain.lay(densities, weights, self._trellis, piece.start, piece.stop, as_logs, peaks)
            return peaks

        return sum(self._each_piece(lay))  # type: ignore[return-value]

    def forward(self) -> Array:
        """The log-likelihoods (S,). The methods up to `best_path` follow this one."""
        logliks = self._lay(as_logs=False)
        for piece in self._course.pieces:
            chain.forward(
                self._trellis, self._moves(piece.encoded), piece.start, piece.stop, logliks
            )
        if logliks.min() == -np.inf:
            self._refuse((self.filtered()[1] > -np.inf).all(axis=0))
        return logliks

    def _refuse(self, is_possible: Array) -> None:
        place = self._course.table.where(self._course.start + int(is_possible.argmin()))
        raise ValueError(f"{place} has probability 0 in every state that the chain can be in")

    def filtered(self) -> tuple[Array, Array]:
        """Each step's state probabilities (S·K, B) and log-likelihood (S, B), given the past."""
        count, width = self._n_stacked, padded(self.n_steps)
        probabilities, row_logliks = np.zeros((count * self._size, width)), np.zeros((count, width))
        chain.filtered(self._trellis, probabilities, row_logliks)
        return probabilities, row_logliks

    def backward(self) -> Iterator[tuple[Any, Moves, Array]]:
        """For each piece from the last, the expected moves (S, n, K, K) from row to column."""
        for piece in reversed(self._course.pieces):
            moves = self._moves(piece.encoded)
            pairs = np.zeros(moves.back.shape)
            chain.backward(self._trellis, moves, piece.start, piece.stop, pairs)
            yield piece.encoded, moves, pairs[..., : self._size, : self._size].mT

    def at_firsts(self) -> Array:
        """(S·K,), after `backward`: the expected number of sequences that start in each state."""
        odds, is_first = self._trellis.odds, self._trellis.is_first
        return odds[:, is_first[:-1].nonzero()[0], : self._size].sum(axis=1).ravel()

    def smoothed(self, resp: Array, start: int, stop: int) -> Array:
        """After `backward`, write those steps' weighted posterior to `resp`. Returns its sums."""
        counts = np.empty(len(resp))
        chain.unlay(self._trellis.odds, start, stop, resp, counts)
        return counts

    def accumulate(self, add_up: Callable[[Any, Array, Array, Any], T]) -> list[T]:
        """After `backward`, `add_up(encoded, resp, counts, memo)` of each piece."""

        def task(piece: Piece, resp: Array) -> T:
            is_kept = piece.start in self._memos
            memo = self._memos[piece.start] if is_kept else self._log_density(piece.encoded, resp)
            return add_up(piece.encoded, resp, self.smoothed(resp, piece.start, piece.stop), memo)

        return self._each_piece(task)

    def drawn_path(self, rng: np.random.Generator) -> Array:
        """From the posterior. The largest of some logs plus Gumbel noise is a draw by them."""
        coded = np.array([self._trellis.odds[0], self._trellis.ahead[0]])
        logs = np.log(coded, out=coded, where=coded > 0).sum(axis=0)
        return self._backtrack(logs + rng.gumbel(size=logs.shape))

    def best_path(self) -> Array:
        self._lay(as_logs=True)
        scores, is_first = self._trellis.odds[0], self._trellis.is_first
        for piece in self._course.pieces:
            paths.viterbi(scores, is_first, self._moves(piece.encoded), piece.start, piece.stop)
        if not scores[is_first[1:]].max(axis=1).min() > -np.inf:
            self._refuse(scores.max(axis=1) > -np.inf)
        return self._backtrack(scores)

    def _backtrack(self, scores: Array) -> Array:
        path, is_first = np.empty(self.n_steps, dtype=np.intp), self._trellis.is_first
        for piece in reversed(self._course.pieces):
            paths.backtrack(
                scores, is_first, self._moves(piece.encoded), piece.start, piece.stop, path
            )
        return path
