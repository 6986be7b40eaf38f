"""From what a user gives to a fitted mixture: the starts, the search, and the last runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice

import numpy as np

from minorant.data.distinct import merge_repeats
from minorant.data.table import Table
from minorant.engine.fit import checked
from minorant.engine.fixed import holding
from minorant.engine.loop import Settings
from minorant.engine.model import project
from minorant.engine.restarts import Contest
from minorant.engine.result import Interrupted, Result
from minorant.models.mixture.model import Encoded, MixtureModel, Rows
from minorant.models.mixture.partitions import MIXED_KINDS, Partitioner
from minorant.models.mixture.race import Race
from minorant.models.mixture.search import Effort, Search
from minorant.params.trees import Array, Params, leaves, overlay, take

_MAX_RIVALS = 3  # maxima of a subsample that are finished on all rows
_STRAY = 20.0  # how far below every sampled row's log-likelihood a row shows a missed cluster


@dataclass(frozen=True)
class Plan:
    """Where a fit starts.

    `given` holds some or all of the parameters, of which `masks` marks the fixed entries.
    `n_starts` runs that many starts to the end, in place of the search. `seeds` join the search.
    """

    given: Params = field(default_factory=dict)
    masks: Params = field(default_factory=dict)
    n_starts: int | None = None
    kinds: Sequence[str] = MIXED_KINDS
    seeds: Sequence[Params] = ()
    effort: Effort = field(default_factory=Effort)


def fit_mixture(
    model: MixtureModel, data: Rows, plan: Plan, settings: Settings, rng: np.random.Generator
) -> Result:
    """The best regular fit. Components keep the order of a start, or else get the usual one."""
    contest = Contest(holding(model, plan.masks), data)
    start = checked(model, overlay(model.blank(), plan.given))
    start = project(contest.model, start) if settings.max_iter else start
    counts, keeps_order = {}, plan.given or data.source.is_labelled
    try:
        with contest.keeping_best():
            if model.n_components == 1 or leaves(plan.given).keys() == leaves(start).keys():
                contest.run(start, settings)
            else:
                if plan.given:
                    plan = replace(plan, seeds=[start, *plan.seeds])
                elif data.source.is_labelled:
                    plan = replace(plan, seeds=[_start_from_labels(model, data), *plan.seeds])
                explore = _search if plan.n_starts is None else _restart
                counts = explore(contest, model, plan, settings, rng)
            result = replace(contest.best(), **counts)
    except Interrupted as interruption:
        result = interruption.result
        raise Interrupted(result if keeps_order else _in_usual_order(result, model)) from None
    return result if keeps_order else _in_usual_order(result, model)


def start_from_partition(model: MixtureModel, data: Rows, labels: Array) -> Params:
    """The M-step from `labels`, which give the component of each of the user's rows."""
    components, params = np.arange(model.n_components)[:, None], model.blank()
    for _ in range(2):  # the second time, each component is centred on its own rows
        stats = model.statistics_under(lambda rows: labels[rows] == components, params, data)
        params = model.start_from(stats)
    return params


def _start_from_labels(model: MixtureModel, data: Rows) -> Params:
    """Unlabelled rows count only for a component that has no labelled row."""
    faint = np.full((model.n_components, 1), 1e-3 / data.source.n_rows)
    params = model.start_from(model.statistics_under(lambda rows: faint, model.blank(), data))
    return params | {"weights": model.blank()["weights"]}


def _in_usual_order(result: Result, model: MixtureModel) -> Result:
    order, family = model.usual_order(result.params), result.stats.family
    params = take(result.params, order)
    family = family._replace(counts=family.counts[order], sums=take(family.sums, order), at=params)
    return replace(result, params=params, stats=result.stats._replace(family=family))


def _sample_size(model: MixtureModel, data: Rows) -> int:
    """Enough rows that 1% of them is no small component."""
    return max(3000, 500 * (min(len(data.source.columns), 40) + 1), 200 * model.n_components)


def _draw(model: MixtureModel, data: Rows, rng: np.random.Generator) -> tuple[Table, bool]:
    """The rows to search on, and whether they are all the rows.

    Sorted and merged, they do not depend on the order of the data or on how it counts repeats.
    """
    source, size = data.source, _sample_size(model, data)
    is_whole = source.n_rows <= 2 * size
    sample = source.subsample(2 * size if is_whole else size, rng)
    # A sampled row counts as one, or chance patterns in the sample would pass for clusters.
    unit = source.unit_weight if is_whole else source.total_weight / size
    return _as_new(merge_repeats(replace(sample, weights=sample.row_weights / unit))), is_whole


def _as_new(table: Table) -> Table:
    return replace(table, row_numbers=None)


def _restart(
    contest: Contest, model: MixtureModel, plan: Plan, settings: Settings, rng: np.random.Generator
) -> dict[str, int]:
    sample, _ = _draw(model, contest.data, rng)
    features = model.family.features(sample)
    partitioner = Partitioner(features, sample.row_weights, model.n_components, rng)
    n_fresh = max((plan.n_starts or 0) - len(plan.seeds), 0)
    fresh = map(partitioner.fresh, islice(cycle(plan.kinds), n_fresh))
    runners = Race(model, sample, plan.given, plan.masks).enter(fresh)
    for start in [*plan.seeds, *(runner.params for runner in runners)]:
        contest.run(start, settings)
    return {}


def _search(
    contest: Contest, model: MixtureModel, plan: Plan, settings: Settings, rng: np.random.Generator
) -> dict[str, int]:
    searches: list[Search] = []

    def search(judge: Contest, sample: Table, seeds: Sequence[Params], how: Settings) -> Search:
        found = Search(judge, model, sample, plan.given, plan.masks, how, rng, plan.effort)
        found.run(seeds, plan.kinds)
        contest.other_passes += found.race.n_passes
        searches.append(found)
        return found

    def search_and_finish(sample: Table, seeds: Sequence[Params]) -> None:
        trial = Contest(contest.model, model.rows(sample))
        try:
            found = search(trial, sample, seeds, replace(settings, tol=1e-3))
        except KeyboardInterrupt:
            if trial.runs:
                contest.run(trial.leader().params, replace(settings, max_iter=0))
            raise
        contest.other_passes += sum(run.n_passes for run in trial.runs)
        for rival in found.rivals()[:_MAX_RIVALS]:
            contest.run(rival.params, settings)

    sample, is_whole = _draw(model, contest.data, rng)
    if is_whole:
        search(contest, sample, plan.seeds, settings)
    else:
        search_and_finish(sample, plan.seeds)
        leader = contest.leader()
        if (widened := _with_strays(sample, model, leader.params, contest.data)) is not None:
            search_and_finish(widened, [leader.params])
    return {"n_starts": sum(s.n_starts for s in searches), "n_best": searches[-1].n_best}


def _with_strays(sample: Table, model: MixtureModel, params: Params, data: Rows) -> Table | None:
    """The sample and the rows that `params` explain far worse than any of it, if there are any."""
    bar = model.row_loglik(params, model.rows(sample, keep=False)).min() - _STRAY
    _, posterior = model.posterior_at(params)
    most = sample.n_rows // 20

    def strays_in(block: Encoded) -> list[int]:
        found = np.flatnonzero((posterior(block).row_loglik[0] < bar) & (block.weights > 0))
        return [block.rows[i] for i in found[:most]]

    places = data.blocks.reduce(strays_in, lambda a, b: (a + b)[:: 1 + len(a + b) // (2 * most)])
    if not places:
        return None
    strays = data.source.at_places(np.array(places))
    return replace(
        sample,
        values=np.concatenate([sample.values, strays.values]),
        weights=np.append(sample.row_weights, np.ones(len(places))),
        labels=None if strays.labels is None else np.append(sample.labels, strays.labels),
    )
