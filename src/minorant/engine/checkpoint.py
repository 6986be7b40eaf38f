"""`checkpoint=`: the last step of each run of a fit, in a file from which a killed fit goes on.

The file is an .npz of numbers and text, so loading it runs no code.
"""

import json
import math
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from minorant.data.files import replacing
from minorant.engine.result import Record
from minorant.params.trees import Array, Params, from_leaves, leaves

_FORMAT = "minorant checkpoint 1"
_SAME_LOGLIK, _SAME_START = 1e-11, 1e-6  # relative; another machine or source rounds otherwise


class Saved(NamedTuple):
    """Where a run stands: its parameters, its trace, and the last `Leap.slowest`."""

    params: Params
    records: list[Record]
    slowest: float


class Checkpoint:
    """The runs of one fit, in the order in which it makes them.

    A fit that resumes repeats its search on samples, and each run on all the rows goes on from its
    saved step. The likelihood there shows whether the data is the same, wherever that is now kept.
    """

    def __init__(self, path: str | os.PathLike[str], options: Mapping[str, Any], start: Params):
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"checkpoint must be the path of a file, not {path!r}")
        self._path, self._run = Path(path), -1
        described = {name: _as_text(value) for name, value in options.items()}
        given = np.concatenate([[], *map(np.ravel, _named(start).values())])
        self._arrays: dict[str, Any] = {
            "format": _FORMAT,
            "options": json.dumps(described),
            "start": given,
        }
        if not self._path.parent.is_dir():
            raise ValueError(f"the folder of the checkpoint {self._path} does not exist")
        if self._path.exists() and self._path.stat().st_size:
            self._arrays, made_with = self._read()
            for name in made_with | described:
                if (then := made_with.get(name)) != (now := described.get(name)):
                    self._refuse(f"with {name}={then}, not {now}")
            before = np.asarray(self._arrays["start"])
            margin = _SAME_LOGLIK * np.abs(given).max(initial=0)  # for entries near 0
            if before.shape != given.shape or not np.allclose(before, given, _SAME_START, margin):
                self._refuse("from another start")

    def _read(self) -> tuple[dict[str, Any], dict[str, str]]:
        try:
            with self._path.open("rb") as file:
                arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            if str(arrays["format"]) == _FORMAT:
                return arrays, json.loads(str(arrays["options"]))
        except (KeyError, OSError, ValueError, zipfile.BadZipFile):
            pass
        raise ValueError(f"{self._path} is no checkpoint, or is damaged: give another path")

    def _refuse(self, how: str) -> NoReturn:
        raise ValueError(
            f"the checkpoint {self._path} was made {how}: delete it, or give another path"
        )

    def next_run(self, start: Params, max_iter: int) -> Saved | None:
        """Move on to the run from `start`, and tell where it stood if it was begun."""
        self._run += 1
        if (trace := self._arrays.get(f"{self._run}/trace")) is None:
            return None
        if len(trace) > max_iter + 1:
            self._refuse(f"after more steps than max_iter={max_iter}")
        names = {path: f"{self._run}/{path!r}" for path in leaves(start)}
        for path, leaf in leaves(start).items():
            if np.size(self._arrays.get(names[path], ())) != np.size(leaf):
                self._refuse("from other data")
        params = from_leaves({path: np.array(self._arrays[n])[()] for path, n in names.items()})
        records = [Record(*line) for line in np.asarray(trace).tolist()]
        return Saved(params, records, float(self._arrays[f"{self._run}/slowest"]))

    def confirm(self, saved: Saved, objective: float) -> None:
        """Refuse unless the data gives the saved parameters their saved likelihood."""
        if not math.isclose(objective, saved.records[-1].objective, rel_tol=_SAME_LOGLIK):
            self._refuse("from other data, or for another model")

    def save(self, saved: Saved) -> None:
        own = _named(saved.params) | {"trace": np.array(saved.records), "slowest": saved.slowest}
        self._arrays |= {f"{self._run}/{name}": value for name, value in own.items()}
        with replacing(self._path) as draft, draft.open("wb") as file:
            np.savez(file, **self._arrays)


def _as_text(option: Any) -> str:
    """The same in every process."""
    steady = sorted(option, key=repr) if isinstance(option, set | frozenset) else option
    return re.sub(r" at 0x\w+", "", repr(steady))


def _named(params: Params) -> dict[str, Array]:
    return dict(sorted((repr(path), np.asarray(leaf)) for path, leaf in leaves(params).items()))
