"""A whole tree of parameters as one unconstrained vector."""

from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from minorant.params.constraints import Constraint, Real
from minorant.params.trees import Array, Params, Path, from_leaves, leaf_at, leaves, name_of

UNDECLARED = Real()


def constraints_of(params: Params, declared: Params) -> dict[Path, Constraint]:
    """The constraint on each leaf of `params`."""
    known, given = leaves(params), leaves(declared)
    _require_known("constraints", given, known)
    for path, constraint in given.items():
        if not isinstance(constraint, Constraint):
            raise TypeError(
                f"the constraint on {name_of(path)!r} must be an object such as "
                f"minorant.Positive(), not {constraint!r}"
            )
    return {path: given.get(path, UNDECLARED) for path in known}


def first_violation(params: Params, declared: Params) -> str | None:
    """The first declared constraint that `params` breaks, in words."""
    values = leaves(params)
    for path, constraint in constraints_of(params, declared).items():
        if violation := constraint.violation(np.asarray(values[path], dtype=float)):
            return f"{name_of(path)!r} {violation}"
    return None


def masks_of(
    fixed: str | Iterable[Any] | Params | None, params: Params, synonyms: Params | None = None
) -> Params:
    """`fixed=` as users give it, turned into a tree of boolean arrays shaped like the leaves.

    A name stands for every leaf with that key on its path. `synonyms` gives keys second names.
    """
    known = leaves(params)
    spellings = {(*p[:-1], (synonyms or {}).get(p[-1], p[-1])): p for p in known}
    spellings |= {path: path for path in known}
    given: dict[Path, Any] = {}
    if isinstance(fixed, Mapping):
        given = leaves(fixed)
    elif fixed is not None:
        for name in [fixed] if isinstance(fixed, str) else fixed:
            paths = [path for path in spellings if name in path or name == name_of(path)]
            given |= dict.fromkeys(paths or [(name,)], True)
    given = {spellings.get(path, path): mask for path, mask in given.items()}
    _require_known("fixed", given, known)
    masks = {}
    for path, mask in given.items():
        mask, shape = np.asarray(mask), np.shape(known[path])
        if mask.dtype != bool or mask.shape != shape[: mask.ndim]:
            raise ValueError(
                f"fixed[{name_of(path)!r}] must be a boolean mask of shape {shape}, not "
                f"{mask.dtype} of shape {mask.shape}; the fixed values come from start"
            )
        trailing = tuple(range(mask.ndim, len(shape)))
        masks[path] = np.broadcast_to(np.expand_dims(mask, trailing), shape)
    return from_leaves(masks)


def _require_known(option: str, given: Iterable[Path], known: Mapping[Path, Any]) -> None:
    for path in given:
        if path not in known:
            names = ", ".join(name_of(path) for path in known)
            raise ValueError(f"{option} names {name_of(path)!r}, but the parameters are: {names}")


class Layout:
    """The charts of all leaves around the parameters `at`, end to end.

    Entries marked in the tree of masks `held` keep their value and get no coordinate. So do, with
    `hold_boundary`, entries on the boundary of their set, whose coordinate would be infinite.
    """

    def __init__(
        self, at: Params, declared: Params, held: Params, hold_boundary: bool = False
    ) -> None:
        self.constraints = constraints_of(at, declared)
        masks = leaves(held)
        self.charts = {}
        for path, leaf in leaves(at).items():
            value, constraint = np.asarray(leaf, dtype=float), self.constraints[path]
            mask = masks.get(path, np.zeros(value.shape, dtype=bool))
            if hold_boundary:
                mask = mask | constraint.on_boundary(value)
            self.charts[path] = constraint.chart(value, np.asarray(mask))
        ends = list(accumulate((chart.size for chart in self.charts.values()), initial=0))
        self.slices = {
            path: slice(*span) for path, span in zip(self.charts, pairwise(ends), strict=True)
        }
        self.size = ends[-1]

    def to_free(self, params: Params) -> Array:
        """The (size,) coordinates of `params`."""
        return np.concatenate(
            [
                chart.to_free(np.asarray(leaf_at(params, path), dtype=float))
                for path, chart in self.charts.items()
            ]
        )

    def from_free(self, free: Array) -> Params:
        """The parameters at those coordinates."""
        # [()] turns an array with no axes back into a number.
        return from_leaves(
            {p: chart.from_free(free[self.slices[p]])[()] for p, chart in self.charts.items()}
        )

    def pull_back(self, free: Array, gradient: Params) -> Array:
        """Turn a gradient shaped like the parameters into one in the free vector."""
        return np.concatenate(
            [
                chart.pull_back(
                    free[self.slices[path]], np.asarray(leaf_at(gradient, path), dtype=float)
                )
                for path, chart in self.charts.items()
            ]
        )
