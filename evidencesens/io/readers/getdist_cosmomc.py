"""CosmoMC's second column, parted into ln L and the Gaussian priors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from evidencesens.arrays import Floats
from evidencesens.io.options import ReadOptions
from evidencesens.io.readers.cosmomc import stated_prior
from evidencesens.io.readers.getdist_layout import Layout
from evidencesens.io.readers.getdist_priors import shaped_prior
from evidencesens.io.remarks import noted
from evidencesens.io.temperature import cooled, cooling_note
from evidencesens.priors.expressions import Expr, column, number
from evidencesens.priors.factors import Formula, Term, Univariate
from evidencesens.priors.families import Normal
from evidencesens.priors.prior import Prior
from evidencesens.samples import Samples, Source


def from_cosmomc(samples: Samples, run: Layout, second: Floats, options: ReadOptions) -> Samples:
    """The second column is (-ln L + half the chi-squared of the Gaussian priors) / T."""
    settings, source, columns = run.settings, replace(run.source, format="cosmomc"), run.columns
    temperature = settings.temperature if settings.values else options.temperature or 1.0
    prior = stated_prior(settings, run.ranges.limits, samples.sampled, columns) if settings.values else None
    chi2 = _prior_chi2(prior or Prior(), columns)
    if "chi2_prior" in columns:
        # CosmoMC finds that column as twice the second less the likelihoods', whatever the temperature.
        stored = columns["chi2_prior"] + 2 * (temperature - 1) * second
        if prior is None or np.ptp(stored - chi2) > 0.05 + 1e-3 * np.ptp(stored):
            prior, source = _recovered(samples, run, stored, temperature, source, prior)
        chi2 = stored
    if "meffsterile" in samples.sampled:
        source = noted(
            source, warning="CosmoMC also cuts the sterile neutrino's physical mass (sterile_mphys_max)"
        )
    before = list(columns)[: list(columns).index("chi2_prior")] if "chi2_prior" in columns else []
    likelihoods = sorted(name.removeprefix("chi2_") for name in before if name.startswith("chi2_"))
    details = {"sampler": "cosmomc", "temperature": repr(temperature), "likelihoods": ",".join(likelihoods)}
    source = noted(source, cooling_note(temperature))
    listed = run.ranges.limits or settings.varied
    return replace(
        samples,
        source=replace(source, details={key: text for key, text in details.items() if text}),
        log_weights=cooled(samples.log_weights, -temperature * second, temperature),
        log_likelihood=chi2 / 2 - temperature * second,
        log_prior=-chi2 / 2 if "chi2_prior" in columns else None,
        log_posterior=-temperature * second,
        prior=prior or samples.prior,
        missing=tuple(name for name in settings.varied if name in listed and name not in columns),
    )


def _prior_chi2(prior: Prior, columns: Mapping[str, Floats]) -> Floats:
    total = np.zeros(len(next(iter(columns.values()))))
    for factor in prior.factors:
        if isinstance(factor, Univariate | Term) and isinstance(factor.family, Normal):
            x = factor.expr(columns) if isinstance(factor, Term) else columns[factor.name]
            total += ((x - factor.family.mean) / factor.family.sd) ** 2
    return total


def _recovered(
    samples: Samples, run: Layout, chi2: Floats, temperature: float, source: Source, stated: Prior | None
) -> tuple[Prior, Source]:
    """The prior from .ranges and its stored chi-squared, where no .inputparams accounts for that."""
    cuts = tuple(extra for extra in (stated.extras if stated else ()) if not isinstance(extra, Term))
    if shaped := shaped_prior(run.ranges.limits, samples.sampled, run.columns, -chi2 / 2):
        note = "the prior was recovered from .ranges and the chi2_prior column"
        return Prior(shaped.densities, cuts), noted(source, note)
    warning = (
        "no .inputparams accounts for the chi2_prior column, so the Gaussian priors are kept as that column: "
        "they are not normalised, and stay in force when a parameter's prior is replaced"
    )
    if temperature != 1:
        return Prior(), noted(source, warning="the Gaussian priors are not known; give them with --prior")
    gaussians = Formula(Expr("*", (number(-0.5), column("chi2_prior"))))
    return Prior(samples.prior.densities, (*cuts, gaussians)), noted(source, warning=warning)
