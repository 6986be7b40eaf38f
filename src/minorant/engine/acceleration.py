"""Leaps along the directions in which EM is slow. docs/acceleration.md explains the method.

Near x, the EM step r(x) = M(x) − x changes as r(x + s) ≈ r(x) − Hs. Along an eigenvector of H,
one step covers the share μ (the eigenvalue) of the way to the fixed point, so the *stride* that
covers it all is 1/μ steps. The last few passes show H on the subspace that they span.
"""

import math
from collections import deque
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeev, dgesv

from minorant.engine.model import constraints, held
from minorant.engine.point import Evaluator, Point
from minorant.engine.stopping import rounding
from minorant.params.flat import Flat
from minorant.params.trees import Array, Params

# Leaps begin once each of several plain steps gains nearly as much as the one before. Gains that
# rise quickly show that EM is leaving a poor start by itself, so it gets some time to do so.
_FAST_RATE, _RISING_RATE, _SLOW_STEPS, _PATIENCE = 0.7, 1.1, 3, 25
_NEAR_END = 25  # a run that plain EM will end within this many steps is left alone

_MEMORY = 8  # secants kept
_RIDGE = 5e-4  # on the newest secant; it doubles with each pass
_FADE = 0.85  # what is left of an entry's scale after one more pass
_LEAST_SCALE = 1e-12  # relative to the entry, so that its rounding errors get no weight
_FIRST_HORIZON, _LEAST_HORIZON = 16.0, 4.0  # the horizon is a soft limit on strides
_WIDEN, _NARROW = 1.5, 3.0
_TRIALS = 3  # before a plain step is taken instead
_LONGEST_REST = 64  # plain steps, after all trials have failed many times running


class Leap(NamedTuple):
    point: Point
    slowest: float  # the longest stride that EM's slow directions may need


class Accelerator:
    """The leaps of one run. If `wary`, they land only on parameters that an M-step returned."""

    def __init__(self, evaluator: Evaluator, tol: float, wary: bool = False) -> None:
        self._evaluator, self._tol, self.wary = evaluator, tol, wary
        self._plain_path: deque[Params] = deque(maxlen=_MEMORY + 1)
        self._objective = self._gain = math.nan
        self._plain_steps = self._slow_steps = 0
        self._secants: Secants | None = None
        self._landed: Point | None = None
        self._horizon, self._longest_stride = _FIRST_HORIZON, 1.0
        self._rest = self._next_rest = 0

    def leap(self, here: Point) -> Leap | None:
        """A leap to a point that is no worse than `here`; None asks for the plain step."""
        if self._secants is None and not self._is_slow(here):
            return None
        if self._rest:
            self._rest -= 1
            return None
        image = here.image
        with np.errstate(all="ignore"):
            try:
                if self._secants is None:
                    model = self._evaluator.model
                    flat = Flat(image, constraints(model), held(model))
                    self._secants = Secants(flat, [*self._plain_path, image])
                elif here is not self._landed:
                    self._secants.add(here.params, image)
                leap = self._search(self._secants, here.objective)
            except ValueError:  # an M-step changed a shape, or the secants are degenerate
                leap = None
                self._sleep()
        if leap is None:
            self._rest = self._next_rest
            self._next_rest = min(2 * self._rest + 1, _LONGEST_REST)
        elif leap.point.objective - here.objective > rounding(here.objective, floor=0):
            self._next_rest = 0
        self._landed = leap.point if leap else None
        return leap

    def _is_slow(self, here: Point) -> bool:
        """Whether plain gains fall too slowly. An easy run pays for nothing but this."""
        self._plain_path.append(here.params)
        gain, before = here.objective - self._objective, self._gain
        self._objective, self._gain = here.objective, gain
        rate = gain / before if before > 0 else 0.0
        self._plain_steps += 1
        if rate < _FAST_RATE or (rate > _RISING_RATE and self._plain_steps < _PATIENCE):
            self._slow_steps = 0
            return False
        self._slow_steps += 1
        nearly_done = rate < 1 and gain * rate**_NEAR_END < (1 - rate) * self._tol
        done = gain <= rounding(here.objective, floor=0)
        return self._slow_steps >= _SLOW_STEPS and not (nearly_done or done)

    def _sleep(self) -> None:
        self._secants, self._slow_steps = None, 0
        self._plain_path.clear()

    def _search(self, secants: "Secants", to_beat: float) -> Leap | None:
        """A trial that falls short is still a secant, and the next trial starts from it."""
        horizon = self._horizon
        for _ in range(_TRIALS):
            # Oversteps would let rounding errors grow across constraints that nobody declared.
            shift, least_share = secants.extrapolate(horizon, secants.flat.is_declared)
            if (1 - min(least_share, 1)) ** 2 < _FAST_RATE:  # no direction is slow after all
                self._sleep()
                break
            point = self._attempt(secants, shift)
            if point is not None:
                secants.add(point.params, point.image)
                if point.objective >= to_beat:
                    stride = 1 / (least_share + 1 / horizon)
                    if stride > self._horizon / 2:
                        self._horizon *= _WIDEN
                    self._longest_stride = max(self._longest_stride, stride)
                    return Leap(point, max(self._longest_stride, 1 / (least_share + 1e-300)))
            self._horizon = max(self._horizon / _NARROW, _LEAST_HORIZON)
            horizon = self._horizon / _NARROW  # mostly to mend the fast directions
        return None

    def _attempt(self, secants: "Secants", shift: Array) -> Point | None:
        vector, doubtful = secants.flat.move(secants.image, shift, self._horizon * secants.step)
        params = secants.flat.tree(vector)
        point = None if params is None else self._evaluator.attempt(params)
        if point is not None and (doubtful or self.wary):
            # Off a hidden constraint the objective means nothing. An M-step leads back onto it.
            return self._evaluator.attempt(point.image)
        return point


class Secants:
    """A linear model of the EM step around the latest pass, begun on a path of plain steps."""

    def __init__(self, flat: Flat, path: list[Params]) -> None:
        self.flat = flat
        self._point, self.image = flat.vector(path[0]), flat.vector(path[1])
        self._ridges = _ridges(min(_MEMORY, len(self._point)))
        # Row 0 is r at the latest pass. Then comes a ring of pairs: the move in x from one pass
        # to the next, and the change in r.
        self._rows = np.zeros((1 + 2 * len(self._ridges), len(self._point)))
        self.step = self._rows[0] = self.image - self._point
        self._scale = abs(self.step)  # of each entry's recent steps: it removes the units
        self._added = 0
        for params, image in pairwise(path[1:]):
            self.add(params, image)

    def add(self, params: Params, image: Params) -> None:
        """Take in a pass at `params`, whose M-step gave `image`."""
        point, self.image = self.flat.vector(params), self.flat.vector(image)
        step, rows = self.image - point, self._rows
        row = 1 + 2 * (self._added % len(self._ridges))
        rows[row], rows[row + 1], rows[0] = point - self._point, step - rows[0], step
        self._scale = _FADE * self._scale + abs(step)
        self._point, self.step, self._added = point, step, self._added + 1

    def extrapolate(self, horizon: float, overstep: bool) -> tuple[Array, float]:
        """The shift from `image` to a trial point, and the least |μ|.

        Each eigenvector of the projected H gets the stride 1 / (|μ| + 1/horizon). Taking |μ| leads
        away from a saddle (μ < 0), where Newton's method would lead into it. From there the trial
        takes the EM step that the model predicts, or with `overstep` twice that, which is the most
        that is stable for all μ ≤ 1.
        """
        rows = self._rows[: 1 + 2 * self._added]
        step, moves, changes = rows[0], rows[1::2], rows[2::2]
        scale = self._scale + _LEAST_SCALE * abs(self._point) + 1e-300
        products = (moves / scale / scale).dot(rows.T)
        ridge = self._ridges[(self._added - 1) % len(self._ridges), : len(moves), : len(moves)]
        # In the basis of the moves: r in the first column, and −H in the others.
        *_, projected, singular = dgesv(products[:, 1::2] * ridge, products[:, ::2])
        if singular or not math.isfinite(projected.sum()):
            raise ValueError("the secants are degenerate")
        # A complex pair has one |μ|, so LAPACK's real basis of their plane serves.
        real, imaginary, _, modes, _ = dgeev(projected[:, 1:], compute_vl=False)
        shares = np.hypot(real, imaginary)
        weights = modes.dot(dgesv(modes, projected[:, 0])[2] / (shares + 1 / horizon))
        move, change = weights.dot(moves), weights.dot(changes)
        return move + (step + 2 * change if overstep else change), min(shares.tolist())


@cache
def _ridges(memory: int) -> Array:
    """Factors on the Gram matrix that make old secants count less, for each place of the newest."""
    ages = (np.arange(memory)[:, None] - np.arange(memory)) % memory
    return 1 + _RIDGE * 2.0 ** ages[:, None, :] * np.eye(memory)
