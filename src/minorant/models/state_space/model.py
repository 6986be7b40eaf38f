"""x′ = transition·x + noise and y = observation·x + noise, from a Gaussian first state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from minorant.data.checks import require_numbers, require_observed
from minorant.data.sequences import Sequences
from minorant.data.source import Blocks
from minorant.families.gaussian.forms import FULL
from minorant.kernels.kalman import follow
from minorant.models.continuous import NEGLIGIBLE, ContinuousModel
from minorant.models.state_space.series import Series, Sweep
from minorant.models.state_space.starts import guess, step_variances
from minorant.params.cached import cached_property
from minorant.params.constraints import PositiveDefinite, Real
from minorant.params.shared import PositiveDiagonal
from minorant.params.trees import Array, Params

_BLOCK_ROWS = 4096
_FLOOR = 1e-11  # of the variance of a column's steps: a noise this small is rounding
_LEAST_SHARE = 1e-10  # of a state's variance is its own, so that the smoother can invert it
# The model is three regressions, each with these coefficients and this covariance.
_REGRESSIONS = {
    "state": ("transition", "state_covariance"),
    "observation": ("observation", "observation_covariance"),
    "initial": ("initial_mean", "initial_covariance"),
}


class Rows(NamedTuple):
    source: Sequences
    blocks: Blocks[Series]


class Regression(NamedTuple):
    """Expected sums of regressor·regressorᵀ, error·regressorᵀ and error·errorᵀ."""

    count: float  # type: ignore[assignment]
    gram: Array
    cross: Array
    squares: Array

    def best_shift(self, covariance: Array, is_free: Array) -> Array:
        """Of the coefficients that are free, by generalised least squares."""
        precision, shift = np.linalg.inv(covariance), np.zeros(len(is_free))
        if is_free.any():
            curvature = np.kron(precision, self.gram)[is_free][:, is_free]
            shift[is_free] = np.linalg.solve(curvature, (precision @ self.cross).ravel()[is_free])
        return shift

    def shifted(self, shift: Array) -> "Regression":
        """With `shift` added to the coefficients."""
        shift = shift.reshape(self.cross.shape)
        cross = self.cross - shift @ self.gram
        squares = self.squares - shift @ self.cross.T - cross @ shift.T
        return Regression(self.count, self.gram, cross, (squares + squares.T) / 2)


@dataclass(frozen=True, eq=False)
class StateSpaceModel(ContinuousModel):
    """`variances` (p,) give the scale of the noise. With `diagonal`, it is uncorrelated."""

    n_components: int
    diagonal: bool
    variances: Array
    expanded: bool = False
    held_entries: Params = field(default_factory=dict)

    @classmethod
    def on(cls, source: Sequences, size: int, diagonal: bool) -> tuple["StateSpaceModel", Rows]:
        require_numbers(source)
        require_observed(source)
        if not (variances := source.profile.variance).all():
            column = source.columns[variances.argmin()]
            raise ValueError(
                f"a state-space model needs columns that vary, but {column} is constant"
            )
        model = cls(size, diagonal, np.minimum(step_variances(source), variances))
        return model, model.rows(source, keep=True)

    def rows(self, source: Any, keep: bool = False) -> Rows:
        return Rows(source, source.blocks(_BLOCK_ROWS, Series.of, keep))

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:  # type: ignore[override]
        p, q = len(self.variances), self.n_components
        return {
            "transition": (q, q),
            "observation": (p, q),
            "state_covariance": (q, q),
            "observation_covariance": (p, p),
            "initial_mean": (q,),
            "initial_covariance": (q, q),
        }

    @cached_property
    def constraints(self) -> Params:  # type: ignore[override]
        noise = PositiveDiagonal() if self.diagonal else PositiveDefinite()
        found = {
            name: PositiveDefinite() if "covariance" in name else Real() for name in self.shapes
        }
        return found | {"observation_covariance": noise}

    def stepper(self, masks: Params, accelerate: bool) -> Any:
        """Its own steps hold any coefficients and whole covariances, faster than the engine's."""
        if any("covariance" in name and mask.any() != mask.all() for name, mask in masks.items()):
            return super().stepper(masks, accelerate)
        return replace(self, expanded=accelerate, held_entries=masks)

    def _holds(self, name: str) -> bool:
        return name in self.held_entries and self.held_entries[name].any()

    def e_step(self, params: Params, data: Rows) -> tuple[Params, float]:
        sums = data.blocks.reduce(lambda series: Sweep(params, series).smoothed().sums())
        return sums | {"at": params}, sums["loglik"]

    def _regressions(self, params: Params, stats: Params) -> Iterator[tuple[str, str, Regression]]:
        for key, (coefficients, covariance) in _REGRESSIONS.items():
            shift = params[coefficients] - stats["at"][coefficients]
            yield coefficients, covariance, Regression(**stats[key]).shifted(shift)

    def m_step(self, params: Params, stats: Params) -> Params:
        """A collapse is not followed to its end, which is far off and mostly rounding."""
        return params if self._has_collapsed(params) else super().m_step(params, stats)

    def plain_step(self, params: Params, stats: Params) -> Params:
        moved = dict(params)
        for coefficients, covariance, sums in self._regressions(params, stats):
            if sums.count == 0:  # sequences of one step have no transition
                continue
            if self._holds(coefficients):
                shift = sums.best_shift(
                    params[covariance], ~self.held_entries[coefficients].ravel()
                )
            else:
                shift = np.linalg.solve(sums.gram, sums.cross.T).T
            moved[coefficients] = params[coefficients] + shift.reshape(params[coefficients].shape)
            estimate = sums.shifted(shift).squares / sums.count
            if self.diagonal and covariance == "observation_covariance":
                estimate = np.diag(estimate.diagonal())
            moved[covariance] = self._above_floor(covariance, estimate, params)
        return moved

    def _above_floor(self, covariance: str, estimate: Array, params: Params) -> Array:
        """A floor gives way to the covariance that a step starts from, which keeps the ascent."""
        before = params[covariance]
        if self._holds(covariance):
            return before
        floor = self._floor_of(covariance, params)
        if FULL.factor(estimate[None], floor).all_valid:
            return estimate
        least = np.linalg.eigvalsh(before / np.sqrt(np.outer(floor, floor)))[0]
        return FULL.clip(estimate, floor * min(least, 1.0)) if least > 0 else before

    def _floor_of(self, covariance: str, params: Params) -> Array:
        if covariance == "observation_covariance":
            return _FLOOR * self.variances
        return _LEAST_SHARE * params[covariance].diagonal()

    def short_cut(self, params: Params, stats: Params) -> Params:
        """The law of the first state by the likelihood itself, rather than by Q.

        From few sequences its covariance tends to 0, and with it EM's pace for its mean.
        """
        sums = Regression(**stats["initial"])
        root = np.linalg.cholesky(params["initial_covariance"])
        whitener = np.linalg.inv(root)
        left, axes = np.linalg.eigh(whitener @ stats["first_spread"] @ whitener.T / sums.count)
        shares = np.maximum(1 - left, NEGLIGIBLE / 10)  # that the data gives of the precision
        root, whitener = root @ axes, axes.T @ whitener

        moved, mean = self.plain_step(params, stats), np.zeros(len(root))
        if not self._holds("initial_mean"):
            mean = sums.cross[:, 0] / sums.count
            moved["initial_mean"] = params["initial_mean"] + root @ (whitener @ mean / shares)
        scatter = (sums.squares - stats["first_spread"]) / sums.count - np.outer(mean, mean)
        ratios = whitener @ scatter @ whitener.T / np.sqrt(np.outer(shares, shares))
        covariance = root @ FULL.clip(ratios, np.clip(NEGLIGIBLE / shares, 0.1, 1.0)) @ root.T
        covariance = (covariance + covariance.T) / 2
        moved["initial_covariance"] = self._above_floor("initial_covariance", covariance, params)
        return moved

    def project(self, params: Params) -> Params:
        projected = dict(params)
        for _, name in _REGRESSIONS.values():
            floor = self._floor_of(name, params)
            if not (self._holds(name) or FULL.factor(params[name][None], floor).all_valid):
                projected[name] = FULL.clip(params[name], floor)
        return projected

    def _has_collapsed(self, params: Params) -> bool:
        """Noise of 0 is harmless while the state's own noise keeps each row uncertain."""
        if self._holds("observation_covariance"):
            return False
        observation = params["observation"]
        states = np.array([params["state_covariance"], params["initial_covariance"]])
        surprises = observation @ states @ observation.T + params["observation_covariance"]
        return not FULL.factor(surprises, 1000 * _FLOOR * self.variances).all_valid

    def degeneracies(self, params: Params, stats: Params, data: Rows) -> list[str]:
        if not self._has_collapsed(params):
            return []
        return [
            "the states give some cells exactly, so the likelihood has no maximum (drop columns "
            "that others determine, or use fewer states)"
        ]

    def expected_loglik(self, params: Params, stats: Params) -> float:
        total = 0.0
        for _, covariance, sums in self._regressions(params, stats):
            factored = FULL.factor(params[covariance][None], np.zeros(len(sums.squares)))
            trace = (FULL.precisions(factored)[0] * sums.squares).sum()
            total -= 0.5 * (sums.count * factored.log_dets[0] + trace)
        return float(total)

    def expected_gradient(self, params: Params, stats: Params) -> Params:
        gradient = {}
        for coefficients, covariance, sums in self._regressions(params, stats):
            precision = np.linalg.inv(params[covariance])
            excess = sums.squares - sums.count * params[covariance]
            gradient[coefficients] = (precision @ sums.cross).reshape(params[coefficients].shape)
            gradient[covariance] = 0.5 * precision @ excess @ precision
        return gradient

    def row_loglik(self, params: Params, data: Rows) -> Array:
        """Given the rows before, so that the rows' scores are uncorrelated."""
        return data.blocks.collect(lambda series: Sweep(params, series).row_loglik)

    def row_weights(self, data: Rows) -> Array:
        return data.blocks.collect(lambda series: series.weights)

    def resample(self, data: Rows, rng: np.random.Generator) -> Rows:
        return self.rows(data.source.resample(rng), keep=True)

    def symmetries(self, params: Params) -> Sequence[Params]:
        directions = []
        for change in np.eye(self.n_components**2).reshape(-1, *self.shapes["transition"]):
            direction = {
                "transition": change @ params["transition"] - params["transition"] @ change,
                "observation": -params["observation"] @ change,
                "observation_covariance": np.zeros(self.shapes["observation_covariance"]),
                "initial_mean": change @ params["initial_mean"],
            }
            for name in "state_covariance", "initial_covariance":
                direction[name] = change @ params[name] + params[name] @ change.T
            directions.append(direction)
        return directions

    def start_with(self, given: Params, data: Rows, rng: np.random.Generator | None) -> Params:
        if given.keys() != self.shapes.keys():
            given = guess(data.source, self.n_components, given, rng)
        return {name: given[name] for name in self.shapes}

    def sample(
        self, params: Params, is_first: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Rows (T, p) and their states (T, q), for sequences that start at `is_first` (T + 1,)."""

        def noise(covariance: str, n_rows: int) -> Array:
            root = np.linalg.cholesky(params[covariance])
            return rng.standard_normal((n_rows, len(root))) @ root.T

        states, starts = noise("state_covariance", len(is_first) - 1), np.flatnonzero(is_first[:-1])
        states[starts] = params["initial_mean"] + noise("initial_covariance", len(starts))
        follow(np.array(params["transition"], order="C"), is_first, states)
        return states @ params["observation"].T + noise(
            "observation_covariance", len(states)
        ), states
