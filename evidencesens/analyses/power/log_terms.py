"""The two things that are raised to a power, ln prior and ln L, and what each power does to the weights and ln Z."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np

from evidencesens import limits
from evidencesens.analyses.power.sensitivity import Component
from evidencesens.arrays import Floats, log, log_sum, normalised_weights
from evidencesens.errors import InputError
from evidencesens.messages import option
from evidencesens.priors.factors import Density, Factor, PythonFunction
from evidencesens.priors.families import Family, Normal, Uniform
from evidencesens.priors.prior import Prior
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run
from evidencesens.stats.estimate import Estimate
from evidencesens.value import Value
from evidencesens.weights.importance import Reweighting, reweight_by

# {name: parameters}, or one or more texts such as "name = a, b, cal*".
PriorBlocks = Mapping[str, str | Sequence[str]] | Sequence[str] | str

# A log density that varies by less than this over the posterior is flat, apart from rounding.
FLAT_RANGE = 1e-7
# A row whose ln weight is this far below the largest adds nothing to a sum in double precision.
NEGLIGIBLE_LOG_WEIGHT = 50


@dataclass(frozen=True, eq=False)
class PriorBlock:
    """Some factors of the prior, and the sum of their log densities on each row, less its posterior mean."""

    name: str
    factors: tuple[Factor, ...]
    centred: Floats


@dataclass(frozen=True, eq=False)
class LogTerm:
    """ln prior or ln L on each row. The prior's `blocks` add up to it, apart from a constant."""

    component: Component
    run: Run
    values: Floats
    blocks: tuple[PriorBlock, ...] = ()

    @cached_property
    def mean(self) -> float:
        return float(self.run.posterior.weights @ self.values)

    @cached_property
    def centred(self) -> Floats:
        return np.zeros(len(self.values)) if np.ptp(self.values) < FLAT_RANGE else self.values - self.mean

    @cached_property
    def sd(self) -> float:
        # The first rows of a nested run have no weight, and values whose squares would overflow.
        return math.sqrt(self.run.posterior.weights @ np.clip(self.centred, -1e100, 1e100) ** 2)

    def log_ratios(self, alpha: float) -> Floats:
        """ln of the factor by which the power `alpha` multiplies each weight: (alpha - 1) (value - mean)."""
        log_ratios = (alpha - 1) * self.centred
        log_weights = self.run.posterior.log_weights + log_ratios
        # A nested run's first rows can have vast ratios and still no weight. The others would underflow beside them.
        negligible = log_weights < log_weights.max() - NEGLIGIBLE_LOG_WEIGHT
        return np.where(negligible, np.minimum(log_ratios, 0), log_ratios)

    def weights(self, log_ratios: Floats) -> Floats:
        return normalised_weights(self.run.posterior.log_weights + log_ratios)

    def raised(self, alpha: float) -> RaisedTerm:
        reweighting = reweight_by(self.run.posterior, self.log_ratios(alpha))
        return RaisedTerm(self, alpha, reweighting, self._log_bf(alpha, reweighting.log_mean))

    def _log_bf(self, alpha: float, log_mean: Value) -> Value:
        if not log_mean.known:
            remedy = "run a longer chain"
            return Value.absent(*(replace(reason, remedy=remedy) for reason in log_mean.reasons))
        log_bf = log_mean + (alpha - 1) * self.mean
        if self.component == "likelihood":
            return log_bf.unless(_likelihood_constant_faults(self.run))
        if faults := _whole_prior_faults(self.run):
            return Value.absent(*faults)
        log_bf -= log_power_integral(self.run.prior, alpha)
        if log_bf.estimate and not self.sd and not log_bf.error:
            # For a flat prior the two parts cancel. This removes their rounding error, and the sign of a zero.
            return Value(Estimate(round(log_bf.estimate.value, 9) + 0.0))
        return log_bf


@dataclass(frozen=True, eq=False)
class RaisedTerm:
    """The prior or the likelihood to the power `alpha`. `log_bf` is ln Z(alpha) - ln Z(1)."""

    term: LogTerm
    alpha: float
    reweighting: Reweighting
    log_bf: Value

    @property
    def passed_gate(self) -> bool:
        return self.reweighting.log_mean.known


# The likelihood.


def likelihood_faults(run: Run) -> tuple[Reason, ...]:
    """Why the likelihood cannot be raised to a power."""
    if faults := run.faults(log_likelihood=True):
        return faults
    values = _log_likelihood(run)
    if values is None:
        if text := run.samples.no_likelihood_because:  # A reader's text includes its own remedy.
            return (Reason(Code.NO_LOG_LIKELIHOOD, text),)
        remedy = "name its column with " + option("log_likelihood")
        return (Reason(Code.NO_LOG_LIKELIHOOD, "the chain holds no ln L", remedy),)
    if not np.isfinite(values).all():
        return (
            Reason(Code.NOT_FINITE, "ln L is not finite on some rows that have weight", "check that column"),
        )
    return ()


def likelihood_term(run: Run) -> LogTerm:
    """ln L, for a run that has no `likelihood_faults`."""
    values = _log_likelihood(run)
    assert values is not None
    return LogTerm("likelihood", run, values)


def _log_likelihood(run: Run) -> Floats | None:
    """ln L on each row. From a stored ln posterior it is known only up to a constant."""
    posterior = run.posterior
    if run.samples.log_likelihood is not None:
        return run.samples.log_likelihood[posterior.rows]
    if posterior.log_posterior is not None:
        return posterior.log_posterior - run.prior.log_density(posterior.columns)
    return None


def _likelihood_constant_faults(run: Run) -> tuple[Reason, ...]:
    """A power multiplies the constant in ln L too, so its ln Z needs that constant."""
    if run.samples.log_likelihood is None:
        remedy = "name a column of ln L itself with " + option("log_likelihood")
        return (Reason(Code.NO_LOG_LIKELIHOOD, "ln L is known only up to a constant", remedy),)
    return run.faults(constants=True, priors="all")


# The prior.


def unscaled_parameters(run: Run) -> tuple[str, ...]:
    """The sampled parameters whose prior is not stated, or that the audit found to be stated wrongly."""
    unknown = run.unknown_priors
    return tuple(name for name in run.samples.sampled if name in unknown or run.faults(priors=[name]))


def scaled_factors(run: Run) -> list[Factor]:
    """The factors of the prior that read none of the `unscaled_parameters`."""
    unscaled = set(unscaled_parameters(run))
    return [factor for factor in run.prior.factors if unscaled.isdisjoint(factor.names)]


def prior_term(run: Run, blocks: PriorBlocks | None) -> LogTerm:
    """ln prior, as far as it is known. Without `blocks`, each factor that is not flat is a block of its own."""
    weights, block_columns = run.posterior.weights, _block_columns(run, blocks)
    total = np.zeros(len(weights))
    found = {name: PriorBlock(name, (), np.zeros(len(weights))) for name in block_columns}
    for factor in scaled_factors(run):
        values = _on_rows(factor, run)
        total += values
        if np.ptp(values) < FLAT_RANGE:
            continue
        name = _block_name(factor, block_columns)
        block = found.get(name) or PriorBlock(name, (), np.zeros(len(weights)))
        found[name] = PriorBlock(name, (*block.factors, factor), block.centred + values - weights @ values)
    return LogTerm("prior", run, total, tuple(found.values()))


def _on_rows(factor: Factor, run: Run) -> Floats:
    """The log density on each row. A row that was rounded onto a pole or a zero takes the nearest finite value."""
    values = factor.log_density(run.posterior.columns)
    if np.isfinite(values).all():
        return values
    finite = values[np.isfinite(values)]
    return np.clip(np.nan_to_num(values), finite.min(initial=np.inf), finite.max(initial=-np.inf))


def _whole_prior_faults(run: Run) -> tuple[Reason, ...]:
    """The scaled prior is renormalised, which takes all of it."""
    unscaled = unscaled_parameters(run)
    if not unscaled and not run.samples.missing:
        return ()
    remedy = run.ask_for_prior(unscaled) if unscaled else "use a chain that has a column for each"
    return (Reason(Code.UNKNOWN_PRIOR, "it needs the prior of every sampled parameter", remedy),)


def _block_columns(run: Run, blocks: PriorBlocks | None) -> dict[str, set[str]]:
    """The columns of each block that the user named."""
    found: dict[str, set[str]] = {}
    for name, words in _block_words(blocks).items():
        columns = {column for word in words for column in _matching_columns(run, word)}
        if not name or not columns:
            raise InputError(
                f"the block {name!r} needs a name and some parameters: write 'name = a, b, cal*'"
            )
        for other, taken in found.items():
            if both := sorted(columns & taken):
                raise InputError(f"{both[0]} is in two blocks, {other!r} and {name!r}")
        found[name] = columns
    return found


def _block_words(blocks: PriorBlocks | None) -> dict[str, list[str]]:
    """The names and patterns in each block. A block that is named twice gets both lists."""

    def split(words: str | Sequence[str]) -> list[str]:
        return words.replace(",", " ").split() if isinstance(words, str) else list(words)

    if isinstance(blocks, Mapping):
        return {str(name): split(words) for name, words in blocks.items()}
    found: dict[str, list[str]] = {}
    for text in [blocks] if isinstance(blocks, str) else blocks or ():
        name, equals, words = text.partition("=")
        if not equals:
            raise InputError(f"cannot read the block {text!r}: write 'name = a, b, cal*'")
        found.setdefault(name.strip(), []).extend(split(words))
    return found


def _matching_columns(run: Run, word: str) -> Sequence[str]:
    """The columns that a pattern matches, or that a column's name or a defined name stands for."""
    if word not in run.scope.names and set(word) & set("*?"):
        # CosmoSIS names are "section--name", and a pattern may leave the section out.
        found = [
            name for name in run.samples.sampled if fnmatchcase(name, word) or fnmatchcase(name, f"*--{word}")
        ]
        if not found:
            raise InputError(f"no sampled parameter matches {word!r}")
        return found
    name = run.scope.full_name(word)
    return run.samples.definitions[name].names if name in run.samples.definitions else [name]


def _block_name(factor: Factor, block_columns: Mapping[str, set[str]]) -> str:
    """A factor that joins several blocks cannot be split between them, so it makes a block of its own."""
    if not block_columns:
        return ", ".join(factor.inputs)
    joined_blocks = [name for name, columns in block_columns.items() if not columns.isdisjoint(factor.inputs)]
    return " + ".join(joined_blocks) or "other"


# The normalisation of a scaled prior.


def log_power_integral(prior: Prior, alpha: float) -> Value:
    """ln (integral of p^alpha / integral of p), where p is the unnormalised `prior`."""
    total = Estimate(0.0)
    for part in prior.blocks():
        integral = _independent_part_integral(part, alpha)
        if integral is None:
            text = f"{part.text} cannot be normalised at the power {alpha:g}"
            return Value.absent(Reason(Code.CANNOT_NORMALISE, text, "try another width of it with compare"))
        total += integral
    return Value(total)


def _independent_part_integral(part: Prior, alpha: float) -> Estimate | None:
    """In closed form for a flat or Gaussian prior, by quadrature for one parameter, and otherwise from draws."""
    names = part.parameters
    families = [density.column_family for density in part.densities]
    flat = [family for family in families if isinstance(family, Uniform)]
    if len(flat) == len(families) and all(extra.inequality for extra in part.extras):
        log_density = sum(float(family.log_pdf(np.array([family.lo]))[0]) for family in flat)
        return Estimate((alpha - 1) * log_density)
    if part.on(names) != part:  # An extra factor reads a derived column.
        return None
    if not part.extras and (centre := _gaussian_centre(part.densities[0])):
        log_peak = float(part.log_density(dict(zip(names, np.array(centre)[:, None], strict=True)))[0])
        return Estimate((alpha - 1) * log_peak - len(names) / 2 * math.log(alpha))
    if len(names) == 1:
        family = part.marginal(names[0])
        if family and family.proper:
            return _integral_by_quadrature(part, family, alpha)
    return _integral_by_draws(part, alpha) if alpha >= limits.MIN_SAMPLED_PRIOR_POWER else None


def _gaussian_centre(density: Density) -> tuple[float, ...] | None:
    """The mean, if the density is one Gaussian with no limits."""
    if len(density.gaussians) == 1:
        return density.gaussians[0].mean
    family = density.column_family
    if isinstance(family, Normal) and np.isinf(family.support).all():
        return (family.mean,)
    return None


def _integral_by_quadrature(part: Prior, family: Family, alpha: float) -> Estimate | None:
    """By six-point Gauss-Legendre quadrature on each of many panels. None if the integral does not converge."""
    knots = _panel_ends(family)
    nodes, node_weights = np.polynomial.legendre.leggauss(6)
    half_widths = np.diff(knots)[:, None] / 2
    x = knots[:-1, None] + half_widths * (1 + nodes)
    with np.errstate(all="ignore"):
        log_density = part.log_density({part.parameters[0]: x.ravel()})
    log_density = np.where(np.isfinite(log_density), log_density, -np.inf)
    log_weights = log(half_widths * node_weights).ravel()
    log_terms = alpha * log_density + log_weights
    by_panel = normalised_weights(log_terms).reshape(x.shape).sum(axis=1)
    outermost = float(by_panel[:5].sum() + by_panel[-5:].sum())
    if not outermost < limits.MAX_POWER_INTEGRAL_TAIL:
        return None
    return Estimate(log_sum(log_terms) - log_sum(log_density + log_weights), systematic=outermost)


def _panel_ends(family: Family) -> Floats:
    """Quantiles out to 1e-10, in steps of 1/8 in log odds, and then panels that run on to each end of the support.

    A low power puts mass far out in the tails. So the further panels double in length towards an infinite end, and
    halve towards a finite one, where there may be a pole.
    """
    quantiles = np.unique(family.ppf(1 / (1 + np.exp(np.linspace(-23, 23, 369)))))
    quantiles = quantiles[np.isfinite(quantiles)]
    doubling = 2.0 ** np.arange(1, 300)
    knots = [quantiles]
    for end, last, next_to_last in zip(family.support, quantiles[[0, -1]], quantiles[[1, -2]], strict=True):
        further = (
            end + (last - end) / doubling if math.isfinite(end) else last + (last - next_to_last) * doubling
        )
        knots.append(further[np.isfinite(further) & (further != end)])
    return np.unique(np.concatenate(knots))


def _integral_by_draws(part: Prior, alpha: float) -> Estimate | None:
    """p^alpha is p with the extra factor p^(alpha - 1), and a prior knows how to integrate its extra factors."""

    def log_factor(*columns: Floats) -> Floats:
        log_density = part.log_density(dict(zip(part.parameters, columns, strict=True)))
        return (alpha - 1) * np.where(np.isfinite(log_density), log_density, 0.0)

    scaled = Prior(part.densities, (*part.extras, PythonFunction(part.parameters, log_factor)))
    return None if scaled.unintegrable else scaled.log_normalisation - part.log_normalisation
