"""The work of `predict`, `impute` and `sample`: a saved model applied to a file."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from minorant.cli import inputs
from minorant.cli.outcome import Voice
from minorant.cli.reading import Sheet, folded
from minorant.cli.reading.cells import Dialect
from minorant.cli.writing import Copy
from minorant.data.convert import as_table
from minorant.data.frames import are_whole, decode
from minorant.estimators.plotting import class_word
from minorant.estimators.sequential import Sequential
from minorant.params.trees import Array


@dataclass(frozen=True)
class Input:
    """A file's columns in the order of a model's, and as `X` for its methods."""

    sheet: Sheet
    X: Any
    names: list[str | None]  # in the file, which may lack some
    options: dict[str, Any]  # for those methods


def read(
    model: Any,
    path: str,
    groups: str | None,
    layout: Mapping[str, Any],
    voice: Voice,
    optional: Sequence[Hashable] = (),
) -> Input:
    """The file may lack the `optional` columns, and the one that held the groups of the fit."""
    if groups is not None and not isinstance(model, Sequential):
        raise ValueError("--groups marks sequences, and this model takes each row by itself")
    columns, fitted_groups = model._columns, getattr(model, "_id_column", None)
    labels, ids = [column.label for column in columns], groups or fitted_groups
    are_named = all(isinstance(column.name, str) for column in columns)
    sheet = inputs.read(
        path,
        [*labels, *filter(None, [ids])] if are_named else None,
        voice,
        optional=[str(name) for name in (*optional, fitted_groups) if name not in (None, groups)],
        levels={c.label: c.levels for c in columns if c.levels and isinstance(c.levels[0], str)},
        **layout,
    )
    present = set(map(folded, sheet.table.column_names))

    def find(label: str | None) -> str | None:
        return inputs.find_column(label, sheet) if label and folded(label) in present else None

    ids, names = find(ids), [find(label) for label in labels]
    if not are_named:  # as after a fit to an array
        names = [name for name in sheet.table.column_names if name != ids]
        if len(names) != len(labels):
            raise ValueError(f"the model takes {len(labels)} columns in order, not {names}")
    blank = pa.nulls(len(sheet.table), pa.float64())
    X = pa.table([sheet.table[name] if name else blank for name in names], labels)
    if not are_named:
        X = X.to_pandas().set_axis([column.name for column in columns], axis=1)
    return Input(sheet, X, names, {"groups": sheet.table.select([ids])} if ids else {})


def responses(model: Any) -> list[Hashable]:
    return [family.modelled_columns[0] for family in getattr(model, "_regressions", {}).values()]


def described(model: Any) -> list[Hashable]:
    """The columns that the model can draw, given the others."""
    family = getattr(model._model, "family", None)
    if family is None or len(names := family.modelled_among(model._columns)) == len(model._columns):
        raise ValueError("--given is for covariates, predictors and trials: the model has none")
    return list(names)


def classes(model: Any, X: Any, **options: Any) -> dict[str, Array]:
    """Each row's likeliest class, and the probability of each."""
    chances = model.predict_proba(X, **options).T
    new = {class_word(model): model.predict(X, **options)}
    return new | {f"probability_{k}": own for k, own in enumerate(chances)}


def scores(model: Any, X: Any, **options: Any) -> dict[str, Array]:
    """The mean of each row's factors, or of its smoothed state."""
    if isinstance(model, Sequential):
        return {f"state_{k}": own for k, own in enumerate(model.smooth(X, **options).means.T)}
    return {f"factor_{k}": own for k, own in enumerate(model.transform(X).T)}


def predict(model: Any, given: Input, target: str) -> Copy:
    latent = classes if hasattr(model, "predict_proba") else scores
    copy = Copy.of(given.sheet, target).with_columns(latent(model, given.X, **given.options))
    if not (names := responses(model)):
        return copy
    means = model.predict_response(given.X, **given.options).reshape(len(given.X), -1).T
    return copy.with_columns({f"predicted_{y}": own for y, own in zip(names, means, strict=True)})


def impute(model: Any, given: Input, target: str, draws: int | None, seed: int | None) -> Copy:
    X, original = given.X, Copy.of(given.sheet, target)
    gaps = np.isnan(as_table(X, like=model._columns).values)

    def completed(filled: Any) -> Copy:
        copy, values = original, as_table(filled, like=model._columns).values
        for j, (name, column) in enumerate(zip(given.names, model._columns, strict=True)):
            if name and (own := gaps[:, j] & ~np.isnan(values[:, j])).any():
                cells = decode(values[own, j], column)
                copy = copy.with_cells(given.sheet.positions[name], own, cells)
        return copy

    found = model.impute(X, draws=draws, random_state=seed, **given.options)
    if draws is None:
        return completed(found)
    copies = [
        completed(filled).with_columns({"draw": np.full(len(X), i)}).table
        for i, filled in enumerate(found, 1)
    ]
    return replace(original, table=pa.concat_tables(copies, promote_options="permissive"))


def sample(model: Any, count: int, given: Input | None, target: str, seed: int | None) -> Copy:
    options = {"given": given.X, **given.options} if given else {}
    rows, hidden = model.sample(count, random_state=seed, **options)
    values = as_table(rows, like=model._columns).values.T
    columns = {
        column.name if isinstance(column.name, str) else f"column{j + 1}": decode(
            cells.astype(np.int64) if are_whole(cells) else cells, column
        )
        for j, (column, cells) in enumerate(zip(model._columns, values, strict=True))
    }
    copy = Copy(pa.table(columns), Dialect(), Path(target).suffix.lower())
    return copy.with_columns({class_word(model): hidden}) if np.ndim(hidden) == 1 else copy
