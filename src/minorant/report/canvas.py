"""What all plots share: their colours, their axes, and labels that stay text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from minorant.report.summary import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, without the yellow that is lost on white. There is one more marker than
# there are colours, so that 56 classes all differ, and colour is never the only cue.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
_MARKERS = "o^sDvPX*"
INK, PALE = "#222222", "#D9DCE0"
SIZE = (7.0, 4.2)
_MAX_LABEL = 48


def colour(k: int) -> str:
    return COLOURS[k % len(COLOURS)]


def look(k: int) -> dict[str, Any]:
    return {"color": colour(k), "marker": _MARKERS[k % len(_MARKERS)]}


def axes(ax: "Axes | None") -> "Axes":
    """`ax`, or the axes of a new figure."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=SIZE, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def short(text: str) -> str:
    """A label that leaves room for the plot. Its end is kept, where a level may be."""
    text = printable(text)
    return text if len(text) <= _MAX_LABEL else f"{text[: _MAX_LABEL - 19]}…{text[-18:]}"


def label_axes(ax: "Axes", x: str, y: str) -> None:
    ax.set_xlabel(short(x), parse_math=False)
    ax.set_ylabel(short(y), parse_math=False)


def add_legend(ax: "Axes", entries: Sequence[tuple[str, dict[str, Any]]]) -> None:
    """A legend beside the plot, from pairs of a label and a line's style."""
    from matplotlib.lines import Line2D

    legend = ax.legend(
        [Line2D([], [], **style) for _, style in entries],
        [short(label) for label, _ in entries],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=-(-len(entries) // 18),
        frameon=False,
        fontsize="small",
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
