"""The loss that training minimises, the Levenberg-Marquardt steps that do it, and the choice of new terms.

With r = ln phi - ln(L pi), the loss is a robust variance of r, less a multiple of its mean. The mean is the log
likelihood of the positions, up to a constant, and holds phi's mass on the rows. Its multiple shrinks with the
scatter of r, so an exact fit stays exact.

A row gives one value but d coordinates. So where the terms are nearly as many as the rows, or more, the positions
fix what the values cannot, and help to choose the new terms.

The numbers here only steer the fit. A poor choice gives a larger scatter, which is measured on held-out rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from evidencesens.arrays import Floats, Ints
from evidencesens.estimator.autoregressive import Flow, FlowInputs, FlowMixture, FlowPass
from evidencesens.estimator.flow_terms import all_features, coordinates_needed, feature_values
from evidencesens.estimator.subsets import TrainingSet
from evidencesens.estimator.whitening import Whitening

# The pseudo-Huber loss turns from quadratic to linear at these residuals. It stays steep for longer above zero,
# because too much target makes a large term in the harmonic mean and too little does not.
HUBER_SCALE_ABOVE, HUBER_SCALE_BELOW = 2.0, 0.5
# A residual below minus this counts only by its logarithm, so that a stray row cannot lead the fit.
OUTLIER_RESIDUAL = 5
# A row whose residual is below minus this no longer pulls the target towards itself.
LOST_RESIDUAL = 20
# A flow takes no part in a row where its density is below exp(-this) of the mixture's.
NEGLIGIBLE_LOG_RATIO = 15
# Below this scatter the target is the posterior, to the digits that chains keep.
EXACT_SCATTER = 1e-3
# Descent ends when a nearly undamped step gains less than this fraction of the scatter.
TOLERANCE = 0.03
# The damping starts low, because the starts are good. It rises after a failed step and falls after a good one.
FIRST_DAMPING, MIN_DAMPING, LIGHT_DAMPING = 1e-3, 2e-6, 0.02
DAMPING_RISE, DAMPING_FALL, MAX_FAILED_STEPS = 8, 6, 6
# A new term must explain this many times what chance would.
MIN_TERM_SIGNIFICANCE = 12.0
# With fewer rows than this for each term, the values alone cannot tell which terms are missing.
MIN_ROWS_PER_TERM = 3
# Candidate terms are ranked cheaply, and at least this many of the best are then weighed against each other.
MIN_SHORTLIST = 120
# A warp overlaps with its own location and scale, so the cheap ranking understates it. This factor makes up for that.
WARP_BONUS = 10
# The Gram matrix is made in blocks of this many lines, so that those above the diagonal can be skipped.
GRAM_BLOCK = 192


@dataclass(frozen=True, eq=False)
class Residuals:
    """A mixture's residuals r on a training set.

    `centred` is r less its robust centre, and `robust_weights` turn the loss into weighted least squares. `loss`
    is the pseudo-Huber loss, which is half the variance for small residuals. `responsibility` (k, n) is each
    flow's fraction of the density at each row.
    """

    passes: list[FlowPass]
    responsibility: Tensor
    centred: Tensor
    robust_weights: Tensor
    loss: float
    mean: float

    @property
    def scatter(self) -> float:
        return math.sqrt(2 * self.loss)

    @property
    def validation_loss(self) -> float:
        """What two fits are compared by. Mass that a target puts where there are no rows lowers `mean` by as much."""
        total = self.scatter - self.mean
        return total if math.isfinite(total) else math.inf

    def gradient_by_head(self) -> list[Tensor]:
        """For each flow, the gradient (heads, n) of the mixture's log density."""
        pairs = zip(self.passes, self.responsibility, strict=True)
        return [flow_pass.by_head().mul_(fraction).nan_to_num_(0, 0, 0) for flow_pass, fraction in pairs]

    def jacobian(self, by_head: list[Tensor], logits: Tensor) -> Tensor:
        """The gradient (parameters, n) of each row's log density."""
        parameters = sum(len(flow_pass.flow.head) for flow_pass in self.passes) + len(logits)
        jacobian = self.centred.new_empty(parameters, len(self.centred))
        start = 0
        for flow_pass, gradient in zip(self.passes, by_head, strict=True):
            head = torch.as_tensor(flow_pass.flow.head, device=logits.device)
            design_row = torch.as_tensor(flow_pass.flow.design_row, device=logits.device)
            block = torch.index_select(gradient, 0, head, out=jacobian[start : start + len(head)])
            block.mul_(flow_pass.design.index_select(0, design_row))
            start += len(head)
        jacobian[start:] = self.responsibility - logits.softmax(0)[:, None]
        return jacobian

    def centre_and_weight_(self, gradients: Tensor) -> Tensor:
        """In place, remove each gradient's mean, since ln Z is free, and scale by the roots of the weights."""
        weights = self.robust_weights
        return gradients.sub_((gradients @ weights / weights.sum())[:, None]).mul_(weights.sqrt())


class Objective:
    """The loss on one training set, for mixtures whose flows have the given whitenings."""

    def __init__(
        self, training_set: TrainingSet, whitenings: Sequence[Whitening], device: torch.device
    ) -> None:
        self.training_set = training_set
        self.device = device
        self.inputs = [FlowInputs.of(each, training_set.x, torch.float32, device) for each in whitenings]
        # Rows that are correlated in position still give separate values, so no autocorrelation enters here.
        self.effective_values = 1 / float(training_set.loss_weights @ training_set.loss_weights)
        like = self.inputs[0].y
        self._log_posterior = like.new_tensor(training_set.log_posterior)
        self._weights = like.new_tensor(training_set.weights)
        self._loss_weights = like.new_tensor(training_set.loss_weights)

    def residuals(self, mixture: FlowMixture, all_warps: bool = False) -> Residuals:
        return self._residuals(mixture, mixture.theta, self._designs(mixture), all_warps)

    def _designs(self, mixture: FlowMixture) -> list[Tensor]:
        return [flow.design(inputs) for flow, inputs in zip(mixture.flows, self.inputs, strict=True)]

    def _residuals(
        self, mixture: FlowMixture, theta: Tensor, designs: list[Tensor], all_warps: bool = False
    ) -> Residuals:
        by_flow, logits = mixture.split(theta)
        passes = []
        for flow, own_theta, inputs, design in zip(mixture.flows, by_flow, self.inputs, designs, strict=True):
            passes.append(FlowPass(flow, own_theta, inputs, design, all_warps))
        log_components = torch.stack([each.log_density for each in passes]) + logits.log_softmax(0)[:, None]
        log_density = log_components.logsumexp(0) if len(passes) > 1 else log_components[0]
        log_fraction = log_components - log_density
        floor = -NEGLIGIBLE_LOG_RATIO
        responsibility = torch.where(log_fraction > floor, log_fraction.clamp(min=floor).exp(), 0.0)

        raw = log_density - self._log_posterior
        centred, scale, robust_weights = centred_robustly(raw, self._loss_weights)
        huber, softened = huber_loss(centred, scale)
        robust_weights = robust_weights * torch.where(
            centred < -OUTLIER_RESIDUAL, -OUTLIER_RESIDUAL / centred, 1.0
        )
        loss = float(self._loss_weights @ huber)
        mean = float(self._weights @ (raw - centred + softened))
        return Residuals(passes, responsibility, centred, robust_weights, loss, mean)

    def descend(self, mixture: FlowMixture, max_steps: int) -> FlowMixture:
        """`mixture` after Levenberg-Marquardt steps on loss - pull * mean + ridge * |theta|^2 / 2."""
        designs, theta, damping = self._designs(mixture), mixture.theta, FIRST_DAMPING
        current = self._residuals(mixture, theta, designs)
        pull = 1.0
        for _ in range(max_steps):
            if not current.scatter > EXACT_SCATTER / 10:
                break
            pull = self._pull(current.scatter, len(theta), pull)
            # The ridge is a standard normal prior on each parameter, for values with this scatter.
            ridge = min(current.scatter, 1.0) ** 2 / self.effective_values
            before = _penalised_loss(current, theta, pull, ridge)

            jacobian = current.jacobian(current.gradient_by_head(), mixture.split(theta)[1])
            gradient = ridge * theta - pull * (
                jacobian @ (self._weights * (current.centred > -LOST_RESIDUAL))
            )
            jacobian = current.centre_and_weight_(jacobian)
            gradient += jacobian @ (current.centred * current.robust_weights.sqrt())
            curvature = _with_positions_(gram(jacobian), _conditionals(mixture.flows), pull)
            diagonal = curvature.diagonal().clone()

            for _ in range(MAX_FAILED_STEPS):
                # The 0.01 damps those parameters on which no row depends.
                curvature.diagonal().copy_(diagonal + damping * (diagonal + 0.01) + ridge)
                factor, failed = torch.linalg.cholesky_ex(curvature)
                if not failed:
                    trial_theta = theta - cholesky_solve(factor, gradient)
                    trial = self._residuals(mixture, trial_theta, designs)
                    gain = before - _penalised_loss(trial, trial_theta, pull, ridge)
                    if gain > 0:
                        break
                damping *= DAMPING_RISE
            else:
                break
            converged = gain < 2 * TOLERANCE * current.loss and damping < LIGHT_DAMPING
            theta, current = trial_theta, trial
            damping = max(damping / DAMPING_FALL, MIN_DAMPING)
            if converged:
                break
        return mixture.with_theta(theta)

    def _spare_fraction(self, terms: int, pull: float) -> float:
        """The fraction of the values' degrees of freedom that a fit leaves, by the Marchenko-Pastur law."""
        ratio = terms / self.effective_values
        total = 1 + ratio + pull
        return 1 - (total - math.sqrt(total**2 - 4 * ratio)) / 2

    def _pull(self, scatter: float, terms: int, last_pull: float) -> float:
        """The weight of the positions, from the scatter that new rows would have by generalised cross-validation."""
        # Positions are noisy, so they count for less where there are few of them to each parameter.
        trust = min(1.0, math.sqrt(self.training_set.effective_rows / terms))
        return float(np.clip(0.5 * trust * scatter / self._spare_fraction(terms, last_pull), 1e-6, 1.0))

    def with_new_terms(self, mixture: FlowMixture, max_terms: int) -> FlowMixture | None:
        """`mixture` with the terms that best explain its residuals added at zero, or None if none is worth it."""
        current = self.residuals(mixture, all_warps=True)
        by_head = current.gradient_by_head()
        root_weights = current.robust_weights.sqrt()
        terms, pull, min_gain = len(mixture.theta), 0.0, 0.0
        if self.effective_values < MIN_ROWS_PER_TERM * terms:
            pull = 1.0
            for _ in range(5):
                pull = self._pull(current.scatter, terms, pull)
            noise = current.scatter**2 / self._spare_fraction(terms, pull) / self.effective_values
            min_gain = MIN_TERM_SIGNIFICANCE * max(noise, pull / self.training_set.effective_rows)
        position_weights = pull * self._weights * (current.centred > -LOST_RESIDUAL)
        weighted_residuals = current.centred * root_weights - position_weights / root_weights.clamp(min=1e-12)
        shortlist_size = max(3 * max_terms, MIN_SHORTLIST) // len(mixture.flows)
        shortlists, new_gradients = [], []
        for flow, inputs, gradient in zip(mixture.flows, self.inputs, by_head, strict=True):
            values = feature_values(inputs.atoms, all_features(flow.dimension))
            head, feature = _shortlist(
                flow, gradient * root_weights, values, weighted_residuals, shortlist_size
            )
            shortlists.append((head, feature))
            new_gradients.append(gradient[head] * values[feature])

        present = current.jacobian(by_head, mixture.logits)
        vectors = torch.cat([present, *new_gradients, current.centred[None]])
        by_positions = vectors[:-1] @ position_weights
        products = gram(current.centre_and_weight_(vectors)).double()
        products[-1, :-1] -= by_positions
        products[:-1, -1] -= by_positions
        longer = [flow.extended(*new) for flow, new in zip(mixture.flows, shortlists, strict=True)]
        conditionals = _conditionals(longer)
        if conditionals is not None:
            # The logit of a single flow lies between its present terms and the new ones.
            conditionals = np.insert(conditionals[:-1], terms - 1, -1)
        _with_positions_(products[:-1, :-1], conditionals, pull)
        min_gain /= float(products[-1, -1]) + 1e-24
        partial = _partial_correlations(products, terms)
        if partial is None:
            return None
        min_fraction = MIN_TERM_SIGNIFICANCE / self.effective_values
        chosen = forward_selection(partial, max_terms, min_fraction, min_gain)
        if not len(chosen):
            return None
        flows, start = [], 0
        for flow, (head, feature) in zip(mixture.flows, shortlists, strict=True):
            own = chosen[(chosen >= start) & (chosen < start + len(head))] - start
            flows.append(flow.extended(head[own], feature[own]))
            start += len(head)
        return FlowMixture(tuple(flows), mixture.logits)


def centred_robustly(raw: Tensor, weights: Tensor, rounds: int = 3) -> tuple[Tensor, Tensor, Tensor]:
    """The residuals less the centre that minimises the loss, each one's Huber scale, and its least-squares weight."""
    centre = raw.median()
    for _ in range(rounds):
        centred = raw - centre
        scale = torch.full_like(raw, HUBER_SCALE_BELOW).masked_fill_(raw > centre, HUBER_SCALE_ABOVE)
        robust_weights = weights / (centred / scale).square_().add_(1).sqrt_()
        centre = centre + robust_weights @ centred / robust_weights.sum()
    return centred, scale, robust_weights


def huber_loss(centred: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's loss, and its residual once outliers are softened."""
    limit = OUTLIER_RESIDUAL
    softened = torch.where(centred < -limit, -limit - limit * (-centred / limit).log(), centred)
    # This is scale^2 (sqrt(1 + (r / scale)^2) - 1), in a form that does not cancel for small r.
    return softened.square() / ((softened / scale).square().add_(1).sqrt_() + 1), softened


def _conditionals(flows: Sequence[Flow]) -> Ints | None:
    """The conditional that each parameter of a single flow belongs to, and -1 for its logit. A mixture has none."""
    return np.r_[flows[0].coordinate, -1] if len(flows) == 1 else None


def _with_positions_(curvature: Tensor, conditionals: Ints | None, pull: float) -> Tensor:
    """In place, add to the values' Gram matrix `pull` times the Fisher information of the positions.

    The two are the same in expectation. But the gradients of different conditionals are uncorrelated, and setting
    those products to zero gives an information of full rank even where there are fewer rows than terms.
    """
    if conditionals is None:
        return curvature.mul_(1 + pull)
    labels = torch.as_tensor(conditionals, device=curvature.device)
    return curvature.add_(curvature * (labels == labels[:, None]), alpha=pull)


def _penalised_loss(residuals: Residuals, theta: Tensor, pull: float, ridge: float) -> float:
    return residuals.loss - pull * residuals.mean + ridge * float(theta @ theta) / 2


def _shortlist(
    flow: Flow, by_head: Tensor, values: Tensor, residuals: Tensor, size: int
) -> tuple[Ints, Ints]:
    """The heads and features of the unused terms that would each, taken alone, explain most of the residuals."""
    d = flow.dimension
    by_affine, by_warp = by_head[: 2 * d], by_head[2 * d :]
    score = np.zeros((len(by_head), len(values)))
    squared_norms = by_affine.square() @ values.square().T + 1e-20
    score[: 2 * d] = (((by_affine * residuals) @ values.T).square() / squared_norms).cpu().numpy()
    # A head of coordinate j may use only the j coordinates before it.
    score[: 2 * d] *= coordinates_needed(all_features(d)) <= np.arange(2 * d)[:, None] % d
    warp_score = (by_warp @ residuals).square() / (by_warp.square().sum(1) + 1e-20)
    score[2 * d :, 0] = WARP_BONUS * warp_score.cpu().numpy()
    score[flow.head, flow.feature] = 0
    useful = np.flatnonzero(score > 0)
    best = useful[np.argsort(-score.ravel()[useful], kind="stable")[:size]]
    return best // len(values), best % len(values)


def _partial_correlations(products: Tensor, count: int) -> Floats | None:
    """Inner products of the later vectors, at unit length, once the first `count` have explained what they can."""
    products = products.nan_to_num(0, 0, 0)
    norms = products.diagonal().sqrt().clamp(min=1e-12)
    products /= norms * norms[:, None]
    # The products were summed in single precision, which the ridge allows for.
    ridge = 1e-4 * torch.eye(count, device=norms.device)
    factor, failed = torch.linalg.cholesky_ex(products[:count, :count] + ridge)
    if failed:
        return None
    explained = torch.linalg.solve_triangular(factor, products[:count, count:], upper=False)
    return (products[count:, count:] - explained.T @ explained).cpu().numpy()


def gram(matrix: Tensor) -> Tensor:
    """matrix @ matrix.T, computing only the blocks on and below the diagonal."""
    product = matrix.new_zeros(len(matrix), len(matrix))
    for start in range(0, len(matrix), GRAM_BLOCK):
        end = start + GRAM_BLOCK
        product[start:end, :end] = matrix[start:end] @ matrix[:end].T
    return product.tril() + product.tril(-1).T


def cholesky_solve(factor: Tensor, vector: Tensor) -> Tensor:
    """The solution of (factor @ factor.T) x = vector, for a lower triangular factor."""
    half = torch.linalg.solve_triangular(factor, vector[:, None], upper=False)
    return torch.linalg.solve_triangular(factor.T, half, upper=True)[:, 0]


def forward_selection(products: Floats, max_count: int, min_fraction: float, min_gain: float = 0.0) -> Ints:
    """Up to `max_count` regressors, each of which explains `min_fraction` of what those before it leave.

    `products` are inner products of vectors of length at most 1, the last of which is the one to explain. No
    regressor that explains less than `min_gain` is taken.
    """
    squared_norms, overlaps = np.diag(products).copy(), products[-1].copy()
    basis = np.zeros((max_count, len(products)))
    chosen: list[int] = []
    while len(chosen) < min(max_count, len(products) - 1):
        # The two small constants keep rounding error from being chosen, or from being explained.
        gains = overlaps[:-1] ** 2 / (np.maximum(squared_norms[:-1], 0) + 1e-3)
        needed = max(min_gain, min_fraction * squared_norms[-1], 5e-4 * products[-1, -1])
        best = int(gains.argmax())
        if gains[best] <= needed or squared_norms[best] <= 0:
            break
        direction = (products[best] - basis[:, best] @ basis) / np.sqrt(squared_norms[best])
        basis[len(chosen)] = direction
        squared_norms -= direction**2
        overlaps -= direction * direction[-1]
        chosen.append(best)
    return np.array(chosen, np.int64)
