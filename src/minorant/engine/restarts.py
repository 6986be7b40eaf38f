"""The best of several runs. A regular fit beats a degenerate one, whatever their likelihoods."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from minorant.engine.loop import Settings, climb
from minorant.engine.model import Model, log_prior
from minorant.engine.result import AscentError, Interrupted, Result, Step
from minorant.params.trees import Params

SAME_MAXIMUM = 1e-2  # runs this close in log-likelihood count as having reached one maximum
_PACE_STEPS, _PATIENCE = 20, 10  # a challenger may need so many times its last steps' gain


class Contest:
    """Runs of one model on one data set, in which a row has the weight `unit`."""

    def __init__(self, model: Model, data: Any, unit: float = 1.0) -> None:
        self.model, self.data = model, data
        self._same = SAME_MAXIMUM * unit
        self.runs: list[Result] = []
        self._verdicts: list[tuple[float, tuple[str, ...]]] = []

    def run(self, start: Params, settings: Settings) -> Result:
        """Run EM from `start`, and enter the result."""
        try:
            self.runs.append(climb(self.model, self.data, start, settings))
        except Interrupted as interruption:
            self.runs.append(interruption.result)
            raise
        except AscentError as error:
            # The likelihood of a collapse is mostly rounding error. It loses the contest anyway.
            if not self.degeneracies(error.result):
                raise
            self.runs.append(error.result)
        return self.runs[-1]

    def challenge(self, start: Params, settings: Settings) -> None:
        """Run from `start`, but give up once its pace shows that it cannot catch the leader."""
        if not self.runs or self.degeneracies(leader := self.leader()):
            self.run(start, settings)
            return
        recent: deque[float] = deque(maxlen=_PACE_STEPS)

        def is_hopeless(step: Step) -> bool:
            recent.append(step.loglik + log_prior(self.model, step.params))
            reach = recent[-1] + _PATIENCE * (recent[-1] - recent[0])
            return len(recent) == _PACE_STEPS and reach < leader.objective - self._same

        self.run(start, replace(settings, callback=is_hopeless))

    def degeneracies(self, run: Result) -> tuple[str, ...]:
        """The model's verdict on a run. It can be costly, so each maximum is judged once."""
        for objective, verdict in self._verdicts:
            if abs(objective - run.objective) < self._same / 100:
                return verdict
        judge = getattr(self.model, "degeneracies", None)
        verdict = tuple(judge(run.params, run.stats, self.data)) if judge and run.n_iter else ()
        self._verdicts.append((run.objective, verdict))
        return verdict

    def leader(self) -> Result:
        """The best regular run, or the best run if none is regular."""
        ranked = sorted(self.runs, key=lambda run: -run.objective)
        return next((run for run in ranked if not self.degeneracies(run)), ranked[0])

    def best(self) -> Result:
        """The leader, with the verdict on it and the record of the contest."""
        winner, highest = self.leader(), max(self.runs, key=lambda run: run.objective)
        is_discarded = highest.objective > winner.objective
        return replace(
            self._judged(winner),
            n_passes=sum(run.n_passes for run in self.runs),
            n_starts=len(self.runs),
            n_best=sum(abs(run.objective - winner.objective) < self._same for run in self.runs),
            discarded=self._judged(highest) if is_discarded else None,
        )

    def _judged(self, run: Result) -> Result:
        verdict, judge = self.degeneracies(run), getattr(self.model, "divergences", None)
        verdict += tuple(judge(run.params, run.stats, self.data)) if judge and run.n_iter else ()
        return replace(run, status="degenerate", degeneracies=verdict) if verdict else run

    @contextmanager
    def keeping_best(self) -> Iterator[None]:
        """Ctrl-C inside carries out the best run so far."""
        try:
            yield
        except KeyboardInterrupt:
            if not self.runs:
                raise KeyboardInterrupt from None
            raise Interrupted(replace(self.best(), status="interrupted")) from None
