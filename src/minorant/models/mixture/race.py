"""A tournament of short runs, which tells the few starts that are worth finishing."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, islice
from typing import Any

import numpy as np

from minorant.data.table import Table
from minorant.engine.fixed import holding
from minorant.engine.loop import Settings, climb
from minorant.engine.model import project
from minorant.engine.result import AscentError, Result, Step
from minorant.models.mixture.degeneracy import dispensable, flaws_of
from minorant.models.mixture.model import MixtureModel
from minorant.params.trees import Array, Params, concatenate, leaves, overlay, take

_STACKED_CELLS = 1 << 18  # components times rows; beyond it, Python's share of a pass is small
SAME_BASIN = 1.0  # in Σ (difference in a row's log-likelihood)², which is about twice n·KL


@dataclass
class Runner:
    params: Params
    objective: float = -np.inf
    pace: float = np.inf  # the gain of its last step
    footprint: Array = None  # type: ignore[assignment]
    n_starts: int = 1  # itself, and the others that ran into it
    is_suspect: bool = False  # it has a flaw, which may not be certain
    is_flawed: bool = False


class Race:
    """Short runs on `sample`, many to a pass. All start with the `given` parameters."""

    def __init__(self, model: MixtureModel, sample: Table, given: Params, masks: Params) -> None:
        self.model, self.sample, self._given = model, sample, given
        self._stepper: Any = holding(model, masks, rough=True)
        n_stacked = _STACKED_CELLS // (model.n_components * sample.n_rows)
        self._n_stacked = 1 if masks else min(max(n_stacked, 1), 64)
        self.rows = model.rows(sample, self._n_stacked)
        self._root_weights = np.sqrt(sample.row_weights)
        self.n_passes = 0

    def enter(self, memberships: Iterable[Array]) -> list[Runner]:
        """A runner for each (K, n) array of memberships."""
        starts, waiting = [], iter(memberships)
        while group := list(islice(waiting, self._n_stacked)):
            q, blank = np.concatenate(group).T, self.model.blank(len(group))
            stats = self.model.statistics_under(partial(_of_rows, q), blank, self.rows)
            starts += self._unstack(self.model.start_from(stats))
        if self._given:
            starts = [project(self._stepper, overlay(start, self._given)) for start in starts]
        return [Runner(start) for start in starts]

    def _unstack(self, stack: Params) -> list[Params]:
        size, count = self.model.n_components, len(next(iter(leaves(stack).values())))
        return [take(stack, slice(i, i + size)) for i in range(0, count, size)]

    def advance(self, runners: Sequence[Runner], n_steps: int, strict: bool) -> list[Runner]:
        """The runners after `n_steps` of plain EM.

        If `strict`, a suspect component that its mixture can spare counts as a flaw.
        """
        moved = []
        for first in range(0, len(runners), self._n_stacked):
            moved += self._advance_stack(runners[first : first + self._n_stacked], n_steps, strict)
        return moved

    def _advance_stack(self, runners: Sequence[Runner], n_steps: int, strict: bool) -> list[Runner]:
        objectives: list[Array] = []

        def objectives_at(step: Step | Result) -> Array:
            return step.stats.logliks + self.model.log_priors(step.params)

        settings = Settings(1e-4, n_steps, False, lambda s: objectives.append(objectives_at(s)))
        stack = concatenate([runner.params for runner in runners])
        try:
            run = climb(self._stepper, self.rows, stack, settings)
        except AscentError as error:  # see `Contest.run`
            if not flaws_of(self.model, (run := error.result).stats, self.rows):
                raise
        self.n_passes += run.n_passes * len(runners)
        reached = objectives_at(run)
        paces = reached - objectives[-2] if run.n_iter > 1 else np.full(len(runners), np.inf)
        fields = zip(
            self._unstack(run.params), reached, paces, self.footprints(run.params), strict=True
        )
        moved = [Runner(*each, r.n_starts) for each, r in zip(fields, runners, strict=True)]

        size, flaws = self.model.n_components, flaws_of(self.model, run.stats, self.rows)
        for flaw in flaws:
            moved[flaw.component // size].is_suspect = True
            moved[flaw.component // size].is_flawed |= flaw.certain
        doubted = [flaw.component for flaw in flaws if not moved[flaw.component // size].is_flawed]
        if strict and doubted:
            for c in compress(doubted, dispensable(self.model, run.stats, self.rows, doubted, 2)):
                moved[c // size].is_flawed = True
        return moved

    def footprints(self, params: Params) -> Array:
        """(S, n): each row's log-likelihood, which tells fits apart whatever their labelling."""
        return self.model.row_logliks(params, self.rows).T * self._root_weights


def _of_rows(q: Array, rows: range | Array) -> Array:
    return q[rows[0] : rows[-1] + 1].T


def distinct(runners: Sequence[Runner], finished: Sequence[Runner]) -> list[Runner]:
    """The runners, best first and one to a basin.

    One that is near a better or a finished runner is counted to that one.
    """
    ranked = [*finished, *sorted(runners, key=lambda r: (r.is_flawed, -r.objective))]
    if not runners:
        return []
    footprints = np.array([runner.footprint for runner in ranked])
    footprints -= footprints[0]
    products = footprints @ footprints.T
    is_near = products.diagonal() + products.diagonal()[:, None] - 2 * products < SAME_BASIN
    kept = list(range(len(finished)))
    for i, near in enumerate(is_near.tolist()[len(finished) :], len(finished)):
        twin = next((j for j in kept if near[j]), None)
        if twin is None:
            kept.append(i)
        else:
            ranked[twin].n_starts += ranked[i].n_starts
    return [ranked[i] for i in kept[len(finished) :]]
