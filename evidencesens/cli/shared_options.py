"""Options that several commands share. Each has the name of a keyword of the Python functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _column(flag: str, holds: str) -> Decorator:
    def name_or_number(
        context: click.Context, parameter: click.Parameter, value: str | None
    ) -> str | int | None:
        return int(value) if value and value.isdecimal() else value

    return click.option(
        flag, metavar="COLUMN", callback=name_or_number, help=f"The column that holds {holds}."
    )


reading = together(
    click.option(
        "--prior",
        multiple=True,
        metavar="SPEC|FILE",
        help="The prior that the chain was sampled under, where its files do not say. "
        '"flat" means flat within the recorded ranges. Repeatable.',
    ),
    click.option(
        "--define", multiple=True, metavar="NAME=EXPR", help='Name a function: "mnu = 3*m_ncdm". Repeatable.'
    ),
    click.option(
        "--burn-in", type=float, help="A fraction of each chain, or a number of rows. Default: found."
    ),
    click.option("--format", help="The chain's format, where it cannot be told from the files."),
    click.option("--names", metavar="A,B,...", help="The parameters' names, for files that hold none."),
    click.option("--sampled", metavar="A,B,...", help="The sampled columns; the others are derived."),
    click.option("--derived", metavar="A,B,...", help="The derived columns."),
    _column("--weight", "weights"),
    _column("--log-weight", "ln weights"),
    _column("--log-likelihood", 'ln L, or an expression such as "-0.5*chi2"'),
    _column("--log-prior", "ln prior"),
    _column("--log-posterior", "ln posterior"),
    _column("--chain", "each row's chain number"),
    click.option(
        "--temperature", type=float, help="The chain's temperature, where its files do not record it."
    ),
    click.option(
        "--allow-pickle", is_flag=True, help="Open a pickle. This runs any code that the file holds."
    ),
)

flows = together(
    click.option("--seed", type=int, help="Seed for the flows. Default: 0."),
    click.option("--device", help='Where flows are fitted, such as "cuda". Default: cpu.'),
)

reaching = together(
    click.option(
        "--extrapolate",
        is_flag=True,
        help="Where the rows cannot answer, go past them with a fit to the stored ln L.",
    ),
    click.option(
        "--likelihood",
        metavar="FILE.py:FUNCTION|cobaya",
        help="Where the rows cannot answer, call this a few times. It runs that code, or the Cobaya run's own.",
    ),
    click.option(
        "--max-calls", type=int, help="The most likelihood calls, for all the questions. Default: 300."
    ),
    click.option("--target-error", type=float, help="Calls stop once an error is this small. Default: 0.05."),
    click.option(
        "--save-calls", metavar="FILE", help="Keep each call in this file, and use those that it holds."
    ),
    click.option("--workers", type=int, help="Local processes for the calls. Default: this one alone."),
)
fitting = together(flows, reaching)

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of a table.")
strict = click.option("--strict", is_flag=True, help="Exit with 1 if any number is withheld.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
offset_is_real = click.option(
    "--offset-is-real",
    is_flag=True,
    help="Compare runs even where the constants in their ln L seem to differ.",
)
null = together(
    click.option(
        "--null", metavar="SPEC|CHAIN", help='The simpler model, such as "r = 0", to test each prior against.'
    ),
    offset_is_real,
)
alternatives = click.option(
    "--alt",
    "alternatives",
    multiple=True,
    metavar="[LABEL:] SPEC",
    help='Another prior: "log: r ~ loguniform(1e-5, 0.5)". Join statements with ";". Repeatable.',
)
grid = click.option(
    "--grid",
    multiple=True,
    required=True,
    metavar="NAME=START:STOP:COUNT",
    help="A hyper-parameter's values. Add :log for log spacing, or list them: NAME=A,B,C. Repeatable.",
)
plotting = together(
    click.option("--plot", metavar="FILE", help="Draw the curve or surface to a .pdf, .png or .svg file."),
    overwrite,
)
# A command that fits no flow still accepts a seed, so that a script can give the same options to every command.
unused_seed = click.option("--seed", type=int, hidden=True)
