"""Further data, as factors of the likelihood."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from evidencesens.answering.model import named
from evidencesens.answering.other_chain import as_likelihood
from evidencesens.answering.other_sources import chain_at, named_chain, resolved, targets_of
from evidencesens.errors import InputError, SpecError
from evidencesens.io import names_a_run
from evidencesens.priors import spec as specs
from evidencesens.priors.borrowed import ChainLikelihood
from evidencesens.priors.catalogue import scipy_gaussian
from evidencesens.priors.expressions import Expr, column
from evidencesens.priors.factors import Factor, Formula, Joint, JointTerm, PythonFunction, Term
from evidencesens.priors.families import Family
from evidencesens.priors.from_scipy import scipy_object
from evidencesens.priors.grammar import Statement, parse, parse_expression
from evidencesens.reasons import Code, Reason
from evidencesens.run import Run
from evidencesens.spec_or_path import spec_or_path

# A spec, an expression or array of ln L, a function of the columns, or another chain; or a list or mapping of those.
AddedData = Any


def data_sets(run: Run, add: AddedData) -> tuple[Run, dict[str, tuple[Factor, ...]]]:
    """`run` with a column for any data that were given row by row, and each data set's factors by name."""
    sets = {}
    for name, given in named([] if add is None else [add] if _is_array(add) else add, "data").items():
        if _is_array(given):
            run, given = _with_column(run, name, given)
        sets[name] = tuple(_factors(run, given))
        if not sets[name]:
            raise SpecError(f"the added data {name!r} are empty")
        for factor in sets[name]:
            if factor in run.prior.extras:
                raise SpecError(
                    f"the chain was sampled with {factor.text}, so adding it would count it twice"
                )
    return run, sets


def meaning(data: Sequence[Factor]) -> list[Reason]:
    """What ln Z and ln B mean once these data are added, and what they assume."""
    if not data:
        return []
    texts = [
        "ln Z is for both data sets together; ln B is its gain over the original's, so not a Bayes factor between "
        "models"
    ]
    for factor in data:
        if isinstance(factor, ChainLikelihood):
            texts += _assumed_of(factor)
    return [Reason(Code.ASSUMPTION, text) for text in texts]


def lack_a_constant(data: Sequence[Factor]) -> bool:
    """Whether another chain's likelihood among them is known only up to its evidence, as `meaning` then says."""
    return any(isinstance(factor, ChainLikelihood) and factor.log_z is None for factor in data)


def _is_array(given: Any) -> bool:
    numbers = isinstance(given, list | tuple) and bool(given) and isinstance(given[0], float | int)
    return numbers or hasattr(given, "__array__")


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
    return run.with_column(key, values), Formula(column(key))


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
    """Statements, an expression for ln L, or the path of a chain."""
    if not text.strip():
        return []
    return spec_or_path(
        "add",
        text,
        as_spec=lambda: _from_spec(run, text),
        as_path=lambda: [_whole_chain(run, chain_at(run, text))],
        exists=names_a_run,
        bare_names=True,
    )


def _from_spec(run: Run, text: str) -> list[Factor]:
    if not set(text).isdisjoint("~=<>\u223c\u02dc"):
        return _factors(run, parse(text, run.scope.names))
    expr = parse_expression(text.rstrip(" ;"), run.scope.names)
    if expr.op != "likelihood":
        return [_formula(run, expr)]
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
        if correlated:
            return [JointTerm(Joint(names, (correlated,)))]
        return [PythonFunction.stated(names, value, run.posterior.columns)]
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


def _assumed_of(factor: ChainLikelihood) -> list[str]:
    name = factor.posterior.origin.name
    notes = [
        f"takes the data of {name} to be independent, and to share no parameter but {', '.join(factor.names)}"
    ]
    if factor.log_z is None:
        notes.append(
            f"{name} has no ln Z, so there is no joint one, and ln B is relative to its evidence under its own prior"
            + ("" if not factor.prior.improper else ", taken as a density of 1")
        )
    return notes
