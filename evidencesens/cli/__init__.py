"""The command line. Each command imports its analysis only when it runs, so that help is instant."""

from __future__ import annotations

from collections.abc import Sequence

import click

from evidencesens import __version__
from evidencesens.cli import batch, chains, example, export, hyper, models, power, priors, report, sweep
from evidencesens.errors import InputError
from evidencesens.messages import for_command_line


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__)
def commands() -> None:
    """How much does the Bayesian evidence depend on the prior? Answered from the chain that you already have.

    CHAIN is a run's root, any one of its files, its folder, or a store written by `import`.
    """


for command in (
    chains.info,
    chains.import_,
    chains.evidence,
    example.example,
    priors.compare,
    power.power,
    power.fisher,
    batch.batch,
    sweep.sweep,
    report.report,
    hyper.hyper,
    models.models,
    export.export,
):
    commands.add_command(command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status 0 if the analysis ran, 1 if --strict found a number withheld, 2 for input that cannot be used."""
    try:
        return int(commands.main(arguments, "evidencesens", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.ClickException as error:
        _fail(error.format_message())
    except InputError as error:
        _fail(for_command_line(error.message))
    except click.Abort:
        return 130
    return 2


def _fail(message: str) -> None:
    printable = "".join(letter if letter.isprintable() else " " for letter in message)
    click.echo(f"evidencesens: error: {printable}", err=True)
