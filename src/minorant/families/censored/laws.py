"""Each base family as a law of `kernels/tails.py`, on a variable t that is a value or its log.

`theta` (C, p) holds the components' locations and, if p is 2, the logs of their scales.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minorant.families.base import Family
from minorant.families.columnwise import MAX_SHAPE
from minorant.families.exponential import Exponential
from minorant.families.gamma import Gamma
from minorant.families.gaussian.family import Gaussian
from minorant.families.gaussian.structures import structure_named
from minorant.families.log_normal import LogNormal
from minorant.families.poisson import Poisson
from minorant.families.weibull import Weibull
from minorant.kernels import tails
from minorant.params.constraints import Positive
from minorant.params.trees import Array, Params

_LARGEST_LOG = 690.0
_SHAPED = MAX_SHAPE**-0.5, 30.0  # beyond these scales of t, 'shapes' or 'scales' lose their digits


@dataclass(frozen=True)
class _Raised(Positive):
    """Numbers above 0 that are extrapolated in a power of themselves."""

    power: float

    def straightened(self, value: Array) -> Array:
        return value**self.power

    def unstraightened(self, image: Array) -> Array:
        return image ** (1 / self.power)


class Law(NamedTuple):
    """`entries` gives the log of each entry, or 'means' itself, as a combination of `theta`.

    Far in a tail, the likelihood hardly changes while (t − location)/scaleᵖᵒʷᵉʳ stays the same.
    """

    code: int
    entries: dict[str, tuple[float, ...]]
    is_logged: bool = True
    power: int = 0
    scale_range: tuple[float, float] = 0.0, math.inf

    @property
    def has_scale(self) -> bool:
        return len(self.entries) == 2

    @property
    def is_discrete(self) -> bool:
        return self.code == tails.POISSON

    @property
    def constraints(self) -> Params:
        """Those that replace the base's.

        Along a Weibull's tail the log of its scale, which may pass −100, moves with 1/shape. A
        high root is nearly a log, and keeps the bound at 0.
        """
        is_weibull = self.code == tails.GUMBEL and self.has_scale
        return {"shapes": _Raised(-1), "scales": _Raised(1 / 256)} if is_weibull else {}

    @property
    def _inverse(self) -> Array:
        return np.linalg.inv(list(self.entries.values()))

    def theta(self, params: Params) -> Array:
        links = [params[name] if name == "means" else np.log(params[name]) for name in self.entries]
        return np.column_stack([link.ravel() for link in links]) @ self._inverse.T

    def params(self, theta: Array) -> Params:
        params = {}
        for name, combination in self.entries.items():
            link = (theta @ combination).reshape(-1, *[1] * (1 + (name == "covariances")))
            params[name] = (
                link if name == "means" else np.exp(link.clip(-_LARGEST_LOG, _LARGEST_LOG))
            )
        return params

    def pull_back(self, gradient: Array, params: Params) -> Params:
        """A gradient (C, p) in `theta`, as one in the entries."""
        return {
            name: slope.reshape(params[name].shape) / (1.0 if name == "means" else params[name])
            for name, slope in zip(self.entries, (gradient @ self._inverse).T, strict=True)
        }

    def from_moments(self, means: Array, variances: Array) -> Array:
        """About the `theta` at which `Law.position` has those moments."""
        scales = np.sqrt(variances) if self.has_scale else np.ones(len(means))
        if self.code == tails.GUMBEL:
            scales = scales * (math.sqrt(6) / math.pi if self.has_scale else 1.0)
            means = means + np.euler_gamma * scales
        elif self.code == tails.GAMMA:
            scales = np.sqrt(2 * variances / (1 + np.sqrt(1 + 2 * variances)))
            means = means + scales**2 / 2
        return np.column_stack([means, np.log(scales)])[:, : len(self.entries)]

    def position(self, t: Array) -> Array:
        """On the axis of the location."""
        return np.log(np.maximum(t, 0.0) + 0.5) if self.is_discrete else t

    def value(self, t: Array) -> Array:
        return np.rint(t) if self.is_discrete else np.exp(t) if self.is_logged else t

    def lines(self, lower: Array, upper: Array) -> Array:
        """What `log_masses` needs of intervals that include their bounds, which may be NaN."""
        lower, upper = np.fmax(lower, -np.inf), np.fmin(upper, np.inf)
        is_exact, lines = lower == upper, np.zeros((4, len(lower)))
        if self.is_discrete:
            margin = np.where(is_exact, 0.0, 0.5)
            lower, upper = np.where(is_exact | (lower > 0), lower - margin, -np.inf), upper + margin
        if not self.is_logged:
            lines[:3] = lower, upper, upper - lower
            return lines
        lower = np.maximum(lower, np.where(is_exact, math.exp(-_LARGEST_LOG), 0.0))
        upper = np.maximum(upper, lower)
        with np.errstate(divide="ignore", over="ignore"):
            lines[:3] = np.log(lower), np.log(upper), np.log1p((upper - lower) / lower)
        lines[3] = np.where(is_exact, -lines[0], 0.0)
        return lines

    def ends(self, lines: Array) -> Array:
        """(2, n) positions, with NaN for those that are infinite or stand for a time of 0."""
        is_finite = np.isfinite(lines[:2]) & (lines[3] < _LARGEST_LOG - 1)
        return np.where(is_finite, self.position(lines[:2]), np.nan)

    def shapes(self, theta: Array) -> Array:
        """The components as the kernels take them."""
        shapes = np.zeros((len(theta), 5))
        log_scales = theta[:, 1] if self.has_scale else np.zeros(len(theta))
        shapes[:, :3] = np.column_stack([theta[:, 0], np.exp(log_scales), -log_scales])
        if self.code == tails.GAMMA:
            shapes[:, 2:] = list(map(tails.gamma_constants, np.exp(-2 * log_scales)))
        return shapes


_LAWS = {
    Exponential: Law(tails.GUMBEL, {"rates": (-1,)}),
    Weibull: Law(tails.GUMBEL, {"shapes": (0, -1), "scales": (1, 0)}, True, 1, _SHAPED),
    Gamma: Law(tails.GAMMA, {"shapes": (0, -2), "scales": (1, 2)}, True, 0, _SHAPED),
    Poisson: Law(tails.POISSON, {"rates": (1,)}, is_logged=False),
}


def law_of(base: Family, wrapper: str) -> Law:
    if type(base) in _LAWS:
        return _LAWS[type(base)]
    if not isinstance(base, Gaussian | LogNormal):
        raise ValueError(
            f"{wrapper} cannot take {type(base).__name__} as its base. It takes Gaussian, "
            f"LogNormal, {', '.join(kind.__name__ for kind in _LAWS)}"
        )
    structure = structure_named(base.covariance)
    if structure.code[0] == "E":
        raise ValueError(
            f"in {wrapper}, components cannot share a variance, as covariance={base.covariance!r} "
            "asks: leave it out"
        )
    least = math.sqrt(getattr(base, "min_variance", 0.0))
    entries: dict[str, tuple[float, ...]] = {"means": (1, 0), structure.form.entry: (0, 2)}
    return Law(tails.NORMAL, entries, isinstance(base, LogNormal), 2, (least, math.inf))
