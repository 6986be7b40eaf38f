"""Saved models: one JSON file that holds data and no code. docs/saving.md has the format."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import minorant
from minorant.data.files import replacing
from minorant.engine.result import Result
from minorant.estimators.saved_types import ESTIMATORS, RECORDS
from minorant.params.trees import leaves, name_of
from minorant.report.encoding import Codec, MissingFunctionError

FORMAT, VERSION = "minorant model", 1
_MAX_BYTES = 1 << 30


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    names = {kind: name for name, kind in ESTIMATORS.items()}
    if type(estimator) not in names:
        raise TypeError(f"only minorant's own estimators can be saved, not {type(estimator)}")
    options = estimator.get_params(deep=False) | {"checkpoint": None}
    state = {name: value for name, value in vars(estimator).items() if name not in options}
    if isinstance(options["random_state"], np.random.Generator | np.random.RandomState):
        options["random_state"] = None
    if "result_" in state:
        state["result_"] = replace(_without_statistics(state["result_"]), params={})
    content = {
        "estimator": names[type(estimator)],
        "options": options,
        "params": state.pop("params_"),
        "columns": list(state.pop("_columns")),
        "state": state,
    }
    encoded = Codec(RECORDS).encode(content)
    header = {"format": FORMAT, "version": VERSION, "written_by": minorant.__version__}
    text = json.dumps(header | {"sha256": _digest(encoded)} | encoded)
    if len(text) > _MAX_BYTES:
        raise ValueError(f"the model takes over {_MAX_BYTES >> 30} GB, which load would refuse")
    with replacing(path) as draft:
        draft.write_text(text + "\n", encoding="ascii")


def _without_statistics(result: Result) -> Result:
    discarded = result.discarded and _without_statistics(result.discarded)
    return replace(result, stats=None, discarded=discarded)


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def load(path: str | os.PathLike[str], functions: Any = ()) -> Any:
    """The estimator that `save` wrote to `path`. Loading runs no code from the file.

    A `Custom` family's function is not in the file. Pass it again as `functions`, or if there are
    several, a list of them in the order of the families: each `log_prob`, `draw` and `mean`.
    """
    if Path(path).stat().st_size > _MAX_BYTES:
        raise ValueError(f"{path} is over {_MAX_BYTES >> 30} GB, too large for a saved model")
    content = _checked_content(path)
    listed = functions if isinstance(functions, list | tuple) else [functions]
    try:
        return _rebuild(Codec(RECORDS, listed).decode(content))
    except MissingFunctionError as missing:
        raise ValueError(
            f"{path} has a Custom family, whose function {missing.args[0]!r} is not saved: "
            "load it in Python, and pass it again in functions="
        ) from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def _checked_content(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        content = json.loads(Path(path).read_bytes())
    except (RecursionError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is no saved model: {error}") from None
    if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
        raise ValueError(f"{path} is no model that minorant saved")
    version, writer = content.pop("version", None), content.pop("written_by", None)
    if isinstance(version, int) and version > VERSION:
        raise ValueError(
            f"{path} has format {version}, from a newer minorant ({writer}); this one reads up to "
            f"format {VERSION}: upgrade it"
        )
    if content.pop("sha256", None) != _digest(content) or version != VERSION:
        raise ValueError(f"{path} is damaged or was edited: it does not match its checksum")
    return content


def _rebuild(content: dict[str, Any]) -> Any:
    estimator = ESTIMATORS[content["estimator"]](**content["options"])
    estimator.checkpoint = None  # a file must not choose where a later fit writes
    params, state = content["params"], content["state"]
    if clashes := [name for name in state if callable(getattr(type(estimator), name, None))]:
        raise ValueError(f"its state would replace {clashes}")
    if "result_" in state:
        state["result_"] = replace(state["result_"], params=params)
    estimator.__dict__.update(state, params_=params, _columns=tuple(content["columns"]))
    # Kernels trust their shapes, so the parameters must be ones that the model could have.
    model = estimator._model
    if lacking := leaves(model.constraints).keys() - leaves(model.read(params)).keys():
        raise ValueError(f"its parameters lack {', '.join(map(name_of, lacking))}")
    return estimator
