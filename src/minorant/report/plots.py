"""Plots of a fit, from arrays. `classes` are the K names for the legend."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minorant.engine.result import Trace
from minorant.params.trees import Array
from minorant.report.canvas import INK, PALE, add_legend, colour, label_axes, look, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_POINTS = 4000
LEAST_CLIMB = 0.01  # of log-likelihood; a trace with less is flat
_FEW = 60  # points, up to which each gets a marker on a line


class Histogram(NamedTuple):
    edges: Array  # (m + 1,)
    heights: Array  # (m,), on the scale of a density


class Surface(NamedTuple):
    """A class's log-density `z` on a mesh, and the two rising `levels` to outline."""

    x: Array
    y: Array
    z: Array
    levels: Array


class Points(NamedTuple):
    x: Array
    y: Array
    classes: Array  # of each point


def histogram_of(cells: Array, weights: Array | None, is_discrete: bool) -> Histogram | None:
    """Bins that hold equally many of the values that rounding allows. Far outliers are left out."""
    sample = cells[:: max(len(cells) // 100_000, 1)]
    if not len(sample := sample[np.isfinite(sample)].astype(float)):
        return None
    low, first, third, high = np.quantile(sample, [0.001, 0.25, 0.75, 0.999], method="nearest")
    distinct = np.unique(sample)
    step = np.diff(distinct).min() if len(distinct) > 1 and not is_discrete else 1.0
    width = min((third - first or high - low) * len(sample) ** (-1 / 3), (high - low) / 20)
    width = step * max(round(max(width, (high - low) / 150) / step), 1)
    if is_discrete and high - low <= _FEW:
        width = 1.0
    count = int((high - low + step / 2) // width) + 1
    span = low - step / 2, low - step / 2 + count * width
    totals, edges = np.histogram(cells, count, span, weights=weights)
    seen = ~np.isnan(cells)
    return Histogram(edges, totals / width / (seen.sum() if weights is None else weights @ seen))


def draw_density(
    ax: "Axes",
    column: str,
    classes: Sequence[str],
    x: Array,
    densities: Array,
    histogram: Histogram | None,
    is_discrete: bool,
) -> None:
    """`densities` (K, m) at `x` include the classes' weights."""
    if histogram:
        ax.stairs(histogram.heights, histogram.edges, fill=True, color=PALE)
    every = 1 if is_discrete and len(x) <= _FEW else 0
    for k, curve in enumerate(densities):
        marked = every or [int(curve.argmax())]
        ax.plot(x, curve, linewidth=1.6, markersize=4.5, markevery=marked, **look(k))
        ax.fill_between(x, curve, color=colour(k), alpha=0.1, linewidth=0)
    total: dict[str, Any] = {"color": INK, "linewidth": 1, "linestyle": "--"}
    ax.plot(x, densities.sum(axis=0), **total)
    if histogram:  # a spike may leave the plot, so that the data still shows
        ax.set_ylim(top=min(ax.get_ylim()[1], 2 * histogram.heights.max()))
    ax.set_ylim(bottom=0)
    if is_discrete:
        ax.locator_params("x", integer=True)
    label_axes(ax, column, "probability" if is_discrete else "density")
    data = [("data", {"color": PALE, "linewidth": 8})] if histogram else []
    add_legend(ax, [*_entries(classes), ("all", total), *data])


def draw_ellipses(
    ax: "Axes",
    columns: Sequence[str],
    classes: Sequence[str],
    surfaces: Sequence[Surface],
    points: Points | None,
) -> None:
    if points:
        _scatter(ax, points, len(classes))
    limits, ax.use_sticky_edges = ax.dataLim.frozen(), False
    for k, (x, y, z, levels) in enumerate(surfaces):
        ax.contourf(x, y, z, [*levels, np.inf], colors=[(colour(k), 0.07), (colour(k), 0.16)])
        ax.contour(x, y, z, levels, colors=colour(k), linewidths=[1, 1.6], linestyles=["--", "-"])
    ax.dataLim.set(limits)  # the meshes reach far beyond the outlines
    for x, y, z, levels in surfaces:
        ax.update_datalim(np.column_stack([x[z >= levels[0]], y[z >= levels[0]]]))
    ax.autoscale_view()
    label_axes(ax, *columns)
    outlines = [("50%", "-"), ("95%", "--")]
    keys = [(text, {"color": INK, "linewidth": 1, "linestyle": dash}) for text, dash in outlines]
    add_legend(ax, [*_entries(classes, linestyle=""), *keys])


def draw_curves(
    ax: "Axes",
    columns: Sequence[str],
    classes: Sequence[str],
    x: Array,
    curves: Array,
    points: Points,
    levels: Sequence[Any] | None,
) -> None:
    """`curves` (K, m) are the classes' mean responses at `x`."""
    _scatter(ax, points, len(classes))
    for k, curve in enumerate(curves):
        ax.plot(x, curve, color=colour(k), linewidth=1.8)
    _name_levels(ax.xaxis, levels)
    label_axes(ax, *columns)
    add_legend(ax, _entries(classes))


def draw_profile(
    ax: "Axes", rows: Sequence[str], classes: Sequence[str], values: Array, unit: str
) -> None:
    """`values` (K, rows) are distances from 0 in some `unit`, unless that is "probability"."""
    places = np.arange(len(rows))
    ax.hlines(places, values.min(axis=0), values.max(axis=0), color=PALE, linewidth=2, zorder=1)
    nudges = np.linspace(-1, 1, len(classes)) * min(0.05 * (len(classes) - 1), 0.25)
    for k, own in enumerate(values):
        ax.plot(own, places + nudges[k], linestyle="", markersize=6, **look(k))
    ax.set_yticks(places, [short(row) for row in rows], parse_math=False)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    if unit == "probability":
        ax.set_xlim(-0.03, 1.03)
    else:
        ax.axvline(0, color=INK, linewidth=0.6, zorder=0)
    label_axes(ax, unit, "")
    add_legend(ax, _entries(classes, linestyle=""))


def draw_states(
    ax: "Axes",
    columns: Sequence[str],
    classes: Sequence[str],
    series: Points,
    levels: Sequence[Any] | None,
) -> None:
    """A long series is drawn as the range of each stretch, under evenly spaced points."""
    x, y, states = series
    stride = -(-len(x) // MAX_POINTS)
    if stride == 1:
        ax.plot(x, y, color="#A9AEB5", linewidth=0.8, zorder=1)
    else:
        starts = np.arange(0, len(x), stride)
        low, high = np.fmin.reduceat(y, starts), np.fmax.reduceat(y, starts)
        ax.fill_between(x[starts], low, high, color=PALE, linewidth=0, rasterized=True)
    x, y, states = x[::stride], y[::stride], states[::stride]
    _scatter(ax, Points(x, y, states), len(classes), alpha=1.0)
    edges = np.concatenate([x[:1], x[:-1] + np.diff(x) / 2, x[-1:]])
    for k in range(len(classes)):  # a ribbon below, which shows the state of missing cells too
        ax.fill_between(
            edges,
            0,
            0.03 * np.append(states == k, False),
            step="post",
            color=colour(k),
            linewidth=0,
            transform=ax.get_xaxis_transform(),
        )
    _name_levels(ax.yaxis, levels)
    ax.margins(x=0.01, y=0.1)
    label_axes(ax, *columns)
    add_legend(ax, _entries(classes, linestyle=""))


def draw_trace(ax: "Axes", trace: Trace) -> None:
    steps, heights = np.arange(len(trace.objective)), trace.objective
    plain: dict[str, Any] = {"color": colour(0), "marker": "o" if len(steps) <= _FEW else ""}
    ax.plot(steps, heights, markersize=4, **plain)
    if trace.accelerated.any():
        leap: dict[str, Any] = look(1) | {"linestyle": "", "markersize": 5}
        ax.plot(steps[trace.accelerated], heights[trace.accelerated], **leap)
        add_legend(ax, [("EM step", plain), ("accelerated", leap)])
    if np.ptp(heights) < LEAST_CLIMB:  # rounding errors are no news
        ax.set_ylim(heights[-1] - LEAST_CLIMB, heights[-1] + LEAST_CLIMB / 10)
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.ticklabel_format(axis="y", style="plain", useOffset=False)
    has_prior = not np.array_equal(heights, trace.loglik)
    label_axes(ax, "step", "log-likelihood" + " + log-prior" * has_prior)


def _name_levels(axis: Any, levels: Sequence[Any] | None) -> None:
    if levels:
        axis.set_ticks(range(len(levels)), [short(str(name)) for name in levels], parse_math=False)


def _entries(classes: Sequence[str], **style: Any) -> list[tuple[str, dict[str, Any]]]:
    return [(name, look(k) | style) for k, name in enumerate(classes)]


def _scatter(ax: "Axes", points: Points, n_classes: int, alpha: float = 0.65) -> None:
    size = float(np.clip(16_000 / len(points.x), 4, 22))
    style: dict[str, Any] = {"alpha": alpha, "linewidths": 0, "rasterized": len(points.x) > 1000}
    for k in range(n_classes):
        own = points.classes == k
        ax.scatter(points.x[own], points.y[own], size, **style, **look(k))
