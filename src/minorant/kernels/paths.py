"""Whole paths through a Markov chain, in logarithms. `trellis` has the layout; here S is 1."""

import numpy as np

from minorant.kernels.jit import kernel
from minorant.kernels.simd import load, maximum, splat, store
from minorant.kernels.trellis import LANES, Moves


@kernel
def viterbi(scores: np.ndarray, is_first: np.ndarray, moves: Moves, start: int, stop: int) -> None:
    """Turn log-densities `scores` (T, P) into the score of the best path to each state."""
    logs, width = moves.logs, scores.shape[1]
    opening = np.full(width, -np.inf)
    for k in range(moves.first.shape[1]):
        opening[k] = moves.first[0, k]
    for t in range(start, stop):
        m, before = min(t - start, logs.shape[1] - 1), np.uintp(t - 1)
        for j in range(0, width, LANES):
            if is_first[np.uintp(t)]:
                best = load(opening, (j,), LANES)
            else:
                best = splat(-np.inf, LANES)
                for i in range(0, width, 2):
                    one = load(logs, (0, m, i, j), LANES) + scores[before, np.uintp(i)]
                    two = load(logs, (0, m, i + 1, j), LANES) + scores[before, np.uintp(i + 1)]
                    best = maximum(maximum(one, two), best)
            store(scores, (t, j), load(scores, (t, j), LANES) + best)


@kernel
def backtrack(
    scores: np.ndarray, is_first: np.ndarray, moves: Moves, start: int, stop: int, path: np.ndarray
) -> None:
    """Write to `path` (T,) the state whose score and move to the next state are best.

    Finding each again costs less than storing K pointers a step.
    """
    logs, size = moves.logs, moves.first.shape[1]
    for t in range(stop - 1, start - 1, -1):
        if is_first[np.uintp(t + 1)]:
            path[t] = scores[t, :size].argmax()
        if not is_first[np.uintp(t)]:
            m, before = np.uintp(min(t - start, logs.shape[1] - 1)), np.uintp(t - 1)
            state, best, choice = np.uintp(path[np.uintp(t)]), -np.inf, 0
            for i in range(size):
                score = scores[before, np.uintp(i)] + logs[0, m, np.uintp(i), state]
                if score > best:
                    best, choice = score, i
            path[before] = choice
