"""A prior given as a file: Cobaya's YAML, a .ranges, bilby's .prior, or one spec on each line."""

from __future__ import annotations

from os import PathLike
from pathlib import Path

from evidencesens.errors import InputError, ReadError, SpecError
from evidencesens.io.files import plain_name, read_text
from evidencesens.io.readers.bilby_priors import read_prior_text
from evidencesens.io.readers.cobaya_model import external_factor, read_model
from evidencesens.io.readers.getdist_files import flat_prior, read_ranges
from evidencesens.io.yaml_data import read_yaml
from evidencesens.priors import spec
from evidencesens.priors.factors import Factor, Univariate
from evidencesens.priors.grammar import Statement, parse
from evidencesens.priors.prior import Prior
from evidencesens.samples import Samples


def read_prior_file(path: str | PathLike[str], samples: Samples) -> Prior:
    """What the file states about this chain. Priors of names that the chain did not sample are skipped."""
    file = Path(path).expanduser()
    suffix = Path(plain_name(file)).suffix.lower()
    if suffix in (".yaml", ".yml"):
        prior = _from_cobaya_yaml(file, samples)
    elif suffix == ".ranges":
        limits = {_sampled_name(name, samples): ends for name, ends in read_ranges(file).limits.items()}
        prior = flat_prior(limits, samples.sampled)
    elif suffix == ".prior":
        prior = _from_bilby_file(file, samples)
    else:
        prior = _from_specs(file, samples)
    if not prior.factors:
        raise ReadError(
            f"{file}: states no prior for any of the chain's parameters ({', '.join(samples.sampled[:8])})"
        )
    return prior


def _sampled_name(word: str, samples: Samples) -> str:
    """The sampled column that `word` stands for, or an empty string if there is none."""
    try:
        name = samples.scope.full_name(word)
    except SpecError:
        return ""
    return name if name in samples.sampled else ""


def _from_cobaya_yaml(file: Path, samples: Samples) -> Prior:
    model = read_model(read_yaml(file))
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
    try:
        return read_prior_text(text, samples.sampled)
    except InputError as error:
        raise ReadError(f"{file}: " + error.message) from None


def _from_specs(file: Path, samples: Samples) -> Prior:
    statements: list[Statement] = []
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if line.partition("#")[0].strip():
            try:
                parsed = parse(line, samples.scope.names)
            except SpecError as error:
                raise SpecError(f"{file}, line {number}: " + error.message) from None
            statements += [part for part in parsed if not _is_about_another_chain(part, samples)]
    try:
        return spec.read(statements, samples.scope, samples.prior)
    except SpecError as error:
        raise SpecError(f"{file}: " + error.message) from None


def _is_about_another_chain(statement: Statement, samples: Samples) -> bool:
    """Whether the statement gives a density or a value to one name, which the chain neither sampled nor defines."""
    if statement.relation not in ("~", "=") or [target.op for target in statement.targets] != ["name"]:
        return False
    word = statement.targets[0].leaf
    return not _sampled_name(word, samples) and word not in samples.definitions
