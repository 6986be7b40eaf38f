"""A family from a log-density alone. Its derivatives are differences."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from minorant.data.source import Block, Source
from minorant.families.base import Statistics
from minorant.families.columnwise import Entry, Stepped, per_cell
from minorant.families.custom.density import Density, from_scipy, is_scipys
from minorant.families.custom.differences import differences
from minorant.families.newton import Quadratic
from minorant.params.cached import cached_property
from minorant.params.constraints import Elementwise, Positive, Real
from minorant.params.trees import Array, Params, take

_N_KNOTS = 32
_RANGE = 1e6  # a positive entry stays within this factor of its value for all the data
_SMOOTHING = 1e-3  # of a start's weight is spread over all knots
_START_STEPS, _START_GAIN = 40, 1e-3  # a start is good once a step would gain a cell so little
_COLLAPSED = 1e-3  # of the variance of all the data
_RUNGS = np.append(0.0, np.outer(4.0 ** -np.arange(1, 13), [1, -1]))  # moves, in units


class Cells(NamedTuple):
    values: Array  # (d, B)
    seen: Array  # (d, B)
    nearest: Array  # (d, B): the number of the nearest knot


@dataclass(frozen=True, eq=False)
class Custom(Stepped):
    """Independent columns with any log-density. Each of its parameters is an entry (K, d).

    Parameters
    ----------
    log_prob : a SciPy distribution, or a function `log_prob(x, **parameters)` that broadcasts.
    start : a rough value of each parameter, by name. A SciPy distribution needs none.
    domains : `Positive()` or `UnitInterval()`, for the parameters that are not just real.
    support : the range of a function's cells, which no parameter may move.
    discrete : whether those cells are whole numbers.
    draw : `draw(rng, **parameters)`, for `sample`.
    mean : `mean(**parameters)`, for `impute`.
    """

    log_prob: Any
    start: Mapping[str, float] | None = None
    domains: Mapping[str, Elementwise] | None = None
    _: KW_ONLY
    support: tuple[float, float] = (-np.inf, np.inf)
    discrete: bool = False
    draw: Callable[..., Array] | None = None
    mean: Callable[..., Array] | None = None
    # Quantiles (d, knots), on which starts are fitted; and each real entry's unit, (d, p).
    knots: Array = field(default=None, repr=False)  # type: ignore[arg-type]
    units: Array = field(default=None, repr=False)  # type: ignore[arg-type]

    @cached_property
    def _density(self) -> Density:
        start, domains = dict(self.start or {}), dict(self.domains or {})
        if is_scipys(self.log_prob):
            found = from_scipy(self.log_prob)
        else:
            real = dict.fromkeys(start, Real())
            options = self.support, self.discrete, self.draw, self.mean
            found = Density(self.log_prob, start, real, *options)
        if not callable(found.log_prob) or not found.start or "weights" in found.start:
            raise ValueError(
                "Custom needs a SciPy distribution with a free parameter, or a function and "
                "start=, a rough value for each of its parameters, of which none is named 'weights'"
            )
        if unknown := [name for name in start | domains if name not in found.start]:
            raise ValueError(f"{unknown[0]!r} is none of the parameters {list(found.start)}")
        return found._replace(start={**found.start, **start}, domains={**found.domains, **domains})

    @cached_property
    def entries(self) -> list[Entry]:
        entries = []
        for i, (name, domain) in enumerate(self._density.domains.items()):
            if self.units is None:
                entries.append(Entry(name, name, domain, domain.lower, domain.upper))
            elif isinstance(domain, Real):
                entries.append(Entry(name, name, Real(self.units[:, i]), -np.inf))
            elif isinstance(domain, Positive):
                usual = self.overall[:, i]
                entries.append(Entry(name, name, domain, usual / _RANGE, usual * _RANGE))
            else:
                entries.append(Entry(name, name, domain, 1e-9, 1 - 1e-9))
        return entries

    def _refuse(self, block: Block) -> None:
        values, (low, high) = block.values, self._density.support
        if self._density.discrete:
            faulty = (values < low) | (values > high) | (np.floor(values) < values)
            block.refuse(faulty, f"it must be a whole number from {low:g} to {high:g}")
        else:
            block.refuse((values <= low) | (values >= high), f"it must lie in ({low:g}, {high:g})")

    def _overall(self, source: Source) -> Array:
        theta = np.tile(
            np.array(list(self._density.start.values()), float), (len(source.columns), 1)
        )
        if is_scipys(self.log_prob):
            profile, names = source.profile, list(self._density.start)
            centre = profile.mean * ("loc" in names)
            spread = np.sqrt(profile.variance + (profile.mean - centre) ** 2)
            for name, guess in ("loc", centre), ("scale", np.where(spread > 0, spread, 1.0)):
                if name in names and name not in (self.start or {}):
                    theta[:, names.index(name)] = guess
        return theta

    def bind(self, source: Source) -> Self:
        """A second fit to the knots has its units and limits from the first, not from the start."""
        rough, sample = super().bind(source), source.preview

        def refuse(block: Block) -> None:
            is_finite = np.isfinite(rough._log_probs(rough.blank(1), block.values)[0])
            block.refuse(
                ~is_finite & ~np.isnan(block.values),
                "its density at the start is not finite and above 0",
            )

        source.blocks(4096, refuse).reduce(bool, max)
        levels = (np.arange(_N_KNOTS) + 0.5) / _N_KNOTS
        options: Any = {"weights": sample.row_weights, "method": "inverted_cdf"}
        knots = np.array([np.nanquantile(line, levels, **options) for line in sample.values.T])
        bound = replace(rough, knots=knots.astype(float))
        for _ in range(2):
            bound = replace(bound, units=bound._units())
            fitted = bound._fit_knots(np.ones((1, *knots.shape)))
            bound = replace(bound, overall=bound._theta(fitted)[0])
        return bound

    def _units(self) -> Array:
        """The least power of 2 that, added to an entry, changes the log-density by much."""
        moves, units = 2.0 ** np.arange(-200, 200), np.ones_like(self.overall)
        at = self.blank(1)
        for i, name in enumerate(at):
            moved = self._log_probs(at | {name: at[name] + moves[:, None]}, self.knots)
            is_small = abs(moved - self._log_probs(at, self.knots)).mean(axis=-1) < 0.5
            units[:, i] = moves[is_small.argmin(axis=0)]
        return units

    def _log_probs(self, params: Params, values: Array) -> Array:
        """(C, d, B), of `values` (d, B)."""
        own = {name: params[name][..., None] for name in self._density.start}
        with np.errstate(all="ignore"):
            logs = self._density.log_prob(values, **own)
        return np.fmax(logs, -np.inf)  # which takes the place of NaN

    def encode(self, block: Block) -> Cells:
        self._refuse(block)
        knots = np.zeros((len(block.values), 1)) if self.knots is None else self.knots
        middles = (knots[:, 1:] + knots[:, :-1]) / 2
        nearest = np.array(list(map(np.searchsorted, middles, block.values)))
        return Cells(block.values, ~np.isnan(block.values), nearest)

    def row_footprint(self, n_columns: int) -> int:
        return 8 * n_columns

    def log_density(self, prepared: Params, encoded: Cells, out: Array) -> Array:
        logs = self._log_probs(prepared, encoded.values)
        logs.sum(axis=1, where=encoded.seen, out=out)
        return logs

    def accumulate(self, prepared: Params, encoded: Cells, resp: Array, memo: Array) -> Params:
        weights = resp[:, None] * encoded.seen
        lines = np.arange(weights[..., 0].size).reshape(len(resp), -1, 1)
        places = (lines * _N_KNOTS + encoded.nearest).ravel()
        by_knot = np.bincount(places, weights.ravel(), lines.size * _N_KNOTS)
        sums = self._differences(prepared, encoded.values, weights, memo)
        if self._kinked is not None:
            sums["rungs"] = self._along(self._kinked, prepared, encoded.values, weights, _RUNGS)
        return sums | {"by_knot": by_knot.reshape(len(resp), -1, _N_KNOTS)}

    @cached_property
    def _kinked(self) -> int | None:
        """The real entry, if any, in which the density has a corner, as Laplace's has.

        Its curvature then depends on the step that measures it, and Newton's method is of no use.
        """
        for i, entry in enumerate(self.entries):
            if isinstance(entry.constraint, Real) and self.knots is not None:
                moves = np.outer([1e-4, 0.1], [-1, 0, 1]).ravel()
                values = self._along(i, self.blank(1), self.knots, np.ones((1, 1, 1)), moves)
                short, long = abs(np.diff(values.reshape(-1, 2, 3), 2))[..., 0].T / [[1e-8], [1e-2]]
                if ((short < long / 20) | (short > 20 * long)).any():
                    return i
        return None

    def _along(self, i: int, params: Params, values: Array, weights: Array, moves: Array) -> Array:
        """(C, d, moves): Q after each move of entry `i`."""
        name = self.entries[i].name
        each = (params | {name: params[name] + move * self.units[:, i]} for move in moves)
        logs = (np.where(weights > 0, self._log_probs(moved, values), 0.0) for moved in each)
        return np.stack([(weights * own).sum(axis=-1) for own in logs], axis=-1)

    def _derivatives(self, stats: Statistics) -> tuple[Array, Array]:
        """An entry with a corner is left out of the others' step."""
        gradient, hessian = super()._derivatives(stats)
        if self._kinked is None:
            return gradient, hessian
        is_smooth = np.arange(len(self.entries)) != self._kinked
        hessian = hessian * np.outer(is_smooth, is_smooth)
        hessian[..., self._kinked, self._kinked] = -stats.sums["by_knot"].sum(axis=-1)
        return gradient, hessian

    def update(self, stats: Statistics) -> Params:
        if self._kinked is None:
            return super().update(stats)
        name, moves = self.entries[self._kinked].name, _RUNGS[stats.sums["rungs"].argmax(axis=-1)]
        return super().update(stats) | {name: stats.at[name] + moves * self.units[:, self._kinked]}

    def _differences(self, params: Params, values: Array, weights: Array, logs: Array) -> Params:
        """Q, its gradient and its Hessian, for cells with `weights` and `logs` (C, d, B)."""
        free, counts = self._free(params), weights > 0
        is_usable = counts & np.isfinite(logs)

        def rise(move: Array) -> Array:
            moved = self._log_probs(self._from_free(free + move), values)
            with np.errstate(invalid="ignore"):
                return np.vecdot(weights, np.where(is_usable, moved - logs, 0.0))

        gradient, hessian = differences(rise, free.shape, weights.sum(axis=-1))
        value = np.vecdot(weights, np.where(counts, logs, 0.0))
        return {"value": value, "gradient": gradient, "hessian": hessian}

    def _fit_knots(self, weights: Array) -> Params:
        """The entries that best fit the knots with `weights` (C, d, knots)."""
        free, shares = self._free(self.blank(len(weights))), np.ones((*weights.shape[:2], 1))
        active = np.arange(len(weights))
        for _ in range(_START_STEPS):
            at, own = free[active], weights[active]
            params = self._from_free(at)
            sums = self._differences(params, self.knots, own, self._log_probs(params, self.knots))
            local = Quadratic.of(at, sums["gradient"], sums["hessian"])
            step = shares[active] * (local.peak_within(*self._limits()) - at)
            moved = self._log_probs(self._from_free(at + step), self.knots)
            rose = ((own * moved).sum(axis=-1) >= sums["value"])[..., None]
            free[active] = np.where(rose, at + step, at)
            shares[active] = np.where(rose, 1.0, shares[active] / 2)
            promised = np.vecdot(step, local.gradient) / own.sum(axis=-1)
            if not len(active := active[(promised > _START_GAIN).any(axis=1)]):
                break
        return self._from_free(free)

    def first_update(self, stats: Statistics) -> Params:
        by_knot = stats.sums["by_knot"]
        shares = per_cell(by_knot, by_knot.sum(axis=-1, keepdims=True))
        return self._fit_knots(shares + _SMOOTHING / _N_KNOTS)

    def _spreads(self, stats: Statistics) -> Array | None:
        return None if self._density.discrete else _variance_like(_mean_logs(stats))

    def _has_collapsed(self, stats: Statistics) -> Array:
        free, (low, high) = self._free(stats.at), self._limits()
        usual = _variance_like(self._log_probs(self.blank(1), self.knots).mean(axis=-1))
        is_narrow = _variance_like(_mean_logs(stats)) < _COLLAPSED * usual
        return is_narrow & (np.minimum(free - low, high - free) < 1e-3).any(axis=-1)

    @property
    def _limit(self) -> str:
        return "a parameter has reached the end of its range"

    def _call(self, name: str, feature: str, params: Params, *arguments: Any) -> Array:
        if (function := getattr(self._density, name)) is None:
            raise TypeError(f"{feature} needs Custom(..., {name}=...)")
        return np.asarray(function(*arguments, **{n: params[n] for n in self.constraints}), float)

    def _means(self, params: Params) -> Array:
        means = self._call("mean", "impute", params)
        if not np.isfinite(means).all():
            raise ValueError("a component has no mean to impute: ask for draws")
        return means

    def _derived(self, params: Params) -> dict[str, Array]:
        return {}

    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        drawn = self._call("draw", "sample", take(params, labels), rng)
        return drawn.reshape(len(labels), len(self.overall))


def _mean_logs(stats: Statistics) -> Array:
    return per_cell(stats.sums["value"], stats.sums["by_knot"].sum(axis=-1))


def _variance_like(mean_logs: Array) -> Array:
    """That of a normal with the same mean log-density."""
    return np.exp(np.clip(-2 * mean_logs, -600, 600) - 1) / (2 * np.pi)
