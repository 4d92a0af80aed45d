"""Each form of ln L is refitted towards one question, and tested by hiding the outer rows in that direction."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from evidencesens.arrays import Columns, Floats, Ints
from evidencesens.posterior import Posterior
from evidencesens.stats.polynomials import whitening
from evidencesens.stats.weighted import moments, resample
from evidencesens.surrogate.polynomial import Polynomials, Surrogate, nested_coefficients
from evidencesens.surrogate.stand_ins import Form, StandIns
from evidencesens.surrogate.terms import cholesky, forward

# The rows are put in bands, which end at these fractions of them from the outside in. The first two are hidden.
BAND_ENDS, HIDDEN_BANDS = np.array([0.015, 0.06, 0.2, 0.5, 1.0]), 2
# Each band has this many times the weight of the next. Equal weights suit a noisy ln L, and the others a shape that
# no polynomial follows all the way across.
FOCUSES = (1.0, 6.0)
# At most this many hidden rows are predicted, and so are the means of the outermost few of them.
MAX_PREDICTED_ROWS, MEAN_ROWS = 400, np.array([6, 25, 100])
# Fits that are all better than this are not told apart.
MIN_ERROR = 1e-3
# A fit's own error is trusted out to this many times its size.
TRUSTED_ERRORS = 3
# Up to this many changed parameters get all their high powers, whether or not the search chose them.
MAX_ASKED = 3


@dataclass(frozen=True, eq=False)
class Direction:
    """The way from the old posterior to a new one, in the columns `names` that the question is about."""

    names: tuple[str, ...]
    mean: Floats
    whitening: Floats
    target: Floats
    precision: Floats

    @classmethod
    def towards(
        cls, posterior: Posterior, names: tuple[str, ...], new: Columns, weights: Floats
    ) -> Direction:
        old = posterior.matrix(names)[resample(posterior.weights, 4000)]
        mean = old.mean(axis=0)
        matrix = whitening(old - mean)
        target, covariance = moments(
            (np.column_stack([new[name] for name in names]) - mean) @ matrix, weights
        )
        return cls(names, mean, matrix, target, np.linalg.inv(covariance + np.eye(len(names))).astype(float))

    def outwardness(self, columns: Columns) -> Floats:
        """ln(new posterior / old posterior), if both are taken for Gaussians and blurred by the old one's width.

        That points towards a distant prior, past a widened edge, and outwards all round for a wider Gaussian.
        """
        z = (np.column_stack([columns[name] for name in self.names]) - self.mean) @ self.whitening
        return (
            np.square(z).sum(axis=1) / 4
            - ((z - self.target) @ self.precision * (z - self.target)).sum(axis=1) / 2
        )


@dataclass(frozen=True, eq=False)
class TestedForm:
    """Fits of one form to all the rows, each with the record of its twin that was denied the hidden ones."""

    fits: Polynomials
    sizes: list[int]
    factors: list[Floats]  # The Cholesky factor of each fit's normal equations.
    scales: Floats  # How far the twin missed, in units of what the leverage of the hidden rows implies.
    noise: Floats  # The twin's rms misfit in ln L on the outermost rows that it saw.

    def means(self, x: Floats) -> tuple[Floats, Floats]:
        """Each fit's mean of ln L over the points `x`, and its error, which grows with their distance from the rows."""
        design = self.fits.terms(x)
        warped, sizes = self.fits.coefficients @ design, np.array(self.sizes)
        means, gradients = (
            self.fits.warp.undone(warped).mean(axis=1),
            self.fits.warp.slope(warped) @ design.T / len(x),
        )
        leverages = [
            np.linalg.norm(forward(factor, gradient)[:size])
            for factor, gradient, size in zip(self.factors, gradients, sizes, strict=True)
        ]
        errors = np.hypot(self.scales * leverages, MIN_ERROR)
        # A fit is biased if the same one with more terms lies many of its own errors away (Lepski 1991).
        focus = np.arange(len(sizes)) * len(FOCUSES) // len(sizes)
        extends = (focus == focus[:, None]) & (sizes > sizes[:, None])
        biases = (extends * (abs(means - means[:, None]) - TRUSTED_ERRORS * errors)).max(axis=1)
        return means, np.hypot(errors, biases)

    def surrogate(self, i: int) -> Surrogate:
        size, best = self.sizes[i], self.fits.coefficients[i]
        return Surrogate.of(self.fits, best[:size], self.factors[i][:size, :size], float(self.scales[i]))


@dataclass(frozen=True, eq=False)
class TestedFits:
    """Every form's fits, numbered in one sequence. `rows` are those that they were fitted to, the outermost first."""

    forms: tuple[TestedForm, ...]
    rows: Ints

    @classmethod
    def of(cls, stand_ins: StandIns, outwardness: Floats, depth: float, asked: tuple[str, ...]) -> TestedFits:
        """For a new posterior that lies `depth` lower in ln L than the old, under a new prior on `asked`."""
        rows, further_out = stand_ins.spanning(stand_ins.rows_down_to(depth), outwardness)
        edges = [0, *np.searchsorted(further_out, BAND_ENDS).tolist()]
        x, values = stand_ins.x[rows], stand_ins.log_likelihood[rows]
        places = [i for i, name in enumerate(stand_ins.posterior.sampled) if name in asked]
        forms = [form.with_powers_of(places if len(places) <= MAX_ASKED else []) for form in stand_ins.forms]
        return cls(tuple(_tested(form, x, values, edges) for form in forms), rows)

    def __call__(self, x: Floats) -> Floats:
        """Fits x points."""
        return np.vstack([form.fits(x) for form in self.forms])

    def means(self, x: Floats) -> tuple[Floats, Floats]:
        means, errors = np.hstack([form.means(x) for form in self.forms])
        return means, errors

    @property
    def noise(self) -> Floats:
        return np.concatenate([form.noise for form in self.forms])

    def surrogate(self, number: int) -> Surrogate:
        form, i = [(form, i) for form in self.forms for i in range(len(form.sizes))][number]
        return form.surrogate(i)


def _tested(form: Form, x: Floats, values: Floats, edges: list[int]) -> TestedForm:
    design, warped, last = form.terms(x), form.warp.applied(values), np.array(form.sizes) - 1
    bands = [slice(start, stop) for start, stop in pairwise(edges)]
    grams = np.array([design[:, band] @ design[:, band].T for band in bands])
    sums = np.array([design[:, band] @ warped[band] for band in bands])

    def fitted(first_band: int, focus: float) -> tuple[Floats, Floats]:
        weights = focus ** -np.arange(len(bands) - first_band, dtype=float)
        factor = cholesky(np.tensordot(weights, grams[first_band:], 1))
        return factor, nested_coefficients(factor, forward(factor, weights @ sums[first_band:]), form.sizes)

    # The predicted rows are the outermost, and then ever fewer. Single rows show how the misfit scatters, and the
    # means of the outermost show where the integral is heading.
    spaced = np.linspace(0, 1, MAX_PREDICTED_ROWS, endpoint=False) ** 2
    predicted, inner = np.unique((edges[HIDDEN_BANDS] * spaced).astype(int)), bands[HIDDEN_BANDS]
    means = (np.arange(len(predicted))[:, None] < MEAN_ROWS) / np.minimum(MEAN_ROWS, len(predicted))
    coefficients, factors, scales, noise = [], [], [], []
    for focus in FOCUSES:
        factor, blind = fitted(HIDDEN_BANDS, focus)
        whitened, misses = (
            forward(factor, design[:, predicted]),
            blind @ design[:, predicted] - warped[predicted],
        )
        seen = blind @ design[:, inner]
        variance = np.square(seen - warped[inner]).mean(axis=1)
        of_rows = (np.square(misses).mean(axis=1) - variance) / np.cumsum(np.square(whitened).mean(axis=1))[
            last
        ]
        of_means = np.square(misses @ means) - variance[:, None] * means[0]
        of_means /= np.cumsum(np.square(whitened @ means), axis=0)[last]
        scales.append(np.sqrt(np.max([variance, of_rows, *of_means.T], axis=0)))
        noise.append((form.warp.undone(seen) - values[inner]).std(axis=1))

        factor, own = fitted(0, focus)
        coefficients.append(own)
        factors += [factor] * len(own)
    fits = Polynomials(form.terms, form.warp, np.vstack(coefficients))
    return TestedForm(fits, form.sizes * len(FOCUSES), factors, np.concatenate(scales), np.concatenate(noise))
