"""What the user states about a chain (its original prior, definitions, its burn-in), for one run or for several."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

import numpy as np

from evidencesens.audit import audit
from evidencesens.errors import InputError, SpecError, suggestion
from evidencesens.io.density_files import with_files
from evidencesens.io.original_prior import with_prior
from evidencesens.messages import option
from evidencesens.pooling import pooled
from evidencesens.priors.grammar import parse, split_label
from evidencesens.priors.prior import Prior
from evidencesens.priors.spec import Spec
from evidencesens.run import Run
from evidencesens.samples import Samples
from evidencesens.spec_or_path import spec_or_path

# "name = expression", several of those, or {name: expression}.
Definitions = str | Sequence[str] | Mapping[str, str] | None
# A spec or the path of a prior file, or a list of them.
StatedPrior = Spec | os.PathLike[str] | Sequence[Spec | os.PathLike[str]] | None


def audited(
    samples: Samples,
    prior: StatedPrior,
    define: Definitions,
    *,
    burn_in: float | None,
    seed: int,
    device: str,
    stored_fit: Mapping[str, np.ndarray],
) -> Run:
    """The Run of `samples`, with the user's statements put in before the audit."""
    from_files = samples.prior
    samples = _with_definitions(samples, define)
    for spec in _listed(prior):
        samples = _with_prior(samples, spec)
    if replaced := _replaced(from_files, samples):
        warning = option("prior") + (
            f" overrides what the chain itself says ({'; '.join(replaced)}), and every number rests on that"
        )
        samples = replace(
            samples, source=replace(samples.source, warnings=(*samples.source.warnings, warning))
        )
    stated = Prior.of([factor for factor in samples.prior.factors if factor not in from_files.factors])
    checked = audit(samples, burn_in)
    return Run(checked, checked.samples.prior, seed, device, burn_in, stated, stored_fit)


def restated(
    run: Run, prior: StatedPrior = None, define: Definitions = None, burn_in: float | None = None
) -> Run:
    """`run` with more stated about it, and audited again."""
    if not _listed(prior) and not define and burn_in is None:
        return run
    if run.pool:
        return pool_of([restated(member, burn_in=burn_in) for member in run.pool.runs], prior, define)
    burn_in = run.burn_in if burn_in is None else burn_in
    new = audited(
        run.samples,
        prior,
        define,
        burn_in=burn_in,
        seed=run.seed,
        device=run.device,
        stored_fit=run.stored_fit,
    )
    by_the_user = (*run.stated.factors, *new.stated.factors)
    return replace(new, stated=Prior.of([factor for factor in new.prior.factors if factor in by_the_user]))


def pool_of(runs: Sequence[Run], prior: StatedPrior, define: Definitions) -> Run:
    """`runs` pooled, after each has taken its share of the statements."""
    numbered = {str(i): run for i, run in enumerate(runs, 1)}
    return pooled(list(shared_among(numbered, prior, define).values()))


def shared_among(
    runs: Mapping[str, Run], prior: StatedPrior = None, define: Definitions = None, *, all_used: bool = True
) -> dict[str, Run]:
    """The runs, after each statement has gone to those that can take it.

    A statement fills in what a run's files lack, and never replaces a proper prior that they state. "NAME: SPEC",
    with a run's name or its number from 1, is for that run alone and may replace its prior. With `all_used`, a
    statement that no run takes is an error.
    """
    drafts = {name: _Draft(run.samples) for name, run in runs.items()}
    for keyword, statements in (("define", _definitions(define)), ("prior", _listed(prior))):
        for given in statements:
            label, rest = "", given
            if isinstance(given, str) and not _is_file(given):
                label, rest = split_label(given)
            if label and label != rest:
                drafts[which_run(label, list(runs))].take(keyword, rest, replacing=True)
                continue
            for statement in _separately(given):
                _offer(list(drafts.values()), keyword, statement, all_used)
    return {name: restated(run, drafts[name].prior, drafts[name].define) for name, run in runs.items()}


def which_run(word: str, names: Sequence[str]) -> str:
    """The run of that name, or of that number, counted from 1."""
    if word in names:
        return word
    if not word.isdecimal():
        raise InputError(f"no run is named {word!r}; {suggestion(word, names)}")
    if not 1 <= int(word) <= len(names):
        raise InputError(f"there is no chain {word}: there are only {len(names)} chains")
    return names[int(word) - 1]


@dataclass
class _Draft:
    """The statements that one run has taken so far. Trying them on its samples spares an audit for each."""

    samples: Samples
    prior: list[Spec | os.PathLike[str]] = field(default_factory=list)
    define: list[str] = field(default_factory=list)

    def take(self, keyword: str, statement: Spec | os.PathLike[str], *, replacing: bool) -> bool:
        if keyword == "define":
            self.samples = _with_definitions(self.samples, str(statement))
            self.define.append(str(statement))
            return True
        samples = _with_prior(self.samples, statement)
        if not replacing and _replaced(self.samples.prior, samples):
            return False
        self.samples = samples
        self.prior.append(statement)
        return True


def _offer(drafts: list[_Draft], keyword: str, statement: Spec | os.PathLike[str], required: bool) -> None:
    errors, taken = [], False
    for draft in drafts:
        try:
            taken |= draft.take(keyword, statement, replacing=False)
        except SpecError as error:
            errors.append(error)
    if taken or not required:
        return
    if len(errors) == len(drafts):
        raise errors[0]
    raise InputError(
        option("prior", str(statement).strip())
        + ": every chain states its own; '2: SPEC' replaces the second's"
    )


def _separately(given: Spec | os.PathLike[str]) -> list[Spec | os.PathLike[str]]:
    if isinstance(given, Mapping):
        return [{name: value} for name, value in given.items()]
    if not isinstance(given, str) or _is_file(given):
        return [given]
    return [statement for statement in re.split(r"[;\n]", given) if statement.strip()]


def _listed(prior: StatedPrior) -> list[Spec | os.PathLike[str]]:
    if prior is None:
        return []
    return list(prior) if isinstance(prior, Sequence) and not isinstance(prior, str) else [prior]


def _definitions(define: Definitions) -> list[str]:
    if isinstance(define, Mapping):
        return [f"{name} = {expression}" for name, expression in define.items()]
    return [define] if isinstance(define, str) else list(define or ())


def _with_definitions(samples: Samples, define: Definitions) -> Samples:
    scope = samples.scope
    for text in _definitions(define):
        scope = scope.defining(text)
    return replace(samples, definitions=scope.definitions)


def _with_prior(samples: Samples, given: Spec | os.PathLike[str]) -> Samples:
    return spec_or_path(
        "prior",
        given,
        as_spec=lambda: _with_spec(samples, cast(Spec, given)),
        as_path=lambda: _with_spec(samples, _read_prior_file(samples, str(given))),
        exists=_is_file,
    )


def _is_file(text: str) -> bool:
    # Unlike pathlib, os.path accepts text that is too long to be a name, as a spec may be.
    return os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113


def _read_prior_file(samples: Samples, path: str) -> Spec:
    from evidencesens.io.readers.prior_files import read_prior_file

    if not _is_file(path):
        raise SpecError(option("prior", path) + " is no file, and no spec such as 'x ~ uniform(0, 1)'")
    return read_prior_file(Path(path).expanduser(), samples)


def _with_spec(samples: Samples, spec: Spec) -> Samples:
    if isinstance(spec, str):
        # A table is kept whole, so that a store does not depend on its file.
        spec = [with_files(statement, named=False) for statement in parse(spec, samples.scope.names)]
    samples = with_prior(samples, spec)
    for density in samples.prior.densities:
        if density.has_point:
            raise SpecError(
                f"{density.text}: "
                + option("prior")
                + " states what the chain was sampled under; to fix a value "
                "use " + option("alternatives", flag="--alt")
            )
    return samples


def _replaced(before: Prior, samples: Samples) -> list[str]:
    """The proper densities of `before` that the prior of `samples` no longer has."""
    return [
        density.text
        for density in before.on(samples.sampled).densities
        if density.proper and density not in samples.prior.densities
    ]
