"""A prior given as a file: Cobaya's YAML, a .ranges, bilby's .prior, or one spec on each line."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path

from evidencesens.errors import InputError, ReadError, SpecError
from evidencesens.io.density_files import with_files
from evidencesens.io.files import plain_name, read_text
from evidencesens.io.original_prior import with_flat_prior, without_flat
from evidencesens.io.readers.bilby_alternatives import with_bilby_class
from evidencesens.io.readers.bilby_priors import read_prior_text
from evidencesens.io.readers.cobaya_model import external_factor, read_model
from evidencesens.io.readers.getdist_files import flat_prior, read_ranges
from evidencesens.io.yaml_data import read_yaml
from evidencesens.priors import spec
from evidencesens.priors.factors import Factor, Univariate
from evidencesens.priors.grammar import Statement, parse
from evidencesens.priors.prior import Prior
from evidencesens.samples import Samples


def read_prior_file(path: str | PathLike[str], samples: Samples, chains: Sequence[Samples] = ()) -> Prior:
    """What the file states about this chain.

    A sampler's own file may list names that the chain did not sample. Any other may do so only for the other
    `chains` that it is given for.
    """
    file = Path(path).expanduser()
    suffix = Path(plain_name(file)).suffix.lower()
    if suffix in (".yaml", ".yml"):
        prior = _from_cobaya_yaml(file, samples)
    elif suffix == ".ranges":
        limits = read_ranges(file).limits
        _refuse_near_misses(file, limits, samples)
        limits = {_sampled_name(name, samples): ends for name, ends in limits.items()}
        prior = flat_prior(limits, samples.sampled)
    elif suffix == ".prior" and not holds_specs(read_text(file)):
        prior = _from_bilby_file(file, samples)
    else:
        prior = _from_specs(file, samples, chains)
    if not prior.factors:
        raise ReadError(
            f"{file}: states no prior for any of the chain's parameters ({', '.join(samples.sampled[:8])})"
        )
    return prior


def read_in(statement: Statement, *, named: bool = True) -> Statement:
    """The statement with the files and bilby's classes that it names read. With `named`, they are echoed by name."""
    return with_files(with_bilby_class(statement, named), named=named)


def holds_specs(text: str) -> bool:
    """Every line of bilby's begins "name =", so a "~" after the name tells a file of specs from one."""
    return bool(re.search(r"(?m)^[^#=\n]*[~\u223c]", text)) or without_flat(text)[1]


def _sampled_name(word: str, samples: Samples) -> str:
    """The sampled column that `word` stands for, or an empty string if there is none."""
    try:
        name = samples.scope.full_name(word)
    except SpecError:
        return ""
    return name if name in samples.sampled else ""


def _refuse_near_misses(file: Path, words: Collection[str], samples: Samples) -> None:
    """No sampler would spell the name of its own parameter in another case."""
    unmatched = set(samples.sampled) - {_sampled_name(word, samples) for word in words}
    by_lower_case = {name.lower(): name for name in unmatched}
    for word in words:
        if word not in samples.columns and (name := by_lower_case.get(word.lower())):
            raise ReadError(f"{file}: the chain has no parameter {word!r}; did you mean {name!r}?")


def _from_cobaya_yaml(file: Path, samples: Samples) -> Prior:
    model = read_model(read_yaml(file))
    _refuse_near_misses(file, model.priors, samples)
    densities = []
    for word, family in model.priors.items():
        if name := _sampled_name(word, samples):
            if family is None:
                raise ReadError(f"{file}: the prior of {word} is not one that Cobaya reads")
            densities.append(Univariate(name, family))
    extras: list[Factor] = []
    known = set(samples.scope.names)
    for label, source in model.external.items():
        inputs, body = model.resolved(source)
        if inputs is not None and known.isdisjoint(inputs):
            continue
        if body is None or not known.issuperset(body.names):
            if f"minuslogprior__{label}" in samples.columns:  # The chain's own prior holds it already.
                continue
            raise ReadError(
                f"{file}: the external prior {label} cannot be worked out from the chain; give it as a spec"
            )
        extras.append(external_factor(samples.scope.resolve(body)))
    return Prior(tuple(densities), tuple(extras))


def _from_bilby_file(file: Path, samples: Samples) -> Prior:
    text = read_text(file)
    _refuse_near_misses(file, re.findall(r"(?m)^\s*(\w+)\s*=", text), samples)
    try:
        return read_prior_text(text, samples.sampled)
    except InputError as error:
        raise ReadError(f"{file}: " + error.message) from None


def _from_specs(file: Path, samples: Samples, chains: Sequence[Samples]) -> Prior:
    statements: list[Statement] = []
    text, is_flat = without_flat(read_text(file))
    for number, line in enumerate(text.split("\n"), 1):
        if line.partition("#")[0].strip("; \t\r"):
            try:
                parsed = [read_in(part, named=False) for part in parse(line, samples.scope.names)]
            except SpecError as error:
                raise SpecError(f"{file}, line {number}: " + error.message) from None
            for part in parsed:
                if _is_about(part, samples) or not any(_is_about(part, other) for other in chains):
                    statements.append(part)
    try:
        prior = spec.read(statements, samples.scope, samples.prior)
        unstated = set(samples.sampled) - {*prior.parameters, *samples.prior.parameters}
        flat = with_flat_prior(samples).prior.on(unstated).densities if is_flat and unstated else ()
    except SpecError as error:
        # This is no SpecError, which would only mean that the file is for another of several chains.
        raise (ReadError if chains else SpecError)(f"{file}: " + error.message) from None
    return Prior((*prior.densities, *flat), prior.extras)


def _is_about(statement: Statement, samples: Samples) -> bool:
    """Whether the chain has all that the statement needs: sampled parameters for a density, or else any columns."""
    exprs = [statement.right] if statement.relation == "cut" else statement.targets
    try:
        names = {name for expr in exprs if expr.text != "_" for name in samples.scope.resolve(expr).names}
    except SpecError:
        return False
    return statement.relation not in ("~", "=") or names <= set(samples.sampled)
