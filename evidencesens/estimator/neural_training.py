"""Fitting a neural flow by autograd, to the same loss on values and positions as the other flows.

The steps are Adam's, taken along the principal axes of each matrix's gradients (SOAP: Vyas et al. 2024). Each step also
shrinks the weights towards zero, by more the fewer the rows are. That leaves each conditional with the few inputs that
it needs, and without it the network would learn its rows by heart.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from evidencesens.estimator.least_squares import centred_robustly, huber_loss
from evidencesens.estimator.neural import COMPONENTS, OUTPUTS, NeuralFlow
from evidencesens.estimator.subsets import TrainingSet

UNITS, BATCH, STEPS = 48, 256, 900
# The rate rises over the first steps, and falls to zero over the second half.
RATE, RISING_STEPS = 0.02, 20
# The shrinkage of a weight in one step, as a fraction of the rate, if there were no more rows than one batch.
SHRINKAGE = 0.85
# A weight of this size is shrunk half as much, so that a thin ridge can have the large ones that it needs.
LARGE_WEIGHT = 0.35
MOMENTUM, MEMORY, STEPS_PER_AXES = 0.9, 0.98, 30
# The positions count by this multiple of the scatter, which is taken to be at least the second number.
PULL, LEAST_SCATTER = 1.2, 0.1


def fitted(blank: NeuralFlow, rows: TrainingSet, device: torch.device, seed: int) -> NeuralFlow:
    """`blank`, which has no layers yet, fitted to rows that have been stretched as it stretches them."""
    rng = np.random.default_rng(seed)
    with torch.inference_mode(False), torch.enable_grad():
        masks = [torch.as_tensor(mask, dtype=torch.float32, device=device) for mask in blank.masks(UNITS)]
        flow = replace(blank, layers=_first_layers(masks, rng))
        inputs = flow.inputs(rows.x, torch.float32)
        values, pulls = (
            inputs.y.new_tensor(each) for each in (rows.log_posterior, rows.weights / rows.loss_weights)
        )
        # Rows that are correlated in position still give separate values.
        informative_rows = math.sqrt(rows.effective_rows / (rows.loss_weights @ rows.loss_weights))
        shrinkage = SHRINKAGE * math.sqrt(BATCH / informative_rows)
        steppers = [_Stepper(layer, mask) for layer, mask in zip(flow.layers, masks, strict=True)]
        batches = torch.as_tensor(rng.choice(len(rows.x), (STEPS, BATCH), p=rows.loss_weights), device=device)
        for step, batch in enumerate(batches):
            residuals = flow.log_density(inputs.take(batch)) - values[batch]
            gradients = torch.autograd.grad(
                residuals, flow.layers, _loss_slopes(residuals.detach(), pulls[batch])
            )
            rate = RATE * min(1, (step + 1) / RISING_STEPS, 2 * (1 - step / STEPS))
            with torch.no_grad():
                for stepper, gradient in zip(steppers, gradients, strict=True):
                    stepper.take(step, gradient, rate, shrinkage)
    return replace(flow, layers=[layer.detach() for layer in flow.layers])


def held_out_loss(flow: NeuralFlow, rows: TrainingSet) -> float:
    """The same pseudo-Huber loss by which the other targets are judged."""
    inputs = flow.inputs(rows.x, torch.float32)
    weights = inputs.y.new_tensor(rows.loss_weights)
    centred, scale, _ = centred_robustly(
        flow.log_density(inputs) - inputs.y.new_tensor(rows.log_posterior), weights
    )
    return float(weights @ huber_loss(centred, scale)[0])


def _first_layers(masks: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
    """Random units, and outputs that start each conditional close to its whitened normal."""
    layers = [
        mask * mask.new_tensor(rng.standard_normal(mask.shape)) / mask.sum(1, True).sqrt() for mask in masks
    ]
    layers[-1] *= 0.02
    constants = layers[-1][:, 0].view(OUTPUTS, COMPONENTS, -1)
    constants[1] = torch.linspace(-0.4, 0.4, COMPONENTS, device=constants.device)[:, None]
    constants[3] = 0.3 * (-1) ** torch.arange(COMPONENTS, device=constants.device)[:, None]
    return [layer.requires_grad_() for layer in layers]


def _loss_slopes(residuals: Tensor, pulls: Tensor) -> Tensor:
    """The loss's gradient in each residual, in units of the scatter so that the steps do not depend on that."""
    centred, _, robust_weights = centred_robustly(residuals, torch.ones_like(residuals), rounds=1)
    slopes = centred * robust_weights
    scatter = (centred * slopes).mean().sqrt().clamp(min=LEAST_SCATTER)
    return ((slopes - slopes.mean()) / scatter - PULL * pulls).nan_to_num(0, 0, 0) / len(residuals)


class _Stepper:
    """Takes the steps for one matrix, whose first column multiplies the constant and is not shrunk."""

    def __init__(self, layer: Tensor, mask: Tensor) -> None:
        self._layer, self._mask = layer, mask
        self._mean, self._squares = torch.zeros_like(mask), torch.zeros_like(mask)
        self._axes = torch.eye(mask.shape[1], device=mask.device)
        self._products = torch.zeros_like(self._axes)

    def take(self, step: int, gradient: Tensor, rate: float, shrinkage: float) -> None:
        gradient = gradient.nan_to_num_(0, 0, 0).mul_(self._mask)
        self._products.addmm_(gradient.T, gradient, beta=MEMORY)
        if step % STEPS_PER_AXES == 0:
            axes = torch.linalg.eigh(self._products.double())[1].float()
            turn = self._axes.T @ axes
            self._mean, self._squares, self._axes = self._mean @ turn, self._squares @ turn.square(), axes
        turned = gradient @ self._axes
        self._mean.lerp_(turned, 1 - MOMENTUM)
        self._squares.lerp_(turned.square_().add_(1e-14), 1 - MEMORY)
        direction = (self._mean * self._squares.rsqrt()) @ self._axes.T
        self._layer.addcmul_(direction, self._mask, value=-rate * math.sqrt(1 - MEMORY ** (step + 1)))
        weights = self._layer[:, 1:]
        most = weights.abs().add_(LARGE_WEIGHT).reciprocal_().mul_(rate * shrinkage * LARGE_WEIGHT)
        weights.sub_(weights.clamp(-most, most))
