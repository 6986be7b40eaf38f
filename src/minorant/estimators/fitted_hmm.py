"""What a fitted hidden Markov model can tell: the methods of `HMM` after `fit`."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from sklearn.utils.validation import check_is_fitted

from minorant.data.frames import decoded_rows
from minorant.data.large.opening import is_large
from minorant.data.large.sequences import as_partitioned_sequences
from minorant.data.sequence_input import as_sequences, listed
from minorant.data.sequences import Sequences
from minorant.data.source import Source
from minorant.data.table import Table
from minorant.engine.fit import check_count, generator
from minorant.estimators.mixture import Mixture
from minorant.estimators.sequential import Sequential
from minorant.models.hmm.chain import LogitChain, dwell_times, long_run_shares
from minorant.models.hmm.forecast import Forecast, forecast
from minorant.models.hmm.model import HiddenMarkovModel
from minorant.models.mixture.imputation import drawn_given
from minorant.params.trees import Array


class FittedHMM(Sequential, Mixture):
    _model: HiddenMarkovModel
    _shares: Array | None = None  # of the steps in the fit

    def _sequences(self, X: Any, sample_weight: Any, lengths: Any, groups: Any, read: Any) -> Any:
        is_one_map = isinstance(X, np.memmap) and lengths is None and groups is None
        if is_large(X) and not is_one_map:
            return as_partitioned_sequences(X, sample_weight, lengths, groups, read, self.n_jobs)
        return as_sequences(X, sample_weight, lengths, groups, read)

    def _source(
        self, X: Any, sample_weight: Any = None, lengths: Any = None, groups: Any = None
    ) -> Sequences:
        if not is_large(X):
            return self._table(X, sample_weight, lengths, groups)
        groups = self._id_column if lengths is None and groups is None else groups
        return self._sequences(X, sample_weight, lengths, groups, partial(Mixture._source, self))

    def _partial_table(self, X: Any, lengths: Any = None, groups: Any = None) -> Sequences:
        groups = self._groups(X, lengths, groups)
        return as_sequences(X, None, lengths, groups, super()._partial_table)

    def infer(
        self,
        X: Any,
        sample_weight: Any = None,
        kind: str = "observed",
        *,
        lengths: Any = None,
        groups: Any = None,
        **options: Any,
    ) -> Any:
        """Standard errors and intervals at `params_`. `minorant.infer` has `kind` and `options`."""
        return super().infer(self._source(X, sample_weight, lengths, groups), None, kind, **options)

    def _by_row(self, method: Callable[..., Array], X: Any, lengths: Any, groups: Any) -> Array:
        table = self._source(X, None, lengths, groups)
        return table.in_users_order(method(self._model, self.params_, self._each_row(table)))

    def predict(self, X: Any, lengths: Any = None, *, groups: Any = None) -> Array:
        """(n,): the likeliest path of states, by Viterbi's algorithm."""
        return self._by_row(HiddenMarkovModel.likeliest, X, lengths, groups)

    def predict_proba(self, X: Any, lengths: Any = None, *, groups: Any = None) -> Array:
        """(n, K): the probability of each state, given the whole sequence."""
        return self._by_row(HiddenMarkovModel.responsibilities, X, lengths, groups)

    def filter(self, X: Any, lengths: Any = None, *, groups: Any = None) -> Array:
        """(n, K): the probability of each state, given the rows up to this one."""
        return self._by_row(HiddenMarkovModel.filtered, X, lengths, groups)

    def score_samples(self, X: Any, lengths: Any = None, *, groups: Any = None) -> Array:
        """(n,): the log-likelihood of each row, given those before. They add up to the total."""
        return self._by_row(HiddenMarkovModel.row_loglik, X, lengths, groups)

    def _loglik(self, table: Source) -> float:
        return self._model.loglik(self.params_, self._rows(table.without_weightless_rows()))

    def icl(self, X: Any, sample_weight: Any = None, **layout: Any) -> float:
        """BIC plus a charge for overlap, −2 Σ log(a step's largest posterior). Lower is better."""
        return super().icl(self._source(X, sample_weight, **layout))

    def predict_response(self, X: Any, by_component: bool = False, **layout: Any) -> Array:
        """(n,): the mean of a regression's response, or with `by_component` (n, K), in each state.

        No response is used, so the states follow from the chain and the other columns alone.
        """
        table = self._partial_table(X, **layout)
        return table.in_users_order(super().predict_response(table, by_component))

    def impute(
        self, X: Any, draws: int | None = None, random_state: Any = None, **layout: Any
    ) -> Any:
        """A copy of `X` with each missing cell at its mean given its sequence, or at a mode.

        With `draws=m` it is a list of m copies, whose missing cells are drawn along whole paths.
        A list of sequences stays a list.
        """
        filled = partial(self._imputed, draws=draws, random_state=generator(random_state))
        if (parts := listed(X)) is None or any(given is not None for given in layout.values()):
            return filled(X, self._table(X, **layout))
        each = [filled(part, self._table(part)) for part in parts]
        return each if draws is None else [list(copy) for copy in zip(*each, strict=True)]

    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, given: Any = None, **layout: Any
    ) -> tuple[Any, Array]:
        """The rows and the states of one sequence of `n_samples` steps, or of some `lengths`.

        `given` holds the columns that the model does not describe: covariates, predictors and
        trials. The draw then has its sequences and its number of rows.
        """
        table = self._unseen(n_samples, given, **layout)
        values, states = drawn_given(self._model, self.params_, table, generator(random_state))
        values, states = map(table.in_users_order, (values, states))
        return decoded_rows(values, self._columns, self._library), states

    def _unseen(self, n_steps: int, given: Any, **layout: Any) -> Sequences:
        """Steps of which only the `given` columns are known."""
        check_is_fitted(self, "params_")
        check_count("the number of steps", n_steps)
        modelled = self._model.family.modelled_among(self._columns)
        if given is not None:
            table = self._partial_table(given, **layout)
            if n_steps not in (1, table.n_rows):
                raise ValueError(f"given has {table.n_rows} rows, for {n_steps} steps")
            return replace(table, values=table.without_cells(modelled).values)
        if needed := [column.name for column in self._columns if column.name not in modelled]:
            raise ValueError(f"the model takes {needed} as given: pass rows of them as given=")
        if n_steps == 1 and layout.get("lengths") is not None:
            n_steps = int(np.sum(layout["lengths"]))
        blank = Table(np.full((n_steps, len(modelled)), np.nan), self._columns)
        return as_sequences(blank, **layout)

    def _simulate(self, table: Any, rng: np.random.Generator) -> Table:
        return super()._simulate(table.repeated(), rng)

    def forecast(
        self,
        X: Any,
        steps: int = 1,
        *,
        quantiles: Sequence[float] = (0.05, 0.5, 0.95),
        given: Any = None,
    ) -> Forecast:
        """The states, the means and those `quantiles` of the `steps` that follow the sequence `X`.

        `given` holds a row for each of those steps, as in `sample`.
        """
        past, future = self._table(X), self._unseen(steps, given)
        if (count := max(len(past.firsts), len(future.firsts))) > 1:
            raise ValueError(f"a forecast continues one sequence, and there are {count}")
        if not all(0 < level < 1 for level in quantiles):
            raise ValueError(f"quantiles must lie between 0 and 1, not {quantiles}")
        return forecast(self._model, self.params_, past, future, quantiles)

    def transition_matrices(self, X: Any) -> Array:
        """(n, K, K): the probabilities of the moves into each row, given its covariates."""
        check_is_fitted(self, "params_")
        table = super()._partial_table(X)
        return self._model.membership.matrices(self.params_, table.block())

    @property
    def weights_(self) -> Array:
        """(K,): each state's share of the steps in the fit, or without one, in the long run."""
        if self._shares is not None:
            return self._shares
        return self.stationary_ if "transmat" in self.params_ else self.startprob_

    @property
    def stationary_(self) -> Array:
        """(K,): each state's share of the steps in the long run."""
        return long_run_shares(self.startprob_, self.transmat_)

    @property
    def dwell_times_(self) -> Array:
        """(K,): the mean length of a stay in each state."""
        return dwell_times(self.transmat_)

    @property
    def predictors_(self) -> dict[Hashable, list[str]]:
        if isinstance(chain := self._model.membership, LogitChain):
            return super().predictors_ | {chain.entry: list(chain.logit.design.names)}
        return super().predictors_

    def _for_mixtures_only(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("this method takes the rows as independent, and those of an HMM are not")

    kl_divergence = g_squared = bivariate_residuals = odds_ratios = _for_mixtures_only
