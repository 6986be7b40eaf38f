"""The observed information, split into what the data determines and what it does not."""

from typing import Any, NamedTuple

import numpy as np

from minorant.inference.surface import Surface
from minorant.params.trees import Array

_WEAK = 1e-3  # of the curvature that a coordinate has alone; less may be an artefact
_ROUNDING = 1e-13
_LOADING = 1e-3
_PRESSURE = 0.05  # a slope, in widths, that shows a floor to bind


class UnexplainedSlope(ValueError):
    """The likelihood is not level at a fixed point of EM."""


class Information(NamedTuple):
    """`inverse` (p, p) covers the directions that curve down; the masks are over the entries.

    An entry is `pinned` if the M-step holds it at a floor, `flat` if it changes along a direction
    with no curvature, and `rising` if it changes along one that curves up.
    """

    inverse: Array
    gain_left: float
    pinned: Array
    flat: Array
    rising: Array


def information(surface: Surface, names: list[str], is_fixed_point: bool) -> Information:
    """`names` are those of the entries, for an `UnexplainedSlope` to point to."""
    gradient, hessian = surface.derivatives()
    if (failed := ~np.isfinite(hessian)).any():
        broken = np.diag(failed) if failed.trace() else np.any(failed, axis=0)
        raise UnexplainedSlope(
            f"the likelihood is not finite beside the fit, in {_culprits(surface, broken, names)}: "
            "declare the constraints on them, so that a bound can be recognised"
        )
    pinned = np.zeros(surface.size, dtype=bool)
    if is_fixed_point and hasattr(surface.model, "project"):
        pinned = abs(gradient) > _PRESSURE + _slope_error(surface)
    elif is_fixed_point and (sloping := abs(gradient) > _slope_error(surface)).any():
        raise UnexplainedSlope(
            f"EM stays at these parameters, yet the likelihood slopes in "
            f"{_culprits(surface, sloping, names)}. Either the M-step keeps a constraint on them "
            "(a sum, a tie, a bound or a constant) that `constraints` or fixed= must declare, or "
            "it is wrong, which minorant.check_model can tell"
        )
    curvatures, axes = np.linalg.eigh(-hessian[np.ix_(~pinned, ~pinned)])
    directions = np.zeros((surface.size, len(curvatures)))
    directions[~pinned] = axes
    real = abs(curvatures) > _WEAK
    for k in np.flatnonzero(~real & (abs(curvatures) > _ROUNDING)):
        real[k] = _is_real(surface, directions[:, k], curvatures[k])
    firm, rising = real & (curvatures > 0), real & (curvatures < 0)
    root = directions[:, firm] / np.sqrt(curvatures[firm])
    return Information(
        inverse=root @ root.T,
        gain_left=float(((gradient @ root) ** 2).sum() / 2),
        pinned=_moved_by(surface, np.eye(surface.size)[:, pinned]),
        flat=_moved_by(surface, directions[:, ~real]),
        rising=_moved_by(surface, directions[:, rising]),
    )


def _slope_error(surface: Surface) -> Array:
    """What differencing, rounding and the end of a fit may leave of a slope of 0."""
    from_fit = np.sqrt(_ROUNDING * abs(surface.height))
    return 2e-3 + surface.long_step**2 / 2 + from_fit + 8 * surface.resolution


def _is_real(surface: Surface, direction: Array, curvature: float) -> bool:
    """Whether a slight curvature is still there on a step that is long enough to measure it.

    That of strongly correlated parameters is. That of rounding, or of a bent ridge, is not.
    """
    expected = np.copysign(max(1e-8, 10 * _ROUNDING * abs(surface.height)), curvature)
    move = direction * np.sqrt(expected / curvature)
    bend = 2 * surface(0 * move) - surface(move) - surface(-move)
    return bool(abs(bend / expected - 1) < 0.05)


def _moved_by(surface: Surface, directions: Array) -> Array:
    along = np.linalg.norm(surface.jacobian @ directions, axis=1)
    return along > _LOADING * np.linalg.norm(surface.jacobian, axis=1)


def _culprits(surface: Surface, coordinates: Any, names: list[str]) -> str:
    moved = surface.jacobian[:, coordinates].any(axis=1)
    return listing([names[i] for i in np.flatnonzero(moved)])


def listing(names: list[str], most: int = 8) -> str:
    """The first `most` names, and how many are left."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def convergence_rate(surface: Surface, max_passes: int = 25) -> float:
    """The largest eigenvalue of the Jacobian of the EM map, by Arnoldi's iteration."""
    if (count := min(surface.size, max_passes)) == 0:
        return 0.0
    step = surface.steps.max()  # for all, since the rounding of one coordinate reaches the others
    origin = surface.em_step(np.zeros(surface.size))
    basis, images = np.zeros((2, count, surface.size))
    vector = np.random.default_rng(0).normal(size=surface.size)
    for k in range(count):
        for _ in range(2):  # once more, for what rounding left
            vector = vector - basis.T @ (basis @ vector)
        if not (length := np.linalg.norm(vector)) > 1e-9:
            break
        basis[k] = vector / length
        vector = images[k] = (surface.em_step(basis[k] * step) - origin) / step
    if not np.isfinite(images).all():
        return np.nan
    return float(abs(np.linalg.eigvals(basis @ images.T)).max())
