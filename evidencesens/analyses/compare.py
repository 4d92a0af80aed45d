"""Evidences, Bayes factors and posteriors under other priors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from evidencesens.analyses.alternative_row import alternative_row
from evidencesens.analyses.evidence import evidence_row, summarised_quantities
from evidencesens.analyses.rerun import Folder, Rerun, check_folder, write_reruns
from evidencesens.answering import Answer, Model, answer
from evidencesens.answering.added_data import AddedData, data_sets
from evidencesens.answering.model import Alternatives, named
from evidencesens.answering.nearest_prior import nearest
from evidencesens.answering.nulls import ChainNull, Null, NullSource, null_for
from evidencesens.errors import InputError
from evidencesens.messages import option
from evidencesens.priors.factors import Factor
from evidencesens.progress import Progress
from evidencesens.reading import Chain, read
from evidencesens.reasons import Code
from evidencesens.results import Alternative, Comparison, Evidence
from evidencesens.run import Run


def compare(
    source: Chain,
    alternatives: Alternatives = (),
    *,
    null: NullSource = None,
    offset_is_real: bool = False,
    add: AddedData = None,
    write_rerun: Folder | None = None,
    overwrite: bool = False,
    progress: Progress = iter,
    **options: Any,
) -> Comparison:
    """What a chain says under other priors: ln Z, Bayes factors and the posterior.

    Parameters
    ----------
    source
        A Run, or anything that `read` takes, such as a list of chains to pool.
    alternatives
        The other priors: {name: spec}, or one or more specs with an optional "label:" in front.
    null
        The simpler model that each prior is tested against: a spec such as "r = 0", or a chain of its own.
    offset_is_real
        Give a Bayes factor against a null chain even where its ln L seems to be normalised in another way.
    add
        Further data, a list of them, or {name: data}. Each is a spec, an array or expression of ln L, a function of
        the columns, or another chain, and is joined with the original prior and with every alternative.
    write_rerun
        A folder for the sampler's input for each model that this chain cannot answer.
    overwrite
        Replace such files if they exist.
    progress
        A function such as `tqdm` that wraps the list of steps.
    **options
        As for `read`.

    Returns
    -------
    Comparison
        `original`, `null`, and the alternatives by name or position. A number that cannot be trusted is None, and
        its row's `reason` says why and what to run.

    Examples
    --------
    >>> result = es.compare(es.example_chain(), {"log": "r ~ loguniform(1e-5, 0.5)"}, null="r = 0")
    >>> round(result["log"].log_bf, 1), round(result["log"].log_bf_vs_null, 1)
    (1.0, 0.1)
    """
    if write_rerun is not None:
        check_folder(write_rerun)
    run, data = data_sets(read(source, progress=progress, **options), add)
    models = {name: Model.stated(run, spec) for name, spec in named(alternatives).items()}
    models = _with_data(run, models, data)
    simpler = None if null is None else null_for(run, null, offset_is_real=offset_is_real)
    if not models and simpler is None:
        wanted = option("alternatives", flag="--alt") + "), data (" + option("add") + ") or a null model ("
        raise InputError(
            "there is nothing to compare: give an alternative prior (" + wanted + option("null") + ")"
        )

    quantities = summarised_quantities(run, models.values())
    steps = iter(progress(["original", *models]))
    next(steps)  # The progress bar's first step is the original prior, with its flow and its null.
    run.reach.expect(len(models))
    original = answer(run)
    original_row = evidence_row(original, simpler, quantities=quantities)

    rows, reruns = [], {}
    for done, name in enumerate(steps, 1):
        run.reach.expect(len(models) - done)
        found = answer(run, models[name])
        nearest_prior = None
        if _needs_a_rerun(found):
            near = nearest(found)
            nearest_prior = near.spec if near else None
            reruns[name] = Rerun(found.model, near.answer if near else found)
        rows.append(
            alternative_row(
                Alternative,
                name,
                found,
                original,
                simpler,
                quantities=quantities,
                nearest_prior=nearest_prior,
            )
        )

    null_row = _null_row(simpler, original) if simpler else None
    if write_rerun is not None:
        if simpler and isinstance(null_row, Alternative) and null_row.verdict == "refit":
            refused = simpler.answer(original.model)
            reruns.setdefault(null_row.name, Rerun(refused.model, refused))
        files = write_reruns(reruns, write_rerun, overwrite)
        rows = [replace(row, rerun_files=files.get(row.name, ())) for row in rows]
        if isinstance(null_row, Alternative):
            null_row = replace(null_row, rerun_files=files.get(null_row.name, ()))
    calls = run.likelihood_calls
    return Comparison(
        original=replace(original_row, likelihood_calls=calls),
        alternatives=tuple(replace(row, likelihood_calls=calls) for row in rows),
        null=null_row and replace(null_row, likelihood_calls=calls),
        likelihood_calls=calls,
        labels=run.samples.labels,
    )


def _with_data(
    run: Run, priors: dict[str, Model], data: Mapping[str, tuple[Factor, ...]]
) -> dict[str, Model]:
    """The `priors`, and then each data set under the original prior and under each of them."""
    models = dict(priors)
    for label, factors in data.items():
        combinations = [
            (label, run.prior),
            *((f"{name} + {label}", model.prior) for name, model in priors.items()),
        ]
        for name, prior in combinations:
            while name in models:
                name += " (data)"
            models[name] = Model(prior, factors)
    return models


def _needs_a_rerun(found: Answer) -> bool:
    """A rerun would not help where the fault lies in a density that was fitted to another chain."""
    return found.verdict == "refit" and not found.log_ratio.has(Code.BEYOND_OTHER_CHAIN)


def _null_row(null: Null, original: Answer) -> Alternative | Evidence:
    found = null.answer(original.model)
    if isinstance(null, ChainNull):
        return evidence_row(found, name=null.run.samples.source.path or "null")
    return alternative_row(Alternative, "; ".join(found.model.changes(found.run)) or "null", found, original)
