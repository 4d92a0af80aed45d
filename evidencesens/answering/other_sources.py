"""Specs that name files or other chains, turned into plain factors."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evidencesens import inputs
from evidencesens.answering.other_chain import as_draws, as_posterior, has_density
from evidencesens.cache import cached
from evidencesens.errors import InputError, SpecError, suggestion
from evidencesens.io.files import as_path, read_text
from evidencesens.io.readers.bilby_alternatives import (
    from_descriptions,
    from_objects,
    is_bilby_prior,
    is_prior_dict,
)
from evidencesens.io.readers.bilby_priors import described_in
from evidencesens.io.readers.prior_files import holds_specs, read_in
from evidencesens.messages import option
from evidencesens.priors import items
from evidencesens.priors.borrowed import NamedFamily
from evidencesens.priors.draw_tables import as_columns
from evidencesens.priors.expressions import Expr
from evidencesens.priors.factors import JointTerm
from evidencesens.priors.grammar import Statement, parse
from evidencesens.priors.spec import Spec
from evidencesens.reading import read
from evidencesens.run import Run

# When each of a run's files was last changed.
Stamps = tuple[int | None, ...]


def resolved(run: Run, spec: Spec) -> Spec:
    """`spec` in the forms that `priors.spec` knows."""
    if isinstance(spec, os.PathLike) or (isinstance(spec, str) and is_prior_file(spec)):
        return _from_file(run, os.fspath(spec).strip())
    if isinstance(spec, str):
        return resolved(run, parse(spec, run.scope.names))
    if isinstance(spec, Statement):
        return _statement(run, spec)
    if is_prior_dict(spec) and isinstance(spec, Mapping):
        return from_objects(spec, run.samples)
    if isinstance(spec, Mapping):
        objects = {
            key: value for key, value in spec.items() if isinstance(key, str) and is_bilby_prior(value)
        }
        others = [_entry(run, key, value) for key, value in spec.items() if key not in objects]
        return [from_objects(objects, run.samples), *others] if objects else others
    if isinstance(spec, Run):
        raise SpecError("say which parameters take that chain's posterior: {('omegam', 'H0'): run}")
    if is_bilby_prior(spec):
        if not (name := getattr(spec, "name", None)):
            raise SpecError("say which parameter takes that prior: {'name': prior}")
        return from_objects({name: spec}, run.samples)
    if (table := as_columns(spec)) is not None:
        if not (names := tuple(name for name in table if name in run.samples.sampled)):
            raise SpecError(
                "no column of that table is a sampled parameter; " + suggestion("", run.samples.sampled)
            )
        return {names: spec}
    return [resolved(run, part) for part in spec] if isinstance(spec, Sequence) else spec


def is_prior_file(text: str) -> bool:
    """No statement ends as bilby's files do, so this is never in doubt."""
    return text.strip().endswith(".prior") and set(text.strip().removeprefix("~/")).isdisjoint("~;\n<>")


def _from_file(run: Run, path: str) -> Spec:
    if not as_path(path).is_file():
        raise SpecError(f"there is no file {path!r}")
    text = read_text(as_path(path))
    try:
        return (
            resolved(run, parse(text, run.scope.names))
            if holds_specs(text)
            else from_descriptions(described_in(text), run.samples)
        )
    except InputError as error:
        raise SpecError(f"{path}: " + error.message) from None


def targets_of(run: Run, key: str | tuple[str, ...]) -> tuple[Expr, ...]:
    return items.targets_of(key, run.scope.names)


def named_chain(run: Run, call: Expr) -> tuple[Run, tuple[str, ...]]:
    """The chain in `posterior("chain")`, and what any further arguments call the quantities there."""
    if not call.args or any(argument.op != "string" for argument in call.args):
        raise SpecError(
            f'{call.text[:60]}: write {call.op}("chain"), or {call.op}("chain", "its name for each", ...)'
        )
    path, *theirs = (argument.leaf for argument in call.args)
    return chain_at(run, path), tuple(theirs)


def chain_at(run: Run, path: str | os.PathLike[str]) -> Run:
    """The chain at `path`. It is read once, however many priors name it, and again if its files have changed."""
    other, stamps = _read_chain(run, os.fspath(path), Path.cwd(), None)
    inputs.note(other.inputs)
    current = _stamps(path, other)
    return other if current == stamps else _read_chain(run, os.fspath(path), Path.cwd(), current)[0]


@cached()
def _read_chain(run: Run, path: str, folder: Path, version: Stamps | None) -> tuple[Run, Stamps]:
    """A relative path means another chain in another working `folder`, or once its files are in another `version`."""
    other = read(path, seed=run.seed, device=run.device)
    return other, _stamps(path, other)


def _stamps(path: str | os.PathLike[str], run: Run) -> Stamps:
    files = [Path(file).expanduser() for file in (path, *run.samples.source.files)]
    return tuple(file.stat().st_mtime_ns if file.is_file() else None for file in files)


def _entry(run: Run, key: str | tuple[str, ...], value: Any) -> Spec:
    if isinstance(value, Run):
        return from_chain(run, "~", targets_of(run, key), value, ())
    if isinstance(value, str):
        return _statement(run, items.statement_of(targets_of(run, key), value, run.scope.names))
    return {key: value}


def _statement(run: Run, statement: Statement) -> Spec:
    right = statement.right
    if right.op == "likelihood":
        raise SpecError(f"{right.text} is data, not a prior: give it to " + option("add"))
    if right.op == "posterior" and right.leaf is None and statement.relation in ("~", "*="):
        return from_chain(run, statement.relation, statement.targets, *named_chain(run, right))
    return read_in(statement)


def from_chain(
    run: Run, relation: str, targets: tuple[Expr, ...], other: Run, theirs: tuple[str, ...]
) -> Spec:
    """`targets ~ posterior(other)`, or the same with `*=`."""
    if relation == "~" and not has_density(other, targets, theirs):
        return Statement(relation, targets, Expr("samples", leaf=as_draws(other, targets, theirs)))
    fitted = as_posterior(run, targets, other, theirs)
    if len(targets) == 1:
        family = NamedFamily(fitted.description, fitted.marginal(fitted.names[0]), fitted)
        return Statement(relation, targets, Expr("posterior", leaf=family))
    if absent := [name for name in fitted.names if name not in run.samples.columns]:
        raise SpecError(
            f"{absent[0]} is not a column; a posterior of several parameters takes only the chain's own"
        )
    return fitted if relation == "~" else JointTerm(fitted)
