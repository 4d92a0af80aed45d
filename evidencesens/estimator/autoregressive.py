"""An autoregressive normalising flow from the prior box to a standard normal, and mixtures of such flows.

Whitened coordinate j is shifted and scaled by functions of the earlier ones, and then warped:

    t = (y_j - m_j) exp(-s_j),    v = g_j(t).

v is a standard normal, truncated to the images (v_lo, v_hi) of the prior's edges if the rows come near them. So
no mass lies outside the box, and

    ln q(y_j | earlier) = -v^2 / 2 - ln sqrt(2 pi) - s_j + ln g_j'(t) - ln[Phi(v_hi) - Phi(v_lo)].

Each of m_j, s_j and the coefficients of g_j is called a *head*. A head is a sum of terms, and a term is a free
parameter times a feature (see `flow_terms`).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from evidencesens.arrays import Floats, Ints
from evidencesens.estimator.flow_terms import (
    ATOMS_PER_COORDINATE,
    WARP_TERMS,
    Warp,
    all_features,
    atoms_of,
    coordinates_needed,
    feature_values,
    invert_warp,
)
from evidencesens.estimator.stretching import Stretch
from evidencesens.estimator.whitening import Whitening

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
# Features grow without limit far from the rows. This bound keeps a scale and its square within single precision.
MAX_LOG_SCALE = 15.0
# Rows are evaluated and drawn in pieces of these sizes, which stay in the processor's cache.
VALUES_AT_ONCE, MIN_ROWS_AT_ONCE = 60_000, 600
DRAWS_AT_ONCE = 8192


@dataclass(frozen=True, eq=False)
class FlowInputs:
    """Rows as a flow takes them: whitened values `y` (d, n) and their atoms.

    `edges` holds, for each row, the value of y at the lower edge of each bounded coordinate, and then at the upper.
    """

    y: Tensor
    atoms: Tensor
    edges: Tensor

    @classmethod
    def of(cls, whitening: Whitening, x: Floats, dtype: torch.dtype, device: torch.device) -> FlowInputs:
        def tensor(values: Floats) -> Tensor:
            return torch.as_tensor(values, dtype=dtype, device=device)

        y = whitening.matrix @ (x - whitening.mean).T
        u = whitening.cholesky @ y
        bounded = whitening.bounded
        width = np.diag(whitening.cholesky)[bounded, None]
        lower = y[bounded] + (whitening.lower[bounded, None] - u[bounded]) / width
        upper = y[bounded] + (whitening.upper[bounded, None] - u[bounded]) / width
        whitened = tensor(y)
        # No coordinate depends on the last one, so it needs no atoms.
        atoms = torch.cat([torch.ones_like(whitened[:1]), atoms_of(whitened[:-1], tensor(u)[:-1])])
        return cls(whitened, atoms, tensor(np.concatenate([lower, upper])))


@dataclass(frozen=True, eq=False)
class Flow:
    """Term i adds `theta[i]` times feature `feature[i]` of `all_features` to head `head[i]`.

    In d dimensions, head j is the location of coordinate j and head d + j is its log scale. The WARP_TERMS heads
    from 2d + j * WARP_TERMS are the coefficients of its warp, which take only the constant feature.
    """

    whitening: Whitening
    head: Ints
    feature: Ints
    theta: Tensor

    @property
    def dimension(self) -> int:
        return len(self.whitening.mean)

    @property
    def coordinate(self) -> Ints:
        """The coordinate whose conditional each term belongs to."""
        d = self.dimension
        return np.where(self.head < 2 * d, self.head % d, (self.head - 2 * d) // WARP_TERMS)

    def extended(self, head: Ints, feature: Ints) -> Flow:
        """The same density, with these terms added at zero."""
        theta = torch.cat([self.theta, self.theta.new_zeros(len(head))])
        return replace(self, head=np.r_[self.head, head], feature=np.r_[self.feature, feature], theta=theta)

    @cached_property
    def used_features(self) -> Ints:
        """The distinct features in use, each as its three atoms."""
        return all_features(self.dimension)[np.unique(self.feature)]

    @cached_property
    def design_row(self) -> Ints:
        """The position of each term's feature in `used_features`."""
        return np.unique(self.feature, return_inverse=True)[1]

    def design(self, inputs: FlowInputs) -> Tensor:
        """The design matrix: the values of `used_features` on the rows."""
        return feature_values(inputs.atoms, self.used_features)

    def coefficients(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """The matrix from the design to the locations and log scales, and each coordinate's warp coefficients."""
        d = self.dimension
        matrix = theta.new_zeros(d * (2 + WARP_TERMS), len(self.used_features))
        matrix[self.head, self.design_row] = theta
        return matrix[: 2 * d], matrix[2 * d :, 0].reshape(d, WARP_TERMS)

    def evaluate(self, x: Floats) -> Iterator[FlowPass]:
        """The flow at rows `x`, in double precision, one piece of the rows at a time."""
        for piece in np.array_split(x, len(x) // max(VALUES_AT_ONCE // self.dimension, MIN_ROWS_AT_ONCE) + 1):
            inputs = FlowInputs.of(self.whitening, piece, torch.float64, self.theta.device)
            yield FlowPass(self, self.theta.double(), inputs, self.design(inputs))

    def log_marginal(self, x: Floats, count: int) -> Floats:
        """ln of the density of the first `count` coordinates."""
        whitened = torch.cat([piece.log_conditionals[:count].sum(dim=0) for piece in self.evaluate(x)])
        return whitened.cpu().numpy() - float(self.whitening.log_widths[:count].sum())

    def sample(self, latent: Tensor) -> Floats:
        """The rows (n, d) that the flow takes to the standard normal points `latent` (d, n)."""
        d, n = latent.shape
        matrix, warps = self.coefficients(self.theta.double())
        cholesky = latent.new_tensor(self.whitening.cholesky)
        needed = coordinates_needed(self.used_features)
        y = torch.zeros_like(latent)
        design = latent.new_zeros(len(needed), n)
        atoms = latent.new_empty(1 + d * ATOMS_PER_COORDINATE, n)
        atoms[0] = 1
        for j in range(d):
            design[needed == j] = feature_values(atoms, self.used_features[needed == j])
            location, log_scale = matrix[[j, d + j]] @ design
            scale = log_scale.clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp()
            u_from_earlier = cholesky[j, :j] @ y[:j]
            is_warped = bool(warps[j].any())
            v = latent[j]
            if j in self.whitening.bounded:
                box = latent.new_tensor([[self.whitening.lower[j]], [self.whitening.upper[j]]])
                edges = ((box - u_from_earlier) / cholesky[j, j] - location) / scale
                if is_warped:
                    edges = Warp(warps[[j, j]], edges).value
                v = _into_interval(v, edges[0], edges[1])
            t = invert_warp(warps[j], v) if is_warped else v
            # Far in the tails the features run away. Such draws have no weight, but must stay finite.
            y[j] = (location + scale * t).clamp(-1e30, 1e30)
            u = u_from_earlier + cholesky[j, j] * y[j]
            first_atom = 1 + j * ATOMS_PER_COORDINATE
            atoms[first_atom : first_atom + ATOMS_PER_COORDINATE] = atoms_of(y[j, None], u[None])
        return self.whitening.unstandardise((cholesky @ y).cpu().numpy())


class FlowPass:
    """One pass of rows through a flow with the parameters `theta`, which keeps what the gradients need.

    `log_conditionals` (d, n) are ln q(y_j | earlier coordinates). The edges of the box go through the same map as
    the rows, so t and v have d lines for the coordinates, then one for each lower edge and one for each upper edge.
    A warp with no terms is skipped, unless `all_warps` asks for the gradient in it.
    """

    def __init__(
        self, flow: Flow, theta: Tensor, inputs: FlowInputs, design: Tensor, all_warps: bool = False
    ) -> None:
        self.flow, self.design = flow, design
        d, bounded = flow.dimension, flow.whitening.bounded
        matrix, warps = flow.coefficients(theta)
        location, log_scale = (matrix @ design).split(d)
        log_scale = log_scale.clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE)

        coordinate = np.r_[np.arange(d), bounded, bounded]
        has_warp = np.full(d, all_warps)
        has_warp[(flow.head[flow.head >= 2 * d] - 2 * d) // WARP_TERMS] = True
        self._coordinate = torch.as_tensor(coordinate, device=theta.device)
        self._warped_lines = torch.as_tensor(np.flatnonzero(has_warp[coordinate]), device=theta.device)
        self._bounded = self._coordinate[d : d + len(bounded)]

        self._inverse_scale = (-log_scale).exp_().index_select(0, self._coordinate)
        offsets = torch.cat([inputs.y, inputs.edges]).sub_(location.index_select(0, self._coordinate))
        self._t = offsets.mul_(self._inverse_scale).clamp_(-1e8, 1e8)
        self._v = self._t
        self.log_conditionals = -HALF_LOG_2PI - log_scale
        self._warp = None
        if has_warp.any():
            lines, count = self._warped_lines, has_warp.sum()
            self._warp = Warp(warps[self._coordinate[lines]], self._t.index_select(0, lines))
            self._v = self._t.index_copy(0, lines, self._warp.value)
            self.log_conditionals.index_add_(0, lines[:count], self._warp.slope[:count].log())
        self.log_conditionals.addcmul_(self._v[:d], self._v[:d], value=-0.5)
        if len(bounded):
            v_lo, v_hi = self._v[d:].chunk(2)
            self._mass = _normal_mass(v_lo, v_hi)
            self.log_conditionals.index_add_(0, self._bounded, self._mass.log(), alpha=-1)

    @property
    def log_density(self) -> Tensor:
        return self.log_conditionals.sum(dim=0) - float(self.flow.whitening.log_widths.sum())

    def latent(self) -> Tensor:
        """The rows (d, n) in the space where the flow is a standard normal."""
        if not len(self._bounded):
            return self._v
        d = self.flow.dimension
        v_lo = self._v[d:].chunk(2)[0]
        quantile = (_normal_mass(v_lo, self._v[self._bounded]) / self._mass).clamp(1e-15, 1 - 1e-15)
        return self._v[:d].index_copy(0, self._bounded, torch.special.ndtri(quantile))

    def by_head(self) -> Tensor:
        """The gradient (heads, n) of each row's ln q in every head. `by_a` stands for d(ln q)/da throughout.

        Least squares needs a gradient for each row, where autograd's backward pass gives only their sum. So the
        formula in the module's docstring is differentiated here by hand. With N the standard normal density and
        M = Phi(v_hi) - Phi(v_lo), for each line of v:

            by_v = -v for a coordinate,  N(v_lo) / M for a lower edge,  -N(v_hi) / M for an upper edge
            by_slope = 1 / g'(t) for a coordinate,  0 for an edge
            by_t = by_v g'(t) + by_slope g''(t)

        Summing over a coordinate's own line and those of its edges,

            by_m = -sum(by_t) exp(-s),    by_s = -sum(by_t t) - 1,

        and `Warp.by_coefficient` takes by_v and by_slope to the warp's heads. The gradient in a term's parameter
        is that in its head times its feature. A test compares the result with finite differences.
        """
        d = self.flow.dimension
        by_v = -self._v[:d]
        if len(self._bounded):
            # A far edge counts as exactly zero, because subnormal numbers are slow.
            density = (-0.5 * self._v[d:].clamp(-13, 13).square() - HALF_LOG_2PI).exp_()
            at_lower, at_upper = torch.where(density > 1e-30, density, 0.0).chunk(2)
            by_v = torch.cat([by_v, at_lower / self._mass, -(at_upper / self._mass)])
        heads = d * (2 + WARP_TERMS) if self._warp else 2 * d
        gradient = by_v.new_zeros(heads, by_v.shape[1])
        by_t = by_v
        if self._warp:
            lines = self._warped_lines
            by_value = by_v.index_select(0, lines)
            by_slope = (lines < d)[:, None] / self._warp.slope
            by_t.index_copy_(0, lines, by_value * self._warp.slope + by_slope * self._warp.curvature())
            by_warp = gradient[2 * d :].view(d, WARP_TERMS, -1)
            by_warp.index_add_(0, self._coordinate[lines], self._warp.by_coefficient(by_value, by_slope))
        gradient[:d].index_add_(0, self._coordinate, by_t * self._inverse_scale, alpha=-1)
        gradient[d : 2 * d].index_add_(0, self._coordinate, by_t * self._t, alpha=-1).sub_(1)
        return gradient


def _normal_mass(low: Tensor, high: Tensor) -> Tensor:
    """The standard normal's mass in each interval, taken on the side where the two tails do not cancel."""
    near, far = torch.maximum(low, -high), torch.maximum(high, -low)
    # erfc underflows beyond these arguments.
    largest = 9.0 if low.dtype == torch.float32 else 26.0
    tails = [torch.erfc((end * math.sqrt(0.5)).clamp_(max=largest)) for end in (near, far)]
    return (0.5 * (tails[0] - tails[1])).clamp_(min=math.erfc(largest))


def _into_interval(z: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """The increasing map from a standard normal to one that is truncated to (`low`, `high`)."""
    # An interval in the upper tail is mirrored into the lower one, where the distribution function keeps its digits.
    sign = torch.where(low + high > 0, -1.0, 1.0)

    def mirrored_cdf(point: Tensor) -> Tensor:
        return 0.5 * torch.erfc(-sign * point * math.sqrt(0.5))

    quantile = torch.lerp(mirrored_cdf(low), mirrored_cdf(high), mirrored_cdf(z * sign))
    return (sign * torch.special.ndtri(quantile)).clamp(low, high)


@dataclass(frozen=True, eq=False)
class FlowMixture:
    """A target: one flow, or several with the weights softmax(`logits`) where one cannot follow the posterior.

    If there is a `stretch`, the flows are densities of the stretched columns.
    """

    flows: tuple[Flow, ...]
    logits: Tensor
    stretch: Stretch | None = None

    @property
    def theta(self) -> Tensor:
        """Every free parameter: each flow's, and then the logits."""
        return torch.cat([flow.theta for flow in self.flows] + [self.logits])

    def split(self, theta: Tensor) -> tuple[list[Tensor], Tensor]:
        """`theta` as each flow's parameters and the logits."""
        sizes = [len(flow.theta) for flow in self.flows] + [len(self.flows)]
        *by_flow, logits = torch.split(theta, sizes)
        return by_flow, logits

    def with_theta(self, theta: Tensor) -> FlowMixture:
        by_flow, logits = self.split(theta)
        flows = [replace(flow, theta=own) for flow, own in zip(self.flows, by_flow, strict=True)]
        return replace(self, flows=tuple(flows), logits=logits)

    @property
    def whitenings(self) -> list[Whitening]:
        return [flow.whitening for flow in self.flows]

    @property
    def log_weights(self) -> Floats:
        return self.logits.double().log_softmax(0).cpu().numpy()

    def evaluate(self, x: Floats) -> tuple[Floats, Floats]:
        """ln of each flow's weight times its density (k, n), and the rows in each latent space (k, d, n)."""
        x, log_jacobian = self._stretched(x, np.arange(x.shape[1]))
        log_components = np.empty((len(self.flows), len(x)))
        latent = np.empty((len(self.flows), *x.T.shape))
        for k, flow in enumerate(self.flows):
            density_pieces, latent_pieces = [], []
            for piece in flow.evaluate(x):
                density_pieces.append(piece.log_density)
                latent_pieces.append(piece.latent())
            log_components[k] = torch.cat(density_pieces).cpu().numpy()
            latent[k] = torch.cat(latent_pieces, dim=1).cpu().numpy()
        return log_components + self.log_weights[:, None] + log_jacobian, latent

    def _stretched(self, x: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """The rows as the flows take them, and ln of the Jacobian of these `columns`."""
        if self.stretch is None:
            return x, np.zeros(len(x))
        return self.stretch(x), self.stretch.log_slopes(x)[:, columns].sum(axis=1)

    def log_conditional(self, x: Floats, leading: Sequence[int]) -> Floats:
        """ln of the density of the other columns, given the `leading` ones that every flow takes first."""
        x, log_jacobian = self._stretched(x, np.delete(np.arange(x.shape[1]), leading))
        whole, given = (np.logaddexp.reduce(self._log_marginals(x, n)) for n in (x.shape[1], len(leading)))
        return np.asarray(whole - given + log_jacobian)

    def redrawn(self, x: Floats, leading: Sequence[int], rng: np.random.Generator) -> Floats:
        """The rows with their other columns drawn afresh from that density."""
        by_flow = self._log_marginals(self.stretch(x) if self.stretch else x, len(leading))
        component = (by_flow + rng.gumbel(size=by_flow.shape)).argmax(axis=0)
        latent = self.evaluate(x)[1][component, :, np.arange(len(x))].T
        latent[len(leading) :] = rng.standard_normal(latent[len(leading) :].shape)
        drawn = self._from_latent(latent, component)
        drawn[:, leading] = x[:, leading]
        return drawn

    def _log_marginals(self, x: Floats, count: int) -> Floats:
        return np.array([flow.log_marginal(x, count) for flow in self.flows]) + self.log_weights[:, None]

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats, Ints]:
        """Draws (count, d), their latent points (d, count), and the flow that made each."""
        # The flows are chosen by systematic sampling, so that their numbers of draws add no noise.
        boundaries = np.cumsum(np.exp(self.log_weights))[:-1]
        component = np.searchsorted(boundaries, (np.arange(count) + rng.random()) / count)
        latent = rng.standard_normal((self.flows[0].dimension, count))
        return self._from_latent(latent, component), latent, component

    def _from_latent(self, latent: Floats, component: Ints) -> Floats:
        x = np.empty(latent.T.shape)
        for k, flow in enumerate(self.flows):
            own = np.flatnonzero(component == k)
            for start in range(0, len(own), DRAWS_AT_ONCE):
                piece = own[start : start + DRAWS_AT_ONCE]
                x[piece] = flow.sample(torch.as_tensor(latent[:, piece], device=self.logits.device))
        return x if self.stretch is None else self.stretch.inverse(x)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"logits": self.logits.cpu().numpy()}
        if self.stretch is not None:
            arrays["stretch"] = np.array([self.stretch.centre, self.stretch.rate])
        for k, flow in enumerate(self.flows):
            arrays[f"{k}.head"] = flow.head
            arrays[f"{k}.feature"] = flow.feature
            arrays[f"{k}.theta"] = flow.theta.cpu().numpy()
            for field in fields(Whitening):
                arrays[f"{k}.{field.name}"] = getattr(flow.whitening, field.name)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> FlowMixture:
        flows = []
        for k in range(len(arrays["logits"])):
            whitening = Whitening(**{field.name: arrays[f"{k}.{field.name}"] for field in fields(Whitening)})
            theta = torch.tensor(arrays[f"{k}.theta"])
            flows.append(Flow(whitening, arrays[f"{k}.head"], arrays[f"{k}.feature"], theta))
        stretch = Stretch(*arrays["stretch"]) if "stretch" in arrays else None
        return cls(tuple(flows), torch.tensor(arrays["logits"]), stretch)
