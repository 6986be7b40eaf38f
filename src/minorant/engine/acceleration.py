"""Anderson extrapolation of the EM map, in the free coordinates of the parameters."""

import numpy as np

from minorant.engine.model import layout
from minorant.engine.point import Evaluator, Point
from minorant.params.layout import UNDECLARED, Layout

_MEMORY = 8


class Accelerator:
    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self._layout: Layout | None = None
        self._history: list[tuple[np.ndarray, np.ndarray]] = []
        self._radius = 4.0
        self._calls = 0

    def leap(self, here: Point) -> Point | None:
        """A point beyond the EM step that is no worse than `here`; None asks for the plain step."""
        self._calls += 1
        if self._calls < 4:
            return None
        image = here.image
        try:
            with np.errstate(all="raise", under="ignore"):
                self._layout = self._layout or layout(self._evaluator.model, here.params, True)
                x, fx = self._layout.to_free(here.params), self._layout.to_free(image)
                self._history = [*self._history[-_MEMORY:], (fx - x, fx)]
                if len(self._history) < 2:
                    return None
                steps, images = np.diff(np.array(self._history), axis=0).transpose(1, 2, 0)
                extra = -images @ np.linalg.lstsq(steps, fx - x, rcond=1e-10)[0]
                if extra @ (fx - x) < 0:
                    extra = -extra
                length = np.linalg.norm(extra) / np.linalg.norm(fx - x)
                free = fx + extra * min(1, self._radius / length)
                trial = self._layout.from_free(free)
        except (ArithmeticError, ValueError):
            self._layout, self._history = None, []
            return None
        # An undeclared weight may go negative with no error in the model, and EM goes on from
        # there to a wrong answer. Only plain steps may take such an entry across 0 or 1.
        for path, span in self._layout.slices.items():
            if self._layout.constraints[path] is UNDECLARED:
                before, after = fx[span], free[span]
                if ((before * after < 0) | ((before - 1) * (after - 1) < 0)).any():
                    self._radius = min(length, self._radius) / 2
                    return None
        point = self._evaluator.attempt(trial)
        if point is None or point.objective < here.objective:
            self._radius = max(min(length, self._radius) / 4, 1.0)
            return None
        if length > self._radius:
            self._radius *= 2
        return point
