"""`StateSpace`: the linear Gaussian state-space model."""

from collections.abc import Sequence
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from minorant.data.convert import as_table
from minorant.data.sequence_input import as_sequences, listed
from minorant.data.sequences import Sequences
from minorant.data.source import Column
from minorant.engine.fit import check_count, generator
from minorant.engine.result import Result
from minorant.estimators.continuous import ContinuousEstimator
from minorant.estimators.plotting import time_of
from minorant.estimators.sequential import Sequential, refuse_lengths_as
from minorant.families.base import pairs_of
from minorant.models.continuous import UNRESTRICTED, Restriction
from minorant.models.state_space.anchoring import wide_first_state
from minorant.models.state_space.model import Rows, StateSpaceModel
from minorant.models.state_space.series import States, Sweep
from minorant.params.trees import Array, Params
from minorant.report.latent import plot_signal
from minorant.report.profiles import Line
from minorant.report.summary import Description


class Forecast(NamedTuple):
    """The next rows: `mean`, `lower` and `upper` (steps, p), and `covariances` (steps, p, p).

    For several sequences, each has a first axis for the sequence.
    """

    mean: Array
    lower: Array
    upper: Array
    covariances: Array


class StateSpace(Sequential, ContinuousEstimator):
    """x′ = transition·x + state noise, and y = observation·x + observation noise.

    Every method takes one sequence, a list of them, or rows with `lengths=` or `groups=` (an id
    for each row, or the name of their column). A weight counts repeats of a whole sequence.

    Parameters
    ----------
    n_components : q, the size of the state x.
    noise : the covariance of the observation noise is "full" or "diagonal".
    n_init : the number of starts; "auto" is 6.
    tol, max_iter, fixed, accelerate, warm_start, checkpoint, random_state, n_jobs, verbose : as
        in `GaussianMixture`.

    Attributes
    ----------
    params_ : `transition` and `state_covariance` (q, q), `observation` (p, q),
        `observation_covariance` (p, p), and `initial_mean` (q,) and `initial_covariance` (q, q)
        of the state at the first row. Each is also an attribute, such as `transition_`.
    loglik_, n_parameters_, n_rows_, converged_, n_iter_, result_ : the record of the fit.
    """

    def __init__(
        self,
        n_components: int = 1,
        noise: str = "full",
        *,
        tol: float = 1e-6,
        max_iter: int = 10_000,
        n_init: int | str = "auto",
        fixed: Any = None,
        accelerate: bool = True,
        warm_start: bool = False,
        checkpoint: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.tol = tol
        self.max_iter = max_iter
        self.n_init = n_init
        self.fixed = fixed
        self.accelerate = accelerate
        self.warm_start = warm_start
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        sample_weight: Any = None,
        start: Any = None,
        lengths: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the sequences in `X`, which have NaN for a missing cell. `y` is ignored.

        `sample_weight` has an entry for each sequence or each row. `start` is a fitted model, or a
        dict with some or all of `params_`; a complete one replaces the search.
        """
        return self._fit(X, sample_weight, start, y=y, lengths=lengths, groups=groups)

    def _read(
        self, X: Any, sample_weight: Any, like: Any, y: Any = None, **layout: Any
    ) -> Sequences:
        read = partial(as_table, like=like, n_jobs=self.n_jobs)
        refuse_lengths_as(y, table := as_sequences(X, sample_weight, read=read, **layout))
        return table

    def _fit_table(self, table: Any, start: Params, also: Restriction = UNRESTRICTED) -> None:
        """From few sequences, the first state may shrink onto the first row without bound."""
        name = "initial_covariance"
        super()._fit_table(table, start, also)
        if self.result_.degeneracies and name not in self._masks:
            wide = wide_first_state(self._model, table, self._model.read(start), not self._masks)
            super()._fit_table(table, start, wide)
            self._notices = [f"the data cannot determine {name}, which is held at a wide value"]

    def _model_on(self, table: Sequences) -> tuple[StateSpaceModel, Rows]:
        self._id_column = table.id_column
        return StateSpaceModel.on(table, self.n_components, self._noise_is("diagonal", "full"))

    def _model_of(self, params: Params) -> StateSpaceModel:
        q, p = (len(np.atleast_2d(params[f"{n}_covariance"])) for n in ("state", "observation"))
        return StateSpaceModel(q, self._noise_is("diagonal", "full"), np.ones(p))

    def _doubts(self, result: Result, columns: Sequence[Column]) -> list[str]:
        return []

    def _by_row(self, table: Sequences, pick: Any) -> Array:
        params = self.params_
        return self._model.rows(table).blocks.collect(lambda series: pick(Sweep(params, series)))

    def _states(self, table: Sequences, smooth: bool) -> States:
        def joined(sweep: Sweep) -> Array:
            means, covariances = (sweep.smoothed() if smooth else sweep).states
            return np.concatenate([means[:, None], covariances], axis=1)

        both = self._by_row(table, joined)
        return States(both[:, 0], both[:, 1:])

    def filter(self, X: Any, **layout: Any) -> States:
        """`means` (T, q) and `covariances` (T, q, q) of each state, given the rows so far."""
        table = self._table(X, **layout)
        return States(*map(table.in_users_order, self._states(table, smooth=False)))

    def smooth(self, X: Any, **layout: Any) -> States:
        """`means` (T, q) and `covariances` (T, q, q) of each state, given its whole sequence."""
        table = self._table(X, **layout)
        return States(*map(table.in_users_order, self._states(table, smooth=True)))

    def score_samples(self, X: Any, **layout: Any) -> Array:
        """(T,): the log-likelihood of each row, given those before it."""
        table = self._table(X, **layout)
        return table.in_users_order(self._by_row(table, lambda sweep: sweep.row_loglik))

    def _loglik(self, table: Any) -> float:
        return float(self._by_row(table, lambda sweep: sweep.row_loglik) @ table.row_weights)

    def forecast(self, X: Any, steps: int = 1, level: float = 0.95, **layout: Any) -> Forecast:
        """The `steps` rows that follow each sequence in `X`.

        The intervals have the probability `level`, and take the parameters as known.
        """
        check_count("steps", steps)
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, not {level!r}")
        table = self._table(X, **layout)
        last = table.firsts + table.lengths - 1
        state, spread = (each[last] for each in self._states(table, smooth=False))
        means, covariances = [], []
        for _ in range(steps):
            state = state @ self.transition_.T
            spread = self.transition_ @ spread @ self.transition_.T + self.state_covariance_
            means.append(state @ self.observation_.T)
            covariances.append(self.observation_ @ spread @ self.observation_.T)
        mean, covariance = (
            np.stack(means, 1),
            np.stack(covariances, 1) + self.observation_covariance_,
        )
        reach = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(covariance.diagonal(0, 2, 3))
        found = mean, mean - reach, mean + reach, covariance
        return Forecast(*(each[0] if len(last) == 1 else each for each in found))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Array, Array]:
        """A sequence of `n_samples` rows (T, p) and its states (T, q); `random_state` is a seed."""
        check_is_fitted(self, "params_")
        check_count("n_samples", n_samples)
        is_first = np.zeros(n_samples + 1, dtype=bool)
        is_first[[0, -1]] = True
        return self._model.sample(self.params_, is_first, generator(random_state))

    def _complete_draw(self, table: Any, rng: np.random.Generator) -> Array:
        return self._model.sample(self.params_, table.is_first, rng)[0]

    def _expected(self, table: Any) -> Array:
        return self._by_row(table, lambda sweep: sweep.smoothed().expected_cells())

    def impute(
        self, X: Any, draws: int | None = None, random_state: Any = None, **layout: Any
    ) -> Any:
        """A copy of `X` with each missing cell at its mean given its whole sequence.

        With `draws=m` it is a list of m copies, whose missing cells are drawn at `params_`.
        """
        table = self._table(X, **layout)
        values = table.in_users_order(table.values)

        def completed(filled: Array) -> Any:
            if (parts := listed(X)) is None:
                return self._completed(X, values, table.in_users_order(filled))
            pieces = (np.split(each, table.firsts[1:]) for each in (values, filled))
            return list(map(self._completed, parts, *pieces))

        return self._imputed(table, draws, random_state, completed)

    def _unweighted(self, table: Any) -> Sequences:
        return table.repeated()

    def _plot(self, X: Any, ax: Any, columns: Any = None, **layout: Any) -> Any:
        """The smoothed signal of one column, by default the first."""
        if X is None:
            raise ValueError("the plot of a state-space model needs the data X")
        table, names = self._table(X, **layout), [column.name for column in self._columns]
        if columns is not None and columns not in names:
            raise ValueError(f"columns must be one of {names}, not {columns!r}")
        j, states = 0 if columns is None else names.index(columns), self._states(table, True)
        row = self.observation_[j]
        signal = states.means @ row, np.sqrt(states.covariances @ row @ row)
        return plot_signal(
            table.values[:, j], *signal, self._columns[j].label, ax, time_of(X, table)
        )

    def _subjects(self) -> Params:
        labels = [column.label for column in self._columns]
        return {"observation": np.c_[labels], "observation_covariance": pairs_of(labels)}

    def _describe(self) -> Description:
        q, labels = self._model.n_components, [column.label for column in self._columns]
        states = [f"state {k}" for k in range(q)]

        def block(title: str, names: Sequence[str], matrix: Array, noise: Array) -> list[Line]:
            rows = np.column_stack([matrix, np.sqrt(noise.diagonal())])
            return [Line(title, name, row, False) for name, row in zip(names, rows, strict=True)]

        return self._description(
            f"Linear Gaussian state-space model with {q} state{'s' * (q > 1)}",
            [*states, "noise sd"],
            block("transition to", states, self.transition_, self.state_covariance_)
            + block("observation of", labels, self.observation_, self.observation_covariance_),
        )
