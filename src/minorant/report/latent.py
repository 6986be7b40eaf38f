"""Plots of the models with a continuous latent variable."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minorant.params.trees import Array
from minorant.report.canvas import INK, add_legend, axes, colour, label_axes
from minorant.report.plots import MAX_POINTS, draw_profile

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_COLUMNS = 40


def plot_loadings(loadings: Array, columns: Sequence[str], ax: "Axes | None") -> "Axes":
    """Standardised `loadings` (d, q). Of many columns, those that the factors explain best."""
    shown = np.sort(np.argsort(-(loadings**2).sum(axis=1))[:_MAX_COLUMNS])
    factors = [f"factor {k}" for k in range(loadings.shape[1])]
    unit = "loading, in units of the column's sd"
    draw_profile(ax := axes(ax), [columns[j] for j in shown], factors, loadings[shown].T, unit)
    return ax


def plot_signal(
    cells: Array,
    mean: Array,
    sd: Array,
    column: str,
    ax: "Axes | None",
    along: tuple[str, Array] | None = None,
) -> "Axes":
    """One column (T,) with its smoothed signal, thinned if it is long.

    `along` is the name and values of its time, if it has one.
    """
    ax, shown = axes(ax), slice(None, None, -(-len(cells) // MAX_POINTS))
    time, steps = along or ("row", np.arange(len(cells)))
    steps, cells, mean, reach = steps[shown], cells[shown], mean[shown], 1.96 * sd[shown]
    styles: dict[str, dict[str, Any]] = {
        "data": {"color": INK, "marker": ".", "linestyle": "none", "markersize": 4},
        "smoothed": {"color": colour(0)},
        "95% band": {"color": colour(0), "alpha": 0.2, "linewidth": 8},
    }
    ax.fill_between(steps, mean - reach, mean + reach, color=colour(0), alpha=0.2, linewidth=0)
    ax.plot(steps, cells, **styles["data"])
    ax.plot(steps, mean, **styles["smoothed"])
    label_axes(ax, time, column)
    add_legend(ax, list(styles.items()))
    return ax
