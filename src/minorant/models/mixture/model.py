"""The mixture model, as the engine sees it. `passes.py` has its E-step."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from minorant.data.distinct import count_distinct
from minorant.data.large.opening import as_source
from minorant.data.source import Block, Source
from minorant.data.table import Table
from minorant.engine.fit import as_params, check_count
from minorant.engine.stopping import holds_up
from minorant.families.base import Family
from minorant.models.mixture.degeneracy import degeneracies
from minorant.models.mixture.draws import drawn_classes, sample
from minorant.models.mixture.membership import Membership, log_weights
from minorant.models.mixture.partitions import Partitioner
from minorant.models.mixture.passes import MixtureStats, Passes, Rows
from minorant.params.cached import cached_property
from minorant.params.layout import Layout
from minorant.params.trees import Array, Params, leaves, name_of, overlay, take, tree_map

_TIED_WEIGHTS = 1e-3


@dataclass(frozen=True, eq=False)
class MixtureModel(Passes):
    """`n_components` of one family, with `weights` (K,) among the entries of their `membership`.

    The steps also take a stack: the parameters of S mixtures, joined along their first axis. Its
    log-likelihood is the sum of theirs, so one run of EM advances them all.
    """

    family: Family
    n_components: int
    prior: Any = None
    membership: Membership = field(default_factory=Membership)
    synonyms: ClassVar[Params] = {"variances": "covariances"}

    def bind(self, data: Any, sample_weight: Any = None) -> tuple["MixtureModel", Rows]:
        if isinstance(data, Rows):
            return self, data
        check_count("n_components", self.n_components)
        source = as_source(data, sample_weight).without_weightless_rows()
        family = self.family.bind(source)
        self.require_enough_rows(source)
        if self.prior not in (None, False):
            family = family.with_prior(self.prior, self.n_components)
        model = replace(self, family=family, membership=self.membership.bind(source))
        return model, model.rows(source)

    def require_enough_rows(self, source: Source) -> None:
        if (n_distinct := count_distinct(source, self.n_components)) < self.n_components:
            raise ValueError(
                f"the data has {n_distinct} distinct rows, too few for {self.n_components} "
                "components"
            )

    @cached_property
    def constraints(self) -> Params:
        return self.membership.constraints | self.family.constraints

    def blank(self, n_stacked: int = 1) -> Params:
        weights = np.full((n_stacked, self.n_components), 1 / self.n_components)
        return self.membership.constant(weights) | self.family.blank(weights.size)

    @cached_property
    def n_parameters(self) -> int:
        return Layout(self.blank(), self.constraints, {}).size

    def read(self, given: Any) -> Params:
        """Some or all of the parameters as a user gave them, checked and in their usual form."""
        params, usual = self.family.read(as_params(given), self.n_components), leaves(self.blank())
        for path, leaf in leaves(params).items():
            if path not in usual:
                names = ", ".join(map(name_of, usual))
                raise ValueError(f"{name_of(path)!r} is none of the parameters: {names}")
            if np.shape(leaf) != usual[path].shape:
                raise ValueError(
                    f"{name_of(path)!r} must have shape {usual[path].shape}, not {np.shape(leaf)}"
                )
        return self.membership.completed(params)

    def m_step(self, params: Params, stats: MixtureStats) -> Params:
        return self.membership.update(stats.family, stats.membership) | self.family.update(
            stats.family
        )

    @cached_property
    def _takes_newton_steps(self) -> bool:
        blank = self.blank()
        return bool(self.family.halve(blank, blank) | self.membership.halve(blank, blank))

    @property
    def halve_step(self) -> Callable[..., Params | None] | None:
        return self._halved if self._takes_newton_steps else None

    def _halved(
        self, params: Params, stats: MixtureStats, moved: Params, moved_stats: MixtureStats
    ) -> Params | None:
        """Each mixture of a stack is judged alone: the sum could hide its fall."""
        halved = self.family.halve(params, moved) | self.membership.halve(params, moved)
        before = stats.logliks + self.log_priors(params)
        gains = moved_stats.logliks + self.log_priors(moved) - before
        kept = list(map(holds_up, before.tolist(), gains.tolist()))
        if all(kept):
            return None

        def choose(whole: Array, half: Array) -> Array:
            is_kept = np.repeat(kept, len(whole) // len(kept))
            return np.where(is_kept.reshape(-1, *[1] * (whole.ndim - 1)), whole, half)

        return tree_map(choose, moved, overlay(moved, halved))

    def start(self, data: Rows, rng: np.random.Generator) -> Params:
        sample = replace(data.source.preview, row_numbers=None)
        shares = self.partitioner(sample, rng).fresh(
            "kmeans" if rng.random() < 0.5 else "k-means++"
        )
        rows = self.rows(sample)
        return self.start_from(self.statistics_under(lambda at: shares[:, at], self.blank(), rows))

    def partitioner(self, sample: Table, rng: np.random.Generator) -> Partitioner:
        return Partitioner(self.family.features(sample), sample.row_weights, self.n_components, rng)

    def starts_ahead_of(self, params: Params, data: Rows, rng: np.random.Generator) -> list[Params]:
        """Better starts than the maximum `params` of a sample, from what no sample can show."""
        return []

    def start_from(self, stats: MixtureStats) -> Params:
        return self.membership.first_update(stats.family) | self.family.first_update(stats.family)

    def project(self, params: Params) -> Params:
        return params | self.family.project(params, self.n_components)

    def degeneracies(self, params: Params, stats: MixtureStats, data: Rows) -> list[str]:
        return degeneracies(self, params, stats, data)

    def divergences(self, params: Params, stats: MixtureStats, data: Rows) -> list[str]:
        unit = data.source.unit_weight
        latent = self.membership.divergences(stats.family, stats.membership, unit)
        return latent + self.family.divergences(stats.family, unit)

    def expected_loglik(self, params: Params, stats: MixtureStats) -> float:
        latent = self.membership.expected_loglik(params, stats.family, stats.membership)
        return latent + self.family.expected_loglik(params, stats.family)

    def expected_gradient(self, params: Params, stats: MixtureStats) -> Params:
        latent = self.membership.expected_gradient(params, stats.family, stats.membership)
        return latent | self.family.expected_gradient(params, stats.family)

    @property
    def log_prior(self) -> Callable[[Params], float] | None:
        if self.prior in (None, False):
            return None
        return lambda params: float(self.log_priors(params).sum())

    def log_priors(self, params: Params) -> Array:
        """(S,), or one 0 without a prior."""
        each = self.family.log_prior(params)
        return np.zeros(1) if each is None else each.reshape(-1, self.n_components).sum(axis=1)

    @property
    def log_latent(self) -> Callable[[Params], Array] | None:
        return None if self.membership.named_columns else log_weights

    def row_weights(self, data: Rows) -> Array:
        return data.blocks.collect(lambda block: block.weights)

    def mean_weight(self, data: Rows) -> float:
        return data.source.total_weight / data.source.n_rows

    def resample(self, data: Rows, rng: np.random.Generator) -> Rows:
        return self.rows(data.source.resample(rng))

    def sample(
        self, params: Params, n_rows: int, rng: np.random.Generator, n_threads: int = 1
    ) -> tuple[Array, Array]:
        """Rows, and the component of each."""
        if self.membership.named_columns:
            raise ValueError("the classes depend on covariates: pass rows that hold them as given=")
        return sample(self.family, params, n_rows, rng, n_threads)

    def draw_classes(
        self, params: Params, block: Block, resp: Array, rng: np.random.Generator
    ) -> Array:
        """(n,): a draw from the posterior of a block, whose responsibilities are `resp` (K, n)."""
        return drawn_classes(resp, resp.shape[1], rng)

    def usual_order(self, params: Params) -> Array:
        """The components by falling weight; those of nearly one weight by rising location."""
        order = np.argsort(-params["weights"], kind="stable")
        tiers = np.cumsum(np.append(0, -np.diff(params["weights"][order]) > _TIED_WEIGHTS))
        return order[np.lexsort([*self.family.locations(params)[order].T[::-1], tiers])]

    def align(self, params: Params, reference: Params) -> Params:
        from scipy.optimize import linear_sum_assignment

        ours, theirs = self.family.locations(params), self.family.locations(reference)
        distances = ((theirs[:, None] - ours[None]) ** 2).sum(axis=-1)
        return self.reordered(params, linear_sum_assignment(distances)[1])

    def reordered(self, params: Params, components: Array) -> Params:
        """The mixture of those `components` (K,), or the stack of (S, K)."""
        chosen = take(params, components.ravel())
        return chosen | self.membership.normalized(chosen, components.shape[-1])
