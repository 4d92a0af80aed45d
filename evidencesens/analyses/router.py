"""The one place that chooses how a change of prior is answered: by weights, by a flow, by a marginal, or not at all."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from evidencesens.arrays import Floats, normalised_weights
from evidencesens.marginal import route as marginal
from evidencesens.priors.prior import Prior
from evidencesens.results import Verdict
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.weights.change import Change
from evidencesens.weights.cloud import Cloud
from evidencesens.weights.gates import REUSE_ESS_FRACTION, Weighing, lower_bound, weigh, weigh_block
from evidencesens.posterior import Posterior

# Two estimates of one number that differ by more than this many errors cannot both be right.
DISAGREEMENT = 4
# A gap between flow and weights wider than this means the rows themselves are in doubt.
LARGEST_GAP = 0.5


@dataclass(frozen=True, eq=False)
class Answer:
    """All for the bare products of the priors. `log_ratio`, `lower` and `upper` are relative to the prior that the
    rows were drawn under; `log_integral` is absolute, and comes only from a retrained flow."""

    verdict: Verdict
    notes: tuple[str, ...] = ()
    log_ratio: Estimate | None = None
    log_integral: Estimate | None = None
    lower: float | None = None
    upper: float | None = None
    k_hat: float | None = None
    ess_fraction: float | None = None
    effective_rows: float | None = None
    cloud: Callable[[], Cloud] | None = None


def route(run: Run, target: Prior, *, retrain: bool = True, by_values: bool = True) -> Answer:
    """The integral of L x `target`. Without `retrain`, weights that pass the gates are the answer ("reweight").

    Without `by_values`, a marginal comes from the positions of the rows alone, which takes no conditional flow.
    """
    posterior = run.posterior
    change = Change(posterior.prior, target)
    if obstacle := _obstacle(run, change):
        return Answer("refit", (obstacle,))
    if change.has_point:
        return _by_marginal(run, change, None, by_values)
    weighing = weigh(posterior, change)
    if weighing.obstacle:
        answer = _by_marginal(run, change, weighing, by_values)
    else:
        answer = with_cloud(run, target, weighing)
        if retrain and run.obstacle_under(target) is None and run.fit.log_z is not None:
            reuse = weighing.ess_fraction >= REUSE_ESS_FRACTION
            answer = replace(answer, verdict="reuse") if reuse else _retrained(run, change, weighing, answer)
    diagnostics = weighing.k_hat, weighing.ess_fraction, weighing.effective_rows
    return replace(answer, k_hat=diagnostics[0], ess_fraction=diagnostics[1], effective_rows=diagnostics[2])


def by_weights(run: Run, stacked: Prior) -> list[Weighing]:
    """The first step of `route` for a block of priors; empty if weights do not apply to them."""
    change = Change(run.posterior.prior, stacked)
    return [] if _obstacle(run, change) or change.has_point else weigh_block(run.posterior, change)


def reweighted(weighing: Weighing, cloud: Callable[[], Cloud] | None = None) -> Answer:
    """The answer of weights that passed the gates. It keeps none of the rows."""
    return Answer(
        "reweight",
        tuple(weighing.assumptions),
        weighing.log_mean,
        k_hat=weighing.k_hat,
        ess_fraction=weighing.ess_fraction,
        effective_rows=weighing.effective_rows,
        cloud=cloud,
    )


def with_cloud(run: Run, target: Prior, weighing: Weighing) -> Answer:
    """As `reweighted`, with the posterior."""
    posterior = run.posterior
    return reweighted(
        weighing,
        lambda: Cloud.of(posterior, target, normalised_weights(posterior.log_weights + weighing.log_ratio)),
    )


def _obstacle(run: Run, change: Change) -> str | None:
    if fault := run.spoilt("everything"):
        return fault
    for finding in run.audit.findings:
        if finding.spoils == "parameters" and set(finding.parameters) & set(change.touched):
            return finding.message
    if change.unknown:
        return f"the original prior of {', '.join(change.unknown)} is not in the files: give {run.hint(change.unknown)}"
    return None


def _retrained(run: Run, change: Change, weighing: Weighing, weighed: Answer) -> Answer:
    """A new flow, checked against the average weight. If it fails, the average weight has still passed its gates."""
    posterior, original = run.posterior, run.fit.log_z
    assert original is not None
    # The flow is fitted to exact values of ln(L x prior), so it takes the ratios unsmoothed.
    fit = run.flows.retrain(posterior, posterior.reweighted(change.new, change.log_ratio(posterior)))
    if fit.log_z is None:
        note = "a retrained flow failed its checks, so this is the average weight"
        return replace(weighed, notes=(*weighed.notes, note))
    log_integral = fit.log_z + weighing.uncovered
    log_ratio, mean = log_integral - original, weighing.log_mean
    gap = abs(log_ratio.value - mean.value)
    if gap <= DISAGREEMENT * math.hypot(log_ratio.error, mean.error):
        # On a hard posterior both flows can be less precise than a mild change's average weight.
        if mean.error < log_ratio.error:
            log_ratio, log_integral = mean, min(log_integral, original + mean, key=lambda total: total.error)
        return replace(weighed, verdict="retrain", log_ratio=log_ratio, log_integral=log_integral)
    note = f"the retrained flow and the average weight differ by {gap:.2g}"
    if gap > LARGEST_GAP:
        return Answer("refit", (f"{note}, so the rows may not be a fair sample",))
    return replace(
        weighed, notes=(*weighed.notes, f"{note}, which is in the error"), log_ratio=mean.widened(gap)
    )


def _by_marginal(run: Run, change: Change, weighing: Weighing | None, by_values: bool) -> Answer:
    notes = [weighing.obstacle] if weighing and weighing.obstacle else []
    lower = lower_bound(run.posterior, weighing) if weighing else None
    posterior, first = _after_easy_parts(run.posterior, change)
    rest = Change(posterior.prior, change.new)
    if not marginal.applies(posterior, rest):
        if change.has_point:
            notes.append(
                f"a fixed value needs the marginal density, which takes at most {marginal.MOST_PARAMETERS} sampled "
                f"parameters with known priors, and this changes {', '.join(rest.touched)}"
            )
        return Answer("refit", tuple(notes), lower=lower)

    def readings(names: tuple[str, ...]) -> tuple[Floats, Estimate] | None:
        if posterior.log_density is None or run.fit.log_z is None:
            return None
        log_q = run.flows.conditional(posterior, names)
        return None if log_q is None else (posterior.log_density - log_q, run.fit.log_z + first)

    found = marginal.marginalise(posterior, rest, readings if by_values else None)
    if found.log_ratio is None:
        upper = None if found.upper is None else found.upper + first.value + 3 * first.error
        notes += [found.text] if change.has_point or not notes else []
        notes += ["the upper bound assumes no further mode"] if upper is not None else []
        return Answer(
            "refit", tuple(notes), lower=lower, upper=None if upper is None else max(upper, lower or upper)
        )
    how = f"answered from {found.text}"
    notes += [how, *(weighing.assumptions if weighing else ())]
    return Answer("marginal", tuple(notes), first + found.log_ratio, cloud=found.cloud)


def _after_easy_parts(posterior: Posterior, change: Change) -> tuple[Posterior, Estimate]:
    """Reweight by the parts of a change that weights can carry, so that only the others need a density."""
    parts = change.parts()
    if len(parts) == 1 or (len(change.touched) <= 2 and marginal.applies(posterior, change)):
        return posterior, Estimate(0.0)
    weighings = {part: weigh(posterior, part) for part in parts if not part.has_point}
    easy = sorted(
        (p for p in weighings if not weighings[p].obstacle), key=lambda p: -weighings[p].ess_fraction
    )
    # Give the marginal as many of the harsher parts as it can take.
    room = marginal.MOST_PARAMETERS - sum(len(part.touched) for part in parts if part not in easy)
    while easy and len(easy[-1].touched) <= room and marginal.applies(posterior, easy[-1]):
        if weighings[easy[-1]].ess_fraction > 0.3 and len(easy) < len(parts):
            break
        room -= len(easy.pop().touched)
    first = change.restricted([factor for part in easy for factor in (*part.added, *part.removed)])
    if not easy or len(easy) == len(parts) or (weighing := weigh(posterior, first)).obstacle:
        return posterior, Estimate(0.0)
    key = ("reweighted", first.new)
    return posterior.remember(
        key, lambda: posterior.reweighted(first.new, first.log_ratio(posterior))
    ), weighing.log_mean
