"""The log-normal family: the Gaussian, on the logs of the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from minorant.data.checks import require_numbers
from minorant.data.profile import Profile, profile_of
from minorant.data.source import Block, Blocks, Column, E, Source
from minorant.data.table import Table
from minorant.families.base import Family
from minorant.families.gaussian.family import Gaussian
from minorant.families.gaussian.redundancy import SetAside
from minorant.families.wrapper import Wrapper
from minorant.kernels.memory import aligned
from minorant.params.cached import cached_property
from minorant.params.trees import Array, Params, take


class Logs(NamedTuple):
    inner: Any
    total: Array  # (B,): the change of variable takes it from the log-density


@dataclass(frozen=True, eq=False)
class LogNormal(Wrapper):
    """Columns above 0 whose logs are jointly normal.

    `covariance` names the structure, as in `Gaussian`. The entries are that family's, of the logs.
    """

    covariance: str = "full"

    def bind(self, source: Source) -> Family:
        require_numbers(source)
        return replace(self, inner=Gaussian(self.covariance).bind(cast(Source, _Logged(source))))

    def bind_params(self, params: Params) -> Family:
        return replace(self, inner=Gaussian(self.covariance).bind_params(params))

    def _inner_table(self, table: Table) -> Table:
        return _log_table(table)

    def _outer_rows(self, rows: Array) -> Array:
        return np.exp(rows, out=rows)

    def encode(self, block: Block) -> Logs:
        logs = _log_block(block)
        kept = self.inner.redundancy.kept_part(logs) if isinstance(self.inner, SetAside) else logs
        total = kept.values.sum(axis=0) if block.complete else np.nansum(kept.values, axis=0)
        return Logs(self.inner.encode(logs), total)

    def log_density(self, prepared: Any, encoded: Logs, out: Array) -> Any:
        memo = self.inner.log_density(prepared, encoded.inner, out)
        out -= encoded.total
        return memo

    def accumulate(self, prepared: Any, encoded: Logs, resp: Array, memo: Any) -> Params:
        return self.inner.accumulate(prepared, encoded.inner, resp, memo)

    def impute(self, params: Params, block: Block, resp: Array) -> Array:
        """The mean of a cell is exp(m + v/2), with m and v the conditional moments of its log.

        Moving the means by half of that column's covariances moves m by just v/2.
        """
        values, logs, owns = block.values.copy(), _log_block(block), []
        for k in range(len(resp)):
            own = take(params, [k])
            spread = own["covariances"][0] if "covariances" in own else np.diag(own["variances"][0])
            owns.append((own, spread))
        for j, missing in enumerate(np.isnan(block.values)):
            if len(rows := np.flatnonzero(missing)):
                lacking = Table(logs.values.T[rows], block.columns).block()
                values[j, rows], whole = 0.0, np.ones((1, len(lacking.weights)))
                for shares, (own, spread) in zip(resp[:, rows], owns, strict=True):
                    moved = own | {"means": own["means"] + spread[j] / 2}
                    guesses = self.inner.impute(moved, lacking, whole)[j, : len(rows)]
                    values[j, rows] += shares * np.exp(guesses)
        return values

    def draw_missing(
        self, params: Params, block: Block, labels: Array, rng: np.random.Generator
    ) -> Array:
        drawn = self.inner.draw_missing(params, _log_block(block), labels, rng)
        return np.where(np.isnan(block.values), np.exp(drawn), block.values)

    @property
    def title(self) -> str:
        return f"Log-normal with {self.covariance} covariance"

    def describe(self, params: Params, columns: Sequence[Column]) -> list[tuple[str, Array]]:
        return self.inner.describe(params, [Column(f"log {column.label}") for column in columns])


def _log_block(block: Block) -> Block:
    block.refuse(block.values <= 0, "a log-normal value must be above 0")
    return replace(block, values=np.log(block.values, out=aligned(*block.values.shape)))


def _log_table(table: Table) -> Table:
    return replace(table, values=np.log(table.values, dtype=float), is_copy=True)


@dataclass(frozen=True, eq=False)
class _Logged:
    """The logs of a source, as far as `Gaussian.bind` looks at one."""

    source: Source

    def __getattr__(self, name: str) -> Any:
        return getattr(self.source, name)

    @cached_property
    def profile(self) -> Profile:
        return profile_of(cast(Source, self))

    @cached_property
    def preview(self) -> Table:
        return _log_table(self.source.preview)

    def select(self, indices: Sequence[int]) -> "_Logged":
        return _Logged(self.source.select(indices))

    def blocks(self, size: int, encode: Callable[[Block], E], keep: bool = False) -> Blocks[E]:
        return self.source.blocks(size, lambda block: encode(_log_block(block)), keep)
