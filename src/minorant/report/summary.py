"""A fit in a few lines of plain text."""

from collections.abc import Sequence
from dataclasses import dataclass

from minorant.engine.result import Result
from minorant.inference.criteria import aic, bic
from minorant.params.trees import Array
from minorant.report.profiles import Line, fractions, numbers, profile_rows, traits

_WIDTH = 100


class Text(str):
    """Text that shows as itself at a prompt, not in quotes."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Description:
    """`lines` are the rows of a table with one column for each of the `classes`.

    `families` pairs the title of each family with its columns, if there are several.
    """

    title: str
    n_parameters: int
    classes: Sequence[str]
    weights: Array | None  # None if the latent variable is continuous
    lines: Sequence[Line]
    families: Sequence[tuple[str, Sequence[str]]] = ()
    notices: Sequence[str] = ()
    result: Result | None = None  # None for a model that was built from parameters
    n_rows: float = 0
    heading: str = "component"


def summarize(description: Description) -> Text:
    parts = [description.title]
    for title, columns in description.families:
        parts += wrapped(f"  {title}: ", columns)
    if result := description.result:
        n_parameters, n_rows = description.n_parameters, description.n_rows
        parts += [
            f"{n_rows:,.10g} rows, {n_parameters} parameters",
            f"log-likelihood {result.loglik:.3f}, "
            f"BIC {bic(result.loglik, n_parameters, n_rows):.3f}, "
            f"AIC {aic(result.loglik, n_parameters):.3f}",
            describe_outcome(result),
        ]
    weights, table = description.weights, [[description.heading, *description.classes]]
    if weights is not None:
        table.append(["weight", *(fractions if weights.min() >= 0.01 else numbers)(weights)])
    parts += ["", *format_table(table + profile_rows(description.lines))]
    if weights is not None and any(found := traits(description.lines, weights)):
        parts += ["", f"What sets each {description.heading} apart"]
        for name, own in zip(description.classes, found, strict=True):
            parts += wrapped(f"  {name}: ", [trait.words for trait in own] or ["nothing much"])
    if notes := [*description.notices, *doubts(result)]:
        parts += ["", *(f"Note: {printable(note)}." for note in notes)]
    return Text("\n".join(parts))


def wrapped(lead: str, entries: Sequence[str]) -> list[str]:
    """A list after `lead`, broken only between entries."""
    lines = [printable(lead) + printable(entries[0])]
    for entry in map(printable, entries[1:]):
        lines[-1] += ","
        if len(lines[-1]) + len(entry) + 2 > _WIDTH:
            lines.append(" " * 4)
        lines[-1] += f" {entry}"
    return lines


def describe_outcome(result: Result) -> str:
    steps = f"{result.n_iter} step{'s' * (result.n_iter != 1)}"
    outcome = {
        # After a search, the count would be of only the winner's last steps.
        "converged": "converged" if result.n_starts > 1 else f"converged in {steps}",
        "max_iter": f"NOT CONVERGED: stopped at the limit of {steps}",
        "degenerate": "DEGENERATE: no start gave a regular fit",
        "interrupted": f"NOT CONVERGED: interrupted after {steps}",
    }[result.status]
    if result.n_starts > 1:
        outcome += f"; {result.n_best} of {result.n_starts} starts reached this maximum"
    return outcome


def doubts(result: Result | None) -> list[str]:
    if result is None:
        return []
    discarded = [describe_discarded(result.discarded)] if result.discarded else []
    return [*result.degeneracies, *discarded]


def describe_discarded(run: Result) -> str:
    return f"a fit with log-likelihood {run.loglik:.3f} was discarded: {run.degeneracies[0]}"


def printable(text: str) -> str:
    """Users' text, with the characters that a terminal would obey spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def format_table(table: Sequence[Sequence[str]]) -> list[str]:
    """Lines with the first column on the left. Columns that do not fit go in a table below."""
    cells = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    groups: list[list[int]] = [[]]
    for j in range(1, len(widths)):
        if groups[-1] and sum(widths[i] + 2 for i in [0, *groups[-1], j]) > _WIDTH:
            groups.append([])
        groups[-1].append(j)
    lines = []
    for group in groups:
        for row in cells:
            parts = [row[0].ljust(widths[0]), *(row[j].rjust(widths[j]) for j in group)]
            lines.append("  ".join(parts).rstrip())
        lines.append("")
    return lines[:-1]
