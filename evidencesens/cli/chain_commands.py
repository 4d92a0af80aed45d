"""The commands that read, describe, convert and compare chains."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click

import evidencesens as es
from evidencesens.cli import shared_options as options
from evidencesens.cli.paper_outputs import check_outputs, latex_option, write_outputs
from evidencesens.cli.printing import WORDING, Repeatable, show, show_ways_on, verbosity, working
from evidencesens.errors import InputError


@click.command()
@click.argument("source", metavar="CHAIN")
@options.together(options.as_json, options.reading)
@options.unused_seed
def info(source: str, as_json: bool, **given: Any) -> None:
    """Show what was read, how, and what is missing."""
    from evidencesens.reporting.run_views import info_view

    show(es.info(source, **given), info_view, as_json)


@click.command("import")
@click.argument("source", metavar="CHAIN")
@click.option("-o", "--output", required=True, metavar="FILE", help="The store to write, such as run.h5.")
@click.option("--fit", is_flag=True, help="Fit the flow and keep it, so that later questions start from it.")
@options.together(options.overwrite, options.as_json, options.flows, options.reading)
def import_(source: str, output: str, fit: bool, as_json: bool, **given: Any) -> None:
    """Write a chain to one HDF5 store, which any command takes as CHAIN."""
    from evidencesens.reporting.run_views import WrittenStore, store_view

    with working("Importing"):
        run = es.import_(source, output, fit=fit, **given)
    result = WrittenStore.of(run, output, fit)
    show(result, store_view, as_json, result.warnings)


@click.command()
@click.argument("source", metavar="CHAIN")
@click.option(
    "--cross-check",
    type=click.Choice(["harmonic"]),
    help="Also run your installed harmonic on the same rows.",
)
@options.together(verbosity, options.as_json, options.strict, options.fitting, options.reading)
def evidence(source: str, verbose: bool, as_json: bool, strict: bool, **given: Any) -> int:
    """Give ln Z under the original prior."""
    from evidencesens.reporting.run_views import evidence_view

    with working("Fitting") as progress:
        result = es.evidence(source, progress=progress, **given)
    show(result, lambda _: evidence_view(result, verbose), as_json, result.warnings)
    return int(strict and result.withheld)


@click.command(cls=Repeatable)
@click.argument("source", metavar="CHAIN...", nargs=-1, required=True)
@click.option(
    "--alt", multiple=True, metavar="[LABEL:] SPEC", help="The new prior. Default: the chain's own."
)
@click.option("--to", required=True, type=click.Choice(["getdist", "anesthetic", "store", "csv"], False))
@click.option("-o", "--output", required=True, metavar="PATH", help="The file to write, or GetDist's root.")
@click.option(
    "--resample", type=int, metavar="N", help="Write N equally weighted draws instead of weighted rows."
)
@options.together(options.overwrite, options.as_json, options.strict, options.fitting, options.reading)
def export(source: tuple[str, ...], alt: tuple[str, ...], as_json: bool, strict: bool, **given: Any) -> int:
    """Write the posterior under another prior, for GetDist, anesthetic or a spreadsheet.

    \b
    evidencesens export CHAIN --alt "r ~ halfnormal(0.05)" --to getdist -o narrow
    """
    from evidencesens.reporting.run_views import export_view

    if len(alt) > 1:
        raise click.UsageError('an export has one prior: give --alt once, and join statements with ";"')
    with working("Exporting") as progress:
        result = es.export(source, alt[0] if alt else None, progress=progress, **given)
    show(result, export_view, as_json, result.warnings)
    show_ways_on([result], wrote=False)
    return int(strict and result.withheld)


def _odds(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    try:
        return {name.strip(): float(value) for name, value in (text.rsplit("=", 1) for text in given)}
    except ValueError:
        raise click.BadParameter("write NAME=NUMBER, such as lcdm=10") from None


@click.command(cls=Repeatable)
@click.argument("sources", metavar="[LABEL:] CHAIN...", nargs=-1, required=True)
@options.alternatives
@click.option("--each", metavar="COLUMN", help="With one CHAIN: rank the values of this integer parameter.")
@click.option(
    "--reference",
    metavar="NAME",
    help="The model that ln B is against. Default: the first, or with one CHAIN the best.",
)
@click.option(
    "--odds", multiple=True, metavar="NAME=NUMBER", callback=_odds, help="A model's prior odds. Default: 1."
)
@click.option(
    "--joint", metavar="CHAIN", help="The run on all the CHAINs' data together: give their tension."
)
@options.offset_is_real
@click.option("--plot", metavar="FILE", help="Draw the ranking to a .pdf, .png or .svg file.")
@latex_option
@options.together(options.overwrite, options.as_json, options.strict, options.fitting, options.reading)
def models(
    sources: tuple[str, ...],
    joint: str | None,
    reference: str | None,
    odds: dict[str, float],
    each: str | None,
    plot: str | None,
    latex: str | None,
    overwrite: bool,
    as_json: bool,
    strict: bool,
    **given: Any,
) -> int:
    """Compare models of the same data, or with --joint, measure the tension between data sets.

    With one CHAIN, each --alt is a model to rank, or a YAML file of named ones. With several, a statement in --alt
    changes every model that has its parameters. One in --prior fills in what each run's files lack, and "NAME: SPEC"
    is for that run alone.

    \b
    evidencesens models CHAIN --alt "R2: N ~ uniform(50, 60); n_s = 1 - 2/N; r = 12/N**2" --alt more.yaml
    evidencesens models "lcdm: CHAIN" "w0wa: CHAIN" --alt "narrow: w ~ uniform(-2, 0)"
    evidencesens models CMB BAO --joint CMB_BAO
    """
    from evidencesens.analyses.ranking import ModelRanking
    from evidencesens.reporting.model_plots import plot_models
    from evidencesens.reporting.model_views import models_view, tension_view

    if joint and (reference or odds or each or plot or latex):
        raise click.UsageError(
            "--reference, --odds, --each, --plot and --latex are for models of the same data, so not for --joint"
        )
    check_outputs(latex, plot, overwrite)
    if joint:
        with working("Comparing") as progress:
            tension = es.tension(sources, joint, progress=progress, **given)
        show(tension, tension_view, as_json, tension.warnings)
        return int(strict and tension.withheld)
    with working("Comparing") as progress:
        result = es.models(sources, each=each, reference=reference, odds=odds, progress=progress, **given)
    written = write_outputs(result, latex, plot, lambda: plot_models(result).figure.figure, overwrite)
    show(result, lambda result: [*models_view(result), *written], as_json, result.warnings)
    if isinstance(result, ModelRanking):
        show_ways_on(result, wrote=bool(latex or plot))
    return int(strict and result.withheld)


@click.command()
@click.argument("source", metavar="FILE.yaml")
@click.option("-o", "--output", required=True, metavar="FILE", help="The table to write, such as table.csv.")
@click.option("-j", "--workers", type=int, help="Local processes. Default: one for each core, up to 8.")
@click.option("--dask", metavar="ADDRESS|FILE", help="Run on this Dask scheduler instead.")
@click.option(
    "--resume/--no-resume", default=True, help="Keep the finished chains that are unchanged. Default: on."
)
@click.option("--allow-pickle", is_flag=True, help="Open pickles. This runs any code that they hold.")
@options.together(options.overwrite, options.as_json, options.strict)
def batch(source: str, dask: str | None, as_json: bool, strict: bool, **given: Any) -> int:
    """Put one file's alternatives and sweeps to many chains, and write one table.

    \b
    chains:
      - runs/*
      - {path: other/run, prior: "r ~ uniform(0, 1)"}
    alternatives:
      log: r ~ loguniform(1e-5, 0.5)
    null: r = 0
    """
    from evidencesens.batching.batch import batch_view

    with _dask_client(dask) if dask else nullcontext() as client, working("Chains") as progress:
        result = es.batch(source, executor=client, wording=WORDING, progress=progress, **given)
    show(result, batch_view, as_json)
    return int(strict and result.withheld)


@contextmanager
def _dask_client(scheduler: str) -> Iterator[Any]:
    """A client of the running scheduler at an address, or in a scheduler file."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--dask needs Dask's distributed: pip install 'evidencesens[dask]'") from None
    is_file = Path(scheduler).is_file()
    if not is_file and ":" not in scheduler:
        raise InputError(f"--dask {scheduler!r} is no scheduler file, and no address such as tcp://HOST:8786")
    try:
        client = Client(**{"scheduler_file" if is_file else "address": scheduler}, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client
