"""What the families share whose estimate is a ratio: weighted events over weighted exposure.

A Poisson rate is counts over cells, an exponential one cells over time, and a probability is
outcomes over trials. Q is Σ events·log(rate) − exposure·rate in each case, and a missing cell adds
to neither sum.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from minorant.data.source import Block, Column
from minorant.families.base import Family, Statistics
from minorant.params.constraints import UnitInterval
from minorant.params.trees import Array, Params

_LEAST_START = 0.05  # of one event in a row, or of the data's own rate if that is less
_NEVER_SEEN = 1e-3  # the rate in a blank, of an event that the data lacks


def log_of(rates: Array) -> Array:
    if rates.all():
        return np.log(rates)
    with np.errstate(divide="ignore"):
        return np.log(rates)


def off_zero(rates: Array) -> Array:
    return np.where(rates > 0, rates, _NEVER_SEEN)


@dataclass(frozen=True, eq=False)
class RatioFamily(Family):
    """Its one `entry` gives the rates of some events, and its sums hold those `events`.

    `overall` is one component's rates for all the data, and is 0 only where they must be.
    """

    entry: ClassVar[str] = "probs"
    overall: Array = field(default=None, repr=False, kw_only=True)  # type: ignore[arg-type]

    def _rates(self, params: Params) -> Array:
        return params[self.entry]

    def _params(self, rates: Array) -> Params:
        """The inverse of `_rates`."""
        return {self.entry: rates}

    def _tally(self, stats: Statistics) -> tuple[Array, Array]:
        """Events and exposure. As written here, the rates are probabilities on the last axis."""
        events = stats.sums["events"]
        return events, events.sum(axis=-1, keepdims=True)

    def _normalized(self, rates: Array) -> Array:
        return rates / rates.sum(axis=-1, keepdims=True)

    def _given(self, params: Params) -> Array:
        """The entry in parameters that come without data, (K, d, ...)."""
        if self.entry not in params:
            raise ValueError(f"the parameters lack {self.entry!r}")
        given = np.atleast_1d(params[self.entry])
        return given[:, None] if given.ndim == 1 else given

    def blank(self, n_components: int) -> Params:
        return self._params(self.overall[None].repeat(n_components, axis=0))

    def read(self, given: Params, n_components: int) -> Params:
        """With one column, its axis may be left out."""
        shape = self.blank(n_components)[self.entry].shape
        if shape[1] == 1 and np.shape(given.get(self.entry, 0)) == (shape[0], *shape[2:]):
            return given | {self.entry: np.reshape(given[self.entry], shape)}
        return given

    def _estimate(self, stats: Statistics) -> Array:
        """A rate with no exposure stays as it was."""
        events, exposure = self._tally(stats)
        if exposure.all():
            return events / exposure
        return np.divide(events, exposure, out=self._rates(stats.at).copy(), where=exposure > 0)

    def update(self, stats: Statistics) -> Params:
        return self._params(self._estimate(stats))

    def first_update(self, stats: Statistics) -> Params:
        return self._lifted(self._estimate(stats), stats, _LEAST_START)

    def smoothed(self, stats: Statistics, unit: float) -> Params:
        """No rate is less than one more row, an average one, would make it."""
        return self._lifted(self._rates(stats.at), stats, unit / (stats.counts + unit))

    def _lifted(self, rates: Array, stats: Statistics, share: Array | float) -> Params:
        in_a_row = (self._tally(stats)[1].T / stats.counts).T
        usual = np.minimum(self.overall, 1 / np.maximum(in_a_row, 1.0))
        return self._params(self._normalized(np.maximum(rates, (share * usual.T).T)))

    def expected_loglik(self, params: Params, stats: Statistics) -> float:
        """Less its maximum, in the form of `less_deviance`, which keeps the digits that vary."""
        events, exposure = self._tally(stats)
        expected = exposure * self._rates(params)
        if events[expected == 0].sum() > 1e-12 * events.sum():  # not just a rate rounded to 0
            return -np.inf
        ratio = np.divide(events, expected, out=np.ones_like(events), where=expected > 1e-280)
        return float((expected * (ratio - 1) - events * np.log(np.maximum(ratio, 1e-300))).sum())

    def _slopes(self, params: Params, stats: Statistics) -> Array:
        (events, exposure), rates = self._tally(stats), self._rates(params)
        return np.divide(events, rates, out=np.zeros_like(events), where=rates > 1e-280) - exposure

    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        return {self.entry: self._slopes(params, stats)}

    def locations(self, params: Params) -> Array:
        return params[self.entry].reshape(len(params[self.entry]), -1)

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        word = {"probs": "probability", "rates": "rate"}[self.entry]
        values = params[self.entry].T
        return [(f"{c.label}: {word}", line) for c, line in zip(columns, values, strict=True)]

    @abstractmethod
    def _guess(self, params: Params, block: Block, resp: Array) -> Array:
        """(d, B): what `impute` puts in each cell that is missing."""

    def impute(self, params: Params, block: Block, resp: Array) -> Array:
        return np.where(np.isnan(block.values), self._guess(params, block, resp), block.values)


class TwoOutcomes(RatioFamily):
    """`probs` (K, d) of success, whose rates (K, d, 2) are those of failure and success."""

    @property
    def constraints(self) -> Params:
        return {"probs": UnitInterval()}

    def _overall_from(self, successes: Array) -> Array:
        return self._normalized(off_zero(self._rates({"probs": successes})))

    def _rates(self, params: Params) -> Array:
        rates = np.empty((*params["probs"].shape, 2))
        rates[..., 0], rates[..., 1] = 1 - params["probs"], params["probs"]
        return rates

    def _params(self, rates: Array) -> Params:
        return {"probs": rates[..., 1].copy()}

    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        return {"probs": np.diff(self._slopes(params, stats))[..., 0]}
