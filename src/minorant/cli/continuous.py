"""The work of `minorant factors` and `minorant states`."""

from collections.abc import Mapping
from typing import Any

from minorant.cli import applying, inputs, targets, writing
from minorant.cli.fitting import choose, json_of
from minorant.cli.outcome import Voice
from minorant.estimators.sequential import Sequential


def run(model: Any, options: Mapping[str, Any], layout: Mapping[str, Any], voice: Voice) -> Any:
    """Fit, write and print as the command's `options` say. Returns the fit."""
    path, scores, save = options["data"], options["scores"], options["save"]
    sizes, is_series = inputs.parse_sizes(options["k"]), isinstance(model, Sequential)
    targets.check_fit_targets(path, scores, save)
    aids = options.get("weights"), options.get("groups")
    roles = inputs.Roles(options["columns"], [], None, None, *aids, is_series)
    dataset = inputs.load(path, roles, layout, voice)

    selection = choose(model, dataset, sizes, voice) if len(sizes) > 1 else None
    model = (
        selection.best if selection else model.set_params(n_components=sizes[0]).fit(dataset.table)
    )
    with targets.drafts(scores, save) as (rows_path, model_path):
        if scores:
            new = applying.scores(model, dataset.unweighted)
            writing.Copy.of(dataset.sheet, scores).with_columns(new).write(rows_path)
        if model_path:
            model.save(model_path)
    if options["as_json"]:
        names = [column.name for column in dataset.table.columns]
        print(json_of(model, dataset, selection, voice, {"columns": names}))
    else:
        print(*([selection.summary()] if selection else []), model.summary(), sep="\n\n")
    return model
