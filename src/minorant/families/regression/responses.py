"""The distributions of a regression's response, each with its link and its update.

Coefficients here are standard (see `Design`): `at` (C, p) are those of the pass, and `coef` any.
`params` holds the response's own entries, if it has some.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from minorant.data.design import Design
from minorant.data.source import Block
from minorant.data.table import Table
from minorant.families.base import Evidence, Flaw, Statistics
from minorant.families.gaussian.degeneracy import find_flaws, variance_floor
from minorant.families.gaussian.forms import DIAGONAL
from minorant.families.linear import Linear, refuse_non_counts
from minorant.families.newton import Quadratic
from minorant.families.predictors import cross_products, diverging, newton_model
from minorant.kernels import links
from minorant.kernels.memory import aligned
from minorant.params.constraints import Positive
from minorant.params.trees import Array, Params

_MAX_FLOOR = 0.01  # of the variance about one regression
_LEAST_ULPS = 1024  # residuals this small are rounding
_RIDGE = 1e-13  # on a step, not on the coefficients: it leaves those that no row determines alone


class Cells(NamedTuple):
    """A block, in whose rows with no response all of these are 0."""

    linear: Linear  # the predictors z and the offset
    y: Array
    sizes: Array  # the trials, or 1
    constants: Array  # of the log-density


class Response(ABC):
    """The methods that are not abstract suit a response with no entries of its own."""

    @abstractmethod
    def constants(self, y: Block, sizes: Array) -> Array:
        """(B,), from the block of the response alone. Refuses impossible cells."""

    @abstractmethod
    def linked(self, y: Array, sizes: Array) -> Array:
        """The response on the scale of the linear predictor, kept finite."""

    @abstractmethod
    def mean(self, predictors: Array, sizes: Array) -> Array: ...

    @abstractmethod
    def draw(self, means: Array, sizes: Array, params: Params, rng: np.random.Generator) -> Array:
        """`params` has an entry for each row."""

    @abstractmethod
    def log_density(self, params: Params, cells: Cells, predictors: Array) -> Any:
        """In place of the `predictors` (C, B). Returns the memo."""

    @abstractmethod
    def accumulate(self, cells: Cells, resp: Array, memo: Any) -> Params: ...

    @abstractmethod
    def update(self, at: Array, stats: Statistics) -> tuple[Array, Params]:
        """The step in the coefficients, and the other entries."""

    @abstractmethod
    def expected(
        self, coef: Array, params: Params, at: Array, sums: Params
    ) -> tuple[float, Params]:
        """Q and its gradient."""

    def centred(self, cells: Cells) -> Cells:
        """Cells with the same likelihood, in which the pass has less to round."""
        return cells

    def scaled(self, y: Table, variance: float) -> "Response":
        """A copy for the responses `y`, which have that variance about one regression."""
        return self

    @property
    def unit(self) -> float:
        """A large change in the linear predictor."""
        return 1.0

    @property
    def constraints(self) -> Params:
        return {}

    def blank(self, n_components: int) -> Params:
        return {}

    def project(self, params: Params) -> Params:
        return {}

    def halve(self, before: Params, after: Params) -> Params:
        return {}

    def flaws(self, stats: Statistics, residuals: Evidence) -> list[Flaw]:
        return []

    def diverging(self, design: Design, at: Array, sums: Params, unit: float) -> list[str]:
        return []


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


class _Discrete(Response):
    """A canonical link, and one Newton step in each M-step."""

    terms: Any  # the kernel

    def log_density(self, params: Params, cells: Cells, predictors: Array) -> Array:
        memo = aligned(2, *predictors.shape)
        type(self).terms(predictors, cells.y, cells.sizes, cells.constants, *memo)
        return memo

    def accumulate(self, cells: Cells, resp: Array, memo: Array) -> Params:
        residuals, variances = memo * resp
        return {
            "gradient": cells.linear.sums(residuals),
            "information": cross_products(cells.linear.lines, variances),
        }

    def _local(self, at: Array, sums: Params) -> Quadratic:
        return newton_model(at, sums["gradient"], sums["information"])

    def update(self, at: Array, stats: Statistics) -> tuple[Array, Params]:
        return self._local(at, stats.sums).step, {}

    def halve(self, before: Params, after: Params) -> Params:
        return {"coef": (before["coef"] + after["coef"]) / 2}

    def expected(
        self, coef: Array, params: Params, at: Array, sums: Params
    ) -> tuple[float, Params]:
        local = self._local(at, sums)
        return local.value(coef), {"coef": local.slope(coef)}

    def diverging(self, design: Design, at: Array, sums: Params, unit: float) -> list[str]:
        each = zip(at, sums["information"] / unit, strict=True)
        return list(dict.fromkeys(name for one in each for name in diverging(design, *one)))


@dataclass(frozen=True)
class Events(_Discrete):
    """Poisson counts, with a log link."""

    terms = links.poisson_terms

    def constants(self, y: Block, sizes: Array) -> Array:
        refuse_non_counts(y)
        return -_log_factorial(y.values[0])

    def linked(self, y: Array, sizes: Array) -> Array:
        return np.log(y + 0.5)

    def mean(self, predictors: Array, sizes: Array) -> Array:
        return np.exp(predictors)

    def draw(self, means: Array, sizes: Array, params: Params, rng: np.random.Generator) -> Array:
        return rng.poisson(means)


@dataclass(frozen=True)
class Successes(_Discrete):
    """Binomial counts, with a logit link."""

    terms = links.binomial_terms

    def constants(self, y: Block, sizes: Array) -> Array:
        refuse_non_counts(y)
        y.refuse(y.values > sizes, "that is more than its trials, which are 1 without trials=")
        successes = y.values[0]
        return _log_factorial(sizes) - _log_factorial(successes) - _log_factorial(sizes - successes)

    def linked(self, y: Array, sizes: Array) -> Array:
        return np.log((y + 0.5) / (sizes - y + 0.5))

    def mean(self, predictors: Array, sizes: Array) -> Array:
        return sizes * np.exp(-np.logaddexp(0, -predictors))

    def draw(self, means: Array, sizes: Array, params: Params, rng: np.random.Generator) -> Array:
        return rng.binomial(sizes.astype(np.int64), means / np.maximum(sizes, 1))


def _log_factorial(counts: Array) -> Array:
    from scipy.special import gammaln

    return gammaln(counts + 1)


RESPONSES: dict[str, Response] = {
    "gaussian": Measurements(),
    "poisson": Events(),
    "binomial": Successes(),
}
