"""What a quantity's numbers mean: how it compares with its own prior, its reading, and what to do about that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.analyses.power.conflict import CONFLICT_SIGMA
from evidencesens.analyses.power.sensitivity import Reading, Sensitivity
from evidencesens.arrays import normalised_weights
from evidencesens.messages import MAX_LISTED_NAMES, listed
from evidencesens.priors.expressions import Expr
from evidencesens.priors.prior import Prior
from evidencesens.stats.lattice import lattice
from evidencesens.stats.weighted import SortedSample, kish

# The prior of a function of one parameter is given by its quantiles. That of several takes more points, on a lattice.
PRIOR_QUANTILES, PRIOR_DRAWS = 4096, 32768


class Circumstances(NamedTuple):
    """What a reading needs to know besides the quantity's own row."""

    threshold: float
    prior_noise: float  # The CJS sensitivity to the prior that chance alone could give.
    likelihood_noise: float
    main_block: str | None  # The block of the prior that moves the quantity most.
    distance: float | None  # How far that block lies from the data, in sigma.
    own_distance: (
        float  # The same for the priors of the quantity's own parameters, whether or not they move it.
    )
    narrow_modes: bool  # Whether the quantity's spread is mostly the empty space between its modes.
    unmeasured: Sequence[str]  # The parameters whose priors may move the quantity, and could not be tested.


def reading_of(row: Sensitivity, given: Circumstances) -> tuple[Reading | None, str]:
    """The first reading that applies, and a sentence that says what to do."""
    name, threshold = row.name, given.threshold
    prior_cjs, likelihood_cjs = row.prior_cjs or 0.0, row.likelihood_cjs
    follows_prior = prior_cjs >= max(threshold, given.prior_noise)
    # Without ln L, neither of these two is known to hold.
    follows_data = likelihood_cjs is not None and likelihood_cjs >= max(threshold, given.likelihood_noise)
    # A power hardly changes the distribution function of two narrow modes, although the data have set both.
    narrowed = given.narrow_modes and row.grade != "weak"
    ignores_data = likelihood_cjs is not None and likelihood_cjs < threshold and not narrowed
    distance = given.distance if follows_prior and follows_data else None
    cuts = [edge.edge for edge in row.edges if edge.cuts]
    prior = f"the prior on {given.main_block}" if follows_prior else "its prior"

    if distance is not None and distance >= CONFLICT_SIGMA:
        return "prior-data conflict", (
            f"{name} moves with both the data and {prior}, which lie about {distance:.1f} sigma apart: "
            "check that prior, and quote the result under a wider one too."
        )
    # Data that press a quantity against one edge are not weak, however little they narrow it.
    weak_data = row.grade == "weak" and not (follows_data and _against_one_edge(row))
    # A run without ln L reads as "prior-sensitive" below, which does not clear it of a conflict either.
    left_open = follows_prior and likelihood_cjs is None and not weak_data
    if given.own_distance >= CONFLICT_SIGMA and not left_open:
        return "prior-data conflict", (
            f"The prior of {name} lies about {given.own_distance:.1f} sigma from the data: "
            "check that prior, and quote the result under a wider one too."
        )
    if weak_data or (ignores_data and (follows_prior or cuts)):
        cause = f"the prior's limits ({listed(cuts)})" if cuts and not follows_prior else prior
        return (
            "prior-dominated",
            f"{name} is set mostly by {cause}: do not quote it as a measurement from these data.",
        )
    if distance is not None:
        also = f", and rests on the cut at {listed(cuts)}" if cuts else ""
        return "prior-informed", (
            f"{name} moves with both the data and {prior}, which agree within {CONFLICT_SIGMA:g} sigma{also}: "
            "quote it with that prior."
        )
    if follows_prior:
        return "prior-sensitive", (
            f"{name} moves with {prior}, which this chain cannot check against the data: "
            "quote the result under a wider prior too."
        )
    if cuts:
        return "cut by the prior", (
            f"{name} rests on the prior's cut at {listed(cuts)}: if that edge is physical the result stands, "
            "quoted with its prior; if it is a choice, widen it and run again."
        )
    if prior_cjs >= threshold:
        return (
            None,
            f"{name} has no reading: its response to the prior is within the noise, so run a longer chain.",
        )
    if given.unmeasured:
        return None, (
            f"{name} has no reading: it may rest on the prior of {listed(given.unmeasured)}, "
            "which is not fully known."
        )
    return "data-driven", (
        f"{name} is set by the data: no power or edge of the prior is seen to move it past the threshold."
    )


def _against_one_edge(row: Sensitivity) -> bool:
    """Whether the edges on one side move the mean more than twice as much as those on the other."""
    responses = [0.0, *(edge.response for edge in row.edges if edge.cuts)]
    upwards, downwards = max(responses), -min(responses)
    return max(upwards, downwards) > 2 * min(upwards, downwards)


def conclusion(rows: Sequence[Sensitivity]) -> str:
    """The whole table in one sentence, with the gravest reading first."""
    if len(rows) == 1:
        return rows[0].sentence
    advice: list[tuple[Reading | None, str, str]] = [
        (
            "prior-data conflict",
            "check the prior behind ",
            f", which lies {CONFLICT_SIGMA:g} sigma or more from the data",
        ),
        ("prior-dominated", "do not quote ", " as measured by these data"),
        ("prior-sensitive", "try a wider prior behind ", ""),
        ("prior-informed", "quote ", " with the prior that informs the result"),
        ("cut by the prior", "quote ", " with the prior's edge, or widen it if it is not physical"),
        (None, "this chain gives no reading for ", ""),
    ]
    clauses = []
    for reading, before, after in advice:
        if names := [row.name for row in rows if row.reading == reading]:
            clauses.append(before + listed(names) + after)
    if not clauses:
        return "The data set every quantity: no power or edge of the prior is seen to move one past the threshold."
    if cleared := [row.name for row in rows if row.reading == "data-driven"]:
        others = listed(cleared) if len(cleared) <= MAX_LISTED_NAMES else f"the other {len(cleared)}"
        clauses.append(f"{others} {'is' if len(cleared) == 1 else 'are'} set by the data")
    text = "; ".join(clauses)
    return f"{text[0].upper()}{text[1:]}."


def prior_sample(prior: Prior, expr: Expr) -> SortedSample | None:
    """The prior of a function of sampled parameters, as weighted points. None where it cannot be drawn from."""
    parts = [part for part in prior.blocks() if not set(expr.names).isdisjoint(part.parameters)]
    own = Prior.of([factor for part in parts for factor in part.factors])
    names = own.parameters
    if not set(expr.names) <= set(names) or own.on(names) != own:
        return None
    family = own.marginal(names[0]) if len(names) == 1 else None
    if family and family.proper:
        draws = {names[0]: family.ppf((np.arange(PRIOR_QUANTILES) + 0.5) / PRIOR_QUANTILES)}
        log_weights = np.zeros(PRIOR_QUANTILES)
    elif not own.improper:
        draws = own.draw(lattice(PRIOR_DRAWS, len(names)))
        log_weights = Prior((), own.extras).log_density(draws)
    else:
        return None
    kept = np.isfinite(log_weights)
    values, log_weights = expr(draws)[kept], log_weights[kept]
    if not np.isfinite(values).all() or kish(log_weights) < limits.MIN_EFFECTIVE_PRIOR_DRAWS:
        return None
    order = np.argsort(values)
    return SortedSample(values[order], normalised_weights(log_weights[order]))
