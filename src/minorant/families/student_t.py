"""Student's t: a normal row whose precision is scaled by a hidden gamma variable.

Given that variable's expectation, the update of the locations and the scale matrices is the
Gaussian's. Two things make it faster than plain EM.

- The hidden variables may be stretched by any factor that the scale matrix takes up, and Q is taken
  at the best one (Kent, Tyler and Vardi 1994; Liu, Rubin and Wu 1998).
- The degrees of freedom take a Newton step on the t density itself (Liu and Rubin 1995). Their EM
  step would slow to a crawl as they grow.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np

from minorant.data.source import Block, Column, Source
from minorant.families.base import Evidence, Family, Flaw, Statistics
from minorant.families.gaussian.family import Gaussian
from minorant.families.gaussian.missing import Prepared
from minorant.families.gaussian.redundancy import SetAside
from minorant.families.newton import Quadratic
from minorant.families.wrapper import Wrapper
from minorant.kernels import student_t as kernels
from minorant.kernels.memory import aligned
from minorant.kernels.stirling import rising
from minorant.params.constraints import Positive
from minorant.params.trees import Array, Params

_FLAT = 2.0**-100  # a factor on standardised cells
_FIRST_DF, _LEAST_DF, _MAX_DF = 10.0, 0.1, 1e8


class Cells(NamedTuple):
    inner: Any
    dims: Array  # (B,): the number of observed cells


class Terms(NamedTuple):
    inner: Prepared
    df: Array  # (C,)
    rising: Array  # (3, C, d + 1): by `dims`, the constant beyond the normal's; its derivatives
    bare: Prepared  # with no constants
    flat: Prepared  # with so little precision that only the constants are left


@dataclass(frozen=True, eq=False)
class StudentT(Wrapper):
    """Jointly t columns, whose locations and scale matrices are the entries of a `Gaussian`.

    Parameters
    ----------
    df : the degrees of freedom of all components. With None, each has its own in the entry `df`
        (K,), from 0.1 to 10⁸.
    covariance : the structure of the scale matrices, as in `Gaussian`.
    """

    df: float | None = None
    covariance: str = "full"

    def __post_init__(self) -> None:
        if not (self.df is None or (isinstance(self.df, Real) and 0 < self.df < math.inf)):
            raise ValueError(f"df must be None or a finite number above 0, not {self.df!r}")

    @property
    def _gaussian(self) -> Gaussian:
        return cast(Gaussian, self.inner)

    def bind(self, source: Source) -> Family:
        bound = Gaussian(self.covariance).bind(source)
        if isinstance(bound, SetAside):
            return replace(bound, inner=replace(self, inner=bound.inner))
        return replace(self, inner=bound)

    def bind_params(self, params: Params) -> Family:
        return replace(self, inner=Gaussian(self.covariance).bind_params(params))

    def _df(self, params: Params) -> Array:
        return params["df"] if self.df is None else np.full(len(params["means"]), float(self.df))

    def _if_free(self, make: Callable[[], Any]) -> Params:
        return {"df": make()} if self.df is None else {}

    @property
    def constraints(self) -> Params:
        return self.inner.constraints | self._if_free(Positive)

    def blank(self, n_components: int) -> Params:
        own = self._if_free(lambda: np.full(n_components, _FIRST_DF))
        return self.inner.blank(n_components) | own

    def read(self, given: Params, n_components: int) -> Params:
        if np.any(given.get("df", 1.0) == 0):
            raise ValueError("'df' must be above 0")
        return self.inner.read(given, n_components)

    def project(self, params: Params, n_components: int) -> Params:
        own = self._if_free(lambda: np.clip(params["df"], _LEAST_DF, _MAX_DF))
        return self.inner.project(params, n_components) | own

    def encode(self, block: Block) -> Cells:
        return Cells(self.inner.encode(block), (~np.isnan(block.values)).sum(axis=0, dtype=float))

    def row_footprint(self, n_columns: int) -> int:
        return self.inner.row_footprint(n_columns) + 4

    def prepare(self, params: Params) -> Terms:
        inner, df = self.inner.prepare(params), np.ascontiguousarray(self._df(params))
        count, d = inner.means.shape
        table = np.empty((3, count, d + 1))
        rising(df / 2, np.arange(d + 1) / 2, table)
        factor = _FLAT**2 if inner.inverses.ndim == 2 else _FLAT
        flat = Prepared(inner.means, factor * inner.inverses, inner.constants + d * math.log(_FLAT))
        return Terms(inner, df, table, replace(inner, constants=np.zeros(count)), flat)

    def log_density(self, prepared: Terms, encoded: Cells, out: Array) -> tuple[Array, Array, Any]:
        (cells, dims), (halves, logs) = encoded, aligned(2, *out.shape)
        if isinstance(cells, np.ndarray):
            self.inner.log_density(prepared.bare, cells, halves)
            constants = prepared.inner.constants + prepared.rising[0, :, -1]
            kernels.log_density(halves, prepared.df, dims, constants, logs, out)
            return halves, logs, None
        # With gaps, each row has its own constant.
        fills = self.inner.log_density(prepared.inner, cells, halves)
        self.inner.log_density(prepared.flat, cells, out)
        constants = out - dims * math.log(_FLAT)
        halves -= constants
        kernels.log_density(halves, prepared.df, dims, prepared.bare.constants, logs, out)
        out += constants + prepared.rising[0][:, dims.astype(int)]
        return halves, logs, fills

    def accumulate(self, prepared: Terms, encoded: Cells, resp: Array, memo: Any) -> Params:
        (cells, dims), (weights, logs, fills), own = encoded, memo, np.empty((len(resp), 4))
        kernels.reweigh(weights, prepared.df, dims, logs, resp, own)
        if isinstance(cells, np.ndarray):
            sums = self.inner.accumulate(prepared.inner, cells, weights, None)
            own[:, 2:] += own[:, :1] * prepared.rising[1:, :, -1].T
        else:
            sums = cells.accumulate_scaled(prepared.inner, weights, fills, resp)
            own[:, 2:] += (prepared.rising[1:, :, dims.astype(int)] * resp).sum(axis=-1).T
        return sums | {"weights": own[:, 1], "gradient": own[:, 2:3], "hessian": own[:, 3:, None]}

    def _weighted(self, stats: Statistics) -> Statistics:
        return stats._replace(counts=np.maximum(stats.sums["weights"], 1e-200))

    def _about(self, means: Array, stats: Statistics, stretch: Array | float = 1.0) -> Statistics:
        """A Gaussian's statistics, centred on `means`, with the weights divided by `stretch`."""
        weighted = self._weighted(stats)
        first = stats.sums["first"] - weighted.counts[:, None] * (means - stats.at["means"])
        sums = {"first": first, "second": self._gaussian.scatter_about(means, weighted)}
        sums = {name: np.ascontiguousarray((each.T / stretch).T) for name, each in sums.items()}
        return stats._replace(sums=sums, at=stats.at | {"means": means})

    def _inner_stats(self, stats: Statistics) -> Statistics:
        """Where the scale matrix is free, the best stretch is known: it is the mean weight."""
        gaussian, weights = self._gaussian, self._weighted(stats).counts
        means = stats.at["means"] + stats.sums["first"] / weights[:, None]
        if gaussian.structure.code not in ("VVV", "VVI") or gaussian.prior:
            return self._about(means, stats)
        expanded = self._about(means, stats, weights / stats.counts)
        scales = (expanded.sums["second"].T / stats.counts).T
        above_floor = gaussian.structure.form.factor(scales, gaussian.scales.floor)
        if above_floor.all_valid:
            return expanded
        is_low = np.isnan(above_floor.log_dets)
        return self._about(means, stats, np.where(is_low, 1.0, weights / stats.counts))

    def _distances(self, params: Params, stats: Statistics) -> Array:
        """(C,): the weighted sum of the squared Mahalanobis distances."""
        form, means = self._gaussian.structure.form, params["means"]
        precisions = form.precisions(form.factor(params[form.entry], np.zeros(means.shape[1])))
        scatter = self._gaussian.scatter_about(means, self._weighted(stats))
        return (precisions * scatter).reshape(len(means), -1).sum(axis=1)

    def _at_best_stretch(self, params: Params, stats: Statistics) -> tuple[Statistics, float]:
        """The Gaussian's statistics for `params`, and what its Q then lacks."""
        power = stats.counts * (self._df(stats.at) + params["means"].shape[1])
        distances = self._distances(params, stats)
        excess = (distances - self._distances(stats.at, stats)) / power
        lacking = distances / (1 + excess) - power * np.log1p(excess)
        return self._about(params["means"], stats, 1 + excess), float(lacking.sum()) / 2

    def _local(self, stats: Statistics) -> Quadratic:
        at = np.log(stats.at["df"])[:, None]
        return Quadratic.of(at, stats.sums["gradient"], stats.sums["hessian"])

    def update(self, stats: Statistics) -> Params:
        limits = math.log(_LEAST_DF), math.log(_MAX_DF)
        own = self._if_free(lambda: np.exp(self._local(stats).peak_within(*limits)[:, 0]))
        return super().update(stats) | own

    def halve(self, before: Params, after: Params) -> Params:
        return self._if_free(lambda: before["df"] * np.sqrt(after["df"] / before["df"]))

    def first_update(self, stats: Statistics) -> Params:
        return self.inner.update(self._weighted(stats)) | self._if_free(lambda: stats.at["df"])

    def expected_loglik(self, params: Params, stats: Statistics) -> float:
        own = self._local(stats).value(np.log(params["df"])[:, None]) if self.df is None else 0.0
        normal, lacking = self._at_best_stretch(params, stats)
        return self.inner.expected_loglik(params, normal) + lacking + own

    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        df = self._df(params)
        own = self._if_free(lambda: self._local(stats).slope(np.log(df)[:, None])[:, 0] / df)
        return self.inner.expected_gradient(params, self._at_best_stretch(params, stats)[0]) | own

    def flaws(self, stats: Statistics, evidence: Evidence) -> list[Flaw]:
        reason = f"has tails too heavy for a t: its df has reached the limit of {_LEAST_DF:g}"
        at_limit = np.flatnonzero(np.isclose(stats.at.get("df", []), _LEAST_DF))
        return super().flaws(stats, evidence) + [Flaw(c, reason) for c in at_limit.tolist()]

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        means, df = params["means"], self._df(params).take(labels)
        rows = self.inner.sample(params | {"means": np.zeros(means.shape)}, labels, rng)
        rows *= np.sqrt(df / rng.chisquare(df))[:, None]
        rows += means.take(labels, axis=0)
        return rows

    def impute(self, params: Params, block: Block, resp: Array) -> Array:
        return self.inner.impute(params, block, resp)

    def draw_missing(
        self, params: Params, block: Block, labels: Array, rng: np.random.Generator
    ) -> Array:
        """The normal's draws, stretched about their means by the hidden variable given the row."""
        members, df = labels == np.arange(len(params["means"]))[:, None], self._df(params)[labels]
        cells = self.encode(block)
        halves, *_ = self.log_density(self.prepare(params), cells, np.empty(members.shape))
        distances = -2 * halves[labels, np.arange(len(labels))]
        stretch = np.sqrt((df + distances) / rng.chisquare(df + cells.dims))
        centres = self.impute(params, block, members)
        return centres + (self.inner.draw_missing(params, block, labels, rng) - centres) * stretch

    @property
    def title(self) -> str:
        return f"Student's t with {self.covariance} covariance"

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        words, lines = {"mean": "location", "sd": "scale"}, []
        for label, values in self.inner.describe(params, columns):
            name, word = label.rsplit(": ", 1)
            lines.append((f"{name}: {words.get(word, word)}", values))
        return [*lines, ("degrees of freedom", self._df(params))]
