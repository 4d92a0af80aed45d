"""Fitting one target to each fold: a start from linear regression, then as many terms as the other fold rewards."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from evidencesens.arrays import Floats
from evidencesens.estimator import neural_training
from evidencesens.estimator.alignment import AlignedTarget, Target, aligned
from evidencesens.estimator.autoregressive import Flow, FlowInputs, FlowMixture
from evidencesens.estimator.flow_terms import all_features, coordinates_needed, feature_values
from evidencesens.estimator.least_squares import (
    EXACT_SCATTER,
    Objective,
    cholesky_solve,
    forward_selection,
    gram,
)
from evidencesens.estimator.neural import NeuralFlow
from evidencesens.estimator.running import Hardware
from evidencesens.estimator.stretching import Stretch
from evidencesens.estimator.subsets import TrainingSet
from evidencesens.estimator.whitening import Whitening
from evidencesens.stats.weighted import moments

# Training stops once the scatter would give ln Z to this error.
GOAL_ERROR = 1e-4
# These bound the time of a fit. The first counts the multiplications in one fold's normal equations.
MAX_MULTIPLICATIONS = 1.2e10
MAX_ROUNDS = 8
# A start with more terms than this is left as it is.
MAX_TERMS = 5400
# On fewer numbers than this, two threads would only wait for each other.
MIN_THREADED_VALUES = 30_000
MIN_STEPS_PER_ROUND, MAX_STEPS_PER_ROUND = 2, 8
# A round may add half as many terms as there are, within these limits.
MIN_NEW_TERMS, MAX_NEW_TERMS = 10, 80
# A round has stalled if it gains less than this fraction of the held-out scatter.
MIN_GAIN = 0.08
# Training ends at the first stalled round, or at the second in a row while the scatter is above this.
PATIENCE_SCATTER = 0.1

# Along a direction that only the prior box limits, ln(L pi) has no curvature. This floor keeps the start finite.
MIN_PRECISION = 0.02
# The start from values is taken whatever its mass if it has less than this fraction of the other start's scatter.
MUCH_CLOSER = 0.3
# A curved start is tried above this scatter, and is taken if it gains this much.
CURVED_START_SCATTER, MIN_CURVED_START_GAIN = 0.3, 0.1
# In that start, a bend must explain this fraction of a coordinate's variance, and this many times what chance would.
MIN_BEND_FRACTION, MIN_BEND_SIGNIFICANCE, MAX_BENDS = 0.05, 25.0, 4
# Only this many of the best features for a coordinate are weighed against each other.
BEND_SHORTLIST = 60


@dataclass(frozen=True, eq=False)
class Layout:
    """The fixed parts of one fold's target: a whitening for each flow, of columns that may first be stretched.

    `membership` (k, n) says how much each of the fold's training rows belongs to each flow. A single flow may
    come with its `start`. One that never `grows` stays at its start.
    """

    whitenings: Sequence[Whitening]
    membership: Floats
    stretch: Stretch | None = None
    start: Flow | None = None
    grows: bool = True


@dataclass(frozen=True, eq=False)
class TargetPair:
    """`mixtures[f]` scores fold f, and was laid out and trained on the other fold.

    `scatter` is the held-out standard deviation of ln phi - ln(L pi). `kind` is a name from `TargetBuilder.of_kind`.
    """

    mixtures: tuple[Target, Target]
    scatter: float
    kind: str = ""

    @cached_property
    def aligned(self) -> list[AlignedTarget]:
        return aligned(self.mixtures)


def train(training_sets: Sequence[TrainingSet], layouts: Sequence[Layout], hardware: Hardware) -> TargetPair:
    """Fit a target to each fold. `layouts[f]` was found from fold f."""

    def trained_on(fold: int) -> tuple[Target, float]:
        layout = layouts[fold]
        training, validation = (
            Objective(training_sets[each].stretched(layout.stretch), layout.whitenings, hardware.device)
            for each in (fold, 1 - fold)
        )
        if layout.start is None:
            mixture = _best_start(layout.whitenings, layout.membership, training, validation)
        else:
            mixture = FlowMixture((layout.start,), layout.start.theta.new_zeros(1))
        if layout.grows and len(mixture.theta) <= MAX_TERMS:
            mixture = _grow_and_fit(mixture, training, validation)
        return replace(mixture, stretch=layout.stretch), validation.residuals(mixture).loss

    values = training_sets[0].x.size * len(layouts[0].whitenings)
    return _paired(hardware.for_each_fold(trained_on, worth_threads=values > MIN_THREADED_VALUES))


def train_neural(
    training_sets: Sequence[TrainingSet], blanks: Sequence[NeuralFlow], hardware: Hardware, seed: int
) -> TargetPair:
    """As `train`, for neural flows that have their layout and no layers yet."""

    def trained_on(fold: int) -> tuple[Target, float]:
        training, validation = (
            training_sets[each].stretched(blanks[fold].stretch) for each in (fold, 1 - fold)
        )
        flow = neural_training.fitted(blanks[fold], training, hardware.device, seed + fold)
        return flow, neural_training.held_out_loss(flow, validation)

    return _paired(hardware.for_each_fold(trained_on))


def _paired(by_training_fold: Sequence[tuple[Target, float]]) -> TargetPair:
    (first, first_loss), (second, second_loss) = by_training_fold
    loss = first_loss + second_loss
    return TargetPair((second, first), math.sqrt(loss) if math.isfinite(loss) else math.inf)


def _grow_and_fit(start: FlowMixture, training: Objective, validation: Objective) -> FlowMixture:
    """Add terms and refit for as long as the held-out rows gain by it."""
    goal_scatter = max(EXACT_SCATTER, GOAL_ERROR * math.sqrt(2 * training.training_set.effective_rows))
    best, best_held_out = start, validation.residuals(start)
    if best_held_out.scatter < EXACT_SCATTER:
        return best
    mixture, multiplications, stalled_rounds = start, 0.0, 0
    for round_number in range(MAX_ROUNDS):
        if round_number > 0:
            max_terms = int(np.clip(len(mixture.theta) // 2, MIN_NEW_TERMS, MAX_NEW_TERMS))
            grown = training.with_new_terms(mixture, max_terms)
            if grown is None:
                break
            mixture = grown
        step_cost = len(training.training_set.x) * len(mixture.theta) ** 2 / 2
        affordable_steps = MAX_MULTIPLICATIONS / MAX_ROUNDS / step_cost
        steps = int(np.clip(affordable_steps, MIN_STEPS_PER_ROUND, MAX_STEPS_PER_ROUND))
        mixture = training.descend(mixture, steps)
        # Choosing the new terms costs about as much as two steps.
        multiplications += (steps + 2) * step_cost

        held_out = validation.residuals(mixture)
        # A fall in the mean is mass that has left the rows, and counts against a fall in the scatter.
        gain = best_held_out.scatter - held_out.scatter + min(held_out.mean - best_held_out.mean, 0) / 2
        if round_number == 0 or gain > MIN_GAIN * best_held_out.scatter:
            stalled_rounds = 0
        else:
            stalled_rounds += 1
        if gain > 0 or held_out.validation_loss < best_held_out.validation_loss:
            best, best_held_out = mixture, held_out
        patience = 2 if best_held_out.scatter > PATIENCE_SCATTER else 1
        if (
            best_held_out.scatter < goal_scatter
            or multiplications > MAX_MULTIPLICATIONS
            or stalled_rounds == patience
        ):
            break
    return best


def _best_start(
    whitenings: Sequence[Whitening], membership: Floats, training: Objective, validation: Objective
) -> FlowMixture:
    """The best of the three starts that need no iteration."""
    rows, device = training.training_set, training.device
    d = rows.x.shape[1]
    # The small additions keep a flow defined even if this fold has none of its rows.
    weights = membership * rows.weights + 1e-100
    logits = torch.as_tensor(np.log(weights.sum(axis=1) + 1e-4), dtype=torch.float32, device=device)

    flows = [
        gaussian_from_positions(each, rows.x, w, device) for each, w in zip(whitenings, weights, strict=True)
    ]
    best = FlowMixture(tuple(flows), logits)
    best_residuals = training.residuals(best)

    if len(whitenings) == 1 and len(rows.x) > 1.1 * quadratic_terms(d):
        from_values = FlowMixture((_gaussian_from_values(whitenings[0], rows, device),), logits)
        residuals = training.residuals(from_values)
        # Mass beyond an unstated cut counts against an exact fit, but it can be cut away later.
        much_closer = residuals.scatter < MUCH_CLOSER * best_residuals.scatter
        if much_closer or residuals.validation_loss < best_residuals.validation_loss:
            best, best_residuals = from_values, residuals

    if best_residuals.scatter > CURVED_START_SCATTER and d > 1:
        flows = []
        for whitening, inputs, own in zip(whitenings, training.inputs, weights, strict=True):
            flows.append(_curved_from_positions(whitening, inputs, own, rows.effective_rows * own.sum()))
        curved = FlowMixture(tuple(flows), logits)
        to_beat = validation.residuals(best).validation_loss - MIN_CURVED_START_GAIN
        if validation.residuals(curved).validation_loss < to_beat:
            best = curved
    return best


def quadratic_terms(dimension: int) -> int:
    """The number of coefficients in a quadratic, and so of parameters in a Gaussian with a free weight."""
    return (dimension + 1) * (dimension + 2) // 2


def gaussian_from_positions(whitening: Whitening, x: Floats, weights: Floats, device: torch.device) -> Flow:
    """The Gaussian with the rows' mean and covariance."""
    mean, covariance = moments(whitening.whiten(x), weights)
    # Shrinking by d rows' worth towards the identity keeps a thinly sampled covariance invertible.
    shrinkage = min(1.0, len(mean) * float(weights @ weights) / float(weights.sum()) ** 2)
    return _gaussian_flow(
        whitening, mean, (1 - shrinkage) * covariance + shrinkage * np.eye(len(mean)), device
    )


def _gaussian_from_values(whitening: Whitening, rows: TrainingSet, device: torch.device) -> Flow:
    """The Gaussian from regressing ln(L pi) on a quadratic, which is exact for a Gaussian however the rows lie."""
    y = torch.as_tensor(whitening.whiten(rows.x).T.copy(), device=device)
    d = len(y)
    root_weights = y.new_tensor(rows.loss_weights / rows.loss_weights.sum()).sqrt()
    padded = torch.cat([torch.ones_like(y[:1]), y])
    first, second = np.triu_indices(d + 1)
    design = padded.float()[first].mul_((padded * root_weights).float()[second])
    normal_matrix = gram(design)
    factor = torch.linalg.cholesky_ex(normal_matrix + 1e-5 * torch.diag(normal_matrix.diagonal()))[0]
    values = y.new_tensor(rows.log_posterior - np.average(rows.log_posterior, weights=rows.loss_weights))
    # The quadratic is (1, y) @ form @ (1, y), and starts as a standard normal's.
    form = y.new_zeros(d + 1, d + 1)
    form[1:, 1:].fill_diagonal_(-0.5)
    # Single precision and a ridge are enough for the costly factor, as each refinement uses an exact residual.
    for _ in range(4):
        residual = (values - ((form @ padded) * padded).sum(dim=0)) * root_weights
        form[first, second] += cholesky_solve(factor, design @ residual.float()).double().nan_to_num(0, 0, 0)
    fitted = form.cpu().numpy()
    precisions, axes = np.linalg.eigh(-(fitted + fitted.T)[1:, 1:])
    covariance = axes / np.clip(precisions, MIN_PRECISION, 1e8) @ axes.T
    return _gaussian_flow(whitening, covariance @ fitted[0, 1:], covariance, device)


def _curved_from_positions(
    whitening: Whitening, inputs: FlowInputs, weights: Floats, effective_rows: float
) -> Flow:
    """The flow from regressing each coordinate on features of the earlier ones.

    Across a thin curved ridge ln(L pi) changes too fast for a fit to it to find its way from a Gaussian.
    """
    d = len(inputs.y)
    features = all_features(d)
    vectors = torch.cat([feature_values(inputs.atoms, features), inputs.y]).double().cpu().numpy()
    vectors *= np.sqrt(weights / weights.sum())
    norms = np.linalg.norm(vectors, axis=1) + 1e-100
    vectors /= norms[:, None]
    # The linear features are always used, so the others compete for what those leave unexplained.
    along_linear = vectors @ np.linalg.qr(vectors[:d].T)[0]
    with_responses = vectors @ vectors[len(features) :].T
    needed = coordinates_needed(features)
    min_fraction = max(MIN_BEND_FRACTION, MIN_BEND_SIGNIFICANCE / effective_rows)

    heads, used_features, slopes, log_scales = [], [], [], []
    for j in range(d):
        response, explained = len(features) + j, along_linear[:, : j + 1]
        others = d + np.flatnonzero(needed[d:] <= j)
        overlaps = with_responses[others, j] - explained[others] @ explained[response]
        gains = overlaps**2 / (1.001 - np.square(explained[others]).sum(axis=1))
        others = np.r_[others[np.argsort(-gains, kind="stable")[:BEND_SHORTLIST]], response]
        products = vectors[others] @ vectors[others].T - explained[others] @ explained[others].T
        used = np.r_[np.arange(j + 1), others[forward_selection(products, MAX_BENDS, min_fraction)]]
        fitted = np.linalg.lstsq(vectors[used] @ vectors[used].T, with_responses[used, j])[0]
        variance = max(1 - fitted @ with_responses[used, j], 1e-10) * norms[response] ** 2
        heads.append(np.full(len(used), j))
        used_features.append(used)
        slopes.append(fitted * norms[response] / norms[used])
        log_scales.append(0.5 * np.log(variance))
    return Flow(
        whitening,
        head=np.concatenate([*heads, d + np.arange(d)]),
        feature=np.concatenate([*used_features, np.zeros(d, int)]),
        theta=inputs.y.new_tensor(np.concatenate([*slopes, log_scales])),
    )


def _gaussian_flow(whitening: Whitening, mean: Floats, covariance: Floats, device: torch.device) -> Flow:
    """A Gaussian in the whitened coordinates, written as each one's regression on the earlier ones."""
    d = len(mean)
    cholesky = np.linalg.cholesky(covariance)
    scales = np.diag(cholesky)
    to_residuals = scales[:, None] * np.linalg.inv(cholesky)
    head, feature = np.tril_indices(d)
    slopes = np.column_stack([to_residuals @ mean, -to_residuals[:, :-1]])[head, feature]
    theta = torch.as_tensor(np.r_[slopes, np.log(scales)], dtype=torch.float32, device=device)
    return Flow(whitening, np.r_[head, d + np.arange(d)], np.r_[feature, np.zeros(d, np.int64)], theta)
