"""Cobaya's columns, from its files, its objects or a GetDist export of them, turned into Samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evidencesens.arrays import Columns, Ints
from evidencesens.io.columns import log_of_weights
from evidencesens.io.readers.cobaya_model import Model, external_factor
from evidencesens.io.remarks import noted
from evidencesens.io.temperature import cooled, cooling_note, found_temperature
from evidencesens.priors.expressions import Expr, column, negated
from evidencesens.priors.factors import Factor, Formula, Univariate
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.samples import Kind, Samples, Source

TOTALS = ("weight", "minuslogpost", "minuslogprior", "minuslogprior__0", "chi2")
EXTERNAL = "minuslogprior__"


def from_columns(
    table: Columns,
    model: Model,
    sampled: Sequence[str] | None,
    kind: Kind,
    chain: Ints | None,
    source: Source,
) -> Samples:
    """`sampled` is None where it is not known."""
    columns = {name: values for name, values in table.items() if name not in TOTALS}
    warnings = [*source.warnings, *model.warnings]
    parameters = [name for name in columns if not name.startswith(("chi2__", EXTERNAL))]
    missing = tuple(name for name in model.priors if name not in columns)
    names = tuple(name for name in parameters if (name in sampled if sampled else name not in model.derived))

    log_prior = -table["minuslogprior"] if "minuslogprior" in table else None
    log_likelihood = -0.5 * table["chi2"] if "chi2" in table else None
    log_posterior, temperature = -table["minuslogpost"], None
    reason = "the chi2 and minuslogprior columns were left out of this copy of the chain; use the original"
    if log_prior is not None and log_likelihood is not None:
        temperature = found_temperature(log_posterior, log_likelihood + log_prior)
        if temperature is None:
            log_likelihood = None
            reason = "chi2/2 + minuslogprior is not minuslogpost, so one of these columns was altered"
            warnings.append(reason)
        else:
            log_posterior = log_likelihood + log_prior
    elif log_likelihood is None and log_prior is not None:
        log_likelihood = log_posterior - log_prior
    log_weights = cooled(
        log_of_weights(table["weight"], source.path or source.format),
        log_posterior,
        temperature or 1,
    )
    source = noted(source, cooling_note(temperature or 1))

    external = [name.removeprefix(EXTERNAL) for name in columns if name.startswith(EXTERNAL)]
    extras = [_external(name, model, columns, names) for name in dict.fromkeys([*external, *model.external])]
    read = {name for extra in extras if extra for name in extra.names}
    columns = {name: x for name, x in columns.items() if not name.startswith(EXTERNAL) or name in read}
    if None in extras:
        warnings.append("an external prior is left out: its column, or a parameter that it needs, is missing")
    densities = tuple(Univariate(name, family) for name in names if (family := model.priors.get(name)))
    likelihoods = model.likelihoods or _likelihoods(list(table))
    details = {
        "likelihoods": ",".join(sorted(likelihoods)),
        "sampler": model.sampler,
        "temperature": repr(temperature) if temperature else "",
    }
    return Samples(
        columns=columns,
        sampled=names,
        log_weights=log_weights,
        kind=kind,
        source=replace(
            source,
            warnings=tuple(warnings),
            details={key: text for key, text in {**details, **source.details}.items() if text},
        ),
        chain=chain,
        log_likelihood=log_likelihood,
        log_prior=log_prior,
        log_posterior=log_posterior,
        log_prior_normalised=log_prior is not None
        and not (extras or model.narrowed)
        and _has_one_prior(table),
        prior=Prior(densities, tuple(extra for extra in extras if extra)),
        labels={name: label for name, label in model.labels.items() if name in columns},
        periodic=tuple(name for name in model.periodic if name in names),
        definitions=_definitions(model, Scope(columns, names)),
        roles_known=bool(sampled),
        missing=missing,
        burn_in_removed=model.burn_in_removed,
        no_likelihood_because=reason if log_likelihood is None else "",
    )


def _has_one_prior(table: Columns) -> bool:
    return "minuslogprior__0" in table and np.allclose(table["minuslogprior"], table["minuslogprior__0"])


def _likelihoods(names: list[str]) -> list[str]:
    """Those before "chi2" are totals for a type of data."""
    after = names[names.index("chi2") :] if "chi2" in names else []
    return [name.removeprefix("chi2__") for name in after if name.startswith("chi2__")]


def _external(name: str, model: Model, columns: Columns, sampled: tuple[str, ...]) -> Factor | None:
    inputs, body = model.resolved(model.external.get(name, ""))
    stored = columns.get(EXTERNAL + name)
    understood = body is not None and body.names and set(body.names) <= set(columns)
    # A steep function of values rounded to 8 digits is known to far fewer.
    if body and understood and (stored is None or np.allclose(body(columns), -stored, rtol=1e-4, atol=2e-3)):
        return external_factor(body)
    if stored is None:
        return None
    depends = inputs if inputs and set(inputs) <= set(sampled) else None
    return Formula(negated(column(EXTERNAL + name)), depends)


def _definitions(model: Model, scope: Scope) -> dict[str, Expr]:
    bodies = {
        name: model.resolved(source)[1] for name, source in model.functions.items() if name in scope.columns
    }
    with np.errstate(all="ignore"):
        return {
            name: body
            for name, body in bodies.items()
            if body and len(body.names) == 1 and body.names[0] in scope.sampled and scope.matches(name, body)
        }
