"""CosmoMC: the prior that its .inputparams file states, and ln L without the Gaussian priors.

Its chains have GetDist's layout, so the reader `getdist` finds and reads the files, and then calls this module.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path

import numpy as np

from evidencesens.arrays import Columns, Floats
from evidencesens.errors import ReadError
from evidencesens.io.files import existing
from evidencesens.io.notes import noted, without_blanks
from evidencesens.io.read_options import ReadOptions
from evidencesens.io.readers.gaussian_priors import recovered_gaussians
from evidencesens.io.readers.getdist_files import ParameterLimits, read_settings
from evidencesens.io.temperature import cooled, cooling_note, found_temperature
from evidencesens.io.text import to_number
from evidencesens.messages import option
from evidencesens.priors.expressions import Expr, chained, column, number
from evidencesens.priors.factors import Cut, Factor, Term, Univariate
from evidencesens.priors.families import Normal, Uniform
from evidencesens.priors.prior import Prior
from evidencesens.samples import Samples, Source

# The derived columns on which CosmologyParameterizations.f90 can put a Gaussian prior.
DERIVED_WITH_PRIORS = ("H0", "zrei", "omegabh2")


@dataclass(frozen=True)
class InputParams:
    """The settings of an .inputparams file. `values` is empty if there is no such file.

    They are `inherited` if the file is that of the run which this one was made from.
    """

    values: Mapping[str, str] = field(default_factory=dict)
    where: str = ""
    inherited: bool = False

    def numbers(self, key: str, min_count: int = 1) -> list[float]:
        """The numbers that a key holds. There are none if it is absent or blank."""
        found = [to_number(word) for word in self.values.get(key, "").replace(",", " ").split()]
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


def read_input_params(root: Path | None, names: Sequence[str]) -> InputParams:
    """The run's own settings. A ROOT_post_X that has none takes its nearest parent's, if chi2_prior can test them."""
    if root is None:
        return InputParams()
    file, name = existing(root, ".inputparams"), root.name
    while file is None and "_post" in name[1:] and "chi2_prior" in names:
        name = name.rpartition("_")[0]
        file = existing(root.with_name(name), ".inputparams")
    return InputParams(read_settings(file), str(file or ""), inherited=file is not None and name != root.name)


def from_cosmomc(
    samples: Samples,
    second: Floats,
    settings: InputParams,
    ranges: ParameterLimits,
    options: ReadOptions,
    cooling: float = 1.0,
) -> Samples:
    """`samples` with its true prior and ln L.

    CosmoMC wrote the `second` column as (-ln L + chi2_prior / 2) / T. GetDist may since have multiplied it by
    `cooling`, and changed the weights to match.
    """
    source, columns = replace(samples.source, format="cosmomc"), samples.columns
    likelihoods = _likelihood_names(list(columns))
    if cooling != 1 and likelihoods:
        # GetDist records only its last cooling, while these columns still add up to what CosmoMC wrote.
        as_written = sum((columns[f"chi2_{name}"] for name in likelihoods), columns["chi2_prior"]) / 2
        cooling = found_temperature(as_written, second) or cooling
    # A parent's temperature says nothing of a chain that was made from it.
    has_own_settings = bool(settings.values) and not settings.inherited
    temperature = settings.temperature / cooling if has_own_settings else options.temperature or 1.0
    prior = _stated_prior(settings, ranges, samples.sampled, columns)
    chi2_prior = _chi2_of_gaussians(prior, samples)
    if "chi2_prior" in columns:
        # CosmoMC writes that column as twice the second less the likelihoods' chi2, whatever the temperature.
        stored = columns["chi2_prior"] + 2 * (temperature - 1 / cooling) * second
        # The tolerance allows for the few digits that the files keep.
        if not settings.values or np.ptp(stored - chi2_prior) > 0.05 + 1e-3 * np.ptp(stored):
            prior, source = _recovered_prior(samples, ranges or settings.varied, stored, source, prior)
        elif settings.inherited:
            source = noted(
                source, f"the prior is that of {Path(settings.where).name}, which chi2_prior confirms"
            )
        chi2_prior = stored
    if "meffsterile" in samples.sampled:
        note = "CosmoMC's limit on the sterile neutrino's physical mass (sterile_mphys_max) counts as zero likelihood"
        source = noted(source, note)
    source = noted(source, cooling_note(temperature))
    details = {
        "sampler": "cosmomc",
        "temperature": repr(temperature),
        "likelihoods": ",".join(sorted(likelihoods)),
    }
    listed = ranges or settings.varied
    log_posterior = -temperature * second
    return replace(
        samples,
        source=replace(source, details=without_blanks(details)),
        log_weights=cooled(samples.log_weights, log_posterior, temperature),
        log_likelihood=chi2_prior / 2 + log_posterior,
        log_prior=-chi2_prior / 2 if "chi2_prior" in columns else None,
        log_posterior=log_posterior,
        prior=prior,
        assumed_prior=samples.assumed_prior.on(set(samples.sampled) - set(prior.parameters)),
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
    samples: Samples, ranges: ParameterLimits, chi2_prior: Floats, source: Source, stated: Prior
) -> tuple[Prior, Source]:
    """The prior from .ranges and the stored chi2_prior, where no .inputparams accounts for that column."""
    cuts = tuple(extra for extra in stated.extras if extra.inequality is not None)
    derived = [name for name in DERIVED_WITH_PRIORS if name in samples.derived]
    if fitted := recovered_gaussians(ranges, samples.sampled, derived, samples.columns, -chi2_prior / 2):
        note = "the prior was recovered from .ranges and the chi2_prior column"
        return Prior(fitted.densities, (*fitted.extras, *cuts)), noted(source, note)
    note = "no .inputparams accounts for the chi2_prior column, so the priors are not known; give them with "
    return Prior((), cuts), noted(source, note + option("prior"))


def _stated_prior(
    settings: InputParams, ranges: ParameterLimits, sampled: Sequence[str], columns: Columns
) -> Prior:
    recorded = {name: (lo, hi) for name, (lo, hi) in ranges.items() if lo < hi}
    limits = settings.varied | recorded if settings.inherited else recorded | settings.varied
    densities = []
    for name in sampled:
        if name in limits:
            gaussian = settings.gaussian(f"prior[{name}]")
            family = Normal(*gaussian, *limits[name]) if gaussian else Uniform(*limits[name])
            densities.append(Univariate(name, family))
    derived = [name for name in columns if name not in sampled]
    extras = (*_priors_on_combinations(settings, columns), *_priors_on_derived(settings, ranges, derived))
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


def _priors_on_derived(settings: InputParams, ranges: ParameterLimits, derived: list[str]) -> list[Factor]:
    """What CosmologyParameterizations.f90 imposes on the columns that it works out. It copies its cuts to .ranges."""
    factors: list[Factor] = []
    is_cosmology = settings.values.get("generic_mcmc") != "T"
    parameterization = settings.values.get("parameterization", "theta") if is_cosmology else ""
    if parameterization == "theta":
        lo, hi = ranges.get("H0", (-math.inf, math.inf))
        if "theta" in settings.bracketed("param"):
            lo, hi = max(lo, settings.number("H0_min", 40)), min(hi, settings.number("H0_max", 100))
        if "H0" in derived and math.isfinite(hi - lo):
            factors.append(Cut(chained([number(lo), column("H0"), number(hi)], ["<=", "<="])))
        min_redshift = max(settings.number("use_min_zre", 0), ranges.get("zrei", (0, 0))[0])
        if "zrei" in derived and min_redshift > 0:
            factors.append(Cut(Expr(">=", (column("zrei"), number(min_redshift)))))
    keys = {"H0": "H0_prior", "zrei": "zre_prior"}
    if parameterization == "astro":
        keys = {"omegabh2": "prior[omegabh2]"}
    for name, key in keys.items():
        # A mean of 0 is CosmoMC's way to say that there is no such prior.
        if name in derived and (gaussian := settings.gaussian(key)) and gaussian[0]:
            factors.append(Term(column(name), Normal(*gaussian)))
    return factors
