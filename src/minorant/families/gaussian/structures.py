"""Covariance structures: each is an update rule and a constraint, and nothing more.

Celeux and Govaert (1995) write Σk = λk·Dk·Ak·Dkᵀ, with a volume λ, a diagonal shape A of
determinant 1 and an orientation D. Three letters say, in that order, whether each is Equal across
components, Varies, or is the Identity.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from minorant.families.gaussian.charts import StructureChart, principal_axes, shared_axes
from minorant.families.gaussian.forms import DIAGONAL, FULL, Form
from minorant.kernels import structures as kernels
from minorant.params.cached import cached_property
from minorant.params.constraints import Chart, Constraint, Positive, PositiveDefinite
from minorant.params.trees import Array

STRUCTURES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI"),
    *("EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
ONE_COLUMN_STRUCTURES = ("E", "V")
_ALIASES = {"FULL": "VVV", "TIED": "EEE", "DIAG": "VVI", "DIAGONAL": "VVI", "SPHERICAL": "VII"}
_ALIASES |= {"E": "EEE", "V": "VVV"}
_SHAPES = {"I": kernels.SPHERICAL, "E": kernels.EQUAL, "V": kernels.VARYING}


@cache
def structure_named(name: str) -> "Structure":
    code = _ALIASES.get(str(name).upper(), str(name).upper())
    if code not in STRUCTURES:
        raise ValueError(
            f"the covariance type {name!r} is unknown: choose 'full', 'tied', 'diag', 'spherical', "
            f"one of {', '.join(STRUCTURES)}, or for one column E or V"
        )
    return Structure(code)


@dataclass(frozen=True)
class Structure(Constraint):
    code: str

    @property
    def form(self) -> Form:
        return DIAGONAL if self.code[2] == "I" else FULL

    @property
    def shares_nothing(self) -> bool:
        return "E" not in self.code

    @property
    def is_tied(self) -> bool:
        return "V" not in self.code

    @cached_property
    def unstructured(self) -> Constraint:
        return Positive() if self.form is DIAGONAL else PositiveDefinite()

    def estimate(self, scatter: Array, counts: Array, previous: Array) -> Array:
        """The likeliest covariances for S mixtures; NaN or singular where there are none.

        `counts` is (S, K). `scatter` and `previous` are (S, K, ...), in the structure's form.
        """
        match self.code:
            case "VVV" | "VVI":
                return (scatter.T / counts.T).T
            case "EEE":
                pooled = scatter.sum(axis=1) / counts.sum(axis=1)[:, None, None]
                return pooled[:, None].repeat(counts.shape[1], axis=1)
            case "VEE":
                covariances = previous.copy()
                kernels.proportional_covariances(scatter, counts, covariances)
                return covariances
            case "EVV":
                d = scatter.shape[-1]
                log_dets = FULL.factor(scatter.reshape(-1, d, d), np.zeros(d)).log_dets
                volumes = np.exp(log_dets / d).reshape(counts.shape)
                shared = volumes.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
                return scatter * (shared / volumes)[..., None, None]
            case "EEV" | "VEV":
                squares, axes = principal_axes(scatter)
                return _compose(axes, self._pool(squares, counts))
            case "EVE" | "VVE":
                axes, variances = shared_axes(previous), np.empty(scatter.shape[:-1])
                along = axes[:, None].mT @ scatter @ axes[:, None]
                kernels.common_axes(along, counts, self.code[0] == "E", axes, variances)
                return _compose(axes[:, None], variances)
        return self._pool(scatter, counts)

    def _pool(self, squares: Array, counts: Array) -> Array:
        variances = np.empty(squares.shape)
        equal_volume, shape = self.code[0] == "E", _SHAPES[self.code[1]]
        kernels.pool_variances(squares, counts, equal_volume, shape, variances)
        return variances

    def raise_to(self, floor: Array, covariances: Array, low: Array, n_components: int) -> Array:
        """Lift the `low` ones of `covariances` (C, ...) to diag(`floor`), within the structure.

        That is the likeliest such matrix where one is known, and else a larger volume.
        """
        if self.code[1] == "I":
            return np.maximum(covariances, floor.max())
        if self.is_tied or self.shares_nothing:
            raised = covariances.copy()
            raised[low] = self.form.clip(covariances[low], floor)
            return raised
        ratios = self.form.least_ratio(covariances, self.form.from_diagonals(floor))
        ratios = np.where(ratios > 0, np.minimum(ratios, 1.0), np.nan)
        if self.code[0] == "E":
            ratios = ratios.reshape(-1, n_components).min(axis=1).repeat(n_components)
        return (covariances.T / ratios).T

    def nearest(self, covariances: Array) -> Array:
        """Covariances (K, ...) of this structure that lie close to positive definite ones."""
        counts = np.ones((1, len(covariances)))
        pooled = np.broadcast_to(covariances.mean(axis=0), covariances.shape)
        return self.estimate(covariances[None].copy(), counts, pooled[None].copy())[0]

    def chart(self, at: Array, held: Array) -> Chart:
        if self.code in ("VVV", "VVI") or held.all():
            return self.unstructured.chart(at, held)
        if held.any():
            raise ValueError(
                f"under the structure {self.code}, fixed= must hold all of {self.form.entry!r} or "
                "none; single entries can be held under 'full' and 'diag'"
            )
        return StructureChart(self.code, at)

    def violation(self, value: Array) -> str | None:
        if found := self.unstructured.violation(value):
            return found
        if (self.form.diagonals(value) <= 0).any():
            return "holds a variance of 0"
        chart = self.chart(value, np.zeros(value.shape, dtype=bool))
        spread = np.sqrt(self.form.diagonals(value))
        error = abs(chart.from_free(chart.to_free(value)) - value)
        if not (error <= 1e-6 * self.form.both_outer(spread, spread)).all():
            return f"does not have the structure {self.code}"
        return None


def _compose(axes: Array, variances: Array) -> Array:
    covariances = (axes * variances[..., None, :]) @ axes.mT
    return (covariances + covariances.mT) / 2
