"""Doubts about the rows' weights, put into the jackknife so that every error from those rows includes them."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from evidencesens.arrays import Floats, Ints, normalised_weights
from evidencesens.audit.findings import Audit, Finding
from evidencesens.stats.batches import Batches

# No replicate moves a row's ln weight by more than this, so that a far row cannot take it over.
MAX_LOG_DRIFT = 3.0


def with_finding(audit: Audit, finding: Finding, log_error: Floats | None = None) -> Audit:
    """With one more finding. `log_error` is one standard error of the ln weights, by which all rows move together."""
    audit = audit.adding([finding])
    if log_error is None:
        return audit
    centred = log_error - normalised_weights(audit.log_weights) @ log_error
    # Each doubt has its own seed, so that two of them add in quadrature.
    moves = _moves(audit.batches.count, 1, seed=len(audit.findings))
    return replace(audit, batches=drifting(audit.batches, moves * centred))


def with_uncertain_groups(batches: Batches, group: Ints) -> Batches:
    """With the scatter between groups of rows, such as chains, added to every error."""
    labels, index = np.unique(group, return_inverse=True)
    moves = _moves(batches.count, len(labels), seed=0) * math.sqrt(len(labels) / max(len(labels) - 1, 1))
    return drifting(batches, moves[:, index])


def drifting(batches: Batches, log_factors: Floats) -> Batches:
    """With the weights of each replicate multiplied by exp(log_factors), which is replicates x rows."""
    factors = np.exp(log_factors.clip(-MAX_LOG_DRIFT, MAX_LOG_DRIFT))
    return replace(batches, drift=factors if batches.drift is None else batches.drift * factors)


def _moves(replicates: int, count: int, seed: int) -> Floats:
    """`count` columns of noise, each of which the jackknife reads as an error of exactly 1."""
    noise = np.random.default_rng([seed, count]).standard_normal((replicates, count))
    noise -= noise.mean(axis=0)
    if count < replicates:
        noise = np.linalg.qr(noise)[0]
    return noise / np.maximum(noise.std(axis=0), 1e-300) / math.sqrt(max(replicates - 1, 1))
