"""The command that hands likelihood calls to another code, a table at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import evidencesens as es
from evidencesens.cli import shared_options as options
from evidencesens.cli.printing import show, working
from evidencesens.messages import counted, option

if TYPE_CHECKING:
    from evidencesens.analyses.points import Points
    from evidencesens.tables.parts import View


@click.command()
@click.argument("source", metavar="CHAIN")
@options.alternatives
@click.option("--null", metavar="SPEC", help='The simpler model, such as "w = -1; wa = 0".')
@click.option(
    "--add", multiple=True, metavar="[LABEL:] DATA", help="Further data, as for compare. Repeatable."
)
@click.option(
    "--save-calls", required=True, metavar="FILE", help="Keeps the points and their values between rounds."
)
@click.option("-o", "--output", required=True, metavar="FILE", help="The table of points to write.")
@click.option("--filled", metavar="FILE", help="The last table, with a column of ln L.")
@click.option("--max-calls", type=int, help="The most points in this table. Default: 300.")
@click.option(
    "--target-error", type=float, help="Points are asked for until an error is this small. Default: 0.05."
)
@options.together(options.overwrite, options.as_json, options.flows, options.reading)
def points(source: str, as_json: bool, **given: Any) -> None:
    """Write the points at which the likelihood is needed next, for any code on any machine.

    \b
    evidencesens points CHAIN --null "w = -1" --save-calls calls.jsonl -o round1.txt
    evidencesens points CHAIN --null "w = -1" --save-calls calls.jsonl -o round2.txt --filled round1.out
    evidencesens compare CHAIN --null "w = -1" --save-calls calls.jsonl
    """
    with working("Choosing points"):
        result = es.points(source, **given)
    show(result, _view, as_json)


def _view(result: Points) -> View:
    from evidencesens.tables.parts import Listing

    lines = Listing()
    if result.n_taken:
        lines.add("Took", f"{counted(result.n_taken, 'value')} of ln L")
    if result.output:
        lines.add("Wrote", f"{counted(result.n_points, 'point')} to {result.output}")
        lines.add(
            "Next", "add a column named loglike, and repeat this with " + option("filled") + " and that table"
        )
    else:
        lines.add(
            "Next",
            "no more points are needed: ask your question with " + option("save_calls", result.save_calls),
        )
    return [lines]
