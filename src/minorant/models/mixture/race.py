"""A tournament of short runs, which tells the few starts that are worth finishing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from minorant.data.table import Table
from minorant.engine.fixed import holding
from minorant.engine.loop import Settings, climb
from minorant.engine.model import project
from minorant.models.mixture.degeneracy import flaws_of
from minorant.models.mixture.model import MixtureModel
from minorant.params.trees import Array, Params, concatenate, overlay, take

_STACKED_CELLS = 1 << 18  # components times rows; beyond it, Python's share of a pass is small
_SAME_BASIN = 1.0  # in Σ (difference in a row's log-likelihood)², which is about twice n·KL
_HORIZON = 100  # a runner is hopeless if this many steps at its pace would not catch up


@dataclass
class Runner:
    params: Params
    objective: float = -np.inf
    pace: float = np.inf  # the gain of its last steps, for each
    footprint: Array = None  # type: ignore[assignment]
    is_suspect: bool = False
    is_flawed: bool = False
    n_starts: int = 1  # itself, and the others that ran into it

    def is_near(self, other: "Runner") -> bool:
        difference = self.footprint - other.footprint
        return bool(difference @ difference < _SAME_BASIN)


class Race:
    """Short runs on `sample`, many to a pass. All start with the `given` parameters."""

    def __init__(self, model: MixtureModel, sample: Table, given: Params, masks: Params) -> None:
        self.model, self.sample, self._given = model, sample, given
        self._stepper: Any = holding(model, masks)
        n_stacked = _STACKED_CELLS // (model.n_components * sample.n_rows)
        self._n_stacked = 1 if masks else min(max(n_stacked, 1), 64)
        self.rows = model.rows(sample, self._n_stacked)
        self._root_weights = np.sqrt(sample.row_weights / sample.unit_weight)
        self.n_passes = 0

    def enter(self, memberships: Iterable[Array]) -> list[Runner]:
        """A runner for each (K, n) array of memberships."""
        starts, waiting = [], iter(memberships)
        while group := list(islice(waiting, self._n_stacked)):
            joined, blank = np.concatenate(group), self.model.blank(len(group))
            stats = self.model.statistics_under(
                lambda rows, joined=joined: joined[:, rows[0] : rows[-1] + 1], blank, self.rows
            )
            starts += self._unstack(self.model.start_from(stats))
        if self._given:
            starts = [project(self._stepper, overlay(start, self._given)) for start in starts]
        return [Runner(start) for start in starts]

    def _unstack(self, stack: Params) -> list[Params]:
        size = self.model.n_components
        return [take(stack, slice(i, i + size)) for i in range(0, len(stack["weights"]), size)]

    def advance(self, runners: Sequence[Runner], n_steps: int) -> list[Runner]:
        """The runners after `n_steps` of plain EM."""
        moved = []
        for first in range(0, len(runners), self._n_stacked):
            moved += self._advance_stack(runners[first : first + self._n_stacked], n_steps)
        return moved

    def _advance_stack(self, runners: Sequence[Runner], n_steps: int) -> list[Runner]:
        stack = concatenate([runner.params for runner in runners])
        objectives: list[Array] = []

        def record(step: Any) -> None:
            objectives.append(step.stats.logliks + self.model.log_priors(step.params))

        settings = Settings(tol=1e-4, max_iter=n_steps, accelerate=False, callback=record)
        run = climb(self._stepper, self.rows, stack, settings)
        self.n_passes += run.n_passes * len(runners)
        reached = run.stats.logliks + self.model.log_priors(run.params)
        paces = reached - objectives[-2] if len(objectives) > 1 else np.zeros(len(runners))
        footprints = self.model.row_logliks(run.params, self.rows).T * self._root_weights
        moved = [
            replace(runner, params=params, objective=objective, pace=pace, footprint=footprint)
            for runner, params, objective, pace, footprint in zip(
                runners, self._unstack(run.params), reached, paces, footprints, strict=True
            )
        ]
        for runner in moved:
            runner.is_suspect = runner.is_flawed = False
        for flaw in flaws_of(self.model, run.stats, self.rows):
            runner = moved[flaw.component // self.model.n_components]
            runner.is_suspect, runner.is_flawed = True, runner.is_flawed or flaw.certain
        return moved

    def hopeful(self, runners: Sequence[Runner], finished: Sequence[Runner]) -> list[Runner]:
        """Those that might still win, best first, and no two in one basin.

        One that is near a better or a finished runner is counted to that one.
        """
        distinct: list[Runner] = []
        for runner in sorted(runners, key=lambda runner: (runner.is_flawed, -runner.objective)):
            twin = next(filter(runner.is_near, [*finished, *distinct]), None)
            if twin:
                twin.n_starts += runner.n_starts
            else:
                distinct.append(runner)
        sound = [runner.objective for runner in [*finished, *distinct] if not runner.is_suspect]
        target = max(sound, default=-np.inf) - 5 * self.sample.unit_weight
        return [r for r in distinct if r.objective + _HORIZON * r.pace >= target]
