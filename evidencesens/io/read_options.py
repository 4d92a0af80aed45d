"""What a user may add to what the files say, and how it is applied to the samples."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from evidencesens.arrays import Columns
from evidencesens.errors import ReadError, SpecError
from evidencesens.io.columns import checked_log_weights, likelihood_from, log_of_weights
from evidencesens.io.notes import noted, with_notes
from evidencesens.io.temperature import cooled, cooling_note
from evidencesens.messages import option
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.samples import Samples

# The options that say what a column holds.
VALUE_FIELDS = ("log_likelihood", "log_prior", "log_posterior")
COLUMN_FIELDS = ("weight", "log_weight", *VALUE_FIELDS, "chain")


@dataclass(frozen=True)
class ReadOptions:
    """How to read a chain whose files do not say everything. Each field is also a flag of the command line.

    A column is given by its name, by its number counted from 1, or as arithmetic on columns such as "-0.5*chi2".

    Parameters
    ----------
    format
        The reader to use. By default it is recognised from the files.
    names
        The names of the columns, for files that hold none.
    weight, log_weight
        The column of weights, or of their logarithms.
    log_likelihood, log_prior, log_posterior
        The columns that hold ln L, ln prior and ln posterior.
    chain
        The column that labels each row's chain or walker.
    sampled, derived
        The parameters that were sampled, or those that were not.
    temperature
        The temperature T of a chain whose files hold ln P / T and do not record T.
    allow_pickle
        Whether a pickle may be opened, which runs any code that is in it.
    """

    format: str | None = None
    names: tuple[str, ...] = ()
    weight: str | int | None = None
    log_weight: str | int | None = None
    log_likelihood: str | int | None = None
    log_prior: str | int | None = None
    log_posterior: str | int | None = None
    chain: str | int | None = None
    sampled: tuple[str, ...] = ()
    derived: tuple[str, ...] = ()
    temperature: float | None = None
    allow_pickle: bool = False

    def __post_init__(self) -> None:
        for field in ("names", "sampled", "derived"):
            given = getattr(self, field)
            if isinstance(given, str):
                given = given.replace(",", " ").split()
            if not (given is None or isinstance(given, Iterable)):
                raise ReadError(option(field) + f" takes names, not {given!r:.60}")
            object.__setattr__(self, field, () if given is None else tuple(map(str, given)))
        temperature = self.temperature
        if temperature is not None and not (isinstance(temperature, Real) and 0 < temperature < math.inf):
            raise ReadError(option("temperature") + f" must be a positive number, not {temperature!r:.60}")
        if not isinstance(self.format, str | None):
            raise ReadError(option("format") + f" takes the name of a format, not {self.format!r:.60}")
        if self.weight is not None and self.log_weight is not None:
            raise ReadError("give " + option("weight") + " or " + option("log_weight") + ", not both")

    @property
    def gives_weights(self) -> bool:
        return self.weight is not None or self.log_weight is not None


def with_column_options(samples: Samples, options: ReadOptions, others: Columns | None = None) -> Samples:
    """`samples` with the meanings that `options` give to its columns, or to `others` that the file holds.

    The readers of formats whose columns have no fixed meaning call this. A column that is used is no parameter,
    unless it only serves to take a parameter's prior out of another.
    """
    table = {**samples.columns, **(others or {})}
    changes: dict[str, Any] = {}
    used: set[str] = set()
    notes = []
    for field in COLUMN_FIELDS:
        choice = getattr(options, field)
        if choice is None:
            continue
        expr = _chosen_column(choice, table, field)
        values = expr(table)
        if field == "weight":
            changes["log_weights"] = log_of_weights(values, option(field))
        elif field == "log_weight":
            changes["log_weights"] = checked_log_weights(values, option(field))
        elif field == "chain":
            changes["chain"] = np.unique(values, return_inverse=True)[1]
        else:
            changes[field] = values
        used.update(_terms(expr, table, samples.roles_known))
        notes.append(f"{field.replace('_', ' ')} = {expr.text}, as given")

    log_posterior = changes.get("log_posterior", samples.log_posterior)
    if "log_likelihood" in changes:
        # What the reader took for ln posterior may be this very column.
        changes.setdefault("log_posterior", None)
        changes["no_likelihood_because"] = ""
        own = samples.log_likelihood
        if own is not None and not np.array_equal(own, changes["log_likelihood"]):
            # The sampler's ln Z and birth contours belong to the ln L that is being replaced.
            changes["log_birth"] = changes["sampler_evidence"] = None
    elif "log_prior" in changes and samples.log_likelihood is None and log_posterior is not None:
        changes["log_likelihood"] = likelihood_from(log_posterior, changes["log_prior"])
        changes["no_likelihood_because"] = ""
        notes.append("log likelihood = log posterior - log prior")
    if "log_prior" in changes:
        changes["log_prior_normalised"] = False
    sampled = tuple(name for name in samples.sampled if name not in used)
    return with_notes(samples, *notes, sampled=sampled, **changes)


def _terms(expr: Expr, table: Columns, roles_known: bool) -> list[str]:
    """The columns that make up an expression's value, and are not parameters that it depends on.

    Terms are added or scaled, so the value is linear in each. In "lp + 0.5*((y - 70)/5)**2" it is not linear in y.
    """
    if len(expr.names) == 1:
        return list(expr.names)
    if roles_known:
        return []
    terms = []
    for name in expr.names:
        with np.errstate(all="ignore"):
            without, once, twice = (expr({**table, name: times * table[name]}) for times in (0, 1, 2))
            is_linear = abs(twice - 2 * once + without) <= 1e-9 * (abs(once) + abs(without))
        if is_linear[np.isfinite(once)].all():
            terms.append(name)
    return terms


def _chosen_column(choice: str | int, columns: Columns, field: str) -> Expr:
    """A column by name or by number, or arithmetic on columns, in which "col2" is the second."""
    names, text = list(columns), str(choice).strip()
    if text in columns and isinstance(choice, str):
        return column(text)
    if re.fullmatch(r"-?[0-9]{1,9}", text):
        if not 1 <= int(text) <= len(names):
            raise ReadError(option(field, int(text)) + f": columns are numbered from 1 to {len(names)}")
        return column(names[int(text) - 1])

    aliases = {f"col{i}": column(name) for i, name in enumerate(names, 1)}
    words = set(re.findall(r"\w+", text))
    for name in names:
        for spelling in words & {name.lower(), name.upper()}:
            aliases[spelling] = column(name)
    aliases = {alias: expr for alias, expr in aliases.items() if alias not in columns}
    try:
        expr = Scope(columns, (), aliases).resolve(text)
    except SpecError as error:
        raise ReadError(option(field, text) + ": " + error.message) from None
    if not expr.names:
        raise ReadError(option(field, text) + ": names no column")
    return expr


def with_common_options(samples: Samples, options: ReadOptions) -> Samples:
    """`samples` with the options that mean the same for every format: `sampled`, `derived` and `temperature`."""
    if options.sampled or options.derived:
        samples = _with_roles(samples, options)
    if options.temperature is not None:
        samples = _with_temperature(samples, options.temperature, options.log_likelihood is not None)
    return samples


def _with_roles(samples: Samples, options: ReadOptions) -> Samples:
    sampled = {samples.scope.full_name(word) for word in options.sampled}
    derived = {samples.scope.full_name(word) for word in options.derived}
    if both := sampled & derived:
        raise ReadError(f"{min(both)!r} is in both " + option("sampled") + " and " + option("derived"))
    chosen = (sampled or set(samples.sampled)) - derived
    densities = tuple(density for density in samples.prior.densities if set(density.names) <= chosen)
    return replace(
        samples,
        sampled=tuple(name for name in samples.columns if name in chosen),
        prior=Prior(densities, samples.prior.extras),
        definitions={name: expr for name, expr in samples.definitions.items() if name not in chosen},
        roles_known=True,
    )


def _with_temperature(samples: Samples, temperature: float, likelihood_given: bool) -> Samples:
    source = samples.source
    # A reader that finds the temperature, or that applies the option itself, records it in `details`.
    if "temperature" in source.details:
        recorded = source.details["temperature"]
        if not np.isclose(float(recorded), temperature, rtol=1e-3):
            raise ReadError(
                f"{source.path}: the files show a temperature of {recorded}, not {temperature:g}; leave out "
                + option("temperature")
            )
        return samples
    if temperature == 1:
        return samples
    if samples.kind == "nested":
        raise ReadError(f"{source.path}: a nested run has no temperature; leave out " + option("temperature"))

    log_likelihood, log_prior = samples.log_likelihood, samples.log_prior
    if samples.log_posterior is not None:
        log_posterior = temperature * samples.log_posterior
        if (
            log_prior is not None and not likelihood_given
        ):  # The reader found ln L by subtraction, as if T were 1.
            log_likelihood = log_posterior - np.where(np.isfinite(log_prior), log_prior, 0)
    elif log_likelihood is not None and log_prior is not None:
        log_posterior = log_likelihood + log_prior
    else:
        both = option("log_likelihood") + " and " + option("log_prior")
        raise ReadError(
            option("temperature") + " needs " + option("log_posterior") + " (ln P / T), or " + both
        )
    source = replace(source, details={**source.details, "temperature": repr(float(temperature))})
    return replace(
        samples,
        log_weights=cooled(samples.log_weights, log_posterior, temperature),
        log_likelihood=log_likelihood,
        log_posterior=log_posterior,
        source=noted(source, cooling_note(temperature)),
    )
