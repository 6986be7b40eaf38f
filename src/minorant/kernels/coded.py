"""One step of a `Trellis`, whose probabilities are coded. Its *joint* is `ahead` times `odds`."""

import math
from typing import Any

import numpy as np

from minorant.kernels.jit import inlined, kernel
from minorant.kernels.simd import load, maximum, splat, store, total
from minorant.kernels.trellis import LANES, LOG_FAINT, LOWEST

TRUSTED = 1e-75  # beside this, faint terms are lost in rounding


@inlined
def coded(log: float) -> float:
    return log if log < LOG_FAINT else math.exp(log)


@inlined
def log_of(coded: float) -> float:
    return coded if coded < 0 else math.log(coded)


@inlined
def joint_at(ahead: np.ndarray, odds: np.ndarray, s: int, t: int, k: int) -> Any:
    """A vector of states from `k` on, with 0 for what is faint."""
    return maximum(load(ahead, (s, t, k), LANES), 0.0) * maximum(load(odds, (s, t, k), LANES), 0.0)


@inlined
def _mass(ahead: np.ndarray, odds: np.ndarray, s: int, t: int) -> float:
    added = splat(0.0, LANES)
    for k in range(0, odds.shape[2], LANES):
        added += joint_at(ahead, odds, s, t, k)
    return total(added)


@inlined
def log_joint(ahead: np.ndarray, odds: np.ndarray, s: int, t: int, out: np.ndarray) -> None:
    for k in range(len(out)):
        a, b = ahead[s, t, k], odds[s, t, k]
        out[k] = math.log(a * b) if a > 0 and b > 0 else log_of(a) + log_of(b)


@kernel
def _faint_mass(ahead: np.ndarray, odds: np.ndarray, s: int, t: int, joint: np.ndarray) -> float:
    """The log of a `_mass` that cannot be trusted. Leaves each state's share of it in `joint`."""
    log_joint(ahead, odds, s, t, joint)
    mass, peak = 0.0, LOWEST
    for k in range(len(joint)):
        peak = max(peak, joint[k])
    for k in range(len(joint)):
        joint[k] = math.exp(joint[k] - peak)
        mass += joint[k]
    for k in range(len(joint)):
        joint[k] /= mass
    return peak + math.log(mass)


@inlined
def log_mass(ahead: np.ndarray, odds: np.ndarray, s: int, t: int, joint: np.ndarray) -> float:
    mass = _mass(ahead, odds, s, t)
    return math.log(mass) if mass >= TRUSTED else _faint_mass(ahead, odds, s, t, joint)


@inlined
def settle(
    ahead: np.ndarray, odds: np.ndarray, s: int, t: int, weight: float, joint: np.ndarray
) -> None:
    """Turn a step's `odds` into its filtered probabilities, times `weight`."""
    mass = _mass(ahead, odds, s, t)
    if mass >= TRUSTED:
        for k in range(0, odds.shape[2], LANES):
            store(odds, (s, t, k), joint_at(ahead, odds, s, t, k) * (weight / mass))
    else:
        _faint_mass(ahead, odds, s, t, joint)
        for k in range(odds.shape[2]):
            odds[s, t, k] = weight * joint[k] if k < len(joint) else 0.0
