"""The gradient and the Hessian of Q by central differences, for many problems at once."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from minorant.families.columnwise import per_cell
from minorant.params.trees import Array

_STEP = 3e-5  # in units
_NARROW = 200.0  # a component this much narrower than a unit needs steps of its own


def differences(
    rise: Callable[[Array], Array], shape: tuple[int, ...], seen: Array
) -> tuple[Array, Array]:
    """`rise(move)` is Q's change (...) on a move of that `shape` (..., p), over `seen` cells."""
    axes, steps = np.eye(shape[-1]), np.full(shape, _STEP)
    for attempts_left in 2, 1, 0:
        ups, downs = (np.stack([rise(s * steps * a) for a in axes], axis=-1) for s in (1, -1))
        excess = np.sqrt(per_cell(abs(ups + downs), seen[..., None])) / _STEP
        if not attempts_left or not (excess > _NARROW).any():
            break
        steps = steps / np.where(excess > _NARROW, np.minimum(excess, 1e6), 1.0)
    bends = (ups + downs)[..., None] * axes
    for i, j in combinations(range(len(axes)), 2):
        move = steps * (axes[i] + axes[j])
        both = rise(move) + rise(-move) - bends[..., i, i] - bends[..., j, j]
        bends[..., i, j] = bends[..., j, i] = both / 2
    return (ups - downs) / (2 * steps), bends / (steps[..., None] * steps[..., None, :])
