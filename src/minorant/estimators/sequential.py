"""How estimators of sequences take their data."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from minorant.data.sequence_input import as_sequences, has_column
from minorant.data.sequences import Sequences
from minorant.data.table import Table
from minorant.estimators.base import Estimator


class Sequential(Estimator):
    """Its methods take one sequence, a list of them, or rows with `lengths=` or `groups=`."""

    _id_column: Hashable | None = None

    def _sequences(self, X: Any, sample_weight: Any, lengths: Any, groups: Any, read: Any) -> Any:
        """The sequences of `X`, whose rows come from `read`."""
        return as_sequences(X, sample_weight, lengths, groups, read)

    def _table(
        self, X: Any, sample_weight: Any = None, lengths: Any = None, groups: Any = None
    ) -> Sequences:
        groups = self._groups(X, lengths, groups)
        return as_sequences(X, sample_weight, lengths, groups, super()._table)

    def _source(
        self, X: Any, sample_weight: Any = None, lengths: Any = None, groups: Any = None
    ) -> Sequences:
        return self._table(X, sample_weight, lengths, groups)

    def _groups(self, X: Any, lengths: Any, groups: Any) -> Any:
        """The column that held the ids in the fit serves again."""
        is_open = lengths is None and groups is None and self._id_column is not None
        return self._id_column if is_open and has_column(X, self._id_column) else groups

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **layout: Any) -> float:
        """The mean log-likelihood of a row. `y` is ignored, and `layout` is as in `bic`."""
        refuse_lengths_as(y, table := self._source(X, sample_weight, **layout))
        return super().score(table)

    def bic(self, X: Any, sample_weight: Any = None, **layout: Any) -> float:
        """−2 log L + p·log n, with n the weight of all rows. `layout` is `lengths` or `groups`."""
        return super().bic(self._source(X, sample_weight, **layout))

    def aic(self, X: Any, sample_weight: Any = None, **layout: Any) -> float:
        """−2 log L + 2p. `layout` is `lengths` or `groups`."""
        return super().aic(self._source(X, sample_weight, **layout))


def refuse_lengths_as(y: Any, table: Table) -> None:
    """hmmlearn takes lengths where scikit-learn takes `y`. One for each row would all be 1."""
    if y is not None and (np.shape(y)[:1] != (table.n_rows,) or np.all(np.asarray(y) == 1)):
        raise ValueError("the second argument is y, which is ignored: pass lengths= by name")
