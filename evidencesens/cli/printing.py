"""All that the command line prints. Results go to standard output, and the rest to standard error."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

import click

from evidencesens.messages import for_command_line
from evidencesens.progress import Progress

if TYPE_CHECKING:
    from evidencesens.results import Result
    from evidencesens.tables.parts import View

# Whatever a command prints or writes names options as flags.
WORDING = for_command_line
# Output to a file or a pipe has no width of its own, and tables would fold at rich's default of 80.
MIN_PIPED_WIDTH = 120

_Shown = TypeVar("_Shown", bound="Result")


def show(result: _Shown, view: Callable[[_Shown], View], as_json: bool, warnings: Iterable[str] = ()) -> None:
    """Print the result's `view`, which holds its warnings, or else its JSON with the `warnings` apart."""
    from evidencesens.results import json_text

    if not as_json:
        _print([part.with_text(WORDING) for part in view(result)])
        return
    for warning in warnings:
        click.echo(f"warning: {WORDING(warning)}", err=True)
    click.echo(json_text(result, WORDING))


def _print(view: View) -> None:
    from rich.console import Console

    from evidencesens.tables.as_terminal import renderable

    console = Console(highlight=False, markup=False, emoji=False)
    if console.is_terminal:
        console.print(renderable(view))
        return
    console.width = max(console.width, MIN_PIPED_WIDTH)
    with console.capture() as captured:
        console.print(renderable(view))
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def show_error(message: str) -> None:
    """Print one line, whatever a file or an argument put into the message."""
    printable = "".join(letter if letter.isprintable() else " " for letter in WORDING(message))
    click.echo(f"evidencesens: error: {printable}", err=True)


@contextmanager
def working(description: str) -> Iterator[Progress]:
    """A bar on a terminal, which pulses until the function yielded is given the job's steps."""
    import rich.progress
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        yield iter
        return
    with rich.progress.Progress(console=console, transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda steps: bar.track(steps, task_id=task)
