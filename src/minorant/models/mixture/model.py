"""The mixture model: its E-step is one blocked, threaded pass."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from minorant.data.distinct import count_distinct
from minorant.data.large.opening import as_source
from minorant.data.source import Block, Blocks, Source
from minorant.data.table import Table
from minorant.engine.fit import as_params, check_count
from minorant.engine.stopping import holds_up
from minorant.families.base import Family, Statistics
from minorant.kernels.memory import Scratch
from minorant.kernels.softmax import softmax
from minorant.models.mixture.degeneracy import degeneracies
from minorant.models.mixture.draws import drawn_classes, sample
from minorant.models.mixture.membership import Membership, log_weights
from minorant.models.mixture.partitions import Partitioner
from minorant.params.cached import cached_property
from minorant.params.layout import Layout
from minorant.params.trees import Array, Params, leaves, name_of, overlay, take, tree_map

# What a block and its work space hold. Short blocks keep threads waiting for Python's lock, and
# long ones leave the cache, or leave threads with nothing to do.
_LEAST_CELLS, _MOST_CELLS, _WANTED_BLOCKS = 100_000, 400_000, 8
_LEAST_COUNT = 1e-200  # an empty component still divides by its count
_TIED_WEIGHTS = 1e-3
_scratch = Scratch()


class Encoded(NamedTuple):
    cells: Any  # from `Family.encode`
    weights: Array
    rows: range | Array
    labels: Array | None
    covariates: Any  # from `Membership.encode`


class Rows(NamedTuple):
    """The data of a mixture: a source, and its blocks as the family wants them."""

    source: Source
    blocks: Blocks[Encoded]


class MixtureStats(NamedTuple):
    family: Statistics
    logliks: Array  # (S,)
    membership: Params  # the total of `Membership.accumulate`


class Prepared(NamedTuple):
    family: Any
    log_weights: Array  # (S, K)
    membership: Any


class Posterior(NamedTuple):
    """One block's part of the E-step; see `softmax`. Valid until the thread's next block."""

    resp: Array
    row_loglik: Array
    totals: Array
    memos: tuple[Any, Any]  # of the family and of the membership


@dataclass(frozen=True, eq=False)
class MixtureModel:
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

    def encode(self, block: Block) -> Encoded:
        cells, covariates = self.family.encode(block), self.membership.encode(block)
        return Encoded(cells, block.weights, block.rows, block.labels, covariates)

    def block_size(self, source: Source, n_stacked: int = 1) -> int:
        cells_in_row = self.family.row_footprint(len(source.columns))
        each = self.n_components + 1 + self.membership.row_footprint(self.n_components)
        cells_in_row += n_stacked * each
        even_share = -(-source.n_rows // _WANTED_BLOCKS)
        size = min(max(even_share, _LEAST_CELLS // cells_in_row), _MOST_CELLS // cells_in_row)
        return max(size, 256)

    def rows(self, source: Source, n_stacked: int = 1, keep: bool = True) -> Rows:
        return Rows(source, source.blocks(self.block_size(source, n_stacked), self.encode, keep))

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

    def _prepare(self, params: Params) -> Prepared:
        return Prepared(
            self.family.prepare(params), *self.membership.prepare(params, self.n_components)
        )

    def posterior_at(self, params: Params) -> tuple[Prepared, Callable[..., Posterior]]:
        """The prepared parameters, and the function from a block to its `Posterior`."""
        prepared = self._prepare(params)
        n_stacked, count = len(prepared.log_weights), prepared.log_weights.size

        def posterior(block: Encoded) -> Posterior:
            work = _scratch(count + n_stacked, len(block.weights))
            resp, row_loglik = work[:count], work[count:]
            memos = self._log_density(prepared, block, resp)
            totals = np.zeros((n_stacked, self.n_components + 1))
            softmax(resp, prepared.log_weights, block.weights, row_loglik, totals)
            return Posterior(resp, row_loglik, totals, memos)

        return prepared, posterior

    def _log_density(self, prepared: Prepared, block: Encoded, out: Array) -> tuple[Any, Any]:
        """Of a row and each class, but for the `log_weights`."""
        memo = self.family.log_density(prepared.family, block.cells, out)
        memos = memo, self.membership.add_to(out, prepared.membership, block.covariates)
        self._impose_labels(block, out, own=None, others=-np.inf)
        return memos

    def _sums(self, ready: Prepared, block: Encoded, resp: Array, memos: Any) -> Params:
        return {
            "family": self.family.accumulate(ready.family, block.cells, resp, memos[0]),
            "latent": self.membership.accumulate(
                ready.membership, block.covariates, resp, memos[1]
            ),
        }

    def _impose_labels(self, block: Encoded, out: Array, own: Array | None, others: float) -> None:
        """In labelled rows of `out` (C, B), put `own` (B,) at the label, `others` elsewhere."""
        if block.labels is not None:
            rows = np.flatnonzero(block.labels >= 0)
            is_own = np.arange(len(out))[:, None] % self.n_components == block.labels[rows]
            out[:, rows] = np.where(is_own, out[:, rows] if own is None else own[rows], others)

    def e_step(self, params: Params, data: Rows) -> tuple[MixtureStats, float]:
        prepared, posterior = self.posterior_at(params)
        shared = prepared.log_weights

        def add_up(block: Encoded) -> Params:
            if block.labels is None and block.covariates is None:  # the rows share their prior
                totals = np.zeros((len(shared), self.n_components + 1))
                arguments = prepared.family, block.cells, shared, block.weights, totals
                if sums := self.family.sweep(*arguments):
                    return {"totals": totals, "family": sums, "latent": {}}
            resp, _, totals, memos = posterior(block)
            return {"totals": totals, **self._sums(prepared, block, resp, memos)}

        added = data.blocks.reduce(add_up)
        logliks = added["totals"][:, -1]
        stats = self.statistics(added["totals"][:, :-1].ravel(), added, params, logliks)
        return stats, sum(logliks.tolist())

    def statistics(self, counts: Array, sums: Params, at: Params, logliks: Array) -> MixtureStats:
        family = Statistics(np.maximum(counts, _LEAST_COUNT), sums["family"], at, self.n_components)
        return MixtureStats(family, logliks, sums["latent"])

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

    def statistics_under(
        self, memberships: Callable[[range | Array], Array], at: Params, data: Rows
    ) -> MixtureStats:
        """The statistics if the rows at some places had those (C, n) `memberships`."""
        prepared = self._prepare(at)

        def add_up(block: Encoded) -> Params:
            resp, n_rows = _scratch(prepared.log_weights.size, len(block.weights)), len(block.rows)
            memos = self._log_density(prepared, block, resp)
            np.multiply(memberships(block.rows), block.weights[:n_rows], out=resp[:, :n_rows])
            resp[:, n_rows:] = 0.0
            self._impose_labels(block, resp, own=block.weights, others=0.0)
            return {"counts": resp.sum(axis=1), **self._sums(prepared, block, resp, memos)}

        added = data.blocks.reduce(add_up)
        return self.statistics(added["counts"], added, at, np.empty(0))

    def statistics_for(self, q: Array, params: Params, data: Rows) -> MixtureStats:
        """The statistics under the distribution `q` (n, K) of each of the user's rows' classes."""
        return self.statistics_under(lambda rows: q[rows].T, params, data)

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

    def log_joint(self, params: Params, data: Rows) -> Array:
        prepared = self._prepare(params)

        def joint(block: Encoded) -> Array:
            densities = _scratch(prepared.log_weights.size, len(block.weights))
            self._log_density(prepared, block, densities)
            return densities.T + prepared.log_weights.ravel()

        return data.blocks.collect(joint)

    def log_shares(self, params: Params, data: Rows) -> Array:
        """(n, K): each row's log-likelihood plus the log of its posterior."""
        return self.log_joint(params, data)

    def row_loglik(self, params: Params, data: Rows) -> Array:
        return self.row_logliks(params, data)[:, 0]

    def row_logliks(self, params: Params, data: Rows) -> Array:
        """(n, S), for a stack."""
        _, posterior = self.posterior_at(params)
        return data.blocks.collect(lambda block: posterior(block).row_loglik.T)

    def row_weights(self, data: Rows) -> Array:
        return data.blocks.collect(lambda block: block.weights)

    def mean_weight(self, data: Rows) -> float:
        return data.source.total_weight / data.source.n_rows

    def resample(self, data: Rows, rng: np.random.Generator) -> Rows:
        return self.rows(data.source.resample(rng))

    def responsibilities(self, params: Params, data: Rows) -> Array:
        """(n, C), times the row weights if the data has any."""
        _, posterior = self.posterior_at(params)
        return data.blocks.collect(lambda block: posterior(block).resp.T)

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
