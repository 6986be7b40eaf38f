"""The forward sweep of a `Trellis`, scaled and yet exact.

A step takes faint probabilities as 0, which is sound while no state's prediction comes near what
was left out. A state whose prediction does is worked out in logarithms, so no path is ever lost.

A sweep covers the steps from `start` to `stop`, and goes on from where its neighbour ended. Each
step waits for the one before, so where the states fit one vector, a sweep *glides*: it keeps them
in a register for as long as no step needs care.
"""

import math

import numpy as np

from minorant.kernels.coded import TRUSTED, coded, joint_at, log_joint, log_mass, settle
from minorant.kernels.jit import inlined, kernel, template
from minorant.kernels.simd import is_below, lane, load, maximum, splat, store, total
from minorant.kernels.trellis import LANES, LOWEST, Moves, Trellis, move_into

_LOW = 1e-40  # below this, predictions are scaled up
_LOG_ROUNDING = -40.0


@inlined
def _mend(
    ahead: np.ndarray, odds: np.ndarray, logs: np.ndarray, s: int, t: int, m: int, joint: np.ndarray
) -> float:
    """Redo a step's doubtful predictions in logarithms, and scale all up. Returns the lift."""
    size, largest, largest_log, has_joint = len(joint), 0.0, -np.inf, False
    for j in range(size):
        if ahead[s, t, j] >= TRUSTED:
            largest = max(largest, ahead[s, t, j])
            continue
        if not has_joint:
            log_joint(ahead, odds, s, t - 1, joint)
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
        ahead[s, t, j] = value / largest if value > 0 else coded(value - shift)
    return shift if largest else largest_log


@kernel
def forward(trellis: Trellis, moves: Moves, start: int, stop: int, logliks: np.ndarray) -> None:
    """Fill `ahead` and `lifts`, and add to `logliks` (S,) all but the peaks."""
    odds, ahead, _, lifts, is_first, weights = trellis
    forth, logs, size, width = moves.forth, moves.logs, moves.first.shape[1], odds.shape[2]
    opening, low, joint, exact = np.zeros(width), np.zeros(width), np.zeros(width), np.empty(size)
    for s in range(len(odds)):
        for k in range(size):
            opening[k], low[k] = coded(moves.first[s, k]), _LOW
        t = start
        while t < stop:
            is_low = False
            if is_first[t]:
                for j in range(0, width, LANES):
                    store(ahead, (s, t, j), load(opening, (j,), LANES))
            elif width == LANES:
                t, is_low = _glide(ahead, odds, lifts, is_first, forth, low, s, t, start, stop, 4)
            elif width == 2 * LANES:
                t, is_low = _glide(ahead, odds, lifts, is_first, forth, low, s, t, start, stop, 8)
            else:
                is_low = _step(ahead, odds, forth, low, s, t, move_into(t, start, forth), joint)
            lifts[s, t] = np.nan
            if is_low:
                lifts[s, t] = _mend(ahead, odds, logs, s, t, move_into(t, start, forth), exact)
                logliks[s] += weights[t] * lifts[s, t]
            if is_first[t + 1]:
                logliks[s] += weights[t] * log_mass(ahead, odds, s, t, exact)
            t += 1


@inlined
def _step(
    ahead: np.ndarray,
    odds: np.ndarray,
    forth: np.ndarray,
    low: np.ndarray,
    s: int,
    t: int,
    m: int,
    joint: np.ndarray,
) -> bool:
    """Predict step `t`, and tell whether any state is below `low`."""
    width, shortfall = len(joint), splat(0.0, LANES)
    for j in range(0, width, LANES):
        store(joint, (j,), joint_at(ahead, odds, s, t - 1, j))
    for j in range(0, width, LANES):
        sum_ = splat(-0.0, LANES)
        for i in range(0, width, LANES):
            sum_ += (
                load(forth, (s, m, i, j), LANES) * joint[np.uintp(i)]
                + load(forth, (s, m, i + 1, j), LANES) * joint[np.uintp(i + 1)]
            ) + (
                load(forth, (s, m, i + 2, j), LANES) * joint[np.uintp(i + 2)]
                + load(forth, (s, m, i + 3, j), LANES) * joint[np.uintp(i + 3)]
            )
        store(ahead, (s, t, j), sum_)
        shortfall = maximum(load(low, (j,), LANES) - sum_, shortfall)
    return total(shortfall) != 0


@template
def _glide(
    ahead: np.ndarray,
    odds: np.ndarray,
    lifts: np.ndarray,
    is_first: np.ndarray,
    forth: np.ndarray,
    low: np.ndarray,
    s: int,
    t: int,
    start: int,
    stop: int,
    lanes: int,
) -> tuple[int, bool]:
    """`_step` from `t` on, up to one that is low or the last. Returns that one, and which."""
    bar, sum_ = load(low, (0,), lanes), maximum(load(ahead, (s, t - 1, 0), lanes), 0.0)
    while True:
        m, joint = move_into(t, start, forth), sum_ * maximum(load(odds, (s, t - 1, 0), lanes), 0.0)
        even = odd = splat(-0.0, lanes)
        for i in range(0, lanes, 2):
            even += load(forth, (s, m, i, 0), lanes) * lane(joint, i)
            odd += load(forth, (s, m, i + 1, 0), lanes) * lane(joint, i + 1)
        sum_ = even + odd
        store(ahead, (s, t, 0), sum_)
        is_low = is_below(sum_, bar)
        if is_low or t + 1 == stop or is_first[np.uintp(t + 1)]:
            return t, is_low
        lifts[np.uintp(s), np.uintp(t)] = np.nan
        t += 1


@kernel
def filtered(trellis: Trellis, size: int) -> None:
    """After `forward`, turn `odds` into the probabilities of the `size` states given the past."""
    odds, ahead, exact = trellis.odds, trellis.ahead, np.empty(size)
    for s in range(len(odds)):
        for t in range(len(trellis.weights)):
            settle(ahead, odds, s, t, 1.0, exact)


@kernel
def row_logliks(trellis: Trellis, size: int, out: np.ndarray) -> None:
    """After `forward`, write each step's log-likelihood given the past to `out` (S, B)."""
    odds, ahead, peaks, lifts, is_first, weights = trellis
    exact = np.empty(size)
    for s in range(len(odds)):
        before = 0.0
        for t in range(len(weights)):
            mass = log_mass(ahead, odds, s, t, exact)
            shift = 0.0 if math.isnan(lifts[s, t]) else lifts[s, t]
            out[s, t] = peaks[s, t] + shift + mass - (0.0 if is_first[t] else before)
            before = mass
