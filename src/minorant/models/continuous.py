"""What the models with a Gaussian latent variable share.

Their latent space has no fixed basis, so some changes of the parameters leave the likelihood alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from minorant.engine.fit import as_params, checked
from minorant.engine.fixed import with_all_passes
from minorant.engine.loop import Settings
from minorant.engine.model import project
from minorant.engine.restarts import Contest
from minorant.engine.result import Result
from minorant.params.layout import Layout
from minorant.params.trees import Array, Params

_AUTO_STARTS = 6


class ContinuousModel(ABC):
    """A model whose parameters are a flat dict of arrays of those `shapes`."""

    n_components: int
    constraints: Params
    shapes: dict[str, tuple[int, ...]]

    @abstractmethod
    def stepper(self, masks: Params, accelerate: bool, data: Any) -> Any:
        """The model that a fit runs on. With `accelerate`, its steps need not raise Q."""

    @abstractmethod
    def for_passes(self, source: Any) -> Any:
        """The data, in the form that suits many passes."""

    @abstractmethod
    def start_with(self, given: Params, data: Any, rng: np.random.Generator | None) -> Params:
        """A start that has the `given` entries: a random one, or without `rng` the best guess."""

    @abstractmethod
    def symmetries(self, params: Params) -> Sequence[Params]:
        """Directions that span the changes of latent basis."""

    def start(self, data: Any, rng: np.random.Generator) -> Params:
        return self.start_with({}, data, rng)

    def is_plain(self, runs: Sequence[Result]) -> bool:
        """Whether more starts would find nothing, if these first runs agree."""
        return False

    def resample(self, data: Any, rng: np.random.Generator) -> Any:
        return self.for_passes(data.source.resample(rng))

    def read(self, given: Mapping[str, Any]) -> Params:
        """Axes of length 1 may be left out, so that a number stands for a 1 × 1 matrix."""
        params = as_params(given)
        for name, value in params.items():
            if name not in self.shapes:
                raise ValueError(f"{name!r} is none of the parameters: {', '.join(self.shapes)}")
            shape = self.shapes[name]
            if (
                value.ndim < len(shape)
                and np.squeeze(value).shape == np.empty(shape).squeeze().shape
            ):
                params[name] = value.reshape(shape)
            elif value.shape != shape:
                raise ValueError(f"{name!r} must have shape {shape}, not {value.shape}")
        return params

    def count_parameters(self, params: Params, masks: Params) -> int:
        """The free entries, less the changes of basis that leave the fixed ones as they are."""
        moves, is_held = self._moves(params, masks)
        n_open = len(moves) - _rank(moves[:, is_held])
        return Layout(params, self.constraints, masks).size - n_open

    def unidentified(self, params: Params, masks: Params) -> Array:
        """Over the entries end to end: those that such a change of basis would move."""
        moves, is_held = self._moves(params, masks)
        n_barred = _rank(barred := moves[:, is_held])
        return np.array([_rank(np.column_stack([barred, own])) > n_barred for own in moves.T])

    def _moves(self, params: Params, masks: Params) -> tuple[Array, Array]:
        """The `symmetries` as a matrix (directions, entries), and which entries are held."""
        is_held = np.concatenate(
            [np.resize(masks.get(n, False), v.size) for n, v in params.items()]
        )
        lines = [
            np.concatenate([d[name] for name in params], None) for d in self.symmetries(params)
        ]
        return np.reshape(lines, (-1, len(is_held))), is_held


def _rank(matrix: Array) -> int:
    """Whatever the scales of its rows and columns."""
    for axis in 0, 1:
        matrix = matrix / (abs(matrix).max(axis=axis, keepdims=True, initial=0.0) + 1e-300)
    return int(np.linalg.matrix_rank(matrix, tol=1e-9)) if matrix.size else 0


class Restriction(NamedTuple):
    """Entries that a fit holds beside the user's, and how a start gets them."""

    masks: Params
    impose: Callable[[Params], Params]


UNRESTRICTED = Restriction({}, dict)


def best_of_starts(
    model: Any,
    data: Any,
    given: Params,
    held: Restriction,
    n_starts: int | None,
    settings: Settings,
    rng: np.random.Generator,
) -> Result:
    """The best guess and then random starts, or only `given` if that is complete.

    It gives up if the first two both collapse. Without `n_starts`, it also stops once the model
    finds its maximum plain.
    """
    unit = data.source.unit_weight
    settings = replace(settings, tol=settings.tol * min(unit, 1.0))
    stepper = model.stepper(held.masks, settings.accelerate, data)
    contest = Contest(stepper, data, unit)
    with contest.keeping_best():
        for i in range(1 if given.keys() == model.shapes.keys() else n_starts or _AUTO_STARTS):
            start = checked(model, held.impose(model.start_with(given, data, rng if i else None)))
            contest.challenge(project(stepper, start) if settings.max_iter else start, settings)
            if i and contest.degeneracies(contest.leader()):
                break  # the cause then lies in the data, not in the starts
            if n_starts is None and model.is_plain(contest.runs) and contest.best().n_best > i:
                break
        return with_all_passes(contest.best(), stepper)
