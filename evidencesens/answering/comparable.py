"""Whether the evidences of two runs can be set against each other."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from evidencesens.answering.answers import Answer
from evidencesens.answering.model import Model
from evidencesens.estimator import EmptyHalfSpace
from evidencesens.flows import coordinates
from evidencesens.messages import option
from evidencesens.pooling import one_likelihood
from evidencesens.priors.prior import Prior
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run

_REAL = option("offset_is_real", True)


def obstacles(first: Run, second: Run) -> list[Reason]:
    """Why the difference of two runs' ln Z is no Bayes factor, unless the user says that their offset is real."""
    shared = one_likelihood(first, second)
    if shared and shared.offset:
        text = (
            f"the two runs' ln L are one function, apart from a constant of {abs(shared.offset.value):.3g}, "
            "and their Bayes factor would hold that constant"
        )
        return [
            Reason(
                Code.NOT_COMPARABLE, text, "normalise both likelihoods alike, or if they are, give " + _REAL
            )
        ]
    if shared and shared.faults:
        text = (
            "the two runs' ln L are one function where both have rows, and yet they contradict each other: "
            f"{'; '.join(shared.faults)}. One of them missed a region"
        )
        remedy = "run them for longer, or if one model's likelihood does exclude that region, give " + _REAL
        return [Reason(Code.RUNS_CONTRADICT, text, remedy)]
    ours, theirs = (run.samples.source.details.get("likelihoods") for run in (first, second))
    if ours and theirs and ours != theirs and not (shared and shared.is_precise):
        text = f"the runs' likelihoods differ ({ours} against {theirs}), so their constants need not cancel"
        return [
            Reason(
                Code.NOT_COMPARABLE, text, "if they are of the same data and normalised alike, give " + _REAL
            )
        ]
    return []


def differing_priors(first: Run, second: Run) -> list[Reason]:
    """The shared parameters on which two runs have different priors, which is then part of what is compared."""
    owners = {name: (first.prior.owner(name), second.prior.owner(name)) for name in first.samples.sampled}
    differing = [name for name, (a, b) in owners.items() if a and b and a != b]
    text = f"the runs have different priors on {', '.join(differing)}, and the Bayes factor includes that"
    return [Reason(Code.ASSUMPTION, text)] if differing else []


def unshared_factors(first: Answer, second: Answer) -> tuple[list[Reason], list[Reason]]:
    """The obstacle and the convention that follow if only one of two models has factors that cannot be normalised.

    A cut has no constant, so it counts as zero likelihood. Any other factor would put its own into ln B.
    """
    cuts, others = list[str](), list[str]()
    for ours, theirs in ((first, second), (second, first)):
        columns = ours.run.posterior.columns
        for extra in set(ours.model.prior.unintegrable) - set(theirs.model.prior.unintegrable):
            is_cut = extra.inequality or np.isin(extra.log_density(columns), (0, -np.inf)).all()
            (cuts if is_cut else others).append(extra.text)
    text = f"only one model has {' and '.join(sorted(others))}, whose normalisation is not known"
    obstacle = Reason(
        Code.CANNOT_NORMALISE, text, "to count it as a part of that model's likelihood, give " + _REAL
    )
    text = (
        f"only one model has {' and '.join(sorted(cuts))}, and what that excludes counts as zero likelihood"
    )
    return [obstacle] if others else [], [Reason(Code.COUNTS_AS_DATA, text)] if cuts else []


def overruled(found: Iterable[Reason]) -> list[Reason]:
    """Obstacles as warnings, once the user has said that the offset is real."""
    return [Reason(Code.ASSUMPTION, reason.text + " (overruled by " + _REAL + ")") for reason in found]


def unstated_cuts(run: Run) -> list[EmptyHalfSpace]:
    """The flat edges of the rows that the flow found, and that the prior does not account for."""
    cuts = () if run.posterior.log_posterior is None else run.fit.cuts
    return [cut for cut in cuts if not _is_stated(run, cut)]


def _is_stated(run: Run, cut: EmptyHalfSpace) -> bool:
    """Whether the prior's own extras exclude the points just past an edge that the flow found."""
    posterior, names = run.posterior, run.samples.sampled
    plain = all(
        expr.op == "name" or not c
        for c, expr in zip(cut.coefficients, coordinates(posterior.prior, names), strict=True)
    )
    stated = Prior.of(
        [f for f in posterior.prior.on(names).factors if not f.is_density or (f.has_holes and f.reads[1:])]
    )
    if not plain or not stated.factors:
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
