"""The regression family."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from minorant.data.checks import require_observed
from minorant.data.design import Design
from minorant.data.factors import BLOCK_ROWS, positions_of, rows_having, settled, values_of
from minorant.data.formula import Expression, columns_in, parse
from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.families.base import Evidence, Family, Flaw, Statistics
from minorant.families.binomial import Binomial
from minorant.families.counts import refuse_non_counts
from minorant.families.linear import Linear
from minorant.families.regression.discrete import Events, Successes
from minorant.families.regression.measurements import Measurements
from minorant.families.regression.response import Cells, Response
from minorant.params.coefficients import Coefficients
from minorant.params.trees import Array, Params, take

RESPONSES: dict[str, Response] = {
    "gaussian": Measurements(),
    "poisson": Events(),
    "binomial": Successes(),
}


@dataclass(frozen=True, eq=False)
class Regression(Family):
    """A response given some predictors, with `coef` (K, p) and for a Gaussian `variances` (K,).

    Parameters
    ----------
    formula : such as `"y ~ x + log(z) * group + offset(log(time))"`. An estimator has the names of
        the p predictors in `predictors_`.
    family : "gaussian", "poisson" (log link) or "binomial" (logit link).
    trials : of a binomial response, as one number or the name of a column.
    """

    formula: str
    family: str = "gaussian"
    trials: str | int = 1
    design: Design = field(default=None, repr=False, kw_only=True)  # type: ignore[assignment]
    response: Response = field(default=None, repr=False, kw_only=True)  # type: ignore[assignment]
    y: Expression = field(default=(), repr=False, kw_only=True)
    offset: Expression = field(default=(), repr=False, kw_only=True)
    overall: Array = field(default=None, repr=False, kw_only=True)  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise ValueError(f"formula must be text such as 'y ~ x', not {self.formula!r}")
        if self.family not in list(RESPONSES):
            raise ValueError(f"family must be one of {list(RESPONSES)}, not {self.family!r}")
        if self.trials != 1 and self.family != "binomial":
            raise ValueError(f"trials= is for family='binomial', not {self.family!r}")
        if both := [name for name in self.modelled_columns if name in self.named_columns]:
            raise ValueError(f"{Column(both[0])} is the response, and cannot also explain it")

    @property
    def modelled_columns(self) -> Sequence[Hashable]:
        """The first column of the response. In "log(y / n) ~ x", n is taken as given."""
        return columns_in(parse(self.formula).response)[:1]

    @property
    def named_columns(self) -> Sequence[Hashable]:
        formula = parse(self.formula)
        names = [*columns_in(*formula.factors.values(), formula.offset)]
        names += [*columns_in(formula.response)[1:], *Binomial(self.trials).named_columns]
        return list(dict.fromkeys(names))

    def bind(self, source: Source) -> Family:
        formula, names = parse(self.formula), [*self.modelled_columns, *self.named_columns]
        own = source.select(positions_of(names, source.columns, "the formula")[:1])
        require_observed(own)
        has_two_levels = self.family == "binomial" and len(own.columns[0].levels or ()) == 2
        y = formula.response if has_two_levels else settled(formula.response, source)
        design = Design.learn(formula, source, self.modelled_columns)
        return self._laid_out(design, y, settled(formula.offset, source))._scaled(source, own)

    def _laid_out(self, design: Design, y: Expression, offset: Expression) -> "Regression":
        response, overall = RESPONSES[self.family], np.zeros(len(design.names))
        return replace(self, design=design, response=response, y=y, offset=offset, overall=overall)

    def _scaled(self, source: Source, responses: Source) -> "Regression":
        """With `overall` from least squares on the scale of the link, where z is orthonormal."""

        def moments(block: Block) -> Array:
            cells = self.encode(block)
            return cells.linear.lines @ (block.weights * self._residuals(cells))

        sums = source.blocks(BLOCK_ROWS, moments).reduce(lambda sums: sums)
        bound = replace(self, overall=self.design.natural(sums / responses.profile.weight[0]))
        block = (rows := source.preview).block()
        cells = bound.encode(block)
        variance = self._as_table(rows, cells, bound._residuals(cells)).profile.variance[0]
        y = self._as_table(rows, cells, self._observed(block)[0])
        return replace(bound, response=self.response.scaled(y, float(variance)))

    def modelled_among(self, columns: Sequence[Column]) -> list[Hashable]:
        return list(self.modelled_columns)

    def with_levels(self, levels: Mapping[Hashable, Sequence[Any]]) -> Family:
        formula = parse(self.formula)
        return self._laid_out(Design.assume(formula, levels), formula.response, formula.offset)

    def bind_params(self, params: Params) -> Family:
        return self if self.design else self.with_levels({})

    @property
    def constraints(self) -> Params:
        coefficients = Coefficients(self.design.root / self.response.unit)
        return {"coef": coefficients, **self.response.constraints}

    def blank(self, n_components: int) -> Params:
        coef = np.tile(self.overall, (n_components, 1))
        return {"coef": coef, **self.response.blank(n_components)}

    def _given(self, block: Block, needed: Array) -> tuple[Linear, Array]:
        """The predictors, an offset that includes the `overall` regression, and the trials."""
        sizes = needed * 1.0
        if isinstance(self.trials, str):
            sizes = values_of(("column", self.trials), block, needed, "the trials")
            refuse_non_counts(replace(block, values=sizes[None], columns=(Column(self.trials),)))
        else:
            sizes *= self.trials
        z, offsets = (
            self.design.encode(block, needed),
            values_of(self.offset, block, needed, "the offset"),
        )
        return Linear(z, offsets + self.design.standard(self.overall) @ z), sizes

    def _observed(self, block: Block) -> tuple[Array, Array]:
        """The response, and whether each row has one."""
        seen = rows_having(self.modelled_columns, block)
        return values_of(self.y, block, seen, "the response"), seen

    def encode(self, block: Block) -> Cells:
        y, seen = self._observed(block)
        linear, sizes = self._given(block, seen)
        alone = replace(block, values=y[None], columns=(Column(self._label),))
        return self.response.centred(Cells(linear, y, sizes, self.response.constants(alone, sizes)))

    @property
    def _label(self) -> str:
        return self.y[1] if self.y[0] == "column" else self.formula.partition("~")[0].strip()

    def row_footprint(self, n_columns: int) -> int:
        return 2 * len(self.design.names) + 12

    def prepare(self, params: Params) -> Params:
        return params | {"coef": self._departures(params)}

    def _standard(self, params: Params) -> Array:
        return self.design.standard(params["coef"])

    def _departures(self, params: Params) -> Array:
        """From the `overall` regression. Beside a large response, they keep their digits."""
        return np.ascontiguousarray(self.design.standard(params["coef"] - self.overall))

    def log_density(self, prepared: Params, encoded: Cells, out: Array) -> Any:
        encoded.linear.log_density(prepared["coef"], np.zeros(len(out)), out)
        return self.response.log_density(prepared, encoded, out)

    def accumulate(self, prepared: Params, encoded: Cells, resp: Array, memo: Any) -> Params:
        return self.response.accumulate(encoded, resp, memo)

    def update(self, stats: Statistics) -> Params:
        step, others = self.response.update(self._standard(stats.at), stats)
        return {"coef": stats.at["coef"] + self.design.natural(step), **others}

    def halve(self, before: Params, after: Params) -> Params:
        return self.response.halve(before, after)

    def project(self, params: Params, n_components: int) -> Params:
        return self.response.project(params)

    def _expected(self, params: Params, stats: Statistics) -> tuple[float, Params]:
        at = self._standard(stats.at)
        return self.response.expected(self._standard(params), params, at, stats.sums)

    def expected_loglik(self, params: Params, stats: Statistics) -> float:
        return self._expected(params, stats)[0]

    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        gradient = self._expected(params, stats)[1]
        return gradient | {"coef": self.design.natural_gradient(gradient["coef"])}

    def _residuals(self, cells: Cells) -> Array:
        """(B,): from the `overall` regression, on the scale of the link."""
        return self.response.linked(cells.y, cells.sizes) - cells.linear.offsets

    def _as_table(self, rows: Table, cells: Cells, values: Array, prefix: str = "") -> Table:
        values = np.where(cells.sizes > 0, values, np.nan)[: rows.n_rows, None]
        return replace(rows, values=values, columns=(Column(prefix + self._label),))

    def flaws(self, stats: Statistics, evidence: Evidence) -> list[Flaw]:
        at = self._departures(stats.at)

        def residuals(c: int) -> Table:
            cells = self.encode((rows := evidence.rows(c)).block())
            own = self._residuals(cells) - at[c] @ cells.linear.lines
            return self._as_table(rows, cells, own, "residual of ")

        return self.response.flaws(stats, evidence._replace(rows=residuals))

    def divergences(self, stats: Statistics, unit: float) -> list[str]:
        names = self.response.diverging(self.design, self._standard(stats.at), stats.sums, unit)
        cause = f"a component predicts some values of {self._label} with certainty (separation)"
        return [f"{cause}, so the coefficients of {names} have no finite estimate"] if names else []

    def features(self, table: Table) -> Array:
        """Each row's pull on the coefficients of one regression: it tells lines apart."""
        cells = self.encode(table.block())
        residuals = np.where(cells.sizes > 0, self._residuals(cells), np.nan)
        return (cells.linear.lines * residuals).T[: table.n_rows]

    def locations(self, params: Params) -> Array:
        return self._departures(params) / self.response.unit

    def _means(self, params: Params, block: Block, needed: Array) -> tuple[Array, Array]:
        (lines, offsets), sizes = self._given(block, needed)
        return self.response.mean(self._departures(params) @ lines + offsets, sizes), sizes

    def mean_responses(self, params: Params, block: Block) -> list[Array]:
        return [self._means(params, block, np.ones(len(block.weights), dtype=bool))[0]]

    def _gaps(self, block: Block) -> Array:
        """(d, B): the missing responses."""
        if self.y[0] != "column":
            raise ValueError(
                f"the response {self._label} is no column, so it cannot be filled in or drawn: "
                "put it in a column of its own"
            )
        return np.isnan(block.values) & [[c.name == self._label] for c in block.columns]

    def impute(self, params: Params, block: Block, resp: Array) -> Array:
        gaps = self._gaps(block)
        means = (self._means(params, block, gaps.max(axis=0))[0] * resp).sum(axis=0)
        has_levels = any(c.levels for c in block.columns if c.name == self._label)
        return np.where(gaps, np.rint(means) if has_levels else means, block.values)

    def draw_missing(
        self, params: Params, block: Block, labels: Array, rng: np.random.Generator
    ) -> Array:
        gaps = self._gaps(block)
        means, sizes = self._means(params, block, gaps.max(axis=0))
        own = take({name: params[name] for name in self.response.constraints}, labels)
        drawn = self.response.draw(means[labels, np.arange(len(labels))], sizes, own, rng)
        return np.where(gaps, drawn, block.values)

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        raise ValueError("a regression does not model its predictors: pass them as given=")

    @property
    def title(self) -> str:
        return f"{self.family.capitalize()} regression"

    def subjects(self, params: Params, columns: Sequence[Column]) -> Params:
        return {"coef": self.design.names}

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        lines = dict(zip(self.design.names, params["coef"].T, strict=True))
        if "variances" in self.response.constraints:
            lines["residual sd"] = np.sqrt(params["variances"])
        return [(f"{self._label}: {name}", values) for name, values in lines.items()]
