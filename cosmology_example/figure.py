"""The example's figure: the posterior of r under each prior, and the evidences."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from evidencesens.results import UnderPrior

EDGES = np.linspace(0, 0.2, 41)


def density(row: UnderPrior) -> Any:
    assert row.posterior is not None
    return np.histogram(row.posterior.values("r"), EDGES, weights=row.posterior.weights)[0] / np.diff(EDGES)


def draw(
    ours: dict[str, UnderPrior], rerun: UnderPrior, none: UnderPrior | None, runs: dict[str, Any]
) -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    posterior, evidence = figure.subplots(1, 2)
    for (prior, row), colour, line in zip(ours.items(), ("black", "tab:blue"), ("-", "--"), strict=True):
        posterior.stairs(density(row), EDGES, color=colour, linestyle=line, linewidth=1.4, label=prior)
    centres = (EDGES[1:] + EDGES[:-1]) / 2
    posterior.plot(centres, density(rerun), ".", color="tab:orange", label="log prior, MCMC rerun")
    posterior.set(xlabel="$r$", ylabel="posterior density", yscale="log", xlim=(0, 0.2), ylim=(0.02, 300))
    posterior.set_xticks(np.linspace(0, 0.2, 5))
    posterior.legend(frameon=False)

    assert none is not None
    rows = ours | {"r = 0": none}
    nested = [runs[f"bkp_{name}_nested"] for name in ("uniform_r", "log_r", "no_tensors")]
    y = np.arange(len(rows))
    values, errors = np.array([[row.log_z, row.log_z_err] for row in rows.values()]).T
    evidence.vlines(
        [runs["quadrature"][prior]["log_z"] for prior in rows], y - 0.35, y + 0.35, "grey", label="quadrature"
    )
    evidence.errorbar(
        values, y - 0.12, xerr=errors, fmt="o", color="black", capsize=3, label="from the uniform chain"
    )
    values, errors = np.array([[run["log_z"], run["log_z_err"]] for run in nested]).T
    evidence.errorbar(
        values, y + 0.12, xerr=errors, fmt="s", color="tab:orange", capsize=3, label="nested reruns"
    )
    evidence.set_yticks(y, [prior.replace("(", "\n(") for prior in rows])
    evidence.set(xlabel=r"$\ln Z$", ylim=(len(rows) - 0.4, -0.6))
    evidence.legend(frameon=False, loc="lower left")
    return figure
