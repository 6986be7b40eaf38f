"""The best of several runs. A regular fit beats a degenerate one, whatever their likelihoods."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from minorant.engine.loop import Settings, climb
from minorant.engine.model import Model
from minorant.engine.result import Interrupted, Result
from minorant.params.trees import Params

SAME_MAXIMUM = 1e-2  # runs this close in log-likelihood count as having reached one maximum


class Contest:
    """Runs of one model on one data set."""

    def __init__(self, model: Model, data: Any) -> None:
        self.model, self.data = model, data
        self.runs: list[Result] = []
        self.other_passes = 0  # made on the way to a run, such as in a search
        self._verdicts: list[tuple[float, tuple[str, ...]]] = []

    def run(self, start: Params, settings: Settings) -> Result:
        try:
            self.runs.append(climb(self.model, self.data, start, settings))
        except Interrupted as interruption:
            self.runs.append(interruption.result)
            raise
        return self.runs[-1]

    def degeneracies(self, run: Result) -> tuple[str, ...]:
        """The model's verdict on a run. It can be costly, so each maximum is judged once."""
        for objective, verdict in self._verdicts:
            if abs(objective - run.objective) < SAME_MAXIMUM / 100:
                return verdict
        judge = getattr(self.model, "degeneracies", None)
        verdict = tuple(judge(run.params, self.data)) if judge and run.n_iter else ()
        self._verdicts.append((run.objective, verdict))
        return verdict

    def best(self) -> Result:
        ranked = sorted(self.runs, key=lambda run: -run.objective)
        regular = (run for run in ranked if not self.degeneracies(run))
        winner = next(regular, ranked[0])
        degeneracies = self.degeneracies(winner)
        gaps = [run.objective - winner.objective for run in ranked]
        return replace(
            winner,
            status="degenerate" if degeneracies else winner.status,
            degeneracies=degeneracies,
            n_passes=self.other_passes + sum(run.n_passes for run in ranked),
            n_starts=len(ranked),
            n_best=sum(abs(gap) < SAME_MAXIMUM for gap in gaps),
            n_discarded=sum(gap >= SAME_MAXIMUM for gap in gaps),
        )

    @contextmanager
    def keeping_best(self) -> Iterator[None]:
        """Ctrl-C inside carries out the best run so far."""
        try:
            yield
        except KeyboardInterrupt:
            if not self.runs:
                raise KeyboardInterrupt from None
            raise Interrupted(replace(self.best(), status="interrupted")) from None
