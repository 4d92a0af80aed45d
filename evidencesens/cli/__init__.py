"""The command line. Each command imports its analysis only when it runs, so that help is instant."""

from __future__ import annotations

from collections.abc import Sequence

import click

from evidencesens import inputs
from evidencesens.cli import chain_commands, points_command, prior_commands
from evidencesens.cli.printing import show_error, standard_output
from evidencesens.errors import InputError
from evidencesens.messages import joined
from evidencesens.version import VERSION


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION)
def commands() -> None:
    """How much does the Bayesian evidence depend on the prior? Answered from the chain that you already have.

    CHAIN is a run's root, any one of its files, its folder, or a store written by `import`.
    """


for command in (
    chain_commands.info,
    chain_commands.import_,
    chain_commands.evidence,
    chain_commands.export,
    chain_commands.models,
    chain_commands.batch,
    prior_commands.compare,
    points_command.points,
    prior_commands.example,
    prior_commands.sweep,
    prior_commands.hyper,
    prior_commands.power,
    prior_commands.fisher,
    prior_commands.report,
):
    commands.add_command(command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status 0 if the analysis ran, 1 if --strict found a number withheld, 2 for input that cannot be used."""
    try:
        with standard_output(), inputs.recording():
            return int(commands.main(arguments, "evidencesens", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.ClickException as error:
        show_error(error.format_message())
    except InputError as error:
        show_error(error.message)
    except OSError as error:
        show_error(joined(": ", [error.filename and str(error.filename), error.strerror or str(error)]))
    except MemoryError:
        show_error("there is not enough memory: thin the chain, or use a larger machine")
    except click.Abort:
        return 130  # A shell gives this status for Ctrl-C.
    return 2
