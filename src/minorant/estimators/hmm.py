"""`HMM`: a mixture whose classes follow a Markov chain."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from minorant.data.frames import take_rows
from minorant.data.sequences import Sequences
from minorant.engine.result import Result
from minorant.estimators.fitted_hmm import FittedHMM
from minorant.estimators.sequential import refuse_lengths_as
from minorant.models.hmm.chain import Chain, LogitChain
from minorant.models.hmm.model import HiddenMarkovModel
from minorant.models.mixture.model import MixtureModel
from minorant.models.mixture.passes import Rows
from minorant.models.mixture.plan import Plan
from minorant.params.errors import IdentifiabilityWarning, warn
from minorant.params.trees import Array, Params
from minorant.report.summary import Description

_FEW_STEPS = 5


class HMM(FittedHMM):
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
    """

    _model_type: type[MixtureModel] = HiddenMarkovModel
    _entries_by_class = ("startprob",)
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
        """Fit the sequences in `X` by Baum–Welch. `y` is ignored.

        `sample_weight` has an entry for each sequence or each row. `start` is a state for each
        row, a dict like `params_`, or a fitted estimator; a complete one replaces the search.
        `labels` (n,) gives the states that are known, with None, NaN or −1 for the other rows.
        """
        start = self._or_warm(start)
        read = partial(self._table_from, sample_weight=None, start=start)
        table = self._sequences(X, sample_weight, lengths, groups, read)
        refuse_lengths_as(y, table)
        return super().fit(table, start=start, labels=_sorted_like(table, labels))

    def fit_predict(self, X: Any, y: Any = None, **fit_options: Any) -> Array:
        """(n,): `fit` with `fit_options`, then the likeliest path through any known states."""
        layout = {name: fit_options.get(name) for name in ("lengths", "groups")}
        table = self.fit(X, y, **fit_options)._source(X, **layout)
        _, rows = self.bind(table, labels=fit_options.get("labels"))
        return table.in_users_order(self._model.likeliest(self.params_, rows))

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
