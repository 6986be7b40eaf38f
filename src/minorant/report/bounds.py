"""The picture behind EM: the log-likelihood, and the bounds under it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from minorant.engine.bounds import named_q
from minorant.engine.decomposition import JointTable
from minorant.engine.fit import bind_at
from minorant.engine.model import constraints
from minorant.engine.moves import is_symmetric
from minorant.engine.stationarity import safely
from minorant.params.constraints import Constraint, Simplex
from minorant.params.layout import constraints_of
from minorant.params.trees import Array, Params, Path, from_leaves, leaves, name_of
from minorant.report.canvas import axes, colour

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STYLES: dict[str, dict[str, Any]] = {
    "posterior": {"color": colour(0), "linestyle": "--"},
    "prior": {"color": colour(1), "linestyle": ":"},
}
_POINTS = 201


def plot_bounds(
    model: Any,
    data: Any,
    params: Params | None = None,
    entry: str | None = None,
    values: Any = None,
    *,
    sample_weight: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot the log-likelihood along one entry, over the bounds that are made at `params`.

    The bound from the prior appears if the model has `log_latent`. Markers show the bounds' peaks.

    Parameters
    ----------
    model, data, params, sample_weight : as in `decompose`.
    entry : such as "theta" or "means[0, 1]"; by default the first. The others stay as they are,
        except that probabilities keep their sum and matrices their symmetry.
    values : the values of the entry to plot; by default, a range that shows the bounds' peaks.
    ax : the matplotlib axes to draw on; by default, those of a new figure.
    """
    model, data, params = bind_at(model, data, params, sample_weight)
    path, index = _find(params, entry)
    constraint = constraints_of(params, constraints(model))[path]
    here = JointTable(model, params, data, "plot_bounds")
    names = ["posterior", "prior"] if getattr(model, "log_latent", None) else ["posterior"]
    qs = {name: named_q(model, data, name, params) for name in names}

    def curve(name: str) -> Callable[[float], float]:
        def bound(at: Params) -> float:
            table = JointTable(model, at, data, "plot_bounds")
            return table.decompose(qs[name]).bound if name in qs else table.loglik

        return lambda x: safely(bound, _with_entry(params, path, index, x, constraint))

    current = float(np.asarray(leaves(params)[path])[index])
    gap = max(here.decompose(q).kl for q in qs.values())
    floor = here.loglik - (1.5 * gap + 4 if np.isfinite(gap) else 4)
    if is_automatic := values is None:
        ends = [_end(curve("posterior"), current, side, floor, constraint) for side in (-1, 1)]
        values = np.union1d(np.linspace(ends[0], ends[1], _POINTS), [current])
    xs = np.asarray(values, dtype=float)
    if xs.ndim != 1 or len(xs) < 2:
        raise ValueError(f"values must be a list of two or more numbers, not shape {xs.shape}")

    ax = axes(ax)
    logliks = np.array([*map(curve("loglik"), xs)])
    ax.plot(xs, logliks, color="black", label="log-likelihood")
    for name in qs:
        _draw_bound(ax, xs, np.array([*map(curve(name), xs)]), name)
    ax.plot(current, here.loglik, "o", color="black", label="current value")
    if is_automatic:
        top = np.nanmax(logliks)
        ax.set_ylim(floor, top + 0.08 * (top - floor))
    ax.set_xlabel(name_of(path, index), parse_math=False)
    ax.set_ylabel("log-likelihood")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _draw_bound(ax: "Axes", xs: Array, bounds: Array, name: str) -> None:
    peak = np.argmax(np.nan_to_num(bounds, nan=-np.inf))
    label = f"bound from the {name}"
    ax.plot(xs, bounds, marker="^", markevery=[peak], label=label, **_STYLES[name])


def _find(params: Params, entry: str | None) -> tuple[Path, tuple[int, ...]]:
    values = leaves(params)
    for path, leaf in values.items():
        for index in np.ndindex(np.shape(leaf)):
            if entry is None or name_of(path, index).replace(" ", "") == entry.replace(" ", ""):
                return path, index
    examples = ", ".join(name_of(path, (0,) * np.ndim(leaf)) for path, leaf in values.items())
    raise ValueError(f"entry must name one number, such as {examples}; {entry!r} does not")


def _with_entry(
    params: Params, path: Path, index: tuple[int, ...], x: float, constraint: Constraint
) -> Params:
    values = leaves(params)
    leaf = np.array(values[path], dtype=float)
    if isinstance(constraint, Simplex):
        row = leaf[index[:-1]]
        row[index[-1]] = 0.0
        row[:] = (1 - x) * (row / row.sum() if row.any() else 1 / max(len(row) - 1, 1))
    elif is_symmetric(leaf):
        leaf[(*index[:-2], index[-1], index[-2])] = x
    leaf[index] = x
    return from_leaves(values | {path: leaf[()]})


def _end(
    bound: Callable[[float], float], start: float, side: int, floor: float, constraint: Constraint
) -> float:
    """Half as far again as where the bound falls to `floor`, but within the constraint."""
    limit = constraint.upper if side > 0 else constraint.lower
    room, step = 0.98 * abs(limit - start), 1e-9 * (abs(start) or 1.0)
    for _ in range(200):
        if not (step < room and bound(start + side * step) > floor):
            return start + side * min(1.5 * step, room)
        step *= 1.25
    return start + side * min(abs(start) or 1.0, room)  # the bound is flat
