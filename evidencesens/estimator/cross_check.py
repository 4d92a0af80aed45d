"""A second opinion on ln Z from the user's own copy of harmonic (McEwen et al., arXiv:2111.12720)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from evidencesens.arrays import Floats, normalised_weights
from evidencesens.errors import InputError
from evidencesens.estimator.interface import WeightedPoints
from evidencesens.stats.weighted import resample

# harmonic narrows its flow by this temperature, so that the flow has lighter tails than the posterior.
TEMPERATURE, EPOCHS = 0.8, 20
# harmonic's time grows with every training row, and its memory with every row evaluated at once.
MAX_TRAINING_DRAWS, MAX_SCORED_DRAWS, ROWS_AT_ONCE = 50_000, 400_000, 50_000


def harmonic_log_z(points: WeightedPoints, seed: int = 0) -> tuple[float, float]:
    """ln Z and its error from harmonic's spline flow, trained on one fold and scored on the other.

    harmonic takes no weights, so each fold is resampled. Each batch stands for one of its chains.
    """
    first, second = (points.take(points.batches.fold == fold) for fold in (0, 1))
    if len(first.x) < 2 or len(np.unique(second.batches.index)) < 2:
        raise InputError("too few rows for the cross-check with harmonic: run the chain for longer")
    train = resample(normalised_weights(first.log_weights), min(len(first.x), MAX_TRAINING_DRAWS), seed)
    # Scoring is cheap, and more draws than rows leave less noise from resampling.
    scored = resample(normalised_weights(second.log_weights), min(4 * len(second.x), MAX_SCORED_DRAWS), seed)
    batch = second.batches.index[scored]
    chains = [scored[batch == label] for label in np.unique(batch)]
    return run_harmonic(
        first.x[train], [(second.x[chain], second.log_posterior[chain]) for chain in chains], seed=seed
    )


def run_harmonic(
    train: Floats,
    chains: Sequence[tuple[Floats, Floats]],
    flow: Literal["spline", "realnvp"] = "spline",
    seed: int = 0,
) -> tuple[float, float]:
    """ln Z and its error from equally weighted `chains`, each (points, ln(L pi))."""
    try:
        import harmonic
        import jax
    except ImportError as error:
        raise InputError(f"the cross-check needs harmonic ({error}): run 'pip install harmonic'") from error

    # harmonic works in float32, so offsets and scales are taken out here, where no digits are lost.
    centre, scale = train.mean(axis=0), train.std(axis=0)
    offset = max(float(log_posterior.max()) for _, log_posterior in chains)
    model_class = {"spline": harmonic.model.RQSplineModel, "realnvp": harmonic.model.RealNVPModel}[flow]
    model = model_class(len(centre), standardize=True, temperature=TEMPERATURE)
    model.fit(jax.numpy.asarray((train - centre) / scale), epochs=EPOCHS, key=jax.random.PRNGKey(seed))

    # One at a time: its other ways of adding chains take wrong rows when lengths differ.
    scored = harmonic.Chains(len(centre))
    for x, log_posterior in chains:
        scored.add_chain((x - centre) / scale, log_posterior - offset)
    # The default shift, by the mean term, overflows when a few rows lie far out in the flow's tail.
    evidence = harmonic.Evidence(len(chains), model, shift=harmonic.Shifting.MAX_SHIFT)
    evidence.add_chains(scored, num_slices=math.ceil(scored.nsamples / ROWS_AT_ONCE))
    log_z = float(evidence.compute_ln_evidence()[0]) + offset + float(np.log(scale).sum())
    # The second value above is ln(sd of Z). The error of ln Z is the relative error of 1/Z.
    log_z_err = math.exp(float(evidence.ln_evidence_inv_var) / 2 - float(evidence.ln_evidence_inv))
    if not math.isfinite(log_z + log_z_err):
        raise InputError("harmonic gave no finite evidence for these rows: leave out the cross-check")
    return log_z, log_z_err
