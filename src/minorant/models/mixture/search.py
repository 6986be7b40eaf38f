"""Finding the best regular maximum of a mixture of any family. docs/search.md has the method."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, cycle, islice

import numpy as np

from minorant.data.table import Table
from minorant.engine.loop import Settings
from minorant.engine.restarts import SAME_MAXIMUM, Contest
from minorant.models.mixture.degeneracy import worth_of_component
from minorant.models.mixture.model import MixtureModel
from minorant.models.mixture.passes import Rows
from minorant.models.mixture.plan import Plan
from minorant.models.mixture.race import Race, Runner, distinct
from minorant.params.trees import Array, Params

_CERTAIN = 0.99  # the mean of each row's largest posterior, where classes are well separated
_FEW_ROWS = 1000  # on these, classes often look well separated by chance
_ROUNDS_IN_DOUBT = 2
_RARE = 0.1  # of the starts
_SETTLED_STEPS = 10  # before these, a small and thin component may still grow into a sound one
# A runner drops out if, at its pace, it would still be a margin behind after a horizon of steps.
_EARLY_MARGIN, _LATE_MARGIN = 5.0, 0.5
_HORIZON, _SHORT_HORIZON = 150, 8  # the short one serves while the classes may be plain


class Search:
    """A tournament of varied starts, then rounds of split-and-merge moves.

    Short runs are on `sample`, in which a row has weight 1. The few that are finished run in
    `contest`, on the same rows.
    """

    def __init__(
        self,
        contest: Contest,
        model: MixtureModel,
        sample: Table,
        plan: Plan,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.contest, self._model, self._plan, self._settings = contest, model, plan, settings
        self.race = Race(model, sample, plan.given, plan.masks)
        self._partitioner = model.partitioner(sample, rng)
        self._fresh = map(self._partitioner.fresh, cycle(plan.kinds))
        self._finished: list[Runner] = []
        self._best_flawed: Runner | None = None
        self.n_starts = 0

    def open(self, seeds: Sequence[Params]) -> None:
        """The first heat."""
        borrowed = [
            memberships
            for model, params in self._plan.neighbours
            for memberships in self._partitioner.near(
                model.log_shares(params, model.rows(self.race.sample, keep=False))
            )
        ]
        fresh = islice(self._fresh, self._plan.effort.first_starts)
        self._heat(chain(borrowed, fresh), _SHORT_HORIZON, seeds)

    def close(self) -> None:
        """All that follows the first heat."""
        effort = self._plan.effort
        if effort.more_starts and not self.is_plain(self.race.rows):
            self._heat(islice(self._fresh, effort.more_starts), _HORIZON)
        while effort.barren_rounds and self.contest.leader().converged and self._improve():
            pass
        if self._best_flawed and self._is_striking(self._best_flawed):
            self._finish(self._best_flawed)

    @property
    def leader(self) -> Runner:
        return self._ranked()[0]

    def _ranked(self) -> list[Runner]:
        return sorted(self._finished, key=lambda runner: (runner.is_flawed, -runner.objective))

    def is_plain(self, rows: Rows) -> bool:
        """Whether several starts agree on a fit that leaves no doubt about the class of `rows`."""
        leader, n_agreeing = self.leader, 4 if self.race.sample.n_rows < _FEW_ROWS else 2
        if leader.is_flawed or self.n_best < n_agreeing or leader is not self._finished[0]:
            return False
        _, posterior = self._model.posterior_at(leader.params)
        sure = rows.blocks.reduce(lambda block: posterior(block).resp.max(axis=0).sum())
        return bool(sure > _CERTAIN * rows.source.total_weight)

    @property
    def n_best(self) -> int:
        best = self.leader.objective
        return sum(r.n_starts for r in self._finished if abs(r.objective - best) < SAME_MAXIMUM)

    def rivals(self) -> list[Runner]:
        """The leader, then the maxima that might beat it on other rows of the same data."""
        leader, *others = distinct([replace(runner) for runner in self._finished], [])

        def might_win(runner: Runner) -> bool:
            noise = 2 * float(np.linalg.norm(runner.footprint - leader.footprint))
            # More rows may clear a degenerate maximum, but it is only worth a try if far ahead.
            return runner.objective > leader.objective + (noise if runner.is_flawed else -noise)

        return [leader, *sorted(filter(might_win, others), key=lambda runner: -runner.objective)]

    def _improve(self) -> bool:
        """Try rounds of moves, and tell whether one of them has taken the lead.

        The first round moves from the leader, and further ones from the next best maxima. While
        none is regular, or few starts have reached the leader, there are more rounds, with fresh
        starts in them too.
        """
        effort, leader = self._plan.effort, self.leader
        n_moves, horizon = effort.moves, _HORIZON
        if self.is_plain(self.race.rows):
            n_moves, horizon = effort.plain_moves, _SHORT_HORIZON
        for turn in range(effort.barren_rounds + _ROUNDS_IN_DOUBT):
            is_extra, is_rare = turn >= effort.barren_rounds, self.n_best < _RARE * self.n_starts
            if is_extra and not leader.is_flawed and not (is_rare and self._is_cheap()):
                break
            base = self._ranked()[turn % len(self._finished)]
            moves = self._partitioner.moves(self._model.log_shares(base.params, self.race.rows))
            fresh = islice(self._fresh, n_moves if is_extra or leader.is_flawed else 0)
            self._heat(chain(islice(moves, n_moves), fresh), horizon)
            is_higher = self.leader.objective > leader.objective + SAME_MAXIMUM
            if not self.leader.is_flawed and (leader.is_flawed or is_higher):
                return True
        return False

    def _is_cheap(self) -> bool:
        """On more rows than these, rival maxima are mostly chance, and each round takes long."""
        return self.race.sample.n_rows < 2 * _FEW_ROWS

    def _is_striking(self, flawed: Runner) -> bool:
        """Whether it would be the result, or is so far ahead that users should hear of it."""
        margin = 0.0 if self.leader.is_flawed else worth_of_component(self._model, self.race.rows)
        return flawed.objective > self.leader.objective + margin

    def _heat(
        self, memberships: Iterable[Array], horizon: int, seeds: Sequence[Params] = ()
    ) -> None:
        effort, runners = self._plan.effort, [*map(Runner, seeds), *self.race.enter(memberships)]
        self.n_starts += len(runners)
        made = 0
        for n_steps, n_survivors in effort.stages:
            n_steps = min(n_steps, self._settings.max_iter // 2 - made)
            made += n_steps
            runners = self.race.advance(runners, n_steps, strict=made > _SETTLED_STEPS)
            runners = self._hopeful(runners, horizon, _EARLY_MARGIN)
            flawed = [r for r in [*runners, self._best_flawed] if r and r.is_flawed]
            self._best_flawed = max(flawed, key=lambda runner: runner.objective, default=None)
            runners = [runner for runner in runners if not runner.is_flawed][:n_survivors]
            if len(runners) <= 1 and not self._finished:
                break

        n_regular = 0
        for _ in range(2 * effort.finalists + 1):
            runners = self._hopeful(runners, horizon, _LATE_MARGIN)
            if runners and n_regular < effort.finalists:
                n_regular += not self._finish(runners.pop(0)).is_flawed
        if not self._finished and self._best_flawed:
            self._finish(self._best_flawed)
            self._best_flawed = None

    def _hopeful(self, runners: list[Runner], horizon: int, margin: float) -> list[Runner]:
        runners = distinct(runners, self._finished)
        sound = [r.objective for r in [*runners, *self._finished] if not r.is_suspect]
        bar = max(sound, default=-np.inf) - margin
        return [r for r in runners if r.objective + horizon * max(r.pace, 0) >= bar]

    def _finish(self, runner: Runner) -> Runner:
        run = self.contest.run(runner.params, self._settings)
        is_flawed = bool(self.contest.degeneracies(run))
        objective = run.objective / self.contest.data.source.unit_weight
        footprint = self.race.footprints(run.params)[0]
        done = Runner(run.params, objective, 0.0, footprint, runner.n_starts, is_flawed, is_flawed)
        self._finished.append(done)
        return done
