"""Whether the rows are a sample of the stored ln L + ln prior, and what follows if they are not.

Rows that are too wide are reweighted, unless a misread column would look the same. Any other mismatch enters the
errors if it is small. A large one withholds every number, since either the rows or the column may be at fault.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.audit import doubts, stated_prior
from evidencesens.audit.findings import Audit, Finding
from evidencesens.audit.stein import SHARP_EDGE, Ratio, SteinTest
from evidencesens.audit.stored_likelihood import NAME_THE_COLUMN, ask_which_is_right
from evidencesens.messages import option
from evidencesens.reasons import Code
from evidencesens.samples import Samples
from evidencesens.stats.pareto import fit_tail
from evidencesens.stats.weighted import kish, moments, thin
from evidencesens.weights.gate import IMPORTANCE_GATE, Diagnostics

# The test takes at most this many rows, and fewer where their number times d^2 would pass this.
TESTED_ROWS, MAX_TESTED_SIZE = 8192, 15_000_000
# Nor does it take more than this many for each row that the weights leave.
ROWS_PER_WEIGHTED_ROW = 1.5
# It needs this many effective rows for each parameter.
EFFECTIVE_ROWS_PER_PARAMETER = 5
# At most this many planes are sought at which the rows stop, as they do at a cut.
MAX_PLANES = 4
# A cut is sought, and told from a mismatch in the interior, from this many errors.
SIGN_SIGMAS = 3
# Where rows stop short of an edge, the edge names the one test to make, so fewer errors count.
MOVED_OFF_EDGE_SIGMAS = 2.5
# The interior of the rows begins and is complete at these quantiles of their ratio to the stored posterior.
INTERIOR = (0.15, 0.6)
# The powers of L that the rows follow if the column holds the wrong sign, chi-squared, or a logarithm to base 10.
MISREAD_POWERS = (-1.0, 0.5, 2.0, -0.5, -2.0, math.log(10), 1 / math.log(10))

# A power within this of a half may be a half, and one that is below zero by more has the wrong sign.
NEAR_POWER = 0.1
# This fraction of the rows shows how abruptly they end.
OUTERMOST = 0.05

STATE_THE_PRIOR = (
    "state the prior that was sampled, with any cuts, in " + option("prior") + "; " + NAME_THE_COLUMN
)


@dataclass(frozen=True, eq=False)
class _Rows:
    """The positions, ln L and ln prior of some rows. Where ln L is not stored apart, it holds the prior too."""

    x: Floats
    log_likelihood: Floats
    log_prior: Floats

    @classmethod
    def of(cls, samples: Samples, rows: Ints) -> _Rows | None:
        log_posterior = stated_prior.log_posterior_at(samples, rows)
        if log_posterior is None or not np.isfinite(log_posterior).all():
            return None
        log_likelihood = log_posterior if samples.log_likelihood is None else samples.log_likelihood[rows]
        x = samples.positions(rows)
        return cls(x, log_likelihood - np.median(log_likelihood), log_posterior - log_likelihood)


def checked(audit: Audit) -> Audit | None:
    """The audit after the test. None if the test cannot be made, as where no polynomial follows ln P."""
    samples, d = audit.samples, len(audit.samples.sampled)
    known = np.array([stated_prior.is_known(samples, name) for name in samples.sampled])
    if not known.any() or audit.batches.effective_rows(audit.log_weights) < EFFECTIVE_ROWS_PER_PARAMETER * d:
        return None
    # The light rows of a nested run lie far out, and would swamp the polynomial.
    count = min(TESTED_ROWS, MAX_TESTED_SIZE // d**2, round(ROWS_PER_WEIGHTED_ROW * kish(audit.log_weights)))
    kept, weights = thin(normalised_weights(audit.log_weights), max(count, 1), np.random.default_rng(0))
    rows = _Rows.of(samples, audit.rows[kept])
    if rows is None:
        return None
    # Thinning a chain leaves its rows less dependent.
    tau = max(1.0, audit.batches.tau * kish(np.log(weights)) / kish(audit.log_weights))
    test = SteinTest.of(
        *(rows.x, weights, replace(audit.batches.take(kept), tau=tau), rows.log_likelihood, rows.log_prior),
        bounds=np.array([samples.prior.bounds(name) for name in samples.sampled]).T,
        tested=known,
    )
    if test is None:
        return None

    sigmas = limits.MISMATCH_SIGMAS
    if test.scatter > limits.MAX_STEIN_SCATTER:
        # Columns may be missing. Those can displace the rows from the polynomial, and seldom widen them all.
        if test.too_wide < sigmas:
            return None
        return audit.adding([ask_which_is_right(test.power)])
    if test.too_wide < sigmas:
        # A column that is derived, though not known to be, makes the rows look too narrow and never too wide.
        if not known.all() and not samples.roles_known and test.against(-2 * test.gradient).worst > sigmas:
            return audit
        test = test.within_planes(MAX_PLANES, SIGN_SIGMAS)
    else:
        # A cut shows only once the power that the rows follow is allowed for.
        tempered = test.against((test.power - 1) * test.likelihood_gradient)
        test = replace(tempered.within_planes(MAX_PLANES, SIGN_SIGMAS), gradient=test.gradient)
    if test.worst < sigmas:
        if name := _moved_off_an_edge(samples, rows.x, test):
            return audit.adding(
                [_lacking_a_part("the rows are displaced from the stored ln L + ln prior", name)]
            )
        return audit
    return _with_mismatch(audit, test, rows, complete=bool(known.all()))


def _with_mismatch(audit: Audit, test: SteinTest, rows: _Rows, complete: bool) -> Audit:
    sigmas = limits.MISMATCH_SIGMAS
    ratio = test.ratio()
    log_ratio = ratio.coefficients @ ratio.basis(test.z, rows.log_likelihood)
    beyond_chance = 1 - limits.AUDIT_SIGMAS / 2 / test.worst
    is_large = beyond_chance * test.largest_move(ratio) > limits.MAX_ROW_MISMATCH
    is_plain = True
    if test.too_wide < sigmas:
        # A curved cut empties the rim and leaves the interior as it should be.
        start, end = np.quantile(log_ratio, INTERIOR)
        interior = test.where(log_ratio, test.gradient_of(ratio), start, max(end - start, 1e-12))
        share, above_zero = interior.share_of(ratio)
        if abs(above_zero) < sigmas and abs(above_zero) * (1 - share) > SIGN_SIGMAS * abs(share):
            return audit
        is_plain = above_zero > SIGN_SIGMAS
    if not np.ptp(rows.log_likelihood):
        text = "ln L is the same on every row, although the rows do not follow the prior, so it is not used"
        return audit.adding([Finding(Code.MISREAD_LOG_LIKELIHOOD, text, NAME_THE_COLUMN, "values")])
    if is_plain and (misread := _misreading(test)):
        return audit.adding([misread])

    every_row = _Rows.of(audit.samples, audit.rows)
    assert every_row is not None
    z = test.coordinates.whiten(every_row.x)
    basis = ratio.basis(z, every_row.log_likelihood)
    text = f"the rows {_described(audit.samples, test, ratio)} (a difference of {test.worst:.0f} errors)"
    # Tempering keeps the posterior's edges. Any other approximation may have made an edge of its own.
    is_tempered = ratio.terms[0].is_power and ratio.coefficients[0] < 0
    if is_plain and not is_tempered and (ends := _short_ends(audit.samples, rows.x)):
        return audit.adding([_lacking_a_part(text, audit.samples.sampled[ends[0][0]])])
    obstacle = "the prior of some parameters is not known"
    if complete:
        obstacle = _why_not_reweighted(audit, test, ratio, z, ratio.coefficients @ basis)
    if not obstacle:
        ratio = test.with_shape(ratio)
        return _reweighted(audit, ratio, ratio.basis(z, every_row.log_likelihood), text)
    if not (is_large and is_plain):
        finding = Finding(Code.NOT_THE_POSTERIOR, f"{text}; the errors include that")
        return doubts.with_finding(audit, finding, ratio.coefficients @ basis)
    text += f", and cannot be reweighted, since {obstacle}"
    return doubts.with_finding(audit, Finding(Code.NOT_THE_POSTERIOR, text, STATE_THE_PRIOR, "everything"))


def _short_ends(samples: Samples, x: Floats) -> list[tuple[int, int]]:
    """The columns whose rows end abruptly, with room before the prior's edge for as many again as lie outermost.

    Each comes with the sign of the direction that leads away from that edge.
    """
    ends = []
    for column, (name, values) in enumerate(zip(samples.sampled, x.T, strict=True)):
        for sign, bound in zip((1, -1), samples.prior.bounds(name), strict=True):
            end, inner = np.quantile(sign * values, [0, OUTERMOST])
            if inner - end < min(SHARP_EDGE * values.std(), end - sign * bound):
                ends.append((column, sign))
    return ends


def _moved_off_an_edge(samples: Samples, x: Floats, test: SteinTest) -> str | None:
    """A parameter whose rows stop short of its prior's edge, and are displaced from it besides, as no cut would do."""
    for column, sign in _short_ends(samples, x):
        if sign * test.displacement(column) > MOVED_OFF_EDGE_SIGMAS:
            return samples.sampled[column]
    return None


def _lacking_a_part(text: str, name: str) -> Finding:
    text += f", and stop abruptly short of the prior's edge in {name}, so they may lack part of the posterior"
    return Finding(Code.NOT_THE_POSTERIOR, text, STATE_THE_PRIOR, "everything")


def _misreading(test: SteinTest) -> Finding | None:
    """A finding if the rows would pass, had the column been read in another of the usual ways."""

    def passes(more_gradient: Floats) -> bool:
        other = test.against(more_gradient)
        return other.worst < limits.MISMATCH_SIGMAS

    of_likelihood, of_prior = test.likelihood_gradient, test.prior_gradient
    power = test.power
    nearest = min(MISREAD_POWERS, key=lambda misread: abs(misread - power))
    for gradient in (of_likelihood, of_likelihood + of_prior):
        if passes((nearest - 1) * gradient):
            return ask_which_is_right(nearest)
    # Other faults beside it, such as a curved cut, must not let a misread column through to be reweighted.
    if test.too_wide > limits.MISMATCH_SIGMAS and (power < -NEAR_POWER or abs(power - 0.5) < NEAR_POWER):
        return ask_which_is_right(power)
    if passes(-of_prior):
        text = "the rows follow the stored ln L alone, so either it holds the prior already, or the prior was flat"
        remedy = NAME_THE_COLUMN + ", or correct the " + option("prior")
        return Finding(Code.MISREAD_LOG_LIKELIHOOD, text, remedy, "everything")
    return None


def _described(samples: Samples, test: SteinTest, ratio: Ratio) -> str:
    term = ratio.terms[0]
    if term.is_power:
        return f"follow the stored ln L times {1 + ratio.coefficients[0]:.2f}, not ln L itself"
    compared = f"are {'wider' if term.sigmas > 0 else 'narrower'} than the stored ln L + ln prior"
    if term.kind == "scale":
        return compared
    name = samples.sampled[np.abs(test.coordinates.marginals @ term.direction).argmax()]
    if term.kind == "centre":
        return f"are displaced from the stored ln L + ln prior, most of all in {name}"
    return f"{compared}, most of all in {name}"


def _why_not_reweighted(audit: Audit, test: SteinTest, ratio: Ratio, z: Floats, log_ratio: Floats) -> str:
    """Why the weights exp(-log_ratio) cannot be trusted. It is empty if they can."""
    log_weights = audit.log_weights - log_ratio
    effective_rows = audit.batches.effective_rows(log_weights)
    standardised = z @ test.coordinates.marginals.T
    before, after = (
        np.diag(moments(standardised, normalised_weights(each))[1])
        for each in (audit.log_weights, log_weights)
    )
    chance = 1 / math.sqrt(2 * effective_rows)
    if np.sqrt(after / before).max() > limits.MAX_CORRECTED_WIDENING + chance:
        return "they may hold data or a prior that the stored values lack"
    left = test.against(test.gradient_of(ratio))
    if max(left.worst, left.worst_in_shape()) > limits.MISMATCH_SIGMAS:
        return "their own density could not be learned"
    tail = fit_tail(log_weights)
    found = Diagnostics(effective_rows, k_hat=None if tail is None else tail.k_hat)
    return next((failure.text for failure in IMPORTANCE_GATE.failures(found)), "")


def _reweighted(audit: Audit, ratio: Ratio, basis: Floats, text: str) -> Audit:
    """With weights that bring the rows to the stored posterior. Each replicate has the weights that it would fit."""
    log_weights = audit.log_weights - ratio.coefficients @ basis
    centred = basis - (basis @ normalised_weights(log_weights))[:, None]
    batches = doubts.drifting(audit.batches, (ratio.coefficients - ratio.replicates) @ centred)
    left = kish(log_weights) / kish(audit.log_weights)
    text += (
        f", so they were reweighted to it, which leaves {left:.0%} of the effective rows. Every number is for the "
        "stored ln L and the stated prior"
    )
    audit = replace(audit, log_weights=log_weights, batches=batches)
    return doubts.with_finding(audit, Finding(Code.NOT_THE_POSTERIOR, text))
