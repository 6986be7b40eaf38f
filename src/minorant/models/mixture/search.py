"""Finding the best regular maximum of a mixture of any family. docs/search.md has the method."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np

from minorant.data.table import Table
from minorant.engine.loop import Settings
from minorant.engine.restarts import SAME_MAXIMUM, Contest
from minorant.models.mixture.model import MixtureModel
from minorant.models.mixture.partitions import Partitioner
from minorant.models.mixture.race import Race, Runner
from minorant.params.trees import Array, Params


@dataclass(frozen=True)
class Effort:
    """How long a search goes on."""

    first_starts: int = 8  # if these agree on well separated classes, the search is soon over
    more_starts: int = 32
    moves: int = 24  # in each round
    barren_rounds: int = 1  # rounds of moves that find nothing better, before giving up
    stages: tuple[tuple[int, int], ...] = ((3, 40), (8, 10), (20, 6))  # steps, then survivors
    finalists: int = 2


class Search:
    """A tournament of varied starts, then rounds of split-and-merge moves, on one table."""

    def __init__(
        self,
        contest: Contest,
        model: MixtureModel,
        table: Table,
        given: Params,
        masks: Params,
        settings: Settings,
        rng: np.random.Generator,
        effort: Effort,
    ) -> None:
        self._contest, self._settings, self._effort = contest, settings, effort
        self.race = Race(model, table, given, masks)
        features = model.family.features(table)
        self._partitioner = Partitioner(features, table.row_weights, model.n_components, rng)
        self.finished: list[Runner] = []
        self._best_flawed: Runner | None = None
        self.n_starts = 0

    def run(self, seeds: Sequence[Params], kinds: Sequence[str]) -> None:
        effort, fresh = self._effort, map(self._partitioner.fresh, cycle(kinds))
        self._heat(islice(fresh, effort.first_starts), seeds)
        is_plain = self._is_plain()
        if not is_plain:
            self._heat(islice(fresh, effort.more_starts))
        leader, barren = None, 0
        while barren < effort.barren_rounds and self._contest.leader().converged:
            if leader is not (leader := self.leader):
                moves = self._partitioner.moves(self._log_joint(leader))
            self._heat(islice(moves, effort.first_starts if is_plain else effort.moves))
            improved = self.leader.objective > leader.objective + SAME_MAXIMUM
            barren = 0 if improved or leader.is_flawed > self.leader.is_flawed else barren + 1
            is_plain = is_plain and not improved
        if self._best_flawed and self._best_flawed.objective > self.leader.objective:
            self._finish(self._best_flawed)

    @property
    def leader(self) -> Runner:
        return max(self.finished, key=lambda runner: (not runner.is_flawed, runner.objective))

    def _log_joint(self, runner: Runner) -> Array:
        return self.race.model.log_joint(runner.params, self.race.rows)

    def _is_plain(self) -> bool:
        leader = self.leader
        if leader.is_suspect or leader.n_starts < 3:
            return False
        resp = self.race.model.responsibilities(leader.params, self.race.rows)
        return bool(resp.max(axis=1).sum() > 0.99 * self.race.sample.total_weight)

    def _heat(self, memberships: Iterable[Array], seeds: Sequence[Params] = ()) -> None:
        runners = [Runner(seed) for seed in seeds] + self.race.enter(memberships)
        self.n_starts += len(runners)
        steps_left = self._settings.max_iter // 2
        for n_steps, n_survivors in self._effort.stages:
            runners = self.race.advance(runners, min(n_steps, steps_left))
            steps_left -= min(n_steps, steps_left)
            runners = self.race.hopeful(runners, self.finished)
            flawed = [r for r in [*runners, self._best_flawed] if r and r.is_flawed]
            self._best_flawed = max(flawed, key=lambda runner: runner.objective, default=None)
            runners = _best_of([r for r in runners if not r.is_flawed], n_survivors)
            if len(runners) <= 1:
                break
        n_regular = 0
        while runners and n_regular < self._effort.finalists:
            n_regular += not self._finish(runners.pop(0)).is_flawed
            runners = self.race.hopeful(runners, self.finished)
        if not self.finished and self._best_flawed:
            self._finish(self._best_flawed)
            self._best_flawed = None

    def _finish(self, runner: Runner) -> Runner:
        run = self._contest.run(runner.params, self._settings)
        (done,) = self.race.advance([replace(runner, params=run.params)], 0)
        done.is_suspect = done.is_flawed = bool(self._contest.degeneracies(run))
        self.finished.append(done)
        return done

    def rivals(self) -> list[Runner]:
        """The leader, then the maxima that might beat it on other rows of the same data."""
        leader = self.leader
        rivals = [leader]
        for runner in sorted(self.finished, key=lambda runner: -runner.objective):
            noise = np.linalg.norm(runner.footprint - leader.footprint)
            # More rows may clear a degenerate maximum, but it is only worth a try if far ahead.
            bar = leader.objective + (2 * noise if runner.is_flawed else -2 * noise)
            if runner.objective > bar and not any(map(runner.is_near, rivals)):
                rivals.append(runner)
        return rivals

    @property
    def n_best(self) -> int:
        best = self.leader.objective
        return sum(r.n_starts for r in self.finished if abs(r.objective - best) < SAME_MAXIMUM)


def _best_of(runners: list[Runner], count: int) -> list[Runner]:
    """The first `count`, of which suspects, who often lead, may not be all."""
    sound = [runner for runner in runners[count:] if not runner.is_suspect]
    n_lacking = count // 3 - sum(not runner.is_suspect for runner in runners[:count])
    added = sound[: max(n_lacking, 0)]
    return runners[: count - len(added)] + added
