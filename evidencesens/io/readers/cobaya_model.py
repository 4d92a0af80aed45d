"""A Cobaya model: the parameters and priors that its input states, and what they make of its columns.

Cobaya's own reader uses this, and so do those of GetDist and PolyChord, whose files may hold a Cobaya run.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from evidencesens.arrays import Columns, Ints
from evidencesens.errors import SpecError
from evidencesens.io.columns import log_of_weights
from evidencesens.io.files import decoded, existing, first_bytes, read_text
from evidencesens.io.notes import noted, without_blanks
from evidencesens.io.temperature import cooled, cooling_note, found_temperature
from evidencesens.io.yaml_data import as_mapping, as_number, as_text, is_true, read_yaml
from evidencesens.messages import option
from evidencesens.priors.compound import truncated
from evidencesens.priors.expressions import Expr, column, negated, number
from evidencesens.priors.factors import Cut, Factor, Formula, Univariate
from evidencesens.priors.families import Family, Normal, Uniform
from evidencesens.priors.from_scipy import scipy_named
from evidencesens.priors.lambdas import read_lambda
from evidencesens.priors.prior import Prior
from evidencesens.priors.scope import Scope
from evidencesens.samples import Kind, Samples, Source

# Lambdas may use each other, in circles too, so putting one into another is bounded in three ways.
MAX_LAMBDA_DEPTH = 4
MAX_INNER_ARGUMENTS = 8
MAX_TERMS = 1000

# These columns describe a row, and are no parameters.
TOTALS = ("weight", "minuslogpost", "minuslogprior", "minuslogprior__0", "chi2")
# The column of an external prior has this prefix.
EXTERNAL = "minuslogprior__"

_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "and": "or", "or": "and"}


# The input


@dataclass
class CobayaModel:
    """What a Cobaya input says, without running any of it."""

    # The prior of each sampled parameter, or None where it is not understood.
    priors: dict[str, Family | None] = field(default_factory=dict)
    fixed: dict[str, float] = field(default_factory=dict)
    # The source text of each parameter that is a lambda.
    functions: dict[str, str] = field(default_factory=dict)
    derived: set[str] = field(default_factory=set)
    # The source text of each external prior.
    external: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    periodic: list[str] = field(default_factory=list)
    likelihoods: list[str] = field(default_factory=list)
    sampler: str = ""
    burn_in_removed: bool = False
    # Whether a prior was cut to a smaller range than the one on which the stored ln prior is normalised.
    narrowed: bool = False
    warnings: list[str] = field(default_factory=list)

    def resolved(self, source: str, depth: int = 0) -> tuple[tuple[str, ...] | None, Expr | None]:
        """A lambda's inputs and body, with fixed values and other lambdas put in. Each is None if not known."""
        arguments, body = read_lambda(source)
        if arguments is None or depth > MAX_LAMBDA_DEPTH or (depth and len(arguments) > MAX_INNER_ARGUMENTS):
            return None, None
        inputs: list[str] = []
        meanings: dict[str, Expr] = {}
        for name in arguments:
            if name in self.fixed:
                meanings[name] = number(self.fixed[name])
            elif name in self.functions:
                inner_inputs, meaning = self.resolved(self.functions[name], depth + 1)
                inputs += [name] if inner_inputs is None else inner_inputs
                if meaning is not None:
                    meanings[name] = meaning
            else:
                inputs.append(name)
        largest_meaning = max(map(_n_terms, meanings.values()), default=1)
        if body is not None and _n_terms(body) * largest_meaning < MAX_TERMS:
            try:
                body = body.substituted(meanings)
            except SpecError:
                body = None
        return tuple(dict.fromkeys(inputs)), body


def _n_terms(expr: Expr) -> int:
    return 1 + sum(map(_n_terms, expr.args))


def read_model(info: dict[str, Any]) -> CobayaModel:
    """The model of an input. Older releases leave post-processing in the `post` block, so it is applied here."""
    post = as_mapping(info.get("post"))
    model = CobayaModel(
        external={name: as_text(source) for name, source in _block(info, post, "prior").items()},
        likelihoods=list(_block(info, post, "likelihood")),
        sampler=next(iter(as_mapping(info.get("sampler"))), as_text(info.get("sampler"))),
        burn_in_removed=bool(as_number(post.get("skip"))),
    )
    for name, given in _block(info, post, "params").items():
        _add_parameter(model, name, _in_long_form(given))
    return model


def _block(info: dict[str, Any], post: dict[str, Any], key: str) -> dict[str, Any]:
    """One block of the input, after what `post` removes from it and adds to it."""
    removal = as_mapping(post.get("remove")).get(key)
    if isinstance(removal, list):
        removed = [as_text(name) for name in removal]
    else:
        removed = [*as_mapping(removal), as_text(removal)]
    kept = {name: value for name, value in as_mapping(info.get(key)).items() if name not in removed}
    return kept | as_mapping(as_mapping(post.get("add")).get(key))


def _in_long_form(given: object) -> dict[str, Any]:
    """Cobaya takes a list as short for a prior's limits, and a scalar as short for a value."""
    if isinstance(given, list | tuple):
        return {"prior": list(given[:2])}
    return as_mapping(given) or {"value": given}


def _add_parameter(model: CobayaModel, name: str, given: dict[str, Any]) -> None:
    if label := as_text(given.get("latex")).strip("$ "):
        model.labels[name] = label
    prior, value = given.get("prior"), as_number(given.get("value"))
    if as_mapping(prior) or isinstance(prior, list | tuple) or as_text(prior):
        try:
            model.priors[name] = _family(prior)
        except SpecError as error:
            model.priors[name] = None
            model.warnings.append(
                f"the prior of {name} is not understood ("
                + error.message
                + "); give it with "
                + option("prior")
            )
        if is_true(given.get("periodic")):
            model.periodic.append(name)
    elif value is not None:
        model.fixed[name] = value
    else:
        model.derived.add(name)
        for source in (as_text(given.get("derived")), as_text(given.get("value"))):
            if source.lstrip().startswith("lambda"):
                model.functions[name] = source


def _family(prior: object) -> Family:
    """The prior as `cobaya.tools.get_scipy_1d_pdf` reads it."""
    if isinstance(prior, list | tuple) and len(prior) == 2:
        prior = {"min": prior[0], "max": prior[1]}
    given = as_mapping(prior)
    dist = as_text(given.pop("dist", "uniform"))
    numbers = {}
    for key, text in given.items():
        if (value := as_number(text)) is not None:
            numbers[key] = value
    if len(numbers) < len(given) or not as_mapping(prior):
        raise SpecError("it must be [min, max], or a distribution with its numbers")
    if "min" not in numbers and "max" not in numbers:
        return scipy_named(dist, **numbers)
    if dist == "truncnorm":
        lo, hi = numbers.get("min", -math.inf), numbers.get("max", math.inf)
        return Normal(numbers.get("loc", 0.0), numbers.get("scale", 1.0), lo, hi)
    lo, hi = numbers.pop("min", 0.0), numbers.pop("max", 1.0)
    if "loc" in numbers or "scale" in numbers:
        raise SpecError(
            f"it has both min or max, and loc or scale, which 'truncnorm' may and {dist[:30]!r} may not"
        )
    return Uniform(lo, hi) if dist == "uniform" else scipy_named(dist, loc=lo, scale=hi - lo, **numbers)


def external_factor(log_density: Expr) -> Factor:
    """The factor for an external prior. It is a cut if the function is 0 inside a region and -inf outside it."""
    if log_density.op == "where":
        test, if_true, if_false = log_density.args
        zero, minus_infinity = number(0), number(-math.inf)
        if (opposite := _opposite(test)) is not None:
            if (if_true, if_false) == (zero, minus_infinity):
                return Cut(test)
            if (if_true, if_false) == (minus_infinity, zero):
                return Cut(opposite)
    if log_density.op in ("log", "ln") and _opposite(log_density.args[0]) is not None:
        return Cut(log_density.args[0])
    return Formula(log_density, log_density.names)


def _opposite(test: Expr) -> Expr | None:
    """The inequality that holds where `test` fails, or None if `test` is not made of inequalities."""
    if test.op not in _OPPOSITES:
        return None
    if test.op not in ("and", "or"):
        return Expr(_OPPOSITES[test.op], test.args)
    parts = tuple(part for part in map(_opposite, test.args) if part is not None)
    return Expr(_OPPOSITES[test.op], parts) if len(parts) == len(test.args) else None


# The files that hold the input


@dataclass(frozen=True)
class CobayaSideFiles:
    """The YAML files beside a chain, and the model in them, which is empty if there are none."""

    model: CobayaModel
    # Whether there is an updated input, which alone lists the parameters that the likelihoods bring.
    complete: bool
    files: tuple[Path, ...]
    details: dict[str, str]


def is_cobaya_chain(file: Path | None) -> bool:
    if file is None:
        return False
    return bool(re.search(r'(?im)^[^\w\n]*weight[\s,;"]+minuslogpost\b', decoded(first_bytes(file, 4096))))


def cobaya_file(root: Path, *endings: str) -> Path | None:
    """The first of the files ROOT.ENDING. Where the output was a bare folder, they are ROOT/ENDING."""
    for ending in endings:
        if file := existing(root, f".{ending}") or existing(root / ending):
            return file
    return None


def read_side_files(root: Path) -> CobayaSideFiles:
    updated = cobaya_file(root, "updated.yaml", "updated.yml", "full.yaml")
    original = cobaya_file(root, "input.yaml", "input.yml")
    main = updated or original
    if main is None:
        return CobayaSideFiles(CobayaModel(), False, (), {})
    info = read_yaml(main)
    model = read_model(info)
    if "post" in info:
        _limit_to_parent(model, info)
    elif original and "post" in main.name:
        _limit_to_parent(model, read_yaml(original))
    if checkpoint := cobaya_file(root, "checkpoint"):
        model.warnings += _convergence_warnings(checkpoint)
    files = tuple(file for file in (updated, original, checkpoint) if file)
    return CobayaSideFiles(model, updated is not None, files, {"input_yaml": read_text(original or main)})


def _limit_to_parent(model: CobayaModel, info: dict[str, Any]) -> None:
    """Post-processing accepts a wider prior than was sampled, though no rows lie in the added range."""
    post = as_mapping(info.get("post"))
    if not post:
        return
    model.burn_in_removed |= bool(as_number(post.get("skip")))
    for name, sampled_under in read_model({"params": info.get("params")}).priors.items():
        stated = model.priors.get(name)
        if sampled_under is None or stated is None:
            continue
        limited = truncated(stated, *sampled_under.support)
        if limited != stated:
            model.priors[name], model.narrowed = limited, True
            model.warnings.append(
                f"post-processing gave {name} the prior {stated.text}, which is wider than the range that was "
                f"sampled; the chain's prior is taken as {limited.text}"
            )


def _convergence_warnings(checkpoint: Path) -> list[str]:
    warnings = []
    for state in map(as_mapping, as_mapping(read_yaml(checkpoint).get("sampler")).values()):
        if as_text(state.get("converged")) and not is_true(state["converged"]):
            r_minus_1 = as_number(state.get("Rminus1_last"))
            measure = f" (R - 1 = {r_minus_1:.3g})" if r_minus_1 else ""
            warnings.append(f"Cobaya's own checkpoint says that the run has not converged{measure}")
    return warnings


# The columns


def from_cobaya_columns(
    table: Columns,
    model: CobayaModel,
    sampled: Sequence[str] | None,
    kind: Kind,
    chain: Ints | None,
    source: Source,
) -> Samples:
    """Samples from columns that have Cobaya's names. `sampled` is None if it is not known."""
    columns = {name: values for name, values in table.items() if name not in TOTALS}
    warnings = [*source.warnings, *model.warnings]
    parameters = [name for name in columns if not name.startswith(("chi2__", EXTERNAL))]
    missing = tuple(name for name in model.priors if name not in columns)
    if sampled:
        names = tuple(name for name in parameters if name in sampled)
    else:
        names = tuple(name for name in parameters if name not in model.derived)

    # minuslogpost is divided by the temperature, and chi2 and minuslogprior are not.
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
    elif log_prior is not None:
        log_likelihood = log_posterior - log_prior
    log_weights = log_of_weights(table["weight"], source.path or source.format)
    log_weights = cooled(log_weights, log_posterior, temperature or 1)
    source = noted(source, cooling_note(temperature or 1))

    stored = [name.removeprefix(EXTERNAL) for name in columns if name.startswith(EXTERNAL)]
    external = [
        _external_prior(name, model, columns, names) for name in dict.fromkeys([*stored, *model.external])
    ]
    extras = tuple(factor for factor in external if factor)
    # The audit holds the prior to a stored ln prior. With none, what is left out may change any parameter's.
    is_unknown = len(extras) < len(external) and log_prior is None
    if len(extras) < len(external):
        warnings.append("an external prior is left out: its column, or a parameter that it needs, is missing")
    # An external prior's column is kept only where the prior is known by nothing else.
    needed = {name for extra in extras for name in extra.names}
    columns = {name: x for name, x in columns.items() if not name.startswith(EXTERNAL) or name in needed}
    densities = []
    for name in names:
        if not is_unknown and (family := model.priors.get(name)):
            densities.append(Univariate(name, family))
    # Cobaya normalises each parameter's own prior, and never an external one.
    normalised = log_prior is not None and not (external or model.narrowed) and _has_only_own_priors(table)

    details = {
        "likelihoods": ",".join(sorted(model.likelihoods or _likelihood_names(list(table)))),
        "sampler": model.sampler,
        "temperature": repr(temperature) if temperature else "",
        **source.details,
    }
    return Samples(
        columns=columns,
        sampled=names,
        log_weights=log_weights,
        kind=kind,
        source=replace(source, warnings=tuple(warnings), details=without_blanks(details)),
        chain=chain,
        log_likelihood=log_likelihood,
        log_prior=log_prior,
        log_posterior=log_posterior,
        log_prior_normalised=normalised,
        prior=Prior(tuple(densities), extras),
        labels={name: label for name, label in model.labels.items() if name in columns},
        periodic=tuple(name for name in model.periodic if name in names),
        definitions=_definitions(model, Scope(columns, names)),
        roles_known=bool(sampled),
        missing=missing,
        burn_in_removed=model.burn_in_removed,
        no_likelihood_because=reason if log_likelihood is None else "",
    )


def _has_only_own_priors(table: Columns) -> bool:
    """minuslogprior__0 is the sum over the parameters' own priors."""
    return "minuslogprior__0" in table and np.allclose(table["minuslogprior"], table["minuslogprior__0"])


def _likelihood_names(names: list[str]) -> list[str]:
    """The chi2__ columns after chi2 are the likelihoods. Those before it are totals for a type of data."""
    after = names[names.index("chi2") :] if "chi2" in names else []
    return [name.removeprefix("chi2__") for name in after if name.startswith("chi2__")]


def _external_prior(
    name: str, model: CobayaModel, columns: Columns, sampled: tuple[str, ...]
) -> Factor | None:
    """The prior's own formula, unless its stored column contradicts that, and else the column itself."""
    inputs, body = model.resolved(model.external.get(name, ""))
    stored = columns.get(EXTERNAL + name)
    if body is not None and body.names and set(body.names) <= set(columns):
        # The tolerance is wide because a steep function of values rounded to 8 digits is known to far fewer.
        agrees = stored is None or np.allclose(body(columns), -stored, rtol=1e-4, atol=2e-3)
        if agrees:
            return external_factor(body)
    if stored is None:
        return None
    depends = inputs if inputs and set(inputs) <= set(sampled) else None
    return Formula(negated(column(EXTERNAL + name)), depends)


def _definitions(model: CobayaModel, scope: Scope) -> dict[str, Expr]:
    """The derived columns that are a lambda of sampled parameters, where the values bear that out."""
    definitions = {}
    for name, source in model.functions.items():
        body = model.resolved(source)[1] if name in scope.columns else None
        if body is None or not body.names or not set(body.names) <= set(scope.sampled):
            continue
        with np.errstate(all="ignore"):
            if scope.matches(name, body):
                definitions[name] = body
    return definitions
