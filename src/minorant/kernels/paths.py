"""Whole paths through a Markov chain, in logarithms. `trellis` has the layout; here S is 1."""

import numpy as np

from minorant.kernels.jit import inlined, kernel, template
from minorant.kernels.simd import is_below, lane, load, maximum, splat, store
from minorant.kernels.trellis import LANES, Moves, move_into


@kernel
def viterbi(scores: np.ndarray, is_first: np.ndarray, moves: Moves, start: int, stop: int) -> None:
    """Turn log-densities `scores` (T, P) into the score of the best path to each state."""
    logs, width = moves.logs, scores.shape[1]
    opening = np.full(width, -np.inf)
    for k in range(moves.first.shape[1]):
        opening[k] = moves.first[0, k]
    if width == LANES:
        _in_one_vector(scores, is_first, logs, opening, start, stop, 4)
    elif width == 2 * LANES:
        _in_one_vector(scores, is_first, logs, opening, start, stop, 8)
    else:
        _in_memory(scores, is_first, logs, opening, start, stop)


@inlined
def _in_memory(
    scores: np.ndarray,
    is_first: np.ndarray,
    logs: np.ndarray,
    opening: np.ndarray,
    start: int,
    stop: int,
) -> None:
    width = len(opening)
    for t in range(start, stop):
        m, before = move_into(t, start, logs), np.uintp(t - 1)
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


@template
def _in_one_vector(
    scores: np.ndarray,
    is_first: np.ndarray,
    logs: np.ndarray,
    opening: np.ndarray,
    start: int,
    stop: int,
    lanes: int,
) -> None:
    """Each step waits for the one before, and least if that is still in a register."""
    best = load(scores, (max(start - 1, 0), 0), lanes)
    for t in range(start, stop):
        m, own, before = move_into(t, start, logs), load(scores, (t, 0), lanes), best
        if is_first[np.uintp(t)]:
            best = load(opening, (0,), lanes) + own
        else:
            for i in range(0, lanes, 2):
                one = (load(logs, (0, m, i, 0), lanes) + own) + lane(before, i)
                two = (load(logs, (0, m, i + 1, 0), lanes) + own) + lane(before, i + 1)
                best = maximum(maximum(one, two), best) if i else maximum(one, two)
        store(scores, (t, 0), best)


@kernel
def backtrack(
    scores: np.ndarray, is_first: np.ndarray, moves: Moves, start: int, stop: int, path: np.ndarray
) -> None:
    """Write to `path` (T,) the state whose score and move to the next state are best.

    Finding each again costs less than storing K pointers a step. The processor need not wait for
    the search while the chain stays where it is.
    """
    logs, width, size = moves.logs_back, scores.shape[1], moves.first.shape[1]
    state = np.uintp(path[stop - 1])
    for t in range(stop - 1, start - 1, -1):
        if is_first[np.uintp(t + 1)]:
            state = np.uintp(0)
            for i in range(size):
                state = np.uintp(i) if scores[t, i] > scores[t, state] else state
            path[t] = state
        if is_first[np.uintp(t)]:
            continue
        m, before = np.uintp(move_into(t, start, logs)), np.uintp(t - 1)
        best, leaves = scores[before, state] + logs[0, m, state, state], False
        for i in range(0, width, LANES):
            rivals = load(scores, (t - 1, i), LANES) + load(
                logs, (0, np.intp(m), np.intp(state), i), LANES
            )
            leaves |= is_below(splat(best, LANES), rivals)
        if leaves:
            after = state
            for i in range(size):
                score = scores[before, np.uintp(i)] + logs[0, m, after, np.uintp(i)]
                if score > best:
                    best, state = score, np.uintp(i)
        path[before] = state
