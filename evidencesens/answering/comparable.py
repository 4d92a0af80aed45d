"""Whether the evidences of two runs can be set against each other."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from evidencesens.answering.model import Model
from evidencesens.estimator import EmptyHalfSpace
from evidencesens.flows import coordinates
from evidencesens.messages import option
from evidencesens.pooling import contradictions
from evidencesens.priors.prior import Prior
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run


def mismatches(first: Run, second: Run) -> list[Reason]:
    """What two runs differ in, beyond the parameters that only one of them has."""
    found = []
    ours, theirs = (run.samples.source.details.get("likelihoods") for run in (first, second))
    if ours and theirs and ours != theirs:
        text = f"the runs' likelihoods differ ({ours} against {theirs}), so their constants need not cancel"
        found.append(Reason(Code.NOT_COMPARABLE, text))
    owners = {name: (first.prior.owner(name), second.prior.owner(name)) for name in first.samples.sampled}
    if differing := [name for name, (a, b) in owners.items() if a and b and a != b]:
        text = f"the runs have different priors on {', '.join(differing)}, and the Bayes factor includes that"
        found.append(Reason(Code.ASSUMPTION, text))
    if faults := contradictions(first, second):
        text = (
            f"if the two runs share one likelihood, they contradict each other: {'; '.join(faults)}. "
            "One of them then missed a region, and the Bayes factor between them is wrong"
        )
        found.append(Reason(Code.RUNS_CONTRADICT, text))
    return found


def unshared_factors(first: Prior, second: Prior) -> list[Reason]:
    """A factor that cannot be normalised counts as data, so it matters if only one of two models has it."""
    differing = sorted(extra.text for extra in set(first.unintegrable) ^ set(second.unintegrable))
    text = f"only one model has {' and '.join(differing)}, which counts as part of its likelihood"
    return [Reason(Code.COUNTS_AS_DATA, text)] if differing else []


def unstated_cuts(run: Run) -> list[EmptyHalfSpace]:
    """The flat edges of the rows that the flow found, and that the prior does not account for."""
    return [cut for cut in run.fit.cuts if not _is_stated(run, cut)]


def _is_stated(run: Run, cut: EmptyHalfSpace) -> bool:
    """Whether the prior's own extras exclude the points just past an edge that the flow found."""
    posterior, names = run.posterior, run.samples.sampled
    plain = all(
        expr.op == "name" or not c
        for c, expr in zip(cut.coefficients, coordinates(posterior.prior, names), strict=True)
    )
    stated = Prior((), posterior.prior.on(names).extras)
    if not plain or not stated.extras:
        return False
    x = posterior.matrix(names)
    depth = cut.bound - x @ cut.coefficients
    nearest = np.argsort(depth)[:20]
    across = np.average((x - posterior.weights @ x) * -depth[:, None], axis=0, weights=posterior.weights)
    beyond = x[nearest] + across * (
        depth[nearest, None] / (across @ cut.coefficients) + 0.2 / np.sqrt(across @ cut.coefficients)
    )
    return bool(np.isinf(stated.log_density(dict(zip(names, beyond.T, strict=True)))).mean() > 0.5)


def across_conventions(runs: Mapping[str, Run]) -> dict[str, Reason]:
    """The runs that count an excluded region as zero likelihood while another renormalises, each with the reason.

    A run that excludes nothing has the same ln Z on both conventions.
    """
    behind_cuts = {name: _parameters_behind_cuts(run) for name, run in runs.items()}
    barred = {}
    for name, run in runs.items():
        for other_name, other in runs.items() if behind_cuts[name] else ():
            cuts = [
                extra for extra in other.prior.extras if extra.inequality and extra not in run.prior.extras
            ]
            same_cut = any(behind_cuts[name] & set(cut.names) for cut in cuts)
            renormalises = cuts and Model(other.prior).convention == "zero prior"
            if renormalises and (same_cut or not behind_cuts[other_name]):
                text = (
                    "its rows stop at a cut that is not stated, and so counts as zero likelihood, "
                    f"while {other_name} renormalises its prior for {cuts[0].text}"
                )
                remedy = f"state the cut of {name} too, with " + option("prior")
                barred[name] = Reason(Code.UNSTATED_CUT, text, remedy)
    return barred


def _parameters_behind_cuts(run: Run) -> set[str]:
    return {run.samples.sampled[i] for cut in unstated_cuts(run) for i in np.flatnonzero(cut.coefficients)}
