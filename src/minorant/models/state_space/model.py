"""x′ = transition·x + noise and y = observation·x + noise, from a Gaussian first state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from minorant.data.checks import require_numbers, require_observed
from minorant.data.sequences import Sequences
from minorant.data.source import Blocks
from minorant.engine.fixed import holding
from minorant.families.gaussian.forms import FULL
from minorant.kernels.kalman import follow
from minorant.models.continuous import ContinuousModel
from minorant.models.state_space.climbing import LEAST_SHARE, Climbing
from minorant.models.state_space.series import REGRESSIONS, Series, Sweep
from minorant.models.state_space.starts import guess, step_variances
from minorant.params.cached import cached_property
from minorant.params.constraints import PositiveDefinite, Real
from minorant.params.shared import PositiveDiagonal
from minorant.params.trees import Array, Params

_BLOCK_ROWS = 4096
_FLOOR = 1e-11  # of the variance of a column's steps: a noise this small is rounding
_LEANING = 0.1  # a slope of −2 log L in the log of the floors; a cell that is given exactly has 1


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
        return model, model.for_passes(source)

    def rows(self, source: Any, keep: bool = False) -> Rows:
        return Rows(source, source.blocks(_BLOCK_ROWS, Series.of, keep))

    def for_passes(self, source: Any) -> Rows:
        return self.rows(source, keep=True)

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

    def stepper(self, masks: Params, accelerate: bool, data: Rows) -> Any:
        """Its own steps hold any coefficients and whole covariances, faster than the engine's."""
        is_split = any("covariance" in n and mask.any() != mask.all() for n, mask in masks.items())
        plain = holding(self, masks) if is_split else replace(self, held_entries=masks)
        return Climbing(plain, data) if accelerate else plain

    def _holds(self, name: str) -> bool:
        return name in self.held_entries and self.held_entries[name].any()

    def e_step(self, params: Params, data: Rows) -> tuple[Params, float]:
        sums = data.blocks.reduce(lambda series: Sweep(params, series).smoothed().sums())
        return sums | {"at": params}, sums["loglik"]

    def _regressions(self, params: Params, stats: Params) -> Iterator[tuple[str, str, Regression]]:
        for key, (coefficients, covariance) in REGRESSIONS.items():
            shift = params[coefficients] - stats["at"][coefficients]
            count, gram, cross, squares, doubt = stats[key].values()
            sums = Regression(count, gram, cross, squares + doubt)
            yield coefficients, covariance, sums.shifted(shift)

    def m_step(self, params: Params, stats: Params) -> Params:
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
        if _exceed(estimate[None], floor):
            return estimate
        least = np.linalg.eigvalsh(before / np.sqrt(np.outer(floor, floor)))[0]
        return FULL.clip(estimate, floor * min(least, 1.0)) if least > 0 else before

    def least_variances(self, covariance: str) -> Array | float:
        return _FLOOR * self.variances if covariance == "observation_covariance" else 1e-300

    def _floor_of(self, covariance: str, params: Params) -> Array:
        return LEAST_SHARE * params[covariance].diagonal() + self.least_variances(covariance)

    def project(self, params: Params) -> Params:
        projected = dict(params)
        for _, name in REGRESSIONS.values():
            floor = self._floor_of(name, params)
            if not (self._holds(name) or _exceed(params[name][None], floor)):
                projected[name] = FULL.clip(params[name], floor)
        return projected

    def scores(self, params: Params, data: Rows) -> Params:
        return data.blocks.reduce(lambda series: Sweep(params, series).scores())

    def leans_on_floors(self, params: Params, scores: Params, unit: float) -> bool:
        """Whether lower floors would gain much. Noise of 0 is harmless while rows are uncertain."""
        slope = sum(
            (scores[key]["information"] - scores[key]["squares"]).diagonal()
            @ self._floor_of(name, params)
            for key, (_, name) in REGRESSIONS.items()
            if not self._holds(name)
        )
        return bool(slope > _LEANING * unit)

    def degeneracies(self, params: Params, stats: Params, data: Rows) -> list[str]:
        if not self.leans_on_floors(params, self.scores(params, data), data.source.unit_weight):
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


def _exceed(covariances: Array, floor: Array) -> bool:
    return FULL.factor(covariances, floor).all_valid
