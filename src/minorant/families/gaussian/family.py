"""The multivariate normal family."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from minorant.data.checks import require_numbers, require_observed
from minorant.data.source import Block, Column, Source
from minorant.families.base import Evidence, Family, Flaw, Statistics
from minorant.families.gaussian import missing
from minorant.families.gaussian.degeneracy import find_flaws, variance_floor
from minorant.families.gaussian.forms import DIAGONAL, FULL, Factored
from minorant.families.gaussian.missing import CorrelatedGaps, Gaps, IndependentGaps, Prepared
from minorant.families.gaussian.prior import PseudoRows, as_prior
from minorant.families.gaussian.redundancy import SetAside, find_redundancy
from minorant.families.gaussian.structures import ONE_COLUMN_STRUCTURES, Structure, structure_named
from minorant.kernels import gaussian as kernels
from minorant.kernels.colouring import colour
from minorant.kernels.memory import Scratch
from minorant.params.cached import cached_property
from minorant.params.constraints import Real
from minorant.params.trees import Array, Params

_LOG_2PI = math.log(2 * math.pi)
_MAX_CORRELATED = 4  # columns; with more, a summary leaves their correlations out
_CANCELLATION = 64 * np.finfo(float).eps
_LEAST_SWEPT = 50_000  # cells; fewer stay in the cache anyway, and need not wait for a compilation
_scratch = Scratch()


class Scales(NamedTuple):
    """What the family learns of its d columns."""

    means: Array
    variances: Array
    floor: Array


@dataclass(frozen=True, eq=False)
class Gaussian(Family):
    """Jointly normal columns, with `means` (K, d) and `covariances` (K, d, d).

    `covariance` names the structure. The diagonal ones have `variances` (K, d) in place of
    `covariances`. `min_variance` is an extra floor, in the squared units of the data.
    """

    covariance: str = "full"
    min_variance: float = 0.0
    scales: Scales = field(default=None, repr=False, kw_only=True)  # type: ignore[assignment]
    prior: PseudoRows | None = field(default=None, repr=False, kw_only=True)

    @cached_property
    def structure(self) -> Structure:
        return structure_named(self.covariance)

    @cached_property
    def _floor(self) -> Array:
        return np.maximum(self.scales.floor, self.min_variance)

    @cached_property
    def _no_floor(self) -> Array:
        return np.zeros(len(self.scales.floor))

    def bind(self, source: Source) -> Family:
        require_numbers(source)
        require_observed(source)
        collinear = self.structure.form is FULL or not source.spares_collinear
        redundancy = find_redundancy(source, collinear)
        if redundancy:
            return SetAside(redundancy, inner=self._bind_to(source.select(redundancy.kept)))
        return self._bind_to(source)

    def _bind_to(self, source: Source) -> "Gaussian":
        profile = source.profile
        for column, variance in zip(source.columns, profile.variance, strict=True):
            if not 1e-250 < variance < 1e250:
                raise ValueError(f"the variance of {column} is beyond floating point: rescale it")
        return self._with_scales(Scales(profile.mean, profile.variance, variance_floor(source)))

    def bind_params(self, params: Params) -> Family:
        if "means" not in params:
            raise ValueError("the parameters lack 'means'")
        d = np.size(params["means"][0])
        return self._with_scales(Scales(np.zeros(d), np.ones(d), np.zeros(d)))

    def _with_scales(self, scales: Scales) -> "Gaussian":
        if self.covariance.upper() in ONE_COLUMN_STRUCTURES and len(scales.means) > 1:
            raise ValueError(
                f"the covariance type {self.covariance!r} is for one column, and there are "
                f"{len(scales.means)}: use 'tied' or 'full'"
            )
        if not 0 <= self.min_variance < np.inf:
            raise ValueError(f"a variance floor must be 0 or more, not {self.min_variance!r}")
        return replace(self, scales=scales)

    def with_prior(self, prior: Any, n_components: int) -> Family:
        return replace(self, prior=as_prior(prior).pseudo_rows(self.scales.variances, n_components))

    @property
    def constraints(self) -> Params:
        spread = np.sqrt(self.scales.variances)
        return {"means": Real(spread), self.structure.form.entry: self.structure}

    def blank(self, n_components: int) -> Params:
        form, variances = self.structure.form, np.maximum(self.scales.variances, 2 * self._floor)
        if self.structure.code[1] == "I":
            variances = np.full_like(variances, variances.max())
        return {
            "means": np.tile(self.scales.means, (n_components, 1)),
            form.entry: form.from_diagonals(np.tile(variances, (n_components, 1))),
        }

    def read(self, given: Params, n_components: int) -> Params:
        """Either form of covariance is taken."""
        form, d, entries = self.structure.form, len(self.scales.means), dict(given)
        if d == 1 and "means" in entries:
            entries["means"] = np.reshape(entries["means"], (-1, 1))
        for name in "covariances", "variances":
            if name in given:
                spread = self._read_spread(entries.pop(name), name, n_components)
                given_form = FULL if spread.ndim == 3 else DIAGONAL
                if given_form is not form:
                    spread = form.from_diagonals(given_form.diagonals(spread))
                entries[form.entry] = spread
        return entries

    def conform(self, given: Params) -> Params:
        structure, entry = self.structure, self.structure.form.entry
        if entry not in given or structure.code in ("VVV", "VVI"):
            return given
        if structure.unstructured.violation(given[entry]) or not structure.violation(given[entry]):
            return given
        return given | {entry: structure.nearest(given[entry])}

    def _read_spread(self, spread: Array, name: str, n_components: int) -> Array:
        """(K, d, d) or (K, d), also from the shapes that scikit-learn uses."""
        d = len(self.scales.means)
        if name == "covariances" and spread.shape == (d, d) and self.structure.code == "EEE":
            return np.tile(spread, (n_components, 1, 1))
        if spread.shape == (n_components,):
            return spread[:, None].repeat(d, axis=1)
        if spread.shape not in ((n_components, d), (n_components, d, d)):
            shape = (n_components, d, d) if name == "covariances" else (n_components, d)
            raise ValueError(f"{name!r} must have shape {shape}, not {spread.shape}")
        return spread

    def _gaps(self, values: Array) -> Gaps:
        return CorrelatedGaps(values) if self.structure.form is FULL else IndependentGaps(values)

    def encode(self, block: Block) -> Array | Gaps:
        return block.values if block.complete else self._gaps(block.values)

    def _factor(self, params: Params) -> Factored:
        form = self.structure.form
        factored = form.factor(params[form.entry], self._no_floor)
        if not factored.all_valid:
            component = np.isnan(factored.log_dets).argmax()
            raise ValueError(f"the covariance of component {component} is not positive definite")
        return factored

    def prepare(self, params: Params) -> Prepared:
        means, factored = np.ascontiguousarray(params["means"]), self._factor(params)
        constants = -0.5 * (means.shape[1] * _LOG_2PI + factored.log_dets)
        return Prepared(means, factored.inverses, constants)

    def log_density(self, prepared: Prepared, encoded: Array | Gaps, out: Array) -> Any:
        if not isinstance(encoded, np.ndarray):
            return encoded.log_density(prepared, out)
        return self.structure.form.log_density(encoded, 0, *prepared.arrays, out)

    def accumulate(self, prepared: Prepared, encoded: Any, resp: Array, memo: Any) -> Params:
        if not isinstance(encoded, np.ndarray):
            return encoded.accumulate(prepared, resp, memo)
        return self.structure.form.moments(encoded, prepared.means, resp)

    def sweep(
        self, prepared: Prepared, encoded: Any, log_weights: Array, weights: Array, totals: Array, /
    ) -> Params | None:
        count, d = prepared.means.shape
        if not isinstance(encoded, np.ndarray) or (count + d) * len(weights) < _LEAST_SWEPT:
            return None
        sums, work = self.structure.form.zero_moments(count, d)
        room = _scratch(count + len(log_weights), min(kernels.stretch(d), len(weights)))
        outputs = totals, sums["first"], sums["second"]
        kernels.sweep(encoded, weights, log_weights, *prepared.arrays, room, *outputs, work)
        return sums

    def scatter_about(self, means: Array, stats: Statistics) -> Array:
        form, shift = self.structure.form, means - stats.at["means"]
        lever = stats.sums["first"] - 0.5 * stats.counts[:, None] * shift
        return form.complete(stats.sums["second"], means.shape[1]) - form.both_outer(shift, lever)

    def _estimate(self, stats: Statistics) -> tuple[Array, Array, Array, Array]:
        """The means, and the covariances before the floor, with their scatter and counts."""
        if missing.has_gaps(stats):
            are_free = self.structure.code == "VVI" and not self.prior
            stats = missing.completed_ahead(stats, self._floor if are_free else None)
        form, counts = self.structure.form, stats.counts
        shift = stats.sums["first"] / counts[:, None]
        means = stats.at["means"] + shift
        # After a long move the scatter is a difference of large sums. Err on the wide side.
        extra = _CANCELLATION * shift * stats.sums["first"]
        if self.prior:
            counts, extra = counts + self.prior.n_rows, extra + self.prior.squares
        scatter = self.scatter_about(means, stats) + form.from_diagonals(extra)
        shape = (-1, stats.n_components, *scatter.shape[1:])
        covariances = self.structure.estimate(
            scatter.reshape(shape), counts.reshape(shape[:2]), stats.at[form.entry].reshape(shape)
        )
        return means, covariances.reshape(scatter.shape), scatter, counts

    def update(self, stats: Statistics) -> Params:
        form, n_components = self.structure.form, stats.n_components
        means, covariances, scatter, counts = self._estimate(stats)
        above_floor = form.factor(covariances, self._floor)
        if not above_floor.all_valid:
            low, previous = np.isnan(above_floor.log_dets), stats.at[form.entry]
            covariances = self.structure.raise_to(self._floor, covariances, low, n_components)
            # Where the floor gave nothing better, the previous covariance keeps the ascent.
            gains = self._fit(covariances, scatter, counts) - self._fit(previous, scatter, counts)
            together = 1 if self.structure.shares_nothing else n_components
            stay = ~(gains.reshape(-1, together).sum(axis=1) >= 0)
            stay = (stay & low.reshape(-1, together).any(axis=1)).repeat(together)
            covariances[stay] = previous[stay]
        return {"means": means, form.entry: covariances}

    def _fit(self, covariances: Array, scatter: Array, counts: Array | float) -> Array:
        """(C,): the part of Q that depends on the covariances; NaN for a singular one."""
        form = self.structure.form
        factored = form.factor(covariances, self._no_floor)
        traces = (form.precisions(factored) * scatter).reshape(len(covariances), -1).sum(axis=1)
        return -0.5 * (counts * factored.log_dets + traces)

    def project(self, params: Params, n_components: int) -> Params:
        form = self.structure.form
        above_floor = form.factor(params[form.entry], self._floor)
        if above_floor.all_valid:
            return {}
        low = np.isnan(above_floor.log_dets)
        raised = self.structure.raise_to(self._floor, params[form.entry], low, n_components)
        return {form.entry: raised}

    def expected_loglik(self, params: Params, stats: Statistics) -> float:
        if missing.has_gaps(stats):
            completed = missing.completed(stats, params["means"], params["variances"])
            return self.expected_loglik(params, completed) + missing.entropy(stats, params)
        scatter = self.scatter_about(params["means"], stats)
        fit = self._fit(params[self.structure.form.entry], scatter, stats.counts)
        return float(fit.sum() - 0.5 * _LOG_2PI * len(self._floor) * stats.counts.sum())

    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        form, means = self.structure.form, params["means"]
        if missing.has_gaps(stats):
            stats = missing.completed(stats, means, params["variances"])
        precisions = form.precisions(self._factor(params))
        residuals = stats.sums["first"] - stats.counts[:, None] * (means - stats.at["means"])
        excess = self.scatter_about(means, stats) - (params[form.entry].T * stats.counts).T
        return {
            "means": form.times(precisions, residuals),
            form.entry: 0.5 * form.product(form.product(precisions, excess), precisions),
        }

    def log_prior(self, params: Params) -> Array | None:
        if self.prior is None:
            return None
        form = self.structure.form
        scatter = form.from_diagonals(self.prior.squares)
        return self._fit(params[form.entry], scatter, self.prior.n_rows)

    def flaws(self, stats: Statistics, evidence: Evidence) -> list[Flaw]:
        if self.prior:
            return []
        form = self.structure.form
        unfloored = self._estimate(stats)[1]
        collapsed = np.isnan(form.factor(unfloored, self.scales.floor).log_dets)
        return find_flaws(form, stats.at[form.entry], collapsed, evidence, stats.n_components)

    def locations(self, params: Params) -> Array:
        form = self.structure.form
        spread = np.sqrt(form.diagonals(params[form.entry]))
        return np.hstack([params["means"], spread]) / np.tile(np.sqrt(self.scales.variances), 2)

    @property
    def title(self) -> str:
        return f"Gaussian with {self.covariance} covariance"

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        form, names = self.structure.form, [column.label for column in columns]
        spread = np.sqrt(form.diagonals(params[form.entry]))
        lines = []
        for j, name in enumerate(names):
            lines += [(f"{name}: mean", params["means"][:, j]), (f"{name}: sd", spread[:, j])]
        if form is FULL and len(names) <= _MAX_CORRELATED:
            for i, j in combinations(np.flatnonzero(spread.all(axis=0)).tolist(), 2):
                correlations = params["covariances"][:, i, j] / (spread[:, i] * spread[:, j])
                lines.append((f"{names[i]} ~ {names[j]}: correlation", correlations))
        return lines

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        form, means = self.structure.form, np.ascontiguousarray(params["means"])
        rows = rng.standard_normal((len(labels), means.shape[1]))
        roots = np.ascontiguousarray(form.root(params[form.entry]))
        colour(rows, np.ascontiguousarray(labels, dtype=np.intp), means, roots)
        return rows

    def impute(self, params: Params, block: Block, resp: Array) -> Array:
        return self._gaps(block.values).conditional_means(self.prepare(params), resp)

    def draw_missing(
        self, params: Params, block: Block, labels: Array, rng: np.random.Generator
    ) -> Array:
        """A draw of whole rows, moved by the regression on its misses in the observed cells."""
        drawn = self.sample(params, labels, rng).T
        centred = params | {"means": np.zeros_like(params["means"])}
        members = labels == np.arange(len(params["means"]))[:, None]
        misses = self._gaps(np.subtract(block.values, drawn, order="C"))
        moves = misses.conditional_means(self.prepare(centred), members)
        return np.where(np.isnan(block.values), drawn + moves, block.values)
