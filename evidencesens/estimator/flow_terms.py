"""What a flow's conditionals are made of: features for the location and the scale, and a warp for the shape.

A *feature* is a product of three *atoms*, and is written as their three indices. Atom 0 is the constant 1. Each
coordinate then gives its whitened value y, its standardised value u, and a rounded hinge of u at each of `HINGES`.
"""

from __future__ import annotations

from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

from evidencesens.arrays import Ints

HINGES = (-2.0, -1.0, 0.0, 1.0, 2.0)
ATOMS_PER_COORDINATE = 2 + len(HINGES)
# The number of products grows as a power of the dimension, so each richer kind stops at some dimension.
MAX_DIMENSION_FOR_UNWHITENED_PAIRS = 40
# Above the first of these dimensions, only so many leading coordinates have any feature but a linear one.
MAX_DIMENSION_FOR_ALL_PAIRS, CURVING_COORDINATES = 64, 12
MAX_DIMENSION_FOR_CUBICS = 10
MAX_DIMENSION_FOR_HINGE_PRODUCTS = 7

# A warp's slope steps at these knots, which span the bulk of a standard normal. Each step is about a knot wide.
KNOTS = np.linspace(-3.15, 3.15, 8)
STEP_WIDTH = 0.9
WARP_TERMS = len(KNOTS)
_LEVELS = WARP_TERMS + 1
# This matrix takes a warp's coefficients to the logs of its slope's levels.
_COSINES = np.cos(np.pi * np.outer(np.arange(_LEVELS) + 0.5, np.arange(1, _LEVELS)) / _LEVELS)
# This one takes the levels to the mean of the two outer ones, followed by half of each step.
_STEPS = np.vstack([np.eye(_LEVELS)[[0, -1]].sum(axis=0), np.diff(np.eye(_LEVELS), axis=0)]) / 2


def atoms_of(y: Tensor, u: Tensor) -> Tensor:
    """The atoms of these coordinates, (len(y) * ATOMS_PER_COORDINATE, n), without the constant."""
    hinges = ((u[:, None] - u.new_tensor(HINGES)[:, None]).square_() + 0.5).sqrt_()
    return torch.cat([y[:, None], u[:, None], hinges], dim=1).flatten(0, 1)


def feature_values(atoms: Tensor, features: Ints) -> Tensor:
    """The values (len(features), n) of `features`, from the table of all atoms."""
    first, second, third = torch.as_tensor(features.T.copy(), device=atoms.device)
    return atoms.index_select(0, first).mul_(atoms.index_select(0, second)).mul_(atoms.index_select(0, third))


def coordinates_needed(features: Ints) -> Ints:
    """How many leading coordinates each feature needs."""
    return (features.max(axis=1) + ATOMS_PER_COORDINATE - 1) // ATOMS_PER_COORDINATE


def all_features(dimension: int) -> Ints:
    """Every feature that a flow may use. The first `dimension` are the constant and the linear ones.

    Stored flows name their features by position in this list, so its order must not change.
    """
    whitened = [1 + ATOMS_PER_COORDINATE * j for j in range(dimension - 1)]
    linear = whitened
    if dimension > MAX_DIMENSION_FOR_ALL_PAIRS:
        whitened = whitened[:CURVING_COORDINATES]
    standardised = [atom + 1 for atom in whitened]
    hinges = [atom + 2 + k for atom in whitened for k in range(len(HINGES))]
    # The first coordinate's u equals its y, so features of that u alone are left out.
    features: list[tuple[int, ...]] = [(0, 0, atom) for atom in [0, *linear, *standardised[1:], *hinges]]
    features += [(0, *pair) for pair in combinations_with_replacement(whitened, 2)]
    features += [(atom, atom, atom) for atom in standardised[1:]]
    if dimension <= MAX_DIMENSION_FOR_UNWHITENED_PAIRS:
        features += [(0, *pair) for pair in combinations_with_replacement(standardised, 2)][1:]
    if dimension <= MAX_DIMENSION_FOR_CUBICS:
        features += combinations_with_replacement(whitened, 3)
    if dimension <= MAX_DIMENSION_FOR_HINGE_PRODUCTS:
        features += [(0, atom, hinge) for atom in whitened for hinge in hinges]
    return np.array(features, np.int64)


class Warp:
    """A smooth increasing map g of the line, at points `t` (r, n). Row i has the `coefficients[i]`.

    It gives a conditional its skew and its tails. With R_k(t) = sqrt((t - knot_k)^2 + STEP_WIDTH^2),

        g(t) = a_0 t + sum_k a_k (R_k(t) - R_k(0)),

    so the slope passes through positive levels, with a rounded step of 2 a_k at each knot. The logs of the levels
    are a cosine series in the coefficients. The first few are therefore skew, tail weight and so on, and all zeros
    is the identity.
    """

    def __init__(self, coefficients: Tensor, t: Tensor) -> None:
        knots = t.new_tensor(KNOTS)[:, None]
        self._t = t[:, None]
        self._levels = (coefficients @ t.new_tensor(_COSINES).T).clamp(-8, 8).exp()
        self._a = (self._levels @ t.new_tensor(_STEPS).T)[:, None]
        offset = self._t - knots
        self._root = (offset * offset).add_(STEP_WIDTH**2).sqrt_()
        self._root_slope = offset.div_(self._root)
        self._root_at_zero = (knots * knots + STEP_WIDTH**2).sqrt()
        mean_slope, half_steps = self._a[:, :, 0], self._a[:, :, 1:]
        self.value = mean_slope * t + (half_steps @ self._root - half_steps @ self._root_at_zero)[:, 0]
        self.slope = (mean_slope + (half_steps @ self._root_slope)[:, 0]).clamp_(min=1e-6)

    def curvature(self) -> Tensor:
        """g''(t) = sum_k a_k STEP_WIDTH^2 / R_k^3."""
        return STEP_WIDTH**2 * (self._a[:, :, 1:] @ self._root.pow(3).reciprocal_())[:, 0]

    def by_coefficient(self, by_value: Tensor, by_slope: Tensor) -> Tensor:
        """The gradient (r, WARP_TERMS, n) in the coefficients of a function with these gradients in g and g'."""
        by_value, by_slope = by_value[:, None], by_slope[:, None]
        steps, cosines = self._t.new_tensor(_STEPS), self._t.new_tensor(_COSINES)
        a_by_coefficient = (steps @ (self._levels[:, :, None] * cosines)).mT
        by_half_steps = (self._root - self._root_at_zero).mul_(by_value).addcmul_(self._root_slope, by_slope)
        by_mean_slope = by_value * self._t + by_slope
        return (a_by_coefficient[:, :, 1:] @ by_half_steps).addcmul_(
            a_by_coefficient[:, :, :1], by_mean_slope
        )


def invert_warp(coefficients: Tensor, value: Tensor) -> Tensor:
    """The points (n,) that one warp takes to `value`, from a table and then one step of Newton's method."""
    grid = torch.linspace(-12, 12, 2049, dtype=value.dtype, device=value.device).sinh()
    table = Warp(coefficients[None], grid[None]).value[0]
    right = torch.searchsorted(table, value.contiguous()).clamp(1, len(grid) - 1)
    fraction = (value - table[right - 1]) / (table[right] - table[right - 1])
    t = torch.lerp(grid[right - 1], grid[right], fraction)
    near = Warp(coefficients[None], t[None])
    return t - (near.value[0] - value) / near.slope[0]
