"""`HMM`: a mixture whose classes follow a Markov chain."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from minorant.data.frames import decoded_rows, take_rows
from minorant.data.large.opening import is_large
from minorant.data.large.sequences import as_partitioned_sequences
from minorant.data.sequences import Sequences, as_sequences, listed
from minorant.data.source import Source
from minorant.data.table import Table
from minorant.engine.fit import check_count, generator
from minorant.engine.result import Result
from minorant.estimators.mixture import Mixture
from minorant.estimators.sequential import Sequential, refuse_lengths_as
from minorant.models.hmm.chain import Chain, LogitChain, dwell_times, long_run_shares
from minorant.models.hmm.forecast import Forecast, forecast
from minorant.models.hmm.model import HiddenMarkovModel
from minorant.models.mixture.imputation import drawn_given
from minorant.models.mixture.model import MixtureModel, Rows
from minorant.models.mixture.plan import Plan
from minorant.params.errors import IdentifiabilityWarning, warn
from minorant.params.trees import Array, Params
from minorant.report.summary import Description

_FEW_STEPS = 5


class HMM(Sequential, Mixture):
    """A hidden Markov model, whose states emit rows of any family. The options are `Mixture`'s.

    `covariates` drive the transitions, by a multinomial logit for each state that is left.

    In every method, `X` is one sequence, a list of them, or their rows end to end with `lengths`.
    Or `groups` gives each row's id, or names the column that does. There is a result for each
    row, in the order given, and a weight counts repeats of a whole sequence. In a scan or on Dask,
    the rows of each sequence must be adjacent.

    Attributes
    ----------
    params_ : `startprob` (K,), `transmat` (K, K) from row to column, and the family's entries.
        Without a start or labels, the states are in order of rising mean. Zeros in a start's
        `startprob` or `transmat` stay, and are no parameters.
    transition_coef_ : with `covariates`, in place of `transmat_`: the (K, K, p) log-odds of each
        move against that to state 0. `predictors_["transition_coef"]` names the last axis.
    weights_ : each state's share of the steps in the fit.
    stationary_ : the same in the long run.
    dwell_times_ : the mean length of a stay in each state.
    """

    _model_type: type[MixtureModel] = HiddenMarkovModel
    _model: HiddenMarkovModel
    _entries_by_class = ("startprob",)
    _shares: Array | None = None
    _starved: Sequence[str] = ()

    def _membership(self) -> Chain:
        covariates = super()._membership().named_columns
        return LogitChain(covariates) if covariates else Chain()

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        lengths: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
        start: Any = None,
        labels: Any = None,
    ) -> Self:
        """Fit by Baum–Welch. `start` and `labels`, which are known states, are as in `Mixture`."""
        start = self._or_warm(start)
        read = partial(self._table_from, sample_weight=None, start=start)
        table = self._sequences(X, sample_weight, lengths, groups, read)
        refuse_lengths_as(y, table)
        return super().fit(table, start=start, labels=_sorted_like(table, labels))

    def fit_predict(self, X: Any, y: Any = None, **fit_options: Any) -> Array:
        """Fit, and return the likeliest path through the states that are known."""
        layout = {name: fit_options.get(name) for name in ("lengths", "groups")}
        table = self.fit(X, y, **fit_options)._source(X, **layout)
        _, rows = self.bind(table, labels=fit_options.get("labels"))
        return table.in_users_order(self._model.best_path(self.params_, rows))

    def _fit_bound(self, model: Any, data: Rows, plan: Plan) -> None:
        super()._fit_bound(model.with_zeros_of(plan.given), data, plan)

    def _keep_fit(self, result: Result, model: Any, data: Any, plan: Plan) -> None:
        super()._keep_fit(result, model, data, plan)
        visits, unit = result.stats.family.counts, data.source.unit_weight
        departures = result.stats.membership["pairs"].sum(axis=1)
        self._id_column, self._shares = data.source.id_column, visits / visits.sum()
        self._starved = _starved_states(visits / unit, departures / unit)
        if departures.any():  # the order of the rows tells what single rows cannot
            self._unidentified = None

    @classmethod
    def from_params(
        cls, params: Params, columns: Any = None, levels: Any = None, **options: Any
    ) -> Self:
        self = super().from_params(params, columns, levels, **options)
        self._model = self._model.with_zeros_of(self.params_)
        self.n_parameters_ = self._model.n_parameters
        return self

    def _announce(self) -> None:
        super()._announce()
        for notice in self._starved if self.n_iter_ else ():
            warn(notice.capitalize(), IdentifiabilityWarning)

    def _describe(self) -> Description:
        described, count = super()._describe(), self._model.n_components
        _, colon, family = described.title.partition(": ")
        title = f"Hidden Markov model of {count} state{'s' * (count > 1)}{colon}{family}"
        notices = [*described.notices, *self._starved]
        return replace(described, title=title, notices=notices, heading="state")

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

    def bind(
        self,
        X: Any,
        sample_weight: Any = None,
        labels: Any = None,
        *,
        lengths: Any = None,
        groups: Any = None,
    ) -> tuple[Any, Rows]:
        if hasattr(self, "params_"):
            table = self._source(X, sample_weight, lengths, groups)
        else:
            read = partial(self._table_to_fit, sample_weight=None, grid={})
            table = self._sequences(X, sample_weight, lengths, groups, read)
        return super().bind(table, labels=_sorted_like(table, labels))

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
        """Standard errors and intervals at `params_`; see `minorant.infer`."""
        return super().infer(self._source(X, sample_weight, lengths, groups), None, kind, **options)

    def _by_row(self, method: str, X: Any, lengths: Any, groups: Any) -> Array:
        table = self._source(X, None, lengths, groups)
        by_row = getattr(self._model, method)(self.params_, self._each_row(table))
        return table.in_users_order(by_row)

    def predict(self, X: Any, lengths: Any = None, *, groups: Any = None) -> Array:
        """(n,): the likeliest path of states, by Viterbi's algorithm."""
        return self._by_row("best_path", X, lengths, groups)

    def predict_proba(self, X: Any, lengths: Any = None, *, groups: Any = None) -> Array:
        """(n, K): the probability of each state, given the whole sequence."""
        return self._by_row("responsibilities", X, lengths, groups)

    def filter(self, X: Any, lengths: Any = None, *, groups: Any = None) -> Array:
        """(n, K): the probability of each state, given the rows up to this one."""
        return self._by_row("filtered", X, lengths, groups)

    def score_samples(self, X: Any, lengths: Any = None, *, groups: Any = None) -> Array:
        """(n,): the log-likelihood of each row, given those before. They add up to the total."""
        return self._by_row("row_loglik", X, lengths, groups)

    def _loglik(self, table: Source) -> float:
        return self._model.loglik(self.params_, self._rows(table.without_weightless_rows()))

    def icl(self, X: Any, sample_weight: Any = None, **layout: Any) -> float:
        return super().icl(self._source(X, sample_weight, **layout))

    def predict_response(self, X: Any, by_component: bool = False, **layout: Any) -> Array:
        """As in `Mixture`. No response is used, so the states follow from the chain alone."""
        table = self._partial_table(X, **layout)
        return table.in_users_order(super().predict_response(table, by_component))

    def impute(
        self, X: Any, draws: int | None = None, random_state: Any = None, **layout: Any
    ) -> Any:
        """As in `Mixture`, but given the whole sequence. A list of sequences stays a list."""
        filled = partial(self._imputed, draws=draws, random_state=generator(random_state))
        if (parts := listed(X)) is None or any(given is not None for given in layout.values()):
            return filled(X, self._table(X, **layout))
        each = [filled(part, self._table(part)) for part in parts]
        return each if draws is None else [list(copy) for copy in zip(*each, strict=True)]

    def sample(
        self, n_samples: int = 1, random_state: Any = None, *, given: Any = None, **layout: Any
    ) -> tuple[Any, Array]:
        """One sequence of `n_samples` steps, or several of some `lengths`, and the states.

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
        copies = np.arange(table.units.n_rows).repeat(table.units.row_weights.astype(int))
        return super()._simulate(replace(table.chosen(copies), weights=None), rng)

    def forecast(
        self,
        X: Any,
        steps: int = 1,
        *,
        quantiles: Sequence[float] = (0.05, 0.5, 0.95),
        given: Any = None,
    ) -> Forecast:
        """The `steps` that follow the one sequence `X`. `given` is for them, as in `sample`."""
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
        if self._shares is not None:
            return self._shares
        return self.stationary_ if "transmat" in self.params_ else self.startprob_

    @property
    def stationary_(self) -> Array:
        return long_run_shares(self.startprob_, self.transmat_)

    @property
    def dwell_times_(self) -> Array:
        return dwell_times(self.transmat_)

    @property
    def predictors_(self) -> dict[Hashable, list[str]]:
        if isinstance(chain := self._model.membership, LogitChain):
            return super().predictors_ | {chain.entry: list(chain.logit.design.names)}
        return super().predictors_

    def _for_mixtures_only(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("this method takes the rows as independent, and those of an HMM are not")

    kl_divergence = g_squared = bivariate_residuals = odds_ratios = _for_mixtures_only


def _sorted_like(table: Sequences, labels: Any) -> Any:
    """Labels in the order of a table that `groups=` has sorted. Faulty ones are refused later."""
    if labels is None or table.row_numbers is None or np.shape(labels)[:1] != (table.n_rows,):
        return labels
    return take_rows(labels, table.row_numbers)


def _starved_states(visits: Array, departures: Array) -> list[str]:
    if len(visits) == 1:
        return []
    if not departures.any():
        return ["no sequence has two steps, so the transitions are not estimated"]
    notices = []
    for k, n_steps in enumerate(np.rint(visits).astype(int).tolist()):
        if n_steps == 0:
            notices.append(f"state {k} is never visited, so its parameters are not estimated")
        elif n_steps < _FEW_STEPS:
            notices.append(f"state {k} has only {n_steps} of the steps, too few for its estimates")
        elif departures[k] < 0.5:
            notices.append(f"no step follows state {k}, so its transitions are not estimated")
    return notices
