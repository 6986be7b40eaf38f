"""The commands and their options. Each imports its work when it runs, so that --help is quick."""

from typing import Annotated

import typer

from minorant import __version__
from minorant.cli.outcome import reporting

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"minorant {__version__}")
        raise typer.Exit


@app.callback()
def minorant(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Fit latent-variable models by maximum likelihood, with the EM algorithm."""


@app.command()
def fit(
    data: Annotated[str, typer.Argument(help="A CSV, TSV, Parquet or xlsx file; - is stdin.")],
    k: Annotated[
        str, typer.Option("-k", "--components", help="A number of classes, or a range to try.")
    ] = "1:9",
    columns: Annotated[
        str | None, typer.Option(help="The columns to fit, as a,b.  [default: all]")
    ] = None,
    family: Annotated[
        list[str] | None,
        typer.Option(
            help="A family for all columns (poisson), or for some (a,b=poisson; binomial:n takes "
            "its trials from n). May be repeated.  [default: by each column's type]"
        ),
    ] = None,
    covariance: Annotated[
        str | None,
        typer.Option(
            help="full, tied, diag, spherical, EII ... VVV, a list of them, or all.  "
            "[default: full for one K, all for a range]"
        ),
    ] = None,
    weights: Annotated[
        str | None, typer.Option(help="The column that tells how often each row occurs.")
    ] = None,
    criterion: Annotated[
        str, typer.Option(help="What chooses among models: bic, icl, aic or heldout.")
    ] = "bic",
    prior: Annotated[
        bool, typer.Option("--prior", help="A MAP fit, for few rows with many columns.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the search over starts.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    separator: Annotated[str | None, typer.Option(help="Between cells, such as ; or tab.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark: . or ,")] = None,
    header: Annotated[bool | None, typer.Option(help="Whether the columns have names.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Such as utf-8 or windows-1252.")] = None,
) -> None:
    """Fit a mixture to a table, and describe its classes.

    The exit code is 0 for a converged fit, 1 for one that is degenerate or did not converge, and 2
    for bad input.
    """
    with reporting():
        from minorant.cli import fitting, inputs

        layout = {
            "separator": separator,
            "decimal": decimal,
            "header": header,
            "encoding": encoding,
        }
        sizes = inputs.parse_sizes(k)
        dataset = inputs.load(data, columns, weights, family or [], layout)
        fitted = fitting.fit(dataset, sizes, covariance, criterion, prior, seed)
        print(fitted.as_json() if as_json else fitted.as_text())
    raise typer.Exit(0 if fitted.model.converged_ else 1)
