"""Plots of the models with a continuous latent variable."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minorant.params.trees import Array
from minorant.report.canvas import INK, add_legend, axes, colour, label_axes, look, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_COLUMNS, _MAX_STEPS = 40, 4000


def plot_loadings(loadings: Array, columns: Sequence[str], ax: "Axes | None") -> "Axes":
    """Standardised `loadings` (d, q). Of many columns, those that the factors explain best."""
    ax = axes(ax)
    shown = np.sort(np.argsort(-(loadings**2).sum(axis=1))[:_MAX_COLUMNS])
    styles: list[dict[str, Any]] = [
        look(k) | {"linestyle": "none"} for k in range(loadings.shape[1])
    ]
    for values, style in zip(loadings[shown].T, styles, strict=True):
        ax.plot(values, range(len(shown)), **style)
    ax.axvline(0, color=INK, linewidth=0.8)
    ax.grid(axis="y", alpha=0.3)
    ax.set_yticks(range(len(shown)), [short(columns[j]) for j in shown], parse_math=False)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    label_axes(ax, "loading, in units of the column's sd", "")
    add_legend(ax, [(f"factor {k}", style) for k, style in enumerate(styles)])
    return ax


def plot_signal(cells: Array, mean: Array, sd: Array, column: str, ax: "Axes | None") -> "Axes":
    """One column (T,) with its smoothed signal, thinned if it is long."""
    ax, steps = axes(ax), np.arange(0, len(cells), -(-len(cells) // _MAX_STEPS))
    cells, mean, reach = cells[steps], mean[steps], 1.96 * sd[steps]
    styles: dict[str, dict[str, Any]] = {
        "data": {"color": INK, "marker": ".", "linestyle": "none", "markersize": 4},
        "smoothed": {"color": colour(0)},
        "95% band": {"color": colour(0), "alpha": 0.2, "linewidth": 8},
    }
    ax.fill_between(steps, mean - reach, mean + reach, color=colour(0), alpha=0.2, linewidth=0)
    ax.plot(steps, cells, **styles["data"])
    ax.plot(steps, mean, **styles["smoothed"])
    label_axes(ax, "row", column)
    add_legend(ax, list(styles.items()))
    return ax
