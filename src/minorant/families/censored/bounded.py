"""What `Interval` and `Truncated` share: the likelihood of one variable, known by its bounds.

A row's likelihood is the mass between its bounds, or the density where they meet, over the mass of
the window in which rows can be seen at all. The update is a Newton step on that likelihood. Filling
in the hidden values instead would make EM slow just where much is hidden.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from minorant.data.checks import require_numbers
from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.families.base import Evidence, Family, Flaw, Statistics
from minorant.families.censored.chart import Chart
from minorant.families.censored.extent import Extent
from minorant.families.censored.laws import Law, law_of
from minorant.families.choice import as_family
from minorant.families.counts import refuse_non_counts
from minorant.families.gaussian.degeneracy import find_flaws
from minorant.families.gaussian.forms import DIAGONAL
from minorant.families.newton import Quadratic
from minorant.families.wrapper import Wrapper
from minorant.kernels import tails
from minorant.params.cached import cached_property
from minorant.params.trees import Array, Params

_FARTHEST = 100.0  # scales outside the window, where a component has become an exponential tail
_LEAST_INFORMATION = 0.01  # with less, a standard error exceeds 10 in the chart's coordinates
_LOGITS = np.linspace(-40, 40, 161)  # the trapezoid rule on these gives a mean from quantiles


class Cells(NamedTuple):
    lines: Array  # (4, B), for `log_masses`
    summands: Array  # (4, B): 1, a rough position less the centre, its square, a finite width


class Components(NamedTuple):
    shapes: Array
    log_windows: Array  # (C, 1)
    window_slopes: Array  # (C, 5)


@dataclass(frozen=True, eq=False)
class Bounded(Wrapper):
    """`inner` is `base` bound to the data's range, and describes the entries."""

    base: Any
    extent: Extent = field(default=Extent(), repr=False, kw_only=True)

    @abstractmethod
    def _bounds(self, values: Array, columns: tuple[Column, ...]) -> tuple[Array, Array]:
        """The lower and upper bounds (n,) of rows, from their cells (d, n)."""

    @abstractmethod
    def _refuse(self, block: Block) -> None:
        """Raise an error at a row that cannot be."""

    @property
    def _window(self) -> tuple[float, float]:
        return -math.inf, math.inf

    @property
    def _name(self) -> str:
        return type(as_family(self.base)).__name__

    @cached_property
    def _law(self) -> Law:
        return law_of(as_family(self.base), type(self).__name__)

    @cached_property
    def _window_lines(self) -> Array:
        return self._law.lines(*np.array(self._window)[:, None])

    def _refuse_outside_support(self, block: Block, are_exact: Array | bool) -> None:
        law, name = self._law, self._name
        values = np.where(np.isinf(block.values), np.nan, block.values)
        if law.is_discrete:
            refuse_non_counts(replace(block, values=values))
        elif law.is_logged:
            block.refuse(values < 0, f"under {name} it cannot be negative")
            block.refuse((values == 0) & are_exact & law.has_scale, f"{name} needs values above 0")

    def _lines(self, table: Table) -> Array:
        return self._law.lines(*self._bounds(table.values.T.astype(float), table.columns))

    def _checked_lines(self, block: Block) -> Array:
        self._refuse(block)
        return self._law.lines(*self._bounds(block.values, block.columns))

    def bind(self, source: Source) -> Self:
        require_numbers(source)
        law, extent = self._law, Extent.of(self._law, source, self._checked_lines)
        positions = extent.centre + extent.spread * np.array([[-1.0], [1.0]])
        values = np.ceil(np.exp(positions)) if law.is_discrete else law.value(positions)
        inner = as_family(self.base).bind(Table(values, source.columns[:1]))
        return replace(self, base=as_family(self.base), inner=inner, extent=extent)

    def bind_params(self, params: Params) -> Self:
        base = as_family(self.base)
        inner = base.bind_params(params)
        if (d := next(iter(inner.blank(1).values())).shape[1]) != 1:
            raise ValueError(f"{type(self).__name__} is for one variable, but the entries have {d}")
        return replace(self, base=base, inner=inner)

    @property
    def constraints(self) -> Params:
        return self.inner.constraints | self._law.constraints

    def with_prior(self, prior: Any, n_components: int) -> Family:
        return Family.with_prior(self, prior, n_components)

    def features(self, table: Table) -> Array:
        return self.extent.positions(self._law, self._lines(table))[0][:, None]

    def encode(self, block: Block) -> Cells:
        lines = self._checked_lines(block)
        positions, variances = self.extent.positions(self._law, lines)
        offsets, widths = positions - self.extent.centre, np.where(lines[2] < np.inf, lines[2], 0.0)
        summands = np.array([np.ones(len(offsets)), offsets, offsets**2 + variances, widths])
        return Cells(lines, np.where(np.isnan(positions), 0.0, summands))

    def row_footprint(self, n_columns: int) -> int:
        return 24

    def _masses(self, shapes: Array, lines: Array, out: Array) -> Array:
        slopes = np.empty((len(shapes), 5, lines.shape[1]))
        tails.log_masses(self._law.code, shapes, lines, out, slopes)
        return slopes

    def prepare(self, params: Params) -> Components:
        shapes = self._law.shapes(self._law.theta(params))
        logs = np.empty((len(shapes), 1))
        return Components(shapes, logs, self._masses(shapes, self._window_lines, logs)[..., 0])

    def log_density(self, prepared: Components, encoded: Cells, out: Array) -> Array:
        slopes = self._masses(prepared.shapes, encoded.lines, out)
        if prepared.log_windows.any():
            with np.errstate(invalid="ignore"):
                out -= prepared.log_windows * encoded.summands[0]
        return slopes

    def accumulate(self, prepared: Components, encoded: Cells, resp: Array, memo: Array) -> Params:
        rough = resp @ encoded.summands.T
        jets = (memo @ resp[..., None])[..., 0] - rough[:, :1] * prepared.window_slopes
        return {"jets": jets, "rough": rough}

    def _chart(self, params: Params) -> Chart:
        theta = self._law.theta(params)
        return Chart(theta, theta[:, 0].clip(*self._window_lines[:2]), self._law.power)

    def _local(self, stats: Statistics) -> tuple[Chart, Quadratic]:
        chart = self._chart(stats.at)
        at = chart.to_free(chart.centre)
        return chart, Quadratic.of(at, *chart.derivatives(stats.sums["jets"]))

    def _limits(self, at: Array) -> tuple[Array, Array]:
        """On the chart's coordinates. A component far outside the window may not widen."""
        lower, upper = np.full_like(at, -np.inf), np.full_like(at, np.inf)
        lower[:, -1], upper[:, -1] = self.extent.floor, self.extent.ceiling
        if self._law.has_scale:
            upper[:, 1] = np.where(abs(at[:, 0]) > _FARTHEST, at[:, 1], upper[:, 1])
        return lower, upper

    def update(self, stats: Statistics) -> Params:
        chart, local = self._local(stats)
        return self._law.params(chart.from_free(local.peak_within(*self._limits(local.at))))

    def halve(self, before: Params, after: Params) -> Params:
        chart = self._chart(before)
        middle = (chart.to_free(chart.centre) + chart.to_free(self._law.theta(after))) / 2
        halved = self._law.params(chart.from_free(middle))
        return {k: np.where(before[k] == after[k], before[k], half) for k, half in halved.items()}

    def _within_range(self, theta: Array) -> Params:
        last = theta[:, -1].clip(self.extent.floor, self.extent.ceiling)
        return self._law.params(np.column_stack([theta[:, :-1], last]))

    def first_update(self, stats: Statistics) -> Params:
        """From the moments of the rough positions."""
        seen, first, second, _ = stats.sums["rough"].T
        spread, faint = self.extent.spread, 1e-12 * stats.counts
        means = first / (seen + faint)
        variances = (second + faint * spread**2) / (seen + faint) - means**2
        variances = np.maximum(variances, 1e-14 * spread**2)
        return self._within_range(self._law.from_moments(self.extent.centre + means, variances))

    def project(self, params: Params, n_components: int) -> Params:
        theta = self._law.theta(params)
        is_inside = (self.extent.floor <= theta[:, -1]) & (theta[:, -1] <= self.extent.ceiling)
        return {} if is_inside.all() else self._within_range(theta)

    def expected_loglik(self, params: Params, stats: Statistics) -> float:
        chart, local = self._local(stats)
        return local.value(chart.to_free(self._law.theta(params)))

    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        chart, local = self._local(stats)
        free = chart.to_free(self._law.theta(params))
        return self._law.pull_back(chart.in_theta(local.slope(free), free), params)

    def flaws(self, stats: Statistics, evidence: Evidence) -> list[Flaw]:
        chart, local = self._local(stats)
        lower, upper = (limit[:, -1] for limit in self._limits(local.at))
        bends = abs(np.linalg.eigvalsh(local.curvature)).min(axis=1)
        is_lost = bends * evidence.sizes < _LEAST_INFORMATION * stats.counts
        is_lost |= local.at[:, -1] > upper - 1e-6
        flaws = [
            Flaw(c, self._how_lost(evidence.rows(c))) for c in np.flatnonzero(is_lost).tolist()
        ]

        def positions(component: int) -> Table:
            rows = evidence.rows(component)
            return replace(rows, values=self.features(rows), columns=rows.columns[:1])

        scales = np.exp(chart.centre[:, 1:]) if self._law.has_scale else np.ones_like(local.at)
        collapsed = local.at[:, -1] < lower + 1e-6
        in_positions = evidence._replace(rows=positions)
        flaws += find_flaws(DIAGONAL, scales**2, collapsed, in_positions, stats.n_components)
        if self._law.has_scale and stats.n_components > 1:
            seen, _, _, widths = stats.sums["rough"].T
            narrow = np.flatnonzero(2 * scales[:, 0] * seen < widths).tolist()
            flaws += [Flaw(c, "is narrower than half of its bins", certain=False) for c in narrow]
        return flaws

    @abstractmethod
    def _how_lost(self, rows: Table) -> str:
        """What has become of a component that its `rows` do not determine."""

    def _quantiles(self, shapes: Array, logits: Array) -> Array:
        """Values in the window at those log-odds, each for its own line of `shapes`."""
        found, (low, high) = np.empty(len(logits)), self._window_lines[:2, 0]
        tails.quantiles(self._law.code, shapes, low, high, logits, found)
        return self._law.value(found).clip(*self._window)

    def _means(self, params: Params) -> Array:
        """(C,), within the window."""
        shapes, _, slopes = self.prepare(params)
        if self._law.is_discrete:
            return np.exp(shapes[:, 0]) + slopes[:, 0]
        values = self._quantiles(shapes.repeat(len(_LOGITS), 0), np.tile(_LOGITS, len(shapes)))
        return np.average(values.reshape(len(shapes), -1), 1, np.cosh(_LOGITS / 2) ** -2)

    def impute(self, params: Params, block: Block, resp: Array) -> Array:
        return _filled(block, self._means(params) @ resp)

    def draw_missing(
        self, params: Params, block: Block, labels: Array, rng: np.random.Generator
    ) -> Array:
        return _filled(block, self.sample(params, labels, rng)[:, 0])


def _filled(block: Block, values: Array) -> Array:
    """A row with one bound is not missing, and stays as it is."""
    return np.where(np.isnan(block.values).all(axis=0), values, block.values)
