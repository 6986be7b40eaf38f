"""The backward sweep of a `Trellis`, which turns filtered probabilities into smoothed ones.

It hands probability from each step to the one before, and so cannot magnify what it rounds away.
Like `forward`, it glides where it can.
"""

import math

import numpy as np

from minorant.kernels.coded import TRUSTED, joint_at, log_joint, log_of, settle
from minorant.kernels.jit import inlined, kernel, template
from minorant.kernels.simd import lane, load, maximum, splat, store
from minorant.kernels.trellis import FAINT, LANES, LOG_FAINT, Moves, Trellis, move_into


@kernel
def backward(trellis: Trellis, moves: Moves, start: int, stop: int, pairs: np.ndarray) -> None:
    """Turn `odds` into the weighted posterior. Adds the expected moves to `pairs`, like `back`."""
    odds, ahead, _, lifts, is_first, weights = trellis
    back, size, width = moves.back, moves.first.shape[1], odds.shape[2]
    ratios, handed, exact = np.zeros(width), np.zeros(width), np.empty(size)
    for s in range(len(odds)):
        t = stop - 1
        while t >= start:
            if is_first[t + 1]:
                settle(ahead, odds, s, t, weights[t], exact)
            m, shift = move_into(t, start, back), lifts[s, t]
            if is_first[t]:
                pass
            elif not math.isnan(shift):
                _unmend(ahead, odds, moves.logs, s, t, m, shift, exact, ratios, handed, pairs)
                _step_back(ahead, odds, back, ratios, s, t, m, pairs)
                for k in range(size):
                    odds[s, t - 1, k] += handed[k]
            elif width == LANES:
                t = _glide_back(ahead, odds, lifts, is_first, back, s, t, start, pairs, 4)
            elif width == 2 * LANES:
                t = _glide_back(ahead, odds, lifts, is_first, back, s, t, start, pairs, 8)
            else:
                for j in range(0, width, LANES):
                    predicted = maximum(load(ahead, (s, t, j), LANES), FAINT)
                    store(ratios, (j,), load(odds, (s, t, j), LANES) / predicted)
                _step_back(ahead, odds, back, ratios, s, t, m, pairs)
            t -= 1


@inlined
def _step_back(
    ahead: np.ndarray,
    odds: np.ndarray,
    back: np.ndarray,
    ratios: np.ndarray,
    s: int,
    t: int,
    m: int,
    pairs: np.ndarray,
) -> None:
    """Hand the posterior of step `t`, as its `ratios` to the prediction, to the step before."""
    for i in range(0, len(ratios), LANES):
        joint, sum_ = joint_at(ahead, odds, s, t - 1, i), splat(-0.0, LANES)
        for j in range(0, len(ratios), 2):
            one = load(back, (s, m, j, i), LANES) * joint * ratios[np.uintp(j)]
            two = load(back, (s, m, j + 1, i), LANES) * joint * ratios[np.uintp(j + 1)]
            store(pairs, (s, m, j, i), load(pairs, (s, m, j, i), LANES) + one)
            store(pairs, (s, m, j + 1, i), load(pairs, (s, m, j + 1, i), LANES) + two)
            sum_ += one + two
        store(odds, (s, t - 1, i), sum_)


@template
def _glide_back(
    ahead: np.ndarray,
    odds: np.ndarray,
    lifts: np.ndarray,
    is_first: np.ndarray,
    back: np.ndarray,
    s: int,
    t: int,
    start: int,
    pairs: np.ndarray,
    lanes: int,
) -> int:
    """`_step_back` from `t` on, until the step before is mended or first. Returns the last."""
    ratios = load(odds, (s, t, 0), lanes) / maximum(load(ahead, (s, t, 0), lanes), FAINT)
    while True:
        m, before = move_into(t, start, back), load(ahead, (s, t - 1, 0), lanes)
        joint = maximum(before, 0.0) * maximum(load(odds, (s, t - 1, 0), lanes), 0.0)
        even = odd = splat(-0.0, lanes)
        for j in range(0, lanes, 2):
            one, two = (
                load(back, (s, m, j, 0), lanes) * joint,
                load(back, (s, m, j + 1, 0), lanes) * joint,
            )
            even += one * lane(ratios, j)
            odd += two * lane(ratios, j + 1)
            store(pairs, (s, m, j, 0), load(pairs, (s, m, j, 0), lanes) + one * lane(ratios, j))
            store(
                pairs,
                (s, m, j + 1, 0),
                load(pairs, (s, m, j + 1, 0), lanes) + two * lane(ratios, j + 1),
            )
        store(odds, (s, t - 1, 0), even + odd)
        if (
            t == start
            or is_first[np.uintp(t - 1)]
            or not math.isnan(lifts[np.uintp(s), np.uintp(t - 1)])
        ):
            return t
        ratios = (even + odd) * (1.0 / maximum(before, FAINT))
        t -= 1


@inlined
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
        ratios[j] = posterior / predicted if predicted >= TRUSTED else 0.0
        if predicted >= TRUSTED or posterior == 0:
            continue
        if not has_joint:
            log_joint(ahead, odds, s, t - 1, joint)
            has_joint = True
        log_predicted = log_of(ahead[s, t, j]) + shift
        for i in range(size):
            term = joint[i] + logs[s, m, i, j] - log_predicted
            if term > LOG_FAINT:
                share = posterior * math.exp(term)
                handed[i] += share
                pairs[s, m, j, i] += share
