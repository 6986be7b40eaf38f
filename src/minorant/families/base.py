"""The Family protocol: a distribution of a row, written once for every model that mixes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from minorant.data.source import Block, Column, Source
from minorant.data.table import Table
from minorant.params.trees import Array, Params


class Statistics(NamedTuple):
    """What a pass has added up for C components, which form C / `n_components` mixtures."""

    counts: Array  # (C,), above 0
    sums: Params  # the total of `Family.accumulate`
    at: Params  # where the pass was made; the sums may be centred there
    n_components: int


class Evidence(NamedTuple):
    """The rows behind C components, by which to judge them."""

    sizes: Array  # (C,): the counts, in rows
    rows: Callable[[int], Table]  # a sample, weighted by one component's responsibility


class Flaw(NamedTuple):
    """A reason to distrust a component. Unless `certain`, it holds only if a fit can spare it."""

    component: int
    reason: str  # follows "component 2 "
    certain: bool = True


class Item(NamedTuple):
    """A column with a few possible values, independent of the others within a component."""

    values: Array  # (L,), rising, coded as in a `Table`
    probs: Array  # (K, L)


class Outcomes(NamedTuple):
    """What the observed cells of n discrete rows could have been."""

    given: Array  # (n, m): what the density takes as given, such as a number of trials
    log_count: Array  # (n,): of the possible outcomes; infinite if they have no bound


def pairs_of(labels: Sequence[str]) -> list[list[str]]:
    """The subjects of a covariance matrix."""
    return [[a if a == b else f"{a} ~ {b}" for b in labels] for a in labels]


class Family(ABC):
    """A frozen description of a distribution, with no parameters in it.

    Every leaf of a family's parameters has the components on its first axis. There may be C of
    them from several mixtures at once, which is how many starts share one pass. Parameter dicts
    may hold other entries too, such as the weights. Arrays of a block are (C, B); see `Block`.

    A pass calls `prepare` once, then `log_density` and `accumulate` on each encoded block, from
    several threads. It is followed by `update`.
    """

    @abstractmethod
    def bind(self, source: Source) -> "Family":
        """A copy that has checked the data and learned its levels and scales.

        The other methods are for such a copy.
        """

    @property
    def named_columns(self) -> Sequence[Hashable]:
        """Further columns that the family needs, such as trials. Its source holds them too."""
        return ()

    @property
    def modelled_columns(self) -> Sequence[Hashable]:
        """The columns that it describes, if it names them itself. It then takes no others."""
        return ()

    def modelled_among(self, columns: Sequence[Column]) -> list[Hashable]:
        """The names of the source's columns that the family does not take as given."""
        return [column.name for column in columns if column.name not in self.named_columns]

    def with_levels(self, levels: Mapping[Hashable, Sequence[Any]]) -> "Family":
        """Before `bind_params`: a copy that knows the levels of the columns that it is given."""
        return self

    def bind_params(self, params: Params) -> "Family":
        """As `bind`, for a model that is built from parameters and has no data."""
        return self

    @property
    @abstractmethod
    def constraints(self) -> Params:
        """The `Constraint` on each entry."""

    @abstractmethod
    def blank(self, n_components: int) -> Params:
        """Valid parameters at the scale of the data, the same for every component."""

    def read(self, given: Params, n_components: int) -> Params:
        """Some or all of the family's entries as a user may give them, in their usual form."""
        return given

    def conform(self, given: Params) -> Params:
        """Valid entries of a start, made to meet what the components must share."""
        return given

    def encode(self, block: Block) -> Any:
        """What the pass needs of a block, whatever the parameters. Refuses impossible cells."""
        return block.values

    def row_footprint(self, n_columns: int) -> int:
        """About how many doubles a row takes in a pass, encoded and as work space."""
        return 2 * n_columns

    def prepare(self, params: Params) -> Any:
        """What the pass needs of the parameters, whatever the block."""
        return params

    @abstractmethod
    def log_density(self, prepared: Any, encoded: Any, out: Array) -> Any:
        """Write the log-density of the observed cells, with all constants, to `out` (C, B).

        What it returns is handed to `accumulate` as `memo`. Other families may run in between.
        """

    @abstractmethod
    def accumulate(self, prepared: Any, encoded: Any, resp: Array, memo: Any) -> Params:
        """A tree of sums that add up over blocks. `resp` (C, B) includes the row weights."""

    def sweep(
        self, prepared: Any, encoded: Any, log_weights: Array, weights: Array, totals: Array, /
    ) -> Params | None:
        """`log_density`, `softmax` and `accumulate` in one kernel, or None if there is none.

        It pays where the arithmetic is so light that moving `resp` would take most of the time.
        """
        return None

    @abstractmethod
    def update(self, stats: Statistics) -> Params:
        """The M-step: entries that raise Q plus the log-prior."""

    def halve(self, before: Params, after: Params) -> Params:
        """The entries that `update` moves by a Newton step, half-way from `before` to `after`.

        The other entries must raise Q however short that step becomes. See `newton.py`.
        """
        return {}

    def first_update(self, stats: Statistics) -> Params:
        """A start from the statistics of a partition, from which EM can still move every row."""
        return self.update(stats)

    def smoothed(self, stats: Statistics, unit: float) -> Params:
        """The entries of `stats.at` that must change for no new row to be all but impossible.

        A row has the weight `unit`.
        """
        return {}

    @abstractmethod
    def expected_loglik(self, params: Params, stats: Statistics) -> float:
        """Q, up to terms that do not depend on `params`."""

    @abstractmethod
    def expected_gradient(self, params: Params, stats: Statistics) -> Params:
        """The gradient of Q in each entry."""

    @abstractmethod
    def locations(self, params: Params) -> Array:
        """(C, m): where the components lie, in numbers that can order and compare them."""

    @abstractmethod
    def sample(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        """One row of the component `labels[i]` for each i, coded as in a `Table`: (n, d)."""

    def impute(self, params: Params, block: Block, resp: Array) -> Array:
        """`block.values` with each missing cell at its mean given its row, or a category's mode.

        `resp` (K, B) holds the rows' posterior probabilities.
        """
        raise TypeError(f"the {self.title} family cannot impute")

    def draw_missing(
        self, params: Params, block: Block, labels: Array, rng: np.random.Generator
    ) -> Array:
        """`block.values` with the missing cells drawn, given each row and its component (B,).

        As written here, it suits columns that are independent within a component.
        """
        return np.where(np.isnan(block.values), self.sample(params, labels, rng).T, block.values)

    def mean_responses(self, params: Params, block: Block) -> list[Array]:
        """For each regression, the (K, B) means of its response."""
        return []

    def recorded(self, drawn: Array, like: Table) -> Array:
        """Complete rows (n, d), as they would have been recorded in place of those of `like`."""
        return np.where(np.isnan(like.values), np.nan, drawn)

    def items(self, params: Params) -> dict[int, Item]:
        """The columns that are items, by position. Latent class diagnostics work on these."""
        return {}

    def outcomes(self, table: Table) -> Outcomes | None:
        """None unless the family is discrete."""
        return None

    @property
    def title(self) -> str:
        return type(self).__name__

    @abstractmethod
    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        """The lines of a summary: a label like "age: mean" or "sex = male", and (K,) values."""

    def subjects(self, params: Params, columns: Sequence[Column]) -> Params:
        """For the entries that have an axis of columns or predictors, the text that names them."""
        labels = list(map(str, self.modelled_among(columns)))
        by_shape = {(len(labels),): labels, (len(labels),) * 2: pairs_of(labels)}
        shapes = {name: np.shape(params[name])[1:] for name in self.constraints}
        return {name: by_shape[shape] for name, shape in shapes.items() if shape in by_shape}

    def features(self, table: Table) -> Array:
        """(n, m): numbers in which rows of one component lie close. NaN is allowed."""
        return table.values

    def project(self, params: Params, n_components: int) -> Params:
        """The entries that must change for `update` to be able to return `params`."""
        return {}

    def flaws(self, stats: Statistics, evidence: Evidence) -> list[Flaw]:
        """Signs that components have collapsed, or fit a chance pattern in a few rows."""
        return []

    def divergences(self, stats: Statistics, unit: float) -> list[str]:
        """Why some entries are on their way to infinity. A row has the weight `unit`."""
        return []

    def with_prior(self, prior: Any, n_components: int) -> "Family":
        """A copy whose `update` includes the `prior=` of an estimator."""
        raise ValueError(f"the {type(self).__name__} family takes no prior")

    def log_prior(self, params: Params) -> Array | None:
        """(C,), up to a constant; None without a prior."""
        return None

    def notices(self) -> list[str]:
        """What users should be told about the way that `bind` took their data."""
        return []
