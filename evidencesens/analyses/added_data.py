"""Further data, as factors of the likelihood."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evidencesens.analyses.borrowed import chain_at, named_chain, resolved, targets_of
from evidencesens.analyses.other_chain import as_likelihood
from evidencesens.errors import InputError, SpecError
from evidencesens.priors import spec as specs
from evidencesens.priors.borrowed import ChainLikelihood
from evidencesens.priors.catalogue import scipy_gaussian
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.factors import Factor, Formula, Joint, JointTerm, PythonFunction, Term
from evidencesens.priors.families import Family
from evidencesens.priors.from_scipy import scipy_object
from evidencesens.priors.grammar import Statement, parse, parse_expression, split_label
from evidencesens.run import Run
from evidencesens.posterior import LazyColumns


@dataclass(frozen=True)
class Data:
    factors: tuple[Factor, ...]
    notes: tuple[str, ...] = ()


def data_sets(run: Run, add: Any) -> tuple[Run, dict[str, Data]]:
    """The data by name, and `run` with a column for any that were given row by row."""
    sets = {}
    for name, given in _named(add).items():
        if _is_array(given):
            run, given = _with_column(run, name, given)
        factors = tuple(_factors(run, given))
        if not factors:
            raise SpecError(f"the added data {name!r} are empty")
        for factor in factors:
            if factor in run.prior.extras:
                raise SpecError(
                    f"the chain was sampled with {factor.text}, so adding it would count it twice"
                )
        sets[name] = Data(factors, tuple(note for factor in factors for note in _notes(run, factor)))
    return run, sets


def data_text(run: Run, factor: Factor) -> str:
    """As data are written: with "~", or as their ln L."""
    return run.scope.shown(factor, as_data=True)


def _is_array(given: Any) -> bool:
    numbers = isinstance(given, list | tuple) and bool(given) and isinstance(given[0], float | int)
    return numbers or hasattr(given, "__array__")


def _named(add: Any) -> dict[str, Any]:
    if add is None or isinstance(add, Mapping):
        return {str(name): given for name, given in (add or {}).items()}
    found: dict[str, Any] = {}
    for i, given in enumerate(add if isinstance(add, list | tuple) and not _is_array(add) else [add], 1):
        name, given = split_label(given) if isinstance(given, str) else (f"data {i}", given)
        found[f"{name} ({i})" if name in found else name] = given
    return found


def _with_column(run: Run, name: str, given: Any) -> tuple[Run, Factor]:
    samples = run.samples
    try:
        values = np.array(given, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"the added data {name!r} must be numbers: ln L on each row") from None
    if values.shape != (samples.n_rows,):
        raise InputError(
            f"the added data {name!r} have shape {values.shape}, but need ln L for each of the {samples.n_rows} "
            "rows of run.samples, burn-in included"
        )
    key = f"<{name}>".replace("`", "")
    while key in samples.columns:
        key += "'"
    columns = LazyColumns([*samples.columns, key], lambda n: values if n == key else samples.columns[n])
    fit = run.fit_arrays() if "fit" in vars(run) else run.stored_fit
    audit = replace(run.audit, samples=replace(samples, columns=columns))
    return replace(run, audit=audit, stored_fit=fit), Formula(column(key))


def _factors(run: Run, given: Any) -> list[Factor]:
    if isinstance(given, str):
        return _from_text(run, given)
    if isinstance(given, Run | os.PathLike):
        return [_whole_chain(run, given if isinstance(given, Run) else chain_at(run, given))]
    if isinstance(given, Statement):
        return _from_statement(run, given)
    if isinstance(given, Mapping):
        return [factor for key, value in given.items() for factor in _from_entry(run, key, value)]
    if isinstance(given, Sequence):
        return [factor for part in given for factor in _factors(run, part)]
    if callable(given) or isinstance(given, Factor):
        stated = specs.read(given, run.scope)
        return list(stated.factors)
    raise SpecError(
        f"a {type(given).__name__} is not data: give a spec, an array of ln L, a function or a Run"
    )


def _from_text(run: Run, text: str) -> list[Factor]:
    """Statements; or else ln L as an expression, or a chain."""
    if not text.strip():
        return []
    if "~" in text.removeprefix("~/") or set(text) & set("=<>\u223c\u02dc"):
        return _factors(run, parse(text, run.scope.names))
    try:
        expr = parse_expression(text, run.scope.names)
        if expr.op != "likelihood":
            return [_formula(run, expr)]
    except SpecError:
        if ("/" in text or os.path.exists(text)) and not set(text) & set("(*"):  # noqa: PTH110
            return [_whole_chain(run, chain_at(run, text))]
        raise
    other, theirs = named_chain(run, expr)
    if theirs:
        raise SpecError(f"{text}: say which parameters those are here, as in (x, y) ~ {text}")
    return [_whole_chain(run, other)]


def _formula(run: Run, expr: Expr) -> Factor:
    log_value = run.scope.resolve(expr)
    if not log_value.names:
        raise SpecError(f"{expr.text} names none of the chain's columns")
    if log_value.op == "name" and "chi2" in log_value.leaf.lower():
        raise SpecError(
            f'{expr.text} would be taken for ln L: write "-0.5*{expr.text}", or "1*{expr.text}" if it is'
        )
    return Formula(log_value)


def _from_statement(run: Run, statement: Statement) -> list[Factor]:
    if statement.relation == "=":
        raise SpecError(f"data have an error: write {statement.targets[0].text} ~ normal(value, sd)")
    if statement.right.op == "likelihood":
        return [as_likelihood(run, statement.targets, *named_chain(run, statement.right))]
    as_factor = statement if statement.relation == "cut" else replace(statement, relation="*=")
    return list(specs.read(resolved(run, as_factor), run.scope).extras)


def _from_entry(run: Run, key: str | tuple[str, ...], value: Any) -> list[Factor]:
    targets = targets_of(run, key)
    if isinstance(value, Run):
        return [as_likelihood(run, targets, value, ())]
    if isinstance(value, str):
        return _from_statement(run, Statement("~", targets, parse_expression(value)))
    exprs = tuple(map(run.scope.resolve, targets))
    correlated = scipy_gaussian(value)
    if correlated or (callable(value) and not hasattr(value, "logpdf")):
        if any(expr.op != "name" for expr in exprs):
            raise SpecError(f"data on {key} in this form take only the chain's own columns")
        names = tuple(expr.leaf for expr in exprs)
        return [JointTerm(Joint(names, (correlated,))) if correlated else PythonFunction(names, value)]
    if len(exprs) > 1:
        raise SpecError(
            f"data on {key} must be scipy's multivariate_normal, mvnormal(...), a function or a Run"
        )
    return [Term(exprs[0], value if isinstance(value, Family) else scipy_object(value))]


def _whole_chain(run: Run, other: Run) -> Factor:
    """On every parameter that the two share. One that was missed would be integrated out twice."""
    samples, shared = other.samples, []
    for name in samples.sampled:
        forms = [name, *(word for word, expr in samples.definitions.items() if expr.names == (name,))]
        shared += [word for word in forms if word in run.scope.names][:1]
    where, explicit = (
        samples.source.path or "the other chain",
        'write (x, y) ~ likelihood("chain", "its x", "its y")',
    )
    if not shared:
        raise SpecError(f"{where} sampled none of this chain's parameters: {explicit}")
    if set(samples.sampled) - set(shared):
        defined = {name for word in shared for name in run.scope.resolve(column(word)).names}
        if derived := [
            name for name in samples.derived if name in run.samples.sampled and name not in defined
        ]:
            raise SpecError(
                f"{where} derives {derived[0]}, so it is not clear what the two share: {explicit}"
            )
    return as_likelihood(run, tuple(map(column, shared)), other, ())


def _notes(run: Run, factor: Factor) -> list[str]:
    if not isinstance(factor, ChainLikelihood):
        return []
    name = factor.posterior.origin.name
    notes = [
        f"takes the data of {name} to be independent, and to share no parameter but {', '.join(factor.names)}"
    ]
    if factor.log_z is None:
        notes.append(
            f"{name} has no ln Z, so ln Z and ln B here are both relative to its evidence under its own prior"
            + ("" if all(d.proper for d in factor.prior.densities) else ", taken as a density of 1")
        )
    return notes
