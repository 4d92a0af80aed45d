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
from evidencesens.io.original_prior import FLAT, with_flat_prior, with_prior, without_flat
from evidencesens.io.readers.bilby_alternatives import from_objects, is_bilby_prior, is_prior_dict
from evidencesens.io.readers.prior_files import read_in, read_prior_file
from evidencesens.io.recorded_normalisation import with_recorded_normalisation
from evidencesens.messages import option
from evidencesens.pooling import pooled
from evidencesens.priors.grammar import parse, split_label
from evidencesens.priors.prior import Prior
from evidencesens.priors.relations import in_sampled_terms, understood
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
    samples, from_files = _with_extras_understood(samples, from_files)
    samples = with_recorded_normalisation(samples)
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
        members = [restated(member, burn_in=burn_in) for member in run.pool.runs]
        return pool_of(members, prior, define).with_reach(run.reach)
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
    stated = Prior.of([factor for factor in new.prior.factors if factor in by_the_user])
    return replace(new, stated=stated, reach=run.reach)


def pool_of(runs: Sequence[Run], prior: StatedPrior, define: Definitions) -> Run:
    """`runs` pooled, after each has taken its share of the statements."""
    numbered = {str(i): run for i, run in enumerate(runs, 1)}
    stated = shared_among(numbered, prior, define)
    first, *others = stated.values()
    for name in first.unknown_priors:
        # A prior that is not known cancels only if it is the same in every run.
        ranges = {run.samples.assumed_prior.owner(name) for run in (first, *others)} - {None}
        if len(ranges) > 1:
            raise InputError(
                f"the runs record different ranges of {name}, so pooling needs its prior: "
                + first.ask_for_prior([name])
            )
    return pooled(list(stated.values()))


def passed_on(run: Run) -> list[Spec]:
    """What the user stated about `run`, for another chain. Flat priors are flat within that chain's own ranges."""
    runs = run.pool.runs if run.pool else (run,)
    if not runs[0].samples.flat_stated:
        return list(run.stated.factors)
    return [*(f for f in run.stated.factors if f not in runs[0].samples.assumed_prior.factors), FLAT]


def shared_among(
    runs: Mapping[str, Run], prior: StatedPrior = None, define: Definitions = None, *, all_used: bool = True
) -> dict[str, Run]:
    """The runs, after each statement has gone to those that can take it.

    A statement fills in what a run's files lack, and never replaces a proper prior that they state. "NAME: SPEC",
    with a run's name or its number from 1, is for that run alone and may replace its prior. With `all_used`, a
    statement that no run takes is an error.
    """
    chains = [run.samples for run in runs.values()]
    drafts = {name: _Draft(run.samples, chains) for name, run in runs.items()}
    for keyword, statements in (("define", _definitions(define)), ("prior", _listed(prior))):
        for given in statements:
            label, rest = "", given
            if isinstance(given, str) and not _is_file(given):
                label, rest = split_label(given)
            if label and label != rest:
                for statement in _listed(rest) if keyword == "prior" else [rest]:
                    drafts[which_run(label, list(runs))].take(keyword, statement, replacing=True)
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
    chains: Sequence[Samples]  # All that share the statements.
    prior: list[Spec | os.PathLike[str]] = field(default_factory=list)
    define: list[str] = field(default_factory=list)

    def take(self, keyword: str, statement: Spec | os.PathLike[str], *, replacing: bool) -> bool:
        if keyword == "define":
            self.samples = _with_definitions(self.samples, str(statement))
            self.define.append(str(statement))
            return True
        if isinstance(statement, str | os.PathLike) and _is_file(str(statement)) and statement != FLAT:
            _with_prior(self.samples, statement, self.chains)  # This refuses a name that is also a spec.
            statement = _read_prior_file(self.samples, str(statement), self.chains)
        samples = _with_prior(self.samples, statement)
        if not replacing and _replaced(self.samples.prior, samples):
            return False
        if statement != FLAT:  # It comes last, so it must not keep a later statement out.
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
    if isinstance(given, Mapping) and not is_prior_dict(given):
        return [{name: value} for name, value in given.items()]
    if not isinstance(given, str) or _is_file(given):
        return [given]
    return [statement for statement in re.split(r"[;\n]", given) if statement.strip()]


def _listed(prior: StatedPrior) -> list[Spec | os.PathLike[str]]:
    """The statements, with any "flat" last, since that is for whatever the others leave."""
    if prior is None:
        return []
    listed: list[Spec | os.PathLike[str]] = []
    is_flat = False
    for given in prior if isinstance(prior, Sequence) and not isinstance(prior, str) else [prior]:
        # The word after a run's label is for that run alone.
        if isinstance(given, str) and split_label(given)[0] == given.strip():
            given, has_flat = without_flat(given)
            is_flat |= has_flat
            if has_flat and not given:
                continue
        listed.append(given)
    return [*listed, FLAT] if is_flat else listed


def _definitions(define: Definitions) -> list[str]:
    if isinstance(define, Mapping):
        return [f"{name} = {expression}" for name, expression in define.items()]
    return [define] if isinstance(define, str) else list(define or ())


def _with_definitions(samples: Samples, define: Definitions) -> Samples:
    scope = samples.scope
    for text in _definitions(define):
        scope = scope.defining(text)
    return replace(samples, definitions=scope.definitions)


def _with_extras_understood(samples: Samples, from_files: Prior) -> tuple[Samples, Prior]:
    """Both, with factors on derived columns in terms of the sampled ones. That needs every density and definition."""
    prior, scope, forms = samples.prior, samples.scope, {}
    for extra in prior.extras:
        is_the_samplers = extra in from_files.extras and extra not in samples.user_cuts
        forms[extra] = (understood if is_the_samplers else in_sampled_terms)(extra, prior, scope)
    # The user may have given the formula of a factor that the files hold as a column.
    extras = tuple(dict.fromkeys(forms.values()))
    user_cuts = tuple(cut for cut in samples.user_cuts if cut in extras)
    return (
        replace(samples, prior=Prior(prior.densities, extras), user_cuts=user_cuts),
        Prior(from_files.densities, tuple(forms.get(extra, extra) for extra in from_files.extras)),
    )


def _with_prior(samples: Samples, given: Spec | os.PathLike[str], chains: Sequence[Samples] = ()) -> Samples:
    if isinstance(given, str) and given == FLAT:
        return with_flat_prior(samples)
    return spec_or_path(
        "prior",
        given,
        as_spec=lambda: _with_spec(samples, cast(Spec, given)),
        as_path=lambda: _with_spec(samples, _read_prior_file(samples, str(given), chains)),
        exists=_is_file,
    )


def _is_file(text: str) -> bool:
    # Unlike pathlib, os.path accepts text that is too long to be a name, as a spec may be.
    return os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113


def _read_prior_file(samples: Samples, path: str, chains: Sequence[Samples]) -> Spec:
    if not _is_file(path):
        raise SpecError(option("prior", path) + " is no file, and no spec such as 'x ~ uniform(0, 1)'")
    return read_prior_file(Path(path).expanduser(), samples, chains)


def _with_spec(samples: Samples, spec: Spec) -> Samples:
    if isinstance(spec, str):
        # A table is kept whole, so that a store does not depend on its file.
        spec = [read_in(statement, named=False) for statement in parse(spec, samples.scope.names)]
    elif isinstance(spec, Mapping) and any(map(is_bilby_prior, spec.values())):
        # A sampler's own dictionary may name parameters that it fixed or marginalised.
        objects = {name: value for name, value in spec.items() if is_bilby_prior(value)}
        about = {
            name: value
            for name, value in objects.items()
            if not is_prior_dict(spec) or name in samples.sampled or type(value).__name__ == "Constraint"
        }
        others = (
            {} if is_prior_dict(spec) else {key: value for key, value in spec.items() if key not in objects}
        )
        spec = [from_objects(about, samples), others]
    samples = with_prior(samples, spec)
    for density in samples.prior.densities:
        if density.has_point and not density.fixes:
            raise SpecError(
                f"{density.text[:120]} has no density, so no sampler can have varied {', '.join(density.names)} under "
                "it: give it to "
                + option("alternatives", flag="--alt")
                + ", or name a column that follows from others "
                "with " + option("derived")
            )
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
