"""All that the command line prints. Results go to standard output, and the rest to standard error."""

from __future__ import annotations

import errno
import io
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TextIO, TypeVar

import click

from evidencesens.errors import InputError
from evidencesens.messages import for_command_line
from evidencesens.progress import Progress

if TYPE_CHECKING:
    from evidencesens.analyses.export import Export
    from evidencesens.results import Result, UnderPrior
    from evidencesens.tables.parts import View

# Whatever a command prints or writes names options as flags.
WORDING = for_command_line
# The ways in which a write to an open stream fails.
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EBADF, errno.EIO)

_ARGUMENTS = "evidencesens.arguments"
_Shown = TypeVar("_Shown", bound="Result")

verbosity = click.option(
    "-v", "--verbose", is_flag=True, help="Also show the whole prior, the diagnostics and empty columns."
)


def show(result: _Shown, view: Callable[[_Shown], View], as_json: bool, warnings: Iterable[str] = ()) -> None:
    """Print the result's `view`, which holds its warnings, or else its JSON with the `warnings` apart."""
    from evidencesens.results import json_text

    if not as_json:
        _print([part.with_text(WORDING) for part in view(result)])
        return
    for warning in warnings:
        click.echo(f"warning: {WORDING(warning)}", err=True)
    click.echo(json_text(result, WORDING))


class Repeatable(click.Command):
    """A command that keeps its arguments, for `show_ways_on`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_ARGUMENTS] = [self.name, *args]
        return super().parse_args(ctx, args)


def show_ways_on(rows: Iterable[UnderPrior | Export | None], wrote: bool) -> None:
    """The present command again, with each option that would answer what these rows refuse. A line is never wrapped."""
    context = click.get_current_context()
    reasons = [reason for row in rows if row for reason in (*row.reasons, *getattr(row, "null_reasons", ()))]
    options = sorted({option for reason in reasons for option in reason.options})
    if context.params["as_json"] or not options:
        return
    name, *arguments = context.meta[_ARGUMENTS]
    click.echo("\nFor what is withheld, try" + " one of" * (len(options) > 1))
    again = ["--overwrite"] if wrote and not context.params["overwrite"] else []
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    for option in options:
        words = ["evidencesens", name, *arguments[:cut], *shlex.split(option), *again, *arguments[cut:]]
        click.echo("  " + shlex.join(words))


def _print(view: View) -> None:
    from rich.console import Console

    from evidencesens.tables import as_terminal

    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = max(console.width, as_terminal.PIPED_WIDTH)
    click.echo(as_terminal.text(view, console), color=console.is_terminal)


def show_error(message: str) -> None:
    """Print one line, whatever a file or an argument put into the message."""
    printable = "".join(letter if letter.isprintable() else " " for letter in WORDING(message))
    try:
        click.echo(f"evidencesens: error: {printable}", err=True)
    except OSError:
        _abandon(sys.stderr)


@contextmanager
def standard_output() -> Iterator[None]:
    """Within the block, output that cannot be written is an InputError. Files have errors of their own."""
    if sys.stdout is None:
        raise InputError("cannot write to standard output: it is closed")
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a letter of a column's name.
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        if error.filename or error.errno not in _UNWRITABLE:
            raise
        _abandon(sys.stdout)
        raise InputError(f"cannot write to standard output: {os.strerror(error.errno).lower()}") from None


def _abandon(stream: TextIO) -> None:
    """Python would otherwise try the unwritten text again as it exits, and report that too."""
    with suppress(OSError):
        stream.close()


@contextmanager
def working(description: str) -> Iterator[Progress]:
    """A bar on a terminal. It shows the time left for any steps that the function yielded is given, or else pulses."""
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        yield iter
        return
    import rich.progress

    with rich.progress.Progress(console=console, transient=True) as bar:
        waiting = bar.add_task(description, total=None)

        def track(steps: Sequence[Any]) -> Iterator[Any]:
            task = bar.add_task(description, total=len(steps))
            bar.update(waiting, visible=False)
            yield from bar.track(steps, task_id=task)
            # Work may follow the last step, and a full bar would then look stuck.
            bar.remove_task(task)
            bar.update(waiting, visible=True)

        yield track
