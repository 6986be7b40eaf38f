"""The von Mises family of angles."""

from dataclasses import dataclass

import numpy as np
from scipy.special import i0e, i1e

from minorant.data.source import Block, Source
from minorant.data.table import Table
from minorant.families.base import Statistics
from minorant.families.columnwise import MAX_SHAPE, Entry, Sufficient
from minorant.families.newton import maximize
from minorant.params.constraints import Real
from minorant.params.trees import Array, Params

_FULL_TURN = 6.3  # 2π, as a file may have rounded it
_NEARLY_NORMAL = 1e4  # from this concentration on, the exact curvature would cancel


@dataclass(frozen=True, eq=False)
class VonMises(Sufficient):
    """Independent columns of angles in radians, with `means` and `concentrations` (K, d).

    Results run from 0 to 2π in a column whose angles do, and else from −π to π. A concentration
    stops at 10⁸, and the fit is then degenerate.
    """

    entries = (
        Entry("means", "mean", Real(), low=-np.inf),
        Entry("concentrations", "concentration", high=MAX_SHAPE),
    )

    def _refuse(self, block: Block) -> None:
        block.refuse(abs(block.values) > _FULL_TURN, "an angle must be in radians, within ±2π")

    def _overall(self, source: Source) -> Array:
        middle = np.pi * ((source.profile.low >= 0) & (source.profile.high > np.pi))
        return np.column_stack([middle, np.ones(len(middle))])

    def _wrapped(self, angles: Array) -> Array:
        """(·, d), in the range of each column."""
        middle = np.pi * (self.overall[:, 0] == np.pi)
        return angles - 2 * np.pi * np.round((angles - middle) / (2 * np.pi))

    def _functions(self, values: Array) -> list[Array]:
        """One tangent takes a fraction of the time of a sine and a cosine."""
        tangents = np.tan(values / 2)
        doubled = 2 / (1 + tangents**2)
        return [doubled - 1, doubled * tangents]

    def _terms(self, *entries: Array) -> list[Array]:
        means, kappa = entries
        level = -np.log(2 * np.pi * i0e(kappa)) - kappa
        return [kappa * np.cos(means), kappa * np.sin(means), level]

    def _score(self, first: Array, second: Array, *entries: Array) -> list[Array]:
        means, kappa = entries
        cos, sin = np.cos(means), np.sin(means)
        return [kappa * (second * cos - first * sin), first * cos + second * sin - _length(kappa)]

    def _solve(self, first: Array, second: Array) -> Array:
        """The mean resultant has the data's length. The start is from Banerjee et al. (2005)."""
        length = np.clip(np.hypot(first, second), 1 / MAX_SHAPE, 1 - 0.1 / MAX_SHAPE)[:, None]

        def derivatives(logs: Array) -> tuple[Array, Array]:
            kappa = np.exp(logs)
            own = _length(kappa)
            bends = np.where(kappa < _NEARLY_NORMAL, kappa * (kappa * (1 - own**2) - own), 0.5)
            return kappa * (length - own), -bends[..., None]

        start = length * (2 - length**2) / (1 - length**2)
        logs = maximize(derivatives, np.log(start), upper=np.log(MAX_SHAPE))
        return np.column_stack([np.arctan2(second, first), np.exp(logs)])

    def update(self, stats: Statistics) -> Params:
        params = super().update(stats)
        return params | {"means": self._wrapped(params["means"])}

    def _means(self, params: Params) -> Array:
        """The mean resultants, as complex numbers."""
        return _length(params["concentrations"]) * np.exp(1j * params["means"])

    def impute(self, params: Params, block: Block, resp: Array) -> Array:
        directions = self._wrapped(np.angle(resp.T @ self._means(params))).T
        return np.where(np.isnan(block.values), directions, block.values)

    def _spreads(self, stats: Statistics) -> Array:
        return 2 * (1 - _length(stats.at["concentrations"]))

    def locations(self, params: Params) -> Array:
        resultants = self._means(params)
        return np.hstack([resultants.imag, resultants.real])

    def features(self, table: Table) -> Array:
        angles = table.values.astype(float)
        return np.hstack([np.sin(angles), np.cos(angles)])

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        drawn = rng.vonmises(params["means"][labels], params["concentrations"][labels])
        return self._wrapped(drawn)

    @property
    def title(self) -> str:
        return "Von Mises"


def _length(concentrations: Array) -> Array:
    """Of the mean resultant."""
    return i1e(concentrations) / i0e(concentrations)
