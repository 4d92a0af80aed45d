"""What a run's rows say of ln L, and of each derived column, as functions of the sampled parameters."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from evidencesens import limits
from evidencesens.arrays import Bools, Floats, Ints
from evidencesens.cache import Cache, cached
from evidencesens.posterior import Posterior
from evidencesens.stats.bending import bending_axes
from evidencesens.stats.modes import splits
from evidencesens.stats.polynomials import whitening
from evidencesens.stats.weighted import moments, resample
from evidencesens.surrogate.polynomial import Polynomials, Surrogate, Warp, solved
from evidencesens.surrogate.terms import (
    Terms,
    Variables,
    backward,
    cholesky,
    chosen,
    forward,
    with_logarithms,
)

# A fit takes this many rows, and so many more for each term of the quadratic. It needs at least the last for each.
BASE_ROWS, ROWS_PER_TERM, MIN_ROWS_PER_TERM = 3000, 4, 2
# Terms are chosen for a new posterior this far down in ln L, and a fit reaches at least this much further.
USUAL_DEPTH, DEPTH_MARGIN = 6, 3
# The levels of terms above the quadratic, and the misfit at which more are useless: for ln L, and in standard
# deviations for a derived column.
LEVELS, TOLERANCE = 6, 1e-4
DERIVED_LEVELS, DERIVED_TOLERANCE = 3, 1e-4
MAX_POWER = 8
LONE_ROWS = 4
# A misfit is not noise, so past the rows a fit errs by about this many times what noise of that size would give.
ROUGH_ERROR_FACTOR = 5
MIN_SKEWNESS = 0.3
# A warp or a logarithm is used if it leaves under this fraction of the quadratic's misfit.
MAX_WARPED_MISFIT = 0.7


class Form(NamedTuple):
    """One kind of polynomial for ln L, before its coefficients are fitted."""

    terms: Terms
    warp: Warp
    sizes: list[int]  # The numbers of leading terms that are tried.

    @classmethod
    def of(cls, terms: Terms, warp: Warp) -> Form:
        """With the quadratic alone, and then with ever more terms on top of it."""
        least, most = terms.sizes[0], terms.sizes[-1]
        extra = np.geomspace(4, most - least, 8).round() if most > least + 4 else [most - least]
        return cls(terms, warp, sorted({least, *(least + int(count) for count in extra)}))

    def with_powers_of(self, parameters: list[int]) -> Form:
        """With further sizes, which end in high powers of these. Those hardly show in the bulk, and rule past it."""
        products, sizes = dict.fromkeys(self.terms.products), set(self.sizes)
        for degree in range(3, MAX_POWER + 1):
            products |= dict.fromkeys((self.terms.variables.place_of(i),) * degree for i in parameters)
            sizes |= {len(products)} if degree % 2 == 0 else set()
        return Form(replace(self.terms, products=tuple(products)), self.warp, sorted(sizes))


class Derived(NamedTuple):
    """The best fit to a derived column and a coarser one, and the first's rms misfit in standard deviations."""

    fits: Polynomials
    misfit: float


@dataclass(frozen=True, eq=False)
class StandIns:
    """All that does not depend on the question."""

    posterior: Posterior
    cache: Cache = field(default_factory=Cache, init=False, repr=False)

    @cached_property
    def x(self) -> Floats:
        return self.posterior.matrix(self.posterior.sampled)

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        return moments(self.x, self.posterior.weights)

    @property
    def has_values(self) -> bool:
        """Whether the rows hold a ln L that can be used."""
        return self.posterior.log_posterior is not None

    @cached_property
    def log_likelihood(self) -> Floats:
        """On each row. It holds any constant that the run's ln posterior has."""
        posterior = self.posterior
        assert posterior.log_posterior is not None
        return posterior.log_posterior - posterior.prior.log_density(posterior.columns)

    @cached_property
    def typical_log_likelihood(self) -> float:
        return float(self.posterior.weights @ self.log_likelihood)

    def rows_down_to(self, depth: float) -> Ints:
        """The rows that show a posterior which lies `depth` lower in ln L than this one, in random order.

        A nested run has rows far down the likelihood, which would only distort a fit.
        """
        posterior = self.posterior
        usable = posterior.weights > 0
        if posterior.log_posterior is not None:
            margin = DEPTH_MARGIN + 2.5 * math.sqrt(len(posterior.sampled))
            usable = self.log_likelihood > self.typical_log_likelihood - max(depth, 0) - margin
        return np.random.default_rng(0).permutation(np.flatnonzero(usable))

    @cached_property
    def rows(self) -> Ints:
        return self.rows_down_to(USUAL_DEPTH)

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Of each parameter, over all but the outermost few of the `rows`, between which a fit is free to swing."""
        ends = np.sort(self.x[self.rows], axis=0)[[LONE_ROWS, -1 - LONE_ROWS]].T.tolist()
        return {name: (lo, hi) for name, (lo, hi) in zip(self.posterior.sampled, ends, strict=True)}

    @property
    def quadratic_terms(self) -> int:
        return math.comb(len(self.posterior.sampled) + 2, 2)

    @property
    def can_be_fitted(self) -> bool:
        fits = len(self.rows) >= MIN_ROWS_PER_TERM * self.quadratic_terms + 100
        return fits and len(self.posterior.sampled) <= limits.MAX_SURROGATE_PARAMETERS

    @cached_property
    def has_separate_modes(self) -> bool:
        drawn = np.unique(resample(self.posterior.weights, BASE_ROWS))
        if self.posterior.log_posterior is not None:
            drawn = drawn[np.argsort(self.posterior.log_posterior[drawn])]
        return next(splits(self.x[drawn], np.ones(len(drawn))), None) is not None

    def spanning(self, rows: Ints, outwardness: Floats) -> tuple[Ints, Floats]:
        """Enough of `rows` for one fit, and the fraction of them that lie further out than each.

        The outermost come first and are all taken, and the others ever more sparsely.
        """
        ranked = rows[np.argsort(-outwardness[rows], kind="stable")]
        steps = np.arange(min(len(rows), BASE_ROWS + ROWS_PER_TERM * self.quadratic_terms))
        ranks = steps + ((len(ranked) - len(steps)) * (steps / len(steps)) ** 3).astype(int)
        return ranked[ranks], ranks / len(rows)

    @cached_property
    def _plain_variables(self) -> Variables:
        """In the logarithms of the parameters that span a wide range, if ln L is much more nearly quadratic in them."""
        rows = resample(self.posterior.weights, 4 * BASE_ROWS)
        x, fitted = self.x[rows], self.rows[: BASE_ROWS + MIN_ROWS_PER_TERM * self.quadratic_terms]

        def variables(logged: Bools) -> Variables:
            mapped = with_logarithms(x, logged)
            mean = mapped.mean(axis=0)
            return Variables(mean, whitening(mapped - mean), np.maximum(mapped.std(axis=0), 1e-300), logged)

        def misfit(own: Variables) -> float:
            design, values = (
                Terms.quadratic(own)(self.x[fitted]),
                self.log_likelihood[fitted] - self.typical_log_likelihood,
            )
            return float((solved(design, values, [len(design)])[1] @ design - values).std())

        plain = variables(np.zeros(x.shape[1], bool))
        # Such a parameter is skewed one way and its logarithm is less so. One that piles up at zero is not.
        wide = (self.x.min(axis=0) > 0) & (
            abs(_skewness(np.log(x.clip(1e-300)))) < _skewness(x) - MIN_SKEWNESS
        )
        if not (wide.any() and self.has_values and self.can_be_fitted):
            return plain
        return variables(wide) if misfit(variables(wide)) < MAX_WARPED_MISFIT * misfit(plain) else plain

    @cached_property
    def _general_rows(self) -> Ints:
        """Rows for a fit that no question directs, with those that are outermost in any one parameter."""
        plain = self._plain_variables
        return self.spanning(self.rows, abs(plain(self.x)[plain.place_of(0) :]).max(axis=0))[0]

    @cached_property
    def forms(self) -> tuple[Form, ...]:
        plain, rows = self._plain_variables, self._general_rows
        x, values = self.x[rows], self.log_likelihood[rows]
        axes = bending_axes(plain(x)[: len(plain.mean)].T, len(plain.mean), values, np.ones(len(x)))
        variables, unwarped = replace(plain, whitening=plain.whitening @ axes.T), Warp(float(values.max()))
        kinds = [(variables, unwarped), (replace(variables, flattened=True), unwarped)]
        if warp := _best_warp(Terms.quadratic(variables)(x), values):
            kinds.append((variables, warp))
        return tuple(
            Form.of(chosen(own, x, warp.applied(values), LEVELS, TOLERANCE), warp) for own, warp in kinds
        )

    @cached_property
    def rough(self) -> Surrogate:
        """A fit of modest size, which shows roughly where a new posterior lies."""
        form, rows = self.forms[-1], self._general_rows
        terms = replace(form.terms, products=form.terms.products[: form.sizes[len(form.sizes) * 2 // 3]])
        design, warped = terms(self.x[rows]), form.warp.applied(self.log_likelihood[rows])
        factor, coefficients = solved(design, warped, [len(design)])
        scale = ROUGH_ERROR_FACTOR * float((coefficients @ design - warped).std())
        return Surrogate.of(Polynomials(terms, form.warp, coefficients), coefficients[0], factor, scale)

    @cached_property
    def fullest(self) -> Polynomials:
        """The fit to ln L with every term."""
        form, rows = self.forms[-1], self._general_rows
        warped = form.warp.applied(self.log_likelihood[rows])
        return Polynomials(
            form.terms, form.warp, solved(form.terms(self.x[rows]), warped, form.sizes[-1:])[1]
        )

    @cached_property
    def noise(self) -> float:
        """That fit's rms misfit, which is the noise in the stored ln L if that is large."""
        rows = self._general_rows
        misfits = self.fullest(self.x[rows])[0] - self.log_likelihood[rows]
        return float(np.linalg.norm(misfits)) / math.sqrt(len(rows) - len(self.fullest.terms.products))

    @cached_property
    def _quadratic(self) -> tuple[float, Floats, Floats]:
        """The constant, gradient and curvature of ln L in the whitened parameters, with no direction that rises."""
        terms, rows = Terms.quadratic(self._plain_variables), self._general_rows
        values, count = self.log_likelihood[rows], len(self.posterior.sampled)
        (coefficients,) = solved(terms(self.x[rows]), values - values.max(), terms.sizes)[1]
        upper = np.zeros((count, count))
        upper[np.triu_indices(count)] = coefficients[count + 1 :]
        curvatures, axes = np.linalg.eigh((upper + upper.T) / 2)
        return (
            coefficients[0] + values.max(),
            coefficients[1 : count + 1],
            axes * curvatures.clip(max=-1e-3) @ axes.T,
        )

    def falling_quadratic(self, x: Floats) -> Floats:
        """A crude ln L, whose integral is finite under any prior."""
        (constant, gradient, curvature), z = self._quadratic, self._plain_variables(x)[: x.shape[1]].T
        return constant + ((gradient + z @ curvature) * z).sum(axis=1)

    @cached()
    def derived(self, name: str) -> Derived:
        rows = self._general_rows[:: 2 if len(self._general_rows) > 6 * self.quadratic_terms else 1]
        x, values = self.x[rows], self.posterior.columns[name][rows]
        sd, shift = float(values.std()) or 1.0, Warp(float(values[0]))
        terms = chosen(
            self._plain_variables, x, shift.applied(values), DERIVED_LEVELS, DERIVED_TOLERANCE * sd
        )
        checked, sizes = (
            self.rows[:BASE_ROWS],
            np.unique(np.linspace(terms.sizes[0], terms.sizes[-1], 4).astype(int)).tolist(),
        )
        fits = Polynomials(terms, shift, solved(terms(x), shift.applied(values), sizes)[1])
        misfits = (
            np.sqrt(np.square(fits(self.x[checked]) - self.posterior.columns[name][checked]).mean(axis=1))
            / sd
        )
        ranked = np.argsort(misfits)
        return Derived(
            replace(fits, coefficients=fits.coefficients[np.resize(ranked, 2)]), float(misfits.min())
        )


@cached()
def stand_ins_of(posterior: Posterior) -> StandIns:
    return StandIns(posterior)


def _skewness(x: Floats) -> Floats:
    return (((x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 1e-300)) ** 3).mean(axis=0)


def _best_warp(design: Floats, values: Floats) -> Warp | None:
    """The warp under which ln L is most nearly quadratic, if that is much more so than with none."""
    factor, top = cholesky(design @ design.T), float(values.max())

    def misfits(rates: Floats) -> Floats:
        warped = np.array([Warp(top, rate).applied(values) for rate in rates])
        residuals = warped - backward(factor, forward(factor, design @ warped.T)).T @ design
        return (residuals / (1 - rates[:, None] * warped)).std(axis=1)

    rate, half_width = 0.25, 0.25
    for _ in range(7):
        rates = np.maximum(rate + half_width * np.linspace(-1, 1, 9), 0)
        rate, half_width = float(rates[np.argmin(misfits(rates))]), half_width / 4
    warped, plain = misfits(np.array([rate, 0]))
    return Warp(top, rate) if warped < MAX_WARPED_MISFIT * plain else None
