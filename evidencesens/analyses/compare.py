"""Evidences, Bayes factors and posteriors under other priors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from evidencesens.analyses.added_data import Data, data_sets, data_text
from evidencesens.analyses.advice import nearest
from evidencesens.analyses.evidence import described
from evidencesens.analyses.nulls import ChainNull, Null, null_for
from evidencesens.analyses.other_chain import BOTH_TOGETHER
from evidencesens.analyses.rerun import Folder, check_folder, written
from evidencesens.analyses.scoring import Model, Score, numbers, score
from evidencesens.errors import InputError
from evidencesens.priors.grammar import split_label
from evidencesens.priors.spec import Spec
from evidencesens.reading import read
from evidencesens.results import Alternative, Comparison, Evidence, UnderPrior
from evidencesens.run import Run
from evidencesens.weights.change import Change

Row = TypeVar("Row", bound=UnderPrior)
# Wraps the list of steps of a long job, as tqdm and rich.progress.track do.
Progress = Callable[[Sequence[Any]], Iterable[Any]]


def compare(
    source: Any,
    alternatives: Mapping[str, Spec] | Sequence[Spec] | str = (),
    *,
    null: Any = None,
    add: Any = None,
    write_rerun: Folder | None = None,
    overwrite: bool = False,
    progress: Progress = iter,
    **options: Any,
) -> Comparison:
    """What `source` says under each of `alternatives`: {name: spec}, or specs with an optional "label:" in front.

    `null` names the simpler model, as a spec such as "r = 0" or as a chain of its own. `source` is a Run, or
    anything that `read` takes with `options`, such as a list of chains to pool.

    `add` is further data, or a list of them, or {name: data}: a spec, an array or expression of ln L, a function of
    the columns, or another Run. Each is joined with the original prior and with every alternative.
    The sampler's input for each model that is refused goes into the folder `write_rerun`.
    """
    if write_rerun is not None:
        check_folder(write_rerun)
    run, data = data_sets(read(source, **options), add)
    models = {name: Model.stated(run, spec) for name, spec in named(alternatives).items()}
    models, remarks = _with_data(run, models, data)
    simpler = None if null is None else null_for(run, null)
    if not models and simpler is None:
        raise InputError(
            "there is nothing to compare: give an alternative prior (--alt), data (--add) or a null model (--null)"
        )
    quantities = _quantities(run, models.values())

    def finished(row: Row, scored: Score) -> Row:
        return replace(with_null(row, scored, simpler), quantities=quantities)

    steps = iter(progress([("original", Model(run.prior)), *models.items()]))
    original = score(run, next(steps)[1])
    first = finished(described(original), original)
    rows, refused = [], dict[str, tuple[Model, Score]]()

    def advised(row: Alternative, scored: Score) -> Alternative:
        if row.verdict != "refit":
            return _remarked(row, remarks.get(row.name, ()))
        if BOTH_TOGETHER in scored.answer.notes:
            return row
        near = nearest(scored)
        refused[row.name] = scored.model, near.scored if near else scored
        return replace(row, nearest_prior=near.spec if near else None)

    for name, model in steps:
        scored = score(run, model)
        rows.append(advised(finished(alternative(name, scored, original), scored), scored))
    if simpler:
        first = replace(first, warnings=(*first.warnings, *simpler.warnings))
    null_row = _null_row(simpler, original) if simpler else None
    if simpler and isinstance(null_row, Alternative) and null_row.verdict == "refit":
        scored = simpler.score(original.model)
        refused.setdefault(null_row.name, (scored.model, scored))
    if write_rerun is not None:
        files = written(refused, write_rerun, overwrite)
        rows = [replace(row, rerun_files=files.get(row.name, ())) for row in rows]
        if isinstance(null_row, Alternative):
            null_row = replace(null_row, rerun_files=files.get(null_row.name, ()))
    return Comparison(original=first, alternatives=tuple(rows), null=null_row, labels=run.samples.labels)


def _with_data(
    run: Run, models: dict[str, Model], data: Mapping[str, Data]
) -> tuple[dict[str, Model], dict[str, tuple[str, ...]]]:
    """With each data set under the original prior and under every other; and what those rows' numbers mean."""
    joined, remarks = dict(models), {}
    for label, added in data.items():
        for start, model in [
            ("", Model(run.prior)),
            *((f"{name} + ", model) for name, model in models.items()),
        ]:
            name = f"{start}{label}"
            while name in joined:
                name += " (data)"
            joined[name] = replace(model, data=added.factors)
            meaning = "ln B is its gain over the original's, so not a Bayes factor between models"
            remarks[name] = (f"ln Z is for both data sets together; {meaning}", *added.notes)
    return joined, remarks


def _remarked(row: Alternative, remarks: Sequence[str]) -> Alternative:
    return replace(row, reason="; ".join(filter(None, (row.reason, *remarks))) or None)


def named(specs: Mapping[str, Spec] | Sequence[Spec] | str) -> dict[str, Spec]:
    """Specs by name. One that has no label names itself."""
    if isinstance(specs, Mapping):
        return {str(name): spec for name, spec in specs.items()}
    found: dict[str, Spec] = {}
    for i, spec in enumerate(specs if isinstance(specs, list | tuple) else [specs], 1):
        name, spec = split_label(spec) if isinstance(spec, str) else (f"alternative {i}", spec)
        found[f"{name} ({i})" if name in found else name] = spec
    return found


def alternative(name: str, scored: Score, original: Score, *, with_log_z: bool = True) -> Alternative:
    """The row for one model. Without `with_log_z` no flow is fitted for its sake."""
    answer, model, ratio = scored.answer, scored.model, scored.over(original)
    changes = tuple(scored.run.scope.shown(f) for f in Change(original.model.prior, model.prior).added)
    data = tuple(data_text(scored.run, factor) for factor in model.data)
    reasons = [*answer.notes, *([ratio.caveat] if ratio.caveat else [])]
    if (
        answer.verdict == "refit"
        and not scored.run.spoilt("everything")
        and BOTH_TOGETHER not in reasons
        and "--prior" not in "".join(reasons)
    ):
        wanted = "; ".join([*changes, *(f"the data {text}" for text in data)])
        reasons.append(f"run the sampler again with {wanted}")
    return Alternative(
        name=name,
        verdict=answer.verdict,
        prior=model.prior.statements,
        changes=changes,
        touched=_touched(scored.run, model),
        added_data=data,
        convention=model.convention,
        **numbers("log_z", scored.log_z if with_log_z else None),
        **ratio.fields("log_bf"),
        k_hat=answer.k_hat,
        ess_fraction=answer.ess_fraction,
        effective_rows=answer.effective_rows,
        reason="; ".join(reasons) or None,
        make_cloud=scored.make_cloud,
    )


def with_null(row: Row, scored: Score, null: Null | None) -> Row:
    if null is None:
        return row
    ratio = null.against(scored)
    return replace(row, **ratio.fields("log_bf_vs_null"), null_reason=ratio.caveat)


def _null_row(null: Null, original: Score) -> Alternative | Evidence:
    scored = null.score(original.model)
    if isinstance(null, ChainNull):
        return described(scored, null.run.samples.source.path or "null")
    row = alternative("null", scored, original)
    return replace(row, name="; ".join(row.changes) or "null")


def _touched(run: Run, model: Model) -> tuple[str, ...]:
    """The columns that a model changes the prior of, by the defined names that its statements use."""
    defined = {expr: name for name, expr in run.samples.definitions.items()}
    names: list[str] = []
    for factor in Change(run.prior, model.product).added:
        exprs = getattr(factor, "exprs", None) or [getattr(factor, "expr", None)]
        names += [defined[expr] for expr in exprs if expr in defined] or factor.names
    return tuple(dict.fromkeys(names))


def _quantities(run: Run, models: Iterable[Model]) -> tuple[str, ...]:
    """What gets a summary: the sampled parameters, and the defined names and changed columns that are finite."""
    scope = run.scope
    touched = [name for model in models for name in Change(run.prior, model.product).touched]
    values = {name: expr(scope.columns) for name, expr in scope.definitions.items()}
    values |= {name: scope.columns[name] for name in touched}
    return tuple(
        dict.fromkeys([*scope.sampled, *(name for name in values if np.isfinite(values[name]).all())])
    )
