"""The work of `minorant fit`, and its two forms of output."""

import json
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import minorant
from minorant.cli.inputs import Dataset
from minorant.cli.outcome import Voice
from minorant.estimators.margins import groups_of
from minorant.estimators.selection import Selection, select
from minorant.families.gaussian.structures import structure_named
from minorant.inference import criteria
from minorant.report.summary import Description, doubts, summarize, wrapped


@dataclass(frozen=True)
class Fitted:
    dataset: Dataset
    model: Any  # a `Mixture` or an `HMM`
    selection: Selection | None
    voice: Voice

    @property
    def roles(self) -> list[tuple[str, list[str]]]:
        """What each of the file's columns was used as."""
        data, model = self.dataset, self.model
        roles: list[tuple[str, Sequence[Hashable]]] = []
        given = []
        for group in groups_of(model._model.family, model.params_, model._columns):
            roles.append((group.family.title, group.family.modelled_among(group.columns)))
            given += [name for name in group.family.named_columns if name not in roles[-1][1]]
        roles += [("taken as given", given), ("covariates", data.covariates)]
        roles += [(role, [name]) for role, name in data.aids.items()]
        known = {*data.set_aside, *(name for _, names in roles for name in names)}
        others = [" ".join(name.split()) for name in data.sheet.grid.table.column_names]
        roles.append(("set aside", [f"{name} ({why})" for name, why in data.set_aside.items()]))
        roles.append(("not used", [name for name in others if name and name not in known]))
        return [(role, list(map(str, names))) for role, names in roles if names]

    @property
    def description(self) -> Description:
        """With its notices in the command's terms, and without the columns, which `roles` gives."""
        own = self.model._describe()
        notices = [self.voice.reworded(notice) for notice in [*own.notices, *doubts(own.result)]]
        result = replace(own.result, degeneracies=(), discarded=None)
        return replace(own, families=(), notices=notices, result=result)

    def as_text(self) -> str:
        roles = [line for role, names in self.roles for line in wrapped(f"  {role}: ", names)]
        tables = [self.selection.summary()] if self.selection else []
        return "\n\n".join(["\n".join(["Columns", *roles]), *tables, summarize(self.description)])

    def as_json(self) -> str:
        model = self.model
        more = {"covariance_type": model.covariance_type, "columns": model.columns_}
        more["levels"] = model.levels_
        if predictors := getattr(model, "predictors_", None):
            more["predictors"] = predictors
        return json_of(model, self.dataset, self.selection, self.voice, more)


def json_of(
    model: Any, dataset: Dataset, selection: Selection | None, voice: Voice, more: dict[str, Any]
) -> str:
    result = model.result_
    found = {
        "n_rows": dataset.table.n_rows,
        "total_weight": model.n_rows_,
        "n_components": model.n_components,
        "loglik": model.loglik_,
        "n_parameters": model.n_parameters_,
        "bic": criteria.bic(model.loglik_, model.n_parameters_, model.n_rows_),
        "aic": criteria.aic(model.loglik_, model.n_parameters_),
        "converged": model.converged_,
        "status": result.status,
        "degeneracies": [voice.reworded(reason) for reason in result.degeneracies],
        "n_iter": result.n_iter,
        "n_starts": result.n_starts,
        "n_best": result.n_best,
        **more,
        "set_aside": dataset.set_aside,
        "params": model.params_,
    }
    if selection:
        found["selection"] = [
            record | {"reason": voice.reworded(record["reason"] or "")}
            for record in selection.records
        ]
    return json.dumps(_plain(found), allow_nan=False)


def fit(
    dataset: Dataset,
    sizes: range,
    covariance: str | None,
    criterion: str,
    voice: Voice,
    **options: Any,
) -> Fitted:
    covariance = (covariance or ("full" if len(sizes) == 1 else "all")).strip()
    structures: Any = "all" if covariance.lower() == "all" else covariance.replace(",", " ").split()
    if structures != "all":
        for name in structures:
            structure_named(name)  # a slip would else be only a failed cell
    kind = minorant.HMM if dataset.table.is_ordered else minorant.Mixture
    model = kind(sizes[0], dataset.family, dataset.covariates or None, **options)
    if len(sizes) == 1 and len(structures) == 1:
        model.set_params(covariance_type=structures[0]).fit(dataset.table)
        return Fitted(dataset, model, None, voice)
    grid = {"covariance_type": structures} if model._n_structured_columns(dataset.table) else {}
    selection = choose(model, dataset, sizes, voice, criterion=criterion, **grid)
    return Fitted(dataset, selection.best, selection, voice)


def choose(model: Any, dataset: Dataset, sizes: range, voice: Voice, **options: Any) -> Selection:
    selection = select(model, dataset.table, n_components=sizes, **options)
    if len(sizes) > 1 and selection.best.n_components == sizes[-1]:
        voice.note(f"The best K, {sizes[-1]}, is the largest that was tried: -k can go higher")
    return selection


def _plain(value: Any) -> Any:
    """`value` in the types of JSON, which has no NaN and whose keys are text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {
            ",".join(key) if isinstance(key, tuple) else str(key): _plain(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
