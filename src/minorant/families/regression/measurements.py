"""A normal response, whose M-step is weighted least squares."""

from dataclasses import dataclass

import numpy as np

from minorant.data.source import Block
from minorant.data.table import Table
from minorant.families.base import Evidence, Flaw, Statistics
from minorant.families.gaussian.degeneracy import find_flaws, variance_floor
from minorant.families.gaussian.forms import DIAGONAL
from minorant.families.linear import Linear
from minorant.families.predictors import cross_products
from minorant.families.regression.response import Cells, Response
from minorant.kernels import links
from minorant.kernels.memory import aligned
from minorant.params.constraints import Positive
from minorant.params.trees import Array, Params

_MAX_FLOOR = 0.01  # of the variance about one regression
_LEAST_ULPS = 1024  # residuals this small are rounding
_RIDGE = 1e-13  # on a step, not on the coefficients: it leaves those that no row determines alone


@dataclass(frozen=True)
class Measurements(Response):
    """Normal errors with `variances` (C,). The sums are of residuals, so they never cancel."""

    variance: float = 1.0
    floor: float = 0.0

    def constants(self, y: Block, sizes: Array) -> Array:
        return np.zeros(len(sizes))

    def linked(self, y: Array, sizes: Array) -> Array:
        return y

    def mean(self, predictors: Array, sizes: Array) -> Array:
        return predictors

    def draw(self, means: Array, sizes: Array, params: Params, rng: np.random.Generator) -> Array:
        return rng.normal(means, np.sqrt(params["variances"]))

    def centred(self, cells: Cells) -> Cells:
        lines, offsets = cells.linear
        return cells._replace(linear=Linear(lines, np.zeros(len(offsets))), y=cells.y - offsets)

    def scaled(self, y: Table, variance: float) -> Response:
        if y.profile.low[0] == y.profile.high[0]:
            raise ValueError(f"the response, {y.columns[0]}, is constant")
        rounding = (_LEAST_ULPS * np.spacing(max(-y.profile.low[0], y.profile.high[0]))) ** 2
        floor = float(max(min(variance_floor(y)[0], _MAX_FLOOR * variance), rounding))
        return Measurements(max(variance, floor), floor)

    @property
    def unit(self) -> float:
        return float(np.sqrt(self.variance))

    @property
    def constraints(self) -> Params:
        return {"variances": Positive()}

    def blank(self, n_components: int) -> Params:
        return {"variances": np.full(n_components, self.variance)}

    def project(self, params: Params) -> Params:
        return {"variances": np.maximum(params["variances"], self.floor)}

    def log_density(self, params: Params, cells: Cells, predictors: Array) -> Array:
        residuals, variances = aligned(*predictors.shape), params["variances"].astype(float)
        links.normal_terms(predictors, cells.y, cells.sizes, variances, residuals)
        return residuals

    def accumulate(self, cells: Cells, resp: Array, memo: Array) -> Params:
        weighted = resp * memo
        return {
            "seen": resp @ cells.sizes,
            "squares": np.vecdot(weighted, memo),
            "gradient": cells.linear.sums(weighted),
            "information": cross_products(cells.linear.lines, resp),
        }

    def _squares(self, step: Array, sums: Params) -> tuple[Array, Array]:
        """The sum of squared residuals after a step, and minus half its gradient."""
        slope = sums["gradient"] - (sums["information"] @ step[..., None])[..., 0]
        return sums["squares"] - np.vecdot(step, sums["gradient"] + slope), slope

    def update(self, at: Array, stats: Statistics) -> tuple[Array, Params]:
        sums = stats.sums
        ridge = _RIDGE * np.trace(sums["information"], axis1=1, axis2=2) + 1e-200
        damped = sums["information"] + ridge[:, None, None] * np.eye(at.shape[1])
        step = np.linalg.solve(damped, sums["gradient"][..., None])[..., 0]
        variances = self._squares(step, sums)[0] / np.maximum(sums["seen"], 1e-200)
        return step, self.project({"variances": variances})

    def expected(
        self, coef: Array, params: Params, at: Array, sums: Params
    ) -> tuple[float, Params]:
        (squares, slope), variances = self._squares(coef - at, sums), params["variances"]
        value = -(sums["seen"] @ np.log(variances) + squares @ (1 / variances)) / 2
        in_variances = (squares / variances - sums["seen"]) / (2 * variances)
        return float(value), {"coef": slope / variances[:, None], "variances": in_variances}

    def flaws(self, stats: Statistics, residuals: Evidence) -> list[Flaw]:
        """Those of Gaussian residuals, with p coefficients taking the place of one mean."""
        variances, p = stats.at["variances"], stats.at["coef"].shape[1]
        sizes = residuals.sizes * stats.sums["seen"] / stats.counts * 2 / (p + 1)
        evidence, collapsed = residuals._replace(sizes=sizes), variances <= self.floor * (1 + 1e-6)
        return find_flaws(DIAGONAL, variances[:, None], collapsed, evidence, stats.n_components)
