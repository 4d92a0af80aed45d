"""The commands that ask how a chain's results depend on its prior."""

from __future__ import annotations

import re
import shlex
from typing import TYPE_CHECKING, Any

import click

import evidencesens as es
from evidencesens.cli import shared_options as options
from evidencesens.cli.paper_outputs import check_outputs, latex_option, write_outputs
from evidencesens.cli.printing import WORDING, Repeatable, show, show_ways_on, verbosity, working
from evidencesens.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _labels(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if not given:
        return {}
    from evidencesens.tables.notation import checked_label

    labels = {}
    for text in given:
        name, equals, latex = text.partition("=")
        if not equals:
            raise click.BadParameter(r"write NAME=LATEX, such as 'mnu=\Sigma m_\nu'")
        labels[name.strip()] = checked_label(name.strip(), latex)
    return labels


_param_labels = click.option(
    "--param-label",
    "param_labels",
    multiple=True,
    metavar="NAME=LATEX",
    callback=_labels,
    help=r"A parameter's label in tables and figures: 'mnu=\Sigma m_\nu'. Repeatable.",
)


@click.command(cls=Repeatable)
@click.argument("source", metavar="CHAIN...", nargs=-1, required=True)
@options.together(options.alternatives, options.null)
@click.option(
    "--add",
    multiple=True,
    metavar="[LABEL:] DATA",
    help='Further data: "H0 ~ normal(73, 1)", an expression for its ln L, or another chain. Repeatable.',
)
@click.option(
    "--write-rerun", metavar="FOLDER", help="Write the sampler's input for each prior that is refused."
)
@latex_option
@click.option(
    "--plot", metavar="FILE", help="Draw the posteriors' triangle plot to a .pdf, .png or .svg file."
)
@options.together(_param_labels, options.overwrite, verbosity)
@options.together(options.as_json, options.strict, options.fitting, options.reading)
def compare(
    source: tuple[str, ...],
    latex: str | None,
    plot: str | None,
    param_labels: dict[str, str],
    verbose: bool,
    as_json: bool,
    strict: bool,
    **given: Any,
) -> int:
    """Give ln Z, Bayes factors and limits under other priors. Several CHAINs of one likelihood are pooled.

    \b
    evidencesens compare CHAIN --alt "log: r ~ loguniform(1e-5, 0.5)" --null "r = 0"
    """
    from evidencesens.reporting.comparison_view import comparison_view

    check_outputs(latex, plot, given["overwrite"])
    with working("Comparing") as progress:
        result = es.compare(source, progress=progress, **given)
    if param_labels:
        result = result.with_labels(param_labels)

    def draw() -> Figure | None:
        return es.plot_posteriors(result)[0, 0].figure if result.original.posterior else None

    written = write_outputs(result, latex, plot, draw, given["overwrite"])
    show(result, lambda _: [*comparison_view(result, verbose), *written], as_json, result.original.warnings)
    show_ways_on([result.original, *result, result.null], wrote=bool(written or given["write_rerun"]))
    return int(strict and result.withheld)


@click.command()
def example() -> None:
    """Compare log and uniform priors on r, from a small chain that comes with the package."""
    arguments = [str(es.example_chain()), "--alt", "log: r ~ loguniform(1e-5, 0.5)", "--null", "r = 0"]
    click.echo(f"$ evidencesens compare {shlex.join(arguments)}\n")
    compare.main(arguments, standalone_mode=False)


@click.command(cls=Repeatable)
@click.argument("source", metavar="CHAIN")
@click.argument("spec", metavar="SPEC")
@options.together(options.grid, options.null)
@click.option(
    "--quantity",
    "quantities",
    multiple=True,
    metavar="NAME|EXPR",
    help="Also give its mean, spread and limits in each cell. Repeatable.",
)
@click.option(
    "--log-z/--no-log-z", default=True, help="Give each cell's ln Z, which takes one flow. Default: on."
)
@click.option("--refine/--no-refine", default=True, help="Seek the extremes between cells too. Default: on.")
@options.together(latex_option, options.plotting, _param_labels, verbosity)
@options.together(options.as_json, options.strict, options.fitting, options.reading)
def sweep(
    source: str,
    latex: str | None,
    plot: str | None,
    param_labels: dict[str, str],
    overwrite: bool,
    verbose: bool,
    as_json: bool,
    strict: bool,
    **given: Any,
) -> int:
    """Give the Bayes factor over a grid of priors, and its worst case.

    \b
    evidencesens sweep CHAIN "r ~ uniform(0, hi)" --grid hi=0.05:0.5:46 --null "r = 0"
    """
    from evidencesens.reporting.scan_views import sweep_view

    check_outputs(latex, plot, overwrite)
    with working("Sweeping") as progress:
        result = es.sweep(source, progress=progress, **given)
    if param_labels:
        result = result.with_labels(param_labels)
    written = write_outputs(result, latex, plot, lambda: es.plot_sweep(result).figure.figure, overwrite)
    show(result, lambda _: [*sweep_view(result, verbose), *written], as_json, result.warnings)
    show_ways_on(result.cells, wrote=bool(written))
    return int(strict and result.withheld)


def _null_model(text: str) -> str | float:
    """A chain or a spec, or the ln Z of a model that has no parameters."""
    try:
        return float(text)
    except ValueError:
        return text


@click.command()
@click.argument("chains", metavar="CHAIN...", nargs=-1, required=True)
@click.argument("spec", metavar="SPEC")
@options.grid
@click.option(
    "--null",
    "nulls",
    multiple=True,
    metavar="SPEC|CHAIN|LN_Z",
    help='The simpler model, such as "delta = 0". Repeat it for the runs of several.',
)
@options.offset_is_real
@click.option("--anchor", multiple=True, metavar="NAME=VALUE", help="Default: the posterior median.")
@click.option(
    "--anchor-log-bf",
    type=float,
    multiple=True,
    help="ln B at the anchor, if you have it. With several runs, one for each in order, against any one model.",
)
@click.option("--anchor-error", type=float, default=0.0, help="The error of each such value. Default: 0.")
@click.option(
    "--include", metavar="TEST", help='In a product-space run, the models with the effect: "k == 1".'
)
@click.option("--prior-inclusion", type=float, help="The prior probability that the run gave those models.")
@click.option(
    "--model-prior",
    "model_priors",
    type=float,
    multiple=True,
    help="With several runs, each model's prior probability, in order. Default: equal.",
)
@click.option("--method", type=click.Choice(["iwmde", "kde"], False), default="iwmde", help="Default: iwmde.")
@options.together(options.plotting, options.as_json, options.strict, options.flows, options.reading)
def hyper(
    chains: tuple[str, ...],
    nulls: tuple[str, ...],
    plot: str | None,
    overwrite: bool,
    as_json: bool,
    strict: bool,
    **given: Any,
) -> int:
    """Give the Bayes factor against a hyper-parameter that the chain sampled.

    \b
    evidencesens hyper CHAIN "delta ~ cauchy(0, g)" --grid g=0.1:2:20 --null "delta = 0"
    """
    from evidencesens.reporting import style
    from evidencesens.reporting.scan_views import hyper_view

    if plot:
        style.check_figure_target(plot, overwrite)
    models = [_null_model(text) for text in nulls]
    null = models[0] if len(models) == 1 else models
    with working("Estimating") as progress:
        result = es.hyper(chains, null=null if models else None, progress=progress, **given)
    if plot:
        style.save(es.plot_hyper(result).figure, plot, overwrite)
    show(result, hyper_view, as_json, result.warnings)
    return int(strict and result.withheld)


@click.command()
@click.argument("source", metavar="CHAIN")
@click.option(
    "--quantity",
    "quantities",
    multiple=True,
    metavar="EXPR",
    help="A column or an expression. Repeatable. Default: the sampled parameters and defined names.",
)
@click.option(
    "--block",
    "blocks",
    multiple=True,
    metavar="NAME=A,B,...",
    help='Parameters whose priors form one block: "calibration = A_planck, cal*". Repeatable.',
)
@click.option("--threshold", default=0.05, show_default=True, help="The CJS or edge response that counts.")
@click.option(
    "--alpha", "alphas", type=float, multiple=True, help="Also give means and ln Z at this power. Repeatable."
)
@click.option(
    "--fail-on",
    type=click.Choice(["conflict", "prior-dominated", "cut", "any"]),
    multiple=True,
    help="Exit with 1 if a quantity has this reading, or cannot be cleared of it. Repeatable.",
)
@options.together(options.as_json, options.strict, options.reading)
@options.unused_seed
def power(source: str, fail_on: tuple[str, ...], as_json: bool, strict: bool, **given: Any) -> int:
    """Say which results rest on the prior, by scaling it and moving its edges."""
    from evidencesens.reporting.power_view import power_view

    result = es.power(source, **given)
    show(result, power_view, as_json, result.warnings)
    return int((strict and result.withheld) or any(map(result.failing, fail_on)))


@click.command()
@click.argument("source", metavar="CHAIN")
@click.argument("spec", metavar="SPEC")
@click.option(
    "--grid",
    multiple=True,
    metavar="NAME=LO,HI",
    help="A hyper-parameter's range, or its values as for sweep. Repeatable.",
)
@click.option(
    "--standardise/--no-standardise",
    default=True,
    help="Measure each parameter in its posterior sd, or in the chain's units. Default: on.",
)
@options.together(options.as_json, options.strict, options.reading)
@options.unused_seed
def fisher(source: str, as_json: bool, strict: bool, **given: Any) -> int:
    """Give the Fisher divergence to another prior's posterior, and its largest value over a box.

    \b
    evidencesens fisher CHAIN "tau ~ normal(mu, sd)" --grid mu=0.05,0.07 --grid sd=0.005,0.02
    """
    from evidencesens.reporting.scan_views import fisher_view

    result = es.fisher(source, **given)
    show(result, fisher_view, as_json, result.warnings)
    return int(strict and result.withheld)


@click.command(cls=Repeatable)
@click.argument("source", metavar="CHAIN")
@click.option(
    "-o", "--output", default="report.html", show_default=True, metavar="FILE", help="The page to write."
)
@click.option(
    "--files", metavar="FOLDER", help="Also write the appendix as LaTeX there, with its tables and figures."
)
@options.together(latex_option, _param_labels, verbosity)
@options.together(options.overwrite, options.alternatives, options.null)
@click.option(
    "--sweep", multiple=True, metavar="SPEC", help='A family of priors: "r ~ uniform(0, hi)". Repeatable.'
)
@click.option(
    "--grid",
    multiple=True,
    metavar="NAME=START:STOP:COUNT",
    help="A hyper-parameter's values, for each --sweep that names it. Repeatable.",
)
@click.option(
    "--quantity",
    "quantities",
    multiple=True,
    metavar="NAME|EXPR",
    help="A constraint to follow. Repeatable. Default: the sampled parameters and defined names.",
)
@click.option(
    "--defaults/--no-defaults", default=True, help="Try the suggested priors beside your own. Default: on."
)
@options.together(options.as_json, options.strict, options.fitting, options.reading)
def report(
    source: str,
    sweep: tuple[str, ...],
    grid: tuple[str, ...],
    latex: str | None,
    verbose: bool,
    as_json: bool,
    strict: bool,
    **given: Any,
) -> int:
    """Write the appendix for a referee: which priors the evidence and the constraints rest on.

    \b
    evidencesens report CHAIN --alt "log: r ~ loguniform(1e-5, 0.5)" --null "r = 0"
    """
    from evidencesens.io.atomic import check_distinct
    from evidencesens.reporting.report_view import report_view

    check_distinct(filter(None, [latex, given["output"], given["files"]]))
    check_outputs(latex, None, given["overwrite"])
    with working("Trying priors") as progress:
        result = es.report(source, sweeps=_paired(sweep, grid), wording=WORDING, progress=progress, **given)
    if latex:
        result.to_latex(latex, caption=True, overwrite=given["overwrite"])
    written = [given["output"], given["files"], latex]
    show(result, lambda _: report_view(result, written, verbose), as_json, result.original.warnings)
    show_ways_on([result.original, *result.alternatives], wrote=True)
    return int(strict and result.withheld)


def _paired(specs: tuple[str, ...], grids: tuple[str, ...]) -> list[tuple[str, list[str]]]:
    """Each sweep with the grids of the names that it uses."""
    pairs = []
    for spec in specs:
        words = re.findall(r"\w+", spec)
        pairs.append((spec, [grid for grid in grids if grid.partition("=")[0].strip() in words]))
    for grid in grids:
        if not any(grid in own for _, own in pairs):
            raise InputError(f"--grid {grid!r}: no --sweep uses that name")
    for spec, own in pairs:
        if not own:
            raise InputError(f"--sweep {spec!r} needs a --grid, such as hi=0.05:0.5:46")
    return pairs
