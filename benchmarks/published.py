"""Every command on each published run of the corpus, as a whole process. Run it on an idle machine.

The questions are about each run's first parameter, and are set by its own posterior, so none is chosen by hand.
"""

from __future__ import annotations

import json
import shlex
import tempfile
from pathlib import Path

import click

from benchmarks.answers import CORPUS_OPTIONS
from benchmarks.batches import CORPUS
from benchmarks.commands import process

COMMANDS = ("info", "evidence", "compare", "sweep", "power", "fisher", "export", "report")


def questions(first: dict[str, float]) -> dict[str, str]:
    """Each command's options. `first` is what `info` says of the parameter."""
    name, mean, sd = f"`{first['name']}`", first["mean"] or first["lowest"], first["sd"] or 1.0
    ends = f"{first['lowest']:.6g}, {first['highest']:.6g}"
    mild, narrow, shifted = (
        f"'{name} ~ truncnormal({centre:.6g}, {width:.2g}, {ends})'"
        for centre, width in ((mean, 10 * sd), (mean, sd), (mean + sd, sd / 2))
    )
    grid = f"width={sd / 2:.2g}:{sd * 8:.2g}:40:log"
    return {
        "compare": f"--alt {mild} --alt {narrow} --alt {shifted} --null '{name} = {mean + sd / 2:.6g}'",
        "sweep": f"'{name} ~ truncnormal({mean:.6g}, width, {ends})' --grid {grid}",
        "fisher": f"'{name} *= normal({mean:.6g}, {3 * sd:.2g})'",
        "export": f"--alt {narrow} --to csv -o narrow.csv",
        "report": "-o report.html",
    }


@click.command(help=__doc__)
@click.option("--corpus", type=click.Path(exists=True, path_type=Path, resolve_path=True), default=CORPUS)
@click.option("--only", type=click.Choice(COMMANDS), multiple=True, help="Default: every command.")
@click.option("--run", "part", default="", help="Only the runs whose names hold this text.")
def main(corpus: Path, only: tuple[str, ...], part: str) -> None:
    commands = only or COMMANDS
    click.echo(f"| Run | Parameters | {' | '.join(commands)} | GB |\n" + "|---" * (len(commands) + 3) + "|")
    for folder in sorted(path for path in corpus.iterdir() if path.is_dir() and part in path.name):
        run = [str(folder), *shlex.split(CORPUS_OPTIONS.get(folder.name, ""))]
        with tempfile.TemporaryDirectory() as scratch:
            info = json.loads(process(["-m", "evidencesens", "info", *run, "--json"], Path(scratch))[2])
            options = questions(info["sampled"][0])
            timed = [
                process(
                    ["-m", "evidencesens", name, *run, *shlex.split(options.get(name, ""))], Path(scratch)
                )
                for name in commands
            ]
        seconds = " | ".join(f"{each[0]:.1f}" for each in timed)
        gigabytes = max(each[1] for each in timed)
        click.echo(f"| {folder.name} | {len(info['sampled'])} | {seconds} | {gigabytes:.2f} |")


if __name__ == "__main__":
    main()
