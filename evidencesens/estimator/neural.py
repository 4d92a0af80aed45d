"""An autoregressive flow whose conditionals come from a small neural network, for shapes that no sum of terms follows.

Each coordinate is a mixture of a few normals, cut to the prior's range (Uria et al. 2013). One masked network gives
all their weights, centres and widths from the earlier coordinates (Germain et al. 2015). An angle that goes right round
is a circle: the network sees its sines and cosines, and each of its normals wraps, and ends opposite its centre.
The latent point is the normal quantile of each conditional's distribution function.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from evidencesens.arrays import Bools, Floats, Ints
from evidencesens.estimator.autoregressive import DRAWS_AT_ONCE, HALF_LOG_2PI
from evidencesens.estimator.stretching import Stretch
from evidencesens.estimator.whitening import Whitening

COMPONENTS = 3
# Each component has a logit, a centre and a log width. On a circle the centre is the direction of two outputs.
OUTPUTS = 4
# These bounds keep a far row's density, and a flat conditional's mass, within single precision.
MAX_INPUT, MAX_LOG_WIDTH, MIN_LOG_WIDTH = 8.0, 4.0, -7.0


@dataclass(frozen=True, eq=False)
class NeuralInputs:
    """Rows as the network takes them: its `features` (inputs, n), and `y` (d, n) with the ends of its range."""

    features: Tensor
    y: Tensor
    low: Tensor
    high: Tensor

    def take(self, rows: Tensor) -> NeuralInputs:
        return NeuralInputs(
            *(each.index_select(1, rows) for each in (self.features, self.y, self.low, self.high))
        )


@dataclass(frozen=True, eq=False)
class Conditionals:
    """The components (COMPONENTS, coordinates, n) of some conditionals. A circle's ends move with each centre."""

    log_weights: Tensor
    centres: Tensor
    log_widths: Tensor
    low: Tensor
    high: Tensor
    circles: Tensor

    @classmethod
    def of(cls, outputs: Tensor, low: Tensor, high: Tensor, circles: Tensor) -> Conditionals:
        logits, centres, log_widths, sines = outputs.view(OUTPUTS, COMPONENTS, *low.shape).unbind()
        log_widths = log_widths.clamp(MIN_LOG_WIDTH, MAX_LOG_WIDTH)
        # A centre far outside the range would leave a mass that rounding cannot hold.
        reach = 3 * log_widths.detach().exp()
        placed = centres.clamp(low - reach, high + reach)
        if len(circles):
            cosines, sines = centres[:, circles], sines[:, circles]
            placed = placed.index_copy(1, circles, torch.atan2(sines, cosines))
            # The width grows without limit where the direction is undefined, so the density stays continuous.
            log_squared_length = (cosines.square() + sines.square() + 1e-6).log()
            log_widths = log_widths.index_add(1, circles, log_squared_length, alpha=-0.25)
        return cls(logits.log_softmax(0), placed, log_widths, low, high, circles)

    def _offsets(self, y: Tensor) -> Tensor:
        offsets = y - self.centres
        if not len(self.circles):
            return offsets
        turns = (offsets.detach()[:, self.circles] / (2 * math.pi)).round()
        return offsets.index_add(1, self.circles, turns, alpha=-2 * math.pi)

    @cached_property
    def _inverse_widths(self) -> Tensor:
        return (-self.log_widths).exp()

    def _ends(self, lines: Tensor | slice) -> tuple[Tensor, Tensor]:
        """The standard normal's distribution function at the two ends of these coordinates' ranges."""
        on_line = torch.ones_like(self.low[:, :1]).index_fill_(0, self.circles, 0)[lines]
        centres, inverse_widths = self.centres[:, lines] * on_line, self._inverse_widths[:, lines]
        low, high = (
            torch.special.ndtr((end[lines] - centres) * inverse_widths) for end in (self.low, self.high)
        )
        return low, high

    def log_density(self, y: Tensor, bounded: Tensor) -> Tensor:
        """ln q (coordinates, n). Only the `bounded` coordinates have ends near enough to matter."""
        parts = self.log_weights - self.log_widths - 0.5 * (self._offsets(y) * self._inverse_widths).square()
        if len(bounded):
            low, high = self._ends(bounded)
            parts = parts.index_add(1, bounded, (high - low).clamp(min=1e-30).log(), alpha=-1)
        top = parts.detach().amax(dim=0)
        # The floor avoids subnormal numbers, which are slow.
        return (parts - top).clamp(min=-30).exp().sum(dim=0).log() + top - HALF_LOG_2PI

    def latent(self, y: Tensor) -> Tensor:
        low, high = self._ends(slice(None))
        below = torch.special.ndtr(self._offsets(y) * self._inverse_widths) - low
        below /= (high - low).clamp(min=1e-30)
        if len(self.circles):
            start = torch.special.ndtr(self._offsets(self.low) * self._inverse_widths) - low
            below[:, self.circles] = (below - start / (high - low))[:, self.circles] % 1
        return torch.special.ndtri((self.log_weights.exp() * below).sum(dim=0).clamp(1e-15, 1 - 1e-15))

    def sample(self, choice: Tensor, quantile: Tensor) -> Tensor:
        """Draws (coordinates, n), from two sets of uniform numbers."""
        low, high = self._ends(slice(None))
        standard = torch.special.ndtri(torch.lerp(low, high, quantile).clamp(1e-15, 1 - 1e-15))
        chosen = (self.log_weights.exp().cumsum(dim=0)[:-1] < choice).sum(dim=0, keepdim=True)
        y = (self.centres + standard / self._inverse_widths).gather(0, chosen)[0]
        y[self.circles] = (y[self.circles] + math.pi) % (2 * math.pi) - math.pi
        return y.clamp(self.low, self.high)


@dataclass(frozen=True, eq=False)
class NeuralFlow:
    """A target. `whitening` takes each of its `circles` to the range -pi to pi, and mixes it with no other column.

    `layers` are the network's matrices, which are zero wherever `masks` is. Each takes the inputs, whose first is 1.
    The second also takes the first one's units, and the last takes them all.
    """

    whitening: Whitening
    circles: Ints
    layers: Sequence[Tensor] = ()
    stretch: Stretch | None = None

    @property
    def whitenings(self) -> list[Whitening]:
        return [self.whitening]

    @property
    def dimension(self) -> int:
        return len(self.whitening.mean)

    @cached_property
    def _lines(self) -> tuple[Tensor, Tensor]:
        """The circles, and all the bounded coordinates."""
        device = self.layers[0].device
        return torch.as_tensor(self.circles, device=device), torch.as_tensor(
            self.whitening.bounded, device=device
        )

    def _features(self, y: Tensor, u: Tensor) -> Tensor:
        """1, and then y and u. For a circle these are its cosine and sine, and those of twice its angle follow."""
        circles = self._lines[0]
        angles = y[circles]
        y, u = y.index_copy(0, circles, angles.cos()), u.index_copy(0, circles, angles.sin())
        features = torch.cat([torch.ones_like(y[:1]), y, u, (2 * angles).cos(), (2 * angles).sin()])
        return features.clamp_(-MAX_INPUT, MAX_INPUT)

    def _needs(self, units: int) -> Ints:
        """The last coordinate that each unit of a layer may see."""
        return np.arange(units) * (self.dimension - 1) // units

    def masks(self, units: int) -> list[Bools]:
        """For each layer, the entries that let a conditional see only earlier coordinates."""
        coordinates, hidden = np.arange(self.dimension), self._needs(units)
        inputs = np.r_[-1, coordinates, coordinates, self.circles, self.circles]
        outputs = np.tile(coordinates, OUTPUTS * COMPONENTS)
        return [
            inputs <= hidden[:, None],
            np.r_[inputs, hidden] <= hidden[:, None],
            np.r_[inputs, hidden, hidden] < outputs[:, None],
        ]

    def inputs(self, x: Floats, dtype: torch.dtype) -> NeuralInputs:
        """For rows that have been stretched already."""
        whitening = self.whitening
        y = whitening.whiten(x).T
        u, width = whitening.cholesky @ y, np.diag(whitening.cholesky)[:, None]
        low, high = (y + (end[:, None] - u) / width for end in (whitening.lower, whitening.upper))
        y_, u_, low_, high_ = (
            torch.as_tensor(np.ascontiguousarray(each), dtype=dtype, device=self.layers[0].device)
            for each in (y, u, low, high)
        )
        return NeuralInputs(self._features(y_, u_), y_, low_, high_)

    def conditionals(self, inputs: NeuralInputs) -> Conditionals:
        units = inputs.features
        for layer in self.layers[:-1]:
            units = torch.cat([units, torch.nn.functional.silu(layer.to(units.dtype) @ units)])
        return Conditionals.of(
            self.layers[-1].to(units.dtype) @ units, inputs.low, inputs.high, self._lines[0]
        )

    def log_density(self, inputs: NeuralInputs, conditionals: Conditionals | None = None) -> Tensor:
        by_coordinate = (conditionals or self.conditionals(inputs)).log_density(inputs.y, self._lines[1])
        return by_coordinate.sum(dim=0) - float(self.whitening.log_widths.sum())

    def evaluate(self, x: Floats) -> tuple[Floats, Floats]:
        """As `FlowMixture.evaluate`."""
        log_jacobian = self.stretch.log_slopes(x).sum(axis=1) if self.stretch else 0.0
        densities, latents = [], []
        for piece in np.array_split(self.stretch(x) if self.stretch else x, len(x) // 1024 + 1):
            inputs = self.inputs(piece, torch.float64)
            conditionals = self.conditionals(inputs)
            # Rounding can put a row on the prior's edge just outside it.
            outside = (torch.maximum(inputs.low - inputs.y, inputs.y - inputs.high) > 1e-9).any(dim=0)
            densities.append(self.log_density(inputs, conditionals).masked_fill_(outside, -1e30))
            latents.append(conditionals.latent(inputs.y))
        return torch.cat(densities).cpu().numpy()[None] + log_jacobian, torch.cat(latents, 1).cpu().numpy()[
            None
        ]

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats, Ints]:
        """As `FlowMixture.sample`."""
        sizes = [len(piece) for piece in np.array_split(np.arange(count), 2 * count // DRAWS_AT_ONCE + 1)]
        pieces = [self._sample(rng.random((self.dimension, 2, 1, size))) for size in sizes]
        u, latent = (torch.cat(each, dim=1).cpu().numpy() for each in zip(*pieces, strict=True))
        x = self.whitening.unstandardise(u)
        return self.stretch.inverse(x) if self.stretch else x, latent, np.zeros(count, np.int64)

    def _sample(self, uniform: Floats) -> tuple[Tensor, Tensor]:
        """u and the latent points (d, n). Each unit of the network is worked out once, when its inputs are known."""
        d, n, whitening = self.dimension, uniform.shape[-1], self.whitening
        layers = [layer.double() for layer in self.layers]
        cholesky, numbers = layers[0].new_tensor(whitening.cholesky), layers[0].new_tensor(uniform)
        y, u, latent = numbers.new_zeros(3, d, n)
        units = numbers.new_zeros(layers[-1].shape[1], n)
        units[0] = 1
        for j in range(d):
            from_earlier = cholesky[j, :j] @ y[:j]
            ends = (whitening.lower[j], whitening.upper[j])
            low, high = (((end - from_earlier) / cholesky[j, j])[None] for end in ends)
            circle = self._lines[0].new_zeros(int(j in self.circles))
            conditional = Conditionals.of(layers[-1][j::d] @ units, low, high, circle)
            y[j] = conditional.sample(*numbers[j])[0]
            u[j], latent[j] = from_earlier + cholesky[j, j] * y[j], conditional.latent(y[j, None])[0]
            if len(circle):
                units[: layers[0].shape[1]] = self._features(y, u)
            else:
                units[[1 + j, 1 + d + j]] = torch.stack([y[j], u[j]]).clamp_(-MAX_INPUT, MAX_INPUT)
            first, last = np.searchsorted(self._needs(len(layers[0])), [j, j + 1])
            for layer in layers[:-1]:
                start = layer.shape[1]
                units[start + first : start + last] = torch.nn.functional.silu(
                    layer[first:last] @ units[:start]
                )
        return u, latent

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {field.name: getattr(self.whitening, field.name) for field in fields(Whitening)}
        arrays |= {f"layer{k}": layer.cpu().numpy() for k, layer in enumerate(self.layers)}
        if self.stretch is not None:
            arrays["stretch"] = np.array([self.stretch.centre, self.stretch.rate])
        return arrays | {"circles": self.circles}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> NeuralFlow:
        whitening = Whitening(**{field.name: arrays[field.name] for field in fields(Whitening)})
        layers = [torch.tensor(arrays[f"layer{k}"]) for k in range(3)]
        return cls(
            whitening, arrays["circles"], layers, Stretch(*arrays["stretch"]) if "stretch" in arrays else None
        )
