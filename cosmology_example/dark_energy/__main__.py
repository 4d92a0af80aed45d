"""Does dark energy evolve? Answered from one w0-wa chain, beside the exact integrals."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from scipy import stats

import evidencesens as es
from cosmology_example.dark_energy.exact import exact_log_z
from cosmology_example.dark_energy.likelihood import FOLDER, log_likelihood
from evidencesens.tables.as_terminal import renderable
from evidencesens.tables.numerals import log_bf_text
from evidencesens.tables.parts import Table, TableCell

# Each prior on w and wa: its spec, and the same for the exact integral.
PRIORS: dict[str, tuple[str, dict[str, Any]]] = {
    "narrower box": (
        "w ~ uniform(-1.5, -0.5); wa ~ uniform(-2, 1)",
        {"w": stats.uniform(-1.5, 1), "wa": stats.uniform(-2, 3)},
    ),
    "wider box": ("wa ~ uniform(-10, 5)", {"wa": stats.uniform(-10, 15)}),
    "close to Lambda": (
        "w ~ normal(-1, 0.05); wa ~ normal(0, 0.15)",
        {"w": stats.norm(-1, 0.05), "wa": stats.norm(0, 0.15)},
    ),
}
NULLS = {"Lambda": {"w": -1, "wa": 0}, "constant w": {"wa": 0}}
# Gaussian priors about Lambda, with wa three times as wide as w.
FAMILY, WIDTHS = "w ~ normal(-1, width); wa ~ normal(0, 3*width)", np.geomspace(0.02, 1, 9)
EXACT_DRAWS = 2**14
FIGURE = Path(__file__).resolve().parents[1] / "out" / "dark_energy.png"


def spec_of(null: str) -> str:
    return "; ".join(f"{name} = {value}" for name, value in NULLS[null].items())


def table(routes: dict[str, es.Run]) -> Table:
    """A prior on w that constant w shares applies to that model too."""
    rows: list[list[TableCell]] = []
    specs, truths = (
        {name: spec for name, (spec, _) in PRIORS.items()},
        [{}, *(own for _, own in PRIORS.values())],
    )
    for null, fixed in NULLS.items():
        results = [es.compare(run, specs, null=spec_of(null)) for run in routes.values()]
        for i, (name, prior) in enumerate(zip(["DESI's box", *PRIORS], truths, strict=True)):
            exact = (
                exact_log_z(prior, draws=EXACT_DRAWS)[0] - exact_log_z(prior | fixed, draws=EXACT_DRAWS)[0]
            )
            cells = [
                log_bf_text(
                    row.log_bf_vs_null,
                    row.log_bf_vs_null_err,
                    row.log_bf_vs_null_lower,
                    row.log_bf_vs_null_upper,
                )
                for row in ((result.original, *result)[i] for result in results)
            ]
            rows.append([null if i == 0 else "", name, *cells, f"{exact:+.2f}"])
    return Table(["against", "prior on w, wa", *routes, "exact"], rows)


def draw(run: es.Run) -> Figure:
    swept = es.sweep(run, FAMILY, {"width": WIDTHS}, null=spec_of("Lambda"), refine=False)
    null = exact_log_z(NULLS["Lambda"], draws=EXACT_DRAWS)[0]
    priors = ({"w": stats.norm(-1, width), "wa": stats.norm(0, 3 * width)} for width in WIDTHS)
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.axhline(0, color="0.8", linewidth=0.8)
    axes.plot(
        WIDTHS,
        [exact_log_z(prior, draws=EXACT_DRAWS)[0] - null for prior in priors],
        color="0.5",
        label="exact",
    )
    values, errors = swept.array("log_bf_vs_null"), swept.array("log_bf_vs_null_err")
    axes.errorbar(
        WIDTHS, values, errors, fmt="o", color="black", capsize=3, markersize=4, label="from the chain alone"
    )
    axes.set(xscale="log", xlabel=r"$\sigma$, for $w_0 = -1 \pm \sigma$ and $w_a = 0 \pm 3\sigma$")
    axes.set(ylabel=r"$\ln B$, $w_0$-$w_a$ against $\Lambda$")
    axes.legend(frameon=False)
    return figure


def main(figure: Path = FIGURE) -> None:
    run = es.read(FOLDER / "w0wa")
    routes = {
        "by default": run,
        "--extrapolate": es.read(run, extrapolate=True),
        "--likelihood": es.read(run, likelihood=log_likelihood, max_calls=500),
    }
    console = Console(highlight=False, markup=False, width=110)
    console.print("DESI DR2 BAO + compressed CMB + Union3. ln B above 0 favours evolving dark energy.\n")
    console.print(renderable([table(routes)]))
    console.print(f"\n--likelihood: {routes['--likelihood'].likelihood_calls} calls for the whole column")
    figure.parent.mkdir(exist_ok=True)
    draw(routes["--extrapolate"]).savefig(figure, dpi=160)
    console.print(
        f"figure: {figure.relative_to(Path.cwd()) if figure.is_relative_to(Path.cwd()) else figure}"
    )


if __name__ == "__main__":
    main()
