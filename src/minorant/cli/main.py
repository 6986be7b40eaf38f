"""The commands and their options. Each imports its work when it runs, so that --help is quick."""

from typing import Annotated, Any, Literal

import typer

import minorant
from minorant.cli.outcome import FAILED_FIT, reporting

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _text(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


def _choice(help: str) -> Any:
    return typer.Option(case_sensitive=False, help=help)


Data = Annotated[
    str, typer.Argument(metavar="DATA", help="A CSV, TSV, Parquet or xlsx file; - is stdin.")
]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A file written by --save.")]
Output = Annotated[
    str, _text("FILE", "A .csv, .tsv, .xlsx or .parquet file.  [default: stdout]", "-o", "--output")
]
Groups = Annotated[str | None, _text("COL", "The column that tells the sequences apart.")]
Columns = Annotated[str | None, _text("A,B", "The columns to fit.  [default: all]")]
Weights = Annotated[str | None, _text("COL", "How often each row occurs.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Save = Annotated[str | None, _text("FILE", "Write the model, for the other commands.")]
_K = "-k", "--components"
Seed = Annotated[int | None, typer.Option(min=0, metavar="N", help="Makes the draws repeatable.")]
Separator = Annotated[str | None, _text("CHAR", "Between cells, such as ; or tab.")]
Decimal = Annotated[str | None, _text("CHAR", "The decimal mark: . or ,")]
Header = Annotated[bool | None, typer.Option(help="Whether the columns have names.")]
Encoding = Annotated[str | None, _text("NAME", "Such as utf-8 or windows-1252.")]

_FIT_EXAMPLES = """\b
Examples:
  minorant fit survey.csv --report classes.html
  minorant fit survey.csv -k 3 --assignments classes.csv --save model.json
  minorant fit visits.csv --family visits=zero_inflated:poisson --covariates age,sex
  minorant fit prices.csv -k 2 --formula "price ~ area + rooms"
  minorant fit earthquakes.csv --hmm -k 1:4 --family poisson

\b
Families:
  gaussian  student_t[:DF]  log_normal  gamma  weibull  exponential  beta  von_mises
  poisson  negative_binomial  binomial:TRIALS  bernoulli  categorical  multinomial
  zero_inflated:BASE  interval:BASE:LOWER_COL:UPPER_COL  truncated:BASE:LOWER:UPPER

The exit code is 0 for a converged fit, 1 for one that is degenerate or did not converge, and 2 for
bad input."""


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"minorant {minorant.__version__}")
        raise typer.Exit


@app.callback()
def commands(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Find the hidden classes in a table, by maximum likelihood with the EM algorithm.

    Start with: minorant fit survey.csv --report classes.html
    """


def _layout(context: typer.Context) -> dict[str, Any]:
    return {name: context.params[name] for name in ("separator", "decimal", "header", "encoding")}


@app.command(epilog=_FIT_EXAMPLES)
def fit(
    context: typer.Context,
    data: Data,
    k: Annotated[
        str,
        _text("K", "A number of classes, or a range to try.  [default: 1:9]", *_K),
    ] = "1:9",
    columns: Columns = None,
    family: Annotated[
        list[str] | None,
        _text(
            "[A,B=]NAME",
            "A family for all columns, or for some. May be repeated.  [default: by column type]",
        ),
    ] = None,
    formula: Annotated[
        str | None,
        _text("'Y ~ X'", "A regression in each class: gaussian, poisson or binomial by --family."),
    ] = None,
    covariates: Annotated[
        str | None, _text("A,B", "Columns that drive class membership, or an HMM's transitions.")
    ] = None,
    covariance: Annotated[
        str | None,
        _text(
            "NAME",
            "full, tied, diag, spherical, EII ... VVV, a list of them, or all.  "
            "[default: full for one K, all for a range]",
        ),
    ] = None,
    weights: Weights = None,
    hmm: Annotated[
        bool, typer.Option("--hmm", help="The rows follow each other: fit a hidden Markov model.")
    ] = False,
    groups: Groups = None,
    criterion: Annotated[
        Literal["bic", "icl", "aic", "heldout"], _choice("What chooses among models.")
    ] = "bic",
    prior: Annotated[
        bool, typer.Option("--prior", help="A MAP fit, for few rows with many columns.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The seed of the search.")] = 0,
    as_json: Json = False,
    report: Annotated[str | None, _text("FILE", "Write an HTML page about the fit.")] = None,
    assignments: Annotated[
        str | None, _text("FILE", "Write the rows with their classes: .csv, .tsv, .xlsx, .parquet.")
    ] = None,
    save: Save = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    encoding: Encoding = None,
) -> None:
    """Fit a mixture or an HMM to a table, and describe its classes."""
    with reporting() as voice:
        from minorant.cli import applying, fitting, inputs, streaming, targets, workbook, writing
        from minorant.cli import report as page

        sizes = inputs.parse_sizes(k)
        targets.check_fit_targets(data, assignments, save, report)
        roles = inputs.Roles(columns, family or [], formula, covariates, weights, groups, hmm)
        layout, is_streamed = _layout(context), streaming.is_too_large(data)
        dataset = (streaming if is_streamed else inputs).load(data, roles, layout, voice)
        workbook.check_room(assignments, dataset.table.n_rows)
        options = {"prior": prior or None, "random_state": seed}
        fitted = fitting.fit(dataset, sizes, covariance, criterion, voice, **options)
        with targets.drafts(assignments, save, report) as (rows_path, model_path, page_path):
            if assignments and is_streamed:
                new = applying.classes(fitted.model, dataset.table)
                streaming.copy(data, dataset.sheet, layout, assignments, new).write(rows_path)
            elif assignments:
                new = applying.classes(fitted.model, dataset.unweighted)
                writing.Copy.of(dataset.sheet, assignments).with_columns(new).write(rows_path)
            if model_path:
                fitted.model.save(model_path)
            if page_path:
                page_path.write_text(page.report(fitted, data), encoding="utf-8")
        print(fitted.as_json() if as_json else fitted.as_text())
    raise typer.Exit(0 if fitted.model.converged_ else FAILED_FIT)


@app.command()
def factors(
    context: typer.Context,
    data: Data,
    k: Annotated[str, _text("K", "A number of factors, or a range.  [default: 1:5]", *_K)] = "1:5",
    columns: Columns = None,
    noise: Annotated[
        Literal["diagonal", "isotropic"], _choice("Isotropic noise gives PCA.")
    ] = "diagonal",
    rotation: Annotated[Literal["varimax"] | None, _choice("How to rotate the factors.")] = None,
    weights: Weights = None,
    as_json: Json = False,
    scores: Annotated[str | None, _text("FILE", "Write the rows with their factors.")] = None,
    save: Save = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    encoding: Encoding = None,
) -> None:
    """Fit a factor analysis, or probabilistic PCA."""
    _fit_continuous(context, minorant.FactorAnalysis(noise=noise, rotation=rotation))


@app.command()
def states(
    context: typer.Context,
    data: Data,
    k: Annotated[str, _text("K", "The state's size, or a range.  [default: 1:3]", *_K)] = "1:3",
    columns: Columns = None,
    noise: Annotated[
        Literal["full", "diagonal"], _choice("The covariance of a row's noise.")
    ] = "full",
    groups: Groups = None,
    as_json: Json = False,
    scores: Annotated[str | None, _text("FILE", "Write the rows with smoothed states.")] = None,
    save: Save = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    encoding: Encoding = None,
) -> None:
    """Fit a linear Gaussian state-space model."""
    _fit_continuous(context, minorant.StateSpace(noise=noise))


def _fit_continuous(context: typer.Context, model: Any) -> None:
    with reporting() as voice:
        from minorant.cli import continuous

        model = continuous.run(model, context.params, _layout(context), voice)
    raise typer.Exit(0 if model.converged_ else FAILED_FIT)


@app.command()
def predict(
    context: typer.Context,
    model: Model,
    data: Data,
    output: Output = "-",
    groups: Groups = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    encoding: Encoding = None,
) -> None:
    """Add each row's likeliest class and the probability of each, or its factors or state."""
    with reporting() as voice:
        from minorant.cli import applying, streaming, targets

        targets.check_targets([model, data], output)
        fitted = minorant.load(model)
        if streaming.is_too_large(data):
            streaming.predict(fitted, data, groups, _layout(context), voice, output).deliver(output)
            return
        optional = applying.responses(fitted)
        given = applying.read(fitted, data, groups, _layout(context), voice, optional)
        applying.predict(fitted, given, output).deliver(output)


@app.command()
def impute(
    context: typer.Context,
    model: Model,
    data: Data,
    output: Output = "-",
    draws: Annotated[
        int | None,
        typer.Option(min=1, metavar="M", help="Write M copies with cells drawn at random."),
    ] = None,
    seed: Seed = None,
    groups: Groups = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    encoding: Encoding = None,
) -> None:
    """Fill in missing cells with their means or likeliest levels."""
    with reporting() as voice:
        from minorant.cli import applying, targets

        targets.check_targets([model, data], output)
        fitted = minorant.load(model)
        given = applying.read(fitted, data, groups, _layout(context), voice)
        applying.impute(fitted, given, output, draws, seed).deliver(output)


@app.command()
def sample(
    context: typer.Context,
    model: Model,
    n: Annotated[
        int | None,
        typer.Option(
            "-n", "--rows", min=1, metavar="N", help="[default: 100, or 1 for each row of --given]"
        ),
    ] = None,
    output: Output = "-",
    seed: Seed = None,
    given: Annotated[
        str | None, _text("DATA", "The covariates, predictors or trials to draw rows for.")
    ] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    encoding: Encoding = None,
) -> None:
    """Draw new rows from a model."""
    with reporting() as voice:
        from minorant.cli import applying, targets

        targets.check_targets([model, *filter(None, [given])], output)
        fitted, known = minorant.load(model), None
        if given:
            optional = applying.described(fitted)
            known = applying.read(fitted, given, None, _layout(context), voice, optional)
        applying.sample(fitted, n or (1 if given else 100), known, output, seed).deliver(output)
