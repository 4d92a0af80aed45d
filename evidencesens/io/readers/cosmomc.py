"""CosmoMC: the prior that its .inputparams file states, and ln L without the Gaussian priors.

Its chains have GetDist's layout, so the reader `getdist` finds and reads the files, and then calls this module.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import ReadError
from evidencesens.io.notes import noted, without_blanks
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.readers.getdist_files import ParameterLimits, fitted_prior
from evidencesens.io.temperature import cooled, cooling_note
from evidencesens.io.text import to_number
from evidencesens.messages import option
from evidencesens.priors.expressions import Expr, chained, column, number
from evidencesens.priors.factors import Cut, Factor, Formula, Term, Univariate
from evidencesens.priors.families import Normal, Uniform
from evidencesens.priors.prior import Prior
from evidencesens.samples import Samples, Source


@dataclass(frozen=True)
class InputParams:
    """The settings of an .inputparams file. `values` is empty if there is no such file."""

    values: Mapping[str, str]
    where: str

    def numbers(self, key: str, min_count: int = 1) -> list[float]:
        """The numbers that a key holds. There are none if it is absent or blank."""
        found = [to_number(field) for field in self.values.get(key, "").replace(",", " ").split()]
        if None in found or 0 < len(found) < min_count:
            raise ReadError(
                f"{self.where}: {key} = {self.values[key][:60]} is not {min_count} or more numbers"
            )
        return [value for value in found if value is not None]

    def number(self, key: str, default: float) -> float:
        found = self.numbers(key)
        return found[0] if found else default

    def bracketed(self, word: str) -> list[str]:
        """Each NAME for which there is a key `word[NAME]`."""
        return [key[len(word) + 1 : -1] for key in self.values if key.startswith(f"{word}[")]

    @property
    def temperature(self) -> float:
        # Action 1 is importance sampling, whose output has a temperature of its own.
        key = "redo_temp" if self.number("action", 0) == 1 else "temperature"
        temperature = self.number(key, 1)
        if not 0 < temperature < math.inf:
            raise ReadError(f"{self.where}: the temperature must be a positive number")
        return temperature

    @property
    def varied(self) -> dict[str, tuple[float, float]]:
        """The limits of each varied parameter, from `param[x] = centre min max start_width proposal_width`."""
        limits = {}
        for name in self.bracketed("param"):
            row = self.numbers(f"param[{name}]")
            if len(row) >= 5:
                _, lo, hi, _, proposal_width = row[:5]
                if proposal_width and lo < hi:
                    limits[name] = lo, hi
        return limits

    def gaussian(self, key: str) -> tuple[float, float] | None:
        """The mean and standard deviation that a key holds, if it does."""
        row = self.numbers(key, 2)
        return (row[0], row[1]) if row and row[1] > 0 else None


def from_cosmomc(
    samples: Samples, second: Floats, settings: InputParams, ranges: ParameterLimits, options: ReadOptions
) -> Samples:
    """`samples` with its true prior and ln L. The `second` column is (-ln L + chi2_prior / 2) / T."""
    source, columns = replace(samples.source, format="cosmomc"), samples.columns
    prior: Prior | None = None
    temperature = options.temperature or 1.0
    if settings.values:
        temperature = settings.temperature
        prior = _stated_prior(settings, ranges, samples.sampled, columns)
    chi2_prior = _chi2_of_gaussians(prior or Prior(), samples)
    if "chi2_prior" in columns:
        # CosmoMC writes that column as twice the second less the likelihoods' chi2, whatever the temperature.
        stored = columns["chi2_prior"] + 2 * (temperature - 1) * second
        # The tolerance allows for the few digits that the files keep.
        if prior is None or np.ptp(stored - chi2_prior) > 0.05 + 1e-3 * np.ptp(stored):
            prior, source = _recovered_prior(samples, ranges, stored, temperature, source, prior or Prior())
        chi2_prior = stored
    if "meffsterile" in samples.sampled:
        source = noted(
            source, warning="CosmoMC also cuts the sterile neutrino's physical mass (sterile_mphys_max)"
        )
    source = noted(source, cooling_note(temperature))
    likelihoods = ",".join(sorted(_likelihood_names(list(columns))))
    details = {"sampler": "cosmomc", "temperature": repr(temperature), "likelihoods": likelihoods}
    listed = ranges or settings.varied
    log_posterior = -temperature * second
    return replace(
        samples,
        source=replace(source, details=without_blanks(details)),
        log_weights=cooled(samples.log_weights, log_posterior, temperature),
        log_likelihood=chi2_prior / 2 + log_posterior,
        log_prior=-chi2_prior / 2 if "chi2_prior" in columns else None,
        log_posterior=log_posterior,
        prior=prior or samples.prior,
        missing=tuple(name for name in settings.varied if name in listed and name not in columns),
    )


def _likelihood_names(names: list[str]) -> list[str]:
    """The chi2_ columns before chi2_prior are the likelihoods. Those after it are totals for a type of data."""
    before = names[: names.index("chi2_prior")] if "chi2_prior" in names else []
    return [name.removeprefix("chi2_") for name in before if name.startswith("chi2_")]


def _chi2_of_gaussians(prior: Prior, samples: Samples) -> Floats:
    total = np.zeros(samples.n_rows)
    for factor in prior.factors:
        for expr, family in factor.univariate:
            if isinstance(family, Normal):
                total += ((expr(samples.columns) - family.mean) / family.sd) ** 2
    return total


def _recovered_prior(
    samples: Samples,
    ranges: ParameterLimits,
    chi2_prior: Floats,
    temperature: float,
    source: Source,
    stated: Prior,
) -> tuple[Prior, Source]:
    """The prior from .ranges and the stored chi2_prior, where no .inputparams accounts for that column."""
    cuts = tuple(extra for extra in stated.extras if extra.inequality is not None)
    if fitted := fitted_prior(ranges, samples.sampled, samples.columns, -chi2_prior / 2):
        note = "the prior was recovered from .ranges and the chi2_prior column"
        return Prior(fitted.densities, cuts), noted(source, note)
    if temperature != 1:
        warning = "the Gaussian priors are not known; give them with " + option("prior")
        return Prior(), noted(source, warning=warning)
    warning = (
        "no .inputparams accounts for the chi2_prior column, so the Gaussian priors are kept as that column: "
        "they are not normalised, and stay in force when a parameter's prior is replaced"
    )
    gaussians = Formula(Expr("*", (number(-0.5), column("chi2_prior"))))
    return Prior(samples.prior.densities, (*cuts, gaussians)), noted(source, warning=warning)


def _stated_prior(
    settings: InputParams, ranges: ParameterLimits, sampled: Sequence[str], columns: Columns
) -> Prior:
    limits = {name: (lo, hi) for name, (lo, hi) in ranges.items() if lo < hi} | settings.varied
    densities = []
    for name in sampled:
        if name in limits:
            gaussian = settings.gaussian(f"prior[{name}]")
            family = Normal(*gaussian, *limits[name]) if gaussian else Uniform(*limits[name])
            densities.append(Univariate(name, family))
    derived = [name for name in columns if name not in sampled]
    extras = (*_priors_on_combinations(settings, columns), *_priors_on_derived(settings, derived))
    return Prior(tuple(densities), extras)


def _priors_on_combinations(settings: InputParams, columns: Columns) -> list[Factor]:
    """The Gaussian priors on weighted sums of parameters, some of which may be fixed."""
    factors: list[Factor] = []
    for key in settings.bracketed("linear_combination"):
        names = settings.values[f"linear_combination[{key}]"].split()
        weights = settings.numbers(f"linear_combination_weights[{key}]")
        gaussian = settings.gaussian(f"prior[{key}]")
        if len(names) != len(weights):
            raise ReadError(f"{settings.where}: linear_combination[{key}] needs a weight for each name")
        terms = []
        for name, weight in zip(names, weights, strict=True):
            value = column(name) if name in columns else number(settings.number(f"param[{name}]", 0))
            terms.append(value if weight == 1 else Expr("*", (number(weight), value)))
        if gaussian and any(term.names for term in terms):
            factors.append(Term(reduce(lambda a, b: Expr("+", (a, b)), terms), Normal(*gaussian)))
    return factors


def _priors_on_derived(settings: InputParams, derived: list[str]) -> list[Factor]:
    """What CosmologyParameterizations.f90 imposes when it solves for H0 and the reionisation redshift."""
    factors: list[Factor] = []
    is_cosmology = settings.values.get("generic_mcmc") != "T"
    if is_cosmology and settings.values.get("parameterization", "theta") == "theta":
        if "H0" in derived and "theta" in settings.bracketed("param"):
            lo, hi = number(settings.number("H0_min", 40)), number(settings.number("H0_max", 100))
            factors.append(Cut(chained([lo, column("H0"), hi], ["<=", "<="])))
        if "zrei" in derived and (min_redshift := settings.number("use_min_zre", 0)) > 0:
            factors.append(Cut(Expr(">=", (column("zrei"), number(min_redshift)))))
    for name, key in (("H0", "H0_prior"), ("zrei", "zre_prior")):
        if name in derived and (gaussian := settings.gaussian(key)):
            factors.append(Term(column(name), Normal(*gaussian)))
    return factors
