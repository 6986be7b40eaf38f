"""The work of `minorant fit`, and its two forms of output."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from minorant.cli.inputs import Dataset
from minorant.estimators.mixture import Mixture
from minorant.estimators.selection import Selection, select
from minorant.families.gaussian.structures import structure_named
from minorant.inference import criteria


@dataclass(frozen=True)
class Fitted:
    dataset: Dataset
    model: Mixture
    selection: Selection | None

    def as_text(self) -> str:
        tables = [self.selection.summary()] if self.selection else []
        return "\n\n".join([*tables, self.model.summary()])

    def as_json(self) -> str:
        model, result = self.model, self.model.result_
        found = {
            "n_rows": self.dataset.table.n_rows,
            "total_weight": model.n_rows_,
            "n_components": model.n_components,
            "covariance_type": model.covariance_type,
            "loglik": model.loglik_,
            "n_parameters": model.n_parameters_,
            "bic": criteria.bic(model.loglik_, model.n_parameters_, model.n_rows_),
            "aic": criteria.aic(model.loglik_, model.n_parameters_),
            "converged": model.converged_,
            "status": result.status,
            "degeneracies": result.degeneracies,
            "n_iter": result.n_iter,
            "n_starts": result.n_starts,
            "n_best": result.n_best,
            "columns": model.columns_,
            "levels": model.levels_,
            "set_aside": self.dataset.set_aside,
            "params": model.params_,
        }
        if self.selection:
            found["selection"] = self.selection.records
        return json.dumps(_plain(found), allow_nan=False)


def fit(
    dataset: Dataset, sizes: range, covariance: str | None, criterion: str, prior: bool, seed: int
) -> Fitted:
    covariance = (covariance or ("full" if len(sizes) == 1 else "all")).strip()
    structures: Any = "all" if covariance.lower() == "all" else covariance.replace(",", " ").split()
    if structures != "all":
        for name in structures:
            structure_named(name)  # a slip would else be only a failed cell
    model = Mixture(sizes[0], dataset.family, prior=prior or None, random_state=seed)
    if len(sizes) == 1 and len(structures) == 1:
        return Fitted(
            dataset, model.set_params(covariance_type=structures[0]).fit(dataset.table), None
        )
    selection = select(
        model, dataset.table, criterion=criterion, n_components=sizes, covariance_type=structures
    )
    return Fitted(dataset, selection.best, selection)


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
