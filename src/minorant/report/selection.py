"""A model selection as a table of text and as a plot."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from minorant.report.canvas import INK, add_legend, axes, look
from minorant.report.summary import Text, format_table, printable

Record = dict[str, Any]

_LABELS = {"bic": "BIC", "icl": "ICL", "aic": "AIC", "heldout": "held-out deviance"}
_COLOURED = 5  # lines; the others are grey


def _options(record: Record) -> dict[str, str]:
    """A cell's options other than K. They come between it and the figures."""
    names = list(record)
    return {name: str(record[name]) for name in names[1 : names.index("loglik")]}


def selection_table(
    records: Sequence[Record], criterion: str, n_shown: int
) -> tuple[str, list[list[str]]]:
    """A title, and rows of text with a header."""
    label, best = _LABELS[criterion], records[0][criterion]
    header = ["K", *_options(records[0]), "log-likelihood", "parameters", label, "Δ"]
    table = [[*header, "entropy", "smallest", "status"]]
    formats = {"loglik": ".3f", "n_parameters": ".0f", criterion: ".3f", "gap": ".1f"}
    formats |= {"relative_entropy": ".3f", "smallest_class": ".1%"}
    for record in records[:n_shown]:
        values = record | {"gap": record[criterion] - best}
        figures = [
            "" if math.isnan(values[n]) else format(values[n], f) for n, f in formats.items()
        ]
        options = _options(record).values()
        table.append([str(record["n_components"]), *options, *figures, record["status"]])
    shown = f"The best {n_shown} of {len(records)}" if len(records) > n_shown else len(records)
    title = f"{shown} models by {label} (lower is better; regular fits come first)"
    filled = [j for j in range(len(table[0])) if any(row[j] for row in table[1:])]
    return title, [[row[j] for j in filled] for row in table]


def summarize_selection(records: Sequence[Record], criterion: str, n_shown: int) -> Text:
    title, table = selection_table(records, criterion, n_shown)
    failed = [record for record in records[:n_shown] if record["status"] == "failed"]
    causes = [f"K = {r['n_components']} failed: {printable(r['reason'])}" for r in failed[:1]]
    return Text("\n".join([title, *format_table(table), *causes]))


def plot_criterion(records: Sequence[Record], criterion: str, ax: Any) -> Any:
    """Of many lines, only the best few get a colour. `records` have the best first."""
    ax, lines = axes(ax), defaultdict(list)
    for record in records:
        is_regular = record["status"] != "degenerate"
        score = record[criterion] if is_regular else math.nan
        lines[", ".join(_options(record).values())].append((record["n_components"], score))
    grey: dict[str, Any] = {"color": "#B8BDC4", "linewidth": 0.8, "marker": ".", "markersize": 3}
    entries = []
    for i, (name, points) in enumerate(lines.items()):
        style = look(i) | {"markersize": 4.5, "linewidth": 1.3} if i < _COLOURED else grey
        ax.plot(*zip(*sorted(points), strict=True), label=name, zorder=2 - i / len(lines), **style)
        entries += [(name, style)] if name and i < _COLOURED else []
    if len(lines) > _COLOURED:
        entries.append((f"{len(lines) - _COLOURED} more", grey))
    best = records[0]
    ring = {"marker": "o", "markersize": 12, "fillstyle": "none", "color": INK, "linestyle": ""}
    ax.plot(best["n_components"], best[criterion], label="chosen", zorder=3, **ring)
    _leave_out_the_worst(ax, [record[criterion] for record in records], best[criterion])
    ax.locator_params("x", integer=True, min_n_ticks=1)
    ax.ticklabel_format(axis="y", style="plain", useOffset=False)
    ax.set(xlabel="number of components", ylabel=f"{_LABELS[criterion]} (lower is better)")
    add_legend(ax, [*entries, ("chosen", ring)])
    return ax


def _leave_out_the_worst(ax: Any, scores: Sequence[float], best: float) -> None:
    """A few hopeless models would flatten the differences that decide."""
    gaps = sorted(score - best for score in scores if score > best)
    if len(gaps) > 20 and gaps[-1] > 2 * (reach := 2 * gaps[len(gaps) // 2]):
        ax.set_ylim(best - 0.06 * reach, best + reach)
