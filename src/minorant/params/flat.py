"""A whole tree of parameters as one vector of its own entries, for extrapolation.

Unlike the charts of a `Layout`, these coordinates keep a maximum on the boundary at a finite
distance. And an affine combination of M-steps keeps every linear constraint that the M-step
keeps, declared or not: sums of 1, symmetry, ties and fixed entries.
"""

from itertools import accumulate, pairwise

import numpy as np

from minorant.params.constraints import TOLERANCE, Constraint, Simplex
from minorant.params.layout import UNDECLARED, constraints_of
from minorant.params.trees import Array, Params, from_leaves, leaf_at, leaves

_REACH = 0.9  # the share of its distance from a bound that an entry may cover in one move


class Flat:
    """The entries of trees shaped like `at`, end to end, and the bounds on each.

    A model may run without complaint on a negative weight, and EM goes on from there to a wrong
    answer. So an undeclared leaf with no entry below 0, or none outside [0, 1], is presumed to
    have those bounds until an M-step crosses them.
    """

    def __init__(self, at: Params, declared: Params, held: Params) -> None:
        values, constraints = leaves(at), constraints_of(at, declared)
        ends = list(accumulate((np.size(value) for value in values.values()), initial=0))
        self._leaves = [
            (path, slice(*span), np.shape(value), constraints[path])
            for (path, value), span in zip(values.items(), pairwise(ends), strict=True)
        ]
        # Straightening would round the entries that are held.
        self._frames = constraints | dict.fromkeys(leaves(held), UNDECLARED)
        self._lower, self._upper = np.empty((2, ends[-1]))
        self.is_declared = all(found is not UNDECLARED for found in constraints.values())
        for path, span, _, constraint in self._leaves:
            self._lower[span], self._upper[span] = _bounds(values[path], constraint)

    def vector(self, params: Params) -> Array:
        """The entries of `params`, each leaf straightened by its constraint."""
        parts = [frame.straightened(leaf_at(params, path)) for path, frame in self._frames.items()]
        return np.concatenate(parts, axis=None, dtype=float)

    def tree(self, vector: Array) -> Params | None:
        """The inverse of `vector`, put back onto curved constraints; None if too far from one."""
        try:
            # [()] turns an array with no axes back into a number.
            return from_leaves(
                {
                    path: constraint.nearest(
                        self._frames[path].unstraightened(vector[span].reshape(shape))
                    )[()]
                    for path, span, shape, constraint in self._leaves
                }
            )
        except ValueError:
            return None

    def move(self, image: Array, shift: Array, drift: Array) -> tuple[Array, bool]:
        """`image + shift` within the bounds, and whether that may have broken a hidden sum.

        `image` comes from an M-step. An entry that `shift` takes too near a bound moves by `drift`
        instead, which is what EM itself would do with it: EM cannot free a variance that was sent
        to 0 by mistake.
        """
        least, most = _REACH * (self._lower - image), _REACH * (self._upper - image)
        allowed, too_far = shift.copy(), (shift < least) | (shift > most)
        if strays := too_far.any():
            allowed[too_far] = np.minimum(np.maximum(drift, least), most)[too_far]
        doubtful = False
        for _, span, shape, constraint in self._leaves:
            if isinstance(constraint, Simplex):
                allowed[span] = _balanced(allowed[span].reshape(shape)).ravel()
            elif strays and constraint is UNDECLARED and too_far[span].any():
                bounds = _bounds(image[span], constraint)
                if bounds[0] < self._lower[span.start] or bounds[1] > self._upper[span.start]:
                    self._lower[span], self._upper[span] = bounds
                    return self.move(image, shift, drift)
                change = abs(allowed[span] - shift[span]).max()
                doubtful |= change > np.spacing(image[span].max())
        return image + allowed, doubtful


def _bounds(value: Array, constraint: Constraint) -> tuple[float, float]:
    if isinstance(constraint, Simplex):
        return 0.0, np.inf  # the sum bounds each entry from above
    if constraint is not UNDECLARED or not np.min(value, initial=0) >= 0:
        return constraint.unstructured.lower, constraint.unstructured.upper
    return 0.0, 1.0 if np.max(value, initial=0) <= 1 + TOLERANCE else np.inf


def _balanced(shifts: Array) -> Array:
    """`shifts`, with the rises in each row scaled to the total of its falls."""
    rises, falls = np.maximum(shifts, 0), np.minimum(shifts, 0)
    shares = rises / (rises.sum(axis=-1, keepdims=True) + 1e-300)
    return falls - shares * falls.sum(axis=-1, keepdims=True)
