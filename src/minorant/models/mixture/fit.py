"""From a plan to a fitted mixture: the starts, the search, and the last runs on all rows."""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from minorant.data.table import Table
from minorant.engine.fit import checked
from minorant.engine.fixed import holding, restore
from minorant.engine.loop import Settings
from minorant.engine.model import project
from minorant.engine.restarts import Contest
from minorant.engine.result import Interrupted, Result
from minorant.models.mixture import samples
from minorant.models.mixture.model import MixtureModel
from minorant.models.mixture.passes import Rows
from minorant.models.mixture.plan import Plan
from minorant.models.mixture.race import Race
from minorant.models.mixture.search import Search
from minorant.params.layout import first_violation
from minorant.params.trees import Array, Params, leaves, overlay, take

_MAX_RIVALS = 3  # maxima of a sample that are finished on all rows
_CHEAP_PARAMETERS = 2000
_SAMPLE_TOL = 1e-3
_MAX_PARTITION_PASSES = 8


def fit_mixture(
    model: MixtureModel, data: Rows, plan: Plan, settings: Settings, rng: np.random.Generator
) -> Result:
    """The best regular fit. Components keep the order of a start, or else get the usual one."""
    keeps_order = plan.given or data.source.is_labelled
    try:
        result = _Fit(model, data, plan, settings, rng).run()
    except Interrupted as interruption:
        result = interruption.result
        raise Interrupted(result if keeps_order else _in_usual_order(result, model)) from None
    return result if keeps_order else _in_usual_order(result, model)


def start_from_partition(model: MixtureModel, data: Rows, labels: Array) -> Params:
    """The M-step from `labels`, which give the component of each of the user's rows."""
    components, params = np.arange(model.n_components)[:, None], model.blank()
    # The second pass centres each component on its own rows. Newton steps may need more.
    for n_passes in range(1, _MAX_PARTITION_PASSES + 1):
        stats = model.statistics_under(lambda rows: labels[rows] == components, params, data)
        before, params = model.family.locations(params), model.start_from(stats)
        if n_passes > 1 and np.allclose(before, model.family.locations(params), rtol=0.01):
            break
    return params


def _in_usual_order(result: Result, model: MixtureModel) -> Result:
    order, family = model.usual_order(result.params), result.stats.family
    params = model.reordered(result.params, order)
    family = family._replace(counts=family.counts[order], sums=take(family.sums, order), at=params)
    sums = model.membership.reordered(result.stats.membership, order)
    return replace(
        result, params=params, stats=result.stats._replace(family=family, membership=sums)
    )


class _Fit:
    def __init__(
        self,
        model: MixtureModel,
        data: Rows,
        plan: Plan,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self._model, self._data, self._plan, self._rng = model, data, plan, rng
        unit = data.source.unit_weight
        self._contest = Contest(holding(model, plan.masks), data, unit)
        # Tiny weights must not change the estimates.
        self._settings = replace(settings, tol=settings.tol * min(unit, 1.0))
        self._searches: list[Search] = []

    def run(self) -> Result:
        model, plan, contest = self._model, self._plan, self._contest
        start = checked(model, overlay(model.blank(), plan.given))
        start = project(contest.model, start) if self._settings.max_iter else start
        with contest.keeping_best():
            if model.n_components == 1 or leaves(plan.given).keys() == leaves(start).keys():
                contest.run(start, self._settings)
            elif plan.n_starts is not None:
                self._restart(self._seeds(start), plan.n_starts)
            elif self._is_hopeless():
                self._restart(self._seeds(start), 1)
            else:
                self._search(self._seeds(start))
            result = contest.best()
        if not self._searches:
            return result
        on_samples = [s.contest for s in self._searches if s.contest is not contest]
        n_passes = sum(run.n_passes for trial in on_samples for run in trial.runs)
        return replace(
            result,
            n_passes=result.n_passes + n_passes + sum(s.race.n_passes for s in self._searches),
            n_starts=sum(search.n_starts for search in self._searches),
            n_best=self._searches[-1].n_best,
        )

    def _is_hopeless(self) -> bool:
        """With far more parameters than cells, every start collapses, and each takes long."""
        model, source = self._model, self._data.source
        n_cells = max(source.n_rows * len(source.columns), _CHEAP_PARAMETERS)
        return model.log_prior is None and model.n_parameters > n_cells

    def _seeds(self, start: Params) -> list[Params]:
        """The start that a partial one, or else the labels, give if they tell components apart."""
        model, data = self._model, self._data
        if len(np.unique(model.family.locations(start), axis=0)) == model.n_components:
            return [start]
        if not data.source.is_labelled or self._plan.given:
            return []
        # Unlabelled rows count only for a component that has no labelled row.
        faint = np.full((model.n_components, 1), 1e-3 / data.source.n_rows)
        params = model.start_from(model.statistics_under(lambda rows: faint, model.blank(), data))
        return [params | model.membership.constant(np.ones_like(faint.T) / len(faint))]

    def _restart(self, seeds: list[Params], n_starts: int) -> None:
        model, plan, source = self._model, self._plan, self._data.source
        sample = samples.draw(source, 2 * samples.search_size(model, source), self._rng)
        partitioner = model.partitioner(sample, self._rng)
        fresh = map(partitioner.fresh, islice(cycle(plan.kinds), n_starts - len(seeds)))
        runners = Race(model, sample, plan.given, plan.masks).enter(fresh)
        for start in [*seeds, *(runner.params for runner in runners)]:
            self._contest.run(start, self._settings)

    def _search(self, seeds: list[Params]) -> None:
        """On the fewest rows that will do: a few, if the classes are plain; more; or all."""
        model, source = self._model, self._data.source
        few, more = samples.scouting_size(model, source), samples.search_size(model, source)
        try:
            if source.n_rows > 4 * few:
                search = self._open(samples.draw(source, few, self._rng), seeds)
                if search.is_plain(model.rows(source.preview, keep=False)):
                    return self._finish_on_all_rows(search, is_plain=True)
                seeds = [*seeds, self._for_more_rows(search.leader.params, search)]
            if source.n_rows > 2 * more:
                search = self._open(samples.draw(source, more, self._rng), seeds)
                return self._finish_on_all_rows(search)
            self._open(samples.draw(source, source.n_rows, self._rng), seeds, self._contest).close()
        except KeyboardInterrupt:
            trials = [search.contest for search in self._searches if search.contest.runs]
            if trials and not self._contest.runs:
                self._contest.run(trials[-1].leader().params, replace(self._settings, max_iter=0))
            raise

    def _open(self, sample: Table, seeds: list[Params], contest: Contest | None = None) -> Search:
        on_sample = replace(self._settings, tol=_SAMPLE_TOL, checkpoint=None)
        settings = self._settings if contest else on_sample
        contest = contest or Contest(self._contest.model, self._model.rows(sample))
        search = Search(contest, self._model, sample, self._plan, settings, self._rng)
        self._searches.append(search)
        search.open(seeds)
        return search

    def _for_more_rows(self, params: Params, search: Search) -> Params:
        """A sample's maximum gives probability 0 to what it lacks, and EM never leaves a 0."""
        start = self._model.start_from(self._model.e_step(params, search.race.rows)[0])
        start = restore(start, params, self._plan.masks)
        return params if first_violation(start, self._model.constraints) else start

    def _finish_on_all_rows(self, search: Search, is_plain: bool = False) -> None:
        rivals = self._close(search)
        if widened := samples.with_strays(search.race.sample, self._model, rivals[0], self._data):
            rivals = self._close(self._open(widened, rivals[:1])) + rivals
        if not (is_plain or self._plan.given or self._data.source.is_labelled):
            rivals = self._model.starts_ahead_of(rivals[0], self._data, self._rng) + rivals
        for start in rivals:
            self._contest.challenge(start, self._settings)

    def _close(self, search: Search) -> list[Params]:
        search.close()
        return [self._for_more_rows(r.params, search) for r in search.rivals()[:_MAX_RIVALS]]
