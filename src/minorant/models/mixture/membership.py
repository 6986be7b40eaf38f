"""A row's chances of each class before its cells are seen: plain weights, or a logit."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from minorant.data.design import Design, main_effects
from minorant.data.source import Block, Source
from minorant.families.base import Statistics
from minorant.families.ratio import log_of
from minorant.kernels.memory import Scratch
from minorant.models.logit import Logit
from minorant.params.constraints import Shares, Simplex
from minorant.params.trees import Array, Params

_scratch = Scratch()


@dataclass(frozen=True, eq=False)
class Membership:
    """The same `weights` (C,) in every row. The methods mirror those of a `Family`."""

    @property
    def named_columns(self) -> Sequence[Hashable]:
        return ()

    def bind(self, source: Source) -> "Membership":
        return self

    def with_levels(self, levels: Mapping[Hashable, Sequence[Any]]) -> "Membership":
        return self

    @property
    def constraints(self) -> Params:
        return {"weights": Simplex()}

    def constant(self, weights: Array) -> Params:
        """The entries of S mixtures that have those (S, K) weights in every row."""
        return {"weights": weights.ravel()}

    def completed(self, given: Params) -> Params:
        """Entries of a start, with those that follow from them."""
        return given

    def normalized(self, params: Params, n_components: int) -> Params:
        """The entries made valid again, after components were dropped or reordered."""
        return {"weights": _shares(params["weights"], n_components).ravel()}

    def encode(self, block: Block) -> Any:
        return None

    def row_footprint(self, n_components: int) -> int:
        """For each mixture of a stack."""
        return 0

    def prepare(self, params: Params, n_components: int) -> tuple[Array, Any]:
        """The (S, K) part of the log-probabilities that rows share, and what `add_to` needs."""
        return log_weights(params).reshape(-1, n_components), None

    def add_to(self, out: Array, prepared: Any, encoded: Any) -> Any:
        """Add each row's own part to `out` (C, B), and return the memo."""

    def accumulate(self, prepared: Any, encoded: Any, resp: Array, memo: Any) -> Params:
        return {}

    def reordered(self, sums: Params, order: Array) -> Params:
        return sums

    def first_update(self, stats: Statistics) -> Params:
        return self.constant(_shares(stats.counts, stats.n_components))

    def update(self, stats: Statistics, sums: Params) -> Params:
        """`stats` are the family's, and `sums` the total of `accumulate`."""
        return self.first_update(stats)

    def halve(self, before: Params, after: Params) -> Params:
        return {}

    def expected_loglik(self, params: Params, stats: Statistics, sums: Params) -> float:
        return float(stats.counts @ log_weights(params))

    def expected_gradient(self, params: Params, stats: Statistics, sums: Params) -> Params:
        return {"weights": stats.counts / np.maximum(params["weights"], 1e-200)}

    def divergences(self, stats: Statistics, sums: Params, unit: float) -> list[str]:
        return []

    def describe(self, params: Params) -> list[tuple[str, Array]]:
        return []

    def subjects(self) -> Params:
        return {}


@dataclass(frozen=True, eq=False)
class LogitMembership(Membership):
    """`membership` (C, p) holds the log-odds against a mixture's first class, by predictor.

    `weights` are then no parameters. They only record each class's share of the rows.
    """

    covariates: Sequence[Hashable]
    logit: Logit = field(default=None, repr=False)  # type: ignore[assignment]

    @property
    def named_columns(self) -> Sequence[Hashable]:
        return self.covariates

    def bind(self, source: Source) -> Membership:
        return replace(self, logit=Logit(Design.of_columns(self.covariates, source)))

    def with_levels(self, levels: Mapping[Hashable, Sequence[Any]]) -> Membership:
        return replace(self, logit=Logit(Design.assume(main_effects(self.covariates), levels)))

    @property
    def constraints(self) -> Params:
        return {"weights": Shares(), "membership": self.logit.constraint}

    def constant(self, weights: Array) -> Params:
        return {"weights": weights.ravel(), "membership": _flat(self.logit.constant(weights))}

    def completed(self, given: Params) -> Params:
        if "membership" in given:  # the shares are known only after a pass
            return {"weights": np.full(len(coef := given["membership"]), 1 / len(coef))} | given
        return given | self.constant(given["weights"][None]) if "weights" in given else given

    def normalized(self, params: Params, n_components: int) -> Params:
        coef = _stacked(params, n_components)
        return super().normalized(params, n_components) | {"membership": _flat(coef - coef[:, :1])}

    def encode(self, block: Block) -> Array:
        return self.logit.design.encode(block)

    def row_footprint(self, n_components: int) -> int:
        return len(self.logit.design.names) + n_components * (n_components + 5) // 2

    def prepare(self, params: Params, n_components: int) -> tuple[Array, Array]:
        coef = _stacked(params, n_components)
        return np.zeros(coef.shape[:2]), self.logit.prepare(coef)

    def add_to(self, out: Array, prepared: Array, encoded: Array) -> Array:
        logs, probabilities = _scratch(2 * len(out), out.shape[1]).reshape(2, *out.shape)
        self.logit.log_probabilities(prepared, encoded, logs, probabilities)
        out += logs
        return probabilities

    def accumulate(self, prepared: Array, encoded: Array, resp: Array, memo: Array) -> Params:
        return self.logit.accumulate(prepared, encoded, memo, resp)

    def reordered(self, sums: Params, order: Array) -> Params:
        return self.logit.reordered(sums, order)

    def update(self, stats: Statistics, sums: Params) -> Params:
        coef = self.logit.update(_stacked(stats.at, stats.n_components), sums)
        return {
            "weights": _shares(stats.counts, stats.n_components).ravel(),
            "membership": _flat(coef),
        }

    def halve(self, before: Params, after: Params) -> Params:
        return {"membership": (before["membership"] + after["membership"]) / 2}

    def expected_loglik(self, params: Params, stats: Statistics, sums: Params) -> float:
        coef, at = (_stacked(each, stats.n_components) for each in (params, stats.at))
        return self.logit.expected_loglik(coef, at, sums)

    def expected_gradient(self, params: Params, stats: Statistics, sums: Params) -> Params:
        coef, at = (_stacked(each, stats.n_components) for each in (params, stats.at))
        gradient = _flat(self.logit.expected_gradient(coef, at, sums))
        return {"weights": np.zeros(len(gradient)), "membership": gradient}

    def divergences(self, stats: Statistics, sums: Params, unit: float) -> list[str]:
        return [
            f"the covariates rule out a class for some rows (separation), so the odds ratios of "
            f"{names} have no finite estimate"
            for names in self.logit.separating(_stacked(stats.at, stats.n_components), sums, unit)
            if names
        ]

    def describe(self, params: Params) -> list[tuple[str, Array]]:
        lines = zip(self.logit.design.names, params["membership"].T, strict=True)
        return [(f"log-odds: {name}", values) for name, values in lines]

    def subjects(self) -> Params:
        return {"membership": self.logit.design.names}


def log_weights(params: Params) -> Array:
    return log_of(params["weights"])


def _shares(counts: Array, n_components: int) -> Array:
    counts = counts.reshape(-1, n_components)
    return counts / counts.sum(axis=1, keepdims=True)


def _stacked(params: Params, n_components: int) -> Array:
    return params["membership"].reshape(-1, n_components, params["membership"].shape[1])


def _flat(coef: Array) -> Array:
    return coef.reshape(-1, coef.shape[-1])
