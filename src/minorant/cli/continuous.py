"""The work of `minorant factors` and `minorant states`."""

from collections.abc import Mapping
from typing import Any

from minorant.cli import inputs, writing
from minorant.cli.fitting import json_of
from minorant.cli.outcome import Voice
from minorant.estimators.selection import select
from minorant.estimators.sequential import Sequential


def run(model: Any, options: Mapping[str, Any], layout: Mapping[str, Any], voice: Voice) -> Any:
    """Fit, write and print as the command's `options` say. Returns the fit."""
    path, scores, save = options["data"], options["scores"], options["save"]
    sizes, is_series = inputs.parse_sizes(options["k"]), isinstance(model, Sequential)
    if writing.STDOUT in (scores, save):
        raise ValueError("standard output is for the summary: give each output a file")
    writing.check_targets([path], scores, save)
    aids = options.get("weights"), options.get("groups")
    roles = inputs.Roles(options["columns"], [], None, None, *aids, is_series)
    dataset = inputs.load(path, roles, layout, voice)

    selection = select(model, dataset.table, n_components=sizes) if len(sizes) > 1 else None
    model = (
        selection.best if selection else model.set_params(n_components=sizes[0]).fit(dataset.table)
    )
    with writing.drafts(scores, save) as (rows_path, model_path):
        if scores:
            table = dataset.unweighted
            hidden = model.smooth(table).means if is_series else model.transform(table)
            word = "state" if is_series else "factor"
            new = {f"{word}_{k}": own for k, own in enumerate(hidden.T)}
            writing.Copy.of(dataset.sheet, scores).with_columns(new).write(rows_path)
        if model_path:
            model.save(model_path)
    if options["as_json"]:
        names = [column.name for column in dataset.table.columns]
        print(json_of(model, dataset, selection, voice, {"columns": names}))
    else:
        print(*([selection.summary()] if selection else []), model.summary(), sep="\n\n")
    return model
