"""Stein's identity, as a test of whether rows are a sample of the density that is stored with them.

For a sample of P, and any field f that vanishes at the edges of P's support, div f + f . grad ln P has a mean of zero.
The gradient is that of a polynomial fitted to the stored ln P. Weighted by exp(polynomial) / P, the rows are a sample
of exp(polynomial), so the identity holds on any shape. Where it fails, the same means give ln(rows' density / P).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from evidencesens.arrays import Bools, Floats
from evidencesens.stats.batches import Batches
from evidencesens.stats.gradients import CLOSE_SCATTER, best_fit
from evidencesens.stats.weighted import moments

# A field fades to zero over this many standard deviations before an edge.
RAMP = 0.7
# The rows end at an edge if their outermost hundredth lies within this many standard deviations. A Gaussian's takes 1.
SHARP_EDGE = 0.5
# They also end at a gap of this many standard deviations, if the nearest hundredth lies within this fraction of it.
WIDE_GAP = 0.2
# Rows that the polynomial misses by more than this are weighted as if by this much.
MAX_RESIDUAL = 1.5
# Where the polynomial is poor, some of its mass lies where there are no rows. That moves a mean by up to this many of
# its standard deviations, for each unit of the squared scatter. The value is empirical.
BIAS_PER_SQUARED_SCATTER = 0.25
# A term joins the ratio from this many errors, and there are at most this many for each parameter, and as many more.
TERM_SIGMAS, TERMS_PER_PARAMETER = 2.5, 3
# The search for a plane at which the rows stop sharpens its view of the outermost rows through these lengths.
PLANE_LENGTHS, STEPS_PER_LENGTH = (0.3, 0.1, 0.03), 25


@dataclass(frozen=True, eq=False)
class Term:
    """A way for the rows to differ from P: in their whole scale, by a power of L, or along a whitened direction.

    "power" is measured by a field that points outwards, and "slope" is the same power by one that points downhill.
    "skew" has the gradient sqrt(1 + t^2) at a distance t along its direction, which grows no faster than a width's.
    """

    kind: Literal["scale", "power", "slope", "centre", "width", "skew"]
    direction: Floats
    sigmas: float = 0.0  # Positive if the rows are too wide, or lie too far along the direction.

    @property
    def is_power(self) -> bool:
        return self.kind in ("power", "slope")

    def value(self, z: Floats, log_likelihood: Floats) -> Floats:
        if self.is_power:
            return log_likelihood
        if self.kind == "scale":
            return np.einsum("ij,ij->i", z, z) / 2
        t = z @ self.direction
        if self.kind == "skew":
            return (t * np.hypot(1, t) + np.arcsinh(t)) / 2
        return t if self.kind == "centre" else t**2 / 2

    def slopes(self, t: Floats) -> tuple[Floats, Floats]:
        """The first two derivatives of a term that has a direction, at distances `t` along it."""
        if self.kind == "skew":
            return np.hypot(1, t), t / np.hypot(1, t)
        return (np.ones_like(t), np.zeros_like(t)) if self.kind == "centre" else (t, np.ones_like(t))


@dataclass(frozen=True, eq=False)
class Ratio:
    """ln(rows' density / P) as a sum of terms. `replicates` (batches, terms) are the jackknife's coefficients."""

    terms: tuple[Term, ...]
    coefficients: Floats
    replicates: Floats

    def basis(self, z: Floats, log_likelihood: Floats) -> Floats:
        return np.array([term.value(z, log_likelihood) for term in self.terms])


@dataclass(frozen=True, eq=False)
class Coordinates:
    """Whitened coordinates z: y = mean + axes @ z, where y is each column or its logarithm."""

    logged: Bools
    mean: Floats
    axes: Floats

    @classmethod
    def of(cls, x: Floats, weights: Floats, logged: Bools) -> Coordinates | None:
        mean, covariance = moments(_logged(x, logged), weights)
        sd = np.sqrt(np.diag(covariance))
        if not (sd > 0).all():
            return None
        variances, directions = np.linalg.eigh(covariance / np.outer(sd, sd))
        if variances[0] < 1e-13:
            return None
        return cls(logged, mean, sd[:, None] * (directions * np.sqrt(variances)) @ directions.T)

    @cached_property
    def inverse(self) -> Floats:
        sd = np.linalg.norm(self.axes, axis=1)
        return np.linalg.inv(self.axes / sd[:, None]) / sd

    def whiten(self, x: Floats) -> Floats:
        return (_logged(x, self.logged) - self.mean) @ self.inverse.T

    @cached_property
    def marginals(self) -> Floats:
        """For each column, the unit vector along which z gives that column, standardised."""
        return _unit(self.axes)


@dataclass(frozen=True, eq=False)
class SteinTest:
    """Rows, and the gradients in z of the density that they are tested against.

    Each field is multiplied, column by column, by `windows` (n, d), whose derivatives are `window_slopes`.
    """

    coordinates: Coordinates
    z: Floats
    weights: Floats
    batches: Batches
    effective_rows: float
    gradient: Floats
    likelihood_gradient: Floats
    prior_gradient: Floats
    scatter: float
    windows: Floats
    window_slopes: Floats
    # The field -grad ln P, already faded at every edge, and its divergence. It finds the width of a curved ridge.
    downhill: Floats
    downhill_divergence: Floats

    @classmethod
    def of(
        cls,
        x: Floats,
        weights: Floats,
        batches: Batches,
        log_likelihood: Floats,
        log_prior: Floats,
        bounds: Floats,
        tested: Bools,
    ) -> SteinTest | None:
        """None if no polynomial follows ln P. No field moves a column that is not `tested`."""
        found = []
        for logged in _choices_of_logarithms(x):
            coordinates = Coordinates.of(x, weights, logged)
            if coordinates is None:
                continue
            log_posterior = log_likelihood + log_prior + np.log(x[:, logged]).sum(axis=1)
            values = np.column_stack([log_posterior, log_likelihood, log_prior])
            z = coordinates.whiten(x)
            if fit := best_fit(z, values - values.mean(axis=0)):
                found.append((fit, coordinates, z))
                if fit.scatter < CLOSE_SCATTER:
                    break
        if not found:
            return None
        fit, coordinates, z = min(found, key=lambda each: each[0].scatter)
        if not fit.scatter < MAX_RESIDUAL:
            return None
        weights = weights * np.exp(-fit.residuals.clip(-MAX_RESIDUAL, MAX_RESIDUAL))
        weights = weights * (np.abs(fit.residuals) < 2 * MAX_RESIDUAL)
        weights /= weights.sum()
        windows, slopes = _edge_windows(x, weights, bounds, coordinates)
        effective_rows = 1 / float(weights @ weights) / batches.tau
        gradient, of_likelihood, of_prior = fit.gradients
        fade = windows.prod(axis=1) * tested.all()
        fade_gradient = (fade[:, None] * slopes / np.maximum(windows, 1e-300)) @ coordinates.axes
        return cls(
            *(coordinates, z, weights, batches, effective_rows, gradient, of_likelihood, of_prior),
            *(fit.scatter, windows * tested, slopes * tested),
            *_faded(-gradient, -fit.laplacian, fade, fade_gradient),
        )

    def against(self, more_gradient: Floats) -> SteinTest:
        """The same rows, against P times a function whose logarithm has this gradient."""
        return replace(self, gradient=self.gradient + more_gradient)

    def where(self, level: Floats, level_gradient: Floats, start: float, length: float) -> SteinTest:
        """The same test on the rows whose `level` is above `start`, with every field fading to zero there."""
        fade, slope = _ramp(level - start, length)
        in_columns = (slope[:, None] * level_gradient) @ self.coordinates.inverse
        slopes = fade[:, None] * self.window_slopes + self.windows * in_columns
        downhill, divergence = _faded(
            self.downhill, self.downhill_divergence, fade, slope[:, None] * level_gradient
        )
        windows = fade[:, None] * self.windows
        return replace(
            self, windows=windows, window_slopes=slopes, downhill=downhill, downhill_divergence=divergence
        )

    # The means that should be zero.

    @cached_property
    def _score(self) -> Floats:
        """Stein's function (n, d) of a constant field along each axis of z."""
        axes, inverse = self.coordinates.axes, self.coordinates.inverse
        return (self.windows * (self.gradient @ inverse) + self.window_slopes) @ axes

    def _along(self, directions: Floats) -> tuple[Floats, Floats, Floats]:
        """For each direction: the position along it, its score, and how much of the field the windows leave."""
        shares = (directions @ self.coordinates.axes.T) * (directions @ self.coordinates.inverse)
        return self.z @ directions.T, self._score @ directions.T, self.windows @ shares.T

    def _radial(self) -> Floats:
        """Stein's function of the field z, which a power of L moves most."""
        return np.einsum("ij,ij->i", self.z, self._score) + self.windows.sum(axis=1)

    def sigmas(self, functions: Floats, directions: int = 1) -> Floats:
        """By how many errors the rows pass P in each column of Stein's functions.

        The axes come from these same rows, which biases a width by d / n along each of the field's `directions`.
        """
        mean = self.weights @ functions
        centred = functions - mean
        variance = self.weights @ centred**2
        replicates = (
            self.batches.sums(centred * self.weights[:, None])
            / np.maximum(self.batches.sums(self.weights), 1e-300)[:, None]
        )
        # So few batches often give too small an error, so it is at least that of independent rows.
        independent = np.maximum(variance / self.effective_rows, self.weights**2 @ centred**2)
        chance = np.maximum((self.batches.count - 1) * replicates.var(axis=0), independent)
        from_axes = math.sqrt(directions) * self.z.shape[1] / self.effective_rows
        bias = math.hypot(BIAS_PER_SQUARED_SCATTER * self.scatter**2, from_axes)
        return -mean / np.sqrt(chance + bias**2 * variance + 1e-12)

    @cached_property
    def terms(self) -> list[Term]:
        """Each way to differ that is tested, the plainest first. The whole scale stands for a power of L too."""
        d = self.z.shape[1]
        # A wrong prior shows best along a column, and a wrong column at fixed values of the others.
        directions = np.vstack([self.coordinates.marginals, _unit(self.coordinates.inverse.T)])
        terms = []
        # The outward field is the same on any axes.
        for term, count in ((Term("scale", np.zeros(d)), 0), (Term("slope", np.zeros(d)), d)):
            terms.append(replace(term, sigmas=float(self.sigmas(self._function(term)[:, None], count)[0])))
        chosen = self._worst_directions()
        directions = np.vstack([directions, chosen])
        t, score, kept = self._along(directions)
        # Chance alone gives the worst of all directions about this many errors.
        for kind, functions, luck in (("centre", score, d), ("width", t * score + kept, 2 * d)):
            sigmas = self.sigmas(functions)
            sigmas[2 * d :] -= sigmas[2 * d :].clip(-math.sqrt(luck), math.sqrt(luck))
            terms += [Term(kind, *pair) for pair in zip(directions, sigmas.tolist(), strict=True)]  # type: ignore[arg-type]
        return sorted(terms, key=lambda term: -abs(term.sigmas))

    @property
    def worst(self) -> float:
        return abs(self.terms[0].sigmas)

    @property
    def too_wide(self) -> float:
        """By how many errors the rows are wider than P as a whole."""
        return next(term.sigmas for term in self.terms if term.kind in ("scale", "slope"))

    def displacement(self, column: int) -> float:
        """By how many errors the rows lie too high in one column."""
        return float(
            self.sigmas(self._function(Term("centre", self.coordinates.marginals[column]))[:, None])[0]
        )

    def _worst_directions(self) -> Floats:
        """The directions in which the rows are most displaced, widest and narrowest."""
        axes, inverse = self.coordinates.axes, self.coordinates.inverse
        second = (self.z * self.weights[:, None]).T @ self._score
        second += (inverse * (self.weights @ self.windows)) @ axes
        vectors = np.linalg.eigh(second + second.T)[1].T
        return np.vstack([_unit(self.weights[None] @ self._score + 1e-12), vectors[0], vectors[-1]])

    def worst_in_shape(self) -> float:
        """The most errors by which the rows differ from P in a skewness or a tail, which no `Term` describes."""
        t, score, kept = self._along(self.coordinates.marginals)
        squared = np.einsum("ij,ij->i", self.z, self.z)
        outward = np.einsum(
            "ij,ij->i", self.z @ self.coordinates.inverse, self.windows * (self.z @ self.coordinates.axes.T)
        )
        bell = np.exp(-t * t / 4)
        scale = math.sqrt(2 * self.z.shape[1])
        step = np.tanh((squared - self.z.shape[1]) / scale)
        functions = [
            bell * (score - t * kept / 2),
            bell * (t * score + (1 - t * t / 2) * kept),
            (t * t - 1) * score + 2 * t * kept,
            (step * self._radial() + 2 * (1 - step**2) * outward / scale)[:, None],
        ]
        return float(np.abs(self.sigmas(np.hstack(functions))).max())

    # The ratio of the rows' density to P.

    def ratio(self) -> Ratio:
        """The terms that are needed, taken one at a time, with the coefficients that bring their means to zero."""
        ratio = self._extended((), self.terms[0])
        for _ in range(TERMS_PER_PARAMETER * (self.z.shape[1] + 1)):
            left = self.against(self.gradient_of(ratio))
            if left.worst < TERM_SIGMAS:
                break
            ratio = self._extended(ratio.terms, left.terms[0])
        return ratio

    def with_shape(self, ratio: Ratio) -> Ratio:
        """`ratio` with a free centre, width and skew along the direction in which it differs most, if it has one.

        Moving or stretching anything but a Gaussian changes all three. One that is too small to be found can still
        move a mean by several errors, so it is fitted, and its noise then enters the errors.
        """
        terms = list(ratio.terms)
        direction = next((term.direction for term in terms if term.direction.any()), None)
        if direction is None:
            return ratio
        present = {term.kind for term in terms if np.array_equal(term.direction, direction)}
        shapes = Term("centre", direction), Term("width", direction), Term("skew", direction)
        return self.solved(terms + [term for term in shapes if term.kind not in present])

    def _extended(self, terms: Sequence[Term], new: Term) -> Ratio:
        if new.kind != "scale":
            return self.solved([*terms, new])
        trials = [self.solved([*terms, replace(new, kind=kind)]) for kind in ("power", "scale")]
        return min(trials, key=lambda trial: self.against(self.gradient_of(trial))._misfit)

    def solved(self, terms: Sequence[Term]) -> Ratio:
        functions = np.column_stack([self._function(term) for term in terms])
        gradients = np.array([self._gradient(term).ravel() for term in terms])
        response = np.array([gradients @ self._weighted_field(term).ravel() for term in terms])
        inverse = np.linalg.pinv(response, rcond=1e-9)
        coefficients = -inverse @ (self.weights @ functions)
        left = self.against((coefficients @ gradients).reshape(self.z.shape))
        functions = np.column_stack([left._function(term) for term in terms])
        totals = np.maximum(self.batches.sums(self.weights), 1e-300)[:, None]
        means = self.batches.sums(functions * self.weights[:, None]) / totals
        return Ratio(tuple(terms), coefficients, coefficients - means @ inverse.T)

    def gradient_of(self, ratio: Ratio) -> Floats:
        return np.tensordot(ratio.coefficients, [self._gradient(term) for term in ratio.terms], axes=1)

    @property
    def power(self) -> float:
        """The power of L that the rows follow, if they differ from P in nothing else."""
        whole = next(term for term in self.terms if term.kind in ("scale", "slope"))
        return 1 + float(
            self.solved([whole if whole.is_power else replace(whole, kind="power")]).coefficients[0]
        )

    def largest_move(self, ratio: Ratio) -> float:
        """The most that `ratio` moves a mean, in standard deviations, or the logarithm of a variance."""
        weighted = self.gradient_of(ratio) * self.weights[:, None]
        curvature = self.z.T @ weighted
        widths = np.linalg.eigvalsh(curvature + curvature.T) / 2
        return max(float(np.linalg.norm(weighted.sum(axis=0))), float(np.abs(widths).max()))

    def share_of(self, ratio: Ratio) -> tuple[float, float]:
        """The multiple of `ratio` that these rows show, and by how many errors it is above zero."""
        function = np.zeros(len(self.z))
        field = np.zeros_like(self.z)
        for term, coefficient in zip(ratio.terms, ratio.coefficients, strict=True):
            # Each field is turned to point up its term, as that of a power does only if ln L has the wrong sign.
            signed = coefficient * np.sign((self._weighted_field(term) * self._gradient(term)).sum())
            function += signed * self._function(term)
            field += signed * self._weighted_field(term)
        response = float((field * self.gradient_of(ratio)).sum())
        share = -float(self.weights @ function) / response if response > 0 else 0.0
        return share, float(self.sigmas(function[:, None])[0])

    def _function(self, term: Term) -> Floats:
        if term.kind in ("scale", "power"):
            return self._radial()
        if term.kind == "slope":
            return np.einsum("ij,ij->i", self.downhill, self.gradient) + self.downhill_divergence
        t, score, kept = (values[:, 0] for values in self._along(term.direction[None]))
        slope, curvature = term.slopes(t)
        return slope * score + curvature * kept

    def _gradient(self, term: Term) -> Floats:
        if term.is_power:
            return self.likelihood_gradient
        if term.kind == "scale":
            return self.z
        return np.outer(term.slopes(self.z @ term.direction)[0], term.direction)

    def _weighted_field(self, term: Term) -> Floats:
        if term.kind == "slope":
            return self.weights[:, None] * self.downhill
        field = self.z if term.kind == "power" else self._gradient(term)
        in_columns = self.windows * (field @ self.coordinates.axes.T)
        return self.weights[:, None] * (in_columns @ self.coordinates.inverse.T)

    # Cuts that nobody stated.

    def within_planes(self, most: int, sigmas: float) -> SteinTest:
        """The same test away from any planes at which the rows stop, sought while it fails by `sigmas`."""
        test = self
        for _ in range(most):
            if test.worst < sigmas:
                break
            displaced, *others = test._worst_directions()
            starts = [displaced, *others, *(-direction for direction in others)]
            trials = [trial for start in starts if (trial := test._short_of_plane(start))]
            best = min(trials, key=lambda trial: trial._misfit, default=test)
            if best._misfit >= test._misfit:
                break
            test = best
        return test

    @property
    def _misfit(self) -> float:
        return sum(term.sigmas**2 for term in self.terms)

    def _short_of_plane(self, normal: Floats) -> SteinTest | None:
        """Turn `normal` until the rows reach least far along it. None if they do not end sharply there."""
        for length in PLANE_LENGTHS:
            for _ in range(STEPS_PER_LENGTH):
                reach = self.z @ normal
                pull = np.exp((reach - reach.max()) / length)
                slope = pull @ self.z / pull.sum()
                normal = _unit((normal - length * (slope - (slope @ normal) * normal))[None])[0]
        reach = self.z @ normal
        start = float(np.quantile(reach, 0.99))
        if reach.max() - start > SHARP_EDGE:
            return None
        return self.where(-reach, -normal[None], -start, RAMP)


def _faded(field: Floats, divergence: Floats, fade: Floats, fade_gradient: Floats) -> tuple[Floats, Floats]:
    return fade[:, None] * field, fade * divergence + np.einsum("ij,ij->i", field, fade_gradient)


def _logged(x: Floats, logged: Bools) -> Floats:
    y = x.copy()
    y[:, logged] = np.log(np.maximum(x[:, logged], 1e-300))
    return y


def _choices_of_logarithms(x: Floats) -> list[Bools]:
    """No logarithms, and then those that make a positive column much less skewed."""

    def skewness(values: Floats) -> Floats:
        centred = values - values.mean(axis=0)
        return np.abs((centred * centred * centred).mean(axis=0)) / np.maximum(
            centred.std(axis=0) ** 3, 1e-300
        )

    positive = x.min(axis=0) > 0
    raw = skewness(x / np.maximum(np.abs(x).max(axis=0), 1e-300))
    logged = positive & (raw > 0.15) & (skewness(_logged(x, positive)) < raw)
    return [np.zeros_like(logged), logged] if logged.any() else [logged]


def _edge_windows(
    x: Floats, weights: Floats, bounds: Floats, coordinates: Coordinates
) -> tuple[Floats, Floats]:
    """For each column, a function that is 1 except near an edge, where it falls to zero, and its derivative."""
    y = _logged(x, coordinates.logged)
    ends = _logged(bounds.clip(-1e300, 1e300), coordinates.logged)
    windows, slopes = np.ones_like(y), np.zeros_like(y)
    for j, sd in enumerate(np.linalg.norm(coordinates.axes, axis=1)):
        for sign, bound in zip((1, -1), ends[:, j], strict=True):
            depth = sign * y[:, j]
            for end, length in _edges(np.sort(depth[weights > 0]), sign * bound, sd):
                fade, slope = _ramp(np.where(depth < end, length, depth - end), length)
                slopes[:, j] = slopes[:, j] * fade + windows[:, j] * sign * slope
                windows[:, j] *= fade
    return windows, slopes


def _edges(ordered: Floats, bound: float, sd: float) -> list[tuple[float, float]]:
    """Where rising values begin abruptly, at first or after a gap, and the length over which a field fades there."""
    n, edges = len(ordered), []
    if min(ordered[n // 100] - ordered[0], ordered[0] - bound) < SHARP_EDGE * sd:
        edges.append((ordered[0], RAMP * sd))
    gaps = np.diff(ordered[: n - n // 100 - 1])
    for first in np.flatnonzero(gaps > WIDE_GAP * sd) + 1:
        near, far = ordered[np.minimum([first + n // 100, first + n // 10], n - 1)] - ordered[first]
        if 0 < near < WIDE_GAP * gaps[first - 1]:
            edges.append((ordered[first], min(far, RAMP * sd)))
    return edges


def _ramp(distance: Floats, length: float) -> tuple[Floats, Floats]:
    """A smooth rise from 0 to 1 over `length`, and its derivative."""
    u = (distance / length).clip(0, 1)
    return u * u * (3 - 2 * u), 6 * u * (1 - u) / length


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
