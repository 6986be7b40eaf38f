"""A fit as HTML: a table for notebooks, and a whole page that needs no other file."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from minorant.inference.criteria import aic, bic
from minorant.params.trees import Array
from minorant.report.canvas import colour
from minorant.report.profiles import Line, texts_of, traits
from minorant.report.summary import (
    Description,
    Text,
    describe_outcome,
    doubts,
    printable,
    summarize,
)

_WIDTH, _HEIGHT = 5.6, 3.5  # inches, for two figures side by side


class Picture(NamedTuple):
    caption: str
    svg: bytes
    is_wide: bool


@dataclass(frozen=True)
class Page:
    """`errors` (1 + lines, K) go with the weights and then the lines, and are NaN where unknown.

    `columns` pairs each role, such as a family's title, with the names of its columns.
    `choice` is the title and the rows, header first, of a table of the models that were tried.
    """

    source: str
    description: Description
    class_word: str
    columns: Sequence[tuple[str, Sequence[str]]]
    errors: Array | None
    pictures: Sequence[Picture]
    choice: tuple[str, Sequence[Sequence[str]]] | None
    criterion_picture: Picture | None
    trace_picture: Picture | None
    notices: Sequence[str]
    version: str


class Cell(NamedTuple):
    text: str
    error: str
    share: float | None  # the length of a bar behind it


class Displayed(Text):
    """A summary, which notebooks show as a table."""

    description: Description

    def _repr_html_(self) -> str:
        description = self.description
        notices = [*description.notices, *doubts(description.result)]
        return _render("summary.html", description, None, notices=notices)


def displayed(description: Description) -> Text:
    text = Displayed(summarize(description))
    text.description = description
    return text


def render_page(page: Page) -> str:
    fit = page.description
    found = [] if fit.weights is None else traits(fit.lines, fit.weights)
    return _render("page.html", fit, page.errors, page=page, traits=found)


def picture(caption: str, draw: Callable[[Any], object], is_wide: bool = False) -> Picture:
    """What `draw` puts on new axes, whatever the user's own style. The browser sets the text."""
    from matplotlib import style
    from matplotlib.figure import Figure

    settings = {"svg.fonttype": "none", "svg.hashsalt": "minorant", "font.size": 10}
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((_WIDTH * (1 + is_wide), _HEIGHT), layout="constrained")
        draw(ax := figure.subplots())
        figure.set_figheight(max(_HEIGHT, 0.7 + 0.25 * len(ax.get_yticks())))
        figure.savefig(svg := io.BytesIO(), format="svg", dpi=150, metadata={"Date": None})
    return Picture(caption, svg.getvalue(), is_wide)


def _render(template: str, description: Description, errors: Array | None, **more: Any) -> str:
    weights, lines = description.weights, list(description.lines)
    if weights is not None:
        lines.insert(0, Line("", "share of rows", weights, True))
    if errors is None:
        errors = np.full((len(lines), len(description.classes)), np.nan)
    rows = [(line, _cells(line, own)) for line, own in zip(lines, errors, strict=True)]
    figures = {}
    if result := description.result:
        size, n_rows = description.n_parameters, description.n_rows
        figures = {
            "rows": f"{n_rows:,.10g}",
            "parameters": f"{size:,}",
            "log-likelihood": f"{result.loglik:,.3f}",
            "BIC": f"{bic(result.loglik, size, n_rows):,.3f}",
            "AIC": f"{aic(result.loglik, size):,.3f}",
        }
    return (
        _templates()
        .get_template(template)
        .render(
            fit=description,
            figures=figures,
            outcome=describe_outcome(result) if result else "",
            groups=[(name, list(own)) for name, own in groupby(rows, lambda row: row[0].column)],
            **more,
        )
    )


def _cells(line: Line, errors: Array) -> list[Cell]:
    is_share = line.is_share or line.what == "probability"
    texts = texts_of(line)
    cells = []
    for value, text, error in zip(line.values, texts, errors, strict=True):
        decimals = len(text.partition(".")[2])
        is_plain = "e" not in text and error >= 10.0**-decimals
        shown = "" if not error > 0 else f"{error:,.{decimals}f}" if is_plain else f"{error:.1g}"
        cells.append(Cell(text, shown, value if is_share and value >= 0 else None))
    return cells


@cache
def _templates() -> Any:
    import jinja2

    def visible(value: Any) -> Any:
        return value if hasattr(value, "__html__") else printable(str(value))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("minorant.report"),
        autoescape=True,
        finalize=visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.globals["colour"] = colour
    return environment
