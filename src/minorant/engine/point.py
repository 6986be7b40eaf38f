"""Evaluating a model: every pass over the data that a fit makes is made and counted here."""

import math
from contextlib import nullcontext
from typing import Any

import numpy as np

from minorant.engine.model import Model, log_prior, m_step, project
from minorant.params.errors import raising_warnings
from minorant.params.trees import Params, first_not_finite, tree_map

_MAX_HALVINGS = 30


class Point:
    """Parameters, with the results of the E-step at them."""

    def __init__(self, model: Model, params: Params, data: Any) -> None:
        self._model, self.params = model, params
        self._image: Params | None = None
        returned = model.e_step(params, data)
        if not isinstance(returned, tuple | list) or len(returned) != 2 or np.ndim(returned[1]):
            raise TypeError("e_step must return (stats, loglik), with one number as loglik")
        self.stats, self.loglik = returned[0], float(returned[1])
        self.objective = self.loglik + log_prior(model, params)

    @property
    def image(self) -> Params:
        """Where the M-step goes from here."""
        if self._image is None:
            image = m_step(self._model, self.params, self.stats)
            if not isinstance(image, dict) or image.keys() != self.params.keys():
                found = list(image) if isinstance(image, dict) else type(image).__name__
                raise TypeError(f"m_step must return a dict of {list(self.params)}, not {found}")
            self._image = image
        return self._image


class Evaluator:
    """A model on its data, with a count of the passes made."""

    def __init__(self, model: Model, data: Any) -> None:
        self.model, self.data = model, data
        self.n_passes = 0

    def at(self, params: Params) -> Point:
        """One pass."""
        self.n_passes += 1
        return Point(self.model, params, self.data)

    def step_from(self, here: Point) -> Point:
        """The M-step, halved for as long as the model finds that it overshot."""
        there, halve = self.at(here.image), getattr(self.model, "halve_step", None)
        for _ in range(_MAX_HALVINGS):
            shorter = halve and halve(here.params, here.stats, there.params, there.stats)
            if shorter is None:
                break
            there = self.at(shorter)
        return there

    def attempt(self, params: Params) -> Point | None:
        """The point at `params` that EM did not produce; None if either step fails or warns."""
        strictness = nullcontext() if hasattr(self.model, "project") else raising_warnings()
        try:
            with np.errstate(all="raise", under="ignore"), strictness:
                point = self.at(project(self.model, params))
                usable = math.isfinite(point.objective) and not first_not_finite(point.image)
        except Exception:
            return None
        return point if usable else None

    def noise(self, point: Point) -> float:
        """How far the objective moves when only the last bits of the parameters do."""
        rng = np.random.default_rng(0)

        def nudge(leaf: Any) -> Any:
            return leaf + np.spacing(leaf) * rng.integers(-2, 3, np.shape(leaf), dtype=np.int8)

        nearby = [self.attempt(tree_map(nudge, point.params)) for _ in range(4)]
        return max((abs(near.objective - point.objective) for near in nearby if near), default=0.0)
