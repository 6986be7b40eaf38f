"""A model selection as a table of text and as a plot."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from minorant.report.summary import Text, format_table

Record = dict[str, Any]

_LABELS = {"bic": "BIC", "icl": "ICL", "aic": "AIC", "heldout": "held-out deviance"}
_MARKERS = "osD^v<>"


def _options(record: Record) -> dict[str, str]:
    """A cell's options other than K. They come between it and the figures."""
    names = list(record)
    return {name: str(record[name]) for name in names[1 : names.index("loglik")]}


def summarize_selection(records: Sequence[Record], criterion: str, n_shown: int) -> Text:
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
    return Text("\n".join([title, *format_table(table)]))


def plot_criterion(records: Sequence[Record], criterion: str, ax: Any) -> Any:
    from matplotlib import pyplot, style, ticker

    if ax is None:
        ax = pyplot.subplots(figsize=(7.5, 4.5), layout="constrained")[1]
    lines = defaultdict(list)
    for record in records:
        is_regular = record["status"] != "degenerate"
        score = record[criterion] if is_regular else math.nan
        lines[", ".join(_options(record).values())].append((record["n_components"], score))
    colours = style.library["tableau-colorblind10"]["axes.prop_cycle"].by_key()["color"]
    for i, (name, points) in enumerate(lines.items()):
        look = {"color": colours[i % len(colours)], "marker": _MARKERS[i % len(_MARKERS)]}
        ax.plot(*zip(*sorted(points), strict=True), label=name, markersize=4, linewidth=1, **look)
    best = records[0]
    ring = {"s": 160, "facecolors": "none", "edgecolors": "black", "zorder": 3}
    ax.scatter(best["n_components"], best[criterion], label="chosen", **ring)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.set(xlabel="number of components", ylabel=f"{_LABELS[criterion]} (lower is better)")
    legend = ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)
    return ax
