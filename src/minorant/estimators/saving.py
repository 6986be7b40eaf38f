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
from minorant.estimators.saved_types import ESTIMATORS, RECORDS, STATE
from minorant.params.trees import leaves, name_of
from minorant.report.encoding import Codec, MissingFunctionError

FORMAT, VERSION = "minorant model", 1
_MAX_BYTES = 1 << 30


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to `path`, whole or not at all."""
    names = {kind: name for name, kind in ESTIMATORS.items()}
    if type(estimator) not in names:
        raise TypeError(f"only minorant's own estimators can be saved, not {type(estimator)}")
    options = estimator.get_params(deep=False) | {"checkpoint": None}
    state = {key: vars(estimator)[own] for key, own in STATE.items() if own in vars(estimator)}
    if isinstance(options["random_state"], np.random.Generator | np.random.RandomState):
        options["random_state"] = None
    if "result" in state:
        state["result"] = replace(state["result"], params={})
    content = {
        "estimator": names[type(estimator)],
        "options": options,
        "params": estimator.params_,
        "columns": list(estimator._columns),
        "state": state,
    }
    encoded = Codec(RECORDS).encode(content)
    header = {"format": FORMAT, "version": VERSION, "written_by": minorant.__version__}
    text = json.dumps(header | {"sha256": _digest(encoded)} | encoded)
    if len(text) > _MAX_BYTES:
        raise ValueError(f"the model takes over {_MAX_BYTES >> 30} GB, which load would refuse")
    with replacing(path) as draft:
        draft.write_text(text + "\n", encoding="ascii")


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
    if unknown := state.keys() - STATE.keys():
        raise ValueError(f"its state has {sorted(unknown)}, which is no part of a model")
    vars(estimator).update({STATE[key]: value for key, value in state.items()})
    estimator._keep_params(params, state["n_parameters"], tuple(content["columns"]))
    if "result" in state:
        estimator.result_ = result = replace(state["result"], params=params)
        estimator.loglik_, estimator.converged_ = result.loglik, result.converged
    # Kernels trust their shapes, so the parameters must be ones that the model could have.
    model = estimator._model
    if lacking := leaves(model.constraints).keys() - leaves(model.read(params)).keys():
        raise ValueError(f"its parameters lack {', '.join(map(name_of, lacking))}")
    return estimator
