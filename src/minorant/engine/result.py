"""What a fit returns, and the exceptions that carry it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from minorant.params.trees import Array, Params

Status: TypeAlias = Literal["converged", "max_iter", "degenerate", "interrupted"]


class Step(NamedTuple):
    """An accepted step, as a callback sees it."""

    iteration: int
    params: Params
    loglik: float
    stats: Any


class Record(NamedTuple):
    """One line of a `Trace`."""

    loglik: float
    objective: float
    accelerated: bool
    delta_q: float = np.nan
    kl: float = np.nan


@dataclass(frozen=True)
class Trace:
    """The path of a fit: entry 0 is the start, and entry i is the i-th accepted step.

    `objective` is the log-likelihood plus the log-prior, if any. With `split_gains=True`,
    `delta_q[i] + kl[i]` is `loglik[i + 1] - loglik[i]`; without, both are None.
    """

    loglik: Array
    objective: Array
    accelerated: Array
    delta_q: Array | None = None
    kl: Array | None = None

    @classmethod
    def of(cls, records: Sequence[Record], split_gains: bool = False) -> "Trace":
        """The trace of those steps."""
        loglik, objective, accelerated, delta_q, kl = np.array(records, dtype=float).T
        gains = (delta_q[1:], kl[1:]) if split_gains else ()
        return cls(loglik, objective, accelerated.astype(bool), *gains)


@dataclass(frozen=True)
class Result:
    """A fit. `loglik` is the log-likelihood of exactly these `params`.

    `n_iter` counts the accepted steps from the winning start, and `n_passes` every E-step made,
    from all starts. Of `n_starts`, `n_best` reached this maximum. `stats` are the E-step's at
    `params`. `degeneracies` gives the reasons for the status "degenerate", and `discarded` is the
    best run that reached a higher likelihood, but was degenerate.
    """

    params: Params
    loglik: float
    status: Status
    n_iter: int
    n_passes: int
    trace: Trace = field(repr=False)
    stats: Any = field(default=None, repr=False)
    degeneracies: tuple[str, ...] = ()
    n_starts: int = 1
    n_best: int = 1
    discarded: "Result | None" = field(default=None, repr=False)

    @property
    def converged(self) -> bool:
        """Whether `status` is "converged"."""
        return self.status == "converged"

    @property
    def objective(self) -> float:
        """What was maximised: the log-likelihood, plus the log-prior in a MAP fit."""
        return float(self.trace.objective[-1])


class AscentError(RuntimeError):
    """A step lowered the likelihood, which EM cannot do. `result` is the fit just before it."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[type, tuple[str, Result]]:
        return type(self), (str(self), self.result)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a fit. `result` is the best fit so far."""

    def __init__(self, result: Result) -> None:
        super().__init__(f"the best fit so far (log-likelihood {result.loglik:.3f}) is on .result")
        self.result = result

    def __reduce__(self) -> tuple[type, tuple[Result]]:
        return type(self), (self.result,)
