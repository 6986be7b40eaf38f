"""Forward–backward on a `Trellis`, scaled and yet exact.

A step takes faint probabilities as 0, which is sound while no state's prediction comes near what
was left out. A state whose prediction does is worked out in logarithms, so no path is ever lost.

The backward sweep turns filtered probabilities into smoothed ones. It hands probability from each
step to the one before, and so cannot magnify what it rounds away.

A sweep covers the steps from `start` to `stop`, and goes on from where its neighbour ended.
"""

import math
from typing import Any

import numba
import numpy as np

from minorant.kernels.jit import kernel
from minorant.kernels.simd import load, maximum, splat, store, total
from minorant.kernels.trellis import FAINT, LANES, LOG_FAINT, LOWEST, Moves, Trellis

_TRUSTED = 1e-75  # beside this, faint terms are lost in rounding
_LOW = 1e-40  # below this, predictions are scaled up
_LOG_ROUNDING = -40.0

# Few states fill a vector or two, and a copy of a sweep that knows so has no inner loops.
_inlined = numba.njit(inline="always")


@kernel
def _coded(log: float) -> float:
    return log if log < LOG_FAINT else math.exp(log)


@kernel
def _log_of(coded: float) -> float:
    return coded if coded < 0 else math.log(coded)


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)  # Python cannot take a vector
def _joint(ahead: np.ndarray, odds: np.ndarray, s: int, t: int, k: int) -> Any:
    """A vector of states from `k` on, with 0 for what is faint."""
    return maximum(load(ahead, (s, t, k), LANES), 0.0) * maximum(load(odds, (s, t, k), LANES), 0.0)


@kernel
def _mass(ahead: np.ndarray, odds: np.ndarray, s: int, t: int, width: int) -> float:
    added = splat(0.0, LANES)
    for k in range(0, width, LANES):
        added += _joint(ahead, odds, s, t, k)
    return total(added)


@kernel
def _log_joint(ahead: np.ndarray, odds: np.ndarray, s: int, t: int, out: np.ndarray) -> None:
    for k in range(len(out)):
        a, b = ahead[s, t, k], odds[s, t, k]
        out[k] = math.log(a * b) if a > 0 and b > 0 else _log_of(a) + _log_of(b)


@kernel
def _filter(ahead: np.ndarray, odds: np.ndarray, s: int, t: int, out: np.ndarray) -> float:
    """Write a step's filtered probabilities to `out` (K,). Returns the log of their factor."""
    mass = shift = 0.0
    for k in range(len(out)):
        out[k] = max(ahead[s, t, k], 0.0) * max(odds[s, t, k], 0.0)
        mass += out[k]
    if mass < _TRUSTED:
        _log_joint(ahead, odds, s, t, out)
        mass, shift = 0.0, LOWEST
        for k in range(len(out)):
            shift = max(shift, out[k])
        for k in range(len(out)):
            out[k] = math.exp(out[k] - shift)
            mass += out[k]
    for k in range(len(out)):
        out[k] /= mass
    return shift + math.log(mass)


@kernel
def _mend(
    ahead: np.ndarray, odds: np.ndarray, logs: np.ndarray, s: int, t: int, m: int, joint: np.ndarray
) -> float:
    """Redo a step's doubtful predictions in logarithms, and scale all up. Returns the lift."""
    size, largest, largest_log, has_joint = len(joint), 0.0, -np.inf, False
    for j in range(size):
        if ahead[s, t, j] >= _TRUSTED:
            largest = max(largest, ahead[s, t, j])
            continue
        if not has_joint:
            _log_joint(ahead, odds, s, t - 1, joint)
            has_joint = True
        peak, mass = -np.inf, 0.0
        for i in range(size):
            peak = max(peak, joint[i] + logs[s, m, i, j])
        for i in range(size):
            term = joint[i] + logs[s, m, i, j] - peak
            if term > _LOG_ROUNDING:
                mass += math.exp(term) if term < 0 else 1.0
        ahead[s, t, j] = peak + math.log(mass) if mass > 1 else peak
        largest_log = max(largest_log, ahead[s, t, j])
    shift = math.log(largest) if largest else max(largest_log, LOWEST)
    for j in range(size):
        value = ahead[s, t, j]
        ahead[s, t, j] = value / largest if value > 0 else _coded(value - shift)
    return shift if largest else largest_log


@kernel
def forward(trellis: Trellis, moves: Moves, start: int, stop: int, logliks: np.ndarray) -> None:
    """Fill `ahead` and `lifts`, and add to `logliks` (S,) all but the peaks."""
    if trellis.odds.shape[2] == LANES:
        _forward(trellis, moves, start, stop, logliks, LANES)
    elif trellis.odds.shape[2] == 2 * LANES:
        _forward(trellis, moves, start, stop, logliks, 2 * LANES)
    else:
        _forward(trellis, moves, start, stop, logliks, trellis.odds.shape[2])


@_inlined
def _forward(
    trellis: Trellis, moves: Moves, start: int, stop: int, logliks: np.ndarray, width: int
) -> None:
    odds, ahead, _, lifts, is_first, weights = trellis
    forth, size = moves.forth, moves.first.shape[1]
    joints, exact = np.zeros((2, width)), np.empty(size)  # steps take turns in the two `joints`
    opening, low = np.zeros(width), np.zeros(width)
    for s in range(len(odds)):
        for k in range(size):
            opening[k], low[k] = _coded(moves.first[s, k]), _LOW
        is_ready = False  # a plain step leaves its joint for the next, which shortens the wait
        for t in range(start, stop):
            lifts[s, np.uintp(t)], old = np.nan, np.uintp(t & 1)
            if is_first[np.uintp(t)]:
                is_ready = False
                for j in range(0, width, LANES):
                    store(ahead, (s, t, j), load(opening, (j,), LANES))
            else:
                for j in range(0, 0 if is_ready else width, LANES):
                    store(joints, (t & 1, j), _joint(ahead, odds, s, t - 1, j))
                m, shortfall = min(t - start, forth.shape[1] - 1), splat(0.0, LANES)
                for j in range(0, width, LANES):
                    sum_ = splat(-0.0, LANES)
                    for i in range(0, width, LANES):
                        sum_ += (
                            load(forth, (s, m, i, j), LANES) * joints[old, np.uintp(i)]
                            + load(forth, (s, m, i + 1, j), LANES) * joints[old, np.uintp(i + 1)]
                        ) + (
                            load(forth, (s, m, i + 2, j), LANES) * joints[old, np.uintp(i + 2)]
                            + load(forth, (s, m, i + 3, j), LANES) * joints[old, np.uintp(i + 3)]
                        )
                    store(ahead, (s, t, j), sum_)
                    store(joints, (~t & 1, j), sum_ * maximum(load(odds, (s, t, j), LANES), 0.0))
                    shortfall = maximum(load(low, (j,), LANES) - sum_, shortfall)
                is_ready = total(shortfall) == 0
                if not is_ready:
                    lifts[s, t] = _mend(ahead, odds, moves.logs, s, t, m, exact)
                    logliks[s] += weights[t] * lifts[s, t]
            if is_first[np.uintp(t + 1)]:
                mass = _mass(ahead, odds, s, t, width)
                last = math.log(mass) if mass >= _TRUSTED else _filter(ahead, odds, s, t, exact)
                logliks[s] += weights[t] * last


@kernel
def backward(trellis: Trellis, moves: Moves, start: int, stop: int, pairs: np.ndarray) -> None:
    """Turn `odds` into the weighted posterior. Adds the expected moves to `pairs`, like `back`."""
    if trellis.odds.shape[2] == LANES:
        _backward(trellis, moves, start, stop, pairs, LANES)
    else:
        _backward(trellis, moves, start, stop, pairs, trellis.odds.shape[2])


@_inlined
def _backward(
    trellis: Trellis, moves: Moves, start: int, stop: int, pairs: np.ndarray, width: int
) -> None:
    odds, ahead, _, lifts, is_first, weights = trellis
    back, size = moves.back, moves.first.shape[1]
    ratios, exact, handed = np.zeros((2, width)), np.empty(size), np.zeros(width)
    for s in range(len(odds)):
        is_ready = False  # as in `forward`
        for t in range(stop - 1, start - 1, -1):
            if is_first[np.uintp(t + 1)]:
                is_ready, mass = False, _mass(ahead, odds, s, t, width)
                if mass >= _TRUSTED:
                    for k in range(0, width, LANES):
                        store(odds, (s, t, k), _joint(ahead, odds, s, t, k) * (weights[t] / mass))
                else:
                    _filter(ahead, odds, s, t, exact)
                    for k in range(width):
                        odds[s, t, k] = weights[t] * exact[k] if k < size else 0.0
            if is_first[np.uintp(t)]:
                continue
            m, shift = min(t - start, back.shape[1] - 1), lifts[s, np.uintp(t)]
            is_mended, old = not math.isnan(shift), np.uintp(t & 1)
            if is_mended:
                _unmend(ahead, odds, moves.logs, s, t, m, shift, exact, ratios, handed, pairs)
            elif not is_ready:
                for j in range(0, width, LANES):
                    inverse = 1.0 / maximum(load(ahead, (s, t, j), LANES), FAINT)
                    store(ratios, (t & 1, j), load(odds, (s, t, j), LANES) * inverse)
            for i in range(0, width, LANES):
                before, joint = load(ahead, (s, t - 1, i), LANES), _joint(ahead, odds, s, t - 1, i)
                sum_ = load(handed, (i,), LANES) if is_mended else splat(-0.0, LANES)
                for j in range(0, width, 2):
                    one = load(back, (s, m, j, i), LANES) * joint * ratios[old, np.uintp(j)]
                    two = load(back, (s, m, j + 1, i), LANES) * joint * ratios[old, np.uintp(j + 1)]
                    store(pairs, (s, m, j, i), load(pairs, (s, m, j, i), LANES) + one)
                    store(pairs, (s, m, j + 1, i), load(pairs, (s, m, j + 1, i), LANES) + two)
                    sum_ += one + two
                store(odds, (s, t - 1, i), sum_)
                store(ratios, (~t & 1, i), sum_ * (1.0 / maximum(before, FAINT)))
            is_ready = True


@kernel
def _unmend(
    ahead: np.ndarray,
    odds: np.ndarray,
    logs: np.ndarray,
    s: int,
    t: int,
    m: int,
    shift: float,
    joint: np.ndarray,
    ratios: np.ndarray,
    handed: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """The `ratios` of posterior to prediction, and what the doubtful states have `handed` back."""
    size, scale, has_joint = len(joint), math.exp(shift), False
    for i in range(size):
        handed[i] = 0.0
    for j in range(size):
        predicted, posterior = ahead[s, t, j] * scale, odds[s, t, j]
        ratios[t & 1, j] = posterior / predicted if predicted >= _TRUSTED else 0.0
        if predicted >= _TRUSTED or posterior == 0:
            continue
        if not has_joint:
            _log_joint(ahead, odds, s, t - 1, joint)
            has_joint = True
        log_predicted = _log_of(ahead[s, t, j]) + shift
        for i in range(size):
            term = joint[i] + logs[s, m, i, j] - log_predicted
            if term > LOG_FAINT:
                share = posterior * math.exp(term)
                handed[i] += share
                pairs[s, m, j, i] += share


@kernel
def filtered(trellis: Trellis, probabilities: np.ndarray, row_logliks: np.ndarray) -> None:
    """After `forward`: `probabilities` (S·K, B) and `row_logliks` (S, B), given the past."""
    odds, ahead, peaks, lifts, is_first, _ = trellis
    size = len(probabilities) // len(odds)
    states = np.empty(size)
    for s in range(len(odds)):
        before = 0.0
        for t in range(len(is_first) - 1):
            mass = _filter(ahead, odds, s, t, states)
            shift = 0.0 if math.isnan(lifts[s, t]) else lifts[s, t]
            row_logliks[s, t] = peaks[s, t] + shift + mass - (0.0 if is_first[t] else before)
            before = mass
            for k in range(size):
                probabilities[s * size + k, t] = states[k]
